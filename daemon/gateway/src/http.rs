//! The first request on a connection: a WebSocket's handshake, or a plain GET.

use std::io;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_tungstenite::tungstenite::handshake::machine::TryParse;
use tokio_tungstenite::tungstenite::handshake::server::{Request, write_response};
use tokio_tungstenite::tungstenite::http::Response;

const HEAD_MAX_BYTES: usize = 16 * 1024;
const HEAD_END: &[u8] = b"\r\n\r\n";

/// The request, and what has come after it. `None` for anything but a GET of a sane size.
pub async fn read_request(stream: &mut (impl AsyncRead + Unpin)) -> Option<(Request, Vec<u8>)> {
    let mut bytes = Vec::with_capacity(1024);
    loop {
        let searched = bytes.len().saturating_sub(HEAD_END.len());
        let room = HEAD_MAX_BYTES.checked_sub(bytes.len())?;
        (&mut *stream)
            .take(room as u64)
            .read_buf(&mut bytes)
            .await
            .ok()
            .filter(|count| *count > 0)?;
        // A TLS greeting on a plain port would otherwise be waited out.
        if !b"GET ".starts_with(&bytes[..bytes.len().min(4)]) {
            return None;
        }
        if bytes[searched..].windows(HEAD_END.len()).any(|window| window == HEAD_END) {
            let (length, request) = Request::try_parse(&bytes).ok()??;
            return Some((request, bytes.split_off(length)));
        }
    }
}

pub async fn respond<T>(
    stream: &mut (impl AsyncWrite + Unpin),
    head: &Response<T>,
    body: &str,
) -> io::Result<()> {
    let mut bytes = Vec::new();
    write_response(&mut bytes, head).map_err(io::Error::other)?;
    bytes.extend(body.as_bytes());
    stream.write_all(&bytes).await?;
    stream.flush().await
}
