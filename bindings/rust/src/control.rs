//! The control channel: calls from the user's thread, and a thread that reads what comes back.

use crate::{ApprovalRequest, Error};
use awpd_os::clock::now_ns;
use awpd_proto::lifecycle::State;
use awpd_proto::messages::{Ping, Pong, Status};
use awpd_proto::rpc::{self, Message};
use awpd_proto::{MAX_INTEGER, SUBPROTOCOL};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::VecDeque;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};
use tungstenite::handshake::HandshakeError;
use tungstenite::protocol::Role;
use tungstenite::{ClientRequestBuilder, WebSocket};

pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
const EVENTS_KEPT: usize = 256;
/// Pings need no answer, so they share an id that no call uses.
const PING_ID: u64 = 0;

/// One of AWP's `world.event` notifications.
#[derive(Clone, Debug, Deserialize)]
pub struct Event {
    #[serde(rename = "event")]
    pub name: String,
    pub ts_mono_ns: u64,
    #[serde(default)]
    pub detail: Value,
}

/// What the reading thread has collected.
#[derive(Default)]
pub struct Inbox {
    answer: Option<(u64, Result<Value, Value>)>,
    /// The id of the newest action, and its last status.
    watched: String,
    pub status: Option<Status>,
    pub events: VecDeque<Event>,
    pub approval_requests: VecDeque<ApprovalRequest>,
    status_seq: u64,
    lost: Option<String>,
}

struct Shared {
    writer: Mutex<WebSocket<UnixStream>>,
    inbox: Mutex<Inbox>,
    arrived: Condvar,
    /// The watched action has ended or the connection is lost. A fast loop checks this without a lock.
    interrupted: AtomicBool,
}

pub struct Control {
    shared: Arc<Shared>,
    socket: UnixStream,
    calls: u64,
    pub ping_interval_ns: u64,
    spoke_ns: u64,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps the newest notifications that nobody has taken.
fn keep<T: serde::de::DeserializeOwned>(kept: &mut VecDeque<T>, params: Value) {
    if kept.len() == EVENTS_KEPT {
        kept.pop_front();
    }
    kept.extend(T::deserialize(params));
}

impl Control {
    pub fn open(socket: UnixStream, token: &str) -> Result<Self, Error> {
        let failed = |error: &dyn std::fmt::Display| Error::Connect(error.to_string());
        let twin = || socket.try_clone().map_err(|error| failed(&error));
        let request =
            ClientRequestBuilder::new(tungstenite::http::Uri::from_static("ws://localhost/"))
                .with_header("Authorization", format!("Bearer {token}"))
                .with_sub_protocol(SUBPROTOCOL);
        let limit = |timeout| {
            socket.set_read_timeout(timeout).and(socket.set_write_timeout(Some(ANSWER_TIMEOUT)))
        };
        limit(Some(ANSWER_TIMEOUT)).map_err(|error| failed(&error))?;
        let (reader, _) = tungstenite::client(request, twin()?).map_err(|error| match error {
            HandshakeError::Failure(tungstenite::Error::Http(response)) => {
                failed(&String::from_utf8_lossy(response.body().as_deref().unwrap_or_default()))
            }
            // This error's own text would quote the token.
            HandshakeError::Failure(tungstenite::Error::HttpFormat(_)) => {
                failed(&"the token has a line break or the like")
            }
            HandshakeError::Failure(error) => failed(&error),
            HandshakeError::Interrupted(_) => Error::Timeout("take the connection"),
        })?;
        limit(None).map_err(|error| failed(&error))?;
        let shared = Arc::new(Shared {
            writer: Mutex::new(WebSocket::from_raw_socket(twin()?, Role::Client, None)),
            inbox: Mutex::default(),
            arrived: Condvar::new(),
            interrupted: AtomicBool::new(false),
        });
        let control = Self {
            shared: shared.clone(),
            socket,
            calls: PING_ID,
            ping_interval_ns: u64::MAX,
            spoke_ns: now_ns(),
        };
        let thread = std::thread::Builder::new().name("awpd-client".into());
        thread.spawn(move || shared.read_all(reader)).map_err(|error| failed(&error))?;
        Ok(control)
    }

    pub fn call(&mut self, method: &str, params: &impl Serialize) -> Result<Value, Error> {
        self.calls += 1;
        let id = self.calls;
        self.speak(rpc::request(id, method, params))?;
        let answer = |inbox: &mut Inbox| inbox.answer.take_if(|(answered, _)| *answered == id);
        self.wait_for(Some(ANSWER_TIMEOUT), answer)?.1.map_err(|error| Error::Refused {
            code: error["code"].as_i64().unwrap_or_default(),
            name: error["message"].as_str().unwrap_or_default().into(),
            detail: error["data"]["detail"].as_str().unwrap_or_default().into(),
            retry_after_ms: error["data"]["retry_after_ms"].as_u64(),
        })
    }

