//! A session's life after it has opened: suspend, resume and close.

use crate::audit::{Body, Direction};
use crate::control::{Call, parse};
use crate::credentials::GRACE_NS;
use crate::output::SessionId;
use crate::outside::Outside;
use crate::session::{Closing, Session};
use crate::{AuditHealth, NS_PER_MS, World};
use awpd_proto::close;
use awpd_proto::lifecycle::Reason;
use awpd_proto::messages::{Ping, Resume};
use awpd_proto::rpc::{self, Code, Error};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;

impl World {
    pub(crate) fn check_free_connection(&self, call: &Call) -> Result<(), Error> {
        self.agent(call)?;
        match self.connections[&call.connection].session.and_then(|id| self.sessions.get(&id)) {
            None => Ok(()),
            Some(Session { closing: Some(_), .. }) => {
                Err(Code::SessionExpired.because("the session is closing"))
            }
            Some(_) => {
                Err(Code::SessionExists
                    .because("one session a connection; close it or connect again"))
            }
        }
    }

    pub(crate) fn session_with_token(&self, token: &str) -> Option<&Session> {
        self.sessions
            .values()
            .find(|session| session.token.as_bytes().ct_eq(token.as_bytes()).into())
    }

    pub(crate) fn resume(&mut self, call: &Call, params: &Value) -> Result<(), Error> {
        self.check_free_connection(call)?;
        let Resume { session_token, last_status_seq } = parse(params)?;
        let credential = &self.connections[&call.connection].credential;
        let session = self
            .session_with_token(&session_token)
            .filter(|session| session.credential == *credential)
            .ok_or_else(|| {
                Code::SessionUnknown.because("this world holds no such session; open a new one")
            })?;
        if session.closing.is_some() {
            return Err(Code::SessionExpired.because("the session is closing; open a new one"));
        }
        if session.statuses_after(last_status_seq).is_none() {
            let detail = format!(
                "the statuses after {last_status_seq} are not kept; the last is {}",
                session.status_seq
            );
            return Err(Code::Malformed.because(detail));
        }
        let id = session.id;
        if let Some(old) = session.connection {
            self.hang_up(old, close::NORMAL, "connection_replaced");
            self.suspend(id, "connection_replaced");
        }
        self.adopt(call, id);
        let session = &self.sessions[&id];
        let mut ready = self.ready(session);
        ready["replay_to_status_seq"] = session.status_seq.into();
        ready["safe_state"] = (!session.safe_states.is_empty()).into();
        self.reply(call, &ready);
        let Some(session) = self.sessions.get_mut(&id) else { return Ok(()) };
        for status in session.statuses_after(last_status_seq).into_iter().flatten() {
            session.send(&mut self.out, self.now_ns, status.clone());
        }
        session.acknowledge(last_status_seq);
        session.active = true;
        session.announce_state(&mut self.out, self.now_ns, "active", "resumed");
        Ok(())
    }

    pub(crate) fn suspend(&mut self, id: SessionId, reason: &str) {
        self.end_streams(id);
        let Some(session) = self.sessions.get_mut(&id) else { return };
        (session.connection, session.suspended_wall_ns, session.tick_call) =
            (None, self.wall_ns, None);
        if session.closing.is_none() {
            session.announce_state(&mut self.out, self.now_ns, "suspended", reason);
        }
        self.publish_roster();
    }

    pub(crate) fn window_left_ns(&self, session: &Session) -> u64 {
        (session.suspended_wall_ns + self.catalog.settings.reconnect_window_ms * NS_PER_MS)
            .saturating_sub(self.wall_ns)
    }

    pub(crate) fn close(
        &mut self,
        call: &Call,
        id: SessionId,
        _params: &Value,
    ) -> Result<(), Error> {
        self.begin_close(id, "session_closed");
        if let Some(closing) =
            self.sessions.get_mut(&id).and_then(|session| session.closing.as_mut())
        {
            closing.requests.push(call.id.clone());
        }
        Ok(())
    }

    /// Stops the session's robots. It ends once they are at rest.
    pub(crate) fn begin_close(&mut self, id: SessionId, reason: &'static str) {
        let Some(session) = self.sessions.get_mut(&id).filter(|session| session.closing.is_none())
        else {
            return;
        };
        let hang_up = (reason == "protocol_error")
            .then(|| (close::PROTOCOL_ERROR, Code::IntegerRange.message()));
        session.closing = Some(Closing { reason, hang_up, requests: Vec::new() });
        self.record(id, Outside::Close);
        self.refuse_tick_call(id, &Code::SessionExpired.because("the session is closing"));
        for robot in self.held_by(id) {
            self.abort_all(robot, Reason::SessionClosed);
            self.want_parking(robot);
        }
    }

