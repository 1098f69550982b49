//! Deciding the actions that wait for approval.

use crate::connect::options;
use crate::records::{Record, json};
use crate::values::duration;
use crate::waiting::{Shared, wait};
use awpd_client::Decision;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use std::path::PathBuf;

/// The other side of an action that needs approval. It needs the approver's token, or the right to
/// read it from the state directory.
#[pyclass(frozen, module = "awpd")]
pub struct Approver(Shared<awpd_client::Approver>);

/// An action that waits for a decision.
#[pyclass(frozen, module = "awpd")]
pub struct ApprovalRequest(awpd_client::ApprovalRequest);

#[pymethods]
impl ApprovalRequest {
    #[getter]
    fn id(&self) -> &str {
        &self.0.approval_id
    }

    #[getter]
    fn action_type(&self) -> &str {
        &self.0.kind
    }

    #[getter]
    fn params<'py>(&self, py: Python<'py>) -> Record<'py> {
        json(py, &self.0.params)
    }

    /// The session and the embodiment.
    #[getter]
    fn requester<'py>(&self, py: Python<'py>) -> Record<'py> {
        json(py, &self.0.requester)
    }
}

#[pymethods]
impl Approver {
    #[new]
    #[pyo3(signature = (url=None, *, token=None, state_dir=None, ca_file=None))]
    fn new(
        py: Python,
        url: Option<String>,
        token: Option<String>,
        state_dir: Option<PathBuf>,
        ca_file: Option<PathBuf>,
    ) -> PyResult<Self> {
        let options = options(py, url, token, state_dir, ca_file);
        wait(py, || awpd_client::Approver::connect(&options))
            .map(|client| Self(Shared::new(client)))
    }

    /// The requests that were open on connecting or have come since, and were not returned before.
    fn take_requests(&self, py: Python) -> PyResult<Vec<ApprovalRequest>> {
        Ok(self
            .0
            .wait(py, awpd_client::Approver::take_requests)?
            .into_iter()
            .map(ApprovalRequest)
            .collect())
    }

    /// With `for_s`, the same session may also repeat the action with these params for so long.
    #[pyo3(signature = (request, *, for_s=None))]
    fn approve(&self, py: Python, request: &ApprovalRequest, for_s: Option<f64>) -> PyResult<()> {
        let lasting = for_s.map(|seconds| duration("for_s", seconds)).transpose()?;
        let decision = lasting.map_or(Decision::Approve, Decision::ApproveFor);
        self.0.wait(py, |approver| approver.decide(&request.0, decision))
    }

    fn deny(&self, py: Python, request: &ApprovalRequest) -> PyResult<()> {
        self.0.wait(py, |approver| approver.decide(&request.0, Decision::Deny))
    }

    fn close(&self, py: Python) -> PyResult<()> {
        self.0.close(py)
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python, _exception: &Bound<PyTuple>) -> PyResult<()> {
        self.close(py)
    }
}
