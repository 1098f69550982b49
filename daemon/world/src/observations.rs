//! Subscriptions, and the frames that the gateway serves for them.

use crate::audit::{Body, Direction, Payload};
use crate::catalog::{ActionKind, Catalog, Channel, ChannelKind, STALE_AFTER_MS};
use crate::control::{Call, parse};
use crate::output::{Class, OutFrame, Output, Outputs, SessionId};
use crate::payloads::payload;
use crate::session::Session;
use crate::{AuditHealth, Binding, NS_PER_MS, World};
use awpd_control::PERIOD_NS;
use awpd_proto::frame::{self, Header};
use awpd_proto::messages::{self, ChannelGrant, Initialize, Subscribe, Unsubscribe};
use awpd_proto::rpc::{Code, Error};
use awpd_shm_layout::records::Verdict;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Default)]
pub struct Subscription {
    pub rate_hz: f64,
    /// The next frame marks a break that the sender knows of.
    pub resync: bool,
    pub due_ns: u64,
    sampled_ns: u64,
    /// Since when a frame has been due and not handed to a transport.
    undelivered_since_ns: Option<u64>,
    /// The agent has been told that the channel is degraded, or that its sensor is lost.
    pub degraded: bool,
}

impl Subscription {
    pub fn period_ns(&self) -> u64 {
        // An hour at most, which keeps the sums below in range.
        (1e9 / self.rate_hz).min(3.6e12) as u64
    }

    /// The earliest sample that may be sent next. One that is a little early is as good as on time.
    pub fn wanted_from_ns(&self, channel: &Channel, clock_origin_ns: u64) -> u64 {
        let due_ns = self.due_ns.saturating_sub(channel.sample_period_ns / 2);
        due_ns.max(self.sampled_ns.max(clock_origin_ns) + 1)
    }

    /// Keeps to the grid, but never makes up for lost time with a burst.
    pub fn advance(&mut self, sampled_ns: u64) {
        let on_grid = sampled_ns.saturating_sub(self.due_ns) < self.period_ns() / 2;
        self.due_ns = if on_grid { self.due_ns } else { sampled_ns } + self.period_ns();
        self.sampled_ns = sampled_ns;
    }

    /// The next frame's header, short of its times.
    pub fn header(&self, channel_id: u16, sent_seqs: &BTreeMap<u16, u64>) -> Header {
        Header {
            flags: frame::KEYFRAME | if self.resync { frame::RESYNC } else { 0 },
            channel_id,
            seq: sent_seqs.get(&channel_id).unwrap_or(&0) + 1,
            ..Header::default()
        }
    }

    /// Starts afresh on another connection.
    pub fn restart(&mut self) {
        (self.resync, self.due_ns) = (true, 0);
    }
}

impl Session {
    pub fn grant_command_channels(&mut self, catalog: &Catalog) {
        let types = self.action_types.iter().map(|index| &catalog.action_types[*index]);
        for servo in types.filter(|kind| kind.kind.is_stream()) {
            let channels = catalog
                .channels
                .iter()
                .filter(|channel| channel.kind.is_command() && channel.robot == servo.robot);
            self.command_channels.extend(channels.map(|channel| (channel.id, None)));
        }
    }

    /// Adds or re-rates all of `wanted`, or none.
    pub fn subscribe(
        &mut self,
        catalog: &Catalog,
        agent: &Initialize,
        wanted: &[messages::Subscription],
    ) -> Result<(), Error> {
        let readable = wanted.iter().map(|wanted| self.readable(catalog, agent, &wanted.channel));
        for (channel, wanted) in readable.collect::<Result<Vec<_>, _>>()?.into_iter().zip(wanted) {
            let asked_hz = wanted.rate_hz.map_or(channel.default_rate_hz(), |rate| rate.0);
            let cap_hz = agent.max_obs_rate_hz.map_or(f64::INFINITY, |rate| rate.0);
            let subscription = self.subscriptions.entry(channel.id).or_default();
            subscription.rate_hz = asked_hz.min(channel.max_rate_hz).min(cap_hz);
            subscription.due_ns =
                subscription.due_ns.min(subscription.sampled_ns + subscription.period_ns());
        }
        Ok(())
    }

