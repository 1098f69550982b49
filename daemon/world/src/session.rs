//! One session: its grants, its clock, and its numbered statuses.

use crate::Allowance;
use crate::approvals::Standing;
use crate::audit::{self, Direction};
use crate::control::{Connection, Peer};
use crate::credentials::Credential;
use crate::holding::TransferOffer;
use crate::lockstep::TickCall;
use crate::observations::Subscription;
use crate::output::{ConnectionId, Output, Outputs, SessionId};
use crate::streams::Streams;
use crate::task::Task;
use crate::telemetry::Telemetry;
use awpd_proto::lifecycle::State;
use awpd_proto::messages::{Admin, Status, StatusNotes};
use awpd_proto::rpc;
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};

/// Hours of statuses. An agent that never acknowledges loses the oldest, and cannot resume from them.
const UNACKNOWLEDGED_MAX: usize = 50_000;

/// An action, for as long as it is remembered.
pub struct Action {
    /// The hash of the submission's content.
    pub digest: [u8; 32],
    pub received_ns: u64,
    pub status: Status,
}

pub struct Closing {
    pub reason: &'static str,
    /// The code and reason with which to close its connection afterwards.
    pub hang_up: Option<(u16, &'static str)>,
    /// The `session.close` requests to answer at the end.
    pub requests: Vec<Value>,
}

pub struct Session {
    pub id: SessionId,
    pub token: String,
    pub origin_ns: u64,
    pub clock_anchor: String,
    /// `None` while suspended.
    pub connection: Option<ConnectionId>,
    pub peer: Peer,
    /// The name that the agent gave itself.
    pub agent: String,
    pub task: Option<Task>,
    /// Its log is a replay bundle.
    pub is_recorded: bool,
    /// The world's, in lockstep.
    pub tick: Option<u64>,
    pub tick_call: Option<TickCall>,
    pub transfer: Option<TransferOffer>,
    pub suspended_wall_ns: u64,
    pub active: bool,
    pub closing: Option<Closing>,

    /// The embodiments that it has bound; none for an observer.
    pub robots: Vec<usize>,
    /// The embodiments that it may read and hears of.
    pub visible: Vec<usize>,
    pub credential: Credential,
    /// When its grants will end, and when they did.
    pub expires_wall_ns: Option<u64>,
    pub lapsed_wall_ns: Option<u64>,
    pub standing: Vec<Standing>,
    /// Indices into the catalog's action types.
    pub action_types: Vec<usize>,
    pub admin: BTreeSet<Admin>,
    pub subscriptions: BTreeMap<u16, Subscription>,
    /// Each granted command channel, with the `seq` of its last good frame.
    pub command_channels: BTreeMap<u16, Option<u64>>,
    /// The `seq` of each channel's last frame, which outlives a subscription.
    pub sent_seqs: BTreeMap<u16, u64>,
    pub streams: Streams,
    /// For the sensors' frames that it is sent over the network.
    pub sensor_allowance: Allowance,

    pub actions: HashMap<String, Action>,
    /// The robots for which it was told of a safe state, and not yet of its end.
    pub safe_states: BTreeSet<usize>,
    pub telemetry: Telemetry,
    pub pinged_wall_ns: u64,
    pub status_seq: u64,
    /// The newest statuses, as notifications.
    unacknowledged: VecDeque<String>,
}

impl Session {
    pub fn new(
        id: SessionId,
        token: String,
        now_ns: u64,
        clock_anchor: String,
        connection: ConnectionId,
        Connection { credential, peer, .. }: &Connection,
    ) -> Self {
        Self {
            id,
            token,
            origin_ns: now_ns,
            clock_anchor,
            connection: Some(connection),
            peer: peer.clone(),
            agent: String::new(),
            task: None,
            is_recorded: false,
            tick: None,
            tick_call: None,
            transfer: None,
            sensor_allowance: Allowance::default(),
            suspended_wall_ns: 0,
            active: false,
            closing: None,
            robots: Vec::new(),
            visible: Vec::new(),
            credential: credential.clone(),
            expires_wall_ns: None,
            lapsed_wall_ns: None,
            standing: Vec::new(),
            action_types: Vec::new(),
            admin: BTreeSet::new(),
            subscriptions: BTreeMap::new(),
            command_channels: BTreeMap::new(),
            sent_seqs: BTreeMap::new(),
            streams: Streams::default(),
            actions: HashMap::new(),
            safe_states: BTreeSet::new(),
            telemetry: Telemetry::new(now_ns),
            pinged_wall_ns: 0,
            status_seq: 0,
            unacknowledged: VecDeque::new(),
        }
    }

