//! The ways in which an action ends: at once, or once its robot rests.

use crate::World;
use crate::actions::because;
use crate::control::{Call, parse};
use crate::job::{Ending, Running};
use crate::output::SessionId;
use awpd_proto::lifecycle::{Reason, State};
use awpd_proto::messages::{ActionRef, StatusNotes};
use awpd_proto::rpc::Error;
use serde_json::Value;

impl World {
    /// Ends the running action now, if there is one.
    pub(crate) fn finish(
        &mut self,
        index: usize,
        state: State,
        reason: Option<Reason>,
        detail: Option<String>,
    ) {
        let mut notes = StatusNotes { reason, ..self.running_notes(index) };
        let Some(running) = self.robots[index].running.take() else { return };
        notes.detail = [detail, notes.detail]
            .into_iter()
            .flatten()
            .reduce(|why, refusal| format!("{why}; {refusal}"));
        match state {
            State::Completed => notes.progress = notes.progress.and(Some(1.0)),
            State::Cancelled => notes.aborted_at_progress = Some(notes.progress.unwrap_or(0.0)),
            _ => {}
        }
        self.announce(index, &running.job.id, state, notes);
    }

    /// Sets how the running action ends, unless a stronger cause has. Returns the `cancelling`
    /// status to report, if the action has just entered that state.
    pub(crate) fn end_at_rest(
        &mut self,
        index: usize,
        reason: Option<Reason>,
        detail: Option<String>,
    ) -> Option<(String, StatusNotes)> {
        let notes = StatusNotes { reason, ..self.running_notes(index) };
        let Running { job, ending, .. } = self.robots[index].running.as_mut()?;
        if ending
            .as_ref()
            .is_some_and(|ending| Ending::strength(ending.reason) >= Ending::strength(reason))
        {
            return None;
        }
        let was_cancelling = ending.as_ref().is_some_and(Ending::is_abort);
        let since_ns = ending.as_ref().map_or(self.now_ns, |ending| ending.since_ns);
        let is_cancelling = ending.insert(Ending { reason, detail, since_ns }).is_abort();
        (is_cancelling && !was_cancelling).then(|| (job.id.clone(), notes))
    }

    /// The robot rests, or has taken too long to: ends the action that was waiting for that.
    pub(crate) fn finish_ending(&mut self, index: usize, rested: bool) {
        let Some(ending) =
            self.robots[index].running.as_mut().and_then(|running| running.ending.take())
        else {
            return;
        };
        let (state, reason) = match (rested, ending.is_abort(), ending.reason) {
            (true, true, reason) => (State::Cancelled, reason),
            (true, false, None) => (State::Completed, None),
            (false, true, _) => (State::Failed, Some(Reason::AbortFailed)),
            (_, false, reason) => (State::Failed, reason.or(Some(Reason::WorldError))),
        };
        let late = (!rested).then(|| "the robot did not report rest within max_abort_ms".into());
        self.finish(index, state, reason, late.or(ending.detail));
    }

    pub(crate) fn cancel_waiting(&mut self, robot: usize, reason: Reason) {
        while let Some(job) = self.robots[robot].waiting.pop_front() {
            self.announce(robot, &job.id, State::Cancelled, because(reason, None));
        }
    }

    /// Cancels everything; the running action goes through `cancelling`. The caller has the robot stopped.
    pub(crate) fn cancel_all(&mut self, robot: usize, reason: Reason) {
        self.cancel_waiting(robot, reason);
        if let Some((id, notes)) = self.end_at_rest(robot, Some(reason), None) {
            self.announce(robot, &id, State::Cancelling, notes);
        }
    }

    pub(crate) fn abort_all(&mut self, robot: usize, reason: Reason) {
        self.ask_stop(robot);
        self.cancel_all(robot, reason);
    }

    /// Fails the running action at once, and cancels those that wait: none may start after a fault.
    pub(crate) fn fail_all(&mut self, robot: usize, reason: Reason, detail: String) {
        let running = self.robots[robot].running.as_ref();
        let cancelling =
            running.and_then(|running| running.ending.as_ref()).is_some_and(Ending::is_abort);
        let failure =
            if cancelling && reason == Reason::Envelope { Reason::AbortFailed } else { reason };
        self.finish(robot, State::Failed, Some(failure), Some(detail));
        self.cancel_waiting(
            robot,
            if reason == Reason::EStop { Reason::EStop } else { Reason::SafeState },
        );
    }

    pub(crate) fn cancel(
        &mut self,
        call: &Call,
        id: SessionId,
        params: &Value,
    ) -> Result<(), Error> {
        let ActionRef { action_id } = parse(params)?;
        let mut change = None;
        for index in self.held_by(id) {
            let robot = &mut self.robots[index];
            if let Some(position) = robot.waiting.iter().position(|job| job.id == action_id) {
                robot.waiting.remove(position);
                change = Some((State::Cancelled, because(Reason::CancelledByAgent, None)));
            } else if robot.running.as_ref().is_some_and(|running| running.job.id == action_id)
                && let Some((_, notes)) =
                    self.end_at_rest(index, Some(Reason::CancelledByAgent), None)
            {
                self.ask_stop(index);
                change = Some((State::Cancelling, notes));
            }
        }
        if let (Some((state, notes)), Some(session)) = (change, self.sessions.get_mut(&id)) {
            session.record_status(self.now_ns, &action_id, state, notes);
        }
        self.pull_status(call, id, params)
    }
}
