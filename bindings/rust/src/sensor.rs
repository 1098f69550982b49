//! A camera or other sensor, as a policy sees it.

use crate::connection::Order;
use crate::control::LOOK_INTERVAL;
use crate::inbox::{Shared, UNAWAITED_ID};
use crate::manifest::{SensorInfo, items, read};
use crate::network::Slot;
use crate::session::{Session, subscribe};
use crate::{Error, Layout};
use awpd_os::clock::now_ns;
use awpd_os::shelves::{Held, Reader};
use awpd_proto::frame::{self, Header};
use awpd_proto::rpc;
use awpd_shm_layout::MAX_SENSOR_CHANNELS;
use awpd_shm_layout::shelf::BUFFERS;
use serde::Deserialize;
use serde_json::json;
use std::borrow::Cow;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio::sync::mpsc::UnboundedSender;
use tokio_tungstenite::tungstenite::Bytes;

const SILENCE_MAX: Duration = Duration::from_secs(10);

/// What the manifest says of a sensor's channel.
#[derive(Deserialize)]
pub struct Declared {
    id: String,
    rate_hz: f64,
    stale_after_ms: u64,
    schema: Schema,
}

#[derive(Deserialize)]
struct Schema {
    sensor: String,
    shm_shelf: usize,
    #[serde(flatten)]
    layout: Layout,
}

/// What a sensor and its frames have in common. While it lives, the sensor cannot be opened again.
pub struct Opened {
    pub id: String,
    channel: String,
    /// As the sensor captures it, and as it arrives.
    layouts: [Layout; 2],
    prefix_bytes: usize,
}

enum Source {
    /// With the session clock's zero on our own clock.
    Shelf(Reader, u64),
    Network(Arc<Slot>),
}

/// It may move to another thread. Reading it does not feed the session's watchdog.
pub struct Sensor {
    pub(crate) opened: Arc<Opened>,
    source: Source,
    period: Duration,
    stale_after: Duration,
    shared: Arc<Shared>,
    orders: UnboundedSender<Order>,
    interrupt: fn() -> bool,
}

/// Its bytes never change. On shared memory they are not copied, unless two frames are held already.
pub struct Frame {
    storage: Storage,
    opened: Arc<Opened>,
    pub seq: u64,
    /// When it was captured, on the session clock, as [`Observation::ts_mono_ns`](crate::Observation::ts_mono_ns) is.
    pub ts_mono_ns: u64,
    /// How old it was when it was returned.
    pub age: Duration,
}

enum Storage {
    /// With where the payload starts.
    Held(Held, usize),
    Owned(Bytes),
}

impl Sensor {
    /// Takes pixels on shared memory, and JPEG elsewhere if the sensor has it.
    pub(crate) fn open(
        session: &mut Session,
        id: &str,
        rate_hz: Option<f64>,
    ) -> Result<Self, Error> {
        let mut channels = session.sensors.iter().filter(|channel| channel.schema.sensor == id);
        let captured = channels.next().ok_or_else(|| {
            Error::Invalid(format!(
                "there is no sensor {id:?}; choose from {:?}",
                infos(&session.sensors).iter().map(|sensor| &sensor.id).collect::<Vec<_>>()
            ))
        })?;
        let attachment = session.transport.attachment.as_ref();
        let channel = channels.next().filter(|_| attachment.is_none()).unwrap_or(captured);
        let granted =
            subscribe(&mut session.control, &channel.id, rate_hz.unwrap_or(channel.rate_hz))?;
        let (shared, Schema { shm_shelf, layout, .. }) =
            (session.control.shared.clone(), &channel.schema);
        let source = match attachment.filter(|_| *shm_shelf < MAX_SENSOR_CHANNELS) {
            Some(attachment) => Source::Shelf(
                Reader::new(attachment.shelves.clone(), *shm_shelf),
                attachment.clock_origin_ns,
            ),
            None => Source::Network(shared.mailbox.slot(granted.channel_id)),
        };
        let opened = Opened {
            id: id.into(),
            channel: channel.id.clone(),
            layouts: [captured.schema.layout.clone(), layout.clone()],
            prefix_bytes: layout.payload_prefix().len(),
        };
        Ok(Self {
            opened: opened.into(),
            source,
            period: Duration::from_secs_f64(
                granted.rate_hz.map_or(3600.0, |rate_hz| (1.0 / rate_hz).min(3600.0)),
            ),
            stale_after: Duration::from_millis(channel.stale_after_ms),
            shared,
            orders: session.control.orders.clone(),
            interrupt: session.control.interrupt,
        })
    }

    /// What the sensor captures, and [`Frame::data`] gives.
    pub fn layout(&self) -> &Layout {
        &self.opened.layouts[0]
    }

