//! The control channel's connection, on the background thread. It answers the daemon's pings, and
//! over a network it resumes the session after a break. It never speaks for a policy that is hung.

use crate::Error;
use crate::control::{ANSWER_TIMEOUT, Control};
use crate::dial::{Failure, Socket, Target};
use crate::inbox::{Shared, UNAWAITED_ID};
use crate::stopper::StopRequest;
use awpd_proto::messages::{Ping, Pong};
use awpd_proto::rpc::{self, Message};
use futures_util::{FutureExt, SinkExt, StreamExt};
use serde::Deserialize;
use serde_json::{Value, json};
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;
use tokio::io::AsyncReadExt;
use tokio::net::UnixStream;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_tungstenite::tungstenite::Message as Wire;

/// A connection is taken for broken once a request has had no answer for this long,
const UNANSWERED_MAX: Duration = Duration::from_secs(1);
/// or nothing has come for this long. The daemon reports every second.
const SILENCE_MAX: Duration = Duration::from_secs(3);
const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(1500);
const RETRY_INTERVAL: Duration = Duration::from_millis(100);
/// Past any watchdog, after which a message can keep no motion alive.
const IDLE_AFTER: Duration = Duration::from_secs(6);

pub enum Order {
    Send(String),
    ResumeWith(Resumption),
    /// The requests that slow the frames down while the policy is idle, and speed them up again.
    IdleWith([String; 2]),
    HangUp,
}

pub struct Resumption {
    pub initialize: Value,
    pub session_token: String,
    pub watchdog: Duration,
    pub window: Duration,
}

/// It changes with each resume, which ends the stream connections.
#[derive(Clone, Copy)]
pub enum Presence {
    Away,
    /// With the daemon's address, unless it is reached on its Unix socket.
    Connected(Option<IpAddr>),
}

pub struct Connection {
    shared: Arc<Shared>,
    target: Arc<Target>,
    token: String,
    stop: Arc<StopRequest>,
    orders: mpsc::UnboundedReceiver<Order>,
    presence: watch::Sender<Presence>,
    resumption: Option<Resumption>,
    idling: Option<[String; 2]>,
    is_idle: bool,
    /// When the policy's thread last sent something.
    spoke: Instant,
}

pub fn stop_request() -> String {
    rpc::request(UNAWAITED_ID, "x-awpd.stop", &json!({}))
}

fn broken(why: impl ToString) -> Failure {
    Failure { why: why.to_string(), is_final: false }
}

fn hung_up() -> Failure {
    Failure { why: "the client has hung up".into(), is_final: true }
}

async fn send(socket: &mut Socket, text: String) -> Result<(), Failure> {
    timeout(ANSWER_TIMEOUT, socket.send(text.into())).await.map_err(broken)?.map_err(broken)
}

/// `None` for anything but a JSON-RPC message.
async fn receive(socket: &mut Socket) -> Result<Option<Message>, Failure> {
    match socket.next().await {
        Some(Ok(Wire::Text(text))) => Ok(Message::parse(&text).ok()),
        Some(Ok(Wire::Close(Some(frame)))) => Err(Failure {
            why: format!("it closed the connection: {}", frame.reason),
            is_final: frame.reason != "no heartbeat",
        }),
        Some(Ok(_)) => Ok(None),
        Some(Err(error)) => Err(broken(format_args!("its gateway has gone ({error})"))),
        None => Err(broken("its gateway has gone")),
    }
}

impl Connection {
    pub fn new(
        control: &Control,
        token: String,
        orders: mpsc::UnboundedReceiver<Order>,
        presence: watch::Sender<Presence>,
    ) -> Self {
        let (shared, target, stop) =
            (control.shared.clone(), control.target.clone(), control.stop.clone());
        Self {
            shared,
            target,
            token,
            stop,
            orders,
            presence,
            resumption: None,
            idling: None,
            is_idle: false,
            spoke: Instant::now(),
        }
    }

    pub async fn run(
        mut self,
        rung: std::os::unix::net::UnixStream,
        opened: std::sync::mpsc::Sender<Result<(), Error>>,
    ) {
        let serving = async {
            let mut rung = UnixStream::from_std(rung).map_err(broken)?;
            let dialled = timeout(ANSWER_TIMEOUT, self.target.dial("/", &self.token)).await;
            let (mut socket, mut address) =
                dialled.map_err(|_| broken("no answer; check the URL and any firewall"))??;
            loop {
                self.presence.send_replace(Presence::Connected(address));
                let _ = opened.send(Ok(()));
                let Err(failure) = self.exchange(&mut socket, &mut rung).await;
                self.presence.send_replace(Presence::Away);
                // The old connection stays open meanwhile. If it is only slow, the streams go on.
                (socket, address) = self.resume(failure).await?;
            }
        };
        let Err::<std::convert::Infallible, Failure>(Failure { why, .. }) = serving.await;
        self.shared.lose(why.clone());
        let _ = opened.send(Err(Error::Connect(why)));
    }

