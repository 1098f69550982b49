//! Copies between bytes and little-endian atomic words.

use crate::atomic::{AtomicU64, Ordering::Relaxed};

#[inline]
pub fn store<'a>(bytes: &[u8], mut words: impl Iterator<Item = &'a AtomicU64>) {
    let (whole, rest) = bytes.as_chunks::<8>();
    for (chunk, word) in whole.iter().zip(&mut words) {
        word.store(u64::from_le_bytes(*chunk), Relaxed);
    }
    if !rest.is_empty()
        && let Some(word) = words.next()
    {
        word.store(rest.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte)), Relaxed);
    }
}

#[inline]
pub fn load<'a>(bytes: &mut [u8], mut words: impl Iterator<Item = &'a AtomicU64>) {
    let (whole, rest) = bytes.as_chunks_mut::<8>();
    for (chunk, word) in whole.iter_mut().zip(&mut words) {
        *chunk = word.load(Relaxed).to_le_bytes();
    }
    if !rest.is_empty()
        && let Some(word) = words.next()
    {
        rest.iter_mut().zip(word.load(Relaxed).to_le_bytes()).for_each(|(to, from)| *to = from);
    }
}
