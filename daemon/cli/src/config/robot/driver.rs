//! A robot's `driver`, and that driver's table.

use super::{DriverName, Resolver, RobotConfig};
use awpd_drivers::{EndState, Options};
use std::ops::Range;
use toml::Spanned;

fn given<T: Clone>(
    table: &Option<Spanned<T>>,
    wrap: fn(T) -> Options,
) -> Option<(Range<usize>, Options)> {
    table.as_ref().map(|table| (table.span(), wrap(table.get_ref().clone())))
}

impl Resolver<'_> {
    pub(super) fn driver(&self) -> anyhow::Result<Options> {
        let table = self.table;
        let tables = [
            (DriverName::Sim, given(&table.sim, Options::Sim)),
            (DriverName::Mock, given(&table.mock, Options::Mock)),
            (DriverName::Franka, given(&table.franka, Options::Franka)),
            (DriverName::Feetech, given(&table.feetech, Options::Feetech)),
            (DriverName::External, given(&table.external, Options::External)),
        ];
        let mut own = None;
        for (driver, (span, options)) in
            tables.into_iter().filter_map(|(name, table)| Some((name, table?)))
        {
            if driver != table.driver {
                let name = format!("{driver:?}").to_lowercase();
                return Err(self
                    .source
                    .error(span, format!(r#"[robot.{name}] needs driver = "{name}""#)));
            }
            own = Some(options);
        }
        let mut options = match (own, table.driver) {
            (_, DriverName::Franka | DriverName::Feetech) if table.urdf.is_none() => {
                return Err(self.error("this driver needs its robot's `urdf`"));
            }
            (Some(own), _) => own,
            (None, DriverName::Sim) => Options::Sim(Default::default()),
            (None, DriverName::Mock) => Options::Mock(Default::default()),
            (None, DriverName::External) => Options::External(Default::default()),
            (None, DriverName::Franka) => {
                return Err(self.error("add [robot.franka], with `address`"));
            }
            (None, DriverName::Feetech) => {
                return Err(self.error("add [robot.feetech], with `port` and `calibration`"));
            }
        };
        options.paths().into_iter().for_each(|path| *path = self.source.dir.join(&path));
        Ok(options)
    }

    /// Refuses what the table asks for and its driver cannot do.
    pub(super) fn check_abilities(
        &self,
        driver: &Options,
        earlier: &[RobotConfig],
    ) -> anyhow::Result<()> {
        let table = self.table;
        if let Some(wanted) =
            table.impedance.as_ref().filter(|wanted| *wanted.get_ref() && !driver.takes_torque())
        {
            let why = "`impedance` needs a driver that takes torque, which this one does not";
            return Err(self.source.error(wanted.span(), why));
        }
        if let Some(force) =
            table.envelope.max_force_n.as_ref().filter(|_| !driver.measures_force())
        {
            let why = "`max_force_n` needs a driver that measures force, which this one does not";
            return Err(self.source.error(force.span(), why));
        }
        if table.driver == DriverName::Franka && table.on_exit == EndState::TorqueOff {
            return Err(self.error("a Franka always holds itself; remove `on_exit`"));
        }
        if driver.paces_loop()
            && earlier.iter().flat_map(|robot| &robot.connection.driver).any(Options::paces_loop)
        {
            return Err(self
                .error("the loop can follow one robot's clock; run a daemon for each such robot"));
        }
        Ok(())
    }
}
