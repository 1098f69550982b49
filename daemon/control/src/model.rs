//! A robot with every limit that is in force on it.

use crate::chain::Chain;
use crate::urdf::Description;
use crate::{Joints, Vector3};
use awpd_shm_layout::records::Finding;
use serde::{Deserialize, Serialize};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ModelError(pub String);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Joint {
    pub name: String,
    /// Prismatic: the values here are in metres, not radians.
    pub sliding: bool,
    pub min: f64,
    pub max: f64,
    pub max_velocity: f64,
    pub max_acceleration: f64,
    pub max_jerk: f64,
    /// How far the measured position may be from the commanded one.
    pub max_tracking_error: f64,
}

impl Joint {
    pub fn unit(&self) -> &'static str {
        if self.sliding { "m" } else { "rad" }
    }

    /// The joint's range, stretched to include `q`. A robot that is outside may stay or come back.
    pub fn range_from(&self, q: f64) -> (f64, f64) {
        (self.min.min(q), self.max.max(q))
    }
}

/// The limits on the first three derivatives of position.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rates {
    pub count: usize,
    pub velocity: Joints,
    pub acceleration: Joints,
    pub jerk: Joints,
}

/// An axis-aligned box in the base frame.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Aabb {
    pub min_m: Vector3,
    pub max_m: Vector3,
}

impl Aabb {
    /// The box, stretched to include `point`.
    pub fn including(&self, point: &Vector3) -> Self {
        Self { min_m: self.min_m.inf(point), max_m: self.max_m.sup(point) }
    }

    /// Along each axis, the distance to the nearer wall; negative outside.
    pub fn clearance_m(&self, point: &Vector3) -> Vector3 {
        (point - self.min_m).inf(&(self.max_m - point))
    }

    /// The wall that `point` has passed, if it is further outside than `from`. Rounding is let pass.
    pub fn breach(&self, from: &Vector3, point: &Vector3) -> Option<Finding> {
        let (axis, clearance_m) = self.including(from).clearance_m(point).argmin();
        (clearance_m < -1e-6).then(|| self.finding(axis, point))
    }

    pub fn finding(&self, axis: usize, point: &Vector3) -> Finding {
        Finding::new(axis, point[axis], self.nearest(point)[axis])
    }

    pub fn shrunk(&self, margin_m: f64) -> Self {
        Self { min_m: self.min_m.add_scalar(margin_m), max_m: self.max_m.add_scalar(-margin_m) }
    }

    /// The point of the box that is nearest to `point`.
    pub fn nearest(&self, point: &Vector3) -> Vector3 {
        point.sup(&self.min_m).inf(&self.max_m)
    }
}

/// The limits on the tip.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub keep_in: Aabb,
    pub max_velocity_mps: f64,
}

impl Envelope {
    pub const DEFAULT_VELOCITY_MPS: f64 = 0.5;

