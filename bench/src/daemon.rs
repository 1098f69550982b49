//! The shipped daemon with its defaults, serving a 1 kHz policy.

use crate::RUN_S;
use crate::policy::Policy;
use crate::process::{Cores, CpuMeter, Running, own_role};
use crate::row::{Figures, median};
use anyhow::{Context, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use std::path::Path;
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

pub fn awpd(state_dir: &Path) -> anyhow::Result<Command> {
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

/// Returns the daemon once it answers, with its status.
pub fn launch(cores: Cores, state_dir: &Path, config: &str) -> anyhow::Result<(Running, Value)> {
    launch_under(&[], cores, state_dir, config)
}

/// As `launch`, through a command such as `nsenter`.
pub fn launch_under(
    wrapper: &[&str],
    cores: Cores,
    state_dir: &Path,
    config: &str,
) -> anyhow::Result<(Running, Value)> {
    let config_path = state_dir.join("awpd.toml");
    std::fs::write(&config_path, config)?;
    // This process keeps off the real-time core, and the daemon must see both.
    let (plain, mut command) = (awpd(state_dir)?, cores.on_both());
    command
        .args(wrapper)
        .arg(plain.get_program())
        .args(plain.get_args())
        .args(["run", "--port", "0", "--config"])
        .arg(config_path);
    let daemon = Running::start(command.stderr(Stdio::null()))?;
    let first = (0..2000)
        .find_map(|_| status(state_dir).inspect_err(|_| sleep(Duration::from_millis(2))).ok());
    let first = first.context("the daemon did not start")?;
    ensure!(
        first["missing"] == json!([]),
        "the benchmarks need real-time privileges: {}",
        first["missing"]
    );
    Ok((daemon, first))
}

pub fn serve(cores: Cores, policy: Policy) -> anyhow::Result<Served> {
    serve_program(cores, own_role("policy")?.arg(format!("{policy:?}")))
}

pub fn serve_program(cores: Cores, policy: &mut Command) -> anyhow::Result<Served> {
    let dir = tempfile::tempdir()?;
    let (state_dir, began) = (dir.path(), Instant::now());
    let (daemon, first) = launch(cores, state_dir, "")?;
    let start_ms = began.elapsed().as_secs_f64() * 1000.0;
    let mut policy = Running::start(policy.env("AWPD_STATE_DIR", state_dir))?;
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

pub fn resident_kib(pid: u32) -> Option<f64> {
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

    pub fn answering_notes(runs: &[Self]) -> Vec<String> {
        let sum = |count: fn(&Value) -> &Value| {
            runs.iter().filter_map(|run| count(&run.timing).as_f64()).sum::<f64>()
        };
        let answered = sum(|timing| &timing["sense_to_act"]["count"]);
        let percent = 100.0 * answered / (answered + sum(|timing| &timing["missed_replies"]));
        vec![format!("{percent:.2}% of cycles were answered in the window"), Self::budgets(runs)]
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
