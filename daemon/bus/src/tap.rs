//! A copy of one robot's state for local tools. Nothing that a reader does reaches the robot.

use crate::{Bus, Error, Proprio, failed};
use awpd_proto::packed::MAX_PROPRIO_BYTES;
use iceoryx2::port::{publisher::Publisher, subscriber::Subscriber};
use iceoryx2::prelude::ipc;
use iceoryx2::service::port_factory::publish_subscribe::PortFactory;

const READERS_MAX: usize = 8;
/// A reader that is further behind loses the oldest.
const SAMPLES_KEPT: usize = 256;

impl Bus {
    fn tap_service(&self, embodiment: &str) -> Result<PortFactory<ipc::Service, [u8], ()>, Error> {
        self.service("state", embodiment)?
            .publish_subscribe::<[u8]>()
            .max_publishers(1)
            .max_subscribers(READERS_MAX)
            .history_size(0)
            .subscriber_max_buffer_size(SAMPLES_KEPT)
            .enable_safe_overflow(true)
            .open_or_create()
            .map_err(failed("open the tap"))
    }

    /// It gets nothing unless the daemon's config has a `[tap]`.
    pub fn tap(&self, embodiment: &str) -> Result<TapReader, Error> {
        let port = self.tap_service(embodiment)?.subscriber_builder().create();
        Ok(TapReader { port: port.map_err(failed("read the tap"))?, _bus: self.clone() })
    }

    /// The gateway's end.
    pub fn tap_writer(&self, embodiment: &str) -> Result<TapWriter, Error> {
        let port = self
            .tap_service(embodiment)?
            .publisher_builder()
            .initial_max_slice_len(8 + MAX_PROPRIO_BYTES)
            .create();
        Ok(TapWriter { port: port.map_err(failed("write the tap"))?, _bus: self.clone() })
    }
}

pub struct TapReader {
    port: Subscriber<ipc::Service, [u8], ()>,
    _bus: Bus,
}

impl TapReader {
    /// The oldest state that is waiting, with its time on `CLOCK_MONOTONIC`. Never waits.
    pub fn receive(&self) -> Result<Option<(u64, Proprio)>, Error> {
        let sample = self.port.receive().map_err(failed("read the tap"))?;
        Ok(sample.and_then(|sample| {
            let (sampled_ns, packed) = sample.split_first_chunk()?;
            Some((u64::from_le_bytes(*sampled_ns), Proprio::decode(packed)?))
        }))
    }
}

pub struct TapWriter {
    port: Publisher<ipc::Service, [u8], ()>,
    _bus: Bus,
}

impl TapWriter {
    pub fn send(&self, sampled_ns: u64, packed: &[u8]) -> Result<(), Error> {
        let mut sample = self.port.loan_slice(8 + packed.len()).map_err(failed("write the tap"))?;
        sample[..8].copy_from_slice(&sampled_ns.to_le_bytes());
        sample[8..].copy_from_slice(packed);
        sample.send().map(drop).map_err(failed("write the tap"))
    }
}
