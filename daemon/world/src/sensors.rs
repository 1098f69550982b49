//! Sensors' channels. Their frames are too large for the serving thread to touch, so the world only
//! says which frames it wants. Other threads fetch them, and the world learns of each afterwards.

use crate::audit::{Body, Direction, Kept, Payload};
use crate::output::{Class, ConnectionId, OutFrame, Output, SessionId};
use crate::session::Session;
use crate::{AuditHealth, Binding, NS_PER_MS, World};
use awpd_proto::frame::{Header, RESYNC};
use awpd_proto::messages::Subscription;
use awpd_proto::rpc::{Code, Error};
use awpd_proto::sensor::Layout;
use awpd_shm_layout::records::Verdict;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::sync::Arc;

/// Sessions that bind a robot are not counted, so that observers cannot take a policy's cameras.
const OBSERVERS_MAX: usize = 8;
/// 25 MB a second for each session, over the network.
const BYTE_COST_NS: u64 = 40;
const BURST_NS: u64 = 50 * NS_PER_MS;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sensor {
    pub id: String,
    pub layout: Layout,
    pub rate_hz: f64,
    /// It counts as lost after this long without a frame.
    pub stale_after_ms: u64,
    pub jpeg_quality: u8,
    /// The embodiment that it belongs to; with none, every arm.
    pub robot: Option<usize>,
    pub frame: Option<String>,
}

/// One channel of a sensor.
#[derive(Clone, Debug)]
pub struct Feed {
    pub sensor: usize,
    pub name: String,
    /// It differs from the sensor's if the gateway encodes the frames.
    pub layout: Layout,
}

pub fn feeds(sensors: &[Sensor]) -> Vec<Feed> {
    let of_sensor = |(sensor, Sensor { id, layout, .. }): (usize, &Sensor)| {
        let feed = |layout: Layout| {
            let name = if layout.is_jpeg() { format!("{id}_jpeg") } else { id.clone() };
            Feed { sensor, name, layout }
        };
        [Some(feed(layout.clone())), layout.as_jpeg().map(feed)]
    };
    sensors.iter().enumerate().flat_map(of_sensor).flatten().collect()
}

/// The next frame of one subscription.
#[derive(Clone, Copy, Debug)]
pub struct Want {
    pub feed: usize,
    pub session: SessionId,
    /// The session's log keeps the frame.
    pub is_recorded: bool,
    pub binding: Binding,
    pub connection: ConnectionId,
    pub clock_origin_ns: u64,
    /// The earliest capture that will do.
    pub from_ns: u64,
    /// Whoever fulfils the want fills in the times.
    pub header: Header,
}

impl World {
    pub(crate) fn check_room_for_sensors(
        &self,
        session: &Session,
        wanted: &[Subscription],
    ) -> Result<(), Error> {
        let names_sensor = wanted
            .iter()
            .any(|wanted| self.catalog.feeds.iter().any(|feed| feed.name == wanted.channel));
        let reads_sensor = |other: &&Session| {
            other.subscriptions.keys().any(|id| {
                self.catalog.channel(*id).is_some_and(|channel| channel.kind.feed().is_some())
            })
        };
        let others = self
            .sessions
            .values()
            .filter(|other| other.id != session.id && other.robots.is_empty());
        if names_sensor
            && session.robots.is_empty()
            && others.filter(reads_sensor).count() >= OBSERVERS_MAX
        {
            return Err(Code::Busy.because(format_args!(
                "{OBSERVERS_MAX} observers read sensors already; close one"
            )));
        }
        Ok(())
    }

