//! The messages between the main process and its gateway.

use awpd_world::{ScopedToken, Settings, ShmTicket};
use serde::{Deserialize, Serialize};

/// The first message. With it come the arena and the TCP, control and attachment listeners.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub world: Settings,
    pub audit: crate::audit::Settings,
    pub tokens: Tokens,
    pub port: u16,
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
    /// The robots are at rest: tell the agents, flush and exit.
    Shutdown,
}

#[derive(Serialize, Deserialize)]
pub enum ToMain {
    /// The gateway is taking connections.
    Ready,
    /// Comes with the socket of an agent that has shown its session token, and the JSON regions.
    Attach(ShmTicket),
}
