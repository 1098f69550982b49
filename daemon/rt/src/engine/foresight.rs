//! Lockstep: running the next tick on twins of the robots, while the gateway and the agent are still
//! busy with the last one. If no order comes before that tick, the twins take the robots' place.
//!
//! A tick depends on nothing but the robots and their orders, so the result is the same either way.

use super::{Engine, Served};

#[derive(Default)]
pub(super) struct Foresight {
    twins: Vec<Served>,
    /// How far the twins are ahead, or 0 if they are of no use.
    ahead_cycles: u64,
    /// No order has come since the last tick.
    is_undisturbed: bool,
    /// The last tick's length, if it followed no order. An agent that acts in each would waste the work.
    expected_cycles: u64,
}

impl Foresight {
    /// Call this before a robot takes an order: the twins share its curves until then.
    #[inline]
    pub(super) fn spoil(&mut self) {
        self.twins.clear();
        (self.ahead_cycles, self.is_undisturbed, self.expected_cycles) = (0, false, 0);
    }

    /// Call this after the robots have obeyed their signals.
    pub(super) fn check_signals(&mut self, robots: &[Served]) {
        let mut pairs = self.twins.iter().zip(robots);
        if pairs.any(|(twin, robot)| twin.cycle.signals() != robot.cycle.signals()) {
            self.spoil();
        }
    }

    /// Takes a tick of `cycles`, if it was foreseen.
    pub(super) fn fulfil(&mut self, cycles: u64, robots: &mut Vec<Served>) -> bool {
        self.expected_cycles =
            cycles * u64::from(std::mem::replace(&mut self.is_undisturbed, true));
        let was_foreseen = std::mem::take(&mut self.ahead_cycles) == cycles;
        if was_foreseen {
            std::mem::swap(&mut self.twins, robots);
        }
        was_foreseen
    }
}

impl Served {
    fn twin(&self) -> Option<Self> {
        Some(Self { cycle: self.cycle.twin()?, driver: self.driver.twin()?, taken: None, ..*self })
    }
}

impl Engine {
    pub(super) fn foresee(&mut self) {
        let cycles = std::mem::take(&mut self.foresight.expected_cycles);
        // A tick at rest costs less than making the twins.
        if cycles > 0
            && !self.robots.iter().all(|robot| robot.cycle.is_at_rest())
            && let Some(now_ns) = self.simulated_ns
            && let Some(twins) = self.robots.iter().map(Served::twin).collect()
        {
            let robots = std::mem::replace(&mut self.robots, twins);
            self.run_cycles(now_ns, cycles);
            self.foresight.twins = std::mem::replace(&mut self.robots, robots);
            self.foresight.ahead_cycles = cycles;
        }
    }
}
