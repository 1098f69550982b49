//! The messages between the main process and its gateway.

use awpd_world::{Settings, ShmTicket};
use serde::{Deserialize, Serialize};

/// The first message. With it come the arena and the TCP, control and attachment listeners.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub world: Settings,
    pub audit: crate::audit::Settings,
    pub agent_token: String,
    pub port: u16,
}

#[derive(Serialize, Deserialize)]
pub enum ToGateway {
    /// The robots are at rest: tell the agents, flush and exit.
    Shutdown,
}

#[derive(Serialize, Deserialize)]
pub enum ToMain {
    /// The gateway is taking connections.
    Ready,
    /// Comes with the socket of an agent that has shown its session token.
    Attach(ShmTicket),
}
