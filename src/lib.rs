//! A Code Mode runtime. The model gets one `exec` tool and writes JavaScript; QuickJS runs it in a
//! confined worker; and `tools.name(args)` reaches the host's tools, concurrently.
//!
//! ```
//! use toolscript::{Runtime, Tool};
//!
//! #[derive(serde::Deserialize, schemars::JsonSchema)]
//! struct Add { a: i64, b: i64 }
//!
//! # #[tokio::main] async fn main() -> Result<(), toolscript::Error> {
//! let add = Tool::new("add", "Add two numbers", |args: Add, _call| async move { Ok(args.a + args.b) });
//! let session = Runtime::builder().tool(add).build()?.session();
//!
//! assert_eq!(session.definitions()[0].name, "exec"); // Send these to the model.
//! let report = session.exec("await Promise.all([1, 2].map(a => tools.add({ a, b: 40 })))").await;
//! assert_eq!(report.text(), "[41,42]");
//! # Ok(()) }
//! ```
//!
//! Three rules make it more than `eval`:
//!
//! 1. A goal proposal, which is a call by which the model says that its goal is met or blocked, is a
//!    [barrier](Traits::barrier): earlier calls finish before it starts, and later calls wait for it.
//! 2. `tool_search` loads [deferred](Tool::deferred) schemas lazily, so they cost no prompt tokens
//!    until the model asks.
//! 3. A [terminal result](Output::terminate_turn) disposes the script's runtime. The run completes
//!    with its output so far, and no script can catch that.
//!
//! A [`Runtime`] holds the [`Tool`]s, the [`Limits`] and the workers. A [`Session`] is one
//! conversation, with its scope and hooks. Each top-level call gives a [`Report`]. A host
//! that runs its tools itself, or that must survive a crash, steps a [`Run`] instead.

#![warn(missing_docs)]
#![deny(unsafe_code)]

#[cfg(feature = "acp")]
pub mod acp;
#[cfg(feature = "binding")]
#[doc(hidden)]
pub mod binding;
mod call;
mod catalog;
mod checkpoint;
#[cfg(feature = "mcp")]
mod child;
mod clip;
mod definition;
mod digest;
mod ending;
#[allow(unsafe_code)]
mod engine;
mod error;
mod event;
mod fence;
#[cfg(fuzzing)]
pub mod fuzzing;
mod integer;
mod json;
mod json_size;
mod limits;
#[cfg(feature = "mcp")]
pub mod mcp;
mod mcp_result;
mod media;
mod millis;
mod output;
mod pattern;
mod printable;
mod protocol;
#[cfg(feature = "qwen")]
pub mod qwen;
mod record;
mod report;
mod run;
mod scheduler;
mod session;
mod sketch;
mod tool;
mod trace;
#[allow(unsafe_code)]
mod worker;

pub use tokio_util::sync::CancellationToken;

pub use crate::call::{Approval, Call, CallStatus, CallSummary, Dispatcher};
pub use crate::catalog::Embedder;
pub use crate::checkpoint::{Checkpoint, JournalEntry, PendingCall};
pub use crate::definition::Definition;
pub use crate::ending::{Ending, Failure, FailureKind, Position};
pub use crate::error::Error;
pub use crate::event::{Event, EventKind, Events};
pub use crate::limits::Limits;
pub use crate::media::Media;
pub use crate::output::{IntoOutput, ModelOverride, Output, ToolError, ToolErrorKind};
pub use crate::printable::{printable, printable_args};
pub use crate::report::{Provider, Report, Retained};
pub use crate::session::{
    Exec, Ranker, Request, Run, Runtime, RuntimeBuilder, Session, SessionBuilder, Step,
};
pub use crate::tool::{Exposure, Tool, Traits};
pub use crate::trace::{Trace, TracedCall};
pub use crate::worker::Isolation;

/// Compiles and runs the examples in the manual.
#[cfg(all(doctest, feature = "acp", feature = "cli"))]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/embedding.md")]
    struct Embedding;
    #[doc = include_str!("../docs/mcp.md")]
    struct Mcp;
    #[doc = include_str!("../docs/long-work.md")]
    struct LongWork;
    #[doc = include_str!("../docs/stepping.md")]
    struct Stepping;
    #[doc = include_str!("../docs/agents.md")]
    struct Agents;
    #[doc = include_str!("../docs/search.md")]
    struct Search;
}
