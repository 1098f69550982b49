//! The text of a record, with every secret redacted.

use awpd_shm_layout::records::Verdict;
use awpd_world::Binding;
use awpd_world::audit::{Body, Direction, Event, Kept, Payload, SECRET_CHARS, SECRET_PREFIX};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use sha2::{Digest, Sha256};
use std::fmt::Write;

pub const FORMAT_VERSION: u64 = 1;
const SECRET_KEYS: [&str; 3] = ["session_token", "transfer_token", "snapshot_token"];

pub fn push_sha256(text: &mut String, bytes: impl AsRef<[u8]>) {
    faster_hex::hex_append(&Sha256::digest(bytes), text);
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    faster_hex::hex_string(&Sha256::digest(bytes))
}

/// Appends a record's fields up to the value of `body`.
pub fn push_start(line: &mut String, ts_mono_ns: u64, direction: Direction, kind: &str) {
    let direction = match direction {
        Direction::World => "world",
        Direction::Agent => "agent",
        Direction::Approver => "approver",
    };
    let _ = write!(
        line,
        r#"{{"ts_mono_ns":{ts_mono_ns},"direction":"{direction}","kind":"{kind}","body":"#
    );
}

/// No record follows a `close` to hold its hash, so its `seal` stands in for that.
pub fn close_line(ts_mono_ns: u64, reason: &str, prev_hash: &str) -> String {
    let (mut line, seal) = (String::new(), sha256(format!("{ts_mono_ns} {reason} {prev_hash}")));
    push_start(&mut line, ts_mono_ns, Direction::World, "close");
    let _ = write!(line, r#"{{"reason":"{reason}","seal":"{seal}"}},"prev_hash":"{prev_hash}"}}"#);
    line
}

fn push_base64(line: &mut String, key: &str, bytes: &[u8]) {
    line.extend([",\"", key, "\":\""]);
    BASE64_STANDARD.encode_string(bytes, line);
    line.push('"');
}

/// An agent can put a token in a payload, where no redaction would reach it.
fn holds_secret(bytes: &[u8], secrets: &[String]) -> bool {
    let is_token = |at: usize| {
        let run = bytes.get(at..at + SECRET_PREFIX.len() + SECRET_CHARS);
        run.is_some_and(|run| run.iter().copied().all(is_token_byte))
    };
    memchr::memmem::find_iter(bytes, SECRET_PREFIX).any(is_token)
        || secrets.iter().any(|secret| memchr::memmem::find(bytes, secret.as_bytes()).is_some())
}

/// Whether a message of the world's own, which is compact JSON, needs no redaction.
fn is_clean(text: &str, secrets: &[String]) -> bool {
    let marks = SECRET_KEYS.into_iter().chain([SECRET_PREFIX]);
    !marks
        .chain(secrets.iter().map(String::as_str))
        .any(|mark| memchr::memmem::find(text.as_bytes(), mark.as_bytes()).is_some())
}

fn is_token_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || b"-_".contains(&byte)
}

