//! The control channel, as the policy's thread uses it. A background thread has the sockets.

use crate::Error;
use crate::connection::{Connection, Order, Presence, Resumption, stop_request};
use crate::dial::Target;
use crate::inbox::{Inbox, Shared, UNAWAITED_ID};
use crate::stopper::StopRequest;
use awpd_os::clock::now_ns;
use awpd_proto::rpc;
use serde::Serialize;
use serde_json::{Value, json};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, MutexGuard};
use std::time::{Duration, Instant};
use tokio::runtime::{Builder, Handle};
use tokio::sync::{mpsc, watch};

pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a wait looks up, for an interrupt or a loss.
pub const LOOK_INTERVAL: Duration = Duration::from_millis(20);

/// Dropping it closes every connection, as a crash would.
pub struct Control {
    pub shared: Arc<Shared>,
    pub target: Arc<Target>,
    pub stop: Arc<StopRequest>,
    pub presence: watch::Receiver<Presence>,
    pub orders: mpsc::UnboundedSender<Order>,
    pub interrupt: fn() -> bool,
    runtime: Handle,
    calls: u64,
    pub ping_interval_ns: u64,
    spoke_ns: u64,
}

impl Control {
    pub fn open(target: Target, token: String, interrupt: fn() -> bool) -> Result<Self, Error> {
        let failed = |error: std::io::Error| Error::Connect(error.to_string());
        let runtime = Builder::new_current_thread().enable_all().build().map_err(failed)?;
        let (bell, rung) = UnixStream::pair().map_err(failed)?;
        bell.set_nonblocking(true).and(rung.set_nonblocking(true)).map_err(failed)?;
        let ((orders, ordered), (presence, present)) =
            (mpsc::unbounded_channel(), watch::channel(Presence::Away));
        let control = Self {
            shared: Arc::default(),
            target: target.into(),
            stop: StopRequest::new(bell).into(),
            interrupt,
            presence: present,
            orders,
            runtime: runtime.handle().clone(),
            calls: UNAWAITED_ID,
            ping_interval_ns: u64::MAX,
            spoke_ns: now_ns(),
        };
        let connection = Connection::new(&control, token, ordered, presence);
        let (opened, is_open) = std::sync::mpsc::channel();
        let thread = std::thread::Builder::new().name("awpd-client".into());
        thread.spawn(move || runtime.block_on(connection.run(rung, opened))).map_err(failed)?;
        control.receive(&is_open)?.unwrap_or(Err(Error::Timeout("take the connection")))?;
        Ok(control)
    }

    /// Runs a task on the background thread, until the control channel ends at the latest.
    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.runtime.spawn(task);
    }

    /// Waits for a word from the background thread. `None` if it has ended.
    pub fn receive<T>(&self, receiver: &Receiver<T>) -> Result<Option<T>, Error> {
        loop {
            match receiver.recv_timeout(LOOK_INTERVAL) {
                Err(RecvTimeoutError::Timeout) => self.check_interrupt()?,
                outcome => return Ok(outcome.ok()),
            }
        }
    }

    /// The stop goes on the control channel, so that it also ends an action that is on its way.
    pub fn check_interrupt(&self) -> Result<(), Error> {
        if !(self.interrupt)() {
            return Ok(());
        }
        self.stop.count.fetch_add(1, SeqCst);
        self.stop.is_in_force.store(true, SeqCst);
        let _ = self.orders.send(Order::Send(stop_request()));
        Err(Error::Interrupted)
    }

    pub fn close_unawaited(&self) {
        let _ =
            self.orders.send(Order::Send(rpc::request(UNAWAITED_ID, "session.close", &json!({}))));
    }

    pub fn call(&mut self, method: &str, params: &impl Serialize) -> Result<Value, Error> {
        self.call_within(Some(ANSWER_TIMEOUT), method, params)
    }

    pub fn call_within(
        &mut self,
        limit: Option<Duration>,
        method: &str,
        params: &impl Serialize,
    ) -> Result<Value, Error> {
        self.calls += 1;
        let (id, request) = (self.calls, rpc::request(self.calls, method, params));
        self.inbox().call = Some(request.clone());
        let answer = |inbox: &mut Inbox| inbox.answer.take_if(|(answered, _)| *answered == id);
        let answer = self.speak(request).and_then(|()| self.wait_for(limit, answer));
        self.inbox().call = None;
        answer?.1.map_err(|error| Error::Refused {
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
            // If this fails, the answer may still have come first.
            let _ = self.keep_alive(now_ns());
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
            let pause = Duration::from_nanos(self.ping_interval_ns / 2).min(LOOK_INTERVAL);
            drop(self.shared.arrived.wait_timeout(inbox, pause));
            self.check_interrupt()?;
        }
    }

    /// Feeds the session's watchdog, if that is due.
    #[inline]
    pub fn keep_alive(&mut self, now_ns: u64) -> Result<(), Error> {
        if now_ns.saturating_sub(self.spoke_ns) < self.ping_interval_ns {
            return Ok(());
        }
        self.ping()
    }

    pub fn ping(&mut self) -> Result<(), Error> {
        self.spoke_ns = now_ns();
        self.shared.ping_wanted.notify_one();
        if self.orders.is_closed() { self.shared.check_connected() } else { Ok(()) }
    }

    fn speak(&mut self, text: String) -> Result<(), Error> {
        self.spoke_ns = now_ns();
        self.orders
            .send(Order::Send(text))
            .map_err(|_| Error::Lost(self.inbox().lost.clone().unwrap_or_default()))
    }

    /// From now on a connection that breaks is made again, and the session resumed on it.
    pub fn resume_with(&self, resumption: Resumption) {
        let _ = self.orders.send(Order::ResumeWith(resumption));
    }

    pub fn inbox(&self) -> MutexGuard<'_, Inbox> {
        self.shared.inbox()
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        let _ = self.orders.send(Order::HangUp);
    }
}
