//! The gateway process: the agents' sockets and the audit log, around one [`awpd_world::World`].
//!
//! One thread serves every connection, so the world needs no lock and each session's messages have
//! one order. Whatever might block (the disk, the doorbell, the link) or take long (a
//! sensor's frames) has a thread of its own.

mod arena_end;
mod attach;
pub mod audit;
mod handshake;
mod http;
mod hub;
pub mod link;
mod listeners;
mod outbox;
mod pages;
mod places;
mod relay;
mod sandbox;
mod sensors;
mod tap;
mod throttle;
mod websocket;
mod webtransport;

pub use arena_end::ArenaEnd;
pub use sandbox::can_be_confined;

use anyhow::Context;
use awpd_os::mapping::{Access, Mapping};
use awpd_os::socket;
use awpd_shm_layout::arena::Arena;
use awpd_world::SessionId;
use hub::{Hub, SharedHub};
use link::{Setup, ToGateway, ToMain};
use listeners::Listeners;
use rustix::thread::futex;
use sensors::{Report, Sensors};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use tokio::sync::{Notify, mpsc};
use tokio::task::spawn_local;

/// How often the world's timers run and the heartbeat changes.
const TICK: Duration = Duration::from_millis(5);
/// How long agents get to receive the news of a shutdown.
const GOODBYE: Duration = Duration::from_millis(300);

/// Serves until the main process says to stop, or dies. The caller must have only one thread, and
/// may start more in `once_confined`.
pub fn run(link: UnixStream, once_confined: fn() -> std::io::Result<()>) -> anyhow::Result<()> {
    let (setup, fds): (Setup, _) =
        socket::receive(&link).context("only `awpd run` starts a gateway")?;
    let [arena, sockets @ ..] =
        <[OwnedFd; 5]>::try_from(fds).ok().context("the set-up lacks descriptors")?;
    sandbox::enter(&setup.audit.dir).context("cannot drop the gateway's privileges")?;
    once_confined()?;
    let arena = Arc::new(Mapping::<Arena>::open(arena, Access::ReadWrite)?);
    let secrets = vec![setup.world.tokens.agent.clone(), setup.world.tokens.approver.clone()];
    let (log, writer) = audit::start(setup.audit, secrets, arena.clone())?;
    let (sensors, reports) = Sensors::start(&setup.world, &setup.state_dir)?;
    if let Some(rate_hz) = setup.tap_rate_hz {
        tap::start(rate_hz, setup.world.embodiments.clone(), arena.clone(), setup.state_dir)?;
    }
    let link = Rc::new(link);
    let hub = Hub::share(setup.world, arena.clone(), log, sensors, link.clone());
    hub.borrow_mut().set_tokens(setup.tokens);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = tokio::task::LocalSet::new().block_on(&runtime, async {
        spawn_local(follow_robots(hub.clone(), watch_doorbell(arena)?, reports));
        let listeners = Listeners::new(hub.clone(), setup.network, sockets, link.clone())?;
        listeners.set_certificate(setup.certificate)?;
        let accepting = async {
            while !hub.borrow_mut().with_world(|world, _| world.is_ready()) {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            hub.borrow().tell_main(&ToMain::Ready);
            listeners.accept().await;
        };
        let why = tokio::select! {
            why = obey_main(&hub, &listeners, link.try_clone()?) => why?,
            () = accepting => unreachable!("the listeners accept for ever"),
        };
        hub.borrow_mut().with_world(|world, now_ns| world.handle_shutdown(now_ns, why));
        let goodbyes = async {
            while !(listeners.places.are_all_free() && hub.borrow().sensors.is_idle()) {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
        };
        let _ = tokio::time::timeout(GOODBYE, goodbyes).await;
        Ok(())
    });
    hub.borrow_mut().finish_audit();
    writer.finish().and(served)
}

/// Resolves to the reason for shutting down.
async fn obey_main(
    hub: &SharedHub,
    listeners: &Listeners,
    link: UnixStream,
) -> anyhow::Result<&'static str> {
    let (sender, mut messages) = mpsc::unbounded_channel();
    std::thread::Builder::new().name("awpd-link".into()).spawn(move || {
        while socket::receive::<ToGateway>(&link)
            .is_ok_and(|(message, _)| sender.send(message).is_ok())
        {}
    })?;
    loop {
        match messages.recv().await {
            Some(ToGateway::Tokens(tokens)) => hub.borrow_mut().set_tokens(tokens),
            Some(ToGateway::Certificate(certificate)) => listeners.set_certificate(certificate)?,
            Some(ToGateway::Overview(overview)) => {
                drop(hub.borrow().overview.send_replace(overview))
            }
            Some(ToGateway::Kick(session)) => hub
                .borrow_mut()
                .with_world(|world, now_ns| world.handle_kick(now_ns, SessionId(session))),
            Some(ToGateway::Shutdown) => return Ok("the daemon is shutting down"),
            None => return Ok("the real-time process has died"),
        }
    }
}

fn watch_doorbell(arena: Arc<Mapping<Arena>>) -> std::io::Result<Arc<Notify>> {
    let rung = Arc::new(Notify::new());
    let ring = rung.clone();
    std::thread::Builder::new().name("awpd-doorbell".into()).spawn(move || {
        loop {
            // Pairs with the Release of the real-time thread's ring.
            let seen = arena.doorbell.0.load(Ordering::Acquire);
            ring.notify_one();
            let _ = futex::wait(&arena.doorbell.0, futex::Flags::empty(), seen, None);
        }
    })?;
    Ok(rung)
}

async fn follow_robots(
    hub: SharedHub,
    rung: Arc<Notify>,
    mut reports: mpsc::UnboundedReceiver<Report>,
) {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let goes_on = hub.borrow().stepping.goes_on.clone();
    loop {
        tokio::select! {
            () = goes_on.notified() => {
                tokio::task::yield_now().await;
                hub.borrow_mut().with_world(|_, _| ());
            }
            () = rung.notified() => hub.borrow_mut().with_world(|_, _| ()),
            Some(report) = reports.recv() => hub.borrow_mut().take_sensor_report(report),
            _ = ticks.tick() => hub.borrow_mut().tick(),
        }
    }
}
