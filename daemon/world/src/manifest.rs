//! The catalog in AWP's words.

use crate::catalog::{
    ActionKind, ActionType, Catalog, Channel, ChannelKind, Embodiment, EmbodimentKind,
    INITIAL_STATE, MAX_BASIS_AGE_MS, MAX_QUEUE, STALE_AFTER_MS,
};
use awpd_control::model::{Joint, Model};
use serde_json::{Map, Value, json};

const POSE_SCHEMA: &str =
    "https://agentworldprotocol.com/schemas/v0.1/common.schema.json#/$defs/pose";

pub fn manifest(catalog: &Catalog) -> Value {
    let settings = &catalog.settings;
    let robots = 0..settings.embodiments.len();
    let channels = |command: bool| -> Vec<_> {
        let wanted = catalog.channels.iter().filter(|channel| channel.kind.is_command() == command);
        wanted.map(|wanted| channel(catalog, wanted)).collect()
    };
    let mut manifest = json!({
        "protocol_version": awpd_proto::PROTOCOL_VERSION,
        "world": {"name": "awpd", "version": env!("CARGO_PKG_VERSION"), "vendor": "awpd"},
        "time_models": ["streaming"],
        "capabilities": {"command_channels": true},
        "embodiments": robots.clone().map(|robot| embodiment(catalog, robot)).collect::<Vec<_>>(),
        "observation_channels": channels(false),
        "command_channels": channels(true),
        "action_schemas": catalog.action_types.iter().map(|kind| action_type(catalog, kind)).collect::<Vec<_>>(),
        "safety_policy": {
            "envelopes": settings.embodiments.iter().map(envelope).collect::<Vec<_>>(),
            "safe_state": {"behavior": "safe_stop", "watchdog_ms": settings.watchdog_ms},
            "max_basis_age_ms": MAX_BASIS_AGE_MS,
        },
    });
    if catalog.is_simulated() {
        manifest["initial_states"] = json!([INITIAL_STATE]);
    }
    manifest
}

fn embodiment(catalog: &Catalog, robot: usize) -> Value {
    let types = catalog.action_types.iter().filter(|kind| kind.robot == robot);
    let channels = catalog.channels.iter().filter(|channel| catalog.belongs_to(channel, robot));
    let mut embodiment = json!({
        "id": catalog.embodiment(robot).id,
        "kind": match catalog.embodiment(robot).kind {
            EmbodimentKind::Arm => "manipulator",
            EmbodimentKind::Gripper => "gripper",
        },
        "action_types": types.map(|kind| &kind.name).collect::<Vec<_>>(),
        "channels": channels.map(|channel| &channel.name).collect::<Vec<_>>(),
    });
    if catalog.settings.embodiments.len() > 1 {
        embodiment["multi_bind_group"] = "cell".into();
    }
    embodiment
}

pub fn envelope(Embodiment { id, prefix, model, max_action_rate_hz, .. }: &Embodiment) -> Value {
    let mut declared = json!({
        "embodiment": id,
        "on_violation": model.on_violation,
        "enforcement": "both",
        "max_action_rate_hz": max_action_rate_hz,
        "x-awpd.joints": model.joints.iter().map(joint_limits).collect::<Vec<_>>(),
    });
    if let Some(envelope) = &model.envelope {
        let corners = [envelope.keep_in.min_m, envelope.keep_in.max_m].map(<[f64; 3]>::from);
        declared["spatial"] = json!({"frame": format!("{prefix}base"), "aabb_m": corners});
        declared["max_velocity_mps"] = envelope.max_velocity_mps.into();
        declared["x-awpd.max_setpoint_jump_rad"] = model.max_setpoint_jump.into();
    }
    declared
}

fn joint_limits(joint: &Joint) -> Value {
    let unit = joint.unit();
    json!({
        "name": joint.name,
        format!("min_{unit}"): joint.min,
        format!("max_{unit}"): joint.max,
        format!("max_velocity_{unit}ps"): joint.max_velocity,
        format!("max_acceleration_{unit}ps2"): joint.max_acceleration,
        format!("max_jerk_{unit}ps3"): joint.max_jerk,
    })
}

pub fn frame_tree(catalog: &Catalog) -> Value {
    let mut frames = vec![json!({"id": "world", "parent": null})];
    for (robot, Embodiment { prefix, .. }) in catalog.arms() {
        let mut base = json!({"id": format!("{prefix}base"), "parent": "world"});
        if robot == 0 {
            base["transform"] = json!({"p_m": [0, 0, 0], "q": [0, 0, 0, 1]});
        }
        let tip = json!({"id": format!("{prefix}tip"), "parent": base["id"], "dynamic": true});
        frames.extend([base, tip]);
    }
    json!({"frames": frames})
}

fn joint_names(model: &Model, keep: impl Fn(&Joint) -> bool) -> Vec<&str> {
    model.joints.iter().filter(|joint| keep(joint)).map(|joint| joint.name.as_str()).collect()
}

