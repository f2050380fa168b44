//! `tool_search`: its request, the tools in scope that answer it, and its result.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::Write;
use std::sync::Arc;

use itertools::Itertools;
use serde_json::{Value, json};

use super::index;
use super::{Entry, TOOL_SEARCH, View};
use crate::clip;

const DEFAULT_LIMIT: usize = 5;
const MAX_LIMIT: usize = 20;
const QUERY_CHARS: usize = 2000;
/// After this much of a result, further hits are only named.
const RESULT_CHARS: usize = 24_000;
const DESCRIPTION_CHARS: usize = 4000;
const INSTRUCTIONS_CHARS: usize = 2000;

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

#[derive(Default)]
pub(crate) struct Found {
    pub hits: Vec<Arc<Entry>>,
    /// For `select:`, why each of the other names gave nothing.
    pub misses: Option<Vec<String>>,
}

impl View {
    pub fn select<'a>(&self, names: impl Iterator<Item = &'a str>) -> Found {
        let (mut hits, mut misses) = (Vec::<Arc<Entry>>::new(), Vec::new());
        for (position, name) in names.enumerate() {
            match (position < MAX_LIMIT).then(|| self.resolve(name)) {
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

    /// The best `limit` tools for `query`. Equal scores go by name.
    pub fn rank(&self, query: &str, limit: usize) -> Vec<Arc<Entry>> {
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

    /// What the server of this group of tools says about using them.
    pub(super) fn instructions(&self, group: &str) -> Option<String> {
        let text = self.catalog.notes.instructions.get(group)?;
        Some(format!(
            "The server {group:?} says: {}",
            clip::end(text.trim(), INSTRUCTIONS_CHARS)
        ))
    }

    pub fn is_findable(&self, entry: &Entry) -> bool {
        entry.tool.traits().is_nested() && self.sees(entry) && entry.tool.name() != TOOL_SEARCH
    }
}

impl Found {
    /// For a script, which decides for itself what to print.
    pub fn to_value(&self, view: &View) -> Value {
        let hit = |entry: &Arc<Entry>| {
            let tool = &entry.tool;
            let mut hit = json!({ "name": tool.name(), "description": tool.description(), "signature": entry.signature() });
            if self.misses.is_some() {
                hit["inputSchema"] = tool.input_schema().clone();
            }
            hit
        };
        let mut value = json!({ "tools": self.hits.iter().map(hit).collect::<Vec<_>>() });
        if let Some(misses) = self.misses.as_ref().filter(|misses| !misses.is_empty()) {
            value["misses"] = json!(misses);
        }
        let notes = self.notes(view);
        if !notes.is_empty() {
            value["notes"] = json!(notes);
        }
        value
    }

    /// The instructions of the hits' groups, and why some tools cannot be found.
    fn notes(&self, view: &View) -> Vec<String> {
        let groups = self.hits.iter().map(|hit| hit.tool.group()).unique();
        let instructions = groups.filter_map(|group| view.instructions(group));
        // A miss gives its own reason.
        let absences = view.absences(|_| self.misses.is_none());
        instructions.take(DEFAULT_LIMIT).chain(absences).collect()
    }

    /// For the model. The first hit is always whole.
    pub fn to_text(&self, view: &View) -> String {
        let (mut parts, mut left_out, mut spent) = (Vec::new(), Vec::new(), 0);
        for entry in &self.hits {
            let (name, description) = (
                entry.tool.name(),
                clip::end(entry.tool.description().trim(), DESCRIPTION_CHARS),
            );
            let mut part = format!(
                "## {}\n{description}\n{}",
                clip::line(name, 1024),
                entry.signature()
            );
            if self.misses.is_some() {
                let _ = write!(
                    part,
                    "\nJSON Schema: {}",
                    clip::end(&entry.tool.input_schema().to_string(), 3 * RESULT_CHARS)
                );
            }
            if parts.is_empty() || spent + clip::length(&part) <= RESULT_CHARS {
                spent += clip::length(&part);
                parts.push(part);
            } else {
                left_out.push(name);
            }
        }
        if !left_out.is_empty() {
            parts.push(format!(
                "No room for these. Search again with select:{}",
                left_out.join(",")
            ));
        }
        parts.extend(
            self.misses
                .iter()
                .flatten()
                .map(|miss| format!("Not found: {miss}")),
        );
        if parts.is_empty() {
            parts.push("No tool matches. Try other words.".into());
        }
        parts.extend(self.notes(view));
        parts.join("\n\n")
    }
}
