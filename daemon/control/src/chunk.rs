//! Timed chunks of joint positions: checked and smoothed in the gateway, played in the cycle.

mod admit;

pub use admit::{Points, Prepared, prepare};

use crate::lanes::largest;
use crate::model::{Model, OnViolation};
use crate::path::{Curve, MAX_KNOTS};
use crate::steer::{self, Advance, Stall, Wanted};
use crate::stop::Motion;
use crate::{Joints, PERIOD_S};

/// How quickly a blend takes up the difference between two chunks.
const BLEND_BANDWIDTH_RADPS: f64 = 20.0;
/// A last point that a wall's standoff keeps this far away counts as reached.
const NEAR_ENOUGH: f64 = 0.01;

#[derive(Clone)]
pub(crate) struct Chunk {
    pub curve: Curve,
    /// The gripper's opening at each knot, or none. It never grows past its first capacity.
    pub grips: Vec<f64>,
    pub start_ns: u64,
    pub duration_ns: u64,
    pub blends: bool,
    is_loaded: bool,
}

impl Default for Chunk {
    fn default() -> Self {
        let (curve, grips) = (Curve::with_capacity(MAX_KNOTS), Vec::with_capacity(MAX_KNOTS));
        Self { curve, grips, start_ns: 0, duration_ns: 1, blends: false, is_loaded: false }
    }
}

impl Chunk {
    fn progress(&self, now_ns: u64) -> f64 {
        (now_ns.saturating_sub(self.start_ns) as f64 / self.duration_ns as f64).min(1.0)
    }

    fn at(&self, now_ns: u64) -> Motion {
        self.curve.at(self.progress(now_ns)).moving_at(1e9 / self.duration_ns as f64, 0.0)
    }

    fn grip(&self, now_ns: u64) -> Option<f64> {
        let place = self.progress(now_ns) * self.grips.len().checked_sub(1)? as f64;
        let (before, after) =
            (self.grips.get(place as usize)?, self.grips.get(place.ceil() as usize)?);
        Some(before + (after - before) * place.fract())
    }
}

/// Plays one chunk until the next one starts, and comes to rest on the last point of the last.
#[derive(Clone, Default)]
pub(crate) struct Player {
    playing: Chunk,
    pub next: Chunk,
    /// What is left of the difference from the motion before a blend.
    offset: Motion,
    /// Set once it is time to brake for the last point.
    finishing: Option<Stall>,
}

impl Player {
    /// Takes up what was written into `next`. `continues` keeps the playing chunk until then.
    pub fn accept_next(&mut self, continues: bool) {
        (self.next.is_loaded, self.playing.is_loaded) = (true, self.playing.is_loaded && continues);
    }

    pub fn progress(&self, now_ns: u64) -> f64 {
        if self.next.is_loaded { 0.0 } else { self.playing.progress(now_ns) }
    }

    pub fn point(&self, now_ns: u64) -> Option<Joints> {
        self.playing.is_loaded.then(|| self.playing.at(now_ns).q)
    }

    pub fn grip(&self, now_ns: u64) -> Option<f64> {
        self.playing.grip(now_ns).filter(|_| self.playing.is_loaded)
    }

    pub fn advance(&mut self, model: &Model, command: &Motion, now_ns: u64) -> Advance {
        if self.next.is_loaded && now_ns >= self.next.start_ns {
            // From the command, frequent blends would swing an arm that its limits hold back.
            let is_tracking = self.playing.is_loaded && self.finishing.is_none();
            let before = if is_tracking { self.playing.at(now_ns) + self.offset } else { *command };
            std::mem::swap(&mut self.playing, &mut self.next);
            (self.next.is_loaded, self.finishing) = (false, None);
            self.offset = if self.playing.blends {
                before - self.playing.at(now_ns)
            } else {
                Motion::default()
            };
        }
        if !self.playing.is_loaded {
            return Advance::Steer(None);
        }
        let end_ns = self.playing.start_ns.saturating_add(self.playing.duration_ns);
        let left_s = end_ns.saturating_sub(now_ns) as f64 * 1e-9;
        let is_followed = self.next.is_loaded && self.next.start_ns <= end_ns;
        if self.finishing.is_none()
            && !is_followed
            && left_s <= steer::braking_lead_s(&model.rates, command)
        {
            self.finishing = Some(Stall::default());
        }
        let Some(stall) = &mut self.finishing else {
            let reference = self.playing.at(now_ns) + self.offset;
            self.offset = self
                .offset
                .after(&steer::fading_jerk(&self.offset, BLEND_BANDWIDTH_RADPS), PERIOD_S);
            return Advance::Steer(
                Wanted::pursuing(&model.rates, command, &reference)
                    .restrained_jerk(model, command)
                    .0,
            );
        };
        let last = self.playing.curve.end();
        let tolerated =
            model.on_violation == OnViolation::Clamp || largest(&(last - command.q)) < NEAR_ENOUGH;
        match steer::approach(model, command, &last, stall) {
            Advance::Steer(jerk) => Advance::Steer(jerk),
            _ if self.next.is_loaded || now_ns < end_ns => Advance::Steer(None),
            Advance::Blocked if !tolerated => Advance::Blocked,
            _ => Advance::Arrived,
        }
    }
}
