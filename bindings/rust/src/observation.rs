//! What a policy sees of the arm.

use crate::Setpoint;
use crate::order::JointOrder;
use awpd_proto::packed::{Proprio, SetpointKind};
use awpd_shm_layout::records::{Phase, Verdict};
use std::time::Duration;

/// The arm at one instant. Joint values are in radians or metres.
#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub(crate) proprio: Proprio,
    /// When the arm was sampled, on the session clock.
    pub ts_mono_ns: u64,
    pub(crate) clock_origin_us: u64,
    /// Only in lockstep.
    pub tick: Option<u64>,
    /// How old the sample was when `observe` returned.
    pub age: Duration,
}

impl Observation {
    pub(crate) fn blank() -> Self {
        let (proprio, age) = Default::default();
        Self { proprio, ts_mono_ns: 0, clock_origin_us: 0, tick: None, age }
    }

    #[inline]
    pub(crate) fn reorder(&mut self, order: &JointOrder) {
        let Proprio { q, dq, commanded_q, asked, asked_kind, .. } = &mut self.proprio;
        [q, dq, commanded_q].into_iter().for_each(|values| order.for_policy(values));
        if !matches!(asked_kind, Some(SetpointKind::Twist | SetpointKind::Pose)) {
            order.for_policy(asked);
        }
    }

    /// Control cycles since the daemon's start or the last reset.
    pub fn cycle(&self) -> u64 {
        self.proprio.cycle
    }

    pub fn q(&self) -> &[f64] {
        &self.proprio.q[..self.proprio.joints]
    }

    pub fn dq(&self) -> &[f64] {
        &self.proprio.dq[..self.proprio.joints]
    }

    /// What the limiter last sent to the drives.
    pub fn commanded_q(&self) -> &[f64] {
        &self.proprio.commanded_q[..self.proprio.joints]
    }

    /// What the running action asks for, before any limit: the newest setpoint, even a refused one;
    /// a chunk's point for this moment; or a move's goal. Of an impedance setpoint, the targets.
    pub fn asked(&self) -> Option<Setpoint<'_>> {
        let joints = &self.proprio.asked[..self.proprio.joints];
        let [x, y, z, i, j, k, w, ..] = self.proprio.asked;
        Some(match self.proprio.asked_kind? {
            SetpointKind::Position | SetpointKind::Impedance => Setpoint::Position(joints),
            SetpointKind::Velocity => Setpoint::Velocity(joints),
            SetpointKind::Twist => Setpoint::Twist { v_mps: [x, y, z], w_radps: [i, j, k] },
            SetpointKind::Pose => Setpoint::Pose { p_m: [x, y, z], q_xyzw: [i, j, k, w] },
        })
    }

    /// What is [`asked`](Self::asked), if that is joint positions.
    pub fn asked_q(&self) -> Option<&[f64]> {
        if let Setpoint::Position(q) = self.asked()? { Some(q) } else { None }
    }

    pub fn asked_gripper(&self) -> Option<f64> {
        self.proprio.asked_gripper
    }

    pub fn tip_p_m(&self) -> [f64; 3] {
        self.proprio.p_m
    }

    pub fn tip_q_xyzw(&self) -> [f64; 4] {
        self.proprio.q_xyzw
    }

    pub fn tip_v_mps(&self) -> [f64; 3] {
        self.proprio.v_mps
    }

    /// From 0 (closed) to 1, if the session may see the gripper.
    pub fn gripper(&self) -> Option<f64> {
        self.proprio.gripper
    }

    /// The external force at the tip, if the robot measures it.
    pub fn force_n(&self) -> Option<f64> {
        self.proprio.force_n
    }

    pub fn phase(&self) -> Phase {
        self.proprio.phase
    }

    pub fn is_estop_engaged(&self) -> bool {
        self.proprio.estop
    }

    /// What became of the last setpoint that the daemon took.
    pub fn verdict(&self) -> Verdict {
        self.proprio.verdict
    }
}
