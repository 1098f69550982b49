//! The payloads of the observation channels.

use crate::catalog::{Catalog, Channel, ChannelKind};
use crate::job::Robot;
use crate::manifest::moving_frames;
use crate::settings::Embodiment;
use awpd_control::chain::quaternion;
use awpd_control::model::Model;
use awpd_control::tape::Row;
use awpd_proto::packed;
use awpd_shm_layout::records::{Phase, RobotState};
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;

/// Room for the `proprio` of most arms.
const USUAL_BYTES: usize = 768;

/// With `shows_gripper`, an arm's `proprio` has its gripper's opening.
pub fn payload(
    catalog: &Catalog,
    robots: &[Robot],
    channel: &Channel,
    shows_gripper: bool,
) -> Vec<u8> {
    let gripper = catalog.embodiment(channel.robot).gripper.filter(|_| shows_gripper);
    let gripper = gripper.and_then(|index| catalog.model(index).opening(&robots[index].state));
    let (model, robot) = (catalog.model(channel.robot), &robots[channel.robot]);
    let (state, job) = (&robot.state, robot.running.as_ref().map(|running| &running.job));
    let action_id = job.map(|job| job.id.as_str());
    match channel.kind {
        ChannelKind::Proprio => to_json(&Proprio::new(model, state, gripper)),
        ChannelKind::ArmState => to_json(&ArmState {
            phase: match state.phase {
                Phase::Offline | Phase::Idle => "idle",
                Phase::Moving => "moving",
                Phase::Servo => "servo",
                Phase::Stopping => "stopping",
            },
            target_m: job.and_then(|job| job.end()).map(|end| model.chain().position(end).into()),
            action_id,
        }),
        ChannelKind::GripperState => to_json(&json!({
            "phase": if matches!(state.phase, Phase::Offline | Phase::Idle) { "idle" } else { "moving" },
            "width_m": model.jaw.map(|jaw| jaw.opening(state.q[0]) * jaw.width_m),
            "followers": followers(model, state),
            "action_id": action_id,
        })),
        ChannelKind::Transforms => {
            let sampled = catalog.arms().filter(|(index, _)| robots[*index].state.sampled_ns > 0);
            let transforms = sampled.flat_map(|(index, arm)| transforms(arm, &robots[index].state));
            to_json(&json!({"transforms": transforms.collect::<Vec<_>>()}))
        }
        _ => packed::encode_proprio(
            state,
            model.joints.len(),
            gripper,
            &mut [0; packed::MAX_PROPRIO_BYTES],
        )
        .to_vec(),
    }
}

fn to_json(payload: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(USUAL_BYTES);
    serde_json::to_writer(&mut bytes, payload)
        .expect("payloads have string keys and no custom serialisers");
    bytes
}

#[derive(Serialize)]
struct ArmState<'j> {
    phase: &'static str,
    target_m: Option<[f64; 3]>,
    action_id: Option<&'j str>,
}

fn transforms(arm: &Embodiment, state: &RobotState) -> Vec<Value> {
    let links = arm.model.chain().link_poses(&state.q.into()).into_iter();
    let links = links.map(|pose| (pose.translation.vector.into(), quaternion(&pose)));
    let poses = links.chain([(state.tip_p_m, state.tip_q_xyzw)]);
    let transform = |([frame, parent], (p_m, q)): ([String; 2], _)| json!({"frame": frame, "parent": parent, "p_m": p_m, "q": q});
    moving_frames(arm).into_iter().zip(poses).map(transform).collect()
}

#[derive(Serialize)]
struct Proprio<'m> {
    cycle: u64,
    q_rad: Row,
    dq_radps: Row,
    #[serde(skip_serializing_if = "Row::is_empty")]
    q_m: Row,
    #[serde(skip_serializing_if = "Row::is_empty")]
    dq_mps: Row,
    p_m: [f64; 3],
    q_xyzw: [f64; 4],
    v_mps: [f64; 3],
    #[serde(skip_serializing_if = "Option::is_none")]
    gripper: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    force_n: Option<f64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    followers: BTreeMap<&'m str, f64>,
}

/// The position of each joint that mimics another.
fn followers<'m>(model: &'m Model, state: &RobotState) -> BTreeMap<&'m str, f64> {
    model
        .followers
        .iter()
        .map(|it| (it.name.as_str(), it.gain * state.q[it.joint] + it.offset))
        .collect()
}

impl<'m> Proprio<'m> {
    fn new(model: &'m Model, state: &RobotState, gripper: Option<f64>) -> Self {
        let of = |values: &[f64], sliding: bool| {
            let joints = model.joints.iter().zip(values);
            joints.filter(|(joint, _)| joint.sliding == sliding).map(|(_, value)| *value).collect()
        };
        Self {
            cycle: state.cycle,
            q_rad: of(&state.q, false),
            dq_radps: of(&state.dq, false),
            q_m: of(&state.q, true),
            dq_mps: of(&state.dq, true),
            p_m: state.tip_p_m,
            q_xyzw: state.tip_q_xyzw,
            v_mps: state.tip_v_mps,
            gripper,
            force_n: Some(state.force_n).filter(|force_n| force_n.is_finite()),
            followers: followers(model, state),
        }
    }
}
