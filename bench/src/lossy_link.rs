//! `lossy-link`: how old the newest observation is across a link with delay and loss, beside `ws`.

use crate::daemon::launch_under;
use crate::process::{Cores, CpuMeter, Running};
use crate::row::{Figures, Row, histogram, median};
use crate::{RUN_S, RUNS, camera};
use anyhow::{Context, ensure};
use awpd_client::{Binding, Options};
use awpd_os::clock::now_ns;
use serde::Deserialize;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::Duration;

const DELAY_MS: u64 = 10;
const LOSS: f64 = 0.02;
const NETWORK: &str = "[network]\naddress = \"192.0.2.1\"\n";
/// For both transports' congestion control to find its level.
const SETTLE_NS: u64 = 2_000_000_000;
/// The age is looked at this often, whether a frame has come or not.
const LOOK_NS: usize = 50_000;

pub fn measure(cores: Cores) -> anyhow::Result<Row> {
    let (mut ours, mut peer) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        ours.push(run(cores, Binding::WebTransport)?);
        peer.push(run(cores, Binding::Ws)?);
    }
    let figures = |runs: &[(Figures, f64)]| {
        Figures::across(&runs.iter().map(|run| run.0).collect::<Vec<_>>())
    };
    let [our_hz, peer_hz] =
        [&ours, &peer].map(|runs| median(runs.iter().map(|run| run.1)).unwrap_or(f64::NAN));
    let control = std::fs::read_to_string("/proc/sys/net/ipv4/tcp_congestion_control")?;
    Ok(Row {
        name: "lossy-link",
        compared: |figures| figures.p99_us,
        target: 10.0,
        sides: vec![("awpd", figures(&ours)), ("awpd's ws binding", figures(&peer))],
        notes: vec![format!(
            "camera frames a second: {our_hz:.1}, and {peer_hz:.1} on ws; TCP used {}",
            control.trim()
        )],
    })
}

/// Gives the ages, and the camera's frames a second.
fn run(cores: Cores, binding: Binding) -> anyhow::Result<(Figures, f64)> {
    // The link stands for hardware, so it waits for nothing but the real-time thread.
    let mut command = Command::new("taskset");
    command.args(["-c", &cores.realtime.to_string(), "chrt", "-f", "1", "unshare", "--net"]);
    command.arg(std::env::current_exe()?.with_file_name("awpd-test-link"));
    let mut link = Running::start(command.stdin(Stdio::piped()).stdout(Stdio::piped()))?;
    let mut answers = BufReader::new(link.0.stdout.take().context("no pipe")?).lines();
    let (near, far) = (link.0.id().to_string(), answers.next().context("the link needs root")??);
    writeln!(
        link.0.stdin.as_ref().context("no pipe")?,
        r#"{{"delay_ms": {DELAY_MS}, "loss": {LOSS}}}"#
    )?;

    let (dir, config) = (tempfile::tempdir()?, format!("{NETWORK}{}", camera::CONFIG));
    let (_daemon, status) =
        launch_under(&["nsenter", "--net", "--target", &near], cores, dir.path(), &config)?;
    let _camera = camera::start(cores, dir.path())?;
    let meter = CpuMeter::start(u32::deserialize(&status["gateway_pid"])?, None);
    let mut policy = cores.on_both();
    policy
        .args(["nsenter", "--net", "--target", &far])
        .arg(std::env::current_exe()?)
        .args(["remote-policy", &binding.to_string()]);
    policy.env("AWPD_URL", status["connection_string"].as_str().context("no URL")?);
    let output = policy
        .env("AWPD_TOKEN", std::fs::read_to_string(dir.path().join("agent.token"))?)
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "the remote policy failed");
    let (figures, camera_hz) = serde_json::from_slice(&output.stdout)?;
    Ok((Figures { cpu_percent: Some(meter.percent()), ..figures }, camera_hz))
}

pub fn remote_policy(binding: Binding) -> anyhow::Result<()> {
    let mut robot = Options { binding: Some(binding), ..Options::default() }.connect()?;
    let mut sensor = robot.sensor(camera::ID, None)?;
    let from_ns = now_ns() + SETTLE_NS;
    let (until_ns, mut ages_ns, mut frames) = (from_ns + 2 * RUN_S * 1_000_000_000, histogram(), 0);
    let (mut newest_ns, mut arrived_ns) = (0, 0);
    while arrived_ns < until_ns {
        let age_ns = robot.observe()?.age.as_nanos() as u64;
        let now_ns = now_ns();
        for look_ns in (arrived_ns.max(from_ns)..now_ns).step_by(LOOK_NS) {
            ages_ns.saturating_record((look_ns - newest_ns).saturating_sub(DELAY_MS * 1_000_000));
        }
        (newest_ns, arrived_ns) = (now_ns - age_ns, now_ns);
        frames += u32::from(sensor.poll()?.is_some() && now_ns > from_ns);
    }
    let camera_hz = f64::from(frames) / Duration::from_nanos(until_ns - from_ns).as_secs_f64();
    println!("{}", serde_json::json!([Figures::of(&ages_ns, None), camera_hz]));
    Ok(())
}
