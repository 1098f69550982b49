//! The robot model, the limiter, the monitors and the control cycle.
//!
//! Nothing here does I/O or reads a clock, and nothing that [`cycle::Cycle`] calls allocates.
//! No maths comes from the system's library, so that a run replays on any machine.
//! Joint values are radians, or metres for a sliding joint.

pub mod builtin;
pub mod chain;
pub mod chunk;
mod clearance;
mod compliance;
pub mod cycle;
pub mod envelope;
pub mod explain;
mod ik;
mod judge;
pub mod lanes;
pub mod limiter;
pub mod model;
pub mod monitor;
pub mod path;
pub mod plan;
pub mod posture;
mod steer;
mod stop;
pub mod stream;
pub mod tape;
mod trig;
mod upsample;
pub mod urdf;

pub use awpd_proto::NS_PER_MS;
pub use awpd_shm_layout::MAX_JOINTS;
pub use ik::pose;
pub use stop::Motion;

/// One value per joint, root to tip, padded with zeros.
pub type Joints = lanes::Lanes<MAX_JOINTS>;
pub type Vector3 = nalgebra::Vector3<f64>;

pub const PERIOD_NS: u64 = 1_000_000;
pub const PERIOD_S: f64 = 0.001;

/// Pads `values` with zeros.
pub fn joints(values: &[f64]) -> Joints {
    Joints::from_fn(|index, _| values.get(index).copied().unwrap_or(0.0))
}
