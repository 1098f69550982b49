//! Stops: what orders them, the watchdogs, and knowing when the robot has settled.

use super::{Cycle, Signals, Task};
use crate::monitor::Monitor;
use crate::{Joints, NS_PER_MS, Vector3};
use awpd_shm_layout::records::{FactKind, Finding, StopCause, StopReport};
use serde::{Deserialize, Serialize};

/// The robot has settled once it has measured still for this long under a command at rest,
const STILL_CYCLES: u32 = 40;
/// or once the command has been at rest for this long, whatever it measures.
const HELD_CYCLES_MAX: u32 = 400;
const STILL_SPEED: f64 = 0.005;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Settling {
    /// A `Rested` fact is owed.
    pub stopping: bool,
    /// An `Arrived` fact is owed.
    pub arriving: bool,
    /// The driver's samples are missing or unusable.
    pub blind: bool,
    held_cycles: u32,
    still_cycles: u32,
    /// Where the tip was when the stop in `last_stop` began, until that stop has ended.
    reported_from_m: Option<Vector3>,
}

impl Settling {
    /// Holds only until a sample shows motion.
    pub fn assume_settled(&mut self) {
        self.still_cycles = STILL_CYCLES;
    }
}

impl Cycle {
    pub fn obey(&mut self, now_ns: u64, signals: &Signals) {
        let before = std::mem::replace(&mut self.signals, *signals);
        self.state.estop = signals.estop.into();
        let none = Finding::default();
        if signals.estop && !before.estop {
            self.stop(now_ns, StopCause::EStop, none);
        }
        if signals.inhibit != before.inhibit && signals.inhibit != StopCause::None {
            self.stop(now_ns, signals.inhibit, none);
        }
        let changed_hands = signals.holder != before.holder;
        if signals.stops != before.stops || changed_hands && self.is_active() {
            self.stop(now_ns, StopCause::Requested, none);
        }
        if before.estop && !signals.estop {
            self.yield_if_displaced(0.25);
            self.note(FactKind::EStopReleased);
        }
        if changed_hands {
            self.last_setpoint = None;
            self.heard_ns = (signals.holder != 0).then_some(now_ns);
        } else if signals.holder != 0 && signals.holder_heard_ns != before.holder_heard_ns {
            self.heard_ns = Some(signals.holder_heard_ns.min(now_ns));
        }
    }

    pub(super) fn check_watchdogs(&mut self, now_ns: u64) {
        let silence = |since_ns: u64, limit_ns: u64| {
            let (silent_ns, ms) =
                (now_ns.saturating_sub(since_ns), |ns| ns as f64 / NS_PER_MS as f64);
            (silent_ns >= limit_ns).then(|| Finding::new(0, ms(silent_ns), ms(limit_ns)))
        };
        if let Some(finding) = self.heard_ns.and_then(|ns| silence(ns, self.watchdogs.session_ns)) {
            self.heard_ns = None;
            self.stop(now_ns, StopCause::SessionWatchdog, finding);
        }
        if let Task::Servo(stream) = &self.task
            && let Some(finding) = silence(stream.fed_ns, self.watchdogs.stream_ns)
        {
            self.stop(now_ns, StopCause::StreamWatchdog, finding);
        }
    }

    /// Whether an action is driving the robot.
    pub(crate) fn is_active(&self) -> bool {
        !matches!(self.task, Task::Rest)
    }

    pub fn is_shut_down(&self) -> bool {
        self.signals.inhibit == StopCause::Shutdown && self.is_at_rest()
    }

    pub fn is_at_rest(&self) -> bool {
        !self.is_active() && !self.settling.stopping && !self.settling.arriving
    }

