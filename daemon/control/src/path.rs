//! A planned move: a smooth curve through joint space, and the means to follow it.

use crate::model::{Model, Rates};
use crate::steer::{self, Advance, Stall, Wanted};
use crate::stop::Motion;
use crate::{Joints, PERIOD_S};

pub const MAX_PATH_KNOTS: usize = 129;
/// Of any curve.
pub const MAX_KNOTS: usize = 1000;

/// A cubic spline through evenly spaced knots, over a progress that runs from 0 to 1.
pub struct Curve {
    /// Each knot, with the second derivative there in units of one interval.
    /// It never grows past its first capacity.
    knots: Vec<(Joints, Joints)>,
}

/// A point of a curve, with its first three derivatives by progress.
pub struct CurvePoint {
    pub q: Joints,
    pub tangent: Joints,
    pub bend: Joints,
    pub twist: Joints,
}

impl CurvePoint {
    /// The motion through this point, given the first two derivatives of progress.
    pub fn moving_at(&self, rate: f64, acceleration: f64) -> Motion {
        Motion {
            q: self.q,
            dq: self.tangent * rate,
            ddq: self.tangent * acceleration + self.bend * (rate * rate),
        }
    }
}

impl Curve {
    pub fn with_capacity(knots: usize) -> Self {
        Self { knots: Vec::with_capacity(knots.min(MAX_KNOTS)) }
    }

    /// Replaces the knots. False if there are too few or too many.
    pub fn fit(&mut self, knots: impl Iterator<Item = Joints>) -> bool {
        self.knots.clear();
        for knot in knots {
            if self.knots.len() >= self.knots.capacity().min(MAX_KNOTS) {
                return false;
            }
            self.knots.push((knot, Joints::zeros()));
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

    pub fn end(&self) -> Joints {
        self.knots.last().map(|(q, _)| *q).unwrap_or_default()
    }

    pub fn at(&self, progress: f64) -> CurvePoint {
        let intervals = self.knots.len().saturating_sub(1).max(1);
        let scale = intervals as f64;
        let index = ((progress * scale) as usize).min(intervals - 1);
        let t = progress * scale - index as f64;
        let knot = |index: usize| self.knots.get(index).copied().unwrap_or_default();
        let ((from, bend), (to, next_bend)) = (knot(index), knot(index + 1));
        let (tangent, twist) =
            (to - from - (bend * 2.0 + next_bend) * (1.0 / 6.0), next_bend - bend);
        let point = Motion { q: from, dq: tangent, ddq: bend }.after(&twist, t);
        CurvePoint {
            q: point.q,
            tangent: point.dq * scale,
            bend: point.ddq * scale.powi(2),
            twist: twist * scale.powi(3),
        }
    }
}

/// Moves along a curve to rest at its end. If the robot is not yet on the curve, it merges onto it.
pub(crate) struct Follower {
    pub curve: Curve,
    /// The progress, as the only joint of a motion, so that it is steered like any other.
    progress: Motion,
    limits: Rates,
    best_progress: f64,
    stall: Stall,
}

impl Default for Follower {
    fn default() -> Self {
        let (one, curve) = (Joints::repeat(1.0), Curve::with_capacity(MAX_PATH_KNOTS));
        let limits = Rates { count: 1, velocity: one, acceleration: one, jerk: one };
        Self {
            curve,
            progress: Motion::default(),
            limits,
            best_progress: 0.0,
            stall: Stall::default(),
        }
    }
}

impl Follower {
    pub fn start(&mut self, [velocity, acceleration, jerk]: [f64; 3]) {
        let limits = &mut self.limits;
        (limits.velocity[0], limits.acceleration[0], limits.jerk[0]) =
            (velocity, acceleration, jerk);
        (self.progress, self.best_progress, self.stall) = Default::default();
    }

    pub fn progress(&self) -> f64 {
        self.best_progress.min(1.0)
    }

    pub fn advance(&mut self, model: &Model, command: &Motion) -> Advance {
        let (progress, limits) = (&mut self.progress, &self.limits);
        let mut wanted = Wanted::pursuing(limits, progress, &Motion::at_rest(Joints::ith(0, 1.0)));
        wanted.velocity *= steer::fit(&wanted.velocity, &limits.velocity);
        let (now, next) = (*progress, progress.after(&wanted.jerk(limits, progress), PERIOD_S));
        (*progress, self.best_progress) = (next, self.best_progress.max(now.q[0]));

        let here = self.curve.at(now.q[0]);
        let offset = (here.q - command.q).abs();
        if steer::has_arrived(command, &(here.tangent.abs() * (1.0 - now.q[0]).abs() + offset)) {
            self.best_progress = 1.0;
            return Advance::Arrived;
        }
        if self
            .stall
            .is_stalled(&command.q, (here.tangent.amax() * limits.velocity[0] * 0.1).min(1e-4))
        {
            return Advance::Blocked;
        }
        let ddq = self.curve.at(next.q[0]).moving_at(next.dq[0], next.ddq[0]).ddq;
        // The step to `ddq` is part of the plan, and no error to brake for.
        let planned = here.moving_at(now.dq[0], now.ddq[0]);
        let mut wanted =
            Wanted { acceleration: ddq, ..Wanted::pursuing(&model.rates, command, &planned) };
        // The plan keeps the speed limits; catching up with it might not.
        if offset.amax() > 1e-4 {
            wanted.limit_speed(model, command);
        }
        Advance::Steer(Some(wanted.jerk(&model.rates, command)))
    }

    /// Takes the progress from the command, after the limiter has braked instead of following.
    pub fn fall_back_to(&mut self, command: &Motion) {
        let here = self.curve.at(self.progress.q[0]);
        let along =
            |values: Joints| values.dot(&here.tangent) / here.tangent.norm_squared().max(1e-18);
        let rate = along(command.dq);
        self.progress.q[0] = (self.progress.q[0] + along(command.q - here.q)).clamp(0.0, 1.0);
        self.progress.dq[0] = rate;
        self.progress.ddq[0] = along(command.ddq - here.bend * rate.powi(2));
    }
}
