//! The audit log. `docs/audit.md` defines its format.
//!
//! The serving thread only queues events. A writer thread redacts, hashes and appends them, and an
//! archiver thread syncs and compresses, so that neither holds up the other.

mod archive;
mod chain;
mod record;
mod retention;
mod source;
pub mod verify;
mod writer;

pub use record::redacted;
pub use source::Source;

use anyhow::Context;
use awpd_os::mapping::Mapping;
use awpd_shm_layout::arena::{Arena, Journal};
use awpd_shm_layout::records::GatewayReport;
use awpd_shm_layout::ring::{Consumer, Position};
use awpd_world::AuditHealth;
use awpd_world::audit::{Body, Event, Kept, Payload};
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, mpsc};
use std::time::Duration;

/// About 40 s of a policy at 1 kHz. Past this the robots stop and frames pause,
const BACKLOG_STALLED_BYTES: u64 = 32 << 20;
/// and past this no more messages are read.
const BACKLOG_MAX_BYTES: u64 = 64 << 20;
/// Past this, lockstep waits.
const BACKLOG_BEHIND_BYTES: u64 = 4 << 20;
const FINISH_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub dir: PathBuf,
    /// Below this much free space, new motion is refused.
    pub min_free_bytes: u64,
    /// A session's live file is archived once it has this size.
    pub segment_bytes: u64,
    /// Past this size of all logs, the oldest closed ones are deleted.
    pub keep_bytes: Option<u64>,
}

pub(crate) enum Item {
    Event(Event),
    /// Once everything before is written, the journal may be reused up to here.
    Release(Position),
    /// No more frames will come for the sessions of an earlier gateway.
    CloseRecovered,
    Finish,
}

impl Item {
    fn size_bytes(&self) -> u64 {
        let held = match self {
            Self::Event(Event { body: Body::Message(text), .. }) => text.len(),
            Self::Event(Event {
                body:
                    Body::Frame { payload: Payload::Bytes(bytes), .. }
                    | Body::Garbage { bytes, .. }
                    | Body::Sample { kept: Kept::Payload(bytes) | Kept::Jpeg(bytes), .. },
                ..
            }) => bytes.len(),
            Self::Event(Event { body: Body::Tape { bytes, .. }, .. }) => bytes.len(),
            _ => 0,
        };
        (size_of::<Self>() + held) as u64
    }
}

/// What the writer and the archiver tell the serving thread.
#[derive(Default)]
struct Gauges {
    backlog_bytes: AtomicU64,
    /// Free space above the floor.
    room_bytes: AtomicU64,
    written_bytes_per_s: AtomicU64,
    /// The size of the last segment before and after compression.
    plain_bytes: AtomicU64,
    packed_bytes: AtomicU64,
}

/// The serving thread's end. It never blocks.
pub(crate) struct Log {
    items: mpsc::Sender<Item>,
    gauges: Arc<Gauges>,
    released: Position,
}

pub(crate) struct Finisher(mpsc::Receiver<()>);

pub(crate) fn start(
    settings: Settings,
    secrets: Vec<String>,
    arena: Arc<Mapping<Arena>>,
) -> anyhow::Result<(Log, Finisher)> {
    let (dir, gauges) = (settings.dir.clone(), Arc::<Gauges>::default());
    let writer = writer::Writer::new(settings, secrets, gauges.clone())
        .with_context(|| format!("cannot use the audit directory {dir:?}"))?;
    let ((items, queue), (done, finished)) = (mpsc::channel(), mpsc::channel());
    std::thread::Builder::new().name("awpd-audit".into()).spawn(move || {
        awpd_os::cpu::give_way();
        writer.run(&queue, |position| arena.journal.release(position));
        let _ = done.send(());
    })?;
    Ok((Log { items, gauges, released: Position::default() }, Finisher(finished)))
}

impl Log {
    pub fn push(&self, item: Item) {
        self.gauges.backlog_bytes.fetch_add(item.size_bytes(), Relaxed);
        // The writer ends only on `Finish`, the last item.
        let _ = self.items.send(item);
    }

    /// Frames stay in the journal until they are written, so that they survive this process.
    /// In a long stall of the disk, the queue alone keeps them, while it has room.
    pub fn release_journal(&mut self, arena: &Arena, journal: &Consumer) {
        let position = journal.position();
        if std::mem::replace(&mut self.released, position) != position {
            self.push(Item::Release(position));
        }
        if journal.held_bytes(&arena.journal) > Journal::CAPACITY_BYTES / 2
            && self.health() != AuditHealth::Stalled
        {
            arena.journal.release(position);
        }
    }

    pub fn health(&self) -> AuditHealth {
        if self.gauges.backlog_bytes.load(Relaxed) > BACKLOG_STALLED_BYTES {
            AuditHealth::Stalled
        } else if self.gauges.room_bytes.load(Relaxed) == 0 {
            AuditHealth::DiskLow
        } else {
            AuditHealth::Good
        }
    }

    pub fn is_behind(&self) -> bool {
        self.gauges.backlog_bytes.load(Relaxed) > BACKLOG_BEHIND_BYTES
    }

    pub fn is_overfull(&self) -> bool {
        self.gauges.backlog_bytes.load(Relaxed) > BACKLOG_MAX_BYTES
    }

    pub fn report(&self, report: GatewayReport) -> GatewayReport {
        let gauges = &self.gauges;
        // Until a segment has been compressed, assume that none will shrink.
        let ratio = gauges.packed_bytes.load(Relaxed).max(1) as f64
            / gauges.plain_bytes.load(Relaxed).max(1) as f64;
        GatewayReport {
            audit_room_bytes: gauges.room_bytes.load(Relaxed),
            audit_growth_bytes_per_s: (gauges.written_bytes_per_s.load(Relaxed) as f64 * ratio)
                as u64,
            audit_backlog_bytes: gauges.backlog_bytes.load(Relaxed),
            ..report
        }
    }
}

impl Finisher {
    /// Waits for the writer to get through [`Item::Finish`].
    pub fn finish(self) -> anyhow::Result<()> {
        self.0
            .recv_timeout(FINISH_TIMEOUT)
            .context("the audit log was not written in full; check its disk")
    }
}