fn channel(catalog: &Catalog, Channel { name, kind, robot, .. }: &Channel) -> Value {
    let Embodiment { id, prefix, model, .. } = catalog.embodiment(*robot);
    let frame = format!("{prefix}base");
    let (turning, sliding) =
        (joint_names(model, |joint| !joint.sliding), joint_names(model, |joint| joint.sliding));
    let (nullable, number) = (|kind| json!({"type": [kind, "null"]}), json!({"type": "number"}));
    let object = |properties: Value| {
        let required: Vec<_> =
            properties.as_object().into_iter().flat_map(Map::keys).cloned().collect();
        json!({"type": "object", "properties": properties, "required": required})
    };
    let mut schema = match kind {
        ChannelKind::Proprio => json!({
            "fields": ["cycle", "q_rad", "dq_radps", "p_m", "q_xyzw", "v_mps"], "frame": frame, "joints": turning,
        }),
        ChannelKind::Servo => json!({
            "one_of": ["q_rad", "dq_radps", "v_mps", "pose"], "frame": frame, "joints": turning,
        }),
        ChannelKind::PackedProprio | ChannelKind::PackedServo => json!({
            "layout": 1, "frame": frame, "joints": joint_names(model, |_| true),
            "embodiment": id, "prefix": prefix, "shm_lane": robot,
        }),
        ChannelKind::ArmState => object(json!({
            "phase": {"enum": ["idle", "moving", "stopping", "servo"]},
            "target_m": nullable("array"),
            "action_id": nullable("string"),
        })),
        ChannelKind::GripperState => object(json!({
            "phase": {"enum": ["idle", "moving"]}, "width_m": number, "action_id": nullable("string"),
        })),
        ChannelKind::Transforms => json!({"fields": ["transforms"]}),
    };
    if schema.get("joints").is_some() && !sliding.is_empty() {
        schema["sliding_joints"] = sliding.into();
    }
    let mut declared = json!({
        "id": name,
        "modality": kind.modality(),
        "rate_hz": kind.max_rate_hz(),
        "loss_class": if kind.is_reliable() { "reliable" } else { "latest-wins" },
        "schema": schema,
    });
    if kind.is_reliable() {
        declared["stale_after_ms"] = STALE_AFTER_MS.into();
    }
    declared
}

fn action_type(catalog: &Catalog, &ActionType { ref name, kind, robot }: &ActionType) -> Value {
    let model = catalog.model(robot);
    let speed = json!({"type": "number", "exclusiveMinimum": 0});
    let (description, properties, required) = match kind {
        ActionKind::MoveToPose => (
            "Move the tip in a straight line to a pose.",
            json!({"pose": {"$ref": POSE_SCHEMA}, "max_velocity_mps": speed}),
            vec!["pose"],
        ),
        ActionKind::MoveJoints => {
            let (mut properties, mut required) = (json!({"max_velocity_mps": speed}), Vec::new());
            for (key, sliding) in [("q_rad", false), ("q_m", true)] {
                let count = joint_names(model, |joint| joint.sliding == sliding).len();
                properties[key] = json!({"type": "array", "items": {"type": "number"}, "minItems": count, "maxItems": count});
                required.extend((count > 0).then_some(key));
            }
            ("Move all joints together to the given positions, root to tip.", properties, required)
        }
        ActionKind::Stop => ("Brake to rest, in place of any motion.", json!({}), Vec::new()),
        ActionKind::Servo => (
            "Follow the setpoints on the command channel.",
            json!({"sync": {"type": "boolean"}}),
            Vec::new(),
        ),
        ActionKind::GripperMove => (
            "Open or close the fingers to a width.",
            json!({"width_m": {"type": "number", "minimum": model.joints[0].min, "maximum": model.joints[0].max}}),
            vec!["width_m"],
        ),
    };
    let mut declared = json!({
        "type": name,
        "description": description,
        "params_schema": {
            "type": "object", "properties": properties, "required": required, "additionalProperties": false,
        },
        "duration": "instant",
        "preemption": kind.policies(),
        "concurrency_group": catalog.embodiment(robot).id,
        "max_abort_ms": catalog.max_abort_ms(robot),
    });
    if kind.is_extended() {
        declared["duration"] = "extended".into();
        declared["max_queue"] = MAX_QUEUE.into();
        declared["max_duration_ms"] = catalog.settings.max_duration_ms.into();
    } else if kind == ActionKind::Servo {
        let named = |kind| json!(catalog.channel_of(robot, kind).map(|channel| &channel.name));
        declared["duration"] = "streaming".into();
        declared["watchdog_ms"] = catalog.settings.stream_watchdog_ms.into();
        declared["command_channel"] = named(ChannelKind::Servo);
        declared["x-awpd.packed_command_channel"] = named(ChannelKind::PackedServo);
    }
    declared
}
