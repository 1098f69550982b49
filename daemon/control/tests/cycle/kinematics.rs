use crate::rig::{seeded, two_joints};
use awpd_control::{Joints, Vector3, builtin, joints, urdf};
use nalgebra::{Isometry3, UnitQuaternion};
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

/// A joint's `xyz`, `rpy` and axis, whether it slides, and its position.
type Joint = ([f64; 3], [f64; 3], [f64; 3], bool, f64);

/// Real URDFs are full of right angles, exact and rounded.
fn any_joint() -> impl Strategy<Value = Joint> {
    use proptest::array::uniform3;
    let quarters =
        |quarter_rad: f64| (-2..=2).prop_map(move |count| f64::from(count) * quarter_rad);
    let angle = prop_oneof![-3.0..3.0, quarters(std::f64::consts::FRAC_PI_2), quarters(1.571)];
    let along = (0..3_usize, any::<bool>())
        .prop_map(|(axis, flips)| Vector3::ith(axis, if flips { -1.0 } else { 1.0 }).into());
    let axis = prop_oneof![along, uniform3(0.1..1.0)];
    (uniform3(-0.3..0.3), uniform3(angle), axis, any::<bool>(), -3.0..3.0)
}

fn urdf_of(joints: &[Joint]) -> String {
    let joints = joints.iter().enumerate().map(|(index, (xyz, rpy, axis, slides, _))| {
        let [xyz, rpy, axis] = [xyz, rpy, axis].map(|[x, y, z]| format!("{x} {y} {z}"));
        let (kind, child) = (if *slides { "prismatic" } else { "revolute" }, index + 1);
        format!(
            r#"<link name="l{child}"/><joint name="j{index}" type="{kind}"><parent link="l{index}"/>
            <child link="l{child}"/><origin xyz="{xyz}" rpy="{rpy}"/><axis xyz="{axis}"/></joint>"#
        )
    });
    format!(r#"<robot name="any"><link name="l0"/>{}</robot>"#, joints.collect::<String>())
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn any_chain_is_the_product_of_its_joints(given in prop::collection::vec(any_joint(), 1..=16)) {
        let (_, chain) = urdf::Urdf::parse(&urdf_of(&given)).unwrap().arm(None, None, &[]).unwrap().chains.remove(0);
        let q = joints(&given.iter().map(|joint| joint.4).collect::<Vec<_>>());
        let mut tip = Isometry3::identity();
        for (link, (xyz, [roll, pitch, yaw], axis, slides, q)) in chain.link_poses(&q).iter().zip(given) {
            let origin = Isometry3::from_parts(xyz.into(), UnitQuaternion::from_euler_angles(roll, pitch, yaw));
            let along = Vector3::from(axis).normalize() * q;
            let expected = origin * if slides { along.into() } else { Isometry3::rotation(along) };
            prop_assert!((link.to_homogeneous() - expected.to_homogeneous()).norm() < 1e-12);
            tip *= expected;
        }
        let dq = q.map(f64::cos);
        let ((walked, jacobian), (carried, v_mps)) = (chain.pose_and_jacobian(&q), chain.pose_and_velocity(&q, &dq));
        for pose in [walked, carried] {
            prop_assert!((pose.to_homogeneous() - tip.to_homogeneous()).norm() < 1e-12);
        }
        prop_assert!((jacobian.fixed_rows::<3>(0) * dq - v_mps).norm() < 1e-12);
    }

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
