//! The gateway's two regions of an attachment, which carry its JSON channels.

use awpd_os::mapping::{Mapping, seal};
use awpd_proto::frame::RESYNC;
use awpd_shm_layout::MAX_ROBOTS;
use awpd_shm_layout::attachment::{JsonCommands, JsonObservations, JsonSlot};
use awpd_shm_layout::slot::{Miss, Seen};
use awpd_world::OutFrame;
use std::io;
use std::os::fd::OwnedFd;

pub struct Relay {
    observations: Mapping<JsonObservations>,
    commands: Mapping<JsonCommands>,
    seen: [Seen; MAX_ROBOTS],
    /// For each slot, the `seq` from which on frames mark a break, until one of them is read.
    resync_seqs: [u64; MAX_ROBOTS + 1],
}

impl Relay {
    /// The command region is left for the main process to seal, once the agent has mapped it.
    pub fn new() -> io::Result<(Self, [OwnedFd; 2])> {
        let (observations, observations_fd) = Mapping::create("awpd-json-observations")?;
        seal(&observations_fd)?;
        let (commands, commands_fd) = Mapping::create("awpd-json-commands")?;
        let relay = Self {
            observations,
            commands,
            seen: Default::default(),
            resync_seqs: Default::default(),
        };
        Ok((relay, [observations_fd, commands_fd]))
    }

    /// Sets the resync flag as it is sent.
    pub fn write(&mut self, frame: &mut OutFrame) {
        let (slot, header) = (frame.lane.unwrap_or(MAX_ROBOTS), &mut frame.header);
        if header.flags & RESYNC != 0 {
            self.resync_seqs[slot] = header.seq;
        }
        if self.commands.read_seqs[slot].load() < self.resync_seqs[slot] {
            header.flags |= RESYNC;
        }
        let bytes = header.to_vec(&frame.payload);
        match self.observations.proprio.get(slot) {
            Some(proprio) => proprio.write(&bytes),
            None => self.observations.transforms.write(&bytes),
        }
    }

    /// The command frames that are new. One whose length is impossible comes out empty.
    pub fn read(&mut self) -> impl Iterator<Item = Vec<u8>> {
        self.commands.setpoints.iter().zip(&mut self.seen).filter_map(|(slot, seen)| {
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
