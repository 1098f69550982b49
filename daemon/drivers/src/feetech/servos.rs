//! The thread that writes the servos' goals, reads their state and watches for their faults.

use super::bus::{Bus, Miss, Present};
use super::calibration::{Servo, TICKS_PER_TURN};
use super::{Options, PERIOD_MS};
use crate::bridge::{Listener, Reporter, SILENT};
use crate::{EndState, Sample};
use awpd_control::{Joints, NS_PER_MS};
use awpd_os::clock::{now_ns, sleep_until};
use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::time::Duration;

/// Each servo can have each of these.
const TROUBLES: [&str; 6] = [
    "is too hot; let it cool",
    "is overloaded; look for a collision, or lighten the load",
    "has too high or too low a voltage; check the supply",
    "has a fault in its encoder",
    "has turned past the end of its encoder's count; turn it back towards its middle",
    "is beyond its own position limits; turn it back towards its middle",
];
/// The status bits of the first four. Makers' tools differ on those of current and overload, so
/// all four count.
const TROUBLE_BITS: [u8; 4] = [0x04, 0x78, 0x01, 0x02];
const HOT: usize = 0;
const OVERLOADED: usize = 1;
const WRAPPED: usize = 4;
const BEYOND_LIMITS: usize = 5;
/// Half a degree: an arm that rests on its end stops reads a little past them.
const LIMIT_SLACK_TICKS: i32 = 6;
/// A hot servo must cool by this much.
const COOLING_C: u8 = 10;
/// A speed is taken over this many samples, since one tick in one period is 0.3 rad/s.
const SPEED_SAMPLES: usize = 5;
const REOPEN_PAUSE: Duration = Duration::from_millis(200);

pub fn fault_names(servos: &[Servo]) -> Vec<String> {
    let troubles = servos
        .iter()
        .flat_map(|servo| TROUBLES.map(|trouble| format!("servo {:?} {trouble}", servo.name)));
    ["its servos do not answer; check their power and cables".into()]
        .into_iter()
        .chain(troubles)
        .collect()
}

/// The arm, or its gripper.
pub struct Part {
    pub places: Range<usize>,
    pub is_gripper: bool,
    pub reporter: Reporter,
    pub listener: Listener,
}

pub struct Servos {
    options: Options,
    bus: Bus,
    servos: Vec<Servo>,
    parts: Vec<Part>,
    /// The last samples since a fault, with their times.
    history: VecDeque<(u64, Vec<i32>)>,
    is_hot: Vec<bool>,
    /// Whether each servo has been given a goal, and so holds.
    is_holding: Vec<bool>,
    heard_ns: u64,
}

impl Servos {
    pub fn new(options: &Options, bus: Bus, servos: Vec<Servo>, parts: Vec<Part>) -> Self {
        let none = vec![false; servos.len()];
        let (options, history) = (options.clone(), VecDeque::new());
        Self {
            options,
            bus,
            servos,
            parts,
            history,
            is_hot: none.clone(),
            is_holding: none,
            heard_ns: now_ns(),
        }
    }

    pub fn run(mut self) -> io::Result<()> {
        let mut has_answered = false;
        let end = loop {
            let next_ns = now_ns() + u64::from(PERIOD_MS) * NS_PER_MS;
            if let Some(end) = self.parts[0].listener.end() {
                break end;
            }
            // Servos that were not heard get no goal. A write that fails shows in the read after it.
            let _ = has_answered.then(|| self.write_goals());
            let reply = self.bus.read();
            has_answered = reply.is_ok();
            match reply {
                Ok(present) => self.take(&present),
                Err(miss) => self.miss(&miss),
            }
            sleep_until(next_ns);
        };
        match end {
            EndState::Hold => self.write_goals(),
            EndState::TorqueOff => self.bus.go_limp(),
        }
    }

    fn write_goals(&mut self) -> io::Result<()> {
        let mut goals = Vec::new();
        for Part { places, listener, .. } in &mut self.parts {
            let Some(command) = listener.command() else { continue };
            goals.extend(
                places
                    .clone()
                    .zip(&command.q)
                    .map(|(place, q)| (place, self.servos[place].ticks(*q))),
            );
        }
        self.bus.write_goals(goals.iter().copied())?;
        // After the goal, or it would go to an old one.
        let places = goals.iter().map(|(place, _)| *place);
        let limp = places.filter(|place| !std::mem::replace(&mut self.is_holding[*place], true));
        self.bus.hold(&limp.collect::<Vec<_>>())
    }

