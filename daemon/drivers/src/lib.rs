//! What the real-time thread needs from a robot, and the drivers that provide it.

pub mod mock;
pub mod sim;

use awpd_control::Joints;
pub use awpd_control::cycle::Reading;
pub use awpd_control::limiter::Command;
use awpd_control::model::{Joint, Model};
pub use awpd_control::monitor::{Sample, Sensing};
use serde::{Deserialize, Serialize};
use std::io;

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
    /// The robot's own words for each code of [`Reading::Fault`].
    pub fault_names: &'static [&'static str],
}

/// Something that happens to a simulated robot.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Disturbance {
    /// Displaces a joint. The next sample shows it moving at `speed`.
    Push {
        joint: usize,
        by: f64,
        speed: f64,
    },
    /// Presses on the tip for a moment.
    Force {
        newtons: f64,
    },
    /// Holds a joint fast until `Clear`.
    Jam {
        joint: usize,
    },
    /// Has the robot stop itself until `Clear`.
    Fault {
        code: u32,
    },
    Clear,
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

    /// The limits that the robot itself states, joint by joint; 0 for one that it does not. Where
    /// they are tighter than the model's, they hold. Called once, before the loop starts.
    fn reported_limits(&self, _model: &Model) -> Vec<Joint> {
        Vec::new()
    }

    /// Only for a robot that paces the loop: returns when its next state is ready, and at
    /// `timeout_ns` at the latest.
    fn wait_for_cycle(&mut self, _timeout_ns: u64) {}

    fn read(&mut self, now_ns: u64) -> Reading;

    /// Never called before a sample has been read, or after a fault until the next sample.
    fn write(&mut self, command: &Command);

    /// Puts a simulated robot at rest at `q`. A real robot answers false.
    fn reset(&mut self, _q: &Joints) -> bool {
        false
    }

    /// A real robot ignores this.
    fn disturb(&mut self, _disturbance: &Disturbance) {}

    /// Called once the robot is at rest.
    fn close(self: Box<Self>, end: EndState) -> io::Result<()>;
}
