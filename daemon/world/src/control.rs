//! The control channel: connections, and the routing of their messages.

use crate::audit::{Body, Direction};
use crate::credentials::Credential;
use crate::job::Robot;
use crate::output::{ConnectionId, Order, Output, Outputs, SessionId};
use crate::session::Session;
use crate::{Binding, NS_PER_MS, World};
use awpd_proto::close;
use awpd_proto::lifecycle::Reason;
use awpd_proto::messages::{Initialize, Ping, Pong};
use awpd_proto::rpc::{self, Code, Error, Message};
use awpd_proto::{PROTOCOL_VERSION, frame};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::net::IpAddr;

/// A connection without a session is dropped after this much silence.
const IDLE_CONNECTION_NS: u64 = 60_000 * NS_PER_MS;
/// A connection keeps its `initialize`, and each of its sessions logs it again.
const INITIALIZE_BYTES_MAX: usize = 16 * 1024;
const AGENT_NAME_CHARS_MAX: usize = 64;

/// Where a control connection comes from, and how that agent can reach the stream endpoints.
#[derive(Clone, Debug, Default)]
pub struct Peer {
    /// `None` on this machine.
    pub remote_address: Option<IpAddr>,
    pub ws_url: String,
    pub webtransport_url: String,
}

pub struct Connection {
    pub credential: Credential,
    pub peer: Peer,
    pub agent: Option<Initialize>,
    pub session: Option<SessionId>,
    had_session: bool,
    /// The `initialize` exchange, for the audit log of each session that follows.
    greeting: Vec<(Direction, String)>,
    pub heard_wall_ns: u64,
}

/// A request that is owed an answer.
pub struct Call<'t> {
    pub connection: ConnectionId,
    pub id: Value,
    /// The request as it came.
    pub text: &'t str,
}

pub fn parse<T: DeserializeOwned>(params: &Value) -> Result<T, Error> {
    // Serde would read a struct from an array too.
    if !params.is_object() {
        return Err(Code::Malformed.because("params must be an object"));
    }
    T::deserialize(params).map_err(|error| Code::Malformed.because(format_args!("params: {error}")))
}

impl Session {
    fn feed_watchdogs(&self, robots: &[Robot], out: &mut Outputs, now_ns: u64) {
        // Lockstep has none.
        if self.tick.is_some() {
            return;
        }
        let held = self.robots.iter().filter(|robot| robots[**robot].holder == Some(self.id));
        held.for_each(|robot| out.order(*robot, Order::HolderHeard { now_ns }));
    }
}

impl World {
    /// Takes a control connection that has shown a valid bearer token.
    pub fn handle_connect(
        &mut self,
        now_ns: u64,
        id: ConnectionId,
        credential: Credential,
        peer: Peer,
    ) {
        self.set_time(now_ns);
        let connection = Connection {
            credential,
            peer,
            agent: None,
            session: None,
            had_session: false,
            greeting: Vec::new(),
            heard_wall_ns: now_ns,
        };
        self.connections.insert(id, connection);
    }

    /// Takes the end of a control or stream connection.
    pub fn handle_disconnect(&mut self, now_ns: u64, id: ConnectionId) {
        self.set_time(now_ns);
        match self.connections.remove(&id) {
            Some(Connection { session: Some(session), .. }) => {
                self.suspend(session, "connection_lost")
            }
            Some(_) => {}
            None => self.lose_stream(id),
        }
    }

    pub fn handle_text(&mut self, now_ns: u64, id: ConnectionId, text: &str) {
        self.set_time(now_ns);
        let Some(connection) = self.connections.get_mut(&id) else { return };
        connection.heard_wall_ns = self.wall_ns;
        let session = connection.session;
        let message = Message::parse(text);
        let oversized =
            message.as_ref().ok().and_then(Message::oversized_integer).map(str::to_owned);
        if let Some(session) = session.and_then(|session| self.sessions.get(&session)) {
            // Pongs do not feed the watchdog: they come from the agent's transport, not its policy.
            if matches!(message, Ok(Message::Request { .. } | Message::Notification { .. }))
                && oversized.is_none()
            {
                session.feed_watchdogs(&self.robots, &mut self.out, self.now_ns);
            }
            if let Ok(Message::Notification { method, params }) = &message
                && method == "cmd.frame"
                && let Ok((header, payload)) = frame::decode_inline(params)
            {
                return self.take_command(session.id, Binding::Inline, &header, &payload);
            }
            let body = match &message {
                Err((_, Error { code: Code::ParseError, .. })) => {
                    Body::Garbage { binding: Binding::Inline, bytes: text.as_bytes().into() }
                }
                _ => Body::Message(text.into()),
            };
            session.audit(&mut self.out, self.now_ns, Direction::Agent, body);
        }
        match (message, oversized) {
            (Ok(message), Some(field)) => self.refuse_integer(id, message, &field),
            (Ok(Message::Request { id: request, method, params }), None) => {
                let call = Call { connection: id, id: request, text };
                if let Err(error) = self.route(&call, &method, &params) {
                    self.counters.malformed_messages += u64::from(error.code == Code::Malformed);
                    self.send(id, rpc::error(&call.id, &error));
                }
            }
            (Ok(Message::Notification { method, .. }), None) => {
                self.counters.dropped_frames += u64::from(method == "cmd.frame");
            }
            (Ok(Message::Response { .. }), None) => {}
            (Err((request, error)), _) => {
                self.counters.malformed_messages += 1;
                self.send(id, rpc::error(&request, &error));
            }
        }
        self.advance();
    }

