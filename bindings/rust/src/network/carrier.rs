//! The stream connection, `webtransport` or `ws`, which is made again whenever it breaks.

use super::next_setpoint;
use crate::Binding;
use crate::connection::Presence;
use crate::dial::{Socket, Target};
use crate::inbox::Shared;
use awpd_net::quic::{ALPN, read_record, record};
use awpd_net::tls::Trust;
use awpd_os::lock;
use awpd_proto::webtransport::{FromDaemon, Hello, MAX_RECORD_BYTES, VERSION};
use futures_util::stream::FuturesUnordered;
use futures_util::{SinkExt, StreamExt};
use serde_json::Value;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, mpsc};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::http::Uri;
use wtransport::quinn::VarInt;
use wtransport::{ClientConfig, Connection, Endpoint, RecvStream, SendStream};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);
/// By then the stream's watchdog has long stopped the arm, and a new connection is the quicker way back.
const IDLE_TIMEOUT_MS: u32 = 2000;
const KEEP_ALIVE: Duration = Duration::from_millis(400);
const MAX_FRAME_BYTES: usize = awpd_proto::sensor::MAX_DATA_BYTES + 1024;

/// The binding in use, and why each better one is not.
pub type Choice = Arc<Mutex<(Binding, Vec<String>)>>;

pub struct Carrier {
    pub shared: Arc<Shared>,
    pub target: Arc<Target>,
    pub presence: watch::Receiver<Presence>,
    pub ready: Value,
    /// By preference.
    pub bindings: Vec<Binding>,
    pub choice: Choice,
}

enum Stream {
    WebTransport(Connection, SendStream, RecvStream),
    Ws(Box<Socket>),
}

fn text(error: impl ToString) -> String {
    error.to_string()
}

impl Carrier {
    /// Says once whether any binding works. If one did, it keeps one going from then on.
    pub async fn run(mut self, first: mpsc::Sender<bool>) {
        let (mut first, reasons_before) = (Some(first), lock(&self.choice).1.len());
        loop {
            let connected =
                self.presence.wait_for(|presence| matches!(presence, Presence::Connected(_))).await;
            let Ok(Presence::Connected(address)) = connected.map(|presence| *presence) else {
                return;
            };
            let (stream, reasons) = self.connect(address).await;
            let is_present = !self.presence.has_changed().unwrap_or(true);
            if stream.is_some() || first.is_some() {
                let mut choice = lock(&self.choice);
                choice.1.splice(reasons_before.., reasons);
                choice.0 = stream.as_ref().map_or(choice.0, |(binding, _)| *binding);
            }
            if first
                .take()
                .is_some_and(|first| first.send(stream.is_some()).is_err() || stream.is_none())
            {
                return;
            }
            let Some((_, stream)) = stream.filter(|_| is_present) else {
                sleep(RETRY_INTERVAL).await;
                continue;
            };
            let (mailbox, mut presence) = (&self.shared.mailbox, self.presence.clone());
            mailbox.has_stream.store(true, Ordering::Relaxed);
            let resumed = async {
                while presence.changed().await.is_ok()
                    && matches!(*presence.borrow(), Presence::Away)
                {}
            };
            tokio::select! {
                _ = self.carry(stream) => {}
                () = resumed => {}
            }
            mailbox.has_stream.store(false, Ordering::Relaxed);
        }
    }

    async fn connect(&self, address: Option<IpAddr>) -> (Option<(Binding, Stream)>, Vec<String>) {
        let mut reasons = Vec::new();
        for &binding in &self.bindings {
            let connecting = async {
                let url = super::endpoint(&self.ready, &binding.to_string())["url"].as_str();
                let url: Uri =
                    url.and_then(|url| url.parse().ok()).ok_or("the daemon does not offer it")?;
                let token = self.ready["session_token"].as_str().unwrap_or_default();
                match binding {
                    Binding::WebTransport => self.connect_quic(&url, address, token).await,
                    _ => self
                        .target
                        .dial(url.path(), token)
                        .await
                        .map(|(socket, _)| Stream::Ws(socket.into()))
                        .map_err(|failure| failure.why),
                }
            };
            let silence = if binding == Binding::WebTransport {
                "no answer; is its UDP port blocked?"
            } else {
                "no answer"
            };
            match timeout(CONNECT_TIMEOUT, connecting).await.unwrap_or(Err(silence.into())) {
                Ok(stream) => return (Some((binding, stream)), reasons),
                Err(why) => reasons.push(format!("{binding}: {why}")),
            }
        }
        (None, reasons)
    }

