//! `CLOCK_MONOTONIC`, and waiting on it precisely.

use rustix::thread::{clock_nanosleep_absolute, futex};
use rustix::time::{ClockId, Timespec, clock_gettime};
use std::sync::atomic::{AtomicU32, Ordering::Acquire};

const NS_PER_S: u64 = 1_000_000_000;

#[inline]
pub fn now_ns() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * NS_PER_S + time.tv_nsec as u64
}

/// Sleeps until `deadline_ns`, through up to a few interrupting signals.
pub fn sleep_until(deadline_ns: u64) {
    const INTERRUPTIONS_MAX: usize = 8;
    let deadline = timespec(deadline_ns);
    for _ in 0..INTERRUPTIONS_MAX {
        if clock_nanosleep_absolute(ClockId::Monotonic, &deadline).is_ok() {
            return;
        }
    }
}

pub(crate) fn timespec(ns: u64) -> Timespec {
    Timespec { tv_sec: (ns / NS_PER_S) as _, tv_nsec: (ns % NS_PER_S) as _ }
}

/// Sleeps while `word`, in this process's own memory, is `seen`; until `deadline_ns` at the latest.
pub fn wait_for_change(word: &AtomicU32, seen: u32, deadline_ns: u64) {
    // A late wake for a change that has been seen already must not end the wait.
    const WAKES_MAX: usize = 4;
    for _ in 0..WAKES_MAX {
        let Some(left_ns) =
            deadline_ns.checked_sub(now_ns()).filter(|_| word.load(Acquire) == seen)
        else {
            return;
        };
        let _ = futex::wait(word, futex::Flags::PRIVATE, seen, Some(&timespec(left_ns)));
    }
}

pub fn wake_waiters(word: &AtomicU32) {
    let _ = futex::wake(word, futex::Flags::PRIVATE, 1);
}

/// Lets the calling thread's sleeps end on time: the kernel's default slack is 50 µs.
pub fn tighten_timer_slack() {
    // A failure only costs precision, which `EarlyRiser` makes up for.
    let _ = rustix::thread::set_current_timer_slack(std::num::NonZeroU64::new(1));
}

/// Sleeps until shortly before a deadline, so that the caller can spin through the rest.
///
/// The margin steps up after a late wake-up and creeps down otherwise. It settles where about one
/// wake-up in a thousand is late.
pub struct EarlyRiser {
    margin_ns: u64,
}

impl Default for EarlyRiser {
    fn default() -> Self {
        Self { margin_ns: 100_000 }
    }
}

impl EarlyRiser {
    const MARGIN_MIN_NS: u64 = 20_000;
    /// Caps the spinning at 12% of a 1 ms cycle.
    const MARGIN_MAX_NS: u64 = 120_000;
    const STEP_UP_NS: u64 = 10_000;
    const STEP_DOWN_NS: u64 = 10;

    pub fn sleep_before(&mut self, deadline_ns: u64) {
        let wake_ns = deadline_ns.saturating_sub(self.margin_ns);
        if now_ns() >= wake_ns {
            return;
        }
        sleep_until(wake_ns);
        self.margin_ns = if now_ns() > deadline_ns {
            (self.margin_ns + Self::STEP_UP_NS).min(Self::MARGIN_MAX_NS)
        } else {
            (self.margin_ns - Self::STEP_DOWN_NS).max(Self::MARGIN_MIN_NS)
        };
    }

    /// Sleeps, then spins until `deadline_ns`. Returns the time then.
    pub fn wait_until(&mut self, deadline_ns: u64) -> u64 {
        self.sleep_before(deadline_ns);
        spin_until(deadline_ns)
    }
}

/// Returns the time then.
pub fn spin_until(deadline_ns: u64) -> u64 {
    loop {
        let now = now_ns();
        if now >= deadline_ns {
            return now;
        }
        std::hint::spin_loop();
    }
}
