//! The flight recorder's files, which are MCAP, and `awpd flights`.

use crate::say;
use anyhow::{Context, ensure};
use awpd_os::clock::now_ns;
use awpd_shm_layout::records::{Phase, RobotState, SetpointKind};
use jiff::{SignedDuration, Timestamp};
use mcap::records::{MessageHeader, Metadata};
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::fs;
use std::io::BufWriter;
use std::path::{Path, PathBuf};

pub const DIR: &str = "flights";
const FORMAT_VERSION: &str = "1";
/// For each robot and cause, so that routine stops cannot push out the record of a collision.
const KEPT_MAX: usize = 50;
const UNFINISHED: &str = ".unfinished";
const LOG_LEVEL_WARNING: u8 = 3;

/// One cycle.
#[derive(Clone)]
pub struct Moment {
    time_ns: u64,
    phase: Phase,
    asked_kind: Option<SetpointKind>,
    force_n: f32,
    tip_p_m: [f32; 3],
    /// Rows of the joints' commanded and measured positions and measured velocities, then what was asked.
    values: Vec<f32>,
}

pub struct Flight {
    pub robot: String,
    pub cause: String,
    pub sentence: String,
    pub stopped_ns: u64,
    pub joint_names: Vec<String>,
    pub moments: Vec<Moment>,
}

#[derive(Default, Serialize)]
struct Motion<'m> {
    phase: String,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    asked_q: &'m [f32],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    asked_dq: &'m [f32],
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    asked_tip: &'m [f32],
    commanded_q: &'m [f32],
    q: &'m [f32],
    dq: &'m [f32],
    tip_p_m: [f32; 3],
    #[serde(skip_serializing_if = "Option::is_none")]
    force_n: Option<f32>,
}

impl Moment {
    pub fn of(time_ns: u64, state: &RobotState, joints: usize, spare: Option<Self>) -> Self {
        let asked_kind = state.asked.has_values.then_some(state.asked.kind);
        let asked = &state.asked.values
            [..asked_kind.map_or(0, |kind| awpd_proto::packed::row_length(kind, joints))];
        let mut values = spare.map(|spare| spare.values).unwrap_or_default();
        values.clear();
        values.reserve_exact(3 * joints + asked.len());
        let rows = [&state.commanded_q[..joints], &state.q[..joints], &state.dq[..joints], asked];
        values.extend(rows.into_iter().flatten().map(|value| *value as f32));
        let (force_n, tip_p_m) = (state.force_n as f32, state.tip_p_m.map(|m| m as f32));
        Self { time_ns, phase: state.phase, asked_kind, force_n, tip_p_m, values }
    }

    fn motion(&self, joints: usize) -> Motion<'_> {
        let row = |index: usize| &self.values[index * joints..][..joints];
        let mut motion = Motion {
            phase: format!("{:?}", self.phase).to_lowercase(),
            commanded_q: row(0),
            q: row(1),
            dq: row(2),
            tip_p_m: self.tip_p_m,
            force_n: Some(self.force_n).filter(|force_n| force_n.is_finite()),
            ..Motion::default()
        };
        *match self.asked_kind {
            Some(SetpointKind::Velocity) => &mut motion.asked_dq,
            Some(SetpointKind::Twist | SetpointKind::Pose) => &mut motion.asked_tip,
            _ => &mut motion.asked_q,
        } = &self.values[3 * joints..];
        motion
    }
}

fn schemas() -> [Value; 2] {
    let [text, number, integer] = ["string", "number", "integer"].map(|kind| json!({"type": kind}));
    let (list, object) = (
        json!({"type": "array", "items": number}),
        |fields| json!({"type": "object", "properties": fields}),
    );
    [
        object(json!({
            "phase": text, "asked_q": list, "asked_dq": list, "asked_tip": list, "commanded_q": list,
            "q": list, "dq": list, "tip_p_m": list, "force_n": number,
        })),
        object(json!({
            "timestamp": object(json!({"sec": integer, "nsec": integer})), "level": integer, "message": text, "name": text,
        })),
    ]
}

