//! What the bindings to other languages share. It is not a stable API.
//!
//! This offers the stepping API and calls no function of the host's: a loop in the host's language
//! polls each run and starts its tools. Structures cross as JSON text, in the core's own forms, and
//! an error is a message.

#![allow(missing_docs)]

mod embedder;
mod hooks;
mod notifier;
mod run;
mod runtime;
mod session;
mod spec;
mod stream;

pub use self::notifier::{Notifier, WakeSocket};
pub use self::run::{Awaited, JsonCall, JsonRun, Next, with_options};
pub use self::runtime::JsonRuntime;
pub use self::session::JsonSession;
pub use self::spec::exposure;
pub use self::stream::Stream;
use crate::{Checkpoint, Provider, Report, Retained};

pub type Result<T> = std::result::Result<T, String>;

fn message(error: impl ToString) -> String {
    error.to_string()
}

pub fn from_json<T: serde::de::DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(message)
}

pub fn to_json(value: &impl serde::Serialize) -> Result<String> {
    serde_json::to_string(value).map_err(message)
}

fn provider(name: &str) -> Result<Provider> {
    match name {
        "anthropic" => Ok(Provider::Anthropic),
        "openai" => Ok(Provider::OpenAiChat),
        "openai-responses" => Ok(Provider::OpenAiResponses),
        "gemini" => Ok(Provider::Gemini),
        _ => Err(format!(
            r#"the provider {name:?} is not "anthropic", "openai", "openai-responses" or "gemini""#
        )),
    }
}

pub fn messages<'a>(name: &str, reports: impl IntoIterator<Item = &'a Report>) -> Result<String> {
    to_json(&provider(name)?.results(reports))
}

pub fn pending_calls(checkpoint: &str) -> Result<String> {
    to_json(
        &Checkpoint::from_json(checkpoint)
            .map_err(message)?
            .pending(),
    )
}

pub fn read_retained(text: &str) -> Result<String> {
    to_json(&Retained::read(text))
}
