//! systemd's watchdog, which is fed only while the loop cycles.

use awpd_rt::Orders;
use std::time::{Duration, Instant};

pub struct Watchdog {
    /// `None` if systemd has set none.
    interval: Option<Duration>,
    fed: Instant,
    cycles: u64,
}

impl Watchdog {
    pub fn new() -> Self {
        Self {
            interval: sd_notify::watchdog_enabled().map(|timeout| timeout / 4),
            fed: Instant::now(),
            cycles: 0,
        }
    }

    pub fn feed(&mut self, orders: &Orders) {
        let has_cycled = std::mem::replace(&mut self.cycles, orders.cycles()) != self.cycles;
        if has_cycled && self.interval.is_some_and(|interval| self.fed.elapsed() >= interval) {
            self.fed = Instant::now();
            // If this fails, systemd restarts the daemon, as it should.
            let _ = sd_notify::notify(&[sd_notify::NotifyState::Watchdog]);
        }
    }
}
