//! Reads actions' params and JSON setpoints.

use crate::catalog::ActionKind;
use crate::settings::Embodiment;
use awpd_control::chain::quaternion;
use awpd_control::chunk::Points;
use awpd_control::model::Model;
use awpd_control::path::MAX_KNOTS;
use awpd_control::plan::Target;
use awpd_control::{Joints, joints};
use awpd_proto::messages::Pose;
use awpd_proto::packed::{MAX_MAGNITUDE, Refusal, Setpoint, SetpointKind};
use awpd_proto::rpc::{Code, Error};
use awpd_shm_layout::records::{Finding, Verdict};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub const CHUNK_DT_MS: std::ops::RangeInclusive<f64> = 1.0..=1000.0;

/// What an action asks of its robot.
#[derive(Clone, Debug)]
pub enum Intent {
    Move {
        target: Target,
        max_velocity_mps: Option<f64>,
        max_joint_speed: f64,
    },
    Park,
    /// The start is on the session clock.
    Chunk {
        points: Points,
        start_ts_mono_ns: Option<u64>,
    },
    Stream {
        sync: bool,
        impedance: bool,
    },
    Stop,
}

// Unknown params are refused, as the schemas say: a misspelt speed limit must not go unnoticed.

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MoveToPose {
    pose: Pose,
    max_velocity_mps: Option<f64>,
    max_orientation_error_rad: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MoveJoints {
    #[serde(default)]
    q_rad: Vec<f64>,
    #[serde(default)]
    q_m: Vec<f64>,
    max_velocity_mps: Option<f64>,
    max_velocity_radps: Option<f64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FollowChunk {
    #[serde(default)]
    q_rad: Vec<Vec<f64>>,
    #[serde(default)]
    q_m: Vec<Vec<f64>>,
    dt_ms: f64,
    gripper: Option<Vec<f64>>,
    start_ts_mono_ns: Option<u64>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GripperMove {
    width_m: f64,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Stream {
    #[serde(default)]
    sync: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Nothing {}

pub fn intent(embodiment: &Embodiment, kind: ActionKind, params: &Value) -> Result<Intent, Error> {
    let model = &embodiment.model;
    let mut max_joint_speed = f64::INFINITY;
    let (target, max_velocity_mps) = match kind {
        ActionKind::Stop => return read::<Nothing>(params).map(|_| Intent::Stop),
        ActionKind::Park => return read::<Nothing>(params).map(|_| Intent::Park),
        ActionKind::FollowChunk => return chunk(model, read(params)?),
        ActionKind::Servo | ActionKind::Impedance => {
            return read(params).map(|Stream { sync }| Intent::Stream {
                sync,
                impedance: kind == ActionKind::Impedance,
            });
        }
        ActionKind::MoveToPose => {
            let MoveToPose { pose, max_velocity_mps, max_orientation_error_rad } = read(params)?;
            check_magnitude(&pose.p_m).map_err(invalid)?;
            let pose = in_base_frame(embodiment, &pose).ok_or_else(|| {
                invalid(format!(
                    "pose needs the frame \"{}base\" or \"world\", \
                     and in q a unit quaternion as [x, y, z, w]",
                    embodiment.prefix
                ))
            })?;
            (
                Target::Pose {
                    pose,
                    max_turn_error_rad: max_orientation_error_rad
                        .unwrap_or(Target::DEFAULT_TURN_ERROR_RAD),
                },
                max_velocity_mps,
            )
        }
        ActionKind::MoveJoints => {
            let MoveJoints { q_rad, q_m, max_velocity_mps, max_velocity_radps } = read(params)?;
            max_joint_speed = max_velocity_radps.unwrap_or(max_joint_speed);
            (Target::Joints(positions(model, &q_rad, &q_m).map_err(invalid)?), max_velocity_mps)
        }
        ActionKind::GripperMove => {
            let GripperMove { width_m } = read(params)?;
            let open_m = model.jaw.map_or(0.0, |jaw| jaw.width_m);
            let jaw = model.jaw.filter(|_| (0.0..=open_m).contains(&width_m));
            let jaw =
                jaw.ok_or_else(|| invalid(format!("width_m is {width_m}; give 0 to {open_m}")))?;
            let target = joints(&[jaw.position(width_m / open_m)]);
            (Target::Joints(model.within_range(&model.park, &target, 0.0)), None)
        }
    };
    if max_velocity_mps.is_some_and(|speed_mps| speed_mps <= 0.0) || max_joint_speed <= 0.0 {
        return Err(invalid("max_velocity_mps and max_velocity_radps must be above 0"));
    }
    Ok(Intent::Move { target, max_velocity_mps, max_joint_speed })
}

fn chunk(
    model: &Model,
    FollowChunk { q_rad, q_m, dt_ms, gripper, start_ts_mono_ns }: FollowChunk,
) -> Result<Intent, Error> {
    let count = q_rad.len().max(q_m.len());
    if !(1..=MAX_KNOTS).contains(&count) {
        return Err(invalid(format!("the chunk has {count} points; give 1 to {MAX_KNOTS}")));
    }
    if !CHUNK_DT_MS.contains(&dt_ms) {
        return Err(invalid(format!(
            "dt_ms is {dt_ms}; give {} to {}",
            CHUNK_DT_MS.start(),
            CHUNK_DT_MS.end()
        )));
    }
    if let Some(grips) = gripper.as_ref().filter(|grips| grips.len() != count) {
        return Err(invalid(format!(
            "gripper has {} values; give one for each of the {count} points",
            grips.len()
        )));
    }
    let grips = gripper.unwrap_or_default();
    check_magnitude(&grips).map_err(invalid)?;
    let q = (0..count).map(|index| {
        let [turning, sliding] =
            [&q_rad, &q_m].map(|points| points.get(index).map_or(&[][..], Vec::as_slice));
        positions(model, turning, sliding).map_err(|why| invalid(format!("point {index}: {why}")))
    });
    Ok(Intent::Chunk {
        points: Points { q: q.collect::<Result<_, _>>()?, grips, dt_s: dt_ms / 1000.0 },
        start_ts_mono_ns,
    })
}

fn invalid(detail: impl ToString) -> Error {
    Code::ParamsInvalid.because(detail)
}

fn read<T: DeserializeOwned>(params: &Value) -> Result<T, Error> {
    T::deserialize(params).map_err(invalid)
}

fn check_magnitude(values: &[f64]) -> Result<(), String> {
    match values.iter().find(|value| value.abs() > MAX_MAGNITUDE) {
        Some(value) => Err(format!("{value:e} is no position; use metres and radians")),
        None => Ok(()),
    }
}

fn positions(model: &Model, q_rad: &[f64], q_m: &[f64]) -> Result<Joints, String> {
    let q = merge(model, q_rad, q_m).map_err(|(_, Finding { index, seen, limit })| {
        format!("{} has {seen} values; give {limit}, root to tip", ["q_rad", "q_m"][index as usize])
    })?;
    check_magnitude(&q).map(|()| joints(&q))
}

fn in_base_frame(
    embodiment: &Embodiment,
    Pose { frame, p_m, q }: &Pose,
) -> Option<awpd_control::chain::Pose> {
    let pose = awpd_control::pose(*p_m, *q)?;
    match frame.as_str() {
        "world" => Some(embodiment.mount.inverse() * pose),
        frame => (frame.strip_prefix(&embodiment.prefix) == Some("base")).then_some(pose),
    }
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

#[derive(Deserialize)]
struct JsonSetpoint {
    q_rad: Option<Vec<f64>>,
    q_m: Option<Vec<f64>>,
    dq_radps: Option<Vec<f64>>,
    dq_mps: Option<Vec<f64>>,
    v_mps: Option<Vec<f64>>,
    w_radps: Option<Vec<f64>>,
    pose: Option<Pose>,
    stiffness_nmprad: Option<Vec<f64>>,
    damping_nmsprad: Option<Vec<f64>>,
    torque_nm: Option<Vec<f64>>,
    gripper: Option<f64>,
}

/// Reads a `servo/json` payload.
pub fn setpoint(embodiment: &Embodiment, payload: &[u8]) -> Result<Setpoint, Refusal> {
    let (model, malformed) = (&embodiment.model, (Verdict::Malformed, Finding::default()));
    let given: JsonSetpoint = serde_json::from_slice(payload).map_err(|_| malformed)?;
    let per_joint = |turning: Option<Vec<f64>>, sliding: Option<Vec<f64>>| {
        (turning.is_some() || sliding.is_some())
            .then(|| merge(model, &turning.unwrap_or_default(), &sliding.unwrap_or_default()))
    };
    let rows = |rows: &[Vec<f64>], width: usize| match rows.iter().find(|row| row.len() != width) {
        Some(row) => Err((Verdict::WrongLength, Finding::new(0, row.len() as f64, width as f64))),
        None => Ok(rows.concat()),
    };
    let (q, dq, count) = (
        per_joint(given.q_rad, given.q_m),
        per_joint(given.dq_radps, given.dq_mps),
        model.joints.len(),
    );
    let gains = match (given.stiffness_nmprad, given.damping_nmsprad, given.torque_nm) {
        (Some(stiffness), Some(damping), torque) => {
            Some([stiffness, damping, torque.unwrap_or(vec![0.0; count])])
        }
        (None, None, None) => None,
        _ => return Err(malformed),
    };
    let (kind, values) = match (q, dq, given.v_mps, given.w_radps, given.pose, gains) {
        (Some(q), None, None, None, None, None) => (SetpointKind::Position, q?),
        (Some(q), None, None, None, None, Some(gains)) => {
            (SetpointKind::Impedance, [q?, rows(&gains, count)?].concat())
        }
        (None, Some(dq), None, None, None, None) => (SetpointKind::Velocity, dq?),
        (None, None, Some(linear), angular, None, None) => {
            (SetpointKind::Twist, rows(&[linear, angular.unwrap_or(vec![0.0; 3])], 3)?)
        }
        (None, None, None, None, Some(pose), None) => {
            let pose = in_base_frame(embodiment, &pose).ok_or(malformed)?;
            (SetpointKind::Pose, [pose.translation.vector.as_slice(), &quaternion(&pose)].concat())
        }
        _ => return Err(malformed),
    };
    Setpoint::new(kind, &values, given.gripper, count)
}
