//! A session, and the ways to a run.

use pyo3::prelude::*;
use pyo3::types::PyString;
use serde::Deserialize;
use serde_json::{Value, json};
use toolscript::{Checkpoint, JournalEntry, Request, SessionBuilder};

use crate::hooks::Questions;
use crate::local::Local;
use crate::run::{Call, Run};
use crate::runtime::tools;
use crate::stream::Stream;
use crate::{from_json, invalid, report, to_json, values};

#[derive(Deserialize)]
struct Options {
    allow: Option<Vec<String>>,
    deny: Vec<String>,
    /// The number of its own approval hook, if it has one.
    hook: Option<usize>,
}

#[pyclass(frozen)]
pub struct Session {
    session: Local<toolscript::Session>,
    questions: Questions,
}

impl Session {
    pub fn build(
        mut builder: SessionBuilder,
        questions: Questions,
        options: &str,
        specs: &[String],
    ) -> PyResult<Self> {
        let Options { allow, deny, hook } = from_json(options)?;
        builder = allow
            .into_iter()
            .fold(builder.deny(deny), SessionBuilder::allow);
        if let Some(hook) = hook {
            builder = questions.add_hook(builder, hook);
        }
        builder = tools(specs)?
            .into_iter()
            .try_fold(builder, SessionBuilder::tool)
            .map_err(invalid)?;
        Ok(Self {
            session: Local::new(builder.build()),
            questions,
        })
    }

    fn start(
        &self,
        mut request: Request,
        id: Option<&str>,
        within: Option<&Call>,
    ) -> PyResult<Run> {
        if let Some(id) = id {
            request = request.id(id);
        }
        if let Some(call) = within {
            request = request.within(&call.call);
        }
        Run::new(self.session.start(request), &self.questions)
    }

    fn go_on(&self, entries: Vec<JournalEntry>, within: Option<&Call>) -> PyResult<Run> {
        let run = match within {
            Some(call) => self.session.restore_within(entries, &call.call),
            None => self.session.restore(entries),
        };
        Run::new(run.map_err(invalid)?, &self.questions)
    }
}

#[pymethods]
impl Session {
    fn child(&self, options: &str, specs: Vec<String>) -> PyResult<Self> {
        Self::build(
            self.session.child(),
            self.questions.clone(),
            options,
            &specs,
        )
    }

    fn definitions(&self, provider: Option<&str>) -> PyResult<String> {
        let definitions = self.session.definitions();
        match provider {
            Some(name) => to_json(&report::provider(name)?.tools(&definitions)),
            None => to_json(&definitions),
        }
    }

    fn exec(
        &self,
        source: &Bound<PyString>,
        id: Option<&str>,
        within: Option<&Call>,
    ) -> PyResult<Run> {
        self.start(Request::script(values::text_of(source)?), id, within)
    }

    fn call(
        &self,
        name: &str,
        args: &str,
        id: Option<&str>,
        within: Option<&Call>,
    ) -> PyResult<Run> {
        self.start(Request::call_with_json(name, args), id, within)
    }

    fn resume(&self, checkpoint: &str, within: Option<&Call>) -> PyResult<Run> {
        self.go_on(
            Checkpoint::from_json(checkpoint)
                .map_err(invalid)?
                .into_entries(),
            within,
        )
    }

    fn restore(&self, journal: &str, within: Option<&Call>) -> PyResult<Run> {
        self.go_on(from_json(journal)?, within)
    }

    fn check(&self, source: &Bound<PyString>) -> PyResult<Stream> {
        let (session, source) = (self.session.clone(), values::text_of(source)?);
        Ok(Stream::new(futures::stream::once(async move {
            json!(session.check(source).await)
        })))
    }

    fn events(&self) -> Stream {
        Stream::new(futures::stream::unfold(
            self.session.events(),
            async |mut events| {
                let event = events.next().await?;
                Some((json!({ "event": event, "missed": events.missed() }), events))
            },
        ))
    }

    fn set_tools(&self, specs: Vec<String>) -> PyResult<()> {
        let own = tools(&specs)?;
        self.session
            .update_tools(|tools| *tools = own)
            .map_err(invalid)
    }

    fn export_store(&self) -> String {
        Value::Object(self.session.export_store()).to_string()
    }

    fn import_store(&self, values: &str) -> PyResult<()> {
        self.session
            .import_store(&from_json(values)?)
            .map_err(invalid)
    }
}
