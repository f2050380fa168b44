//! A runtime.

use pyo3::prelude::*;
use toolscript::binding;

use crate::invalid;
use crate::local::Local;
use crate::session::Session;
use crate::waiting::Stream;

#[pyfunction]
pub fn exposure(spec: &str) -> PyResult<String> {
    binding::exposure(spec).map_err(invalid)
}

#[pyclass(frozen)]
pub struct Runtime(Local<binding::JsonRuntime>);

#[pymethods]
impl Runtime {
    #[new]
    fn new(specs: Vec<String>, options: &str) -> PyResult<Self> {
        let runtime = binding::JsonRuntime::new(&specs, options).map_err(invalid)?;
        Ok(Self(Local::new(runtime)))
    }

    fn started(&self) -> Stream {
        self.0.started().into()
    }

    fn texts(&self) -> PyResult<Stream> {
        self.0.texts().map(Stream::from).map_err(invalid)
    }

    fn embedded(&self, result: &str) {
        self.0.embedded(result);
    }

    fn session(&self, options: &str, specs: Vec<String>) -> PyResult<Session> {
        self.0
            .session(options, &specs)
            .map(Session::from)
            .map_err(invalid)
    }

    fn update_tools(&self, names: Vec<String>, specs: Vec<String>) -> PyResult<()> {
        self.0.update_tools(names, &specs).map_err(invalid)
    }

    fn problems(&self) -> Vec<String> {
        self.0.problems()
    }

    fn close(&self, py: Python) {
        py.detach(|| self.0.close().wait());
    }
}
