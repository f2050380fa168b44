//! Reports, and what is read out of stored ones.

use pyo3::prelude::*;
use toolscript::{Checkpoint, binding};

use crate::invalid;

#[pyclass(frozen)]
pub struct Report(pub toolscript::Report);

#[pymethods]
impl Report {
    #[new]
    fn from_json(json: &str) -> PyResult<Self> {
        binding::from_json(json).map(Self).map_err(invalid)
    }

    #[getter]
    fn text(&self) -> &str {
        self.0.text()
    }

    #[getter]
    fn is_error(&self) -> bool {
        self.0.is_error()
    }

    #[getter]
    fn terminates_turn(&self) -> bool {
        self.0.terminates_turn()
    }

    #[getter]
    fn checkpoint(&self) -> Option<String> {
        self.0.checkpoint().map(Checkpoint::to_json)
    }

    fn to_json(&self) -> PyResult<String> {
        binding::to_json(&self.0).map_err(invalid)
    }
}

#[pyfunction]
pub fn messages(name: &str, reports: Vec<PyRef<Report>>) -> PyResult<String> {
    binding::messages(name, reports.iter().map(|report| &report.0)).map_err(invalid)
}

#[pyfunction]
pub fn pending_calls(checkpoint: &str) -> PyResult<String> {
    binding::pending_calls(checkpoint).map_err(invalid)
}

#[pyfunction]
pub fn read_retained(text: &str) -> PyResult<String> {
    binding::read_retained(text).map_err(invalid)
}
