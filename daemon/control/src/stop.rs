//! The controlled stop, in closed form.
//!
//! Every joint ramps its acceleration to a peak, holds it, and ramps it to zero, and all share the
//! three durations. The stop is then linear in the velocity and acceleration that it starts from,
//! so a straight motion stops along its line. For one joint it is the fastest stop there is.
//!
//! Commands are samples of a motion with piecewise constant jerk. Their first three differences are
//! averages of its derivatives, so they obey the same limits.

use crate::MAX_JOINTS;
use crate::lanes::{Lanes, greater, lesser, resized};
use crate::model::Rates;
use serde::{Deserialize, Serialize};

/// Position, velocity and acceleration of every joint.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Motion<const N: usize = MAX_JOINTS> {
    pub q: Lanes<N>,
    pub dq: Lanes<N>,
    pub ddq: Lanes<N>,
}

impl<const N: usize> Default for Motion<N> {
    fn default() -> Self {
        Self::at_rest(Lanes::zeros())
    }
}

impl<const N: usize> Motion<N> {
    pub fn at_rest(q: Lanes<N>) -> Self {
        Self { q, dq: Lanes::zeros(), ddq: Lanes::zeros() }
    }

    #[inline]
    pub fn resized<const M: usize>(&self) -> Motion<M> {
        Motion { q: resized(&self.q), dq: resized(&self.dq), ddq: resized(&self.ddq) }
    }

    #[inline]
    pub fn after(&self, jerk: &Lanes<N>, t_s: f64) -> Self {
        Self {
            q: self.q + (self.dq + (self.ddq * 0.5 + jerk * (t_s / 6.0)) * t_s) * t_s,
            dq: self.dq + (self.ddq + jerk * (t_s * 0.5)) * t_s,
            ddq: self.ddq + jerk * t_s,
        }
    }
}

impl std::ops::Add for Motion {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { q: self.q + other.q, dq: self.dq + other.dq, ddq: self.ddq + other.ddq }
    }
}

impl std::ops::Sub for Motion {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { q: self.q - other.q, dq: self.dq - other.dq, ddq: self.ddq - other.ddq }
    }
}

/// Lets a result that sits exactly on a limit pass in spite of rounding.
pub const ROUNDING: f64 = 1.0 + 1e-7;

/// The three durations of a stop.
#[derive(Clone, Copy, Debug)]
pub struct Braking {
    ramp_in_s: f64,
    hold_s: f64,
    ramp_out_s: f64,
    /// Peak deceleration for each unit of the velocity that is left to lose.
    strength_per_s: f64,
}

impl Braking {
    /// The quickest shared timing that uses no more than `share` of the limits.
    pub fn fastest<const N: usize>(
        dq: &Lanes<N>,
        ddq: &Lanes<N>,
        rates: &Rates<N>,
        share: f64,
    ) -> Self {
        const SHORTEST_RAMP_S: f64 = 1e-6;
        const BISECTIONS: usize = 6;
        let (mut ramp_s, mut unwind_s) = (SHORTEST_RAMP_S, 0.0_f64);
        for index in 0..rates.count.min(N) {
            let (v, a, jerk) = (dq[index], ddq[index], rates.jerk[index] * share);
            // The ramp that this joint would choose alone.
            let direction = 1.0_f64.copysign(2.0 * jerk * v + a * a.abs());
            let unlimited = greater(jerk * v * direction + a * a * 0.5, 0.0).sqrt();
            let peak = lesser(unlimited, rates.acceleration[index] * share);
            let per_jerk = jerk.recip();
            ramp_s = greater((a * direction + peak).abs() * per_jerk, ramp_s);
            unwind_s = greater(a.abs() * per_jerk, unwind_s);
        }
        let with_ramp = |ramp_s| Self::with_ramp(ramp_s, dq, ddq, rates, share);
        if let (braking, true) = with_ramp(ramp_s) {
            return braking;
        }
        // A joint is braking harder than the shared timing lets it go on. A ramp in which every
        // joint can shed all of its acceleration always works; look for a shorter one.
        let (mut short_s, mut long_s) = (ramp_s, ramp_s.max(unwind_s) * 1.01);
        for _ in 0..BISECTIONS {
            let middle_s = short_s.midpoint(long_s);
            *(if with_ramp(middle_s).1 { &mut long_s } else { &mut short_s }) = middle_s;
        }
        with_ramp(long_s).0
    }

