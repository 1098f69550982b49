//! Everything in a recording, as MCAP.

use super::motion::Moment;
use super::{Channels, write_whole};
use crate::recording::{Frame, Line, Record, Recording, decode};
use awpd_proto::packed::{self, Proprio, Setpoint};
use awpd_world::{Channel, Embodiment};
use indicatif::ProgressBar;
use mcap::records::{MessageHeader, Metadata};
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::BufWriter;
use std::path::Path;

#[derive(Clone, Copy)]
enum Schema {
    Motion,
    Image,
    /// Any JSON object.
    Json,
    Bytes,
}

impl Schema {
    fn declared(self) -> Option<(&'static str, Value)> {
        let [text, number, integer] =
            ["string", "number", "integer"].map(|kind| json!({"type": kind}));
        let list = json!({"type": "array", "items": number});
        let object = |fields| json!({"type": "object", "properties": fields});
        Some(match self {
            Self::Motion => (
                "awpd.Cycle",
                object(
                    json!({"q": list, "dq": list, "commanded_q": list, "asked_q": list, "force_n": number}),
                ),
            ),
            Self::Image => (
                "foxglove.CompressedImage",
                object(json!({
                    "timestamp": object(json!({"sec": integer, "nsec": integer})), "frame_id": text, "format": text,
                    "data": {"type": "string", "contentEncoding": "base64"},
                })),
            ),
            Self::Json => ("awpd.Json", object(json!({}))),
            Self::Bytes => return None,
        })
    }
}

struct Writer {
    mcap: mcap::Writer<BufWriter<File>>,
    topics: HashMap<String, u16>,
    /// Of the recording that is being written.
    anchor_unix_ns: u64,
    messages: u64,
}

/// Returns what was written, in words.
pub fn write(recordings: &[Recording], out: &Path, bar: &ProgressBar) -> anyhow::Result<String> {
    bar.set_length(recordings.iter().map(|it| it.source.size_bytes()).sum::<anyhow::Result<_>>()?);
    write_whole(out, |path| {
        let options = mcap::WriteOptions::new().compression_level(1);
        let mcap = options.create(BufWriter::new(File::create_new(path)?))?;
        let mut writer = Writer { mcap, topics: HashMap::new(), anchor_unix_ns: 0, messages: 0 };
        recordings.iter().try_for_each(|recording| writer.add_recording(recording, bar))?;
        writer.mcap.finish()?;
        writer.mcap.into_inner().into_inner()?.sync_all()?;
        Ok(format!("{} messages on {} topics", writer.messages, writer.topics.len()))
    })
}

impl Writer {
    fn add_recording(&mut self, recording: &Recording, bar: &ProgressBar) -> anyhow::Result<()> {
        let (robots, channels) = (&recording.bundle.settings.embodiments, Channels::of(recording));
        let joints = |it: &Embodiment| {
            json!(it.model.joints.iter().map(|joint| &joint.name).collect::<Vec<_>>())
        };
        let names = robots.iter().map(|it| (format!("{}.joints", it.id), joints(it).to_string()));
        let facts = [
            ("class", "derived_dataset_export".into()),
            ("clock_anchor", recording.anchor.to_string()),
        ];
        let metadata = names.chain(facts.map(|(key, text)| (key.into(), text))).collect();
        self.mcap.write_metadata(&Metadata { name: recording.source.to_string(), metadata })?;
        self.anchor_unix_ns = recording.anchor.as_nanosecond().try_into()?;
        let mut motions: Vec<_> =
            robots.iter().map(|it| (format!("/motion/{}", it.id), Moment::default())).collect();
        let visit = |record: Record| match record {
            Record::Message(Line { ts_mono_ns, direction, body }) => {
                let message = json!({"from": direction, "message": body}).to_string();
                self.add("/control", Schema::Json, ts_mono_ns, message.as_bytes())
            }
            Record::Tape { robot, entries } => {
                let (topic, moment) = &mut motions[robot];
                moment.follow(&entries, |moment| {
                    let Some(moment) = moment else { return Ok(()) };
                    self.add(
                        topic,
                        Schema::Motion,
                        recording.session_ns(moment.tape_ns),
                        &serde_json::to_vec(moment)?,
                    )
                })
            }
            Record::Frame(Line { body: frame, .. }) | Record::Sample(frame) => {
                self.add_frame(&channels, robots, &frame)
            }
            Record::Input(_) => Ok(()),
        };
        recording.read(&["message", "tape", "frame", "sample"], bar, visit).map(drop)
    }

