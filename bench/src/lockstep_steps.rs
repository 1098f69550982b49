//! `lockstep-steps`: the wall time that one simulated second takes, tick by tick, with the arm moving.

use crate::agent::{Socket, call, call_and_hear, connect, initialize};
use crate::daemon::launch;
use crate::process::{Cores, CpuMeter, Running};
use crate::row::{Figures, Row, histogram};
use crate::{RUN_S, RUNS};
use anyhow::Context;
use serde_json::json;
use std::net::TcpListener;
use std::process::Stdio;
use std::time::{Duration, Instant};

/// Both worlds' default tick is 20 ms.
const TICKS_PER_S: u64 = 50;
const GOALS_M: [[f64; 3]; 2] = [[0.4, 0.4, 0.6], [-0.4, 0.3, 0.2]];

pub fn measure(cores: Cores) -> anyhow::Result<Row> {
    let mut runs: [Vec<Figures>; 3] = Default::default();
    for _ in 0..RUNS {
        runs[0].push(ours(cores)?);
        runs[1].push(peer(cores, &[])?);
        runs[2].push(peer(cores, &["--no-audit"])?);
    }
    let names = ["awpd", "awp-sim", "awp-sim with no audit"];
    let sides: Vec<_> = names.into_iter().zip(runs.map(|runs| Figures::across(&runs))).collect();
    let rates = sides
        .iter()
        .map(|(name, it)| format!("{name}: {:.0} simulated seconds a second", 1e6 / it.p50_us));
    Ok(Row {
        name: "lockstep-steps",
        compared: |it| it.p50_us,
        target: 5.0,
        notes: rates.collect(),
        sides,
    })
}

fn ours(cores: Cores) -> anyhow::Result<Figures> {
    let dir = tempfile::tempdir()?;
    let (_daemon, status) = launch(cores, dir.path(), r#"mode = "lockstep""#)?;
    let token = std::fs::read_to_string(dir.path().join("agent.token"))?;
    let gateway = status["gateway_pid"].as_u64().context("no gateway")? as u32;
    run(connect(&status["url"], &token)?, gateway)
}

fn peer(cores: Cores, options: &[&str]) -> anyhow::Result<Figures> {
    let (dir, token) = (tempfile::tempdir()?, "a-token-for-the-benchmark");
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port().to_string();
    let mut command = cores.on_both();
    command.args([
        ".venv-bench/bin/awp-sim",
        "serve",
        "--mode",
        "lockstep",
        "--port",
        &port,
        "--token",
        token,
    ]);
    let world = Running::start(
        command.arg("--audit-dir").arg(dir.path()).args(options).stderr(Stdio::null()),
    )?;
    let url = json!(format!("ws://127.0.0.1:{port}"));
    let attempt = |_| {
        connect(&url, token).inspect_err(|_| std::thread::sleep(Duration::from_millis(50))).ok()
    };
    run((0..200).find_map(attempt).context("awp-sim did not start")?, world.0.id())
}

fn run(mut control: Socket, pid: u32) -> anyhow::Result<Figures> {
    initialize(&mut control, &["proprio/json", "text/event+json"])?;
    let subscribe = json!([{"channel": "proprio"}, {"channel": "arm_state"}]);
    call(
        &mut control,
        "session.open",
        json!({"mode": "lockstep", "embodiment": "arm_01", "subscribe": subscribe}),
    )?;
    let (mut samples_ns, meter, began) = (histogram(), CpuMeter::start(pid, None), Instant::now());
    let (mut tick, mut moves, mut is_idle) = (0, 0, true);
    while began.elapsed().as_secs() < RUN_S / 2 {
        let second_began = Instant::now();
        for _ in 0..TICKS_PER_S {
            if std::mem::take(&mut is_idle) {
                let params = json!({"pose": {"frame": "base", "p_m": GOALS_M[moves % 2], "q": [0, 0, 0, 1]}});
                moves += 1;
                let submission = json!({"action_id": format!("a{moves}"), "type": "move_to_pose", "params": params});
                call(&mut control, "action.submit", submission)?;
            }
            call_and_hear(&mut control, "world.tick", json!({"expected_tick": tick}), |params| {
                is_idle |= params["state"] == "completed"
            })?;
            tick += 1;
        }
        samples_ns.saturating_record(second_began.elapsed().as_nanos() as u64);
    }
    anyhow::ensure!(moves as u64 > tick / (5 * TICKS_PER_S), "the arm has stopped moving");
    Ok(Figures::of(&samples_ns, Some(meter.percent())))
}
