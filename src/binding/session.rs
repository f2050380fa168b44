//! A session, and the ways to a run.

use serde::Deserialize;
use serde_json::{Value, json};

use super::hooks::Questions;
use super::spec::tools;
use super::{JsonCall, JsonRun, Result, Stream, from_json, message, provider, to_json};
use crate::{Checkpoint, JournalEntry, Request, SessionBuilder};

#[derive(Deserialize)]
struct SessionOptions {
    allow: Option<Vec<String>>,
    deny: Vec<String>,
    /// The number of its own approval hook, if it has one.
    hook: Option<usize>,
}

pub struct JsonSession {
    session: crate::Session,
    questions: Questions,
}

impl JsonSession {
    pub(super) fn build(
        mut builder: SessionBuilder,
        questions: Questions,
        options: &str,
        specs: &[String],
    ) -> Result<Self> {
        let SessionOptions { allow, deny, hook } = from_json(options)?;
        builder = allow
            .into_iter()
            .fold(builder.deny(deny), SessionBuilder::allow);
        if let Some(hook) = hook {
            builder = questions.add_hook(builder, hook);
        }
        builder = tools(specs)?
            .into_iter()
            .try_fold(builder, SessionBuilder::tool)
            .map_err(message)?;
        Ok(Self {
            session: builder.build(),
            questions,
        })
    }

    pub fn child(&self, options: &str, specs: &[String]) -> Result<Self> {
        Self::build(self.session.child(), self.questions.clone(), options, specs)
    }

    pub fn definitions(&self, provider_name: Option<&str>) -> Result<String> {
        let definitions = self.session.definitions();
        match provider_name {
            Some(name) => to_json(&provider(name)?.tools(&definitions)),
            None => to_json(&definitions),
        }
    }

    /// `within` is the call whose tool starts this run.
    pub fn start(
        &self,
        mut request: Request,
        id: Option<&str>,
        within: Option<&JsonCall>,
    ) -> Result<JsonRun> {
        if let Some(id) = id {
            request = request.id(id);
        }
        if let Some(call) = within {
            request = request.within(&call.call);
        }
        JsonRun::new(self.session.start(request), &self.questions).map(JsonRun::begin)
    }

    pub fn resume(&self, checkpoint: &str, within: Option<&JsonCall>) -> Result<JsonRun> {
        let checkpoint = Checkpoint::from_json(checkpoint).map_err(message)?;
        self.go_on(checkpoint.into_entries(), within)
    }

    pub fn restore(&self, journal: &str, within: Option<&JsonCall>) -> Result<JsonRun> {
        self.go_on(from_json(journal)?, within)
    }

    fn go_on(&self, entries: Vec<JournalEntry>, within: Option<&JsonCall>) -> Result<JsonRun> {
        let run = match within {
            Some(call) => self.session.restore_within(entries, &call.call),
            None => self.session.restore(entries),
        };
        JsonRun::new(run.map_err(message)?, &self.questions)
    }

    pub fn check(&self, source: String) -> Stream {
        let session = self.session.clone();
        Stream::once(async move { json!(session.check(source).await) })
    }

    pub fn events(&self) -> Stream {
        Stream::new(futures::stream::unfold(
            self.session.events(),
            async |mut events| {
                let event = events.next().await?;
                Some((json!({ "event": event, "missed": events.missed() }), events))
            },
        ))
    }

    pub fn set_tools(&self, specs: &[String]) -> Result<()> {
        let own = tools(specs)?;
        self.session
            .update_tools(|tools| *tools = own)
            .map_err(message)
    }

    pub fn export_store(&self) -> String {
        Value::Object(self.session.export_store()).to_string()
    }

    pub fn import_store(&self, values: &str) -> Result<()> {
        self.session
            .import_store(&from_json(values)?)
            .map_err(message)
    }
}
