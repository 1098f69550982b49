//! A simulated robot. Under position commands its joints follow with a servo's lag. Under torque,
//! each is a mass with a little friction, whose own weight is compensated.

use crate::{Command, Disturbance, Driver, EndState, Profile, Reading, Sample, Sensing};
use awpd_control::lanes::largest;
use awpd_control::model::Model;
use awpd_control::{Joints, NS_PER_MS, PERIOD_NS, PERIOD_S, joints};
use serde::{Deserialize, Serialize};

/// The time constant of each joint's position loop.
const LAG_S: f64 = 0.008;
/// What a joint's torque limit does to it, which sets its inertia.
const FULL_TORQUE_RADPS2: f64 = 12.5;
const FRICTION_PER_S: f64 = 1.0;
/// How long a push is felt as a force.
const FORCE_CYCLES: u32 = 100;
/// More could read as a breach of a wall.
const NOISE_MAX: f64 = 0.001;
const FAULT_NAMES: [&str; 3] =
    ["its own e-stop is pressed", "a motor is too hot", "its drives refuse to enable"];

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    /// A weight that gravity compensation does not know of, as a torque on each joint.
    pub load_nm: Vec<f64>,
    /// Each measured position is off by up to this much, evenly and at random.
    pub noise_rad: f64,
}

impl Options {
    pub fn check(&self, model: &Model) -> Result<(), String> {
        if !(0.0..=NOISE_MAX).contains(&self.noise_rad) {
            return Err(format!("`sim.noise_rad` must be from 0 to {NOISE_MAX}"));
        }
        let count = model.joints.len();
        let fits = self.load_nm.is_empty()
            || self.load_nm.len() == count && self.load_nm.iter().all(|load| load.abs() <= 1e6);
        fits.then_some(()).ok_or(format!("`sim.load_nm` needs {count} finite values, root to tip"))
    }
}

/// Advances by exactly one period with each command, however late the cycle is.
#[derive(Clone, Serialize, Deserialize)]
pub struct Sim {
    q: Joints,
    dq: Joints,
    /// How far each joint has been pushed. Static friction keeps it there until it is driven.
    slip: Joints,
    /// The share of the error that one period removes.
    catch_up: f64,
    inverse_inertia: Joints,
    load_nm: Joints,
    jammed: Option<usize>,
    fault: Option<u32>,
    force: (f64, u32),
    noise: Noise,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Noise {
    size: f64,
    joints: usize,
    seed: u64,
}

impl Noise {
    fn added_to(&mut self, mut q: Joints) -> Joints {
        let mut random = fastrand::Rng::with_seed(self.seed);
        q.iter_mut().take(self.joints).for_each(|q| *q += self.size * (2.0 * random.f64() - 1.0));
        self.seed = random.get_seed();
        q
    }
}

impl Sim {
    pub fn new(model: &Model, options: &Options) -> Self {
        let torque_nm =
            model.torque_limits.as_ref().map(|limits| limits.torque_nm).unwrap_or_default();
        Self {
            catch_up: 1.0 - (-PERIOD_S / LAG_S).exp(),
            inverse_inertia: torque_nm.map(|torque_nm| {
                if torque_nm > 0.0 { FULL_TORQUE_RADPS2 / torque_nm } else { 0.0 }
            }),
            load_nm: joints(&options.load_nm),
            noise: Noise {
                size: options.noise_rad,
                joints: if options.noise_rad > 0.0 { model.joints.len() } else { 0 },
                seed: 0,
            },
            ..Self::without_lag(model.home)
        }
    }

    pub(crate) fn without_lag(q: Joints) -> Self {
        let zero = Joints::zeros();
        Self {
            q,
            dq: zero,
            slip: zero,
            catch_up: 1.0,
            inverse_inertia: zero,
            load_nm: zero,
            jammed: None,
            fault: None,
            force: (0.0, 0),
            noise: Noise::default(),
        }
    }

