//! What a run gives the model and the host.

pub(crate) mod failure;
mod ledger;
mod output;
mod provider;
mod render;
mod retained;

use std::sync::Arc;
use std::time::Duration;

pub(crate) use self::output::parse_id as parse_output_id;
pub use self::provider::Provider;
pub(crate) use self::render::{Draft, Remarks, Unmatched, Writes};
pub use self::retained::Retained;
use crate::call::CallSummary;
use crate::checkpoint::Checkpoint;
use crate::ending::Ending;
use crate::media::Media;
use crate::output::ModelOverride;

/// The result of a top-level call. The model gets [`text`](Self::text) and [`media`](Self::media).
///
/// It serializes as `toolscript run --json` prints it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Report {
    pub(crate) run_id: Arc<str>,
    pub(crate) parent_id: Option<Arc<str>>,
    /// The top-level tool that this answers.
    pub(crate) name: String,
    pub(crate) ending: Ending,
    pub(crate) text: String,
    pub(crate) output: String,
    pub(crate) media: Vec<Media>,
    pub(crate) has_retained: bool,
    pub(crate) undelivered: Vec<CallSummary>,
    pub(crate) terminates_turn: bool,
    pub(crate) model_override: Option<ModelOverride>,
    pub(crate) calls: Vec<CallSummary>,
    pub(crate) cpu_time: Duration,
    pub(crate) checkpoint: Option<Checkpoint>,
}

impl Report {
    /// What the model reads: retained context, output, the error and the ledger. Never empty.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The images and audio for the model.
    pub fn media(&self) -> &[Media] {
        &self.media
    }

    /// The error flag for the model's API. A failed run with retained context or media does not
    /// set it, since error paths drop those.
    pub fn is_error(&self) -> bool {
        matches!(self.ending, Ending::Failed(_)) && !self.has_retained && self.media.is_empty()
    }

    /// How the run ended, or that it goes on.
    pub fn ending(&self) -> &Ending {
        &self.ending
    }

    /// Only what the script printed, within its budget. For a paused run, what it has so far.
    pub fn output(&self) -> &str {
        &self.output
    }

    /// The retained context in the text.
    pub fn retained(&self) -> Vec<Retained> {
        Retained::read(&self.text)
    }

    /// The retained calls that succeeded, but whose context will not reach the model.
    pub fn undelivered(&self) -> &[CallSummary] {
        &self.undelivered
    }

    /// Whether a tool's result asked to terminate the turn.
    pub fn terminates_turn(&self) -> bool {
        self.terminates_turn
    }

    /// The wish of the last successful call, in call order, that had one.
    pub fn model_override(&self) -> Option<&ModelOverride> {
        self.model_override.as_ref()
    }

    /// Every call of the run so far, in call order.
    pub fn calls(&self) -> &[CallSummary] {
        &self.calls
    }

    /// How long the script itself has run.
    pub fn cpu_time(&self) -> Duration {
        self.cpu_time
    }

    /// For a paused run, what to give [`Session::resume`](crate::Session::resume).
    pub fn checkpoint(&self) -> Option<&Checkpoint> {
        self.checkpoint.as_ref()
    }

    /// The run's id, for `wait`.
    pub fn run_id(&self) -> &str {
        &self.run_id
    }

    /// The id that the host gave the top-level call.
    pub fn parent_id(&self) -> Option<&str> {
        self.parent_id.as_deref()
    }
}
