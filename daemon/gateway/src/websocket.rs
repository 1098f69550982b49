//! One WebSocket connection: a control channel, or a `ws` stream. A plain GET ends at its page.

use crate::handshake::{Gate, Purpose};
use crate::hub::{SharedHub, next_input};
use crate::outbox::{Item, Outbox};
use crate::places::Place;
use crate::throttle::Throttle;
use crate::{http, pages};
use awpd_os::clock::now_ns;
use awpd_proto::MAX_MESSAGE_BYTES;
use awpd_proto::close;
use awpd_proto::frame::MAX_OVERHEAD_BYTES;
use awpd_world::{Binding, ConnectionId, OutFrame};
use futures_util::{Sink, SinkExt, Stream, StreamExt};
use std::rc::Rc;
use std::time::{Duration, Instant};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::time::sleep;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::http::header::UPGRADE;
use tokio_tungstenite::tungstenite::protocol::frame::Frame;
use tokio_tungstenite::tungstenite::protocol::frame::coding::{Data, OpCode};
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};
use tokio_tungstenite::tungstenite::{Error, Message};

/// How long a peer gets to take our close frame and answer it.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// A multiple of three, so that each can be put into base64 alone.
const FRAGMENT_BYTES: usize = 48 * 1024;
/// Nothing more is read from a peer while this much waits for it to read.
const UNREAD_ANSWERS_MAX_BYTES: usize = 256 * 1024;

struct Connection {
    hub: SharedHub,
    id: ConnectionId,
    outbox: Rc<Outbox>,
    binding: Binding,
}

/// `stream` resolves once TLS, if any, is set up.
pub async fn serve<S: AsyncRead + AsyncWrite + Unpin>(
    hub: SharedHub,
    gate: Rc<Gate>,
    mut place: Place,
    stream: impl Future<Output = std::io::Result<S>>,
) -> Option<()> {
    let (remote_address, mut was_page) = (place.remote_address, false);
    let opening = async {
        let mut stream = stream.await.ok()?;
        let (request, early) = http::read_request(&mut stream).await?;
        let page = if request.headers().contains_key(UPGRADE) {
            match hub
                .borrow_mut()
                .with_world_as_is(|world, _| gate.admit(&request, world, remote_address))
            {
                Ok(admitted) => return Some((stream, early, admitted)),
                Err(refusal) => Err(refusal),
            }
        } else {
            pages::get(&hub, &request).await
        };
        was_page = page.is_ok();
        let page = page.unwrap_or_else(Into::into);
        http::respond(&mut stream, &page, page.body()).await.ok()?;
        let _ = stream.shutdown().await;
        None
    };
    let Some((mut stream, early, (purpose, response))) = place.shake_hands(opening).await else {
        return was_page.then_some(());
    };
    http::respond(&mut stream, &response, "").await.ok()?;
    let config = WebSocketConfig::default()
        .read_buffer_size(8 * 1024)
        .write_buffer_size(4 * 1024)
        .max_message_size(Some(MAX_MESSAGE_BYTES))
        .max_frame_size(Some(MAX_MESSAGE_BYTES));
    let socket =
        WebSocketStream::from_partially_read(stream, early, Role::Server, Some(config)).await;

    let (id, outbox) = hub.borrow_mut().add_connection();
    let registered = hub.borrow_mut().with_world(|world, now_ns| match purpose {
        Purpose::Control(credential, peer) => {
            world.handle_connect(now_ns, id, credential, peer);
            Ok(Binding::Inline)
        }
        Purpose::Stream(token) => {
            world.handle_network_stream(now_ns, id, Binding::Ws, &token).map(|()| Binding::Ws)
        }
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
    Some(())
}

impl Connection {
    async fn read(&self, mut source: impl Stream<Item = Result<Message, Error>> + Unpin) {
        // In lockstep no robot waits on this thread, and ticks should come as fast as they can.
        let mut throttle = (!self.hub.borrow().is_lockstep()).then(Throttle::default);
        while let Some(message) = next_input(&self.hub, source.next()).await {
            let waiting_bytes = self.outbox.text_bytes();
            let received_bytes = match message {
                Ok(message) => self.take(&message),
                Err(Error::Capacity(_)) => {
                    return self.refuse(close::TOO_BIG, "a message may have 1 MiB").await;
                }
                Err(Error::Utf8(_)) => {
                    return self.refuse(close::PROTOCOL_ERROR, "AWP_MALFORMED").await;
                }
                Err(_) => return,
            };
            let charged_bytes = received_bytes + self.outbox.text_bytes() - waiting_bytes;
            if let Some(pause) = throttle.as_mut().and_then(|it| it.charge(now_ns(), charged_bytes))
            {
                self.hub.borrow_mut().report.throttled_messages += 1;
                next_input(&self.hub, sleep(pause)).await;
            }
            while self.outbox.text_bytes() > UNREAD_ANSWERS_MAX_BYTES
                || self.hub.borrow().is_backed_up()
            {
                next_input(&self.hub, sleep(crate::TICK)).await;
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
                self.outbox.push(Item::Close(close::PROTOCOL_ERROR, "AWP_MALFORMED"));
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
            self.outbox.blocked_since.set(Some(Instant::now()));
            std::future::poll_fn(|context| sink.poll_ready_unpin(context)).await?;
            match self.outbox.pop() {
                Some(Item::Text(text)) => sink.feed(Message::text(text)).await?,
                Some(Item::Close(code, reason)) => {
                    sink.feed(Message::Close(Some(CloseFrame {
                        code: code.into(),
                        reason: reason.into(),
                    })))
                    .await?
                }
                Some(Item::Frame(mut frame)) => {
                    if self.hub.borrow_mut().note_sent(self.binding, &mut frame) {
                        self.write_frame(&mut sink, frame).await?;
                    }
                }
                None => {
                    sink.flush().await?;
                    self.outbox.blocked_since.set(None);
                    self.outbox.filled().await;
                }
            }
        }
    }

    /// A large frame goes in fragments, between which the other connections are served.
    async fn write_frame(
        &self,
        sink: &mut (impl Sink<Message, Error = Error> + Unpin),
        OutFrame { header, payload, .. }: OutFrame,
    ) -> Result<(), Error> {
        self.outbox.begin_writing(header.channel_id);
        let (mut rest, mut is_first) = (&*payload, true);
        loop {
            let piece = rest.split_off(..rest.len().min(FRAGMENT_BYTES)).unwrap_or_default();
            let is_last = rest.is_empty();
            let (kind, bytes) = match self.binding {
                Binding::Inline => (
                    Data::Text,
                    header.to_inline_part("obs.frame", piece, is_first, is_last).into_bytes(),
                ),
                _ if is_first => (
                    Data::Binary,
                    [header.encode_head(payload.len(), &mut [0; MAX_OVERHEAD_BYTES]), piece]
                        .concat(),
                ),
                _ => (Data::Binary, piece.into()),
            };
            let kind = if std::mem::take(&mut is_first) { kind } else { Data::Continue };
            sink.feed(Message::Frame(Frame::message(bytes, OpCode::Data(kind), is_last))).await?;
            if is_last {
                break;
            }
            tokio::task::yield_now().await;
        }
        self.outbox.end_writing(header.channel_id);
        Ok(())
    }
}
