//! The actions of one robot, while they wait and run.
//!
//! An action is `executing` from the moment it is handed to the real-time thread. Should that
//! thread stop the robot first, the stop's fact ends the action, so no state lies in between.

use crate::control::{Call, parse};
use crate::job::{Course, Job, Running, Stage};
use crate::output::{Order, SessionId};
use crate::params::Intent;
use crate::parking::Parking;
use crate::{NS_PER_MS, World};
use awpd_control::explain;
use awpd_control::plan::knot_bytes;
use awpd_proto::lifecycle::{Reason, State};
use awpd_proto::messages::{ActionRef, StatusNotes, StreamStatus};
use awpd_proto::packed::Refusal;
use awpd_proto::rpc::{Code, Error};
use awpd_shm_layout::records::{Request, RequestKind};
use serde_json::{Value, json};

const PROGRESS_INTERVAL_NS: u64 = 200 * NS_PER_MS;
/// A stream with nothing new to report is still heard of this often.
const STREAM_STATUS_INTERVAL_NS: u64 = 800 * NS_PER_MS;

impl World {
    pub(crate) fn ask_stop(&mut self, index: usize) {
        let robot = &mut self.robots[index];
        robot.stops_asked = robot.stops_asked.wrapping_add(1);
        robot.note_stop(self.now_ns);
        self.out.order(index, Order::StopWord(robot.stops_asked));
    }

    pub(crate) fn announce(
        &mut self,
        robot: usize,
        action_id: &str,
        state: State,
        notes: StatusNotes,
    ) {
        if let Some(session) = self.robots[robot].holder.and_then(|id| self.sessions.get_mut(&id)) {
            session.announce_status(&mut self.out, self.now_ns, action_id, state, notes);
        }
    }

    /// Starts the first waiting action, if its turn has come.
    pub(crate) fn dispatch(&mut self, index: usize) {
        while let Some(place) = self.next_in_turn(index) {
            // Drives change between position and torque at rest, so the next action waits for that.
            let robot = &self.robots[index];
            if robot.compliant || robot.running.is_some() && robot.waiting[place].is_impedance() {
                self.finish(index, State::Preempted, None, None);
                return self.ask_stop(index);
            }
            let Some(mut job) = self.robots[index].waiting.remove(place) else { return };
            if matches!(job.stage, Stage::Queued) {
                if let Err((reason, detail)) = self.recheck(index, &mut job) {
                    self.announce(index, &job.id, State::Rejected, because(reason, Some(detail)));
                    continue;
                }
                self.announce(index, &job.id, State::Accepted, StatusNotes::default());
            }
            let notes = StatusNotes { blended: job.blends, ..self.running_notes(index) };
            if let Some(replaced) = self.robots[index].running.take() {
                self.announce(index, &replaced.job.id, State::Preempted, notes);
            }
            self.start(index, job);
        }
    }

    fn next_in_turn(&self, index: usize) -> Option<usize> {
        let robot = &self.robots[index];
        let place = robot.waiting.iter().position(|job| !job.is_pending())?;
        let replaces = matches!(robot.waiting[place].stage, Stage::Accepted);
        let is_free =
            robot.running.as_ref().is_none_or(|running| running.ending.is_none() && replaces);
        let awaits_rest = (robot.compliant || robot.waiting[place].is_impedance())
            && robot.running.is_none()
            && robot.stopping_since_ns.is_some();
        // Until the last stop is answered, the epoch to stamp a request with is not known.
        let is_staged = self.is_lockstep() && !self.ticker.is_dispatching;
        (is_free && !awaits_rest && !is_staged && robot.has_obeyed_stops() && self.reset.is_none())
            .then_some(place)
    }

