//! `sense-to-act`: from an observation to its checked command, beside a bare DDS round trip.

use crate::daemon::{Served, serve};
use crate::policy::Policy;
use crate::process::{Cores, Running, real_time, run_peer};
use crate::row::{Figures, Row};
use crate::{RUN_S, RUNS};
use anyhow::ensure;
use std::process::Stdio;

const LOOPBACK_ONLY: &str = r#"<General><Interfaces><NetworkInterface name="lo"/></Interfaces>
    <AllowMulticast>false</AllowMulticast></General><Discovery><ParticipantIndex>auto</ParticipantIndex>
    <Peers><Peer address="127.0.0.1"/></Peers></Discovery>"#;

pub fn measure(cores: Cores) -> anyhow::Result<Row> {
    let (mut ours, mut peer) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        ours.push(serve(cores, Policy::SyncSwing)?);
        peer.push(ddsperf(cores)?);
    }
    Ok(Row {
        name: "sense-to-act",
        compared: |figures| figures.p50_us,
        target: 3.0,
        sides: vec![
            ("awpd", Served::figures(&ours, "sense_to_act")?),
            ("Cyclone DDS", Figures::across(&peer)),
            ("(awpd's work per cycle)", Served::figures(&ours, "work")?),
        ],
        notes: vec![
            format!(
                "{:.2}% of cycles were answered in the window",
                Served::answered_percent(&ours)
            ),
            Served::budgets(&ours),
        ],
    })
}

/// Its best case: best effort, the smallest sample, and back to back, so that nothing goes cold.
fn ddsperf(cores: Cores) -> anyhow::Result<Figures> {
    let side = |core, mode, seconds: u64| {
        let mut command = real_time(core, "ddsperf");
        command.env("CYCLONEDDS_URI", LOOPBACK_ONLY).args(["-u", "-D", &seconds.to_string(), mode]);
        command
    };
    // The ping fails if its partner leaves first.
    let _pong = Running::start(side(cores.other, "pong", 2 * RUN_S).stdout(Stdio::null()))?;
    let (output, cpu_percent) = run_peer(&mut side(cores.realtime, "ping", RUN_S), RUN_S)?;
    let second = |line: &str| {
        // It prints half of each round trip.
        let round_trip_us =
            |label| Some(line.split_once(label)?.1.split_once("us")?.0.parse::<f64>().ok()? * 2.0);
        let (p50_us, p99_us, max_us) =
            (round_trip_us(" 50% ")?, round_trip_us(" 99% ")?, round_trip_us(" max ")?);
        Some(Figures { p50_us, p99_us, p999_us: None, max_us, cpu_percent: Some(cpu_percent) })
    };
    let seconds: Vec<_> = output.lines().filter_map(second).collect();
    ensure!(seconds.len() >= 3, "cannot read ddsperf's output: {output}");
    let max_us = seconds.iter().map(|second| second.max_us).fold(0.0, f64::max);
    Ok(Figures { max_us, ..Figures::across(&seconds) })
}
