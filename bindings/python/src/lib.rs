//! The native half of the Python package: `toolscript::binding` as Python classes.

mod local;
mod report;
mod run;
mod runtime;
mod session;
mod values;
mod waiting;

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

fn invalid(message: String) -> PyErr {
    PyValueError::new_err(message)
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use crate::{
        report::{Report, messages, pending_calls, read_retained},
        run::{Call, Run},
        runtime::{Runtime, exposure},
        session::Session,
        values::encode,
        waiting::{Notifier, Stream, WakeSocket},
    };
}