    /// The checks of admission that time can undo.
    pub(crate) fn recheck(&self, robot: usize, job: &mut Job) -> Result<(), (Reason, String)> {
        self.check_fresh(job).map_err(|why| (Reason::StaleIntent, why))?;
        job.course = self
            .course(robot, &self.robots[robot].state.rest_q.into(), job)
            .map_err(|why| (Reason::Envelope, why.0))?;
        Ok(())
    }

    fn start(&mut self, index: usize, job: Job) {
        let detail = json!({"embodiment": self.catalog.embodiment(index).id});
        for session in self.sessions.values_mut() {
            if session.safe_states.remove(&index) {
                session.announce_event(&mut self.out, self.now_ns, "safe_state_exited", &detail);
            }
        }
        let (id, stops, number) =
            (job.id.clone(), matches!(job.intent, Intent::Stop), self.number());
        self.robots[index].compliant = job.is_impedance();
        self.robots[index].parking = Parking::Armed;
        self.robots[index].running = Some(Running {
            job,
            number,
            ending: None,
            refused: 0,
            last_refusal: None,
            refused_at: 0,
            reported_ns: self.now_ns,
            reported_refusals: 0,
        });
        // The request goes first, so that it is there before any setpoint that the status prompts.
        if stops {
            self.end_at_rest(index, None, None);
            self.ask_stop(index);
        } else {
            self.send_request(index);
        }
        self.announce(index, &id, State::Executing, self.running_notes(index));
    }

    pub(crate) fn send_request(&mut self, index: usize) {
        let robot = &self.robots[index];
        let (Some(Running { job, number, .. }), Some(session)) =
            (&robot.running, robot.holder.and_then(|id| self.sessions.get(&id)))
        else {
            return;
        };
        let flag = |flag: u64, set: bool| if set { flag } else { 0 };
        let mut request = Request {
            robot: index as u32,
            epoch: robot.epoch,
            action: *number,
            clock_origin_ns: session.origin_ns,
            flags: flag(Request::BLEND, job.blends),
            ..Request::default()
        };
        let model = self.catalog.model(index);
        let knots = match (&job.course, &job.intent) {
            (Course::Path(plan), _) => {
                request.progress_limits = plan.progress_limits;
                knot_bytes(model, &plan.knots, &[])
            }
            (Course::Chunk { prepared, start_ns }, _) => {
                (request.kind, request.start_ns) = (RequestKind::Chunk, *start_ns);
                request.duration_ns = (prepared.duration_s * 1e9).round() as u64;
                request.flags |= flag(Request::GRIPPER, !prepared.grips.is_empty());
                knot_bytes(model, &prepared.knots, &prepared.grips)
            }
            (Course::Open, &Intent::Stream { sync, impedance }) => {
                request.kind = if impedance { RequestKind::Impedance } else { RequestKind::Servo };
                let gripper = self.catalog.embodiment(index).gripper;
                let holds_gripper =
                    gripper.is_some_and(|it| self.robots[it].holder == robot.holder);
                request.flags |= flag(Request::SYNC, sync)
                    | flag(
                        Request::GRIPPER,
                        holds_gripper && session.may_grip(&self.catalog, index),
                    );
                Vec::new()
            }
            (Course::Open, _) => return,
        };
        self.out.order(index, Order::Request(request, knots));
    }

    /// The running action's progress, or the counts of its stream and why a setpoint was refused.
    pub(crate) fn running_notes(&self, index: usize) -> StatusNotes {
        let robot = &self.robots[index];
        let (Some(running), (progress, tally)) = (&robot.running, robot.tally()) else {
            return StatusNotes::default();
        };
        let mut notes = StatusNotes { clamped: running.job.is_clamped(), ..StatusNotes::default() };
        match running.job.intent {
            Intent::Move { .. } | Intent::Park | Intent::Chunk { .. } => {
                notes.progress = Some(progress)
            }
            Intent::Stop => {}
            Intent::Stream { .. } => {
                notes.stream = Some(StreamStatus {
                    frames_applied: tally.applied,
                    last_seq: tally.applied_seq,
                    clamped_count: tally.clamped,
                    refused_count: tally.refused + running.refused,
                });
                let judged = tally
                    .last_refusal
                    .is_refusal()
                    .then_some((tally.last_refusal, tally.refusal_finding));
                let own = running.last_refusal.filter(|_| running.refused_at >= tally.refused);
                notes.detail = own.or(judged).map(|(verdict, finding)| {
                    let why = explain::refusal(self.catalog.model(index), verdict, &finding);
                    format!("last refused setpoint: {why}")
                });
            }
        }
        notes
    }

