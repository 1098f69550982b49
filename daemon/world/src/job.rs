//! An admitted action, and what the world knows of the robot that it is for.

use crate::Allowance;
use crate::approvals::Pending;
use crate::output::SessionId;
use crate::params::Intent;
use crate::parking::Parking;
use awpd_control::Joints;
use awpd_control::chunk::Prepared;
use awpd_control::plan::Plan;
use awpd_proto::lifecycle::{Reason, State};
use awpd_proto::packed::Refusal;
use awpd_shm_layout::records::{RobotState, StreamTally};
use std::collections::VecDeque;

pub enum Stage {
    Pending(Pending),
    Queued,
    Accepted,
}

impl Stage {
    pub fn state(&self) -> State {
        match self {
            Self::Pending(_) => State::PendingApproval,
            Self::Queued => State::Queued,
            Self::Accepted => State::Accepted,
        }
    }
}

/// The way that an action will go, as far as that is known beforehand.
pub enum Course {
    /// A stream or a stop.
    Open,
    Path(Plan),
    Chunk {
        prepared: Prepared,
        start_ns: u64,
    },
}

/// An admitted action that has not ended. Its times are on the world's clock.
pub struct Job {
    pub id: String,
    pub intent: Intent,
    pub course: Course,
    pub stage: Stage,
    pub blends: bool,
    /// The zero of its session's clock.
    pub origin_ns: u64,
    pub deadline_ns: Option<u64>,
    pub basis_ns: Option<u64>,
    pub valid_until_ns: Option<u64>,
}

impl Job {
    pub fn is_clamped(&self) -> bool {
        matches!(
            &self.course,
            Course::Path(Plan { clamped: true, .. })
                | Course::Chunk { prepared: Prepared { clamped: true, .. }, .. }
        )
    }

    pub fn end(&self) -> Option<&Joints> {
        match &self.course {
            Course::Open => None,
            Course::Path(Plan { knots, .. })
            | Course::Chunk { prepared: Prepared { knots, .. }, .. } => knots.last(),
        }
    }

    pub fn is_impedance(&self) -> bool {
        matches!(self.intent, Intent::Stream { impedance: true, .. })
    }

    /// Whether it can set the arm's gripper too.
    pub fn may_grip(&self) -> bool {
        match &self.intent {
            Intent::Chunk { points, .. } => !points.grips.is_empty(),
            intent => matches!(intent, Intent::Stream { .. }),
        }
    }

    pub fn is_pending(&self) -> bool {
        matches!(self.stage, Stage::Pending(_))
    }
}

/// How an action will end once the robot rests.
pub struct Ending {
    /// `None` for a `stop`, which completes.
    pub reason: Option<Reason>,
    pub detail: Option<String>,
    pub since_ns: u64,
}

impl Ending {
    /// Where causes overlap, AWP names the strongest.
    pub fn strength(reason: Option<Reason>) -> u8 {
        match reason {
            None => 0,
            Some(Reason::CancelledByAgent) => 2,
            Some(Reason::SessionClosed) => 3,
            Some(Reason::WorldReset) => 4,
            Some(_) => 1,
        }
    }

    pub fn is_abort(&self) -> bool {
        Self::strength(self.reason) >= 2
    }
}

pub struct Running {
    pub job: Job,
    /// Names the action to the real-time thread.
    pub number: u64,
    pub ending: Option<Ending>,
    /// Setpoints refused before they reached the real-time thread, and the last of them.
    pub refused: u64,
    pub last_refusal: Option<Refusal>,
    /// The real-time thread's count of refusals at `last_refusal`.
    pub refused_at: u64,
    pub reported_ns: u64,
    pub reported_refusals: u64,
}

#[derive(Default)]
pub struct Robot {
    pub holder: Option<SessionId>,
    pub state: RobotState,
    pub epoch: u64,
    pub estop: bool,
    pub stops_asked: u64,
    pub stops_seen: u64,
    /// In lockstep, the last stop that it was told to finish on the spot.
    pub stops_settled: u64,
    /// When the stop that is under way began, and when the last one did.
    pub stopping_since_ns: Option<u64>,
    pub stopped_ns: u64,
    /// It is under torque control, until it has been stopped and has settled.
    pub compliant: bool,
    pub parking: Parking,
    /// Of actions.
    pub allowance: Allowance,
    pub running: Option<Running>,
    pub waiting: VecDeque<Job>,
}

impl Robot {
    pub fn new(stops: u64) -> Self {
        Self { stops_asked: stops, stops_seen: stops, stops_settled: stops, ..Self::default() }
    }

    pub fn bind(&mut self, holder: Option<SessionId>) {
        (self.holder, self.allowance, self.parking) =
            (holder, Allowance::default(), Parking::Disarmed);
    }

    pub fn note_stop(&mut self, now_ns: u64) {
        self.stopping_since_ns.get_or_insert(now_ns);
        self.stopped_ns = now_ns;
    }

    pub fn has_obeyed_stops(&self) -> bool {
        self.stops_seen == self.stops_asked
    }

    pub fn is_busy(&self) -> bool {
        self.running.is_some() || !self.waiting.is_empty()
    }

    /// Whether an action is running or has its place in the queue. One that awaits approval has none.
    pub fn has_turn_taken(&self) -> bool {
        self.running.is_some() || self.waiting.iter().any(|job| !job.is_pending())
    }

    pub fn is_resting(&self) -> bool {
        !self.has_turn_taken() && self.stopping_since_ns.is_none()
    }

    /// Whether it is in its safe state, and may be let go.
    pub fn is_quiet(&self) -> bool {
        self.is_resting() && !self.is_parking()
    }

    pub fn is_parking(&self) -> bool {
        matches!(self.parking, Parking::Wanted | Parking::Moving { .. })
    }

    /// Where the robot is expected to be once everything admitted has run.
    pub fn last_goal(&self) -> Joints {
        let jobs = self
            .running
            .iter()
            .map(|running| &running.job)
            .chain(self.waiting.iter().filter(|job| !job.is_pending()));
        jobs.rev().find_map(Job::end).copied().unwrap_or(self.state.rest_q.into())
    }

    /// What the real-time thread has counted for the running action.
    pub fn tally(&self) -> (f64, StreamTally) {
        let current =
            self.running.as_ref().is_some_and(|running| running.number == self.state.action);
        if current {
            (self.state.progress.clamp(0.0, 1.0), self.state.stream)
        } else {
            Default::default()
        }
    }
}
