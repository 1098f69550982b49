//! The thread that appends events to their sessions' chains.

use super::archive::{self, Job};
use super::chain::{Chain, recover_fresh_files};
use super::{Gauges, Item, Settings};
use awpd_shm_layout::ring::Position;
use awpd_world::SessionId;
use awpd_world::audit::{Body, Event};
use std::collections::{HashMap, VecDeque};
use std::fs::{DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

/// Events gather for this long, so that one `write` takes many.
const BATCH_INTERVAL: Duration = Duration::from_millis(10);
const BATCH_ITEMS_MAX: usize = 2048;
const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);
const TRIM_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// A closed log stays plain for a while, for whoever wants to read it at once. A small one always does.
const RETIRE_AFTER: Duration = Duration::from_secs(60);
const RETIRE_FROM_BYTES: u64 = 1 << 20;

pub struct Writer {
    settings: Settings,
    secrets: Vec<String>,
    gauges: Arc<Gauges>,
    /// The directory, locked against another gateway.
    dir: File,
    archiver: mpsc::Sender<Job>,
    chains: HashMap<SessionId, Chain>,
    retiring: VecDeque<(Instant, SessionId)>,
    upkeep_at: Instant,
    trims_at: Instant,
    written_bytes: u64,
    orphans: u64,
}

