//! AWP's world side as a state machine: sessions, grants and actions. It does no I/O and reads no
//! clock, and it never decides whether motion is safe.
//!
//! Give [`World`] each input through a `handle_*` method, with the time, and then carry out
//! everything that [`World::poll_output`] returns, in order. In lockstep, also take the steps that
//! [`World::poll_step`] asks for.

mod actions;
mod admission;
mod allowance;
mod approvals;
pub mod audit;
mod catalog;
mod control;
mod credentials;
mod digest;
mod ending;
mod facts;
mod holding;
mod job;
mod lockstep;
mod manifest;
mod observations;
mod opening;
mod output;
mod outside;
mod params;
mod parking;
mod payloads;
mod reset;
mod roster;
mod sensors;
mod session;
mod sessions;
mod setpoints;
mod settings;
mod snapshots;
mod streams;
mod task;
mod telemetry;
mod tick_frames;

pub use allowance::Allowance;
pub use catalog::{Channel, HOME, channels};
pub use control::Peer;
pub use credentials::{Credential, ScopedToken, sha256_hex};
pub use output::{Class, ConnectionId, Order, OutFrame, Output, SessionId};
pub use outside::Outside;
pub use roster::SessionSummary;
pub use sensors::{Feed, Sensor, Want, feeds};
pub use settings::{
    Embodiment, EmbodimentKind, Lockstep, OwnTokens, Profile, SafeState, Settings, TickAuthority,
};
pub use streams::{Binding, ShmTicket};
pub use task::Task;

use awpd_proto::NS_PER_MS;
use awpd_proto::webtransport::Fingerprints;
use awpd_shm_layout::records::RobotState;
use catalog::Catalog;
use control::Connection;
use job::Robot;
use output::Outputs;
use session::Session;
use snapshots::Snapshot;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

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
    /// What sessions and robots go by. In lockstep it is simulated, and otherwise it is `wall_ns`.
    now_ns: u64,
    /// The monotonic time that the caller gives. Connections and tokens go by it.
    wall_ns: u64,
    /// Unix time less monotonic time.
    unix_offset_ns: i128,
    connections: BTreeMap<ConnectionId, Connection>,
    sessions: BTreeMap<SessionId, Session>,
    robots: Vec<Robot>,
    reset: Option<reset::Reset>,
    ticker: lockstep::Ticker,
    snapshots: HashMap<String, Arc<Snapshot>>,
    saving: Option<(snapshots::Purpose, Snapshot)>,
    audit_health: AuditHealth,
    counters: Counters,
    /// Numbers actions and attachments. It starts at the time, so no earlier gateway used it.
    next_number: u64,
    out: Outputs,
}

impl World {
    /// `stops` holds each robot's stop word as an earlier gateway left it, and `simulated_ns` the
    /// robots' time in lockstep.
    pub fn new(
        settings: Settings,
        stops: &[u64],
        entropy: Entropy,
        now_ns: u64,
        simulated_ns: u64,
    ) -> Self {
        let mut world = Self {
            robots: stops
                .iter()
                .take(settings.embodiments.len())
                .copied()
                .map(Robot::new)
                .collect(),
            sensor_faults: vec![None; settings.sensors.len()],
            fingerprints: Fingerprints::default(),
            now_ns: if settings.lockstep.is_some() { simulated_ns } else { now_ns },
            catalog: Catalog::new(settings),
            entropy,
            tokens: Vec::new(),
            wall_ns: now_ns,
            unix_offset_ns: 0,
            connections: BTreeMap::new(),
            sessions: BTreeMap::new(),
            reset: None,
            ticker: lockstep::Ticker::default(),
            snapshots: HashMap::new(),
            saving: None,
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

    /// Call this before each input, so that no motion is admitted once the log is known to fail.
    pub fn handle_audit_health(&mut self, now_ns: u64, health: AuditHealth) {
        self.set_time(now_ns);
        // Lockstep waits for the log instead.
        let stalled = health == AuditHealth::Stalled && !self.is_lockstep();
        if std::mem::replace(&mut self.audit_health, health) != health && stalled {
            self.stop_for_audit();
        }
    }

    /// Call this every few milliseconds. The wall clock only anchors new sessions.
    pub fn handle_timers(&mut self, now_ns: u64, unix_ns: i128) {
        self.set_time(now_ns);
        self.unix_offset_ns = unix_ns - i128::from(self.wall_ns);
        self.drop_silent_connections();
        self.end_lapsed_grants();
        self.run_session_timers();
        self.report_sensor_faults();
        // Lockstep runs its actions' timers with each advance.
        if !self.is_lockstep() {
            (0..self.robots.len()).for_each(|robot| self.run_action_timers(robot));
        }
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
        self.wall_ns = self.wall_ns.max(now_ns);
        if !self.is_lockstep() {
            self.now_ns = self.wall_ns;
        }
    }

    fn new_secret(&mut self) -> String {
        let mut random = [0; 32];
        (self.entropy)(&mut random);
        audit::secret(random)
    }

    fn number(&mut self) -> u64 {
        self.next_number += 1;
        self.next_number
    }
}
