//! The real-time end of the arena: the gateway's pulse, the journal and the doorbell.

use awpd_control::NS_PER_MS;
use awpd_os::mapping::Mapping;
use awpd_os::peer;
use awpd_shm_layout::arena::{Arena, TAG_FACT, TAG_FRAME, TAG_TAPE};
use awpd_shm_layout::records::{Fact, FrameNote, StopCause, TapeNote};
use awpd_shm_layout::ring::Producer;
use std::sync::Arc;
use std::sync::atomic::Ordering;

const GATEWAY_SILENCE_MAX_NS: u64 = 150 * NS_PER_MS;
/// A stall of the whole machine is not the gateway's silence, so one cycle counts for this at most.
const SILENCE_PER_CYCLE_MAX_NS: u64 = 5 * NS_PER_MS;
/// Frames stop this far before the journal is full, which leaves the room to facts.
const JOURNAL_RESERVE_BYTES: usize = 512 * 1024;

pub struct GatewayLink {
    pub arena: Arc<Mapping<Arena>>,
    journal: Producer,
    heartbeat: u64,
    checked_ns: u64,
    silent_ns: u64,
    exits: u64,
    journal_full: bool,
    has_news: bool,
}

impl GatewayLink {
    pub fn new(arena: Arc<Mapping<Arena>>) -> Self {
        Self {
            journal: arena.journal.producer(),
            heartbeat: arena.heartbeat.load(),
            arena,
            checked_ns: 0,
            silent_ns: GATEWAY_SILENCE_MAX_NS,
            exits: 0,
            journal_full: false,
            has_news: false,
        }
    }

    /// Why nothing may move, as far as the gateway is concerned.
    pub fn check(&mut self, now_ns: u64, exits: u64) -> StopCause {
        let elapsed_ns = now_ns.saturating_sub(std::mem::replace(&mut self.checked_ns, now_ns));
        self.silent_ns = self.silent_ns.saturating_add(elapsed_ns.min(SILENCE_PER_CYCLE_MAX_NS));
        let heartbeat = self.arena.heartbeat.load();
        if std::mem::replace(&mut self.heartbeat, heartbeat) != heartbeat {
            self.silent_ns = 0;
        }
        if std::mem::replace(&mut self.exits, exits) != exits {
            self.silent_ns = GATEWAY_SILENCE_MAX_NS;
        }
        let needed_bytes = JOURNAL_RESERVE_BYTES * if self.journal_full { 2 } else { 1 };
        self.journal_full = self.journal.free_bytes(&self.arena.journal) < needed_bytes;
        if self.silent_ns >= GATEWAY_SILENCE_MAX_NS {
            StopCause::GatewayLost
        } else if self.journal_full {
            StopCause::JournalFull
        } else {
            StopCause::None
        }
    }

    /// A frame that cannot be audited is neither sent nor taken.
    pub fn has_room_for_frames(&self) -> bool {
        !self.journal_full
    }

    pub fn record_frame(&mut self, note: &FrameNote, frame: &[u8]) {
        // The reserve holds more than one cycle's frames, so this fails only if the gateway lies.
        let _ = self.journal.push(&self.arena.journal, TAG_FRAME, bytemuck::bytes_of(note), frame);
    }

    /// The tape pauses with the frames, and so leaves the reserve to facts.
    pub fn record_tape(&mut self, note: &TapeNote, piece: &[u8]) -> bool {
        let (journal, head) = (&self.arena.journal, bytemuck::bytes_of(note));
        self.journal.free_bytes(journal) >= JOURNAL_RESERVE_BYTES
            && self.journal.push(journal, TAG_TAPE, head, piece).is_ok()
    }

    /// For lockstep, in which the gateway leaves room before it asks for a step.
    pub fn record(&mut self, tag: u32, bytes: &[u8]) {
        let _ = self.journal.push(&self.arena.journal, tag, &[], bytes);
    }

    pub fn record_fact(&mut self, fact: &Fact) -> bool {
        self.has_news = true;
        self.journal.push(&self.arena.journal, TAG_FACT, bytemuck::bytes_of(fact), &[]).is_ok()
    }

    /// Wakes the gateway if there are facts, or if it asked for this cycle's state.
    pub fn ring(&mut self, now_ns: u64) {
        if std::mem::take(&mut self.has_news) || now_ns >= self.arena.wake_at_ns.load() {
            let doorbell = &self.arena.doorbell.0;
            // Pairs with the Acquire load before the gateway waits.
            doorbell.fetch_add(1, Ordering::Release);
            peer::wake(doorbell);
        }
    }
}
