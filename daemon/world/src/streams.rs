//! Stream bindings: which connection carries a channel.

use crate::audit::Direction;
use crate::catalog::ChannelKind;
use crate::output::{ConnectionId, Output, SessionId};
use crate::{Peer, World};
use awpd_control::PERIOD_NS;
use awpd_proto::close;
use awpd_proto::frame::{self, Header};
use awpd_proto::webtransport::{self, Fingerprints};
use awpd_shm_layout::records::Grant;
use awpd_shm_layout::{MAX_ATTACHMENTS, MAX_ROBOTS};
use serde_json::{Value, json};

const NOT_IN_LOCKSTEP: &str = "lockstep drops no frame, so it offers only `ws` and `inline`";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    Inline,
    Ws,
    WebTransport,
    Shm,
}

/// Where a channel's frames go.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Route {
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
    network: Route,
    shm: Route,
    /// The attachment, and when it began.
    ticket: Option<(ShmTicket, u64)>,
}

impl Streams {
    /// The connection for such a channel's frames, given the session's control connection.
    pub fn carrier(
        &self,
        kind: ChannelKind,
        control: Option<ConnectionId>,
    ) -> Option<(Binding, ConnectionId)> {
        match self.route(kind) {
            Route::Via(binding, connection) => Some((binding, connection)),
            Route::Inline => Some((Binding::Inline, control?)),
            Route::Down => None,
        }
    }

    fn route(&self, kind: ChannelKind) -> Route {
        match (!kind.is_reliable(), self.shm, self.network) {
            (true, Route::Via(..), _) | (true, Route::Down, Route::Inline) => self.shm,
            _ => self.network,
        }
    }

    fn slot(&mut self, binding: Binding) -> &mut Route {
        if binding == Binding::Shm { &mut self.shm } else { &mut self.network }
    }
}

impl World {
    /// By preference.
    pub(crate) fn stream_endpoints(&self, peer: &Peer) -> Value {
        let sensors = self
            .catalog
            .feeds
            .iter()
            .map(|feed| feed.layout.max_payload_bytes() + frame::MAX_OVERHEAD_BYTES);
        let max_frame_bytes = sensors.fold(awpd_proto::MAX_MESSAGE_BYTES, usize::max);
        let carried = self.catalog.channels.iter().filter(|channel| !channel.kind.is_reliable());
        let shm = json!({
            "binding": "shm",
            "channels": carried.map(|channel| channel.id).collect::<Vec<_>>(),
            "max_frame_bytes": max_frame_bytes,
            "x-awpd.version": awpd_proto::attach::VERSION,
            "x-awpd.socket": self.catalog.settings.shm_socket,
        });
        let mut quic = json!(self.fingerprints);
        (quic["binding"], quic["url"]) =
            ("webtransport".into(), peer.webtransport_url.as_str().into());
        (quic["max_frame_bytes"], quic["x-awpd.version"]) =
            (max_frame_bytes.into(), webtransport::VERSION.into());
        let ws = json!({"binding": "ws", "url": peer.ws_url, "max_frame_bytes": max_frame_bytes});
        let shm = peer.remote_address.is_none().then_some(shm);
        let lossy = shm.into_iter().chain([quic]).filter(|_| !self.is_lockstep());
        lossy.chain([ws, json!({"binding": "inline"})]).collect()
    }

    /// Takes up a new certificate. Agents need its fingerprints for their next stream connection.
    pub fn handle_certificate(&mut self, now_ns: u64, fingerprints: Fingerprints) {
        self.set_time(now_ns);
        for session in self.sessions.values_mut() {
            session.announce_event(
                &mut self.out,
                self.now_ns,
                "x-awpd.certificate_changed",
                &json!(fingerprints),
            );
        }
        self.fingerprints = fingerprints;
    }

    /// The session that `token` may open a stream connection for.
    pub fn stream_session(&self, token: &str) -> Result<SessionId, &'static str> {
        let live = self.session_with_token(token).filter(|session| {
            session.connection.is_some()
                && session.closing.is_none()
                && session.lapsed_wall_ns.is_none()
        });
        live.map(|session| session.id)
            .ok_or("this is not the token of a session with a live control connection")
    }

    /// Moves the session's channels to a `ws` or `webtransport` connection, in place of any other.
    pub fn handle_network_stream(
        &mut self,
        now_ns: u64,
        connection: ConnectionId,
        binding: Binding,
        token: &str,
    ) -> Result<(), &'static str> {
        self.set_time(now_ns);
        if self.is_lockstep() && binding != Binding::Ws {
            return Err(NOT_IN_LOCKSTEP);
        }
        self.set_route(self.stream_session(token)?, binding, Route::Via(binding, connection));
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
        if self.is_lockstep() {
            return Err(NOT_IN_LOCKSTEP);
        }
        let (id, attachment) = (self.stream_session(token)?, self.number());
        // The first places are kept for the robots' holders, so that observers cannot take them all.
        let first = self.held_by(id).first().copied().unwrap_or(MAX_ROBOTS);
        let others = self.sessions.values().filter(|session| session.id != id);
        let taken: Vec<_> =
            others.filter_map(|session| Some(session.streams.ticket?.0.place)).collect();
        let place = (first..MAX_ATTACHMENTS).find(|place| !taken.contains(place));
        let place =
            place.ok_or("every attachment is in use; close an observer or use another binding")?;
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
            self.out.push(Output::Close(old, close::NORMAL, "stream ended"));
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

    pub(crate) fn stream_on(&self, connection: ConnectionId) -> Option<(SessionId, Binding)> {
        self.sessions.values().find_map(|session| {
            [session.streams.network, session.streams.shm].into_iter().find_map(|route| match route
            {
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
