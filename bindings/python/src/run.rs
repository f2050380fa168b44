//! A run that Python steps.

use std::sync::Arc;
use std::task::Poll;

use futures::channel::oneshot;
use parking_lot::Mutex;
use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;
use serde_json::Value;
use toolscript::{Approval, Media, Output, Step, ToolError};

use crate::bell::Bell;
use crate::hooks::{Inbox, Question, Questions};
use crate::local::Local;
use crate::report::Report;
use crate::{from_json, invalid, to_json, values};

#[pyclass(frozen)]
pub struct Call {
    pub call: toolscript::Call,
    args: Arc<Value>,
    /// For a question, which of the session's hooks is asked.
    #[pyo3(get)]
    hook: usize,
    reply: Mutex<Option<oneshot::Sender<Approval>>>,
}

impl Call {
    fn new(call: toolscript::Call, args: Value) -> Self {
        Self {
            call,
            args: Arc::new(args),
            hook: 0,
            reply: Mutex::default(),
        }
    }

    fn of_question(
        Question {
            hook,
            call,
            args,
            reply,
        }: Question,
    ) -> Self {
        Self {
            call,
            args,
            hook,
            reply: Mutex::new(Some(reply)),
        }
    }
}

#[pymethods]
impl Call {
    #[getter]
    fn id(&self) -> String {
        self.call.id()
    }

    #[getter]
    fn tool(&self) -> &str {
        self.call.tool().name()
    }

    #[getter]
    fn run_id(&self) -> &str {
        self.call.run_id()
    }

    #[getter]
    fn parent_id(&self) -> Option<&str> {
        self.call.parent_id()
    }

    #[getter]
    fn args(&self) -> PyResult<String> {
        to_json(&self.args)
    }

    #[getter]
    fn needs_approval(&self) -> bool {
        self.call.tool().traits().needs_approval
    }

    #[getter]
    fn read_only(&self) -> bool {
        self.call.tool().traits().read_only
    }

    #[getter]
    fn is_cancelled(&self) -> bool {
        self.call.cancellation().is_cancelled()
    }

    fn progress(&self, message: &str) {
        self.call.progress(message);
    }

    /// Answers the question that this is.
    fn reply(&self, approval: &str) -> PyResult<()> {
        let approval = from_json(approval)?;
        self.reply.lock().take().map(|reply| reply.send(approval));
        Ok(())
    }
}

struct Live {
    run: toolscript::Run,
    inbox: Inbox,
}

#[pyclass(frozen)]
pub struct Run {
    /// Until it is closed.
    live: Mutex<Option<Local<Live>>>,
    #[pyo3(get)]
    bell: Bell,
}

enum Next {
    Step(Step),
    Question(Question),
}

impl Run {
    pub fn new(run: toolscript::Run, questions: &Questions) -> PyResult<Self> {
        let bell = Bell::default();
        let inbox = questions.open(run.id(), bell.waker());
        let inbox = inbox
            .ok_or_else(|| invalid(format!("the run {} is being resumed already", run.id())))?;
        Ok(Self {
            live: Mutex::new(Some(Local::new(Live { run, inbox }))),
            bell,
        })
    }

    /// No Python code may run in `work`, since it could come back here.
    fn with<T>(&self, work: impl FnOnce(&mut Live) -> T) -> PyResult<T> {
        let mut live = self.live.lock();
        let live = live
            .as_mut()
            .ok_or_else(|| PyRuntimeError::new_err("the run is closed"))?;
        Ok(work(live))
    }

    /// The caller polls next.
    fn respond(&self, call: &Call, response: Result<Output, ToolError>) -> PyResult<()> {
        self.bell.stop_waiting();
        self.with(|live| live.run.answer(&call.call.id(), response))?
            .map_err(invalid)
    }
}

#[pymethods]
impl Run {
    /// The next step as a kind and a value, or `None` if the bell has to be waited for.
    fn poll(&self, py: Python) -> PyResult<Option<(&'static str, Py<PyAny>)>> {
        let next = self.with(|live| {
            self.bell.poll(|cx| match live.inbox.take() {
                Some(question) => Poll::Ready(Next::Question(question)),
                None => live.run.poll_next(cx).map(Next::Step),
            })
        })?;
        Ok(Some(match next {
            None => return Ok(None),
            Some(Next::Question(question)) => {
                ("question", Call::of_question(question).into_py_any(py)?)
            }
            Some(Next::Step(Step::Call { call, args })) => {
                ("call", Call::new(call, args).into_py_any(py)?)
            }
            Some(Next::Step(Step::Approve { call, .. })) => ("unasked", call.id().into_py_any(py)?),
            Some(Next::Step(Step::Cancel(id))) => ("cancel", id.into_py_any(py)?),
            Some(Next::Step(Step::Done(report))) => ("done", Report(*report).into_py_any(py)?),
            Some(Next::Step(Step::Idle)) => ("idle", py.None()),
            Some(Next::Step(Step::Timer { .. })) => {
                return Err(invalid("the run needs a host that keeps its timers"));
            }
        }))
    }

    fn answer(&self, call: &Call, value: &Bound<PyAny>) -> PyResult<()> {
        self.respond(call, Ok(values::output(value)?))
    }

    fn answer_with(
        &self,
        call: &Call,
        value: &Bound<PyAny>,
        media: Vec<(String, Vec<u8>)>,
        terminates_turn: bool,
        model_override: &str,
    ) -> PyResult<()> {
        let media = media
            .into_iter()
            .map(|(mime_type, bytes)| Media::new(mime_type, bytes));
        let mut output = media.fold(values::output(value)?, Output::attach);
        if terminates_turn {
            output = output.terminate_turn();
        }
        if let Some(model) = from_json(model_override)? {
            output = output.override_model(model);
        }
        self.respond(call, Ok(output))
    }

    fn fail(&self, call: &Call, error: &str) -> PyResult<()> {
        self.respond(call, Err(from_json(error)?))
    }

    fn decide(&self, id: &str, approval: &str) -> PyResult<()> {
        let approval = from_json(approval)?;
        self.with(|live| live.run.decide(id, approval))?
            .map_err(invalid)
    }

    fn cancel(&self) -> PyResult<()> {
        self.with(|live| live.run.cancel())
    }

    /// The calls that a restored run had given out, and has no results for.
    fn outstanding(&self) -> PyResult<Vec<Call>> {
        let steps = self.with(|live| live.run.outstanding())?.into_iter();
        let calls = steps.filter_map(|step| match step {
            Step::Call { call, args } => Some(Call::new(call, args)),
            _ => None,
        });
        Ok(calls.collect())
    }

    fn take_entries(&self) -> PyResult<String> {
        to_json(
            &self
                .with(|live| live.run.take_entries())?
                .map_err(invalid)?,
        )
    }

    fn close(&self) {
        self.live.lock().take();
    }
}
