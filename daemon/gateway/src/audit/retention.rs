//! Deleting old logs, if the config asks for it. It goes by size, which no wrong clock can upset.

use super::{archive, chain};
use awpd_world::SessionId;
use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

struct Log {
    session: SessionId,
    /// The oldest segment first.
    files: Vec<PathBuf>,
    size_bytes: u64,
    written_at: Option<SystemTime>,
}

impl Log {
    fn find(dir: &Path, session: SessionId) -> io::Result<Self> {
        let mut files = archive::list(&archive::folder(dir, session))?;
        files.extend(Some(chain::live_path(dir, session)).filter(|live| live.exists()));
        let sizes = files.iter().filter_map(|file| Some(file.metadata().ok()?.len()));
        let written_at = files.last().and_then(|file| file.metadata().ok()?.modified().ok());
        Ok(Self { session, size_bytes: sizes.sum(), files, written_at })
    }

    /// From the end, so that what a crash leaves is a log cut short, and not a broken one.
    fn delete(&self, dir: &Path) -> io::Result<()> {
        self.files.iter().rev().try_for_each(fs::remove_file)?;
        match fs::remove_dir(archive::folder(dir, self.session)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        }
    }
}

/// Deletes whole logs of the `closed` sessions, the oldest first, until all logs fit in `keep_bytes`.
pub fn trim(dir: &Path, closed: &BTreeSet<SessionId>, keep_bytes: u64) -> io::Result<()> {
    let sessions = archive::sessions(&archive::entries(dir)?);
    let logs = sessions.into_iter().map(|session| Log::find(dir, session));
    let mut logs = logs.collect::<io::Result<Vec<_>>>()?;
    logs.sort_by_key(|log| log.written_at);
    let (mut total_bytes, mut count) = (logs.iter().map(|log| log.size_bytes).sum::<u64>(), 0);
    for log in logs.iter().filter(|log| closed.contains(&log.session)) {
        if total_bytes > keep_bytes {
            log.delete(dir)?;
            (total_bytes, count) = (total_bytes - log.size_bytes, count + 1);
        }
    }
    if count > 0 {
        tracing::info!("deleted the {count} oldest audit logs, to stay within audit.keep_mb");
    }
    Ok(())
}
