//! Starts the real-time thread, and paces it.

use crate::engine::Engine;
use awpd_control::PERIOD_NS;
use awpd_os::clock::{EarlyRiser, now_ns, spin_until, tighten_timer_slack};
use rustix::mm::{MlockAllFlags, mlockall};
use serde::{Deserialize, Serialize};
use std::io;
use std::sync::mpsc;
use std::thread::JoinHandle;
use thread_priority::{
    RealtimeThreadSchedulePolicy, ThreadPriority, ThreadSchedulePolicy,
    set_thread_priority_and_policy, thread_native_id,
};

const STACK_BYTES: usize = 512 * 1024;
/// How long a robot that paces the loop may keep it waiting. The watchdogs run in any case.
const PACED_TIMEOUT_NS: u64 = 3 * PERIOD_NS;
/// The kernel's tick interrupts a core on whole milliseconds. A cycle this much later has woken
/// after it, and is done before the next.
const PHASE_NS: u64 = 300_000;

#[derive(Clone, Copy, Debug)]
pub struct Scheduling {
    /// Under `SCHED_FIFO`: 1 to 99.
    pub priority: u8,
    pub cpu: usize,
}

impl Scheduling {
    /// The last core that this process may use: core 0 takes the most interrupts.
    pub fn default_cpu() -> usize {
        core_affinity::get_core_ids()
            .and_then(|cores| cores.last().map(|core| core.id))
            .unwrap_or(0)
    }

    /// Gives the calling thread this core and priority, as far as the system allows.
    pub fn apply(self) -> Privileges {
        let Self { priority, cpu } = self;
        tighten_timer_slack();
        let pinned = core_affinity::set_for_current(core_affinity::CoreId { id: cpu });
        let policy = ThreadSchedulePolicy::Realtime(RealtimeThreadSchedulePolicy::Fifo);
        let priority = priority.try_into().is_ok_and(|value| {
            set_thread_priority_and_policy(
                thread_native_id(),
                ThreadPriority::Crossplatform(value),
                policy,
            )
            .is_ok()
        });
        Privileges { priority, pinned, memory_locked: false }
    }
}

/// What the system granted.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Privileges {
    pub priority: bool,
    pub pinned: bool,
    pub memory_locked: bool,
}

impl Privileges {
    pub fn are_complete(&self) -> bool {
        self.priority && self.pinned && self.memory_locked
    }
}

/// A thread that has its privileges and has touched no driver yet. Dropping it ends the thread.
/// In lockstep it asks for none.
pub struct Prepared {
    pub privileges: Privileges,
    go: mpsc::SyncSender<()>,
    thread: JoinHandle<Engine>,
}

impl Prepared {
    pub fn new(mut engine: Engine, scheduling: Scheduling) -> io::Result<Self> {
        let is_real_time = !engine.is_lockstep();
        let (report, granted) = mpsc::sync_channel(1);
        let (go, started) = mpsc::sync_channel(1);
        let builder = std::thread::Builder::new().name("awpd-rt".into()).stack_size(STACK_BYTES);
        let thread = builder.spawn(move || {
            let privileges = if is_real_time { scheduling.apply() } else { Privileges::default() };
            if report.send(privileges).is_ok() && started.recv().is_ok() {
                if is_real_time { run(&mut engine) } else { engine.serve_steps() }
            }
            engine
        })?;
        let mut privileges: Privileges = granted.recv().map_err(io::Error::other)?;
        // Everything that the thread uses exists by now. Locking future memory too would turn a
        // tight limit into a failed allocation, and an abort, at some later moment.
        privileges.memory_locked = is_real_time && mlockall(MlockAllFlags::CURRENT).is_ok();
        Ok(Self { privileges, go, thread })
    }

    /// The thread ends after [`Orders::shut_down`](crate::Orders::shut_down), with its robots at rest.
    pub fn start(self) -> JoinHandle<Engine> {
        let _ = self.go.send(());
        self.thread
    }
}

fn run(engine: &mut Engine) {
    let mut riser = EarlyRiser::default();
    let mut deadline_ns = now_ns().next_multiple_of(PERIOD_NS) + PHASE_NS;
    while !engine.is_finished() {
        let (start_ns, next_ns) = match engine.pacing_driver() {
            Some(driver) => {
                driver.wait_for_cycle(deadline_ns, deadline_ns + PACED_TIMEOUT_NS);
                let start_ns = now_ns();
                (start_ns, start_ns + PERIOD_NS)
            }
            None => {
                riser.sleep_before(deadline_ns);
                engine.rehearse(deadline_ns);
                let start_ns = spin_until(deadline_ns);
                (start_ns, next_deadline_ns(deadline_ns, start_ns))
            }
        };
        engine.cycle(start_ns, deadline_ns, next_ns);
        engine.orders().count_overruns(skipped_cycles(deadline_ns, start_ns));
        deadline_ns = next_ns;
    }
}

fn skipped_cycles(deadline_ns: u64, start_ns: u64) -> u64 {
    (start_ns.saturating_sub(deadline_ns) + PERIOD_NS / 2) / PERIOD_NS
}

/// The first point of the grid that is half a period away or more: lost cycles are not made up.
fn next_deadline_ns(deadline_ns: u64, start_ns: u64) -> u64 {
    deadline_ns + (skipped_cycles(deadline_ns, start_ns) + 1) * PERIOD_NS
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_late_cycle_is_counted_and_brings_no_burst() {
        assert_eq!((skipped_cycles(0, 400_000), next_deadline_ns(0, 400_000)), (0, 1_000_000));
        assert_eq!((skipped_cycles(0, 900_000), next_deadline_ns(0, 900_000)), (1, 2_000_000));
        assert_eq!((skipped_cycles(0, 3_100_000), next_deadline_ns(0, 3_100_000)), (3, 4_000_000));
    }
}
