//! Finding a session's log, and its files in their order.

use super::{archive, chain};
use anyhow::{Context, bail, ensure};
use awpd_world::SessionId;
use std::collections::BTreeSet;
use std::fmt;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub enum Source {
    /// In an audit directory.
    Session(PathBuf, SessionId),
    /// A log of one segment that has been copied out, under any name.
    File(PathBuf),
}

pub struct Segment {
    pub path: PathBuf,
    pub file: File,
    /// It has been archived meanwhile, so it may have come before.
    pub maybe_seen: bool,
}

impl fmt::Display for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Session(_, session) => session.fmt(formatter),
            Self::File(path) => path.display().fmt(formatter),
        }
    }
}

impl Source {
    /// Every log in an audit directory.
    pub fn all_in(dir: &Path) -> anyhow::Result<Vec<Self>> {
        ensure!(
            dir.is_dir(),
            "{dir:?} is not a directory; give the `audit` folder of the state directory"
        );
        let paths = archive::entries(dir)?;
        let is_log = |path: &&PathBuf| path.extension().is_some_and(|end| end == "jsonl");
        if let Some(stray) =
            paths.iter().filter(is_log).find(|path| archive::session_of(path).is_none())
        {
            bail!("{stray:?} is not named after a session; give it back its name, or move it away");
        }
        Ok(archive::sessions(&paths)
            .into_iter()
            .map(|session| Self::Session(dir.into(), session))
            .collect())
    }

    /// By its file, its folder in the archive, or the id of a session in `audit_dir`.
    pub fn named(name: &Path, audit_dir: &Path) -> anyhow::Result<Self> {
        let parent = name.parent().unwrap_or(name);
        let source = match archive::session_of(name) {
            Some(session) if name.is_dir() => Self::Session(parent.join(".."), session),
            Some(session) if name.exists() || !parent.as_os_str().is_empty() => {
                Self::Session(parent.into(), session)
            }
            Some(session) => Self::Session(audit_dir.into(), session),
            None => Self::File(name.into()),
        };
        let is_there = source
            .segments()
            .is_ok_and(|mut segments| segments.next().is_some_and(|it| it.is_ok()));
        ensure!(
            is_there,
            "there is no log {name:?} that this user may read; give its file, or a session's id from `awpd audit verify`"
        );
        Ok(source)
    }

    pub fn session(&self) -> Option<SessionId> {
        if let Self::Session(_, session) = self { Some(*session) } else { None }
    }

    /// On the disk, and so partly compressed.
    pub fn size_bytes(&self) -> anyhow::Result<u64> {
        self.segments()?.map(|segment| Ok(segment?.file.metadata()?.len())).sum()
    }

    /// Each is opened only when its turn comes.
    pub fn segments(
        &self,
    ) -> anyhow::Result<impl Iterator<Item = anyhow::Result<Segment>> + use<>> {
        let (live_path, archived) = match self {
            Self::Session(dir, session) => {
                (chain::live_path(dir, *session), Some(archive::folder(dir, *session)))
            }
            Self::File(path) => (path.clone(), None),
        };
        // Opened first, so that a rotation meanwhile can only make it a segment that is read twice.
        let live = match File::open(&live_path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            opened => Some(opened.with_context(|| format!("cannot read {live_path:?}"))?),
        };
        let archived = archived.map(|dir| archive::list(&dir)).transpose()?.unwrap_or_default();
        let plain =
            archived.iter().filter_map(|path| Some(path.to_str()?.trim_end_matches(".zst")));
        let plain: BTreeSet<_> =
            plain.filter(|name| name.ends_with(".jsonl")).map(PathBuf::from).collect();
        let archived = plain.into_iter().map(|path| {
            let (file, path) = match File::open(&path) {
                Ok(file) => (file, path),
                Err(_) => {
                    let packed = path.with_extension("jsonl.zst");
                    (
                        File::open(&packed).with_context(|| format!("cannot read {packed:?}"))?,
                        packed,
                    )
                }
            };
            Ok(Segment { path, file, maybe_seen: false })
        });
        Ok(archived.chain(live.into_iter().map(move |file| {
            // With no name left or with two, it has been archived.
            let maybe_seen = file.metadata()?.nlink() != 1;
            Ok(Segment { path: live_path.clone(), file, maybe_seen })
        })))
    }
}
