//! Runs the gateway as a child process, and replaces it when it dies or freezes.
//!
//! The listeners stay with this process, so the port is the same after a restart and agents that
//! connect meanwhile only wait.

use super::attachments::Attacher;
use anyhow::{Context, ensure};
use awpd_gateway::link::{Certificate, Overview, Setup, ToGateway, ToMain, Tokens};
use awpd_os::lock;
use awpd_os::mapping::Mapping;
use awpd_os::socket;
use awpd_rt::Orders;
use awpd_shm_layout::arena::Arena;
use awpd_world::{SessionId, SessionSummary};
use std::collections::BTreeMap;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

/// Checks without a heartbeat, 10 ms apart, after which the gateway is killed. The robots stopped long before.
const FROZEN_CHECKS: u32 = 300;
/// A gateway that keeps dying is started no more often than this.
const RESTART_INTERVAL: Duration = Duration::from_millis(250);
const READY_TIMEOUT: Duration = Duration::from_secs(10);
const EXIT_TIMEOUT: Duration = Duration::from_secs(15);

/// What the supervisor and the operator socket share.
#[derive(Default)]
pub struct GatewayDesk {
    /// The newest list, which the supervisor passes on.
    pub tokens: Mutex<Tokens>,
    pub certificate: Mutex<Certificate>,
    wants_overview: AtomicBool,
    pub kicks: Mutex<Vec<SessionId>>,
    /// As the gateway last reported them.
    pub roster: Mutex<Vec<SessionSummary>>,
    pub sensor_faults: Mutex<BTreeMap<usize, Option<String>>>,
    /// 0 while there is none.
    pub pid: AtomicU32,
    pub restarts: AtomicU64,
}

pub struct Supervisor {
    setup: Setup,
    fds: [OwnedFd; 5],
    arena: Arc<Mapping<Arena>>,
    orders: Arc<Orders>,
    attacher: Arc<Attacher>,
    desk: Arc<GatewayDesk>,
    gateway: Option<(Child, UnixStream)>,
    started: Instant,
    heartbeat: u64,
    silent_checks: u32,
}

impl Supervisor {
    pub fn new(
        setup: Setup,
        fds: [OwnedFd; 5],
        arena: Arc<Mapping<Arena>>,
        orders: Arc<Orders>,
        attacher: Arc<Attacher>,
        desk: Arc<GatewayDesk>,
    ) -> Self {
        Self {
            setup,
            fds,
            arena,
            orders,
            attacher,
            desk,
            gateway: None,
            started: Instant::now(),
            heartbeat: 0,
            silent_checks: 0,
        }
    }

    /// Returns once the first gateway is taking connections.
    pub fn start(&mut self) -> anyhow::Result<()> {
        self.spawn()?.recv_timeout(READY_TIMEOUT).context("the gateway did not start")
    }

    /// The receiver gets a message once the gateway is ready.
    fn spawn(&mut self) -> anyhow::Result<mpsc::Receiver<()>> {
        (self.started, self.silent_checks) = (Instant::now(), 0);
        self.setup.tokens = lock(&self.desk.tokens).clone();
        self.setup.certificate = lock(&self.desk.certificate).clone();
        let (link, theirs) = UnixStream::pair()?;
        link.set_write_timeout(Some(Duration::from_secs(1)))?;
        let listening = link.try_clone()?;
        let child = crate::own_command("gateway")
            .env_remove("NOTIFY_SOCKET")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()
            .context("cannot start the gateway")?;
        self.desk.pid.store(child.id(), Relaxed);
        let (_, link) = self.gateway.insert((child, link));
        socket::send(link, &self.setup, &self.fds.each_ref().map(AsFd::as_fd))?;

        let ((ready, is_ready), attacher, desk) =
            (mpsc::channel(), self.attacher.clone(), self.desk.clone());
        std::thread::Builder::new().name("awpd-link".into()).spawn(move || {
            while let Ok((message, fds)) = socket::receive(&listening) {
                match (message, fds.try_into()) {
                    (ToMain::Ready, _) => drop(ready.send(())),
                    (ToMain::WantOverview, _) => desk.wants_overview.store(true, Relaxed),
                    (ToMain::Roster(roster), _) => *lock(&desk.roster) = roster,
                    (ToMain::SensorFault(sensor, fault), _) => {
                        drop(lock(&desk.sensor_faults).insert(sensor, fault))
                    }
                    (ToMain::Attach(ticket), Ok(fds)) => {
                        if let Err(error) = attacher.start(ticket, fds) {
                            tracing::warn!("cannot attach an agent: {error}");
                        }
                    }
                    (ToMain::Attach(_), Err(_)) => {
                        tracing::warn!("cannot attach an agent: out of descriptors")
                    }
                }
            }
            lock(&desk.roster).clear();
            lock(&desk.sensor_faults).clear();
        })?;
        Ok(is_ready)
    }

