//! Where a daemon is, and opening a WebSocket to it.

use crate::Error;
use awpd_net::tls::{PIN_MARK, Trust};
use awpd_os::{paths, socket};
use awpd_proto::SUBPROTOCOL;
use rustls::pki_types::ServerName;
use rustls::{CertificateError, ClientConfig};
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::TlsConnector;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::http::{StatusCode, Uri};
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;
use tokio_tungstenite::tungstenite::{self, ClientRequestBuilder};

/// The largest sensor's frame, in base64.
const MAX_MESSAGE_BYTES: usize = 2 * awpd_proto::sensor::MAX_DATA_BYTES;

pub trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}
pub type Socket = WebSocketStream<Box<dyn Io>>;

pub enum Target {
    /// With the daemon's state directory.
    Local(PathBuf),
    Url {
        host: String,
        port: u16,
        tls: Option<Arc<ClientConfig>>,
    },
}

pub struct Failure {
    pub why: String,
    /// The daemon, or its machine, has said no. Otherwise the network may only be down.
    pub is_final: bool,
}

fn refusal(why: impl ToString) -> Failure {
    Failure { why: why.to_string(), is_final: true }
}

pub fn connect_unix(
    state_dir: &Path,
    name: &str,
) -> Result<std::os::unix::net::UnixStream, String> {
    let dir = state_dir.join(paths::AGENTS_DIR);
    socket::connect(&dir, name)
        .map_err(|error| format!("{:?}: {error}; {}", dir.join(name), remedy(&error)))
}

/// What to do about a file of the daemon's that cannot be opened.
pub fn remedy(error: &io::Error) -> &'static str {
    match error.kind() {
        ErrorKind::PermissionDenied => {
            "run as the daemon's user, or in a group that its config names under [access]"
        }
        _ => "start `awpd run`, or set AWPD_STATE_DIR to its state directory",
    }
}

impl Target {
    /// No error quotes the string, in case someone has put a token in it.
    pub fn parse(connection_string: &str, ca_file: Option<&Path>) -> Result<Self, Error> {
        let invalid = |why: &str| Error::Connect(why.into());
        let text = connection_string.trim();
        let (url, pin) =
            text.split_once(PIN_MARK).map_or((text, None), |(url, pin)| (url, Some(pin)));
        let url = url
            .parse::<Uri>()
            .ok()
            .filter(|parsed| !url.contains(['#', '@', '?']) && parsed.path() == "/");
        let parts = url.as_ref().and_then(|url| {
            Some((url.scheme_str()?, url.host()?.trim_matches(['[', ']']), url.port_u16()))
        });
        match parts {
            Some(("wss", host, port)) => {
                let config = pin.map_or(Trust::Authorities(ca_file), Trust::Key).client_config();
                let tls = Some(Arc::new(config.map_err(|error| invalid(&tls_reason(&error)))?));
                Ok(Self::Url { host: host.into(), port: port.unwrap_or(443), tls })
            }
            Some(("ws", host, port))
                if pin.is_none()
                    && (host == "localhost"
                        || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())) =>
            {
                Ok(Self::Url { host: host.into(), port: port.unwrap_or(80), tls: None })
            }
            Some(("ws", ..)) => Err(invalid(
                "ws:// would send the token in the clear, and checks no key; use wss://",
            )),
            _ => Err(invalid(
                "the URL is not of the form wss://host:port#key=…; copy it from `awpd status`",
            )),
        }
    }

    /// Also gives the daemon's address, unless it was reached on its Unix socket.
    pub async fn dial(&self, path: &str, token: &str) -> Result<(Socket, Option<IpAddr>), Failure> {
        let (stream, authority, address): (Box<dyn Io>, _, _) = match self {
            Self::Local(state_dir) => {
                let stream = connect_unix(state_dir, paths::CONTROL_SOCKET).map_err(refusal)?;
                let stream =
                    stream.set_nonblocking(true).and_then(|()| UnixStream::from_std(stream));
                (Box::new(stream.map_err(refusal)?), "localhost".into(), None)
            }
            Self::Url { host, port, tls } => {
                let authority = if host.contains(':') {
                    format!("[{host}]:{port}")
                } else {
                    format!("{host}:{port}")
                };
                let (stream, address) =
                    connect_tcp(host, *port, tls.clone()).await.map_err(|error| {
                        let tls_error =
                            error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>());
                        Failure {
                            why: format!(
                                "{authority}: {}",
                                tls_error.map_or(error.to_string(), tls_reason)
                            ),
                            is_final: tls_error.is_some()
                                || error.kind() == ErrorKind::ConnectionRefused,
                        }
                    })?;
                (stream, authority, Some(address))
            }
        };
        let request =
            ClientRequestBuilder::new(format!("ws://{authority}{path}").parse().map_err(refusal)?)
                .with_header("Authorization", format!("Bearer {token}"))
                .with_sub_protocol(SUBPROTOCOL);
        let config = WebSocketConfig::default()
            .max_message_size(Some(MAX_MESSAGE_BYTES))
            .read_buffer_size(16 * 1024);
        match tokio_tungstenite::client_async_with_config(request, stream, Some(config)).await {
            Ok((socket, _)) => Ok((socket, address)),
            Err(tungstenite::Error::Http(response)) => Err(Failure {
                why: String::from_utf8_lossy(response.body().as_deref().unwrap_or_default()).into(),
                is_final: response.status() != StatusCode::TOO_MANY_REQUESTS,
            }),
            // This error's own text would quote the token.
            Err(tungstenite::Error::HttpFormat(_)) => {
                Err(refusal("the token has a line break or the like"))
            }
            Err(error) => {
                let why = format!(
                    "{authority}: {error}; check that the URL is the one that `awpd status` shows"
                );
                Err(Failure { why, is_final: false })
            }
        }
    }
}

async fn connect_tcp(
    host: &str,
    port: u16,
    tls: Option<Arc<ClientConfig>>,
) -> io::Result<(Box<dyn Io>, IpAddr)> {
    let stream = TcpStream::connect((host, port)).await?;
    stream.set_nodelay(true)?;
    let address = stream.peer_addr()?.ip();
    let Some(tls) = tls else { return Ok((Box::new(stream), address)) };
    let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
    Ok((Box::new(TlsConnector::from(tls).connect(name, stream).await?), address))
}

fn tls_reason(error: &rustls::Error) -> String {
    match error {
        rustls::Error::General(why) => why.clone(),
        rustls::Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            "no trusted authority has signed its certificate; \
             use the whole connection string from `awpd status`, or give `ca_file`"
                .into()
        }
        rustls::Error::InvalidMessage(_) => "it does not speak TLS; on loopback, use ws://".into(),
        error => error.to_string(),
    }
}
