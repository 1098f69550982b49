//! Reads a log, and checks its hash chain on the way.

use super::Source;
use super::record::{FORMAT_VERSION, close_line, sha256};
use super::source::Segment;
use anyhow::{Context, anyhow, ensure};
use awpd_proto::rpc::{MAX_VALUES, has_more_values};
use serde::Deserialize;
use serde_json::Value;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

/// Above any record, the longest of which is a sensor's frame of 32 MiB in base64.
const LINE_BYTES_MAX: u64 = 48 << 20;

/// A message's, and then some for its record.
const LINE_VALUES_MAX: usize = MAX_VALUES + 100;

/// A chain that holds.
#[derive(Debug, Default)]
pub struct Intact {
    pub records: u64,
    pub files: usize,
    /// It ends in a `close` record. Otherwise it is still being written, or was cut short.
    pub closed: bool,
}

#[derive(Deserialize)]
struct Link<'l> {
    kind: &'l str,
    prev_hash: Option<&'l str>,
}

/// An error names the file and the line at which the chain breaks.
pub fn check(source: &Source) -> anyhow::Result<Intact> {
    read(source, |file| file, |_, _| Ok(()))
}

/// As `check`, and gives `visit` each record's kind and line once the next has vouched for it.
/// `wrap` sees the files, for a progress bar.
pub fn read<R: Read>(
    source: &Source,
    wrap: impl Fn(File) -> R,
    visit: impl FnMut(&str, &[u8]) -> anyhow::Result<()>,
) -> anyhow::Result<Intact> {
    let session = source.session().map(|session| session.to_string());
    let mut checker = Checker {
        session,
        visit,
        unvouched: None,
        prev_hash: None,
        segment: 0,
        torn: false,
        intact: Intact::default(),
    };
    for segment in source.segments()? {
        let Segment { path, file, maybe_seen } = segment?;
        checker.file(&path, plain(&path, wrap(file))?, maybe_seen)?;
    }
    checker.hand_over().map(|()| checker.intact)
}

/// The log's first record, which nothing has vouched for yet.
pub fn header(source: &Source) -> anyhow::Result<Value> {
    let Segment { path, file, .. } = source.segments()?.next().context("it has no file")??;
    let mut line = Vec::new();
    let read = read_line(&mut BufReader::new(plain(&path, file)?), &mut line);
    let header = read.and_then(|()| Ok(serde_json::from_slice(&line)?));
    header.with_context(|| format!("{}, line 1: this is no audit log's header", path.display()))
}

fn read_line(reader: &mut impl BufRead, line: &mut Vec<u8>) -> anyhow::Result<()> {
    line.clear();
    let count = reader.take(LINE_BYTES_MAX).read_until(b'\n', line)?;
    ensure!((count as u64) < LINE_BYTES_MAX, "the line is too long");
    ensure!(!has_more_values(line, LINE_VALUES_MAX), "the line has too many values");
    Ok(())
}

fn plain<'r>(path: &Path, content: impl Read + 'r) -> std::io::Result<Box<dyn Read + 'r>> {
    let is_packed = path.extension().is_some_and(|end| end == "zst");
    Ok(if is_packed { Box::new(zstd::Decoder::new(content)?) } else { Box::new(content) })
}

/// A record whose hash no later one has confirmed yet.
struct Unvouched {
    kind: String,
    line: Vec<u8>,
    file: usize,
    number: u64,
}

struct Checker<V> {
    session: Option<String>,
    visit: V,
    unvouched: Option<Unvouched>,
    prev_hash: Option<String>,
    segment: u64,
    torn: bool,
    intact: Intact,
}

impl<V: FnMut(&str, &[u8]) -> anyhow::Result<()>> Checker<V> {
    /// With `maybe_seen`, a file whose segment has been checked already is passed over.
    fn file(&mut self, path: &Path, content: impl Read, maybe_seen: bool) -> anyhow::Result<()> {
        let (mut reader, mut line) = (BufReader::with_capacity(1 << 16, content), Vec::new());
        for number in 1_u64.. {
            let place = || format!("{}, line {number}", path.display());
            read_line(&mut reader, &mut line).with_context(place)?;
            let Some(record) = line.strip_suffix(b"\n") else {
                ensure!(number > 1, "{}: the header is missing", place());
                ensure!(
                    line.is_empty() || !self.intact.closed,
                    "{}: text follows the close record",
                    place()
                );
                self.torn = !line.is_empty();
                break;
            };
            if number == 1 {
                let segment = self.header(record).with_context(place)?;
                if maybe_seen && segment <= self.segment {
                    return Ok(());
                }
                ensure!(
                    segment == self.segment + 1,
                    "{}: segment {} is missing",
                    place(),
                    self.segment + 1
                );
                self.segment = segment;
            }
            let kind = self.record(record).with_context(place)?.into();
            self.hand_over()?;
            self.unvouched =
                Some(Unvouched { kind, line: record.into(), file: self.intact.files + 1, number });
        }
        self.intact.files += 1;
        Ok(())
    }

    fn hand_over(&mut self) -> anyhow::Result<()> {
        let Some(Unvouched { kind, line, file, number }) = self.unvouched.take() else {
            return Ok(());
        };
        (self.visit)(&kind, &line).with_context(|| format!("segment {file}, line {number}"))
    }

    fn header(&mut self, line: &[u8]) -> anyhow::Result<u64> {
        let record: Value = serde_json::from_slice(line)?;
        let body = &record["body"];
        ensure!(record["kind"] == "header", "the header is missing");
        ensure!(
            body["format"] == FORMAT_VERSION,
            "the format is {}; verify it with a newer awpd",
            body["format"]
        );
        let session = self
            .session
            .get_or_insert_with(|| body["session_id"].as_str().unwrap_or_default().into());
        ensure!(body["session_id"] == **session, "this is another session's log");
        body["segment"].as_u64().ok_or_else(|| anyhow!("the header has no segment number"))
    }

    /// Returns its kind.
    fn record<'l>(&mut self, line: &'l [u8]) -> anyhow::Result<&'l str> {
        let link: Link = serde_json::from_slice(line).context("this is not a record")?;
        ensure!(!self.intact.closed, "a record follows the close record");
        ensure!(
            !self.torn && link.prev_hash == self.prev_hash.as_deref(),
            "prev_hash does not match: this record or the one before it was changed, removed or moved"
        );
        if link.kind == "close" {
            let record: Value = serde_json::from_slice(line)?;
            let (ts_mono_ns, reason) =
                (record["ts_mono_ns"].as_u64(), record["body"]["reason"].as_str());
            let sealed = close_line(
                ts_mono_ns.unwrap_or(0),
                reason.unwrap_or(""),
                link.prev_hash.unwrap_or(""),
            );
            ensure!(
                line == sealed.as_bytes(),
                "the close record does not match its seal: it was changed"
            );
        }
        self.prev_hash = Some(sha256(line));
        self.intact.records += 1;
        self.intact.closed = link.kind == "close";
        Ok(link.kind)
    }
}