    pub fn clock(&self, now_ns: u64) -> u64 {
        now_ns.saturating_sub(self.origin_ns)
    }

    /// Whether it has bound a robot, and is not on its way out.
    pub fn drives(&self) -> bool {
        !self.robots.is_empty() && self.closing.is_none() && self.lapsed_wall_ns.is_none()
    }

    /// Whether it hears of what happens to `robot`.
    pub fn sees(&self, robot: usize) -> bool {
        self.visible.contains(&robot)
    }

    pub fn audit(&self, out: &mut Outputs, now_ns: u64, direction: Direction, body: audit::Body) {
        out.push(Output::Audit(audit::Event {
            session: self.id,
            ts_mono_ns: self.clock(now_ns),
            direction,
            body,
        }));
    }

    /// Audits `text`, and sends it unless the session is suspended.
    pub fn send(&self, out: &mut Outputs, now_ns: u64, text: String) {
        if let Some(connection) = self.connection {
            out.push(Output::Text(connection, text.clone()));
        }
        self.audit(out, now_ns, Direction::World, audit::Body::Message(text));
    }

    fn keep(&mut self, notification: String) {
        if self.unacknowledged.len() == UNACKNOWLEDGED_MAX {
            self.unacknowledged.pop_front();
        }
        self.unacknowledged.push_back(notification);
    }

    /// Numbers, stamps and sends a `session.state` or `world.event`.
    fn announce(&mut self, out: &mut Outputs, now_ns: u64, method: &str, mut params: Value) {
        self.status_seq += 1;
        params["status_seq"] = self.status_seq.into();
        params["ts_mono_ns"] = self.clock(now_ns).into();
        let text = rpc::notification(method, &params);
        self.keep(text.clone());
        self.send(out, now_ns, text);
    }

    pub fn announce_state(&mut self, out: &mut Outputs, now_ns: u64, state: &str, reason: &str) {
        self.announce(out, now_ns, "session.state", json!({"state": state, "reason": reason}));
    }

    pub fn announce_event(&mut self, out: &mut Outputs, now_ns: u64, event: &str, detail: &Value) {
        let mut params = json!({"event": event, "detail": detail});
        self.tick.into_iter().for_each(|tick| params["tick"] = tick.into());
        self.announce(out, now_ns, "world.event", params);
    }

    /// The first frame or action makes a session active.
    pub fn note_activity(&mut self, out: &mut Outputs, now_ns: u64) {
        if !std::mem::replace(&mut self.active, true) {
            self.announce_state(out, now_ns, "active", "first_activity");
        }
    }

    /// Numbers a status and keeps it for replay. The caller reports it, in a result.
    pub fn record_status(
        &mut self,
        now_ns: u64,
        action_id: &str,
        state: State,
        notes: StatusNotes,
    ) -> Status {
        self.status_seq += 1;
        let status = Status {
            action_id: action_id.into(),
            state,
            status_seq: self.status_seq,
            ts_mono_ns: self.clock(now_ns),
            received_ts_mono_ns: None,
            tick: self.tick,
            notes,
        };
        self.keep(rpc::notification("action.status", &status));
        if let Some(action) = self.actions.get_mut(action_id) {
            let before = std::mem::replace(&mut action.status, status.clone()).state;
            let update = before == state && matches!(state, State::Executing | State::Cancelling);
            debug_assert!(
                update || before.may_become(state, status.notes.reason),
                "{before} to {status:?}"
            );
        }
        status
    }

    pub fn announce_status(
        &mut self,
        out: &mut Outputs,
        now_ns: u64,
        action_id: &str,
        state: State,
        notes: StatusNotes,
    ) {
        self.record_status(now_ns, action_id, state, notes);
        if let Some(text) = self.unacknowledged.back() {
            self.send(out, now_ns, text.clone());
        }
    }

    pub fn acknowledge(&mut self, status_seq: u64) {
        let keep = self.status_seq.saturating_sub(status_seq).min(self.unacknowledged.len() as u64);
        self.unacknowledged.drain(..self.unacknowledged.len() - keep as usize);
    }

    /// The statuses after `status_seq`; `None` if they are not all kept.
    pub fn statuses_after(&self, status_seq: u64) -> Option<impl Iterator<Item = &String>> {
        let count = usize::try_from(self.status_seq.checked_sub(status_seq)?).ok()?;
        Some(self.unacknowledged.iter().skip(self.unacknowledged.len().checked_sub(count)?))
    }
}
