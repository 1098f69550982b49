//! The arena: the one mapping that joins the real-time thread and the gateway.

use crate::attachment::FrameSlot;
use crate::ring::Ring;
use crate::slot::Slot;
use crate::{Line, MAX_ATTACHMENTS, MAX_ROBOTS, region};
use core::mem::offset_of;
use core::sync::atomic::AtomicU32;

/// 8 MiB: about 17 s of one policy's frames at 1 kHz.
pub type Journal = Ring<{ 1 << 20 }>;
pub type Requests = Ring<{ 1 << 17 }>;

/// Tag of a journal record that is a [`Fact`](crate::records::Fact).
pub const TAG_FACT: u32 = 1;
/// Tag of a journal record that is a [`FrameNote`](crate::records::FrameNote) and its frame.
pub const TAG_FRAME: u32 = 2;
/// Tag of a [`Request`](crate::records::Request).
pub const TAG_REQUEST: u32 = 3;
/// Tag of a journal record that is a [`TapeNote`](crate::records::TapeNote) and its piece of tape.
pub const TAG_TAPE: u32 = 4;
/// Tags of the journal records that only lockstep has.
pub const TAG_SNAPSHOT: u32 = 5;
pub const TAG_DISTURBANCE: u32 = 6;
/// No record in either ring is longer.
pub const MAX_RECORD_BYTES: usize = 144 * 1024;

/// What the two processes share about one robot.
#[repr(C)]
pub struct Lane {
    /// The gateway's stop word: any change stops the robot.
    pub stops: Line,
    /// The session that has bound the robot, or 0.
    pub holder: Line,
    /// When the holder last spoke on the control channel.
    pub holder_heard_ns: Line,
    /// The newest setpoint that came through the gateway, as a packed frame.
    pub setpoint: FrameSlot,
    /// A [`RobotState`](crate::records::RobotState), written by the real-time thread.
    pub state: Slot<126>,
}

/// A futex word that one process changes to wake the other.
#[repr(C, align(64))]
pub struct Doorbell(pub AtomicU32);

/// How the gateway has the robots take a step, in lockstep.
#[repr(C)]
pub struct Stepper {
    /// The simulated time at which the step ends. A step that takes no time only obeys orders.
    pub until_ns: Line,
    /// Counts the steps that have been asked for, and those that are done.
    pub asked: Doorbell,
    pub done: Doorbell,
    /// Changes while there is an e-stop or a release that no step has obeyed.
    pub wanted: Line,
    /// Not 0 once no more steps are served.
    pub is_over: Line,
}

impl Stepper {
    /// Where simulated time starts. A time of 0 would mean "never".
    pub const START_NS: u64 = 1_000_000_000;
    pub const CYCLES_MAX: u64 = 1000;
}

#[repr(C)]
pub struct Arena {
    magic: Line,
    /// Changes every few milliseconds while the gateway is serving.
    pub heartbeat: Line,
    /// Any change engages the e-stop. Nothing in the arena can release it.
    pub estops: Line,
    /// The doorbell rings for every fact, and for every cycle from this time on.
    pub wake_at_ns: Line,
    pub doorbell: Doorbell,
    /// A [`GatewayReport`](crate::records::GatewayReport).
    pub report: Slot<14>,
    pub lanes: [Lane; MAX_ROBOTS],
    /// One [`Grant`](crate::records::Grant) for each place in the table of attachments.
    pub grants: [Slot<30>; MAX_ATTACHMENTS],
    pub requests: Requests,
    pub journal: Journal,
    pub stepper: Stepper,
}

region!(Arena, b"AWPDARN1");

const _: () = {
    assert!(size_of::<Lane>() == 2176);
    assert!(offset_of!(Arena, lanes) == 448);
    assert!(offset_of!(Arena, requests) % 64 == 0 && offset_of!(Arena, journal) % 64 == 0);
    assert!(size_of::<Arena>() == 9467904);
};
