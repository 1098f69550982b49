//! One robot's control cycle.
//!
//! Each cycle, the caller runs these in order:
//!
//! 1. [`Cycle::sense`] with what the driver read;
//! 2. [`Cycle::obey`] with the stop words and the e-stop;
//! 3. [`Cycle::handle_request`] and [`Cycle::handle_setpoint`] for whatever has arrived;
//! 4. [`Cycle::step`], and writes its command to the driver;
//! 5. [`Cycle::finish`], and takes the state and the facts.

mod checkpoint;
mod requests;
mod sensing;
mod setpoints;
mod stopping;

pub use checkpoint::Checkpoint;

use crate::Joints;
use crate::chunk::Player;
use crate::compliance::Compliance;
use crate::limiter::{Command, Limiter};
use crate::model::Model;
use crate::monitor::{Monitor, Sample, Sensing};
use crate::path::Follower;
use crate::steer::{self, Advance, Stall};
use crate::stream::Stream;
use arrayvec::ArrayVec;
use awpd_shm_layout::records::{
    Asked, Fact, FactKind, Finding, Phase, RobotState, SetpointKind, StopCause, Verdict,
};
use serde::{Deserialize, Serialize};
use stopping::Settling;

/// What a driver has to report in one cycle.
#[derive(Clone, Copy, Debug)]
#[expect(clippy::large_enum_variant, reason = "the real-time thread cannot box it")]
pub enum Reading {
    /// No new sample: the robot is starting up, or its bus is slower than the loop.
    Nothing,
    Sample(Sample),
    /// The robot has stopped itself and takes no commands, for the driver's own reason.
    Fault(u32),
}

/// The standing orders from outside the cycle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Signals {
    pub estop: bool,
    /// A condition under which nothing may move, or [`StopCause::None`].
    #[serde(with = "crate::tape::plain")]
    pub inhibit: StopCause,
    /// The gateway's stop word.
    pub stops: u64,
    /// The session that has bound the robot, or 0.
    pub holder: u64,
    pub holder_heard_ns: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Watchdogs {
    pub session_ns: u64,
    pub stream_ns: u64,
}

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "the real-time thread cannot box it")]
enum Task {
    /// Brake if moving, and hold.
    Rest,
    /// Brake, then ask the gateway for a path from where the robot rests.
    AwaitPath {
        asked: bool,
    },
    Path,
    Servo(Stream),
    Chunk,
    /// A gripper on its way to the position that its arm's action gave.
    Grip(Joints, Stall),
}

#[derive(Clone)]
pub struct Cycle {
    robot: u32,
    model: Model,
    sensing: Sensing,
    watchdogs: Watchdogs,
    state: RobotState,
    /// `None` until the driver gives a state to start from, and after a fault.
    limiter: Option<Limiter>,
    /// `None` from a breach until the robot has settled.
    monitor: Option<Monitor>,
    follower: Follower,
    player: Player,
    /// From the start of an impedance stream until the arm has settled after it.
    compliance: Option<Compliance>,
    grip: Option<f64>,
    task: Task,
    settling: Settling,
    epoch: u64,
    signals: Signals,
    /// When the session watchdog was last fed; `None` while it is not running.
    heard_ns: Option<u64>,
    /// The channel and `seq` of the holder's last good setpoint.
    last_setpoint: Option<(u16, u64)>,
    /// A setpoint was taken in this cycle; its verdict is final after the step.
    unsettled_verdict: bool,
    last_cycle_ns: Option<u64>,
    facts: ArrayVec<Fact, 32>,
}

