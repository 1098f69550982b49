//! What the gateway and the agent ask of the cycle. None of it is trusted.

use super::{Cycle, Task};
use crate::judge::judge;
use crate::monitor::Sample;
use crate::stream::{Stream, check_freshness};
use crate::{Joints, joints};
use awpd_proto::frame;
use awpd_proto::packed::{MAX_MAGNITUDE, Refusal, Setpoint};
use awpd_shm_layout::MAX_JOINTS;
use awpd_shm_layout::records::{
    FactKind, Finding, Request, RequestKind, StopCause, StreamTally, Verdict,
};

impl Cycle {
    /// Starts what `request` asks for. `knots` are the bytes that follow it. `reset` puts a
    /// simulated robot at the given position, and returns false for a real one.
    pub fn handle_request(
        &mut self,
        now_ns: u64,
        request: &Request,
        knots: &[u8],
        reset: impl FnOnce(&Joints) -> bool,
    ) {
        let current = request.epoch == self.epoch;
        if request.kind == RequestKind::Reset {
            let done =
                current && self.is_at_rest() && !self.signals.estop && reset(&self.model.home);
            if done {
                (self.limiter, self.state.cycle) = (None, 0);
                self.take_sample(
                    now_ns,
                    &Sample { taken_ns: now_ns, q: self.model.home, dq: Joints::zeros() },
                );
            }
            return self.note(if done { FactKind::ResetDone } else { FactKind::ResetRefused });
        }
        // The stop that raised the epoch has a fact of its own, which ends the action.
        if !current {
            return;
        }
        if let Err(cause) = self.start(now_ns, request, knots) {
            self.stop(now_ns, cause, Finding::default());
        }
    }

    fn start(&mut self, now_ns: u64, request: &Request, knots: &[u8]) -> Result<(), StopCause> {
        let limiter = match &self.limiter {
            _ if self.signals.estop => return Err(StopCause::EStop),
            _ if self.signals.inhibit != StopCause::None => return Err(self.signals.inhibit),
            // Without a holder that has been heard from, no watchdog would guard the action.
            _ if self.heard_ns.is_none() => return Err(StopCause::SessionWatchdog),
            Some(limiter) if !self.settling.blind => limiter,
            _ => return Err(StopCause::DriverSilent),
        };
        self.task = if request.kind == RequestKind::Path {
            let (values, rest) = knots.as_chunks::<8>();
            let count = self.model.joints.len().max(1);
            let sane = rest.is_empty()
                && values.len() % count == 0
                && values.iter().all(|bytes| f64::from_le_bytes(*bytes).abs() <= MAX_MAGNITUDE)
                && request
                    .progress_limits
                    .iter()
                    .all(|limit| *limit > 0.0 && *limit <= MAX_MAGNITUDE);
            if !sane || !self.follower.curve.fit(values.chunks_exact(count).map(knot)) {
                return Err(StopCause::BadRequest);
            }
            self.follower.start(request.progress_limits);
            let starts_here = (self.follower.curve.at(0.0).q - limiter.command().q).amax() < 1e-9;
            if starts_here && limiter.is_at_rest() {
                Task::Path
            } else {
                Task::AwaitPath { asked: false }
            }
        } else {
            let sync = request.kind == RequestKind::ServoSync;
            Task::Servo(Stream::new(now_ns, request.clock_origin_ns, sync))
        };
        self.leave_stop();
        let state = &mut self.state;
        (state.action, state.progress, state.stream) =
            (request.action, 0.0, StreamTally::default());
        Ok(())
    }

    /// Judges one binary frame with a packed setpoint, and returns the verdict so far. With it
    /// comes the cycle that the setpoint answers. `channel_id` is the channel it must be on, if any.
    pub fn handle_setpoint(
        &mut self,
        now_ns: u64,
        bytes: &[u8],
        channel_id: Option<u16>,
    ) -> (Verdict, u64) {
        if !matches!(self.task, Task::Servo(_)) {
            return (Verdict::NoStream, 0);
        }
        self.tally_verdict();
        let outcome = self.take_setpoint(now_ns, bytes, channel_id);
        let tally = &mut self.state.stream;
        self.unsettled_verdict = true;
        let basis_cycle;
        (tally.verdict, basis_cycle) = outcome.unwrap_or_else(|(verdict, finding)| {
            (tally.last_refusal, tally.refusal_finding) = (verdict, finding);
            (verdict, 0)
        });
        (tally.verdict, basis_cycle)
    }

    fn take_setpoint(
        &mut self,
        now_ns: u64,
        bytes: &[u8],
        channel_id: Option<u16>,
    ) -> Result<(Verdict, u64), Refusal> {
        let refusal = |verdict| (verdict, Finding::default());
        let (Task::Servo(stream), Some(limiter)) = (&mut self.task, &self.limiter) else {
            return Err(refusal(Verdict::NoStream));
        };
        let (header, payload) = frame::decode(bytes)
            .ok()
            .filter(|(header, _)| channel_id.is_none_or(|id| id == header.channel_id))
            .ok_or(refusal(Verdict::Malformed))?;
        self.state.stream.judged_seq = header.seq;
        let last_seq =
            self.last_setpoint.filter(|(id, _)| *id == header.channel_id).map(|(_, seq)| seq);
        let session_now_ns = now_ns.saturating_sub(stream.clock_origin_ns);
        check_freshness(&header, last_seq, session_now_ns, self.watchdogs.stream_ns)?;
        let setpoint = Setpoint::decode(payload, self.model.joints.len())?;
        let (goal, clamped) = judge(&self.model, limiter, &setpoint)?;
        stream.take(&self.model, now_ns, header.ts_mono_ns, goal);
        self.last_setpoint = Some((header.channel_id, header.seq));
        Ok((if clamped { Verdict::Limited } else { Verdict::Applied }, setpoint.basis_cycle))
    }

    /// Counts the last setpoint's verdict, once the step can no longer change it.
    pub(super) fn tally_verdict(&mut self) {
        if std::mem::take(&mut self.unsettled_verdict) {
            let tally = &mut self.state.stream;
            tally.applied += u64::from(tally.verdict == Verdict::Applied);
            tally.clamped += u64::from(tally.verdict.is_envelope());
            tally.refused += u64::from(tally.verdict.is_refusal());
            if !tally.verdict.is_refusal() {
                tally.applied_seq = tally.judged_seq;
            }
        }
    }
}

fn knot(values: &[[u8; 8]]) -> Joints {
    let mut knot = [0.0; MAX_JOINTS];
    knot.iter_mut().zip(values).for_each(|(q, bytes)| *q = f64::from_le_bytes(*bytes));
    joints(&knot)
}
