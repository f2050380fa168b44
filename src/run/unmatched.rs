//! The calls of a retry's record that no new call has matched yet.

use std::collections::{BTreeMap, HashMap, VecDeque};

use crate::checkpoint::format2::RecordedCall;

/// Stands for one tool with one set of arguments.
pub(super) type CallKey = usize;

/// Each queue holds steps of the record, in the order in which their calls were made. Only the
/// first of a queue can be the next to match, so a match takes no search.
#[derive(Default)]
pub(super) struct UnmatchedCalls {
    keys: HashMap<String, CallKey>,
    /// The successful writes.
    writes: HashMap<CallKey, VecDeque<usize>>,
    /// The reads and the failed writes, by how many successful writes were called before them.
    others: HashMap<usize, BTreeMap<CallKey, VecDeque<usize>>>,
}

impl UnmatchedCalls {
    /// Calls must be added in the order in which they were made.
    pub fn add(&mut self, key: String, step: usize, call: &RecordedCall) {
        let unused = self.keys.len();
        let key = *self.keys.entry(key).or_insert(unused);
        self.queue(key, call).push_back(step);
    }

    /// `None` if the record has no such call.
    pub fn key(&self, key: &str) -> Option<CallKey> {
        self.keys.get(key).copied()
    }

    pub fn first_write(&self, key: CallKey) -> Option<usize> {
        self.writes.get(&key)?.front().copied()
    }

    pub fn first_other(&self, key: CallKey, writes_before: usize) -> Option<usize> {
        self.others.get(&writes_before)?.get(&key)?.front().copied()
    }

    /// The keys of the reads and failed writes that were called after this many writes.
    pub fn keys_after(&self, writes_before: usize) -> Vec<CallKey> {
        match self.others.get(&writes_before) {
            Some(queues) => queues.keys().copied().collect(),
            None => Vec::new(),
        }
    }

    /// `None` if the step is matched already, or has another key.
    pub fn remove(&mut self, key: CallKey, step: usize, call: &RecordedCall) -> Option<usize> {
        let queue = self.queue(key, call);
        let position = queue.iter().position(|&unmatched| unmatched == step)?;
        queue.remove(position)
    }

    fn queue(&mut self, key: CallKey, call: &RecordedCall) -> &mut VecDeque<usize> {
        if call.has_written() {
            return self.writes.entry(key).or_default();
        }
        let queues = self.others.entry(call.writes_before).or_default();
        queues.entry(key).or_default()
    }
}
