//! What `awpd status` shows. The field names are those of `--json`.

use crate::say;
use awpd_rt::Privileges;
use awpd_world::SessionSummary;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Serialize, Deserialize)]
pub struct Status {
    pub url: String,
    /// The URL with the pin of the daemon's key, if it has made its own certificate.
    pub connection_string: String,
    pub webtransport_url: String,
    pub console_url: String,
    pub rt_pid: u32,
    pub gateway_pid: Option<u32>,
    /// `estop`, `offline`, `moving` or `idle`, the first that applies to any robot.
    pub state: String,
    /// `streaming` or `lockstep`.
    pub mode: String,
    pub cycle: u64,
    pub overruns: u64,
    /// Whether priority, pinning and locked memory were all granted.
    pub realtime: bool,
    pub privileges: Privileges,
    /// Each privilege that is missing, with its remedy.
    pub missing: Vec<String>,
    pub realtime_cpu: usize,
    pub robots: Vec<RobotStatus>,
    pub timing: Timing,
    pub sessions: Vec<SessionSummary>,
    pub sensors: Vec<SensorStatus>,
    pub bus: BusAddress,
    pub gateway_restarts: u64,
    pub counters: Counters,
    pub audit: Audit,
}

#[derive(Serialize, Deserialize)]
pub struct RobotStatus {
    pub id: String,
    pub phase: String,
    pub q: Vec<f64>,
    pub dq: Vec<f64>,
    pub tip_p_m: [f64; 3],
    /// Why the robot has stopped itself, for as long as it has.
    pub fault: Option<String>,
    pub missed_cycles: u64,
    pub corrupt_replies: u64,
    /// A joint or the tip that is outside its limits, and may only move back.
    pub outside: Option<String>,
    pub last_stop: Option<LastStop>,
    /// How many there have been of each cause.
    pub stops: BTreeMap<String, u64>,
}

#[derive(Serialize, Deserialize)]
pub struct SensorStatus {
    pub id: String,
    pub layout: String,
    /// Why it gives no frames.
    pub fault: Option<String>,
}

/// What iceoryx2 must be configured with to reach the sensors' services and the tap.
#[derive(Clone, Serialize, Deserialize)]
pub struct BusAddress {
    pub root_path: std::path::PathBuf,
    pub prefix: String,
}

#[derive(Serialize, Deserialize)]
pub struct LastStop {
    pub cause: String,
    pub message: String,
    /// `CLOCK_MONOTONIC`.
    pub began_ns: u64,
    pub ago_s: f64,
    pub braking_ms: u32,
    pub tip_speed_mps: f64,
    pub tip_travel_m: f64,
}

/// Since the start, or since `--reset-timing`.
#[derive(Serialize, Deserialize)]
pub struct Timing {
    pub lateness: Spread,
    pub work: Spread,
    pub sense_to_act: Spread,
    pub missed_replies: u64,
    /// The last minute, the oldest first.
    pub recent: Vec<Second>,
}

/// The worst of a thousand cycles.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Second {
    pub lateness_us: f64,
    pub work_us: f64,
}

#[derive(Serialize, Deserialize)]
pub struct Spread {
    pub count: u64,
    pub p50_us: f64,
    pub p99_us: f64,
    pub p999_us: f64,
    pub max_us: f64,
    /// How many there are in each bin. Each bin ends at twice the last one's end.
    pub histogram: Vec<u64>,
}

impl Spread {
    pub const FIRST_BIN_NS: u64 = 250;
}

#[derive(Serialize, Deserialize)]
pub struct Counters {
    pub refused_connections: u64,
    pub malformed_messages: u64,
    pub dropped_frames: u64,
    pub throttled_messages: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Audit {
    /// Free space above the floor.
    pub room_mb: u64,
    /// At the present rate; null while nothing is written.
    pub hours_left: Option<f64>,
    pub backlog_bytes: u64,
}

impl std::fmt::Display for Spread {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { p50_us, p99_us, p999_us, max_us, .. } = self;
        write!(
            formatter,
            "median {p50_us:.2} µs, p99 {p99_us:.2} µs, p99.9 {p999_us:.1} µs, max {max_us:.0} µs"
        )
    }
}

pub fn session_line(session: &SessionSummary) -> String {
    let role = match &session.embodiments[..] {
        [] => "observes".into(),
        held => format!("holds {}", held.join(", ")),
    };
    let task = session.task.as_ref().map(|task| format!(", to {task:?}")).unwrap_or_default();
    format!("{session} {role}{task}{}", if session.suspended { "; suspended" } else { "" })
}

pub fn show(status: &Status, json: bool) -> anyhow::Result<()> {
    if json {
        return say(serde_json::to_string(status)?);
    }
    let row = |name: &str, text: String| say(format!("{name:13} {text}"));
    row("state", status.state.clone())?;
    row("mode", status.mode.clone())?;
    row("connect to", status.connection_string.clone())?;
    row("console", status.console_url.clone())?;
    let gateway = status.gateway_pid.map_or("restarting".into(), |pid| pid.to_string());
    row(
        "processes",
        format!(
            "real-time {}, gateway {gateway} ({} restarts)",
            status.rt_pid, status.gateway_restarts
        ),
    )?;
    row(
        "real-time",
        if status.realtime { format!("yes, on CPU {}", status.realtime_cpu) } else { "no".into() },
    )?;
    status.missing.iter().try_for_each(|missing| row("", missing.clone()))?;
    row("cycles", format!("{}, {} skipped", status.cycle, status.overruns))?;
    row("lateness", status.timing.lateness.to_string())?;
    row("work", status.timing.work.to_string())?;
    if status.timing.sense_to_act.count > 0 {
        row(
            "sense to act",
            format!("{}; {} missed", status.timing.sense_to_act, status.timing.missed_replies),
        )?;
    }
    row("sessions", status.sessions.len().to_string())?;
    for session in &status.sessions {
        row("", session_line(session))?;
    }
    let Counters { refused_connections, malformed_messages, dropped_frames, throttled_messages } =
        status.counters;
    row(
        "bad input",
        format!(
            "{refused_connections} connections refused, {malformed_messages} messages malformed, \
         {throttled_messages} throttled, {dropped_frames} frames dropped"
        ),
    )?;
    let hours = status
        .audit
        .hours_left
        .map(|hours| format!(", {hours:.0} hours at this rate"))
        .unwrap_or_default();
    row("audit disk", format!("{} MB above the floor{hours}", status.audit.room_mb))?;
    for robot in &status.robots {
        row(&robot.id, format!("{} at {:.3?}", robot.phase, robot.q))?;
        robot.fault.iter().chain(&robot.outside).try_for_each(|why| row("", why.clone()))?;
        if robot.missed_cycles + robot.corrupt_replies > 0 {
            row(
                "",
                format!(
                    "{} cycles missed, {} replies corrupt",
                    robot.missed_cycles, robot.corrupt_replies
                ),
            )?;
        }
        robot
            .last_stop
            .iter()
            .try_for_each(|stop| row("", format!("last stop: {}", stop.message)))?;
    }
    status.sensors.iter().try_for_each(|SensorStatus { id, layout, fault }| {
        row(id, format!("{layout}: {}", fault.as_deref().unwrap_or("live")))
    })
}
