//! What the world offers: its embodiments, channels and action types.

use crate::sensors::{Feed, Sensor, feeds};
use crate::settings::{Embodiment, EmbodimentKind, Settings};
use awpd_control::PERIOD_NS;
use awpd_control::model::Model;
use awpd_proto::messages::{Preempt, TimeModel};
use awpd_proto::packed;
use serde_json::Value;
use std::collections::BTreeSet;

/// Under the robotics profile, AWP allows no more.
pub const MAX_BASIS_AGE_MS: u64 = 500;
pub const MAX_QUEUE: usize = 4;
/// The initial state that every simulated world has.
pub const HOME: &str = "home";

/// In the order in which the manifest declares them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChannelKind {
    Proprio,
    ArmState,
    GripperState,
    Transforms,
    PackedProprio,
    Servo,
    PackedServo,
    /// With the index of its feed.
    Sensor(usize),
}

impl ChannelKind {
    pub fn feed(self) -> Option<usize> {
        if let Self::Sensor(feed) = self { Some(feed) } else { None }
    }

    pub fn is_reliable(self) -> bool {
        matches!(self, Self::ArmState | Self::GripperState)
    }

    pub fn is_command(self) -> bool {
        matches!(self, Self::Servo | Self::PackedServo)
    }

    /// Whether the real-time thread serves it to an attachment.
    pub fn is_packed(self) -> bool {
        matches!(self, Self::PackedProprio | Self::PackedServo)
    }
}

/// How long a reliable channel may be undeliverable before it is reported as degraded.
pub const STALE_AFTER_MS: u64 = 300;

#[derive(Clone, Debug)]
pub struct Channel {
    /// The same in every session.
    pub id: u16,
    pub name: String,
    pub kind: ChannelKind,
    /// Whose samples it carries. `awp.tf` is timed by the first arm and carries all. A sensor's has none.
    pub robot: usize,
    pub modality: &'static str,
    pub max_rate_hz: f64,
    /// How far apart its source takes samples.
    pub sample_period_ns: u64,
}