impl Cycle {
    /// `signals` are those in force at the start; only a change in them is an event.
    pub fn new(
        robot: usize,
        model: Model,
        sensing: Sensing,
        watchdogs: Watchdogs,
        signals: Signals,
    ) -> Self {
        Self {
            robot: robot as u32,
            model,
            sensing,
            watchdogs,
            state: RobotState {
                estop: signals.estop.into(),
                force_n: f64::NAN,
                ..RobotState::default()
            },
            limiter: None,
            monitor: None,
            follower: Follower::default(),
            player: Player::default(),
            compliance: None,
            grip: None,
            task: Task::Rest,
            settling: Settling::default(),
            epoch: 0,
            signals,
            heard_ns: None,
            last_setpoint: None,
            unsettled_verdict: false,
            last_cycle_ns: None,
            facts: ArrayVec::new(),
        }
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    pub fn state(&self) -> &RobotState {
        &self.state
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn signals(&self) -> &Signals {
        &self.signals
    }

    /// The last one. `None` while the robot takes no commands.
    pub fn command(&self) -> Option<&Command> {
        self.limiter.as_ref().map(Limiter::command)
    }

    /// How far open a gripper is measured to be.
    pub fn opening(&self) -> Option<f64> {
        self.model.opening(&self.state)
    }

    /// Whether a stream is running that asked for the reply window.
    pub fn wants_reply(&self) -> bool {
        matches!(&self.task, Task::Servo(stream) if stream.sync)
    }

    /// Passes the wanted motion through the limiter. `None` while the robot takes no commands.
    pub fn step(&mut self, now_ns: u64) -> Option<&Command> {
        self.check_watchdogs(now_ns);
        let (model, limiter) = (&self.model, self.limiter.as_mut()?);
        let mut limited = false;
        let advance = match &mut self.task {
            Task::Rest | Task::AwaitPath { .. } => Advance::Steer(None),
            Task::Path => self.follower.advance(model, limiter.command()),
            Task::Grip(target, stall) => steer::approach(model, limiter.command(), target, stall),
            Task::Chunk => {
                let advance = self.player.advance(model, limiter.command(), now_ns);
                self.grip = self.player.grip(now_ns);
                advance
            }
            Task::Servo(stream) => {
                let jerk;
                (jerk, limited) = stream.steer(model, limiter.command());
                Advance::Steer(jerk)
            }
        };
        match &advance {
            Advance::Steer(Some(jerk)) => {
                let taken = limiter.step(model, jerk);
                limited |= !taken;
                if !taken && matches!(self.task, Task::Path) {
                    self.follower.fall_back_to(limiter.command());
                }
            }
            _ => limiter.brake(model),
        }
        let torque_nm = self.compliance.as_mut().zip(model.torque_limits.as_ref()).map(
            |(compliance, limits)| {
                compliance.step(
                    limits,
                    limiter.command(),
                    &self.state.q.into(),
                    &self.state.dq.into(),
                )
            },
        );
        limiter.set_torque(torque_nm);
        if model.jaw.is_some() {
            let goal = match &self.task {
                Task::Grip(target, _) => Some(target[0]),
                Task::Path => Some(self.follower.curve.end()[0]),
                _ => None,
            };
            limiter.set_jaw_goal(model, goal);
        }

        if limited && self.unsettled_verdict && !self.state.stream.verdict.is_refusal() {
            self.state.stream.verdict = Verdict::Limited;
        }
        match (advance, &self.task) {
            (Advance::Steer(_), _) => {}
            (_, Task::Grip(..)) => self.task = Task::Rest,
            (Advance::Arrived, _) => {
                (self.task, self.settling.arriving, self.state.progress) = (Task::Rest, true, 1.0)
            }
            (Advance::Blocked, _) => self.stop(now_ns, StopCause::PathBlocked, Finding::default()),
        }
        self.command()
    }

    /// Runs a stream's arithmetic on copies, and changes nothing. After a sleep the processor has
    /// forgotten much of that code, and the command would wait for it.
    pub fn rehearse(&self) {
        if let (Task::Servo(stream), Some(limiter)) = (&self.task, &self.limiter) {
            self.rehearse_sensing(limiter);
            let (mut stream, mut limiter) = (*stream, limiter.clone());
            stream.repeat_setpoint(&self.model);
            let (jerk, _) = stream.steer(&self.model, limiter.command());
            std::hint::black_box(jerk.map(|jerk| limiter.step(&self.model, &jerk)));
        }
    }

    /// The bookkeeping that need not delay the command.
    pub fn finish(&mut self) {
        self.tally_verdict();
        self.settle();
        self.describe();
    }

    /// Brings the state in line with the task and the limiter.
    fn describe(&mut self) {
        self.note_asked();
        if let Some(limiter) = &self.limiter {
            self.state.commanded_q = limiter.command().q.into();
            self.state.rest_q = (*limiter.rest()).into();
        }
        self.state.phase = match (&self.limiter, &self.task) {
            (None, _) => Phase::Offline,
            (_, Task::Servo(_)) => Phase::Servo,
            (_, Task::Path) => {
                self.state.progress = self.follower.progress();
                Phase::Moving
            }
            (_, Task::AwaitPath { .. } | Task::Grip(..)) => Phase::Moving,
            (_, Task::Chunk) => {
                self.state.progress = self.player.progress(self.last_cycle_ns.unwrap_or(0));
                Phase::Moving
            }
            _ if self.settling.arriving => Phase::Moving,
            _ if self.settling.stopping => Phase::Stopping,
            _ => Phase::Idle,
        };
    }

    /// A stream's setpoints note themselves.
    fn note_asked(&mut self) {
        let (asked, now_ns) = (&mut self.state.asked, self.last_cycle_ns.unwrap_or(0));
        match self.task {
            Task::Servo(_) => {}
            Task::Rest | Task::Grip(..) => *asked = Asked::default(),
            Task::Path | Task::AwaitPath { .. } => {
                asked.set(SetpointKind::Position, self.follower.curve.end().into(), None)
            }
            Task::Chunk => {
                if let Some(q) = self.player.point(now_ns) {
                    asked.set(SetpointKind::Position, q.into(), self.player.grip(now_ns));
                }
            }
        }
    }

    /// Hands the facts to `record`, oldest first. Those that it has no room for are kept.
    pub fn drain_facts(&mut self, mut record: impl FnMut(&Fact) -> bool) {
        let recorded = self.facts.iter().take_while(|fact| record(fact)).count();
        self.facts.drain(..recorded);
    }

    fn report(&mut self, kind: FactKind, cause: StopCause, finding: Finding) {
        // Only with the journal full to its last byte. The newest fact carries the state.
        if self.facts.is_full() {
            self.facts.pop_at(0);
        }
        let _ = self.facts.try_push(Fact {
            kind,
            cause,
            robot: self.robot,
            estop: self.signals.estop.into(),
            epoch: self.epoch,
            stops_seen: self.signals.stops,
            action: self.state.action,
            finding,
        });
    }

    fn note(&mut self, kind: FactKind) {
        self.report(kind, StopCause::None, Finding::default());
    }
}
