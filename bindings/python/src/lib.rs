//! The native half of the Python package. It offers the stepping API and calls no Python function:
//! a loop in Python, on the caller's event loop, starts each tool.
//!
//! Structures cross as JSON text, in the core's own forms.

mod bell;
mod embedder;
mod hooks;
mod local;
mod report;
mod run;
mod runtime;
mod session;
mod stream;
mod values;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

fn invalid(error: impl ToString) -> PyErr {
    PyValueError::new_err(error.to_string())
}

fn from_json<T: serde::de::DeserializeOwned>(json: &str) -> PyResult<T> {
    serde_json::from_str(json).map_err(invalid)
}

fn to_json(value: &impl serde::Serialize) -> PyResult<String> {
    serde_json::to_string(value).map_err(invalid)
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        bell::Bell,
        embedder::Texts,
        report::{Report, messages, pending_calls, read_retained},
        run::{Call, Run},
        runtime::{Runtime, exposure},
        session::Session,
        stream::Stream,
        values::encode,
    };
}
