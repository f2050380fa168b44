//! What one run may use.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::Error;

/// How deeply an argument, a result or a stored value may nest.
pub(crate) const VALUE_DEPTH: usize = 100;
/// The most that one `text` call sends to the host.
pub(crate) const PRINT_BYTES: usize = 32 << 20;
/// How many timers one run may have waiting.
pub(crate) const LIVE_TIMERS: usize = 10_000;

/// The limits that can end a run, and so be named by a [`FailureKind`](crate::FailureKind).
pub(crate) const FATAL: [&str; 8] = [
    "cpu_ms",
    "wall_ms",
    "memory_mb",
    "source_bytes",
    "value_bytes",
    "calls",
    "record_bytes",
    "workers",
];

/// What one run may use. An error caused by a limit contains the limit's name.
///
/// ```
/// let mut limits = toolscript::Limits::default();
/// limits.cpu_ms = 5_000;
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// Time that the script itself runs. Waiting for tools, approvals or timers is free.
    pub cpu_ms: u64,
    /// The whole run, less the time spent waiting for approval.
    pub wall_ms: u64,
    /// The script's heap, in MiB. Results that wait for a busy script have the same bound.
    pub memory_mb: usize,
    /// The script's text.
    pub source_bytes: usize,
    /// One argument or result, or the `inputs` of a run.
    pub value_bytes: usize,
    /// Tool calls in one run.
    pub calls: usize,
    /// Calls of one run that are under way at once.
    pub concurrency: usize,
    /// The script's output as the model reads it, in code points.
    pub output_chars: usize,
    /// The whole text that the model reads, in code points.
    pub response_chars: usize,
    /// The text apart from retained context: output, error and ledger together. It is for a client
    /// that cuts long results, and is off by default.
    pub report_chars: Option<usize>,
    /// Images and audio clips in one run.
    pub media_items: usize,
    /// Decoded size of all the media of one run.
    pub media_bytes: usize,
    /// How long a signalled call may take to stop. When a run ends, a running barrier or exclusive
    /// call first gets this long to finish.
    pub grace_ms: u64,
    /// After this, `exec` returns the output so far and an id for `wait`. Off by default.
    pub yield_ms: Option<u64>,
    /// Keys and values in a session's store.
    pub store_bytes: usize,
    /// What a session keeps for `recall` and `reuse`, and what one run can put in a checkpoint.
    pub record_bytes: usize,
    /// Scripts that run at once. Further ones wait their turn.
    pub workers: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            cpu_ms: 30_000,
            wall_ms: 1_800_000,
            memory_mb: 256,
            source_bytes: 1 << 20,
            value_bytes: 32 << 20,
            calls: 10_000,
            concurrency: 32,
            output_chars: 32_000,
            response_chars: 200_000,
            report_chars: None,
            media_items: 16,
            media_bytes: 10 << 20,
            grace_ms: 1_000,
            yield_ms: None,
            store_bytes: 64 << 20,
            record_bytes: 128 << 20,
            workers: 256,
        }
    }
}

impl Limits {
    /// Refuses values under which nothing could run, or that sizes and clocks could not hold.
    pub(crate) fn check(&self) -> Result<(), Error> {
        const YEARS: u64 = 1 << 40;
        const GIB: u64 = 1 << 30;
        let ranges = [
            ("cpu_ms", self.cpu_ms, 1, YEARS),
            ("wall_ms", self.wall_ms, 1, YEARS),
            ("grace_ms", self.grace_ms, 0, YEARS),
            ("yield_ms", self.yield_ms.unwrap_or(0), 0, YEARS),
            ("memory_mb", self.memory_mb as u64, 1, 1 << 20),
            ("source_bytes", self.source_bytes as u64, 1, GIB),
            ("value_bytes", self.value_bytes as u64, 1, GIB),
            ("media_bytes", self.media_bytes as u64, 0, GIB),
            ("calls", self.calls as u64, 0, GIB),
            ("concurrency", self.concurrency as u64, 1, GIB),
            ("output_chars", self.output_chars as u64, 0, GIB),
            ("response_chars", self.response_chars as u64, 100, GIB),
            (
                "report_chars",
                self.report_chars.unwrap_or(100) as u64,
                100,
                GIB,
            ),
            ("workers", self.workers as u64, 1, 1 << 16),
        ];
        match ranges
            .into_iter()
            .find(|&(_, value, min, max)| !(min..=max).contains(&value))
        {
            Some((name, value, min, max)) => Err(Error::Limit {
                name,
                value,
                min,
                max,
            }),
            None => Ok(()),
        }
    }

    pub(crate) fn grace(&self) -> Duration {
        Duration::from_millis(self.grace_ms)
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.memory_mb.saturating_mul(1 << 20)
    }

    /// How much may wait on the host in one direction before the other side is held back.
    pub(crate) fn backlog_bytes(&self) -> usize {
        self.value_bytes.max(1 << 20)
    }

    /// How much may wait on the host in one direction at all.
    pub(crate) fn held_bytes(&self) -> usize {
        self.memory_bytes() + self.value_bytes
    }

    /// The largest message that an honest worker sends.
    pub(crate) fn frame_bytes(&self) -> usize {
        self.value_bytes.max(PRINT_BYTES) + (64 << 10)
    }
}
