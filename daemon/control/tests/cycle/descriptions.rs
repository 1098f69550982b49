//! URDFs as they are written.

use awpd_control::model::{Model, ModelError};
use awpd_control::urdf::{Description, Urdf};

const LIMIT: &str = r#"<limit lower="-2" upper="2" velocity="1" effort="10"/>"#;

fn joint(name: &str, kind: &str, [parent, child]: [&str; 2], inner: &str) -> String {
    format!(
        r#"<link name="{child}"/><joint name="{name}" type="{kind}"><parent link="{parent}"/>
        <child link="{child}"/><origin xyz="0.1 0 0"/><axis xyz="0 0 1"/>{inner}</joint>"#
    )
}

fn robot(body: &str) -> Result<Urdf, ModelError> {
    Urdf::parse(&format!(r#"<robot name="r"><link name="base"/>{body}</robot>"#))
}

fn model(mut description: Description) -> Result<Model, ModelError> {
    for joint in &mut description.joints {
        (joint.max_acceleration, joint.max_jerk) = (5.0, 50.0);
    }
    Model::new(description, None)
}

fn arm(body: &str) -> Result<Model, ModelError> {
    model(robot(body)?.arm(None, None, &[])?)
}

fn names(model: &Model) -> Vec<&str> {
    model.joints.iter().map(|joint| joint.name.as_str()).collect()
}

#[test]
fn joints_are_in_the_order_of_the_chain_whatever_the_file_has() {
    let body = [("c", ["l2", "l3"]), ("a", ["l1", "l2"]), ("b", ["base", "l1"])];
    let body = body.map(|(name, links)| joint(name, "revolute", links, LIMIT)).concat();
    assert_eq!(names(&arm(&body).unwrap()), ["b", "a", "c"]);
}

#[test]
fn only_real_joints_count() {
    let clutter = r#"<material name="grey"/>
        <link name="camera"><visual><geometry><mesh filename="package://gone/a.dae"/></geometry>
          <material name="grey"/></visual></link>
        <joint name="mount" type="fixed"><parent link="l1"/><child link="camera"/></joint>
        <transmission name="t"><joint name="j1"><hardwareInterface>x</hardwareInterface></joint></transmission>
        <ros2_control name="c" type="system"><joint name="ghost"><command_interface name="position"/></joint></ros2_control>
        <gazebo><joint name="loop" type="revolute"><parent>l1</parent></joint></gazebo>"#;
    let body = joint("j1", "revolute", ["base", "l1"], LIMIT) + clutter;
    assert_eq!(names(&arm(&body).unwrap()), ["j1"]);
}

#[test]
fn a_missing_velocity_limit_is_never_unlimited() {
    for velocity in ["", r#"velocity="0""#, r#"velocity="-1""#, r#"velocity="inf""#] {
        let limit = format!(r#"<limit lower="-2" upper="2" {velocity}/>"#);
        let error = arm(&joint("j1", "revolute", ["base", "l1"], &limit)).unwrap_err().0;
        assert!(
            error.contains("\"j1\"")
                && (error.contains("max_velocity_radps") || velocity.contains("inf")),
            "{error}"
        );
    }
}

#[test]
fn xacro_must_be_expanded() {
    let bodies = [
        r#"<xacro:include filename="arm.xacro"/>"#.to_owned(),
        joint(
            "j1",
            "revolute",
            ["base", "l1"],
            r#"<limit lower="${-pi}" upper="2" velocity="1"/>"#,
        ),
    ];
    for body in bodies {
        let error = arm(&body).unwrap_err().0;
        assert!(error.contains("xacro") && error.contains("expand"), "{error}");
    }
}

fn fingers(a_mimics: &str, b_mimics: &str) -> Result<Urdf, ModelError> {
    let a = format!(r#"<limit lower="0" upper="0.04" velocity="0.1"/>{a_mimics}"#);
    let b = format!(
        r#"<limit lower="-0.05" upper="0.01" velocity="0.1"/>
        <mimic joint="{b_mimics}" multiplier="-2" offset="0.01"/>"#
    );
    robot(
        &(joint("a", "prismatic", ["base", "left"], &a)
            + &joint("b", "prismatic", ["base", "right"], &b)),
    )
}

#[test]
fn a_mimic_follows_and_its_limits_bind_its_leader() {
    let gripper = model(fingers("", "a").unwrap().gripper("a").unwrap()).unwrap();
    assert_eq!(names(&gripper), ["a"]);
    let (a, b) = (&gripper.joints[0], &gripper.followers[0]);
    assert!((a.max - 0.03).abs() < 1e-15 && a.min == 0.0 && a.max_velocity == 0.05, "{a:?}");
    assert_eq!((b.name.as_str(), b.gain, b.offset), ("b", -2.0, 0.01));
    assert!(gripper.notes[0].contains("\"b\""), "{:?}", gripper.notes);
    assert!(fingers("", "a").unwrap().gripper("b").is_err());
}

#[test]
fn a_mimic_without_a_leader_fails_by_name() {
    let missing = fingers("", "gone").err().unwrap().0;
    assert!(missing.contains("\"b\"") && missing.contains("\"gone\""), "{missing}");
    let circle = fingers(r#"<mimic joint="b"/>"#, "a").err().unwrap().0;
    assert!(circle.contains("\"a\"") && circle.contains("cycle"), "{circle}");
}

#[test]
fn sixteen_joints_load_and_more_are_refused() {
    let snake = |count: usize| {
        let link = |index: usize| if index == 0 { "base".into() } else { format!("l{index}") };
        let joints = (0..count).map(|index| {
            joint(&format!("j{index}"), "revolute", [&link(index), &link(index + 1)], LIMIT)
        });
        arm(&joints.collect::<String>())
    };
    assert_eq!(snake(16).unwrap().joints.len(), 16);
    assert!(snake(17).unwrap_err().0.contains("16"));
}