    /// Counts a setpoint that the world itself refused.
    pub(crate) fn refuse_setpoint(&mut self, index: usize, refusal: Refusal) {
        let judged = self.robots[index].tally().1.refused;
        if let Some(running) = &mut self.robots[index].running {
            (running.last_refusal, running.refused_at) = (Some(refusal), judged);
            running.refused += 1;
        }
    }

    pub(crate) fn pull_status(
        &mut self,
        call: &Call,
        id: SessionId,
        params: &Value,
    ) -> Result<(), Error> {
        let ActionRef { action_id } = parse(params)?;
        let action = self.sessions[&id].actions.get(&action_id);
        let action = action.ok_or_else(|| {
            Code::ActionUnknown.because("this session has no action with that id")
        })?;
        self.reply(call, &action.status.clone());
        Ok(())
    }

    pub(crate) fn run_action_timers(&mut self, index: usize) {
        let now_ns = self.now_ns;
        let passed = |time_ns: Option<u64>| time_ns.is_some_and(|time_ns| now_ns > time_ns);
        let expiry = |job: &Job| match &job.stage {
            _ if passed(job.deadline_ns) => Some(Reason::DeadlineExceeded),
            Stage::Pending(pending) => {
                passed(Some(pending.expires_ns)).then_some(Reason::ApprovalTimeout)
            }
            _ => passed(job.valid_until_ns).then_some(Reason::StaleIntent),
        };
        while let Some((place, reason)) = self.robots[index]
            .waiting
            .iter()
            .enumerate()
            .find_map(|(place, job)| Some((place, expiry(job)?)))
            && let Some(job) = self.robots[index].waiting.remove(place)
        {
            self.announce(index, &job.id, State::Rejected, because(reason, None));
        }
        let abort_ns = self.catalog.max_abort_ms(index) * NS_PER_MS;
        let robot = &mut self.robots[index];
        robot.stopping_since_ns.take_if(|since_ns| now_ns - *since_ns > abort_ns);
        let refusals = robot.tally().1.refused;
        let Some(running) = &mut robot.running else { return };
        if let Some(ending) = &running.ending {
            if now_ns - ending.since_ns > abort_ns {
                self.finish_ending(index, false);
                self.cancel_waiting(index, Reason::SafeState);
            }
        } else if passed(running.job.deadline_ns) {
            let detail = "it ran past deadline_ms or max_duration_ms".into();
            self.end_at_rest(index, Some(Reason::DeadlineExceeded), Some(detail));
            self.ask_stop(index);
        } else {
            let refusals = refusals + running.refused;
            let has_news = running.job.end().is_some() || refusals != running.reported_refusals;
            let interval_ns =
                if has_news { PROGRESS_INTERVAL_NS } else { STREAM_STATUS_INTERVAL_NS };
            // In lockstep, this runs once for each advance.
            if now_ns - running.reported_ns >= interval_ns
                || self.catalog.settings.lockstep.is_some()
            {
                (running.reported_ns, running.reported_refusals) = (now_ns, refusals);
                let id = running.job.id.clone();
                self.announce(index, &id, State::Executing, self.running_notes(index));
            }
        }
    }
}

pub fn because(reason: Reason, detail: Option<String>) -> StatusNotes {
    StatusNotes { reason: Some(reason), detail, ..StatusNotes::default() }
}
