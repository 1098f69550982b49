//! The cycle's first stage: take the driver's reading and check it.

use super::{Cycle, Reading};
use crate::chain::{Tip, quaternion};
use crate::lanes::within;
use crate::limiter::Limiter;
use crate::monitor::{Monitor, Sample};
use crate::{Joints, NS_PER_MS};
use awpd_proto::packed::MAX_MAGNITUDE;
use awpd_shm_layout::records::{Finding, StopCause};
use bytemuck::bytes_of;

impl Cycle {
    pub fn sense(&mut self, now_ns: u64, reading: &Reading) {
        self.state.cycle += 1;
        let tolerance_ns = self.sensing.stall_tolerance_ns;
        let gap = |since_ns: u64| {
            let ms = |ns: u64| ns as f64 / NS_PER_MS as f64;
            let gap_ns = now_ns.saturating_sub(since_ns);
            (gap_ns > tolerance_ns).then(|| Finding::new(0, ms(gap_ns), ms(tolerance_ns)))
        };
        if let Some(stall) = self.last_cycle_ns.replace(now_ns).and_then(gap)
            && self.is_active()
        {
            self.stop(now_ns, StopCause::LoopStalled, stall);
        }
        match reading {
            Reading::Sample(sample) => self.take_sample(now_ns, sample),
            Reading::Fault(code) => {
                self.state.fault = u64::from(*code) + 1;
                self.go_offline(
                    now_ns,
                    StopCause::DriverFault,
                    Finding::new(*code as usize, 0.0, 0.0),
                );
            }
            Reading::Nothing => {
                if let Some(silence) = gap(self.state.sampled_ns) {
                    self.brake_then_go_offline(now_ns, StopCause::DriverSilent, silence);
                }
            }
        }
    }

    pub(super) fn take_sample(&mut self, now_ns: u64, sample: &Sample) {
        let sizes = sample.q.abs() + sample.dq.abs();
        if !within(&sizes, &Joints::repeat(MAX_MAGNITUDE)) {
            let index = sizes.iter().take_while(|size| **size <= MAX_MAGNITUDE).count();
            return self.brake_then_go_offline(
                now_ns,
                StopCause::BadSample,
                Finding::new(index, 0.0, 0.0),
            );
        }
        if sample.force_n.is_some_and(|force_n| !force_n.is_finite()) {
            return self.brake_then_go_offline(now_ns, StopCause::BadSample, Finding::default());
        }
        self.settling.blind = false;
        let state = &mut self.state;
        // A robot at rest needs no kinematics.
        let is_same = |new: &Joints, old| bytes_of(&new.data.0) == bytes_of::<[f64; _]>(old);
        if self.limiter.is_none()
            || !is_same(&sample.q, &state.q)
            || !is_same(&sample.dq, &state.dq)
        {
            let (pose, v_mps) = self.model.chain().pose_and_velocity(&sample.q, &sample.dq);
            (state.q, state.dq) = (sample.q.into(), sample.dq.into());
            (state.tip_p_m, state.tip_q_xyzw) = (pose.translation.vector.into(), quaternion(&pose));
            state.tip_v_mps = v_mps.into();
        }
        let tip = Tip { p_m: state.tip_p_m.into(), v_mps: state.tip_v_mps.into() };
        state.sampled_ns = sample.taken_ns;
        (state.force_n, state.fault) = (sample.force_n.unwrap_or(f64::NAN), 0);

        if self.limiter.is_none() {
            self.hold_where_measured();
        }
        if let (Some(monitor), Some(limiter)) = (&mut self.monitor, &self.limiter)
            && let Err((cause, finding)) =
                monitor.check(&self.model, &self.sensing, sample, &tip, &limiter.command().q)
        {
            self.monitor = None;
            self.unsettle();
            self.stop(now_ns, cause, finding);
        }
    }

    /// The arithmetic of `take_sample`, on the last one.
    pub(super) fn rehearse_sensing(&self, limiter: &Limiter) {
        let (q, dq) = (self.state.q.into(), self.state.dq.into());
        let (pose, v_mps) = self.model.chain().pose_and_velocity(&q, &dq);
        let (sample, p_m) = (Sample { q, dq, ..Sample::default() }, pose.translation.vector);
        let checked = self.monitor.clone().map(|mut monitor| {
            let tip = Tip { p_m, v_mps };
            monitor.check(&self.model, &self.sensing, &sample, &tip, &limiter.command().q)
        });
        std::hint::black_box((quaternion(&pose), checked));
    }

    /// Starts commanding from the measured position, so that taking hold moves nothing.
    pub(super) fn hold_where_measured(&mut self) {
        self.limiter = Some(Limiter::at_rest(&self.model, Joints::from(self.state.q)));
        self.compliance = None;
        self.monitor = Some(Monitor::new());
        self.settling.assume_settled();
        self.state.commanded_q = self.state.q;
    }

    /// The robot has stopped itself. Its next good sample is a fresh start.
    fn go_offline(&mut self, now_ns: u64, cause: StopCause, finding: Finding) {
        if self.limiter.is_some() {
            self.stop(now_ns, cause, finding);
            self.limiter = None;
        }
    }

    /// The robot may still be following commands, so it gets its controlled stop first.
    fn brake_then_go_offline(&mut self, now_ns: u64, cause: StopCause, finding: Finding) {
        let Some(limiter) = &self.limiter else { return };
        if !self.settling.blind {
            // A torque from a stale state would be a guess, so the stop is commanded in position.
            (self.settling.blind, self.compliance) = (true, None);
            self.stop(now_ns, cause, finding);
        } else if limiter.is_at_rest() {
            self.limiter = None;
        }
    }
}
