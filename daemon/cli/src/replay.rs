//! `awpd replay`.

use crate::audit::{Logs, progress_bar};
use crate::say;
use anyhow::{Context, ensure};
use awpd_offline::replay::{Report, replay};
use std::path::Path;

pub fn run(state_dir: &Path, logs: &Logs) -> anyhow::Result<()> {
    for recording in logs.open(state_dir)? {
        let (session, bar) = (&recording.source, progress_bar());
        let on_stop = |stop: String| bar.suspend(|| say(format!("{session}: {stop}")));
        let replayed = replay(&recording, &bar, on_stop);
        drop(bar);
        let Report { cycles, world, is_closed } =
            replayed.with_context(|| format!("{session} is not reproduced"))?;
        let world =
            world.map(|it| format!(", {} transitions and {} frames", it.transitions, it.frames));
        say(format!("{session}: reproduced {cycles} cycles{}", world.unwrap_or_default()))?;
        ensure!(is_closed, "{session} has no end: it is still open, or its log was cut short");
    }
    Ok(())
}
