//! A run that Python steps.

use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use toolscript::binding::{self, Next};

use crate::local::Local;
use crate::report::Report;
use crate::waiting::Notifier;
use crate::{invalid, values};

#[pyclass(frozen)]
pub struct Call(pub binding::JsonCall);

#[pymethods]
impl Call {
    #[getter]
    fn id(&self) -> String {
        self.0.call.id()
    }

    #[getter]
    fn tool(&self) -> &str {
        self.0.call.tool().name()
    }

    #[getter]
    fn run_id(&self) -> &str {
        self.0.call.run_id()
    }

    #[getter]
    fn parent_id(&self) -> Option<&str> {
        self.0.call.parent_id()
    }

    #[getter]
    fn args(&self) -> PyResult<String> {
        binding::to_json(&self.0.args).map_err(invalid)
    }

    #[getter]
    fn hook(&self) -> usize {
        self.0.hook
    }

    #[getter]
    fn needs_approval(&self) -> bool {
        self.0.call.tool().traits().needs_approval
    }

    #[getter]
    fn read_only(&self) -> bool {
        self.0.call.tool().traits().read_only
    }

    #[getter]
    fn is_cancelled(&self) -> bool {
        self.0.call.cancellation().is_cancelled()
    }

    fn progress(&self, message: &str) {
        self.0.call.progress(message);
    }

    fn reply(&self, approval: &str) -> PyResult<()> {
        self.0.reply(approval).map_err(invalid)
    }
}

#[derive(IntoPyObject)]
struct Awaited {
    calls: Vec<Call>,
    questions: Vec<Call>,
    timers: Vec<(String, u128)>,
}

/// It holds the run until it is closed.
#[pyclass(frozen)]
pub struct Run(Mutex<Option<Local<binding::JsonRun>>>);

impl Run {
    pub fn new(run: binding::Result<binding::JsonRun>) -> PyResult<Self> {
        Ok(Self(Mutex::new(Some(Local::new(run.map_err(invalid)?)))))
    }

    /// No Python code may run in `work`, since it could come back here.
    fn with<T>(&self, work: impl FnOnce(&mut binding::JsonRun) -> T) -> PyResult<T> {
        let mut run = self.0.lock();
        let run = run
            .as_mut()
            .ok_or_else(|| PyRuntimeError::new_err("the run is closed"))?;
        Ok(work(run))
    }
}

#[pymethods]
impl Run {
    #[getter]
    fn notifier(&self) -> PyResult<Notifier> {
        self.with(|run| Notifier(run.notifier.clone()))
    }

    /// The next step as a kind and a value, or `None` if the notifier has to be waited for.
    fn poll(&self, py: Python) -> PyResult<Option<(&'static str, Py<PyAny>)>> {
        Ok(Some(match self.with(binding::JsonRun::poll)? {
            None => return Ok(None),
            Some(Next::Call(call)) => ("call", Call(call).into_py_any(py)?),
            Some(Next::Question(call)) => ("question", Call(call).into_py_any(py)?),
            Some(Next::Unasked(id)) => ("unasked", id.into_py_any(py)?),
            Some(Next::Cancel(id)) => ("cancel", id.into_py_any(py)?),
            Some(Next::Timer) => ("timer", py.None()),
            Some(Next::Idle) => ("idle", py.None()),
            Some(Next::Done(report)) => ("done", Report(*report).into_py_any(py)?),
        }))
    }

    fn answer(&self, call: &Call, value: &Bound<PyAny>, options: Option<&str>) -> PyResult<()> {
        let mut output = values::output(value)?;
        if let Some(options) = options {
            output = binding::with_options(output, options).map_err(invalid)?;
        }
        self.with(|run| run.answer(&call.id(), output))?
            .map_err(invalid)
    }

    fn fail(&self, call: &Call, error: &str) -> PyResult<()> {
        self.with(|run| run.fail(&call.id(), error))?
            .map_err(invalid)
    }

    fn decide(&self, id: &str, approval: &str) -> PyResult<()> {
        self.with(|run| run.decide(id, approval))?.map_err(invalid)
    }

    fn cancel(&self) -> PyResult<()> {
        self.with(binding::JsonRun::cancel)
    }

    fn fire(&self, id: &str) -> PyResult<()> {
        self.with(|run| run.fire(id))?.map_err(invalid)
    }

    fn abort(&self, failure: &str) -> PyResult<()> {
        self.with(|run| run.abort(failure))?.map_err(invalid)
    }

    fn awaited(&self) -> PyResult<Awaited> {
        let awaited = self.with(binding::JsonRun::awaited)?;
        Ok(Awaited {
            calls: awaited.calls.into_iter().map(Call).collect(),
            questions: awaited.questions.into_iter().map(Call).collect(),
            timers: awaited.timers,
        })
    }

    fn take_entries(&self) -> PyResult<String> {
        self.with(binding::JsonRun::take_entries)?.map_err(invalid)
    }

    fn close(&self) {
        self.0.lock().take();
    }
}
