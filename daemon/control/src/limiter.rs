//! The one limiter, through which every command leaves.
//!
//! Its invariant: from the state that it outputs, a jerk-limited stop exists that keeps every joint
//! limit, the box and the tip's speed limit. A wanted step is taken only if such a stop is proved
//! for it. Otherwise the limiter follows the last stop that it proved. Where the robot is already
//! outside a limit, the limit is stretched to where the robot is, so the violation never grows.

use crate::model::Model;
use crate::stop::{Motion, Stop};
use crate::{Joints, PERIOD_S, Vector3, clearance};

/// A motion that has passed the limiter. Drivers take nothing else, and nothing else can make one.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Command(Motion);

impl std::ops::Deref for Command {
    type Target = Motion;

    fn deref(&self) -> &Motion {
        &self.0
    }
}

pub struct Limiter {
    command: Command,
    tip_m: Vector3,
    stop: Stop,
    braked_cycles: u32,
}

impl Limiter {
    pub fn at_rest(model: &Model, q: Joints) -> Self {
        let (command, tip_m) = (Command(Motion::at_rest(q)), model.chain.position(&q));
        Self { command, tip_m, stop: Stop::at_rest(q), braked_cycles: 0 }
    }

    pub fn command(&self) -> &Command {
        &self.command
    }

    /// Where the command puts the tip.
    pub fn tip_m(&self) -> &Vector3 {
        &self.tip_m
    }

    /// Where braking from now on ends.
    pub fn rest(&self) -> &Joints {
        &self.stop.rest
    }

    pub fn is_at_rest(&self) -> bool {
        f64::from(self.braked_cycles) * PERIOD_S >= self.stop.duration_s()
    }

    /// Advances one cycle with `jerk` if that is safe, and returns true. Otherwise brakes.
    pub fn step(&mut self, model: &Model, jerk: &Joints) -> bool {
        let taken = self.try_step(model, jerk).is_some();
        if !taken {
            self.brake(model);
        }
        taken
    }

    /// Advances one cycle along the proved stop.
    pub fn brake(&mut self, model: &Model) {
        if !self.is_at_rest() {
            self.braked_cycles += 1;
            self.command = Command(self.stop.at(f64::from(self.braked_cycles) * PERIOD_S));
            self.tip_m = model.chain.position(&self.command.q);
        }
    }

    fn try_step(&mut self, model: &Model, jerk: &Joints) -> Option<()> {
        let require = |holds: bool| holds.then_some(());
        let within = |values: &Joints, limits: &Joints| {
            values.iter().zip(limits).all(|(value, limit)| value.abs() <= *limit)
        };
        let rates = &model.rates;
        let mut next = self.command.after(jerk, PERIOD_S);
        flush_dust(&mut next);
        let mean_velocity = (next.q - self.command.q) * (1.0 / PERIOD_S);
        require(within(jerk, &rates.jerk) && within(&mean_velocity, &rates.velocity))?;
        let stop = Stop::from(&next, rates);
        require(clearance::joints_hold(model, &self.command.q, &stop))?;
        let tip = model.chain.tip(&next.q, &next.dq);
        if let Some(envelope) = &model.envelope {
            let (keep_in, max_mps) =
                (envelope.keep_in.including(&self.tip_m), envelope.max_velocity_mps);
            require((tip.p_m - self.tip_m).norm() <= max_mps * PERIOD_S)?;
            require(clearance::tip_holds(model, &keep_in, max_mps, tip, &stop))?;
        }
        *self = Self { command: Command(next), tip_m: tip.p_m, stop, braked_cycles: 0 };
        Some(())
    }
}

/// A joint that settles exponentially would end in subnormal numbers, which are slow.
fn flush_dust(motion: &mut Motion) {
    for (v, a) in motion.dq.iter_mut().zip(motion.ddq.iter_mut()) {
        if v.abs() + a.abs() < 1e-18 {
            (*v, *a) = (0.0, 0.0);
        }
    }
}
