//! Robots that nobody designed: any axes, kinds of joint, limits and walls.

use awpd_control::envelope::{Aabb, Envelope};
use awpd_control::model::{Model, OnViolation};
use awpd_control::urdf::Urdf;
use awpd_control::{Joints, Vector3};
use fastrand::Rng;
use std::fmt::Write;

pub fn between(random: &mut Rng, low: f64, high: f64) -> f64 {
    low + random.f64() * (high - low)
}

pub fn vector(random: &mut Rng, low: f64, high: f64) -> Vector3 {
    Vector3::from_fn(|_, _| between(random, low, high))
}

fn urdf(random: &mut Rng, count: usize) -> String {
    let mut text = String::from(r#"<robot name="random"><link name="l0"/>"#);
    let mut leader = None;
    for index in 0..=count {
        let kinds = ["revolute", "revolute", "revolute", "continuous", "prismatic"];
        let kind = if index == count { "fixed" } else { kinds[random.usize(..5)] };
        let scale = if kind == "prismatic" { 0.15 } else { 1.0 };
        let [lower, upper, velocity] =
            [-1.0, 1.0, 1.0].map(|sign| sign * scale * between(random, 0.5, 3.0));
        let mimic = match leader.filter(|_| kind == "revolute" && random.u8(..8) == 0) {
            Some(leader) => format!(
                r#"<mimic joint="j{leader}" multiplier="{}" offset="0.1"/>"#,
                between(random, -1.5, 1.5)
            ),
            None => String::new(),
        };
        if kind == "revolute" && mimic.is_empty() {
            leader = Some(index);
        }
        let [xyz, rpy, axis] = [0.9 / (count as f64 + 2.0), 3.0, 1.0].map(|size| {
            let values = vector(random, -size, size);
            format!("{} {} {}", values.x, values.y, values.z)
        });
        let child = index + 1;
        write!(
            text,
            r#"<link name="l{child}"/><joint name="j{index}" type="{kind}"><parent link="l{index}"/>
            <child link="l{child}"/><origin xyz="{xyz}" rpy="{rpy}"/><axis xyz="{axis}"/>
            <limit lower="{lower}" upper="{upper}" velocity="{velocity}"/>{mimic}</joint>"#
        )
        .unwrap();
    }
    text + "</robot>"
}

/// Its home is inside every limit, and the walls are close enough to be met often.
pub fn random_robot(random: &mut Rng) -> Model {
    let count = if random.u8(..8) == 0 { random.usize(9..=16) } else { random.usize(1..=8) };
    let guarded: Vec<_> = (2..=count)
        .filter(|_| random.usize(..2 * count) == 0)
        .map(|link| format!("l{link}"))
        .take(7)
        .collect();
    let mut description =
        Urdf::parse(&urdf(random, count)).unwrap().arm(None, None, &guarded).unwrap();
    for joint in &mut description.joints {
        joint.max_acceleration = joint.max_velocity * between(random, 1.5, 10.0);
        joint.max_jerk = joint.max_acceleration * 10_f64.powf(between(random, 0.7, 2.7));
    }
    let mut model = Model::new(description, None).unwrap();
    model.on_violation = if random.bool() { OnViolation::Clamp } else { OnViolation::Reject };
    model.home = somewhere(random, &model);

    let points: Vec<_> =
        model.guards.iter().map(|guard| guard.chain.position(&model.home)).collect();
    let min_m =
        points.iter().fold(points[0], |low, point| low.inf(point)) - vector(random, 0.005, 0.4);
    let max_m =
        points.iter().fold(points[0], |high, point| high.sup(point)) + vector(random, 0.005, 0.4);
    let mut envelope = Envelope::new([min_m.into(), max_m.into()], between(random, 0.1, 1.5));
    for _ in 0..random.u8(..4) {
        let (centre_m, half_m) =
            (points[0] + vector(random, -0.2, 0.2), vector(random, 0.001, 0.15));
        let keep_out = Aabb { min_m: centre_m - half_m, max_m: centre_m + half_m };
        if points.iter().all(|point| keep_out.separation_m(point).1 > 0.0) {
            envelope.keep_out.push(keep_out);
        }
    }
    Model { envelope: Some(envelope), ..model }
}

/// A value for each of the robot's joints.
pub fn per_joint(model: &Model, mut value: impl FnMut(usize) -> f64) -> Joints {
    Joints::from_fn(|index, _| if index < model.joints.len() { value(index) } else { 0.0 })
}

pub fn somewhere(random: &mut Rng, model: &Model) -> Joints {
    per_joint(model, |index| {
        between(random, model.joints[index].min.max(-4.0), model.joints[index].max.min(4.0))
    })
}
