//! What goes into a session's audit log. Hashing and redaction are left to the writer.

use crate::{Binding, Outside, SessionId, Settings};
use awpd_proto::frame::Header;
use awpd_shm_layout::records::Verdict;
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Every secret that awpd makes starts with this, so the writer can find it in any text.
pub const SECRET_PREFIX: &str = "awpd_";
/// The base64url characters that follow the prefix: 256 bits.
pub const SECRET_CHARS: usize = 43;

pub fn secret(random: [u8; 32]) -> String {
    use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
    format!("{SECRET_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(random))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Direction {
    World,
    Agent,
    Approver,
}

#[derive(Clone, Debug)]
pub struct Event {
    pub session: SessionId,
    pub ts_mono_ns: u64,
    pub direction: Direction,
    pub body: Body,
}

#[derive(Clone, Debug)]
pub enum Payload {
    Bytes(Arc<[u8]>),
    Sha256([u8; 32]),
}

/// What a replay bundle keeps of a sensor's frame.
#[derive(Clone, Debug)]
pub enum Kept {
    Payload(Arc<[u8]>),
    /// Of an image, whose pixels would be too much for any disk.
    Jpeg(Arc<[u8]>),
}

/// What a replay bundle's header holds.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bundle {
    pub settings: Settings,
    /// Those that the session has bound.
    pub robots: Vec<usize>,
    /// The session clock's zero, on the tape's clock.
    pub clock_origin_ns: u64,
}

#[derive(Clone, Debug)]
pub enum Body {
    /// Starts the log.
    Open {
        clock_anchor: String,
        bundle: Option<Box<Bundle>>,
    },
    /// A text message as it was on the wire.
    Message(String),
    Frame {
        binding: Binding,
        header: Header,
        payload: Payload,
        verdict: Verdict,
    },
    /// Bytes that should have been a frame or JSON.
    Garbage {
        binding: Binding,
        bytes: Arc<[u8]>,
    },
    /// This and the next two are only for a replay bundle. Here, the data of a sensor's frame.
    Sample {
        header: Header,
        kept: Kept,
    },
    /// A piece of one robot's tape. It has times of its own.
    Tape {
        robot: u64,
        serial: u64,
        bytes: Vec<u8>,
    },
    Outside(Outside),
    /// Ends the log, with the reason.
    Close(&'static str),
}
