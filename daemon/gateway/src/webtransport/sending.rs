//! Observation frames on their way out: as datagrams, on streams of their own, or on ordered streams.

use crate::hub::SharedHub;
use crate::outbox::{Item, Outbox};
use awpd_net::congestion::bulk_allowance;
use awpd_net::quic::record;
use awpd_proto::frame::{MAX_OVERHEAD_BYTES, RESYNC};
use awpd_world::{Binding, Class, OutFrame};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until, timeout};
use wtransport::{Connection, SendStream};

const PRIORITY_RELIABLE: i32 = 2;
const PRIORITY_STATE: i32 = 1;
const PRIORITY_SENSOR: i32 = 0;
/// Sensors' data is written in pieces that take this long at the allowed rate: the timer's step.
const PIECE: Duration = Duration::from_millis(1);
const PIECE_MIN_BYTES: usize = 1100;
/// A frame of which nothing more could be written for this long is given up for a newer one.
const STALL_MAX: Duration = Duration::from_secs(1);
/// Room for other streams beyond the sensors' share of the send window.
const RESERVE_BYTES: u64 = 64 * 1024;
/// WebTransport's error code 0, as HTTP/3 carries it.
const OVERTAKEN: u64 = 0x52e4_a40f_a8db;

struct Sender<'c> {
    connection: &'c Connection,
    outbox: &'c Outbox,
    /// Each reliable channel's stream, while no frame is being written to it.
    ordered: RefCell<BTreeMap<u16, SendStream>>,
    /// For each channel, the highest `seq` that the agent has acknowledged whole.
    delivered: watch::Sender<BTreeMap<u16, u64>>,
    /// Channels whose resync frame the agent may not have yet. Their later frames keep the flag.
    resyncing: RefCell<BTreeSet<u16>>,
    next_piece_at: Cell<Instant>,
}

/// Ends only if a reliable channel breaks.
pub async fn send_all(hub: &SharedHub, connection: &Connection, outbox: &Outbox) -> Option<()> {
    let sender = Sender {
        connection,
        outbox,
        ordered: RefCell::default(),
        delivered: watch::Sender::default(),
        resyncing: RefCell::default(),
        next_piece_at: Instant::now().into(),
    };
    let mut streams = FuturesUnordered::new();
    loop {
        while let Some(Item::Frame(mut frame)) = outbox.pop() {
            let (channel, is_break) = (frame.header.channel_id, frame.header.flags & RESYNC != 0);
            if is_break && frame.class != Class::Reliable {
                sender.resyncing.borrow_mut().insert(channel);
            } else if sender.resyncing.borrow().contains(&channel) {
                frame.header.flags |= RESYNC;
            }
            if !hub.borrow_mut().note_sent(Binding::WebTransport, &mut frame) {
                continue;
            }
            if frame.class == Class::Reliable || is_break || !sender.send_datagram(&frame).await {
                outbox.begin_writing(channel);
                streams.push(sender.send_on_stream(frame));
            }
        }
        tokio::select! {
            () = outbox.filled() => {}
            Some(outcome) = streams.next() => outcome?,
        }
    }
}

