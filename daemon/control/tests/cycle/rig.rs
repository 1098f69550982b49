//! A cycle joined to a robot that lags its commands. Every tick checks every limit.

use awpd_control::chunk::{self, Points};
use awpd_control::cycle::{Cycle, Reading, Signals, Watchdogs};
use awpd_control::envelope::Envelope;
use awpd_control::model::Model;
use awpd_control::monitor::{Sample, Sensing};
use awpd_control::plan::{Target, Unfollowable, knot_bytes, plan};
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
    model_of(include_str!("../../../../tests/robots/two_joints.urdf"))
}

/// With 5 rad/s², 50 rad/s³ and the built-in arm's box.
pub fn model_of(text: &str) -> Model {
    let mut description = urdf::Urdf::parse(text).unwrap().arm(None, None, &[]).unwrap();
    for joint in &mut description.joints {
        (joint.max_acceleration, joint.max_jerk) = (5.0, 50.0);
    }
    Model::new(description, Some(Envelope::new(builtin::ARM_BOX_M, 0.5))).unwrap()
}

pub struct Rig {
    /// Says in a failure which of many runs it was.
    pub name: String,
    pub cycle: Cycle,
    pub model: Model,
    pub signals: Signals,
    pub now_ns: u64,
    pub commands: Vec<Joints>,
    pub torques_nm: Vec<Joints>,
    pub facts: Vec<Fact>,
    pub lag_cycles: usize,
    /// Added to the measured position, as a push would.
    pub push: Joints,
    pub force_n: Option<f64>,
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
        Self::with_watchdog(model, start, STREAM_WATCHDOG_CYCLES)
    }

    pub fn with_watchdog(model: Model, start: Joints, stream_cycles: usize) -> Self {
        let sensing =
            Sensing { period_ns: PERIOD_NS, resolution: 0.0, stall_tolerance_ns: 20 * PERIOD_NS };
        let watchdogs = Watchdogs {
            session_ns: SESSION_WATCHDOG_CYCLES as u64 * PERIOD_NS,
            stream_ns: stream_cycles as u64 * PERIOD_NS,
        };
        Self {
            name: String::new(),
            cycle: Cycle::new(0, model.clone(), sensing, watchdogs, Signals::default()),
            model,
            signals: Signals { holder: 1, ..Signals::default() },
            now_ns: 1000 * PERIOD_NS,
            commands: Vec::new(),
            torques_nm: Vec::new(),
            facts: Vec::new(),
            lag_cycles: 0,
            push: Joints::zeros(),
            force_n: None,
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
        self.model.chain().position(&self.q())
    }

    pub fn tick(&mut self) {
        self.now_ns += PERIOD_NS;
        let (q, before) = (self.past(self.lag_cycles), self.past(self.lag_cycles + 1));
        let sample = Sample {
            taken_ns: self.now_ns,
            q: q + self.push,
            dq: (q - before) / PERIOD_S,
            force_n: self.force_n,
        };
        self.cycle.sense(self.now_ns, &self.reading.unwrap_or(Reading::Sample(sample)));
        if self.agent_is_talking {
            self.signals.holder_heard_ns = self.now_ns;
        }
        self.cycle.obey(self.now_ns, &self.signals);
        if let Some(command) = self.cycle.step(self.now_ns).copied() {
            self.torques_nm.extend(command.torque_nm());
            self.record(command.q);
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
        let (name, cycle) = (&self.name, self.commands.len());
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
                "{name} cycle {cycle}: {} at {}",
                joint.name,
                q0[index]
            );
            let limits = [joint.max_velocity, joint.max_acceleration, joint.max_jerk];
            for (order, (values, limit)) in derivatives.iter().zip(limits).enumerate() {
                let value = values[index];
                assert!(
                    value.abs() <= limit,
                    "{name} cycle {cycle}: derivative {} of {} is {value}",
                    order + 1,
                    joint.name
                );
            }
        }
        let Some(envelope) = &self.model.envelope else { return };
        for guard in &self.model.guards {
            let (link, [point_m, before_m]) =
                (&guard.link, [q0, q1].map(|q| guard.chain.position(&q)));
            let speed_mps = (point_m - before_m).norm() / PERIOD_S;
            assert!(
                speed_mps <= envelope.max_velocity_mps,
                "{name} cycle {cycle}: {link} moves at {speed_mps}"
            );
            let inside = std::iter::once((&envelope.keep_in, -1.0));
            for (walls, sign) in inside.chain(envelope.keep_out.iter().map(|walls| (walls, 1.0))) {
                let past_m =
                    |point: Vector3| sign * (point - walls.min_m).inf(&(walls.max_m - point)).min();
                assert!(
                    past_m(point_m) <= past_m(before_m).max(0.0) + 1e-12
                        && (past_m(point_m) <= 1e-12 || past_m(guard.chain.position(&first)) > 0.0),
                    "{name} cycle {cycle}: {link} is {} m past a wall",
                    past_m(point_m)
                );
            }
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
        self.start_path(target, 0)
    }

    pub fn start_path(&mut self, target: &Target, flags: u64) -> Result<(), Unfollowable> {
        let plan = plan(&self.model, &self.cycle.state().rest_q.into(), target, None)?;
        let (epoch, progress_limits) = (self.cycle.epoch(), plan.progress_limits);
        self.request(
            Request { epoch, progress_limits, flags, ..Request::default() },
            &knot_bytes(&self.model, &plan.knots, &[]),
        );
        Ok(())
    }

    /// A chunk whose first point was due at `start_ns`, admitted as the gateway admits it.
    pub fn start_chunk(
        &mut self,
        q: Vec<Joints>,
        dt_s: f64,
        start_ns: u64,
        flags: u64,
    ) -> Result<(), Unfollowable> {
        let past_s = self.now_ns.saturating_sub(start_ns) as f64 * 1e-9;
        let prepared =
            chunk::prepare(&self.model, &self.q(), &Points { q, grips: Vec::new(), dt_s }, past_s)?;
        self.play(&prepared.knots, start_ns, prepared.duration_s, flags);
        Ok(())
    }

    /// Hands the cycle a chunk that nothing has checked.
    pub fn play(&mut self, knots: &[Joints], start_ns: u64, duration_s: f64, flags: u64) {
        let (epoch, duration_ns) = (self.cycle.epoch(), (duration_s * 1e9) as u64);
        self.request(
            Request {
                kind: RequestKind::Chunk,
                epoch,
                start_ns,
                duration_ns,
                flags,
                ..Request::default()
            },
            &knot_bytes(&self.model, knots, &[]),
        );
    }

    /// The first joint's speed in each cycle from `first` on.
    pub fn speeds(&self, first: usize) -> Vec<f64> {
        self.commands[first - 1..]
            .windows(2)
            .map(|pair| (pair[1][0] - pair[0][0]) / PERIOD_S)
            .collect()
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
