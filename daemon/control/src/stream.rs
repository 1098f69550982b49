//! A stream of setpoints: their order and age, and the motion between them.

use crate::ik::{self, Linearised};
use crate::judge::Goal;
use crate::lanes::largest;
use crate::model::Model;
use crate::steer::{self, Wanted};
use crate::stop::Motion;
use crate::upsample::Upsampler;
use crate::{Joints, NS_PER_MS, PERIOD_NS};
use awpd_proto::frame::Header;
use awpd_proto::packed::Refusal;
use awpd_shm_layout::records::{Finding, Request, Verdict};

/// How far ahead of the world's clock an agent's estimate of it may be.
pub const CLOCK_TOLERANCE_NS: u64 = 50 * NS_PER_MS;

/// Refuses a frame that is not newer than `last_seq`, or whose stamp is not recent.
pub fn check_freshness(
    header: &Header,
    last_seq: Option<u64>,
    session_now_ns: u64,
    max_age_ns: u64,
) -> Result<(), Refusal> {
    let refuse = |verdict, seen, limit| Err((verdict, Finding::new(0, seen, limit)));
    let ms = |ns: u64| ns as f64 / NS_PER_MS as f64;
    let age_ns = session_now_ns.saturating_sub(header.ts_mono_ns);
    let lead_ns = header.ts_mono_ns.saturating_sub(session_now_ns);
    match last_seq {
        Some(last) if header.seq <= last => {
            refuse(Verdict::OutOfOrder, header.seq as f64, last as f64)
        }
        _ if age_ns > max_age_ns => refuse(Verdict::Stale, ms(age_ns), ms(max_age_ns)),
        _ if lead_ns > CLOCK_TOLERANCE_NS => {
            refuse(Verdict::FromFuture, ms(lead_ns), ms(CLOCK_TOLERANCE_NS))
        }
        _ => Ok(()),
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Stream {
    pub sync: bool,
    pub may_grip: bool,
    pub clock_origin_ns: u64,
    /// When the stream began or last took a setpoint.
    pub fed_ns: u64,
    goal: Option<Goal>,
    issued_ns: u64,
    upsampler: Upsampler,
}

impl Stream {
    pub fn new(now_ns: u64, request: &Request) -> Self {
        Self {
            sync: request.flags & Request::SYNC != 0,
            may_grip: request.flags & Request::GRIPPER != 0,
            clock_origin_ns: request.clock_origin_ns,
            fed_ns: now_ns,
            goal: None,
            issued_ns: 0,
            upsampler: Upsampler::default(),
        }
    }

    #[inline(never)] // So that a rehearsal runs the same copy of it.
    pub fn take(&mut self, model: &Model, now_ns: u64, issued_ns: u64, goal: Goal) {
        let elapsed_s = issued_ns.saturating_sub(self.issued_ns) as f64 * 1e-9;
        let step = match (&self.goal, &goal) {
            (Some(Goal::Position(old)), Goal::Position(new)) => new - old,
            (Some(Goal::Pose(old)), Goal::Pose(new)) => {
                crate::joints(ik::between(old, new).as_slice())
            }
            _ => Joints::zeros(),
        };
        // Jitter aside, a trend changes no faster than the robot could.
        let rates = &model.rates;
        let (speed, acceleration) = (largest(&rates.velocity), largest(&rates.acceleration));
        self.upsampler.update(&step, elapsed_s, |change, span_s| {
            largest(change) <= 0.3 * speed + acceleration * span_s
        });
        (self.fed_ns, self.issued_ns, self.goal) = (now_ns, issued_ns, Some(goal));
    }

    /// For a rehearsal: takes a setpoint that goes on as the last ones did.
    pub fn repeat_setpoint(&mut self, model: &Model) {
        if let Some(Goal::Position(q)) = self.goal {
            let goal = Goal::Position(q + self.upsampler.stride());
            self.take(model, self.fed_ns, self.issued_ns + PERIOD_NS, goal);
        }
    }

    /// The jerk for this cycle, or `None` to brake; and whether a limit holds the robot back.
    #[inline(never)] // As `take`.
    pub fn steer(&mut self, model: &Model, command: &Motion) -> (Option<Joints>, bool) {
        let steady = |velocity| Wanted { velocity, acceleration: Joints::zeros() };
        let wanted = match &self.goal {
            None => return (None, false),
            Some(Goal::Velocity(velocity)) => steady(*velocity),
            Some(Goal::Position(target)) => {
                let mut reference = self.upsampler.advance();
                reference.q += target;
                Wanted::pursuing(&model.rates, command, &reference)
            }
            Some(Goal::Twist(twist)) => {
                let ahead = command.q + command.dq * steer::LAG_S;
                let there = Linearised::at(model, &ahead);
                let velocity = there.solve_homeward(model, &ahead, twist);
                // At a singularity the joints would move the tip some other way than was asked.
                if !there.achieves(twist, &velocity) {
                    return (None, true);
                }
                steady(velocity)
            }
            Some(Goal::Pose(target)) => {
                let offset = self.upsampler.advance();
                let twist = |values: Joints| values.fixed_rows::<6>(0).into_owned();
                let (here, error) = Linearised::towards(model, &command.q, target);
                let reference = Motion {
                    q: command.q + here.solve(&(error + twist(offset.q))),
                    dq: here.solve_homeward(model, &command.q, &twist(offset.dq)),
                    ddq: here.solve(&twist(offset.ddq)),
                };
                Wanted::pursuing(&model.rates, command, &reference)
            }
        };
        wanted.restrained_jerk(model, command)
    }
}
