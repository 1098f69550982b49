//! Joins the world to the arena, the connections and the audit log.

mod stepping;

use crate::ArenaEnd;
use crate::audit::{self, Log};
use crate::link::{Overview, ToMain, Tokens};
use crate::outbox::{Item, Outbox};
use crate::relay::Relay;
use crate::sensors::{Report, Sensors};
use awpd_os::clock::now_ns;
use awpd_os::mapping::Mapping;
use awpd_os::socket;
use awpd_shm_layout::arena::Arena;
use awpd_shm_layout::records::GatewayReport;
use awpd_world::audit::{Body, Event};
use awpd_world::{Binding, ConnectionId, OutFrame, Output, Settings, World};
use futures_util::FutureExt;
use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};
use tokio::sync::watch;

/// The real-time thread journals an attachment's last frames just after the session has ended. So
/// a log is closed only once this many newer states have been seen, or after the wait below.
const STATES_BEFORE_CLOSE: u64 = 3;
const CLOSE_WAIT_MAX_NS: u64 = 2_000_000_000;

/// Nothing wakes the gateway for a JSON setpoint in shared memory. For this long after one, it
/// looks in every cycle and not just on every tick.
const RELAY_POLLING_NS: u64 = 250_000_000;

pub type SharedHub = Rc<RefCell<Hub>>;

/// Awaits a connection's next input, after giving the others a turn. Setpoints are passed on only
/// when no input is waiting, so that of a burst that the network held up, only the newest moves the robot.
pub async fn next_input<T>(hub: &SharedHub, input: impl Future<Output = T>) -> T {
    tokio::task::yield_now().await;
    let mut input = std::pin::pin!(input);
    match input.as_mut().now_or_never() {
        Some(waiting) => waiting,
        None => {
            hub.borrow_mut().robots.pass_setpoints();
            input.await
        }
    }
}

pub struct Hub {
    world: World,
    robots: ArenaEnd,
    log: Log,
    link: Rc<UnixStream>,
    pub sensors: Sensors,
    pub stepping: stepping::Stepping,
    /// Each with the count of states and the time at which it was deferred.
    deferred: VecDeque<(audit::Item, u64, u64)>,
    outboxes: HashMap<ConnectionId, Rc<Outbox>>,
    pub relays: HashMap<ConnectionId, Relay>,
    /// When a JSON setpoint last came over shared memory.
    relayed_ns: u64,
    connections_made: u64,
    pub report: GatewayReport,
    pub overview: watch::Sender<Overview>,
    /// Messages that the WebSocket layer refused, which the world never sees.
    pub unreadable_messages: u64,
}

impl Hub {
    pub fn share(
        settings: Settings,
        arena: Arc<Mapping<Arena>>,
        log: Log,
        sensors: Sensors,
        link: Rc<UnixStream>,
    ) -> SharedHub {
        let entropy = Box::new(|bytes: &mut [u8]| {
            getrandom::fill(bytes).expect("Linux always has random bytes")
        });
        let (robots, world) = ArenaEnd::new(arena, settings, entropy, now_ns());
        let mut hub = Self {
            world,
            robots,
            log,
            link,
            sensors,
            stepping: stepping::Stepping::default(),
            deferred: VecDeque::from([(audit::Item::CloseRecovered, 0, now_ns())]),
            outboxes: HashMap::new(),
            relays: HashMap::new(),
            relayed_ns: 0,
            connections_made: 0,
            report: GatewayReport::default(),
            overview: watch::Sender::default(),
            unreadable_messages: 0,
        };
        hub.tick();
        Rc::new(RefCell::new(hub))
    }

    pub fn add_connection(&mut self) -> (ConnectionId, Rc<Outbox>) {
        self.connections_made += 1;
        let id = ConnectionId(self.connections_made);
        (id, self.outboxes.entry(id).or_default().clone())
    }

    pub fn remove_connection(&mut self, id: ConnectionId) {
        self.outboxes.remove(&id);
        self.relays.remove(&id);
        self.with_world(|world, now_ns| world.handle_disconnect(now_ns, id));
    }

    /// Gives the world one input, after all that the robots and the audit log have reported so far.
    pub fn with_world<T>(&mut self, act: impl FnOnce(&mut World, u64) -> T) -> T {
        self.read_robots();
        let now_ns = now_ns();
        self.world.handle_audit_health(now_ns, self.log.health());
        for (id, relay) in &mut self.relays {
            for frame in relay.read() {
                self.world.handle_binary(now_ns, *id, &frame);
                self.relayed_ns = now_ns;
            }
        }
        let outcome = act(&mut self.world, now_ns);
        if self.world.is_lockstep() {
            self.take_steps(now_ns);
        }
        let wake_ns = self.world.send_frames(now_ns);
        let wake_ns = if now_ns < self.relayed_ns + RELAY_POLLING_NS { 0 } else { wake_ns };
        if self.robots.arena.wake_at_ns.load() != wake_ns {
            self.robots.arena.wake_at_ns.store(wake_ns);
        }
        self.carry_out(now_ns);
        if self.relayed_ns == now_ns {
            self.robots.pass_setpoints();
        }
        self.offer_sensor_orders(now_ns);
        outcome
    }

    /// For inputs that do not depend on the robots' state.
    pub fn with_world_as_is<T>(&mut self, act: impl FnOnce(&mut World, u64) -> T) -> T {
        let now_ns = now_ns();
        let outcome = act(&mut self.world, now_ns);
        self.carry_out(now_ns);
        outcome
    }

