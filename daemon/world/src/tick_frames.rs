//! Observations in lockstep: exactly one frame on each channel for each tick.

use crate::audit::{Body, Direction, Payload};
use crate::output::{Class, OutFrame, Output};
use crate::payloads::payload;
use crate::{NS_PER_MS, World};
use awpd_proto::frame::Header;
use awpd_shm_layout::records::Verdict;
use std::sync::Arc;

/// The `due_ns` of a subscription that has had this tick's frame.
const SERVED: u64 = u64::MAX;

impl World {
    /// After an advance or a reset: one frame on every channel.
    pub(crate) fn send_fresh_frames(&mut self) {
        let subscriptions = self.sessions.values_mut().flat_map(|it| it.subscriptions.values_mut());
        subscriptions.for_each(|subscription| subscription.due_ns = 0);
        self.send_tick_frames();
    }

    /// They are audited here and not as they leave, so that the log has them in the world's order.
    pub(crate) fn send_tick_frames(&mut self) {
        let Some(lockstep) = self.catalog.settings.lockstep else { return };
        let ts_sim_ns = Some((self.ticker.tick * lockstep.tick_ms * NS_PER_MS).cast_signed());
        for session in self.sessions.values_mut() {
            let mut subscriptions = std::mem::take(&mut session.subscriptions);
            for (&id, subscription) in
                subscriptions.iter_mut().filter(|(_, it)| it.due_ns != SERVED)
            {
                let Some(channel) = self.catalog.channel(id) else { continue };
                let Some((binding, connection)) =
                    session.streams.carrier(channel.kind, session.connection)
                else {
                    continue;
                };
                let (ts_mono_ns, tick) = (session.clock(self.now_ns), session.tick);
                let header = Header {
                    ts_mono_ns,
                    tick,
                    ts_sim_ns,
                    ..subscription.header(id, &session.sent_seqs)
                };
                (subscription.due_ns, subscription.resync) = (SERVED, false);
                session.sent_seqs.insert(id, header.seq);
                let shows_gripper = session.sees_gripper(&self.catalog, channel.robot);
                let payload: Arc<[u8]> =
                    payload(&self.catalog, &self.robots, channel, shows_gripper).into();
                let body = Body::Frame {
                    binding,
                    header,
                    payload: Payload::Bytes(payload.clone()),
                    verdict: Verdict::None,
                };
                session.audit(&mut self.out, self.now_ns, Direction::World, body);
                let (clock_origin_ns, class) = (session.origin_ns, Class::Reliable);
                let frame =
                    OutFrame { session: session.id, clock_origin_ns, header, payload, class };
                self.out.push(Output::Frame(connection, frame));
                session.note_activity(&mut self.out, self.now_ns);
            }
            session.subscriptions = subscriptions;
        }
    }

    /// For a replay: what the one session would be sent now. `None` if that shows a robot which it
    /// has not bound.
    pub fn payload(&self, channel_id: u16) -> Option<Vec<u8>> {
        let (session, channel) =
            (self.sessions.values().next()?, self.catalog.channel(channel_id)?);
        let mut shown =
            (0..self.robots.len()).filter(|robot| self.catalog.belongs_to(channel, *robot));
        let shows_gripper = session.sees_gripper(&self.catalog, channel.robot);
        (shown.all(|robot| session.robots.contains(&robot)))
            .then(|| payload(&self.catalog, &self.robots, channel, shows_gripper))
    }
}