    /// It goes to the address that the control channel has reached, and knows the daemon by its key.
    async fn connect_quic(
        &self,
        url: &Uri,
        address: Option<IpAddr>,
        token: &str,
    ) -> Result<Stream, String> {
        let ip = address
            .or_else(|| url.host()?.trim_matches(['[', ']']).parse().ok())
            .ok_or("its URL has no address")?;
        let key_sha256 = self.shared.inbox().fingerprints.key_sha256.clone();
        let mut tls = Trust::Key(&key_sha256).client_config().map_err(text)?;
        tls.alpn_protocols = vec![ALPN.into()];
        let mut transport = awpd_net::quic::transport();
        transport
            .max_idle_timeout(Some(VarInt::from_u32(IDLE_TIMEOUT_MS).into()))
            .keep_alive_interval(Some(KEEP_ALIVE));
        // Bound to no address, so that the connection goes on if this machine's changes.
        let own: IpAddr = match ip {
            _ if ip.is_loopback() => ip,
            IpAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
            IpAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let config = ClientConfig::builder()
            .with_bind_address((own, 0).into())
            .with_custom_tls_and_transport(tls, transport);
        let url =
            format!("https://{}{}", SocketAddr::new(ip, url.port_u16().unwrap_or(443)), url.path());
        let connection =
            Endpoint::client(config.build()).map_err(text)?.connect(url).await.map_err(text)?;
        let (mut requests, mut answers) =
            connection.open_bi().await.map_err(text)?.await.map_err(text)?;
        let hello = serde_json::to_vec(&Hello { version: VERSION, session_token: token.into() })
            .map_err(text)?;
        requests.write_all(&record(&[&hello])).await.map_err(text)?;
        match serde_json::from_slice(
            &read_record(&mut answers, MAX_RECORD_BYTES).await.map_err(text)?,
        )
        .map_err(text)?
        {
            FromDaemon::Ready => Ok(Stream::WebTransport(connection, requests, answers)),
            FromDaemon::Closed { reason } => Err(reason),
        }
    }

    /// Ends when the connection does.
    async fn carry(&self, stream: Stream) -> Option<()> {
        let (mailbox, mut setpoints) = (&self.shared.mailbox, self.shared.mailbox.setpoints());
        match stream {
            Stream::Ws(socket) => {
                let (mut sink, mut source) = (*socket).split();
                let sending = async {
                    loop {
                        sink.send(Message::binary(next_setpoint(&mut setpoints).await?))
                            .await
                            .ok()?
                    }
                };
                let receiving = async {
                    loop {
                        if let Message::Binary(frame) = source.next().await?.ok()? {
                            mailbox.deliver_binary(frame).then_some(())?;
                        }
                    }
                };
                tokio::select! { ended = sending => ended, ended = receiving => ended }
            }
            Stream::WebTransport(connection, _requests, mut answers) => {
                // Each stream ends or is reset in time, and neither is a fault.
                let read_all = |mut stream: RecvStream| async move {
                    while let Ok(frame) = read_record(&mut stream, MAX_FRAME_BYTES).await {
                        mailbox.deliver_binary(frame.into()).then_some(())?;
                    }
                    Some(())
                };
                let mut streams = FuturesUnordered::new();
                let mut closed = std::pin::pin!(read_record(&mut answers, MAX_RECORD_BYTES));
                loop {
                    tokio::select! {
                        biased;
                        setpoint = next_setpoint(&mut setpoints) => connection.send_datagram(setpoint?).ok()?,
                        datagram = connection.receive_datagram() => {
                            mailbox.deliver_binary(datagram.ok()?.payload()).then_some(())?;
                        }
                        stream = connection.accept_uni() => streams.push(read_all(stream.ok()?)),
                        Some(outcome) = streams.next() => outcome?,
                        _ = &mut closed => return None,
                    }
                }
            }
        }
    }
}
