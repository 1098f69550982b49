//! A stream of setpoints.

use crate::errors::invalid;
use crate::robot::Robot;
use crate::values::{Given, fixed, gains, number, per_joint};
use awpd_client::Setpoint;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

/// A running stream. Send at least once per stream watchdog, 200 ms by default. Leaving its `with`
/// block brakes the arm and waits for rest.
#[pyclass(frozen, module = "awpd")]
pub struct Servo {
    pub robot: Py<Robot>,
}

#[pymethods]
impl Servo {
    /// Hands the daemon a setpoint, without waiting. Once the stream has ended, it raises.
    ///
    /// Give joint positions `q`; or velocities `dq`; or the tip's `v_mps`, with optional `w_radps`;
    /// or its `p_m` and `q_xyzw`. An impedance stream takes `q`, `stiffness_nmprad`,
    /// `damping_nmsprad` and optional `torque_nm`. Any may add `gripper`, from 0 (closed) to 1.
    #[pyo3(signature = (
        q=None, *, dq=None, gripper=None, v_mps=None, w_radps=None, p_m=None, q_xyzw=None,
        stiffness_nmprad=None, damping_nmsprad=None, torque_nm=None,
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn send(
        &self,
        py: Python,
        q: Option<Given>,
        dq: Option<Given>,
        gripper: Option<Given>,
        v_mps: Option<Given>,
        w_radps: Option<Given>,
        p_m: Option<Given>,
        q_xyzw: Option<Given>,
        stiffness_nmprad: Option<Given>,
        damping_nmsprad: Option<Given>,
        torque_nm: Option<Given>,
    ) -> PyResult<()> {
        let Robot { client, joint_names: joints, .. } = self.robot.get();
        let gripper = gripper.map(|given| number("gripper", given)).transpose()?;
        let send =
            |setpoint: Setpoint| client.now(py, |robot| robot.send_with_gripper(setpoint, gripper));
        match (q, dq, [v_mps, w_radps, p_m, q_xyzw], [stiffness_nmprad, damping_nmsprad, torque_nm])
        {
            (Some(q), None, [None, None, None, None], [None, None, None]) => {
                send(Setpoint::Position(&per_joint("q", q, joints)?))
            }
            (None, Some(dq), [None, None, None, None], [None, None, None]) => {
                send(Setpoint::Velocity(&per_joint("dq", dq, joints)?))
            }
            (None, None, [Some(v_mps), w_radps, None, None], [None, None, None]) => {
                send(Setpoint::Twist {
                    v_mps: fixed("v_mps", v_mps)?,
                    w_radps: w_radps.map_or(Ok([0.0; 3]), |given| fixed("w_radps", given))?,
                })
            }
            (None, None, [None, None, Some(p_m), Some(q_xyzw)], [None, None, None]) => {
                send(Setpoint::Pose { p_m: fixed("p_m", p_m)?, q_xyzw: fixed("q_xyzw", q_xyzw)? })
            }
            (Some(q), None, [None, None, None, None], [Some(stiffness), Some(damping), torque]) => {
                let no_torque = || Ok(joints.iter().map(|_| 0.0).collect());
                send(Setpoint::Impedance {
                    q_rad: &per_joint("q", q, joints)?,
                    stiffness_nmprad: &gains("stiffness_nmprad", stiffness, joints)?,
                    damping_nmsprad: &gains("damping_nmsprad", damping, joints)?,
                    torque_nm: &torque
                        .map_or_else(no_torque, |given| per_joint("torque_nm", given, joints))?,
                })
            }
            _ => Err(invalid(
                "give one of: q; dq; v_mps, with optional w_radps; p_m and q_xyzw; \
                 q, stiffness_nmprad and damping_nmsprad, with optional torque_nm",
            )),
        }
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*exception))]
    fn __exit__(&self, py: Python, exception: &Bound<PyTuple>) -> PyResult<()> {
        let is_failing = exception.iter().any(|part| !part.is_none());
        match self.robot.get().stop(py) {
            // A daemon that cannot be reached has stopped the arm itself, and the first error says more.
            Err(error) if is_failing && error.is_instance_of::<PyException>(py) => Ok(()),
            outcome => outcome,
        }
    }
}