/// Appends a record of `event`, short of its `prev_hash` and its closing brace.
pub fn push_event(line: &mut String, event: &Event, secrets: &[String], is_bundle: bool) {
    let start = |line: &mut String, kind| push_start(line, event.ts_mono_ns, event.direction, kind);
    let unreadable = |line: &mut String, binding, bytes: &[u8]| {
        start(line, "unreadable");
        let (binding, hash) = (binding_name(binding), sha256(bytes));
        let _ =
            write!(line, r#"{{"binding":"{binding}","bytes":{},"sha256":"{hash}"}}"#, bytes.len());
    };
    match &event.body {
        Body::Open { .. } | Body::Close(_) => unreachable!("a chain writes its own ends"),
        Body::Outside(outside) => {
            start(line, "input");
            line.push_str(&serde_json::json!(outside).to_string());
        }
        Body::Tape { robot, serial, bytes } => {
            start(line, "tape");
            let _ = write!(line, r#"{{"robot":{robot},"serial":{serial}"#);
            if !holds_secret(bytes, secrets) {
                push_base64(line, "entries_b64", bytes);
            }
            line.push('}');
        }
        Body::Sample { header, kept } => {
            start(line, "sample");
            line.push('{');
            header.write_json_fields(line);
            match kept {
                Kept::Payload(bytes) => push_base64(line, "payload_b64", bytes),
                Kept::Jpeg(bytes) => push_base64(line, "jpeg_b64", bytes),
            }
            line.push('}');
        }
        Body::Garbage { binding, bytes } => unreadable(line, *binding, bytes),
        Body::Message(text) if event.direction == Direction::World && is_clean(text, secrets) => {
            start(line, "message");
            line.push_str(text);
        }
        // Text that does not parse could hide a secret from redaction, so only its hash is kept.
        Body::Message(text) => match serde_json::from_str(text) {
            Ok(message) => {
                start(line, "message");
                line.push_str(&redacted(message, secrets));
            }
            Err(_) => unreadable(line, Binding::Inline, text.as_bytes()),
        },
        Body::Frame { binding, header, payload, verdict } => {
            start(line, "frame");
            let method =
                if event.direction == Direction::World { "obs.frame" } else { "cmd.frame" };
            let _ =
                write!(line, r#"{{"method":"{method}","binding":"{}","#, binding_name(*binding));
            if *verdict != Verdict::None {
                let _ = write!(line, r#""verdict":"{verdict:?}","#);
            }
            header.write_json_fields(line);
            line.push_str(r#","payload_sha256":""#);
            match payload {
                Payload::Bytes(bytes) => push_sha256(line, bytes),
                Payload::Sha256(digest) => drop(faster_hex::hex_append(digest, line)),
            }
            line.push('"');
            if let (Payload::Bytes(bytes), true) = (payload, is_bundle)
                && !holds_secret(bytes, secrets)
            {
                push_base64(line, "payload_b64", bytes);
            }
            line.push('}');
        }
    }
}

fn binding_name(binding: Binding) -> &'static str {
    match binding {
        Binding::Inline => "inline",
        Binding::Ws => "ws",
        Binding::WebTransport => "webtransport",
        Binding::Shm => "shm",
    }
}

fn mask(secret: &str) -> String {
    format!("[redacted:sha256:{}]", &sha256(Value::from(secret).to_string())[..8])
}

pub fn redacted(mut message: Value, secrets: &[String]) -> String {
    mask_keys(&mut message);
    // An agent may put a token anywhere, such as in an action's id. In this text it has no escapes.
    let text =
        secrets.iter().fold(message.to_string(), |text, secret| match text.contains(secret) {
            true => text.replace(secret, &mask(secret)),
            false => text,
        });
    let (mut clean, mut rest) = (String::with_capacity(text.len()), text.as_str());
    while let Some(at) = rest.find(SECRET_PREFIX) {
        // The whole run goes: a prefix just before a token must not shift the mask off its end.
        let run = rest[at..].bytes().take_while(|byte| is_token_byte(*byte));
        let (found, after) = rest[at..].split_at(run.count());
        clean.push_str(&rest[..at]);
        clean.push_str(&if found.len() >= SECRET_PREFIX.len() + SECRET_CHARS {
            mask(found)
        } else {
            found.into()
        });
        rest = after;
    }
    clean + rest
}

fn mask_keys(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(mask_keys),
        Value::Object(fields) => fields.iter_mut().for_each(|(name, value)| match value {
            Value::String(secret) if SECRET_KEYS.contains(&name.as_str()) => *secret = mask(secret),
            _ => mask_keys(value),
        }),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_masked_wherever_they_are() {
        let token = awpd_world::audit::secret([7; 32]);
        let escaped = token.replace('a', r"\u0061");
        let text = format!(
            r#"{{"params":{{"session_token":"hunter2","id":"awpd_{escaped}","{token}":["my-own-bearer", "awpd_arm"]}}}}"#
        );
        let clean = redacted(serde_json::from_str(&text).unwrap(), &["my-own-bearer".into()]);
        assert_eq!(clean.matches("[redacted:sha256:").count(), 4, "{clean}");
        assert!(
            ["hunter2", &token[40..], "my-own-bearer"].iter().all(|secret| !clean.contains(secret)),
            "{clean}"
        );
        assert!(clean.contains("awpd_arm") && serde_json::from_str::<Value>(&clean).is_ok());
    }
}
