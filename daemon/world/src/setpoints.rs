//! The command frames that come in through the gateway.

use crate::audit::{Body, Direction, Payload};
use crate::catalog::ChannelKind;
use crate::output::{ConnectionId, Order, Output, SessionId};
use crate::params::{self, Intent};
use crate::{Binding, NS_PER_MS, World};
use awpd_control::stream::check_freshness;
use awpd_proto::close;
use awpd_proto::frame::{self, FrameError, Header};
use awpd_proto::packed::{MAX_SETPOINT_BYTES, Refusal, Setpoint};
use awpd_shm_layout::records::{Finding, Verdict};

impl World {
    pub(crate) fn take_stream_frame(&mut self, connection: ConnectionId, bytes: &[u8]) {
        let Some((id, binding)) = self.stream_on(connection) else { return };
        let error = match frame::decode(bytes) {
            Ok((header, payload)) => return self.take_command(id, binding, &header, payload),
            Err(error) => error,
        };
        self.counters.dropped_frames += 1;
        self.sessions[&id].audit(
            &mut self.out,
            self.now_ns,
            Direction::Agent,
            Body::Garbage { binding, bytes: bytes.into() },
        );
        let reason =
            if error == FrameError::Malformed { "AWP_MALFORMED" } else { "AWP_INTEGER_RANGE" };
        self.out.push(Output::Close(connection, close::PROTOCOL_ERROR, reason));
        self.lose_stream(connection);
        if error == FrameError::IntegerRange {
            self.begin_close(id, "protocol_error");
        }
    }

    /// Audits a command frame, and passes it on if it is sound. The real-time thread judges it again.
    pub(crate) fn take_command(
        &mut self,
        id: SessionId,
        binding: Binding,
        header: &Header,
        payload: &[u8],
    ) {
        let outcome = match self.streaming_robot(id, binding, header.channel_id) {
            Some(robot) => self
                .relay(id, robot, header, payload)
                .inspect_err(|refusal| self.refuse_setpoint(robot, *refusal)),
            None => Err((Verdict::NoStream, Finding::default())),
        };
        self.counters.dropped_frames += u64::from(outcome.is_err());
        let verdict = outcome.err().map_or(Verdict::None, |(verdict, _)| verdict);
        let body = Body::Frame {
            binding,
            header: *header,
            payload: Payload::Bytes(payload.into()),
            verdict,
        };
        self.sessions[&id].audit(&mut self.out, self.now_ns, Direction::Agent, body);
    }

    /// The robot behind a command channel, if the channel is granted, on this binding and in use.
    fn streaming_robot(&self, id: SessionId, binding: Binding, channel_id: u16) -> Option<usize> {
        let (session, channel) = (&self.sessions[&id], self.catalog.channel(channel_id)?);
        let carried = session
            .streams
            .carrier(channel.kind, session.connection)
            .is_some_and(|(carrier, _)| carrier == binding);
        let robot = &self.robots[channel.robot];
        let running = robot.running.as_ref().filter(|_| robot.holder == Some(id))?;
        let streaming =
            matches!(running.job.intent, Intent::Stream { .. }) && running.ending.is_none();
        (carried && streaming && session.command_channels.contains_key(&channel_id))
            .then_some(channel.robot)
    }

    fn relay(
        &mut self,
        id: SessionId,
        robot: usize,
        header: &Header,
        payload: &[u8],
    ) -> Result<(), Refusal> {
        let Some(session) = self.sessions.get_mut(&id) else { return Ok(()) };
        let (embodiment, clock_ns) = (self.catalog.embodiment(robot), session.clock(self.now_ns));
        let last_seq = session.command_channels.entry(header.channel_id).or_default();
        // The network may have held a setpoint up across a stop. It belongs to the stream before.
        let since_stop_ns = self.now_ns - self.robots[robot].stopped_ns;
        let max_age_ns = since_stop_ns.min(self.catalog.settings.stream_watchdog_ms * NS_PER_MS);
        check_freshness(header, *last_seq, clock_ns, max_age_ns)?;
        let setpoint = match self.catalog.channel(header.channel_id).map(|channel| channel.kind) {
            Some(ChannelKind::Servo) => params::setpoint(embodiment, payload)?,
            _ => Setpoint::decode(payload, embodiment.model.joints.len())?,
        };
        *last_seq = Some(header.seq);
        session.telemetry.command_ns.push(clock_ns.saturating_sub(header.ts_mono_ns));
        let Header { channel_id, seq, ts_mono_ns, .. } = *header;
        let frame = Header { channel_id, seq, ts_mono_ns, ..Header::default() }
            .to_vec(setpoint.encode(&mut [0; MAX_SETPOINT_BYTES]));
        self.out.order(robot, Order::Setpoint(frame));
        Ok(())
    }
}
