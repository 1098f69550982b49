//! One WebSocket connection: a control channel, or a `ws` stream.

use crate::handshake::{Gate, Purpose};
use crate::hub::SharedHub;
use crate::outbox::{Item, Outbox};
use crate::throttle::Throttle;
use awpd_os::clock::now_ns;
use awpd_proto::MAX_MESSAGE_BYTES;
use awpd_world::{Binding, ConnectionId};
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use std::os::fd::AsFd;
use std::rc::Rc;
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a peer gets to take our close frame and answer it.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// Frames in the kernel's buffer cannot be replaced by newer ones, so it is kept small.
const SEND_BUFFER_BYTES: usize = 32 * 1024;
/// Nothing more is read from a peer while this much waits for it to read.
const UNREAD_ANSWERS_MAX_BYTES: usize = 256 * 1024;
const CLOSE_PROTOCOL_ERROR: u16 = 1002;
const CLOSE_TOO_BIG: u16 = 1009;

struct Connection {
    hub: SharedHub,
    id: ConnectionId,
    outbox: Rc<Outbox>,
    binding: Binding,
}

pub async fn serve(
    hub: SharedHub,
    gate: Rc<Gate>,
    stream: impl AsyncRead + AsyncWrite + AsFd + Unpin,
) {
    let _ = rustix::net::sockopt::set_socket_send_buffer_size(&stream, SEND_BUFFER_BYTES);
    let mut purpose = None;
    let admit = |request: &_, mut response| {
        purpose = Some(
            hub.borrow_mut()
                .with_world_as_is(|world, _| gate.admit(request, &mut response, world))?,
        );
        Ok(response)
    };
    let config = WebSocketConfig::default()
        .read_buffer_size(8 * 1024)
        .write_buffer_size(4 * 1024)
        .max_message_size(Some(MAX_MESSAGE_BYTES))
        .max_frame_size(Some(MAX_MESSAGE_BYTES));
    let accepted = timeout(
        HANDSHAKE_TIMEOUT,
        tokio_tungstenite::accept_hdr_async_with_config(stream, admit, Some(config)),
    )
    .await;
    let (Ok(Ok(socket)), Some(purpose)) = (accepted, purpose) else {
        hub.borrow_mut().report.refused_connections += 1;
        return;
    };

    let (id, outbox) = hub.borrow_mut().add_connection();
    let registered = hub.borrow_mut().with_world(|world, now_ns| match purpose {
        Purpose::Control(credential) => {
            world.handle_connect(now_ns, id, credential);
            Ok(Binding::Inline)
        }
        Purpose::Stream(token) => world.handle_ws_stream(now_ns, id, &token).map(|()| Binding::Ws),
    });
    if let Ok(binding) = registered {
        let connection = Connection { hub: hub.clone(), id, outbox, binding };
        let (sink, source) = socket.split();
        tokio::select! {
            biased;
            () = connection.read(source) => {}
            _ = connection.write(sink) => {}
            () = async { connection.outbox.closed().await; sleep(CLOSE_TIMEOUT).await } => {}
        }
    }
    hub.borrow_mut().remove_connection(id);
}

impl Connection {
    async fn read(&self, mut source: impl Stream<Item = Result<Message, Error>> + Unpin) {
        let mut throttle = Throttle::default();
        while let Some(message) = source.next().await {
            let waiting_bytes = self.outbox.text_bytes();
            let received_bytes = match message {
                Ok(message) => self.take(&message),
                Err(Error::Capacity(_)) => {
                    return self.refuse(CLOSE_TOO_BIG, "a message may have 1 MiB").await;
                }
                Err(Error::Utf8(_)) => {
                    return self.refuse(CLOSE_PROTOCOL_ERROR, "AWP_MALFORMED").await;
                }
                Err(_) => return,
            };
            match throttle
                .charge(now_ns(), received_bytes + self.outbox.text_bytes() - waiting_bytes)
            {
                Some(pause) => {
                    self.hub.borrow_mut().report.throttled_messages += 1;
                    sleep(pause).await;
                }
                None => tokio::task::yield_now().await,
            }
            while self.outbox.text_bytes() > UNREAD_ANSWERS_MAX_BYTES
                || self.hub.borrow().is_backed_up()
            {
                sleep(crate::TICK).await;
            }
        }
    }

    fn take(&self, message: &Message) -> usize {
        let mut hub = self.hub.borrow_mut();
        match message {
            Message::Text(text) if self.binding == Binding::Inline => {
                hub.with_world(|world, now_ns| world.handle_text(now_ns, self.id, text));
            }
            Message::Text(_) => {
                hub.unreadable_messages += 1;
                self.outbox.push(Item::Close(CLOSE_PROTOCOL_ERROR, "AWP_MALFORMED"));
                hub.with_world(|world, now_ns| world.handle_disconnect(now_ns, self.id));
            }
            Message::Binary(bytes) => {
                hub.with_world(|world, now_ns| world.handle_binary(now_ns, self.id, bytes))
            }
            // WebSocket's own pings and pongs are no sign of life in AWP.
            _ => {}
        }
        message.len()
    }

    /// The rest of the stream cannot be read. Waits while the writer tells the peer why.
    async fn refuse(&self, code: u16, reason: &'static str) {
        self.outbox.push(Item::Close(code, reason));
        self.hub.borrow_mut().unreadable_messages += 1;
        self.hub.borrow_mut().remove_connection(self.id);
        sleep(CLOSE_TIMEOUT).await;
    }

    async fn write(
        &self,
        mut sink: impl Sink<Message, Error = Error> + Unpin,
    ) -> Result<(), Error> {
        loop {
            // An item is taken only once the sink is ready, so that a newer frame can still replace it.
            std::future::poll_fn(|context| sink.poll_ready_unpin(context)).await?;
            let message = match self.outbox.pop() {
                Some(Item::Text(text)) => Message::text(text),
                Some(Item::Close(code, reason)) => {
                    Message::Close(Some(CloseFrame { code: code.into(), reason: reason.into() }))
                }
                Some(Item::Frame(mut frame)) => {
                    let open = self.hub.borrow_mut().with_world_as_is(|world, now_ns| {
                        frame.stamp(now_ns);
                        world.handle_frame_sent(now_ns, self.binding, &frame)
                    });
                    match (open, self.binding) {
                        (false, _) => continue,
                        (true, Binding::Inline) => {
                            Message::text(frame.header.to_inline("obs.frame", &frame.payload))
                        }
                        (true, _) => Message::binary(frame.header.to_vec(&frame.payload)),
                    }
                }
                None => {
                    sink.flush().await?;
                    self.outbox.filled().await;
                    continue;
                }
            };
            sink.feed(message).await?;
        }
    }
}