    /// Takes a binary message, which is a frame on a stream connection and a mistake elsewhere.
    pub fn handle_binary(&mut self, now_ns: u64, id: ConnectionId, bytes: &[u8]) {
        self.set_time(now_ns);
        if self.connections.contains_key(&id) {
            self.counters.malformed_messages += 1;
            let error = Code::InvalidRequest
                .because("the control channel takes text; send frames as cmd.frame");
            self.send(id, rpc::error(&Value::Null, &error));
        } else {
            self.take_stream_frame(id, bytes);
            self.advance();
        }
    }

    fn route(&mut self, call: &Call, method: &str, params: &Value) -> Result<(), Error> {
        type Handler = fn(&mut World, &Call, SessionId, &Value) -> Result<(), Error>;
        let (handler, while_closing): (Handler, bool) = match method {
            "initialize" => return self.initialize(call, parse(params)?),
            "ping" => return self.ping(call, &parse(params)?),
            "world.manifest" => {
                self.agent(call)?;
                self.send(call.connection, rpc::result(&call.id, &self.catalog.manifest));
                return Ok(());
            }
            "safety.approval.respond" => return self.respond_to_approval(call, params),
            "session.open" => return self.open(call, params),
            "session.resume" => return self.resume(call, params),
            "world.tick" if self.is_lockstep() => (Self::call_tick, false),
            "world.snapshot" if self.is_lockstep() => (Self::snapshot, false),
            "world.restore" if self.is_lockstep() => (Self::restore, false),
            "world.tick" => {
                return Err(Code::TimeModelUnsupported.because("this world is streaming"));
            }
            "session.close" => (Self::close, true),
            "action.status" => (Self::pull_status, true),
            "action.submit" => (Self::submit, false),
            "action.cancel" => (Self::cancel, false),
            "obs.subscribe" => (Self::subscribe, false),
            "obs.unsubscribe" => (Self::unsubscribe, false),
            "world.reset" => (Self::reset, false),
            "task.update" => (Self::update_task, false),
            "session.transfer" => (Self::offer_transfer, false),
            "x-awpd.stop" => (Self::stop_all, true),
            "x-awpd.estop" => {
                self.out.push(Output::EStop);
                self.reply(call, &json!({}));
                return Ok(());
            }
            _ => {
                return Err(
                    Code::MethodNotFound.because(format_args!("there is no method {method:?}"))
                );
            }
        };
        self.agent(call)?;
        let connection = &self.connections[&call.connection];
        match connection.session.and_then(|id| self.sessions.get(&id)) {
            Some(session) if while_closing || session.closing.is_none() => {
                handler(self, call, session.id, params)
            }
            None if !connection.had_session => {
                Err(Code::InvalidRequest.because("call session.open first"))
            }
            // In lockstep the first close is over before a second can arrive.
            None if method == "session.close" => {
                self.reply(call, &json!({}));
                Ok(())
            }
            _ => {
                Err(Code::SessionExpired
                    .because("the session is closing or closed; open a new one"))
            }
        }
    }

    /// What the caller said of itself in `initialize`.
    pub(crate) fn agent(&self, call: &Call) -> Result<&Initialize, Error> {
        let agent =
            self.connections.get(&call.connection).and_then(|connection| connection.agent.as_ref());
        agent.ok_or_else(|| Code::InvalidRequest.because("call initialize first"))
    }

    fn initialize(&mut self, call: &Call, agent: Initialize) -> Result<(), Error> {
        if call.text.len() > INITIALIZE_BYTES_MAX {
            return Err(Code::Malformed.because("initialize may have 16 KiB; shorten it"));
        }
        if !agent.protocol_versions.iter().any(|version| version == PROTOCOL_VERSION) {
            return Err(
                Code::VersionUnsupported.because(format_args!("offer {PROTOCOL_VERSION:?}"))
            );
        }
        let result = rpc::result(&call.id, &self.catalog.manifest);
        if let Some(connection) = self.connections.get_mut(&call.connection) {
            connection.agent = Some(agent);
            connection.greeting =
                vec![(Direction::Agent, call.text.into()), (Direction::World, result.clone())];
        }
        self.send(call.connection, result);
        if self.connections[&call.connection].credential == Credential::Approver {
            self.repeat_approval_requests(call.connection);
        }
        Ok(())
    }

