//! A replay bundle, read as typed records.

use anyhow::Context;
use awpd_gateway::audit::Source;
use awpd_gateway::audit::verify::{self, Intact};
use awpd_proto::sensor::MAX_DATA_BYTES;
use awpd_shm_layout::arena::Stepper;
use awpd_shm_layout::{MAX_ROBOTS, MAX_SENSOR_CHANNELS};
use awpd_world::Outside;
use awpd_world::audit::Bundle;
use base64::prelude::{BASE64_STANDARD, Engine};
use indicatif::ProgressBar;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

/// Follows the name of a log or a directory.
pub const HASH_ONLY: &str = "has no replay bundle, only the hashes of frames. To record payloads, set \
    `payloads = true` under [audit], restart the daemon, and run a session that binds a robot";

pub struct Recording {
    pub source: Source,
    /// When the session clock showed zero.
    pub anchor: Timestamp,
    pub(crate) awpd_version: String,
    pub bundle: Bundle,
}

#[derive(Clone, Copy, PartialEq, Deserialize, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    World,
    Agent,
    Approver,
}

#[derive(Deserialize)]
pub struct Line<B> {
    pub ts_mono_ns: u64,
    pub direction: Direction,
    pub body: B,
}

/// The body of a `frame` or of a `sample`.
#[derive(Deserialize)]
pub struct Frame<'l> {
    pub channel_id: u16,
    pub seq: u64,
    pub ts_mono_ns: u64,
    pub tick: Option<u64>,
    pub payload_sha256: Option<&'l str>,
    pub payload_b64: Option<&'l str>,
    pub jpeg_b64: Option<&'l str>,
}

#[derive(Deserialize)]
struct Tape<'l> {
    robot: usize,
    entries_b64: Option<&'l str>,
}

pub enum Record<'l> {
    Message(Line<Value>),
    Frame(Line<Frame<'l>>),
    Sample(Frame<'l>),
    Tape { robot: usize, entries: Vec<u8> },
    Input(Outside),
}

pub fn decode(base64: &str) -> anyhow::Result<Vec<u8>> {
    Ok(BASE64_STANDARD.decode(base64)?)
}

/// Whether a config could have given these sizes and indices, on which all later code relies.
fn is_sound(Bundle { settings, robots, .. }: &Bundle) -> bool {
    const RATE_MIN_HZ: f64 = 1e-4;
    const TIME_MAX_MS: u64 = u32::MAX as u64;
    let (embodiments, sensors) = (&settings.embodiments, &settings.sensors);
    let indices = embodiments.iter().filter_map(|it| it.gripper);
    let mut indices =
        indices.chain(sensors.iter().filter_map(|it| it.robot)).chain(robots.iter().copied());
    let times_ms = [
        settings.approval_timeout_ms,
        settings.watchdog_ms,
        settings.stream_watchdog_ms,
        settings.max_duration_ms,
        settings.heartbeat_interval_ms,
        settings.reconnect_window_ms,
    ];
    (1..=MAX_ROBOTS).contains(&embodiments.len())
        && embodiments.iter().all(|it| it.model.is_sound() && it.max_action_rate_hz >= RATE_MIN_HZ)
        && indices.all(|index| index < embodiments.len())
        && sensors.len() <= MAX_SENSOR_CHANNELS
        && sensors.iter().all(|it| it.layout.decoded_bytes() <= MAX_DATA_BYTES)
        && times_ms.iter().all(|ms| *ms <= TIME_MAX_MS)
        && settings.lockstep.is_none_or(|it| (1..=Stepper::CYCLES_MAX).contains(&it.tick_ms))
}

impl Recording {
    /// `None` for a log that is no replay bundle.
    pub fn open(source: Source) -> anyhow::Result<Option<Self>> {
        let header = verify::header(&source)?;
        let (body, text) =
            (&header["body"], |value: &Value| value.as_str().unwrap_or_default().to_owned());
        if header["class"] != "replay_bundle" {
            return Ok(None);
        }
        let damaged = format!("{source}: its header is damaged");
        let bundle = rmp_serde::from_slice(&decode(&text(&body["world_b64"]))?);
        let bundle = bundle.context(damaged.clone())?;
        anyhow::ensure!(is_sound(&bundle), "{damaged}: no config could give its settings");
        let (anchor, awpd_version) = (text(&body["clock_anchor"]).parse()?, text(&body["awpd"]));
        Ok(Some(Self { source, anchor, awpd_version, bundle }))
    }

    /// A time on the tape, on the session clock.
    pub(crate) fn session_ns(&self, tape_ns: u64) -> u64 {
        tape_ns.saturating_sub(self.bundle.clock_origin_ns)
    }

    /// Gives `visit` each record of the `kinds`, in order, and checks the whole chain.
    pub(crate) fn read(
        &self,
        kinds: &[&str],
        bar: &ProgressBar,
        mut visit: impl FnMut(Record) -> anyhow::Result<()>,
    ) -> anyhow::Result<Intact> {
        let take = |kind: &str, line: &[u8]| match kind {
            _ if !kinds.contains(&kind) => Ok(()),
            "message" => visit(Record::Message(serde_json::from_slice(line)?)),
            "frame" => visit(Record::Frame(serde_json::from_slice(line)?)),
            "sample" => visit(Record::Sample(serde_json::from_slice::<Line<_>>(line)?.body)),
            "input" => visit(Record::Input(serde_json::from_slice::<Line<_>>(line)?.body)),
            _ => {
                let Tape { robot, entries_b64 } = serde_json::from_slice::<Line<_>>(line)?.body;
                anyhow::ensure!(
                    robot < self.bundle.settings.embodiments.len(),
                    "there is no robot {robot}"
                );
                let entries = entries_b64
                    .context("this piece of tape was left out, as an agent put a token in it")?;
                visit(Record::Tape { robot, entries: decode(entries)? })
            }
        };
        verify::read(&self.source, |file| bar.wrap_read(file), take)
    }
}
