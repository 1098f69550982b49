//! `awpd audit verify`.

use crate::say;
use awpd_gateway::audit::verify::{self, Intact};
use std::path::Path;

pub fn verify(dir: &Path) -> anyhow::Result<()> {
    let sessions = verify::sessions(dir)?;
    let mut broken = Vec::new();
    for &session in &sessions {
        match verify::session(dir, session) {
            Ok(Intact { records, files, closed }) => {
                let end = if closed { "closed" } else { "not closed: still running, or cut short" };
                say(format!("{session}: intact, {records} records in {files} file(s), {end}"))?;
            }
            Err(error) => broken.push(format!("{error:#}")),
        }
    }
    anyhow::ensure!(
        broken.is_empty(),
        "{} of {} chains are broken:\n{}",
        broken.len(),
        sessions.len(),
        broken.join("\n")
    );
    say(format!("{} chain(s) checked, none broken", sessions.len()))
}
