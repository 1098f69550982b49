//! Waiting for another process. Sleeping and waking cost more than a quick answer takes.

use crate::clock::{now_ns, timespec};
use rustix::thread::futex;
use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering::Acquire};

const POLLING_NS: u64 = 200_000;
/// A thread that gives way on a busy machine loses a whole slice, where a sleeper would be woken at
/// once. After a turn of this length, it does not poll for a while.
const LOST_SLICE_NS: u64 = 1_000_000;
const SLEEPING_NS: u64 = 250_000_000;

thread_local! {
    static POLLS_AGAIN_NS: Cell<u64> = const { Cell::new(0) };
}

/// Lets other threads run, and returns true; or false, once it is better to sleep.
fn keep_polling(since_ns: u64) -> bool {
    let before_ns = now_ns();
    if before_ns - since_ns > POLLING_NS || before_ns < POLLS_AGAIN_NS.get() {
        return false;
    }
    std::thread::yield_now();
    if now_ns() - before_ns > LOST_SLICE_NS {
        POLLS_AGAIN_NS.set(before_ns + SLEEPING_NS);
    }
    true
}

/// Waits up to `timeout_ns` while `word` is `seen`.
pub fn wait(word: &AtomicU32, seen: u32, timeout_ns: u64) {
    let began_ns = now_ns();
    while word.load(Acquire) == seen {
        if !keep_polling(began_ns) {
            let _ = futex::wait(word, futex::Flags::empty(), seen, Some(&timespec(timeout_ns)));
            return;
        }
    }
}

pub fn wake(word: &AtomicU32) {
    let _ = futex::wake(word, futex::Flags::empty(), 1);
}