impl Writer {
    pub fn new(settings: Settings, secrets: Vec<String>, gauges: Arc<Gauges>) -> io::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o750).create(archive::root(&settings.dir))?;
        let writer = Self {
            dir: File::open(&settings.dir)?,
            archiver: archive::start(settings.dir.clone(), gauges.clone())?,
            settings,
            secrets,
            gauges,
            chains: HashMap::new(),
            retiring: VecDeque::new(),
            upkeep_at: Instant::now(),
            trims_at: Instant::now(),
            written_bytes: 0,
            orphans: 0,
        };
        writer.measure_room()?;
        Ok(writer)
    }

    /// Returns after [`Item::Finish`], with everything synced.
    pub fn run(mut self, queue: &mpsc::Receiver<Item>, release_journal: impl Fn(Position)) {
        // The gateway of a killed daemon may still be flushing.
        persist(|| self.dir.lock());
        persist(|| self.recover());
        loop {
            let (mut written, mut taken_bytes, mut count, mut finished) = (None, 0, 0, false);
            for item in queue.try_iter().take(BATCH_ITEMS_MAX) {
                (taken_bytes, count) = (taken_bytes + item.size_bytes(), count + 1);
                match item {
                    Item::Event(event) => self.append(event),
                    Item::Release(position) => written = Some(position),
                    Item::CloseRecovered => {
                        let recovered = self.chains.values_mut().filter(|chain| chain.recovered);
                        recovered.for_each(|chain| chain.close("interrupted"));
                    }
                    Item::Finish => finished = true,
                }
            }
            self.flush();
            written.into_iter().for_each(&release_journal);
            self.gauges.backlog_bytes.fetch_sub(taken_bytes, Relaxed);
            if finished {
                return self
                    .chains
                    .keys()
                    .for_each(|session| persist(|| archive::sync(&self.settings.dir, *session)));
            }
            self.rotate_and_retire();
            if self.upkeep_at.elapsed() >= UPKEEP_INTERVAL {
                self.upkeep();
            }
            if count < BATCH_ITEMS_MAX {
                std::thread::sleep(BATCH_INTERVAL);
            }
        }
    }

    /// Takes up whatever an earlier gateway left unfinished.
    fn recover(&mut self) -> io::Result<()> {
        let dir = &self.settings.dir;
        recover_fresh_files(dir)?;
        for path in archive::list(dir)? {
            let Some(session) =
                archive::session_of(&path).filter(|session| !self.chains.contains_key(session))
            else {
                continue;
            };
            match Chain::recover(dir, session) {
                Ok(Some(chain)) => drop(self.chains.insert(session, chain)),
                Ok(None) if path.metadata()?.len() >= RETIRE_FROM_BYTES => {
                    self.retiring.push_back((Instant::now(), session))
                }
                Ok(None) => {}
                Err(error) => {
                    tracing::warn!("cannot recover {path:?}, so it stays as it is: {error}")
                }
            }
        }
        for folder in archive::list(&archive::root(dir))?.iter().filter(|path| path.is_dir()) {
            let plain = archive::list(folder)?
                .into_iter()
                .filter(|path| path.extension().is_some_and(|end| end == "jsonl"));
            plain.for_each(|path| drop(self.archiver.send(Job::Compress(path))));
        }
        Ok(())
    }

    fn append(&mut self, event: Event) {
        match (event.body, self.chains.get_mut(&event.session)) {
            (Body::Open { clock_anchor, bundle }, _) => drop(self.chains.insert(
                event.session,
                Chain::start(event.session, clock_anchor, bundle.as_deref()),
            )),
            (body, Some(chain)) if !chain.closed => {
                chain.append(Event { body, ..event }, &self.secrets)
            }
            _ => self.orphans += 1,
        }
    }

    fn flush(&mut self) {
        for chain in self.chains.values_mut() {
            self.written_bytes += persist(|| {
                // A full disk must refuse new motion now, not at the next upkeep.
                chain
                    .flush(&self.settings.dir)
                    .inspect_err(|_| self.gauges.room_bytes.store(0, Relaxed))
            });
        }
    }

    fn rotate_and_retire(&mut self) {
        let dir = &self.settings.dir;
        for (session, chain) in self.chains.extract_if(|_, chain| chain.closed) {
            let _ = self.archiver.send(Job::Sync(session));
            if chain.file_bytes() >= RETIRE_FROM_BYTES {
                self.retiring.push_back((Instant::now(), session));
            }
        }
        for chain in self
            .chains
            .values_mut()
            .filter(|chain| chain.file_bytes() >= self.settings.segment_bytes)
        {
            let archived = persist(|| chain.rotate(dir));
            persist(|| chain.flush(dir));
            let _ = self.archiver.send(Job::Compress(archived));
        }
        while let Some((_, session)) =
            self.retiring.pop_front_if(|(closed_at, _)| closed_at.elapsed() >= RETIRE_AFTER)
        {
            let _ = self.archiver.send(Job::Retire(session));
        }
    }

    fn upkeep(&mut self) {
        let elapsed_s =
            std::mem::replace(&mut self.upkeep_at, Instant::now()).elapsed().as_secs_f64();
        self.gauges
            .written_bytes_per_s
            .store((std::mem::take(&mut self.written_bytes) as f64 / elapsed_s) as u64, Relaxed);
        self.chains.keys().for_each(|session| drop(self.archiver.send(Job::Sync(*session))));
        if let Err(error) = self.measure_room() {
            tracing::warn!("cannot measure the audit log's free space: {error}");
        }
        if let Err(error) = self.trim_if_due() {
            tracing::warn!("cannot list the audit logs: {error}");
        }
        if self.orphans > 0 {
            tracing::error!(
                "{} audit records came for logs that are closed or missing",
                std::mem::take(&mut self.orphans)
            );
        }
    }

    fn trim_if_due(&mut self) -> io::Result<()> {
        let is_due = Instant::now() >= self.trims_at;
        let Some(keep_bytes) = self.settings.keep_bytes.filter(|_| is_due) else { return Ok(()) };
        self.trims_at = Instant::now() + TRIM_INTERVAL;
        let mut closed = archive::sessions(&archive::entries(&self.settings.dir)?);
        for session in self.chains.keys().chain(self.retiring.iter().map(|(_, session)| session)) {
            closed.remove(session);
        }
        let _ = self.archiver.send(Job::Trim { closed, keep_bytes });
        Ok(())
    }

    fn measure_room(&self) -> io::Result<()> {
        let disk = rustix::fs::fstatvfs(&self.dir)?;
        self.gauges.room_bytes.store(
            (disk.f_bavail * disk.f_frsize).saturating_sub(self.settings.min_free_bytes),
            Relaxed,
        );
        Ok(())
    }
}

/// Tries until it works. Meanwhile the backlog grows, and in the end that stops the robots.
fn persist<T>(mut attempt: impl FnMut() -> io::Result<T>) -> T {
    let mut warned = false;
    loop {
        match attempt() {
            Ok(value) => return value,
            Err(error) if !std::mem::replace(&mut warned, true) => {
                tracing::error!("cannot write the audit log: {error}; retrying")
            }
            Err(_) => {}
        }
        std::thread::sleep(RETRY_INTERVAL);
    }
}
