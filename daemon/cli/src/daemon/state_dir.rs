//! The state directory: one daemon's lock, tokens and sockets.

use super::latch;
use crate::config::Access;
use anyhow::{Context, bail, ensure};
use awpd_os::paths::{AGENT_TOKEN, AGENTS_DIR, APPROVER_TOKEN, CONTROL_SOCKET, SHM_SOCKET};
use awpd_os::socket;
use rustix::fs::Mode;
use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};

pub const AUDIT_DIR: &str = "audit";
const TOKEN_CHARS_MIN: usize = 16;

pub struct StateDir {
    pub path: PathBuf,
    pub agent_token: String,
    pub approver_token: String,
    /// The kernel drops the lock when this process dies, so a crash needs no clean-up.
    _lock: File,
}

impl StateDir {
    pub fn claim(path: &Path) -> anyhow::Result<Self> {
        let make_dir = |path: &Path| DirBuilder::new().recursive(true).mode(0o700).create(path);
        make_dir(path)?;
        let path = path.canonicalize()?;
        let lock = File::open(&path)
            .context("cannot open it; if it is the system service's, give another --state-dir")?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another awpd is using it; stop that one, or give another --state-dir")
            }
            locked => locked?,
        }
        // Only a first start makes the latch. Later, a latch that has gone missing means engaged.
        if !path.join(AGENTS_DIR).exists() {
            create_once(&path.join(latch::FILE), latch::RELEASED)?;
        }
        make_dir(&path.join(AGENTS_DIR))?;
        let (agent_token, approver_token) =
            (token(&path.join(AGENT_TOKEN))?, token(&path.join(APPROVER_TOKEN))?);
        ensure!(
            agent_token != approver_token,
            "{AGENT_TOKEN} and {APPROVER_TOKEN} must differ; delete one"
        );
        Ok(Self { agent_token, approver_token, path, _lock: lock })
    }

    /// Fills the agents' directory with their token and sockets. The directory itself is never
    /// replaced, so a container that mounts it outlasts a restart.
    pub fn open_to_agents(&self, access: Access) -> anyhow::Result<[UnixListener; 2]> {
        let (dir, gid) = (self.path.join(AGENTS_DIR), access.agents_gid);
        share(&dir, gid, 0o750)?;
        self.let_through(gid)?;
        let token = dir.join(AGENT_TOKEN);
        if fs::read(&token).is_ok_and(|old| old != self.agent_token.as_bytes()) {
            fs::remove_file(&token)?;
        }
        create_once(&token, self.agent_token.as_bytes())?;
        share(&token, gid, 0o640)?;
        let bind = |name| {
            let listener = socket::bind(&dir, name)?;
            share(&dir.join(name), gid, 0o660).map(|()| listener)
        };
        let listeners = [bind(CONTROL_SOCKET)?, bind(SHM_SOCKET)?];
        // Operators approve on the control channel. Like its TCP port, it takes a token in any case.
        if access.operators_gid.is_some() {
            widen(&dir, 0o011)?;
            widen(&dir.join(CONTROL_SOCKET), 0o066)?;
        }
        Ok(listeners)
    }

    /// Gives operators the approver's token, the logs, and the socket that it returns.
    pub fn open_to_operators(&self, gid: Option<u32>) -> anyhow::Result<UnixListener> {
        self.let_through(gid)?;
        // The gateway inherits this, and new logs inherit their directory's group.
        rustix::process::umask(Mode::from_raw_mode(if gid.is_some() { 0o027 } else { 0o077 }));
        for dir in [AUDIT_DIR, crate::flights::DIR].map(|name| self.path.join(name)) {
            fs::create_dir_all(&dir).with_context(|| format!("cannot make {dir:?}"))?;
            share(&dir, gid, 0o2750)?;
        }
        share(&self.path.join(APPROVER_TOKEN), gid, 0o640)?;
        let listener = socket::bind(&self.path, crate::operator::SOCKET)?;
        share(&self.path.join(crate::operator::SOCKET), gid, 0o660).map(|()| listener)
    }

    /// Others may then pass through the directory. Each entry is private by its own mode.
    fn let_through(&self, gid: Option<u32>) -> io::Result<()> {
        gid.map_or(Ok(()), |_| widen(&self.path, 0o011))
    }
}

fn widen(path: &Path, bits: u32) -> io::Result<()> {
    let mode = fs::metadata(path)?.permissions().mode();
    fs::set_permissions(path, Permissions::from_mode(mode | bits))
}

/// Gives `path` to the group with `mode`. With no group, only the owner's part of it is set.
fn share(path: &Path, gid: Option<u32>, mode: u32) -> anyhow::Result<()> {
    std::os::unix::fs::chown(path, None, gid).with_context(|| {
        format!("cannot give {path:?} to the group in [access]; add the daemon's user to it")
    })?;
    let mode = if gid.is_some() { mode } else { mode & 0o700 };
    Ok(fs::set_permissions(path, Permissions::from_mode(mode))?)
}

/// Makes the file whole or not at all, readable by its owner alone, unless it exists.
pub fn create_once(path: &Path, content: &[u8]) -> io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    let fresh = path.with_extension("new");
    let mut file =
        File::options().write(true).create(true).truncate(true).mode(0o600).open(&fresh)?;
    file.write_all(content)?;
    file.sync_all()?;
    fs::rename(fresh, path)
}

fn token(path: &Path) -> anyhow::Result<String> {
    create_once(path, crate::new_secret()?.as_bytes())?;
    let token = fs::read_to_string(path)
        .with_context(|| format!("cannot read {path:?}"))?
        .trim()
        .to_owned();
    ensure!(
        token.len() >= TOKEN_CHARS_MIN
            && token.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte)),
        "{path:?} must hold {TOKEN_CHARS_MIN} or more letters, digits and - _ . ~; delete it to get a new token"
    );
    Ok(token)
}
