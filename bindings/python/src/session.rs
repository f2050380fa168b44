//! A session, and the ways to a run.

use pyo3::prelude::*;
use pyo3::types::PyString;
use toolscript::{Request, binding};

use crate::local::Local;
use crate::run::{Call, Run};
use crate::waiting::Stream;
use crate::{invalid, values};

#[pyclass(frozen)]
pub struct Session(Local<binding::JsonSession>);

impl From<binding::JsonSession> for Session {
    fn from(session: binding::JsonSession) -> Self {
        Self(Local::new(session))
    }
}

#[pymethods]
impl Session {
    fn child(&self, options: &str, specs: Vec<String>) -> PyResult<Self> {
        self.0
            .child(options, &specs)
            .map(Self::from)
            .map_err(invalid)
    }

    fn definitions(&self, provider: Option<&str>) -> PyResult<String> {
        self.0.definitions(provider).map_err(invalid)
    }

    fn exec(
        &self,
        source: &Bound<PyString>,
        id: Option<&str>,
        within: Option<&Call>,
    ) -> PyResult<Run> {
        let request = Request::script(values::text_of(source)?);
        Run::new(self.0.start(request, id, within.map(|call| &call.0)))
    }

    fn call(
        &self,
        name: &str,
        args: &str,
        id: Option<&str>,
        within: Option<&Call>,
    ) -> PyResult<Run> {
        let request = Request::call_with_json(name, args);
        Run::new(self.0.start(request, id, within.map(|call| &call.0)))
    }

    /// As `call`, with the run's id chosen and its timers kept by the host.
    fn call_durably(
        &self,
        name: &str,
        args: &str,
        id: Option<&str>,
        run_id: &str,
    ) -> PyResult<Run> {
        let request = Request::call_with_json(name, args).run_id(run_id);
        Run::new(self.0.start(request.host_timers(), id, None))
    }

    fn resume(&self, checkpoint: &str, within: Option<&Call>) -> PyResult<Run> {
        Run::new(self.0.resume(checkpoint, within.map(|call| &call.0)))
    }

    fn restore(&self, journal: &str, within: Option<&Call>) -> PyResult<Run> {
        Run::new(self.0.restore(journal, within.map(|call| &call.0)))
    }

    fn check(&self, source: &Bound<PyString>) -> PyResult<Stream> {
        Ok(self.0.check(values::text_of(source)?).into())
    }

    fn events(&self) -> Stream {
        self.0.events().into()
    }

    fn set_tools(&self, specs: Vec<String>) -> PyResult<()> {
        self.0.set_tools(&specs).map_err(invalid)
    }

    fn export_store(&self) -> String {
        self.0.export_store()
    }

    fn import_store(&self, values: &str) -> PyResult<()> {
        self.0.import_store(values).map_err(invalid)
    }
}
