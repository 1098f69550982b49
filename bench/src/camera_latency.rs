//! `camera-latency`: a 720p frame from a sensor's process to a local policy, beside Cyclone DDS.

use crate::daemon::launch;
use crate::process::{Cores, CpuMeter, Running};
use crate::row::{Figures, Row, histogram};
use crate::{RUN_S, RUNS, camera, dds};
use anyhow::ensure;
use awpd_client::Options;
use awpd_os::clock::now_ns;
use serde::Deserialize;

/// What Cyclone's documentation advises for large samples.
const LARGE_SAMPLES: &str = r#"<General><MaxMessageSize>65500B</MaxMessageSize><FragmentSize>64000B</FragmentSize></General>
    <Internal><SocketReceiveBufferSize max="16MB"/><Watermarks><WhcHigh>8MB</WhcHigh></Watermarks></Internal>"#;

pub fn measure(cores: Cores) -> anyhow::Result<Row> {
    let (mut ours, mut peer, mut floor, size) =
        (Vec::new(), Vec::new(), Vec::new(), camera::BYTES.to_string());
    for _ in 0..RUNS {
        ours.push(run(cores)?);
        peer.push(dds::ping(cores, LARGE_SAMPLES, &["-k1", "ping", "size", &size], 1.0)?);
        floor.push(one_copy());
    }
    Ok(Row {
        name: "camera-latency",
        compared: |figures| figures.p50_us,
        target: 5.0,
        sides: vec![
            ("awpd", Figures::across(&ours)),
            ("Cyclone DDS", Figures::across(&peer)),
            ("(one copy)", Figures::across(&floor)),
        ],
        notes: Vec::new(),
    })
}

fn run(cores: Cores) -> anyhow::Result<Figures> {
    let dir = tempfile::tempdir()?;
    let (_daemon, status) = launch(cores, dir.path(), camera::CONFIG)?;
    let _camera = Running::start(
        cores.on_both().arg(std::env::current_exe()?).arg("camera").arg(dir.path()),
    )?;
    let mut robot =
        Options { state_dir: Some(dir.path().into()), ..Options::default() }.connect()?;
    let (mut sensor, mut latencies_ns) = (robot.sensor(camera::ID, None)?, histogram());
    (0..10).try_for_each(|_| sensor.wait().map(drop))?;
    let meter = CpuMeter::start(u32::deserialize(&status["gateway_pid"])?, None);
    for _ in 0..30 * RUN_S {
        let frame = sensor.wait()?;
        latencies_ns.saturating_record(frame.age.as_nanos() as u64);
        ensure!(
            frame.bytes().len() == camera::BYTES && frame.bytes().first() == frame.bytes().last(),
            "a frame is torn"
        );
        robot.keep_alive()?;
    }
    Ok(Figures::of(&latencies_ns, Some(meter.percent())))
}

/// The physical limit: one thread copies a frame that it has just written, at the camera's rate.
fn one_copy() -> Figures {
    let (mut from, mut to, mut took_ns) =
        (vec![0_u8; camera::BYTES], vec![0; camera::BYTES], histogram());
    for number in 0..30 {
        std::thread::sleep(std::time::Duration::from_secs(1) / 30);
        from.fill(number);
        let began_ns = now_ns();
        to.copy_from_slice(std::hint::black_box(&from));
        std::hint::black_box(&to);
        took_ns.saturating_record(now_ns() - began_ns);
    }
    Figures::of(&took_ns, None)
}
