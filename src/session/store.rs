//! The values that scripts keep for later ones.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Map, Value};

use crate::error::Error;
use crate::limits::{Limits, VALUE_DEPTH};
use crate::output::nests_deeper;
use crate::record::OVERHEAD_BYTES;

/// A value's JSON, or `None` for no value.
pub(super) type Json = Option<Arc<String>>;

#[derive(Default)]
pub(super) struct Store {
    values: BTreeMap<String, Arc<String>>,
    bytes: usize,
    /// By live runs, for writes that they have yet to commit.
    pub reserved: usize,
}

pub(super) fn size(key: &str, json: &Json) -> usize {
    json.as_ref()
        .map_or(0, |json| key.len() + json.len() + OVERHEAD_BYTES)
}

impl Store {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn get(&self, key: &str) -> Json {
        self.values.get(key).cloned()
    }

    pub fn set(&mut self, key: String, json: Json) {
        self.bytes = self.bytes + size(&key, &json) - size(&key, &self.get(&key));
        match json {
            Some(json) => self.values.insert(key, json),
            None => self.values.remove(&key),
        };
    }

    pub fn export(&self) -> Map<String, Value> {
        self.values
            .iter()
            .filter_map(|(key, json)| Some((key.clone(), serde_json::from_str(json).ok()?)))
            .collect()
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
