//! The arm, as a policy sees it.

use crate::action::gripper_move;
use crate::control::ANSWER_TIMEOUT;
use crate::inbox::{Inbox, Part};
use crate::sensor::{self, Opened};
use crate::session::{self, Session};
use crate::{
    Action, ArmInfo, Binding, Chunk, Error, Event, Observation, Phase, Reason, Sensor, SensorInfo,
    Setpoint, State, Stopper, Timing,
};
use awpd_os::clock::now_ns;
use awpd_proto::MAX_INTEGER;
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
    pub(crate) session: Session,
    actions_started: u64,
    is_servo: bool,
    is_impedance: bool,
    /// Each observation is decoded here, as moving one about takes longer than decoding it.
    newest: Observation,
    /// The process that is to stop the arm when this is dropped. A forked child is not.
    owner_pid: Option<u32>,
    stops_told: u64,
    open_sensors: Vec<Weak<Opened>>,
}

impl Robot {
    pub(crate) fn new(session: Session) -> Self {
        Self {
            session,
            actions_started: 0,
            is_servo: false,
            is_impedance: false,
            newest: Observation::blank(),
            owner_pid: Some(std::process::id()),
            stops_told: 0,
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
            _ if self.is_lockstep() => "inline, as the world runs in lockstep".into(),
            (Binding::Shm, _) => "shm, as the daemon is on this machine".into(),
            (binding, reasons) if reasons.is_empty() => format!("{binding}, as it was asked for"),
            (binding, reasons) => {
                format!("{binding}, as nothing faster works ({})", reasons.join("; "))
            }
        }
    }

    /// Its joints are in the order of [`joint_names`](Self::joint_names).
    pub fn arm(&self) -> &ArmInfo {
        &self.session.arm.info
    }

    pub fn sensors(&self) -> Vec<SensorInfo> {
        sensor::infos(&self.session.sensors)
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
        self.open_sensors.push(Arc::downgrade(&sensor.opened));
        Ok(sensor)
    }

    /// Waits for an observation newer than the last one returned. In lockstep, it ticks for one.
    #[inline]
    pub fn observe(&mut self) -> Result<Observation, Error> {
        if self.session.lockstep.as_ref().is_some_and(|it| it.may_tick) {
            return self.poll()?.map_or_else(|| self.tick(1), Ok);
        }
        let began_ns = now_ns();
        let mut checked_ns = began_ns;
        loop {
            if let Some(observation) = self.take_observation(checked_ns, true)? {
                return Ok(*observation);
            }
            self.session.control.check_interrupt()?;
            checked_ns = now_ns();
            if checked_ns - began_ns > self.session.transport.period_ns().saturating_add(SILENCE_NS)
            {
                return Err(Error::Timeout("send an observation"));
            }
        }
    }

    /// As `observe`, but `None` at once if there is no new observation.
    #[inline]
    pub fn poll(&mut self) -> Result<Option<Observation>, Error> {
        self.poll_borrowed().map(Option::<&_>::copied)
    }

    /// As `poll`, with no copy made.
    #[inline]
    pub fn poll_borrowed(&mut self) -> Result<Option<&Observation>, Error> {
        self.session.transport.prepare_take();
        self.take_observation(now_ns(), false)
    }

    #[inline]
    fn take_observation(
        &mut self,
        now_ns: u64,
        waits: bool,
    ) -> Result<Option<&Observation>, Error> {
        let Session { control, transport, arm, .. } = &mut self.session;
        control.keep_alive(now_ns)?;
        if transport.take(waits, &mut self.newest).is_none() {
            return control.shared.check_connected().map(|()| None);
        }
        self.newest.reorder(&arm.order);
        Ok(Some(&self.newest))
    }

