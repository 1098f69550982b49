//! What `awpd disturb` does to a simulated robot.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Disturbance {
    /// Displaces a joint. The next sample shows it moving at `speed`.
    Push {
        joint: usize,
        by: f64,
        speed: f64,
    },
    /// Presses on the tip for a moment.
    Force {
        newtons: f64,
    },
    /// Holds a joint fast until `Clear`.
    Jam {
        joint: usize,
    },
    /// Has the robot stop itself until `Clear`.
    Fault {
        code: u32,
    },
    Clear,
}

impl Disturbance {
    /// The same, for a list of joints in which this robot's start at `first`.
    pub fn shifted(mut self, first: usize) -> Self {
        if let Self::Push { joint, .. } | Self::Jam { joint } = &mut self {
            *joint += first;
        }
        self
    }
}
