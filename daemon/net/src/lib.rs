//! TLS and QUIC, as both the daemon and its client use them.

pub mod congestion;
pub mod quic;
pub mod tls;
