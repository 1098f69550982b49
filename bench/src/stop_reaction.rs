//! `stop-reaction`: how long past `watchdog_ms` a silent agent's arm gets its first braking
//! command, beside what AWP-SAF-012 allows. The times are the agent's and the driver's own.

use crate::daemon::launch;
use crate::process::Cores;
use crate::row::{Figures, Row, histogram};
use anyhow::Context;
use awpd_client::{Options, Setpoint, Timing};
use awpd_os::clock::now_ns;
use std::thread::sleep;
use std::time::Duration;

const TRIALS: u64 = 200;
const WATCHDOG_MS: u64 = 100;

pub fn measure(cores: Cores) -> anyhow::Result<Row> {
    let dir = tempfile::tempdir()?;
    let config = format!(
        "[safety]\nwatchdog_ms = {WATCHDOG_MS}\nstream_watchdog_ms = 1000\n\
         [[robot]]\ndriver = \"mock\"\n[robot.mock]\nrecord = \"commands.txt\""
    );
    let _daemon = launch(cores, dir.path(), &config)?;
    let mut robot =
        Options { state_dir: Some(dir.path().into()), ..Options::default() }.connect()?;
    let mut silences_ns = Vec::new();
    for trial in 0..TRIALS {
        robot.servo(Timing::NextCycle)?;
        for _ in 0..50 {
            robot.observe()?;
            robot.send(Setpoint::Velocity(&[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.01]))?;
        }
        // The last word falls on every phase of the cycle in turn.
        sleep(Duration::from_micros(20_000 + trial * 1000 / TRIALS));
        silences_ns.push(now_ns());
        robot.keep_alive()?;
        sleep(Duration::from_millis(2 * WATCHDOG_MS));
    }

    let record = std::fs::read_to_string(dir.path().join("commands.txt"))?;
    let command = |line: &str| {
        Some((line.split(' ').next()?.parse().ok()?, line.split(' ').nth(7)?.parse().ok()?))
    };
    let commands: Vec<(u64, f64)> = record.lines().filter_map(command).collect();
    let mut late_ns = histogram();
    for silent_ns in silences_ns {
        let since =
            &commands[commands.partition_point(|(written_ns, _)| *written_ns < silent_ns)..];
        let braking =
            since.windows(3).find(|three| three[0].1 - 2.0 * three[1].1 + three[2].1 < -4e-9);
        let braked_ns = braking.context("the arm never braked")?[2].0;
        let past_ns = braked_ns.checked_sub(silent_ns + WATCHDOG_MS * 1_000_000);
        late_ns.saturating_record(past_ns.context("the arm braked before its watchdog")?);
    }
    Ok(Row {
        name: "stop-reaction",
        compared: |figures| figures.p99_us,
        target: 50.0,
        sides: vec![
            ("awpd", Figures::of(&late_ns, None)),
            ("AWP-SAF-012", Figures::fixed(100_000.0)),
        ],
        notes: vec![format!("{TRIALS} silences")],
    })
}