    /// `awp.tf` shows every arm, so a token that is kept from one cannot read it.
    fn may_read(&self, catalog: &Catalog, channel: &Channel) -> bool {
        let leaks = channel.kind == ChannelKind::Transforms
            && catalog.arms().any(|(_, arm)| !self.credential.allows_embodiment(&arm.id));
        !leaks
            && self.credential.allows_channel(catalog, channel)
            && self.visible.iter().any(|robot| catalog.belongs_to(channel, *robot))
    }

    /// Whether it sees the opening of this arm's gripper in `proprio`.
    pub fn sees_gripper(&self, catalog: &Catalog, arm: usize) -> bool {
        catalog.embodiment(arm).gripper.is_some_and(|gripper| self.sees(gripper))
    }

    /// Whether its setpoints and chunks for this arm may set the gripper.
    pub fn may_grip(&self, catalog: &Catalog, arm: usize) -> bool {
        let mut granted = self.action_types.iter().map(|index| &catalog.action_types[*index]);
        granted.any(|kind| {
            kind.kind == ActionKind::GripperMove
                && Some(kind.robot) == catalog.embodiment(arm).gripper
        })
    }

    fn readable<'c>(
        &self,
        catalog: &'c Catalog,
        agent: &Initialize,
        name: &str,
    ) -> Result<&'c Channel, Error> {
        let channel = observation_channel(catalog, name)?;
        let modality = channel.modality;
        if !self.may_read(catalog, channel) {
            Err(Code::Forbidden.because(format_args!(
                "{name} is outside this session's token, or its embodiment is not bound"
            )))
        } else if !agent.consumes_modalities.contains(modality) {
            Err(Code::Forbidden
                .because(format_args!("{name} is {modality}; list that in consumes_modalities")))
        } else {
            Ok(channel)
        }
    }

    pub fn channel_grants(&self, catalog: &Catalog) -> Vec<ChannelGrant> {
        let granted =
            catalog.channels.iter().filter_map(|Channel { id, name, max_rate_hz, .. }| {
                let subscribed =
                    self.subscriptions.get(id).map(|subscription| subscription.rate_hz);
                let rate_hz = subscribed.or(self.command_channels.get(id).map(|_| *max_rate_hz))?;
                let rate_hz = self.tick.is_none().then_some(rate_hz);
                Some(ChannelGrant { channel: name.clone(), rate_hz, channel_id: *id })
            });
        granted.collect()
    }

    pub fn report_degraded_channels(&mut self, out: &mut Outputs, catalog: &Catalog, now_ns: u64) {
        for channel in catalog.channels.iter().filter(|channel| channel.kind.is_reliable()) {
            if let Some(subscription) = self.subscriptions.get_mut(&channel.id)
                && subscription
                    .undelivered_since_ns
                    .is_some_and(|since_ns| now_ns - since_ns > STALE_AFTER_MS * NS_PER_MS)
                && !std::mem::replace(&mut subscription.degraded, true)
            {
                self.announce_event(
                    out,
                    now_ns,
                    "channel_degraded",
                    &json!({"channel": channel.name}),
                );
            }
        }
    }
}

fn observation_channel<'c>(catalog: &'c Catalog, name: &str) -> Result<&'c Channel, Error> {
    let found =
        catalog.channels.iter().find(|channel| channel.name == name && !channel.kind.is_command());
    found.ok_or_else(|| {
        Code::ChannelUnknown.because(format_args!("there is no observation channel {name:?}"))
    })
}

impl World {
    pub(crate) fn subscribe(
        &mut self,
        call: &Call,
        id: SessionId,
        params: &Value,
    ) -> Result<(), Error> {
        let Subscribe { channels } = parse(params)?;
        self.check_room_for_sensors(&self.sessions[&id], &channels)?;
        let agent = self.connections[&call.connection].agent.as_ref();
        if let (Some(session), Some(agent)) = (self.sessions.get_mut(&id), agent) {
            session.subscribe(&self.catalog, agent, &channels)?;
        }
        self.reply_with_grants(call, id);
        Ok(())
    }

    pub(crate) fn unsubscribe(
        &mut self,
        call: &Call,
        id: SessionId,
        params: &Value,
    ) -> Result<(), Error> {
        let Unsubscribe { channels } = parse(params)?;
        let ids = channels.iter().map(|name| Ok(observation_channel(&self.catalog, name)?.id));
        let ids = ids.collect::<Result<Vec<_>, Error>>()?;
        if let Some(session) = self.sessions.get_mut(&id) {
            session.subscriptions.retain(|channel, _| !ids.contains(channel));
        }
        self.reply_with_grants(call, id);
        Ok(())
    }

