//! The Agent World Protocol (0.1-draft.12) as data, and awpd's additions to it. No I/O.

pub mod attach;
pub mod disturbance;
pub mod frame;
pub mod lifecycle;
pub mod messages;
pub mod packed;
pub mod rpc;
pub mod sensor;
pub mod webtransport;

/// WebSocket's close codes.
pub mod close {
    pub const NORMAL: u16 = 1000;
    pub const GOING_AWAY: u16 = 1001;
    pub const PROTOCOL_ERROR: u16 = 1002;
    pub const POLICY_VIOLATION: u16 = 1008;
    pub const TOO_BIG: u16 = 1009;
}

pub const NS_PER_MS: u64 = 1_000_000;
pub const PROTOCOL_VERSION: &str = "0.1";
pub const SUBPROTOCOL: &str = "awp";
/// The largest integer that AWP allows anywhere: 2^53 − 1.
pub const MAX_INTEGER: u64 = (1 << 53) - 1;
/// The largest WebSocket message that awpd takes.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
