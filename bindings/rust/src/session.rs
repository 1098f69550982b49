//! Connecting: find the daemon, open a session, and subscribe to the arm.

use crate::connection::{Order, Resumption};
use crate::control::Control;
use crate::dial::{Target, remedy};
use crate::inbox::UNAWAITED_ID;
use crate::lockstep::Lockstep;
use crate::manifest::{Arm, items, read};
use crate::sensor::{self, Declared};
use crate::transport::{Channels, Transport};
use crate::{Binding, Error, Options, network};
use awpd_os::paths;
use awpd_proto::messages::ChannelGrant;
use awpd_proto::packed::PROPRIO_MODALITY;
use awpd_proto::{PROTOCOL_VERSION, rpc};
use serde_json::{Value, json};
use std::path::Path;
use std::time::Duration;

/// Each frame costs the daemon a record in its audit log.
const IDLE_RATE_HZ: f64 = 10.0;

pub struct Session {
    pub control: Control,
    pub transport: Transport,
    pub sensors: Vec<Declared>,
    pub arm: Arm,
    pub lockstep: Option<Lockstep>,
    /// In the policy's order.
    pub joint_names: Vec<String>,
}

fn initialize_params(options: &Options) -> Value {
    let name = options.name.clone().unwrap_or_else(program_name);
    json!({
        "protocol_versions": [PROTOCOL_VERSION],
        "agent": {"name": name, "version": env!("CARGO_PKG_VERSION"), "vendor": "awpd"},
        "consumes_modalities": [PROPRIO_MODALITY, "image/raw", "image/jpeg", "pointcloud/xyz32", "tensor/raw"],
    })
}

/// What the operator, and an agent that finds the arm taken, are told this session is.
fn program_name() -> String {
    let program = std::env::current_exe().ok();
    let name = program.as_deref().and_then(Path::file_name);
    name.map_or(env!("CARGO_PKG_NAME").into(), |name| name.to_string_lossy().into())
}

/// Connects, and returns the manifest too. `token_file` is in the state directory, and is read
/// if no token is given.
pub fn greet(options: &Options, token_file: &Path) -> Result<(Control, Value), Error> {
    let state_dir = options.state_dir.clone().unwrap_or_else(paths::default_state_dir);
    let ((target, token), token_file) = (find(options, &state_dir)?, state_dir.join(token_file));
    let token =
        token.map_or_else(|| std::fs::read_to_string(&token_file), Ok).map_err(|error| {
            Error::Connect(format!(
                "cannot read the token in {token_file:?}: {error}; {}",
                remedy(&error)
            ))
        })?;
    let mut control = Control::open(target, token.trim().into(), options.interrupt)?;
    let manifest = control.call("initialize", &initialize_params(options))?;
    Ok((control, manifest))
}

/// The daemon that the options or the environment name, and the token for it if they give one.
fn find(options: &Options, state_dir: &Path) -> Result<(Target, Option<String>), Error> {
    // Naming a state directory means that daemon, whatever the environment says.
    let variable = |name| {
        std::env::var(name).ok().filter(|text| !text.is_empty() && options.state_dir.is_none())
    };
    let token = options.token.clone().or_else(|| variable("AWPD_TOKEN"));
    let Some(url) = options.url.clone().or_else(|| variable("AWPD_URL")) else {
        return Ok((Target::Local(state_dir.into()), token));
    };
    let target = Target::parse(&url, options.ca_file.as_deref())?;
    // This machine's own token must not go to another daemon unasked.
    if token.is_none()
        && options.state_dir.is_none()
        && matches!(target, Target::Url { tls: Some(_), .. })
    {
        return Err(Error::Connect(
            "give a token from the daemon's operator, as `token` or in AWPD_TOKEN".into(),
        ));
    }
    Ok((target, token))
}

