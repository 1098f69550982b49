//! The gateway's part of an attachment's memory, which carries its JSON channels and its sensors'.

use crate::sensors::Order;
use awpd_os::mapping::{Mapping, seal};
use awpd_os::shelves::{Regions, Writer};
use awpd_proto::frame::{Header, RESYNC};
use awpd_shm_layout::MAX_ROBOTS;
use awpd_shm_layout::attachment::JsonSlot;
use awpd_shm_layout::slot::{Miss, Seen};
use awpd_world::{Class, OutFrame, Want};
use std::io;
use std::os::fd::OwnedFd;
use std::sync::{Arc, Mutex};

/// A sensor's frames pause once the agent has left one unread for this long.
const UNREAD_MAX_NS: u64 = 1_000_000_000;

pub struct Relay {
    regions: Arc<Regions>,
    seen: [Seen; MAX_ROBOTS],
    resyncs: [Resync; MAX_ROBOTS + 1],
    shelves: Vec<Shelf>,
}

/// The `seq` of a frame that marks a break. It may be replaced unread, so those after it keep the flag.
#[derive(Default)]
struct Resync(u64);

impl Resync {
    fn mark(&mut self, header: &mut Header, read_seq: u64) {
        if header.flags & RESYNC != 0 {
            self.0 = header.seq;
        }
        if read_seq < self.0 {
            header.flags |= RESYNC;
        }
    }
}

struct Shelf {
    writer: Arc<Mutex<Writer>>,
    resync: Resync,
    read_seq: u64,
    /// When the agent last had nothing to read, or read something.
    read_ns: u64,
}

impl Relay {
    /// The command region is left for the main process to seal, once the agent has mapped it.
    pub fn new(sensor_payload_bytes: &[usize]) -> io::Result<(Self, [OwnedFd; 3])> {
        let (observations, observations_fd) = Mapping::create("awpd-gateway-observations")?;
        seal(&observations_fd)?;
        let (commands, commands_fd) = Mapping::create("awpd-gateway-commands")?;
        let regions = Arc::new(Regions { observations, commands });
        let (writers, frames_fd) = Writer::create(&regions, sensor_payload_bytes)?;
        let shelf = |writer| Shelf {
            writer: Arc::new(Mutex::new(writer)),
            resync: Resync::default(),
            read_seq: 0,
            read_ns: 0,
        };
        let shelves = writers.into_iter().map(shelf).collect();
        let relay =
            Self { regions, seen: Default::default(), resyncs: Default::default(), shelves };
        Ok((relay, [observations_fd, commands_fd, frames_fd]))
    }

    /// Sets the resync flag as it is sent.
    pub fn write(&mut self, frame: &mut OutFrame) {
        let Regions { observations, commands } = &*self.regions;
        let slot =
            if let Class::State { lane: Some(lane) } = frame.class { lane } else { MAX_ROBOTS };
        self.resyncs[slot].mark(&mut frame.header, commands.read_seqs[slot].load());
        let bytes = frame.header.to_vec(&frame.payload);
        match observations.proprio.get(slot) {
            Some(proprio) => proprio.write(&bytes),
            None => observations.transforms.write(&bytes),
        }
    }

    /// Adds the shelf to a want, unless the agent has stopped reading it.
    pub fn order(&mut self, now_ns: u64, mut want: Want) -> Option<Order> {
        let (shelf, read_seq) =
            (&mut self.shelves[want.feed], self.regions.holds(want.feed).read_seq.load());
        let is_read =
            read_seq.saturating_add(1) >= want.header.seq || want.header.flags & RESYNC != 0;
        if std::mem::replace(&mut shelf.read_seq, read_seq) != read_seq
            || is_read
            || shelf.read_ns == 0
        {
            shelf.read_ns = now_ns;
        }
        shelf.resync.mark(&mut want.header, read_seq);
        (now_ns - shelf.read_ns < UNREAD_MAX_NS).then(|| (want, Some(shelf.writer.clone())))
    }

    /// The command frames that are new. One whose length is impossible comes out empty.
    pub fn read(&mut self) -> impl Iterator<Item = Vec<u8>> {
        self.regions.commands.setpoints.iter().zip(&mut self.seen).filter_map(|(slot, seen)| {
            match slot
                .has_changed(*seen)
                .then(|| slot.read(seen, &mut [0; JsonSlot::CAPACITY_BYTES]).map(<[u8]>::to_vec))?
            {
                Ok(frame) => Some(frame),
                Err(Miss::Invalid) => Some(Vec::new()),
                Err(Miss::Unchanged | Miss::Torn) => None,
            }
        })
    }
}
