//! The session clock, as another machine can know it.
//!
//! Each stamp from the daemon proves that its clock had got at least that far. The estimate is the
//! best such proof, and fades a little faster than two clocks can drift apart. So a packet that is
//! held up changes nothing, and neither does either machine's date.

use awpd_proto::messages::Pong;

/// One nanosecond in this many: 1000 ppm, ten times what two crystals differ by.
const FADE_DIVISOR: u64 = 1000;
/// The daemon refuses a stamp that is 50 ms ahead, so no more than this is added on a guess.
const STAMP_DELAY_MAX_NS: u64 = 25_000_000;

#[derive(Default)]
pub struct SessionClock {
    /// A time on our own clock, and the least that the session clock showed then.
    proof: Option<(u64, u64)>,
    least_round_trip_ns: Option<u64>,
}

impl SessionClock {
    fn at_least_ns(&self, own_ns: u64) -> u64 {
        self.proof.map_or(0, |(then_ns, session_ns)| {
            let elapsed_ns = own_ns.saturating_sub(then_ns);
            session_ns + elapsed_ns - elapsed_ns / FADE_DIVISOR
        })
    }

    pub fn note_stamp(&mut self, own_ns: u64, session_ns: u64) {
        if session_ns >= self.at_least_ns(own_ns) {
            self.proof = Some((own_ns, session_ns));
        }
    }

    pub fn note_pong(&mut self, own_ns: u64, pong: &Pong) {
        let round_trip_ns = own_ns.saturating_sub(pong.origin_ns);
        self.least_round_trip_ns =
            Some(round_trip_ns.min(self.least_round_trip_ns.unwrap_or(u64::MAX)));
        let stamp_ns = pong.transmit_ns.min(awpd_proto::MAX_INTEGER);
        // A pong is also a limit from above. It catches a clock that a time daemon is slewing hard.
        if self.at_least_ns(own_ns) > stamp_ns + round_trip_ns {
            self.proof = None;
        }
        self.note_stamp(own_ns, stamp_ns);
    }

    fn delay_ns(&self) -> u64 {
        self.least_round_trip_ns.unwrap_or(0) / 2
    }

    pub fn now_ns(&self, own_ns: u64) -> u64 {
        self.at_least_ns(own_ns) + self.delay_ns()
    }

    pub fn stamp_ns(&self, own_ns: u64) -> u64 {
        self.at_least_ns(own_ns) + self.delay_ns().min(STAMP_DELAY_MAX_NS)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    #[test]
    fn an_hour_of_offset_and_ten_minutes_of_drift_leave_no_error() {
        for ppm in [200.0, -200.0, 500.0] {
            let own =
                |session_ns: u64| 3_600_000 * MS + (session_ns as f64 * (1.0 + ppm * 1e-6)) as u64;
            let (mut clock, mut random) = (SessionClock::default(), fastrand::Rng::with_seed(21));
            clock.note_pong(
                own(20 * MS),
                &Pong { origin_ns: own(0), receive_ns: 10 * MS, transmit_ns: 10 * MS },
            );
            for now_ns in (1000..600_000).step_by(10).map(|ms| ms * MS) {
                // Every ten seconds, the link holds everything up for half of one.
                let held_ns =
                    if now_ns / (500 * MS) % 20 == 7 { 400 * MS } else { random.u64(..3 * MS) };
                clock.note_stamp(own(now_ns), now_ns - 10 * MS - held_ns);
                let error_ns = clock.stamp_ns(own(now_ns)).abs_diff(now_ns);
                assert!(error_ns < 3 * MS, "{error_ns} ns off at {now_ns} ns and {ppm} ppm");
            }
        }
    }
}
