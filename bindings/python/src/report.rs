//! Reports, and what is read out of stored ones.

use pyo3::prelude::*;
use toolscript::{Checkpoint, Provider, Retained};

use crate::{invalid, to_json};

#[pyclass(frozen)]
pub struct Report(pub toolscript::Report);

#[pymethods]
impl Report {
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
        to_json(&self.0)
    }
}

pub fn provider(name: &str) -> PyResult<Provider> {
    match name {
        "anthropic" => Ok(Provider::Anthropic),
        "openai" => Ok(Provider::OpenAiChat),
        "openai-responses" => Ok(Provider::OpenAiResponses),
        "gemini" => Ok(Provider::Gemini),
        _ => Err(invalid(format!(
            r#"the provider {name:?} is not "anthropic", "openai", "openai-responses" or "gemini""#
        ))),
    }
}

#[pyfunction]
pub fn messages(name: &str, reports: Vec<PyRef<Report>>) -> PyResult<String> {
    to_json(&provider(name)?.results(reports.iter().map(|report| &report.0)))
}

#[pyfunction]
pub fn pending_calls(checkpoint: &str) -> PyResult<String> {
    to_json(
        &Checkpoint::from_json(checkpoint)
            .map_err(invalid)?
            .pending(),
    )
}

#[pyfunction]
pub fn read_retained(text: &str) -> PyResult<String> {
    to_json(&Retained::read(text))
}
