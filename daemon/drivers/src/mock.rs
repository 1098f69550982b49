//! A stand-in for hardware that records every command, for testing a set-up without a robot.

use crate::sim::Sim;
use crate::{Command, Disturbance, Driver, EndState, Profile, Reading, Sample, Sensing};
use awpd_control::lanes::largest;
use awpd_control::model::{Joint, Model};
use awpd_control::{Joints, NS_PER_MS, PERIOD_NS, PERIOD_S, joints};
use awpd_os::clock::{now_ns, sleep_until};
use serde::Deserialize;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::thread::JoinHandle;
use std::time::Duration;

const HISTORY_CYCLES: usize = 256;

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// Where the robot is at the start; its home if absent. It may be outside the limits.
    pub start: Option<Vec<f64>>,
    /// The robot is where it was commanded this long ago.
    pub lag_ms: u8,
    pub first_state_ms: u32,
    pub sample_period_ms: std::num::NonZeroU8,
    /// One step of the encoders.
    pub resolution: f64,
    pub stall_tolerance_ms: u32,
    pub paces_loop: bool,
    /// Start with this fault.
    pub fault: Option<u32>,
    /// The robot states that every joint stays within ± this, and under this speed.
    pub reported_range: Option<f64>,
    pub reported_speed: Option<f64>,
    /// Be treated as a real robot is.
    pub hardware: bool,
    /// Appends a line for each command: `CLOCK_MONOTONIC` in nanoseconds, then the joint positions.
    pub record: Option<PathBuf>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            start: None,
            lag_ms: 0,
            first_state_ms: 0,
            sample_period_ms: std::num::NonZeroU8::MIN,
            resolution: 0.0,
            stall_tolerance_ms: 500,
            paces_loop: false,
            fault: None,
            reported_range: None,
            reported_speed: None,
            hardware: false,
            record: None,
        }
    }
}

impl Options {
    pub fn check(&self, model: &Model) -> Result<(), String> {
        let count = model.joints.len();
        if self
            .start
            .as_ref()
            .is_some_and(|start| start.len() != count || !start.iter().all(|q| q.is_finite()))
        {
            return Err(format!("`mock.start` needs {count} finite values, root to tip"));
        }
        (0.0..=0.1)
            .contains(&self.resolution)
            .then_some(())
            .ok_or("`mock.resolution` must be from 0 to 0.1".into())
    }
}

pub struct Mock {
    options: Options,
    body: Sim,
    /// The last commands, as a ring.
    history: Vec<Joints>,
    commands: usize,
    cycles: u64,
    read_ns: u64,
    last_sample: Option<Joints>,
    recorder: Option<Recorder>,
}

impl Mock {
    pub fn new(model: &Model, options: Options) -> io::Result<Self> {
        let start = options.start.as_deref().map_or(model.home, joints);
        let recorder =
            options.record.as_ref().map(|path| Recorder::start(path, model.joints.len()));
        let (history, mut body) = (vec![start; HISTORY_CYCLES], Sim::without_lag(start));
        options.fault.into_iter().for_each(|code| body.disturb(&Disturbance::Fault { code }));
        Ok(Self {
            recorder: recorder.transpose()?,
            options,
            body,
            history,
            commands: 0,
            cycles: 0,
            read_ns: 0,
            last_sample: None,
        })
    }
}

impl Driver for Mock {
    fn profile(&self) -> Profile {
        let options = &self.options;
        let sensing = Sensing {
            period_ns: u64::from(options.sample_period_ms.get()) * NS_PER_MS,
            resolution: options.resolution,
            stall_tolerance_ns: u64::from(options.stall_tolerance_ms) * NS_PER_MS,
        };
        Profile {
            simulated: !options.hardware,
            paces_loop: options.paces_loop,
            reply_deadline_ns: 300_000,
            sensing,
        }
    }

    fn fault_names(&self) -> Vec<String> {
        self.body.fault_names()
    }

