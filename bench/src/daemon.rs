//! The shipped daemon with its defaults, serving a 1 kHz policy.

use crate::RUN_S;
use crate::process::{Cores, CpuMeter, Running, own_role};
use crate::row::{Figures, median};
use anyhow::{Context, ensure};
use awpd_client::{Options, Setpoint, Timing};
use serde::Deserialize;
use serde_json::Value;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

/// One run.
pub struct Served {
    /// `timing`, as `awpd status --json` gives it.
    timing: Value,
    realtime_cpu_percent: f64,
    gateway_cpu_percent: f64,
    policy_cpu_percent: f64,
    resident_mib: f64,
    start_ms: f64,
}

fn awpd(state_dir: &Path) -> anyhow::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?.with_file_name("awpd"));
    command.arg("--state-dir").arg(state_dir).stderr(Stdio::null());
    Ok(command)
}

/// Also starts the timing figures afresh.
fn status(state_dir: &Path) -> anyhow::Result<Value> {
    Ok(serde_json::from_slice(
        &awpd(state_dir)?.args(["status", "--json", "--reset-timing"]).output()?.stdout,
    )?)
}

pub fn serve(cores: Cores, sync: bool) -> anyhow::Result<Served> {
    let dir = tempfile::tempdir()?;
    let (state_dir, began) = (dir.path(), Instant::now());
    // This process keeps off the real-time core, and the daemon must see both.
    let (plain, both) = (awpd(state_dir)?, format!("{},{}", cores.other, cores.realtime));
    let mut command = Command::new("taskset");
    command
        .args(["-c", &both])
        .arg(plain.get_program())
        .args(plain.get_args())
        .args(["run", "--port", "0"]);
    let daemon = Running::start(command.stderr(Stdio::null()))?;
    let first = (0..2000)
        .find_map(|_| status(state_dir).inspect_err(|_| sleep(Duration::from_millis(2))).ok());
    let (first, start_ms) =
        (first.context("the daemon did not start")?, began.elapsed().as_secs_f64() * 1000.0);
    ensure!(
        first["realtime"] == true,
        "the benchmarks need real-time privileges: {}",
        first["missing"]
    );
    let mut policy =
        Running::start(own_role("policy")?.arg(state_dir).args(sync.then_some("--sync")))?;
    sleep(Duration::from_secs(1));

    let pids = [daemon.0.id(), u32::deserialize(&first["gateway_pid"])?];
    status(state_dir)?;
    let meters = [(pids[0], Some("awpd-rt")), (pids[1], None), (policy.0.id(), None)]
        .map(|(pid, thread)| CpuMeter::start(pid, thread));
    sleep(Duration::from_secs(RUN_S));
    let [realtime_cpu_percent, gateway_cpu_percent, policy_cpu_percent] =
        meters.map(|meter| meter.percent());
    let timing = status(state_dir)?["timing"].take();
    policy.check()?;
    let resident_mib = pids.iter().filter_map(|pid| resident_kib(*pid)).sum::<f64>() / 1024.0;
    Ok(Served {
        timing,
        realtime_cpu_percent,
        gateway_cpu_percent,
        policy_cpu_percent,
        resident_mib,
        start_ms,
    })
}

fn resident_kib(pid: u32) -> Option<f64> {
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse().ok()
}

impl Served {
    /// One of the daemon's own histograms, across the runs.
    pub fn figures(runs: &[Self], name: &str) -> anyhow::Result<Figures> {
        let of = |run: &Self| {
            Ok(Figures {
                cpu_percent: Some(run.realtime_cpu_percent),
                ..Figures::deserialize(&run.timing[name])?
            })
        };
        Ok(Figures::across(&runs.iter().map(of).collect::<anyhow::Result<Vec<_>>>()?))
    }

    pub fn answered_percent(runs: &[Self]) -> f64 {
        let sum = |count: fn(&Value) -> &Value| {
            runs.iter().filter_map(|run| count(&run.timing).as_f64()).sum::<f64>()
        };
        let answered = sum(|timing| &timing["sense_to_act"]["count"]);
        100.0 * answered / (answered + sum(|timing| &timing["missed_replies"]))
    }

    pub fn budgets(runs: &[Self]) -> String {
        let of = |figure: fn(&Self) -> f64| median(runs.iter().map(figure)).unwrap_or(f64::NAN);
        format!(
            "CPU: gateway {:.1}%, policy {:.1}%; both daemon processes {:.0} MiB resident; start-up {:.0} ms",
            of(|run| run.gateway_cpu_percent),
            of(|run| run.policy_cpu_percent),
            of(|run| run.resident_mib),
            of(|run| run.start_ms)
        )
    }
}

/// Swings all seven joints with position setpoints, at up to four fifths of the tip's speed limit.
pub fn policy(state_dir: PathBuf, sync: bool) -> anyhow::Result<()> {
    const SWING_RAD: [f64; 7] = [0.1, 0.04, 0.05, -0.08, 0.2, 0.2, 0.3];
    let mut robot = Options { state_dir: Some(state_dir), ..Options::default() }.connect()?;
    robot.servo(if sync { Timing::SameCycle } else { Timing::NextCycle })?;
    let start = robot.observe()?;
    loop {
        let time_s = (robot.observe()?.cycle() - start.cycle()) as f64 / 1000.0;
        let swing = 1.0 - (2.8 * time_s).cos();
        let q: [f64; 7] = std::array::from_fn(|joint| start.q()[joint] + SWING_RAD[joint] * swing);
        robot.send(Setpoint::Position(&q))?;
    }
}
