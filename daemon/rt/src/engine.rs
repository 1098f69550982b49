//! One cycle of every robot, from the drivers' reads to their writes.

mod foresight;
mod lockstep;
mod obeying;
mod setpoints;

use crate::attachment::{Attachment, Taken};
use crate::gateway_link::GatewayLink;
use crate::orders::Orders;
use crate::reply_window::ReplyWindow;
use awpd_control::cycle::{Cycle, Signals, Watchdogs};
use awpd_control::model::Model;
use awpd_control::tape::Taped;
use awpd_drivers::{Disturbance, Driver, Profile};
use awpd_os::clock::now_ns;
use awpd_os::mapping::Mapping;
use awpd_proto::{frame, packed};
use awpd_shm_layout::arena::{Arena, MAX_RECORD_BYTES, Stepper};
use awpd_shm_layout::records::{RobotState, StopCause};
use awpd_shm_layout::ring::Consumer;
use awpd_shm_layout::slot::Seen;
use awpd_shm_layout::{MAX_ATTACHMENTS, MAX_ROBOTS};
use foresight::Foresight;
use setpoints::Reply;
use std::sync::Arc;

/// Longer than one robot's rehearsal takes.
const REHEARSAL_MAX_NS: u64 = 40_000;
/// A flight recorder that is further behind loses cycles.
const TRACE_CYCLES_MAX: usize = 400;

pub struct Robot {
    pub model: Model,
    pub driver: Box<dyn Driver>,
    /// The index of this arm's gripper, which comes after it.
    pub gripper: Option<usize>,
}

#[derive(Clone, Copy)]
pub struct Rules {
    pub watchdogs: Watchdogs,
    /// Each cycle's inputs go into the journal.
    pub records_tape: bool,
    pub is_lockstep: bool,
}

/// How one cycle went, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub struct Timing {
    /// From the deadline to the cycle's start.
    pub lateness_ns: u64,
    /// From the first driver's read to the last one's write, less the wait in the reply window.
    pub work_ns: u64,
    /// From publishing an observation to writing the command that answers it.
    pub sense_to_act_ns: Option<u64>,
    /// A `sync` stream did not answer in this cycle.
    pub missed_reply: bool,
}

/// One robot's cycle, for the flight recorder.
pub struct Trace {
    pub robot: usize,
    pub time_ns: u64,
    pub state: RobotState,
}

/// The other threads' ends of the engine's queues.
pub struct Ports {
    pub new_attachments: rtrb::Producer<Box<Attachment>>,
    /// Attachments that have ended. Dropping one unmaps it, which the real-time thread must not do.
    pub retired_attachments: rtrb::Consumer<Box<Attachment>>,
    pub timings: rtrb::Consumer<Timing>,
    pub traces: rtrb::Consumer<Trace>,
    /// Each with the index of its robot.
    pub disturbances: rtrb::Producer<(usize, Disturbance)>,
}

struct Served {
    cycle: Taped,
    driver: Box<dyn Driver>,
    profile: Profile,
    holder: u64,
    gripper: Option<usize>,
    /// The epoch in which the arm last moved its gripper.
    grip_epoch: u64,
    relayed_seen: Seen,
    /// The newest setpoint from an attachment. It is journalled once its verdict is final.
    taken: Option<Taken>,
}

impl Served {
    #[inline]
    fn drive(&mut self, now_ns: u64) {
        if let Some(command) = self.cycle.step(now_ns) {
            self.driver.write(command);
        }
    }
}

pub struct Engine {
    /// The time, in lockstep.
    simulated_ns: Option<u64>,
    foresight: Foresight,
    robots: Vec<Served>,
    /// Never grows past its first capacity.
    #[expect(clippy::vec_box, reason = "the box is made and freed on another thread")]
    attachments: Vec<Box<Attachment>>,
    link: GatewayLink,
    orders: Arc<Orders>,
    requests: Consumer,
    request_buffer: Box<[u8]>,
    gateway_estops: u64,
    window: ReplyWindow,
    new_attachments: rtrb::Consumer<Box<Attachment>>,
    retired_attachments: rtrb::Producer<Box<Attachment>>,
    timings: rtrb::Producer<Timing>,
    traces: rtrb::Producer<Trace>,
    disturbances: rtrb::Consumer<(usize, Disturbance)>,
}

