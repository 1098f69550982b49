//! Choosing a binding, and the arm's frames on whichever it is.

use crate::attachment::Attachment;
use crate::control::Control;
use crate::dial::Target;
use crate::inbox::Shared;
use crate::network::carrier::{Carrier, Choice};
use crate::network::{Slot, endpoint};
use crate::stopper::StopRequest;
use crate::{Error, Observation, Stopper};
use awpd_os::lock;
use awpd_proto::frame::Header;
use awpd_proto::packed::Setpoint;
use serde_json::Value;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

/// The longest wait for a frame, after which the caller gets to ping.
const WAIT_MAX: Duration = Duration::from_millis(10);

/// How frames travel, the fastest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Binding {
    Shm,
    WebTransport,
    Ws,
    /// On the control channel. It is used only if asked for.
    Inline,
}

const NAMES: [(Binding, &str); 4] = [
    (Binding::Shm, "shm"),
    (Binding::WebTransport, "webtransport"),
    (Binding::Ws, "ws"),
    (Binding::Inline, "inline"),
];

impl fmt::Display for Binding {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(NAMES[*self as usize].1)
    }
}

impl std::str::FromStr for Binding {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = NAMES.iter().find(|(_, name)| *name == text).map(|(binding, _)| *binding);
        found.ok_or_else(|| {
            Error::Invalid(format!(
                "there is no binding {text:?}; choose from {:?}",
                NAMES.map(|(_, name)| name)
            ))
        })
    }
}

/// The arm's packed channels.
#[derive(Clone, Copy, Default)]
pub struct Channels {
    pub observation: u16,
    pub command: u16,
    pub period_ns: u64,
    pub clock_origin_us: u64,
}

pub struct Transport {
    /// `None` over the network.
    pub attachment: Option<Attachment>,
    choice: Choice,
    shared: Arc<Shared>,
    stop: Arc<StopRequest>,
    channels: Channels,
    slot: Arc<Slot>,
    sent_seq: u64,
}

impl Transport {
    /// Tries the binding that was asked for, or else each in turn.
    pub fn choose(
        control: &mut Control,
        ready: &Value,
        asked: Option<Binding>,
        lane: usize,
    ) -> Result<Self, Error> {
        let mut bindings = asked
            .map_or(vec![Binding::Shm, Binding::WebTransport, Binding::Ws], |asked| vec![asked]);
        let choice = Choice::new((bindings[0], Vec::new()).into());
        let mut attachment = None;
        if bindings[0] == Binding::Shm {
            let socket = match (&*control.target, endpoint(ready, "shm")["x-awpd.socket"].as_str())
            {
                // In a container, the directory may be mounted elsewhere than the daemon has it.
                (Target::Local(state_dir), _) => Some(state_dir.clone()),
                (_, socket) => socket
                    .and_then(|socket| std::path::Path::new(socket).ancestors().nth(2))
                    .map(Into::into),
            };
            let attached = socket
                .ok_or("the daemon is on another machine".into())
                .and_then(|state_dir| Attachment::open(control, &state_dir, ready, lane));
            attachment = attached.map_err(|why| lock(&choice).1.push(format!("shm: {why}"))).ok();
            bindings.remove(0);
        }
        if attachment.is_none() && asked != Some(Binding::Inline) {
            let (shared, target, presence) =
                (control.shared.clone(), control.target.clone(), control.presence.clone());
            let (first, is_connected) = std::sync::mpsc::channel();
            control.spawn(
                Carrier {
                    shared,
                    target,
                    presence,
                    ready: ready.clone(),
                    bindings,
                    choice: choice.clone(),
                }
                .run(first),
            );
            if control.receive(&is_connected)? != Some(true) {
                control.shared.check_connected()?;
                return Err(Error::Connect(lock(&choice).1.join("; ")));
            }
        }
        let (shared, stop) = (control.shared.clone(), control.stop.clone());
        Ok(Self {
            attachment,
            choice,
            shared,
            stop,
            channels: Channels::default(),
            slot: Arc::default(),
            sent_seq: 0,
        })
    }

    pub fn set_channels(&mut self, channels: Channels) {
        (self.channels, self.slot) = (channels, self.shared.mailbox.slot(channels.observation));
    }

    pub fn period_ns(&self) -> u64 {
        self.channels.period_ns
    }

    /// The binding in use, and why each faster one is not.
    pub fn choice(&self) -> (Binding, Vec<String>) {
        lock(&self.choice).clone()
    }

    pub fn stopper(&self) -> Stopper {
        let commands = self.attachment.as_ref().map(|attachment| attachment.commands.clone());
        Stopper { request: self.stop.clone(), commands }
    }

    #[inline]
    pub fn prepare_take(&self) {
        self.attachment.iter().for_each(Attachment::prepare_read);
    }

    /// Takes the next observation. `None` if there is none yet, or with `waits`, after a short while without.
    #[inline]
    pub fn take(&mut self, waits: bool, into: &mut Observation) -> Option<()> {
        let channels = &self.channels;
        into.clock_origin_us = channels.clock_origin_us;
        match &mut self.attachment {
            Some(attachment) if waits => attachment.wait(channels, into),
            Some(attachment) => attachment.read(channels, into),
            None => self.take_from_network(if waits { WAIT_MAX } else { Duration::ZERO }, into),
        }
    }

    fn take_from_network(&self, timeout: Duration, into: &mut Observation) -> Option<()> {
        let max_age = Duration::from_nanos(self.channels.period_ns.saturating_mul(2));
        let (Header { ts_mono_ns, tick, .. }, payload) = self.slot.take(timeout, max_age)?;
        let age = tick.map_or_else(|| self.shared.mailbox.age(ts_mono_ns), |_| Duration::ZERO);
        (into.ts_mono_ns, into.tick, into.age) = (ts_mono_ns, tick, age);
        into.proprio.overwrite(&payload)
    }

    /// When `observation` was sampled, on this session's clock. It may be another session's.
    pub fn session_ns(&self, observation: &Observation) -> u64 {
        let lead_us = observation.clock_origin_us as i64 - self.channels.clock_origin_us as i64;
        observation.ts_mono_ns.saturating_add_signed(lead_us.saturating_mul(1000))
    }

    #[inline]
    pub fn send(&mut self, setpoint: &Setpoint, now_ns: u64) {
        self.sent_seq += 1;
        let header = |ts_mono_ns| Header {
            channel_id: self.channels.command,
            seq: self.sent_seq,
            ts_mono_ns,
            ..Header::default()
        };
        match &mut self.attachment {
            Some(attachment) => attachment.send(&header(attachment.session_ns(now_ns)), setpoint),
            None if self.stop.is_in_force.load(Ordering::Relaxed) => {}
            None => self.shared.mailbox.send(header(self.shared.mailbox.stamp_ns()), *setpoint),
        }
    }
}
