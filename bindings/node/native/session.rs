//! A session, and the ways to a run. `outer` and `call` name the call whose tool starts the run.

use napi::Result;
use napi_derive::napi;
use toolscript::{Request, binding};

use crate::invalid;
use crate::run::Run;
use crate::waiting::Stream;

#[napi]
pub struct Session(pub(crate) binding::JsonSession);

fn within(outer: Option<&Run>, call: Option<String>) -> Option<&binding::JsonCall> {
    outer?.call(&call?)
}

#[napi]
impl Session {
    #[napi]
    pub fn child(&self, options: String, specs: Vec<String>) -> Result<Session> {
        self.0.child(&options, &specs).map(Self).map_err(invalid)
    }

    #[napi]
    pub fn definitions(&self, provider: Option<String>) -> Result<String> {
        self.0.definitions(provider.as_deref()).map_err(invalid)
    }

    #[napi]
    pub fn exec(
        &self,
        source: String,
        id: Option<String>,
        outer: Option<&Run>,
        call: Option<String>,
    ) -> Result<Run> {
        Run::new(
            self.0
                .start(Request::script(source), id.as_deref(), within(outer, call)),
        )
    }

    #[napi]
    pub fn call(
        &self,
        name: String,
        args: String,
        id: Option<String>,
        outer: Option<&Run>,
        call: Option<String>,
    ) -> Result<Run> {
        let request = Request::call_with_json(name, &args);
        Run::new(self.0.start(request, id.as_deref(), within(outer, call)))
    }

    #[napi]
    pub fn resume(
        &self,
        checkpoint: String,
        outer: Option<&Run>,
        call: Option<String>,
    ) -> Result<Run> {
        Run::new(self.0.resume(&checkpoint, within(outer, call)))
    }

    #[napi]
    pub fn restore(
        &self,
        journal: String,
        outer: Option<&Run>,
        call: Option<String>,
    ) -> Result<Run> {
        Run::new(self.0.restore(&journal, within(outer, call)))
    }

    #[napi]
    pub fn check(&self, source: String) -> Stream {
        Stream(self.0.check(source))
    }

    #[napi]
    pub fn events(&self) -> Stream {
        Stream(self.0.events())
    }

    #[napi]
    pub fn set_tools(&self, specs: Vec<String>) -> Result<()> {
        self.0.set_tools(&specs).map_err(invalid)
    }

    #[napi]
    pub fn export_store(&self) -> String {
        self.0.export_store()
    }

    #[napi]
    pub fn import_store(&self, values: String) -> Result<()> {
        self.0.import_store(&values).map_err(invalid)
    }
}
