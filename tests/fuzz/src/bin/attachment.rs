//! The `shm` handshake; and an agent's slot, rewritten for each cycle of a running stream.

#![no_main]

use awpd_control::cycle::{Cycle, Reading, Signals, Watchdogs};
use awpd_control::model::{Model, OnViolation};
use awpd_control::monitor::{Sample, Sensing};
use awpd_control::{PERIOD_NS, PERIOD_S, builtin};
use awpd_os::mapping::Mapping;
use awpd_proto::attach::FromAgent;
use awpd_shm_layout::attachment::{CommandLane, Commands, FrameSlot};
use awpd_shm_layout::records::{Request, RequestKind};
use awpd_shm_layout::slot::Seen;
use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::sync::LazyLock;

/// The slot's version and length, and a frame with a setpoint for seven joints.
const WRITE_BYTES: usize = 128;
const CYCLES_PER_WRITE: usize = 4;

static ARM: LazyLock<Model> = LazyLock::new(builtin::arm);

fn stream(bytes: &[u8], on_violation: OnViolation) {
    let (commands, fd) = Mapping::<Commands>::create("fuzz").unwrap();
    let (file, slot_at) =
        (File::from(fd), offset_of!(Commands, robots) + offset_of!(CommandLane, frame));
    let sensing = Sensing { period_ns: PERIOD_NS, resolution: 0.0, stall_tolerance_ns: u64::MAX };
    let watchdogs = Watchdogs { session_ns: u64::MAX, stream_ns: 5000 * PERIOD_NS };
    let model = Model { on_violation, ..ARM.clone() };
    let mut cycle = Cycle::new(0, model, sensing, watchdogs, Signals::default());
    let (mut now_ns, mut q, mut seen) = (PERIOD_NS, ARM.home, Seen::default());
    cycle.sense(now_ns, &Reading::Sample(Sample { taken_ns: now_ns, q, ..Sample::default() }));
    cycle.obey(now_ns, &Signals { holder: 1, ..Signals::default() });
    let request = Request { kind: RequestKind::Servo, ..Request::default() };
    cycle.handle_request(now_ns, &request, &[], |_| false);
    for written in bytes.chunks(WRITE_BYTES) {
        file.write_all_at(written, slot_at as u64).unwrap();
        let buffer = &mut [0; FrameSlot::CAPACITY_BYTES];
        if let Ok(frame) = commands.robots[0].frame.read(&mut seen, buffer) {
            cycle.handle_setpoint(now_ns, frame, None);
        }
        for _ in 0..CYCLES_PER_WRITE {
            now_ns += PERIOD_NS;
            let next = cycle.step(now_ns).unwrap().q;
            let steps = next - std::mem::replace(&mut q, next);
            let mut joints = ARM.joints.iter().zip(&steps);
            assert!(joints.all(|(joint, step)| step.abs() <= joint.max_velocity * PERIOD_S));
            cycle.finish();
            cycle.drain_facts(|_| true);
        }
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if awpd_os::socket::decode::<FromAgent>(bytes).is_err() {
        stream(
            bytes,
            if bytes.len().is_multiple_of(2) { OnViolation::Reject } else { OnViolation::Clamp },
        );
    }
});
