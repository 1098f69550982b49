//! The Linux calls that the daemon and its client share: the clock, shared memory and Unix sockets.

pub mod clock;
pub mod cpu;
#[allow(unsafe_code)]
pub mod mapping;
pub mod paths;
pub mod peer;
#[allow(unsafe_code)]
pub mod shelves;
pub mod socket;
#[allow(unsafe_code)]
pub mod video;

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks in spite of poison. A panic ends a release build, so only a test can leave any.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
