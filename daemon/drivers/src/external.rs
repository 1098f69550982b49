//! A driver or simulator that is a process of its own, on the bus. `awpd_bus::Plant` is its end.

use crate::bridge::{self, Listener, Reporter, SILENT};
use crate::options::{Drivers, Setup, check_deadline};
use crate::{Command, EndState, Profile, Sample, Sensing};
use awpd_bus::{Bus, Heard, PlantCommand, PlantLink, PlantState, Reply};
use awpd_control::{Joints, NS_PER_MS, PERIOD_NS, joints};
use awpd_os::clock::now_ns;
use serde::Deserialize;
use std::io;
use std::ops::Range;
use std::time::Duration;

const FAULTS: [&str; 3] = [
    "its driver's process does not answer; start it, as the daemon's user",
    "its driver's process names other joints than the config, or in another order",
    "its driver's process gives no force, though `external.measures_force` is set",
];
const OTHER_JOINTS: u32 = 1;
const NO_FORCE: u32 = 2;
const ANSWER_TIMEOUT_NS: u64 = 800_000;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Nothing physical moves.
    pub simulated: bool,
    /// How often it gives a state.
    pub period_ms: std::num::NonZeroU8,
    /// A process that has been silent for longer is a fault.
    pub deadline_ms: u32,
    /// The loop runs once for each state, and its command is the answer to that state.
    pub paces_loop: bool,
    pub takes_torque: bool,
    pub measures_force: bool,
    /// One step of its encoders.
    pub resolution: f64,
    /// The words for its fault codes, from 0 on.
    pub faults: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            simulated: false,
            period_ms: std::num::NonZeroU8::MIN,
            deadline_ms: 40,
            paces_loop: false,
            takes_torque: false,
            measures_force: false,
            resolution: 0.0,
            faults: Vec::new(),
        }
    }
}

impl Options {
    pub fn check(&self) -> Result<(), String> {
        if self.paces_loop && self.period_ms.get() != 1 {
            return Err("`external.paces_loop` needs a `period_ms` of 1".into());
        }
        if !(0.0..=0.1).contains(&self.resolution) {
            return Err("`external.resolution` must be from 0 to 0.1".into());
        }
        check_deadline("external", self.deadline_ms, self.period_ms.get().into())
    }
}

/// The arm, or its gripper.
struct Part {
    places: Range<usize>,
    reporter: Reporter,
    listener: Listener,
}

struct Link {
    options: Options,
    plant: PlantLink,
    joint_names: Vec<String>,
    parts: Vec<Part>,
    last_seq: u64,
}

pub fn connect(options: &Options, setup: &Setup) -> io::Result<Drivers> {
    let sensing = Sensing {
        period_ns: u64::from(options.period_ms.get()) * NS_PER_MS,
        resolution: options.resolution,
        stall_tolerance_ns: u64::from(options.deadline_ms) * NS_PER_MS,
    };
    let (mut bridges, mut parts, mut joint_names) = (Vec::new(), Vec::new(), Vec::new());
    for model in [setup.arm].into_iter().chain(setup.gripper) {
        let paces_loop = options.paces_loop && model.jaw.is_none();
        let profile = Profile {
            simulated: options.simulated,
            paces_loop,
            reply_deadline_ns: PERIOD_NS / 2,
            sensing,
        };
        let names = FAULTS.map(String::from).into_iter().chain(options.faults.clone());
        let (bridge, reporter, listener) = bridge::new(profile, names.collect());
        bridges.push(bridge);
        parts.push(Part {
            places: joint_names.len()..joint_names.len() + model.joints.len(),
            reporter,
            listener,
        });
        joint_names.extend(model.joints.iter().map(|joint| joint.name.clone()));
    }
    let (options, id, state_dir) =
        (options.clone(), setup.id.to_owned(), setup.state_dir.to_owned());
    let (become_urgent, (open, opened)) = (setup.become_urgent.clone(), std::sync::mpsc::channel());
    bridges[0].spawn("awpd-external", move || {
        let plant = Bus::open(Some(&state_dir))
            .and_then(|bus| bus.plant_link(&id))
            .map_err(io::Error::other)?;
        let _ = open.send(());
        become_urgent();
        Link { options, plant, joint_names, parts, last_seq: 0 }.run();
        Ok(())
    })?;
    opened.recv().map_err(|_| bridges[0].failure())?;
    Ok(bridges.into_iter().map(|bridge| Box::new(bridge) as _).collect())
}

