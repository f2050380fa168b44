//! Mistakes of the host. What goes wrong in a run is in its `Report` instead.

/// Why a runtime could not be built or changed, or stored state could not be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A tool cannot be registered.
    #[error("tool {name:?} cannot be registered: {reason}")]
    Tool {
        /// The tool's name.
        name: String,
        /// What is wrong with it.
        reason: &'static str,
    },
    /// A limit is out of range.
    #[error("{name} is {value}, but must be from {min} to {max}")]
    Limit {
        /// The field of [`Limits`](crate::Limits).
        name: &'static str,
        /// The value that was given.
        value: u64,
        /// The least value allowed.
        min: u64,
        /// The greatest value allowed.
        max: u64,
    },
    /// The running program cannot serve as its own worker.
    #[error(
        "this program cannot start itself as a worker: {0}. Isolation::Program takes the path \
         of another program that links toolscript. {way_out}",
        way_out = crate::worker::WAY_OUT
    )]
    Isolation(&'static str),
    /// One of the runtime's two threads could not be started.
    #[error("cannot start the worker pool: {0}")]
    Pool(#[source] std::io::Error),
    /// A checkpoint is damaged, or of a version that this release does not know.
    #[error("cannot read the checkpoint: {0}")]
    Checkpoint(String),
    /// A journal is damaged or too large, or does not suit the session.
    #[error("cannot use the journal: {0}")]
    Journal(String),
    /// A [`Run`](crate::Run) was given an answer to something that it never asked.
    #[error("the run has no {what} with the id {id:?}")]
    UnknownId {
        /// What the id should have been for.
        what: &'static str,
        /// The id that was given.
        id: String,
    },
    /// Imported values do not fit the store.
    #[error("cannot import the store: {0}")]
    Store(String),
}

impl Error {
    pub(crate) fn name_taken(tool: &crate::Tool) -> Self {
        Self::Tool {
            name: tool.name().into(),
            reason: "another tool has that name",
        }
    }
}