pub fn save(dir: &Path, flight: &Flight) -> anyhow::Result<PathBuf> {
    let (wall, monotonic_ns) = (Timestamp::now(), now_ns());
    let at = |time_ns: u64| wall - SignedDuration::from_nanos((monotonic_ns - time_ns) as i64);
    let header = |channel_id, time_ns| {
        let log_time = at(time_ns).as_nanosecond() as u64;
        MessageHeader { channel_id, sequence: 0, log_time, publish_time: log_time }
    };
    let (Flight { robot, cause, sentence, .. }, stopped) = (flight, at(flight.stopped_ns));
    let ending = format!("Z-{robot}-{cause}.mcap");
    let path = dir.join(format!("{}{ending}", stopped.strftime("%Y%m%dT%H%M%S%.3f")));
    let file = tempfile::Builder::new()
        .prefix(UNFINISHED)
        .rand_bytes(0)
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o640))
        .tempfile_in(dir)?;
    let mut writer = mcap::WriteOptions::new()
        .chunk_size(Some(256 * 1024))
        .create(BufWriter::new(file.as_file()))?;
    let facts = [
        ("version", FORMAT_VERSION.into()),
        ("why", sentence.clone()),
        ("joints", json!(flight.joint_names).to_string()),
    ];
    writer.write_metadata(&Metadata {
        name: "awpd".into(),
        metadata: facts.map(|(key, text)| (key.into(), text)).into(),
    })?;
    let mut channel = |topic, name, schema: Value| {
        let schema = writer.add_schema(name, "jsonschema", schema.to_string().as_bytes())?;
        writer.add_channel(schema, topic, "json", &BTreeMap::new())
    };
    let [motion_schema, log_schema] = schemas();
    let (motion, log) = (
        channel("/motion", "awpd.Motion", motion_schema)?,
        channel("/stop", "foxglove.Log", log_schema)?,
    );
    for moment in &flight.moments {
        writer.write_to_known_channel(
            &header(motion, moment.time_ns),
            &serde_json::to_vec(&moment.motion(flight.joint_names.len()))?,
        )?;
    }
    let timestamp = json!({"sec": stopped.as_second(), "nsec": stopped.subsec_nanosecond()});
    let entry = json!({"timestamp": timestamp, "level": LOG_LEVEL_WARNING, "message": sentence, "name": robot});
    writer.write_to_known_channel(&header(log, flight.stopped_ns), entry.to_string().as_bytes())?;
    writer.finish()?;
    writer.into_inner().into_inner().map_err(|error| error.into_error())?.sync_all()?;
    file.persist(&path)?;
    let mut alike = list(dir)?;
    // A clock that was set back must not have this one taken for the oldest.
    alike.retain(|other| other.to_string_lossy().ends_with(&ending) && *other != path);
    alike.iter().rev().skip(KEPT_MAX - 1).try_for_each(fs::remove_file)?;
    Ok(path)
}

/// Removes the recording that a crash cut short, if there is one.
pub fn clear_unfinished(dir: &Path) {
    let _ = fs::remove_file(dir.join(UNFINISHED));
}

/// The oldest first.
fn list(dir: &Path) -> std::io::Result<Vec<PathBuf>> {
    let mut paths =
        fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "mcap"));
    paths.sort();
    Ok(paths)
}

fn sentence_of(path: &Path) -> anyhow::Result<String> {
    let bytes = fs::read(path)?;
    let summary = mcap::Summary::read(&bytes)?.context("it has no summary")?;
    let mut facts = mcap::read::metadata(
        &bytes,
        summary.metadata_indexes.first().context("it has no metadata")?,
    )?;
    facts.metadata.remove("why").context("it gives no cause")
}

/// Lists the recordings, or copies the newest to `out`.
pub fn run(state_dir: &Path, out: Option<&Path>) -> anyhow::Result<()> {
    let dir = state_dir.join(DIR);
    let paths = list(&dir)
        .with_context(|| format!("cannot read {dir:?}; give the daemon's --state-dir"))?;
    let Some(newest) = paths.last() else {
        ensure!(out.is_none(), "no stop has been recorded");
        return say("no stop has been recorded");
    };
    if let Some(out) = out {
        let mut copy = fs::File::create_new(out)
            .with_context(|| format!("cannot make {out:?}; choose a new name"))?;
        std::io::copy(&mut fs::File::open(newest)?, &mut copy)?;
        return say(sentence_of(newest)?);
    }
    paths.iter().try_for_each(|path| {
        say(format!(
            "{}\n  {}",
            path.display(),
            sentence_of(path).unwrap_or_else(|error| format!("unreadable: {error}"))
        ))
    })
}
