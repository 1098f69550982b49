//! The Python API: a thin layer on the Rust client. Doc comments here are its docstrings, and
//! `awpd/_native.pyi` has its types.

mod approver;
mod connect;
mod errors;
mod observation;
mod plant;
mod records;
mod robot;
mod sensor;
mod servo;
mod values;
mod waiting;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use super::{
        approver::{ApprovalRequest, Approver},
        connect::{connect, describe},
        observation::Observation,
        plant::Plant,
        robot::Robot,
        sensor::Sensor,
        servo::Servo,
    };
}
