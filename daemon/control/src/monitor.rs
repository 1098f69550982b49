//! Watches what the robot really does.

use crate::Joints;
use crate::chain::Tip;
use crate::envelope::MAX_WALLS;
use crate::model::{MAX_GUARDS, Model};
use awpd_shm_layout::records::{Finding, StopCause};
use serde::{Deserialize, Serialize};

/// One measurement of every joint.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub taken_ns: u64,
    pub q: Joints,
    pub dq: Joints,
    /// The size of the external force at the tip, if the driver measures it.
    pub force_n: Option<f64>,
}

/// How a driver measures.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sensing {
    pub period_ns: u64,
    /// One step of an encoder.
    pub resolution: f64,
    /// The longest gap, in samples or in commands, that the robot rides out.
    pub stall_tolerance_ns: u64,
}

impl Sensing {
    /// The speed that one encoder step in one period reads as.
    pub fn speed_step(&self) -> f64 {
        self.resolution / (self.period_ns as f64 * 1e-9)
    }
}

/// A real servo overshoots a little, so a measurement breaches a limit only beyond these.
pub const WALL_TOLERANCE_M: f64 = 0.005;
pub const RANGE_TOLERANCE: f64 = 0.01;
pub const SPEED_TOLERANCE: f64 = 1.15;

/// Remembers how far outside the robot already was. That excess may shrink, and not grow again.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Monitor {
    range_excess: Joints,
    wall_excess_m: [[f64; MAX_WALLS]; MAX_GUARDS],
    force_excess_n: f64,
}

impl Monitor {
    /// Takes whatever it measures first as given.
    pub fn new() -> Self {
        Self {
            range_excess: Joints::repeat(f64::MAX),
            wall_excess_m: [[f64::MAX; MAX_WALLS]; MAX_GUARDS],
            force_excess_n: f64::MAX,
        }
    }

    #[inline(never)] // So that a rehearsal runs the same copy of it.
    pub fn check(
        &mut self,
        model: &Model,
        sensing: &Sensing,
        sample: &Sample,
        tip: &Tip,
        commanded: &Joints,
    ) -> Result<(), (StopCause, Finding)> {
        let grows = |known: &mut f64, excess: f64, tolerance: f64| {
            *known = known.min(excess.max(0.0));
            excess > *known + tolerance
        };
        if let Some(envelope) = &model.envelope {
            for (index, (guard, known)) in
                model.guards.iter().zip(&mut self.wall_excess_m).enumerate()
            {
                let point = if index == 0 { *tip } else { guard.chain.tip(&sample.q, &sample.dq) };
                let levers_m = guard.lever_sum_m;
                let tolerance_m = WALL_TOLERANCE_M + sensing.resolution * levers_m;
                let mut walls = envelope.margins_m(&point.p_m).zip(known);
                if let Some(wall) =
                    walls.position(|(margin_m, known)| grows(known, -margin_m, tolerance_m))
                {
                    return Err((StopCause::OutsideBox, envelope.finding(index, wall, &point.p_m)));
                }
                let speed = Finding::new(index, point.v_mps.norm(), envelope.max_velocity_mps);
                if speed.seen > speed.limit * SPEED_TOLERANCE + sensing.speed_step() * levers_m {
                    return Err((StopCause::TipSpeed, speed));
                }
            }
            if let Some((force_n, max_n)) = sample.force_n.zip(envelope.max_force_n) {
                // An arm that was stopped while pressing must be able to back off.
                let noise_n = if self.force_excess_n > 0.0 { 0.1 * max_n } else { 0.0 };
                if grows(&mut self.force_excess_n, force_n - max_n, noise_n) {
                    return Err((StopCause::Force, Finding::new(0, force_n, max_n)));
                }
            }
        }
        for ((index, joint), known) in
            model.joints.iter().enumerate().zip(self.range_excess.as_mut_slice())
        {
            let (q, dq) = (sample.q[index], sample.dq[index]);
            let breach = |cause, seen, limit| Err((cause, Finding::new(index, seen, limit)));
            let nearest = q.max(joint.min).min(joint.max);
            if grows(known, (q - nearest).abs(), RANGE_TOLERANCE + sensing.resolution) {
                return breach(StopCause::JointRange, q, nearest);
            }
            if dq.abs() > joint.max_velocity * SPEED_TOLERANCE + sensing.speed_step() {
                return breach(StopCause::JointSpeed, dq, joint.max_velocity);
            }
            if (q - commanded[index]).abs() > joint.max_tracking_error {
                return breach(
                    StopCause::TrackingError,
                    q - commanded[index],
                    joint.max_tracking_error,
                );
            }
        }
        Ok(())
    }
}