    /// Blocks until `found` returns something. A caller that waits here is alive, so it pings.
    pub fn wait_for<T>(
        &mut self,
        limit: Option<Duration>,
        mut found: impl FnMut(&mut Inbox) -> Option<T>,
    ) -> Result<T, Error> {
        let began = Instant::now();
        loop {
            self.keep_alive(now_ns())?;
            let mut inbox = self.inbox();
            if let Some(value) = found(&mut inbox) {
                return Ok(value);
            }
            if let Some(why) = &inbox.lost {
                return Err(Error::Lost(why.clone()));
            }
            if limit.is_some_and(|limit| began.elapsed() > limit) {
                return Err(Error::Timeout("answer"));
            }
            let pause =
                Duration::from_nanos(self.ping_interval_ns / 2).min(Duration::from_millis(100));
            drop(self.shared.arrived.wait_timeout(inbox, pause));
        }
    }

    /// Feeds the session's watchdog, if that is due.
    #[inline]
    pub fn keep_alive(&mut self, now_ns: u64) -> Result<(), Error> {
        if now_ns.saturating_sub(self.spoke_ns) < self.ping_interval_ns {
            return Ok(());
        }
        self.ping(now_ns)
    }

    pub fn ping(&mut self, now_ns: u64) -> Result<(), Error> {
        let ping = Ping {
            origin_ns: now_ns & MAX_INTEGER,
            last_status_seq: Some(self.inbox().status_seq),
        };
        self.speak(rpc::request(PING_ID, "ping", &ping))
    }

    fn speak(&mut self, text: String) -> Result<(), Error> {
        self.spoke_ns = now_ns();
        self.shared
            .write(text)
            .map_err(|error| Error::Lost(self.inbox().lost.clone().unwrap_or(error)))
    }

    /// Also ends the reading thread.
    pub fn hang_up(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }

    pub fn inbox(&self) -> MutexGuard<'_, Inbox> {
        lock(&self.shared.inbox)
    }

    /// Follows this action from its admission on, in place of the last.
    pub fn expect(&self, action_id: &str) {
        self.inbox().watched = action_id.into();
    }

    #[inline]
    pub fn is_interrupted(&self) -> bool {
        self.shared.interrupted.load(Ordering::Relaxed)
    }

    pub fn check_connected(&self) -> Result<(), Error> {
        self.inbox().lost.clone().map_or(Ok(()), |why| Err(Error::Lost(why)))
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.hang_up();
    }
}

impl Shared {
    fn write(&self, text: String) -> Result<(), String> {
        lock(&self.writer).send(text.into()).map_err(|error| error.to_string())
    }

    fn read_all(&self, mut reader: WebSocket<UnixStream>) {
        let why = loop {
            match reader.read() {
                Ok(tungstenite::Message::Text(text)) => {
                    Message::parse(&text).into_iter().for_each(|message| self.take(message))
                }
                Ok(tungstenite::Message::Close(Some(frame))) => {
                    break format!("it closed the connection: {}", frame.reason);
                }
                Ok(_) => {}
                Err(error) => break format!("its gateway has gone ({error})"),
            }
        };
        lock(&self.inbox).lost = Some(why);
        self.interrupted.store(true, Ordering::Relaxed);
        self.arrived.notify_all();
    }

    fn take(&self, message: Message) {
        match message {
            Message::Request { id, params, .. } => {
                if let Ok(Ping { origin_ns, .. }) = Ping::deserialize(params) {
                    let clock_ns = now_ns() & MAX_INTEGER;
                    // A failed write also ends the reading.
                    let _ = self.write(rpc::result(
                        &id,
                        &Pong { origin_ns, receive_ns: clock_ns, transmit_ns: clock_ns },
                    ));
                }
            }
            Message::Response { id, .. } if id == PING_ID => {}
            Message::Response { id, outcome } => {
                let mut inbox = lock(&self.inbox);
                outcome.iter().for_each(|result| self.note_status(&mut inbox, result));
                inbox.answer = id.as_u64().map(|id| (id, outcome));
            }
            Message::Notification { method, params } => {
                let mut inbox = lock(&self.inbox);
                self.note_status(&mut inbox, &params);
                match method.as_str() {
                    "world.event" => keep(&mut inbox.events, params),
                    "safety.approval_requested" => keep(&mut inbox.approval_requests, params),
                    _ => {}
                }
            }
        }
        self.arrived.notify_all();
    }

    fn note_status(&self, inbox: &mut Inbox, fields: &Value) {
        inbox.status_seq = inbox.status_seq.max(fields["status_seq"].as_u64().unwrap_or(0));
        let id = &fields["action_id"];
        let followed = *id == inbox.watched
            || inbox.status.as_ref().is_some_and(|status| *id == status.action_id);
        if followed && let Ok(status) = Status::deserialize(fields) {
            self.interrupted.store(
                !matches!(status.state, State::Accepted | State::Executing),
                Ordering::Relaxed,
            );
            inbox.status = Some(status);
        }
    }
}
