//! The arm, as a policy sees it.

use crate::attachment::{Observation, Stopper};
use crate::control::{ANSWER_TIMEOUT, Event};
use crate::session::Session;
use crate::{Error, Phase, State, Verdict};
use awpd_os::clock::now_ns;
use awpd_proto::messages::{ActionRef, Status};
use awpd_proto::packed::{self, SetpointKind};
use serde_json::{Value, json};
use std::time::Duration;

/// No observation for this long past its period means that the daemon is frozen or its robot gone.
const SILENCE_NS: u64 = 2_000_000_000;
const RATE_RETRIES: usize = 3;

/// When a setpoint takes effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    /// In the cycle after it is sent.
    NextCycle,
    /// In the cycle whose observation it answers, if it is sent within 150 µs. Otherwise in the next.
    SameCycle,
}

/// Joint values run from root to tip. The tip's are in the base frame.
#[derive(Clone, Copy, Debug)]
pub enum Setpoint<'v> {
    Position(&'v [f64]),
    Velocity(&'v [f64]),
    Twist { v_mps: [f64; 3], w_radps: [f64; 3] },
    Pose { p_m: [f64; 3], q_xyzw: [f64; 4] },
}

#[derive(Clone, Copy, Debug)]
pub enum Action<'v> {
    MoveJoints(&'v [f64]),
    MoveToPose { p_m: [f64; 3], q_xyzw: [f64; 4], max_velocity_mps: Option<f64> },
    Servo(Timing),
}

/// Dropping it stops the arm under control, waits for rest, and frees the arm for the next session.
pub struct Robot {
    session: Session,
    actions_started: u64,
    is_servo: bool,
    observed_cycle: u64,
}

impl Robot {
    pub(crate) fn new(session: Session) -> Self {
        Self { session, actions_started: 0, is_servo: false, observed_cycle: 0 }
    }

    pub fn joint_names(&self) -> &[String] {
        &self.session.arm.joints
    }

    /// Waits for an observation newer than the last one returned.
    #[inline]
    pub fn observe(&mut self) -> Result<Observation, Error> {
        let Session { control, attachment, .. } = &mut self.session;
        let began_ns = now_ns();
        let mut checked_ns = began_ns;
        loop {
            control.keep_alive(checked_ns)?;
            if let Some(observation) = attachment.wait() {
                self.observed_cycle = observation.cycle();
                return Ok(observation);
            }
            control.check_connected()?;
            checked_ns = now_ns();
            if checked_ns - began_ns > attachment.period_ns().saturating_add(SILENCE_NS) {
                return Err(Error::Timeout("send an observation"));
            }
        }
    }

    /// Moves all joints together, and returns once they have arrived.
    pub fn move_joints(&mut self, q: &[f64]) -> Result<(), Error> {
        self.start(Action::MoveJoints(q))?;
        self.wait()
    }

    /// Moves the tip in a straight line, and returns once it has arrived.
    pub fn move_to_pose(&mut self, p_m: [f64; 3], q_xyzw: [f64; 4]) -> Result<(), Error> {
        self.start(Action::MoveToPose { p_m, q_xyzw, max_velocity_mps: None })?;
        self.wait()
    }

    /// Starts a stream. From now on, [`send`](Self::send) at least once per stream watchdog.
    pub fn servo(&mut self, timing: Timing) -> Result<(), Error> {
        self.start(Action::Servo(timing))
    }

    /// Starts an action in place of the running one, and returns once it is executing. Go on to
    /// [`wait`](Self::wait) or [`observe`](Self::observe): a silent agent's move is stopped.
    pub fn start(&mut self, action: Action) -> Result<(), Error> {
        let (kind, params) = self.describe(action)?;
        self.actions_started += 1;
        let action_id = format!("a{}", self.actions_started);
        self.session.control.expect(&action_id);
        let kind = format!("{}{kind}", self.session.arm.prefix);
        let mut submission = json!({"action_id": action_id, "type": kind, "params": params});
        for retries_left in (0..=RATE_RETRIES).rev() {
            submission["basis_ts_mono_ns"] = self.observe()?.ts_mono_ns.into();
            match self.session.control.call("action.submit", &submission) {
                Err(Error::Refused { retry_after_ms: Some(wait_ms), .. }) if retries_left > 0 => {
                    std::thread::sleep(Duration::from_millis(wait_ms));
                }
                outcome => {
                    outcome?;
                    break;
                }
            }
        }
        self.is_servo = matches!(action, Action::Servo(_));
        let status = self.wait_for_status(|state| !state.is_waiting())?;
        if status.state.is_terminal() { outcome(status) } else { Ok(()) }
    }

    fn describe(&self, action: Action) -> Result<(&'static str, Value), Error> {
        let arm = &self.session.arm;
        Ok(match action {
            Action::Servo(timing) => ("servo", json!({"sync": timing == Timing::SameCycle})),
            Action::MoveJoints(q) => {
                self.checked(Setpoint::Position(q))?;
                let of = |sliding: bool| -> Vec<_> {
                    let joints = arm.joints.iter().zip(q);
                    joints
                        .filter(|(name, _)| arm.sliding_joints.contains(name) == sliding)
                        .map(|(_, q)| q)
                        .collect()
                };
                ("move_joints", json!({"q_rad": of(false), "q_m": of(true)}))
            }
            Action::MoveToPose { p_m, q_xyzw, max_velocity_mps } => {
                self.checked(Setpoint::Pose { p_m, q_xyzw })?;
                let mut params = json!({"pose": {"frame": format!("{}base", arm.prefix), "p_m": p_m, "q": q_xyzw}});
                match max_velocity_mps {
                    // JSON would carry it as null, which would mean full speed.
                    Some(speed) if !speed.is_finite() => {
                        return Err(Error::Invalid(format!("max_velocity_mps is {speed}")));
                    }
                    Some(speed) => params["max_velocity_mps"] = speed.into(),
                    None => {}
                }
                ("move_to_pose", params)
            }
        })
    }

    /// Waits for the last action to end. An error says why it did not complete.
    pub fn wait(&mut self) -> Result<(), Error> {
        if self.session.control.inbox().status.is_none() {
            return Ok(());
        }
        outcome(self.wait_for_status(State::is_terminal)?)
    }

    fn wait_for_status(&mut self, wanted: impl Fn(State) -> bool) -> Result<Status, Error> {
        self.session
            .control
            .wait_for(None, |inbox| inbox.status.clone().filter(|status| wanted(status.state)))
    }

    /// Hands the daemon a setpoint, without waiting. [`Observation::verdict`] tells what became of
    /// it. Once the stream has ended, the error says why.
    #[inline]
    pub fn send(&mut self, setpoint: Setpoint) -> Result<(), Error> {
        if !self.is_servo {
            return Err(Error::Invalid("no stream is running; call servo() first".into()));
        }
        if self.session.control.is_interrupted() {
            return self.wait();
        }
        let mut packed = self.checked(setpoint)?;
        packed.basis_cycle = self.observed_cycle;
        let now_ns = now_ns();
        self.session.attachment.send(&packed, now_ns);
        self.session.control.keep_alive(now_ns)
    }

    #[inline]
    fn checked(&self, setpoint: Setpoint) -> Result<packed::Setpoint, Error> {
        let new = |kind, values: &[f64]| {
            packed::Setpoint::new(kind, values, self.session.arm.joints.len())
        };
        let checked = match setpoint {
            Setpoint::Position(q) => new(SetpointKind::Position, q),
            Setpoint::Velocity(dq) => new(SetpointKind::Velocity, dq),
            Setpoint::Twist { v_mps, w_radps } => {
                new(SetpointKind::Twist, [v_mps, w_radps].as_flattened())
            }
            Setpoint::Pose { p_m: [x, y, z], q_xyzw: [i, j, k, w] } => {
                new(SetpointKind::Pose, &[x, y, z, i, j, k, w])
            }
        };
        checked.map_err(|(verdict, finding)| {
            Error::Invalid(match verdict {
                Verdict::WrongLength => {
                    format!("{} values for {} joints", finding.seen, finding.limit)
                }
                _ => format!(
                    "value {} is {:?}; give finite numbers within ±{:e}",
                    finding.index, finding.seen, finding.limit
                ),
            })
        })
    }

    /// Brakes, and returns once the arm is at rest. No stale basis or rate limit can refuse it.
    pub fn stop(&mut self) -> Result<(), Error> {
        self.stopper().stop();
        self.is_servo = false;
        let asked_ns = self.session.attachment.session_ns(now_ns());
        let status = self.session.control.inbox().status.clone();
        if let Some(Status { action_id, .. }) = status.filter(|status| !status.state.is_terminal())
        {
            self.session.control.call("action.cancel", &ActionRef { action_id })?;
            self.wait_for_status(State::is_terminal)?;
        }
        // An observation shows the cycle before it, so only a later one shows the stop word obeyed.
        let mut first_cycle = None;
        loop {
            let observation = self.observe()?;
            let now_ns = self.session.attachment.session_ns(now_ns());
            let obeyed =
                observation.cycle().abs_diff(*first_cycle.get_or_insert(observation.cycle())) >= 3;
            if obeyed && matches!(observation.phase(), Phase::Idle | Phase::Offline) {
                return Ok(());
            }
            if obeyed && Duration::from_nanos(now_ns - asked_ns) > ANSWER_TIMEOUT {
                return Err(Error::Timeout("bring the arm to rest"));
            }
        }
    }

    pub fn stopper(&self) -> Stopper {
        self.session.attachment.stopper()
    }

    /// Engages the daemon's e-stop, which only an operator can release.
    pub fn engage_estop(&mut self) -> Result<(), Error> {
        self.session.control.call("x-awpd.estop", &json!({})).map(drop)
    }

    /// The events since the last call; at most the newest 256.
    pub fn take_events(&mut self) -> Vec<Event> {
        self.session.control.inbox().events.drain(..).collect()
    }
}

impl Drop for Robot {
    fn drop(&mut self) {
        self.stopper().stop();
        // If this fails the daemon is gone, or its watchdogs take over.
        let _ = self.session.control.call("session.close", &json!({}));
    }
}

fn outcome(Status { state, notes, .. }: Status) -> Result<(), Error> {
    match state {
        State::Completed => Ok(()),
        _ => Err(Error::Ended { state, reason: notes.reason, detail: notes.detail }),
    }
}
