//! A planned move: a smooth curve through joint space, and the means to follow it.

use crate::lanes::{Lanes, NARROW, largest, resized};
use crate::model::{Model, Rates};
use crate::steer::{self, Advance, Stall, Wanted};
use crate::stop::Motion;
use crate::{Joints, MAX_JOINTS, PERIOD_S};
use std::sync::Arc;

pub const MAX_PATH_KNOTS: usize = 129;
/// Of any curve.
pub const MAX_KNOTS: usize = 1000;

/// A cubic spline through evenly spaced knots, over a progress that runs from 0 to 1.
#[derive(Clone)]
pub struct Curve {
    /// Each knot, with the second derivative there in units of one interval.
    /// It never grows past its first capacity. A clone shares it, as it may have 256 kB.
    knots: Arc<Vec<(Joints, Joints)>>,
}

/// A point of a curve, with its first three derivatives by progress.
pub struct CurvePoint<const N: usize = MAX_JOINTS> {
    pub q: Lanes<N>,
    pub tangent: Lanes<N>,
    pub bend: Lanes<N>,
    pub twist: Lanes<N>,
}

impl<const N: usize> CurvePoint<N> {
    /// The motion through this point, given the first two derivatives of progress.
    pub fn moving_at(&self, rate: f64, acceleration: f64) -> Motion<N> {
        Motion {
            q: self.q,
            dq: self.tangent * rate,
            ddq: self.tangent * acceleration + self.bend * (rate * rate),
        }
    }
}

impl Curve {
    pub fn with_capacity(knots: usize) -> Self {
        Self { knots: Vec::with_capacity(knots.min(MAX_KNOTS)).into() }
    }

    /// Replaces the knots. False if there are too few or too many, or while there is a clone.
    pub fn fit(&mut self, given: impl Iterator<Item = Joints>) -> bool {
        let Some(knots) = Arc::get_mut(&mut self.knots) else { return false };
        knots.clear();
        for knot in given {
            if knots.len() >= knots.capacity().min(MAX_KNOTS) {
                return false;
            }
            knots.push((knot, Joints::zeros()));
        }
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
        self.resized_at(progress)
    }

    #[inline]
    fn resized_at<const N: usize>(&self, progress: f64) -> CurvePoint<N> {
        let intervals = self.knots.len().saturating_sub(1).max(1);
        let scale = intervals as f64;
        let index = ((progress * scale) as usize).min(intervals - 1);
        let t = progress * scale - index as f64;
        let [from, bend, to, next_bend] = match self.knots.get(index..index + 2) {
            Some([(from, bend), (to, next_bend)]) => [from, bend, to, next_bend].map(resized),
            _ => [Lanes::zeros(); 4],
        };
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
#[derive(Clone)]
pub(crate) struct Follower {
    pub curve: Curve,
    /// The progress, as the only joint of a motion, so that it is steered like any other.
    progress: Motion<1>,
    limits: Rates<1>,
    best_progress: f64,
    stall: Stall,
}

impl Default for Follower {
    fn default() -> Self {
        let (one, curve) = (Lanes::repeat(1.0), Curve::with_capacity(MAX_PATH_KNOTS));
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
        match model.joints.len() {
            ..=NARROW => self.steer::<NARROW>(model, command),
            _ => self.steer::<MAX_JOINTS>(model, command),
        }
    }

    fn steer<const N: usize>(&mut self, model: &Model, whole: &Motion) -> Advance {
        let (rates, command) = (&model.rates.resized::<N>(), &whole.resized());
        let (progress, limits) = (&mut self.progress, &self.limits);
        let mut wanted = Wanted::pursuing(limits, progress, &Motion::at_rest(Lanes::repeat(1.0)));
        wanted.velocity *= steer::fit(&wanted.velocity, &limits.velocity);
        let (now, next) = (*progress, progress.after(&wanted.jerk(limits, progress), PERIOD_S));
        (*progress, self.best_progress) = (next, self.best_progress.max(now.q[0]));

        let here = self.curve.resized_at::<N>(now.q[0]);
        let offset = (here.q - command.q).abs();
        if steer::has_arrived(command, &(here.tangent.abs() * (1.0 - now.q[0]).abs() + offset)) {
            self.best_progress = 1.0;
            return Advance::Arrived;
        }
        if self
            .stall
            .is_stalled(&whole.q, (largest(&here.tangent) * limits.velocity[0] * 0.1).min(1e-4))
        {
            return Advance::Blocked;
        }
        let ddq = self.curve.resized_at(next.q[0]).moving_at(next.dq[0], next.ddq[0]).ddq;
        // The step to `ddq` is part of the plan, and no error to brake for.
        let planned = here.moving_at(now.dq[0], now.ddq[0]);
        let mut wanted = Wanted { acceleration: ddq, ..Wanted::pursuing(rates, command, &planned) };
        // The plan keeps the speed limits; catching up with it might not.
        if largest(&offset) > 1e-4 {
            wanted.limit_speed(model, command);
        }
        Advance::Steer(Some(resized(&wanted.jerk(rates, command))))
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