    async fn exchange(
        &mut self,
        socket: &mut Socket,
        rung: &mut UnixStream,
    ) -> Result<std::convert::Infallible, Failure> {
        let (shared, mut deadline) = (self.shared.clone(), Instant::now() + SILENCE_MAX);
        let (mut setpoints, mut bells) = (shared.mailbox.setpoints(), [0; 16]);
        loop {
            let (mut text, idle_at) = (None, self.spoke + IDLE_AFTER);
            let (may_idle, may_resume) =
                (!self.is_idle && self.idling.is_some(), self.resumption.is_some());
            tokio::select! {
                // What has come is read first, in case it was this process that stood still.
                biased;
                _ = rung.read(&mut bells) => {}
                order = self.next_order() => {
                    text = self.take_order(order)?;
                    deadline = deadline.min(Instant::now() + UNANSWERED_MAX);
                    if text.is_some() && std::mem::take(&mut self.is_idle) && let Some([_, wake]) = &self.idling {
                        send(socket, wake.clone()).await?;
                    }
                }
                message = receive(socket) => {
                    text = message?.and_then(|message| self.take_message(message));
                    deadline = Instant::now() + SILENCE_MAX;
                }
                _ = setpoints.changed() => text = shared.mailbox.inline_setpoint(&mut setpoints),
                () = sleep_until(idle_at), if may_idle => {
                    (self.is_idle, text) = (true, self.idling.as_ref().map(|[slow, _]| slow.clone()));
                }
                () = sleep_until(deadline), if may_resume => return Err(broken("it has fallen silent")),
            }
            // Before anything that the policy has asked for since.
            if self.stop.is_unsent.swap(false, SeqCst) {
                send(socket, stop_request()).await?;
            }
            if let Some(text) = text {
                send(socket, text).await?;
            }
        }
    }

    async fn next_order(&mut self) -> Order {
        tokio::select! {
            biased;
            () = self.shared.ping_wanted.notified() => {
                let last_status_seq = Some(self.shared.inbox().status_seq);
                let ping = Ping { origin_ns: self.shared.mailbox.own_ns(), last_status_seq };
                Order::Send(rpc::request(UNAWAITED_ID, "ping", &ping))
            }
            order = self.orders.recv() => order.unwrap_or(Order::HangUp),
        }
    }

    /// Returns what is to be sent.
    fn take_order(&mut self, order: Order) -> Result<Option<String>, Failure> {
        match order {
            Order::Send(text) => {
                self.spoke = Instant::now();
                return Ok(Some(text));
            }
            Order::ResumeWith(resumption) => self.resumption = Some(resumption),
            Order::IdleWith(requests) => self.idling = Some(requests),
            Order::HangUp => return Err(hung_up()),
        }
        Ok(None)
    }

    /// What was said during a break is out of date, but for the call that is still waiting.
    fn drop_orders(&mut self) -> Result<(), Failure> {
        while let Some(order) = self.next_order().now_or_never() {
            self.take_order(order)?;
        }
        Ok(())
    }

    /// Returns the answer to a ping.
    fn take_message(&self, message: Message) -> Option<String> {
        match message {
            Message::Request { id, params, .. } => {
                let (Ping { origin_ns, .. }, own_ns) =
                    (Ping::deserialize(params).ok()?, self.shared.mailbox.own_ns());
                return Some(rpc::result(
                    &id,
                    &Pong { origin_ns, receive_ns: own_ns, transmit_ns: own_ns },
                ));
            }
            Message::Response { id, outcome } => self.shared.take_response(&id, outcome),
            Message::Notification { method, params } => {
                self.shared.take_notification(&method, params)
            }
        }
        None
    }

    async fn resume(&mut self, failure: Failure) -> Result<(Socket, Option<IpAddr>), Failure> {
        let Some(&Resumption { watchdog, window, .. }) =
            self.resumption.as_ref().filter(|_| !failure.is_final)
        else {
            return Err(failure);
        };
        let (began, mut last) = (Instant::now(), String::new());
        while began.elapsed() < window {
            self.drop_orders()?;
            // A resume feeds the watchdog, so it waits for a hung policy's to run out.
            if !(watchdog / 2..watchdog).contains(&self.spoke.elapsed()) {
                match timeout(ATTEMPT_TIMEOUT, self.try_resume()).await.map_err(broken).flatten() {
                    Ok(resumed) => return Ok(resumed),
                    Err(Failure { why, is_final: true }) => {
                        return Err(broken(format_args!("{}, and then: {why}", failure.why)));
                    }
                    Err(attempt) => last = attempt.why,
                }
            }
            sleep(RETRY_INTERVAL).await;
        }
        Err(broken(format_args!(
            "{}, and could not be reached again within {window:?} ({last})",
            failure.why
        )))
    }

    async fn try_resume(&mut self) -> Result<(Socket, Option<IpAddr>), Failure> {
        let (mut socket, address) = self.target.dial("/", &self.token).await?;
        let Resumption { initialize, session_token, .. } =
            self.resumption.as_ref().ok_or_else(hung_up)?;
        let resume = json!({"session_token": session_token, "last_status_seq": self.shared.inbox().status_seq});
        send(&mut socket, rpc::request(1, "initialize", initialize)).await?;
        send(&mut socket, rpc::request(2, "session.resume", &resume)).await?;
        let ready = loop {
            if let Some(Message::Response { id, outcome }) = receive(&mut socket).await?
                && id == 2
            {
                break outcome.map_err(|error| Failure {
                    why: error["data"]["detail"].as_str().unwrap_or_default().into(),
                    is_final: true,
                })?;
            }
        };
        self.shared.inbox().fingerprints = crate::network::fingerprints(&ready);
        self.drop_orders()?;
        // The last request for a rate may have been lost.
        self.is_idle = self.spoke.elapsed() >= IDLE_AFTER;
        if let Some([slow, wake]) = &self.idling {
            send(&mut socket, if self.is_idle { slow } else { wake }.clone()).await?;
        }
        if self.stop.is_in_force.load(SeqCst) {
            send(&mut socket, stop_request()).await?;
        }
        let waiting = self.shared.inbox().call.clone();
        if let Some(call) = waiting {
            send(&mut socket, call).await?;
        }
        Ok((socket, address))
    }
}