    /// One period under a command to be at `target`, which moves by `stride` in that period.
    pub(crate) fn follow(&mut self, target: &Joints, stride: f64) {
        let kept = |slip: f64, off: f64| {
            (slip.abs().min(off * slip.signum()) - 0.1 * stride).max(0.0).copysign(slip)
        };
        if largest(&self.slip) > 0.0 {
            self.slip = self.slip.zip_map(&(self.q - target), kept);
        }
        // The last sliver is closed at once, or it would decay into slow subnormal numbers.
        let closed = |error: f64| if error.abs() < 1e-12 { error } else { error * self.catch_up };
        self.advance((target + self.slip - self.q).map(closed));
    }

    fn advance(&mut self, mut step: Joints) {
        if let Some(joint) = self.jammed {
            // A joint that comes free does not spring to its command either.
            self.slip[joint] -= step[joint] / self.catch_up;
            step[joint] = 0.0;
        }
        self.q += step;
        self.dq = step * (1.0 / PERIOD_S);
    }
}

impl Driver for Sim {
    fn profile(&self) -> Profile {
        Profile {
            simulated: true,
            paces_loop: false,
            reply_deadline_ns: PERIOD_NS / 2,
            // Simulated time stands still in a stall, so only a long one is worth a stop.
            sensing: Sensing {
                period_ns: PERIOD_NS,
                resolution: 0.0,
                stall_tolerance_ns: 500 * NS_PER_MS,
            },
        }
    }

    fn fault_names(&self) -> Vec<String> {
        FAULT_NAMES.map(String::from).into()
    }

    fn read(&mut self, now_ns: u64) -> Reading {
        let (force_n, cycles) = &mut self.force;
        *cycles = cycles.saturating_sub(1);
        let force_n = Some(if *cycles > 0 { *force_n } else { 0.0 });
        self.fault.map_or(
            Reading::Sample(Sample {
                taken_ns: now_ns,
                q: self.noise.added_to(self.q),
                dq: self.dq,
                force_n,
            }),
            Reading::Fault,
        )
    }

    fn write(&mut self, command: &Command) {
        let Some(torque_nm) = command.torque_nm() else {
            return self.follow(&command.q, largest(&command.dq) * PERIOD_S);
        };
        let ddq = (torque_nm - self.load_nm).component_mul(&self.inverse_inertia)
            - self.dq * FRICTION_PER_S;
        self.advance((self.dq + ddq * PERIOD_S) * PERIOD_S);
        self.slip = Joints::zeros();
    }

    fn reset(&mut self, q: &Joints) -> bool {
        let Self { catch_up, inverse_inertia, load_nm, noise, .. } = *self;
        *self = Self { catch_up, inverse_inertia, load_nm, noise, ..Self::without_lag(*q) };
        true
    }

    fn seed(&mut self, seed: u64) {
        self.noise.seed = seed;
    }

    fn save(&self) -> Vec<u8> {
        postcard::to_stdvec(self).unwrap_or_default()
    }

    fn restore(&mut self, saved: &[u8]) -> bool {
        let fits = |sim: &Self| sim.jammed.is_none_or(|joint| joint < awpd_control::MAX_JOINTS);
        postcard::from_bytes(saved).ok().filter(fits).map(|sim| *self = sim).is_some()
    }

    fn twin(&self) -> Option<Box<dyn Driver>> {
        Some(Box::new(self.clone()))
    }

    fn disturb(&mut self, disturbance: &Disturbance) {
        const JOINTS: usize = awpd_control::MAX_JOINTS;
        match *disturbance {
            Disturbance::Push { joint, by, speed } => {
                self.q[joint % JOINTS] += by;
                self.slip[joint % JOINTS] += by;
                self.dq[joint % JOINTS] += speed;
            }
            Disturbance::Force { newtons } => self.force = (newtons, FORCE_CYCLES),
            Disturbance::Jam { joint } => self.jammed = Some(joint % JOINTS),
            Disturbance::Fault { code } => (self.fault, self.dq) = (Some(code), Joints::zeros()),
            Disturbance::Clear => (self.jammed, self.fault) = (None, None),
        }
    }

    fn close(self: Box<Self>, _end: EndState) -> std::io::Result<()> {
        Ok(())
    }
}
