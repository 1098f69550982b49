//! What is waiting to be written to one connection.

use awpd_proto::close;
use awpd_proto::frame::RESYNC;
use awpd_world::{Class, OutFrame};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::time::{Duration, Instant};
use tokio::sync::Notify;

/// A peer that is this many frames behind on its reliable channels is cut off.
const FRAMES_MAX: usize = 512;
const BEHIND_TEXT_BYTES: usize = 128 * 1024;
/// While one write takes longer than this, the peer is sent no sensor's frame.
const STALLED_AFTER: Duration = Duration::from_millis(250);

pub enum Item {
    Text(String),
    Frame(OutFrame),
    Close(u16, &'static str),
}

#[derive(Default)]
pub struct Outbox {
    items: RefCell<VecDeque<Item>>,
    frames: Cell<usize>,
    text_bytes: Cell<usize>,
    /// The channels that have a frame on its way into the transport.
    writing: RefCell<Vec<u16>>,
    /// Since when a transport with one queue for everything has been blocked.
    pub blocked_since: Cell<Option<Instant>>,
    closing: Cell<Option<&'static str>>,
    filled: Notify,
    closed: Notify,
}

impl Outbox {
    pub fn push(&self, mut item: Item) {
        if self.closing.get().is_some() {
            return;
        }
        let mut items = self.items.borrow_mut();
        if let Item::Frame(frame) = &mut item {
            let same_channel = |item: &Item| matches!(item, Item::Frame(old) if old.header.channel_id == frame.header.channel_id);
            let unsent = if frame.class == Class::Reliable || self.frames.get() == 0 {
                None
            } else {
                items.iter().rposition(same_channel)
            };
            match unsent.and_then(|index| items.remove(index)) {
                Some(Item::Frame(old)) => frame.header.flags |= old.header.flags & RESYNC,
                _ if self.frames.get() == FRAMES_MAX => {
                    item = Item::Close(close::POLICY_VIOLATION, "too far behind")
                }
                _ => self.frames.update(|frames| frames + 1),
            }
        }
        match &item {
            Item::Text(text) => self.text_bytes.update(|bytes| bytes + text.len()),
            Item::Frame(_) => {}
            Item::Close(_, reason) => {
                self.closing.set(Some(reason));
                self.closed.notify_one();
            }
        }
        items.push_back(item);
        self.filled.notify_one();
    }

    /// The first item that is not behind a frame of its own channel.
    pub fn pop(&self) -> Option<Item> {
        let (mut items, writing) = (self.items.borrow_mut(), self.writing.borrow());
        let is_behind = |item: &Item| matches!(item, Item::Frame(frame) if writing.contains(&frame.header.channel_id));
        let first = items.iter().position(|item| !is_behind(item))?;
        let item = items.remove(first)?;
        match &item {
            Item::Text(text) => self.text_bytes.update(|bytes| bytes - text.len()),
            Item::Frame(_) => self.frames.update(|frames| frames - 1),
            Item::Close(..) => {}
        }
        Some(item)
    }

    pub fn begin_writing(&self, channel: u16) {
        self.writing.borrow_mut().push(channel);
    }

    pub fn end_writing(&self, channel: u16) {
        self.writing.borrow_mut().retain(|other| *other != channel);
        self.filled.notify_one();
    }

    /// Whether a sensor's frame is worth making now. A peer that does not read then costs nothing.
    pub fn is_ready_for(&self, channel: u16) -> bool {
        let is_stalled =
            self.blocked_since.get().is_some_and(|since| since.elapsed() > STALLED_AFTER);
        !is_stalled && !self.writing.borrow().contains(&channel)
    }

    /// Whether lockstep should wait for this peer.
    pub fn is_behind(&self) -> bool {
        self.closing.get().is_none()
            && (self.frames.get() > FRAMES_MAX / 2 || self.text_bytes.get() > BEHIND_TEXT_BYTES)
    }

    /// The size of the text messages that are waiting.
    pub fn text_bytes(&self) -> usize {
        self.text_bytes.get()
    }

    pub async fn filled(&self) {
        self.filled.notified().await;
    }

    /// Resolves once a `Close` has been pushed, to its reason.
    pub async fn closed(&self) -> &'static str {
        self.closed.notified().await;
        self.closing.get().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use awpd_proto::frame::Header;
    use awpd_world::SessionId;

    fn frame(channel_id: u16, seq: u64, flags: u8, reliable: bool) -> Item {
        let header = Header { channel_id, seq, flags, ..Header::default() };
        Item::Frame(OutFrame {
            session: SessionId(1),
            clock_origin_ns: 0,
            header,
            payload: [].into(),
            class: if reliable { Class::Reliable } else { Class::State { lane: None } },
        })
    }

    #[test]
    fn only_the_newest_latest_wins_frame_waits_and_it_keeps_the_resync_flag() {
        let outbox = Outbox::default();
        for seq in 1..=3 {
            outbox.push(frame(1, seq, if seq == 1 { RESYNC } else { 0 }, false));
            outbox.push(frame(2, seq, 0, true));
        }
        let waiting = std::iter::from_fn(|| outbox.pop()).map(|item| match item {
            Item::Frame(OutFrame { header, .. }) => (header.channel_id, header.seq, header.flags),
            _ => panic!("only frames were pushed"),
        });
        assert_eq!(waiting.collect::<Vec<_>>(), [(2, 1, 0), (2, 2, 0), (1, 3, RESYNC), (2, 3, 0)]);
    }

    #[test]
    fn a_peer_that_never_reads_is_cut_off() {
        let outbox = Outbox::default();
        (0..10_000).for_each(|seq| outbox.push(frame(2, seq, 0, true)));
        let waiting: Vec<_> = std::iter::from_fn(|| outbox.pop()).collect();
        assert_eq!(waiting.len(), FRAMES_MAX + 1);
        assert!(matches!(waiting.last(), Some(Item::Close(..))));
    }
}
