//! How late cycles start on this computer.

use super::{Finding, Grade};
use crate::daemon::Timings;
use crate::operator;
use awpd_control::PERIOD_NS;
use awpd_os::clock::{EarlyRiser, now_ns};
use awpd_rt::{Scheduling, Timing};
use indicatif::{ProgressBar, ProgressIterator, ProgressStyle};
use std::path::Path;
use std::time::Duration;

/// A later cycle leaves a Franka too little of its millisecond.
const LATENESS_MAX_US: f64 = 200.0;
const LOOKS_PER_S: u64 = 10;

/// Calls `look` ten times a second, under a progress bar.
pub fn watch(seconds: u64, mut look: impl FnMut() -> anyhow::Result<()>) -> anyhow::Result<()> {
    let style = ProgressStyle::with_template("measuring jitter {wide_bar} {eta}")?;
    let bar = ProgressBar::new(seconds * LOOKS_PER_S).with_style(style);
    (0..seconds * LOOKS_PER_S).progress_with(bar).try_for_each(|_| {
        std::thread::sleep(Duration::from_millis(1000 / LOOKS_PER_S));
        look()
    })
}

fn finding(seen: String, worst_us: f64) -> Finding {
    Finding::new("jitter", seen).unless(
        worst_us <= LATENESS_MAX_US,
        Grade::Warning,
        "mend the findings above; then turn off SMT and power saving in the firmware, and use no virtual machine",
    )
}

pub fn of_own_loop(scheduling: Scheduling, seconds: u64) -> anyhow::Result<Finding> {
    let _wake_latency = awpd_os::cpu::hold_wake_latency();
    let ((mut queue, mut queued), mut timings) = (rtrb::RingBuffer::new(4096), Timings::default());
    std::thread::spawn(move || {
        scheduling.apply();
        let (mut riser, mut start_ns) = (EarlyRiser::default(), now_ns());
        while !queue.is_abandoned() {
            let deadline_ns = (start_ns + 1).next_multiple_of(PERIOD_NS);
            start_ns = riser.wait_until(deadline_ns);
            let _ = queue.push(Timing { lateness_ns: start_ns - deadline_ns, ..Timing::default() });
        }
    });
    watch(seconds, || {
        timings.collect(&mut queued);
        Ok(())
    })?;
    let lateness = timings.summary().lateness;
    Ok(finding(format!("lateness of {} cycles: {lateness}", lateness.count), lateness.max_us))
}

pub fn of_daemon(state_dir: &Path, seconds: u64) -> anyhow::Result<Finding> {
    let mut worst_us = 0.0_f64;
    watch(seconds, || {
        let recent = operator::status(state_dir, false)?.timing.recent;
        worst_us = recent
            .iter()
            .rev()
            .take(2)
            .fold(worst_us, |worst_us, second| worst_us.max(second.lateness_us));
        Ok(())
    })?;
    Ok(finding(
        format!("the daemon's latest cycle in {seconds} s was {worst_us:.1} µs late"),
        worst_us,
    ))
}
