//! A sensor's frames, as numpy arrays.

use crate::records::{Record, array_form, record};
use crate::waiting::Shared;
use awpd_client::{Dtype, Error, Frame, Layout};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

/// A camera or other sensor, from `Robot.sensor`. Another thread may read it while the arm moves.
#[pyclass(frozen, module = "awpd")]
pub struct Sensor {
    client: Shared<awpd_client::Sensor>,
    pub rate_hz: Option<f64>,
}

/// What a frame's array points into. numpy keeps it for as long as the array or any view of it.
#[pyclass(frozen, module = "awpd._native")]
struct FrameMemory {
    frame: Frame,
    /// The pixels of a JPEG.
    decoded: Option<Vec<u8>>,
    dtype: Dtype,
    /// It covers exactly the bytes.
    shape: Vec<usize>,
}

impl FrameMemory {
    fn new(frame: Frame, layout: &Layout) -> Result<Self, Error> {
        let decoded =
            frame.is_jpeg().then(|| frame.data().map(|pixels| pixels.into_owned())).transpose()?;
        let (dtype, shape) = array_form(layout);
        let mut memory = Self { frame, decoded, dtype, shape };
        let count = memory.bytes().len() / dtype.bytes();
        if let (Layout::PointCloud { .. }, [points, width]) = (layout, &mut memory.shape[..]) {
            *points = count / *width;
        }
        let size =
            memory.shape.iter().try_fold(dtype.bytes(), |size, length| size.checked_mul(*length));
        match size == Some(memory.bytes().len()) {
            true => Ok(memory),
            false => Err(Error::Lost("a frame does not have its sensor's layout".into())),
        }
    }

    fn bytes(&self) -> &[u8] {
        self.decoded.as_deref().unwrap_or_else(|| self.frame.bytes())
    }

    fn into_record(self, py: Python<'_>) -> Record<'_> {
        let Frame { seq, ts_mono_ns, age, .. } = self.frame;
        let data = py.import("numpy")?.call_method1("asarray", (self,))?;
        record(py, "Frame", (data, seq, ts_mono_ns, age.as_secs_f64()))
    }
}

#[pymethods]
impl FrameMemory {
    #[getter]
    fn __array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let kind = match self.dtype {
            Dtype::Uint8 | Dtype::Uint16 => 'u',
            Dtype::Int16 | Dtype::Int32 | Dtype::Int64 => 'i',
            Dtype::Float16 | Dtype::Float32 | Dtype::Float64 => 'f',
        };
        let (interface, is_read_only) = (PyDict::new(py), true);
        interface.set_item("version", 3)?;
        interface.set_item("typestr", format!("<{kind}{}", self.dtype.bytes()))?;
        interface.set_item("shape", PyTuple::new(py, &self.shape)?)?;
        interface.set_item("data", (self.bytes().as_ptr().expose_provenance(), is_read_only))?;
        Ok(interface)
    }
}

impl Sensor {
    pub fn new(client: awpd_client::Sensor, rate_hz: Option<f64>) -> Self {
        Self { client: Shared::new(client), rate_hz }
    }
}

#[pymethods]
impl Sensor {
    /// Waits for a frame newer than the last one returned. While the sensor is down, it raises.
    fn read<'py>(&self, py: Python<'py>) -> Record<'py> {
        self.client
            .wait(py, |sensor| FrameMemory::new(sensor.wait()?, sensor.layout()))?
            .into_record(py)
    }

    /// As `read`, but None at once if there is no new frame.
    fn poll<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyAny>>> {
        let memory = self.client.wait(py, |sensor| {
            sensor.poll()?.map(|frame| FrameMemory::new(frame, sensor.layout())).transpose()
        })?;
        memory.map(|memory| memory.into_record(py)).transpose()
    }
}
