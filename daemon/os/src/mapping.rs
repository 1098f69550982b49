//! Sealed memfds, mapped as one of the shared layouts.

use awpd_shm_layout::Region;
use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, fcntl_get_seals, fstat};
use rustix::mm::{MapFlags, ProtFlags};
use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU64, Ordering};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    /// A store through the mapping ends the process with `SIGSEGV`.
    Read,
    ReadWrite,
}

/// A mapping of a memfd that cannot shrink, so that no access can raise `SIGBUS`.
pub struct Mapping<T: Region> {
    region: NonNull<T>,
}

// SAFETY: a `Mapping` only hands out `&T`, `T` is `Sync`, and any thread may unmap.
unsafe impl<T: Region> Send for Mapping<T> {}
// SAFETY: as for `Send`.
unsafe impl<T: Region> Sync for Mapping<T> {}

impl<T: Region> Mapping<T> {
    /// Makes a zeroed region of fixed size, and the descriptor with which others can map it.
    pub fn create(name: &str) -> io::Result<(Self, OwnedFd)> {
        let fd = fixed_memfd(name, size_of::<T>())?;
        let mapping = Self::map(&fd, Access::ReadWrite)?;
        mapping.magic().store(u64::from_le_bytes(T::MAGIC));
        Ok((mapping, fd))
    }

    /// Maps a region that another process made.
    pub fn open(fd: impl AsFd, access: Access) -> io::Result<Self> {
        let mapping = Self::map(fd, access)?;
        if mapping.magic().load().to_le_bytes() != T::MAGIC {
            return Err(mismatch());
        }
        Ok(mapping)
    }

    fn map(fd: impl AsFd, access: Access) -> io::Result<Self> {
        if fixed_size_bytes(&fd)? != size_of::<T>() {
            return Err(mismatch());
        }
        let protection = match access {
            Access::Read => ProtFlags::READ,
            Access::ReadWrite => ProtFlags::READ | ProtFlags::WRITE,
        };
        let flags = MapFlags::SHARED | MapFlags::POPULATE;
        // SAFETY: the kernel picks a fresh address, so no existing memory is affected.
        let address =
            unsafe { rustix::mm::mmap(ptr::null_mut(), size_of::<T>(), protection, flags, fd, 0) }?;
        NonNull::new(address.cast()).map(|region| Self { region }).ok_or_else(mismatch)
    }

    /// Faults every page in. A peer may have punched holes before [`seal`].
    pub fn touch(&self) {
        const SMALLEST_PAGE_BYTES: usize = 4096;
        for offset in (0..size_of::<T>()).step_by(SMALLEST_PAGE_BYTES) {
            // SAFETY: the offset is aligned and inside the mapping, which is only used atomically.
            let word = unsafe { self.region.byte_add(offset).cast::<AtomicU64>().as_ref() };
            std::hint::black_box(word.load(Ordering::Relaxed));
        }
    }

    /// Keeps every page in memory.
    pub fn lock(&self) -> io::Result<()> {
        // SAFETY: the range is exactly this mapping.
        Ok(unsafe { rustix::mm::mlock(self.region.as_ptr().cast(), size_of::<T>()) }?)
    }
}

impl<T: Region> Deref for Mapping<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the mapping is page-aligned, as large as `T` and lives as long as `self`.
        // `Region` promises that any content is valid and may change at any time.
        unsafe { self.region.as_ref() }
    }
}

impl<T: Region> Drop for Mapping<T> {
    fn drop(&mut self) {
        // SAFETY: the range is exactly this mapping, and no reference into it outlives `self`.
        let _ = unsafe { rustix::mm::munmap(self.region.as_ptr().cast(), size_of::<T>()) };
    }
}

/// A zeroed memfd that can neither shrink nor grow. Its pages take no memory until they are used.
pub fn fixed_memfd(name: &str, size_bytes: usize) -> io::Result<OwnedFd> {
    let fd = rustix::fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    rustix::fs::ftruncate(&fd, size_bytes as u64)?;
    fcntl_add_seals(&fd, SealFlags::SHRINK | SealFlags::GROW)?;
    Ok(fd)
}

pub(crate) fn fixed_size_bytes(fd: impl AsFd) -> io::Result<usize> {
    let fixed = fcntl_get_seals(&fd)?.contains(SealFlags::SHRINK);
    fixed.then_some(fstat(&fd)?.st_size as usize).ok_or_else(mismatch)
}

/// Forbids new writable mappings, `write`, hole-punching and further seals. Mappings that are
/// writable already stay so.
pub fn seal(fd: impl AsFd) -> io::Result<()> {
    Ok(fcntl_add_seals(fd, SealFlags::FUTURE_WRITE | SealFlags::SEAL)?)
}

fn mismatch() -> io::Error {
    io::Error::other(
        "the shared memory has another layout; use matching versions of awpd and its client",
    )
}
