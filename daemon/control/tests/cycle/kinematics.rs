use crate::rig::{seeded, two_joints};
use awpd_control::{Joints, Vector3, builtin, joints, urdf};
use proptest::prelude::*;

#[test]
fn the_home_pose_is_the_middle_of_the_box() {
    let arm = builtin::arm();
    let (pose, _) = arm.chain().pose_and_jacobian(&arm.home);
    assert!((pose.translation.vector - Vector3::new(0.0, 0.0, 0.4)).norm() < 1e-12);
    assert!((pose.rotation.matrix().trace() - 3.0).abs() < 1e-12);
}

#[test]
fn a_planar_arm_matches_its_trigonometry() {
    let (a, b) = (0.7_f64, -1.2_f64);
    let expected = Vector3::new(a.cos() + (a + b).cos(), a.sin() + (a + b).sin(), 2.0) * 0.1;
    assert!((two_joints().chain().position(&joints(&[a, b])) - expected).norm() < 1e-15);
}

#[test]
fn a_missing_tip_lists_the_links() {
    let error = urdf::Urdf::parse(builtin::ARM_URDF)
        .unwrap()
        .arm(Some("hand"), None, &[])
        .err()
        .unwrap()
        .to_string();
    assert!(error.contains("\"hand\"") && error.contains("\"tool0\""), "{error}");
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn velocities_are_the_derivatives_of_poses(q in proptest::array::uniform7(-3.0..3.0), dq in proptest::array::uniform7(-1.0..1.0)) {
        let (chain, q, dq): (_, Joints, Joints) = (builtin::arm().chain().clone(), joints(&q), joints(&dq));
        let (pose, jacobian) = chain.pose_and_jacobian(&q);
        let (later, _) = chain.pose_and_jacobian(&(q + dq * 1e-7));
        let (tip, twist) = (chain.tip(&q, &dq), jacobian * dq);
        let turn = (later.rotation * pose.rotation.inverse()).into_inner() / 1e-7;
        let spin = Vector3::new(turn.m32, turn.m13, turn.m21);
        prop_assert!((tip.p_m - pose.translation.vector).norm() < 1e-12);
        prop_assert!((tip.v_mps - (later.translation.vector - tip.p_m) / 1e-7).norm() < 1e-5);
        prop_assert!((twist.fixed_rows::<3>(0) - tip.v_mps).norm() < 1e-12);
        prop_assert!((twist.fixed_rows::<3>(3) - spin).norm() < 1e-5);
    }
}
