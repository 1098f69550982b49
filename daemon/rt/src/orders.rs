//! What the main thread and the real-time thread tell each other. It lives in private memory, out
//! of the gateway's reach.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

#[derive(Default)]
pub struct Orders {
    engagements: AtomicU64,
    /// The e-stop is engaged while this is behind `engagements`.
    released: AtomicU64,
    gateway_exits: AtomicU64,
    shutdown: AtomicBool,
    cycles: AtomicU64,
    overruns: AtomicU64,
}

/// Names the engagements that an operator has seen. Releasing them leaves a later one in force.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Engagements(u64);

impl Orders {
    pub fn engage_estop(&self) {
        self.engagements.fetch_add(1, SeqCst);
    }

    pub fn engagements(&self) -> Engagements {
        Engagements(self.engagements.load(SeqCst))
    }

    pub fn release_estop(&self, seen: Engagements) {
        self.released.fetch_max(seen.0, SeqCst);
    }

    pub fn is_estop_engaged(&self) -> bool {
        self.released.load(SeqCst) < self.engagements.load(SeqCst)
    }

    /// Stops the robots at once. The next gateway's heartbeat would otherwise hide the gap.
    pub fn report_gateway_exit(&self) {
        self.gateway_exits.fetch_add(1, SeqCst);
    }

    pub(crate) fn gateway_exits(&self) -> u64 {
        self.gateway_exits.load(SeqCst)
    }

    /// Stops the robots, and ends the thread once they rest.
    pub fn shut_down(&self) {
        self.shutdown.store(true, SeqCst);
    }

    pub(crate) fn is_shutting_down(&self) -> bool {
        self.shutdown.load(SeqCst)
    }

    /// Cycles that have been completed.
    pub fn cycles(&self) -> u64 {
        self.cycles.load(SeqCst)
    }

    /// Cycles that were skipped because the one before them was late.
    pub fn overruns(&self) -> u64 {
        self.overruns.load(SeqCst)
    }

    pub(crate) fn count_cycle(&self) {
        self.cycles.fetch_add(1, SeqCst);
    }

    pub(crate) fn count_overruns(&self, skipped: u64) {
        self.overruns.fetch_add(skipped, SeqCst);
    }
}
