//! A robot with every limit that is in force on it.

mod guard;
mod joint;

pub use guard::Guard;
pub use joint::{Joint, Rates, usable};

use crate::chain::Chain;
use crate::envelope::Envelope;
use crate::urdf::Description;
use crate::{Joints, MAX_JOINTS};
use awpd_shm_layout::records::{Finding, RobotState};
use joint::check_joint;
use serde::{Deserialize, Serialize};

/// The tip and the further links that the envelope can guard.
pub const MAX_GUARDS: usize = 8;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ModelError(pub String);

/// A joint that mimics `joint`, at `gain * q + offset`. It cannot be commanded.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Follower {
    pub name: String,
    pub joint: usize,
    pub gain: f64,
    pub offset: f64,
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
        (1..=MAX_JOINTS).contains(&count)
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
        crate::lanes::largest(&self.guards[0].levers_m).max(0.01)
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
