//! `admission`: from submitting a `move_to_pose` to its reply, while the arm moves.

use crate::agent::{call, initialize, move_to};
use crate::process::{Cores, CpuMeter};
use crate::row::{Figures, Row, histogram};
use crate::world::World;
use crate::{RUN_S, RUNS};
use awpd_os::clock::now_ns;
use serde_json::json;
use std::time::{Duration, Instant};

/// Both worlds allow 20 actions a second.
const INTERVAL: Duration = Duration::from_millis(52);
const GOALS_M: [[f64; 3]; 2] = [[0.2, 0.1, 0.5], [-0.2, 0.1, 0.3]];

pub fn measure(cores: Cores) -> anyhow::Result<Row> {
    let (mut ours, mut peer) = (Vec::new(), Vec::new());
    for _ in 0..RUNS {
        ours.push(run(&World::awpd(cores, "")?)?);
        peer.push(run(&World::awp_sim(cores, &[])?)?);
    }
    Ok(Row {
        name: "admission",
        compared: |figures| figures.p50_us,
        target: 3.0,
        sides: vec![("awpd", Figures::across(&ours)), ("awp-sim", Figures::across(&peer))],
        notes: Vec::new(),
    })
}

fn run(world: &World) -> anyhow::Result<Figures> {
    let control = &mut world.connect()?;
    initialize(control, &["proprio/json"])?;
    call(control, "session.open", json!({"mode": "streaming", "embodiment": "arm_01"}))?;
    let (mut samples_ns, meter, began) =
        (histogram(), CpuMeter::start(world.pid, None), Instant::now());
    for number in (0..).take_while(|_| began.elapsed().as_secs() < RUN_S) {
        let mut submission = move_to(number, GOALS_M[number % 2]);
        submission["basis_ts_mono_ns"] =
            call(control, "ping", json!({"origin_ns": 0}))?["receive_ns"].take();
        std::thread::sleep(INTERVAL);
        let sent_ns = now_ns();
        call(control, "action.submit", submission)?;
        samples_ns.saturating_record(now_ns() - sent_ns);
    }
    Ok(Figures::of(&samples_ns, Some(meter.percent())))
}
