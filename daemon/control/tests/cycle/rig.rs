//! A cycle joined to a robot that lags its commands. Every tick checks every limit.

use awpd_control::cycle::{Cycle, Reading, Signals, Watchdogs};
use awpd_control::model::{Envelope, Model};
use awpd_control::monitor::{Sample, Sensing};
use awpd_control::plan::{Target, Unfollowable, plan};
use awpd_control::{Joints, PERIOD_NS, PERIOD_S, Vector3, builtin, joints, urdf};
use awpd_proto::frame::Header;
use awpd_proto::packed::SetpointKind;
use awpd_shm_layout::records::{Fact, FactKind, Request, RequestKind, StopCause, Verdict};
use proptest::test_runner::{Config, RngSeed};

pub const STREAM_WATCHDOG_CYCLES: usize = 100;
pub const SESSION_WATCHDOG_CYCLES: usize = 2000;

/// A fixed seed, unless `PROPTEST_RNG_SEED` and `PROPTEST_CASES` ask for a wider search.
pub fn seeded(cases: u32) -> Config {
    let config = Config { failure_persistence: None, ..Config::default() };
    match config.rng_seed {
        RngSeed::Random => Config { cases, rng_seed: RngSeed::Fixed(7), ..config },
        RngSeed::Fixed(_) => config,
    }
}

/// Two joints of ±2 rad, 1 rad/s, 5 rad/s² and 50 rad/s³.
pub fn two_joints() -> Model {
    let text = include_str!("../../../../tests/robots/two_joints.urdf");
    let mut description = urdf::read(text, None, None).unwrap();
    for joint in &mut description.joints {
        (joint.max_acceleration, joint.max_jerk) = (5.0, 50.0);
    }
    Model::new(description, Some(Envelope::new(builtin::ARM_BOX_M, 0.5)), None).unwrap()
}

pub struct Rig {
    pub cycle: Cycle,
    pub model: Model,
    pub signals: Signals,
    pub now_ns: u64,
    pub commands: Vec<Joints>,
    pub facts: Vec<Fact>,
    pub lag_cycles: usize,
    /// Added to the measured position, as a push would.
    pub push: Joints,
    /// Replaces what the robot would report.
    pub reading: Option<Reading>,
    pub agent_is_talking: bool,
    pub seq: u64,
    start: Joints,
    /// Commands before this index belong to an earlier hold on the robot.
    pub smooth_from: usize,
}

impl Rig {
    pub fn unstarted(model: Model, start: Joints) -> Self {
        let sensing =
            Sensing { period_ns: PERIOD_NS, resolution: 0.0, stall_tolerance_ns: 20 * PERIOD_NS };
        let watchdogs = Watchdogs {
            session_ns: SESSION_WATCHDOG_CYCLES as u64 * PERIOD_NS,
            stream_ns: STREAM_WATCHDOG_CYCLES as u64 * PERIOD_NS,
        };
        Self {
            cycle: Cycle::new(0, model.clone(), sensing, watchdogs, Signals::default()),
            model,
            signals: Signals { holder: 1, ..Signals::default() },
            now_ns: 1000 * PERIOD_NS,
            commands: Vec::new(),
            facts: Vec::new(),
            lag_cycles: 0,
            push: Joints::zeros(),
            reading: None,
            agent_is_talking: true,
            seq: 0,
            start,
            smooth_from: 0,
        }
    }

    pub fn new(model: Model, start: &[f64]) -> Self {
        let mut rig = Self::unstarted(model, joints(start));
        rig.run(50);
        rig
    }

    pub fn arm() -> Self {
        Self::new(builtin::arm(), &builtin::ARM_HOME_RAD)
    }

    /// The command of `age` cycles ago.
    pub fn past(&self, age: usize) -> Joints {
        self.commands.len().checked_sub(age + 1).map_or(self.start, |index| self.commands[index])
    }

    pub fn q(&self) -> Joints {
        self.past(0)
    }

    pub fn dq(&self) -> Joints {
        (self.past(0) - self.past(1)) / PERIOD_S
    }

    pub fn tip_m(&self) -> Vector3 {
        self.model.chain.position(&self.q())
    }

    pub fn tick(&mut self) {
        self.now_ns += PERIOD_NS;
        let (q, before) = (self.past(self.lag_cycles), self.past(self.lag_cycles + 1));
        let sample =
            Sample { taken_ns: self.now_ns, q: q + self.push, dq: (q - before) / PERIOD_S };
        self.cycle.sense(self.now_ns, &self.reading.unwrap_or(Reading::Sample(sample)));
        if self.agent_is_talking {
            self.signals.holder_heard_ns = self.now_ns;
        }
        self.cycle.obey(self.now_ns, &self.signals);
        if let Some(q) = self.cycle.step(self.now_ns).map(|command| command.q) {
            self.record(q);
        }
        self.cycle.finish();
        self.cycle.drain_facts(|fact| {
            self.facts.push(*fact);
            true
        });
    }

