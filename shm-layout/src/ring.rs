//! A ring of tagged records of any length, with one producer and one consumer.
//!
//! Each end keeps its own position privately and treats the other's as untrusted. Reading and
//! releasing are separate steps: what a consumer read but did not release, its successor reads again.

use crate::atomic::{AtomicU64, Ordering};
use crate::{Line, words};

#[repr(C)]
pub struct Ring<const WORDS: usize> {
    /// Words written since the start.
    written: Line,
    /// Words that the consumer no longer needs.
    released: Line,
    words: [AtomicU64; WORDS],
}

/// The writing end. A ring has one at a time.
pub struct Producer {
    position: u64,
}

/// The reading end. A ring has one at a time.
pub struct Consumer {
    position: u64,
}

/// How far a consumer has read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position(u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

/// The producer wrote lengths that do not add up. Everything it had written was skipped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corrupt;

impl<const WORDS: usize> Default for Ring<WORDS> {
    fn default() -> Self {
        let words = core::array::from_fn(|_| AtomicU64::new(0));
        Self { written: Line::default(), released: Line::default(), words }
    }
}

impl<const WORDS: usize> Ring<WORDS> {
    pub const CAPACITY_BYTES: usize = WORDS * 8;

    pub fn producer(&self) -> Producer {
        const { assert!(WORDS.is_power_of_two()) };
        Producer { position: self.written.load() }
    }

    pub fn consumer(&self) -> Consumer {
        Consumer { position: self.released.load() }
    }

    /// Lets the producer reuse everything before `position`.
    pub fn release(&self, position: Position) {
        // Orders our reads before the producer's next writes; pairs with the load in `free_bytes`.
        self.released.raise_to(position.0);
    }

    fn store(&self, position: u64, bytes: &[u8]) {
        let (wrapped, first) = self.words.split_at(position as usize % WORDS);
        words::store(words::store(bytes, first), wrapped);
    }

    fn load(&self, position: u64, bytes: &mut [u8]) {
        let (wrapped, first) = self.words.split_at(position as usize % WORDS);
        words::load(words::load(bytes, first), wrapped);
    }
}

impl Producer {
    pub fn free_bytes<const WORDS: usize>(&self, ring: &Ring<WORDS>) -> usize {
        let used = self.position.wrapping_sub(ring.released.load());
        (WORDS as u64).saturating_sub(used) as usize * 8
    }

    /// Appends one record, made of `head` (padded to whole words) and `tail`.
    pub fn push<const WORDS: usize>(
        &mut self,
        ring: &Ring<WORDS>,
        tag: u32,
        head: &[u8],
        tail: &[u8],
    ) -> Result<(), Full> {
        let head_words = head.len().div_ceil(8);
        let words = 1 + head_words + tail.len().div_ceil(8);
        if words * 8 > self.free_bytes(ring) {
            return Err(Full);
        }
        let header = u64::from(tag) << 32 | (head_words * 8 + tail.len()) as u64;
        ring.words[self.position as usize % WORDS].store(header, Ordering::Relaxed);
        ring.store(self.position.wrapping_add(1), head);
        ring.store(self.position.wrapping_add(1 + head_words as u64), tail);
        self.position = self.position.wrapping_add(words as u64);
        // Publishes the record; pairs with the load in `Consumer::pop`.
        ring.written.store(self.position);
        Ok(())
    }
}

impl Consumer {
    /// Copies the next record into `buffer`, and returns it with its tag.
    pub fn pop<'b, const WORDS: usize>(
        &mut self,
        ring: &Ring<WORDS>,
        buffer: &'b mut [u8],
    ) -> Result<Option<(u32, &'b [u8])>, Corrupt> {
        let written = ring.written.load();
        let waiting = written.wrapping_sub(self.position);
        if waiting == 0 {
            return Ok(None);
        }
        let header = ring.words[self.position as usize % WORDS].load(Ordering::Relaxed);
        let len = header as u32 as usize;
        let words = 1 + len.div_ceil(8) as u64;
        if waiting > WORDS as u64 || words > waiting || len > buffer.len() {
            self.position = written;
            return Err(Corrupt);
        }
        ring.load(self.position.wrapping_add(1), &mut buffer[..len]);
        self.position = self.position.wrapping_add(words);
        Ok(Some(((header >> 32) as u32, &buffer[..len])))
    }

    pub fn position(&self) -> Position {
        Position(self.position)
    }

    /// Bytes read but not yet released.
    pub fn held_bytes<const WORDS: usize>(&self, ring: &Ring<WORDS>) -> usize {
        (self.position.saturating_sub(ring.released.load()) as usize).saturating_mul(8)
    }
}

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    #[test]
    fn a_wild_position_from_the_other_end_is_contained() {
        let ring = Ring::<8>::default();
        let (mut producer, mut consumer) = (ring.producer(), ring.consumer());
        ring.released.store(1 << 40);
        assert_eq!(producer.push(&ring, 1, &[], &[1]), Err(Full));
        ring.written.store(1 << 40);
        assert_eq!(consumer.pop(&ring, &mut [0; 64]), Err(Corrupt));
        assert_eq!(consumer.pop(&ring, &mut [0; 64]), Ok(None));
    }
}
