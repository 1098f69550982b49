//! The catalog in AWP's words.

use crate::catalog::{
    ActionKind, ActionType, Catalog, Channel, ChannelKind, MAX_BASIS_AGE_MS, MAX_QUEUE,
    STALE_AFTER_MS,
};
use crate::holding::ARBITRATION;
use crate::params::CHUNK_DT_MS;
use crate::settings::{Embodiment, EmbodimentKind};
use awpd_control::chain::quaternion;
use awpd_control::envelope::Aabb;
use awpd_control::model::{Joint, Model};
use awpd_control::path::MAX_KNOTS;
use awpd_proto::sensor::{ImageFormat, Layout};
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
        "time_models": [catalog.time_model()],
        "embodiments": robots.clone().map(|robot| embodiment(catalog, robot)).collect::<Vec<_>>(),
        "observation_channels": channels(false),
        "action_schemas": catalog.action_types.iter().map(|kind| action_type(catalog, kind)).collect::<Vec<_>>(),
        "safety_policy": {
            "envelopes": settings.embodiments.iter().map(envelope).collect::<Vec<_>>(),
            "approval_timeout_ms": settings.approval_timeout_ms,
            "standing_approvals": true,
        },
    });
    if let Some(lockstep) = settings.lockstep {
        manifest["capabilities"] =
            json!({"task": true, "seed": true, "snapshot": true, "replay": true});
        (manifest["tick_policy"], manifest["tick_authority"]) =
            ("on_tick".into(), json!(lockstep.authority));
        manifest["x-awpd.tick_ms"] = lockstep.tick_ms.into();
    } else {
        manifest["capabilities"] = json!({"task": true, "command_channels": true});
        manifest["command_channels"] = channels(true).into();
        let policy = &mut manifest["safety_policy"];
        policy["safe_state"] =
            json!({"behavior": settings.safe_state, "watchdog_ms": settings.watchdog_ms});
        policy["max_basis_age_ms"] = MAX_BASIS_AGE_MS.into();
    }
    if catalog.is_simulated() {
        manifest["initial_states"] = catalog.initial_states().into();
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
    if catalog.embodiment(robot).is_shared {
        (embodiment["shared_control"], embodiment["arbitration"]) =
            (true.into(), ARBITRATION.into());
    }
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
        "x-awpd.joints": (0..model.joints.len()).map(|index| joint_limits(model, index)).collect::<Vec<_>>(),
    });
    if let Some(envelope) = &model.envelope {
        declared["spatial"] =
            json!({"frame": format!("{prefix}base"), "aabb_m": envelope.keep_in.corners()});
        declared["x-awpd.keep_out_m"] =
            json!(envelope.keep_out.iter().map(Aabb::corners).collect::<Vec<_>>());
        declared["x-awpd.guarded_links"] =
            model.guards.iter().map(|guard| guard.link.as_str()).collect();
        if let Some(max_n) = envelope.max_force_n {
            declared["max_force_n"] = max_n.into();
        }
        declared["max_velocity_mps"] = envelope.max_velocity_mps.into();
        declared["x-awpd.max_setpoint_jump_rad"] = model.max_setpoint_jump.into();
    }
    declared
}

fn joint_limits(model: &Model, index: usize) -> Value {
    let (joint, unit) = (&model.joints[index], model.joints[index].unit());
    let mut limits = json!({
        "name": joint.name,
        format!("max_velocity_{unit}ps"): joint.max_velocity,
        format!("max_acceleration_{unit}ps2"): joint.max_acceleration,
        format!("max_jerk_{unit}ps3"): joint.max_jerk,
    });
    if !joint.is_continuous() {
        limits[format!("min_{unit}")] = joint.min.into();
        limits[format!("max_{unit}")] = joint.max.into();
    }
    if let Some(torque) = &model.torque_limits {
        limits["max_torque_nm"] = torque.torque_nm[index].into();
        limits["max_torque_rate_nmps"] = torque.rate_nmps[index].into();
        limits["max_stiffness_nmprad"] = torque.stiffness_nmprad[index].into();
        limits["max_damping_nmsprad"] = torque.damping_nmsprad[index].into();
    }
    limits
}

