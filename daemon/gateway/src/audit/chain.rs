//! One session's hash chain, and the live file that holds its newest segment.

use super::archive;
use super::record::{self, FORMAT_VERSION};
use awpd_world::audit::{Body, Bundle, Direction, Event};
use awpd_world::{Binding, SessionId};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

/// No `close` record is longer.
const TAIL_BYTES: u64 = 512;
const BUNDLE_CLASS: &str = "replay_bundle";
/// Where a frame has its channel.
const TAPE_KEY: u64 = u64::MAX;

pub struct Chain {
    session: SessionId,
    clock_anchor: String,
    is_bundle: bool,
    segment: u64,
    /// `None` until the first flush of a segment.
    file: Option<File>,
    file_bytes: u64,
    /// Whole lines that have not been written yet.
    pending: String,
    /// The hash of the last line; empty before the first.
    prev_hash: String,
    last_ts_mono_ns: u64,
    /// After a recovery: the frames and the tape in the file, which the journal may offer again.
    journalled: HashSet<(u64, u64, u64)>,
    pub recovered: bool,
    pub closed: bool,
}

pub fn live_path(dir: &Path, session: SessionId) -> PathBuf {
    dir.join(format!("{session}.jsonl"))
}

fn fresh_path(dir: &Path, session: SessionId) -> PathBuf {
    archive::root(dir).join(format!("{session}.new"))
}

/// Settles the files that a crash left before they had their live name. A session's first is its
/// whole log, if it got as far as its header. Any later one has only a header.
pub fn recover_fresh_files(dir: &Path) -> io::Result<()> {
    for path in archive::list(&archive::root(dir))? {
        let session = archive::session_of(&path.with_extension(""));
        let Some(session) = session.filter(|it| path == fresh_path(dir, *it)) else { continue };
        let live = live_path(dir, session);
        if !live.try_exists()? && read_header(&path).is_ok() {
            fs::rename(path, live)?;
        } else {
            fs::remove_file(path)?;
        }
    }
    Ok(())
}

impl Chain {
    pub fn start(session: SessionId, clock_anchor: String, bundle: Option<&Bundle>) -> Self {
        let mut chain = Self::empty(session, clock_anchor, 0, bundle.is_some());
        chain.start_segment(bundle);
        chain
    }

    fn empty(session: SessionId, clock_anchor: String, segment: u64, is_bundle: bool) -> Self {
        Self {
            is_bundle,
            session,
            clock_anchor,
            segment,
            file: None,
            file_bytes: 0,
            pending: String::new(),
            prev_hash: String::new(),
            last_ts_mono_ns: 0,
            journalled: HashSet::new(),
            recovered: false,
            closed: false,
        }
    }

