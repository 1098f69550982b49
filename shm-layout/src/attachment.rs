//! The mappings that join one session to the real-time thread, and two more to the gateway.
//! `docs/shm-binding.md` is their public definition, and the assertions below hold them to it.

use crate::shelf::{Holds, Shelf};
use crate::slot::Slot;
use crate::{Line, MAX_ROBOTS, MAX_SENSOR_CHANNELS, region};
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

/// The JSON channels and the places of the sensors' frames, written by the gateway.
#[repr(C)]
pub struct GatewayObservations {
    magic: Line,
    pub proprio: [JsonSlot; MAX_ROBOTS],
    pub transforms: TransformsSlot,
    pub shelves: [Shelf; MAX_SENSOR_CHANNELS],
}

/// JSON setpoints and what the agent has read, for the gateway.
#[repr(C)]
pub struct GatewayCommands {
    magic: Line,
    /// For each of the observations' slots, the `seq` of a frame that the agent has read.
    pub read_seqs: [Line; MAX_ROBOTS + 1],
    pub setpoints: [JsonSlot; MAX_ROBOTS],
    pub holds: [Holds; MAX_SENSOR_CHANNELS],
}

region!(Observations, b"AWPDOBS1");
region!(Commands, b"AWPDCMD1");
region!(GatewayObservations, b"AWPDGOB1");
region!(GatewayCommands, b"AWPDGCM1");

const _: () = {
    assert!(
        offset_of!(GatewayObservations, transforms) == 65_600
            && offset_of!(GatewayObservations, shelves) == 196_672
            && size_of::<GatewayObservations>() == 198_720
    );
    assert!(
        offset_of!(GatewayCommands, setpoints) == 640
            && offset_of!(GatewayCommands, holds) == 66_176
    );
    assert!(size_of::<GatewayCommands>() == 68_224);
    assert!(size_of::<Line>() == 64);
    assert!(offset_of!(Observations, robots) == 64 && size_of::<Observations>() == 8256);
    assert!(offset_of!(ObservationLane, frame) == 64 && size_of::<ObservationLane>() == 1024);
    assert!(offset_of!(Commands, robots) == 64 && size_of::<Commands>() == 8768);
    assert!(offset_of!(CommandLane, read_seq) == 64);
    assert!(offset_of!(CommandLane, frame) == 128 && size_of::<CommandLane>() == 1088);
};
