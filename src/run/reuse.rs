//! Answers calls from the record of an earlier run.

use std::collections::{BTreeMap, VecDeque};

use serde_json::Value;

use crate::catalog::Entry;
use crate::checkpoint::format2::Reusable;
use crate::record::Success;

/// The same for calls of one tool whose arguments are equal, in any order of keys.
pub(super) fn key(entry: &Entry, args: &Value) -> String {
    let mut args = args.clone();
    args.sort_all_objects();
    format!("{args}{}", entry.tool.name())
}

/// Results that answer any equal call, each once.
#[derive(Clone, Default)]
pub(super) struct Spares(BTreeMap<String, VecDeque<Reusable>>);

impl Spares {
    pub fn new(by_key: &BTreeMap<String, Vec<Reusable>>) -> Self {
        Self(
            by_key
                .iter()
                .map(|(key, calls)| (key.clone(), calls.clone().into()))
                .collect(),
        )
    }

    pub fn iter(&self) -> impl Iterator<Item = &Reusable> {
        self.0.values().flatten()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, entry: &Entry, args: &Value) -> bool {
        !self.is_empty()
            && self
                .0
                .get(&key(entry, args))
                .is_some_and(|calls| !calls.is_empty())
    }

    pub fn take(&mut self, entry: &Entry, args: &Value) -> Option<Success> {
        if self.is_empty() || entry.tool.traits().is_barrier() {
            return None;
        }
        let mut success = Success::from(self.0.get_mut(&key(entry, args))?.pop_front()?.success);
        // The model has seen these, and only retained context is given again.
        if success.retained.is_none() {
            success.attachments.clear();
        }
        Some(success)
    }
}
