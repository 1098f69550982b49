//! What a policy can ask for, and its form on the wire.

use crate::manifest::Arm;
use crate::{Error, Observation, Verdict};
use awpd_proto::packed::{self, SetpointKind};
use awpd_shm_layout::MAX_JOINTS;
use serde_json::{Value, json};
use std::time::Duration;

/// When a setpoint takes effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// In the cycle after it is sent.
    NextCycle,
    /// In the cycle whose observation it answers, if it is sent within 150 µs. Otherwise in the next.
    SameCycle,
}

/// Joint values are in the order of [`joint_names`](crate::Robot::joint_names). The tip's are in the base frame.
#[derive(Clone, Copy, Debug)]
pub enum Setpoint<'v> {
    Position(&'v [f64]),
    Velocity(&'v [f64]),
    Twist {
        v_mps: [f64; 3],
        w_radps: [f64; 3],
    },
    Pose {
        p_m: [f64; 3],
        q_xyzw: [f64; 4],
    },
    /// The only kind that [`Action::Impedance`] takes.
    Impedance {
        q_rad: &'v [f64],
        stiffness_nmprad: &'v [f64],
        damping_nmsprad: &'v [f64],
        torque_nm: &'v [f64],
    },
}

/// Timed joint positions.
#[derive(Clone, Copy, Debug)]
pub struct Chunk<'v> {
    /// The observation that it was planned from. Its first point is for that moment. It may be
    /// another arm's of the same daemon: chunks with one basis run in step.
    pub basis: &'v Observation,
    /// Puts the first point off by so much.
    pub delay: Duration,
    /// One point after another.
    pub q: &'v [f64],
    pub dt: Duration,
    /// An opening for each point, from 0 (closed) to 1.
    pub gripper: Option<&'v [f64]>,
    /// Ease over from the motion under way, instead of catching up as fast as the limits allow.
    pub blend: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Action<'v> {
    MoveJoints {
        q: &'v [f64],
        /// Of the tip.
        max_velocity_mps: Option<f64>,
        /// Of every joint.
        max_velocity_radps: Option<f64>,
    },
    MoveToPose {
        p_m: [f64; 3],
        q_xyzw: [f64; 4],
        max_velocity_mps: Option<f64>,
    },
    FollowChunk(Chunk<'v>),
    Servo(Timing),
    /// Needs [`Options::impedance`](crate::Options::impedance).
    Impedance(Timing),
    Park,
}

impl Setpoint<'_> {
    #[inline]
    pub(crate) fn pack(self, arm: &Arm, gripper: Option<f64>) -> Result<packed::Setpoint, Error> {
        if gripper.is_some() {
            arm.bound_gripper()?;
        }
        let joints = arm.joints.len();
        let new = |kind, values: &[f64]| packed::Setpoint::new(kind, values, gripper, joints);
        let buffer = &mut [0.0; MAX_JOINTS];
        let packed = match self {
            Self::Position(q) => new(SetpointKind::Position, arm.order.for_wire(q, buffer)),
            Self::Velocity(dq) => new(SetpointKind::Velocity, arm.order.for_wire(dq, buffer)),
            Self::Twist { v_mps, w_radps } => {
                new(SetpointKind::Twist, [v_mps, w_radps].as_flattened())
            }
            Self::Pose { p_m: [x, y, z], q_xyzw: [i, j, k, w] } => {
                new(SetpointKind::Pose, &[x, y, z, i, j, k, w])
            }
            Self::Impedance { q_rad, stiffness_nmprad, damping_nmsprad, torque_nm } => {
                let (rows, mut values) =
                    ([q_rad, stiffness_nmprad, damping_nmsprad, torque_nm], [0.0; 4 * MAX_JOINTS]);
                match rows.iter().find(|row| row.len() != joints) {
                    Some(wrong) => new(SetpointKind::Position, wrong),
                    None => {
                        for (to, row) in values.chunks_exact_mut(joints).zip(rows) {
                            to.copy_from_slice(arm.order.for_wire(row, buffer));
                        }
                        new(SetpointKind::Impedance, &values[..4 * joints])
                    }
                }
            }
        };
        packed.map_err(|(verdict, finding)| {
            Error::Invalid(match verdict {
                Verdict::WrongLength => {
                    format!(
                        "{} values for {} joints; give one for each",
                        finding.seen, finding.limit
                    )
                }
                _ => format!(
                    "value {} is {:?}; give finite numbers within ±{:e}",
                    finding.index, finding.seen, finding.limit
                ),
            })
        })
    }
}

