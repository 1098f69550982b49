//! Keeping out of the real-time thread's way.

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use std::fs::File;
use std::io::{self, Write};

/// Takes `cpu` out of the calling thread's affinity, unless it has no other. New threads and
/// child processes inherit that.
pub fn keep_off(cpu: usize) -> io::Result<()> {
    let mut allowed = sched_getaffinity(None)?;
    if cpu < CpuSet::MAX_CPU && allowed.count() > 1 {
        allowed.unset(cpu);
        sched_setaffinity(None, &allowed)?;
    }
    Ok(())
}

/// Keeps every core out of its deep sleep states for as long as the returned file is open.
pub fn hold_wake_latency() -> io::Result<File> {
    let mut device = File::options().write(true).open("/dev/cpu_dma_latency")?;
    device.write_all(&0_i32.to_ne_bytes())?;
    Ok(device)
}

/// Marks the calling thread as one that does long stretches of work, which any thread that wakes
/// may interrupt. It keeps its fair share of the core. With `patient`, it also interrupts no other.
#[allow(unsafe_code)]
pub fn give_way(patient: bool) {
    // Since Linux 6.12 a thread is safe from interruption for its slice; this is the shortest.
    const SLICE_NS: u64 = 100_000;
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: if patient { libc::SCHED_BATCH } else { libc::SCHED_OTHER } as u32,
        sched_flags: 0,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0),
        sched_priority: 0,
        sched_runtime: SLICE_NS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads `size` bytes of the struct. A failure only costs latency.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}
