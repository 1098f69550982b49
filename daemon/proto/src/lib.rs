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

pub const PROTOCOL_VERSION: &str = "0.1";
pub const SUBPROTOCOL: &str = "awp";
/// The largest integer that AWP allows anywhere: 2^53 − 1.
pub const MAX_INTEGER: u64 = (1 << 53) - 1;
/// The largest WebSocket message that awpd takes.
pub const MAX_MESSAGE_BYTES: usize = 1 << 20;