    pub fn new([min_m, max_m]: [[f64; 3]; 2], max_velocity_mps: f64) -> Self {
        Self { keep_in: Aabb { min_m: min_m.into(), max_m: max_m.into() }, max_velocity_mps }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnViolation {
    #[default]
    Reject,
    Clamp,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Model {
    pub chain: Chain,
    pub tip_link: String,
    pub joints: Vec<Joint>,
    /// The joints' limits, a hair inside them so that rounding never shows as a breach.
    pub rates: Rates,
    /// For each joint, a bound on every derivative of the tip's position that involves it.
    pub levers_m: Joints,
    /// A gripper has none.
    pub envelope: Option<Envelope>,
    pub on_violation: OnViolation,
    pub max_setpoint_jump: f64,
    pub home: Joints,
}

impl Model {
    pub const DEFAULT_JUMP_RAD: f64 = 0.5;

    /// `home` defaults to the middle of each joint's range.
    pub fn new(
        Description { chain, joints, tip }: Description,
        envelope: Option<Envelope>,
        home: Option<&[f64]>,
    ) -> Result<Self, ModelError> {
        joints.iter().try_for_each(check_joint)?;
        let per_joint = |value: fn(&Joint) -> f64, padding: f64| {
            Joints::from_fn(|index, _| joints.get(index).map_or(padding, value))
        };
        const INSIDE: f64 = 1.0 - 1e-5;
        let rates = Rates {
            count: joints.len(),
            velocity: per_joint(|joint| joint.max_velocity * INSIDE, 1.0),
            acceleration: per_joint(|joint| joint.max_acceleration * INSIDE, 1.0),
            jerk: per_joint(|joint| joint.max_jerk * INSIDE, 1.0),
        };
        let home = match home {
            Some(home) => checked_home(&joints, home)?,
            None => per_joint(|joint| joint.min.midpoint(joint.max), 0.0),
        };
        Ok(Self {
            levers_m: levers_m(&chain, &joints),
            chain,
            tip_link: tip,
            joints,
            rates,
            envelope,
            on_violation: OnViolation::default(),
            max_setpoint_jump: Self::DEFAULT_JUMP_RAD,
            home,
        })
    }

    /// A bound on the distance from the first joint to the tip.
    pub fn reach_m(&self) -> f64 {
        self.levers_m[0].max(0.01)
    }

    /// The first joint of `target` that is outside its range, and further outside than at `from`.
    pub fn range_breach(&self, from: &Joints, target: &Joints) -> Option<Finding> {
        self.joints.iter().zip(from.iter().zip(target)).enumerate().find_map(
            |(index, (joint, (from, target)))| {
                let (min, max) = joint.range_from(*from);
                let limit = if *target > max { joint.max } else { joint.min };
                (!(min..=max).contains(target)).then(|| Finding::new(index, *target, limit))
            },
        )
    }

    /// `target`, moved to at least `margin` inside each range unless `from` is nearer the end.
    pub fn within_range(&self, from: &Joints, target: &Joints, margin: f64) -> Joints {
        let mut inside = *target;
        for (joint, (q, from)) in self.joints.iter().zip(inside.iter_mut().zip(from)) {
            *q = q.max((joint.min + margin).min(*from)).min((joint.max - margin).max(*from));
        }
        inside
    }
}

fn check_joint(joint: &Joint) -> Result<(), ModelError> {
    let (name, unit) = (&joint.name, joint.unit());
    let missing = |what: &str, keys: String| {
        Err(ModelError(format!(
            "joint {name:?} has no usable {what}; set {keys} under [robot.joints.{name:?}]"
        )))
    };
    if !(joint.min.is_finite() && joint.max.is_finite() && joint.min < joint.max) {
        return missing("range", format!("min_{unit} and max_{unit}"));
    }
    let rates = [
        ("velocity", "ps", joint.max_velocity),
        ("acceleration", "ps2", joint.max_acceleration),
        ("jerk", "ps3", joint.max_jerk),
    ];
    match rates.into_iter().find(|(.., limit)| !(limit.is_finite() && *limit > 0.0)) {
        Some((what, per, _)) => {
            missing(&format!("{what} limit"), format!("max_{what}_{unit}{per}"))
        }
        None => Ok(()),
    }
}

fn checked_home(joints: &[Joint], home: &[f64]) -> Result<Joints, ModelError> {
    if home.len() != joints.len() {
        let (given, needed) = (home.len(), joints.len());
        return Err(ModelError(format!("`home` has {given} values; give {needed}, root to tip")));
    }
    match joints.iter().zip(home).find(|(joint, q)| !(joint.min..=joint.max).contains(q)) {
        Some((Joint { name, min, max, .. }, q)) => {
            Err(ModelError(format!("`home` puts joint {name:?} at {q}; keep it in {min} to {max}")))
        }
        None => Ok(crate::joints(home)),
    }
}

/// A derivative of the tip's position with respect to several joints is at most the distance from
/// the last of them to the tip, or 1 if that one slides.
fn levers_m(chain: &Chain, joints: &[Joint]) -> Joints {
    let mut levers = Joints::zeros();
    let (mut reach_m, mut floor) = (chain.tool.translation.vector.norm(), 0.0_f64);
    for (index, (segment, joint)) in chain.segments.iter().zip(joints).enumerate().rev() {
        if joint.sliding {
            reach_m += joint.min.abs().max(joint.max.abs());
            floor = 1.0;
        }
        levers[index] = reach_m.max(floor);
        reach_m += segment.origin.translation.vector.norm();
    }
    levers
}
