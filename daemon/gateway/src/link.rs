//! The messages between the main process and its gateway.

use awpd_net::tls::Identity;
use awpd_proto::webtransport::Fingerprints;
use awpd_world::{ScopedToken, SessionSummary, Settings, ShmTicket};
use serde::{Deserialize, Serialize};
use std::fmt::Display;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

/// The first message. With it come the arena and the TCP, UDP, control and attachment sockets.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub world: Settings,
    pub audit: crate::audit::Settings,
    pub tokens: Tokens,
    pub network: Network,
    pub certificate: Certificate,
    /// It names the bus.
    pub state_dir: PathBuf,
    pub tap_rate_hz: Option<f64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Network {
    /// Of both the TCP and the UDP socket.
    pub address: SocketAddr,
    /// Whether the WebSockets use TLS. WebTransport always does.
    pub tls: bool,
    /// Pages that may connect, beside the daemon's own.
    pub origins: Vec<String>,
}

impl Network {
    pub fn url(&self, authority: impl Display) -> String {
        format!("{}://{authority}", if self.tls { "wss" } else { "ws" })
    }

    pub fn webtransport_url(&self, authority: impl Display) -> String {
        format!("https://{authority}{}", awpd_proto::webtransport::PATH)
    }

    /// Where a process on this machine finds the daemon.
    pub fn local_address(&self) -> SocketAddr {
        let ip = match self.address.ip() {
            IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
            IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
            ip => ip,
        };
        SocketAddr::new(ip, self.address.port())
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Certificate {
    pub identity: Identity,
    pub fingerprints: Fingerprints,
}

/// The main process's view of the daemon, for `/status` and `/metrics`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Overview {
    pub status_json: String,
    pub metrics: String,
}

/// The operator's scoped tokens. The gateway reports the version that it has in force.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Tokens {
    pub version: u64,
    pub list: Vec<ScopedToken>,
}

#[derive(Serialize, Deserialize)]
pub enum ToGateway {
    Tokens(Tokens),
    Certificate(Certificate),
    Overview(Overview),
    /// With the id of a session.
    Kick(u64),
    /// The robots are at rest: tell the agents, flush and exit.
    Shutdown,
}

#[derive(Serialize, Deserialize)]
pub enum ToMain {
    /// The gateway is taking connections.
    Ready,
    /// Comes with the socket of an agent that has shown its session token, and the gateway's regions.
    Attach(ShmTicket),
    WantOverview,
    Roster(Vec<SessionSummary>),
    /// With a sensor's index, and why it gives no frames.
    SensorFault(usize, Option<String>),
}
