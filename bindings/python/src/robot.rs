//! The arm, as a policy sees it.

use crate::errors::invalid;
use crate::observation::Observation;
use crate::records::{self, Record};
use crate::sensor::Sensor;
use crate::servo::Servo;
use crate::values::{self, Given};
use crate::waiting::Shared;
use awpd_client::{Action, Chunk, Stopper, Timing};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

/// One arm of a daemon, from `connect`. Leaving its `with` block stops the arm and frees it.
///
/// Threads take turns with it, except that `stop` acts at once.
#[pyclass(frozen, module = "awpd")]
pub struct Robot {
    pub client: Shared<awpd_client::Robot>,
    stopper: Stopper,
    /// The order of all joint values.
    #[pyo3(get)]
    pub joint_names: Vec<String>,
    /// The arm's id and limits.
    #[pyo3(get)]
    arm: Py<PyAny>,
    /// The sensors that `sensor` can open.
    #[pyo3(get)]
    sensors: Py<PyTuple>,
    open_sensors: Py<PyDict>,
}

impl Robot {
    pub fn new(py: Python, client: awpd_client::Robot) -> PyResult<Self> {
        Ok(Self {
            stopper: client.stopper(),
            joint_names: client.joint_names().into(),
            arm: records::arm(py, client.arm())?.unbind(),
            sensors: records::tuple(
                py,
                client.sensors().iter().map(|each| records::sensor(py, each)),
            )?
            .unbind(),
            open_sensors: PyDict::new(py).unbind(),
            client: Shared::new(client),
        })
    }

    fn run(&self, py: Python, action: Action, waits: bool) -> PyResult<()> {
        self.client.wait(py, |robot| {
            robot.start(action)?;
            if waits { robot.wait() } else { Ok(()) }
        })
    }

    fn stream(
        this: Bound<Self>,
        action: fn(Timing) -> Action<'static>,
        sync: bool,
    ) -> PyResult<Servo> {
        let timing = if sync { Timing::SameCycle } else { Timing::NextCycle };
        this.get().run(this.py(), action(timing), false).map(|()| Servo { robot: this.unbind() })
    }
}

#[pymethods]
impl Robot {
    /// How frames travel.
    #[getter]
    fn binding(&self, py: Python) -> PyResult<String> {
        self.client.now(py, |robot| Ok(robot.binding().to_string()))
    }

    /// One sentence on why no faster binding is in use.
    #[getter]
    fn binding_reason(&self, py: Python) -> PyResult<String> {
        self.client.now(py, |robot| Ok(robot.binding_reason()))
    }

    /// Waits for an observation newer than the last one returned. In lockstep, it ticks for one.
    fn observe(&self, py: Python) -> PyResult<Py<Observation>> {
        // Giving the GIL away can cost a busy program milliseconds, so it is kept if there is no wait.
        match self.poll(py)? {
            Some(waiting) => Ok(waiting),
            None => {
                Py::new(py, Observation::from(self.client.wait(py, awpd_client::Robot::observe)?))
            }
        }
    }

    /// As `observe`, but None at once if there is no new observation.
    #[inline]
    fn poll(&self, py: Python) -> PyResult<Option<Py<Observation>>> {
        // Made on the spot, so that only a pointer is passed back.
        let made = |seen: &awpd_client::Observation| {
            Python::attach(|py| Py::new(py, Observation::from(*seen)))
        };
        self.client.now(py, |robot| Ok(robot.poll_borrowed()?.map(made)))?.transpose()
    }

    /// Moves all joints together, and returns once they have arrived. The two speeds bound the tip
    /// and every joint. With `wait=False`, go on to `observe` or `wait`: a silent program's move stops.
    #[pyo3(signature = (q, *, max_velocity_mps=None, max_velocity_radps=None, wait=true))]
    fn move_joints(
        &self,
        py: Python,
        q: Given,
        max_velocity_mps: Option<f64>,
        max_velocity_radps: Option<f64>,
        wait: bool,
    ) -> PyResult<()> {
        let q = &values::per_joint("q", q, &self.joint_names)?;
        self.run(py, Action::MoveJoints { q, max_velocity_mps, max_velocity_radps }, wait)
    }

