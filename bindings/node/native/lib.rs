//! The native half of the Node package: `toolscript::binding` as JavaScript classes.

mod run;
mod session;
mod waiting;

use napi::{Error, Result};
use napi_derive::napi;
use toolscript::{Report, binding};

use crate::session::Session;
use crate::waiting::Stream;

fn invalid(message: String) -> Error {
    Error::from_reason(message)
}

#[napi]
pub fn exposure(spec: String) -> Result<String> {
    binding::exposure(&spec).map_err(invalid)
}

#[napi]
pub fn messages(provider: String, reports: Vec<String>) -> Result<String> {
    let reports = reports.iter().map(|json| binding::from_json(json));
    let reports: Vec<Report> = reports.collect::<binding::Result<_>>().map_err(invalid)?;
    binding::messages(&provider, &reports).map_err(invalid)
}

#[napi]
pub fn pending_calls(checkpoint: String) -> Result<String> {
    binding::pending_calls(&checkpoint).map_err(invalid)
}

#[napi]
pub fn read_retained(text: String) -> Result<String> {
    binding::read_retained(&text).map_err(invalid)
}

#[napi]
pub struct Runtime(binding::JsonRuntime);

#[napi]
impl Runtime {
    #[napi(constructor)]
    pub fn new(specs: Vec<String>, options: String) -> Result<Self> {
        binding::JsonRuntime::new(&specs, &options)
            .map(Self)
            .map_err(invalid)
    }

    #[napi]
    pub fn started(&self) -> Stream {
        Stream(self.0.started())
    }

    #[napi]
    pub fn texts(&self) -> Result<Stream> {
        self.0.texts().map(Stream).map_err(invalid)
    }

    #[napi]
    pub fn embedded(&self, result: String) {
        self.0.embedded(&result);
    }

    #[napi]
    pub fn session(&self, options: String, specs: Vec<String>) -> Result<Session> {
        self.0
            .session(&options, &specs)
            .map(Session)
            .map_err(invalid)
    }

    #[napi]
    pub fn update_tools(&self, names: Vec<String>, specs: Vec<String>) -> Result<()> {
        self.0.update_tools(names, &specs).map_err(invalid)
    }

    #[napi]
    pub fn problems(&self) -> Vec<String> {
        self.0.problems()
    }

    #[napi]
    pub fn close(&self) -> Stream {
        Stream(self.0.close())
    }

    /// For the process's exit, when there is no event loop to wait on.
    #[napi]
    pub fn close_now(&self) {
        self.0.close().wait();
    }
}
