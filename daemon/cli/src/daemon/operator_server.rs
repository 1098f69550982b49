//! The daemon's end of the operator socket. It needs nothing from the gateway.

use super::overview::Overview;
use crate::operator::{Request, Response, TIMEOUT};
use anyhow::{Context, ensure};
use awpd_drivers::Disturbance;
use awpd_os::{lock, socket};
use awpd_world::SessionId;
use std::io;
use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Arc;
use std::time::Duration;

/// Each request has a thread, so that no other can hold up an e-stop.
pub fn start(listener: UnixListener, overview: Arc<Overview>) -> io::Result<()> {
    let thread = || std::thread::Builder::new().name("awpd-operator".into());
    thread().spawn(move || {
        for stream in listener.incoming() {
            let overview = overview.clone();
            if stream.and_then(|stream| thread().spawn(move || overview.serve(&stream))).is_err() {
                std::thread::sleep(Duration::from_millis(10));
            }
        }
    })?;
    Ok(())
}

impl Overview {
    fn serve(&self, stream: &UnixStream) -> io::Result<()> {
        stream.set_read_timeout(Some(TIMEOUT))?;
        let response = match socket::receive(stream)?.0 {
            Request::Status { reset_timing } => {
                Ok(Response::Status(self.status(reset_timing).into()))
            }
            Request::Estop => self.latch.engage().and_then(|()| self.confirm("e-stop engaged")),
            Request::Release => self.latch.release().and_then(|()| self.confirm("e-stop released")),
            Request::Offer => Ok(Response::Offer(self.offer.clone())),
            Request::ReloadTokens => {
                self.reload_tokens().and_then(|()| self.confirm("tokens changed"))
            }
            Request::Kick(id) => self.kick(&id).and_then(|()| self.confirm("a session was kicked")),
            Request::Disturb(robot, disturbance) => self
                .disturb(robot, disturbance)
                .and_then(|()| self.confirm("a simulated robot was disturbed")),
        };
        socket::send(
            stream,
            &response.unwrap_or_else(|error| Response::Failed(format!("{error:#}"))),
            &[],
        )
    }

    /// Waits until a whole cycle has run after a change.
    fn confirm(&self, change: &str) -> anyhow::Result<Response> {
        let cycles = self.orders.cycles();
        let mut waits = (0..4000).map(|_| std::thread::sleep(Duration::from_micros(500)));
        waits
            .find(|()| self.orders.cycles() >= cycles + 2)
            .context("the change is made, but the control loop is not running")?;
        tracing::info!("{change}");
        Ok(Response::Done)
    }

    /// Returns once the gateway has the new list in force.
    fn reload_tokens(&self) -> anyhow::Result<()> {
        let version = {
            let mut tokens = lock(&self.gateway.tokens);
            (tokens.list, tokens.version) =
                (crate::tokens::load(&self.state_dir)?, tokens.version + 1);
            tokens.version
        };
        let mut waits = (0..4000).map(|_| std::thread::sleep(Duration::from_millis(2)));
        waits
            .find(|()| self.gateway_report().tokens_version >= version)
            .context("the change is stored, but the gateway has not taken it up yet")
    }

    /// Returns once the session's robots are free.
    fn kick(&self, id: &str) -> anyhow::Result<()> {
        lock(&self.gateway.kicks).push(SessionId::parse(id).context("that is no session's id")?);
        let mut waits = (0..4000).map(|_| std::thread::sleep(Duration::from_millis(2)));
        waits.find(|()| lock(&self.gateway.roster).iter().all(|session| session.id != id)).context(
            "the session is kicked, and ends once its robots are at rest; they are not yet",
        )
    }

    fn disturb(&self, robot: usize, disturbance: Disturbance) -> anyhow::Result<()> {
        ensure!(
            self.offer.embodiments.get(robot).is_some_and(|robot| robot.simulated),
            "only a simulated robot can be disturbed"
        );
        lock(&self.disturbances)
            .push((robot, disturbance))
            .ok()
            .context("earlier disturbances still wait for a cycle")
    }
}
