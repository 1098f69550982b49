//! Connecting: find the daemon, open a session, and attach to its shared memory.

use crate::attachment::{Attachment, Lane};
use crate::control::Control;
use crate::order::JointOrder;
use crate::{Error, Options};
use awpd_os::clock::now_ns;
use awpd_os::{paths, socket};
use awpd_proto::messages::{ChannelGrant, Ping, Pong};
use awpd_proto::packed::{PROPRIO_MODALITY, SERVO_MODALITY};
use awpd_proto::{MAX_INTEGER, PROTOCOL_VERSION};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use std::io;
use std::os::unix::net::UnixStream;
use std::path::Path;

/// What the manifest says of an arm's packed channel.
#[derive(Deserialize)]
pub struct Arm {
    pub embodiment: String,
    pub joints: Vec<String>,
    #[serde(default)]
    pub sliding_joints: Vec<String>,
    pub prefix: String,
    gripper: Option<String>,
    shm_lane: usize,
    #[serde(skip)]
    pub order: JointOrder,
}

pub struct Session {
    pub control: Control,
    pub attachment: Attachment,
    pub arm: Arm,
    /// In the policy's order.
    pub joint_names: Vec<String>,
}

/// Connects with `token`, or else the one in `token_file`, and returns the manifest too.
pub fn greet(
    state_dir: &Path,
    token: Option<String>,
    token_file: &str,
) -> Result<(Control, Value), Error> {
    let (socket, token_path) =
        (connect(state_dir, paths::CONTROL_SOCKET)?, state_dir.join(token_file));
    let token = token.map_or_else(|| std::fs::read_to_string(&token_path), Ok);
    let token = token.map_err(|error| {
        Error::Connect(format!("cannot read the token in {token_path:?}: {error}"))
    })?;
    let mut control = Control::open(socket, token.trim())?;
    let agent = json!({
        "protocol_versions": [PROTOCOL_VERSION],
        "agent": {"name": env!("CARGO_PKG_NAME"), "version": env!("CARGO_PKG_VERSION"), "vendor": "awpd"},
        "consumes_modalities": [PROPRIO_MODALITY],
    });
    let manifest = control.call("initialize", &agent)?;
    Ok((control, manifest))
}

fn open_params(options: &Options, manifest: &Value, arm: &Arm) -> Result<Value, Error> {
    let mut open = json!({"mode": "streaming"});
    match (options.observe_only, options.gripper, &arm.gripper) {
        (true, ..) => {}
        (_, false, _) => open["embodiment"] = arm.embodiment.as_str().into(),
        (_, true, Some(gripper)) => open["embodiments"] = json!([arm.embodiment, gripper]),
        (_, true, None) => {
            return Err(Error::Connect(format!("{} has no gripper", arm.embodiment)));
        }
    }
    // Naming every type is the way to get the one that is granted only by name.
    if options.impedance {
        open["action_types"] = manifest["action_schemas"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|kind| kind["type"].clone())
            .collect();
    }
    Ok(open)
}

