//! Lockstep: the same cycles on simulated time, and only when the gateway asks for a step.
//!
//! Nothing here is real-time, so it may allocate. No robot changes between two steps, which is what
//! keeps the wall clock out of the result.

use super::{Engine, Reply};
use awpd_control::cycle::Checkpoint;
use awpd_control::{NS_PER_MS, PERIOD_NS};
use awpd_os::peer;
use awpd_shm_layout::arena::{MAX_RECORD_BYTES, Stepper, TAG_DISTURBANCE, TAG_SNAPSHOT};
use awpd_shm_layout::records::{Request, RequestKind};
use std::sync::atomic::Ordering;

/// How often the e-stop and the order to shut down are looked for while no step is asked for.
const LOOK_INTERVAL_NS: u64 = 5 * NS_PER_MS;
/// Far longer than any stop.
const SETTLE_CYCLES_MAX: usize = 60_000;

impl Engine {
    pub(crate) fn is_lockstep(&self) -> bool {
        self.simulated_ns.is_some()
    }

    /// Returns when the daemon shuts down. Simulated robots need no stop for that.
    pub(crate) fn serve_steps(&mut self) {
        let arena = self.link.arena.clone();
        let Stepper { asked, done, wanted, is_over, .. } = &arena.stepper;
        let mut served = 0;
        while !self.orders.is_shutting_down() {
            // Pairs with the gateway's Release, which follows its orders.
            let asking = asked.0.load(Ordering::Acquire);
            if std::mem::replace(&mut served, asking) != asking {
                self.step();
                done.0.store(served, Ordering::Release);
                peer::wake(&done.0);
                self.foresee();
            } else {
                self.take_gateway_estop();
                if self.orders.is_estop_engaged() != self.robots[0].cycle.signals().estop {
                    wanted.increment();
                }
                peer::wait(&asked.0, served, LOOK_INTERVAL_NS);
            }
            self.orders.count_cycle();
        }
        is_over.store(1);
        peer::wake(&done.0);
    }

    /// Obeys the gateway's orders, and then runs the cycles up to the time that it asks for, if any.
    pub fn step(&mut self) {
        let Some(from_ns) = self.simulated_ns else { return };
        let due = self.link.arena.stepper.until_ns.load().saturating_sub(from_ns) / PERIOD_NS;
        let cycles = due.min(Stepper::CYCLES_MAX);
        self.obey(from_ns);
        self.foresight.check_signals(&self.robots);
        if cycles > 0 {
            self.take_disturbances();
            if !self.foresight.fulfil(cycles, &mut self.robots) {
                self.run_cycles(from_ns, cycles);
            }
        }
        self.simulated_ns = Some(from_ns + cycles * PERIOD_NS);
        (0..self.robots.len()).for_each(|index| self.hand_over(index));
    }

    pub(super) fn run_cycles(&mut self, from_ns: u64, cycles: u64) {
        for cycle in 1..=cycles {
            let now_ns = from_ns + cycle * PERIOD_NS;
            self.sense(now_ns);
            self.act(now_ns, &Reply::default(), || now_ns);
            (0..self.robots.len()).for_each(|index| self.finish_step(index));
        }
    }

    /// Each goes into the journal, since a replay must repeat it.
    fn take_disturbances(&mut self) {
        while let Some(disturbed) = self.take_disturbance() {
            self.foresight.spoil();
            let bytes = postcard::to_stdvec(&disturbed).unwrap_or_default();
            self.link.record(TAG_DISTURBANCE, &bytes);
        }
    }

    fn finish_step(&mut self, index: usize) {
        let cycle = &mut self.robots[index].cycle;
        cycle.finish();
        if cycle.unflushed_bytes() > MAX_RECORD_BYTES / 2 {
            self.flush_tape(index);
        }
    }

    /// Carries out a request that only lockstep has, and returns false for any other.
    pub(super) fn obey_in_lockstep(&mut self, request: &Request, bytes: &[u8]) -> bool {
        let (Some(now_ns), index) = (self.simulated_ns, request.robot as usize) else {
            return false;
        };
        let robot = &mut self.robots[index];
        match request.kind {
            RequestKind::Settle => self.settle(index, now_ns),
            RequestKind::Save => {
                let saved = postcard::to_stdvec(&(robot.cycle.checkpoint(), robot.driver.save()));
                self.link.record(TAG_SNAPSHOT, &saved.unwrap_or_default());
            }
            RequestKind::Restore => {
                let (checkpoint, driver) =
                    postcard::from_bytes::<(Checkpoint, &[u8])>(bytes).ok().unzip();
                let restore_driver = || robot.driver.restore(driver.unwrap_or_default());
                robot.cycle.restore(now_ns, checkpoint, restore_driver);
            }
            _ => return false,
        }
        true
    }

    /// Runs one robot's stop to its end, through the limiter, while the clock stands still.
    fn settle(&mut self, index: usize, now_ns: u64) {
        for _ in 0..SETTLE_CYCLES_MAX {
            let robot = &mut self.robots[index];
            robot.cycle.sense(now_ns, &robot.driver.read(now_ns));
            robot.drive(now_ns);
            self.finish_step(index);
            if self.robots[index].cycle.is_at_rest() {
                return;
            }
        }
    }
}
