//! Checks the hash chains in an audit directory.

use super::record::{FORMAT_VERSION, sha256};
use super::{archive, chain};
use anyhow::{Context, anyhow, bail, ensure};
use awpd_world::SessionId;
use serde::Deserialize;
use serde_json::Value;
use std::collections::BTreeSet;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// Above any record: a message has 1 MiB at most, and redaction can only lengthen it severalfold.
const LINE_BYTES_MAX: u64 = 16 << 20;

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

/// The sessions that have a log in `dir`.
pub fn sessions(dir: &Path) -> anyhow::Result<BTreeSet<SessionId>> {
    ensure!(
        dir.is_dir(),
        "{dir:?} is not a directory; give the `audit` folder of the state directory"
    );
    let paths = [archive::list(dir)?, archive::list(&archive::root(dir))?].concat();
    let is_log = |path: &&PathBuf| path.extension().is_some_and(|end| end == "jsonl");
    if let Some(stray) =
        paths.iter().filter(is_log).find(|path| archive::session_of(path).is_none())
    {
        bail!("{stray:?} is not named after a session; give it back its name, or move it away");
    }
    Ok(paths.iter().filter_map(|path| archive::session_of(path)).collect())
}

/// An error names the file and the line at which the chain breaks.
pub fn session(dir: &Path, session: SessionId) -> anyhow::Result<Intact> {
    // Opened first, so that a rotation meanwhile can only make it a segment that is read twice.
    let live_path = chain::live_path(dir, session);
    let live = File::open(&live_path)
        .map(Some)
        .or_else(|error| if live_path.exists() { Err(error) } else { Ok(None) })?;
    let archived = archive::list(&archive::root(dir).join(session.to_string()))?;
    let names = archived
        .iter()
        .filter_map(|path| path.to_str()?.trim_end_matches(".zst").strip_suffix(".jsonl"));
    let mut checker =
        Checker { session, prev_hash: None, segment: 0, torn: false, intact: Intact::default() };
    for name in names.collect::<BTreeSet<_>>() {
        let (plain, packed) =
            (PathBuf::from(format!("{name}.jsonl")), PathBuf::from(format!("{name}.jsonl.zst")));
        match File::open(&plain) {
            Ok(file) => checker.file(&plain, file, false)?,
            Err(_) => checker.file(&packed, zstd::Decoder::new(File::open(&packed)?)?, false)?,
        }
    }
    if let Some(file) = live {
        // With no name left or with two, it has been archived, and was checked there.
        let archived = file.metadata()?.nlink() != 1;
        checker.file(&live_path, file, archived)?;
    }
    Ok(checker.intact)
}

struct Checker {
    session: SessionId,
    prev_hash: Option<String>,
    segment: u64,
    torn: bool,
    intact: Intact,
}

impl Checker {
    /// With `maybe_seen`, a file whose segment has been checked already is passed over.
    fn file(&mut self, path: &Path, content: impl Read, maybe_seen: bool) -> anyhow::Result<()> {
        let (mut reader, mut line) = (BufReader::with_capacity(1 << 16, content), Vec::new());
        for number in 1_u64.. {
            let place = || format!("{}, line {number}", path.display());
            line.clear();
            reader
                .by_ref()
                .take(LINE_BYTES_MAX)
                .read_until(b'\n', &mut line)
                .with_context(place)?;
            let Some(record) = line.strip_suffix(b"\n") else {
                ensure!(number > 1, "{}: the header is missing", place());
                ensure!(
                    line.is_empty() || !self.intact.closed,
                    "{}: text follows the close record",
                    place()
                );
                ensure!((line.len() as u64) < LINE_BYTES_MAX, "{}: the line is too long", place());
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
            self.record(record).with_context(place)?;
        }
        self.intact.files += 1;
        Ok(())
    }

    fn header(&self, line: &[u8]) -> anyhow::Result<u64> {
        let record: Value = serde_json::from_slice(line)?;
        let body = &record["body"];
        ensure!(record["kind"] == "header", "the header is missing");
        ensure!(
            body["format"] == FORMAT_VERSION,
            "the format is {}; verify it with a newer awpd",
            body["format"]
        );
        ensure!(body["session_id"] == self.session.to_string(), "this is another session's log");
        body["segment"].as_u64().ok_or_else(|| anyhow!("the header has no segment number"))
    }

    fn record(&mut self, line: &[u8]) -> anyhow::Result<()> {
        let link: Link = serde_json::from_slice(line).context("this is not a record")?;
        ensure!(!self.intact.closed, "a record follows the close record");
        ensure!(
            !self.torn && link.prev_hash == self.prev_hash.as_deref(),
            "prev_hash does not match: this record or the one before it was changed, removed or moved"
        );
        self.prev_hash = Some(sha256(line));
        self.intact.records += 1;
        self.intact.closed = link.kind == "close";
        Ok(())
    }
}
