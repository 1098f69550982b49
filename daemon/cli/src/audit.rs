//! `awpd audit verify` and `awpd audit export`.

use crate::say;
use anyhow::ensure;
use awpd_gateway::audit::Source;
use awpd_gateway::audit::verify::{self, Intact};
use awpd_offline::export::{self, Action};
use awpd_offline::{HASH_ONLY, Recording};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Logs {
    /// A session's id, its log's file, or an audit directory [default: the state directory's]
    #[arg(value_name = "LOG")]
    logs: Vec<PathBuf>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Mcap,
    Lerobot,
}

#[derive(clap::Args)]
pub struct Export {
    #[command(flatten)]
    logs: Logs,
    /// The new file, or the new folder of a dataset
    #[arg(long, value_name = "PATH")]
    out: PathBuf,
    /// [default: mcap if --out ends in .mcap, or else lerobot]
    #[arg(long)]
    format: Option<Format>,
    /// Of the dataset [default: one frame a tick in lockstep, or else 30]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=1000))]
    fps: Option<u64>,
    /// As the dataset's action, take the positions that were asked for, and not those that the limiter let through
    #[arg(long)]
    asked: bool,
}

impl Logs {
    /// The oldest first. Of a directory, those that are replay bundles.
    pub fn open(&self, state_dir: &Path) -> anyhow::Result<Vec<Recording>> {
        let (audit_dir, mut found) = (state_dir.join(crate::daemon::AUDIT_DIR), Vec::new());
        for name in if self.logs.is_empty() { std::slice::from_ref(&audit_dir) } else { &self.logs }
        {
            let opened = match Source::named(name, &audit_dir) {
                Ok(source) if source.session().is_some() || !name.is_dir() => vec![source],
                Err(error) if !name.is_dir() => return Err(error),
                _ => Source::all_in(name)?,
            };
            let before = found.len();
            for source in opened {
                found.extend(Recording::open(source)?);
            }
            ensure!(found.len() > before, "{name:?} {HASH_ONLY}");
        }
        found.sort_by_key(|recording| recording.anchor);
        Ok(found)
    }
}

/// It shows only at a terminal.
pub fn progress_bar() -> ProgressBar {
    let style = ProgressStyle::with_template("{wide_bar} {percent:>3}%, {eta} left");
    let bar = ProgressBar::new(0).with_style(style.expect("the template is valid"));
    bar.with_finish(ProgressFinish::AndClear)
}

pub fn export(
    state_dir: &Path,
    Export { logs, out, format, fps, asked }: Export,
) -> anyhow::Result<()> {
    let recordings = logs.open(state_dir)?;
    let is_mcap = out.extension().is_some_and(|end| end == "mcap");
    let summary = match format.unwrap_or(if is_mcap { Format::Mcap } else { Format::Lerobot }) {
        Format::Mcap => export::mcap(&recordings, &out, &progress_bar())?,
        Format::Lerobot => {
            let action = if asked { Action::Asked } else { Action::Commanded };
            export::lerobot(&recordings, &out, fps, action, &progress_bar())?
        }
    };
    say(format!("{}: {summary}", out.display()))
}

pub fn verify(dir: &Path) -> anyhow::Result<()> {
    let sessions = Source::all_in(dir)?;
    let mut broken = Vec::new();
    for session in &sessions {
        match verify::check(session) {
            Ok(Intact { records, files, closed }) => {
                let end = if closed { "closed" } else { "not closed: still running, or cut short" };
                say(format!("{session}: intact, {records} records in {files} file(s), {end}"))?;
            }
            Err(error) => broken.push(format!("{error:#}")),
        }
    }
    ensure!(
        broken.is_empty(),
        "{} of {} chains are broken:\n{}",
        broken.len(),
        sessions.len(),
        broken.join("\n")
    );
    say(format!("{} chain(s) checked, none broken", sessions.len()))
}
