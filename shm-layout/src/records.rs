//! The plain data that travels through the arena's slots and rings.
//!
//! Times are `CLOCK_MONOTONIC` nanoseconds. Joint values are radians, or metres for a sliding joint.

use crate::{MAX_JOINTS, MAX_ROBOTS};
use bytemuck::{CheckedBitPattern, NoUninit, Pod, Zeroable};

/// Why a robot was stopped. A cause that measures something comes with a [`Finding`].
#[repr(u32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit, CheckedBitPattern)]
pub enum StopCause {
    #[default]
    None,
    /// The gateway's stop word: a cancel, a deadline, a close or a `stop` action.
    Requested,
    /// The stop word in the agent's attachment.
    AgentWord,
    StreamWatchdog,
    SessionWatchdog,
    GatewayLost,
    EStop,
    Shutdown,
    OutsideBox,
    TipSpeed,
    JointRange,
    JointSpeed,
    TrackingError,
    Force,
    BadSample,
    DriverFault,
    DriverSilent,
    LoopStalled,
    JournalFull,
    PathBlocked,
    BadRequest,
}

/// A value beside the limit that it broke.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Finding {
    /// The joint, the Cartesian axis, or the driver's fault code.
    pub index: u64,
    pub seen: f64,
    pub limit: f64,
}

impl Finding {
    pub fn new(index: usize, seen: f64, limit: f64) -> Self {
        Self { index: index as u64, seen, limit }
    }
}

/// What became of a setpoint. Everything after `Limited` is a refusal, and feeds no watchdog.
#[repr(u32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit, CheckedBitPattern)]
pub enum Verdict {
    #[default]
    None = 0,
    Applied = 1,
    Limited = 2,
    NoStream = 3,
    Malformed = 4,
    WrongLength = 5,
    NotFinite = 6,
    OutOfOrder = 7,
    Stale = 8,
    FromFuture = 9,
    WrongKind = 10,
    NoGripper = 11,
    Jump = 12,
    JointRange = 13,
    JointSpeed = 14,
    OutsideBox = 15,
    TipSpeed = 16,
    GripperRange = 17,
    Stiffness = 18,
    Damping = 19,
    Torque = 20,
    Force = 21,
}

impl Verdict {
    pub fn is_refusal(self) -> bool {
        self as u32 > Self::Limited as u32
    }

    /// Whether the envelope, and not the setpoint's form or age, caused this verdict.
    pub fn is_envelope(self) -> bool {
        self == Self::Limited || self as u32 >= Self::Jump as u32
    }
}

#[repr(u32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit, CheckedBitPattern)]
pub enum Phase {
    /// The driver has no usable state, so nothing is commanded.
    #[default]
    Offline = 0,
    Idle = 1,
    Moving = 2,
    Servo = 3,
    Stopping = 4,
}

/// The setpoints of the current or last stream.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, NoUninit, CheckedBitPattern)]
pub struct StreamTally {
    pub applied: u64,
    /// Limited, or refused by the envelope.
    pub clamped: u64,
    pub refused: u64,
    /// `seq` of the last setpoint that moved the robot.
    pub applied_seq: u64,
    /// `seq` of the setpoint that got `verdict`.
    pub judged_seq: u64,
    pub verdict: Verdict,
    pub last_refusal: Verdict,
    pub refusal_finding: Finding,
}

/// What the values of a setpoint are.
#[repr(u32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit, CheckedBitPattern)]
pub enum SetpointKind {
    #[default]
    /// One position per joint.
    Position = 1,
    /// One velocity per joint.
    Velocity = 2,
    /// The tip's linear and then angular velocity, in the base frame.
    Twist = 3,
    /// The tip's position and then its quaternion (x, y, z, w), in the base frame.
    Pose = 4,
    /// Per joint: the target positions, then the stiffnesses, the dampings and the torques.
    Impedance = 5,
}

/// What the running action asks for, before any limit: the newest well-formed setpoint, a chunk's
/// point for this moment, or a move's goal.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, NoUninit, CheckedBitPattern)]
pub struct Asked {
    /// Of an impedance setpoint, the targets.
    pub values: [f64; MAX_JOINTS],
    pub gripper: f64,
    pub kind: SetpointKind,
    pub has_values: bool,
    pub has_gripper: bool,
    _padding: [u8; 2],
}

impl Asked {
    /// An opening that was asked for earlier stands until another is.
    pub fn set(&mut self, kind: SetpointKind, values: [f64; MAX_JOINTS], gripper: Option<f64>) {
        (self.kind, self.values, self.has_values) = (kind, values, true);
        self.has_gripper |= gripper.is_some();
        self.gripper = gripper.unwrap_or(self.gripper);
    }
}

/// The last stop that interrupted motion or that nobody asked for.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, NoUninit, CheckedBitPattern)]
pub struct StopReport {
    pub began_ns: u64,
    pub finding: Finding,
    /// Cycles from the first braking command to the last.
    pub braking_cycles: u32,
    pub cause: StopCause,
    pub tip_speed_mps: f64,
    /// Measured, from where the stop began to where the tip settled.
    pub tip_travel_m: f64,
}

