//! Cyclone DDS as a peer, through its own `ddsperf`.

use crate::RUN_S;
use crate::process::{Cores, Running, real_time, run_peer};
use crate::row::Figures;
use anyhow::ensure;
use std::process::Stdio;

const LOOPBACK_ONLY: &str = r#"<General><Interfaces><NetworkInterface name="lo"/></Interfaces>
    <AllowMulticast>false</AllowMulticast></General><Discovery><ParticipantIndex>auto</ParticipantIndex>
    <Peers><Peer address="127.0.0.1"/></Peers></Discovery>"#;

/// Times so many one-way `trips`, with `tuning` added to its settings. The first argument
/// goes to both sides.
pub fn ping(cores: Cores, tuning: &str, arguments: &[&str], trips: f64) -> anyhow::Result<Figures> {
    let side = |core, arguments: &[&str], seconds: u64| {
        let mut command = real_time(core, "ddsperf");
        command
            .env("CYCLONEDDS_URI", format!("{LOOPBACK_ONLY}{tuning}"))
            .args(["-D", &seconds.to_string()])
            .args(arguments);
        command
    };
    // The ping fails if its partner leaves first.
    let _pong = Running::start(
        side(cores.other, &[arguments[0], "pong"], 2 * RUN_S).stdout(Stdio::null()),
    )?;
    let (output, cpu_percent) = run_peer(&mut side(cores.realtime, arguments, RUN_S), RUN_S)?;
    let second = |line: &str| {
        // It prints half of each round trip.
        let trips_us = |label| {
            Some(line.split_once(label)?.1.split_once("us")?.0.parse::<f64>().ok()? * trips)
        };
        let (p50_us, p99_us, max_us) = (trips_us(" 50% ")?, trips_us(" 99% ")?, trips_us(" max ")?);
        Some(Figures { p50_us, p99_us, p999_us: None, max_us, cpu_percent: Some(cpu_percent) })
    };
    let seconds: Vec<_> = output.lines().filter_map(second).collect();
    ensure!(seconds.len() >= 3, "cannot read ddsperf's output: {output}");
    let max_us = seconds.iter().map(|second| second.max_us).fold(0.0, f64::max);
    Ok(Figures { max_us, ..Figures::across(&seconds) })
}
