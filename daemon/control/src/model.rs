//! A robot with every limit that is in force on it.

use crate::Joints;
use crate::chain::Chain;
use crate::envelope::Envelope;
use crate::urdf::Description;
use awpd_shm_layout::records::{Finding, RobotState};
use serde::{Deserialize, Serialize};

/// The tip and the further links that the envelope can guard.
pub const MAX_GUARDS: usize = 8;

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

/// The limits on the first three derivatives of position.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rates {
    pub count: usize,
    pub velocity: Joints,
    pub acceleration: Joints,
    pub jerk: Joints,
}

/// A joint that mimics `joint`, at `gain * q + offset`. It cannot be commanded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Follower {
    pub name: String,
    pub joint: usize,
    pub gain: f64,
    pub offset: f64,
}

/// The origin of a link that the envelope guards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Guard {
    pub link: String,
    pub chain: Chain,
    /// For each joint, a bound on every derivative of the point's position that involves it,
    pub levers_m: Joints,
    /// and the motion of the chain's segments for each unit of the joint's.
    pub gains: Joints,
}

/// How a gripper's one joint relates to its opening, where 0 is closed and 1 is open.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Jaw {
    pub closed: f64,
    pub open: f64,
    /// Between the fingers when open. Widths in between are taken as proportional.
    pub width_m: f64,
}

impl Jaw {
    pub fn opening(&self, q: f64) -> f64 {
        (q - self.closed) / (self.open - self.closed)
    }

    pub fn position(&self, opening: f64) -> f64 {
        self.closed + opening * (self.open - self.closed)
    }
}

/// The limits of the impedance stream, per joint.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TorqueLimits {
    pub torque_nm: Joints,
    pub rate_nmps: Joints,
    pub stiffness_nmprad: Joints,
    pub damping_nmsprad: Joints,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum OnViolation {
    #[default]
    Reject,
    Clamp,
}