    pub(crate) fn finish_closing_sessions(&mut self) {
        let is_done_with = |world: &Self, id, robot: usize| {
            world.robots[robot].holder != Some(id) || world.robots[robot].is_quiet()
        };
        let leaving =
            self.sessions.values().filter(|it| it.closing.is_some() || it.lapsed_wall_ns.is_some());
        let done =
            leaving.filter(|it| it.robots.iter().all(|robot| is_done_with(self, it.id, *robot)));
        for id in done.map(|session| session.id).collect::<Vec<_>>() {
            self.held_by(id).into_iter().for_each(|robot| self.let_go(robot));
            match self.sessions.get_mut(&id) {
                Some(Session { closing: Some(_), .. }) => self.finish_close(id),
                Some(Session { robots, .. }) if !robots.is_empty() => {
                    robots.clear();
                    self.publish_roster();
                }
                _ => {}
            }
        }
    }

    fn finish_close(&mut self, id: SessionId) {
        self.end_streams(id);
        let Some(mut session) = self.sessions.remove(&id) else { return };
        let Some(Closing { reason, hang_up, requests }) = session.closing.take() else { return };
        session.announce_state(&mut self.out, self.now_ns, "closed", reason);
        for request in requests {
            session.send(&mut self.out, self.now_ns, rpc::result(&request, &json!({})));
        }
        session.audit(&mut self.out, self.now_ns, Direction::World, Body::Close(reason));
        self.publish_roster();
        let Some(id) = session.connection else { return };
        if let Some((code, reason)) = hang_up {
            self.hang_up(id, code, reason);
        } else if let Some(connection) = self.connections.get_mut(&id) {
            connection.session = None;
        }
    }

    /// Ends every action, session and connection at once. The robots are stopped or out of reach.
    pub fn handle_shutdown(&mut self, now_ns: u64, why: &str) {
        self.set_time(now_ns);
        self.record_for_all(|| Outside::Shutdown);
        for robot in 0..self.robots.len() {
            self.fail_all(robot, Reason::WorldError, why.into());
            self.hold(robot, None);
        }
        for session in self.sessions.values_mut() {
            session.announce_event(
                &mut self.out,
                self.now_ns,
                "world_shutdown",
                &json!({"reason": why}),
            );
            session.closing.get_or_insert(Closing {
                reason: "world_shutdown",
                hang_up: None,
                requests: Vec::new(),
            });
        }
        while let Some(&id) = self.sessions.keys().next() {
            self.finish_close(id);
        }
        self.hang_up_on_all();
    }

    pub(crate) fn run_session_timers(&mut self) {
        let expired = self
            .sessions
            .values()
            .filter(|session| session.connection.is_none() && self.window_left_ns(session) == 0);
        for id in expired.map(|session| session.id).collect::<Vec<_>>() {
            self.begin_close(id, "window_expired");
        }
        let lapsed = self.sessions.values().filter(|session| {
            session.lapsed_wall_ns.is_some_and(|lapsed_ns| self.wall_ns - lapsed_ns > GRACE_NS)
        });
        for id in lapsed.map(|session| session.id).collect::<Vec<_>>() {
            self.begin_close(id, "session_closed");
        }
        let (settings, now_ns) = (&self.catalog.settings, self.now_ns);
        // A little early, so that the timer's coarseness never stretches the interval.
        let ping_ns = settings.heartbeat_interval_ms * NS_PER_MS * 9 / 10;
        let remember_ns = 2 * settings.reconnect_window_ms * NS_PER_MS;
        for session in self.sessions.values_mut() {
            session.report_degraded_channels(&mut self.out, &self.catalog, now_ns);
            if session.connection.is_none() || self.audit_health == AuditHealth::Stalled {
                continue;
            }
            let clock_ns = session.clock(now_ns);
            if self.wall_ns - session.pinged_wall_ns >= ping_ns {
                session.pinged_wall_ns = self.wall_ns;
                let ping = Ping { origin_ns: clock_ns, last_status_seq: None };
                session.send(
                    &mut self.out,
                    now_ns,
                    rpc::request(self.wall_ns / NS_PER_MS, "ping", &ping),
                );
            }
            if let Some(report) = session.telemetry.report(now_ns) {
                if settings.lockstep.is_none() {
                    session.send(
                        &mut self.out,
                        now_ns,
                        rpc::notification("session.telemetry", &report),
                    );
                }
                session.actions.retain(|_, action| {
                    !action.status.state.is_terminal()
                        || clock_ns - action.status.ts_mono_ns < remember_ns
                });
            }
        }
    }
}
