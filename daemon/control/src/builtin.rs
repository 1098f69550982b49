//! The arm and gripper that awpd serves when no robot is configured.

use crate::model::{Envelope, Model};
use crate::urdf;

pub const ARM_URDF: &str = include_str!("../robots/arm.urdf");
/// Puts the tip at (0, 0, 0.4) with the identity orientation, elbow up.
pub const ARM_HOME_RAD: [f64; 7] =
    [0.0, -1.0514304810229236, 0.0, 2.0270498337118887, -0.9756193526889652, 0.0, 0.0];
pub const ARM_BOX_M: [[f64; 3]; 2] = [[-0.5, -0.5, 0.0], [0.5, 0.5, 0.8]];
pub const ARM_ACCELERATION_RADPS2: f64 = 5.0;
pub const ARM_JERK_RADPS3: f64 = 50.0;

const GRIPPER_URDF: &str = include_str!("../robots/gripper.urdf");
const GRIPPER_OPEN_M: f64 = 0.08;

/// The built-in arm with its default limits.
pub fn arm() -> Model {
    let envelope = Envelope::new(ARM_BOX_M, Envelope::DEFAULT_VELOCITY_MPS);
    build(ARM_URDF, ARM_ACCELERATION_RADPS2, ARM_JERK_RADPS3, Some(envelope), &ARM_HOME_RAD)
}

pub fn gripper() -> Model {
    let mut gripper = build(GRIPPER_URDF, 1.0, 40.0, None, &[GRIPPER_OPEN_M]);
    // Fingers that close on an object stop short of their command, and that is no fault.
    gripper.joints[0].max_tracking_error = GRIPPER_OPEN_M;
    gripper
}

fn build(
    text: &str,
    acceleration: f64,
    jerk: f64,
    envelope: Option<Envelope>,
    home: &[f64],
) -> Model {
    let mut description = urdf::read(text, None, None).expect("the built-in URDFs are valid");
    for joint in &mut description.joints {
        (joint.max_acceleration, joint.max_jerk) = (acceleration, jerk);
    }
    Model::new(description, envelope, Some(home)).expect("the built-in limits are valid")
}