impl Channel {
    /// For a subscriber that names no rate.
    pub fn default_rate_hz(&self) -> f64 {
        self.max_rate_hz.min(100.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ActionKind {
    MoveToPose,
    MoveJoints,
    Stop,
    Servo,
    GripperMove,
    FollowChunk,
    Park,
    Impedance,
}

impl ActionKind {
    /// The first is the default.
    pub fn policies(self) -> &'static [Preempt] {
        match self {
            Self::Stop => &[Preempt::Replace],
            // It starts at rest, so it has no motion to merge with.
            Self::Impedance => &[Preempt::Replace, Preempt::Reject],
            Self::Servo | Self::FollowChunk => &[Preempt::Replace, Preempt::Blend, Preempt::Reject],
            Self::Park => &[Preempt::Queue, Preempt::Blend],
            Self::MoveToPose | Self::MoveJoints | Self::GripperMove => {
                &[Preempt::Replace, Preempt::Queue, Preempt::Reject, Preempt::Blend]
            }
        }
    }

    pub fn is_extended(self) -> bool {
        self != Self::Stop && !self.is_stream()
    }

    pub fn is_stream(self) -> bool {
        matches!(self, Self::Servo | Self::Impedance)
    }
}

#[derive(Clone, Debug)]
pub struct ActionType {
    pub name: String,
    pub kind: ActionKind,
    pub robot: usize,
    pub requires_approval: bool,
}

pub struct Catalog {
    pub settings: Settings,
    pub feeds: Vec<Feed>,
    pub channels: Vec<Channel>,
    pub action_types: Vec<ActionType>,
    pub manifest: Value,
}

impl Settings {
    /// The names of the action types, and of the observation channels.
    pub fn names(&self) -> [Vec<String>; 2] {
        let (channels, action_types) =
            (channels(&self.embodiments, &self.sensors), action_types(self));
        let observed = channels.into_iter().filter(|channel| !channel.kind.is_command());
        [
            action_types.into_iter().map(|kind| kind.name).collect(),
            observed.map(|channel| channel.name).collect(),
        ]
    }
}

/// Every channel, numbered in the order in which the manifest declares them.
pub fn channels(embodiments: &[Embodiment], sensors: &[Sensor]) -> Vec<Channel> {
    use ChannelKind as C;
    let (feeds, mut named) = (feeds(sensors), vec![("awp.tf".into(), C::Transforms, 0)]);
    for (robot, Embodiment { kind, prefix, .. }) in embodiments.iter().enumerate() {
        let its_own: &[_] = match kind {
            EmbodimentKind::Arm => &[
                ("proprio", C::Proprio),
                ("arm_state", C::ArmState),
                ("proprio_packed", C::PackedProprio),
                ("servo_arm", C::Servo),
                ("servo_arm_packed", C::PackedServo),
            ],
            EmbodimentKind::Gripper => &[("gripper_state", C::GripperState)],
        };
        named.extend(its_own.iter().map(|&(name, kind)| (format!("{prefix}{name}"), kind, robot)));
    }
    named.extend((0..).zip(&feeds).map(|(index, feed)| (feed.name.clone(), C::Sensor(index), 0)));
    named.sort_by_key(|(_, kind, _)| *kind);
    let channel = |(id, (name, kind, robot))| {
        let (modality, max_rate_hz) = match kind {
            C::Proprio => ("proprio/json", 1000.0),
            C::Transforms => ("proprio/json", 100.0),
            C::ArmState | C::GripperState => ("text/event+json", 10.0),
            C::PackedProprio => (packed::PROPRIO_MODALITY, 1000.0),
            C::Servo => ("servo/json", 1000.0),
            C::PackedServo => (packed::SERVO_MODALITY, 1000.0),
            C::Sensor(feed) => (feeds[feed].layout.modality(), sensors[feeds[feed].sensor].rate_hz),
        };
        let sample_period_ns = kind.feed().map_or(PERIOD_NS, |_| (1e9 / max_rate_hz) as u64);
        Channel { id, name, kind, robot, modality, max_rate_hz, sample_period_ns }
    };
    (1..).zip(named).map(channel).collect()
}

fn action_types(settings: &Settings) -> Vec<ActionType> {
    use ActionKind as A;
    let mut action_types = Vec::new();
    for (robot, Embodiment { kind, prefix, model, .. }) in settings.embodiments.iter().enumerate() {
        let its_own: &[_] = match kind {
            EmbodimentKind::Arm => &[
                ("move_to_pose", A::MoveToPose),
                ("move_joints", A::MoveJoints),
                ("stop", A::Stop),
                ("servo", A::Servo),
                ("follow_chunk", A::FollowChunk),
                ("park", A::Park),
                ("impedance", A::Impedance),
            ],
            EmbodimentKind::Gripper => &[("gripper_move", A::GripperMove)],
        };
        let offered = its_own
            .iter()
            .filter(|(_, kind)| *kind != A::Impedance || model.torque_limits.is_some())
            // AWP has command channels only in streaming.
            .filter(|(_, kind)| !kind.is_stream() || settings.lockstep.is_none());
        action_types.extend(offered.map(|&(name, kind)| {
            let requires_approval = settings.requires_approval.iter().any(|gated| gated == name);
            ActionType { name: format!("{prefix}{name}"), kind, robot, requires_approval }
        }));
    }
    action_types
}

impl Catalog {
    pub fn new(settings: Settings) -> Self {
        let mut catalog = Self {
            feeds: feeds(&settings.sensors),
            channels: channels(&settings.embodiments, &settings.sensors),
            action_types: action_types(&settings),
            settings,
            manifest: Value::Null,
        };
        if catalog.settings.lockstep.is_some() {
            // They come last, as lockstep has no sensors.
            catalog.channels.retain(|channel| !channel.kind.is_command());
        }
        catalog.manifest = crate::manifest::manifest(&catalog);
        catalog
    }

    pub fn embodiment(&self, robot: usize) -> &Embodiment {
        &self.settings.embodiments[robot]
    }

    pub fn model(&self, robot: usize) -> &Model {
        &self.embodiment(robot).model
    }

    pub fn sensor(&self, feed: usize) -> &Sensor {
        &self.settings.sensors[self.feeds[feed].sensor]
    }

    pub fn channel(&self, id: u16) -> Option<&Channel> {
        self.channels.get(usize::from(id).checked_sub(1)?)
    }

    pub fn channel_of(&self, robot: usize, kind: ChannelKind) -> Option<&Channel> {
        self.channels.iter().find(|channel| channel.robot == robot && channel.kind == kind)
    }

    pub fn arms(&self) -> impl Iterator<Item = (usize, &Embodiment)> {
        self.settings
            .embodiments
            .iter()
            .enumerate()
            .filter(|(_, arm)| arm.kind == EmbodimentKind::Arm)
    }

    pub fn belongs_to(&self, channel: &Channel, robot: usize) -> bool {
        let is_arm = self.embodiment(robot).kind == EmbodimentKind::Arm;
        match channel.kind {
            ChannelKind::Transforms => is_arm,
            ChannelKind::Sensor(feed) => self.sensor(feed).robot.map_or(is_arm, |own| own == robot),
            _ => channel.robot == robot,
        }
    }

    pub fn time_model(&self) -> TimeModel {
        self.settings.lockstep.map_or(TimeModel::Streaming, |_| TimeModel::Lockstep)
    }

    /// The first is the default.
    pub fn initial_states(&self) -> Vec<&str> {
        let named = self.settings.embodiments.iter().flat_map(|it| it.initial_states.keys());
        [HOME].into_iter().chain(named.map(String::as_str).collect::<BTreeSet<_>>()).collect()
    }

    pub fn is_simulated(&self) -> bool {
        self.settings.embodiments.iter().all(|embodiment| embodiment.simulated)
    }

    /// Time spent waiting for approval counts too, so a type that needs it gets that much more.
    pub fn max_duration_ms(&self, kind: &ActionType) -> Option<u64> {
        let approval_ms =
            if kind.requires_approval { self.settings.approval_timeout_ms } else { 0 };
        kind.kind.is_extended().then_some(self.settings.max_duration_ms + approval_ms)
    }

    /// Twice the robot's slowest stop, and time to settle.
    pub fn max_abort_ms(&self, robot: usize) -> u64 {
        const DAY_S: f64 = 86_400.0;
        let stops_s = self.model(robot).joints.iter().map(|joint| {
            joint.max_velocity / joint.max_acceleration
                + 2.0 * joint.max_acceleration / joint.max_jerk
        });
        (stops_s.fold(0.0, f64::max).min(DAY_S) * 2000.0) as u64 + 600
    }
}
