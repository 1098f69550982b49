//! Frames over the network: the newest of each channel in, and the newest setpoint out.

pub mod carrier;
mod clock;

use awpd_os::lock;
use awpd_proto::frame::{self, Header};
use awpd_proto::messages::Pong;
use awpd_proto::packed::{MAX_SETPOINT_BYTES, Setpoint};
use awpd_proto::webtransport::Fingerprints;
use clock::SessionClock;
use serde::Deserialize;
use serde_json::Value;
use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};
use tokio::sync::watch;
use tokio_tungstenite::tungstenite::Bytes;

pub type Setpoints = watch::Receiver<Option<(Header, Setpoint)>>;

/// The endpoint of `binding` in a `session.ready`; null if there is none.
pub fn endpoint<'r>(ready: &'r Value, binding: &str) -> &'r Value {
    crate::manifest::find(&ready["stream_endpoints"], |endpoint| endpoint["binding"] == binding)
}

pub fn fingerprints(ready: &Value) -> Fingerprints {
    Fingerprints::deserialize(endpoint(ready, "webtransport")).unwrap_or_default()
}

pub struct Mailbox {
    began: Instant,
    clock: Mutex<SessionClock>,
    slots: Mutex<HashMap<u16, Arc<Slot>>>,
    setpoint: watch::Sender<Option<(Header, Setpoint)>>,
    /// Without one, setpoints go inline, which bridges the moment after a resume.
    has_stream: AtomicBool,
    /// Of the newest frame, in lockstep.
    pub tick: AtomicU64,
}

/// The newest frame of one channel.
#[derive(Default)]
pub struct Slot {
    /// The highest `seq` so far, and its frame with when it came, until that is taken.
    newest: Mutex<(u64, Option<Arrival>)>,
    filled: Condvar,
}

type Arrival = (Header, Bytes, Instant);

impl Slot {
    /// Waits up to `timeout`. A frame that has lain here for `max_wait` is dropped: a newer one is overdue.
    pub fn take(&self, timeout: Duration, max_wait: Duration) -> Option<(Header, Bytes)> {
        let mut newest = lock(&self.newest);
        newest.1.take_if(|(.., arrived)| arrived.elapsed() > max_wait);
        let waited = self.filled.wait_timeout_while(newest, timeout, |newest| newest.1.is_none());
        waited
            .unwrap_or_else(PoisonError::into_inner)
            .0
            .1
            .take()
            .map(|(header, payload, _)| (header, payload))
    }
}

impl Default for Mailbox {
    fn default() -> Self {
        Self {
            began: Instant::now(),
            clock: Mutex::default(),
            slots: Mutex::default(),
            setpoint: watch::Sender::new(None),
            has_stream: false.into(),
            tick: 0.into(),
        }
    }
}

impl Mailbox {
    pub fn own_ns(&self) -> u64 {
        self.began.elapsed().as_nanos() as u64
    }

    /// The time to stamp a setpoint with.
    pub fn stamp_ns(&self) -> u64 {
        lock(&self.clock).stamp_ns(self.own_ns())
    }

    pub fn age(&self, ts_mono_ns: u64) -> Duration {
        Duration::from_nanos(lock(&self.clock).now_ns(self.own_ns()).saturating_sub(ts_mono_ns))
    }

    pub fn note_pong(&self, pong: &Pong) {
        lock(&self.clock).note_pong(self.own_ns(), pong);
    }

    pub fn slot(&self, channel_id: u16) -> Arc<Slot> {
        lock(&self.slots).entry(channel_id).or_default().clone()
    }

    /// A frame that a newer one has overtaken is dropped.
    pub fn deliver(&self, header: Header, payload: Bytes) {
        header.ts_send_ns.inspect(|sent_ns| lock(&self.clock).note_stamp(self.own_ns(), *sent_ns));
        header.tick.inspect(|tick| self.tick.store(*tick, Ordering::SeqCst));
        let slot = self.slot(header.channel_id);
        let mut newest = lock(&slot.newest);
        if header.seq > newest.0 {
            *newest = (header.seq, Some((header, payload, Instant::now())));
            drop(newest);
            slot.filled.notify_all();
        }
    }

    /// False if the bytes are no frame.
    fn deliver_binary(&self, bytes: Bytes) -> bool {
        frame::decode(&bytes)
            .map(|(header, payload)| self.deliver(header, bytes.slice_ref(payload)))
            .is_ok()
    }

    pub fn send(&self, header: Header, setpoint: Setpoint) {
        self.setpoint.send_replace(Some((header, setpoint)));
    }

    /// Only those that are sent from now on.
    pub fn setpoints(&self) -> Setpoints {
        self.setpoint.subscribe()
    }

    /// The newest setpoint as a `cmd.frame`, unless a stream connection takes it.
    pub fn inline_setpoint(&self, setpoints: &mut Setpoints) -> Option<String> {
        let (header, setpoint) =
            setpoints.borrow_and_update().filter(|_| !self.has_stream.load(Ordering::Relaxed))?;
        Some(header.to_inline("cmd.frame", setpoint.encode(&mut [0; MAX_SETPOINT_BYTES])))
    }
}

/// Waits for the next setpoint, as a binary frame.
async fn next_setpoint(setpoints: &mut Setpoints) -> Option<Vec<u8>> {
    setpoints.changed().await.ok()?;
    let (header, setpoint) = (*setpoints.borrow_and_update())?;
    Some(header.to_vec(setpoint.encode(&mut [0; MAX_SETPOINT_BYTES])))
}
