//! A blocking client for awpd, over shared memory.
//!
//! ```no_run
//! # fn policy(q: &[f64]) -> Vec<f64> { q.to_vec() }
//! # fn main() -> Result<(), awpd_client::Error> {
//! use awpd_client::{Setpoint, Timing};
//!
//! let mut robot = awpd_client::connect()?;
//! robot.move_to_pose([0.2, 0.0, 0.4], [0.0, 0.0, 0.0, 1.0])?;
//! robot.servo(Timing::SameCycle)?;
//! for _ in 0..5000 {
//!     let observation = robot.observe()?;
//!     robot.send(Setpoint::Position(&policy(observation.q())))?;
//! }
//! robot.stop()
//! # }
//! ```
//!
//! The session's watchdog is fed only from the calls that you make, so a hung policy stops the arm.
//! A background thread answers the daemon's pings, so a long pause does not lose the session.

mod action;
mod approver;
mod attachment;
mod control;
mod error;
mod order;
mod robot;
mod session;

pub use action::{Action, Chunk, Setpoint, Timing};
pub use approver::{ApprovalRequest, Approver, Decision};
pub use attachment::{Observation, Stopper};
pub use awpd_proto::lifecycle::{Reason, State};
pub use awpd_shm_layout::records::{Phase, Verdict};
pub use control::Event;
pub use error::Error;
pub use robot::Robot;

use std::path::PathBuf;

#[derive(Clone, Debug)]
pub struct Options {
    /// The daemon's state directory. By default, where `awpd run` puts it.
    pub state_dir: Option<PathBuf>,
    /// By default, the content of `agent.token` in the state directory.
    pub token: Option<String>,
    /// The arm's id. By default, the first.
    pub embodiment: Option<String>,
    /// The order of all joint values, in both directions. By default, root to tip.
    pub joints: Option<Vec<String>>,
    /// Watch the arm without binding it.
    pub observe_only: bool,
    /// Bind the arm's gripper too, to see it in observations and set it in setpoints and chunks.
    pub gripper: bool,
    /// Ask for the impedance stream too.
    pub impedance: bool,
    pub rate_hz: f64,
    /// Take the daemon's real-time core out of the calling thread's affinity, and make that
    /// thread's sleeps precise.
    pub tune_thread: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            state_dir: None,
            token: None,
            embodiment: None,
            joints: None,
            observe_only: false,
            gripper: false,
            impedance: false,
            rate_hz: 1000.0,
            tune_thread: true,
        }
    }
}

impl Options {
    pub fn connect(&self) -> Result<Robot, Error> {
        session::open(self).map(Robot::new)
    }
}

/// Binds the first arm of the daemon on this machine.
pub fn connect() -> Result<Robot, Error> {
    Options::default().connect()
}
