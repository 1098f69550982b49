//! Stream bindings: which connection carries a channel, and the command frames that come in.

use crate::audit::{Body, Direction};
use crate::catalog::ChannelKind;
use crate::control::CLOSE_PROTOCOL_ERROR;
use crate::output::{ConnectionId, Order, Output, SessionId};
use crate::params::{self, Intent};
use crate::{NS_PER_MS, World};
use awpd_control::PERIOD_NS;
use awpd_control::stream::check_freshness;
use awpd_proto::frame::{self, FrameError, Header};
use awpd_proto::packed::{MAX_SETPOINT_BYTES, Refusal, Setpoint};
use awpd_shm_layout::attachment::TransformsSlot;
use awpd_shm_layout::records::{Finding, Grant, Verdict};
use awpd_shm_layout::{MAX_ATTACHMENTS, MAX_ROBOTS};
use serde_json::{Value, json};

const CLOSE_NORMAL: u16 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    Inline,
    Ws,
    Shm,
}

/// Where a channel's frames go.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Route {
    #[default]
    Inline,
    Via(Binding, ConnectionId),
    /// Its stream connection has dropped. AWP allows no fallback to inline.
    Down,
}

/// What the main thread needs to set an attachment up.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct ShmTicket {
    pub attachment: u64,
    pub place: usize,
    pub clock_origin_ns: u64,
}

#[derive(Default)]
pub struct Streams {
    ws: Route,
    shm: Route,
    /// The attachment, and when it began.
    ticket: Option<(ShmTicket, u64)>,
}

impl Streams {
    pub fn route(&self, kind: ChannelKind) -> Route {
        match (!kind.is_reliable(), self.shm, self.ws) {
            (true, Route::Via(..), _) | (true, Route::Down, Route::Inline) => self.shm,
            _ => self.ws,
        }
    }

    fn slot(&mut self, binding: Binding) -> &mut Route {
        if binding == Binding::Shm { &mut self.shm } else { &mut self.ws }
    }
}

impl World {
    /// By preference. The daemon listens only on this machine, so every peer is offered `shm`.
    pub(crate) fn stream_endpoints(&self) -> Value {
        let carried = self.catalog.channels.iter().filter(|channel| !channel.kind.is_reliable());
        json!([
            {
                "binding": "shm",
                "channels": carried.map(|channel| channel.id).collect::<Vec<_>>(),
                "max_frame_bytes": TransformsSlot::CAPACITY_BYTES,
                "x-awpd.version": awpd_proto::attach::VERSION,
                "x-awpd.socket": self.catalog.settings.shm_socket,
            },
            {"binding": "ws", "url": self.catalog.settings.stream_url, "max_frame_bytes": awpd_proto::MAX_MESSAGE_BYTES},
            {"binding": "inline"},
        ])
    }

