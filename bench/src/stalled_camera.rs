//! `stalled-camera`: the control channel's ping while a subscriber has stopped reading a camera.

use crate::agent::{call, connect, initialize};
use crate::daemon::resident_kib;
use crate::process::{Cores, CpuMeter};
use crate::row::{Figures, Row, histogram};
use crate::world::World;
use crate::{RUN_S, RUNS, camera};
use anyhow::Context;
use awpd_os::clock::now_ns;
use serde_json::json;
use std::time::{Duration, Instant};

const PING_INTERVAL: Duration = Duration::from_micros(700);
/// For the stream's buffers to fill.
const SETTLE: Duration = Duration::from_secs(2);

pub fn measure(cores: Cores) -> anyhow::Result<Row> {
    let (mut stalled, mut plain, mut growth_kib) = (Vec::new(), Vec::new(), 0.0_f64);
    // A p99 of tens of microseconds varies more from run to run than the other rows do.
    for _ in 0..2 * RUNS + 1 {
        let (figures, grown_kib) = run(cores, true)?;
        stalled.push(figures);
        growth_kib = growth_kib.max(grown_kib);
        plain.push(run(cores, false)?.0);
    }
    Ok(Row {
        name: "stalled-camera",
        compared: |figures| figures.p99_us,
        target: 0.8,
        sides: vec![
            ("awpd", Figures::across(&stalled)),
            ("awpd without a camera", Figures::across(&plain)),
        ],
        notes: vec![format!("the gateway grew by at most {growth_kib} KiB in a run")],
    })
}

/// The session that pings is the one that has stalled, with the camera both raw and as JPEG.
fn run(cores: Cores, has_camera: bool) -> anyhow::Result<(Figures, f64)> {
    let world = World::awpd(cores, if has_camera { camera::CONFIG } else { "" })?;
    let _camera = has_camera.then(|| camera::start(cores, world.dir.path())).transpose()?;
    let control = &mut world.connect()?;
    initialize(control, &["image/raw", "image/jpeg"])?;
    let ready =
        call(control, "session.open", json!({"mode": "streaming", "embodiment": "arm_01"}))?;
    let endpoint = ready["stream_endpoints"]
        .as_array()
        .into_iter()
        .flatten()
        .find(|endpoint| endpoint["binding"] == "ws");
    let _never_read = connect(
        &endpoint.context("no ws endpoint")?["url"],
        ready["session_token"].as_str().context("no token")?,
    )?;
    if has_camera {
        call(
            control,
            "obs.subscribe",
            json!({"channels": [{"channel": "wrist"}, {"channel": "wrist_jpeg"}]}),
        )?;
    }
    std::thread::sleep(SETTLE);

    let (meter, before_kib) = (CpuMeter::start(world.pid, None), resident_kib(world.pid));
    let (began, mut pings_ns) = (Instant::now(), histogram());
    while began.elapsed().as_secs() < RUN_S {
        std::thread::sleep(PING_INTERVAL);
        let sent_ns = now_ns();
        call(control, "ping", json!({"origin_ns": 0}))?;
        pings_ns.saturating_record(now_ns() - sent_ns);
    }
    let grown_kib = resident_kib(world.pid).zip(before_kib).map(|(after, before)| after - before);
    Ok((Figures::of(&pings_ns, Some(meter.percent())), grown_kib.context("the gateway has gone")?))
}
