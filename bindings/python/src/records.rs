//! The client's plain data as the classes of `awpd/_records.py`.

use awpd_client::{ArmInfo, Description, Dtype, Event, ImageFormat, JointInfo, Layout, SensorInfo};
use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

pub type Record<'py> = PyResult<Bound<'py, PyAny>>;

pub fn record<'py>(py: Python<'py>, class: &str, fields: impl PyCallArgs<'py>) -> Record<'py> {
    py.import("awpd._records")?.call_method1(class, fields)
}

pub fn json<'py>(py: Python<'py>, value: &impl ToString) -> Record<'py> {
    py.import("json")?.call_method1("loads", (value.to_string(),))
}

pub fn tuple<'py>(
    py: Python<'py>,
    records: impl Iterator<Item = Record<'py>>,
) -> PyResult<Bound<'py, PyTuple>> {
    PyTuple::new(py, records.collect::<PyResult<Vec<_>>>()?)
}

pub fn description<'py>(
    py: Python<'py>,
    Description { arms, sensors }: &Description,
) -> Record<'py> {
    let arms = tuple(py, arms.iter().map(|each| arm(py, each)))?;
    record(py, "Description", (arms, tuple(py, sensors.iter().map(|each| sensor(py, each)))?))
}

pub fn arm<'py>(py: Python<'py>, arm: &ArmInfo) -> Record<'py> {
    let joints = arm.joints.iter().map(|JointInfo { name, is_sliding, min, max, max_velocity }| {
        let range = (min.unwrap_or(f64::NEG_INFINITY), max.unwrap_or(f64::INFINITY));
        record(py, "JointInfo", (name, is_sliding, range.0, range.1, max_velocity))
    });
    record(
        py,
        "ArmInfo",
        (
            &arm.id,
            tuple(py, joints)?,
            arm.has_gripper,
            arm.max_action_rate_hz,
            arm.stream_watchdog.as_secs_f64(),
        ),
    )
}

pub fn sensor<'py>(
    py: Python<'py>,
    SensorInfo { id, rate_hz, layout }: &SensorInfo,
) -> Record<'py> {
    let format = match layout {
        Layout::Image { format, .. } => format!("{format:?}").to_lowercase(),
        Layout::PointCloud { .. } => "xyz32".into(),
        Layout::Tensor { dtype, .. } => format!("{dtype:?}").to_lowercase(),
    };
    let (dtype, shape) = array_form(layout);
    let dtype = format!("{dtype:?}").to_lowercase();
    record(py, "SensorInfo", (id, format, rate_hz, PyTuple::new(py, shape)?, dtype))
}

/// A frame's array, at its largest.
pub fn array_form(layout: &Layout) -> (Dtype, Vec<usize>) {
    match *layout {
        Layout::Image { format, width, height } => match format {
            ImageFormat::Mono16 => (Dtype::Uint16, vec![height.into(), width.into()]),
            ImageFormat::Depth32f => (Dtype::Float32, vec![height.into(), width.into()]),
            _ => (Dtype::Uint8, vec![height.into(), width.into(), 3]),
        },
        Layout::PointCloud { max_points } => (Dtype::Float32, vec![max_points as usize, 3]),
        Layout::Tensor { dtype, ref shape } => {
            (dtype, shape.iter().map(|size| *size as usize).collect())
        }
    }
}

pub fn event<'py>(py: Python<'py>, Event { name, ts_mono_ns, detail }: &Event) -> Record<'py> {
    record(py, "Event", (name, ts_mono_ns, json(py, detail)?))
}