    /// The hardest braking after a first ramp of `ramp_in_s`, and whether that ramp is long enough.
    fn with_ramp<const N: usize>(
        ramp_in_s: f64,
        dq: &Lanes<N>,
        ddq: &Lanes<N>,
        rates: &Rates<N>,
        share: f64,
    ) -> (Self, bool) {
        let count = rates.count.min(N);
        let left = |index: usize| dq[index] + ddq[index] * ramp_in_s * 0.5;
        let swing = |index: usize| rates.jerk[index] * share * ramp_in_s * ROUNDING;
        // `span_s` is the time in which the peak deceleration would lose what is left.
        let (mut span_s, mut left_over_jerk) = (0.0_f64, 0.0_f64);
        for index in 0..count {
            let left = left(index);
            let reachable = swing(index) - ddq[index] * 1.0_f64.copysign(left);
            let peak =
                greater(lesser(reachable, rates.acceleration[index] * share), f64::MIN_POSITIVE);
            span_s = greater(left.abs() / peak, span_s);
            left_over_jerk = greater(left.abs() / (rates.jerk[index] * share), left_over_jerk);
        }
        let quarter = ramp_in_s * 0.25;
        span_s = span_s.max(quarter + (quarter * quarter + left_over_jerk * 0.5).sqrt());
        let strength_per_s = span_s.recip();
        let ramp_out_s = (left_over_jerk * strength_per_s).max(f64::MIN_POSITIVE);
        let hold_s = (span_s - ramp_in_s.midpoint(ramp_out_s)).max(0.0);
        let fits =
            |index| (left(index) * strength_per_s + ddq[index]).abs() <= swing(index) * ROUNDING;
        let feasible = span_s < 1e6 && (0..count).all(fits);
        (Self { ramp_in_s, hold_s, ramp_out_s, strength_per_s }, feasible)
    }

    fn peak<const N: usize>(&self, dq: &Lanes<N>, ddq: &Lanes<N>) -> Lanes<N> {
        (dq + ddq * (self.ramp_in_s * 0.5)) * -self.strength_per_s
    }

    /// How far each joint goes before it rests.
    pub fn travel<const N: usize>(&self, dq: &Lanes<N>, ddq: &Lanes<N>) -> Lanes<N> {
        let Self { ramp_in_s: first, hold_s: hold, ramp_out_s: last, .. } = *self;
        let by_peak = (first * first - last * last) / 6.0 + (first + hold) * hold * 0.5;
        dq * (first + hold)
            + ddq * (first * (first / 3.0 + hold * 0.5))
            + self.peak(dq, ddq) * by_peak
    }
}

/// A stretch of constant jerk.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Phase<const N: usize> {
    pub start: Motion<N>,
    pub jerk: Lanes<N>,
    pub duration_s: f64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stop<const N: usize = MAX_JOINTS> {
    pub phases: [Phase<N>; 3],
    pub rest: Lanes<N>,
}

impl<const N: usize> Stop<N> {
    pub fn at_rest(q: Lanes<N>) -> Self {
        let phase = Phase { start: Motion::default(), jerk: Lanes::zeros(), duration_s: 0.0 };
        Self { phases: [phase; 3], rest: q }
    }

    #[inline]
    pub fn copy_from<const M: usize>(&mut self, other: &Stop<M>) {
        for (own, Phase { start, jerk, duration_s }) in self.phases.iter_mut().zip(&other.phases) {
            *own = Phase { start: start.resized(), jerk: resized(jerk), duration_s: *duration_s };
        }
        self.rest = resized(&other.rest);
    }

    pub fn from(start: &Motion<N>, rates: &Rates<N>) -> Self {
        let braking = Braking::fastest(&start.dq, &start.ddq, rates, 1.0);
        let peak = braking.peak(&start.dq, &start.ddq);
        let next = |phase: &Phase<N>| phase.start.after(&phase.jerk, phase.duration_s);
        let jerk = (peak - start.ddq) * braking.ramp_in_s.recip();
        let first = Phase { start: *start, jerk, duration_s: braking.ramp_in_s };
        let hold = Phase { start: next(&first), jerk: Lanes::zeros(), duration_s: braking.hold_s };
        let jerk = peak * -braking.ramp_out_s.recip();
        let last = Phase { start: next(&hold), jerk, duration_s: braking.ramp_out_s };
        Self { rest: next(&last).q, phases: [first, hold, last] }
    }

    pub fn duration_s(&self) -> f64 {
        self.phases.iter().map(|phase| phase.duration_s).sum()
    }

    pub fn at(&self, mut t_s: f64) -> Motion<N> {
        for phase in &self.phases {
            if t_s < phase.duration_s {
                return phase.start.after(&phase.jerk, t_s);
            }
            t_s -= phase.duration_s;
        }
        Motion::at_rest(self.rest)
    }
}