    fn ping(&mut self, call: &Call, ping: &Ping) -> Result<(), Error> {
        let mut clock_ns = self.now_ns & awpd_proto::MAX_INTEGER;
        let now_ns = self.now_ns;
        if let Some(session) = self.session_on(call.connection) {
            clock_ns = session.clock(now_ns);
            session.acknowledge(ping.last_status_seq.unwrap_or(0));
        }
        self.reply(
            call,
            &Pong { origin_ns: ping.origin_ns, receive_ns: clock_ns, transmit_ns: clock_ns },
        );
        Ok(())
    }

    /// What the stop word is on shared memory: it needs no basis, rate allowance or action id.
    fn stop_all(&mut self, call: &Call, id: SessionId, _params: &Value) -> Result<(), Error> {
        for robot in self.held_by(id) {
            self.abort_all(robot, Reason::CancelledByAgent);
        }
        self.reply(call, &json!({}));
        Ok(())
    }

    fn refuse_integer(&mut self, id: ConnectionId, message: Message, field: &str) {
        self.counters.malformed_messages += 1;
        let request = if let Message::Request { id, .. } = message { id } else { Value::Null };
        self.send(
            id,
            rpc::error(
                &request,
                &Code::IntegerRange.because(format_args!("{field} is over 2^53 - 1")),
            ),
        );
        match self.session_on(id).map(|session| session.id) {
            Some(session) => self.begin_close(session, "protocol_error"),
            None => self.hang_up(id, close::PROTOCOL_ERROR, Code::IntegerRange.message()),
        }
    }

    fn session_on(&mut self, id: ConnectionId) -> Option<&mut Session> {
        self.sessions.get_mut(&self.connections.get(&id)?.session?)
    }

    /// Makes `session` the caller's, and logs how the caller got here.
    pub(crate) fn adopt(&mut self, call: &Call, session: SessionId) {
        let (Some(connection), Some(session)) =
            (self.connections.get_mut(&call.connection), self.sessions.get_mut(&session))
        else {
            return;
        };
        (connection.session, connection.had_session) = (Some(session.id), true);
        (session.connection, session.peer) = (Some(call.connection), connection.peer.clone());
        if let Some(Initialize { agent, .. }) = &connection.agent {
            session.agent = agent.name.chars().take(AGENT_NAME_CHARS_MAX).collect();
        }
        let request = (Direction::Agent, call.text.to_owned());
        for (direction, text) in connection.greeting.iter().cloned().chain([request]) {
            session.audit(&mut self.out, self.now_ns, direction, Body::Message(text));
        }
        session.feed_watchdogs(&self.robots, &mut self.out, self.now_ns);
        self.publish_roster();
    }

    pub(crate) fn reply(&mut self, call: &Call, result: &impl Serialize) {
        self.send(call.connection, rpc::result(&call.id, result));
    }

    pub(crate) fn send(&mut self, id: ConnectionId, text: String) {
        let session = self
            .connections
            .get(&id)
            .and_then(|connection| self.sessions.get(&connection.session?));
        match session {
            Some(session) => session.send(&mut self.out, self.now_ns, text),
            None => self.out.push(Output::Text(id, text)),
        }
    }

    /// Closes a control connection, and leaves its session to the caller.
    pub(crate) fn hang_up(&mut self, id: ConnectionId, code: u16, reason: &'static str) {
        self.connections.remove(&id);
        self.out.push(Output::Close(id, code, reason));
    }

    pub(crate) fn hang_up_on_all(&mut self) {
        while let Some(&id) = self.connections.keys().next() {
            self.hang_up(id, close::GOING_AWAY, "world_shutdown");
        }
    }

    /// After this much silence, a session's connection counts as lost.
    pub(crate) fn silence_max_ns(&self) -> u64 {
        3 * self.catalog.settings.heartbeat_interval_ms * NS_PER_MS
    }

    pub(crate) fn drop_silent_connections(&mut self) {
        let lost_ns = self.silence_max_ns();
        let silent = self.connections.iter().filter(|(_, connection)| {
            let limit_ns = if connection.session.is_some() { lost_ns } else { IDLE_CONNECTION_NS };
            // An approver only listens.
            connection.credential != Credential::Approver
                && self.wall_ns.saturating_sub(connection.heard_wall_ns) > limit_ns
        });
        for id in silent.map(|(id, _)| *id).collect::<Vec<_>>() {
            self.out.push(Output::Close(id, close::GOING_AWAY, "no heartbeat"));
            self.handle_disconnect(self.wall_ns, id);
        }
    }
}