pub fn task(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

fn open_params(options: &Options, manifest: &Value, arm: &Arm) -> Result<Value, Error> {
    let mut open = json!({"mode": manifest["time_models"][0]});
    options.seed.into_iter().for_each(|seed| open["seed"] = seed.into());
    options.task.iter().for_each(|text| open["task"] = task(text));
    if let Some(token) = &options.takeover {
        (open["takeover"], open["transfer_token"]) = (true.into(), token.as_str().into());
        open["x-awpd.with_gripper"] = options.gripper.into();
    }
    if open["mode"] == "lockstep" && !options.observe_only {
        open["admin"] = json!(["tick", "reset", "snapshot", "restore"]);
    }
    match (options.observe_only, options.gripper && options.takeover.is_none()) {
        (true, _) => {}
        (_, false) => open["embodiment"] = arm.embodiment.as_str().into(),
        (_, true) => open["embodiments"] = json!([arm.embodiment, arm.bound_gripper()?.embodiment]),
    }
    // Naming every type is the way to get the one that is granted only by name.
    if options.impedance {
        open["action_types"] =
            items(&manifest["action_schemas"]).map(|kind| kind["type"].clone()).collect();
    }
    Ok(open)
}

pub fn open(options: &Options) -> Result<Session, Error> {
    let (mut control, manifest) = greet(options, &paths::agents_token())?;
    let mut arm = Arm::find(&manifest, options.embodiment.as_deref())?;
    let joint_names = options.joints.clone().unwrap_or_else(|| arm.joints.clone());
    arm.reorder(&joint_names)?;
    arm.gripper.take_if(|_| !options.gripper);
    let sensors = sensor::declared(&manifest)?;
    // Lockstep has none.
    let watchdog = read::<Option<_>>(&manifest["safety_policy"]["safe_state"]["watchdog_ms"])?
        .map_or(Duration::from_secs(3600), Duration::from_millis);

    let ready = control.call("session.open", &open_params(options, &manifest, &arm)?);
    // The session may have opened all the same.
    let ready = ready.inspect_err(|_| control.close_unawaited())?;
    control.ping_interval_ns = watchdog.as_nanos() as u64 / 5;
    control.inbox().fingerprints = network::fingerprints(&ready);
    let lockstep = Lockstep::of(&manifest, &ready);
    // Inline, a tick's frames come before its result.
    let binding = lockstep.as_ref().map_or(options.binding, |_| Some(Binding::Inline));
    // Subscribing comes after choosing a binding, so that no frame is sent inline meanwhile.
    let connected = (|| {
        if options.binding.is_some_and(|asked| Some(asked) != binding) {
            return Err(Error::Connect(
                "in lockstep frames go inline; ask for no other binding".into(),
            ));
        }
        let mut transport = Transport::choose(&mut control, &ready, binding, arm.shm_lane)?;
        match &transport.attachment {
            Some(attachment) if options.tune_thread => {
                awpd_os::clock::tighten_timer_slack();
                // Sharing the core only costs speed.
                let _ = attachment.realtime_cpu.map(awpd_os::cpu::keep_off);
            }
            Some(_) => {}
            None if lockstep.is_some() => {}
            None => prepare_for_network(&mut control, options, &ready, watchdog, &arm)?,
        }
        let observed = subscribe(&mut control, &arm.observation_channel, options.rate_hz)?;
        let grants: Vec<ChannelGrant> = read(&ready["granted"]["channels"])?;
        let command = grants
            .iter()
            .find(|grant| grant.channel == arm.command_channel)
            .map_or(0, |grant| grant.channel_id);
        transport.set_channels(Channels {
            observation: observed.channel_id,
            command,
            clock_origin_us: read(&ready["x-awpd.clock_origin_us"])?,
            period_ns: observed.rate_hz.map_or(u64::MAX, |rate_hz| (1e9 / rate_hz) as u64),
        });
        if lockstep.is_some() {
            // Its answer follows the first frame, which names the tick.
            control.call("ping", &json!({"origin_ns": 0}))?;
        }
        Ok(transport)
    })();
    // Otherwise the arm would stay bound until the reconnect window ends.
    let transport =
        connected.inspect_err(|_: &Error| drop(control.call("session.close", &json!({}))))?;
    Ok(Session { control, transport, sensors, arm, lockstep, joint_names })
}

fn prepare_for_network(
    control: &mut Control,
    options: &Options,
    ready: &Value,
    watchdog: Duration,
    arm: &Arm,
) -> Result<(), Error> {
    if matches!(*control.target, Target::Url { .. }) {
        let (session_token, window) = (
            read(&ready["session_token"])?,
            Duration::from_millis(read(&ready["reconnect_window_ms"])?),
        );
        control.resume_with(Resumption {
            initialize: initialize_params(options),
            session_token,
            watchdog,
            window,
        });
    }
    let rates = [options.rate_hz.min(IDLE_RATE_HZ), options.rate_hz];
    let requests = rates.map(|rate_hz| {
        rpc::request(
            UNAWAITED_ID,
            "obs.subscribe",
            &subscription(&arm.observation_channel, rate_hz),
        )
    });
    let _ = control.orders.send(Order::IdleWith(requests));
    // Its answer shows the link's delay.
    control.ping()
}

fn subscription(channel: &str, rate_hz: f64) -> Value {
    json!({"channels": [{"channel": channel, "rate_hz": rate_hz}]})
}

pub fn subscribe(
    control: &mut Control,
    channel: &str,
    rate_hz: f64,
) -> Result<ChannelGrant, Error> {
    let grants: Vec<ChannelGrant> =
        read(&control.call("obs.subscribe", &subscription(channel, rate_hz))?["granted"])?;
    grants
        .into_iter()
        .find(|grant| grant.channel == channel)
        .ok_or_else(|| Error::Connect(format!("{channel} was not granted")))
}