impl Sender<'_> {
    /// False if the frame does not fit in one.
    async fn send_datagram(&self, frame: &OutFrame) -> bool {
        let quic = self.connection.quic_connection();
        let size_bytes = MAX_OVERHEAD_BYTES + frame.payload.len();
        if quic.max_datagram_size().is_none_or(|max_bytes| size_bytes > max_bytes) {
            return false;
        }
        // Let QUIC send this cycle's other frames, which would otherwise be pushed out.
        if quic.datagram_send_buffer_space() < size_bytes {
            tokio::task::yield_now().await;
        }
        self.connection.send_datagram(frame.header.to_vec(&frame.payload)).is_ok()
    }

    async fn send_on_stream(&self, frame: OutFrame) -> Option<()> {
        let (channel, seq) = (frame.header.channel_id, frame.header.seq);
        if frame.class == Class::Reliable {
            let known = self.ordered.borrow_mut().remove(&channel);
            let mut stream = match known {
                Some(stream) => stream,
                None => self.open(PRIORITY_RELIABLE).await?,
            };
            self.write_at_once(&mut stream, &frame).await?;
            self.ordered.borrow_mut().insert(channel, stream);
            self.outbox.end_writing(channel);
            return Some(());
        }
        let written = self.write_alone(frame).await;
        self.outbox.end_writing(channel);
        let Some(mut stream) = written else { return Some(()) };
        let mut delivered = self.delivered.subscribe();
        let is_overtaken = |delivered: &BTreeMap<_, _>| delivered.get(&channel) > Some(&seq);
        let is_delivered = tokio::select! {
            finished = stream.finish() => finished.is_ok(),
            _ = delivered.wait_for(is_overtaken) => false,
        };
        if is_delivered {
            self.resyncing.borrow_mut().remove(&channel);
            self.delivered.send_modify(|delivered| {
                let newest = delivered.entry(channel).or_default();
                *newest = seq.max(*newest);
            });
        } else {
            reset(stream);
        }
        Some(())
    }

    /// Writes a latest-wins frame to a new stream. `None` if the agent did not take it.
    async fn write_alone(&self, frame: OutFrame) -> Option<SendStream> {
        let is_sensor = matches!(frame.class, Class::Sensor { .. });
        let mut stream =
            timeout(STALL_MAX, self.open(if is_sensor { PRIORITY_SENSOR } else { PRIORITY_STATE }))
                .await
                .ok()??;
        let written = match is_sensor {
            true => self.write_paced(&mut stream, &frame).await,
            false => {
                timeout(STALL_MAX, self.write_at_once(&mut stream, &frame)).await.ok().flatten()
            }
        };
        match written {
            Some(()) => return Some(stream),
            // Dropping it would end it as if it were whole.
            None => reset(stream),
        }
        None
    }

    async fn open(&self, priority: i32) -> Option<SendStream> {
        self.set_window(RESERVE_BYTES);
        let stream = self.connection.open_uni().await.ok()?.await.ok()?;
        stream.set_priority(priority);
        Some(stream)
    }

    /// Returns the rate at which sensors' data may be written.
    fn set_window(&self, extra_bytes: u64) -> f64 {
        let (bytes_per_s, window_bytes) = bulk_allowance(self.connection.quic_connection());
        self.connection.quic_connection().set_send_window(window_bytes + extra_bytes);
        bytes_per_s
    }

    async fn write_at_once(&self, stream: &mut SendStream, frame: &OutFrame) -> Option<()> {
        self.set_window(RESERVE_BYTES);
        stream.write_all(&record(&[&frame.header.to_vec(&frame.payload)])).await.ok()
    }

    async fn write_paced(&self, stream: &mut SendStream, frame: &OutFrame) -> Option<()> {
        let buffer = &mut [0; MAX_OVERHEAD_BYTES];
        let (head, mut rest) =
            (frame.header.encode_head(frame.payload.len(), buffer), &*frame.payload);
        let start = [&((head.len() + rest.len()) as u32).to_le_bytes(), head].concat();
        timeout(STALL_MAX, stream.write_all(&start)).await.ok()?.ok()?;
        while !rest.is_empty() {
            let bytes_per_s = self.set_window(0);
            let piece_bytes = ((bytes_per_s * PIECE.as_secs_f64()) as usize).max(PIECE_MIN_BYTES);
            let mut piece = rest.split_off(..piece_bytes.min(rest.len()))?;
            // The timer wakes up to a step late, which the next piece may make up for.
            let due = self.next_piece_at.get().max(Instant::now() - PIECE);
            self.next_piece_at.set(due + Duration::from_secs_f64(piece.len() as f64 / bytes_per_s));
            if due > Instant::now() {
                sleep_until(due).await;
            }
            while !piece.is_empty() {
                piece = &piece[timeout(STALL_MAX, stream.write(piece)).await.ok()?.ok()?..];
            }
        }
        Some(())
    }
}

fn reset(mut stream: SendStream) {
    let _ = OVERTAKEN.try_into().map(|code| stream.reset(code));
}
