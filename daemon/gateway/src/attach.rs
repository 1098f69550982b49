//! The gateway's part of an attachment: it checks the token, hands the socket to the main process,
//! and ends the attachment when either side closes.

use crate::hub::{Hub, SharedHub};
use crate::link::ToMain;
use crate::places::Place;
use crate::relay::Relay;
use awpd_net::quic::read_record;
use awpd_os::socket;
use awpd_proto::attach::{FromAgent, FromDaemon, MAX_MESSAGE_BYTES, VERSION};
use awpd_world::{ConnectionId, ShmTicket};
use rustix::net::Shutdown;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use tokio::io::{AsyncWriteExt, Interest};

pub async fn serve(
    hub: SharedHub,
    link: Rc<UnixStream>,
    mut place: Place,
    mut stream: tokio::net::UnixStream,
) -> Option<()> {
    let request = place.shake_hands(async { read_request(&mut stream).await.ok() }).await;
    let (id, outbox) = hub.borrow_mut().add_connection();
    let ticket = match request {
        Some(FromAgent::Attach { version: VERSION, session_token }) => {
            open(&mut hub.borrow_mut(), id, &session_token)
        }
        Some(FromAgent::Attach { .. }) => Err("this daemon speaks version 1 of the shm binding"),
        _ => Err("send an `attach` message of at most 4096 bytes within 5 s"),
    };
    let admitted = ticket.is_ok().then_some(());
    match ticket {
        Ok((ticket, fds)) => {
            let held = async {
                // From here on only the main process reads and writes, and it blocks.
                rustix::io::ioctl_fionbio(&stream, false)?;
                let passed = [stream.as_fd(), fds[0].as_fd(), fds[1].as_fd(), fds[2].as_fd()];
                socket::send(&link, &ToMain::Attach(ticket), &passed)?;
                drop(fds);
                tokio::select! {
                    _ = hung_up(&stream) => {}
                    _ = outbox.closed() => {}
                }
                Ok(rustix::net::shutdown(&stream, Shutdown::Both)?)
            };
            // Whatever failed, the attachment ends, and the agent sees its socket close.
            let _: io::Result<()> = held.await;
        }
        Err(reason) => {
            let refusal = socket::encode(&FromDaemon::Refused { reason: reason.into() });
            let _ = stream.write_all(&refusal.unwrap_or_default()).await;
        }
    }
    hub.borrow_mut().remove_connection(id);
    admitted
}

fn open(
    hub: &mut Hub,
    id: ConnectionId,
    token: &str,
) -> Result<(ShmTicket, [OwnedFd; 3]), &'static str> {
    hub.with_world_as_is(|world, _| world.stream_session(token))?;
    let (relay, fds) = Relay::new(&hub.sensors.max_payload_bytes)
        .map_err(|_| "the daemon is out of memory or descriptors")?;
    hub.relays.insert(id, relay);
    Ok((hub.with_world(|world, now_ns| world.handle_shm_stream(now_ns, id, token))?, fds))
}

async fn read_request(stream: &mut tokio::net::UnixStream) -> io::Result<FromAgent> {
    socket::decode(&read_record(stream, MAX_MESSAGE_BYTES).await?)
}

async fn hung_up(stream: &tokio::net::UnixStream) -> io::Result<()> {
    while !stream.ready(Interest::READABLE).await?.is_read_closed() {
        // What arrived is the main process's to read; wait for the next event.
        let _ =
            stream.try_io(Interest::READABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
    }
    Ok(())
}
