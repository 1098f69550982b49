use crate::rig::{Rig, seeded, two_joints};
use awpd_control::model::OnViolation;
use awpd_control::plan::{Target, plan};
use awpd_control::{PERIOD_S, Vector3, builtin, joints};
use awpd_shm_layout::records::{FactKind, Request};
use proptest::prelude::*;

fn upright(p_m: [f64; 3]) -> Target {
    Target::pose(p_m, [0.0, 0.0, 0.0, 1.0]).unwrap()
}

/// Moves to `p_m`, checks that the way was straight, and returns the seconds beyond a cruise at the limit.
fn travel(rig: &mut Rig, p_m: [f64; 3]) -> f64 {
    let (from, to, first) = (rig.tip_m(), Vector3::from(p_m), rig.commands.len());
    rig.start_move(&upright(p_m)).unwrap();
    let cycles = rig.run_until(FactKind::Arrived, 15_000);
    assert!((rig.tip_m() - to).amax() < 1.1e-4, "ended at {}", rig.tip_m());
    let direction = (to - from).normalize();
    for q in &rig.commands[first..] {
        let off_line_m = (rig.model.chain().position(q) - from).cross(&direction).norm();
        assert!(off_line_m < 5e-4, "{off_line_m} m off the line to {to}");
    }
    cycles as f64 * PERIOD_S - (to - from).norm() / 0.5
}

#[test]
fn the_arm_reaches_every_corner_from_every_other() {
    let corner = |bits: usize| [0, 1, 2].map(|axis| builtin::ARM_BOX_M[bits >> axis & 1][axis]);
    let mut rig = Rig::arm();
    for (from, to) in (0..8).flat_map(|from| (0..from).map(move |to| (from, to))) {
        travel(&mut rig, corner(from));
        travel(&mut rig, corner(to));
    }
    assert_eq!(rig.stop_causes(), []);
}

#[test]
fn a_move_to_where_the_arm_is_arrives_without_motion() {
    let mut rig = Rig::arm();
    rig.start_move(&upright([0.0, 0.0, 0.4])).unwrap();
    rig.run_until(FactKind::Arrived, 100);
    assert!((rig.q() - rig.model.home).amax() < 1e-6);
}

#[test]
fn a_joint_move_ends_on_its_target() {
    let mut rig = Rig::arm();
    let target = rig.q() + joints(&[0.3, -0.1, 0.2, 0.1, 0.5, -0.8, 2.5]);
    rig.start_move(&Target::Joints(target)).unwrap();
    rig.run_until(FactKind::Arrived, 3000);
    assert!((rig.q() - target).amax() < 2e-6);
}

#[test]
fn a_move_that_finds_the_arm_moving_brakes_and_asks_for_a_new_path() {
    let mut rig = Rig::arm();
    rig.start_move(&upright([0.4, 0.4, 0.6])).unwrap();
    rig.run(500);
    rig.start_move(&upright([0.0, -0.3, 0.2])).unwrap();
    rig.run_until(FactKind::NeedsPath, 400);
    rig.assert_still(20);
    travel(&mut rig, [0.0, -0.3, 0.2]);
}

#[test]
fn moves_that_cannot_be_followed_are_refused_with_the_reason() {
    let arm = builtin::arm();
    let refusal = |target: Target, speed| plan(&arm, &arm.home, &target, speed).unwrap_err().0;
    assert!(refusal(upright([0.9, 0.0, 0.4]), None).contains("x = 0.9000 m"));
    assert!(refusal(upright([0.1, 0.0, 0.4]), Some(0.6)).contains("max_velocity_mps"));
    let planar = two_joints();
    let off_plane = plan(&planar, &joints(&[0.5, 1.0]), &upright([0.1, 0.1, 0.3]), None);
    assert!(off_plane.unwrap_err().0.contains("out of reach"));
    assert!(refusal(Target::Joints(arm.home + joints(&[2.0])), None).contains("outside the box"));
    assert!(refusal(Target::Joints(joints(&[45.0, -30.0])), None).contains("degrees"));
}

#[test]
fn clamp_brings_a_target_to_the_wall() {
    let mut arm = builtin::arm();
    arm.on_violation = OnViolation::Clamp;
    let plan = plan(&arm, &arm.home, &upright([0.9, 0.0, 0.4]), None).unwrap();
    assert!(plan.clamped);
    assert!((arm.chain().position(plan.end()).x - 0.4999).abs() < 1e-6);
}

#[test]
fn a_blended_move_turns_the_corner_without_stopping() {
    let mut rig = Rig::arm();
    rig.start_move(&upright([0.0, 0.4, 0.4])).unwrap();
    rig.run(500);
    rig.start_path(&upright([0.2, 0.4, 0.5]), Request::BLEND).unwrap();
    for _ in 0..400 {
        rig.tick();
        assert!(Vector3::from(rig.cycle.state().tip_v_mps).norm() > 0.05);
    }
    rig.run_until(FactKind::Arrived, 3000);
    assert!((rig.tip_m() - Vector3::new(0.2, 0.4, 0.5)).norm() < 1e-4);
}

#[test]
fn an_arm_of_two_joints_reaches_a_position_and_says_which_orientation_it_can_have() {
    let mut rig = Rig::new(two_joints(), &[0.5, 1.0]);
    let refusal = rig.start_move(&upright([0.1, 0.1, 0.2])).unwrap_err().0;
    assert!(refusal.contains("with 2 joints the nearest orientation"), "{refusal}");
    let pose = awpd_control::pose([0.1, 0.1, 0.2], [0.0, 0.0, 0.0, 1.0]).unwrap();
    rig.start_move(&Target::Pose { pose, max_turn_error_rad: 3.2 }).unwrap();
    rig.run_until(FactKind::Arrived, 3000);
    assert!((rig.tip_m() - Vector3::new(0.1, 0.1, 0.2)).norm() < 1e-5);
}

proptest! {
    #![proptest_config(seeded(20))]

    #[test]
    fn moves_inside_the_box_are_straight_and_brisk(
        points in proptest::collection::vec((-0.48..0.48, -0.48..0.48, 0.02..0.78), 1..6),
    ) {
        let mut rig = Rig::arm();
        for point in points {
            let spare_s = travel(&mut rig, point.into());
            prop_assert!(spare_s < 0.8, "{spare_s} s slower than a cruise");
        }
    }
}
