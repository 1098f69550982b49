//! `awpd sensor`: the sources that come with awpd. Each is a process that publishes one `[[sensor]]`.

mod pattern;
mod pixels;
mod v4l2;

use crate::operator;
use anyhow::Context;
use awpd_bus::Bus;
use clap::Subcommand;
use std::path::{Path, PathBuf};

#[derive(Subcommand)]
pub enum Command {
    /// Publish a moving pattern, in the sensor's format and at its rate
    TestPattern {
        /// The sensor's id in the running daemon's config
        id: String,
    },
    /// Publish a camera's frames
    V4l2 {
        /// The sensor's id in the running daemon's config
        id: String,
        /// A path in /dev/v4l/by-id stays the same when cameras are plugged in
        #[arg(long, value_name = "PATH", default_value = "/dev/video0")]
        device: PathBuf,
    },
}

/// Runs until it is told to end. It outlives restarts of the daemon.
pub fn run(state_dir: &Path, command: Command) -> anyhow::Result<()> {
    let (Command::TestPattern { id } | Command::V4l2 { id, .. }) = &command;
    let sensors = operator::offer(state_dir)?.sensors;
    let sensor = sensors.iter().find(|sensor| sensor.id == *id).with_context(|| {
        let ids: Vec<_> = sensors.iter().map(|sensor| &sensor.id).collect();
        format!("the daemon has no sensor {id:?}, only {ids:?}; add a [[sensor]] to its config")
    })?;
    let ending = crate::catch_termination()?;
    let publisher = Bus::open(Some(state_dir))?.publisher(id, sensor.layout.clone())?;
    awpd_os::cpu::give_way();
    match &command {
        Command::TestPattern { .. } => pattern::run(sensor, &publisher, &ending),
        Command::V4l2 { device, .. } => v4l2::run(device, sensor, &publisher, &ending),
    }
}
