//! What is waiting to be written to one connection.

use awpd_proto::frame::RESYNC;
use awpd_world::OutFrame;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use tokio::sync::Notify;

/// A peer that is this many frames behind on its reliable channels is cut off.
const FRAMES_MAX: usize = 512;
const CLOSE_POLICY_VIOLATION: u16 = 1008;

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
    closing: Cell<bool>,
    filled: Notify,
    closed: Notify,
}

impl Outbox {
    pub fn push(&self, mut item: Item) {
        if self.closing.get() {
            return;
        }
        let mut items = self.items.borrow_mut();
        if let Item::Frame(frame) = &mut item {
            let same_channel = |item: &Item| matches!(item, Item::Frame(old) if old.header.channel_id == frame.header.channel_id);
            let unsent = if frame.reliable || self.frames.get() == 0 {
                None
            } else {
                items.iter().rposition(same_channel)
            };
            match unsent.and_then(|index| items.remove(index)) {
                Some(Item::Frame(old)) => frame.header.flags |= old.header.flags & RESYNC,
                _ if self.frames.get() == FRAMES_MAX => {
                    item = Item::Close(CLOSE_POLICY_VIOLATION, "too far behind")
                }
                _ => self.frames.update(|frames| frames + 1),
            }
        }
        match &item {
            Item::Text(text) => self.text_bytes.update(|bytes| bytes + text.len()),
            Item::Frame(_) => {}
            Item::Close(..) => {
                self.closing.set(true);
                self.closed.notify_one();
            }
        }
        items.push_back(item);
        self.filled.notify_one();
    }

    pub fn pop(&self) -> Option<Item> {
        let item = self.items.borrow_mut().pop_front()?;
        match &item {
            Item::Text(text) => self.text_bytes.update(|bytes| bytes - text.len()),
            Item::Frame(_) => self.frames.update(|frames| frames - 1),
            Item::Close(..) => {}
        }
        Some(item)
    }

    /// The size of the text messages that are waiting.
    pub fn text_bytes(&self) -> usize {
        self.text_bytes.get()
    }

    pub async fn filled(&self) {
        self.filled.notified().await;
    }

    /// Resolves once a `Close` has been pushed.
    pub async fn closed(&self) {
        self.closed.notified().await;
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
            reliable,
            lane: None,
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
