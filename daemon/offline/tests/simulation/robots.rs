//! The real-time process, and the check after each cycle that whatever moves has a right to.

use crate::Context;
use crate::ledger::{Ledger, Live};
use crate::plant::{Plant, Wire};
use crate::settings::{ARM, GRIPPER};
use awpd_drivers::Disturbance;
use awpd_os::mapping::Mapping;
use awpd_proto::packed::SetpointKind;
use awpd_rt::{Engine, Orders, Ports, Robot};
use awpd_shm_layout::arena::Arena;
use awpd_shm_layout::records::{Phase, RobotState, StopCause};
use awpd_world::Settings;
use std::sync::{Arc, Mutex};

/// What `docs/safety.md` promises, in cycles.
const GATEWAY_SILENCE_MAX_MS: u64 = 150;
const BRAKING_MAX_MS: u64 = 750;

#[derive(Default)]
struct Watch {
    wire: Arc<Mutex<Wire>>,
    state: RobotState,
    /// Nothing that was decided before this may move it.
    barrier_ms: u64,
    /// Cycles since a task last drove it, and whether it has rested since.
    undriven_cycles: u64,
    has_rested: bool,
}

pub struct Robots {
    pub arena: Arc<Mapping<Arena>>,
    pub orders: Arc<Orders>,
    engine: Engine,
    ports: Ports,
    watches: [Watch; 2],
    watchdog_ms: u64,
    stream_watchdog_ms: u64,
    cycles_since_beat: u64,
    pub resumes_ms: u64,
}

impl Robots {
    pub fn new(settings: &Settings) -> Self {
        let watches: [Watch; 2] = Default::default();
        let robots = settings.embodiments.iter().zip(&watches).map(|(it, watch)| Robot {
            driver: Box::new(Plant::new(&it.model, watch.wire.clone())),
            model: it.model.clone(),
            gripper: it.gripper,
        });
        let arena = Arc::new(Mapping::<Arena>::create("awpd-simulation").unwrap().0);
        let (orders, rules) = (Arc::<Orders>::default(), awpd_offline::rules(settings));
        let (engine, ports) = Engine::new(robots.collect(), rules, arena.clone(), orders.clone());
        let Settings { watchdog_ms, stream_watchdog_ms, .. } = *settings;
        Self {
            arena,
            orders,
            engine,
            ports,
            watches,
            watchdog_ms,
            stream_watchdog_ms,
            cycles_since_beat: 0,
            resumes_ms: 0,
        }
    }

    pub fn beat(&mut self) {
        self.arena.heartbeat.increment();
        self.cycles_since_beat = 0;
    }

    pub fn report_gateway_exit(&mut self, context: &Context) {
        self.orders.report_gateway_exit();
        self.watches.iter_mut().for_each(|watch| watch.barrier_ms = context.now_ms);
    }

    pub fn disturb(&mut self, robot: usize, disturbance: Disturbance) {
        self.ports.disturbances.push((robot, disturbance)).unwrap();
    }

    pub fn wire(&self, robot: usize) -> std::sync::MutexGuard<'_, Wire> {
        self.watches[robot].wire.lock().unwrap()
    }

    pub fn arm_q(&self) -> Vec<f64> {
        self.watches[ARM].state.commanded_q[..7].into()
    }

    pub fn cycle(&mut self, context: &mut Context, ledger: &mut Ledger) {
        if context.now_ms < self.resumes_ms {
            return;
        }
        self.engine.cycle_at(context.now_ns());
        self.cycles_since_beat += 1;
        ledger.count_cycle();
        let is_barred =
            self.orders.is_estop_engaged() || self.cycles_since_beat > GATEWAY_SILENCE_MAX_MS + 1;
        while let Ok(trace) = self.ports.traces.pop() {
            let watch = &mut self.watches[trace.robot];
            let (state, before) = (trace.state, std::mem::replace(&mut watch.state, trace.state));
            if state.phase != before.phase {
                context.trace(format_args!("robot {} is {:?}", trace.robot, state.phase));
            }
            let has_stopped = state.last_stop.began_ns != before.last_stop.began_ns;
            if has_stopped {
                context.count(format!("stop for {:?}", state.last_stop.cause));
            }
            if is_barred || has_stopped && state.last_stop.cause != StopCause::None {
                watch.barrier_ms = context.now_ms;
            }
        }
        for robot in [ARM, GRIPPER] {
            let is_driven = matches!(self.watches[robot].state.phase, Phase::Moving | Phase::Servo);
            if is_driven {
                assert!(!is_barred, "robot {robot} is driven under an e-stop, or with no gateway");
                self.check_right(context, ledger, robot);
            }
            self.watches[robot].check_braking(robot, is_driven);
        }
    }

    fn check_right(&self, context: &mut Context, ledger: &Ledger, robot: usize) {
        let Watch { state, barrier_ms, undriven_cycles, .. } = &self.watches[robot];
        let request = |robot: usize| {
            ledger.requests.get(&self.watches[robot].state.action).copied().unwrap_or_default()
        };
        let is_heard = |live: &Live| ledger.silent_cycles(live) <= self.watchdog_ms;
        let is_current = request(robot).decided_ms >= *barrier_ms;
        let has_action = ledger.live[robot].iter().any(is_heard);
        if robot == GRIPPER && !(has_action && is_current) {
            let is_set = ledger.live[ARM].iter().any(is_heard) || ledger.arm_has_handed_on;
            return assert!(is_set, "the gripper moves with no action of its own or its arm's");
        }
        assert!(is_current, "robot {robot} moves on a request from before its last stop");
        if request(robot).is_parking {
            (*undriven_cycles > 0).then(|| context.count("parking"));
            return;
        }
        assert!(has_action, "robot {robot} moves with no action, or its agent is silent");
        if state.phase == Phase::Servo {
            let is_fed = ledger.unfed_cycles(robot) <= self.stream_watchdog_ms;
            assert!(is_fed, "a stream outlives its watchdog");
            if state.asked.has_values && state.asked.kind == SetpointKind::Velocity {
                let is_own = |live: &Live| state.asked.values[6] == crate::agent::mark(live.agent);
                assert!(ledger.live[robot].iter().any(is_own), "it follows another's setpoint");
                (state.stream.applied == 1).then(|| context.count("setpoint followed"));
            }
        }
    }
}

impl Watch {
    /// With no task, a robot only brakes, and then stays at rest.
    fn check_braking(&mut self, robot: usize, is_driven: bool) {
        let moves = self.wire.lock().unwrap().moves;
        if is_driven {
            return (self.undriven_cycles, self.has_rested) = (0, false);
        }
        self.undriven_cycles += 1;
        let may_brake = !self.has_rested && self.undriven_cycles <= BRAKING_MAX_MS;
        assert!(!moves || may_brake, "robot {robot} moves with nothing to drive it");
        self.has_rested |= !moves;
    }
}