    fn start_segment(&mut self, bundle: Option<&Bundle>) {
        (self.segment, self.file, self.file_bytes) = (self.segment + 1, None, 0);
        let mut body = json!({
            "format": FORMAT_VERSION,
            "session_id": self.session.to_string(),
            "segment": self.segment,
            "clock_anchor": self.clock_anchor,
        });
        if let Some(bundle) = bundle {
            // A model has infinities, which JSON has not.
            let packed = rmp_serde::to_vec_named(bundle).expect("a bundle's header is plain data");
            (body["awpd"], body["world_b64"]) =
                (env!("CARGO_PKG_VERSION").into(), BASE64_STANDARD.encode(packed).into());
        }
        let class = if self.is_bundle { BUNDLE_CLASS } else { "audit_record" };
        self.note("header", &format!(r#"{body},"class":"{class}""#));
    }

    /// Appends a record of the log's own. `rest` is its body, and any further fields.
    fn note(&mut self, kind: &str, rest: &str) {
        let start = self.pending.len();
        record::push_start(&mut self.pending, self.last_ts_mono_ns, Direction::World, kind);
        self.pending.push_str(rest);
        self.link(start);
    }

    /// Ends the line that begins at `start`.
    fn link(&mut self, start: usize) {
        match self.prev_hash.as_str() {
            "" => self.pending.push_str(r#","prev_hash":null}"#),
            hash => self.pending.extend([r#","prev_hash":""#, hash, r#""}"#]),
        }
        self.prev_hash.clear();
        record::push_sha256(&mut self.prev_hash, &self.pending[start..]);
        self.pending.push('\n');
    }

    pub fn append(&mut self, mut event: Event, secrets: &[String]) {
        let key = match event.body {
            Body::Frame { binding: Binding::Shm, header, .. } => {
                Some((event.ts_mono_ns, header.channel_id.into(), header.seq))
            }
            Body::Tape { robot, serial, .. } => {
                event.ts_mono_ns = self.last_ts_mono_ns;
                Some((robot, TAPE_KEY, serial))
            }
            Body::Close(reason) => {
                self.last_ts_mono_ns = event.ts_mono_ns;
                return self.close(reason);
            }
            _ => None,
        };
        if !key.is_some_and(|key| self.journalled.contains(&key)) {
            let start = self.pending.len();
            record::push_event(&mut self.pending, &event, secrets, self.is_bundle);
            self.link(start);
            self.last_ts_mono_ns = event.ts_mono_ns;
        }
    }

    pub fn close(&mut self, reason: &'static str) {
        let line = record::close_line(self.last_ts_mono_ns, reason, &self.prev_hash);
        self.pending.extend([line.as_str(), "\n"]);
        self.closed = true;
    }

    /// Writes what is pending, and returns its size. After an error, call it again: nothing is lost.
    pub fn flush(&mut self, dir: &Path) -> io::Result<u64> {
        let bytes = self.pending.len() as u64;
        match &self.file {
            Some(file) => file.write_all_at(self.pending.as_bytes(), self.file_bytes)?,
            // A live file appears whole, with its header, and replaces the segment before it.
            None => {
                let fresh = fresh_path(dir, self.session);
                let file = File::options()
                    .write(true)
                    .create(true)
                    .truncate(true)
                    .mode(0o640)
                    .open(&fresh)?;
                file.write_all_at(self.pending.as_bytes(), 0)?;
                fs::rename(fresh, live_path(dir, self.session))?;
                self.file = Some(file);
            }
        }
        self.file_bytes += bytes;
        self.pending.clear();
        Ok(bytes)
    }

    pub fn file_bytes(&self) -> u64 {
        self.file_bytes
    }

    /// Gives the flushed live file its name in the archive, which is returned, and starts the next
    /// segment. The next flush takes the live name over.
    pub fn rotate(&mut self, dir: &Path) -> io::Result<PathBuf> {
        let archived = archive::new_segment_path(dir, self.session, self.segment)?;
        fs::hard_link(live_path(dir, self.session), &archived)?;
        self.start_segment(None);
        Ok(archived)
    }

    /// Takes up a live file that an earlier gateway left open. `None` if it was closed.
    pub fn recover(dir: &Path, session: SessionId) -> io::Result<Option<Self>> {
        let file = File::options().read(true).write(true).open(live_path(dir, session))?;
        if is_closed(&file)? {
            return Ok(None);
        }
        let header = read_header(&live_path(dir, session))?;
        let mut chain = Self::empty(session, header.clock_anchor, header.segment, header.is_bundle);
        let (mut reader, mut line, mut last_line) = (BufReader::new(&file), Vec::new(), Vec::new());
        while reader.read_until(b'\n', &mut line)? > 0
            && line.pop_if(|byte| *byte == b'\n').is_some()
        {
            let record: Value = serde_json::from_slice(&line).unwrap_or_default();
            let (number, body) = (|value: &Value| value.as_u64().unwrap_or(0), &record["body"]);
            chain.last_ts_mono_ns = number(&record["ts_mono_ns"]);
            if body["binding"] == "shm" {
                chain.journalled.insert((
                    chain.last_ts_mono_ns,
                    number(&body["channel_id"]),
                    number(&body["seq"]),
                ));
            } else if record["kind"] == "tape" {
                chain.journalled.insert((
                    number(&body["robot"]),
                    TAPE_KEY,
                    number(&body["serial"]),
                ));
            }
            chain.file_bytes += line.len() as u64 + 1;
            last_line = std::mem::take(&mut line);
        }
        // A rotation that was cut short left a second name for this very file.
        let _ = fs::remove_file(archive::segment_path(dir, session, chain.segment));
        file.set_len(chain.file_bytes)?;
        (chain.file, chain.recovered) = (Some(file), true);
        chain.prev_hash = record::sha256(&last_line);
        chain.note(
            "recovery",
            &json!({"torn_bytes": line.len(), "torn_sha256": record::sha256(&line)}).to_string(),
        );
        Ok(Some(chain))
    }
}

fn is_closed(file: &File) -> io::Result<bool> {
    let size = file.metadata()?.len();
    let mut tail = vec![0; size.min(TAIL_BYTES) as usize];
    let offset = size - tail.len() as u64;
    file.read_exact_at(&mut tail, offset)?;
    let last_line =
        tail.strip_suffix(b"\n").and_then(|lines| lines.rsplit(|byte| *byte == b'\n').next());
    Ok(last_line
        .and_then(|line| serde_json::from_slice::<Value>(line).ok())
        .is_some_and(|record| record["kind"] == "close"))
}

#[derive(serde::Deserialize)]
pub struct SegmentHeader {
    pub segment: u64,
    pub clock_anchor: String,
    #[serde(skip)]
    pub is_bundle: bool,
}

pub fn read_header(path: &Path) -> io::Result<SegmentHeader> {
    let mut line = String::new();
    BufReader::new(File::open(path)?).read_line(&mut line)?;
    let mut record: Value = serde_json::from_str(line.strip_suffix('\n').unwrap_or_default())?;
    let header =
        serde_json::from_value(record.get_mut("body").map(Value::take).unwrap_or_default())?;
    Ok(SegmentHeader { is_bundle: record["class"] == BUNDLE_CLASS, ..header })
}
