//! One `webtransport` connection. `docs/webtransport-binding.md` defines the binding.

mod sending;

use crate::handshake::Gate;
use crate::hub::{SharedHub, next_input};
use crate::places::Place;
use crate::throttle::Throttle;
use awpd_net::quic::{ALPN, read_record, record};
use awpd_os::clock::now_ns;
use awpd_proto::webtransport::{FromDaemon, Hello, MAX_RECORD_BYTES, PATH, VERSION};
use awpd_world::{Binding, ConnectionId};
use std::cell::RefCell;
use std::io::ErrorKind;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use wtransport::endpoint::IncomingSessionFuture;
use wtransport::quinn::crypto::rustls::QuicServerConfig;
use wtransport::quinn::{Incoming, ServerConfig};
use wtransport::{Connection, RecvStream, SendStream};

/// How long a peer gets to take the reason for a close.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
const RECEIVE_WINDOW_BYTES: u32 = 256 * 1024;
/// The request, and the agent's own stream.
const BIDIRECTIONAL_STREAMS_MAX: u8 = 2;
/// HTTP/3 needs three, and a browser may add one to keep servers tolerant.
const UNIDIRECTIONAL_STREAMS_MAX: u8 = 6;
const HANDSHAKE_BUFFER_BYTES: u64 = 64 * 1024;
const GONE: &str = "the stream has ended";
const FLOOD: &str = "too many frames; send at most 5,000 or 2.5 MB a second";

pub fn server_config(mut tls: rustls::ServerConfig) -> anyhow::Result<ServerConfig> {
    tls.alpn_protocols = vec![ALPN.into()];
    let mut transport = awpd_net::quic::transport();
    transport
        .max_concurrent_bidi_streams(BIDIRECTIONAL_STREAMS_MAX.into())
        .max_concurrent_uni_streams(UNIDIRECTIONAL_STREAMS_MAX.into())
        .receive_window(RECEIVE_WINDOW_BYTES.into());
    let mut config = ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls)?));
    config
        .transport_config(transport.into())
        .max_incoming(256)
        .incoming_buffer_size(HANDSHAKE_BUFFER_BYTES);
    Ok(config)
}

pub async fn serve(
    hub: SharedHub,
    gate: Rc<Gate>,
    mut place: Place,
    incoming: Incoming,
) -> Option<()> {
    let (connection, mut answers, commands, token) =
        place.shake_hands(greet(&hub, &gate, incoming)).await?;
    let (id, outbox) = hub.borrow_mut().add_connection();
    let registered = hub.borrow_mut().with_world(|world, now_ns| {
        world.handle_network_stream(now_ns, id, Binding::WebTransport, &token)
    });
    let reason = match registered {
        Err(reason) => reason,
        Ok(()) => {
            answers.set_priority(i32::MAX);
            let intake = Intake { hub: &hub, id, throttle: RefCell::default() };
            let sending = async {
                answer(&mut answers, &FromDaemon::Ready).await?;
                sending::send_all(&hub, &connection, &outbox).await
            };
            tokio::select! {
                biased;
                reason = outbox.closed() => reason,
                reason = intake.read_datagrams(&connection) => reason,
                reason = intake.read_records(commands) => reason,
                _ = sending => GONE,
            }
        }
    };
    hub.borrow_mut().remove_connection(id);
    close(&connection, answers, reason).await;
    Some(())
}

/// Gives the connection, the two halves of the agent's stream, and a token that is good.
async fn greet(
    hub: &SharedHub,
    gate: &Gate,
    incoming: Incoming,
) -> Option<(Connection, SendStream, RecvStream, String)> {
    let request = IncomingSessionFuture::with_quic_incoming(incoming).await.ok()?;
    // A query is refused with the rest, since it might hold a credential.
    let is_found = request.path() == PATH;
    if !is_found
        || !request.origin().is_none_or(|origin| gate.allows_origin(origin, request.authority()))
    {
        if is_found {
            request.forbidden().await
        } else {
            request.not_found().await
        }
        return None;
    }
    let connection = request.accept().await.ok()?;
    let (answers, mut commands) = connection.accept_bi().await.ok()?;
    let hello = read_record(&mut commands, MAX_RECORD_BYTES).await;
    let reason = match hello.ok().and_then(|hello| serde_json::from_slice(&hello).ok()) {
        Some(Hello { version: VERSION, session_token }) => {
            match hub.borrow_mut().with_world_as_is(|world, _| world.stream_session(&session_token))
            {
                Ok(_) => return Some((connection, answers, commands, session_token)),
                Err(reason) => reason,
            }
        }
        Some(_) => "this daemon speaks version 1 of the webtransport binding",
        None => "first send a record with `version` and `session_token` as JSON",
    };
    close(&connection, answers, reason).await;
    None
}

async fn answer(answers: &mut SendStream, message: &FromDaemon) -> Option<()> {
    answers.write_all(&record(&[&serde_json::to_vec(message).ok()?])).await.ok()
}

/// A browser shows a script nothing of QUIC's own close, so the reason goes on the stream first.
async fn close(connection: &Connection, mut answers: SendStream, reason: &str) {
    connection.quic_connection().set_send_window(u64::MAX);
    let told = async {
        answer(&mut answers, &FromDaemon::Closed { reason: reason.into() }).await?;
        answers.finish().await.ok()?;
        // Closing first could discard the reason before the agent has read it.
        Some(connection.closed().await)
    };
    let _ = tokio::time::timeout(CLOSE_TIMEOUT, told).await;
    connection.close(0_u8.into(), reason.as_bytes());
}

/// Reads command frames. Each reader ends with the reason to close the connection.
struct Intake<'h> {
    hub: &'h SharedHub,
    id: ConnectionId,
    throttle: RefCell<Throttle>,
}

impl Intake<'_> {
    async fn read_datagrams(&self, connection: &Connection) -> &'static str {
        while let Ok(datagram) = next_input(self.hub, connection.receive_datagram()).await {
            if !self.take(&datagram) {
                return FLOOD;
            }
        }
        GONE
    }

    async fn read_records(&self, mut stream: RecvStream) -> &'static str {
        loop {
            match next_input(self.hub, read_record(&mut stream, MAX_RECORD_BYTES)).await {
                Ok(frame) if self.take(&frame) => {}
                Ok(_) => return FLOOD,
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    return "a record may have 16 KiB";
                }
                Err(_) => return GONE,
            }
        }
    }

    /// False in a flood. Reading more slowly would not slow a sender of datagrams.
    fn take(&self, frame: &[u8]) -> bool {
        let mut hub = self.hub.borrow_mut();
        if self.throttle.borrow_mut().charge(now_ns(), frame.len()).is_some() {
            hub.report.throttled_messages += 1;
            return false;
        }
        if hub.is_backed_up() {
            hub.report.dropped_frames += 1;
        } else {
            hub.with_world(|world, now_ns| world.handle_binary(now_ns, self.id, frame));
        }
        true
    }
}
