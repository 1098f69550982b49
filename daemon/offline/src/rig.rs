//! The world and the real-time engine, joined by an arena as the two processes are, but on one
//! thread and on virtual time.

use awpd_control::cycle::Watchdogs;
use awpd_control::{NS_PER_MS, PERIOD_NS};
use awpd_drivers::Disturbance;
use awpd_drivers::sim::Sim;
use awpd_gateway::ArenaEnd;
use awpd_os::mapping::Mapping;
use awpd_rt::{Engine, Orders, Ports, Robot, Rules};
use awpd_shm_layout::arena::{Arena, Stepper};
use awpd_world::{Binding, ConnectionId, Credential, Output, Peer, Settings, World};
use std::sync::Arc;

/// As often as the gateway runs the world's timers.
const TIMER_INTERVAL_NS: u64 = 5 * NS_PER_MS;

/// What the engine must know of a world's settings.
pub fn rules(settings: &Settings) -> Rules {
    let is_lockstep = settings.lockstep.is_some();
    // In lockstep an agent may think for as long as it likes.
    let session_ns = if is_lockstep { u64::MAX } else { settings.watchdog_ms * NS_PER_MS };
    let watchdogs = Watchdogs { session_ns, stream_ns: settings.stream_watchdog_ms * NS_PER_MS };
    Rules { watchdogs, records_tape: settings.records_payloads, is_lockstep }
}

pub struct Rig {
    pub world: World,
    /// Everything that the world has put out for its agents and their logs.
    pub outputs: Vec<Output>,
    engine: Engine,
    robots: ArenaEnd,
    orders: Arc<Orders>,
    ports: Ports,
    now_ns: u64,
    connections: u64,
}

impl Rig {
    /// Every robot is on the `sim` driver, and ready for agents. Its tokens are guessable.
    pub fn new(settings: Settings) -> std::io::Result<Self> {
        let robots = settings.embodiments.iter().map(|it| Robot {
            driver: Box::new(Sim::new(&it.model, &Default::default())),
            model: it.model.clone(),
            gripper: it.gripper,
        });
        let (arena, orders) =
            (Arc::new(Mapping::<Arena>::create("awpd-rig")?.0), Arc::<Orders>::default());
        let (engine, ports) =
            Engine::new(robots.collect(), rules(&settings), arena.clone(), orders.clone());
        let (mut random, now_ns) = (fastrand::Rng::with_seed(0), Stepper::START_NS);
        let (robots, world) =
            ArenaEnd::new(arena, settings, Box::new(move |bytes| random.fill(bytes)), now_ns);
        let mut rig = Self {
            world,
            outputs: Vec::new(),
            engine,
            robots,
            orders,
            ports,
            now_ns,
            connections: 0,
        };
        (0..10).for_each(|_| rig.run_cycle());
        Ok(rig)
    }

    pub fn now_ns(&self) -> u64 {
        self.now_ns
    }

    /// A control connection with `agent.token`.
    pub fn connect(&mut self) -> ConnectionId {
        self.connections += 1;
        let (id, url) = (ConnectionId(self.connections), "127.0.0.1:8710");
        let peer = Peer {
            remote_address: None,
            ws_url: format!("ws://{url}"),
            webtransport_url: format!("https://{url}"),
        };
        self.with_world(|world, now_ns| world.handle_connect(now_ns, id, Credential::Agent, peer));
        id
    }

    /// Gives the world one input, and in lockstep takes every step that follows from it.
    pub fn with_world(&mut self, act: impl FnOnce(&mut World, u64)) {
        self.read_robots();
        act(&mut self.world, self.now_ns);
        while let Some(until_ns) = self.world.poll_step(true) {
            self.carry_out();
            self.robots.arena.stepper.until_ns.store(until_ns);
            self.engine.step();
            self.read_robots();
            self.world.handle_step_done();
        }
        self.world.send_frames(self.now_ns);
        self.carry_out();
        self.robots.pass_setpoints();
    }

    /// One millisecond of the wall clock.
    pub fn run_cycle(&mut self) {
        self.now_ns += PERIOD_NS;
        self.robots.arena.heartbeat.increment();
        if !self.world.is_lockstep() {
            self.engine.cycle_at(self.now_ns);
        }
        self.with_world(|world, now_ns| {
            if now_ns % TIMER_INTERVAL_NS == 0 {
                world.handle_timers(now_ns, now_ns.into());
            }
        });
    }

    /// The robots obey it in their next cycle or step.
    pub fn set_estop(&self, is_engaged: bool) {
        if is_engaged {
            self.orders.engage_estop()
        } else {
            self.orders.release_estop(self.orders.engagements())
        }
    }

    pub fn disturb(&mut self, robot: usize, disturbance: Disturbance) {
        // The daemon's own queue is no longer.
        let _ = self.ports.disturbances.push((robot, disturbance));
    }

    fn read_robots(&mut self) {
        let now_ns = self.now_ns;
        self.robots.report(
            &mut self.world,
            || now_ns,
            |event| self.outputs.push(Output::Audit(event)),
        );
        self.robots.arena.journal.release(self.robots.journal.position());
    }

    fn carry_out(&mut self) {
        while let Some(output) = self.world.poll_output() {
            match self.robots.carry_out(output) {
                Some(Output::Frame(connection, mut frame)) => {
                    frame.stamp(self.now_ns);
                    self.world.handle_frame_sent(self.now_ns, Binding::Inline, &frame);
                    self.outputs.push(Output::Frame(connection, frame));
                }
                other => self.outputs.extend(other),
            }
        }
    }
}