impl Link {
    fn run(mut self) {
        let period = Duration::from_millis(self.options.period_ms.get().into());
        let (deadline_ns, mut heard_ns) = (u64::from(self.options.deadline_ms) * NS_PER_MS, None);
        loop {
            let end = self.parts[0].listener.end();
            let heard = self.plant.receive(period);
            let silence_ns = heard_ns.map_or(u64::MAX, |heard_ns: u64| now_ns() - heard_ns);
            match heard {
                Heard::State { seq, joints, state } => {
                    heard_ns = Some(now_ns());
                    // It has restarted, or was away for longer than its commands stay good.
                    if std::mem::replace(&mut self.last_seq, seq) >= seq || silence_ns > deadline_ns
                    {
                        self.fail(SILENT);
                    } else {
                        self.parts[0].reporter.health().count_missed(
                            (silence_ns / period.as_nanos() as u64).saturating_sub(1),
                        );
                    }
                    self.report(&joints, &state);
                    self.answer(seq, end);
                    if end.is_some() {
                        return;
                    }
                }
                Heard::Garbage => self.parts[0].reporter.health().count_corrupt(),
                Heard::Nothing => {}
            }
            if end.is_some() && silence_ns > deadline_ns {
                return;
            }
        }
    }

    fn report(&mut self, names: &[String], PlantState { q, dq, force_n, fault }: &PlantState) {
        match fault {
            _ if names != self.joint_names => return self.fail(OTHER_JOINTS),
            Some(code) => return self.fail(code.saturating_add(FAULTS.len() as u32)),
            None if self.options.measures_force && force_n.is_none() => return self.fail(NO_FORCE),
            None => {}
        }
        // The arm comes last, as its report may start the cycle.
        for (index, Part { places, reporter, .. }) in self.parts.iter_mut().enumerate().rev() {
            let (q, dq) = (joints(&q[places.clone()]), joints(&dq[places.clone()]));
            reporter.sample(Sample {
                taken_ns: now_ns(),
                q,
                dq,
                force_n: force_n.filter(|_| index == 0),
            });
        }
    }

    fn answer(&mut self, seq: u64, end: Option<EndState>) {
        if self.options.paces_loop {
            self.parts[0].reporter.wait_for_answer(now_ns() + ANSWER_TIMEOUT_NS);
        }
        let commands: Option<Vec<Command>> =
            self.parts.iter_mut().map(|part| part.listener.command()).collect();
        let command = commands.map(|commands| {
            let joined = |of: fn(&Command) -> Joints| -> Vec<f64> {
                let parts = commands.iter().zip(&self.parts);
                parts
                    .flat_map(|(command, part)| {
                        of(command).as_slice()[..part.places.len()].to_vec()
                    })
                    .collect()
            };
            PlantCommand {
                q: joined(|command| command.q),
                dq: joined(|command| command.dq),
                ddq: joined(|command| command.ddq),
                torque_nm: commands[0]
                    .torque_nm()
                    .map(|torque_nm| torque_nm.as_slice()[self.parts[0].places.clone()].into()),
            }
        });
        let mut waiting = self.parts.iter_mut();
        let disturbance = waiting.find_map(|part| {
            Some(part.listener.disturbances.pop().ok()?.shifted(part.places.start))
        });
        self.plant.answer(
            seq,
            Reply { command, disturbance, is_torque_off: end == Some(EndState::TorqueOff) },
        );
    }

    fn fail(&mut self, code: u32) {
        self.parts.iter_mut().for_each(|part| part.reporter.fault(code));
    }
}
