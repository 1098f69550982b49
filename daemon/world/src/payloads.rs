//! The payloads of the observation channels.

use crate::actions::Robot;
use crate::catalog::{Catalog, Channel, ChannelKind};
use awpd_control::model::Model;
use awpd_proto::packed;
use awpd_shm_layout::records::{Phase, RobotState};
use serde::Serialize;
use serde_json::json;

pub fn payload(catalog: &Catalog, robots: &[Robot], channel: &Channel) -> Vec<u8> {
    let (model, robot) = (catalog.model(channel.robot), &robots[channel.robot]);
    let (state, job) = (&robot.state, robot.running.as_ref().map(|running| &running.job));
    let action_id = job.map(|job| &job.id);
    let payload = match channel.kind {
        ChannelKind::Proprio => serde_json::to_vec(&Proprio::new(model, state)),
        ChannelKind::ArmState => serde_json::to_vec(&json!({
            "phase": match state.phase {
                Phase::Offline | Phase::Idle => "idle",
                Phase::Moving => "moving",
                Phase::Servo => "servo",
                Phase::Stopping => "stopping",
            },
            "target_m": job.and_then(|job| job.plan.as_ref()).map(|plan| <[f64; 3]>::from(model.chain.position(plan.end()))),
            "action_id": action_id,
        })),
        ChannelKind::GripperState => serde_json::to_vec(&json!({
            "phase": if matches!(state.phase, Phase::Offline | Phase::Idle) { "idle" } else { "moving" },
            "width_m": state.q[0],
            "action_id": action_id,
        })),
        ChannelKind::Transforms => {
            let transforms = catalog
                .arms()
                .filter(|(index, _)| robots[*index].state.sampled_ns > 0)
                .map(|(index, arm)| {
                    let (state, prefix) = (&robots[index].state, &arm.prefix);
                    json!({
                        "frame": format!("{prefix}tip"), "parent": format!("{prefix}base"),
                        "p_m": state.tip_p_m, "q": state.tip_q_xyzw,
                    })
                });
            serde_json::to_vec(&json!({"transforms": transforms.collect::<Vec<_>>()}))
        }
        _ => Ok(packed::encode_proprio(
            state,
            model.joints.len(),
            &mut [0; packed::MAX_PROPRIO_BYTES],
        )
        .to_vec()),
    };
    payload.expect("payloads have string keys and no custom serialisers")
}

#[derive(Serialize)]
struct Proprio {
    cycle: u64,
    q_rad: Vec<f64>,
    dq_radps: Vec<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    q_m: Vec<f64>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    dq_mps: Vec<f64>,
    p_m: [f64; 3],
    q_xyzw: [f64; 4],
    v_mps: [f64; 3],
}

impl Proprio {
    fn new(model: &Model, state: &RobotState) -> Self {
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
        }
    }
}
