//! Which driver serves an arm and its gripper.

use crate::mock::Mock;
use crate::sim::Sim;
use crate::{Driver, external, feetech, franka, mock, sim};
use awpd_control::model::Model;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

#[derive(Clone, Debug)]
pub enum Options {
    Sim(sim::Options),
    Mock(mock::Options),
    Franka(franka::Options),
    Feetech(feetech::Options),
    External(external::Options),
}

/// What a driver is to serve, and what the daemon lends it.
pub struct Setup<'s> {
    pub id: &'s str,
    pub arm: &'s Model,
    pub gripper: Option<&'s Model>,
    pub state_dir: &'s Path,
    /// Puts the calling thread on the real-time core, just below the loop's priority.
    pub become_urgent: Arc<dyn Fn() + Send + Sync>,
}

/// The arm's driver, and then its gripper's.
pub type Drivers = Vec<Box<dyn Driver>>;

impl Options {
    pub fn is_simulated(&self) -> bool {
        match self {
            Self::Sim(_) => true,
            Self::Mock(options) => !options.hardware,
            Self::External(options) => options.simulated,
            Self::Franka(_) | Self::Feetech(_) => false,
        }
    }

    pub fn paces_loop(&self) -> bool {
        match self {
            Self::Franka(_) => true,
            Self::Mock(options) => options.paces_loop,
            Self::External(options) => options.paces_loop,
            Self::Sim(_) | Self::Feetech(_) => false,
        }
    }

    pub fn takes_torque(&self) -> bool {
        matches!(
            self,
            Self::Sim(_)
                | Self::Franka(_)
                | Self::External(external::Options { takes_torque: true, .. })
        )
    }

    pub fn measures_force(&self) -> bool {
        matches!(
            self,
            Self::Sim(_)
                | Self::Franka(_)
                | Self::External(external::Options { measures_force: true, .. })
        )
    }

    /// Its paths, for the config to make relative to its own folder.
    pub fn paths(&mut self) -> Vec<&mut PathBuf> {
        match self {
            Self::Mock(options) => options.record.iter_mut().collect(),
            Self::Feetech(options) => vec![&mut options.port, &mut options.calibration],
            _ => Vec::new(),
        }
    }

    /// Whether it suits the robot. This touches no hardware.
    pub fn check(&self, arm: &Model, gripper: Option<&Model>) -> Result<(), String> {
        match self {
            Self::Sim(options) => options.check(arm),
            Self::Mock(options) => options.check(arm),
            Self::Franka(options) => options.check(arm),
            Self::Feetech(options) => options.joints(arm, gripper).map(drop),
            Self::External(options) => options.check(),
        }
    }

    /// This may block and refuse. No robot is sent a command before the loop's first.
    pub fn connect(&self, setup: &Setup) -> io::Result<Drivers> {
        let mut drivers = Drivers::new();
        match self {
            Self::Sim(options) => {
                drivers.push(Box::new(Sim::new(setup.arm, options)));
                drivers.extend(
                    setup.gripper.map(|model| Box::new(Sim::new(model, &Default::default())) as _),
                );
            }
            Self::Mock(options) => {
                drivers.push(Box::new(Mock::new(setup.arm, options.clone())?));
                if let Some(model) = setup.gripper {
                    let options =
                        mock::Options { hardware: options.hardware, ..Default::default() };
                    drivers.push(Box::new(Mock::new(model, options)?));
                }
            }
            Self::Franka(options) => return franka::connect(options, setup),
            Self::Feetech(options) => return feetech::connect(options, setup),
            Self::External(options) => return external::connect(options, setup),
        }
        Ok(drivers)
    }
}

/// The one check that every driver's deadline has.
pub(crate) fn check_deadline(table: &str, deadline_ms: u32, period_ms: u32) -> Result<(), String> {
    let allowed = 2 * period_ms..=2000;
    match allowed.contains(&deadline_ms) {
        true => Ok(()),
        false => Err(format!(
            "`{table}.deadline_ms` must be from {} to {}",
            allowed.start(),
            allowed.end()
        )),
    }
}
