//! What the world asks its caller to do.

use crate::audit;
use awpd_proto::frame::Header;
use awpd_shm_layout::records::{Grant, Request};
use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

/// Chosen by the caller, and never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub u64);

/// Random, not secret, and never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

impl SessionId {
    pub fn parse(text: &str) -> Option<Self> {
        let id = Self(u64::from_str_radix(text.strip_prefix("s_")?, 16).ok()?);
        (id.to_string() == text).then_some(id)
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "s_{:016x}", self.0)
    }
}

/// An observation frame. The caller stamps `ts_send_ns` and reports it with
/// [`World::handle_frame_sent`](crate::World::handle_frame_sent).
#[derive(Clone, Debug)]
pub struct OutFrame {
    pub session: SessionId,
    pub clock_origin_ns: u64,
    pub header: Header,
    pub payload: Arc<[u8]>,
    pub class: Class,
}

/// All but a reliable frame replace an unsent one of their channel.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Reliable,
    /// With the robot whose channel it is; none for `awp.tf`.
    State {
        lane: Option<usize>,
    },
    /// It gives way to the others. Its payload is too large to hash on the serving thread.
    Sensor {
        payload_sha256: [u8; 32],
    },
}

impl OutFrame {
    /// A lockstep frame gets no stamp.
    pub fn stamp(&mut self, now_ns: u64) {
        let sent_ns = now_ns.saturating_sub(self.clock_origin_ns).max(self.header.ts_mono_ns);
        self.header.ts_send_ns = self.header.tick.is_none().then_some(sent_ns);
    }
}

/// Something to store in a robot's lane, or to push as a request.
#[derive(Clone, Debug)]
pub enum Order {
    Holder(u64),
    HolderHeard {
        now_ns: u64,
    },
    StopWord(u64),
    Request(Request, Vec<u8>),
    /// A binary frame with a packed setpoint.
    Setpoint(Vec<u8>),
}

#[derive(Clone, Debug)]
pub enum Output {
    Text(ConnectionId, String),
    Frame(ConnectionId, OutFrame),
    /// Close after what is queued, with this WebSocket code and reason.
    Close(ConnectionId, u16, &'static str),
    Order(usize, Order),
    /// The sessions are now these.
    Roster(Vec<crate::SessionSummary>),
    /// Answer with [`World::handle_admission_time`](crate::World::handle_admission_time).
    Admitted(SessionId),
    /// Engage the e-stop.
    EStop,
    /// Store the grant at this place in the arena.
    Grant(usize, Grant),
    Audit(audit::Event),
}

#[derive(Default)]
pub(crate) struct Outputs {
    queue: VecDeque<Output>,
    /// For lockstep: the robots have orders to answer.
    pub needs_step: bool,
}

impl Outputs {
    pub fn push(&mut self, output: Output) {
        self.queue.push_back(output);
    }

    pub fn pop(&mut self) -> Option<Output> {
        self.queue.pop_front()
    }

    pub fn order(&mut self, robot: usize, order: Order) {
        self.needs_step |= matches!(order, Order::StopWord(_) | Order::Request(..));
        self.push(Output::Order(robot, order));
    }
}