    fn reported_limits(&self, model: &Model) -> Vec<Joint> {
        let [max, max_velocity] = [self.options.reported_range, self.options.reported_speed]
            .map(Option::unwrap_or_default);
        model
            .joints
            .iter()
            .map(|joint| Joint { min: -max, max, max_velocity, ..joint.clone() })
            .collect()
    }

    fn disturb(&mut self, disturbance: &Disturbance) {
        self.body.disturb(disturbance);
        // Commands still on their way are lost with a fault.
        if let (Disturbance::Fault { .. }, Some(q)) = (disturbance, self.last_sample) {
            self.history.fill(q);
        }
    }

    fn wait_for_cycle(&mut self, _due_ns: u64, latest_ns: u64) {
        sleep_until(now_ns().next_multiple_of(PERIOD_NS).min(latest_ns));
    }

    fn read(&mut self, now_ns: u64) -> Reading {
        let options = &self.options;
        (self.cycles, self.read_ns) = (self.cycles + 1, now_ns);
        let period_cycles = options.sample_period_ms.get();
        if self.cycles <= options.first_state_ms.into()
            || !self.cycles.is_multiple_of(period_cycles.into())
        {
            return Reading::Nothing;
        }
        let reading = self.body.read(now_ns);
        let Reading::Sample(Sample { mut q, .. }) = reading else {
            self.last_sample = None;
            return reading;
        };
        if options.resolution > 0.0 {
            q = q.map(|q| (q / options.resolution).round() * options.resolution);
        }
        let dq =
            (q - self.last_sample.replace(q).unwrap_or(q)) / (f64::from(period_cycles) * PERIOD_S);
        Reading::Sample(Sample { taken_ns: now_ns, q, dq, force_n: None })
    }

    fn write(&mut self, command: &Command) {
        self.commands += 1;
        self.history[self.commands % HISTORY_CYCLES] = command.q;
        let arriving =
            (self.commands + HISTORY_CYCLES - usize::from(self.options.lag_ms)) % HISTORY_CYCLES;
        self.body.follow(&self.history[arriving], largest(&command.dq) * PERIOD_S);
        if let Some(recorder) = &mut self.recorder {
            recorder.lost += u64::from(recorder.queue.push((self.read_ns, command.q)).is_err());
        }
    }

    fn close(self: Box<Self>, end: EndState) -> io::Result<()> {
        let Some(Recorder { queue, writer, lost }) = self.recorder else { return Ok(()) };
        drop(queue);
        let mut file = writer.join().map_err(|_| io::Error::other("the recorder panicked"))??;
        writeln!(file, "# closed: {end:?}, {lost} commands not recorded")?;
        file.flush()
    }
}

struct Recorder {
    queue: rtrb::Producer<(u64, Joints)>,
    writer: JoinHandle<io::Result<BufWriter<File>>>,
    lost: u64,
}

impl Recorder {
    fn start(path: &PathBuf, joints: usize) -> io::Result<Self> {
        let file = File::options().create(true).append(true).open(path);
        let mut file =
            BufWriter::new(file.map_err(|error| {
                io::Error::other(format!("cannot record to {path:?}: {error}"))
            })?);
        let (queue, mut commands) = rtrb::RingBuffer::<(u64, Joints)>::new(8192);
        let writer = std::thread::Builder::new().name("awpd-mock".into()).spawn(move || {
            while !(commands.is_abandoned() && commands.is_empty()) {
                while let Ok((time_ns, q)) = commands.pop() {
                    write!(file, "{time_ns}")?;
                    q.iter().take(joints).try_for_each(|q| write!(file, " {q:?}"))?;
                    writeln!(file)?;
                }
                file.flush()?;
                std::thread::sleep(Duration::from_millis(5));
            }
            Ok(file)
        })?;
        Ok(Self { queue, writer, lost: 0 })
    }
}
