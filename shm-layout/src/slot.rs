//! A latest-wins slot: one writer that never waits, any number of readers that never block it.

use crate::atomic::{AtomicU64, Ordering, fence};
use crate::words;
use bytemuck::{CheckedBitPattern, NoUninit};

const READ_TRIES_MAX: usize = 3;

/// A sequence lock over up to `WORDS * 8` bytes.
#[repr(C, align(64))]
pub struct Slot<const WORDS: usize> {
    /// Odd while a write is under way; 0 before the first.
    version: AtomicU64,
    len_bytes: AtomicU64,
    words: [AtomicU64; WORDS],
}

/// The version that a reader saw last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Seen(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Miss {
    /// Nothing was written since the last read.
    Unchanged,
    /// The writer is in the middle of a write, or died there.
    Torn,
    /// The stated length does not fit, or the bytes are not the expected record.
    Invalid,
}

impl<const WORDS: usize> Default for Slot<WORDS> {
    fn default() -> Self {
        let words = core::array::from_fn(|_| AtomicU64::new(0));
        Self { version: AtomicU64::new(0), len_bytes: AtomicU64::new(0), words }
    }
}

impl<const WORDS: usize> Slot<WORDS> {
    pub const CAPACITY_BYTES: usize = WORDS * 8;

    /// A word of each cache line that a content of this length touches, the version's last.
    #[inline]
    fn lines(&self, len_bytes: usize) -> impl Iterator<Item = &AtomicU64> {
        // Word 6 starts the second line.
        self.words[..len_bytes.div_ceil(8).min(WORDS)]
            .iter()
            .skip(6)
            .step_by(8)
            .chain([&self.version])
    }

    /// A hint that starts fetching what a write of this length needs.
    #[inline]
    pub fn prepare_write(&self, len_bytes: usize) {
        self.lines(len_bytes).for_each(words::prefetch_for_write);
    }

    /// The same for a read. In a polling loop it would only hold the writer up.
    #[inline]
    pub fn prepare_read(&self, len_bytes: usize) {
        self.lines(len_bytes).for_each(words::prefetch);
    }

    /// Replaces the content. Readers get [`Miss::Invalid`] if `bytes` exceeds the capacity.
    #[inline]
    pub fn write(&self, bytes: &[u8]) {
        self.prepare_write(bytes.len());
        // `| 1` also carries on after a writer that died in mid-write.
        let writing = self.version.load(Ordering::Relaxed) | 1;
        self.version.store(writing, Ordering::Relaxed);
        // Whoever sees a word below also sees the odd version; pairs with the second fence in `read`.
        fence(Ordering::Release);
        self.len_bytes.store(bytes.len() as u64, Ordering::Relaxed);
        words::store(bytes, &self.words);
        // Publishes the words; pairs with the first fence in `read`.
        self.version.store(writing.wrapping_add(1), Ordering::Release);
    }

    #[inline]
    pub fn has_changed(&self, seen: Seen) -> bool {
        self.version.load(Ordering::Relaxed) != seen.0
    }

    /// One look of a polling loop. It pauses if nothing is new: a reader that looks without pause
    /// keeps taking the first cache line back from the writer.
    #[inline]
    pub fn poll(&self, seen: Seen) -> bool {
        let changed = self.has_changed(seen);
        if !changed {
            core::hint::spin_loop();
        }
        changed
    }

    /// Copies the content into `buffer`, if it is newer than `seen`.
    ///
    /// All loads are relaxed, with fences, because the page may be mapped read-only.
    #[inline]
    pub fn read<'b>(&self, seen: &mut Seen, buffer: &'b mut [u8]) -> Result<&'b [u8], Miss> {
        for _ in 0..READ_TRIES_MAX {
            let version = self.version.load(Ordering::Relaxed);
            if version == seen.0 {
                return Err(Miss::Unchanged);
            }
            fence(Ordering::Acquire);
            let stated = self.len_bytes.load(Ordering::Relaxed);
            let len = stated.min(buffer.len().min(Self::CAPACITY_BYTES) as u64) as usize;
            words::load(&mut buffer[..len], &self.words);
            fence(Ordering::Acquire);
            if version & 1 == 0 && version == self.version.load(Ordering::Relaxed) {
                *seen = Seen(version);
                return if stated == len as u64 { Ok(&buffer[..len]) } else { Err(Miss::Invalid) };
            }
        }
        Err(Miss::Torn)
    }

    pub fn write_record<T: NoUninit>(&self, record: &T) {
        const { assert!(size_of::<T>() <= Self::CAPACITY_BYTES) };
        self.write(bytemuck::bytes_of(record));
    }

    pub fn read_record<T: CheckedBitPattern>(&self, seen: &mut Seen) -> Result<T, Miss> {
        let mut buffer = [0_u64; WORDS];
        let bytes = self.read(seen, bytemuck::cast_slice_mut(&mut buffer))?;
        bytemuck::checked::try_pod_read_unaligned(bytes).map_err(|_| Miss::Invalid)
    }
}
