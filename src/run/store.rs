//! The values that scripts keep for later ones.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::error::Error;
use crate::json_size::nests_deeper;
use crate::limits::{Limits, VALUE_DEPTH};
use crate::record::{OVERHEAD_BYTES, StoreWrites};

/// A value's JSON, or `None` for no value.
pub(super) type Json = Option<Arc<String>>;

/// Shared with the runs that read it, and copied if it changes meanwhile.
type Values = Arc<BTreeMap<String, Arc<String>>>;

#[derive(Default)]
pub(crate) struct Store {
    values: Values,
    bytes: usize,
    /// By live runs, for writes that they have yet to commit.
    reserved: usize,
}

fn size(key: &str, json: Option<&Arc<String>>) -> usize {
    json.map_or(0, |json| key.len() + json.len() + OVERHEAD_BYTES)
}

impl Store {
    fn set(&mut self, key: String, json: Json) {
        self.bytes += size(&key, json.as_ref());
        self.bytes -= size(&key, self.values.get(&key));
        let values = Arc::make_mut(&mut self.values);
        match json {
            Some(json) => values.insert(key, json),
            None => values.remove(&key),
        };
    }

    pub(super) fn commit(&mut self, writes: StoreWrites) {
        for (key, json) in writes {
            self.set(key, json);
        }
    }

    pub fn export(&self) -> Map<String, Value> {
        let parsed = |(key, json): (&String, &Arc<String>)| {
            Some((key.clone(), serde_json::from_str(json).ok()?))
        };
        self.values.iter().filter_map(parsed).collect()
    }

    pub fn import(&mut self, values: &Map<String, Value>, limits: &Limits) -> Result<(), Error> {
        let mut store = Self {
            reserved: self.reserved,
            ..Self::default()
        };
        for (key, value) in values {
            if nests_deeper(value, VALUE_DEPTH) {
                return Err(Error::Store(format!(
                    "{key:?} is nested over {VALUE_DEPTH} levels deep"
                )));
            }
            store.set(key.clone(), Some(Arc::new(value.to_string())));
            if store.bytes > limits.store_bytes {
                return Err(Error::Store(format!(
                    "it is too large (store_bytes is {})",
                    limits.store_bytes
                )));
            }
        }
        *self = store;
        Ok(())
    }
}

/// One run's use of the store. It reads the store as it was at its first `load`, so it never sees
/// a part of another run's commit.
#[derive(Default)]
pub(super) struct Transaction {
    snapshot: Option<Values>,
    writes: StoreWrites,
    /// By how many bytes the writes change the store.
    growth: isize,
}

impl Transaction {
    pub fn load(&mut self, store: &Store, key: &str) -> Json {
        if let Some(written) = self.writes.get(key) {
            return written.clone();
        }
        let snapshot = self.snapshot.get_or_insert_with(|| store.values.clone());
        snapshot.get(key).cloned()
    }

    /// Refuses a write that would take the store past `max_bytes`.
    pub fn store(
        &mut self,
        store: &mut Store,
        key: &str,
        json: Json,
        max_bytes: usize,
    ) -> Result<(), String> {
        let committed = store.values.get(key);
        let replaced = self.writes.get(key).map_or(committed, Option::as_ref);
        let change = size(key, json.as_ref()) as isize - size(key, replaced) as isize;
        let growth = self.growth.saturating_add(change);
        let others = store.reserved - self.reserved();
        if change > 0 && (store.bytes + others).saturating_add_signed(growth) > max_bytes {
            return Err(format!(
                "the store is full (store_bytes is {max_bytes}). store(key, undefined) removes a value"
            ));
        }
        let was_seen = self
            .snapshot
            .as_ref()
            .is_some_and(|values| values.contains_key(key));
        if json.is_none() && committed.is_none() && !was_seen {
            self.writes.remove(key);
        } else {
            self.writes.insert(key.to_owned(), json);
        }
        self.growth = growth;
        store.reserved = others + self.reserved();
        Ok(())
    }

    fn reserved(&self) -> usize {
        self.growth.max(0) as usize
    }

    pub fn writes(&self) -> &StoreWrites {
        &self.writes
    }

    /// Gives back the room that it holds.
    pub fn close(&mut self, store: &mut Store) {
        store.reserved -= self.reserved();
        *self = Self::default();
    }
}
