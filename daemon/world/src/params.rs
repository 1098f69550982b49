//! Reads actions' params and JSON setpoints.

use crate::catalog::{ActionKind, Embodiment};
use awpd_control::joints;
use awpd_control::model::Model;
use awpd_control::plan::Target;
use awpd_proto::messages::Pose;
use awpd_proto::packed::{MAX_MAGNITUDE, Refusal, Setpoint, SetpointKind};
use awpd_proto::rpc::{Code, Error};
use awpd_shm_layout::records::{Finding, Verdict};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// What an action asks of its robot.
#[derive(Clone, Debug)]
pub enum Intent {
    Move { target: Target, max_velocity_mps: Option<f64> },
    Servo { sync: bool },
    Stop,
}

/// Unknown params are refused, as the schemas say: a misspelt speed limit must not go unnoticed.
pub fn intent(embodiment: &Embodiment, kind: ActionKind, params: &Value) -> Result<Intent, Error> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct MoveToPose {
        pose: Pose,
        max_velocity_mps: Option<f64>,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct MoveJoints {
        #[serde(default)]
        q_rad: Vec<f64>,
        #[serde(default)]
        q_m: Vec<f64>,
        max_velocity_mps: Option<f64>,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct GripperMove {
        width_m: f64,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Servo {
        #[serde(default)]
        sync: bool,
    }
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Stop {}

    let model = &embodiment.model;
    let (target, max_velocity_mps) = match kind {
        ActionKind::Stop => return read::<Stop>(params).map(|_| Intent::Stop),
        ActionKind::Servo => return read(params).map(|Servo { sync }| Intent::Servo { sync }),
        ActionKind::MoveToPose => {
            let MoveToPose { pose, max_velocity_mps } = read(params)?;
            if !is_base_frame(embodiment, &pose.frame) {
                return Err(invalid(format!(
                    "pose.frame is {:?}; use \"{}base\"",
                    pose.frame, embodiment.prefix
                )));
            }
            check_magnitude(&pose.p_m)?;
            let target = Target::pose(pose.p_m, pose.q);
            (
                target
                    .ok_or_else(|| invalid("pose.q must be a unit quaternion, as [x, y, z, w]"))?,
                max_velocity_mps,
            )
        }
        ActionKind::MoveJoints => {
            let MoveJoints { q_rad, q_m, max_velocity_mps } = read(params)?;
            let q = merge(model, &q_rad, &q_m).map_err(|(_, Finding { index, seen, limit })| {
                invalid(format!(
                    "{} has {seen} values; give {limit}, root to tip",
                    ["q_rad", "q_m"][index as usize]
                ))
            })?;
            check_magnitude(&q)?;
            (Target::Joints(joints(&q)), max_velocity_mps)
        }
        ActionKind::GripperMove => {
            let (GripperMove { width_m }, jaw) = (read(params)?, &model.joints[0]);
            if !(jaw.min..=jaw.max).contains(&width_m) {
                return Err(invalid(format!(
                    "width_m is {width_m}; give {} to {}",
                    jaw.min, jaw.max
                )));
            }
            (Target::Joints(joints(&[width_m])), None)
        }
    };
    if max_velocity_mps.is_some_and(|speed_mps| speed_mps <= 0.0) {
        return Err(invalid("max_velocity_mps must be above 0"));
    }
    Ok(Intent::Move { target, max_velocity_mps })
}

fn invalid(detail: impl ToString) -> Error {
    Code::ParamsInvalid.because(detail)
}

fn read<T: DeserializeOwned>(params: &Value) -> Result<T, Error> {
    T::deserialize(params).map_err(invalid)
}

fn check_magnitude(values: &[f64]) -> Result<(), Error> {
    match values.iter().find(|value| value.abs() > MAX_MAGNITUDE) {
        Some(value) => Err(invalid(format!("{value:e} is no position; use metres and radians"))),
        None => Ok(()),
    }
}

/// The first arm's base is also the world's origin.
fn is_base_frame(embodiment: &Embodiment, frame: &str) -> bool {
    frame.strip_prefix(&embodiment.prefix) == Some("base")
        || embodiment.prefix.is_empty() && frame == "world"
}

/// Interleaves the values of turning and sliding joints, root to tip.
fn merge(model: &Model, turning: &[f64], sliding: &[f64]) -> Result<Vec<f64>, Refusal> {
    let mut sources = [turning.iter(), sliding.iter()];
    for (index, source) in sources.iter().enumerate() {
        let needed =
            model.joints.iter().filter(|joint| usize::from(joint.sliding) == index).count();
        if source.len() != needed {
            return Err((
                Verdict::WrongLength,
                Finding::new(index, source.len() as f64, needed as f64),
            ));
        }
    }
    Ok(model
        .joints
        .iter()
        .filter_map(|joint| sources[usize::from(joint.sliding)].next().copied())
        .collect())
}

/// Reads a `servo/json` payload.
pub fn setpoint(embodiment: &Embodiment, payload: &[u8]) -> Result<Setpoint, Refusal> {
    #[derive(Deserialize)]
    struct Fields {
        q_rad: Option<Vec<f64>>,
        q_m: Option<Vec<f64>>,
        dq_radps: Option<Vec<f64>>,
        dq_mps: Option<Vec<f64>>,
        v_mps: Option<Vec<f64>>,
        w_radps: Option<Vec<f64>>,
        pose: Option<Pose>,
    }
    let malformed = (Verdict::Malformed, Finding::default());
    let Fields { q_rad, q_m, dq_radps, dq_mps, v_mps, w_radps, pose } =
        serde_json::from_slice(payload).map_err(|_| malformed)?;
    let model = &embodiment.model;
    let per_joint = |turning: Option<Vec<f64>>, sliding: Option<Vec<f64>>| {
        (turning.is_some() || sliding.is_some())
            .then(|| merge(model, &turning.unwrap_or_default(), &sliding.unwrap_or_default()))
    };
    let (kind, values) =
        match (per_joint(q_rad, q_m), per_joint(dq_radps, dq_mps), v_mps, w_radps, pose) {
            (Some(q), None, None, None, None) => (SetpointKind::Position, q?),
            (None, Some(dq), None, None, None) => (SetpointKind::Velocity, dq?),
            (None, None, Some(linear), angular, None) => {
                let parts = [linear, angular.unwrap_or(vec![0.0; 3])];
                if let Some(part) = parts.iter().find(|part| part.len() != 3) {
                    return Err((Verdict::WrongLength, Finding::new(0, part.len() as f64, 3.0)));
                }
                (SetpointKind::Twist, parts.concat())
            }
            (None, None, None, None, Some(pose)) if is_base_frame(embodiment, &pose.frame) => {
                (SetpointKind::Pose, [&pose.p_m[..], &pose.q].concat())
            }
            _ => return Err(malformed),
        };
    Setpoint::new(kind, &values, model.joints.len())
}
