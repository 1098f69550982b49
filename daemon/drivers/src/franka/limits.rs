//! The robot's own limits, in the form that the limiter keeps.

use super::JOINTS;
use awpd_control::model::{Joint, Model};
use franka::rate_limiting::{self as fr3, fer};
use franka::{FciVersion, Robot};

/// The limiter may use this share of the robot's rates. The rest is for making up for lost packets.
const SHARE: f64 = 0.8;
const STEP_RAD: f64 = 0.001;
/// The ends are found to hold for this many speeds, up to the joint's greatest.
const SPEEDS: u32 = 20;

pub struct Limits {
    range: ([f64; JOINTS], [f64; JOINTS]),
    pub acceleration: [f64; JOINTS],
    pub jerk: [f64; JOINTS],
}

impl Limits {
    pub fn of(robot: &Robot) -> Self {
        match robot.fci_version() {
            FciVersion::V5 => Self {
                range: fer::JOINT_POSITION_LIMITS,
                acceleration: fer::MAX_JOINT_ACCELERATION,
                jerk: fer::MAX_JOINT_JERK,
            },
            FciVersion::V10 => Self {
                range: fr3::JOINT_POSITION_LIMITS,
                acceleration: fr3::MAX_JOINT_ACCELERATION,
                jerk: fr3::MAX_JOINT_JERK,
            },
        }
    }

    /// An FR3 allows less speed near a joint's ends. So each end is drawn in, until braking for it
    /// as hard as the limiter may stays under that.
    pub fn for_model(&self, robot: &Robot, model: &Model) -> Vec<Joint> {
        let limited = |(index, joint): (usize, &Joint)| {
            let (min, max) = (self.range.0[index], self.range.1[index]);
            let allowed = |q: f64, sign: f64| match sign > 0.0 {
                true => SHARE * robot.upper_joint_velocity_limits(&[q; JOINTS])[index],
                false => -SHARE * robot.lower_joint_velocity_limits(&[q; JOINTS])[index],
            };
            let max_velocity = joint.max_velocity.min(allowed(min.midpoint(max), 1.0));
            let max_acceleration = joint.max_acceleration.min(SHARE * self.acceleration[index]);
            let drawn_in = |end: f64, sign: f64| {
                let holds = |end: &f64| {
                    let mut speeds =
                        (1..=SPEEDS).map(|step| max_velocity * f64::from(step) / f64::from(SPEEDS));
                    speeds.all(|speed| {
                        allowed(end - sign * speed * speed / (2.0 * max_acceleration), sign)
                            >= speed - 1e-9
                    })
                };
                let mut ends = (1..((max - min) / 2.0 / STEP_RAD) as u32)
                    .map(|steps| end - sign * f64::from(steps) * STEP_RAD);
                ends.find(holds).unwrap_or(min.midpoint(max) + sign * STEP_RAD)
            };
            Joint {
                min: drawn_in(min, -1.0),
                max: drawn_in(max, 1.0),
                max_velocity,
                max_acceleration,
                max_jerk: SHARE * self.jerk[index],
                ..joint.clone()
            }
        };
        model.joints.iter().enumerate().map(limited).collect()
    }
}
