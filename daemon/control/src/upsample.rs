//! Turns position setpoints, at any rate and with jitter, into a smooth reference for every cycle.
//!
//! A fading-memory filter estimates the position, velocity and acceleration behind the setpoints.
//! The reference runs about two intervals behind that estimate, so it need not guess ahead.
//! Each setpoint makes the estimate jump a little; the reference takes the jump up gradually.
//!
//! Positions are offsets from the newest setpoint, so the same code serves joints and poses.

use crate::lanes::largest;
use crate::steer::fading_jerk;
use crate::stop::Motion;
use crate::{Joints, PERIOD_S};

/// The bandwidth for a 30 Hz stream. Faster streams get more, at an equal jerk from their jitter.
const BANDWIDTH_RADPS: f64 = 22.0;
const BANDWIDTH_INTERVAL_S: f64 = 1.0 / 30.0;
/// The estimate is better a little further back, but not by enough to wait longer than this.
const EXTRA_LAG_MAX_S: f64 = 0.036;

#[derive(Clone, Copy, Default)]
pub struct Upsampler {
    /// Setpoints in a row that each differed from the last, as far as they made a trend.
    run: u32,
    /// The estimate at the moment when the newest setpoint was issued.
    estimate: Motion,
    reference: Motion,
    /// Where the reference is in time, from the newest setpoint. Mostly negative.
    phase_s: f64,
    interval_s: f64,
    bandwidth_radps: f64,
}

impl Upsampler {
    /// Takes a setpoint that is `step` from the last and was issued `elapsed_s` after it.
    /// `is_plausible` says whether a change of velocity could belong to one smooth motion.
    pub fn update(
        &mut self,
        step: &Joints,
        elapsed_s: f64,
        is_plausible: impl Fn(&Joints, f64) -> bool,
    ) {
        let elapsed_s = elapsed_s.max(PERIOD_S * 0.1);
        let slope = step * elapsed_s.recip();
        let predicted = self.estimate.after(&Joints::zeros(), elapsed_s);
        let surprise = step - predicted.q;
        let moving = largest(step) > 0.0;
        match self.run {
            // A lone step is no trend: it is approached as a standing target, with no overshoot.
            1 if moving && is_plausible(&(slope - self.estimate.dq), elapsed_s) => {
                (self.run, self.interval_s) = (2, elapsed_s);
                self.estimate = Motion { dq: slope, ..Motion::default() };
                self.phase_s = -elapsed_s;
                self.reference = self.estimate.after(&Joints::zeros(), self.phase_s);
            }
            2.. if moving
                && is_plausible(&(surprise * self.memory_s().recip()), self.memory_s()) =>
            {
                self.run = self.run.saturating_add(1);
                self.interval_s += (elapsed_s - self.interval_s) / f64::from(self.run.min(16) - 1);
                self.correct(predicted, &surprise, step);
                self.reference.q -= step;
                // Arrival times jitter, so the reference's clock is only nudged towards them,
                // once the first few setpoints have set it.
                self.phase_s -= elapsed_s;
                let lag_s = self.interval_s + (self.interval_s * 1.1).min(EXTRA_LAG_MAX_S);
                let nudge = (self.interval_s * 2.0).min(0.2).max(2.0 / f64::from(self.run.max(4)));
                self.phase_s += (-lag_s - self.phase_s) * nudge;
            }
            _ => {
                *self = Self {
                    run: moving.into(),
                    estimate: Motion { dq: slope, ..Motion::default() },
                    ..Self::default()
                }
            }
        }
        // Nothing reads it before a run has begun, and the power is costly.
        if self.run >= 2 {
            let ratio = BANDWIDTH_INTERVAL_S / self.interval_s.max(PERIOD_S);
            self.bandwidth_radps = BANDWIDTH_RADPS * libm::pow(ratio, 0.4);
        }
    }

    /// How far the setpoints move in a cycle.
    pub fn stride(&self) -> Joints {
        self.estimate.dq * PERIOD_S
    }

    /// About how far back the filter remembers.
    fn memory_s(&self) -> f64 {
        self.interval_s.max(self.bandwidth_radps.recip())
    }

    /// The gains of a quadratic least-squares fit while the run is short, then of a fading memory.
    fn correct(&mut self, predicted: Motion, surprise: &Joints, step: &Joints) {
        let (n, t_s) = (f64::from(self.run - 1), self.interval_s);
        let keep = libm::exp(-self.bandwidth_radps * t_s);
        let (lose, count) = (1.0 - keep, (n + 1.0) * (n + 2.0) * (n + 3.0));
        let growing = [3.0 * (3.0 * n * n + 3.0 * n + 2.0), 18.0 * (2.0 * n + 1.0), 60.0]
            .map(|gain| gain / count);
        let fading = [1.0 - keep.powi(3), 1.5 * lose * lose * (1.0 + keep), lose.powi(3)];
        let [position, velocity, _] = if growing[0] > fading[0] { growing } else { fading };
        self.estimate = Motion {
            q: predicted.q + surprise * position - step,
            dq: predicted.dq + surprise * (velocity / t_s),
            // A few jittery setpoints say little about acceleration, so its gain never starts high.
            ddq: predicted.ddq + surprise * (fading[2] / (t_s * t_s)),
        };
    }

    /// The reference for this cycle.
    pub fn advance(&mut self) -> Motion {
        // A setpoint that is a little late is no reason to brake.
        if self.run >= 2 && self.phase_s > (self.interval_s * 0.4).max(5.0 * PERIOD_S) {
            *self = Self::default();
        }
        if self.run < 2 {
            return Motion::default();
        }
        let (now, goal) = (self.reference, self.estimate.after(&Joints::zeros(), self.phase_s));
        let jerk = fading_jerk(&(now - goal), self.bandwidth_radps);
        self.reference = now.after(&jerk, PERIOD_S);
        self.phase_s += PERIOD_S;
        Motion { ddq: self.reference.ddq, ..now }
    }
}
