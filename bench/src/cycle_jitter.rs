//! `cycle-jitter`: how late the cycle starts, beside `cyclictest`, with the other core loaded.

use crate::daemon::{Served, serve};
use crate::policy::Policy;
use crate::process::{Cores, PRIORITY, Running, run_peer};
use crate::row::{Figures, Row, histogram};
use crate::{RUN_S, RUNS};
use anyhow::ensure;
use std::process::Command;

pub fn measure(cores: Cores) -> anyhow::Result<Row> {
    let mut stress = Running::start(Command::new("stress-ng").args([
        "--quiet",
        "--cpu",
        "1",
        "--timeout",
        "600",
        "--taskset",
        &cores.other.to_string(),
    ]))?;
    let (mut ours, mut peer) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        ours.push(serve(cores, Policy::Swing)?);
        peer.push(cyclictest(cores)?);
    }
    stress.check()?;
    Ok(Row {
        name: "cycle-jitter",
        compared: |figures| figures.p99_us,
        target: 10.0,
        sides: vec![
            ("awpd", Served::figures(&ours, "lateness")?),
            ("cyclictest", Figures::across(&peer)),
        ],
        notes: vec![Served::budgets(&ours)],
    })
}

/// Its histogram rounds down to whole microseconds, which is in its favour.
fn cyclictest(cores: Cores) -> anyhow::Result<Figures> {
    let mut command = Command::new("taskset");
    command.args([
        "-c",
        &format!("{},{}", cores.other, cores.realtime),
        "cyclictest",
        "--quiet",
        "--mlockall",
    ]);
    command.args(["--priority", PRIORITY, "--duration", &RUN_S.to_string(), "--histogram", "3000"]);
    let (output, cpu_percent) =
        run_peer(command.arg(format!("--affinity={}", cores.realtime)), RUN_S)?;
    let mut lateness_ns = histogram();
    let summary = |label: &str| {
        output
            .split_once(label)
            .and_then(|(_, rest)| rest.split_whitespace().next()?.parse::<u64>().ok())
    };
    for line in output.lines() {
        if let Some((Ok(us), Ok(count))) =
            line.split_once(' ').map(|(us, count)| (us.parse::<u64>(), count.trim().parse()))
        {
            lateness_ns.saturating_record_n(us * 1000, count);
        }
    }
    let overflows = summary("Max Latencies:")
        .zip(summary("Histogram Overflows:"))
        .filter(|(_, count)| *count > 0);
    overflows
        .into_iter()
        .for_each(|(max_us, count)| lateness_ns.saturating_record_n(max_us * 1000, count));
    ensure!(lateness_ns.len() > RUN_S * 500, "cannot read cyclictest's histogram");
    Ok(Figures::of(&lateness_ns, Some(cpu_percent)))
}
