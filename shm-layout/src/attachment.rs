//! The mappings that join one session to the real-time thread, and two more to the gateway.
//! `docs/shm-binding.md` is their public definition, and the assertions below hold them to it.

use crate::slot::Slot;
use crate::{Line, MAX_ROBOTS, region};
use core::mem::offset_of;

/// Holds one AWP binary frame.
pub type FrameSlot = Slot<118>;

#[repr(C)]
pub struct ObservationLane {
    /// When the next observation is expected, on the session clock.
    pub next_due_ns: Line,
    pub frame: FrameSlot,
}

/// Written by the daemon; the agent can only map it read-only.
#[repr(C)]
pub struct Observations {
    magic: Line,
    pub robots: [ObservationLane; MAX_ROBOTS],
}

#[repr(C)]
pub struct CommandLane {
    /// The agent's stop word: any change stops the robot.
    pub stops: Line,
    /// `seq` of an observation that the agent has read lately.
    pub read_seq: Line,
    pub frame: FrameSlot,
}

/// Written by the agent, and trusted by nobody.
#[repr(C)]
pub struct Commands {
    magic: Line,
    pub robots: [CommandLane; MAX_ROBOTS],
}

pub type JsonSlot = Slot<1022>;
pub type TransformsSlot = Slot<16382>;

/// The JSON channels, written by the gateway.
#[repr(C)]
pub struct JsonObservations {
    magic: Line,
    pub proprio: [JsonSlot; MAX_ROBOTS],
    pub transforms: TransformsSlot,
}

/// JSON setpoints, read by the gateway.
#[repr(C)]
pub struct JsonCommands {
    magic: Line,
    /// For each of the observations' slots, the `seq` of a frame that the agent has read.
    pub read_seqs: [Line; MAX_ROBOTS + 1],
    pub setpoints: [JsonSlot; MAX_ROBOTS],
}

region!(Observations, b"AWPDOBS1");
region!(Commands, b"AWPDCMD1");
region!(JsonObservations, b"AWPDJOB1");
region!(JsonCommands, b"AWPDJCM1");

const _: () = {
    assert!(
        offset_of!(JsonObservations, transforms) == 65_600
            && size_of::<JsonObservations>() == 196_672
    );
    assert!(offset_of!(JsonCommands, setpoints) == 640 && size_of::<JsonCommands>() == 66_176);
    assert!(size_of::<Line>() == 64);
    assert!(offset_of!(Observations, robots) == 64 && size_of::<Observations>() == 8256);
    assert!(offset_of!(ObservationLane, frame) == 64 && size_of::<ObservationLane>() == 1024);
    assert!(offset_of!(Commands, robots) == 64 && size_of::<Commands>() == 8768);
    assert!(offset_of!(CommandLane, read_seq) == 64);
    assert!(offset_of!(CommandLane, frame) == 128 && size_of::<CommandLane>() == 1088);
};
