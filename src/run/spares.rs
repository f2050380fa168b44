//! What a retry from a checkpoint of format 1 has yet to reuse. It has no order.

use std::collections::{BTreeMap, VecDeque};

use serde_json::Value;

use super::reuse::{key, reused};
use crate::catalog::CatalogEntry;
use crate::checkpoint::format2::Reusable;
use crate::record::Success;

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

    pub fn remaining(&self) -> BTreeMap<String, Vec<Reusable>> {
        self.0
            .iter()
            .map(|(key, calls)| (key.clone(), calls.clone().into()))
            .collect()
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, entry: &CatalogEntry, args: &Value) -> bool {
        !self.is_empty()
            && self
                .0
                .get(&key(entry, args))
                .is_some_and(|calls| !calls.is_empty())
    }

    pub fn take(&mut self, entry: &CatalogEntry, args: &Value) -> Option<Success> {
        if self.is_empty() || entry.tool.traits().is_barrier() {
            return None;
        }
        let call = self.0.get_mut(&key(entry, args))?.pop_front()?;
        Some(reused(call.success))
    }
}
