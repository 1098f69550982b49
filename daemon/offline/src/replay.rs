//! Runs a recording again, and compares. `docs/replay.md` says what is compared.

mod cycles;
mod session;

pub use session::Compared;

use crate::recording::{Record, Recording};
use anyhow::Context;
use cycles::Cycles;
use indicatif::ProgressBar;
use session::Session;

pub struct Report {
    /// Of all robots together.
    pub cycles: u64,
    /// Only for lockstep.
    pub world: Option<Compared>,
    pub is_closed: bool,
}

/// An error names the first difference. `on_stop` hears of each stop that nobody asked for.
pub fn replay(
    recording: &Recording,
    bar: &ProgressBar,
    mut on_stop: impl FnMut(String) -> anyhow::Result<()>,
) -> anyhow::Result<Report> {
    bar.set_length(recording.source.size_bytes()?);
    let mut cycles = Cycles::new(recording);
    let mut session = recording.bundle.settings.lockstep.map(|_| Session::new(recording));
    let kinds: &[_] =
        if session.is_some() { &["tape", "message", "frame", "input"] } else { &["tape"] };
    let read = recording.read(kinds, bar, |record| match (record, &mut session) {
        (Record::Tape { robot, entries }, _) => cycles.play(robot, &entries, &mut on_stop),
        (record, Some(session)) => session.take(record),
        (_, None) => Ok(()),
    });
    let intact = match recording.awpd_version.as_str() {
        env!("CARGO_PKG_VERSION") => read?,
        other => {
            read.with_context(|| format!("it is from awpd {other}, which may compute otherwise"))?
        }
    };
    let world = session.map(|session| session.finish(intact.closed)).transpose()?;
    Ok(Report { cycles: cycles.count, world, is_closed: intact.closed })
}
