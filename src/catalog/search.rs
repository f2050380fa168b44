//! `tool_search`: its request, and the tools in scope that answer it.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use itertools::Itertools;
use serde_json::Value;

use super::{CatalogEntry, Found, TOOL_SEARCH, View, index, names};
use crate::clip;

const DEFAULT_LIMIT: usize = 5;
const MAX_LIMIT: usize = 20;
const QUERY_CHARS: usize = 2000;

pub(crate) struct SearchRequest<'a> {
    pub query: &'a str,
    pub limit: usize,
}

impl<'a> SearchRequest<'a> {
    /// From arguments that have been validated.
    pub fn new(args: &'a Value) -> Self {
        let limit = args["limit"]
            .as_f64()
            .map_or(DEFAULT_LIMIT, |limit| (limit as usize).clamp(1, MAX_LIMIT));
        Self {
            query: clip::head(
                args["query"].as_str().unwrap_or_default().trim(),
                QUERY_CHARS,
            ),
            limit,
        }
    }

    /// The names after `select:`.
    pub fn selection(&self) -> Option<impl Iterator<Item = &'a str>> {
        let names = self.query.strip_prefix("select:")?.split(',');
        Some(names.map(str::trim).filter(|name| !name.is_empty()))
    }
}

impl View {
    pub fn select<'a>(&self, names: impl Iterator<Item = &'a str>) -> Found {
        let (mut hits, mut misses) = (Vec::<Arc<CatalogEntry>>::new(), Vec::new());
        for (position, name) in names.enumerate() {
            match (position < MAX_LIMIT).then(|| self.resolve_short(name)) {
                Some(Ok(entry)) if hits.iter().any(|hit| Arc::ptr_eq(hit, entry)) => {}
                Some(Ok(entry)) => hits.push(entry.clone()),
                Some(Err(why)) => misses.push(why),
                None => misses.push(format!("{name} is past the limit of {MAX_LIMIT} names")),
            }
        }
        Found {
            hits,
            misses: Some(misses),
        }
    }

    /// A tool by its name, or by the end of it if no other tool's ends so.
    fn resolve_short(&self, name: &str) -> Result<&Arc<CatalogEntry>, String> {
        let unknown = match self.resolve(name) {
            Err(unknown) if self.get(name).is_none() => unknown,
            known => return known,
        };
        let ending = format!("__{}", names::parts(name));
        let meant: Vec<_> = self
            .nested()
            .filter(|entry| names::parts(entry.tool.name()).ends_with(&ending))
            .collect();
        match meant[..] {
            [] => Err(unknown),
            [only] => Ok(only),
            _ => {
                let names = meant
                    .iter()
                    .take(MAX_LIMIT)
                    .map(|entry| entry.tool.name())
                    .join(", ");
                Err(format!("{name} could be any of {names}"))
            }
        }
    }

    /// The best `limit` tools for `query`. Equal scores go by name.
    pub fn rank(&self, query: &str, limit: usize) -> Vec<Arc<CatalogEntry>> {
        let catalogs: Vec<_> = self.catalogs().collect();
        let indexes: Vec<_> = catalogs.iter().map(|catalog| catalog.index()).collect();
        let scored = index::search(&indexes, query).into_iter();
        // Positive floats order as their bits do.
        let mut ranked: BinaryHeap<_> = scored
            .map(|hit| (hit.score.to_bits(), Reverse((hit.index, hit.position))))
            .collect();
        let best_first = std::iter::from_fn(|| ranked.pop());
        let rest = best_first
            .map(|(_, Reverse((catalog, position)))| &catalogs[catalog].entries[position]);
        let exact = self.get(query).filter(|entry| entry.tool.name() == query);
        let found = exact
            .into_iter()
            .chain(rest.filter(|entry| entry.tool.name() != query));
        found
            .filter(|entry| self.is_findable(entry))
            .take(limit)
            .cloned()
            .collect()
    }

    /// The tools in scope that a search could give.
    pub fn findable(&self) -> impl Iterator<Item = &Arc<CatalogEntry>> {
        self.nested()
            .filter(|entry| entry.tool.name() != TOOL_SEARCH)
    }

    pub fn is_findable(&self, entry: &CatalogEntry) -> bool {
        entry.tool.traits().is_nested() && self.sees(entry) && entry.tool.name() != TOOL_SEARCH
    }
}