    fn add_frame(
        &mut self,
        channels: &Channels,
        robots: &[Embodiment],
        frame: &Frame,
    ) -> anyhow::Result<()> {
        let Some((Channel { name, modality, robot, .. }, feed)) = channels.get(frame) else {
            return Ok(());
        };
        let (topic, ts_mono_ns) = (format!("/{name}"), frame.ts_mono_ns);
        if let Some((_, jpeg_b64)) = channels.jpeg(frame) {
            let unix_ns = self.anchor_unix_ns + ts_mono_ns;
            let timestamp =
                json!({"sec": unix_ns / 1_000_000_000, "nsec": unix_ns % 1_000_000_000});
            let image = json!({"timestamp": timestamp, "frame_id": name, "format": "jpeg", "data": jpeg_b64});
            return self.add(&topic, Schema::Image, ts_mono_ns, image.to_string().as_bytes());
        }
        let Some(payload) = frame.payload_b64.map(decode).transpose()? else { return Ok(()) };
        if feed.is_some() {
            return self.add(&topic, Schema::Bytes, ts_mono_ns, &payload);
        }
        // An agent's frame may be anything. The log keeps it; here it is left out.
        match as_json(modality, payload, robots[*robot].model.joints.len()) {
            Some(json) => self.add(&topic, Schema::Json, ts_mono_ns, &json),
            None => Ok(()),
        }
    }

    fn add(
        &mut self,
        topic: &str,
        schema: Schema,
        ts_mono_ns: u64,
        data: &[u8],
    ) -> anyhow::Result<()> {
        let channel_id = match self.topics.get(topic) {
            Some(id) => *id,
            None => {
                let (schema_id, encoding) = match schema.declared() {
                    Some((name, it)) => (
                        self.mcap.add_schema(name, "jsonschema", it.to_string().as_bytes())?,
                        "json",
                    ),
                    None => (0, "application/octet-stream"),
                };
                let id = self.mcap.add_channel(schema_id, topic, encoding, &BTreeMap::new())?;
                *self.topics.entry(topic.into()).or_insert(id)
            }
        };
        let log_time = self.anchor_unix_ns.saturating_add(ts_mono_ns);
        self.messages += 1;
        let header = MessageHeader { channel_id, sequence: 0, log_time, publish_time: log_time };
        Ok(self.mcap.write_to_known_channel(&header, data)?)
    }
}

#[derive(Serialize)]
struct Observed<'p> {
    cycle: u64,
    q: &'p [f64],
    dq: &'p [f64],
    commanded_q: &'p [f64],
    p_m: [f64; 3],
    q_xyzw: [f64; 4],
    v_mps: [f64; 3],
    gripper: Option<f64>,
    force_n: Option<f64>,
}

#[derive(Serialize)]
struct Asked<'s> {
    kind: String,
    values: &'s [f64],
    gripper: Option<f64>,
}

fn as_json(modality: &str, payload: Vec<u8>, joints: usize) -> Option<Vec<u8>> {
    match modality {
        packed::PROPRIO_MODALITY => {
            let Proprio { cycle, q, dq, commanded_q, p_m, q_xyzw, v_mps, gripper, force_n, .. } =
                Proprio::decode(&payload)?;
            let [q, dq, commanded_q] = [&q, &dq, &commanded_q].map(|row| &row[..joints]);
            let observed =
                Observed { cycle, q, dq, commanded_q, p_m, q_xyzw, v_mps, gripper, force_n };
            serde_json::to_vec(&observed).ok()
        }
        packed::SERVO_MODALITY => {
            let setpoint = Setpoint::decode(&payload, joints).ok()?;
            let values = &setpoint.values()[..packed::row_length(setpoint.kind, joints)];
            let kind = format!("{:?}", setpoint.kind).to_lowercase();
            serde_json::to_vec(&Asked { kind, values, gripper: setpoint.gripper() }).ok()
        }
        _ => serde_json::from_slice::<Value>(&payload).ok()?.is_object().then_some(payload),
    }
}
