//! The rows whose measuring side is in Python.

use crate::daemon::{Served, launch, serve_program};
use crate::process::{Cores, Running, real_time, run_peer};
use crate::row::{Figures, Row, histogram};
use crate::world::World;
use crate::{RUN_S, RUNS};
use std::process::Command;

/// `bench/run` makes this environment.
const PYTHON: &str = ".venv-bench/bin/python";

fn script(mut python: Command, name: &str, seconds: u64) -> Command {
    python.arg(format!("bench/python/{name}.py")).arg(seconds.to_string());
    python
}

/// Runs a script that prints its samples.
fn sample(script: &mut Command) -> anyhow::Result<Figures> {
    let ((output, cpu_percent), mut samples_ns) = (run_peer(script, RUN_S)?, histogram());
    serde_json::from_str::<Vec<u64>>(&output)?
        .into_iter()
        .for_each(|ns| samples_ns.saturating_record(ns));
    Ok(Figures::of(&samples_ns, Some(cpu_percent)))
}

fn zenoh_trip(cores: Cores) -> anyhow::Result<Figures> {
    let dir = tempfile::tempdir()?;
    let endpoint = format!("unixsock-stream/{}", dir.path().join("zenoh.sock").display());
    let side = |core, seconds| script(real_time(core, PYTHON), "zenoh_trip", seconds);
    let _pong = Running::start(side(cores.other, 3 * RUN_S).args(["pong", &endpoint]))?;
    sample(side(cores.realtime, RUN_S).args(["ping", &endpoint]))
}

pub fn sense_to_act(cores: Cores) -> anyhow::Result<Row> {
    let (mut ours, mut peer) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        ours.push(serve_program(cores, Command::new(PYTHON).arg("bench/python/awpd_policy.py"))?);
        peer.push(zenoh_trip(cores)?);
    }
    Ok(Row {
        name: "python-sense-to-act",
        compared: |figures| figures.p50_us,
        target: 4.0,
        sides: vec![
            ("awpd", Served::figures(&ours, "sense_to_act")?),
            ("Zenoh", Figures::across(&peer)),
        ],
        notes: Served::answering_notes(&ours),
    })
}

pub fn command_to_observation(cores: Cores) -> anyhow::Result<Row> {
    let run = |world: World| {
        let mut client = script(Command::new(PYTHON), "sdk_command", RUN_S);
        sample(
            client
                .env("WORLD_URL", world.url.as_str().unwrap_or_default())
                .env("WORLD_TOKEN", &world.token),
        )
    };
    let (mut ours, mut peer) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        ours.push(run(World::awpd(cores, "")?)?);
        peer.push(run(World::awp_sim(cores, &["--features", "servo", "--stream-binding", "ws"])?)?);
    }
    Ok(Row {
        name: "command-to-observation",
        compared: |figures| figures.p50_us,
        target: 3.0,
        sides: vec![("awpd", Figures::across(&ours)), ("awp-sim", Figures::across(&peer))],
        notes: Vec::new(),
    })
}

pub fn call(cores: Cores) -> anyhow::Result<Row> {
    let [mut ours, mut peer, mut paced]: [Vec<_>; 3] = Default::default();
    let python = |name| script(Command::new(PYTHON), name, RUN_S);
    for _ in 0..RUNS {
        let dir = tempfile::tempdir()?;
        let daemon = launch(cores, dir.path(), "")?;
        ours.push(sample(python("awpd_call").env("AWPD_STATE_DIR", dir.path()))?);
        drop(daemon);
        peer.push(sample(&mut python("iceoryx2_call"))?);
        paced.push(sample(python("iceoryx2_call").arg("paced"))?);
    }
    Ok(Row {
        name: "python-call",
        compared: |figures| figures.p50_us,
        target: 2.0,
        sides: vec![
            ("awpd", Figures::across(&ours)),
            ("iceoryx2", Figures::across(&peer)),
            ("iceoryx2 at awpd's pace", Figures::across(&paced)),
        ],
        notes: Vec::new(),
    })
}
