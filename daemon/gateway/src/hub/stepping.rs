//! Lockstep: having the other process take the steps that the world asks for.
//!
//! The serving thread waits for each, so no input can fall into the middle of one.

use super::Hub;
use awpd_os::clock::now_ns;
use awpd_os::peer;
use awpd_shm_layout::arena::{Arena, Stepper};
use rustix::process::{Pid, getppid};
use std::rc::Rc;
use std::sync::atomic::Ordering;
use tokio::sync::Notify;

/// After this much of a long `world.tick`, the connections get a turn.
const TURN_NS: u64 = 1_000_000;
/// The world waits this long for a peer that does not read. Then it goes on, and the peer is cut off.
const READER_WAIT_MAX_NS: u64 = 10_000_000_000;
const LOOK_INTERVAL_NS: u64 = 50_000_000;

pub struct Stepping {
    parent: Option<Pid>,
    wanted: u64,
    held_up_since_ns: Option<u64>,
    /// The robots take no more steps.
    is_over: bool,
    /// Rung when advances are left for the next turn.
    pub goes_on: Rc<Notify>,
}

impl Default for Stepping {
    fn default() -> Self {
        let (parent, goes_on) = (getppid(), Rc::default());
        Self { parent, wanted: 0, held_up_since_ns: None, is_over: false, goes_on }
    }
}

impl Stepping {
    /// False if the other process has ended.
    fn take_step(&self, arena: &Arena, until_ns: u64) -> bool {
        let Stepper { asked, done, is_over, .. } = &arena.stepper;
        arena.stepper.until_ns.store(until_ns);
        // Publishes the orders; pairs with the other process's Acquire.
        let step = asked.0.fetch_add(1, Ordering::Release).wrapping_add(1);
        peer::wake(&asked.0);
        let mut seen = step.wrapping_sub(1);
        loop {
            peer::wait(&done.0, seen, LOOK_INTERVAL_NS);
            seen = done.0.load(Ordering::Acquire);
            if seen == step || is_over.load() != 0 || getppid() != self.parent {
                return seen == step;
            }
            arena.heartbeat.increment();
        }
    }
}

impl Hub {
    pub(super) fn take_steps(&mut self, began_ns: u64) {
        let wanted = self.robots.arena.stepper.wanted.load();
        if std::mem::replace(&mut self.stepping.wanted, wanted) != wanted {
            self.world.handle_step_wanted();
        }
        while !self.stepping.is_over {
            self.carry_out(began_ns);
            let (now_ns, wants_advance) = (now_ns(), self.world.wants_advance());
            let (has_room, has_time) =
                (wants_advance && self.has_room(now_ns), now_ns - began_ns < TURN_NS);
            let Some(until_ns) = self.world.poll_step(has_room && has_time) else {
                has_room.then(|| self.stepping.goes_on.notify_one());
                return;
            };
            self.carry_out(began_ns);
            self.stepping.is_over = !self.stepping.take_step(&self.robots.arena, until_ns);
            self.read_robots();
            self.log.release_journal(&self.robots.arena, &self.robots.journal);
            if !self.stepping.is_over {
                self.world.handle_step_done();
            }
        }
    }

    /// Lockstep drops nothing, so it waits for the log and for its readers.
    fn has_room(&mut self, now_ns: u64) -> bool {
        let held_up_since_ns = &mut self.stepping.held_up_since_ns;
        let is_behind = self.outboxes.values().any(|outbox| outbox.is_behind());
        *held_up_since_ns = is_behind.then(|| held_up_since_ns.unwrap_or(now_ns));
        !self.log.is_behind()
            && held_up_since_ns.is_none_or(|since_ns| now_ns - since_ns > READER_WAIT_MAX_NS)
    }
}
