//! AWP's frame envelope, binary and inline. The binary codec never allocates.

use crate::MAX_INTEGER;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use std::fmt::Write;

pub const KEYFRAME: u8 = 0x01;
pub const END_OF_BURST: u8 = 0x02;
const HAS_EXTENSIONS: u8 = 0x04;
pub const RESYNC: u8 = 0x08;

const MAGIC_AND_VERSION: &[u8; 5] = b"AWPF\x01";
const HEADER_BYTES: usize = 28;
const EXTENSION_BYTES: usize = 10;
/// The most that an encoded frame adds to its payload.
pub const MAX_OVERHEAD_BYTES: usize = HEADER_BYTES + 2 + 3 * EXTENSION_BYTES;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Header {
    /// [`KEYFRAME`], [`END_OF_BURST`] and [`RESYNC`].
    pub flags: u8,
    pub channel_id: u16,
    pub seq: u64,
    pub ts_mono_ns: u64,
    pub tick: Option<u64>,
    pub ts_sim_ns: Option<i64>,
    pub ts_send_ns: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FrameError {
    #[error("AWP_MALFORMED")]
    Malformed,
    #[error("AWP_INTEGER_RANGE")]
    IntegerRange,
}

/// Reads fixed-size pieces off the front of a slice.
pub(crate) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline]
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (first, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(*first)
    }

    #[inline]
    pub fn slice(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }
}

/// Appends to a buffer. What does not fit is left out, and shows as a missing result.
pub(crate) struct Writer<'a> {
    buffer: &'a mut [u8],
    len: usize,
}

impl<'a> Writer<'a> {
    pub fn new(buffer: &'a mut [u8]) -> Self {
        Self { buffer, len: 0 }
    }

    #[inline]
    pub fn put(&mut self, bytes: &[u8]) {
        if let Some(space) = self.buffer.get_mut(self.len..self.len + bytes.len()) {
            space.copy_from_slice(bytes);
        }
        self.len += bytes.len();
    }

    pub fn finish(self) -> Option<&'a [u8]> {
        self.buffer.get(..self.len)
    }
}