    /// Moves all joints together, and returns once they have arrived.
    pub fn move_joints(&mut self, q: &[f64]) -> Result<(), Error> {
        self.start(Action::move_joints(q))?;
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
        let is_stream = matches!(action, Action::Servo(_) | Action::Impedance(_));
        if is_stream && self.is_lockstep() {
            return Err(Error::Invalid("AWP has no streams in lockstep; use follow_chunk".into()));
        }
        // No answer across a network could make the reply window.
        if is_stream && self.binding() != Binding::Shm {
            submission["params"]["sync"] = false.into();
        }
        let basis_ns = match action {
            Action::FollowChunk(Chunk { basis, delay, .. }) => {
                let basis_ns = self.session.transport.session_ns(basis);
                let start_ns = (u128::from(basis_ns) + delay.as_nanos()).min(MAX_INTEGER.into());
                submission["params"]["start_ts_mono_ns"] = (start_ns as u64).into();
                Some(basis_ns)
            }
            _ => None,
        };
        let status = self.submit(Part::Arm, submission, basis_ns)?;
        (self.is_servo, self.is_impedance) = (is_stream, matches!(action, Action::Impedance(_)));
        if status.state.is_terminal() { outcome(status) } else { Ok(()) }
    }

    /// Moves the gripper to an opening from 0 (closed) to 1, and returns once it is there or has
    /// closed on something. A move or chunk of the arm's goes on meanwhile.
    pub fn move_gripper(&mut self, opening: f64) -> Result<(), Error> {
        if self.is_servo && !self.session.control.shared.has_ended() {
            let why = "a stream is running, and waiting would starve it; set the gripper in its setpoints";
            return Err(Error::Invalid(why.into()));
        }
        self.submit(Part::Gripper, gripper_move(&self.session.arm, opening)?, None)?;
        outcome(self.wait_for_status(Part::Gripper, State::is_terminal)?)
    }

    /// Returns the first status that is not a wait. With no `basis_ns`, takes a fresh observation.
    fn submit(
        &mut self,
        part: Part,
        mut submission: Value,
        basis_ns: Option<u64>,
    ) -> Result<Status, Error> {
        let status = self.submit_once(part, &mut submission, basis_ns)?;
        // It was approved after its basis had aged. The approval stands for one more try.
        if status.state == State::Rejected && status.notes.approval_id.is_some() {
            return self.submit_once(part, &mut submission, basis_ns);
        }
        Ok(status)
    }

    fn submit_once(
        &mut self,
        part: Part,
        submission: &mut Value,
        basis_ns: Option<u64>,
    ) -> Result<Status, Error> {
        self.actions_started += 1;
        let action_id = format!("a{}", self.actions_started);
        self.session.control.inbox().watches[part as usize].id = action_id.clone();
        submission["action_id"] = action_id.into();
        let (stops, mut retries) = (self.stopper().count(), 0..RATE_RETRIES);
        self.session.control.stop.is_in_force.store(false, Ordering::SeqCst);
        let answer = loop {
            match basis_ns {
                Some(basis_ns) => submission["basis_ts_mono_ns"] = basis_ns.into(),
                None if self.is_lockstep() => {}
                None => submission["basis_ts_mono_ns"] = self.observe()?.ts_mono_ns.into(),
            }
            if self.stopper().count() != stops {
                let detail = Some("it was stopped before it was sent".into());
                return Err(Error::Ended {
                    state: State::Cancelled,
                    reason: Some(Reason::CancelledByAgent),
                    detail,
                });
            }
            match self.session.control.call("action.submit", submission) {
                Err(Error::Refused { retry_after_ms: Some(wait_ms), .. })
                    if retries.next().is_some() =>
                {
                    self.pause(Duration::from_millis(wait_ms))?
                }
                answer => break answer,
            }
        };
        // A stop from another thread may have overtaken the submission.
        if self.stopper().count() != stops {
            self.stopper().stop();
        }
        answer?;
        if self.is_lockstep() {
            // It starts with the next tick, and no time need pass for an approval.
            let is_decided = |status: &Status| status.state != State::PendingApproval;
            return self
                .session
                .control
                .wait_for(None, |inbox| inbox.status(part).filter(is_decided));
        }
        self.wait_for_status(part, |state| !state.is_waiting())
    }

