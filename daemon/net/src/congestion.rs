//! Congestion control that keeps images out of the state's way.
//!
//! QUIC's usual controllers fail this job twice. They fill the link's queue, and every datagram
//! then waits in it. And they take Wi-Fi's random loss for congestion, and hold datagrams back.
//! This one watches the queue instead, by the round-trip time. It sets a rate for bulk data, which
//! the sender paces itself to, and narrows QUIC's window only if the link cannot carry the rest.

use quinn_proto::RttEstimator;
use quinn_proto::congestion::{Controller, ControllerFactory};
use std::any::Any;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// A round lasts a round trip and this.
const ROUND_MIN: Duration = Duration::from_millis(20);
/// A queue this long throughout a round is a standing one.
const QUEUE_STANDING: Duration = Duration::from_millis(4);
/// Two rounds with this much queue narrow the window. One may be a stall of either machine.
const QUEUE_SWAMPED: Duration = Duration::from_millis(40);
/// If the queue stays below this, the link has room to spare.
const QUEUE_NONE: Duration = Duration::from_millis(2);
/// The least round-trip time is forgotten after one to two of these, as the route may have changed.
const BASE_MEMORY: Duration = Duration::from_secs(10);
/// Radio links lose a few per cent of their packets at any load.
const LOSS_CONGESTED: f64 = 0.1;
/// State fills no packet this far.
const BULK_PACKET_BYTES: u64 = 1000;
const BULK_MIN_BYTES_PER_S: f64 = 16e3;
const BULK_START_BYTES_PER_S: f64 = 500e3;
const BULK_MAX_BYTES_PER_S: f64 = 100e6;
const WINDOW_MIN_BYTES: u64 = 6000;
/// Datagrams flow on through an outage, so that its end needs no probe.
const WINDOW_MAX_BYTES: u64 = 8 << 20;

#[derive(Clone)]
pub struct Courteous {
    bulk_bytes_per_s: f64,
    window_bytes: u64,
    was_swamped: bool,
    /// The least round-trip time of this period and of the last.
    base_rtts: [Duration; 2],
    base_since: Instant,
    round: Round,
}

/// What has become of the packets that were sent since `began`.
#[derive(Clone)]
struct Round {
    began: Instant,
    least_rtt: Duration,
    most_rtt: Duration,
    acked_bytes: u64,
    bulk_bytes: u64,
    lost_bytes: u64,
}

impl Round {
    fn new(began: Instant) -> Self {
        Self {
            began,
            least_rtt: Duration::MAX,
            most_rtt: Duration::ZERO,
            acked_bytes: 0,
            bulk_bytes: 0,
            lost_bytes: 0,
        }
    }
}

/// How fast bulk data may be written to a connection, and how much of it may be unacknowledged.
pub fn bulk_allowance(connection: &wtransport::quinn::Connection) -> (f64, u64) {
    let state = connection.congestion_state().into_any().downcast::<Courteous>();
    let bytes_per_s = state.map_or(BULK_START_BYTES_PER_S, |state| state.bulk_bytes_per_s);
    // Data behind a lost packet counts until that is repaired, which takes two more round trips.
    let unacknowledged_bytes = bytes_per_s * (3 * connection.rtt() + ROUND_MIN).as_secs_f64();
    (bytes_per_s, (unacknowledged_bytes as u64).clamp(WINDOW_MIN_BYTES, WINDOW_MAX_BYTES / 2))
}

impl Courteous {
    pub(crate) fn factory() -> impl ControllerFactory {
        struct Factory;
        impl ControllerFactory for Factory {
            fn build(self: Arc<Self>, now: Instant, _mtu: u16) -> Box<dyn Controller> {
                Box::new(Courteous::new(now))
            }
        }
        Factory
    }

    fn new(now: Instant) -> Self {
        Self {
            bulk_bytes_per_s: BULK_START_BYTES_PER_S,
            window_bytes: WINDOW_MAX_BYTES,
            was_swamped: false,
            base_rtts: [Duration::MAX; 2],
            base_since: now,
            round: Round::new(now),
        }
    }

