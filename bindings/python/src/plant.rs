//! A driver or simulator in Python.

use crate::errors::{ConnectError, invalid};
use crate::records::{Record, record};
use crate::values::{Given, duration, vector};
use awpd_bus::{Bus, Disturbance, PlantState, Reply};
use numpy::PyArray1;
use pyo3::prelude::*;
use std::path::PathBuf;

/// The process behind a `[[robot]]` whose driver is "external". It must run as the daemon's user.
///
/// `joints` are the arm's from root to tip, and then the gripper's. Only the thread that made it
/// may use it.
#[pyclass(unsendable, module = "awpd")]
pub struct Plant {
    end: awpd_bus::Plant,
    joints: usize,
}

#[pymethods]
impl Plant {
    #[new]
    #[pyo3(signature = (id, joints, *, state_dir=None))]
    fn new(id: &str, joints: Vec<String>, state_dir: Option<PathBuf>) -> PyResult<Self> {
        let end = Bus::open(state_dir.as_deref()).and_then(|bus| bus.plant(id, &joints));
        Ok(Self {
            end: end.map_err(|error| ConnectError::new_err(error.to_string()))?,
            joints: joints.len(),
        })
    }

    /// Gives the daemon a state, and waits for its answer, with the GIL held. `fault` is the place
    /// of the robot's reason in the config's `faults`, for as long as it has stopped itself.
    #[pyo3(signature = (q, dq, *, force_n=None, fault=None, timeout_s=0.01))]
    fn exchange<'py>(
        &mut self,
        q: Given<'_, 'py>,
        dq: Given,
        force_n: Option<f64>,
        fault: Option<u32>,
        timeout_s: f64,
    ) -> Record<'py> {
        let py = q.py();
        let state = PlantState {
            q: vector("q", q, self.joints)?,
            dq: vector("dq", dq, self.joints)?,
            force_n,
            fault,
        };
        let reply = self.end.exchange(&state, duration("timeout_s", timeout_s)?);
        let Reply { command, disturbance, is_torque_off } =
            reply.map_err(|error| invalid(error.to_string()))?;
        let array = |values: &Vec<f64>| PyArray1::from_slice(py, values);
        let command = command.map(|it| {
            record(
                py,
                "Command",
                (array(&it.q), array(&it.dq), array(&it.ddq), it.torque_nm.as_ref().map(array)),
            )
        });
        let disturbance = disturbance.map(|disturbance| {
            let fields = match disturbance {
                Disturbance::Push { joint, by, speed } => ("push", joint, by, speed),
                Disturbance::Force { newtons } => ("force", 0, newtons, 0.0),
                Disturbance::Jam { joint } => ("jam", joint, 0.0, 0.0),
                Disturbance::Fault { code } => ("fault", code as usize, 0.0, 0.0),
                Disturbance::Clear => ("clear", 0, 0.0, 0.0),
            };
            record(py, "Disturbance", fields)
        });
        record(py, "Reply", (command.transpose()?, disturbance.transpose()?, is_torque_off))
    }
}
