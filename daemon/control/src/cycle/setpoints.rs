//! The agent's setpoints, and the count of what became of them.

use super::{Cycle, Task};
use crate::judge::Judge;
use crate::stream::check_freshness;
use awpd_proto::frame;
use awpd_proto::packed::{Refusal, Setpoint, SetpointKind};
use awpd_shm_layout::records::{Finding, Verdict};

impl Cycle {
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
        self.state.asked.set(setpoint.kind, *setpoint.values(), setpoint.gripper());
        if (setpoint.kind == SetpointKind::Impedance) != self.compliance.is_some() {
            return Err(refusal(Verdict::WrongKind));
        }
        if setpoint.gripper().is_some() && !stream.may_grip {
            return Err(refusal(Verdict::NoGripper));
        }
        let mut judge = Judge::new(&self.model, limiter);
        let (goal, grip) = (judge.goal(&setpoint)?, judge.grip(&setpoint)?);
        // The last check that can refuse. From here on the setpoint is taken whole.
        if let Some(compliance) = &mut self.compliance {
            compliance.gains = judge.gains(&setpoint)?;
        }
        stream.take(&self.model, now_ns, header.ts_mono_ns, goal);
        (self.grip, self.last_setpoint) =
            (grip.or(self.grip), Some((header.channel_id, header.seq)));
        Ok((if judge.clamped { Verdict::Limited } else { Verdict::Applied }, setpoint.basis_cycle))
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
