//! The handshake of the `shm` binding. `docs/shm-binding.md` is its public definition.

use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;
/// The limit on an agent's handshake message.
pub const MAX_MESSAGE_BYTES: usize = 4096;

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FromAgent {
    Attach {
        version: u32,
        session_token: String,
    },
    /// The agent has mapped the command regions, so the daemon may seal them.
    Mapped,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FromDaemon {
    /// Comes with five descriptors: the packed observations and commands, the gateway's two
    /// regions, and the sensors' frames.
    Regions {
        /// The daemon's `CLOCK_MONOTONIC` at the session clock's zero.
        clock_origin_ns: u64,
        /// The core that a client should keep off.
        realtime_cpu: Option<usize>,
    },
    Ready,
    Refused {
        reason: String,
    },
}
