//! Finding a daemon.

use crate::errors::{invalid, raise};
use crate::records::{self, Record};
use crate::robot::Robot;
use crate::values::{self, Given};
use crate::waiting::{interrupt, wait};
use awpd_client::Options;
use pyo3::prelude::*;
use std::path::PathBuf;

pub fn options(
    py: Python,
    url: Option<String>,
    token: Option<String>,
    state_dir: Option<PathBuf>,
    ca_file: Option<PathBuf>,
) -> Options {
    // Every policy's program is the interpreter, so the script says more.
    let script =
        py.import("sys").and_then(|sys| sys.getattr("argv")?.get_item(0)?.extract::<PathBuf>());
    let name =
        script.ok().and_then(|script| Some(script.file_name()?.to_string_lossy().into_owned()));
    let name = name.filter(|name| !name.starts_with('-'));
    Options { url, token, state_dir, ca_file, name, interrupt, ..Options::default() }
}

/// Binds an arm: by default the first of the daemon on this machine, or of the one in AWPD_URL.
///
/// `joints` names the joints in your own order, which then holds in both directions. `gripper`
/// binds the gripper too, and `impedance` asks for `Robot.impedance`. `task` says what the session
/// is for, and `takeover` is a token from the holder's `Robot.transfer`.
#[pyfunction]
#[pyo3(signature = (
    url=None, *, token=None, state_dir=None, ca_file=None, binding="auto", arm=None, joints=None,
    gripper=false, impedance=false, observe_only=false, task=None, takeover=None, seed=None,
    rate_hz=1000.0, tune_thread=true,
))]
#[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
pub fn connect(
    py: Python,
    url: Option<String>,
    token: Option<String>,
    state_dir: Option<PathBuf>,
    ca_file: Option<PathBuf>,
    binding: &str,
    arm: Option<String>,
    joints: Option<Vec<String>>,
    gripper: bool,
    impedance: bool,
    observe_only: bool,
    task: Option<String>,
    takeover: Option<String>,
    seed: Option<Given>,
    rate_hz: f64,
    tune_thread: bool,
) -> PyResult<Robot> {
    if !(rate_hz > 0.0 && rate_hz.is_finite()) {
        return Err(invalid(format!("rate_hz is {rate_hz}; give a rate above 0, up to 1000")));
    }
    let options = Options {
        binding: (binding != "auto").then(|| binding.parse()).transpose().map_err(raise)?,
        embodiment: arm,
        joints,
        gripper,
        impedance,
        observe_only,
        task,
        takeover,
        seed: seed.map(|seed| values::whole("seed", seed)).transpose()?,
        rate_hz,
        tune_thread,
        ..options(py, url, token, state_dir, ca_file)
    };
    Robot::new(py, wait(py, || options.connect())?)
}

/// Lists a daemon's arms and sensors, without binding anything.
#[pyfunction]
#[pyo3(signature = (url=None, *, token=None, state_dir=None, ca_file=None))]
pub fn describe(
    py: Python<'_>,
    url: Option<String>,
    token: Option<String>,
    state_dir: Option<PathBuf>,
    ca_file: Option<PathBuf>,
) -> Record<'_> {
    let options = options(py, url, token, state_dir, ca_file);
    records::description(py, &wait(py, || options.describe())?)
}