pub fn open(options: &Options) -> Result<Session, Error> {
    let state_dir = options.state_dir.clone().unwrap_or_else(paths::default_state_dir);
    let (mut control, manifest) = greet(&state_dir, options.token.clone(), paths::AGENT_TOKEN)?;
    let (observation_channel, mut arm) = packed_channel(
        &manifest["observation_channels"],
        PROPRIO_MODALITY,
        options.embodiment.as_deref(),
    )?;
    let joint_names = options.joints.clone().unwrap_or_else(|| arm.joints.clone());
    arm.order = JointOrder::new(&arm.joints, &joint_names)?;
    let (command_channel, _) =
        packed_channel(&manifest["command_channels"], SERVO_MODALITY, Some(&arm.embodiment))?;

    // Subscribing comes after attaching, so that no frame is sent inline meanwhile.
    let ready = control.call("session.open", &open_params(options, &manifest, &arm)?)?;
    let watchdog_ms: u64 = read(&manifest["safety_policy"]["safe_state"]["watchdog_ms"])?;
    control.ping_interval_ns = watchdog_ms * 1_000_000 / 5;
    let attached = (|| {
        let socket = connect(&state_dir, paths::SHM_SOCKET)?;
        let (regions, origin_ns, realtime_cpu) =
            Attachment::handshake(socket, read(&ready["session_token"])?)?;
        let wanted =
            json!({"channels": [{"channel": observation_channel, "rate_hz": options.rate_hz}]});
        let grants: Vec<ChannelGrant> = read(&control.call("obs.subscribe", &wanted)?["granted"])?;
        let granted = |name: &str| grants.iter().find(|grant| grant.channel == name);
        let lane = Lane {
            index: arm.shm_lane,
            period_ns: (1e9
                / granted(&observation_channel).map_or(options.rate_hz, |grant| grant.rate_hz))
                as u64,
            command_channel: granted(&command_channel).map_or(0, |grant| grant.channel_id),
            clock_origin_ns: clock_origin_ns(&mut control, origin_ns)?,
        };
        if options.tune_thread {
            awpd_os::clock::tighten_timer_slack();
            // Sharing the core only costs speed.
            let _ = realtime_cpu.map(awpd_os::cpu::keep_off);
        }
        Attachment::new(regions, lane)
    })();
    // Otherwise the arm would stay bound until the reconnect window ends.
    let attachment = attached.inspect_err(|_| drop(control.call("session.close", &json!({}))))?;
    Ok(Session { control, attachment, arm, joint_names })
}

fn connect(state_dir: &Path, name: &str) -> Result<UnixStream, Error> {
    let dir = state_dir.join(paths::AGENTS_DIR);
    socket::connect(&dir, name).map_err(|error| {
        let remedy = match error.kind() {
            io::ErrorKind::PermissionDenied => "run as the daemon's user",
            _ => "start `awpd run`, or set AWPD_STATE_DIR to its state directory",
        };
        Error::Connect(format!("{:?}: {error}; {remedy}", dir.join(name)))
    })
}

fn read<T: DeserializeOwned>(value: &Value) -> Result<T, Error> {
    T::deserialize(value).map_err(|error| {
        Error::Connect(format!("{error}; use matching versions of awpd and its client"))
    })
}

/// The name and schema of the first channel of `modality` that belongs to `embodiment`.
fn packed_channel(
    channels: &Value,
    modality: &str,
    embodiment: Option<&str>,
) -> Result<(String, Arm), Error> {
    let channels =
        channels.as_array().into_iter().flatten().filter(|channel| channel["modality"] == modality);
    let mut arms = channels
        .map(|channel| Ok((read(&channel["id"])?, read(&channel["schema"])?)))
        .collect::<Result<Vec<(_, Arm)>, Error>>()?;
    match arms.iter().position(|(_, arm)| embodiment.is_none_or(|wanted| wanted == arm.embodiment))
    {
        Some(index) => Ok(arms.swap_remove(index)),
        None => {
            let ids: Vec<_> = arms.iter().map(|(_, arm)| &arm.embodiment).collect();
            Err(Error::Connect(format!(
                "there is no arm {:?}; choose from {ids:?}",
                embodiment.unwrap_or_default()
            )))
        }
    }
}

/// The session clock's zero on our own clock. The daemon's figure is exact, unless a time
/// namespace lies between us; a ping shows which, and then gives the estimate.
fn clock_origin_ns(control: &mut Control, stated_ns: u64) -> Result<u64, Error> {
    let sent_ns = now_ns();
    let pong: Pong = read(
        &control.call("ping", &Ping { origin_ns: sent_ns & MAX_INTEGER, last_status_seq: None })?,
    )?;
    let answered_ns = now_ns();
    let consistent = (sent_ns..=answered_ns).contains(&stated_ns.wrapping_add(pong.receive_ns));
    Ok(if consistent {
        stated_ns
    } else {
        sent_ns.midpoint(answered_ns).wrapping_sub(pong.receive_ns)
    })
}
