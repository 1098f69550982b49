//! Every layout that awpd shares between processes, and the lock-free code that works on them.
//!
//! The other side of a mapping may write anything at any moment. So shared types hold atomics
//! only, readers copy out before they validate, and no loop waits for the other side.
#![no_std]

#[cfg(not(loom))]
pub mod arena;
#[cfg(not(loom))]
pub mod attachment;
pub mod records;
pub mod ring;
pub mod shelf;
pub mod slot;
mod words;

#[cfg(not(loom))]
use core::sync::atomic;
#[cfg(loom)]
use loom::sync::atomic;

/// Embodiments that one real-time thread serves. A gripper counts as one.
pub const MAX_ROBOTS: usize = 8;
pub const MAX_JOINTS: usize = 16;
/// A camera has two: its pixels and their JPEG.
pub const MAX_SENSOR_CHANNELS: usize = 16;
/// Sessions that can be attached over shared memory at once.
pub const MAX_ATTACHMENTS: usize = 48;

/// A word on a cache line of its own, so that its writer disturbs no neighbour.
#[repr(C, align(64))]
#[derive(Default)]
pub struct Line(atomic::AtomicU64);

impl Line {
    /// Works on read-only pages too, where only relaxed loads are defined.
    pub fn load(&self) -> u64 {
        let value = self.0.load(atomic::Ordering::Relaxed);
        // Pairs with the Release in `store` and `raise_to`.
        atomic::fence(atomic::Ordering::Acquire);
        value
    }

    pub fn store(&self, value: u64) {
        self.0.store(value, atomic::Ordering::Release);
    }

    pub fn raise_to(&self, value: u64) {
        self.0.fetch_max(value, atomic::Ordering::Release);
    }

    pub fn increment(&self) {
        self.0.fetch_add(1, atomic::Ordering::Release);
    }
}

/// A layout that fills a whole mapping.
///
/// # Safety
///
/// The type must be `#[repr(C)]` and hold nothing but atomics and padding: then every bit pattern
/// is valid, and so is a write by another process while a reference exists.
#[allow(unsafe_code)]
pub unsafe trait Region: Sync {
    /// Seven letters and the layout's version.
    const MAGIC: [u8; 8];

    fn magic(&self) -> &Line;
}

/// Marks one of this crate's layouts, which starts with `magic: Line`, as a [`Region`].
#[cfg(not(loom))]
macro_rules! region {
    ($layout:ty, $magic:literal) => {
        #[allow(unsafe_code)]
        // SAFETY: every layout here is built from `#[repr(C)]` structs and arrays of atomics.
        unsafe impl $crate::Region for $layout {
            const MAGIC: [u8; 8] = *$magic;

            fn magic(&self) -> &Line {
                &self.magic
            }
        }
    };
}
#[cfg(not(loom))]
use region;