impl OnViolation {
    /// Refuses a breach under `reject`. Under `clamp` it is noted, and the caller goes on at the limit.
    #[inline]
    pub(crate) fn judge<B>(self, breach: Option<B>, clamped: &mut bool) -> Result<(), B> {
        *clamped |= breach.is_some();
        breach.filter(|_| self == Self::Reject).map_or(Ok(()), Err)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Model {
    /// The tip, and then the other links that the envelope guards.
    pub guards: Vec<Guard>,
    pub joints: Vec<Joint>,
    pub followers: Vec<Follower>,
    /// The joints' limits, a hair inside them so that rounding never shows as a breach.
    pub rates: Rates,
    /// A gripper has none.
    pub envelope: Option<Envelope>,
    pub on_violation: OnViolation,
    pub max_setpoint_jump: f64,
    pub home: Joints,
    pub park: Joints,
    /// The robot may go to `park` with no agent to watch over it.
    pub parks_as_safe_state: bool,
    /// Only a gripper has one.
    pub jaw: Option<Jaw>,
    /// Only an arm that offers the impedance stream has them.
    pub torque_limits: Option<TorqueLimits>,
    /// The driver's words for its fault codes.
    pub fault_names: Vec<String>,
    /// Why a limit is tighter than the joint's own.
    pub notes: Vec<String>,
}

impl Rates {
    fn of(joints: &[Joint]) -> Self {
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

impl Model {
    pub const DEFAULT_JUMP_RAD: f64 = 0.5;

    /// Its home and its park pose are the middle of each joint's range.
    pub fn new(
        Description { chains, joints, followers, notes }: Description,
        envelope: Option<Envelope>,
    ) -> Result<Self, ModelError> {
        joints.iter().try_for_each(check_joint)?;
        let home = middle(&joints);
        Ok(Self {
            guards: chains
                .into_iter()
                .map(|(link, chain)| Guard::new(link, chain, &joints))
                .collect(),
            rates: Rates::of(&joints),
            joints,
            followers,
            envelope,
            on_violation: OnViolation::default(),
            max_setpoint_jump: Self::DEFAULT_JUMP_RAD,
            home,
            park: home,
            parks_as_safe_state: false,
            jaw: None,
            torque_limits: None,
            fault_names: Vec::new(),
            notes,
        })
    }

    /// For a model that was read from a file, and not built here.
    pub fn is_sound(&self) -> bool {
        let count = self.joints.len();
        (1..=crate::MAX_JOINTS).contains(&count)
            && (1..=MAX_GUARDS).contains(&self.guards.len())
            && self.rates.count == count
            && self.joints.iter().all(|joint| check_joint(joint).is_ok())
            && self.followers.iter().all(|follower| follower.joint < count)
    }

    /// Makes a model of one joint a gripper, which starts open.
    pub fn into_gripper(mut self, jaw: Jaw) -> Self {
        // Fingers that close on an object stop short of their command, and that is no fault.
        self.joints[0].max_tracking_error = 2.0 * (self.joints[0].max - self.joints[0].min);
        Self { jaw: Some(jaw), home: crate::joints(&[jaw.open]), ..self }
    }

    /// Takes the limits that the robot itself reports, where they are tighter.
    pub fn tighten(&mut self, reported: &[Joint]) -> Result<(), ModelError> {
        for (joint, reported) in self.joints.iter_mut().zip(reported) {
            if joint.tighten(reported) {
                self.notes.push(format!(
                    "the robot reports tighter limits for joint {:?}, which hold",
                    joint.name
                ));
            }
        }
        self.rates = Rates::of(&self.joints);
        self.joints.iter().try_for_each(check_joint)
    }

    /// How far open a gripper is in `state`, once it has been measured.
    pub fn opening(&self, state: &RobotState) -> Option<f64> {
        self.jaw.filter(|_| state.sampled_ns > 0).map(|jaw| jaw.opening(state.q[0]))
    }

    /// The chain to the tip.
    #[inline]
    pub fn chain(&self) -> &Chain {
        &self.guards[0].chain
    }

    /// The middle of each joint's range.
    pub fn middle(&self) -> Joints {
        middle(&self.joints)
    }

    /// A bound on the distance from the first joint to the tip.
    pub fn reach_m(&self) -> f64 {
        self.guards[0].levers_m.max().max(0.01)
    }

    /// A pose that the config gives under `key`.
    pub fn posture(&self, key: &str, values: &[f64]) -> Result<Joints, ModelError> {
        if values.len() != self.joints.len() {
            let (given, needed) = (values.len(), self.joints.len());
            return Err(ModelError(format!(
                "`{key}` has {given} values; give {needed}, root to tip"
            )));
        }
        match self.joints.iter().zip(values).find(|(joint, q)| !(joint.min..=joint.max).contains(q))
        {
            Some((Joint { name, min, max, .. }, q)) => Err(ModelError(format!(
                "`{key}` puts joint {name:?} at {q}; keep it in {min} to {max}"
            ))),
            None => Ok(crate::joints(values)),
        }
    }

    /// `target`, with each continuous joint on the turn that is nearest to `near`.
    #[inline]
    pub fn unwrapped(&self, near: &Joints, mut target: Joints) -> Joints {
        use std::f64::consts::TAU;
        for (joint, (q, near)) in self.joints.iter().zip(target.iter_mut().zip(near)) {
            if joint.is_continuous() {
                *q -= ((*q - near) / TAU).round() * TAU;
            }
        }
        target
    }

    /// The first guarded point that is past a wall at `target`, and further than at `from`.
    pub fn wall_breach(&self, from: Option<&Joints>, target: &Joints) -> Option<Finding> {
        let envelope = self.envelope.as_ref()?;
        self.guards.iter().enumerate().find_map(|(index, Guard { chain, .. })| {
            let point = chain.position(target);
            envelope.breach(index, None, &point)?;
            envelope.breach(index, from.map(|from| chain.position(from)).as_ref(), &point)
        })
    }

    /// The fastest guarded point at `q`, beside the limit.
    pub fn fastest_point(&self, q: &Joints, dq: &Joints) -> Option<Finding> {
        let limit_mps = self.envelope.as_ref()?.max_velocity_mps;
        let speeds = self.guards.iter().map(|guard| guard.chain.tip(q, dq).v_mps.norm());
        speeds
            .enumerate()
            .map(|(index, speed)| Finding::new(index, speed, limit_mps))
            .max_by(|a, b| a.seen.total_cmp(&b.seen))
    }

    /// The first joint that is over its speed limit by more than rounding.
    pub fn overspeed(&self, dq: &Joints) -> Option<Finding> {
        let speeds = self
            .joints
            .iter()
            .zip(dq)
            .enumerate()
            .map(|(index, (joint, dq))| Finding::new(index, *dq, joint.max_velocity));
        speeds.into_iter().find(|speed| speed.seen.abs() > speed.limit + 1e-9)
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

fn middle(joints: &[Joint]) -> Joints {
    Joints::from_fn(|index, _| joints.get(index).map_or(0.0, |joint| joint.min.midpoint(joint.max)))
}

/// A limit, unless it is one of the values with which a URDF gives none.
pub fn usable(limit: f64) -> Option<f64> {
    (limit.is_finite() && limit > 0.0).then_some(limit)
}

fn check_joint(joint: &Joint) -> Result<(), ModelError> {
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

impl Guard {
    /// A derivative of the point's position with respect to several segments is at most the
    /// distance from the last of them to the point, or 1 if that one slides.
    fn new(link: String, chain: Chain, joints: &[Joint]) -> Self {
        let (mut levers_m, mut gains) = (Joints::zeros(), Joints::zeros());
        let (mut reach_m, mut floor) = (chain.tool.translation.vector.norm(), 0.0_f64);
        for segment in chain.segments.iter().rev() {
            if segment.sliding {
                let joint = &joints[segment.joint];
                let [low, high] =
                    [joint.min, joint.max].map(|end| (segment.gain * end + segment.offset).abs());
                // With room for a robot that starts somewhat outside its range.
                reach_m += low.max(high) * 1.1;
                floor = 1.0;
            }
            levers_m[segment.joint] += reach_m.max(floor) * segment.gain.abs();
            gains[segment.joint] += segment.gain.abs();
            reach_m += segment.origin.translation.vector.norm();
        }
        Self { link, chain, levers_m, gains }
    }
}
