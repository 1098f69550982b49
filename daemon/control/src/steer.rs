//! Turns a goal into the next cycle's jerk, so smoothly that the limiter seldom has to step in.
//!
//! Nothing here is trusted for safety. Limits scale all joints alike, which keeps the direction.

use crate::model::{Model, Rates};
use crate::stop::{Braking, Motion};
use crate::{Joints, PERIOD_S};

/// How fast the point where a stop would end is drawn to its goal.
const POSITION_GAIN_PER_S: f64 = 45.0;
/// Four times the position gain or more, so that the two together do not overshoot.
const VELOCITY_GAIN_PER_S: f64 = 200.0;
/// Steering brakes with this share of the limits and plans on a little less, which leaves the
/// limiter's own stop in reserve.
const BRAKING_SHARE: f64 = 0.9;
const PLANNING_SHARE: f64 = 0.85;
const JOINT_SPEED_SHARE: f64 = 0.9995;
/// The limiter needs some room under the tip's speed limit to prove a stop cheaply.
pub const TIP_SPEED_SHARE: f64 = 0.98;
/// How far short of a joint's end, and of a wall, a stream comes to rest.
pub const JOINT_STANDOFF: f64 = 1e-4;
pub const WALL_STANDOFF_M: f64 = 5e-4;
/// Motion this nearly parallel to a wall is not held up by it.
const GRAZING: f64 = 0.01;
/// How far the velocity trails a wanted velocity that changes steadily.
pub const LAG_S: f64 = 1.0 / VELOCITY_GAIN_PER_S + PERIOD_S;
const STILL: f64 = 1e-9;

fn travel(rates: &Rates, dq: &Joints, ddq: &Joints) -> Joints {
    Braking::fastest(dq, ddq, rates, PLANNING_SHARE).travel(dq, ddq)
}

/// The largest factor, up to 1, that keeps `values` within `limits`.
pub fn fit(values: &Joints, limits: &Joints) -> f64 {
    values.component_div(limits).amax().max(1.0).recip()
}

/// The jerk that gets nearest to the acceleration `wanted` in one cycle.
pub fn reach_acceleration(rates: &Rates, motion: &Motion, wanted: &Joints) -> Joints {
    let jerk = (wanted * fit(wanted, &rates.acceleration) - motion.ddq) * (1.0 / PERIOD_S);
    jerk * (fit(&jerk, &rates.jerk) * (1.0 - 1e-9))
}

/// A velocity to steer towards, and how fast it is changing.
pub struct Wanted {
    pub velocity: Joints,
    pub acceleration: Joints,
}

impl Wanted {
    /// What catches up with `reference` and does not pass it.
    pub fn pursuing(rates: &Rates, motion: &Motion, reference: &Motion) -> Self {
        let closing = travel(rates, &(motion.dq - reference.dq), &(motion.ddq - reference.ddq));
        let velocity = reference.dq + (reference.q - motion.q - closing) * POSITION_GAIN_PER_S;
        Self { velocity, acceleration: reference.ddq }
    }

    /// Keeps to the speed limits, and eases up to the ends of joints and to walls. Returns whether
    /// that slowed anything.
    pub fn restrain(&mut self, model: &Model, motion: &Motion) -> bool {
        let (rates, velocity) = (&model.rates, &mut self.velocity);
        let asked = velocity.amax();
        *velocity *= fit(velocity, &(rates.velocity * JOINT_SPEED_SHARE));
        if let Some(envelope) = &model.envelope {
            let max_mps = envelope.max_velocity_mps * TIP_SPEED_SHARE;
            if velocity.abs().dot(&model.levers_m) > max_mps {
                let ahead = motion.q + motion.dq * LAG_S;
                *velocity *= (max_mps / model.chain.tip(&ahead, velocity).v_mps.norm()).min(1.0);
            }
        }
        let rest = motion.q + travel(rates, &motion.dq, &motion.ddq);
        ease_to_joint_ends(model, &rest, velocity);
        *velocity *= wall_factor(model, &rest, velocity);
        let slowed = velocity.amax() < asked * 0.999 - STILL;
        if slowed {
            self.acceleration = Joints::zeros();
        }
        slowed
    }

    /// Whether the robot should simply stop.
    pub fn is_rest(&self) -> bool {
        self.velocity.amax() <= STILL && self.acceleration.amax() <= STILL
    }

    /// The jerk that brings `motion` to this velocity without overshoot.
    pub fn jerk(&self, rates: &Rates, motion: &Motion) -> Joints {
        let gap = self.velocity - motion.dq - (motion.ddq - self.acceleration) * PERIOD_S;
        let half_lag_s = 0.5 / VELOCITY_GAIN_PER_S;
        // `gap / time_s` is the most acceleration that can be ramped out before the gap closes.
        let ramp_s2 = gap.component_div(&rates.jerk).amax() / (2.0 * BRAKING_SHARE);
        let time_s = (half_lag_s + (half_lag_s * half_lag_s + ramp_s2).sqrt())
            .max(gap.component_div(&rates.acceleration).amax() / BRAKING_SHARE);
        reach_acceleration(rates, motion, &(self.acceleration + gap * time_s.recip()))
    }
}

fn ease_to_joint_ends(model: &Model, rest: &Joints, velocity: &mut Joints) {
    let (mut factor, grazing) = (1.0_f64, GRAZING * velocity.amax());
    for (joint, (rest, velocity)) in model.joints.iter().zip(rest.iter().zip(velocity.iter_mut())) {
        let room = if *velocity > 0.0 { joint.max - rest } else { rest - joint.min };
        let allowed = ((room - JOINT_STANDOFF) * POSITION_GAIN_PER_S).max(0.0);
        if velocity.abs() > allowed + grazing {
            factor = factor.min(allowed / velocity.abs());
        } else {
            *velocity = velocity.abs().min(allowed).copysign(*velocity);
        }
    }
    *velocity *= factor;
}

fn wall_factor(model: &Model, rest: &Joints, velocity: &Joints) -> f64 {
    let Some(envelope) = &model.envelope else { return 1.0 };
    let (tip, keep_in) = (model.chain.tip(rest, velocity), &envelope.keep_in);
    let grazing_mps = GRAZING * tip.v_mps.norm();
    (0..3).fold(1.0, |factor, axis| {
        let (p, v) = (tip.p_m[axis], tip.v_mps[axis]);
        let room_m = if v > 0.0 { keep_in.max_m[axis] - p } else { p - keep_in.min_m[axis] };
        let allowed_mps = ((room_m - WALL_STANDOFF_M) * POSITION_GAIN_PER_S + grazing_mps).max(0.0);
        if v.abs() > allowed_mps + STILL { factor.min(allowed_mps / v.abs()) } else { factor }
    })
}
