//! What the real-time thread needs from a robot, and the drivers that provide it.

mod bridge;
pub mod external;
pub mod feetech;
pub mod franka;
pub mod mock;
mod options;
pub mod sim;

use awpd_control::Joints;
pub use awpd_control::cycle::Reading;
pub use awpd_control::limiter::Command;
use awpd_control::model::{Joint, Model};
pub use awpd_control::monitor::{Sample, Sensing};
pub use awpd_proto::disturbance::Disturbance;
pub use options::{Options, Setup};
use serde::Deserialize;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The facts about a driver that never change.
#[derive(Clone, Copy, Debug)]
pub struct Profile {
    /// Nothing physical moves, so the driver may run without real-time privileges.
    pub simulated: bool,
    /// The robot has a 1 kHz clock of its own, and [`Driver::wait_for_cycle`] follows it.
    pub paces_loop: bool,
    /// How long after a sample the command must be written. It caps the reply window.
    pub reply_deadline_ns: u64,
    pub sensing: Sensing,
}

/// What has gone wrong between a driver and its robot, short of a fault.
#[derive(Default)]
pub struct Health {
    /// Cycles of the robot's in which no state came, or no command went.
    pub missed: AtomicU64,
    pub corrupt: AtomicU64,
}

impl Health {
    fn count_missed(&self, cycles: u64) {
        self.missed.fetch_add(cycles, Relaxed);
    }

    fn count_corrupt(&self) {
        self.corrupt.fetch_add(1, Relaxed);
    }
}

/// How a robot is left when the daemon exits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EndState {
    /// The drives keep their position.
    #[default]
    Hold,
    /// The drives go limp. An arm without brakes falls.
    TorqueOff,
}

/// A robot's connection. A driver's constructor may block and refuse; so may `close`.
///
/// The other methods run on the real-time thread, so they must not allocate, lock, log, panic or
/// wait without a bound. A driver for a slow bus does its I/O on a thread of its own, and answers
/// [`Reading::Nothing`] in the cycles between samples.
pub trait Driver: Send {
    fn profile(&self) -> Profile;

    /// The robot's own words for each code of [`Reading::Fault`]. Called once, before the loop starts.
    fn fault_names(&self) -> Vec<String>;

    /// Called once, before the loop starts.
    fn health(&self) -> Arc<Health> {
        Arc::default()
    }

    /// The limits that the robot itself states, joint by joint; 0 for one that it does not. Where
    /// they are tighter than the model's, they hold. Called once, before the loop starts.
    fn reported_limits(&self, _model: &Model) -> Vec<Joint> {
        Vec::new()
    }

    /// Only for a robot that paces the loop: returns when its next state is ready, which
    /// should be at `due_ns`, and at `latest_ns` in any case.
    fn wait_for_cycle(&mut self, _due_ns: u64, _latest_ns: u64) {}

    fn read(&mut self, now_ns: u64) -> Reading;

    /// Never called before a sample has been read, or after a fault until the next sample.
    fn write(&mut self, command: &Command);

    /// Puts a simulated robot at rest at `q`. A real robot answers false.
    fn reset(&mut self, _q: &Joints) -> bool {
        false
    }

    /// For a simulated robot that has any randomness.
    fn seed(&mut self, _seed: u64) {}

    /// Its whole state. This and `restore` are called only in lockstep, and so may allocate.
    fn save(&self) -> Vec<u8> {
        Vec::new()
    }

    /// False if `saved` is not from `save`.
    fn restore(&mut self, _saved: &[u8]) -> bool {
        false
    }

    /// For lockstep: a simulated robot that would go on exactly as this one.
    fn twin(&self) -> Option<Box<dyn Driver>> {
        None
    }

    /// A real robot ignores this.
    fn disturb(&mut self, _disturbance: &Disturbance) {}

    /// Called once the robot is at rest.
    fn close(self: Box<Self>, end: EndState) -> io::Result<()>;
}
