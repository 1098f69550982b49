//! The state directory: one daemon's lock, tokens and sockets.

use super::latch;
use anyhow::{Context, bail, ensure};
use awpd_os::paths::{AGENT_TOKEN, AGENTS_DIR, APPROVER_TOKEN, CONTROL_SOCKET, SHM_SOCKET};
use awpd_os::socket;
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
        let lock = File::open(&path)?;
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
    pub fn open_to_agents(&self, gid: Option<u32>) -> anyhow::Result<[UnixListener; 2]> {
        let dir = self.path.join(AGENTS_DIR);
        share(&dir, gid, 0o750)?;
        if gid.is_some() {
            // Others may pass through. Each entry is private by its own mode.
            let mode = fs::metadata(&self.path)?.permissions().mode();
            fs::set_permissions(&self.path, Permissions::from_mode(mode | 0o011))?;
        }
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
        Ok([bind(CONTROL_SOCKET)?, bind(SHM_SOCKET)?])
    }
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