    fn take(&mut self, present: &[Present]) {
        self.heard_ns = now_ns();
        let troubles = (0..present.len())
            .filter_map(|place| Some((place, self.trouble(place, &present[place])?)));
        if let Some((place, trouble)) = troubles.min() {
            if !self.parts[0].reporter.is_faulted() {
                self.stop_pushing(present, place);
            }
            return self.fail((1 + place * TROUBLES.len() + trouble) as u32);
        }
        self.history.truncate(SPEED_SAMPLES - 1);
        self.history.push_front((self.heard_ns, present.iter().map(|servo| servo.ticks).collect()));
        let (then_ns, then) = &self.history[self.history.len() - 1];
        let span_s = (self.heard_ns - then_ns).max(1) as f64 * 1e-9;
        for Part { places, reporter, .. } in &mut self.parts {
            let (mut q, mut dq) = (Joints::zeros(), Joints::zeros());
            for (joint, place) in places.clone().enumerate() {
                let (servo, ticks) = (&self.servos[place], present[place].ticks);
                (q[joint], dq[joint]) = (
                    servo.position(ticks),
                    f64::from(ticks - then[place]) * servo.per_tick / span_s,
                );
            }
            reporter.sample(Sample { taken_ns: self.heard_ns, q, dq, force_n: None });
        }
    }

    fn trouble(&mut self, place: usize, present: &Present) -> Option<usize> {
        let limit_c =
            self.options.max_temperature_c - if self.is_hot[place] { COOLING_C } else { 0 };
        self.is_hot[place] = present.temperature_c >= limit_c;
        let last = self.history.front().map(|(_, ticks)| ticks[place]);
        let mut flagged =
            (0..TROUBLE_BITS.len()).filter(|trouble| present.status & TROUBLE_BITS[*trouble] != 0);
        let [min, max] = self.bus.goal_limits[place];
        match last {
            // Taking hold there would send it to the limit at full speed.
            None if (min - present.ticks).max(present.ticks - max) > LIMIT_SLACK_TICKS => {
                Some(BEYOND_LIMITS)
            }
            Some(last) if (present.ticks - last).abs() > TICKS_PER_TURN / 2 => Some(WRAPPED),
            _ if self.is_hot[place] => Some(HOT),
            // A gripper that holds an object is overloaded by design, and eases off by itself.
            _ => flagged.find(|trouble| *trouble != OVERLOADED || !self.is_gripper(place)),
        }
    }

    fn is_gripper(&self, place: usize) -> bool {
        self.parts.iter().any(|part| part.is_gripper && part.places.contains(&place))
    }

    /// Has the arm hold where it is. The gripper keeps its grip, unless the trouble is its own.
    fn stop_pushing(&mut self, present: &[Present], troubled: usize) {
        let places = (0..present.len()).filter(|place| {
            self.is_holding[*place] && (*place == troubled || !self.is_gripper(*place))
        });
        let goals: Vec<_> = places.map(|place| (place, present[place].ticks)).collect();
        // If this fails, so does the next read.
        let _ = self.bus.write_goals(goals.into_iter());
    }

    fn miss(&mut self, miss: &Miss) {
        let health = self.parts[0].reporter.health();
        if matches!(miss, Miss::Corrupt) {
            health.count_corrupt()
        } else {
            health.count_missed(1)
        }
        if now_ns() - self.heard_ns > u64::from(self.options.deadline_ms) * NS_PER_MS {
            self.fail(SILENT);
            // They may come back from a loss of power, with their torque off.
            self.is_holding.fill(false);
        }
        if matches!(miss, Miss::Unplugged) {
            self.fail(SILENT);
            std::thread::sleep(REOPEN_PAUSE);
            Bus::open(&self.options.port, &self.servos).into_iter().for_each(|bus| self.bus = bus);
        }
    }

    fn fail(&mut self, code: u32) {
        self.history.clear();
        self.parts.iter_mut().for_each(|part| part.reporter.fault(code));
    }
}
