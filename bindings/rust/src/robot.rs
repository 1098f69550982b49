//! The arm, as a policy sees it.

use crate::control::ANSWER_TIMEOUT;
use crate::sensor::Description;
use crate::session::Session;
use crate::{
    Action, Binding, Error, Event, Observation, Phase, Sensor, Setpoint, State, Stopper, Timing,
};
use awpd_os::clock::now_ns;
use awpd_proto::messages::{ActionRef, Status};
use serde_json::{Value, json};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

/// No observation for this long past its period means that the daemon is frozen, or its robot or link gone.
const SILENCE_NS: u64 = 2_000_000_000;
const RATE_RETRIES: usize = 3;

/// Dropping it stops the arm under control, waits for rest, and frees the arm for the next session.
pub struct Robot {
    session: Session,
    actions_started: u64,
    is_servo: bool,
    observed_cycle: u64,
    stops_on_drop: bool,
    open_sensors: Vec<Weak<Description>>,
}

impl Robot {
    pub(crate) fn new(session: Session) -> Self {
        Self {
            session,
            actions_started: 0,
            is_servo: false,
            observed_cycle: 0,
            stops_on_drop: true,
            open_sensors: Vec::new(),
        }
    }

    pub fn joint_names(&self) -> &[String] {
        &self.session.joint_names
    }

    pub fn binding(&self) -> Binding {
        self.session.transport.choice().0
    }

    /// One sentence on which binding is in use, and why no faster one is.
    pub fn binding_reason(&self) -> String {
        match self.session.transport.choice() {
            (Binding::Shm, _) => "shm, as the daemon is on this machine".into(),
            (binding, reasons) if reasons.is_empty() => format!("{binding}, as it was asked for"),
            (binding, reasons) => {
                format!("{binding}, as nothing faster works ({})", reasons.join("; "))
            }
        }
    }

    pub fn sensor_ids(&self) -> Vec<String> {
        self.session.sensor_ids()
    }

    /// Starts a sensor's frames, by default at its own rate. They end when the [`Sensor`] is dropped.
    pub fn sensor(&mut self, id: &str, rate_hz: Option<f64>) -> Result<Sensor, Error> {
        self.open_sensors.retain(|open| open.strong_count() > 0);
        if self.open_sensors.iter().filter_map(Weak::upgrade).any(|open| open.id == id) {
            return Err(Error::Invalid(format!(
                "sensor {id} is open already; drop it and its frames first"
            )));
        }
        let sensor = Sensor::open(&mut self.session, id, rate_hz)?;
        self.open_sensors.push(Arc::downgrade(&sensor.description));
        Ok(sensor)
    }

    /// Waits for an observation newer than the last one returned.
    #[inline]
    pub fn observe(&mut self) -> Result<Observation, Error> {
        let Session { control, transport, arm, .. } = &mut self.session;
        let began_ns = now_ns();
        let mut checked_ns = began_ns;
        loop {
            control.keep_alive(checked_ns)?;
            if let Some(mut observation) = transport.wait() {
                observation.reorder(&arm.order);
                self.observed_cycle = observation.cycle();
                return Ok(observation);
            }
            control.shared.check_connected()?;
            checked_ns = now_ns();
            if checked_ns - began_ns > transport.period_ns().saturating_add(SILENCE_NS) {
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

    /// Starts an action in place of the running one, and returns once it is executing, which may
    /// take a person's approval. Go on to [`wait`](Self::wait) or [`observe`](Self::observe): a
    /// silent agent's move is stopped.
    pub fn start(&mut self, action: Action) -> Result<(), Error> {
        let mut submission = action.submission(&self.session.arm)?;
        let basis_ns = if let Action::FollowChunk(chunk) = action {
            Some(chunk.basis.ts_mono_ns)
        } else {
            None
        };
        let mut status = self.submit(&mut submission, basis_ns)?;
        // It was approved after its basis had aged. The approval stands for one more try.
        if status.state == State::Rejected && status.notes.approval_id.is_some() {
            status = self.submit(&mut submission, basis_ns)?;
        }
        self.is_servo = matches!(action, Action::Servo(_) | Action::Impedance(_));
        if status.state.is_terminal() { outcome(status) } else { Ok(()) }
    }

    /// Returns the first status that is not a wait. With no `basis_ns`, takes a fresh observation.
    fn submit(&mut self, submission: &mut Value, basis_ns: Option<u64>) -> Result<Status, Error> {
        self.actions_started += 1;
        let action_id = format!("a{}", self.actions_started);
        self.session.control.inbox().watched = action_id.clone();
        self.session.control.stop.is_in_force.store(false, Ordering::SeqCst);
        submission["action_id"] = action_id.into();
        let mut retries = 0..RATE_RETRIES;
        loop {
            submission["basis_ts_mono_ns"] =
                basis_ns.map_or_else(|| self.observe().map(|fresh| fresh.ts_mono_ns), Ok)?.into();
            match self.session.control.call("action.submit", submission) {
                Err(Error::Refused { retry_after_ms: Some(wait_ms), .. })
                    if retries.next().is_some() =>
                {
                    std::thread::sleep(Duration::from_millis(wait_ms));
                }
                answer => {
                    return answer.and_then(|_| self.wait_for_status(|state| !state.is_waiting()));
                }
            }
        }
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
        self.send_with_gripper(setpoint, None)
    }

    /// As `send`, with the gripper's opening: from 0 (closed) to 1.
    #[inline]
    pub fn send_with_gripper(
        &mut self,
        setpoint: Setpoint,
        gripper: Option<f64>,
    ) -> Result<(), Error> {
        if !self.is_servo {
            return Err(Error::Invalid("no stream is running; call servo() first".into()));
        }
        if self.session.control.shared.is_interrupted() {
            return self.wait();
        }
        let mut packed = setpoint.pack(&self.session.arm, gripper)?;
        packed.basis_cycle = self.observed_cycle;
        let now_ns = now_ns();
        self.session.transport.send(&packed, now_ns);
        self.session.control.keep_alive(now_ns)
    }

    /// Feeds the session's watchdog now. Every other call does so as often as is needed.
    pub fn keep_alive(&mut self) -> Result<(), Error> {
        self.session.control.ping()
    }

    /// Cuts the connection as a crash would, to test the watchdogs. The arm stays bound until the
    /// reconnect window ends.
    pub fn disconnect(mut self) {
        self.stops_on_drop = false;
    }

    /// Brakes, and returns once the arm is at rest. No stale basis or rate limit can refuse it.
    pub fn stop(&mut self) -> Result<(), Error> {
        self.stopper().stop();
        self.is_servo = false;
        let asked = Instant::now();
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
            let obeyed =
                observation.cycle().abs_diff(*first_cycle.get_or_insert(observation.cycle())) >= 3;
            if obeyed && matches!(observation.phase(), Phase::Idle | Phase::Offline) {
                return Ok(());
            }
            if obeyed && asked.elapsed() > ANSWER_TIMEOUT {
                return Err(Error::Timeout("bring the arm to rest"));
            }
        }
    }

    pub fn stopper(&self) -> Stopper {
        self.session.transport.stopper()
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
        if !self.stops_on_drop {
            return;
        }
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
