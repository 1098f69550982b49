//! What the background thread has heard from the daemon.

use crate::network::Mailbox;
use crate::{ApprovalRequest, Error};
use awpd_os::lock;
use awpd_proto::frame;
use awpd_proto::lifecycle::State;
use awpd_proto::messages::{Pong, Status};
use awpd_proto::webtransport::Fingerprints;
use serde::Deserialize;
use serde_json::Value;
use std::collections::{HashMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, MutexGuard};
use tokio::sync::Notify;

/// For requests that need no answer but a ping's stamps. No call uses it.
pub const UNAWAITED_ID: u64 = 0;
const EVENTS_KEPT: usize = 256;

/// One of AWP's `world.event` notifications.
#[derive(Clone, Debug, Deserialize)]
pub struct Event {
    #[serde(rename = "event")]
    pub name: String,
    pub ts_mono_ns: u64,
    #[serde(default)]
    pub detail: Value,
}

#[derive(Clone, Copy)]
pub enum Part {
    Arm,
    Gripper,
}

/// The id of the newest action, and the last status of it or else of the one before.
#[derive(Default)]
pub struct Watch {
    pub id: String,
    pub status: Option<Status>,
}

#[derive(Default)]
pub struct Inbox {
    /// The request that a caller is waiting on. It is sent again after a resume.
    pub call: Option<String>,
    pub answer: Option<(u64, Result<Value, Value>)>,
    /// By [`Part`].
    pub watches: [Watch; 2],
    /// Why the daemon last stopped a robot for an e-stop, a breach or a fault.
    pub halt: Option<String>,
    pub events: VecDeque<Event>,
    pub approval_requests: VecDeque<ApprovalRequest>,
    /// By channel, why a sensor gives no frames.
    pub sensor_faults: HashMap<String, String>,
    pub fingerprints: Fingerprints,
    pub status_seq: u64,
    pub lost: Option<String>,
}

#[derive(Default)]
pub struct Shared {
    inbox: Mutex<Inbox>,
    pub arrived: Condvar,
    /// The arm's action has ended or the connection is lost. A fast loop checks this without a lock.
    ended: AtomicBool,
    pub mailbox: Mailbox,
    /// The policy's thread wants a ping sent. It does not write one itself, which would allocate.
    pub ping_wanted: Notify,
}

/// Keeps the newest notifications that nobody has taken.
fn keep<T: serde::de::DeserializeOwned>(kept: &mut VecDeque<T>, params: Value) {
    if kept.len() == EVENTS_KEPT {
        kept.pop_front();
    }
    kept.extend(T::deserialize(params));
}

impl Shared {
    pub fn inbox(&self) -> MutexGuard<'_, Inbox> {
        lock(&self.inbox)
    }

    #[inline]
    pub fn has_ended(&self) -> bool {
        self.ended.load(Ordering::Relaxed)
    }

    pub fn check_connected(&self) -> Result<(), Error> {
        self.inbox().lost.clone().map_or(Ok(()), |why| Err(Error::Lost(why)))
    }

    pub fn lose(&self, why: String) {
        self.inbox().lost.get_or_insert(why);
        self.ended.store(true, Ordering::Relaxed);
        self.arrived.notify_all();
    }

    pub fn take_response(&self, id: &Value, outcome: Result<Value, Value>) {
        if *id == UNAWAITED_ID {
            let pong = outcome.ok().and_then(|result| Pong::deserialize(result).ok());
            return pong.iter().for_each(|pong| self.mailbox.note_pong(pong));
        }
        let mut inbox = self.inbox();
        outcome.iter().for_each(|result| self.note_status(&mut inbox, result));
        inbox.answer = id.as_u64().map(|id| (id, outcome));
        self.arrived.notify_all();
    }

    pub fn take_notification(&self, method: &str, params: Value) {
        if method == "obs.frame" {
            return frame::decode_inline(&params)
                .into_iter()
                .for_each(|(header, payload)| self.mailbox.deliver(header, payload.into()));
        }
        let mut inbox = self.inbox();
        self.note_status(&mut inbox, &params);
        match method {
            "world.event" => inbox.take_event(params),
            "safety.approval_requested" => keep(&mut inbox.approval_requests, params),
            _ => {}
        }
        self.arrived.notify_all();
    }

    fn note_status(&self, inbox: &mut Inbox, fields: &Value) {
        let status_seq = fields["status_seq"].as_u64().unwrap_or(0);
        inbox.status_seq = inbox.status_seq.max(status_seq);
        let id = &fields["action_id"];
        let is_followed = |watch: &Watch| {
            *id == watch.id || watch.status.as_ref().is_some_and(|status| *id == status.action_id)
        };
        if let Some(part) = inbox.watches.iter().position(is_followed)
            && let Ok(status) = Status::deserialize(fields)
        {
            if part == Part::Arm as usize {
                let is_live = matches!(status.state, State::Accepted | State::Executing);
                self.ended.store(!is_live, Ordering::Relaxed);
            }
            inbox.watches[part].status = Some(status);
        }
    }
}

impl Inbox {
    pub fn status(&self, part: Part) -> Option<Status> {
        self.watches[part as usize].status.clone()
    }

    fn take_event(&mut self, event: Value) {
        let text = |name: &str| event["detail"][name].as_str().unwrap_or_default().to_owned();
        match event["event"].as_str() {
            Some("x-awpd.sensor_lost") => {
                drop(self.sensor_faults.insert(text("channel"), text("reason")))
            }
            Some("x-awpd.sensor_restored") => drop(self.sensor_faults.remove(&text("channel"))),
            Some("x-awpd.certificate_changed") => {
                self.fingerprints = Fingerprints::deserialize(&event["detail"]).unwrap_or_default()
            }
            Some("e_stop_engaged") => self.halt = Some("the e-stop was engaged".into()),
            Some("embodiment_transferred") => {
                self.halt = Some("another session has taken over".into())
            }
            Some("envelope_violation" | "x-awpd.stopped") => self.halt = Some(text("message")),
            _ => {}
        }
        keep(&mut self.events, event);
    }
}
