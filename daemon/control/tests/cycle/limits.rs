//! No input takes the command past a limit. The rig asserts that on every tick.

use crate::rig::{Rig, seeded, two_joints};
use awpd_control::limiter::Limiter;
use awpd_control::model::{Model, OnViolation};
use awpd_control::plan::Target;
use awpd_control::{Joints, builtin, joints};
use awpd_proto::packed::SetpointKind::{Pose, Position, Twist, Velocity};
use awpd_shm_layout::records::{Request, StopCause, Verdict};
use proptest::prelude::*;

#[test]
fn a_joint_streamed_at_its_end_rests_just_short_and_can_leave_at_once() {
    let mut rig = Rig::new(two_joints(), &[1.0, 0.0]);
    rig.servo();
    rig.stream(Velocity, &[1.0, 0.0], 3000);
    assert!(rig.q()[0] > 1.99 && rig.dq().amax() < 1e-6, "at {}", rig.q()[0]);
    assert_eq!(rig.cycle.state().stream.verdict, Verdict::Limited);
    rig.stream(Velocity, &[-0.2, 0.0], 160);
    assert!((rig.dq()[0] + 0.2).abs() < 0.002, "at {} rad/s", rig.dq()[0]);
}

#[test]
fn the_tip_streamed_at_a_wall_rests_just_short_and_can_slide_along_it() {
    let mut rig = Rig::arm();
    rig.servo();
    rig.stream(Twist, &[0.5, 0.0, 0.0, 0.0, 0.0, 0.0], 2000);
    let tip = rig.tip_m();
    assert!(tip.x > 0.499 && tip.y.abs() < 1e-3 && (tip.z - 0.4).abs() < 3e-3, "at {tip}");
    rig.stream(Twist, &[0.0, 0.1, 0.0, 0.0, 0.0, 0.0], 2000);
    assert!(rig.tip_m().y > 0.18, "at {}", rig.tip_m());
}

#[test]
fn a_joint_that_starts_outside_may_only_come_back() {
    let mut rig = Rig::new(two_joints(), &[2.03, 0.0]);
    rig.servo();
    assert_eq!(rig.send(Position, &[2.05, 0.0]), Verdict::JointRange);
    rig.stream(Velocity, &[0.5, 0.0], 100);
    assert_eq!(rig.q()[0], 2.03);
    rig.stream(Position, &[1.9, 0.0], 1000);
    assert!((rig.q()[0] - 1.9).abs() < 1e-6);
    assert_eq!(rig.stop_causes(), []);
}

#[test]
fn a_path_through_a_wall_is_stopped_even_if_the_gateway_sends_it() {
    let mut rig = Rig::arm();
    let mut far = rig.q();
    far[0] += 1.5;
    let knots: Vec<u8> = [rig.q(), far]
        .iter()
        .flat_map(|q| &q.as_slice()[..7])
        .flat_map(|q| q.to_le_bytes())
        .collect();
    rig.request(Request { progress_limits: [5.0, 50.0, 500.0], ..Request::default() }, &knots);
    rig.run(6000);
    assert!(rig.tip_m().y > 0.45, "the path never reached the wall");
    assert_eq!(rig.stop_causes(), [StopCause::PathBlocked]);
}

/// Feeds the limiter bare, with no steering in front of it.
fn shove(model: Model, start: &[f64], pushes: &[([f64; 7], usize)]) {
    let mut rig = Rig::new(model.clone(), start);
    let mut limiter = Limiter::at_rest(&model, joints(start));
    for (direction, cycles) in pushes {
        let jerk: Joints = joints(&direction[..start.len()]).component_mul(&model.rates.jerk);
        for _ in 0..*cycles {
            limiter.step(&model, &jerk);
            rig.record(limiter.command().q);
        }
    }
}

fn pushes() -> impl Strategy<Value = Vec<([f64; 7], usize)>> {
    let share = || prop_oneof![20 => -1.0..1.0, 5 => Just(0.0), 5 => -0.05..0.05];
    let wild = prop_oneof![Just(f64::NAN), Just(1e300), Just(1.5)].prop_map(|value| [value; 7]);
    let direction = prop_oneof![20 => proptest::array::uniform7(share()), 1 => wild];
    proptest::collection::vec((direction, 1..900_usize), 1..12)
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn the_limiter_holds_whatever_jerk_is_wanted(pushes in pushes()) {
        shove(builtin::arm(), &builtin::ARM_HOME_RAD, &pushes);
        shove(two_joints(), &[1.5, -1.8], &pushes);
    }

    #[test]
    fn limits_hold_across_every_source_and_switch(
        clamp: bool,
        steps in proptest::collection::vec((0..7, proptest::array::uniform7(-1.0..1.0_f64), 1..600_usize), 1..16),
    ) {
        let mut model = builtin::arm();
        model.on_violation = if clamp { OnViolation::Clamp } else { OnViolation::Reject };
        let mut rig = Rig::new(model, &builtin::ARM_HOME_RAD);
        for (source, values, cycles) in steps {
            let near = rig.q() + joints(&values) * 0.45;
            let point = [values[0] * 0.55, values[1] * 0.55, 0.4 + values[2] * 0.45];
            if source < 4 {
                rig.servo();
            }
            match source {
                0 => rig.stream(Position, &near.as_slice()[..7], cycles),
                1 => rig.stream(Velocity, &values.map(|value| value * 0.6), cycles),
                2 => rig.stream(Twist, &values.map(|value| value * 0.45)[..6], cycles),
                3 => {
                    let tip = rig.tip_m() + joints(&values).fixed_rows::<3>(0) * 0.2;
                    rig.stream(Pose, &[tip.x, tip.y, tip.z, 0.0, 0.0, 0.0, 1.0], cycles);
                }
                4 => drop(rig.start_move(&Target::pose(point, [0.0, 0.0, 0.0, 1.0]).unwrap())),
                5 => drop(rig.start_move(&Target::Joints(near))),
                _ => rig.signals.stops += 1,
            }
            rig.run(if source < 4 { 0 } else { cycles });
        }
        let measured = [StopCause::OutsideBox, StopCause::TipSpeed, StopCause::JointSpeed];
        prop_assert!(!rig.stop_causes().iter().any(|cause| measured.contains(cause)));
    }
}