    /// Moves the tip in a straight line, as `move_joints` does. With no `q_xyzw` it does not turn.
    #[pyo3(signature = (p_m, q_xyzw=None, *, max_velocity_mps=None, wait=true))]
    fn move_to_pose(
        &self,
        py: Python,
        p_m: Given,
        q_xyzw: Option<Given>,
        max_velocity_mps: Option<f64>,
        wait: bool,
    ) -> PyResult<()> {
        let q_xyzw = match q_xyzw {
            Some(given) => values::fixed("q_xyzw", given)?,
            None => self.observe(py)?.get().seen.tip_q_xyzw(),
        };
        self.run(
            py,
            Action::MoveToPose { p_m: values::fixed("p_m", p_m)?, q_xyzw, max_velocity_mps },
            wait,
        )
    }

    /// Moves to the park pose. By default that waits for a person's approval.
    #[pyo3(signature = (*, wait=true))]
    fn park(&self, py: Python, wait: bool) -> PyResult<()> {
        self.run(py, Action::Park, wait)
    }

    /// Moves the gripper to an opening from 0 (closed) to 1. It returns once the gripper is there,
    /// or has closed on something.
    fn move_gripper(&self, py: Python, opening: Given) -> PyResult<()> {
        let opening = values::number("opening", opening)?;
        self.client.wait(py, |robot| robot.move_gripper(opening))
    }

