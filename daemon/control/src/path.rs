//! A planned move: a smooth curve through joint space, and the means to follow it.

use crate::model::{Model, Rates};
use crate::steer::{self, Wanted};
use crate::stop::Motion;
use crate::{Joints, PERIOD_S};
use arrayvec::ArrayVec;

pub const MAX_KNOTS: usize = 129;

/// A cubic spline through evenly spaced knots, over a progress that runs from 0 to 1.
#[derive(Clone, Debug, Default)]
pub struct Curve {
    /// Each knot, with the second derivative there in units of one interval.
    knots: ArrayVec<(Joints, Joints), MAX_KNOTS>,
}

/// A point of a curve, with its first three derivatives by progress.
pub struct CurvePoint {
    pub q: Joints,
    pub tangent: Joints,
    pub bend: Joints,
    pub twist: Joints,
}

impl Curve {
    /// Replaces the knots. False if there are too few or too many.
    pub fn fit(&mut self, knots: impl Iterator<Item = Joints>) -> bool {
        self.knots.clear();
        for knot in knots {
            if self.knots.try_push((knot, Joints::zeros())).is_err() {
                return false;
            }
        }
        let knots = &mut self.knots;
        let last = knots.len().saturating_sub(1);
        if last < 2 {
            return last == 1;
        }
        // Thomas's algorithm. Each end keeps its neighbour's second derivative.
        let mut upper = [0.0; MAX_KNOTS];
        for index in 1..last {
            let ends = f64::from(u8::from(index == 1) + u8::from(index == last - 1));
            upper[index] = (4.0 + ends - upper[index - 1]).recip();
            let bend = (knots[index - 1].0 - knots[index].0 * 2.0 + knots[index + 1].0) * 6.0;
            knots[index].1 = (bend - knots[index - 1].1) * upper[index];
        }
        for index in (1..last - 1).rev() {
            knots[index].1 = knots[index].1 - knots[index + 1].1 * upper[index];
        }
        (knots[0].1, knots[last].1) = (knots[1].1, knots[last - 1].1);
        true
    }

    pub fn at(&self, progress: f64) -> CurvePoint {
        let intervals = self.knots.len().saturating_sub(1).max(1);
        let scale = intervals as f64;
        let index = ((progress * scale) as usize).min(intervals - 1);
        let t = progress * scale - index as f64;
        let knot = |index: usize| self.knots.get(index).copied().unwrap_or_default();
        let ((from, bend), (to, next_bend)) = (knot(index), knot(index + 1));
        let (tangent, twist) = (to - from - (bend * 2.0 + next_bend) / 6.0, next_bend - bend);
        let point = Motion { q: from, dq: tangent, ddq: bend }.after(&twist, t);
        CurvePoint {
            q: point.q,
            tangent: point.dq * scale,
            bend: point.ddq * scale.powi(2),
            twist: twist * scale.powi(3),
        }
    }
}

/// Moves along a curve from rest to rest.
pub struct Follower {
    pub curve: Curve,
    /// The progress, as the only joint of a motion, so that it is steered like any other.
    progress: Motion,
    limits: Rates,
    best_progress: f64,
    stalled_cycles: u32,
}

pub enum Advance {
    Jerk(Joints),
    Arrived,
    Blocked,
}

impl Default for Follower {
    fn default() -> Self {
        let one = Joints::repeat(1.0);
        let limits = Rates { count: 1, velocity: one, acceleration: one, jerk: one };
        let progress = Motion::default();
        Self { curve: Curve::default(), progress, limits, best_progress: 0.0, stalled_cycles: 0 }
    }
}

impl Follower {
    /// Pull the command back onto the curve, critically damped.
    const STIFFNESS_PER_S2: f64 = 900.0;
    const DAMPING_PER_S: f64 = 60.0;
    const ARRIVED: f64 = 1e-6;
    const STALLED_CYCLES_MAX: u32 = 1000;

    pub fn start(&mut self, [velocity, acceleration, jerk]: [f64; 3]) {
        let limits = &mut self.limits;
        (limits.velocity[0], limits.acceleration[0], limits.jerk[0]) =
            (velocity, acceleration, jerk);
        (self.progress, self.best_progress, self.stalled_cycles) = (Motion::default(), 0.0, 0);
    }

    pub fn progress(&self) -> f64 {
        self.best_progress.min(1.0)
    }

    pub fn advance(&mut self, model: &Model, command: &Motion) -> Advance {
        let (progress, limits) = (&mut self.progress, &self.limits);
        let left = 1.0 - progress.q[0];
        let mut wanted = Wanted::pursuing(limits, progress, &Motion::at_rest(Joints::ith(0, 1.0)));
        wanted.velocity *= steer::fit(&wanted.velocity, &limits.velocity);
        let jerk = wanted.jerk(limits, progress);
        let (now, next) = (*progress, progress.after(&jerk, PERIOD_S));
        *progress = next;

        let here = self.curve.at(now.q[0]);
        let (offset, slip) = (here.q - command.q, here.tangent * now.dq[0] - command.dq);
        if (here.tangent * left + offset).amax() < Self::ARRIVED && command.dq.amax() < 1e-3 {
            self.best_progress = 1.0;
            return Advance::Arrived;
        }
        // The limiter holds a blocked path at a wall, where it creeps at most.
        let creep = (limits.velocity[0] * 1e-3).min(left * 0.1);
        self.stalled_cycles += 1;
        if now.q[0] > self.best_progress + creep {
            (self.best_progress, self.stalled_cycles) = (now.q[0], 0);
        } else if self.stalled_cycles > Self::STALLED_CYCLES_MAX {
            return Advance::Blocked;
        }
        let ahead = self.curve.at(next.q[0]);
        let planned = ahead.tangent * next.ddq[0] + ahead.bend * next.dq[0].powi(2);
        let correction = offset * Self::STIFFNESS_PER_S2 + slip * Self::DAMPING_PER_S;
        Advance::Jerk(steer::reach_acceleration(&model.rates, command, &(planned + correction)))
    }

    /// Takes the progress from the command, after the limiter has braked instead of following.
    pub fn fall_back_to(&mut self, command: &Motion) {
        let here = self.curve.at(self.progress.q[0]);
        let along =
            |values: Joints| values.dot(&here.tangent) / here.tangent.norm_squared().max(1e-18);
        let rate = along(command.dq);
        self.progress.q[0] += along(command.q - here.q);
        self.progress.dq[0] = rate;
        self.progress.ddq[0] = along(command.ddq - here.bend * rate.powi(2));
    }
}
