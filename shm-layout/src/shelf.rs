//! Frames that are too large for a slot. They lie in a few buffers elsewhere, where the reader uses
//! them in place. A shelf says which is the newest, and the reader's holds say which it is using.

use crate::Line;
use crate::atomic::{AtomicU32, AtomicU64, Ordering, fence};
use crate::slot::{Seen, Slot};
use bytemuck::{Pod, Zeroable};

/// The newest, the one being written, and two for the reader to hold.
pub const BUFFERS: u64 = 4;
const TAKE_TRIES_MAX: usize = 3;

/// Where a frame lies.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Place {
    pub buffer: u64,
    pub offset_bytes: u64,
    pub len_bytes: u64,
}

/// Written by the daemon.
#[repr(C, align(64))]
#[derive(Default)]
pub struct Shelf {
    /// A futex word that changes with every frame.
    pub doorbell: AtomicU32,
    newest: Slot<3>,
}

/// Written by the agent, and trusted by nobody.
#[repr(C, align(64))]
#[derive(Default)]
pub struct Holds {
    /// A bit for each buffer.
    held: AtomicU64,
    /// `seq` of a frame that the agent has read lately.
    pub read_seq: Line,
}

impl Shelf {
    /// The first buffer that may be written. Always the first, so that the others stay untouched.
    pub fn vacant_buffer(&self, holds: &Holds) -> Option<u64> {
        let newest = self.newest.read_record::<Place>(&mut Seen::default()).ok();
        // Either this sees a hold, or its reader sees the last `publish`; pairs with `take`.
        fence(Ordering::SeqCst);
        // Pairs with the Release in `Holds::release`.
        let held = holds.held.load(Ordering::Acquire);
        (0..BUFFERS).find(|buffer| {
            held >> buffer & 1 == 0 && newest.is_none_or(|newest| newest.buffer != *buffer)
        })
    }

    pub fn publish(&self, place: &Place) {
        self.newest.write_record(place);
        // Pairs with the fence after the reader's load of the doorbell.
        self.doorbell.fetch_add(1, Ordering::Release);
    }

    /// Holds the newest frame, if it is newer than `seen`. It stays as it is until it is released.
    pub fn take(&self, holds: &Holds, seen: &mut Seen) -> Option<Place> {
        for _ in 0..TAKE_TRIES_MAX {
            let place: Place = self.newest.read_record(seen).ok()?;
            holds.held.fetch_or(1 << (place.buffer % BUFFERS), Ordering::Relaxed);
            // Pairs with the fence in `vacant_buffer`.
            fence(Ordering::SeqCst);
            if !self.newest.has_changed(*seen) {
                return Some(place);
            }
            holds.release(&place);
        }
        None
    }
}

impl Holds {
    pub fn release(&self, place: &Place) {
        self.held.fetch_and(!(1 << (place.buffer % BUFFERS)), Ordering::Release);
    }

    pub fn count(&self) -> u32 {
        self.held.load(Ordering::Relaxed).count_ones()
    }
}
