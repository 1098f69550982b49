//! One cycle of every robot, from the drivers' reads to their writes.

use crate::attachment::{Attachment, Taken};
use crate::gateway_link::GatewayLink;
use crate::orders::Orders;
use crate::reply_window::ReplyWindow;
use awpd_control::cycle::{Cycle, Signals, Watchdogs};
use awpd_control::model::Model;
use awpd_drivers::{Disturbance, Driver, Profile};
use awpd_os::clock::now_ns;
use awpd_os::mapping::Mapping;
use awpd_proto::{frame, packed};
use awpd_shm_layout::arena::{Arena, Lane, MAX_RECORD_BYTES, TAG_REQUEST};
use awpd_shm_layout::attachment::FrameSlot;
use awpd_shm_layout::records::{self, Finding, Request, RobotState, StopCause};
use awpd_shm_layout::ring::Consumer;
use awpd_shm_layout::slot::Seen;
use awpd_shm_layout::{MAX_ATTACHMENTS, MAX_ROBOTS};
use std::sync::Arc;

const REQUESTS_PER_CYCLE_MAX: usize = 4;
/// A flight recorder that is further behind loses cycles.
const TRACE_CYCLES_MAX: usize = 400;

pub struct Robot {
    pub model: Model,
    pub driver: Box<dyn Driver>,
    /// The index of this arm's gripper, which comes after it.
    pub gripper: Option<usize>,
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
    cycle: Cycle,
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

pub struct Engine {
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

/// What came of the reply window.
#[derive(Default)]
struct Reply {
    answered_by: Option<usize>,
    missed: bool,
    waited_ns: u64,
}

impl Engine {
    /// Serves the first [`MAX_ROBOTS`] of `robots`.
    pub fn new(
        robots: Vec<Robot>,
        watchdogs: Watchdogs,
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
                    cycle,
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
        self.sense(start_ns);
        self.obey(start_ns);
        let published_ns = now_ns();
        self.publish(published_ns);
        let reply = self.take_setpoints(start_ns, published_ns);
        let (answered_ns, written_ns) = self.act(start_ns, &reply);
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

    fn sense(&mut self, now_ns: u64) {
        if let Ok((index, disturbance)) = self.disturbances.pop()
            && let Some(robot) = self.robots.get_mut(index).filter(|robot| robot.profile.simulated)
        {
            robot.driver.disturb(&disturbance);
        }
        for robot in &mut self.robots {
            robot.cycle.sense(now_ns, &robot.driver.read(now_ns));
        }
    }

    /// Takes the stop words, then the gateway's requests.
    fn obey(&mut self, now_ns: u64) {
        let arena = &self.link.arena;
        let estops = arena.estops.load();
        if std::mem::replace(&mut self.gateway_estops, estops) != estops {
            self.orders.engage_estop();
        }
        let inhibit = self.link.check(now_ns, self.orders.gateway_exits());
        let inhibit = if self.orders.is_shutting_down() { StopCause::Shutdown } else { inhibit };
        let (arena, estop) = (&self.link.arena, self.orders.is_estop_engaged());
        let obey_lane = |robot: &mut Served, lane: &Lane| {
            robot.holder = lane.holder.load();
            let (stops, holder_heard_ns) = (lane.stops.load(), lane.holder_heard_ns.load());
            robot.cycle.obey(
                now_ns,
                &Signals { estop, inhibit, stops, holder: robot.holder, holder_heard_ns },
            );
        };
        for (index, (robot, lane)) in self.robots.iter_mut().zip(&arena.lanes).enumerate() {
            obey_lane(robot, lane);
            if let Some(holder) = holder_of(&mut self.attachments, robot) {
                holder.check_stop_word(index, now_ns, &mut robot.cycle);
            }
        }
        for _ in 0..REQUESTS_PER_CYCLE_MAX {
            let record = match self.requests.pop(&arena.requests, &mut self.request_buffer) {
                Ok(None) => break,
                Ok(Some((TAG_REQUEST, record))) => records::split::<Request>(record),
                _ => None,
            };
            arena.requests.release(self.requests.position());
            match record.filter(|(request, _)| (request.robot as usize) < self.robots.len()) {
                Some((request, knots)) => {
                    let robot = &mut self.robots[request.robot as usize];
                    // What the gateway stored before this request may be newer than the look above.
                    obey_lane(robot, &arena.lanes[request.robot as usize]);
                    robot.cycle.handle_request(now_ns, &request, knots, |q| robot.driver.reset(q));
                }
                None => self.robots.iter_mut().for_each(|robot| {
                    robot.cycle.stop(now_ns, StopCause::BadRequest, Finding::default());
                }),
            }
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

    /// Takes each robot's newest setpoints, waiting in the reply window for streams that asked.
    fn take_setpoints(&mut self, start_ns: u64, published_ns: u64) -> Reply {
        let mut buffer = [0; FrameSlot::CAPACITY_BYTES];
        for (robot, lane) in self.robots.iter_mut().zip(&self.link.arena.lanes) {
            if let Ok(frame) = lane.setpoint.read(&mut robot.relayed_seen, &mut buffer) {
                robot.cycle.handle_setpoint(published_ns, frame, None);
            }
        }
        if !self.link.has_room_for_frames() {
            return Reply::default();
        }
        let waiting = self.robots.iter().filter(|robot| robot.cycle.wants_reply());
        let deadline_ns = waiting.map(|robot| robot.profile.reply_deadline_ns).min();
        let closes_ns = deadline_ns
            .and_then(|deadline_ns| self.window.open(start_ns, published_ns, deadline_ns));
        let mut reply = Reply::default();
        for (index, robot) in self.robots.iter_mut().enumerate() {
            let Some(holder) = holder_of(&mut self.attachments, robot) else { continue };
            let wants_reply = robot.cycle.wants_reply();
            let opened_ns = now_ns();
            let mut polled_ns = opened_ns;
            // Bounded by the window's end. Each setpoint is journalled, so their number is too.
            let mut setpoints_left = 3;
            let answered = loop {
                if let Some(taken) = holder.take_setpoint(index, polled_ns, &mut robot.cycle) {
                    let answers = taken.basis_cycle == robot.cycle.state().cycle;
                    if let Some(overtaken) = robot.taken.replace(taken) {
                        overtaken.record(&mut self.link, None);
                    }
                    setpoints_left -= 1;
                    if answers || setpoints_left == 0 {
                        break answers;
                    }
                }
                polled_ns = now_ns();
                if !wants_reply || closes_ns.is_none_or(|closes_ns| polled_ns >= closes_ns) {
                    break false;
                }
            };
            reply.waited_ns += polled_ns - opened_ns;
            reply.missed |= wants_reply && !answered;
            reply.answered_by = reply.answered_by.or((wants_reply && answered).then_some(index));
        }
        if closes_ns.is_some() {
            self.window.close(!reply.missed);
        }
        reply
    }

    /// Steps each robot and writes its driver. Returns when the answering one was written, and the last.
    fn act(&mut self, now: u64, reply: &Reply) -> (Option<u64>, u64) {
        let mut answered_ns = None;
        for index in 0..self.robots.len() {
            let robot = &mut self.robots[index];
            if let Some(command) = robot.cycle.step(now) {
                robot.driver.write(command);
            }
            if reply.answered_by == Some(index) {
                answered_ns = Some(now_ns());
            }
            self.pass_grip(index);
        }
        (answered_ns, now_ns())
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

    /// Writes the state before the facts, so that whoever reads a fact finds a state as new.
    fn report(&mut self, now_ns: u64, next_ns: u64) {
        for (index, robot) in self.robots.iter_mut().enumerate() {
            self.attachments.iter().for_each(|attachment| attachment.announce(index, next_ns));
            robot.cycle.finish();
            let state = robot.cycle.state();
            self.link.arena.lanes[index].state.write_record(state);
            let _ = self.traces.push(Trace { robot: index, time_ns: now_ns, state: *state });
            if let Some(taken) = robot.taken.take() {
                taken.record(&mut self.link, taken.is_accepted().then_some(state.stream.verdict));
            }
            robot.cycle.drain_facts(|fact| self.link.record_fact(fact));
        }
        self.link.ring(now_ns);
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

fn holder_of<'a>(
    attachments: &'a mut [Box<Attachment>],
    robot: &Served,
) -> Option<&'a mut Attachment> {
    attachments
        .iter_mut()
        .map(|boxed| &mut **boxed)
        .find(|attachment| attachment.is_session(robot.holder))
}