impl Header {
    /// Writes the binary frame into `buffer`. `None` if it does not fit.
    #[inline]
    pub fn encode<'b>(&self, payload: &[u8], buffer: &'b mut [u8]) -> Option<&'b [u8]> {
        let mut out = self.start(payload.len(), buffer)?;
        out.put(payload);
        out.finish()
    }

    /// What goes before a payload of this length, for one that is too large to copy again.
    pub fn encode_head<'b>(
        &self,
        payload_bytes: usize,
        buffer: &'b mut [u8; MAX_OVERHEAD_BYTES],
    ) -> &'b [u8] {
        self.start(payload_bytes, buffer).and_then(Writer::finish).unwrap_or_default()
    }

    #[inline]
    fn start<'b>(&self, payload_bytes: usize, buffer: &'b mut [u8]) -> Option<Writer<'b>> {
        let extensions = [self.tick, self.ts_sim_ns.map(i64::cast_unsigned), self.ts_send_ns];
        let count = extensions.iter().flatten().count();
        let mut out = Writer::new(buffer);
        out.put(MAGIC_AND_VERSION);
        out.put(&[self.flags | if count > 0 { HAS_EXTENSIONS } else { 0 }]);
        out.put(&self.channel_id.to_le_bytes());
        out.put(&self.seq.to_le_bytes());
        out.put(&self.ts_mono_ns.to_le_bytes());
        out.put(&u32::try_from(payload_bytes).ok()?.to_le_bytes());
        if count > 0 {
            out.put(&((count * EXTENSION_BYTES) as u16).to_le_bytes());
        }
        for (kind, value) in (1..).zip(extensions) {
            if let Some(value) = value {
                out.put(&[kind, 8]);
                out.put(&value.to_le_bytes());
            }
        }
        Some(out)
    }

    pub fn to_vec(&self, payload: &[u8]) -> Vec<u8> {
        let mut buffer = vec![0; MAX_OVERHEAD_BYTES + payload.len()];
        let len = self.encode(payload, &mut buffer).map_or(0, <[u8]>::len);
        buffer.truncate(len);
        buffer
    }

    /// The frame as a JSON-RPC notification of `method`.
    pub fn to_inline(&self, method: &str, payload: &[u8]) -> String {
        self.to_inline_part(method, payload, true, true)
    }

    /// The text for one piece of the payload. Each piece but the last must be a multiple of three bytes.
    pub fn to_inline_part(
        &self,
        method: &str,
        piece: &[u8],
        is_first: bool,
        is_last: bool,
    ) -> String {
        let mut text = String::with_capacity(200 + piece.len() * 4 / 3);
        if is_first {
            let _ = write!(text, r#"{{"jsonrpc":"2.0","method":"{method}","params":{{"#);
            self.write_json_fields(&mut text);
            text.push_str(r#","payload_b64":""#);
        }
        BASE64_STANDARD.encode_string(piece, &mut text);
        text + if is_last { r#""}}"# } else { "" }
    }

    /// Appends the header as the members of a JSON object, without braces.
    pub fn write_json_fields(&self, text: &mut String) {
        let Self { flags, channel_id, seq, ts_mono_ns, .. } = self;
        let _ = write!(
            text,
            r#""channel_id":{channel_id},"flags":{flags},"seq":{seq},"ts_mono_ns":{ts_mono_ns}"#
        );
        let signed = |value: Option<u64>| value.map(u64::cast_signed);
        let extensions = [
            ("tick", signed(self.tick)),
            ("ts_sim_ns", self.ts_sim_ns),
            ("ts_send_ns", signed(self.ts_send_ns)),
        ];
        for (name, value) in extensions {
            if let Some(value) = value {
                let _ = write!(text, r#","{name}":{value}"#);
            }
        }
    }

    fn checked(mut self) -> Result<Self, FrameError> {
        self.flags &= KEYFRAME | END_OF_BURST | RESYNC;
        if self.flags & (RESYNC | KEYFRAME) == RESYNC {
            return Err(FrameError::Malformed);
        }
        let sim = self.ts_sim_ns.map(i64::unsigned_abs);
        let extensions = self.tick.max(sim).max(self.ts_send_ns).unwrap_or(0);
        if self.seq.max(self.ts_mono_ns).max(extensions) > MAX_INTEGER {
            return Err(FrameError::IntegerRange);
        }
        Ok(self)
    }
}

/// Splits a binary frame into its header and payload.
#[inline]
pub fn decode(bytes: &[u8]) -> Result<(Header, &[u8]), FrameError> {
    let (header, payload) = split(bytes).ok_or(FrameError::Malformed)?;
    Ok((header.checked()?, payload))
}

#[inline]
fn split(bytes: &[u8]) -> Option<(Header, &[u8])> {
    let mut input = Reader(bytes);
    if input.array()? != *MAGIC_AND_VERSION {
        return None;
    }
    let mut header = Header {
        flags: u8::from_le_bytes(input.array()?),
        channel_id: u16::from_le_bytes(input.array()?),
        seq: u64::from_le_bytes(input.array()?),
        ts_mono_ns: u64::from_le_bytes(input.array()?),
        ..Header::default()
    };
    let payload_len = u32::from_le_bytes(input.array()?) as usize;
    if header.flags & HAS_EXTENSIONS != 0 {
        let len = u16::from_le_bytes(input.array()?);
        read_extensions(Reader(input.slice(len.into())?), &mut header)?;
    }
    (input.0.len() == payload_len).then_some((header, input.0))
}

fn read_extensions(mut block: Reader, header: &mut Header) -> Option<()> {
    let mut seen = [false; 256];
    while !block.0.is_empty() {
        let [kind, len] = block.array()?;
        let value = block.slice(len.into())?;
        if std::mem::replace(&mut seen[usize::from(kind)], true) {
            return None;
        }
        let word = || value.try_into().ok().map(u64::from_le_bytes);
        match kind {
            1 => header.tick = Some(word()?),
            2 => header.ts_sim_ns = Some(word()?.cast_signed()),
            3 => header.ts_send_ns = Some(word()?),
            _ => {}
        }
    }
    Some(())
}

/// Reads the params of an `obs.frame` or `cmd.frame` notification.
pub fn decode_inline(params: &serde_json::Value) -> Result<(Header, Vec<u8>), FrameError> {
    #[derive(Deserialize)]
    struct Inline<'a> {
        flags: u8,
        channel_id: u16,
        seq: u64,
        ts_mono_ns: u64,
        tick: Option<u64>,
        ts_sim_ns: Option<i64>,
        ts_send_ns: Option<u64>,
        payload_b64: &'a str,
    }
    let Inline { flags, channel_id, seq, ts_mono_ns, tick, ts_sim_ns, ts_send_ns, payload_b64 } =
        Inline::deserialize(params).map_err(|_| FrameError::Malformed)?;
    let header = Header { flags, channel_id, seq, ts_mono_ns, tick, ts_sim_ns, ts_send_ns };
    let payload = BASE64_STANDARD.decode(payload_b64).map_err(|_| FrameError::Malformed)?;
    Ok((header.checked()?, payload))
}
