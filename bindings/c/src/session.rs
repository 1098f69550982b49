//! Connecting, stopping and closing.

use crate::pointers::{array, given, text};
use crate::status::{AwpdStatus, c_string, run};
use awpd_client::{Binding, Error, Observation, Options, Robot, Stopper};
use std::ffi::{CString, c_char};
use std::mem::MaybeUninit;

pub struct AwpdRobot {
    pub(crate) robot: Robot,
    /// The last observation, which is a chunk's basis.
    pub(crate) observed: Option<Observation>,
    joint_names: Vec<CString>,
}

pub struct AwpdStopper(Stopper);

/// All zeros means every default, as does NULL for a string.
#[repr(C)]
pub struct AwpdOptions {
    /// The connection string from `awpd status`. By default AWPD_URL, or else the daemon on this machine.
    pub url: *const c_char,
    /// By default AWPD_TOKEN, or else the content of agent.token in the state directory.
    pub token: *const c_char,
    pub state_dir: *const c_char,
    /// The authorities to trust if the URL pins no key.
    pub ca_file: *const c_char,
    /// "shm", "webtransport" or "ws". By default the first that works.
    pub binding: *const c_char,
    /// The arm's id. By default the first.
    pub embodiment: *const c_char,
    /// Your own order of the joints, for every value in both directions. By default root to tip.
    pub joints: *const *const c_char,
    pub joint_count: usize,
    /// Of observations. By default 1000.
    pub rate_hz: f64,
    /// Watch the arm without binding it.
    pub observe_only: bool,
    /// Bind the arm's gripper too.
    pub gripper: bool,
    /// Ask for the impedance stream too.
    pub impedance: bool,
    /// Leave the calling thread's affinity and timer slack as they are.
    pub leave_thread: bool,
}

impl AwpdOptions {
    /// Its pointers must be valid.
    unsafe fn read(&self) -> Result<Options, Error> {
        // SAFETY: the caller vouches for every string.
        let text = |start, name| unsafe { text(start, name) };
        // SAFETY: and for the list.
        let joints = (self.joint_count > 0)
            .then(|| unsafe { array(self.joints, self.joint_count, "joints") });
        let names = |joints: &[_]| {
            joints.iter().map(|name| given(text(*name, "joints")?, "joints")).collect()
        };
        Ok(Options {
            url: text(self.url, "url")?,
            token: text(self.token, "token")?,
            state_dir: text(self.state_dir, "state_dir")?.map(Into::into),
            ca_file: text(self.ca_file, "ca_file")?.map(Into::into),
            binding: text(self.binding, "binding")?
                .filter(|name| name != "auto")
                .map(|name| name.parse())
                .transpose()?,
            embodiment: text(self.embodiment, "embodiment")?,
            joints: joints.transpose()?.map(names).transpose()?,
            rate_hz: if self.rate_hz == 0.0 { Options::default().rate_hz } else { self.rate_hz },
            observe_only: self.observe_only,
            gripper: self.gripper,
            impedance: self.impedance,
            tune_thread: !self.leave_thread,
            ..Options::default()
        })
    }
}

/// Opens a session. `options` may be NULL. `*robot` is NULL unless it succeeds.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn awpd_connect(
    options: Option<&AwpdOptions>,
    robot: Option<&mut MaybeUninit<Option<Box<AwpdRobot>>>>,
) -> AwpdStatus {
    run(|| {
        let place = given(robot, "robot")?.write(None);
        // SAFETY: the caller vouches for the pointers in the options.
        let robot = options
            .map(|options| unsafe { options.read() })
            .transpose()?
            .unwrap_or_default()
            .connect()?;
        let joint_names = robot.joint_names().iter().map(|name| c_string(name)).collect();
        *place = Some(Box::new(AwpdRobot { robot, observed: None, joint_names }));
        Ok(())
    })
}

/// Stops the arm under control, waits for rest, and frees the arm and `robot`, which may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn awpd_close(robot: Option<Box<AwpdRobot>>) {
    drop(robot);
}

#[unsafe(no_mangle)]
pub extern "C" fn awpd_joint_count(robot: Option<&AwpdRobot>) -> usize {
    robot.map_or(0, |robot| robot.joint_names.len())
}

/// NULL past the last joint. It is valid until the robot is closed.
#[unsafe(no_mangle)]
pub extern "C" fn awpd_joint_name(robot: Option<&AwpdRobot>, index: usize) -> *const c_char {
    robot
        .and_then(|robot| robot.joint_names.get(index))
        .map_or(std::ptr::null(), |name| name.as_ptr())
}

/// The name of the binding in use.
#[unsafe(no_mangle)]
pub extern "C" fn awpd_binding(robot: Option<&AwpdRobot>) -> *const c_char {
    let name = robot.map_or(c"", |robot| match robot.robot.binding() {
        Binding::Shm => c"shm",
        Binding::WebTransport => c"webtransport",
        Binding::Ws => c"ws",
        Binding::Inline => c"inline",
    });
    name.as_ptr()
}

/// Brakes, and returns once the arm is at rest. Nothing can refuse it.
#[unsafe(no_mangle)]
pub extern "C" fn awpd_stop(robot: Option<&mut AwpdRobot>) -> AwpdStatus {
    run(|| given(robot, "robot")?.robot.stop())
}

/// Engages the daemon's e-stop, which only an operator can release.
#[unsafe(no_mangle)]
pub extern "C" fn awpd_engage_estop(robot: Option<&mut AwpdRobot>) -> AwpdStatus {
    run(|| given(robot, "robot")?.robot.engage_estop())
}

/// A handle with which any thread or signal handler can stop the arm. It may outlive the robot.
#[unsafe(no_mangle)]
pub extern "C" fn awpd_stopper_new(robot: Option<&AwpdRobot>) -> Option<Box<AwpdStopper>> {
    robot.map(|robot| Box::new(AwpdStopper(robot.robot.stopper())))
}

/// Returns at once, and is async-signal-safe. `stopper` may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn awpd_stopper_stop(stopper: Option<&AwpdStopper>) {
    stopper.inspect(|stopper| stopper.0.stop());
}

/// `stopper` may be NULL.
#[unsafe(no_mangle)]
pub extern "C" fn awpd_stopper_free(stopper: Option<Box<AwpdStopper>>) {
    drop(stopper);
}
