//! The gateway's part of an attachment: it checks the token, hands the socket to the main process,
//! and ends the attachment when either side closes.

use crate::hub::{Hub, SharedHub};
use crate::link::ToMain;
use crate::relay::Relay;
use awpd_os::socket;
use awpd_proto::attach::{FromAgent, FromDaemon, MAX_MESSAGE_BYTES, VERSION};
use awpd_world::{ConnectionId, ShmTicket};
use rustix::net::Shutdown;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::time::Duration;
use tokio::io::{AsyncReadExt, AsyncWriteExt, Interest};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn serve(hub: SharedHub, link: Rc<UnixStream>, mut stream: tokio::net::UnixStream) {
    let (id, outbox) = hub.borrow_mut().add_connection();
    let ticket = match tokio::time::timeout(HANDSHAKE_TIMEOUT, read_request(&mut stream)).await {
        Ok(Ok(FromAgent::Attach { version: VERSION, session_token })) => {
            open(&mut hub.borrow_mut(), id, &session_token)
        }
        Ok(Ok(FromAgent::Attach { .. })) => Err("this daemon speaks version 1 of the shm binding"),
        _ => Err("send an `attach` message of at most 4096 bytes within 5 s"),
    };
    match ticket {
        Ok((ticket, fds)) => {
            let held = async {
                // From here on only the main process reads and writes, and it blocks.
                rustix::io::ioctl_fionbio(&stream, false)?;
                socket::send(
                    &link,
                    &ToMain::Attach(ticket),
                    &[stream.as_fd(), fds[0].as_fd(), fds[1].as_fd()],
                )?;
                drop(fds);
                tokio::select! {
                    _ = hung_up(&stream) => {}
                    () = outbox.closed() => {}
                }
                Ok(rustix::net::shutdown(&stream, Shutdown::Both)?)
            };
            // Whatever failed, the attachment ends, and the agent sees its socket close.
            let _: io::Result<()> = held.await;
        }
        Err(reason) => {
            hub.borrow_mut().report.refused_connections += 1;
            let refusal = socket::encode(&FromDaemon::Refused { reason: reason.into() });
            let _ = stream.write_all(&refusal.unwrap_or_default()).await;
        }
    }
    hub.borrow_mut().remove_connection(id);
}

fn open(
    hub: &mut Hub,
    id: ConnectionId,
    token: &str,
) -> Result<(ShmTicket, [OwnedFd; 2]), &'static str> {
    hub.with_world_as_is(|world, _| world.stream_session(token))?;
    let (relay, fds) = Relay::new().map_err(|_| "the daemon is out of memory or descriptors")?;
    hub.relays.insert(id, relay);
    Ok((hub.with_world(|world, now_ns| world.handle_shm_stream(now_ns, id, token))?, fds))
}

async fn read_request(stream: &mut tokio::net::UnixStream) -> io::Result<FromAgent> {
    let length = stream.read_u32_le().await? as usize;
    if length > MAX_MESSAGE_BYTES {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut body = vec![0; length];
    stream.read_exact(&mut body).await?;
    socket::decode(&body)
}

async fn hung_up(stream: &tokio::net::UnixStream) -> io::Result<()> {
    while !stream.ready(Interest::READABLE).await?.is_read_closed() {
        // What arrived is the main process's to read; wait for the next event.
        let _ =
            stream.try_io(Interest::READABLE, || Err::<(), _>(io::ErrorKind::WouldBlock.into()));
    }
    Ok(())
}
