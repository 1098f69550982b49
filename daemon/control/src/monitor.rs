//! Watches what the robot really does.

use crate::chain::Tip;
use crate::model::Model;
use crate::{Joints, Vector3};
use awpd_shm_layout::records::{Finding, StopCause};

/// One measurement of every joint.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sample {
    pub taken_ns: u64,
    pub q: Joints,
    pub dq: Joints,
}

/// How a driver measures.
#[derive(Clone, Copy, Debug)]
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
pub(crate) struct Monitor {
    range_excess: Joints,
    box_excess_m: Vector3,
}

impl Monitor {
    /// Takes whatever it measures first as given.
    pub fn new() -> Self {
        Self { range_excess: Joints::repeat(f64::MAX), box_excess_m: Vector3::repeat(f64::MAX) }
    }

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
            let levers_m = model.levers_m.sum();
            let clearance_m = envelope.keep_in.clearance_m(&tip.p_m);
            let tolerance_m = WALL_TOLERANCE_M + sensing.resolution * levers_m;
            for (axis, known) in self.box_excess_m.iter_mut().enumerate() {
                if grows(known, -clearance_m[axis], tolerance_m) {
                    return Err((StopCause::OutsideBox, envelope.keep_in.finding(axis, &tip.p_m)));
                }
            }
            let speed = Finding::new(0, tip.v_mps.norm(), envelope.max_velocity_mps);
            if speed.seen > speed.limit * SPEED_TOLERANCE + sensing.speed_step() * levers_m {
                return Err((StopCause::TipSpeed, speed));
            }
        }
        for ((index, joint), known) in
            model.joints.iter().enumerate().zip(self.range_excess.iter_mut())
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
