//! The arithmetic of every rate limit.

/// Each use costs time, and passing time pays it off.
#[derive(Clone, Copy, Debug, Default)]
pub struct Allowance {
    paid_off_ns: u64,
}

impl Allowance {
    pub fn spend(&mut self, now_ns: u64, cost_ns: u64) {
        self.paid_off_ns = self.paid_off_ns.max(now_ns) + cost_ns;
    }

    /// How long until no more than `burst_ns` is owed. `None` if that is so now.
    pub fn wait_ns(&self, now_ns: u64, burst_ns: u64) -> Option<u64> {
        self.paid_off_ns.checked_sub(now_ns + burst_ns).filter(|wait_ns| *wait_ns > 0)
    }
}
