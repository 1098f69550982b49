//! The slow work on audit files: syncing them, compressing finished segments, and deleting old logs.

use super::{Gauges, chain, retention};
use awpd_world::SessionId;
use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};

const ZSTD_LEVEL: i32 = 1;

pub enum Job {
    /// A session's live file.
    Sync(SessionId),
    /// A plain segment in the archive.
    Compress(PathBuf),
    /// A closed session's live file.
    Retire(SessionId),
    Trim {
        closed: BTreeSet<SessionId>,
        keep_bytes: u64,
    },
}

pub fn root(dir: &Path) -> PathBuf {
    dir.join("archive")
}

pub fn folder(dir: &Path, session: SessionId) -> PathBuf {
    root(dir).join(session.to_string())
}

pub fn segment_path(dir: &Path, session: SessionId, segment: u64) -> PathBuf {
    folder(dir, session).join(format!("{segment:06}.jsonl"))
}

/// As `segment_path`, with its folder made.
pub fn new_segment_path(dir: &Path, session: SessionId, segment: u64) -> io::Result<PathBuf> {
    fs::create_dir_all(folder(dir, session))?;
    Ok(segment_path(dir, session, segment))
}

/// The paths in `dir`, in order; none if it does not exist.
pub fn list(dir: &Path) -> io::Result<Vec<PathBuf>> {
    let mut paths = match fs::read_dir(dir) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
        entries => entries?.map(|entry| Ok(entry?.path())).collect::<io::Result<_>>()?,
    };
    paths.sort();
    Ok(paths)
}

/// What is in the audit directory and in its archive.
pub fn entries(dir: &Path) -> io::Result<Vec<PathBuf>> {
    Ok([list(dir)?, list(&root(dir))?].concat())
}

/// Those that have a log among these entries.
pub fn sessions(entries: &[PathBuf]) -> BTreeSet<SessionId> {
    entries.iter().filter_map(|path| session_of(path)).collect()
}

/// The session that a live file or an archive folder belongs to.
pub fn session_of(path: &Path) -> Option<SessionId> {
    let name = path.file_name()?.to_str()?;
    SessionId::parse(name.strip_suffix(".jsonl").unwrap_or(name))
}

/// A job that fails or is cut short leaves the plain file, which the next start takes up again.
pub fn start(dir: PathBuf, gauges: Arc<Gauges>) -> io::Result<mpsc::Sender<Job>> {
    let (jobs, queue) = mpsc::channel();
    std::thread::Builder::new().name("awpd-archive".into()).spawn(move || {
        awpd_os::cpu::give_way();
        for job in queue {
            let done = match job {
                Job::Sync(session) => sync(&dir, session),
                Job::Compress(path) => compress(&path, &gauges),
                Job::Trim { closed, keep_bytes } => retention::trim(&dir, &closed, keep_bytes),
                Job::Retire(session) => {
                    retire(&dir, session).and_then(|path| compress(&path, &gauges))
                }
            };
            if let Err(error) = done {
                tracing::warn!("cannot sync, compress or trim the audit log: {error}");
            }
        }
    })?;
    Ok(jobs)
}

pub fn sync(dir: &Path, session: SessionId) -> io::Result<()> {
    File::open(chain::live_path(dir, session))?.sync_data()
}

fn retire(dir: &Path, session: SessionId) -> io::Result<PathBuf> {
    let live = chain::live_path(dir, session);
    let archived = new_segment_path(dir, session, chain::read_header(&live)?.segment)?;
    fs::rename(live, &archived)?;
    Ok(archived)
}

/// The plain file goes only once its compressed twin is safely on the disk.
fn compress(plain: &Path, gauges: &Gauges) -> io::Result<()> {
    let (partial, packed) = (plain.with_extension("partial"), plain.with_extension("jsonl.zst"));
    let target =
        File::options().write(true).create(true).truncate(true).mode(0o640).open(&partial)?;
    let mut encoder = zstd::Encoder::new(target, ZSTD_LEVEL)?;
    encoder.include_checksum(true)?;
    // Short or distant matches inside hashes cost more than they save.
    encoder.set_parameter(zstd::zstd_safe::CParameter::MinMatch(7))?;
    encoder.set_parameter(zstd::zstd_safe::CParameter::HashLog(10))?;
    let plain_bytes = io::copy(&mut File::open(plain)?, &mut encoder)?;
    let target = encoder.finish()?;
    // Retention goes by this.
    target.set_modified(plain.metadata()?.modified()?)?;
    target.sync_all()?;
    fs::rename(partial, packed)?;
    plain.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())?;
    gauges.plain_bytes.store(plain_bytes, Relaxed);
    gauges.packed_bytes.store(target.metadata()?.len(), Relaxed);
    fs::remove_file(plain)
}
