//! Recordings in other programs' formats. Each is written as it is read, so memory stays bounded.

mod frames;
mod lerobot;
mod mcap;
mod motion;
mod statistics;
mod table;

pub use frames::Action;
pub use lerobot::write as lerobot;
pub use mcap::write as mcap;

use crate::recording::{Frame, Recording};
use anyhow::{Context, ensure};
use awpd_world::{Feed, channels, feeds};
use std::path::Path;

/// Has `write` make `out` under another name, so that a failure leaves nothing half done.
fn write_whole<T>(out: &Path, write: impl FnOnce(&Path) -> anyhow::Result<T>) -> anyhow::Result<T> {
    ensure!(out.symlink_metadata().is_err(), "{out:?} exists; choose a new name");
    let beside = out.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let scratch =
        tempfile::tempdir_in(beside).with_context(|| format!("cannot write in {beside:?}"))?;
    let outcome = write(&scratch.path().join("out"))?;
    std::fs::rename(scratch.path().join("out"), out)?;
    Ok(outcome)
}

/// A recording's channels, each with its feed if it is a sensor's.
struct Channels(Vec<(awpd_world::Channel, Option<Feed>)>);

impl Channels {
    fn of(recording: &Recording) -> Self {
        let settings = &recording.bundle.settings;
        let (all, feeds) =
            (channels(&settings.embodiments, &settings.sensors), feeds(&settings.sensors));
        Self(
            all.into_iter()
                .map(|it| (it.clone(), it.kind.feed().map(|feed| feeds[feed].clone())))
                .collect(),
        )
    }

    fn get(&self, frame: &Frame) -> Option<&(awpd_world::Channel, Option<Feed>)> {
        self.0.iter().find(|(channel, _)| channel.id == frame.channel_id)
    }

    /// The sample as a JPEG in base64, if it is one, with its feed.
    fn jpeg<'l>(&self, sample: &Frame<'l>) -> Option<(&Feed, &'l str)> {
        let feed = self.get(sample)?.1.as_ref()?;
        Some((feed, sample.jpeg_b64.or(sample.payload_b64.filter(|_| feed.layout.is_jpeg()))?))
    }
}
