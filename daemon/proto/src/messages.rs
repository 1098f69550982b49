//! The params and results of AWP's methods. Unknown fields are ignored, as AWP requires.

use crate::lifecycle::{Reason, State};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::{BTreeMap, BTreeSet};

#[derive(Deserialize)]
pub struct Initialize {
    pub protocol_versions: Vec<String>,
    pub agent: Agent,
    pub consumes_modalities: BTreeSet<String>,
    pub max_obs_rate_hz: Option<Rate>,
}

#[derive(Deserialize)]
pub struct Agent {
    pub name: String,
    pub version: String,
    pub vendor: String,
}

/// A rate above zero, in hertz.
#[derive(Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
pub struct Rate(pub f64);

impl TryFrom<f64> for Rate {
    type Error = &'static str;

    fn try_from(rate_hz: f64) -> Result<Self, Self::Error> {
        if rate_hz > 0.0 { Ok(Self(rate_hz)) } else { Err("a rate must be above 0") }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Ping {
    pub origin_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_status_seq: Option<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Pong {
    pub origin_ns: u64,
    pub receive_ns: u64,
    pub transmit_ns: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TimeModel {
    Lockstep,
    #[default]
    Streaming,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Admin {
    Snapshot,
    Restore,
    Reset,
    Tick,
}

#[derive(Deserialize)]
pub struct Open {
    pub mode: TimeModel,
    pub embodiment: Option<String>,
    pub embodiments: Option<Vec<String>>,
    #[serde(default)]
    pub subscribe: Vec<Subscription>,
    pub action_types: Option<Vec<String>>,
    #[serde(default)]
    pub admin: Vec<Admin>,
    #[serde(default)]
    pub takeover: bool,
    pub transfer_token: Option<String>,
    /// A takeover of an arm takes its gripper too.
    #[serde(default, rename = "x-awpd.with_gripper")]
    pub with_gripper: bool,
    pub seed: Option<u64>,
    pub task: Option<Value>,
}

#[derive(Deserialize)]
pub struct Transfer {
    pub expires_in_ms: Option<u64>,
}

#[derive(Deserialize)]
pub struct TaskUpdate {
    pub task: Value,
}

#[derive(Deserialize)]
pub struct Tick {
    pub expected_tick: u64,
    pub count: Option<std::num::NonZeroU64>,
}

#[derive(Deserialize)]
pub struct Restore {
    pub snapshot_token: String,
}

#[derive(Deserialize)]
pub struct Subscription {
    pub channel: String,
    pub rate_hz: Option<Rate>,
}

#[derive(Deserialize)]
pub struct Subscribe {
    pub channels: Vec<Subscription>,
}

#[derive(Deserialize)]
pub struct Unsubscribe {
    pub channels: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChannelGrant {
    pub channel: String,
    /// `None` for one frame a tick.
    pub rate_hz: Option<f64>,
    pub channel_id: u16,
}

#[derive(Deserialize)]
pub struct Resume {
    pub session_token: String,
    pub last_status_seq: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reset {
    pub initial_state: Option<String>,
    pub seed: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Preempt {
    Queue,
    Replace,
    Blend,
    Reject,
}

impl Preempt {
    /// Whether the action takes the place of those before it.
    pub fn supersedes(self) -> bool {
        matches!(self, Self::Replace | Self::Blend)
    }
}

#[derive(Deserialize)]
pub struct Submit {
    pub action_id: String,
    #[serde(rename = "type")]
    pub kind: String,
    /// Only its being an object is checked here. The action's type reads it in place.
    pub params: BTreeMap<String, IgnoredAny>,
    pub embodiment_id: Option<String>,
    pub preempt: Option<Preempt>,
    pub deadline_ms: Option<std::num::NonZeroU64>,
    pub basis_ts_mono_ns: Option<u64>,
    pub valid_until_ns: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    Approve,
    Deny,
}

#[derive(Deserialize)]
pub struct Respond {
    pub approval_id: String,
    pub decision: Decision,
    pub note: Option<String>,
    pub standing: Option<StandingApproval>,
}

#[derive(Deserialize)]
pub struct StandingApproval {
    pub scope: ApprovalScope,
    pub expires_at_ns: u64,
}

#[derive(Deserialize)]
pub struct ApprovalScope {
    #[serde(rename = "type")]
    pub kind: String,
    pub predicate: Option<Map<String, Value>>,
}

#[derive(Serialize, Deserialize)]
pub struct ActionRef {
    pub action_id: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pose {
    pub frame: String,
    pub p_m: [f64; 3],
    pub q: [f64; 4],
}

/// An `action.status`. With `received_ts_mono_ns`, the result of `action.submit`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Status {
    pub action_id: String,
    pub state: State,
    pub status_seq: u64,
    pub ts_mono_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub received_ts_mono_ns: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tick: Option<u64>,
    #[serde(flatten)]
    pub notes: StatusNotes,
}

/// What a status says beyond its state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StatusNotes {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<Reason>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progress: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub aborted_at_progress: Option<f64>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub clamped: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub blended: bool,
    /// The approval that stands for this action, or for submitting it again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stream: Option<StreamStatus>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StreamStatus {
    pub frames_applied: u64,
    pub last_seq: u64,
    pub clamped_count: u64,
    #[serde(rename = "x-awpd.refused_count", default)]
    pub refused_count: u64,
}