    /// What is wanted now. Once a want is being fulfilled, offer no other of its feed until the
    /// world has been told: it would have the same `seq`.
    pub fn sensor_wants(&self) -> impl Iterator<Item = Want> {
        let is_open = self.audit_health != AuditHealth::Stalled && !self.catalog.feeds.is_empty();
        self.sessions.values().filter(move |_| is_open).flat_map(move |session| {
            session.subscriptions.iter().filter_map(move |(id, subscription)| {
                let channel = self.catalog.channel(*id)?;
                let feed = channel.kind.feed()?;
                let (binding, connection) =
                    session.streams.carrier(channel.kind, session.connection)?;
                let is_allowed = binding == Binding::Shm
                    || session.sensor_allowance.wait_ns(self.now_ns, BURST_NS).is_none();
                is_allowed.then(|| Want {
                    feed,
                    session: session.id,
                    is_recorded: session.is_recorded,
                    binding,
                    connection,
                    clock_origin_ns: session.origin_ns,
                    from_ns: subscription.wanted_from_ns(channel, session.origin_ns),
                    header: subscription.header(*id, &session.sent_seqs),
                })
            })
        })
    }

    /// Takes a fulfilled want. On shared memory the agent has the frame already, and there is no `payload`.
    pub fn handle_sensor_frame(
        &mut self,
        now_ns: u64,
        want: &Want,
        payload_sha256: [u8; 32],
        payload: Option<Arc<[u8]>>,
        kept: Option<Kept>,
    ) {
        self.set_time(now_ns);
        let &Want { binding, connection, clock_origin_ns, header, .. } = want;
        let shelved = payload.is_none().then_some(Body::Frame {
            binding,
            header,
            payload: Payload::Sha256(payload_sha256),
            verdict: Verdict::None,
        });
        let sample = kept.filter(|_| want.is_recorded).map(|kept| Body::Sample { header, kept });
        // Its session may have ended since, but its log is kept open for this.
        for body in shelved.into_iter().chain(sample) {
            let ts_mono_ns = header.ts_send_ns.unwrap_or(self.now_ns - clock_origin_ns);
            let (session, direction) = (want.session, Direction::World);
            self.out.push(Output::Audit(crate::audit::Event {
                session,
                ts_mono_ns,
                direction,
                body,
            }));
        }
        let (Some(session), Some(channel)) =
            (self.sessions.get_mut(&want.session), self.catalog.channel(header.channel_id))
        else {
            return;
        };
        let is_routed = session.streams.carrier(channel.kind, session.connection)
            == Some((binding, connection));
        let subscription = session.subscriptions.get_mut(&channel.id).filter(|_| is_routed);
        if subscription.is_some() || payload.is_none() {
            session.sent_seqs.insert(channel.id, header.seq);
        }
        let Some(subscription) = subscription else { return };
        subscription.advance(clock_origin_ns + header.ts_mono_ns);
        subscription.resync &= header.flags & RESYNC == 0;
        match payload {
            None => session.note_sent(&header),
            Some(payload) => {
                session.sensor_allowance.spend(self.now_ns, payload.len() as u64 * BYTE_COST_NS);
                let class = Class::Sensor { payload_sha256 };
                self.out.push(Output::Frame(
                    connection,
                    OutFrame { session: session.id, clock_origin_ns, header, payload, class },
                ));
            }
        }
        session.note_activity(&mut self.out, self.now_ns);
    }

    /// Takes why a sensor gives no frames, or `None` once it does.
    pub fn handle_sensor_fault(&mut self, now_ns: u64, sensor: usize, fault: Option<String>) {
        self.set_time(now_ns);
        self.sensor_faults[sensor] = fault;
        self.report_sensor_faults();
    }

    /// Tells each subscriber of a change, and a new one of a sensor that is lost already.
    pub(crate) fn report_sensor_faults(&mut self) {
        for channel in &self.catalog.channels {
            let Some(feed) = channel.kind.feed() else { continue };
            let fault = &self.sensor_faults[self.catalog.feeds[feed].sensor];
            for session in self.sessions.values_mut() {
                if let Some(subscription) = session.subscriptions.get_mut(&channel.id)
                    && std::mem::replace(&mut subscription.degraded, fault.is_some())
                        != fault.is_some()
                {
                    let event = if fault.is_some() {
                        "x-awpd.sensor_lost"
                    } else {
                        "x-awpd.sensor_restored"
                    };
                    let sensor = &self.catalog.sensor(feed).id;
                    let detail =
                        json!({"sensor": sensor, "channel": channel.name, "reason": fault});
                    session.announce_event(&mut self.out, self.now_ns, event, &detail);
                }
            }
        }
    }
}