/// One robot at the end of one cycle.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, NoUninit, CheckedBitPattern)]
pub struct RobotState {
    /// When the driver took the sample; 0 before the first.
    pub sampled_ns: u64,
    /// Cycles since the start or the last reset.
    pub cycle: u64,
    /// The action that `progress` and `stream` belong to.
    pub action: u64,
    pub progress: f64,
    pub phase: Phase,
    pub estop: u32,
    pub q: [f64; MAX_JOINTS],
    pub dq: [f64; MAX_JOINTS],
    pub commanded_q: [f64; MAX_JOINTS],
    pub asked: Asked,
    /// Where a stop that began now would end.
    pub rest_q: [f64; MAX_JOINTS],
    pub tip_p_m: [f64; 3],
    pub tip_q_xyzw: [f64; 4],
    pub tip_v_mps: [f64; 3],
    /// NaN if the driver does not measure it.
    pub force_n: f64,
    /// The driver's fault code plus one, or 0.
    pub fault: u64,
    pub stream: StreamTally,
    pub last_stop: StopReport,
}

#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, NoUninit, CheckedBitPattern)]
pub enum FactKind {
    /// Braking began, and the epoch rose.
    Stopping,
    /// The robot has settled after a stop.
    Rested,
    /// A path reached its end.
    Arrived,
    /// A path did not start where the robot came to rest; it waits for one that does.
    NeedsPath,
    EStopReleased,
    ResetDone,
    ResetRefused,
}

/// Something that happened on the real-time side. Only the world turns facts into statuses.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, NoUninit, CheckedBitPattern)]
pub struct Fact {
    pub kind: FactKind,
    pub cause: StopCause,
    pub robot: u32,
    pub estop: u32,
    pub epoch: u64,
    /// The value of the gateway's stop word that has been obeyed.
    pub stops_seen: u64,
    pub action: u64,
    pub finding: Finding,
}

/// Precedes, in the journal, each frame that crossed an attachment.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, NoUninit, CheckedBitPattern)]
pub struct FrameNote {
    pub session: u64,
    /// When the frame was written or read, on the session clock.
    pub session_ns: u64,
    pub from_agent: u32,
    pub verdict: Verdict,
}

/// Precedes, in the journal, a piece of one robot's tape.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
pub struct TapeNote {
    pub session: u64,
    pub robot: u64,
    /// Counts the robot's pieces.
    pub serial: u64,
}

#[repr(u32)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, NoUninit, CheckedBitPattern)]
pub enum RequestKind {
    /// Follow the knots that come after the request: one `f64` per joint each.
    #[default]
    Path,
    Servo,
    Impedance,
    /// Play the knots that come after the request, evenly over `duration_ns` from `start_ns`.
    Chunk,
    /// A `Path` to the park pose, as the safe state.
    Park,
    /// Put a simulated robot at the one knot that comes after the request, or else at its home.
    Reset,
    /// Seed a simulated robot's randomness with `action`.
    Seed,
    /// In lockstep: finish the stop that is under way, with no advance.
    Settle,
    /// In lockstep: journal a snapshot of the robot.
    Save,
    /// In lockstep: take up the snapshot that comes after the request.
    Restore,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, NoUninit, CheckedBitPattern)]
pub struct Request {
    pub kind: RequestKind,
    pub robot: u32,
    /// The request is ignored if the robot has been stopped since this epoch.
    pub epoch: u64,
    pub action: u64,
    /// The zero of the clock on which setpoints are stamped.
    pub clock_origin_ns: u64,
    /// Limits on the first three derivatives of a path's progress, which runs from 0 to 1.
    pub progress_limits: [f64; 3],
    pub start_ns: u64,
    pub duration_ns: u64,
    pub flags: u64,
}

impl Request {
    /// A stream gets the reply window.
    pub const SYNC: u64 = 1;
    /// Merge with the motion under way.
    pub const BLEND: u64 = 2;
    /// A stream may set the gripper; each of a chunk's knots ends in an opening.
    pub const GRIPPER: u64 = 4;
}

/// What one attachment may do with one robot. A channel id of 0 means "nothing".
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct RobotGrant {
    pub observation_channel: u16,
    pub command_channel: u16,
    /// An observation every this many cycles.
    pub period_cycles: u32,
    /// Not 0 if observations show the arm's gripper.
    pub shows_gripper: u64,
    /// The lowest `seq` that observations may carry.
    pub first_seq: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct Grant {
    /// Names the attachment. Any other value here ends it.
    pub attachment: u64,
    pub session: u64,
    pub clock_origin_ns: u64,
    pub robots: [RobotGrant; MAX_ROBOTS],
}

/// The gateway's figures, for `awpd status`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
pub struct GatewayReport {
    pub refused_connections: u64,
    pub malformed_messages: u64,
    pub dropped_frames: u64,
    pub throttled_messages: u64,
    /// Free disk space above the audit log's floor.
    pub audit_room_bytes: u64,
    pub audit_growth_bytes_per_s: u64,
    pub audit_backlog_bytes: u64,
    /// Numbers the list of tokens that is in force.
    pub tokens_version: u64,
}

/// Splits a ring record into its fixed head and the bytes after it.
pub fn split<T: CheckedBitPattern>(record: &[u8]) -> Option<(T, &[u8])> {
    let (head, tail) = record.split_at_checked(size_of::<T>())?;
    Some((bytemuck::checked::try_pod_read_unaligned(head).ok()?, tail))
}

// A ring pads a head to whole words, so `split` needs heads that are whole words already.
const _: () = assert!(size_of::<Fact>() == 64);
const _: () = assert!(size_of::<FrameNote>() == 24);
const _: () = assert!(size_of::<Request>() == 80);
