//! A simulated robot whose joints follow their commands with a servo's lag.

use crate::{Command, Driver, EndState, Profile, Reading, Sample, Sensing};
use awpd_control::{Joints, NS_PER_MS, PERIOD_NS, PERIOD_S};

/// The time constant of each joint's position loop.
const LAG_S: f64 = 0.008;

/// Advances by exactly one period with each command, however late the cycle is.
pub struct Sim {
    q: Joints,
    dq: Joints,
    /// The share of the error that one period removes.
    catch_up: f64,
}

impl Sim {
    pub fn new(start: Joints) -> Self {
        Self { q: start, dq: Joints::zeros(), catch_up: 1.0 - (-PERIOD_S / LAG_S).exp() }
    }
}

impl Driver for Sim {
    fn profile(&self) -> Profile {
        // Simulated time stands still in a stall, so only a long one is worth a stop.
        let sensing =
            Sensing { period_ns: PERIOD_NS, resolution: 0.0, stall_tolerance_ns: 500 * NS_PER_MS };
        Profile { simulated: true, paces_loop: false, reply_deadline_ns: PERIOD_NS / 2, sensing }
    }

    fn read(&mut self, now_ns: u64) -> Reading {
        Reading::Sample(Sample { taken_ns: now_ns, q: self.q, dq: self.dq })
    }

    fn write(&mut self, command: &Command) {
        // The last sliver is closed at once, or it would decay into slow subnormal numbers.
        let step = (command.q - self.q)
            .map(|error| if error.abs() < 1e-12 { error } else { error * self.catch_up });
        self.q += step;
        self.dq = step * (1.0 / PERIOD_S);
    }

    fn reset(&mut self, q: &Joints) -> bool {
        *self = Self::new(*q);
        true
    }

    fn close(self: Box<Self>, _end: EndState) -> std::io::Result<()> {
        Ok(())
    }
}
