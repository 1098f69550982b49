//! Telling a repeated submission from another with the same id.

use serde_json::Value;
use sha2::{Digest, Sha256};

const CONTENT: [&str; 7] = [
    "type",
    "params",
    "embodiment_id",
    "preempt",
    "deadline_ms",
    "basis_ts_mono_ns",
    "valid_until_ns",
];

/// Equal for submissions that AWP counts as the same: key order and `1` against `1.0` do not matter.
pub fn content_digest(params: &Value) -> [u8; 32] {
    let mut bytes = Vec::new();
    write_members(
        CONTENT.into_iter().filter_map(|name| Some((name, params.get(name)?))),
        &mut bytes,
    );
    Sha256::digest(bytes).into()
}

/// Each value has a mark, and a length if it needs one, so that no two run together alike.
fn write(value: &Value, bytes: &mut Vec<u8>) {
    let mut start = |mark: u8, word: u64| {
        bytes.push(mark);
        bytes.extend(word.to_le_bytes());
    };
    match value {
        Value::Null => start(b'0', 0),
        Value::Bool(holds) => start(b'b', u64::from(*holds)),
        // Adding zero turns -0 into 0.
        Value::Number(number) => start(b'n', (number.as_f64().unwrap_or(0.0) + 0.0).to_bits()),
        Value::String(text) => {
            start(b's', text.len() as u64);
            bytes.extend(text.as_bytes());
        }
        Value::Array(items) => {
            start(b'[', items.len() as u64);
            items.iter().for_each(|item| write(item, bytes));
        }
        Value::Object(fields) => {
            write_members(fields.iter().map(|(name, value)| (name.as_str(), value)), bytes)
        }
    }
}

fn write_members<'v>(members: impl Iterator<Item = (&'v str, &'v Value)>, bytes: &mut Vec<u8>) {
    bytes.push(b'{');
    for (name, value) in members.filter(|(name, _)| !name.starts_with("x-")) {
        write(&name.into(), bytes);
        write(value, bytes);
    }
    bytes.push(b'}');
}

#[test]
fn only_the_content_counts() {
    let of = |params: &str| {
        let text = format!(r#"{{"action_id": "{}", "params": {params}}}"#, params.len());
        content_digest(&serde_json::from_str(&text).unwrap())
    };
    assert_eq!(of(r#"{"a": [1, 0], "b": "c"}"#), of(r#"{"b": "c", "x-d": 1, "a": [1.0, -0.0]}"#));
    let unlike =
        ["null", "0", "false", "[]", "{}", "[[1], 2]", "[[1, 2]]", r#"["a", ""]"#, r#"["", "a"]"#];
    assert_eq!(std::collections::BTreeSet::from(unlike.map(of)).len(), unlike.len());
}
