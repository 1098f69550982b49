//! JSON-RPC 2.0 as AWP uses it, and AWP's errors.

use crate::MAX_INTEGER;
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::io::Write;

/// The longest chunk has about 20,000. A megabyte of tiny objects would take 100 MB once parsed.
pub const MAX_VALUES: usize = 50_000;

macro_rules! codes {
    ($($variant:ident = $number:literal, $message:literal, $retryable:literal;)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Code { $($variant = $number,)* }

        impl Code {
            pub fn message(self) -> &'static str {
                match self { $(Self::$variant => $message,)* }
            }

            fn retryable(self) -> bool {
                match self { $(Self::$variant => $retryable,)* }
            }
        }
    };
}

codes! {
    ParseError = -32700, "Parse error", false;
    InvalidRequest = -32600, "Invalid Request", false;
    MethodNotFound = -32601, "Method not found", false;
    InvalidParams = -32602, "Invalid params", false;
    VersionUnsupported = 1001, "AWP_VERSION_UNSUPPORTED", false;
    Malformed = 1002, "AWP_MALFORMED", false;
    EmbodimentUnavailable = 2001, "AWP_EMBODIMENT_UNAVAILABLE", true;
    TimeModelUnsupported = 2002, "AWP_TIME_MODEL_UNSUPPORTED", false;
    SessionExpired = 2003, "AWP_SESSION_EXPIRED", false;
    SessionExists = 2004, "AWP_SESSION_EXISTS", false;
    SessionUnknown = 2005, "AWP_SESSION_UNKNOWN", false;
    IntegerRange = 2006, "AWP_INTEGER_RANGE", false;
    ChannelUnknown = 2007, "AWP_CHANNEL_UNKNOWN", false;
    ParamsInvalid = 3001, "AWP_PARAMS_INVALID", false;
    Busy = 3002, "AWP_BUSY", true;
    QueueFull = 3003, "AWP_QUEUE_FULL", true;
    ActionIdConflict = 3004, "AWP_ACTION_ID_CONFLICT", false;
    EStopActive = 3005, "AWP_ESTOP_ACTIVE", true;
    TickNotAuthorized = 3006, "AWP_TICK_NOT_AUTHORIZED", false;
    StaleIntent = 3007, "AWP_STALE_INTENT", true;
    ActionUnknown = 3008, "AWP_ACTION_UNKNOWN", false;
    TickMismatch = 3009, "AWP_TICK_MISMATCH", false;
    Forbidden = 4001, "AWP_FORBIDDEN", false;
    EnvelopeExceeded = 4002, "AWP_ENVELOPE_EXCEEDED", false;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error {
    pub code: Code,
    /// The cause, and what to do about it.
    pub detail: String,
    pub retry_after_ms: Option<u64>,
    /// The world's, for a caller that expected another.
    pub tick: Option<u64>,
}

impl Code {
    pub fn because(self, detail: impl ToString) -> Error {
        // A detail may quote the agent's input, which can be a megabyte long.
        const MAX_DETAIL_BYTES: usize = 600;
        let mut detail = detail.to_string();
        detail.truncate(detail.floor_char_boundary(MAX_DETAIL_BYTES));
        Error { code: self, detail, retry_after_ms: None, tick: None }
    }
}

#[derive(Debug, PartialEq)]
pub enum Message {
    Request { id: Value, method: String, params: Value },
    Notification { method: String, params: Value },
    Response { id: Value, outcome: Result<Value, Value> },
}

impl Message {
    /// On failure, returns the error with the id to answer it under. Nesting is limited to 128.
    pub fn parse(text: &str) -> Result<Self, (Value, Error)> {
        let invalid = |id, detail| Err((id, Code::InvalidRequest.because(detail)));
        if has_more_values(text.as_bytes(), MAX_VALUES) {
            let detail = format_args!("a message may have {MAX_VALUES} values; send fewer");
            return Err((Value::Null, Code::ParseError.because(detail)));
        }
        let mut fields = match serde_json::from_str(text) {
            Ok(Value::Object(fields)) => fields,
            Ok(_) => return invalid(Value::Null, "send one JSON-RPC object a message; no batches"),
            Err(error) => {
                let detail = format!("{error}; send valid JSON, which has no NaN or Infinity");
                return Err((Value::Null, Code::ParseError.because(detail)));
            }
        };
        let id = fields.remove("id");
        if id.as_ref().is_some_and(|id| !(id.is_string() || id.is_number() || id.is_null())) {
            return invalid(Value::Null, "id must be a string or a number");
        }
        if fields.get("jsonrpc").and_then(Value::as_str) != Some("2.0") {
            return invalid(id.unwrap_or_default(), r#"jsonrpc must be "2.0""#);
        }
        let params = fields.remove("params").unwrap_or_else(|| Map::new().into());
        let outcome = fields.remove("result").map(Ok).or_else(|| fields.remove("error").map(Err));
        match (fields.remove("method"), id, outcome) {
            (Some(Value::String(method)), Some(id), _) => Ok(Self::Request { id, method, params }),
            (Some(Value::String(method)), None, _) => Ok(Self::Notification { method, params }),
            (None, Some(id), Some(outcome)) => Ok(Self::Response { id, outcome }),
            (_, id, _) => invalid(id.unwrap_or_default(), "method must be a string"),
        }
    }

    /// The first of AWP's 64-bit fields that holds more than 2^53 − 1.
    pub fn oversized_integer(&self) -> Option<&str> {
        const FIELDS: [&str; 13] = [
            "origin_ns",
            "receive_ns",
            "transmit_ns",
            "last_status_seq",
            "seq",
            "ts_mono_ns",
            "ts_sim_ns",
            "ts_send_ns",
            "tick",
            "expected_tick",
            "basis_ts_mono_ns",
            "valid_until_ns",
            "seed",
        ];
        let (Self::Request { params: body, .. }
        | Self::Notification { params: body, .. }
        | Self::Response { outcome: Ok(body) | Err(body), .. }) = self;
        let oversized =
            |value: &Value| value.as_f64().is_some_and(|n| n.abs() > MAX_INTEGER as f64);
        let mut fields = body.as_object()?.iter();
        let found =
            fields.find(|(name, value)| oversized(value) && FIELDS.contains(&name.as_str()));
        found.map(|(name, _)| name.as_str())
    }
}

/// Counts without building them. An empty list or object counts twice.
pub fn has_more_values(json: &[u8], most: usize) -> bool {
    if json.len() < most {
        return false;
    }
    let (mut bytes, mut is_string, mut count) = (json.iter(), false, 1);
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => is_string = !is_string,
            b',' | b'[' | b'{' => count += usize::from(!is_string),
            _ => {}
        }
    }
    count > most
}

