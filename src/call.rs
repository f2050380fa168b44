//! One call of a tool, as handlers, hooks and reports see it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures::future::BoxFuture;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio_util::sync::CancellationToken;

use crate::event::{EventKind, Publisher};
use crate::output::{Output, ToolError};
use crate::tool::Tool;

/// One call of a tool. Clones are cheap.
#[derive(Clone, Debug)]
pub struct Call {
    pub(crate) run: Arc<Origin>,
    pub(crate) index: usize,
    pub(crate) tool: Tool,
    pub(crate) cancellation: CancellationToken,
}

/// What a call knows of its run.
#[derive(Debug)]
pub(crate) struct Origin {
    pub publisher: Publisher,
    pub has_ended: AtomicBool,
    /// The address of its session.
    pub session: usize,
    /// The address of its pool of workers, which stands for a party that must not affect another.
    #[cfg(feature = "mcp")]
    pub party: usize,
    #[cfg(feature = "mcp")]
    pub elicitor: Option<crate::mcp::Elicitor>,
    /// The run whose tool or hook started this one.
    pub outer: Option<Arc<Origin>>,
}

impl Origin {
    /// Whether this run, or one that waits for it, is of that session.
    pub fn is_inside(&self, session: usize) -> bool {
        std::iter::successors(Some(self), |run| run.outer.as_deref())
            .any(|run| run.session == session)
    }
}

pub(crate) fn call_id(run: &str, index: usize) -> String {
    format!("{run}.{}", index + 1)
}

/// The index of the call with this id, if it is of this run.
pub(crate) fn call_index(run: &str, id: &str) -> Option<usize> {
    let number: usize = id.strip_prefix(run)?.strip_prefix('.')?.parse().ok()?;
    number.checked_sub(1)
}

impl Call {
    /// Unique, and the same after a resume, so it serves as an idempotency key.
    pub fn id(&self) -> String {
        call_id(&self.run.publisher.id, self.index)
    }

    /// The id that the host gave the top-level call, with [`Exec::id`](crate::Exec::id).
    pub fn parent_id(&self) -> Option<&str> {
        self.run.publisher.parent_id.as_deref()
    }

    /// The id of the run that made the call.
    pub fn run_id(&self) -> &str {
        &self.run.publisher.id
    }

    /// The tool, under its exact name however the script spelt it.
    pub fn tool(&self) -> &Tool {
        &self.tool
    }

    /// Cancelled when the run ends or the tool's timeout passes. Unless the host cancelled the run,
    /// a barrier or exclusive call first gets `grace_ms` to finish.
    pub fn cancellation(&self) -> &CancellationToken {
        &self.cancellation
    }

    /// False once the run has ended or the call is cancelled. A handler that queues its work
    /// checks this when the work's turn comes, and else gives [`ToolError::not_started`].
    pub fn may_start(&self) -> bool {
        !self.run.has_ended.load(SeqCst) && !self.cancellation.is_cancelled()
    }

    /// Tells the session's listeners how the call is getting on.
    pub fn progress(&self, message: &str) {
        self.run.publisher.publish(|| EventKind::CallProgress {
            call: self.id(),
            message: crate::event::excerpt(message),
        });
    }
}

/// The answer of an approval hook.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Approval {
    /// Run the call.
    Allow,
    /// Run the call with these arguments instead. They are validated again.
    Replace(Value),
    /// Reject the call, giving the script this reason.
    Deny(String),
    /// No answer yet. The run pauses when it can go no further.
    Later,
}

/// Runs the tools of a host that has its own registry: those made with [`Tool::declared`].
pub trait Dispatcher: Send + Sync + 'static {
    /// Runs one call, whose arguments are valid and approved.
    fn dispatch(&self, args: Value, call: Call) -> BoxFuture<'_, Result<Output, ToolError>>;

    /// Sees the response of every tool that ran, before it becomes a JavaScript value.
    fn completed(&self, _call: &Call, _response: &Result<Output, ToolError>) {}
}

/// What became of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum CallStatus {
    /// It succeeded.
    Done,
    /// It failed, or its arguments were refused.
    Failed,
    /// Approval was refused.
    Denied,
    /// Its tool was never reached.
    NotStarted,
    /// It is under way in a run that has yielded.
    Running,
    /// It started and was cut off, so it may or may not have taken effect.
    Unknown,
}

/// A call in a report or an event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CallSummary {
    /// The same as [`Call::id`].
    pub id: String,
    /// The tool's exact name.
    pub tool: String,
    /// The start of the arguments' JSON, for display.
    pub args: String,
    /// What became of it.
    pub status: CallStatus,
    /// The start of its error, for display.
    pub error: Option<String>,
    /// Its outcome is from the record of an earlier run, and it did not run again.
    pub reused: bool,
    /// When the script made it, from the start of the run.
    #[serde(rename = "queued_ms", with = "crate::millis")]
    pub queued: Duration,
    /// When its tool was reached. `None` too for a call answered from a record.
    #[serde(rename = "started_ms", with = "crate::millis::optional")]
    pub started: Option<Duration>,
    /// When it ended.
    #[serde(rename = "ended_ms", with = "crate::millis::optional")]
    pub ended: Option<Duration>,
}
