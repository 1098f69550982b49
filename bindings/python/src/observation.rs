//! What a policy sees of the arm.

use awpd_client::Setpoint;
use numpy::PyArray1;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyDict};
use std::fmt::Debug;
use std::sync::OnceLock;

type Array<'py> = Bound<'py, PyArray1<f64>>;

/// The arm at one instant. Joint values are in radians or metres, and the tip's are in the base
/// frame. Its arrays are yours: nothing else writes to them.
#[pyclass(frozen, freelist = 4, module = "awpd")]
pub struct Observation {
    pub seen: awpd_client::Observation,
    /// Made on first use. They are kept, so that `obs.q[0] = x` is not lost.
    arrays: [OnceLock<Py<PyArray1<f64>>>; 3],
}

impl From<awpd_client::Observation> for Observation {
    #[inline]
    fn from(seen: awpd_client::Observation) -> Self {
        Self { seen, arrays: Default::default() }
    }
}

impl Observation {
    #[inline]
    fn kept<'py>(&self, py: Python<'py>, place: usize, values: &[f64]) -> Array<'py> {
        // The array is made outside the cell's lock, which must not be held across a call to Python.
        let cell = &self.arrays[place];
        let kept = cell.get().unwrap_or_else(|| {
            let made = PyArray1::from_slice(py, values).unbind();
            cell.get_or_init(|| made)
        });
        kept.bind(py).clone()
    }
}

fn snake_case(variant: impl Debug) -> String {
    let name = format!("{variant:?}");
    let words = name.char_indices().flat_map(|(index, letter)| {
        (index > 0 && letter.is_uppercase()).then_some('_').into_iter().chain(letter.to_lowercase())
    });
    words.collect()
}

#[pymethods]
impl Observation {
    /// The measured positions.
    #[getter]
    fn q<'py>(&self, py: Python<'py>) -> Array<'py> {
        self.kept(py, 0, self.seen.q())
    }

    /// The measured velocities.
    #[getter]
    fn dq<'py>(&self, py: Python<'py>) -> Array<'py> {
        self.kept(py, 1, self.seen.dq())
    }

    /// What the limiter last sent to the drives.
    #[getter]
    fn commanded_q<'py>(&self, py: Python<'py>) -> Array<'py> {
        self.kept(py, 2, self.seen.commanded_q())
    }

    /// The positions that the running action asks for, before any limit: the newest setpoint, even a
    /// refused one; a chunk's point for this moment; or a move's goal. Otherwise None.
    #[getter]
    fn asked_q<'py>(&self, py: Python<'py>) -> Option<Array<'py>> {
        self.seen.asked_q().map(|q| PyArray1::from_slice(py, q))
    }

    /// Whatever is asked for, as the keywords of `Servo.send`. It is empty while no action runs.
    #[getter]
    fn asked<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let asked = self.seen.asked();
        let named: &[(&str, &[f64])] = match &asked {
            Some(Setpoint::Position(q)) => &[("q", q)],
            Some(Setpoint::Velocity(dq)) => &[("dq", dq)],
            Some(Setpoint::Twist { v_mps, w_radps }) => &[("v_mps", v_mps), ("w_radps", w_radps)],
            Some(Setpoint::Pose { p_m, q_xyzw }) => &[("p_m", p_m), ("q_xyzw", q_xyzw)],
            _ => &[],
        };
        let keywords = named
            .iter()
            .map(|(name, values)| (name, PyArray1::from_slice(py, values)))
            .into_py_dict(py)?;
        self.seen
            .asked_gripper()
            .map(|opening| keywords.set_item("gripper", opening))
            .transpose()?;
        Ok(keywords)
    }

    #[getter]
    fn tip_p_m<'py>(&self, py: Python<'py>) -> Array<'py> {
        PyArray1::from_slice(py, &self.seen.tip_p_m())
    }

    #[getter]
    fn tip_q_xyzw<'py>(&self, py: Python<'py>) -> Array<'py> {
        PyArray1::from_slice(py, &self.seen.tip_q_xyzw())
    }

    #[getter]
    fn tip_v_mps<'py>(&self, py: Python<'py>) -> Array<'py> {
        PyArray1::from_slice(py, &self.seen.tip_v_mps())
    }

    /// From 0 (closed) to 1, if the session may see the gripper.
    #[getter]
    fn gripper(&self) -> Option<f64> {
        self.seen.gripper()
    }

    /// The external force at the tip, if the robot measures it.
    #[getter]
    fn force_n(&self) -> Option<f64> {
        self.seen.force_n()
    }

    /// Control cycles since the daemon's start or the last reset.
    #[getter]
    fn cycle(&self) -> u64 {
        self.seen.cycle()
    }

    /// None unless the world runs in lockstep.
    #[getter]
    fn tick(&self) -> Option<u64> {
        self.seen.tick
    }

    /// When the arm was sampled, on the session's clock.
    #[getter]
    fn ts_mono_ns(&self) -> u64 {
        self.seen.ts_mono_ns
    }

    /// How old the sample was when it was returned.
    #[getter]
    fn age_s(&self) -> f64 {
        self.seen.age.as_secs_f64()
    }

    #[getter]
    fn phase(&self) -> String {
        snake_case(self.seen.phase())
    }

    /// What became of the last setpoint: "none", "applied", "limited", or why it was refused.
    #[getter]
    fn verdict(&self) -> String {
        snake_case(self.seen.verdict())
    }

    #[getter]
    fn is_estop_engaged(&self) -> bool {
        self.seen.is_estop_engaged()
    }

    fn __repr__(&self) -> String {
        format!(
            "<awpd.Observation cycle={} phase={} q={:.4?}>",
            self.cycle(),
            self.phase(),
            self.seen.q()
        )
    }
}
