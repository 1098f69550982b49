//! The handshake of the `webtransport` binding. `docs/webtransport-binding.md` is its public definition.

use serde::{Deserialize, Serialize};

pub const VERSION: u32 = 1;
pub const PATH: &str = "/stream";
/// The limit on each record that an agent sends.
pub const MAX_RECORD_BYTES: usize = 16 * 1024;

/// The first record on the agent's stream. A browser can set no header, so the token comes here.
#[derive(Serialize, Deserialize)]
pub struct Hello {
    pub version: u32,
    pub session_token: String,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum FromDaemon {
    Ready,
    /// In place of `Ready` or at any time after it, and last.
    Closed {
        reason: String,
    },
}

/// How an agent knows the endpoint. It learns this over the control channel, which it trusts.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprints {
    /// Of the certificate's public key, in base64url.
    #[serde(rename = "x-awpd.key_sha256")]
    pub key_sha256: String,
    /// In hex, if the certificate is one that a browser takes by its hash.
    #[serde(rename = "x-awpd.certificate_sha256")]
    pub certificate_sha256: Option<String>,
}
