//! What needs no running daemon: replaying and exporting recordings, and the scripted scenarios.

pub mod export;
mod recording;
pub mod replay;
mod rig;
pub mod scenarios;

pub use recording::{HASH_ONLY, Recording};
pub use rig::{Rig, rules};
