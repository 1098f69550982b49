//! The real world and engine on virtual time, among unruly agents, networks, disks and robots.
//!
//! `AWPD_SEEDS=17` replays one seed and prints what happens; `AWPD_SEEDS=0..10000` widens the search.

mod agent;
mod faults;
mod gateway;
mod ledger;
mod network;
mod plant;
mod robots;
mod settings;

use agent::Agent;
use fastrand::Rng;
use faults::Faults;
use gateway::Gateway;
use network::Network;
use robots::Robots;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

const DEFAULT_SEEDS: Range<u64> = 0..200;
const START_MS: u64 = 1000;
const UNRULY_MS: u64 = 60_000;
/// For every session to end once its agent has gone: heartbeats, the reconnect window, and parking.
const RECOVERY_MAX_MS: u64 = 30_000;
const SETTLING_MS: u64 = 2000;

/// How often each thing has happened, to show that the seeds reach it.
type Tally = BTreeMap<String, u64>;

/// What every part of one run shares.
pub struct Context {
    pub now_ms: u64,
    pub random: Rng,
    pub network: Network,
    tally: Tally,
    is_verbose: bool,
}

impl Context {
    pub fn now_ns(&self) -> u64 {
        self.now_ms * awpd_control::NS_PER_MS
    }

    pub fn one_in(&mut self, count: u32) -> bool {
        self.random.u32(..count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    pub fn count(&mut self, what: impl Into<String>) {
        let what = what.into();
        self.trace(format_args!("{what}"));
        *self.tally.entry(what).or_default() += 1;
    }

    pub fn trace(&self, what: std::fmt::Arguments) {
        if self.is_verbose {
            println!("{:6} {what:.400}", self.now_ms, what = what.to_string());
        }
    }
}

struct Run {
    context: Context,
    robots: Robots,
    gateway: Gateway,
    agents: Vec<Agent>,
}

impl Run {
    fn step(&mut self) {
        let Self { context, robots, gateway, agents } = self;
        context.now_ms += 1;
        robots.cycle(context, &mut gateway.ledger);
        gateway.serve(context, robots);
        agents.iter_mut().for_each(|agent| agent.step(context));
    }

    fn step_until(&mut self, what: &str, holds: impl Fn(&Self) -> bool) {
        for _ in 0..RECOVERY_MAX_MS {
            if holds(self) {
                return;
            }
            self.step();
        }
        panic!("once the agents had gone, it waited in vain for {what}");
    }
}

fn run(seed: u64, is_verbose: bool) -> Tally {
    let (random, network, tally) = (Rng::with_seed(seed), Network::default(), Tally::new());
    let mut context = Context { now_ms: START_MS, random, network, tally, is_verbose };
    let settings = settings::draw(&mut context);
    let robots = Robots::new(&settings);
    let gateway = Gateway::start(&mut context, &robots, settings, Vec::new());
    let agents = (1..=context.random.u8(1..=4)).map(Agent::unruly).collect();
    let mut faults = Faults::draw(&mut context);
    let mut run = Run { context, robots, gateway, agents };
    for _ in 0..UNRULY_MS {
        faults.strike(&mut run.context, &mut run.robots, &mut run.gateway);
        run.step();
    }
    run.agents.clear();
    run.step_until("every session's end", |run| {
        run.context.network.is_idle() && run.gateway.is_idle()
    });
    faults::repair_all(&mut run.robots, &mut run.gateway);
    (0..SETTLING_MS).for_each(|_| run.step());
    run.agents.push(Agent::sober(run.robots.arm_q()));
    run.step_until("a new agent's move", |run| run.agents[0].has_completed);
    run.context.tally
}

fn chosen_seeds() -> Range<u64> {
    let Ok(text) = std::env::var("AWPD_SEEDS") else { return DEFAULT_SEEDS };
    let number = |text: &str| text.parse::<u64>().expect("AWPD_SEEDS is N, or FIRST..END");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn every_invariant_holds_under_faults_and_the_world_serves_again() {
    let chosen = chosen_seeds();
    let (count, seeds) = (chosen.end - chosen.start, Mutex::new(chosen));
    let (tally, failed) = (Mutex::new(Tally::new()), Mutex::new(Vec::new()));
    let work = || {
        while let Some(seed) = { seeds.lock().unwrap().next() } {
            match std::panic::catch_unwind(|| run(seed, count == 1)) {
                Ok(counts) => {
                    let mut tally = tally.lock().unwrap();
                    counts.into_iter().for_each(|(what, n)| *tally.entry(what).or_default() += n);
                }
                Err(_) => {
                    eprintln!("replay that with AWPD_SEEDS={seed}");
                    failed.lock().unwrap().push(seed);
                }
            }
            if failed.lock().unwrap().len() >= 10 {
                return;
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().unwrap().get() {
            scope.spawn(work);
        }
    });
    let (tally, failed) = (tally.into_inner().unwrap(), failed.into_inner().unwrap());
    tally.iter().for_each(|(what, times)| println!("{times:10} {what}"));
    assert!(failed.is_empty(), "these seeds fail: {failed:?}");
    if count >= DEFAULT_SEEDS.end {
        let missed: Vec<_> = REACHED.iter().filter(|what| !tally.contains_key(**what)).collect();
        assert!(missed.is_empty(), "no seed reaches {missed:?}");
    }
}

#[test]
fn a_seed_gives_the_same_run_again() {
    assert_eq!(run(1, false), run(1, false));
}

/// A search that stops reaching these has stopped testing them.
const REACHED: [&str; 16] = [
    "action completed",
    "action cancelled for cancelled_by_agent",
    "action cancelled for session_closed",
    "action cancelled for world_reset",
    "action failed for connection_lost",
    "action failed for e_stop",
    "action failed for envelope",
    "action failed for watchdog",
    "action preempted for transferred",
    "event grant_expired",
    "parking",
    "session active for resumed",
    "setpoint followed",
    "stop for DriverSilent",
    "stop for GatewayLost",
    "stop for JournalFull",
];
