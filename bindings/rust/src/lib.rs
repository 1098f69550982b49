//! A blocking client for awpd: over shared memory on the robot's computer, and WebTransport elsewhere.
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
mod connection;
mod control;
mod dial;
mod error;
mod inbox;
mod lockstep;
mod manifest;
mod network;
mod observation;
mod order;
mod robot;
mod sensor;
mod session;
mod stopper;
mod transport;

pub use action::{Action, Chunk, Setpoint, Timing};
pub use approver::{ApprovalRequest, Approver, Decision};
pub use awpd_proto::lifecycle::{Reason, State};
pub use awpd_proto::sensor::{Dtype, ImageFormat, Layout};
pub use awpd_shm_layout::MAX_JOINTS;
pub use awpd_shm_layout::records::{Phase, Verdict};
pub use error::Error;
pub use inbox::Event;
pub use manifest::{ArmInfo, Description, JointInfo, SensorInfo};
pub use observation::Observation;
pub use robot::Robot;
pub use sensor::{Frame, Sensor};
pub use stopper::Stopper;
pub use transport::Binding;

use awpd_os::paths;
use std::path::PathBuf;

/// It has no `Debug`, which would put the token in logs.
#[derive(Clone)]
pub struct Options {
    /// The connection string from `awpd status`. By default `AWPD_URL`, or else the daemon on this machine.
    pub url: Option<String>,
    /// The authorities to trust, as PEM, if the URL pins no key. By default, the system's.
    pub ca_file: Option<PathBuf>,
    /// Only this one. By default the first that works of `shm`, `webtransport` and `ws`.
    pub binding: Option<Binding>,
    /// The daemon's state directory. By default, where `awpd run` puts it.
    pub state_dir: Option<PathBuf>,
    /// By default `AWPD_TOKEN`, or else the content of `agents/agent.token` in the state directory.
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
    /// What the session is for, for operators, approvers and datasets.
    pub task: Option<String>,
    /// Take the arm over from the session that made this token with [`Robot::transfer`].
    pub takeover: Option<String>,
    /// For a simulated robot's noise.
    pub seed: Option<u64>,
    pub rate_hz: f64,
    /// On shared memory, take the daemon's real-time core out of the calling thread's affinity, and make that
    /// thread's sleeps precise.
    pub tune_thread: bool,
    /// What operators see this session as. By default, the program's name.
    pub name: Option<String>,
    /// Asked every 20 ms or so, on the thread of a call that is waiting. If it says yes, the call
    /// fails with [`Error::Interrupted`]; a call of the [`Robot`]'s also stops the arm.
    pub interrupt: fn() -> bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            url: None,
            ca_file: None,
            binding: None,
            state_dir: None,
            token: None,
            embodiment: None,
            joints: None,
            observe_only: false,
            gripper: false,
            impedance: false,
            task: None,
            takeover: None,
            seed: None,
            rate_hz: 1000.0,
            tune_thread: true,
            name: None,
            interrupt: || false,
        }
    }
}

impl Options {
    pub fn connect(&self) -> Result<Robot, Error> {
        session::open(self).map(Robot::new)
    }

    /// Lists the daemon's arms and sensors. It opens no session.
    pub fn describe(&self) -> Result<Description, Error> {
        manifest::describe(&session::greet(self, &paths::agents_token())?.1)
    }
}

/// Binds the first arm of the daemon on this machine, or of the one in `AWPD_URL`.
pub fn connect() -> Result<Robot, Error> {
    Options::default().connect()
}
