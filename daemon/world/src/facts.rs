//! Turns the real-time thread's facts into statuses and events.

use crate::World;
use crate::job::Running;
use crate::parking::Parking;
use awpd_control::explain;
use awpd_proto::lifecycle::{Reason, State};
use awpd_shm_layout::records::{Fact, FactKind, Finding, StopCause};
use serde_json::{Value, json};

impl World {
    /// Takes the journal's facts in their order.
    pub fn handle_fact(&mut self, now_ns: u64, fact: &Fact) {
        self.set_time(now_ns);
        let index = fact.robot as usize;
        let Some(robot) = self.robots.get_mut(index) else { return };
        (robot.epoch, robot.stops_seen) = (fact.epoch, fact.stops_seen);
        let runs_on = |running: &Running| running.number == fact.action && running.ending.is_none();
        let (is_current, has_obeyed) =
            (robot.running.as_ref().is_some_and(runs_on), robot.has_obeyed_stops());
        let is_parking =
            matches!(robot.parking, Parking::Moving { number, .. } if number == fact.action);
        let estop = fact.estop != 0;
        if std::mem::replace(&mut robot.estop, estop) != estop {
            self.tell_watchers(
                index,
                if estop { "e_stop_engaged" } else { "e_stop_released" },
                json!({}),
            );
        }
        match fact.kind {
            FactKind::Stopping => self.take_stop(index, fact.cause, &fact.finding),
            FactKind::Rested if has_obeyed => {
                let robot = &mut self.robots[index];
                robot.stopping_since_ns = None;
                // A stream that is running on was started after this stop.
                robot.compliant &=
                    robot.running.as_ref().is_some_and(|running| running.ending.is_none());
                self.finish_ending(index, true);
            }
            FactKind::Arrived if is_current => self.finish(index, State::Completed, None, None),
            FactKind::NeedsPath if is_current => self.replan(index),
            FactKind::Arrived if is_parking => self.robots[index].parking = Parking::Disarmed,
            FactKind::NeedsPath if is_parking => self.robots[index].parking = Parking::Wanted,
            FactKind::ResetDone => self.take_reset_answer(true),
            FactKind::ResetRefused => self.take_reset_answer(false),
            _ => {}
        }
        self.advance();
    }

    fn take_stop(&mut self, index: usize, cause: StopCause, finding: &Finding) {
        let robot = &mut self.robots[index];
        if cause != StopCause::Requested || robot.stopping_since_ns.is_none() {
            robot.note_stop(self.now_ns);
        }
        robot.parking = match (cause, robot.parking) {
            (StopCause::Requested | StopCause::AgentWord, Parking::Moving { .. }) => Parking::Armed,
            (
                StopCause::Requested
                | StopCause::AgentWord
                | StopCause::StreamWatchdog
                | StopCause::SessionWatchdog,
                parking,
            ) => parking,
            _ => Parking::Disarmed,
        };
        let why = explain::stop(self.catalog.model(index), cause, finding);
        let detail = json!({"cause": format!("{cause:?}"), "message": why});
        match cause {
            // The world has dealt with the actions already.
            StopCause::Requested => {}
            StopCause::AgentWord => self.cancel_all(index, Reason::CancelledByAgent),
            StopCause::StreamWatchdog => {
                self.cancel_waiting(index, Reason::SafeState);
                self.end_at_rest(index, Some(Reason::Watchdog), Some(why));
            }
            StopCause::SessionWatchdog => {
                self.fail_all(index, Reason::ConnectionLost, why);
                self.enter_safe_state(index);
                self.want_parking(index);
            }
            StopCause::EStop => self.fail_all(index, Reason::EStop, why),
            StopCause::OutsideBox
            | StopCause::TipSpeed
            | StopCause::JointRange
            | StopCause::JointSpeed
            | StopCause::TrackingError
            | StopCause::Force
            | StopCause::PathBlocked => {
                self.fail_all(index, Reason::Envelope, why);
                self.tell_watchers(index, "envelope_violation", detail);
            }
            StopCause::None
            | StopCause::GatewayLost
            | StopCause::Shutdown
            | StopCause::BadSample
            | StopCause::DriverFault
            | StopCause::DriverSilent
            | StopCause::LoopStalled
            | StopCause::JournalFull
            | StopCause::BadRequest => {
                self.fail_all(index, Reason::WorldError, why);
                self.tell_watchers(index, "x-awpd.stopped", detail);
            }
        }
    }

    /// The robot was still moving when its path came, and has now stopped somewhere else.
    fn replan(&mut self, index: usize) {
        let robot = &self.robots[index];
        let Some(running) = &robot.running else { return };
        match (
            self.course(index, &robot.state.rest_q.into(), &running.job),
            &mut self.robots[index].running,
        ) {
            (Ok(course), Some(running)) => {
                running.job.course = course;
                self.send_request(index);
            }
            (outcome, _) => {
                self.ask_stop(index);
                self.fail_all(
                    index,
                    Reason::Envelope,
                    outcome.err().map(|why| why.0).unwrap_or_default(),
                );
            }
        }
    }

    /// With only the gateway's own frames backed up, the real-time thread would not notice.
    pub(crate) fn stop_for_audit(&mut self) {
        for index in 0..self.robots.len() {
            self.ask_stop(index);
            self.take_stop(index, StopCause::JournalFull, &Finding::default());
        }
    }

    fn enter_safe_state(&mut self, index: usize) {
        let detail = json!({"embodiment": self.catalog.embodiment(index).id, "behavior": self.catalog.settings.safe_state});
        for session in self.sessions.values_mut() {
            if session.sees(index) && session.safe_states.insert(index) {
                session.announce_event(&mut self.out, self.now_ns, "safe_state_entered", &detail);
            }
        }
    }

    /// Sends an event about a robot to its holder and to every observer.
    pub(crate) fn tell_watchers(&mut self, index: usize, event: &str, mut detail: Value) {
        detail["embodiment"] = self.catalog.embodiment(index).id.as_str().into();
        for session in self.sessions.values_mut().filter(|session| session.sees(index)) {
            session.announce_event(&mut self.out, self.now_ns, event, &detail);
        }
    }
}
