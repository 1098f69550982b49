//! A session's life: open, suspend, resume and close.

use crate::audit::{self, Body, Direction};
use crate::catalog::ActionKind;
use crate::control::{CLOSE_PROTOCOL_ERROR, Call, parse};
use crate::credentials::{Credential, GRACE_NS, USES_MAX};
use crate::output::{Order, SessionId};
use crate::session::{Closing, Session};
use crate::{AuditHealth, NS_PER_MS, World, manifest};
use awpd_proto::lifecycle::Reason;
use awpd_proto::messages::{Admin, Open, Ping, Resume, TimeModel};
use awpd_proto::rpc::{self, Code, Error};
use serde_json::{Value, json};
use subtle::ConstantTimeEq;

/// Sessions that bind a robot are not counted, so that observers cannot lock a controller out.
const OBSERVERS_MAX: usize = 64;
const CLOSE_NORMAL: u16 = 1000;

/// The start of the task's text, to tell operators what the session is for.
fn task_text(params: &Value) -> Option<String> {
    const CHARS_MAX: usize = 200;
    let text =
        params["task"]["content"].as_array()?.iter().find_map(|block| block["text"].as_str())?;
    Some(text.chars().take(CHARS_MAX).collect())
}

impl World {
    pub(crate) fn open(&mut self, call: &Call, params: &Value) -> Result<(), Error> {
        self.check_free_connection(call)?;
        let open: Open = parse(params)?;
        if open.mode != TimeModel::Streaming {
            return Err(Code::TimeModelUnsupported
                .because(r#"this world is streaming; set mode to "streaming""#));
        }
        if self.audit_health == AuditHealth::Stalled {
            return Err(Code::Busy.because("the audit log cannot keep up; check its disk"));
        }
        let credential = &self.connections[&call.connection].credential;
        let lasts_ns = self.time_left_ns(credential)?;
        let robots = self.bindable(&open, credential)?;
        if credential.is_used_up(self.sessions.values().map(|session| &session.credential)) {
            return Err(Code::Busy
                .because(format_args!("this token has {USES_MAX} sessions already; close one")));
        }
        let mut session = self.new_session(call);
        session.expires_ns = lasts_ns.map(|lasts_ns| self.now_ns + lasts_ns);
        let allowed = (0..self.robots.len()).filter(|robot| {
            session.credential.allows_embodiment(&self.catalog.embodiment(*robot).id)
        });
        session.visible =
            allowed.filter(|robot| robots.is_empty() || robots.contains(robot)).collect();
        let offered = self.catalog.action_types.iter().enumerate().filter(|(_, kind)| {
            robots.contains(&kind.robot)
                && open
                    .action_types
                    .as_ref()
                    .map_or(kind.kind != ActionKind::Impedance, |asked| asked.contains(&kind.name))
                && session.credential.allows_action(kind)
        });
        session.action_types = offered.map(|(index, _)| index).collect();
        session.robots = robots;
        session.task = task_text(params);
        session.may_reset = open.admin.contains(&Admin::Reset)
            && session.credential == Credential::Agent
            && self.catalog.is_simulated()
            && self.sessions.values().all(|other| !other.may_reset);
        session.grant_command_channels(&self.catalog);
        self.check_room_for_sensors(&session, &open.subscribe)?;
        session.subscribe(&self.catalog, self.agent(call)?, &open.subscribe)?;

        let id = session.id;
        for &robot in &session.robots {
            self.robots[robot].bind(Some(id));
            self.out.order(robot, Order::Holder(id.0));
        }
        let opening = Body::Open { clock_anchor: session.clock_anchor.clone() };
        session.audit(&mut self.out, self.now_ns, Direction::World, opening);
        let ready = self.ready(&session);
        self.sessions.insert(id, session);
        self.adopt(call, id);
        self.reply(call, &ready);
        let Some(session) = self.sessions.get_mut(&id) else { return Ok(()) };
        session.announce_state(&mut self.out, self.now_ns, "ready", "opened");
        for (robot, embodiment) in self.catalog.settings.embodiments.iter().enumerate() {
            if self.robots[robot].estop && session.sees(robot) {
                session.announce_event(
                    &mut self.out,
                    self.now_ns,
                    "e_stop_engaged",
                    &json!({"embodiment": embodiment.id}),
                );
            }
        }
        Ok(())
    }

    fn check_free_connection(&self, call: &Call) -> Result<(), Error> {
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

    /// The robots that `open` names, if all are free.
    fn bindable(&self, open: &Open, credential: &Credential) -> Result<Vec<usize>, Error> {
        let unavailable = |detail: String| Code::EmbodimentUnavailable.because(detail);
        let names = match (&open.embodiment, &open.embodiments) {
            (Some(name), None) => std::slice::from_ref(name),
            (None, Some(names)) if names.len() >= 2 => names,
            (None, None) => &[],
            _ => {
                return Err(
                    Code::Malformed.because("give `embodiment`, or two or more `embodiments`")
                );
            }
        };
        if *credential == Credential::Approver && !names.is_empty() {
            return Err(Code::Forbidden.because("approver.token binds no robot; use agent.token"));
        }
        if open.takeover {
            return Err(unavailable(
                "this world offers no transfer; open without `takeover`".into(),
            ));
        }
        let observers = self.sessions.values().filter(|session| session.robots.is_empty()).count();
        if names.is_empty() && observers >= OBSERVERS_MAX {
            return Err(Code::Busy
                .because(format_args!("there are {OBSERVERS_MAX} observers already; close one")));
        }
        let ids: Vec<_> =
            self.catalog.settings.embodiments.iter().map(|embodiment| &embodiment.id).collect();
        let mut robots = Vec::new();
        for name in names {
            let robot = (ids.iter().position(|id| *id == name)).ok_or_else(|| {
                unavailable(format!("there is no embodiment {name:?}; choose from {ids:?}"))
            })?;
            if !credential.allows_embodiment(name) {
                return Err(Code::Forbidden.because(format_args!("this token is not for {name}")));
            }
            if let Some(holder) = self.robots[robot].holder.and_then(|id| self.sessions.get(&id)) {
                return Err(unavailable(self.describe_hold(holder, name)));
            }
            if robots.contains(&robot) {
                return Err(
                    Code::Malformed.because(format_args!("`embodiments` names {name} twice"))
                );
            }
            robots.push(robot);
        }
        Ok(robots)
    }

    fn new_session(&mut self, call: &Call) -> Session {
        let (mut id, mut token) = ([0; 8], [0; 32]);
        (self.entropy)(&mut id);
        (self.entropy)(&mut token);
        let anchor =
            jiff::Timestamp::from_nanosecond(self.unix_offset_ns + i128::from(self.now_ns));
        let id = SessionId(u64::from_le_bytes(id).max(1));
        Session::new(
            id,
            audit::secret(token),
            self.now_ns,
            anchor.unwrap_or_default().to_string(),
            call.connection,
            &self.connections[&call.connection],
        )
    }

    fn ready(&self, session: &Session) -> Value {
        let (catalog, settings) = (&self.catalog, &self.catalog.settings);
        let types = session.action_types.iter().map(|index| &catalog.action_types[*index].name);
        let envelopes =
            session.robots.iter().map(|robot| manifest::envelope(catalog.embodiment(*robot)));
        let mut ready = json!({
            "session_id": session.id.to_string(),
            "session_token": session.token,
            "reconnect_window_ms": settings.reconnect_window_ms,
            "heartbeat_interval_ms": settings.heartbeat_interval_ms,
            "granted": {
                "channels": session.channel_grants(catalog),
                "action_types": types.collect::<Vec<_>>(),
                "admin": if session.may_reset { vec!["reset"] } else { Vec::new() },
                "envelopes": envelopes.collect::<Vec<_>>(),
            },
            "stream_endpoints": self.stream_endpoints(&session.peer),
            "frame_tree": manifest::frame_tree(catalog),
            "clock_anchor": session.clock_anchor,
            // In nanoseconds it would pass what JSON can hold after 104 days of uptime.
            "x-awpd.clock_origin_us": session.origin_ns / 1000,
        });
        if let Some(expires_ns) = session.expires_ns {
            ready["granted"]["expires_at"] = session.clock(expires_ns).into();
        }
        ready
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
            self.hang_up(old, CLOSE_NORMAL, "connection_replaced");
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
        (session.connection, session.suspended_ns) = (None, self.now_ns);
        if session.closing.is_none() {
            session.announce_state(&mut self.out, self.now_ns, "suspended", reason);
        }
        self.publish_roster();
    }

    pub(crate) fn window_left_ns(&self, session: &Session) -> u64 {
        (session.suspended_ns + self.catalog.settings.reconnect_window_ms * NS_PER_MS)
            .saturating_sub(self.now_ns)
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
            .then(|| (CLOSE_PROTOCOL_ERROR, Code::IntegerRange.message()));
        session.closing = Some(Closing { reason, hang_up, requests: Vec::new() });
        for robot in session.robots.clone() {
            self.abort_all(robot, Reason::SessionClosed);
            self.want_parking(robot);
        }
    }

    pub(crate) fn finish_closing_sessions(&mut self) {
        let mut freed = false;
        for session in self.sessions.values_mut().filter(|session| session.lapsed_ns.is_some()) {
            for robot in session
                .robots
                .extract_if(.., |robot| self.robots[*robot].is_quiet())
                .collect::<Vec<_>>()
            {
                self.robots[robot].bind(None);
                self.out.order(robot, Order::Holder(0));
                freed = true;
            }
        }
        if freed {
            self.publish_roster();
        }
        let done = self.sessions.values().filter(|session| {
            session.closing.is_some()
                && session.robots.iter().all(|robot| self.robots[*robot].is_quiet())
        });
        for id in done.map(|session| session.id).collect::<Vec<_>>() {
            self.finish_close(id);
        }
    }

    fn finish_close(&mut self, id: SessionId) {
        self.end_streams(id);
        let Some(mut session) = self.sessions.remove(&id) else { return };
        let Some(Closing { reason, hang_up, requests }) = session.closing.take() else { return };
        for &robot in &session.robots {
            self.robots[robot].bind(None);
            self.out.order(robot, Order::Holder(0));
        }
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
        (0..self.robots.len())
            .for_each(|robot| self.fail_all(robot, Reason::WorldError, why.into()));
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
            session.lapsed_ns.is_some_and(|lapsed_ns| self.now_ns - lapsed_ns > GRACE_NS)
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
            if now_ns - session.pinged_ns >= ping_ns {
                session.pinged_ns = now_ns;
                let ping = Ping { origin_ns: clock_ns, last_status_seq: None };
                session.send(
                    &mut self.out,
                    now_ns,
                    rpc::request(clock_ns / NS_PER_MS, "ping", &ping),
                );
            }
            if let Some(report) = session.telemetry.report(now_ns) {
                session.send(
                    &mut self.out,
                    now_ns,
                    rpc::notification("session.telemetry", &report),
                );
                session.actions.retain(|_, action| {
                    !action.status.state.is_terminal()
                        || clock_ns - action.status.ts_mono_ns < remember_ns
                });
            }
        }
    }
}