    fn reply_with_grants(&mut self, call: &Call, id: SessionId) {
        self.write_grant(id);
        self.reply(call, &json!({"granted": self.sessions[&id].channel_grants(&self.catalog)}));
    }

    /// Sends the frames that are due, and returns from when on the next state is wanted.
    pub fn send_frames(&mut self, now_ns: u64) -> u64 {
        self.set_time(now_ns);
        let mut wake_ns = u64::MAX;
        if self.is_lockstep() {
            self.send_tick_frames();
            return wake_ns;
        }
        if self.audit_health == AuditHealth::Stalled {
            return wake_ns;
        }
        let mut payloads = BTreeMap::<(u16, bool), Arc<[u8]>>::new();
        for session in self.sessions.values_mut() {
            let mut sent_any = false;
            for (&id, subscription) in &mut session.subscriptions {
                let Some(channel) = self.catalog.channel(id) else { continue };
                let carrier = session.streams.carrier(channel.kind, session.connection);
                let is_real_time =
                    channel.kind.is_packed() && matches!(carrier, Some((Binding::Shm, _)));
                if is_real_time || channel.kind.feed().is_some() {
                    continue;
                }
                let sampled_ns = self.robots[channel.robot].state.sampled_ns;
                if sampled_ns >= subscription.wanted_from_ns(channel, session.origin_ns) {
                    subscription.advance(sampled_ns);
                    subscription.undelivered_since_ns.get_or_insert(self.now_ns);
                    if let Some((_, connection)) = carrier {
                        let header = Header {
                            ts_mono_ns: sampled_ns - session.origin_ns,
                            ..subscription.header(id, &session.sent_seqs)
                        };
                        subscription.resync = false;
                        session.sent_seqs.insert(id, header.seq);
                        let gripper = self.catalog.embodiment(channel.robot).gripper;
                        let shows_gripper =
                            gripper.is_some_and(|gripper| session.visible.contains(&gripper));
                        let payload = payloads.entry((id, shows_gripper)).or_insert_with(|| {
                            payload(&self.catalog, &self.robots, channel, shows_gripper).into()
                        });
                        let class = match channel.kind {
                            kind if kind.is_reliable() => Class::Reliable,
                            ChannelKind::Transforms => Class::State { lane: None },
                            _ => Class::State { lane: Some(channel.robot) },
                        };
                        let (clock_origin_ns, payload) = (session.origin_ns, payload.clone());
                        let frame = OutFrame {
                            session: session.id,
                            clock_origin_ns,
                            header,
                            payload,
                            class,
                        };
                        self.out.push(Output::Frame(connection, frame));
                        sent_any = true;
                    }
                }
                if carrier.is_some() {
                    wake_ns = wake_ns.min(subscription.due_ns.saturating_sub(PERIOD_NS / 2));
                }
            }
            if sent_any {
                session.note_activity(&mut self.out, self.now_ns);
            }
        }
        wake_ns
    }

    /// Takes a frame as it is handed to its transport, with `ts_send_ns` stamped. False if its
    /// session has ended and its log is closed: then the frame must not be sent.
    pub fn handle_frame_sent(&mut self, now_ns: u64, binding: Binding, frame: &OutFrame) -> bool {
        self.set_time(now_ns);
        if self.is_lockstep() {
            return true;
        }
        let Some(session) = self.sessions.get_mut(&frame.session) else { return false };
        session.note_sent(&frame.header);
        let payload = match frame.class {
            Class::Sensor { payload_sha256 } => Payload::Sha256(payload_sha256),
            _ => Payload::Bytes(frame.payload.clone()),
        };
        let body = Body::Frame { binding, header: frame.header, payload, verdict: Verdict::None };
        session.audit(&mut self.out, self.now_ns, Direction::World, body);
        true
    }
}

impl Session {
    pub fn note_sent(&mut self, header: &Header) {
        let latency_ns = header.ts_send_ns.unwrap_or(0).saturating_sub(header.ts_mono_ns);
        self.telemetry.observation_ns.entry(header.channel_id).or_default().push(latency_ns);
        if let Some(subscription) = self.subscriptions.get_mut(&header.channel_id)
            && subscription.undelivered_since_ns.take().is_some()
        {
            subscription.degraded = false;
        }
    }
}
