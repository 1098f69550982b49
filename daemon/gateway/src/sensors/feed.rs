//! The thread behind one sensor channel: it copies, encodes and hashes, so that the serving thread never does.

use super::{Counter, Order, Report};
use awpd_bus::{Bus, ImageFormat, Layout, Sample, Subscriber};
use awpd_os::clock::now_ns;
use awpd_os::{cpu, lock};
use awpd_proto::NS_PER_MS;
use awpd_proto::frame::MAX_OVERHEAD_BYTES;
use awpd_world::audit::Kept;
use awpd_world::{Feed, Sensor, Want};
use jpeg_encoder::{ColorType, Encoder};
use sha2::{Digest, Sha256};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::mpsc;

/// A want that comes between two samples gets the last one after this long at most,
const LOOK_INTERVAL: Duration = Duration::from_millis(10);
/// or after this long once nobody has wanted a frame for a second.
const IDLE_LOOK_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_AFTER_NS: u64 = 1000 * NS_PER_MS;
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

pub struct Worker {
    pub index: usize,
    pub feed: Feed,
    pub sensor: Sensor,
    pub counter: Arc<Counter>,
    pub reports: mpsc::UnboundedSender<Report>,
}

/// The newest sample, and what has been made of it so far.
struct Newest {
    sample: Sample,
    jpeg: Option<Vec<u8>>,
    payload_sha256: Option<[u8; 32]>,
}

impl Worker {
    fn encodes(&self) -> bool {
        self.feed.layout != self.sensor.layout
    }

    pub fn run(self, state_dir: &Path) {
        // A local policy waits for the plain frames.
        if self.encodes() {
            cpu::give_way()
        } else {
            cpu::go_first()
        }
        loop {
            match Bus::open(Some(state_dir))
                .and_then(|bus| bus.subscriber(&self.sensor.id, self.sensor.layout.clone()))
            {
                Ok(subscriber) => self.follow(&subscriber),
                Err(error) => self.report_fault(Some(error.to_string())),
            }
            std::thread::sleep(RETRY_INTERVAL);
        }
    }

    /// A sensor's first feed speaks for it.
    fn report_fault(&self, fault: Option<String>) {
        if !self.encodes() {
            let _ = self.reports.send(Report::Fault { sensor: self.feed.sensor, fault });
        }
    }

    fn follow(&self, subscriber: &Subscriber) -> ! {
        let stale_ms = self.sensor.stale_after_ms;
        let (mut newest, mut heard_ns, mut complaint, mut reported) = (None, now_ns(), None, None);
        let mut wanted_ns = 0;
        loop {
            let is_idle = now_ns() - wanted_ns > IDLE_AFTER_NS;
            let received =
                subscriber.receive(if is_idle { IDLE_LOOK_INTERVAL } else { LOOK_INTERVAL });
            let now_ns = now_ns();
            let recent_ns = now_ns.saturating_sub(stale_ms * NS_PER_MS)..=now_ns;
            match received {
                Ok(Some(sample)) if recent_ns.contains(&sample.captured_ns) => {
                    (newest, heard_ns, complaint) =
                        (Some(Newest { sample, jpeg: None, payload_sha256: None }), now_ns, None);
                }
                Ok(Some(_)) => {
                    complaint = Some(format!(
                        "its capture times are not within the last {stale_ms} ms of CLOCK_MONOTONIC"
                    ))
                }
                Ok(None) => {}
                Err(error) => complaint = Some(error.to_string()),
            }
            newest.take_if(|newest| !recent_ns.contains(&newest.sample.captured_ns));
            let fault = match &mut newest {
                Some(newest) => {
                    if self.fulfil(newest) {
                        wanted_ns = now_ns;
                    }
                    None
                }
                None if recent_ns.contains(&heard_ns) => continue,
                None => complaint.clone().or_else(|| {
                    Some(format!("no frame has come for {stale_ms} ms; is its process running?"))
                }),
            };
            if reported.as_ref() != Some(&fault) {
                self.report_fault(reported.insert(fault).clone());
            }
        }
    }

    /// False if nobody wants this sample.
    fn fulfil(&self, newest: &mut Newest) -> bool {
        let captured_ns = newest.sample.captured_ns;
        let is_due = |(want, _): &Order| want.from_ns <= captured_ns;
        let Some(mut orders) = lock(&self.counter).take_if(|orders| orders.iter().any(is_due))
        else {
            return false;
        };
        orders.retain(is_due);
        if self.encodes() && newest.jpeg.is_none() {
            newest.jpeg = Some(self.encode(newest.sample.data()));
        }
        let parts = [
            &self.feed.layout.payload_prefix(),
            newest.jpeg.as_deref().unwrap_or(newest.sample.data()),
        ];
        // The local policies first: everything after is for the audit log and the network.
        let is_for_network = orders.iter().any(|(_, shelf)| shelf.is_none());
        let wants: Vec<Want> =
            orders.into_iter().filter_map(|order| shelve(order, captured_ns, &parts)).collect();
        let payload_sha256 = *newest.payload_sha256.get_or_insert_with(|| {
            Sha256::new().chain_update(parts[0]).chain_update(parts[1]).finalize().into()
        });
        let whole = || if parts[0].is_empty() { parts[1].into() } else { parts.concat().into() };
        let payload: Option<Arc<[u8]>> = is_for_network.then(whole);
        let kept =
            wants.iter().any(|want| want.is_recorded).then(|| match self.feed.layout.as_jpeg() {
                Some(_) => Kept::Jpeg(self.encode(parts[1]).into()),
                None => Kept::Payload(payload.clone().unwrap_or_else(whole)),
            });
        let _ = self.reports.send(Report::Frames {
            feed: self.index,
            wants,
            payload_sha256,
            payload,
            kept,
        });
        true
    }

    fn encode(&self, pixels: &[u8]) -> Vec<u8> {
        let Layout::Image { format, width, height } = self.sensor.layout else {
            unreachable!("only an image has a JPEG feed")
        };
        let color = if format == ImageFormat::Bgr8 { ColorType::Bgr } else { ColorType::Rgb };
        let (mut jpeg, mut quality) = (Vec::new(), self.sensor.jpeg_quality);
        // Noise at the highest quality can come out larger than its pixels, and so than its buffer.
        let layout = Layout::Image { format: ImageFormat::Jpeg, width, height };
        while !layout.admits(&jpeg) {
            jpeg.clear();
            Encoder::new(&mut jpeg, quality)
                .encode(pixels, width, height, color)
                .expect("the sample has its layout's size");
            quality /= 2;
        }
        jpeg
    }
}

/// Stamps a want, and fulfils it if it is for shared memory. `None` if the agent holds every buffer.
fn shelve((mut want, shelf): Order, captured_ns: u64, parts: &[&[u8]]) -> Option<Want> {
    want.header.ts_mono_ns = captured_ns - want.clock_origin_ns;
    let Some(shelf) = shelf else { return Some(want) };
    let (payload_bytes, buffer) =
        (parts.iter().map(|part| part.len()).sum(), &mut [0; MAX_OVERHEAD_BYTES]);
    let is_written = lock(&shelf).write(parts, || {
        want.header.ts_send_ns = Some(now_ns() - want.clock_origin_ns);
        want.header.encode_head(payload_bytes, buffer)
    });
    is_written.then_some(want)
}
