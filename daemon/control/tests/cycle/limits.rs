//! No input takes the command past a limit. The rig asserts that on every tick.

use crate::rig::{Rig, seeded, two_joints};
use awpd_control::envelope::Aabb;
use awpd_control::limiter::Limiter;
use awpd_control::model::Model;
use awpd_control::plan::Target;
use awpd_control::{Joints, builtin, joints, urdf};
use awpd_proto::packed::SetpointKind::{Pose, Position, Twist, Velocity};
use awpd_shm_layout::records::{FactKind, Request, StopCause, Verdict};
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

#[test]
fn a_tip_that_starts_outside_may_only_come_back() {
    let mut arm = builtin::arm();
    arm.envelope.as_mut().unwrap().keep_in.max_m.z = 0.35;
    let mut rig = Rig::new(arm, &builtin::ARM_HOME_RAD);
    rig.servo();
    assert_eq!(rig.send(Pose, &[0.0, 0.0, 0.41, 0.0, 0.0, 0.0, 1.0]), Verdict::OutsideBox);
    rig.stream(Twist, &[0.0, 0.0, 0.1, 0.0, 0.0, 0.0], 200);
    assert!(rig.tip_m().z <= 0.4 + 1e-9);
    rig.stream(Twist, &[0.0, 0.0, -0.1, 0.0, 0.0, 0.0], 1000);
    assert!(rig.tip_m().z < 0.32, "at {}", rig.tip_m());
    assert_eq!(rig.stop_causes(), []);
}

fn arm_over_a_table() -> Rig {
    let mut arm = builtin::arm();
    let table = Aabb::from([[-0.2, -0.2, 0.0], [0.2, 0.2, 0.3]]);
    arm.envelope.as_mut().unwrap().keep_out.push(table);
    Rig::new(arm, &builtin::ARM_HOME_RAD)
}

#[test]
fn the_tip_rests_on_top_of_a_keep_out_box_and_can_go_round_it() {
    let mut rig = arm_over_a_table();
    rig.servo();
    rig.stream(Twist, &[0.0, 0.0, -0.4, 0.0, 0.0, 0.0], 1000);
    assert!(rig.tip_m().z < 0.301, "at {}", rig.tip_m());
    rig.stream(Twist, &[0.0, 0.2, 0.0, 0.0, 0.0, 0.0], 1600);
    rig.stream(Twist, &[0.0, 0.0, -0.1, 0.0, 0.0, 0.0], 600);
    assert!(rig.tip_m().y > 0.3 && rig.tip_m().z < 0.27, "at {}", rig.tip_m());
}

#[test]
fn a_move_into_or_through_a_keep_out_box_is_refused() {
    let mut rig = arm_over_a_table();
    let upright = |p_m| Target::pose(p_m, [0.0, 0.0, 0.0, 1.0]).unwrap();
    assert!(rig.start_move(&upright([0.0, 0.0, 0.29])).unwrap_err().0.contains("keep-out"));
    assert!(rig.start_move(&upright([0.0, 0.4, 0.1])).unwrap_err().0.contains("on the way"));
    rig.start_move(&upright([0.0, 0.4, 0.25])).unwrap();
    rig.run_until(FactKind::Arrived, 3000);
}

#[test]
fn a_guarded_link_stops_at_a_wall_that_the_tip_never_meets() {
    let elbow_m = |guarded: &[String]| {
        let text = include_str!("../../../../tests/robots/two_joints.urdf");
        let urdf = urdf::Urdf::parse(text).unwrap();
        let elbow = urdf.arm(Some("lower"), None, &[]).unwrap().chains.remove(0).1;
        let mut description = urdf.arm(None, None, guarded).unwrap();
        description.joints = two_joints().joints;
        let mut envelope = two_joints().envelope.unwrap();
        envelope.keep_in.max_m.y = 0.08;
        let mut rig = Rig::new(Model::new(description, Some(envelope)).unwrap(), &[0.0, -1.9]);
        rig.servo();
        rig.stream(Velocity, &[0.5, 0.0], 2600);
        elbow.position(&rig.q()).y
    };
    assert!(elbow_m(&[]) > 0.09);
    assert!((0.079..=0.08).contains(&elbow_m(&["lower".into()])));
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
        shove(arm_over_a_table().model, &builtin::ARM_HOME_RAD, &pushes);
        shove(two_joints(), &[1.5, -1.8], &pushes);
    }
}
