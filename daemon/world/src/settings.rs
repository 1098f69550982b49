//! What a config decides about the world. A replay bundle stores it.

use crate::sensors::Sensor;
use awpd_control::Joints;
use awpd_control::chain::Pose;
use awpd_control::model::Model;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Profile {
    /// Every submission names the observation that it is based on.
    #[default]
    Robotics,
    Core,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EmbodimentKind {
    Arm,
    Gripper,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Embodiment {
    pub id: String,
    pub kind: EmbodimentKind,
    /// Goes before the names of its channels, action types and frames.
    pub prefix: String,
    pub model: Model,
    pub max_action_rate_hz: f64,
    pub simulated: bool,
    /// The index of an arm's gripper.
    pub gripper: Option<usize>,
    /// Its base, in the world frame.
    pub mount: Pose,
    /// Several sessions may bind it.
    pub is_shared: bool,
    /// Where a reset to each name puts it. For any other, it goes home.
    pub initial_states: BTreeMap<String, Joints>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TickAuthority {
    /// One session advances the world for all.
    #[default]
    AnySession,
    /// It advances once every session that binds a robot has asked.
    Barrier,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Lockstep {
    pub tick_ms: u64,
    pub authority: TickAuthority,
}

/// What a robot does when its agent falls silent or leaves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SafeState {
    Hold,
    #[default]
    SafeStop,
    Park,
}

/// The two bearer tokens that allow the most. They never show in `Debug`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct OwnTokens {
    pub agent: String,
    pub approver: String,
}

impl std::fmt::Debug for OwnTokens {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("OwnTokens")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Settings {
    pub profile: Profile,
    /// `None` for streaming.
    pub lockstep: Option<Lockstep>,
    /// The log of a session that binds a robot is a replay bundle.
    pub records_payloads: bool,
    pub tokens: OwnTokens,
    pub safe_state: SafeState,
    /// Action types, without their prefix.
    pub requires_approval: Vec<String>,
    pub approval_timeout_ms: u64,
    pub watchdog_ms: u64,
    pub stream_watchdog_ms: u64,
    pub max_duration_ms: u64,
    pub heartbeat_interval_ms: u64,
    pub reconnect_window_ms: u64,
    /// The path of the socket on which sessions attach to shared memory.
    pub shm_socket: String,
    /// In the order of the arena's lanes.
    pub embodiments: Vec<Embodiment>,
    pub sensors: Vec<Sensor>,
}

impl Embodiment {
    /// The ids of an arm's frames.
    pub fn frames(&self) -> impl Iterator<Item = String> {
        crate::manifest::moving_frames(self).into_iter().flatten()
    }
}

impl Settings {
    pub(crate) fn without_secrets(&self) -> Self {
        Self { tokens: OwnTokens::default(), shm_socket: String::new(), ..self.clone() }
    }
}
