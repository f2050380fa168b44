//! What one run did, for a log.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::call::CallSummary;
use crate::ending::Ending;

/// A run that is over, as [`SessionBuilder::on_trace`](crate::SessionBuilder::on_trace) gives it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Trace {
    /// The run's id.
    pub run_id: Arc<str>,
    /// When it started, or was resumed.
    pub started: SystemTime,
    /// How long it took.
    pub duration: Duration,
    /// How long the script itself ran.
    pub cpu_time: Duration,
    /// `None` for a tool that was called at top level.
    pub script: Option<Arc<String>>,
    /// The JSON of the script's `inputs`.
    pub inputs: Option<Arc<String>>,
    /// How it ended.
    pub ending: Ending,
    /// The size of the text of all its reports, which is what the model read.
    pub text_bytes: usize,
    /// Its calls, in call order.
    pub calls: Vec<TracedCall>,
}

/// A call in a [`Trace`]. Past `record_bytes`, its values are left out and its sizes are not.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TracedCall {
    /// Its tool, status and times.
    pub summary: CallSummary,
    /// The size of its arguments' JSON.
    pub args_bytes: usize,
    /// The size of its result or its error, as a model that had made the call itself would read it.
    pub result_bytes: usize,
    /// Its arguments' JSON.
    pub args: Option<Arc<String>>,
    /// That text of its result or its error.
    pub result: Option<Arc<String>>,
}
