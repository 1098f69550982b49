//! The config file. `docs/configuration.md` describes every key.

mod access;
mod joints;
mod network;
mod robot;
mod sensor;
mod values;

pub use access::Access;
pub use network::NetworkConfig;
pub use robot::{Connection, DEFAULT_WIDTH_M};

use anyhow::{Context, anyhow, ensure};
use awpd_proto::messages::TimeModel;
use awpd_rt::Scheduling;
use awpd_shm_layout::MAX_ROBOTS;
use awpd_shm_layout::arena::Stepper;
use awpd_world::{Lockstep, OwnTokens, Profile, SafeState, Settings, TickAuthority};
use network::NetworkTable;
use robot::{RobotConfig, RobotTable};
use serde::Deserialize;
use std::fmt::Display;
use std::io::Read;
use std::ops::Range;
use std::path::Path;
use toml::Spanned;
use values::{Rate, Whole};

const MAX_FILE_BYTES: u64 = 4 << 20;
/// A stop must never wait, and a chunk would be past by the time that a person had read it.
const APPROVABLE: [&str; 6] =
    ["park", "move_to_pose", "move_joints", "servo", "impedance", "gripper_move"];
const DAY_MS: u64 = 86_400_000;

/// A config that has passed every check.
pub struct Config {
    /// With neither tokens nor a socket.
    pub world: Settings,
    /// One for each of the world's embodiments.
    pub connections: Vec<Connection>,
    pub network: NetworkConfig,
    pub access: Access,
    pub priority: u8,
    pub cpu: Option<usize>,
    pub audit_min_free_bytes: u64,
    pub audit_segment_bytes: u64,
    pub audit_keep_bytes: Option<u64>,
    pub tap_rate_hz: Option<f64>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    /// The format of the file. There is one so far, so reading it is the whole check.
    version: Option<Whole<1, 1>>,
    profile: Option<Spanned<Profile>>,
    mode: Option<Spanned<TimeModel>>,
    lockstep: LockstepTable,
    safety: Safety,
    sessions: Sessions,
    network: NetworkTable,
    access: access::AccessTable,
    realtime: Realtime,
    audit: Audit,
    robot: Vec<Spanned<RobotTable>>,
    sensor: Vec<sensor::SensorTable>,
    tap: Option<Tap>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct LockstepTable {
    tick_ms: Option<Whole<1, { Stepper::CYCLES_MAX }>>,
    tick_authority: TickAuthority,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Safety {
    /// The Robotics profile allows no more than 5 s.
    watchdog_ms: Option<Spanned<Whole<20, 5000>>>,
    stream_watchdog_ms: Option<Whole<5, 5000>>,
    safe_state: SafeState,
    requires_approval: Option<Spanned<Vec<String>>>,
    approval_timeout_ms: Option<Whole<100, DAY_MS>>,
    max_duration_ms: Option<Whole<100, DAY_MS>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Sessions {
    heartbeat_interval_ms: Option<Whole<100, DAY_MS>>,
    reconnect_window_ms: Option<Spanned<Whole<20, DAY_MS>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Tap {
    rate_hz: Option<Rate>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Realtime {
    priority: Option<Whole<1, 99>>,
    cpu: Option<Whole<0, 1023>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Audit {
    payloads: bool,
    min_free_mb: Option<Whole<1, 1_000_000_000>>,
    segment_mb: Option<Whole<1, 1024>>,
    keep_mb: Option<Whole<1, 1_000_000_000>>,
}

/// The config's text, for errors that name a line, and its folder, for paths.
struct Source<'s> {
    text: &'s str,
    dir: &'s Path,
}

impl Source<'_> {
    fn error(&self, span: Range<usize>, message: impl Display) -> anyhow::Error {
        let line = self.text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1;
        anyhow!("line {line}: {message}")
    }
}

pub fn read_text(path: &Path) -> anyhow::Result<String> {
    let mut text = String::new();
    std::fs::File::open(path)?
        .take(MAX_FILE_BYTES + 1)
        .read_to_string(&mut text)
        .context("save it as UTF-8")?;
    ensure!(text.len() as u64 <= MAX_FILE_BYTES, "the file is over 4 MiB");
    Ok(text)
}

impl Config {
    pub fn scheduling(&self) -> Scheduling {
        Scheduling {
            priority: self.priority,
            cpu: self.cpu.unwrap_or_else(Scheduling::default_cpu),
        }
    }
}

/// With no path, every default.
pub fn load(path: Option<&Path>) -> anyhow::Result<Config> {
    let Some(path) = path else { return parse(&Source { text: "", dir: Path::new("") }) };
    let loaded = read_text(path)
        .and_then(|text| parse(&Source { text: &text, dir: path.parent().unwrap_or(path) }));
    loaded.with_context(|| path.display().to_string())
}

fn parse(source: &Source) -> anyhow::Result<Config> {
    let File {
        profile,
        mode,
        lockstep,
        safety,
        sessions,
        network,
        access,
        realtime,
        audit,
        mut robot,
        sensor,
        tap,
        ..
    } = toml::from_str(source.text)?;
    if robot.is_empty() {
        robot.push(Spanned::new(0..0, RobotTable::default()));
    }
    let mut robots: Vec<RobotConfig> = Vec::new();
    for table in robot {
        let span = table.span();
        let added = robot::resolve(source, &table, &robots)?;
        robots.extend(added);
        if robots.len() > MAX_ROBOTS {
            return Err(source
                .error(span, format!("one daemon serves {MAX_ROBOTS} arms and grippers at most")));
        }
    }
    if let Some(profile) = &profile
        && *profile.get_ref() == Profile::Core
        && robots.iter().any(|robot| !robot.embodiment.simulated)
    {
        return Err(source
            .error(profile.span(), r#"`profile` "core" is for simulated robots; use "robotics""#));
    }
    let mode = mode.filter(|mode| *mode.get_ref() == TimeModel::Lockstep);
    if let Some(mode) = &mode {
        let mut drivers = robots.iter().filter_map(|robot| robot.connection.driver.as_ref());
        if !drivers.all(|driver| matches!(driver, awpd_drivers::Options::Sim(_)))
            || !sensor.is_empty()
        {
            let why = r#"lockstep needs driver = "sim" and no [[sensor]], since anything else keeps its own time"#;
            return Err(source.error(mode.span(), why));
        }
    }
    let lockstep = mode.map(|_| Lockstep {
        tick_ms: lockstep.tick_ms.map_or(20, |ms| ms.0),
        authority: lockstep.tick_authority,
    });
    let watchdog_ms = safety.watchdog_ms.map_or(2000, |ms| ms.get_ref().0);
    if let Some(window) =
        sessions.reconnect_window_ms.as_ref().filter(|window| window.get_ref().0 < watchdog_ms)
    {
        return Err(source.error(
            window.span(),
            format!("`reconnect_window_ms` must be at least watchdog_ms, {watchdog_ms}"),
        ));
    }
    if let Some(gated) = safety
        .requires_approval
        .as_ref()
        .filter(|gated| gated.get_ref().iter().any(|name| !APPROVABLE.contains(&name.as_str())))
    {
        return Err(
            source.error(gated.span(), format!("`requires_approval` may name {APPROVABLE:?}"))
        );
    }
    for model in robots
        .iter_mut()
        .map(|robot| &mut robot.embodiment.model)
        .filter(|model| model.jaw.is_none())
    {
        model.parks_as_safe_state = safety.safe_state == SafeState::Park && lockstep.is_none();
    }
    let sensors = sensor::resolve(source, &sensor, &robots)?;
    let (embodiments, connections) =
        robots.into_iter().map(|it| (it.embodiment, it.connection)).unzip();
    let world = Settings {
        lockstep,
        records_payloads: audit.payloads,
        safe_state: safety.safe_state,
        requires_approval: safety
            .requires_approval
            .map_or(vec!["park".into()], Spanned::into_inner),
        approval_timeout_ms: safety.approval_timeout_ms.map_or(60_000, |ms| ms.0),
        profile: profile.map(Spanned::into_inner).unwrap_or_default(),
        watchdog_ms,
        stream_watchdog_ms: safety.stream_watchdog_ms.map_or(200, |ms| ms.0),
        max_duration_ms: safety.max_duration_ms.map_or(30_000, |ms| ms.0),
        heartbeat_interval_ms: sessions.heartbeat_interval_ms.map_or(5000, |ms| ms.0),
        reconnect_window_ms: sessions.reconnect_window_ms.map_or(30_000, |ms| ms.get_ref().0),
        embodiments,
        sensors,
        tokens: OwnTokens::default(),
        shm_socket: String::new(),
    };
    Ok(Config {
        world,
        connections,
        network: network::resolve(source, network)?,
        access: access::resolve(source, access)?,
        tap_rate_hz: tap.map(|tap| tap.rate_hz.map_or(100.0, |rate| rate.0)),
        priority: realtime.priority.map_or(80, |priority| priority.0 as u8),
        cpu: realtime.cpu.map(|cpu| cpu.0 as usize),
        audit_min_free_bytes: audit.min_free_mb.map_or(256, |mb| mb.0) * 1_000_000,
        audit_segment_bytes: audit.segment_mb.map_or(32, |mb| mb.0) * 1_000_000,
        audit_keep_bytes: audit.keep_mb.map(|mb| mb.0 * 1_000_000),
    })
}