/// An arm's moving frames, each with its parent: every link from the base on, and then the tip.
pub fn moving_frames(Embodiment { prefix, model, .. }: &Embodiment) -> Vec<[String; 2]> {
    let base = format!("{prefix}base");
    let mut frames: Vec<[String; 2]> = Vec::new();
    for (index, segment) in model.chain().segments.iter().enumerate() {
        // AWP's names have a small alphabet. A link with another, or a long name, goes by its number.
        let is_fit = segment.link.len() < 56
            && segment
                .link
                .chars()
                .all(|letter| letter.is_ascii_alphanumeric() || "_.:-".contains(letter));
        let id = if is_fit {
            format!("{prefix}link.{}", segment.link)
        } else {
            format!("{prefix}link:{index}")
        };
        frames.push([id, frames.last().map_or(&base, |[id, _]| id).clone()]);
    }
    frames.push([format!("{prefix}tip"), base]);
    frames
}

pub fn frame_tree(catalog: &Catalog) -> Value {
    let mut frames = vec![json!({"id": "world", "parent": null})];
    for (_, arm) in catalog.arms() {
        let transform =
            json!({"p_m": arm.mount.translation.vector.as_slice(), "q": quaternion(&arm.mount)});
        frames.push(
            json!({"id": format!("{}base", arm.prefix), "parent": "world", "transform": transform}),
        );
        frames.extend(
            moving_frames(arm)
                .into_iter()
                .map(|[id, parent]| json!({"id": id, "parent": parent, "dynamic": true})),
        );
    }
    json!({"frames": frames})
}

fn joint_names(model: &Model, keep: impl Fn(&Joint) -> bool) -> Vec<&str> {
    model.joints.iter().filter(|joint| keep(joint)).map(|joint| joint.name.as_str()).collect()
}

fn channel(
    catalog: &Catalog,
    Channel { name, kind, robot, modality, max_rate_hz, .. }: &Channel,
) -> Value {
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
            "shm_lane": robot,
        }),
        ChannelKind::Servo => json!({
            "one_of": ["q_rad", "dq_radps", "v_mps", "pose"], "frame": frame, "joints": turning,
            "shm_lane": robot,
        }),
        ChannelKind::PackedProprio | ChannelKind::PackedServo => json!({
            "layout": 1, "frame": frame, "joints": joint_names(model, |_| true),
            "embodiment": id, "prefix": prefix, "shm_lane": robot,
            "gripper": catalog.embodiment(*robot).gripper.map(|gripper| &catalog.embodiment(gripper).id),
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
        ChannelKind::Sensor(feed) => sensor_schema(catalog, *feed),
    };
    if schema.get("joints").is_some() && !sliding.is_empty() {
        schema["sliding_joints"] = sliding.into();
    }
    let mut declared = json!({
        "id": name,
        "modality": modality,
        "rate_hz": max_rate_hz,
        "loss_class": if kind.is_reliable() { "reliable" } else { "latest-wins" },
        "schema": schema,
    });
    if catalog.settings.lockstep.is_some() {
        declared["rate_hz"] = Value::Null;
    } else if kind.is_reliable() {
        declared["stale_after_ms"] = STALE_AFTER_MS.into();
    } else if let Some(feed) = kind.feed() {
        declared["stale_after_ms"] = catalog.sensor(feed).stale_after_ms.into();
    }
    declared
}

fn sensor_schema(catalog: &Catalog, feed: usize) -> Value {
    let (sensor, layout) = (catalog.sensor(feed), &catalog.feeds[feed].layout);
    let mut schema = json!(layout);
    (schema["sensor"], schema["shm_shelf"]) = (sensor.id.as_str().into(), feed.into());
    match layout {
        Layout::Image { format: ImageFormat::Jpeg, .. } => schema["color_space"] = "srgb".into(),
        Layout::Image { format, width, .. } => {
            schema["stride"] = (usize::from(*width) * format.pixel_bytes()).into()
        }
        _ => {}
    }
    if let Some(frame) = &sensor.frame {
        schema["frame"] = frame.as_str().into();
    }
    schema
}

