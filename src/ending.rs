//! How a run ends.

use std::fmt;

/// Where a run stands when its report is made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// The script and its calls finished, or it called `exit()`.
    Completed,
    /// A tool's successful result asked to terminate the turn.
    Terminated,
    /// The script threw, broke a limit or lost its worker.
    Failed(Failure),
    /// The host or the model stopped the run, or another run terminated the turn.
    Cancelled,
    /// Only approvals that were put off are outstanding.
    /// See [`Report::checkpoint`](crate::Report::checkpoint).
    Paused,
    /// The run goes on, and [`Session::wait`](crate::Session::wait) collects the rest.
    Yielded,
}

/// Why a run failed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Failure {
    /// The class of the cause.
    pub kind: FailureKind,
    /// The cause in words, starting with the error's name, such as `TypeError: `.
    pub message: String,
    /// Where it happened in the source as it was sent.
    pub position: Option<Position>,
    /// What to do instead, for a common mistake.
    pub hint: Option<&'static str>,
    /// For [`FailureKind::Check`], each mistake that was found.
    pub mistakes: Box<[Failure]>,
}

/// The class of a [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FailureKind {
    /// The request was wrong, so nothing ran: an unknown tool or id, or malformed arguments.
    Request,
    /// The source is neither JavaScript nor TypeScript.
    Syntax,
    /// The script has something that can only fail, so it was stopped before its first write.
    Check,
    /// A retry did not make a write that the earlier run made, so it did nothing new.
    Retry,
    /// An error was not caught, or a rejection not handled.
    Uncaught,
    /// A tool that was called at top level failed.
    Tool,
    /// The script waits for a promise that nothing can settle.
    Stalled,
    /// The field of [`Limits`](crate::Limits) with this name was exceeded.
    Limit(&'static str),
    /// It waited for a call whose handler seems to be waiting for it.
    /// See [`Exec::within`](crate::Exec::within).
    Deadlock,
    /// The worker died, could not start, or broke the protocol.
    Worker,
    /// A resumed script did not do what its journal records.
    Diverged,
}

/// A place in a script.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Position {
    /// Counted from 1.
    pub line: usize,
    /// In code points, counted from 1.
    pub column: usize,
    /// The line's text, or a window of it around the column.
    pub excerpt: String,
}

impl Ending {
    pub(crate) fn is_success(&self) -> bool {
        matches!(self, Self::Completed | Self::Terminated)
    }
}

impl Failure {
    pub(crate) fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            position: None,
            hint: None,
            mistakes: Box::default(),
        }
    }

    pub(crate) fn request(message: impl fmt::Display) -> Self {
        Self::new(FailureKind::Request, format!("RequestError: {message}"))
    }

    pub(crate) fn worker(message: impl fmt::Display) -> Self {
        Self::new(FailureKind::Worker, format!("WorkerError: {message}"))
    }

    pub(crate) fn limit(name: &'static str, value: impl fmt::Display, what: &str) -> Self {
        Self::new(
            FailureKind::Limit(name),
            format!("LimitError: {what} ({name} is {value})"),
        )
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(Position {
            line,
            column,
            excerpt,
        }) = &self.position
        {
            write!(f, "\n  at line {line}, column {column}: {excerpt}")?;
        }
        if let Some(hint) = self.hint {
            write!(f, "\nHint: {hint}")?;
        }
        self.mistakes
            .iter()
            .try_for_each(|mistake| write!(f, "\n{mistake}"))
    }
}