    /// Stamps and audits a frame that is about to be written. False if it must not be.
    pub fn note_sent(&mut self, binding: Binding, frame: &mut OutFrame) -> bool {
        self.with_world_as_is(|world, now_ns| {
            frame.stamp(now_ns);
            world.handle_frame_sent(now_ns, binding, frame)
        })
    }

    pub fn is_lockstep(&self) -> bool {
        self.world.is_lockstep()
    }

    fn offer_sensor_orders(&mut self, now_ns: u64) {
        self.sensors.offer(self.world.sensor_wants().filter_map(|want| {
            match self.relays.get_mut(&want.connection) {
                Some(relay) => relay.order(now_ns, want),
                None => self
                    .outboxes
                    .get(&want.connection)?
                    .is_ready_for(want.header.channel_id)
                    .then_some((want, None)),
            }
        }));
    }

    pub fn take_sensor_report(&mut self, report: Report) {
        match report {
            Report::Frames { feed, wants, payload_sha256, payload, kept } => {
                self.sensors.reopen(feed);
                self.with_world(|world, now_ns| {
                    for want in wants {
                        let payload = payload.clone().filter(|_| want.binding != Binding::Shm);
                        world.handle_sensor_frame(
                            now_ns,
                            &want,
                            payload_sha256,
                            payload,
                            kept.clone(),
                        );
                    }
                });
            }
            Report::Fault { sensor, fault } => {
                self.tell_main(&ToMain::SensorFault(sensor, fault.clone()));
                self.with_world(|world, now_ns| world.handle_sensor_fault(now_ns, sensor, fault));
            }
        }
    }

    /// The receiver changes once the main process has answered.
    pub fn ask_for_overview(&self) -> watch::Receiver<Overview> {
        self.tell_main(&ToMain::WantOverview);
        self.overview.subscribe()
    }

    pub fn tell_main(&self, message: &ToMain) {
        // If this fails the main process is dead, which the link's reader reports.
        let _ = socket::send(&self.link, message, &[]);
    }

    pub fn set_tokens(&mut self, Tokens { version, list }: Tokens) {
        self.with_world(|world, now_ns| world.handle_tokens(now_ns, list));
        self.report.tokens_version = version;
    }

    pub fn tick(&mut self) {
        self.robots.arena.heartbeat.increment();
        let unix_ns =
            SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i128;
        self.with_world(|world, now_ns| world.handle_timers(now_ns, unix_ns));
        let is_due = |(item, states, since_ns): &mut (_, u64, u64)| {
            let awaits_sensor =
                matches!(item, audit::Item::Event(event) if self.sensors.may_report(event.session));
            (self.robots.states_read >= *states + STATES_BEFORE_CLOSE && !awaits_sensor)
                || now_ns() >= *since_ns + CLOSE_WAIT_MAX_NS
        };
        while let Some((item, ..)) = self.deferred.pop_front_if(is_due) {
            self.log.push(item);
        }
        self.log.release_journal(&self.robots.arena, &self.robots.journal);
        let counters = self.world.counters();
        self.robots.arena.report.write_record(&GatewayReport {
            malformed_messages: counters.malformed_messages + self.unreadable_messages,
            dropped_frames: counters.dropped_frames
                + self.report.dropped_frames
                + self.robots.refused_frames,
            ..self.log.report(self.report)
        });
    }

    /// Whether the audit log is so far behind that no more messages may be read.
    pub fn is_backed_up(&self) -> bool {
        self.log.is_overfull()
    }

    pub fn finish_audit(&mut self) {
        self.read_robots();
        self.deferred.drain(..).for_each(|(item, ..)| self.log.push(item));
        self.log.push(audit::Item::Finish);
    }

    fn read_robots(&mut self) {
        self.robots
            .report(&mut self.world, now_ns, |event| self.log.push(audit::Item::Event(event)));
    }

    fn carry_out(&mut self, began_ns: u64) {
        while let Some(output) = self.world.poll_output() {
            let Some(output) = self.robots.carry_out(output) else { continue };
            match output {
                Output::Text(id, text) => self.push(id, Item::Text(text)),
                Output::Frame(id, mut frame) => match self.relays.get_mut(&id) {
                    Some(relay) => {
                        frame.stamp(now_ns());
                        relay.write(&mut frame);
                        self.world.handle_frame_sent(now_ns(), Binding::Shm, &frame);
                    }
                    None => self.push(id, Item::Frame(frame)),
                },
                Output::Close(id, code, reason) => self.push(id, Item::Close(code, reason)),
                Output::Admitted(session) => {
                    self.world.handle_admission_time(session, now_ns() - began_ns)
                }
                Output::Roster(roster) => self.tell_main(&ToMain::Roster(roster)),
                Output::Audit(event @ Event { body: Body::Close(_), .. })
                    if !self.world.is_lockstep() =>
                {
                    self.deferred.push_back((
                        audit::Item::Event(event),
                        self.robots.states_read,
                        began_ns,
                    ));
                }
                Output::Audit(event) => self.log.push(audit::Item::Event(event)),
                Output::Order(..) | Output::EStop | Output::Grant(..) => {}
            }
        }
    }

    fn push(&self, id: ConnectionId, item: Item) {
        if let Some(outbox) = self.outboxes.get(&id) {
            outbox.push(item);
        }
    }
}