impl Engine {
    /// Serves the first [`MAX_ROBOTS`] of `robots`.
    pub fn new(
        robots: Vec<Robot>,
        Rules { watchdogs, records_tape, is_lockstep }: Rules,
        arena: Arc<Mapping<Arena>>,
        orders: Arc<Orders>,
    ) -> (Self, Ports) {
        let signals = Signals {
            estop: orders.is_estop_engaged(),
            inhibit: StopCause::GatewayLost,
            ..Signals::default()
        };
        let robots = robots.into_iter().take(MAX_ROBOTS).enumerate().map(
            |(index, Robot { model, driver, gripper })| {
                let profile = driver.profile();
                let cycle = Cycle::new(index, model, profile.sensing, watchdogs, signals);
                Served {
                    cycle: Taped::new(cycle, records_tape),
                    driver,
                    profile,
                    holder: 0,
                    gripper,
                    grip_epoch: 0,
                    relayed_seen: Seen::default(),
                    taken: None,
                }
            },
        );
        let (new_port, new_attachments) = rtrb::RingBuffer::new(MAX_ATTACHMENTS);
        let (retired_attachments, retired_port) = rtrb::RingBuffer::new(MAX_ATTACHMENTS);
        let (timings, timings_port) = rtrb::RingBuffer::new(4096);
        let (traces, traces_port) = rtrb::RingBuffer::new(TRACE_CYCLES_MAX * robots.len());
        let (disturbances_port, disturbances) = rtrb::RingBuffer::new(8);
        let engine = Self {
            simulated_ns: is_lockstep.then_some(Stepper::START_NS),
            foresight: Foresight::default(),
            disturbances,
            robots: robots.collect(),
            attachments: Vec::with_capacity(MAX_ATTACHMENTS),
            requests: arena.requests.consumer(),
            request_buffer: vec![0; MAX_RECORD_BYTES].into(),
            gateway_estops: arena.estops.load(),
            link: GatewayLink::new(arena),
            orders,
            window: ReplyWindow::default(),
            new_attachments,
            retired_attachments,
            timings,
            traces,
        };
        (
            engine,
            Ports {
                new_attachments: new_port,
                retired_attachments: retired_port,
                disturbances: disturbances_port,
                timings: timings_port,
                traces: traces_port,
            },
        )
    }

    /// Runs one cycle, which was due at `deadline_ns`. The next is due at `next_ns`.
    pub fn cycle(&mut self, start_ns: u64, deadline_ns: u64, next_ns: u64) {
        self.cycle_on(now_ns, start_ns, deadline_ns, next_ns);
    }

    /// Warms the processor up for the next cycle, as far as there is time before `deadline_ns`.
    pub fn rehearse(&self, deadline_ns: u64) {
        let in_time = self.robots.iter().take_while(|_| now_ns() + REHEARSAL_MAX_NS < deadline_ns);
        in_time.for_each(|robot| robot.cycle.rehearse());
    }

    /// As `cycle`, on a clock that stands still meanwhile. It serves no attachment.
    pub fn cycle_at(&mut self, now_ns: u64) {
        self.cycle_on(|| now_ns, now_ns, now_ns, now_ns);
    }

    #[inline]
    fn cycle_on(&mut self, clock: impl Fn() -> u64, start_ns: u64, deadline_ns: u64, next_ns: u64) {
        self.take_disturbance();
        self.sense(start_ns);
        self.obey(start_ns);
        let published_ns = clock();
        self.publish(published_ns);
        let reply = self.take_setpoints(start_ns, published_ns);
        let (answered_ns, written_ns) = self.act(start_ns, &reply, clock);
        self.report(start_ns, next_ns);
        self.exchange_attachments();
        self.orders.count_cycle();
        // If nobody is collecting them, timings and traces are all that may be lost.
        let _ = self.timings.push(Timing {
            lateness_ns: start_ns.saturating_sub(deadline_ns),
            work_ns: written_ns.saturating_sub(start_ns + reply.waited_ns),
            sense_to_act_ns: answered_ns
                .map(|answered_ns| answered_ns.saturating_sub(published_ns)),
            missed_reply: reply.missed,
        });
    }

    fn take_disturbance(&mut self) -> Option<(usize, Disturbance)> {
        let (index, disturbance) = self.disturbances.pop().ok()?;
        let robot = self.robots.get_mut(index).filter(|robot| robot.profile.simulated)?;
        robot.driver.disturb(&disturbance);
        Some((index, disturbance))
    }