impl Action<'_> {
    /// A move at the arm's full speed.
    pub fn move_joints(q: &[f64]) -> Action<'_> {
        Action::MoveJoints { q, max_velocity_mps: None, max_velocity_radps: None }
    }

    /// The submission, short of its id and its basis. JSON has no NaN, so values are checked here.
    pub(crate) fn submission(self, arm: &Arm) -> Result<Value, Error> {
        let of = |q: &[f64], sliding: bool| -> Value {
            arm.joints
                .iter()
                .zip(arm.order.for_wire(q, &mut [0.0; MAX_JOINTS]))
                .filter(|(name, _)| arm.sliding_joints.contains(name) == sliding)
                .map(|(_, q)| *q)
                .collect()
        };
        let mut submission = json!({"embodiment_id": arm.embodiment});
        let (kind, params) = match self {
            Self::Servo(timing) => ("servo", json!({"sync": timing == Timing::SameCycle})),
            Self::Impedance(timing) => ("impedance", json!({"sync": timing == Timing::SameCycle})),
            Self::Park => ("park", json!({})),
            Self::MoveJoints { q, max_velocity_mps, max_velocity_radps } => {
                Setpoint::Position(q).pack(arm, None)?;
                let mut params = json!({"q_rad": of(q, false), "q_m": of(q, true)});
                set_speed(&mut params, "max_velocity_mps", max_velocity_mps)?;
                set_speed(&mut params, "max_velocity_radps", max_velocity_radps)?;
                ("move_joints", params)
            }
            Self::MoveToPose { p_m, q_xyzw, max_velocity_mps } => {
                Setpoint::Pose { p_m, q_xyzw }.pack(arm, None)?;
                let mut params = json!({"pose": {"frame": format!("{}base", arm.prefix), "p_m": p_m, "q": q_xyzw}});
                set_speed(&mut params, "max_velocity_mps", max_velocity_mps)?;
                ("move_to_pose", params)
            }
            Self::FollowChunk(Chunk { q, dt, gripper, blend, .. }) => {
                let points = q.chunks(arm.joints.len());
                for (index, point) in points.clone().enumerate() {
                    let checked = Setpoint::Position(point)
                        .pack(arm, gripper.and_then(|grips| grips.get(index).copied()));
                    checked.map_err(|why| Error::Invalid(format!("point {index}: {why}")))?;
                }
                let rows = |sliding| points.clone().map(|point| of(point, sliding)).collect();
                let mut params = json!({"dt_ms": dt.as_secs_f64() * 1000.0});
                params["q_rad"] = rows(false);
                if !arm.sliding_joints.is_empty() {
                    params["q_m"] = rows(true);
                }
                gripper.into_iter().for_each(|grips| params["gripper"] = grips.into());
                submission["preempt"] = if blend { "blend" } else { "replace" }.into();
                ("follow_chunk", params)
            }
        };
        (submission["type"], submission["params"]) =
            (format!("{}{kind}", arm.prefix).into(), params);
        Ok(submission)
    }
}

fn set_speed(params: &mut Value, key: &str, speed: Option<f64>) -> Result<(), Error> {
    match speed {
        Some(speed) if !speed.is_finite() => {
            return Err(Error::Invalid(format!("{key} is {speed}; give a finite speed")));
        }
        Some(speed) => params[key] = speed.into(),
        None => {}
    }
    Ok(())
}

/// As [`Action::submission`], for the gripper.
pub fn gripper_move(arm: &Arm, opening: f64) -> Result<Value, Error> {
    let gripper = arm.bound_gripper()?;
    if !(0.0..=1.0).contains(&opening) {
        return Err(Error::Invalid(format!(
            "the opening is {opening}; give 0 (closed) to 1 (open)"
        )));
    }
    let params = json!({"width_m": opening * gripper.open_width_m});
    Ok(json!({"embodiment_id": gripper.embodiment, "type": gripper.action_type, "params": params}))
}