    /// Starts on timed positions in place of the last ones, and returns at once.
    ///
    /// `q` has a row for each point, and `gripper` an opening. The first point is for the moment of
    /// `basis`, the observation that they were planned from, so points already past are skipped.
    /// `delay_s` puts them all off. `blend` eases over from the motion under way.
    #[pyo3(signature = (q, dt_s, basis, *, gripper=None, blend=true, delay_s=0.0))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn follow_chunk(
        &self,
        py: Python,
        q: Given,
        dt_s: f64,
        basis: &Observation,
        gripper: Option<Given>,
        blend: bool,
        delay_s: f64,
    ) -> PyResult<()> {
        let (q, count) = values::points(q, self.joint_names.len())?;
        let gripper = gripper.map(|given| values::vector("gripper", given, count)).transpose()?;
        let (dt, delay) = (values::duration("dt_s", dt_s)?, values::duration("delay_s", delay_s)?);
        let chunk =
            Chunk { basis: &basis.seen, q: &q, dt, delay, gripper: gripper.as_deref(), blend };
        self.run(py, Action::FollowChunk(chunk), false)
    }

    /// Waits for the last move or chunk to end, and raises unless it completed.
    fn wait(&self, py: Python) -> PyResult<()> {
        self.client.wait(py, awpd_client::Robot::wait)
    }

    /// Starts a stream of setpoints. With `sync`, on shared memory, one that is sent within 150 µs
    /// acts in the cycle of the observation that it answers.
    #[pyo3(signature = (*, sync=true))]
    fn servo(this: Bound<Self>, sync: bool) -> PyResult<Servo> {
        Self::stream(this, Action::Servo, sync)
    }

    /// As `servo`, for targets with a stiffness and a damping.
    #[pyo3(signature = (*, sync=true))]
    fn impedance(this: Bound<Self>, sync: bool) -> PyResult<Servo> {
        Self::stream(this, Action::Impedance, sync)
    }

    /// Opens a camera or other sensor, by default at its own rate. Later calls give the same object.
    #[pyo3(signature = (id, *, rate_hz=None))]
    fn sensor<'py>(&self, py: Python<'py>, id: &str, rate_hz: Option<f64>) -> Record<'py> {
        let open = self.open_sensors.bind(py);
        match open.get_item(id)? {
            Some(sensor)
                if rate_hz.is_none() || sensor.cast::<Sensor>()?.get().rate_hz == rate_hz =>
            {
                Ok(sensor)
            }
            Some(_) => Err(invalid(format!(
                "sensor {id:?} is open at another rate; give rate_hz the first time"
            ))),
            None => {
                let opened = self.client.wait(py, |robot| robot.sensor(id, rate_hz))?;
                let sensor = Bound::new(py, Sensor::new(opened, rate_hz))?.into_any();
                open.set_item(id, &sensor).map(|()| sensor)
            }
        }
    }

    /// Replaces the session's task. It changes no action.
    fn set_task(&self, py: Python, text: &str) -> PyResult<()> {
        self.client.wait(py, |robot| robot.set_task(text))
    }

    /// A token with which one other session can take the arm over. This one goes on as it is until
    /// then, and only observes afterwards.
    #[pyo3(signature = (*, valid_for_s=30.0))]
    fn transfer(&self, py: Python, valid_for_s: f64) -> PyResult<String> {
        let valid_for = values::duration("valid_for_s", valid_for_s)?;
        self.client.wait(py, |robot| robot.transfer(valid_for))
    }

    /// The simulated time that a tick takes. None unless the world runs in lockstep.
    #[getter]
    fn tick_s(&self, py: Python) -> PyResult<Option<f64>> {
        self.client.now(py, |robot| Ok(robot.tick_period().map(|period| period.as_secs_f64())))
    }

    /// In lockstep: advances the world, by default by one tick, and returns the last observation.
    #[pyo3(signature = (count=None))]
    fn tick(&self, py: Python, count: Option<Given>) -> PyResult<Observation> {
        let count = count.map_or(Ok(1), |count| values::whole("count", count))?;
        self.client.wait(py, |robot| robot.tick(count)).map(Into::into)
    }

    /// In lockstep: puts every robot at rest in an initial state, by default "home".
    #[pyo3(signature = (initial_state=None, *, seed=None))]
    fn reset(
        &self,
        py: Python,
        initial_state: Option<&str>,
        seed: Option<Given>,
    ) -> PyResult<Observation> {
        let seed = seed.map(|seed| values::whole("seed", seed)).transpose()?;
        self.client.wait(py, |robot| robot.reset(initial_state, seed)).map(Into::into)
    }

    /// In lockstep: a token for the world as it is now.
    fn snapshot(&self, py: Python) -> PyResult<String> {
        self.client.wait(py, awpd_client::Robot::snapshot)
    }

    /// In lockstep: goes back to a snapshot. An arm that was moving then brakes.
    fn restore(&self, py: Python, snapshot: &str) -> PyResult<Observation> {
        self.client.wait(py, |robot| robot.restore(snapshot)).map(Into::into)
    }

    /// The events since the last call; at most the newest 256.
    fn take_events<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let events = self.client.now(py, |robot| Ok(robot.take_events()))?;
        events.iter().map(|event| records::event(py, event)).collect()
    }

    /// Why the arm was stopped, if since the last call an e-stop, a breach, a fault, a takeover or
    /// this program has done so. A watchdog does not count. Code that restarts motion by itself must ask this first.
    fn take_halt(&self, py: Python) -> PyResult<Option<String>> {
        self.client.now(py, |robot| Ok(robot.take_halt()))
    }

    /// Feeds the session's watchdog. Every other call does so too.
    fn keep_alive(&self, py: Python) -> PyResult<()> {
        self.client.now(py, awpd_client::Robot::keep_alive)
    }

    /// Brakes, and returns once the arm is at rest. Nothing can refuse it. Any thread or signal
    /// handler may call it.
    pub fn stop(&self, py: Python) -> PyResult<()> {
        self.stopper.stop();
        if self.client.is_reentered() {
            return Ok(());
        }
        self.client.wait(py, awpd_client::Robot::stop)
    }

    /// Engages the daemon's e-stop, which only an operator can release.
    fn engage_estop(&self, py: Python) -> PyResult<()> {
        self.stopper.stop();
        self.client.wait(py, awpd_client::Robot::engage_estop)
    }

    /// Stops the arm, waits for rest, and frees it for the next session.
    fn close(&self, py: Python) -> PyResult<()> {
        self.stopper.stop();
        self.client.close(py)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python, _exception: &Bound<PyTuple>) -> PyResult<()> {
        self.close(py)
    }
}
