//! `lockstep-steps`: the wall time that one simulated second takes, tick by tick, with the arm moving.

use crate::agent::{call, call_and_hear, initialize, move_to};
use crate::process::{Cores, CpuMeter};
use crate::row::{Figures, Row, histogram};
use crate::world::World;
use crate::{RUN_S, RUNS};
use serde_json::json;
use std::time::Instant;

/// Both worlds' default tick is 20 ms.
const TICKS_PER_S: u64 = 50;
const GOALS_M: [[f64; 3]; 2] = [[0.4, 0.4, 0.6], [-0.4, 0.3, 0.2]];

pub fn measure(cores: Cores) -> anyhow::Result<Row> {
    let mut runs: [Vec<Figures>; 3] = Default::default();
    for _ in 0..RUNS {
        runs[0].push(run(&World::awpd(cores, r#"mode = "lockstep""#)?)?);
        runs[1].push(run(&World::awp_sim(cores, &["--mode", "lockstep"])?)?);
        runs[2].push(run(&World::awp_sim(cores, &["--mode", "lockstep", "--no-audit"])?)?);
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

fn run(world: &World) -> anyhow::Result<Figures> {
    let mut control = world.connect()?;
    initialize(&mut control, &["proprio/json", "text/event+json"])?;
    let subscribe = json!([{"channel": "proprio"}, {"channel": "arm_state"}]);
    call(
        &mut control,
        "session.open",
        json!({"mode": "lockstep", "embodiment": "arm_01", "subscribe": subscribe}),
    )?;
    let (mut samples_ns, meter, began) =
        (histogram(), CpuMeter::start(world.pid, None), Instant::now());
    let (mut tick, mut moves, mut is_idle) = (0, 0, true);
    while began.elapsed().as_secs() < RUN_S / 2 {
        let second_began = Instant::now();
        for _ in 0..TICKS_PER_S {
            if std::mem::take(&mut is_idle) {
                call(&mut control, "action.submit", move_to(moves, GOALS_M[moves % 2]))?;
                moves += 1;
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
