//! The limits of joints.

use super::ModelError;
use crate::lanes::{Lanes, resized};
use crate::{Joints, MAX_JOINTS};
use serde::{Deserialize, Serialize};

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
    /// The URDF's torque or force; 0 if it gives none.
    pub max_effort: f64,
}

impl Joint {
    /// The range of a continuous joint: some 16,000 turns either way.
    pub const ENDLESS_RAD: f64 = 1e5;

    pub fn is_continuous(&self) -> bool {
        !self.sliding && self.min <= -Self::ENDLESS_RAD && self.max >= Self::ENDLESS_RAD
    }

    pub fn has_range(&self) -> bool {
        self.min.is_finite() && self.max.is_finite() && self.min < self.max
    }

    /// This joint's limits, as limits on the joint that it mimics.
    pub fn as_leader(&self, gain: f64, offset: f64) -> Self {
        let ends = [self.min, self.max]
            .map(|end| if self.is_continuous() { end } else { (end - offset) / gain });
        let [max_velocity, max_acceleration, max_jerk] =
            [self.max_velocity, self.max_acceleration, self.max_jerk]
                .map(|limit| limit / gain.abs());
        Self {
            min: ends[0].min(ends[1]),
            max: ends[0].max(ends[1]),
            max_velocity,
            max_acceleration,
            max_jerk,
            ..self.clone()
        }
    }

    /// Takes each of `other`'s limits that is tighter, and says whether there was one. A limit that
    /// is missing on either side changes nothing.
    pub fn tighten(&mut self, other: &Self) -> bool {
        let mut changed = false;
        let mut lower = |own: &mut f64, theirs: f64, applies: bool| {
            if applies && theirs < *own - 1e-12 {
                (*own, changed) = (theirs, true);
            }
        };
        let (ranged, mut below) = (self.has_range() && other.has_range(), -self.min);
        lower(&mut below, -other.min, ranged);
        lower(&mut self.max, other.max, ranged);
        lower(&mut self.max_velocity, other.max_velocity, other.max_velocity > 0.0);
        lower(&mut self.max_acceleration, other.max_acceleration, other.max_acceleration > 0.0);
        lower(&mut self.max_jerk, other.max_jerk, other.max_jerk > 0.0);
        self.min = -below;
        changed
    }

    pub fn unit(&self) -> &'static str {
        if self.sliding { "m" } else { "rad" }
    }

    /// The joint's range, stretched to include `q`. A robot that is outside may stay or come back.
    pub fn range_from(&self, q: f64) -> (f64, f64) {
        (self.min.min(q), self.max.max(q))
    }
}

/// A limit, unless it is one of the values with which a URDF gives none.
pub fn usable(limit: f64) -> Option<f64> {
    (limit.is_finite() && limit > 0.0).then_some(limit)
}

pub(super) fn check_joint(joint: &Joint) -> Result<(), ModelError> {
    let (name, unit) = (&joint.name, joint.unit());
    let missing = |what: &str, keys: String| {
        Err(ModelError(format!(
            "joint {name:?} has no usable {what}; set {keys} under [robot.joints.{name:?}]"
        )))
    };
    if !joint.has_range() {
        return missing("range", format!("min_{unit} and max_{unit}"));
    }
    let rates = [
        ("velocity", "ps", joint.max_velocity),
        ("acceleration", "ps2", joint.max_acceleration),
        ("jerk", "ps3", joint.max_jerk),
    ];
    match rates.into_iter().find(|(.., limit)| usable(*limit).is_none()) {
        Some((what, per, _)) => {
            missing(&format!("{what} limit"), format!("max_{what}_{unit}{per}"))
        }
        None => Ok(()),
    }
}

/// The limits on the first three derivatives of position.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rates<const N: usize = MAX_JOINTS> {
    pub count: usize,
    pub velocity: Lanes<N>,
    pub acceleration: Lanes<N>,
    pub jerk: Lanes<N>,
}

impl Rates {
    #[inline]
    pub(crate) fn resized<const N: usize>(&self) -> Rates<N> {
        let Self { count, velocity, acceleration, jerk } = self;
        let [velocity, acceleration, jerk] = [velocity, acceleration, jerk].map(resized);
        Rates { count: *count, velocity, acceleration, jerk }
    }

    pub(super) fn of(joints: &[Joint]) -> Self {
        const INSIDE: f64 = 1.0 - 1e-5;
        let per_joint = |limit: fn(&Joint) -> f64| {
            Joints::from_fn(|index, _| joints.get(index).map_or(1.0, limit) * INSIDE)
        };
        Self {
            count: joints.len(),
            velocity: per_joint(|joint| joint.max_velocity),
            acceleration: per_joint(|joint| joint.max_acceleration),
            jerk: per_joint(|joint| joint.max_jerk),
        }
    }
}
