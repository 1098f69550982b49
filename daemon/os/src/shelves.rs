//! Both ends of an attachment's sensor channels: large frames, written once and read in place.

use crate::mapping::{Mapping, fixed_memfd, fixed_size_bytes, seal};
use awpd_shm_layout::attachment::{GatewayCommands, GatewayObservations};
use awpd_shm_layout::shelf::{BUFFERS, Holds, Place, Shelf};
use awpd_shm_layout::slot::Seen;
use rustix::mm::{MapFlags, ProtFlags};
use rustix::thread::futex;
use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::time::Duration;

/// A payload starts this far into its buffer, after its frame's head, and so on a cache line.
pub const HEAD_ROOM_BYTES: usize = 64;
/// A multiple of every page size that Linux uses.
const ALIGNMENT_BYTES: usize = 1 << 16;

/// The two regions that the gateway serves.
pub struct Regions {
    pub observations: Mapping<GatewayObservations>,
    pub commands: Mapping<GatewayCommands>,
}

impl Regions {
    fn shelf(&self, index: usize) -> (&Shelf, &Holds) {
        (&self.observations.shelves[index], &self.commands.holds[index])
    }

    pub fn holds(&self, index: usize) -> &Holds {
        self.shelf(index).1
    }
}

/// Mapped bytes of a memfd that cannot shrink.
struct Bytes(*mut [u8]);

// SAFETY: any thread may use or unmap the range. Its two users below order their own accesses.
unsafe impl Send for Bytes {}
// SAFETY: as for `Send`.
unsafe impl Sync for Bytes {}

impl Bytes {
    fn map(fd: impl AsFd, offset: usize, len: usize, protection: ProtFlags) -> io::Result<Self> {
        // SAFETY: the kernel picks a fresh address, so no existing memory is affected.
        let address = unsafe {
            rustix::mm::mmap(
                std::ptr::null_mut(),
                len,
                protection,
                MapFlags::SHARED,
                fd,
                offset as u64,
            )
        }?;
        Ok(Self(std::ptr::slice_from_raw_parts_mut(address.cast(), len)))
    }
}

impl Drop for Bytes {
    fn drop(&mut self) {
        // SAFETY: the range is exactly this mapping, and no reference into it outlives `self`.
        let _ = unsafe { rustix::mm::munmap(self.0.cast(), self.0.len()) };
    }
}

pub struct Writer {
    regions: Arc<Regions>,
    index: usize,
    buffers: Bytes,
    /// Of the first buffer, in the memfd.
    offset_bytes: usize,
}

impl Writer {
    /// A writer for each of these payload sizes, and the sealed memfd with all their buffers.
    pub fn create(
        regions: &Arc<Regions>,
        payload_bytes: &[usize],
    ) -> io::Result<(Vec<Self>, OwnedFd)> {
        let sizes = payload_bytes.iter().map(|bytes| {
            (HEAD_ROOM_BYTES + bytes).next_multiple_of(ALIGNMENT_BYTES) * BUFFERS as usize
        });
        let fd =
            fixed_memfd("awpd-sensor-frames", sizes.clone().sum::<usize>().max(ALIGNMENT_BYTES))?;
        let (mut writers, mut offset_bytes) = (Vec::new(), 0);
        for (index, size) in sizes.enumerate() {
            let buffers = Bytes::map(&fd, offset_bytes, size, ProtFlags::READ | ProtFlags::WRITE)?;
            writers.push(Self { regions: regions.clone(), index, buffers, offset_bytes });
            offset_bytes += size;
        }
        seal(&fd)?;
        Ok((writers, fd))
    }

    /// Copies the payload's parts in, asks for the head, and wakes the reader. False if the reader
    /// holds every buffer.
    pub fn write<'h>(&mut self, parts: &[&[u8]], head: impl FnOnce() -> &'h [u8]) -> bool {
        let (shelf, holds) = self.regions.shelf(self.index);
        let Some(buffer) = shelf.vacant_buffer(holds) else { return false };
        // SAFETY: the seal leaves this mapping as the only one that can write these bytes.
        let buffers = unsafe { &mut *self.buffers.0 };
        let payload_start = buffers.len() / BUFFERS as usize * buffer as usize + HEAD_ROOM_BYTES;
        let mut end = payload_start;
        for part in parts {
            buffers[end..][..part.len()].copy_from_slice(part);
            end += part.len();
        }
        let head = head();
        let start = payload_start - head.len();
        buffers[start..payload_start].copy_from_slice(head);
        shelf.publish(&Place {
            buffer,
            offset_bytes: (self.offset_bytes + start) as u64,
            len_bytes: (end - start) as u64,
        });
        let _ = futex::wake(&shelf.doorbell, futex::Flags::empty(), i32::MAX as u32);
        true
    }
}

/// The agent's view of every shelf.
pub struct Shelves {
    pub regions: Regions,
    frames: Bytes,
}

impl Shelves {
    pub fn open(regions: Regions, frames: impl AsFd) -> io::Result<Arc<Self>> {
        let frames = Bytes::map(&frames, 0, fixed_size_bytes(&frames)?, ProtFlags::READ)?;
        Ok(Arc::new(Self { regions, frames }))
    }
}

/// There must be one at most for each shelf: a hold is a bit, not a count.
pub struct Reader {
    shelves: Arc<Shelves>,
    index: usize,
    seen: Seen,
}

impl Reader {
    pub fn new(shelves: Arc<Shelves>, index: usize) -> Self {
        Self { shelves, index, seen: Seen::default() }
    }

    pub fn holds(&self) -> &Holds {
        self.shelves.regions.holds(self.index)
    }

    /// The newest frame, unless it has been returned before. Waits up to `timeout` for one.
    pub fn take(&mut self, timeout: Duration) -> Option<Held> {
        let (shelf, holds) = self.shelves.regions.shelf(self.index);
        // The page is read-only, where only relaxed loads are defined.
        let rung = shelf.doorbell.load(Ordering::Relaxed);
        // Pairs with the Release in `Shelf::publish`.
        fence(Ordering::Acquire);
        let place = shelf.take(holds, &mut self.seen).or_else(|| {
            let _ = futex::wait(
                &shelf.doorbell,
                futex::Flags::empty(),
                rung,
                Some(&timeout.try_into().ok()?),
            );
            shelf.take(holds, &mut self.seen)
        })?;
        let held = Held { shelves: self.shelves.clone(), index: self.index, place };
        (place.offset_bytes.saturating_add(place.len_bytes) <= self.shelves.frames.0.len() as u64)
            .then_some(held)
    }
}

/// A frame in shared memory, which the daemon leaves alone until this is dropped.
pub struct Held {
    shelves: Arc<Shelves>,
    index: usize,
    place: Place,
}

impl Deref for Held {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        let Place { offset_bytes, len_bytes, .. } = self.place;
        // SAFETY: `Reader::take` checked the range, and the daemon writes no buffer that is held.
        unsafe {
            std::slice::from_raw_parts(
                self.shelves.frames.0.cast::<u8>().add(offset_bytes as usize),
                len_bytes as usize,
            )
        }
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.shelves.regions.holds(self.index).release(&self.place);
    }
}