    /// Ends the task and raises the epoch, so that no request in flight can restart motion.
    pub fn stop(&mut self, now_ns: u64, cause: StopCause, finding: Finding) {
        let routine = matches!(
            cause,
            StopCause::Requested | StopCause::AgentWord | StopCause::SessionWatchdog
        );
        if self.is_active() || !routine && self.settling.reported_from_m.is_none() {
            let tip_speed_mps = Vector3::from(self.state.tip_v_mps).norm();
            self.state.last_stop = StopReport {
                began_ns: now_ns,
                cause,
                finding,
                tip_speed_mps,
                ..StopReport::default()
            };
            self.settling.reported_from_m = Some(self.state.tip_p_m.into());
        }
        if let (Some(compliance), Some(limits), Some(limiter)) =
            (&mut self.compliance, &self.model.torque_limits, &self.limiter)
        {
            compliance.hold(
                limits,
                Joints::from(self.state.q) - limiter.command().q,
                &self.state.dq.into(),
            );
        }
        (self.task, self.grip) = (Task::Rest, None);
        self.epoch += 1;
        (self.settling.stopping, self.settling.arriving) = (true, false);
        self.describe();
        self.report(FactKind::Stopping, cause, finding);
    }

    /// Reports what is owed once the robot has come to rest.
    pub(super) fn settle(&mut self) {
        let held = self.limiter.as_ref().is_none_or(|limiter| limiter.is_at_rest());
        let still = held
            && self.state.dq.iter().all(|dq| dq.abs() <= STILL_SPEED + self.sensing.speed_step());
        // A compliant arm can move under a command at rest, so its wait begins with its stop.
        let (held, still) = if self.compliance.is_some() && self.is_active() {
            (false, false)
        } else {
            (held, still)
        };
        let count = |cycles: u32, holds: bool| if holds { cycles.saturating_add(1) } else { 0 };
        let settling = &mut self.settling;
        settling.held_cycles = count(settling.held_cycles, held);
        settling.still_cycles = count(settling.still_cycles, still);
        if let Some(from_m) = settling.reported_from_m {
            let report = &mut self.state.last_stop;
            report.braking_cycles += u32::from(settling.held_cycles <= 1);
            report.tip_travel_m = (Vector3::from(self.state.tip_p_m) - from_m).norm();
        }
        if held && let Task::AwaitPath { asked: asked @ false } = &mut self.task {
            *asked = true;
            self.note(FactKind::NeedsPath);
        }
        let settling = &mut self.settling;
        if settling.still_cycles < STILL_CYCLES && settling.held_cycles < HELD_CYCLES_MAX {
            return;
        }
        settling.reported_from_m = None;
        if std::mem::take(&mut settling.arriving) {
            self.note(FactKind::Arrived);
        }
        if std::mem::take(&mut self.settling.stopping) {
            if self.compliance.is_some() && !self.is_active() && self.limiter.is_some() {
                self.hold_where_measured();
            }
            self.note(FactKind::Rested);
        }
        if self.monitor.is_none() {
            self.yield_if_displaced(1.0);
            self.monitor = Some(Monitor::new());
        }
    }

    /// A breach starts the wait for rest afresh: what was still a moment ago is not any more.
    pub(super) fn unsettle(&mut self) {
        (self.settling.held_cycles, self.settling.still_cycles) = (0, 0);
    }

    /// A new action takes over from a stop that may not have ended.
    pub(super) fn leave_stop(&mut self) {
        (self.settling.arriving, self.settling.reported_from_m) = (false, None);
        self.monitor.get_or_insert_with(Monitor::new);
    }

    /// Stops pulling a robot that rests further from its command than `share` of the tracking
    /// limit. It would lunge when whatever holds it lets go.
    fn yield_if_displaced(&mut self, share: f64) {
        let Some(limiter) = self.limiter.as_ref().filter(|limiter| limiter.is_at_rest()) else {
            return;
        };
        let errors =
            limiter.command().q.iter().zip(self.state.q).map(|(asked, is)| (asked - is).abs());
        let mut joints = self.model.joints.iter().zip(errors);
        if !self.settling.blind
            && joints.any(|(joint, error)| error > share * joint.max_tracking_error)
        {
            self.hold_where_measured();
        }
    }
}