    /// Waits for a frame newer than the last one returned. After [`Error::SensorLost`], it works
    /// again once the sensor is back.
    pub fn wait(&mut self) -> Result<Frame, Error> {
        let began = Instant::now();
        while began.elapsed() < self.period + SILENCE_MAX {
            if let Some(frame) = self.take(LOOK_INTERVAL)? {
                return Ok(frame);
            }
            if (self.interrupt)() {
                return Err(Error::Interrupted);
            }
        }
        Err(Error::Timeout("send a sensor's frame"))
    }

    /// As `wait`, but `None` at once if there is no new frame.
    pub fn poll(&mut self) -> Result<Option<Frame>, Error> {
        self.take(Duration::ZERO)
    }

    fn take(&mut self, timeout: Duration) -> Result<Option<Frame>, Error> {
        let taken = match &mut self.source {
            Source::Network(slot) => {
                slot.take(timeout, self.period + self.stale_after).map(|(header, payload)| {
                    (header, Storage::Owned(payload), self.shared.mailbox.age(header.ts_mono_ns))
                })
            }
            Source::Shelf(reader, clock_origin_ns) => {
                take_shelved(reader, *clock_origin_ns, timeout, 3 * self.period)
            }
        };
        if let Some((Header { seq, ts_mono_ns, .. }, storage, age)) = taken {
            return Ok(Some(Frame { storage, opened: self.opened.clone(), seq, ts_mono_ns, age }));
        }
        self.shared.check_connected()?;
        let Opened { id, channel, .. } = &*self.opened;
        self.shared
            .inbox()
            .sensor_faults
            .get(channel)
            .map_or(Ok(None), |why| Err(Error::SensorLost { id: id.clone(), why: why.clone() }))
    }
}

/// A frame that has lain there for `max_wait` is from before a pause, which reading it ends.
fn take_shelved(
    reader: &mut Reader,
    clock_origin_ns: u64,
    timeout: Duration,
    max_wait: Duration,
) -> Option<(Header, Storage, Duration)> {
    let held = reader.take(timeout)?;
    let (header, payload) = frame::decode(&held).ok()?;
    reader.holds().read_seq.store(header.seq);
    let since = |session_ns| {
        Duration::from_nanos(now_ns().wrapping_sub(clock_origin_ns).saturating_sub(session_ns))
    };
    if since(header.ts_send_ns?) > max_wait {
        return None;
    }
    let start = held.len() - payload.len();
    // The daemon needs two buffers to go on.
    let storage = match u64::from(reader.holds().count()) > BUFFERS - 2 {
        true => Storage::Owned(Bytes::copy_from_slice(payload)),
        false => Storage::Held(held, start),
    };
    Some((header, storage, since(header.ts_mono_ns)))
}

impl Drop for Sensor {
    fn drop(&mut self) {
        let channel = &self.opened.channel;
        self.shared.inbox().sensor_faults.remove(channel);
        let _ = self.orders.send(Order::Send(rpc::request(
            UNAWAITED_ID,
            "obs.unsubscribe",
            &json!({"channels": [channel]}),
        )));
    }
}

impl Frame {
    /// The frame as it arrived, which [`is_jpeg`](Self::is_jpeg) describes.
    pub fn bytes(&self) -> &[u8] {
        let payload = match &self.storage {
            Storage::Held(held, start) => &held[*start..],
            Storage::Owned(payload) => payload,
        };
        payload.get(self.opened.prefix_bytes..).unwrap_or_default()
    }

    pub fn is_jpeg(&self) -> bool {
        self.opened.layouts[1].is_jpeg()
    }

    /// The frame in the sensor's [`layout`](Sensor::layout), on any binding. A JPEG is decoded; for
    /// a sensor that captures JPEG, to `rgb8`.
    pub fn data(&self) -> Result<Cow<'_, [u8]>, Error> {
        if !self.is_jpeg() {
            return Ok(self.bytes().into());
        }
        let (id, layout) = (&self.opened.id, &self.opened.layouts[0]);
        let mut pixels = vec![0; layout.decoded_bytes()];
        let why = "a frame is no JPEG of the declared size";
        layout
            .decode_jpeg(self.bytes(), &mut pixels)
            .ok_or_else(|| Error::SensorLost { id: id.clone(), why: why.into() })?;
        Ok(pixels.into())
    }
}

pub fn declared(manifest: &serde_json::Value) -> Result<Vec<Declared>, Error> {
    let channels = items(&manifest["observation_channels"]);
    channels.filter(|channel| channel["schema"]["sensor"].is_string()).map(read).collect()
}

/// A sensor's first channel is what it captures. A second is its JPEG twin.
pub fn infos(channels: &[Declared]) -> Vec<SensorInfo> {
    let sensors = channels.chunk_by(|one, next| one.schema.sensor == next.schema.sensor);
    let info = |Declared { rate_hz, schema, .. }: &Declared| SensorInfo {
        id: schema.sensor.clone(),
        rate_hz: *rate_hz,
        layout: schema.layout.clone(),
    };
    sensors.map(|channels| info(&channels[0])).collect()
}
