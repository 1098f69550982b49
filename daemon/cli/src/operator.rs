//! The operator socket's messages, and the commands' end of it.

use crate::status::Status;
use anyhow::{Context, anyhow, bail};
use awpd_drivers::Disturbance;
use awpd_os::socket;
use awpd_world::{Embodiment, Sensor};
use serde::{Deserialize, Serialize};
use std::path::Path;
use std::time::Duration;

pub const SOCKET: &str = "operator.sock";
pub const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub enum Request {
    Status {
        reset_timing: bool,
    },
    Estop,
    Release,
    Offer,
    ReloadTokens,
    /// With a session's id.
    Kick(String),
    /// With the robot's index.
    Disturb(usize, Disturbance),
}

/// What a running daemon serves.
#[derive(Clone, Serialize, Deserialize)]
pub struct Offer {
    pub embodiments: Vec<Embodiment>,
    pub is_lockstep: bool,
    pub sensors: Vec<Sensor>,
    pub action_types: Vec<String>,
    pub channels: Vec<String>,
    pub watchdog_ms: u64,
    pub stream_watchdog_ms: u64,
}

#[derive(Serialize, Deserialize)]
pub enum Response {
    Status(Box<Status>),
    Offer(Offer),
    Done,
    Failed(String),
}

fn ask(state_dir: &Path, request: &Request) -> anyhow::Result<Response> {
    let stream = socket::connect(state_dir, SOCKET).map_err(|error| {
        let remedy = match error.kind() {
            std::io::ErrorKind::PermissionDenied => {
                "run as the daemon's user, or in its `operators_group`"
            }
            _ => "start `awpd run`, or give its --state-dir",
        };
        anyhow!("no daemon can be reached in {state_dir:?}: {error}; {remedy}")
    })?;
    stream.set_read_timeout(Some(TIMEOUT))?;
    socket::send(&stream, request, &[])?;
    match socket::receive(&stream).context("the daemon does not answer")?.0 {
        Response::Failed(why) => bail!(why),
        response => Ok(response),
    }
}

pub fn is_running(state_dir: &Path) -> bool {
    socket::connect(state_dir, SOCKET).is_ok()
}

pub fn offer(state_dir: &Path) -> anyhow::Result<Offer> {
    match ask(state_dir, &Request::Offer)? {
        Response::Offer(offer) => Ok(offer),
        _ => bail!("the daemon is another version of awpd"),
    }
}

pub fn order(state_dir: &Path, request: Request) -> anyhow::Result<()> {
    ask(state_dir, &request).map(drop)
}

pub fn status(state_dir: &Path, reset_timing: bool) -> anyhow::Result<Status> {
    match ask(state_dir, &Request::Status { reset_timing })? {
        Response::Status(status) => Ok(*status),
        _ => bail!("the daemon is another version of awpd"),
    }
}