    fn sense(&mut self, now_ns: u64) {
        for robot in &mut self.robots {
            robot.cycle.sense(now_ns, &robot.driver.read(now_ns));
        }
    }

    fn publish(&mut self, now_ns: u64) {
        if !self.link.has_room_for_frames() || self.attachments.is_empty() {
            return;
        }
        let mut buffer = [0; frame::MAX_OVERHEAD_BYTES + packed::MAX_PROPRIO_BYTES];
        for (index, robot) in self.robots.iter().enumerate() {
            let gripper = robot
                .gripper
                .and_then(|index| self.robots.get(index))
                .and_then(|gripper| gripper.cycle.opening());
            for attachment in &mut self.attachments {
                if let Some((note, frame)) =
                    attachment.publish(index, &robot.cycle, gripper, now_ns, &mut buffer)
                {
                    self.link.record_frame(&note, frame);
                }
            }
        }
    }

    /// Steps each robot and writes its driver. Returns when the answering one was written, and the last.
    fn act(&mut self, now: u64, reply: &Reply, clock: impl Fn() -> u64) -> (Option<u64>, u64) {
        let mut answered_ns = None;
        for index in 0..self.robots.len() {
            self.robots[index].drive(now);
            if reply.answered_by == Some(index) {
                answered_ns = Some(clock());
            }
            self.pass_grip(index);
        }
        (answered_ns, clock())
    }

    /// An arm's setpoints and chunks move its gripper if one session holds both, and its stops end that.
    fn pass_grip(&mut self, index: usize) {
        let Some(Ok([arm, gripper])) = self.robots[index]
            .gripper
            .map(|gripper| self.robots.get_disjoint_mut([index, gripper]))
        else {
            return;
        };
        if std::mem::replace(&mut arm.grip_epoch, arm.cycle.epoch()) != arm.grip_epoch {
            gripper.cycle.drop_grip();
        }
        if let Some(opening) = arm.cycle.take_grip().filter(|_| arm.holder == gripper.holder) {
            gripper.cycle.follow_grip(opening);
        }
    }

    fn report(&mut self, now_ns: u64, next_ns: u64) {
        for index in 0..self.robots.len() {
            self.attachments.iter().for_each(|attachment| attachment.announce(index, next_ns));
            let robot = &mut self.robots[index];
            robot.cycle.finish();
            let state = robot.cycle.state();
            let _ = self.traces.push(Trace { robot: index, time_ns: now_ns, state: *state });
            if let Some(taken) = robot.taken.take() {
                taken.record(&mut self.link, taken.is_accepted().then_some(state.stream.verdict));
            }
            self.hand_over(index);
        }
        self.link.ring(now_ns);
    }

    /// Writes the state before the facts, so that whoever reads a fact finds a state as new.
    fn hand_over(&mut self, index: usize) {
        self.flush_tape(index);
        let cycle = &mut self.robots[index].cycle;
        self.link.arena.lanes[index].state.write_record(cycle.state());
        cycle.drain_facts(|fact| self.link.record_fact(fact));
    }

    fn flush_tape(&mut self, index: usize) {
        self.robots[index].cycle.flush(index, |note, piece| self.link.record_tape(note, piece));
    }

    fn exchange_attachments(&mut self) {
        if self.attachments.len() < MAX_ATTACHMENTS
            && let Ok(attachment) = self.new_attachments.pop()
        {
            self.attachments.push(attachment);
        }
        for index in (0..self.attachments.len()).rev() {
            if !self.attachments[index].refresh(&self.link.arena)
                && !self.retired_attachments.is_full()
            {
                let _ = self.retired_attachments.push(self.attachments.swap_remove(index));
            }
        }
    }

    /// Whether the daemon is shutting down and every robot has come to rest.
    pub(crate) fn is_finished(&self) -> bool {
        self.robots.iter().all(|robot| robot.cycle.is_shut_down())
    }

    pub(crate) fn orders(&self) -> &Orders {
        &self.orders
    }

    /// The driver whose robot paces the loop, if there is one.
    pub(crate) fn pacing_driver(&mut self) -> Option<&mut Box<dyn Driver>> {
        self.robots.iter_mut().find(|robot| robot.profile.paces_loop).map(|robot| &mut robot.driver)
    }

    pub fn into_drivers(self) -> impl Iterator<Item = Box<dyn Driver>> {
        self.robots.into_iter().map(|robot| robot.driver)
    }
}
