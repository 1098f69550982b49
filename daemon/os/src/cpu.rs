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
