//! `awpd measure`: this computer's latencies, with a simulated arm and a policy in another process.

use crate::scratch::{self, Guarded, ScratchDaemon, wait_for};
use crate::status::{Spread, Timing};
use crate::{doctor, operator, say};
use anyhow::ensure;
use awpd_client::{Options, Setpoint};
use std::path::Path;

const BAR_WIDTH: usize = 12;

#[derive(clap::Args)]
pub struct Arguments {
    /// How long to measure; load the computer as in use meanwhile
    #[arg(long, default_value_t = 20, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=3600))]
    seconds: u64,
}

pub fn run(state_dir: &Path, Arguments { seconds }: Arguments) -> anyhow::Result<()> {
    ensure!(
        !operator::is_running(state_dir),
        "a daemon is running, and a second loop would disturb its robots; stop it, or read `awpd status`"
    );
    let (mut daemon, status) = ScratchDaemon::start(state_dir, None)?;
    status.missing.iter().try_for_each(say)?;
    let scratch_dir = &daemon.state_dir().to_owned();
    let mut policy = Guarded(scratch::command("measure-policy", scratch_dir).spawn()?);
    wait_for(scratch_dir, |status| {
        status.timing.sense_to_act.count + status.timing.missed_replies > 0
    })?;
    let before = operator::status(scratch_dir, true)?;
    doctor::watch(seconds, || {
        ensure!(policy.0.try_wait()?.is_none(), "the policy has ended early; run `awpd doctor`");
        Ok(())
    })?;
    let after = operator::status(scratch_dir, false)?;
    drop(policy);
    daemon.stop()?;

    let Timing { lateness, work, sense_to_act, missed_replies, .. } = &after.timing;
    let spreads = [("lateness", lateness), ("work", work), ("sense to act", sense_to_act)];
    say(table(&spreads))?;
    say(format!(
        "{} cycles ran, and {} were skipped. The policy missed its own cycle in {missed_replies}.\n",
        lateness.count,
        after.overruns - before.overruns
    ))?;
    say(plot(&spreads))
}

fn table(spreads: &[(&str, &Spread)]) -> String {
    let head = format!("{:14}{:>10}{:>10}{:>10}{:>10}\n", "µs", "median", "p99", "p99.9", "max");
    let rows = spreads.iter().map(|(name, Spread { p50_us, p99_us, p999_us, max_us, .. })| {
        format!("{name:14}{p50_us:>10.2}{p99_us:>10.2}{p999_us:>10.1}{max_us:>10.0}\n")
    });
    [head].into_iter().chain(rows).collect()
}

/// The bars are logarithmic, so that one late cycle in a million shows.
fn plot(spreads: &[(&str, &Spread)]) -> String {
    let most = spreads.iter().map(|(_, spread)| spread.count).fold(2, u64::max) as f64;
    let bar = |count: u64| match count {
        0 => String::new(),
        _ => {
            let width = 1.0 + (count as f64).log(most) * (BAR_WIDTH - 1) as f64;
            format!("{} {count}", "█".repeat(width as usize))
        }
    };
    let line = |label: String, cells: Vec<String>| {
        let cells = cells.iter().map(|cell| format!("  {cell:width$}", width = BAR_WIDTH + 8));
        format!("{label:>8}{}", cells.collect::<String>()).trim_end().to_owned()
    };
    let head = line("up to µs".into(), spreads.iter().map(|(name, _)| name.to_string()).collect());
    let rows = spreads.iter().map(|(_, spread)| spread.histogram.len()).max().unwrap_or(0);
    let rows = (0..rows).map(|row| {
        let counts = spreads.iter().map(|(_, it)| it.histogram.get(row).copied().unwrap_or(0));
        let top_us = (Spread::FIRST_BIN_NS << row) as f64 / 1000.0;
        line(top_us.to_string(), counts.map(bar).collect())
    });
    [head].into_iter().chain(rows).collect::<Vec<_>>().join("\n")
}

/// Swings all seven joints, answering in the cycle of each observation.
pub fn policy(state_dir: &Path) -> anyhow::Result<()> {
    let mut robot =
        Options { state_dir: Some(state_dir.into()), ..Options::default() }.connect()?;
    robot.servo(awpd_client::Timing::SameCycle)?;
    let start = robot.observe()?;
    loop {
        let time_s = (robot.observe()?.cycle() - start.cycle()) as f64 / 1000.0;
        let swing_rad = 0.04 * (1.0 - (2.0 * time_s).cos());
        let q: [f64; 7] = std::array::from_fn(|joint| start.q()[joint] + swing_rad);
        robot.send(Setpoint::Position(&q))?;
    }
}
