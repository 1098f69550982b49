//! awpd's trusted plane, on iceoryx2: a sensor's process publishes its frames here, a driver's
//! process exchanges states for commands, and local tools read the tap.
//!
//! ```no_run
//! # fn capture(pixels: &mut [u8]) {}
//! # fn main() -> Result<(), awpd_bus::Error> {
//! use awpd_bus::{Bus, ImageFormat, Layout, now_ns};
//!
//! let layout = Layout::Image { format: ImageFormat::Rgb8, width: 1280, height: 720 };
//! let camera = Bus::open(None)?.publisher("wrist", layout)?;
//! loop {
//!     let mut frame = camera.loan(1280 * 720 * 3)?;
//!     capture(&mut frame);
//!     frame.send(now_ns())?;
//! }
//! # }
//! ```

mod plant;
mod sensor;
mod tap;

pub use awpd_os::clock::now_ns;
pub use awpd_proto::disturbance::Disturbance;
pub use awpd_proto::packed::Proprio;
pub use awpd_proto::sensor::{Dtype, ImageFormat, Layout};
pub use plant::{Heard, Plant, PlantCommand, PlantLink, PlantState, Reply};
pub use sensor::{Loan, Publisher, Sample, Subscriber};
pub use tap::{TapReader, TapWriter};

use iceoryx2::port::listener::Listener;
use iceoryx2::prelude::{
    Config, FileName, LogLevel, Node, NodeBuilder, SemanticString, ServiceName, SignalHandlingMode,
    ipc,
};
use iceoryx2::service::builder::Builder;
use sha2::{Digest, Sha256};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// iceoryx2's errors show only the name of their variant, so each gets what was being done.
fn failed<E: std::fmt::Display>(doing: &str) -> impl Fn(E) -> Error {
    move |error| Error(format!("cannot {doing}: {error}"))
}

/// A signal may cut the wait short. Whatever else makes it fail must not make the caller spin.
fn wait(listener: &Listener<ipc::Service>, timeout: Duration) {
    // To a socket, a timeout that rounds to zero means none.
    if listener.timed_wait(|_| (), timeout.max(Duration::from_micros(2))).is_err() {
        std::thread::sleep(Duration::from_millis(1));
    }
}

/// iceoryx2's `root-path` and `prefix` for one state directory, which keep two daemons apart.
pub struct Address {
    pub root_path: PathBuf,
    pub prefix: String,
}

impl Address {
    /// The root holds sockets, whose paths must be short, so it cannot be in the state directory.
    pub fn of(state_dir: &Path) -> Result<Self, Error> {
        let dir = state_dir.canonicalize().map_err(|error| {
            Error(format!("{state_dir:?}: {error}; run awpd once, or name its state directory"))
        })?;
        let name = format!(
            "awpd-{}",
            faster_hex::hex_string(&Sha256::digest(dir.as_os_str().as_bytes())[..6])
        );
        Ok(Self { root_path: Path::new("/dev/shm").join(&name), prefix: name + "-" })
    }

    /// Anyone can make a folder in `/dev/shm`, so one that is there already must be checked.
    fn claim_root(&self) -> Result<(), Error> {
        let root = &self.root_path;
        let made = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(root);
        let found = made.and_then(|()| root.symlink_metadata()).map_err(failed("use /dev/shm"))?;
        let is_private = found.is_dir()
            && found.uid() == rustix::process::geteuid().as_raw()
            && found.mode() & 0o022 == 0;
        is_private.then_some(()).ok_or_else(|| {
            Error(format!(
                "{root:?} is not this user's alone; run as the daemon's user, or remove it"
            ))
        })
    }
}

/// One thread's connection to a daemon's bus. The daemon need not be running.
#[derive(Clone)]
pub struct Bus(Rc<Node<ipc::Service>>);

impl Bus {
    /// By default, for the state directory that `awpd run` would use. This also clears away what
    /// processes that have ended have left on the bus.
    pub fn open(state_dir: Option<&Path>) -> Result<Self, Error> {
        let address =
            Address::of(&state_dir.map_or_else(awpd_os::paths::default_state_dir, Path::to_owned))?;
        address.claim_root()?;
        iceoryx2::prelude::set_log_level_from_env_or(LogLevel::Fatal);
        let mut config = Config::default();
        let root = iceoryx2::prelude::Path::new(address.root_path.as_os_str().as_bytes());
        config.global.set_root_path(&root.map_err(failed("name the bus"))?);
        config.global.prefix =
            FileName::new(address.prefix.as_bytes()).map_err(failed("name the bus"))?;
        let node = NodeBuilder::new()
            .config(&config)
            .signal_handling_mode(SignalHandlingMode::Disabled)
            .create();
        Ok(Self(Rc::new(node.map_err(failed("join the bus"))?)))
    }

    fn service(&self, kind: &str, id: &str) -> Result<Builder<ipc::Service>, Error> {
        let name = ServiceName::new(&format!("{kind}/{id}")).map_err(failed("name the service"))?;
        Ok(self.0.service_builder(&name))
    }
}