    pub fn run(&mut self, cycles: usize) {
        (0..cycles).for_each(|_| self.tick());
    }

    /// Judges the commands by their differences alone, as the robot would.
    pub fn record(&mut self, command: Joints) {
        self.commands.push(command);
        let cycle = self.commands.len();
        if cycle < self.smooth_from + 4 {
            return;
        }
        let [q0, q1, q2, q3] = [0, 1, 2, 3].map(|age| self.past(age));
        let (d0, d1, d2) = (q0 - q1, q1 - q2, q2 - q3);
        let derivatives =
            [d0 / PERIOD_S, (d0 - d1) / PERIOD_S.powi(2), (d0 - d1 * 2.0 + d2) / PERIOD_S.powi(3)];
        let first = self.commands[self.smooth_from];
        for (index, joint) in self.model.joints.iter().enumerate() {
            let (min, max) = joint.range_from(first[index]);
            assert!(
                (min..=max).contains(&q0[index]),
                "cycle {cycle}: {} at {}",
                joint.name,
                q0[index]
            );
            let limits = [joint.max_velocity, joint.max_acceleration, joint.max_jerk];
            for (order, (values, limit)) in derivatives.iter().zip(limits).enumerate() {
                let value = values[index];
                assert!(
                    value.abs() <= limit,
                    "cycle {cycle}: derivative {} of {} is {value}",
                    order + 1,
                    joint.name
                );
            }
        }
        if let Some(envelope) = &self.model.envelope {
            let position = |q| self.model.chain.position(&q);
            let clearance_m =
                envelope.keep_in.including(&position(first)).clearance_m(&position(q0)).min();
            assert!(
                clearance_m >= -1e-12,
                "cycle {cycle}: the tip is {clearance_m} m inside the box"
            );
            let speed_mps = (position(q0) - position(q1)).norm() / PERIOD_S;
            assert!(
                speed_mps <= envelope.max_velocity_mps,
                "cycle {cycle}: the tip moves at {speed_mps}"
            );
        }
    }

    pub fn request(&mut self, request: Request, knots: &[u8]) {
        self.cycle.handle_request(self.now_ns, &Request { action: 1, ..request }, knots, |_| false);
    }

    pub fn servo(&mut self) {
        self.request(
            Request { kind: RequestKind::Servo, epoch: self.cycle.epoch(), ..Request::default() },
            &[],
        );
    }

    /// Sends the values as they are, however wrong.
    pub fn send_stamped(&mut self, kind: SetpointKind, values: &[f64], ts_mono_ns: u64) -> Verdict {
        let mut payload = vec![0; 16];
        (payload[8], payload[9]) = (kind as u8, values.len() as u8);
        payload.extend(values.iter().flat_map(|value| value.to_le_bytes()));
        self.seq += 1;
        let frame = Header { channel_id: 1, seq: self.seq, ts_mono_ns, ..Header::default() }
            .to_vec(&payload);
        self.cycle.handle_setpoint(self.now_ns, &frame, Some(1)).0
    }

    pub fn send(&mut self, kind: SetpointKind, values: &[f64]) -> Verdict {
        self.send_stamped(kind, values, self.now_ns)
    }

    /// Sends the same setpoint in each of `cycles` cycles.
    pub fn stream(&mut self, kind: SetpointKind, values: &[f64], cycles: usize) {
        for _ in 0..cycles {
            self.send(kind, values);
            self.tick();
        }
    }

    pub fn start_move(&mut self, target: &Target) -> Result<(), Unfollowable> {
        let plan = plan(&self.model, &self.cycle.state().rest_q.into(), target, None)?;
        let (epoch, progress_limits) = (self.cycle.epoch(), plan.progress_limits);
        self.request(
            Request { epoch, progress_limits, ..Request::default() },
            &plan.knot_bytes(&self.model),
        );
        Ok(())
    }

    /// Runs until a fact of `kind`, and returns how many cycles that took.
    pub fn run_until(&mut self, kind: FactKind, cycles_max: usize) -> usize {
        let known = self.facts.len();
        let cycles = (1..=cycles_max).find(|_| {
            self.tick();
            self.facts[known..].iter().any(|fact| fact.kind == kind)
        });
        cycles.unwrap_or_else(|| {
            panic!("no {kind:?} in {cycles_max} cycles: {:?}", &self.facts[known..])
        })
    }

    pub fn stop_causes(&self) -> Vec<StopCause> {
        self.facts
            .iter()
            .filter(|fact| fact.kind == FactKind::Stopping)
            .map(|fact| fact.cause)
            .collect()
    }

    /// Runs until the command stops changing, and returns how many cycles it still moved.
    pub fn run_to_rest(&mut self) -> usize {
        (0..5000)
            .find(|_| {
                self.tick();
                self.past(0) == self.past(1)
            })
            .expect("the robot never came to rest")
    }

    pub fn assert_still(&mut self, cycles: usize) {
        let before = self.q();
        for _ in 0..cycles {
            self.tick();
            assert_eq!(self.q(), before, "the command moved");
        }
    }
}
