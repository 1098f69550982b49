//! The one limiter, through which every command leaves.
//!
//! Its invariant: from the state that it outputs, a jerk-limited stop exists that keeps every joint
//! limit, and keeps every guarded point inside the envelope. A wanted step is taken only if such a stop is proved
//! for it. Otherwise the limiter follows the last stop that it proved. Where the robot is already
//! outside a limit, the limit is stretched to where the robot is, so the violation never grows.

use crate::lanes::{Lanes, NARROW, resized, within};
use crate::model::{MAX_GUARDS, Model};
use crate::stop::{Motion, Stop};
use crate::{Joints, PERIOD_S, Vector3, clearance};
use serde::{Deserialize, Serialize};

/// A motion that has passed the limiter. Drivers take nothing else.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Command {
    motion: Motion,
    torque_nm: Option<Joints>,
    jaw_goal: f64,
}

impl Command {
    /// If there is one, the drives apply this on top of their own gravity compensation, and do not
    /// follow the motion.
    pub fn torque_nm(&self) -> Option<&Joints> {
        self.torque_nm.as_ref()
    }

    /// Where a gripper's motion is going to end, for one that follows no stream.
    pub fn jaw_goal(&self) -> f64 {
        self.jaw_goal
    }
}

impl std::ops::Deref for Command {
    type Target = Motion;

    fn deref(&self) -> &Motion {
        &self.motion
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Limiter {
    command: Command,
    /// Where the command puts each guarded point.
    points_m: [Vector3; MAX_GUARDS],
    stop: Stop,
    braked_cycles: u32,
}

impl Limiter {
    pub fn at_rest(model: &Model, q: Joints) -> Self {
        let command = Command { motion: Motion::at_rest(q), torque_nm: None, jaw_goal: q[0] };
        let mut limiter = Self {
            command,
            points_m: Default::default(),
            stop: Stop::at_rest(q),
            braked_cycles: 0,
        };
        limiter.locate_points(model);
        limiter
    }

    fn locate_points(&mut self, model: &Model) {
        for (point_m, guard) in self.points_m.iter_mut().zip(&model.guards) {
            *point_m = guard.chain.position(&self.command.q);
        }
    }

    pub fn command(&self) -> &Command {
        &self.command
    }

    pub(crate) fn set_torque(&mut self, torque_nm: Option<Joints>) {
        self.command.torque_nm = torque_nm;
    }

    /// With no `goal`, it is where braking ends.
    pub(crate) fn set_jaw_goal(&mut self, model: &Model, goal: Option<f64>) {
        let (min, max) = model.joints[0].range_from(self.command.q[0]);
        self.command.jaw_goal = goal.map_or(self.stop.rest[0], |goal| goal.max(min).min(max));
    }

    /// Where the command puts the tip.
    pub fn tip_m(&self) -> &Vector3 {
        &self.points_m[0]
    }

    /// Where braking from now on ends.
    pub fn rest(&self) -> &Joints {
        &self.stop.rest
    }

    pub fn is_at_rest(&self) -> bool {
        f64::from(self.braked_cycles) * PERIOD_S >= self.stop.duration_s()
    }

    /// Advances one cycle with `jerk` if that is safe, and returns true. Otherwise brakes.
    #[inline(never)] // So that a rehearsal runs the same copy of it.
    pub fn step(&mut self, model: &Model, jerk: &Joints) -> bool {
        let taken = match model.joints.len() {
            ..=NARROW => self.try_step::<NARROW>(model, &resized(jerk)).is_some(),
            _ => self.try_step(model, jerk).is_some(),
        };
        if !taken {
            self.brake(model);
        }
        taken
    }

    /// Advances one cycle along the proved stop.
    pub fn brake(&mut self, model: &Model) {
        if !self.is_at_rest() {
            self.braked_cycles += 1;
            self.command.motion = self.stop.at(f64::from(self.braked_cycles) * PERIOD_S);
            self.locate_points(model);
        }
    }

    fn try_step<const N: usize>(&mut self, model: &Model, jerk: &Lanes<N>) -> Option<()> {
        let require = |holds: bool| holds.then_some(());
        let (rates, now) = (&model.rates.resized(), self.command.resized());
        let mut next = now.after(jerk, PERIOD_S);
        flush_dust(&mut next);
        let mean_velocity = (next.q - now.q) * (1.0 / PERIOD_S);
        require(within(jerk, &rates.jerk) && within(&mean_velocity, &rates.velocity))?;
        let stop = Stop::from(&next, rates);
        require(clearance::joints_hold(&model.joints, rates, &now.q, &stop))?;
        let mut points_m = self.points_m;
        for (point_m, guard) in points_m.iter_mut().zip(&model.guards) {
            let tip = guard.chain.tip(&next.q, &next.dq);
            if let Some(envelope) = &model.envelope {
                require((tip.p_m - *point_m).norm() <= envelope.max_velocity_mps * PERIOD_S)?;
                require(clearance::point_holds(guard, &envelope.including(point_m), tip, &stop))?;
            }
            *point_m = tip.p_m;
        }
        (self.command.motion, self.points_m, self.braked_cycles) = (next.resized(), points_m, 0);
        self.stop.copy_from(&stop);
        Some(())
    }
}

/// A joint that settles exponentially would end in subnormal numbers, which are slow.
fn flush_dust<const N: usize>(motion: &mut Motion<N>) {
    for (v, a) in motion.dq.as_mut_slice().iter_mut().zip(motion.ddq.as_mut_slice()) {
        (*v, *a) = if v.abs() + a.abs() < 1e-18 { (0.0, 0.0) } else { (*v, *a) };
    }
}
