//! What the gateway asks of the cycle. None of it is trusted.

use super::{Cycle, Task};
use crate::compliance::Compliance;
use crate::monitor::Sample;
use crate::path::{Curve, MAX_KNOTS};
use crate::steer::Stall;
use crate::stream::Stream;
use crate::{Joints, steer};
use awpd_proto::packed::MAX_MAGNITUDE;
use awpd_shm_layout::records::{FactKind, Finding, Request, RequestKind, RobotState, StopCause};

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
            let q = reset_goal(knots).unwrap_or(self.model.home);
            let done = current && self.is_at_rest() && !self.signals.estop && reset(&q);
            if done {
                self.start_afresh(now_ns, q);
            }
            return self.note(if done { FactKind::ResetDone } else { FactKind::ResetRefused });
        }
        // The stop that raised the epoch has a fact of its own, which ends the action.
        if !current {
            return;
        }
        if let Err(cause) = self.start(now_ns, request, knots) {
            let fault = Finding::new(self.state.fault.saturating_sub(1) as usize, 0.0, 0.0);
            self.stop(now_ns, cause, fault);
        }
    }

    /// Forgets all that could make two runs from `q` differ.
    fn start_afresh(&mut self, now_ns: u64, q: Joints) {
        self.state = RobotState { last_stop: self.state.last_stop, ..RobotState::default() };
        (self.limiter, self.settling) = Default::default();
        self.take_sample(now_ns, &Sample { taken_ns: now_ns, q, ..Sample::default() });
        self.describe();
    }

    /// Why nothing may start. Only parking may go on with no agent to watch over it.
    fn check_may_move(&self, unattended: bool) -> Result<(), StopCause> {
        match self.limiter {
            _ if self.signals.estop => Err(StopCause::EStop),
            _ if self.signals.inhibit != StopCause::None => Err(self.signals.inhibit),
            _ if self.heard_ns.is_none() && !unattended => Err(StopCause::SessionWatchdog),
            _ if self.state.fault != 0 => Err(StopCause::DriverFault),
            Some(_) if !self.settling.blind => Ok(()),
            _ => Err(StopCause::DriverSilent),
        }
    }

    fn start(&mut self, now_ns: u64, request: &Request, knots: &[u8]) -> Result<(), StopCause> {
        self.check_may_move(request.kind == RequestKind::Park && self.model.parks_as_safe_state)?;
        // A compliant arm is not where it is commanded, so it must be stopped and held first.
        if self.compliance.is_some() {
            return Err(StopCause::BadRequest);
        }
        let task = match request.kind {
            RequestKind::Path | RequestKind::Park => self.load_path(request, knots),
            RequestKind::Chunk => self.load_chunk(request, knots),
            RequestKind::Impedance => {
                self.compliance = self.model.torque_limits.as_ref().map(Compliance::new);
                self.compliance.is_some().then(|| Task::Servo(Stream::new(now_ns, request)))
            }
            RequestKind::Servo => Some(Task::Servo(Stream::new(now_ns, request))),
            _ => None,
        };
        self.task = task.ok_or(StopCause::BadRequest)?;
        self.leave_stop();
        let state = &mut self.state;
        (state.action, state.progress) = (request.action, 0.0);
        (state.stream, state.asked) = Default::default();
        Ok(())
    }

    fn load_path(&mut self, request: &Request, knots: &[u8]) -> Option<Task> {
        let (curve, limiter) = (&mut self.follower.curve, self.limiter.as_ref()?);
        load(curve, knots, self.model.joints.len(), 0)?;
        let first = curve.at(0.0).q;
        let tip_m = |q: &Joints| self.model.chain().position(q);
        let parks = request.kind != RequestKind::Park
            || (tip_m(&self.model.park) - tip_m(&curve.end())).norm() < 0.002;
        let paced =
            request.progress_limits.iter().all(|limit| *limit > 0.0 && *limit <= MAX_MAGNITUDE);
        (paced && parks).then_some(())?;
        self.follower.start(request.progress_limits);
        let gap = (first - limiter.rest()).amax();
        let blends =
            request.flags & Request::BLEND != 0 && gap <= 0.1 * self.model.max_setpoint_jump;
        Some(if blends || gap < 1e-9 && limiter.is_at_rest() {
            Task::Path
        } else {
            Task::AwaitPath { asked: false }
        })
    }

    fn load_chunk(&mut self, request: &Request, knots: &[u8]) -> Option<Task> {
        let (chunk, joints) = (&mut self.player.next, self.model.joints.len());
        let grips = usize::from(request.flags & Request::GRIPPER != 0);
        load(&mut chunk.curve, knots, joints, grips)?;
        chunk.grips.clear();
        let values =
            knots.as_chunks().0.iter().skip(joints).step_by(joints + 1).take(grips * MAX_KNOTS);
        chunk.grips.extend(values.map(|bytes| f64::from_le_bytes(*bytes).clamp(0.0, 1.0)));
        (chunk.start_ns, chunk.duration_ns) = (request.start_ns, request.duration_ns.max(1));
        chunk.blends = request.flags & Request::BLEND != 0;
        self.player.accept_next(matches!(self.task, Task::Chunk));
        Some(Task::Chunk)
    }

    /// The opening that the arm's setpoint or chunk has just given its gripper.
    pub fn take_grip(&mut self) -> Option<f64> {
        self.grip.take()
    }

    /// Has a gripper go to the opening that its arm's action asks for. An action of its own comes first.
    pub fn follow_grip(&mut self, opening: f64) {
        if let (Task::Rest | Task::Grip(..), Some(jaw), Some(limiter)) =
            (&self.task, self.model.jaw, &self.limiter)
            && self.check_may_move(false).is_ok()
            && self.monitor.is_some()
        {
            let target = crate::joints(&[jaw.position(opening)]);
            let target =
                self.model.within_range(&limiter.command().q, &target, 2.0 * steer::JOINT_STANDOFF);
            self.task = Task::Grip(target, Stall::default());
        }
    }

    /// The gripper's arm has been stopped, so what it asked of the gripper ends too.
    pub fn drop_grip(&mut self) {
        if matches!(self.task, Task::Grip(..)) {
            self.task = Task::Rest;
        }
    }
}

fn reset_goal(knot: &[u8]) -> Option<Joints> {
    let values = Some(knot.as_chunks().0).filter(|values| !values.is_empty())?;
    Some(Joints::from_fn(|index, _| {
        values.get(index).map_or(0.0, |bytes| f64::from_le_bytes(*bytes))
    }))
}

/// Fits `curve` to knots of `joints` values and `extra` others each, if all are sane.
fn load(curve: &mut Curve, bytes: &[u8], joints: usize, extra: usize) -> Option<()> {
    let ((values, rest), width) = (bytes.as_chunks::<8>(), (joints + extra).max(1));
    let sane = values.iter().all(|bytes| f64::from_le_bytes(*bytes).abs() <= MAX_MAGNITUDE);
    let knot = |row: &[[u8; 8]]| {
        Joints::from_fn(|index, _| {
            row[..joints].get(index).map_or(0.0, |bytes| f64::from_le_bytes(*bytes))
        })
    };
    (sane
        && rest.is_empty()
        && values.len() % width == 0
        && curve.fit(values.chunks_exact(width).map(knot)))
    .then_some(())
}
