//! Keeping out of the way of the real-time thread, and of the gateway's serving thread.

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

/// Lets threads with less to do go before the calling one. It keeps its fair share of the core.
///
/// Since Linux 6.12, the thread with the shorter slice goes first. The default is 3 ms at most.
pub fn give_way() {
    schedule(libc::SCHED_BATCH, 10_000_000);
}

/// Lets the calling thread go before others when it wakes. It gets no more than its fair share.
pub fn go_first() {
    schedule(libc::SCHED_OTHER, 100_000);
}

#[allow(unsafe_code)]
fn schedule(policy: libc::c_int, slice_ns: u64) {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: policy as u32,
        sched_flags: 0,
        sched_nice: rustix::process::getpriority_process(None).unwrap_or(0),
        sched_priority: 0,
        sched_runtime: slice_ns,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel only reads `size` bytes of the struct. A failure only costs latency.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}
