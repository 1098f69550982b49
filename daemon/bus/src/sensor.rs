//! A sensor's frames, from its process to the gateway.

use crate::{Bus, Error, Layout, failed};
use iceoryx2::port::{listener::Listener, notifier::Notifier, publisher, subscriber};
use iceoryx2::prelude::{Alignment, ipc};
use iceoryx2::sample_mut::SampleMut;
use iceoryx2::service::port_factory::{event, publish_subscribe};
use std::ops::{Deref, DerefMut, Range};
use std::time::Duration;

/// Each sample starts with the magic, its capture time and the text of its layout.
const MAGIC: &[u8; 8] = b"AWPDSEN1";
const CAPTURED: Range<usize> = 8..16;
const HEADER_BYTES: usize = 128;

type Services =
    (publish_subscribe::PortFactory<ipc::Service, [u8], ()>, event::PortFactory<ipc::Service>);

fn header(layout: &Layout) -> Vec<u8> {
    let mut header = [MAGIC, &[0; 8], layout.to_string().as_bytes()].concat();
    header.resize(HEADER_BYTES, 0);
    header
}

impl Bus {
    /// Either side may come first.
    fn sensor_services(&self, id: &str) -> Result<Services, Error> {
        let frames = self
            .service("sensor", id)?
            .publish_subscribe::<[u8]>()
            .payload_alignment(Alignment::ALIGN_64)
            .max_publishers(1)
            .max_subscribers(2)
            .history_size(0)
            .subscriber_max_buffer_size(1)
            .subscriber_max_borrowed_samples(2)
            .enable_safe_overflow(true)
            .open_or_create();
        let wakes = self.service("sensor", id)?.event().open_or_create();
        Ok((
            frames.map_err(failed("open the sensor's service"))?,
            wakes.map_err(failed("open the sensor's events"))?,
        ))
    }

    /// For the `[[sensor]]` with this id. The daemon drops frames of another layout than it declares.
    pub fn publisher(&self, id: &str, layout: Layout) -> Result<Publisher, Error> {
        let (frames, wakes) = self.sensor_services(id)?;
        let port = frames
            .publisher_builder()
            .max_loaned_samples(1)
            .initial_max_slice_len(HEADER_BYTES + layout.max_data_bytes())
            .create()
            .map_err(|error| match error {
                publisher::PublisherCreateError::ExceedsMaxSupportedPublishers => {
                    Error(format!("another process publishes {id}; stop it first"))
                }
                error => Error(format!("cannot publish {id}: {error}; check the room in /dev/shm")),
            })?;
        let notifier = wakes.notifier_builder().create().map_err(failed("wake the daemon"))?;
        Ok(Publisher { port, notifier, header: header(&layout), layout, _bus: self.clone() })
    }

    /// The gateway's end.
    pub fn subscriber(&self, id: &str, layout: Layout) -> Result<Subscriber, Error> {
        let (frames, wakes) = self.sensor_services(id)?;
        Ok(Subscriber {
            port: frames.subscriber_builder().create().map_err(failed("subscribe"))?,
            listener: wakes.listener_builder().create().map_err(failed("listen"))?,
            header: header(&layout),
            layout,
            _bus: self.clone(),
        })
    }
}

/// Never waits for the daemon: a newer frame replaces one that it has not taken.
pub struct Publisher {
    port: publisher::Publisher<ipc::Service, [u8], ()>,
    notifier: Notifier<ipc::Service>,
    layout: Layout,
    header: Vec<u8>,
    _bus: Bus,
}

impl Publisher {
    /// Shared memory to capture one frame into, which saves a copy. It may hold an older frame.
    pub fn loan(&self, len_bytes: usize) -> Result<Loan<'_>, Error> {
        if len_bytes > self.layout.max_data_bytes() {
            return Err(misfit(&self.layout, len_bytes));
        }
        let sample = self
            .port
            .loan_slice_uninit(HEADER_BYTES + len_bytes)
            .map_err(failed("loan a second frame"))?;
        #[allow(unsafe_code)]
        // SAFETY: shared memory starts as zeros, so every byte has a value. Clearing megabytes
        // again for each frame would only empty the core's caches.
        let mut sample = unsafe { sample.assume_init() };
        sample[..HEADER_BYTES].copy_from_slice(&self.header);
        Ok(Loan { publisher: self, sample })
    }

    /// `captured_ns` is on `CLOCK_MONOTONIC`, as [`now_ns`](crate::now_ns) is.
    pub fn publish(&self, captured_ns: u64, data: &[u8]) -> Result<(), Error> {
        let mut loan = self.loan(data.len())?;
        loan.copy_from_slice(data);
        loan.send(captured_ns)
    }
}

fn misfit(layout: &Layout, len_bytes: usize) -> Error {
    Error(format!(
        "these {len_bytes} bytes are no frame of `{layout}`, which has up to {}",
        layout.max_data_bytes()
    ))
}

pub struct Loan<'p> {
    publisher: &'p Publisher,
    sample: SampleMut<ipc::Service, [u8], ()>,
}

impl Loan<'_> {
    pub fn send(mut self, captured_ns: u64) -> Result<(), Error> {
        if !self.publisher.layout.admits(&self) {
            return Err(misfit(&self.publisher.layout, self.len()));
        }
        self.sample[CAPTURED].copy_from_slice(&captured_ns.to_le_bytes());
        self.sample.send().map_err(failed("send the frame"))?;
        self.publisher.notifier.notify().map(drop).map_err(failed("wake the daemon"))
    }
}

impl Deref for Loan<'_> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.sample[HEADER_BYTES..]
    }
}

impl DerefMut for Loan<'_> {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.sample[HEADER_BYTES..]
    }
}

pub struct Subscriber {
    port: subscriber::Subscriber<ipc::Service, [u8], ()>,
    listener: Listener<ipc::Service>,
    layout: Layout,
    header: Vec<u8>,
    _bus: Bus,
}

/// A frame of the declared layout, in its publisher's memory. One may be kept while the next comes.
pub struct Sample {
    sample: iceoryx2::sample::Sample<ipc::Service, [u8], ()>,
    pub captured_ns: u64,
}

impl Sample {
    pub fn data(&self) -> &[u8] {
        &self.sample[HEADER_BYTES..]
    }
}

impl Subscriber {
    /// Waits up to `timeout` for a new frame.
    pub fn receive(&self, timeout: Duration) -> Result<Option<Sample>, Error> {
        crate::wait(&self.listener, timeout);
        let Some(sample) = self.port.receive().map_err(failed("receive its frames"))? else {
            return Ok(None);
        };
        let (header, data) = sample
            .split_at_checked(HEADER_BYTES)
            .filter(|(header, _)| header.starts_with(MAGIC))
            .ok_or_else(|| Error("its samples do not start with awpd's header".into()))?;
        let described = &header[CAPTURED.end..];
        if *described != self.header[CAPTURED.end..] {
            let described = String::from_utf8_lossy(described);
            let (theirs, ours) = (described.trim_end_matches('\0'), &self.layout);
            return Err(Error(format!(
                "it publishes {theirs:?}, but the config declares \"{ours}\""
            )));
        }
        if !self.layout.admits(data) {
            return Err(misfit(&self.layout, data.len()));
        }
        let captured_ns = header[CAPTURED].try_into().map_or(0, u64::from_le_bytes);
        Ok(Some(Sample { sample, captured_ns }))
    }
}
