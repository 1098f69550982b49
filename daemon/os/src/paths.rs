//! Where the daemon keeps its files, and where clients look for them.

use std::path::{Path, PathBuf};

pub const AGENT_TOKEN: &str = "agent.token";
pub const APPROVER_TOKEN: &str = "approver.token";
/// The folder, inside the state directory, with the sockets that agents use.
pub const AGENTS_DIR: &str = "agents";
pub const CONTROL_SOCKET: &str = "control.sock";
pub const SHM_SOCKET: &str = "shm.sock";

const SYSTEM_STATE_DIR: &str = "/var/lib/awpd";

/// The copy of the agents' token that they can read, relative to the state directory.
pub fn agents_token() -> PathBuf {
    Path::new(AGENTS_DIR).join(AGENT_TOKEN)
}

/// The state directory to use when none is given.
///
/// In order: `AWPD_STATE_DIR`, systemd's `STATE_DIRECTORY` if it is awpd's, the system service's
/// directory if this user can enter it, and the user's XDG state directory.
pub fn default_state_dir() -> PathBuf {
    let variable = |name| std::env::var_os(name).filter(|text| !text.is_empty()).map(PathBuf::from);
    let system = Path::new(SYSTEM_STATE_DIR);
    variable("AWPD_STATE_DIR")
        // A policy that runs as a service has a `STATE_DIRECTORY` of its own.
        .or_else(|| variable("STATE_DIRECTORY").filter(|dir| dir.ends_with("awpd")))
        .or_else(|| system.join(AGENTS_DIR).exists().then(|| system.to_owned()))
        .or_else(|| Some(variable("XDG_STATE_HOME")?.join("awpd")))
        .or_else(|| Some(variable("HOME")?.join(".local/state/awpd")))
        .unwrap_or_else(|| system.to_owned())
}