    /// What has changed since the gateway was last told.
    fn news(&mut self) -> Vec<ToGateway> {
        let mut news: Vec<_> =
            lock(&self.desk.kicks).drain(..).map(|id| ToGateway::Kick(id.0)).collect();
        let (tokens, certificate) = (lock(&self.desk.tokens), lock(&self.desk.certificate));
        if tokens.version != self.setup.tokens.version {
            self.setup.tokens = tokens.clone();
            news.push(ToGateway::Tokens(tokens.clone()));
        }
        if *certificate != self.setup.certificate {
            self.setup.certificate = certificate.clone();
            news.push(ToGateway::Certificate(certificate.clone()));
        }
        news
    }

    pub fn check(&mut self, overview: impl FnOnce() -> Overview) {
        let mut news = self.news();
        news.extend(
            self.desk.wants_overview.swap(false, Relaxed).then(|| ToGateway::Overview(overview())),
        );
        let Some((child, link)) = &mut self.gateway else { return self.restart() };
        // A gateway that cannot be told of a revocation or a kick must not go on.
        if news.iter().any(|message| socket::send(link, message, &[]).is_err()) {
            let _ = child.kill();
        }
        let heartbeat = self.arena.heartbeat.load();
        self.silent_checks = if std::mem::replace(&mut self.heartbeat, heartbeat) == heartbeat {
            self.silent_checks + 1
        } else {
            0
        };
        if self.silent_checks == FROZEN_CHECKS {
            let _ = child.kill();
            tracing::error!("the gateway is frozen, and has been killed");
        }
        if let Ok(Some(status)) = child.try_wait() {
            self.orders.report_gateway_exit();
            self.desk.pid.store(0, Relaxed);
            self.gateway = None;
            tracing::error!(
                "the gateway has ended ({status}); the robots are stopped and a new one follows"
            );
        }
    }

    fn restart(&mut self) {
        if self.started.elapsed() >= RESTART_INTERVAL {
            self.desk.restarts.fetch_add(1, Relaxed);
            if let Err(error) = self.spawn() {
                tracing::error!("{error:#}");
            }
        }
    }

    /// Has the gateway tell the agents and flush the audit log.
    pub fn finish(self) -> anyhow::Result<()> {
        let Some((mut child, link)) = self.gateway else { return Ok(()) };
        // If this fails the gateway is dead, which its exit status shows.
        let _ = socket::send(&link, &ToGateway::Shutdown, &[]);
        let _ = rustix::process::kill_process(
            rustix::process::Pid::from_child(&child),
            rustix::process::Signal::CONT,
        );
        let asked = Instant::now();
        while child.try_wait()?.is_none() {
            if asked.elapsed() > EXIT_TIMEOUT {
                child.kill()?;
            }
            std::thread::sleep(Duration::from_millis(2));
        }
        let status = child.wait()?;
        ensure!(
            status.success(),
            "the gateway ended badly ({status}); the next start recovers its audit logs"
        );
        Ok(())
    }
}
