//! AWP's world side as a state machine: sessions, grants and actions. It does no I/O and reads no
//! clock, and it never decides whether motion is safe.
//!
//! Give [`World`] each input through a `handle_*` method, with the time, and then carry out
//! everything that [`World::poll_output`] returns, in order.

mod actions;
mod admission;
mod approvals;
pub mod audit;
mod catalog;
mod control;
mod credentials;
mod facts;
mod job;
mod manifest;
mod observations;
mod output;
mod params;
mod parking;
mod payloads;
mod reset;
mod roster;
mod sensors;
mod session;
mod sessions;
mod setpoints;
mod streams;
mod telemetry;

pub use catalog::{Embodiment, EmbodimentKind, Profile, SafeState, Settings, channels};
pub use control::Peer;
pub use credentials::{Credential, ScopedToken, sha256_hex};
pub use output::{Class, ConnectionId, Order, OutFrame, Output, SessionId};
pub use roster::SessionSummary;
pub use sensors::{Feed, Sensor, Want, feeds};
pub use streams::{Binding, ShmTicket};

use awpd_proto::webtransport::Fingerprints;
use awpd_shm_layout::records::RobotState;
use catalog::Catalog;
use control::Connection;
use job::Robot;
use output::Outputs;
use session::Session;
use std::collections::BTreeMap;

const NS_PER_MS: u64 = awpd_control::NS_PER_MS;

/// Fills a buffer with unguessable bytes.
pub type Entropy = Box<dyn FnMut(&mut [u8]) + Send>;

/// Whether the audit log can take more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum AuditHealth {
    #[default]
    Good,
    /// Free space is below the floor: new motion is refused.
    DiskLow,
    /// The writer's queue is full: robots stop and frames pause.
    Stalled,
}

/// Input that was dropped or refused for its form.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub malformed_messages: u64,
    pub dropped_frames: u64,
}

pub struct World {
    catalog: Catalog,
    entropy: Entropy,
    tokens: Vec<ScopedToken>,
    fingerprints: Fingerprints,
    /// For each sensor, why it gives no frames.
    sensor_faults: Vec<Option<String>>,
    now_ns: u64,
    /// Unix time less monotonic time.
    unix_offset_ns: i128,
    connections: BTreeMap<ConnectionId, Connection>,
    sessions: BTreeMap<SessionId, Session>,
    robots: Vec<Robot>,
    reset: Option<reset::Reset>,
    audit_health: AuditHealth,
    counters: Counters,
    /// Numbers actions and attachments. It starts at the time, so no earlier gateway used it.
    next_number: u64,
    out: Outputs,
}

impl World {
    /// `stops` holds each robot's stop word as an earlier gateway left it.
    pub fn new(settings: Settings, stops: &[u64], entropy: Entropy, now_ns: u64) -> Self {
        let mut world = Self {
            robots: stops
                .iter()
                .take(settings.embodiments.len())
                .copied()
                .map(Robot::new)
                .collect(),
            sensor_faults: vec![None; settings.sensors.len()],
            fingerprints: Fingerprints::default(),
            catalog: Catalog::new(settings),
            entropy,
            tokens: Vec::new(),
            now_ns,
            unix_offset_ns: 0,
            connections: BTreeMap::new(),
            sessions: BTreeMap::new(),
            reset: None,
            audit_health: AuditHealth::default(),
            counters: Counters::default(),
            next_number: now_ns,
            out: Outputs::default(),
        };
        // The answer to this stop tells the world each robot's epoch and the state of the e-stop.
        for robot in 0..world.robots.len() {
            world.out.order(robot, Order::Holder(0));
            world.ask_stop(robot);
        }
        world
    }

    /// Whether every robot has answered, so that agents may be let in.
    pub fn is_ready(&self) -> bool {
        self.robots.iter().all(Robot::has_obeyed_stops)
    }

    pub fn poll_output(&mut self) -> Option<Output> {
        self.out.pop()
    }

    pub fn counters(&self) -> Counters {
        self.counters
    }

    /// Takes a robot's newest state. Give it before the facts that were read with it.
    pub fn handle_state(&mut self, now_ns: u64, robot: usize, state: &RobotState) {
        self.set_time(now_ns);
        if let Some(robot) = self.robots.get_mut(robot) {
            robot.state = *state;
        }
    }

    /// Call this every few milliseconds. The wall clock only anchors new sessions.
    pub fn handle_timers(&mut self, now_ns: u64, unix_ns: i128, audit_health: AuditHealth) {
        self.set_time(now_ns);
        self.unix_offset_ns = unix_ns - i128::from(self.now_ns);
        let stalled = audit_health == AuditHealth::Stalled;
        if std::mem::replace(&mut self.audit_health, audit_health) != audit_health && stalled {
            self.stop_for_audit();
        }
        self.drop_silent_connections();
        self.end_lapsed_grants();
        self.run_session_timers();
        self.report_sensor_faults();
        (0..self.robots.len()).for_each(|robot| self.run_action_timers(robot));
        self.advance();
    }

    /// Starts or finishes whatever the last input made possible.
    fn advance(&mut self) {
        for robot in 0..self.robots.len() {
            self.dispatch(robot);
            self.advance_parking(robot);
        }
        self.advance_reset();
        self.finish_closing_sessions();
    }

    fn set_time(&mut self, now_ns: u64) {
        self.now_ns = self.now_ns.max(now_ns);
    }

    fn number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number
    }
}
