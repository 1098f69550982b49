//! The arm and gripper that awpd serves when no robot is configured.

use crate::envelope::Envelope;
use crate::model::{Jaw, Model};
use crate::urdf::Urdf;

pub const ARM_URDF: &str = include_str!("../robots/arm.urdf");
/// Puts the tip at (0, 0, 0.4) with the identity orientation, elbow up.
pub const ARM_HOME_RAD: [f64; 7] =
    [0.0, -1.0514304810229236, 0.0, 2.0270498337118887, -0.9756193526889652, 0.0, 0.0];
/// The same, at (0, 0, 0.25).
pub const ARM_PARK_RAD: [f64; 7] =
    [0.0, -0.893391935491958, 0.0, 2.0260181534874517, -1.1326262179954938, 0.0, 0.0];
pub const ARM_BOX_M: [[f64; 3]; 2] = [[-0.5, -0.5, 0.0], [0.5, 0.5, 0.8]];
pub const ARM_ACCELERATION_RADPS2: f64 = 5.0;
pub const ARM_JERK_RADPS3: f64 = 50.0;

const GRIPPER_URDF: &str = include_str!("../robots/gripper.urdf");
const GRIPPER_OPEN_M: f64 = 0.08;

/// The built-in arm with its default limits.
pub fn arm() -> Model {
    let envelope = Envelope::new(ARM_BOX_M, Envelope::DEFAULT_VELOCITY_MPS);
    let arm = build(ARM_URDF, ARM_ACCELERATION_RADPS2, ARM_JERK_RADPS3, Some(envelope));
    Model { home: crate::joints(&ARM_HOME_RAD), park: crate::joints(&ARM_PARK_RAD), ..arm }
}

pub fn gripper() -> Model {
    build(GRIPPER_URDF, 1.0, 40.0, None).into_gripper(Jaw {
        closed: 0.0,
        open: GRIPPER_OPEN_M,
        width_m: GRIPPER_OPEN_M,
    })
}

fn build(text: &str, acceleration: f64, jerk: f64, envelope: Option<Envelope>) -> Model {
    let mut description = Urdf::parse(text)
        .and_then(|urdf| urdf.arm(None, None, &[]))
        .expect("the built-in URDFs are valid");
    for joint in &mut description.joints {
        (joint.max_acceleration, joint.max_jerk) = (acceleration, jerk);
    }
    Model::new(description, envelope).expect("the built-in limits are valid")
}
