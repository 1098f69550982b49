//! QUIC's settings for the `webtransport` binding, and the records on its streams.

use crate::congestion::Courteous;
use std::io;
use std::sync::Arc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncReadExt};
use wtransport::quinn::{IdleTimeout, TransportConfig, VarInt};

pub const ALPN: &[u8] = wtransport::proto::WEBTRANSPORT_ALPN;
const IDLE_TIMEOUT_MS: u32 = 10_000;
const KEEP_ALIVE: Duration = Duration::from_secs(2);
/// A datagram that waits here is stale, so there is room for a few only. The oldest goes first.
const DATAGRAM_SEND_BUFFER_BYTES: usize = 4096;
const DATAGRAM_RECEIVE_BUFFER_BYTES: usize = 64 * 1024;

/// What both ends set.
pub fn transport() -> TransportConfig {
    let mut transport = TransportConfig::default();
    transport
        .max_idle_timeout(Some(IdleTimeout::from(VarInt::from_u32(IDLE_TIMEOUT_MS))))
        .keep_alive_interval(Some(KEEP_ALIVE))
        // QUIC's own guess of 333 ms makes one lost handshake packet cost a second.
        .initial_rtt(Duration::from_millis(40))
        .datagram_send_buffer_size(DATAGRAM_SEND_BUFFER_BYTES)
        .datagram_receive_buffer_size(Some(DATAGRAM_RECEIVE_BUFFER_BYTES))
        .congestion_controller_factory(Arc::new(Courteous::factory()));
    transport
}

/// A record is a little-endian `u32` length and then that many bytes.
pub fn record(parts: &[&[u8]]) -> Vec<u8> {
    let len = parts.iter().map(|part| part.len()).sum::<usize>() as u32;
    [&[&len.to_le_bytes()[..]], parts].concat().concat()
}

/// Fails with `InvalidData` past `max_bytes`, and otherwise if the stream ends first.
pub async fn read_record(
    stream: &mut (impl AsyncRead + Unpin),
    max_bytes: usize,
) -> io::Result<Vec<u8>> {
    let len = stream.read_u32_le().await? as usize;
    if len > max_bytes {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut body = vec![0; len];
    stream.read_exact(&mut body).await?;
    Ok(body)
}
