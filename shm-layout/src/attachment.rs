//! The two mappings that join one session to the real-time thread. `docs/shm-binding.md` is their
//! public definition, and the assertions below hold them to it.

use crate::slot::Slot;
use crate::{Line, MAX_ROBOTS, Region};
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

#[allow(unsafe_code)]
// SAFETY: every field is built from `#[repr(C)]` structs and arrays of atomics.
unsafe impl Region for Observations {
    const MAGIC: [u8; 8] = *b"AWPDOBS1";

    fn magic(&self) -> &Line {
        &self.magic
    }
}

#[allow(unsafe_code)]
// SAFETY: every field is built from `#[repr(C)]` structs and arrays of atomics.
unsafe impl Region for Commands {
    const MAGIC: [u8; 8] = *b"AWPDCMD1";

    fn magic(&self) -> &Line {
        &self.magic
    }
}

const _: () = {
    assert!(size_of::<Line>() == 64);
    assert!(offset_of!(Observations, robots) == 64 && size_of::<Observations>() == 8256);
    assert!(offset_of!(ObservationLane, frame) == 64 && size_of::<ObservationLane>() == 1024);
    assert!(offset_of!(Commands, robots) == 64 && size_of::<Commands>() == 8768);
    assert!(offset_of!(CommandLane, read_seq) == 64);
    assert!(offset_of!(CommandLane, frame) == 128 && size_of::<CommandLane>() == 1088);
};