    fn base_rtt(&self) -> Duration {
        self.base_rtts[0].min(self.base_rtts[1])
    }

    fn end_round(&mut self, now: Instant) {
        let round = std::mem::replace(&mut self.round, Round::new(now));
        let lasted = now - round.began;
        let bulk_bytes_per_s = round.bulk_bytes as f64 / lasted.as_secs_f64();
        let (base_rtt, rate) = (self.base_rtt(), self.bulk_bytes_per_s);
        let lossy = round.lost_bytes > 4 * BULK_PACKET_BYTES
            && round.lost_bytes as f64
                > LOSS_CONGESTED * (round.lost_bytes + round.acked_bytes) as f64;
        let congested = lossy || round.least_rtt > base_rtt + QUEUE_STANDING;
        let rate = if round.bulk_bytes == 0 {
            rate
        } else if congested {
            (0.85 * bulk_bytes_per_s).clamp(0.4 * rate, 0.8 * rate)
        } else if round.most_rtt < base_rtt + QUEUE_NONE {
            rate * 1.2
        } else if bulk_bytes_per_s > rate / 2.0 {
            rate * 1.05
        } else {
            rate
        };
        self.bulk_bytes_per_s = rate.clamp(BULK_MIN_BYTES_PER_S, BULK_MAX_BYTES_PER_S);

        let is_swamped = round.least_rtt > base_rtt + QUEUE_SWAMPED;
        let window_bytes = match std::mem::replace(&mut self.was_swamped, is_swamped) {
            // What the link has carried, with a short queue.
            true if is_swamped => {
                (round.acked_bytes as f64 * (base_rtt + ROUND_MIN).div_duration_f64(lasted)) as u64
            }
            _ if congested => self.window_bytes,
            _ => self.window_bytes + self.window_bytes / 4,
        };
        self.window_bytes = window_bytes.clamp(WINDOW_MIN_BYTES, WINDOW_MAX_BYTES);

        // In between, the queue is our own doing, and must not come to count as the route's length.
        let may_forget = [WINDOW_MIN_BYTES, WINDOW_MAX_BYTES].contains(&self.window_bytes);
        if may_forget && now - self.base_since > BASE_MEMORY {
            (self.base_rtts, self.base_since) = ([round.least_rtt, self.base_rtts[0]], now);
        }
    }
}

impl Controller for Courteous {
    fn on_ack(&mut self, now: Instant, sent: Instant, bytes: u64, _idle: bool, rtt: &RttEstimator) {
        let (round, sample) = (&mut self.round, now - sent);
        self.base_rtts[0] = self.base_rtts[0].min(sample);
        round.acked_bytes += bytes;
        round.bulk_bytes += if bytes >= BULK_PACKET_BYTES { bytes } else { 0 };
        if sent >= round.began {
            // A sample includes the time that the peer sat on its acknowledgement; the estimate does not.
            round.least_rtt = round.least_rtt.min(sample.min(rtt.get()));
            round.most_rtt = round.most_rtt.max(rtt.get());
        }
    }

    fn on_end_acks(&mut self, now: Instant, _in_flight: u64, _idle: bool, _last: Option<u64>) {
        if now - self.round.began >= self.round.least_rtt.saturating_add(ROUND_MIN) {
            self.end_round(now);
        }
    }

    fn on_congestion_event(
        &mut self,
        _now: Instant,
        _sent: Instant,
        _persistent: bool,
        lost_bytes: u64,
    ) {
        self.round.lost_bytes += lost_bytes;
    }

    fn on_mtu_update(&mut self, _mtu: u16) {}

    fn window(&self) -> u64 {
        self.window_bytes
    }

    fn initial_window(&self) -> u64 {
        WINDOW_MAX_BYTES
    }

    fn clone_box(&self) -> Box<dyn Controller> {
        Box::new(self.clone())
    }

    fn into_any(self: Box<Self>) -> Box<dyn Any> {
        self
    }
}
