//! Slows down a connection that sends too much, so that it cannot starve the others.

use awpd_world::Allowance;
use std::time::Duration;

/// 5,000 messages a second,
const MESSAGE_COST_NS: u64 = 200_000;
/// or 2.5 MB a second, counting the answers.
const BYTE_COST_NS: u64 = 400;
/// A connection may run this far ahead, which lets it catch up after a stall.
const BURST_NS: u64 = 2_000_000_000;

#[derive(Default)]
pub struct Throttle(Allowance);

impl Throttle {
    /// Charges for one message, and returns how long to wait before reading the next.
    pub fn charge(&mut self, now_ns: u64, bytes: usize) -> Option<Duration> {
        self.0.spend(now_ns, MESSAGE_COST_NS.max(bytes as u64 * BYTE_COST_NS));
        self.0.wait_ns(now_ns, BURST_NS).map(Duration::from_nanos)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fast_policy_is_never_slowed_and_a_flood_is() {
        let mut throttle = Throttle::default();
        assert!((0..100_000).all(|tick| throttle.charge(tick * 250_000, 400).is_none()));
        let mut throttle = Throttle::default();
        assert_eq!((0..20_000).position(|_| throttle.charge(0, 50).is_some()), Some(10_000));
    }
}
