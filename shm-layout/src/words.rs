//! Copies between bytes and little-endian atomic words.

use crate::atomic::{AtomicU64, Ordering::Relaxed};

/// Stores as much of `bytes` as fits, and returns the rest.
#[inline]
pub fn store<'b>(bytes: &'b [u8], words: &[AtomicU64]) -> &'b [u8] {
    let (bytes, rest) = bytes.split_at(bytes.len().min(words.len() * 8));
    let (whole, part) = bytes.as_chunks::<8>();
    whole
        .iter()
        .zip(words)
        .for_each(|(chunk, word)| word.store(u64::from_le_bytes(*chunk), Relaxed));
    if !part.is_empty() {
        words[whole.len()]
            .store(part.iter().rev().fold(0, |sum, byte| sum << 8 | u64::from(*byte)), Relaxed);
    }
    rest
}

/// Fills as much of `bytes` as there are words for, and returns the rest.
#[inline]
pub fn load<'b>(bytes: &'b mut [u8], words: &[AtomicU64]) -> &'b mut [u8] {
    let (bytes, rest) = bytes.split_at_mut(bytes.len().min(words.len() * 8));
    let (whole, part) = bytes.as_chunks_mut::<8>();
    whole.iter_mut().zip(words).for_each(|(chunk, word)| *chunk = word.load(Relaxed).to_le_bytes());
    if !part.is_empty() {
        part.iter_mut()
            .zip(words[whole.len()].load(Relaxed).to_le_bytes())
            .for_each(|(to, from)| *to = from);
    }
    rest
}

/// Asks for a cache line ahead of a store. Stores alone would fetch their lines one after another.
#[inline]
pub fn prefetch_for_write(_word: &AtomicU64) {
    #[cfg(all(target_arch = "x86_64", not(loom)))]
    #[allow(unsafe_code)]
    // SAFETY: a prefetch is only a hint. It cannot fault, and changes no register, flag or memory.
    unsafe {
        core::arch::asm!("prefetchw [{}]", in(reg) _word.as_ptr(), options(nostack, preserves_flags, readonly));
    }
}

/// Asks for a cache line ahead of a load that depends on another.
#[inline]
pub fn prefetch(_word: &AtomicU64) {
    #[cfg(all(target_arch = "x86_64", not(loom)))]
    #[allow(unsafe_code)]
    // SAFETY: as for `prefetch_for_write`.
    unsafe {
        core::arch::asm!("prefetcht0 [{}]", in(reg) _word.as_ptr(), options(nostack, preserves_flags, readonly));
    }
}
