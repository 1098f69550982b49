//! Turns a goal into the next cycle's jerk, so smoothly that the limiter seldom has to step in.
//!
//! Nothing here is trusted for safety. Limits scale all joints alike, which keeps the direction.

use crate::chain::Tip;
use crate::envelope::Envelope;
use crate::lanes::{Lanes, dot, largest, resized, within};
use crate::model::{Model, Rates};
use crate::stop::{Braking, Motion};
use crate::{Joints, MAX_JOINTS, PERIOD_S};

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

fn travel<const N: usize>(rates: &Rates<N>, dq: &Lanes<N>, ddq: &Lanes<N>) -> Lanes<N> {
    Braking::fastest(dq, ddq, rates, PLANNING_SHARE).travel(dq, ddq)
}

/// The largest factor, up to 1, that keeps `values` within `limits`.
pub fn fit<const N: usize>(values: &Lanes<N>, limits: &Lanes<N>) -> f64 {
    if within(values, limits) { 1.0 } else { greatest_share(values, limits).recip() }
}

/// The greatest share of its limit that any joint takes.
pub fn greatest_share<const N: usize>(values: &Lanes<N>, limits: &Lanes<N>) -> f64 {
    largest(&values.component_div(limits))
}

/// The jerk that gets nearest to the acceleration `wanted` in one cycle.
fn reach_acceleration<const N: usize>(
    rates: &Rates<N>,
    motion: &Motion<N>,
    wanted: &Lanes<N>,
) -> Lanes<N> {
    let jerk = (wanted * fit(wanted, &rates.acceleration) - motion.ddq) * (1.0 / PERIOD_S);
    jerk * (fit(&jerk, &rates.jerk) * (1.0 - 1e-9))
}

/// A velocity to steer towards, and how fast it is changing.
pub struct Wanted<const N: usize = MAX_JOINTS> {
    pub velocity: Lanes<N>,
    pub acceleration: Lanes<N>,
}

impl<const N: usize> Wanted<N> {
    /// What catches up with `reference` and does not pass it.
    pub fn pursuing(rates: &Rates<N>, motion: &Motion<N>, reference: &Motion<N>) -> Self {
        let closing = travel(rates, &(motion.dq - reference.dq), &(motion.ddq - reference.ddq));
        let velocity = reference.dq + (reference.q - motion.q - closing) * POSITION_GAIN_PER_S;
        Self { velocity, acceleration: reference.ddq }
    }

    /// The jerk that brings `motion` to this velocity without overshoot.
    pub fn jerk(&self, rates: &Rates<N>, motion: &Motion<N>) -> Lanes<N> {
        let gap = self.velocity - motion.dq - (motion.ddq - self.acceleration) * PERIOD_S;
        let half_lag_s = 0.5 / VELOCITY_GAIN_PER_S;
        // `gap / time_s` is the most acceleration that can be ramped out before the gap closes.
        let ramp_s2 = greatest_share(&gap, &rates.jerk) / (2.0 * BRAKING_SHARE);
        let time_s = (half_lag_s + (half_lag_s * half_lag_s + ramp_s2).sqrt())
            .max(greatest_share(&gap, &rates.acceleration) / BRAKING_SHARE);
        reach_acceleration(rates, motion, &(self.acceleration + gap * time_s.recip()))
    }

    /// Keeps to the speed limits alone.
    pub fn limit_speed(&mut self, model: &Model, motion: &Motion<N>) {
        let (asked, velocity) = (largest(&self.velocity), &mut self.velocity);
        *velocity *= fit(velocity, &(resized(&model.rates.velocity) * JOINT_SPEED_SHARE));
        if let Some(envelope) = &model.envelope {
            let (max_mps, ahead) =
                (envelope.max_velocity_mps * TIP_SPEED_SHARE, motion.q + motion.dq * LAG_S);
            for guard in &model.guards {
                if dot(&velocity.abs(), &resized(&guard.levers_m)) > max_mps {
                    *velocity *=
                        (max_mps / guard.chain.tip(&ahead, velocity).v_mps.norm()).min(1.0);
                }
            }
        }
        self.was_slowed_from(asked);
    }

    /// A velocity that a limit holds down is not going to change as planned.
    fn was_slowed_from(&mut self, asked: f64) -> bool {
        let slowed = largest(&self.velocity) < asked * 0.999 - STILL;
        if slowed {
            self.acceleration = Lanes::zeros();
        }
        slowed
    }
}

impl Wanted {
    /// Keeps to the speed limits, and eases up to the ends of joints and to walls. Returns whether
    /// that slowed anything.
    fn restrain(&mut self, model: &Model, motion: &Motion) -> bool {
        let asked = largest(&self.velocity);
        self.limit_speed(model, motion);
        let rest = motion.q + travel(&model.rates, &motion.dq, &motion.ddq);
        ease_to_joint_ends(model, &rest, &mut self.velocity);
        if let Some(envelope) = &model.envelope {
            let factors = model
                .guards
                .iter()
                .map(|guard| wall_factor(envelope, &guard.chain.tip(&rest, &self.velocity)));
            self.velocity *= factors.fold(1.0, f64::min);
        }
        self.was_slowed_from(asked)
    }

