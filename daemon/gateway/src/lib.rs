//! The gateway process: the agents' sockets and the audit log, around one [`awpd_world::World`].
//!
//! One thread serves every connection, so the world needs no lock and each session's messages have
//! one order. Whatever might block (the disk, the doorbell, the link) has a thread of its own.

mod attach;
pub mod audit;
mod handshake;
mod hub;
pub mod link;
mod outbox;
mod relay;
mod sandbox;
mod throttle;
mod websocket;

pub use handshake::STREAM_PATH;

use anyhow::Context;
use awpd_os::mapping::{Access, Mapping};
use awpd_os::socket;
use awpd_shm_layout::arena::Arena;
use hub::{Hub, SharedHub};
use link::{Setup, ToGateway, ToMain};
use rustix::thread::futex;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::{Notify, Semaphore, mpsc};
use tokio::task::spawn_local;

/// How often the world's timers run and the heartbeat changes.
const TICK: Duration = Duration::from_millis(5);
/// Connections of every kind, handshakes included. Further ones are closed at once.
const CONNECTIONS_MAX: usize = 256;
/// How long agents get to receive the news of a shutdown.
const GOODBYE: Duration = Duration::from_millis(300);

/// Serves until the main process says to stop, or dies.
pub fn run(link: UnixStream) -> anyhow::Result<()> {
    let (setup, fds): (Setup, _) =
        socket::receive(&link).context("only `awpd run` starts a gateway")?;
    let [arena, listeners @ ..] =
        <[OwnedFd; 4]>::try_from(fds).ok().context("the set-up lacks descriptors")?;
    sandbox::enter().context("cannot drop the gateway's privileges")?;
    let arena = Arc::new(Mapping::<Arena>::open(arena, Access::ReadWrite)?);
    let secrets = vec![setup.world.agent_token.clone(), setup.world.approver_token.clone()];
    let (log, writer) = audit::start(setup.audit, secrets, arena.clone())?;
    let gate = Rc::new(handshake::Gate::new(setup.port));
    let hub = Hub::share(setup.world, arena.clone(), log);
    hub.borrow_mut().set_tokens(setup.tokens);

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let served = tokio::task::LocalSet::new().block_on(&runtime, async {
        let ended = obey_main(&hub, link.try_clone()?);
        spawn_local(follow_robots(hub.clone(), watch_doorbell(arena)?));
        let places = Arc::new(Semaphore::new(CONNECTIONS_MAX));
        let why = tokio::select! {
            why = ended => why?,
            failed = accept(&hub, &gate, &places, listeners, Rc::new(link)) => return failed,
        };
        hub.borrow_mut().with_world(|world, now_ns| world.handle_shutdown(now_ns, why));
        let _ = tokio::time::timeout(GOODBYE, places.acquire_many(CONNECTIONS_MAX as u32)).await;
        Ok(())
    });
    hub.borrow_mut().finish_audit();
    writer.finish().and(served)
}

/// Resolves to the reason for shutting down.
async fn obey_main(hub: &SharedHub, link: UnixStream) -> std::io::Result<&'static str> {
    let (sender, mut messages) = mpsc::unbounded_channel();
    std::thread::Builder::new().name("awpd-link".into()).spawn(move || {
        while socket::receive::<ToGateway>(&link)
            .is_ok_and(|(message, _)| sender.send(message).is_ok())
        {}
    })?;
    loop {
        match messages.recv().await {
            Some(ToGateway::Tokens(tokens)) => hub.borrow_mut().set_tokens(tokens),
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

async fn follow_robots(hub: SharedHub, rung: Arc<Notify>) {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            () = rung.notified() => hub.borrow_mut().with_world(|_, _| ()),
            _ = ticks.tick() => hub.borrow_mut().tick(),
        }
    }
}

async fn accept(
    hub: &SharedHub,
    gate: &Rc<handshake::Gate>,
    places: &Arc<Semaphore>,
    [tcp, control, shm]: [OwnedFd; 3],
    link: Rc<UnixStream>,
) -> anyhow::Result<()> {
    while !hub.borrow_mut().with_world(|world, _| world.is_ready()) {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    [&tcp, &control, &shm].into_iter().try_for_each(|fd| rustix::io::ioctl_fionbio(fd, true))?;
    let tcp = TcpListener::from_std(tcp.into())?;
    let (control, shm) =
        (UnixListener::from_std(control.into())?, UnixListener::from_std(shm.into())?);
    // If this fails the main process is dead, which `obey_main` reports.
    let _ = socket::send(&link, &ToMain::Ready, &[]);
    loop {
        let (hub, gate, link) = (hub.clone(), gate.clone(), link.clone());
        let refusals = hub.clone();
        let accepted: std::io::Result<std::pin::Pin<Box<dyn Future<Output = ()>>>> = tokio::select! {
            stream = tcp.accept() => stream.and_then(|(stream, _)| {
                stream.set_nodelay(true)?;
                Ok(Box::pin(websocket::serve(hub, gate, stream)) as _)
            }),
            stream = control.accept() => stream.map(|(stream, _)| Box::pin(websocket::serve(hub, gate, stream)) as _),
            stream = shm.accept() => stream.map(|(stream, _)| Box::pin(attach::serve(hub, link, stream)) as _),
        };
        match (accepted, places.clone().try_acquire_owned()) {
            (Ok(connection), Ok(place)) => drop(spawn_local(async move {
                connection.await;
                drop(place);
            })),
            (accepted, _) => {
                refusals.borrow_mut().report.refused_connections += 1;
                // Out of descriptors, most likely; accepting again at once would spin.
                if accepted.is_err() {
                    tokio::time::sleep(TICK).await;
                }
            }
        }
    }
}
