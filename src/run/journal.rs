//! Writes down each change to a run, so that it can go on in another process.

use crate::checkpoint::JournalEntry;
use crate::checkpoint::format2::{Change, StoredOutcome, StoredVerdict};
use crate::record::{OVERHEAD_BYTES, Success};

pub(super) struct RunJournal {
    entries: Vec<JournalEntry>,
    /// How many entries the host has.
    taken: usize,
    bytes: usize,
    max_bytes: usize,
    state: JournalState,
}

#[derive(PartialEq)]
enum JournalState {
    Open,
    /// Nothing more is written.
    Closed,
    /// It outgrew `record_bytes`, and was dropped.
    Overflowed,
}

impl RunJournal {
    /// A journal that goes on after `entries`, which the host has already.
    pub fn after(entries: Vec<JournalEntry>, max_bytes: usize) -> Self {
        Self {
            taken: entries.len(),
            bytes: entries.iter().map(|entry| size(&entry.change)).sum(),
            entries,
            max_bytes,
            state: JournalState::Open,
        }
    }

    pub fn close(&mut self) {
        if self.state == JournalState::Open {
            self.state = JournalState::Closed;
        }
    }

    pub fn record(&mut self, change: impl FnOnce() -> Change) {
        if self.state != JournalState::Open {
            return;
        }
        let change = change();
        self.bytes += size(&change);
        if self.bytes > self.max_bytes {
            self.state = JournalState::Overflowed;
            self.entries = Vec::new();
            return;
        }
        let n = self.entries.len();
        self.entries.push(JournalEntry { n, change });
    }

    pub fn ends_idle(&self) -> bool {
        let last = self.entries.last();
        last.is_some_and(|entry| matches!(entry.change, Change::Idle { .. }))
    }

    /// All the entries, unless there were too many.
    pub fn entries(&self) -> Option<&[JournalEntry]> {
        (self.state != JournalState::Overflowed).then_some(&self.entries)
    }

    /// The entries since the last time, unless there were too many.
    pub fn take_new(&mut self) -> Option<Vec<JournalEntry>> {
        let new = self.entries()?[self.taken..].to_vec();
        self.taken = self.entries.len();
        Some(new)
    }
}

/// What counts against `record_bytes`. What has a limit of its own, such as the source, does not.
fn size(change: &Change) -> usize {
    let contents = match change {
        Change::Called {
            args: Some(args), ..
        }
        | Change::Decided {
            verdict: StoredVerdict::Approved(Some(args)) | StoredVerdict::PutOff(args),
            ..
        } => args.len(),
        Change::Ended {
            outcome: StoredOutcome::Done(success),
            ..
        } => Success::from(success.clone()).bytes(),
        Change::Ended {
            outcome: StoredOutcome::Failed(error),
            ..
        } => error.bytes(),
        Change::Printed(text) => text.len(),
        Change::Answered(Ok(Some(value))) => value.text.len(),
        Change::Answered(Err(message)) => message.len(),
        _ => 0,
    };
    contents + OVERHEAD_BYTES
}
