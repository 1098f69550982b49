//! The pieces of a cycle, with warm caches: `cargo bench --package awpd-bench`.

use awpd_control::limiter::Limiter;
use awpd_control::plan::{Target, plan};
use awpd_control::{builtin, joints};
use awpd_proto::frame::{self, Header};
use awpd_shm_layout::attachment::FrameSlot;
use awpd_shm_layout::slot::Seen;
use criterion::{Criterion, criterion_group, criterion_main};
use std::hint::black_box;

fn pieces(criterion: &mut Criterion) {
    let arm = builtin::arm();
    let dq = joints(&[0.1; 7]);
    criterion
        .bench_function("tip", |bench| bench.iter(|| arm.chain().tip(black_box(&arm.home), &dq)));
    criterion.bench_function("pose and jacobian", |bench| {
        bench.iter(|| arm.chain().pose_and_jacobian(black_box(&arm.home)))
    });

    let (mut limiter, mut cycle) = (Limiter::at_rest(&arm, arm.home), 0_u32);
    criterion.bench_function("limiter, shoved between walls", |bench| {
        bench.iter(|| {
            cycle = (cycle + 1) % 8000;
            limiter.step(&arm, &(dq * if cycle < 4000 { 300.0 } else { -300.0 }))
        });
    });

    let target = Target::pose([0.4, 0.4, 0.6], [0.0, 0.0, 0.0, 1.0]).unwrap();
    criterion.bench_function("plan a 0.6 m line", |bench| {
        bench.iter(|| plan(&arm, black_box(&arm.home), &target, None))
    });

    let (slot, mut seen, mut buffer) =
        (FrameSlot::default(), Seen::default(), [0; FrameSlot::CAPACITY_BYTES]);
    let header = Header { channel_id: 1, seq: 1, ts_send_ns: Some(1), ..Header::default() };
    let bytes = header.to_vec(&[7; 272]);
    criterion.bench_function("encode and decode a frame", |bench| {
        bench.iter(|| {
            black_box(&header)
                .encode(black_box(&[7; 272]), &mut buffer)
                .map(|bytes| frame::decode(bytes).is_ok())
        });
    });
    criterion.bench_function("write and read a slot", |bench| {
        bench.iter(|| {
            slot.write(black_box(&bytes));
            slot.read(&mut seen, &mut buffer).map(black_box).is_ok()
        });
    });
}

criterion_group!(benches, pieces);
criterion_main!(benches);