    /// On the session clock.
    fn pause(&mut self, duration: Duration) -> Result<(), Error> {
        if let Some(lockstep) = &self.session.lockstep {
            return self.advance(lockstep.ticks_in(duration));
        }
        let due = Instant::now() + duration;
        self.session.control.wait_for(None, |_| (Instant::now() >= due).then_some(()))
    }

    /// Waits for the arm's last action to end. An error says why it did not complete.
    pub fn wait(&mut self) -> Result<(), Error> {
        if self.session.control.inbox().status(Part::Arm).is_none() {
            return Ok(());
        }
        outcome(self.wait_for_status(Part::Arm, State::is_terminal)?)
    }

    fn wait_for_status(
        &mut self,
        part: Part,
        wanted: impl Fn(State) -> bool,
    ) -> Result<Status, Error> {
        let found = |inbox: &mut Inbox| inbox.status(part).filter(|status| wanted(status.state));
        while self.session.lockstep.as_ref().is_some_and(|it| it.may_tick)
            && found(&mut self.session.control.inbox()).is_none()
        {
            self.advance(1)?;
            self.session.control.check_interrupt()?;
        }
        self.session.control.wait_for(None, found)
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
        if self.session.control.shared.has_ended() {
            return self.wait();
        }
        if matches!(setpoint, Setpoint::Impedance { .. }) != self.is_impedance {
            let why = "an impedance stream takes targets with stiffness and damping, and a servo stream all other setpoints";
            return Err(Error::Invalid(why.into()));
        }
        let mut packed = setpoint.pack(&self.session.arm, gripper)?;
        packed.basis_cycle = self.newest.cycle();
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
        self.owner_pid = None;
    }

    /// Brakes, and returns once the arm is at rest. No stale basis or rate limit can refuse it.
    pub fn stop(&mut self) -> Result<(), Error> {
        self.stopper().stop();
        self.is_servo = false;
        let asked = Instant::now();
        let status = self.session.control.inbox().status(Part::Arm);
        if let Some(Status { action_id, .. }) = status.filter(|status| !status.state.is_terminal())
        {
            self.session.control.call("action.cancel", &ActionRef { action_id })?;
            self.wait_for_status(Part::Arm, State::is_terminal)?;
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

    /// Replaces the session's task. It changes no action.
    pub fn set_task(&mut self, text: &str) -> Result<(), Error> {
        self.session.control.call("task.update", &json!({"task": session::task(text)})).map(drop)
    }

    /// A token with which one other session can take the arm over, within `valid_for`. This one goes
    /// on as it is until then, and only observes afterwards.
    pub fn transfer(&mut self, valid_for: Duration) -> Result<String, Error> {
        let expires_in_ms = valid_for.as_millis().min(MAX_INTEGER.into()) as u64;
        let offer = self
            .session
            .control
            .call("session.transfer", &json!({"expires_in_ms": expires_in_ms}))?;
        crate::manifest::read(&offer["transfer_token"])
    }

    /// Why the arm was stopped, if since the last call an e-stop, a breach, a fault, a takeover or
    /// this program has done so. A watchdog does not count. Code that restarts motion by itself must ask this first.
    pub fn take_halt(&mut self) -> Option<String> {
        let stops = self.stopper().count();
        let was_asked = std::mem::replace(&mut self.stops_told, stops) != stops;
        let halt = self.session.control.inbox().halt.take();
        halt.or_else(|| was_asked.then(|| "this program stopped it".into()))
    }

    /// The events since the last call; at most the newest 256.
    pub fn take_events(&mut self) -> Vec<Event> {
        self.session.control.inbox().events.drain(..).collect()
    }
}

impl Drop for Robot {
    fn drop(&mut self) {
        if self.owner_pid == Some(std::process::id()) {
            self.stopper().stop();
            // If this fails the daemon is gone, or its watchdogs take over.
            let _ = self.session.control.call("session.close", &json!({}));
        }
    }
}

fn outcome(Status { state, notes, .. }: Status) -> Result<(), Error> {
    match state {
        State::Completed => Ok(()),
        _ => Err(Error::Ended { state, reason: notes.reason, detail: notes.detail }),
    }
}