/// The schema of each of `q_rad` and `q_m` that the robot has joints for, wrapped by `wrap`.
fn joint_params(
    model: &Model,
    mut properties: Value,
    wrap: impl Fn(Value) -> Value,
) -> (Value, Vec<&'static str>) {
    let mut required = Vec::new();
    for (key, sliding) in [("q_rad", false), ("q_m", true)] {
        let count = joint_names(model, |joint| joint.sliding == sliding).len();
        properties[key] = wrap(
            json!({"type": "array", "items": {"type": "number"}, "minItems": count, "maxItems": count}),
        );
        required.extend((count > 0).then_some(key));
    }
    (properties, required)
}

fn action_type(catalog: &Catalog, offered: &ActionType) -> Value {
    let &ActionType { ref name, kind, robot, requires_approval } = offered;
    let model = catalog.model(robot);
    let speed = json!({"type": "number", "exclusiveMinimum": 0});
    let (nothing, sync) =
        ((json!({}), Vec::new()), (json!({"sync": {"type": "boolean"}}), Vec::new()));
    let (description, (properties, required)) = match kind {
        ActionKind::MoveToPose => (
            "Move the tip in a straight line to a pose.",
            (
                json!({
                    "pose": {"$ref": POSE_SCHEMA},
                    "max_velocity_mps": speed,
                    "max_orientation_error_rad": {"type": "number"},
                }),
                vec!["pose"],
            ),
        ),
        ActionKind::MoveJoints => (
            "Move all joints together to the given positions, root to tip.",
            joint_params(
                model,
                json!({"max_velocity_mps": speed, "max_velocity_radps": speed}),
                |vector| vector,
            ),
        ),
        ActionKind::FollowChunk => {
            let list = |items| json!({"type": "array", "items": items, "maxItems": MAX_KNOTS});
            let timing = json!({
                "dt_ms": {"type": "number", "minimum": CHUNK_DT_MS.start(), "maximum": CHUNK_DT_MS.end()},
                "start_ts_mono_ns": {"type": "integer", "minimum": 0},
                "gripper": list(json!({"type": "number"})),
            });
            let (properties, required) = joint_params(model, timing, list);
            (
                "Follow timed joint positions, in place of the chunk before.",
                (properties, [required, vec!["dt_ms"]].concat()),
            )
        }
        ActionKind::Stop => ("Brake to rest, in place of any motion.", nothing),
        ActionKind::Park => ("Move slowly to the park pose.", nothing),
        ActionKind::Servo => ("Follow the setpoints on the command channel.", sync),
        ActionKind::Impedance => {
            ("Apply the joint impedance on the command channel. Granted only by name.", sync)
        }
        ActionKind::GripperMove => (
            "Open or close the fingers to a width.",
            (
                json!({"width_m": {"type": "number", "minimum": 0, "maximum": model.jaw.map(|jaw| jaw.width_m)}}),
                vec!["width_m"],
            ),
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
    if requires_approval {
        declared["requires_approval"] = true.into();
    }
    if let Some(max_duration_ms) = catalog.max_duration_ms(offered) {
        declared["duration"] = "extended".into();
        declared["max_queue"] = MAX_QUEUE.into();
        declared["max_duration_ms"] = max_duration_ms.into();
    } else if kind.is_stream() {
        let named = |kind| json!(catalog.channel_of(robot, kind).map(|channel| &channel.name));
        declared["duration"] = "streaming".into();
        declared["watchdog_ms"] = catalog.settings.stream_watchdog_ms.into();
        declared["command_channel"] = named(ChannelKind::Servo);
        declared["x-awpd.packed_command_channel"] = named(ChannelKind::PackedServo);
    }
    declared
}