    /// Restrains, and returns the jerk for this cycle, or `None` to brake; and whether it slowed.
    pub fn restrained_jerk(mut self, model: &Model, motion: &Motion) -> (Option<Joints>, bool) {
        let slowed = self.restrain(model, motion);
        ((!self.is_rest()).then(|| self.jerk(&model.rates, motion)), slowed)
    }

    /// Whether the robot should simply stop.
    fn is_rest(&self) -> bool {
        largest(&self.velocity) <= STILL && largest(&self.acceleration) <= STILL
    }
}

fn ease_to_joint_ends(model: &Model, rest: &Joints, velocity: &mut Joints) {
    let (mut factor, grazing) = (1.0_f64, GRAZING * largest(velocity));
    for (joint, (rest, velocity)) in
        model.joints.iter().zip(rest.as_slice().iter().zip(velocity.as_mut_slice()))
    {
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

/// `rest` is a point where a stop would end, with the velocity that is wanted.
fn wall_factor(envelope: &Envelope, rest: &Tip) -> f64 {
    let grazing_mps = GRAZING * rest.v_mps.norm();
    let ease = |room_m: f64, closing_mps: f64| {
        let allowed_mps = ((room_m - WALL_STANDOFF_M) * POSITION_GAIN_PER_S + grazing_mps).max(0.0);
        if closing_mps > allowed_mps + STILL { allowed_mps / closing_mps } else { 1.0 }
    };
    let outward_mps = |face: usize| rest.v_mps[face % 3] * if face < 3 { -1.0 } else { 1.0 };
    let inside = envelope.keep_in.beyond_m(&rest.p_m).into_iter().enumerate();
    let outside = envelope.keep_out.iter().map(|keep_out| {
        // Staying beyond any one face is enough.
        let least_m = keep_out.separation_m(&rest.p_m).1.min(0.0);
        let faces = keep_out
            .beyond_m(&rest.p_m)
            .into_iter()
            .enumerate()
            .filter(|(_, room_m)| *room_m >= least_m);
        faces.map(|(face, room_m)| ease(room_m, -outward_mps(face))).fold(0.0, f64::max)
    });
    inside
        .map(|(face, beyond_m)| ease(-beyond_m, outward_mps(face)))
        .chain(outside)
        .fold(1.0, f64::min)
}

/// Notices a robot that should be getting somewhere, and that a limit holds in place.
#[derive(Clone, Copy, Default)]
pub struct Stall {
    anchor: Joints,
    cycles: u32,
}

impl Stall {
    /// Whether the command has moved by less than `creep` for a second.
    pub fn is_stalled(&mut self, q: &Joints, creep: f64) -> bool {
        self.cycles = self.cycles.saturating_add(1);
        if largest(&(q - self.anchor)) > creep {
            *self = Self { anchor: *q, cycles: 0 };
        }
        self.cycles > 1000
    }
}

/// What a task wants of one cycle.
pub enum Advance {
    /// This jerk, or with `None` to brake.
    Steer(Option<Joints>),
    Arrived,
    Blocked,
}

/// Whether a target that is `error` away is as good as reached.
pub fn has_arrived<const N: usize>(motion: &Motion<N>, error: &Lanes<N>) -> bool {
    largest(error) < 1e-6 && largest(&motion.dq) < 1e-3
}

/// Steers to a standing target.
pub fn approach(model: &Model, motion: &Motion, target: &Joints, stall: &mut Stall) -> Advance {
    if has_arrived(motion, &(target - motion.q)) {
        Advance::Arrived
    } else if stall.is_stalled(&motion.q, 1e-4) {
        Advance::Blocked
    } else {
        Advance::Steer(
            Wanted::pursuing(&model.rates, motion, &Motion::at_rest(*target))
                .restrained_jerk(model, motion)
                .0,
        )
    }
}

/// How long before its end a motion must start braking.
pub fn braking_lead_s(rates: &Rates, motion: &Motion) -> f64 {
    let stop_m = largest(&travel(rates, &motion.dq, &motion.ddq));
    (stop_m / largest(&motion.dq).max(STILL)).min(1.0) + POSITION_GAIN_PER_S.recip()
}

/// The jerk with which `offset` fades away smoothly, at a bandwidth of `pole` rad/s.
pub fn fading_jerk(offset: &Motion, pole: f64) -> Joints {
    ((offset.q * pole + offset.dq * 3.0) * pole + offset.ddq * 3.0) * -pole
}