/// Room for most messages, so that few have to grow.
const USUAL_BYTES: usize = 256;

/// A message with the members in `head`, and then `body` as the value of the last.
fn message(head: std::fmt::Arguments, body: &impl Serialize) -> String {
    let mut text = Vec::with_capacity(USUAL_BYTES);
    let _ = write!(text, r#"{{"jsonrpc":"2.0",{head}:"#);
    serde_json::to_writer(&mut text, body)
        .expect("messages have string keys and no custom serialisers");
    text.push(b'}');
    String::from_utf8(text).expect("JSON is UTF-8")
}

pub fn request(id: u64, method: &str, params: &impl Serialize) -> String {
    message(format_args!(r#""id":{id},"method":"{method}","params""#), params)
}

pub fn notification(method: &str, params: &impl Serialize) -> String {
    message(format_args!(r#""method":"{method}","params""#), params)
}

pub fn result(id: &Value, result: &impl Serialize) -> String {
    message(format_args!(r#""id":{id},"result""#), result)
}

pub fn error(id: &Value, error: &Error) -> String {
    let retryable = error.code.retryable() || error.retry_after_ms.is_some();
    let mut data = json!({"retryable": retryable, "detail": error.detail});
    if let Some(wait_ms) = error.retry_after_ms {
        data["retry_after_ms"] = wait_ms.into();
    }
    if let Some(tick) = error.tick {
        data["tick"] = tick.into();
    }
    let error = json!({"code": error.code as i32, "message": error.code.message(), "data": data});
    message(format_args!(r#""id":{id},"error""#), &error)
}