    /// The session that `token` may open a stream connection for.
    pub fn stream_session(&self, token: &str) -> Result<SessionId, &'static str> {
        let live = self.session_with_token(token).filter(|session| {
            session.connection.is_some() && session.closing.is_none() && session.lapsed_ns.is_none()
        });
        live.map(|session| session.id)
            .ok_or("this is not the token of a session with a live control connection")
    }

    /// Moves the session's channels to a `ws` connection.
    pub fn handle_ws_stream(
        &mut self,
        now_ns: u64,
        connection: ConnectionId,
        token: &str,
    ) -> Result<(), &'static str> {
        self.set_time(now_ns);
        self.set_route(
            self.stream_session(token)?,
            Binding::Ws,
            Route::Via(Binding::Ws, connection),
        );
        Ok(())
    }

    /// Moves the session's latest-wins channels to shared memory, for as long as `connection` lasts.
    pub fn handle_shm_stream(
        &mut self,
        now_ns: u64,
        connection: ConnectionId,
        token: &str,
    ) -> Result<ShmTicket, &'static str> {
        self.set_time(now_ns);
        let (id, attachment) = (self.stream_session(token)?, self.number());
        // The first places are kept for the robots' holders, so that observers cannot take them all.
        let first = self.sessions[&id].robots.first().copied().unwrap_or(MAX_ROBOTS);
        let others = self.sessions.values().filter(|session| session.id != id);
        let taken: Vec<_> =
            others.filter_map(|session| Some(session.streams.ticket?.0.place)).collect();
        let place = (first..MAX_ATTACHMENTS).find(|place| !taken.contains(place));
        let place =
            place.ok_or("every attachment is in use; close an observer or use the ws binding")?;
        self.set_route(id, Binding::Shm, Route::Via(Binding::Shm, connection));
        let ticket = ShmTicket { attachment, place, clock_origin_ns: self.sessions[&id].origin_ns };
        if let Some(session) = self.sessions.get_mut(&id) {
            session.streams.ticket = Some((ticket, self.now_ns));
            session.note_activity(&mut self.out, self.now_ns);
        }
        self.write_grant(id);
        Ok(ticket)
    }

    /// Closes the connection that had this binding, and restarts the channels that move.
    fn set_route(&mut self, id: SessionId, binding: Binding, route: Route) {
        let Some(session) = self.sessions.get_mut(&id) else { return };
        let routes = |session: &crate::Session| -> Vec<_> {
            self.catalog
                .channels
                .iter()
                .map(|channel| session.streams.route(channel.kind))
                .collect()
        };
        let before = routes(session);
        if let Route::Via(_, old) = std::mem::replace(session.streams.slot(binding), route) {
            self.out.push(Output::Close(old, CLOSE_NORMAL, "stream ended"));
        }
        if let Some((ticket, since_ns)) =
            session.streams.ticket.take_if(|_| binding == Binding::Shm)
        {
            self.out.push(Output::Grant(ticket.place, Grant::default()));
            // The real-time thread numbered the frames meanwhile. Skip more than it can have used.
            let used = 2 * (self.now_ns - since_ns) / PERIOD_NS + 1000;
            for channel in self
                .catalog
                .channels
                .iter()
                .filter(|channel| channel.kind == ChannelKind::PackedProprio)
            {
                *session.sent_seqs.entry(channel.id).or_default() += used;
            }
        }
        for ((channel, before), after) in
            self.catalog.channels.iter().zip(before).zip(routes(session))
        {
            if let Some(subscription) =
                session.subscriptions.get_mut(&channel.id).filter(|_| before != after)
            {
                subscription.restart();
            }
        }
    }

    /// Tells the real-time thread what the session's attachment carries.
    pub(crate) fn write_grant(&mut self, id: SessionId) {
        let Some((session, (ticket, _))) =
            self.sessions.get(&id).and_then(|session| Some((session, session.streams.ticket?)))
        else {
            return;
        };
        let ShmTicket { attachment, place, clock_origin_ns } = ticket;
        let mut grant = Grant { attachment, session: id.0, clock_origin_ns, ..Grant::default() };
        for channel in self.catalog.channels.iter().filter(|channel| channel.kind.is_packed()) {
            let granted = &mut grant.robots[channel.robot];
            if let Some(subscription) = session.subscriptions.get(&channel.id) {
                granted.observation_channel = channel.id;
                granted.shows_gripper = session.sees_gripper(&self.catalog, channel.robot).into();
                granted.period_cycles = subscription.period_ns().div_ceil(PERIOD_NS) as u32;
                granted.first_seq = session.sent_seqs.get(&channel.id).unwrap_or(&0) + 1;
            } else if session.command_channels.contains_key(&channel.id) {
                granted.command_channel = channel.id;
            }
        }
        self.out.push(Output::Grant(place, grant));
    }

    /// Suspension and close end the stream connections. After a resume, channels are inline again.
    pub(crate) fn end_streams(&mut self, id: SessionId) {
        for binding in [Binding::Shm, Binding::Ws] {
            self.set_route(id, binding, Route::Inline);
        }
        let subscriptions = self
            .sessions
            .get_mut(&id)
            .into_iter()
            .flat_map(|session| session.subscriptions.values_mut());
        subscriptions.for_each(|subscription| subscription.restart());
    }

    fn stream_on(&self, connection: ConnectionId) -> Option<(SessionId, Binding)> {
        self.sessions.values().find_map(|session| {
            [session.streams.ws, session.streams.shm].into_iter().find_map(|route| match route {
                Route::Via(binding, id) if id == connection => Some((session.id, binding)),
                _ => None,
            })
        })
    }

    pub(crate) fn lose_stream(&mut self, connection: ConnectionId) {
        if let Some((id, binding)) = self.stream_on(connection) {
            self.set_route(id, binding, Route::Down);
        }
    }

    pub(crate) fn take_stream_frame(&mut self, connection: ConnectionId, bytes: &[u8]) {
        let Some((id, binding)) = self.stream_on(connection) else { return };
        let error = match frame::decode(bytes) {
            Ok((header, payload)) => return self.take_command(id, binding, &header, payload),
            Err(error) => error,
        };
        self.counters.dropped_frames += 1;
        self.sessions[&id].audit(
            &mut self.out,
            self.now_ns,
            Direction::Agent,
            Body::Garbage { binding, bytes: bytes.into() },
        );
        let reason =
            if error == FrameError::Malformed { "AWP_MALFORMED" } else { "AWP_INTEGER_RANGE" };
        self.out.push(Output::Close(connection, CLOSE_PROTOCOL_ERROR, reason));
        self.lose_stream(connection);
        if error == FrameError::IntegerRange {
            self.begin_close(id, "protocol_error");
        }
    }

    /// Audits a command frame, and passes it on if it is sound. The real-time thread judges it again.
    pub(crate) fn take_command(
        &mut self,
        id: SessionId,
        binding: Binding,
        header: &Header,
        payload: &[u8],
    ) {
        let outcome = match self.streaming_robot(id, binding, header.channel_id) {
            Some(robot) => self
                .relay(id, robot, header, payload)
                .inspect_err(|refusal| self.refuse_setpoint(robot, *refusal)),
            None => Err((Verdict::NoStream, Finding::default())),
        };
        self.counters.dropped_frames += u64::from(outcome.is_err());
        let verdict = outcome.err().map_or(Verdict::None, |(verdict, _)| verdict);
        let body = Body::Frame { binding, header: *header, payload: payload.into(), verdict };
        self.sessions[&id].audit(&mut self.out, self.now_ns, Direction::Agent, body);
    }

    /// The robot behind a command channel, if the channel is granted, on this binding and in use.
    fn streaming_robot(&self, id: SessionId, binding: Binding, channel_id: u16) -> Option<usize> {
        let (session, channel) = (&self.sessions[&id], self.catalog.channel(channel_id)?);
        let carried = match session.streams.route(channel.kind) {
            Route::Inline => binding == Binding::Inline,
            Route::Via(carrier, _) => binding == carrier,
            Route::Down => false,
        };
        let running = self.robots[channel.robot].running.as_ref()?;
        let streaming =
            matches!(running.job.intent, Intent::Stream { .. }) && running.ending.is_none();
        (carried && streaming && session.command_channels.contains_key(&channel_id))
            .then_some(channel.robot)
    }

    fn relay(
        &mut self,
        id: SessionId,
        robot: usize,
        header: &Header,
        payload: &[u8],
    ) -> Result<(), Refusal> {
        let Some(session) = self.sessions.get_mut(&id) else { return Ok(()) };
        let (embodiment, clock_ns) = (self.catalog.embodiment(robot), session.clock(self.now_ns));
        let last_seq = session.command_channels.entry(header.channel_id).or_default();
        check_freshness(
            header,
            *last_seq,
            clock_ns,
            self.catalog.settings.stream_watchdog_ms * NS_PER_MS,
        )?;
        let setpoint = match self.catalog.channel(header.channel_id).map(|channel| channel.kind) {
            Some(ChannelKind::Servo) => params::setpoint(embodiment, payload)?,
            _ => Setpoint::decode(payload, embodiment.model.joints.len())?,
        };
        *last_seq = Some(header.seq);
        session.telemetry.command_ns.push(clock_ns.saturating_sub(header.ts_mono_ns));
        let Header { channel_id, seq, ts_mono_ns, .. } = *header;
        let frame = Header { channel_id, seq, ts_mono_ns, ..Header::default() }
            .to_vec(setpoint.encode(&mut [0; MAX_SETPOINT_BYTES]));
        self.out.order(robot, Order::Setpoint(frame));
        Ok(())
    }

    /// Counts a frame that crossed shared memory into the session's telemetry.
    pub fn handle_shm_frame(
        &mut self,
        id: SessionId,
        session_ns: u64,
        direction: Direction,
        header: &Header,
    ) {
        match (self.sessions.get_mut(&id), direction) {
            (Some(session), Direction::World) => session.note_sent(header),
            (Some(session), _) => {
                session.telemetry.command_ns.push(session_ns.saturating_sub(header.ts_mono_ns))
            }
            (None, _) => {}
        }
    }
}
