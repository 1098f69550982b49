//! The world's end of the arena: its orders in, and the robots' reports out.

use awpd_os::mapping::Mapping;
use awpd_proto::frame;
use awpd_shm_layout::MAX_ROBOTS;
use awpd_shm_layout::arena::{
    Arena, MAX_RECORD_BYTES, Stepper, TAG_DISTURBANCE, TAG_FACT, TAG_FRAME, TAG_REQUEST,
    TAG_SNAPSHOT, TAG_TAPE,
};
use awpd_shm_layout::records::{self, Fact, FrameNote, Grant, TapeNote};
use awpd_shm_layout::ring::{Consumer, Producer};
use awpd_shm_layout::slot::Seen;
use awpd_world::audit::{Body, Direction, Event, Payload};
use awpd_world::{Binding, Entropy, Order, Output, SessionId, Settings, World};
use std::sync::Arc;

pub struct ArenaEnd {
    pub arena: Arc<Mapping<Arena>>,
    pub journal: Consumer,
    record_buffer: Box<[u8]>,
    requests: Producer,
    /// For each robot, the newest that has not been passed on.
    setpoints: [Option<Vec<u8>>; MAX_ROBOTS],
    states_seen: Vec<Seen>,
    /// Of the first robot.
    pub states_read: u64,
    /// By the real-time thread, of those that came over shared memory.
    pub refused_frames: u64,
}

impl ArenaEnd {
    /// Also makes the world, which goes on from where an earlier one has left the arena.
    pub fn new(
        arena: Arc<Mapping<Arena>>,
        settings: Settings,
        entropy: Entropy,
        now_ns: u64,
    ) -> (Self, World) {
        arena.grants.iter().for_each(|grant| grant.write_record(&Grant::default()));
        let stops = arena.lanes.each_ref().map(|lane| lane.stops.load());
        let simulated_ns = arena.stepper.until_ns.load().max(Stepper::START_NS);
        let end = Self {
            journal: arena.journal.consumer(),
            requests: arena.requests.producer(),
            arena,
            record_buffer: vec![0; MAX_RECORD_BYTES].into(),
            setpoints: Default::default(),
            states_seen: vec![Seen::default(); settings.embodiments.len()],
            states_read: 0,
            refused_frames: 0,
        };
        (end, World::new(settings, &stops, entropy, now_ns, simulated_ns))
    }

    /// Gives the world everything that the robots have reported, and `audit` what goes into a log.
    pub fn report(&mut self, world: &mut World, clock: impl Fn() -> u64, audit: impl FnMut(Event)) {
        let facts = self.read_journal(world, audit);
        for (robot, (seen, lane)) in self.states_seen.iter_mut().zip(&self.arena.lanes).enumerate()
        {
            if let Ok(state) = lane.state.read_record(seen) {
                world.handle_state(clock(), robot, &state);
                self.states_read += u64::from(robot == 0);
            }
        }
        facts.iter().for_each(|fact| world.handle_fact(clock(), fact));
    }

    /// Returns the facts, which must wait for the states.
    fn read_journal(&mut self, world: &mut World, mut audit: impl FnMut(Event)) -> Vec<Fact> {
        let mut facts = Vec::new();
        while let Ok(Some((tag, record))) =
            self.journal.pop(&self.arena.journal, &mut self.record_buffer)
        {
            match tag {
                TAG_FACT => facts.extend(records::split::<Fact>(record).map(|(fact, _)| fact)),
                TAG_FRAME if let Some((note, bytes)) = records::split::<FrameNote>(record) => {
                    self.refused_frames += u64::from(note.verdict.is_refusal());
                    audit(frame_event(world, note, bytes));
                }
                TAG_TAPE
                    if let Some((TapeNote { session, robot, serial }, bytes)) =
                        records::split(record) =>
                {
                    let body = Body::Tape { robot, serial, bytes: bytes.into() };
                    audit(Event {
                        session: SessionId(session),
                        ts_mono_ns: 0,
                        direction: Direction::World,
                        body,
                    });
                }
                TAG_SNAPSHOT => world.handle_snapshot(record),
                TAG_DISTURBANCE if let Ok((robot, disturbance)) = postcard::from_bytes(record) => {
                    world.handle_disturbance(robot, disturbance)
                }
                _ => {}
            }
        }
        facts
    }

    /// Carries out an output that is for the robots, and gives any other back.
    pub fn carry_out(&mut self, output: Output) -> Option<Output> {
        match output {
            Output::Order(robot, order) => self.order(robot, order),
            Output::EStop => self.arena.estops.increment(),
            Output::Grant(place, grant) => self.arena.grants[place].write_record(&grant),
            other => return Some(other),
        }
        None
    }

    pub fn pass_setpoints(&mut self) {
        for (setpoint, lane) in self.setpoints.iter_mut().zip(&self.arena.lanes) {
            setpoint.take().inspect(|frame| lane.setpoint.write(frame));
        }
    }

    fn order(&mut self, robot: usize, order: Order) {
        let lane = &self.arena.lanes[robot];
        match order {
            Order::Holder(session) => lane.holder.store(session),
            Order::HolderHeard { now_ns } => lane.holder_heard_ns.store(now_ns),
            Order::StopWord(value) => {
                self.setpoints[robot] = None;
                lane.stops.store(value);
            }
            Order::Setpoint(frame) => self.setpoints[robot] = Some(frame),
            Order::Request(request, knots) => {
                self.setpoints[robot] = None;
                let head = bytemuck::bytes_of(&request);
                // The ring fills only if the real-time thread is frozen. The action then times out.
                if self.requests.push(&self.arena.requests, TAG_REQUEST, head, &knots).is_err() {
                    tracing::error!("the real-time thread is taking no requests");
                }
            }
        }
    }
}

fn frame_event(world: &mut World, note: FrameNote, bytes: &[u8]) -> Event {
    let (session, binding) = (SessionId(note.session), Binding::Shm);
    let direction = if note.from_agent == 0 { Direction::World } else { Direction::Agent };
    let body = match frame::decode(bytes) {
        Ok((header, payload)) => {
            world.handle_shm_frame(session, note.session_ns, direction, &header);
            Body::Frame {
                binding,
                header,
                payload: Payload::Bytes(payload.into()),
                verdict: note.verdict,
            }
        }
        Err(_) => Body::Garbage { binding, bytes: bytes.into() },
    };
    Event { session, ts_mono_ns: note.session_ns, direction, body }
}
