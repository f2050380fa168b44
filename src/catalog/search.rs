//! `tool_search`: BM25 with weighted fields.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use serde_json::{Value, json};

use super::{Entry, TOOL_SEARCH, View, terms};
use crate::clip;

const DEFAULT_LIMIT: usize = 5;
const MAX_LIMIT: usize = 20;
const QUERY_CHARS: usize = 2000;
/// After this much of a result, further hits are only named.
const RESULT_CHARS: usize = 24_000;
const DESCRIPTION_CHARS: usize = 4000;

/// BM25's saturation of repeated terms.
const K1: f32 = 1.5;
/// For name, group, description, parameters and hints: the weight, and how much length counts.
const FIELDS: [(f32, f32); 5] = [(2.0, 0.5), (1.0, 0.5), (1.0, 0.6), (0.3, 0.75), (2.0, 0.5)];
/// What a filler word, and a word that is only near the one asked for, count for.
const FILLER_WEIGHT: f32 = 0.05;
const NEAR_WEIGHT: f32 = 0.5;

pub(super) struct Index {
    /// Sorted, each with the tools that have it and their scores for it.
    terms: Vec<(String, Vec<(u32, f32)>)>,
}

/// The names, descriptions and listed values in a schema.
fn parameter_texts<'a>(schema: &'a Value, texts: &mut Vec<&'a str>) {
    match schema {
        Value::Object(members) => {
            texts.extend(schema["description"].as_str());
            texts.extend(schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str));
            texts.extend(schema["properties"].as_object().into_iter().flatten().map(|(name, _)| name.as_str()));
            members.values().for_each(|member| parameter_texts(member, texts));
        }
        Value::Array(items) => items.iter().for_each(|item| parameter_texts(item, texts)),
        _ => {}
    }
}

impl Index {
    fn new(entries: &[Arc<Entry>]) -> Self {
        let (mut by_word, mut by_stem) = (HashMap::<&str, u32>::new(), HashMap::<String, u32>::new());
        let mut tools: Vec<[Vec<u32>; 5]> = Vec::new();
        for tool in entries.iter().map(|entry| &entry.tool) {
            // The prefix that MCP clients add says nothing, and the group covers the server.
            let name = tool.name().strip_prefix("mcp__").unwrap_or(tool.name());
            let prefixed = name.split_once("__").filter(|_| name.len() < tool.name().len());
            let (server, name) = prefixed.unwrap_or(("", name));
            let group = if server == tool.group() { vec![server] } else { vec![server, tool.group()] };
            let mut fields = [vec![name], group, vec![tool.description()], Vec::new(), vec![tool.hints()]];
            parameter_texts(tool.input_schema(), &mut fields[3]);
            tools.push(fields.map(|texts| {
                let mut ids = Vec::new();
                for text in texts {
                    terms::words(text, |word| {
                        let next = by_stem.len() as u32;
                        ids.push(
                            *by_word.entry(word).or_insert_with(|| *by_stem.entry(terms::stem(word)).or_insert(next)),
                        );
                    });
                }
                ids
            }));
        }

        let usual_lengths: [f32; 5] = std::array::from_fn(|field| {
            let lengths = tools.iter().map(|tool| tool[field].len()).filter(|&length| length > 0);
            lengths.clone().sum::<usize>() as f32 / lengths.count().max(1) as f32
        });
        let mut postings = vec![Vec::<(u32, f32)>::new(); by_stem.len()];
        for (position, fields) in (0..).zip(&tools) {
            for ((ids, (weight, b)), usual) in fields.iter().zip(FIELDS).zip(usual_lengths) {
                let frequency = weight / (1.0 - b + b * ids.len() as f32 / usual);
                for &id in ids {
                    match postings[id as usize].last_mut() {
                        Some((last, total)) if *last == position => *total += frequency,
                        _ => postings[id as usize].push((position, frequency)),
                    }
                }
            }
        }
        let score = |(term, id): (String, u32)| {
            let mut posting = std::mem::take(&mut postings[id as usize]);
            let rarity = (1.0 + (tools.len() as f32 - posting.len() as f32 + 0.5) / (posting.len() as f32 + 0.5)).ln();
            posting.iter_mut().for_each(|(_, value)| *value = rarity * *value / (*value + K1));
            (term, posting)
        };
        let mut terms: Vec<_> = by_stem.into_iter().map(score).collect();
        terms.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Self { terms }
    }

    /// The indexed terms that `term` stands for, with their weights: itself, and for a word that
    /// no tool has, those that are a slip away.
    fn matches(&self, term: &str) -> Vec<(usize, f32)> {
        let at = match self.terms.binary_search_by(|known| known.0.as_str().cmp(term)) {
            Ok(exact) => return vec![(exact, 1.0)],
            Err(at) => at,
        };
        if term.len() < 4 || !term.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            return Vec::new();
        }
        let slips = if term.len() < 8 { 1 } else { 2 };
        let letters = |word: &str| word.bytes().fold(0u32, |set, byte| set | 1 << (byte % 32));
        let own = letters(term);
        let is_near = |known: &str| {
            // A slip can defeat the stemmer, and leave an ending on the word.
            let start = &term[..term.len().min(known.len())];
            let close = |to: &str| known.len().abs_diff(to.len()) <= slips && strsim::osa_distance(known, to) <= slips;
            known.len() >= 4
                && (letters(known) & !own).count_ones() as usize <= slips
                && (close(term) || (known.len() >= 6 && strsim::osa_distance(known, start) <= 1))
        };
        let same_initial = |&position: &usize| self.terms[position].0.as_bytes().first() == term.as_bytes().first();
        let around = (0..at).rev().take_while(same_initial).chain((at..self.terms.len()).take_while(same_initial));
        around.filter(|&position| is_near(&self.terms[position].0)).map(|position| (position, NEAR_WEIGHT)).collect()
    }

    /// The positions of the matching tools, with their scores.
    fn search(&self, query: &str, tools: usize) -> Vec<(usize, f32)> {
        let mut wanted: Vec<(String, f32, bool)> = Vec::new();
        for part in query.split_whitespace() {
            let mut words = Vec::new();
            terms::words(part, |word| words.push(word));
            // Of "+GitHub", the whole is required and not its pieces.
            let whole = part.trim_matches(|c: char| !c.is_alphanumeric());
            for word in &words {
                let required = part.starts_with('+') && (*word == whole || !words.contains(&whole));
                let (stem, weight) = (terms::stem(word), if terms::is_filler(word) { FILLER_WEIGHT } else { 1.0 });
                match wanted.iter_mut().find(|known| known.0 == stem) {
                    Some(known) => known.2 |= required,
                    None => wanted.push((stem, weight, required)),
                }
            }
        }
        // For each tool: its score, and how many of the required terms it has.
        let mut scores = vec![(0.0, 0); tools];
        let mut required_so_far = 0;
        for (term, weight, required) in &wanted {
            required_so_far += usize::from(*required);
            for (position, nearness) in self.matches(term) {
                for &(tool, score) in &self.terms[position].1 {
                    let (total, has) = &mut scores[tool as usize];
                    *total += weight * nearness * score;
                    *has += usize::from(*required && *has + 1 == required_so_far);
                }
            }
        }
        let matching =
            scores.into_iter().enumerate().filter(|(_, (score, has))| *score > 0.0 && *has == required_so_far);
        matching.map(|(position, (score, _))| (position, score)).collect()
    }
}

pub(crate) struct SearchRequest<'a> {
    pub query: &'a str,
    pub limit: usize,
}

impl<'a> SearchRequest<'a> {
    /// From arguments that have been validated.
    pub fn new(args: &'a Value) -> Self {
        let limit = args["limit"].as_f64().map_or(DEFAULT_LIMIT, |limit| (limit as usize).clamp(1, MAX_LIMIT));
        Self { query: clip::head(args["query"].as_str().unwrap_or_default().trim(), QUERY_CHARS), limit }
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
        Found { hits, misses: Some(misses) }
    }

    /// The best `limit` tools for `query`. Equal scores go by name.
    pub fn rank(&self, query: &str, limit: usize) -> Vec<Arc<Entry>> {
        let (catalog, entries) = (&self.catalog, &self.catalog.entries);
        let scored = catalog.index.get_or_init(|| Index::new(entries)).search(query, entries.len());
        // Positive floats order as their bits do.
        let ranked = scored.into_iter().map(|(position, score)| (score.to_bits(), std::cmp::Reverse(position)));
        let mut ranked: std::collections::BinaryHeap<_> = ranked.collect();
        let exact = catalog.by_name.get(query).copied();
        let rest = std::iter::from_fn(|| ranked.pop()).map(|(_, position)| position.0).filter(|p| Some(*p) != exact);
        let found = exact.into_iter().chain(rest).map(|position| &entries[position]);
        found.filter(|entry| self.is_findable(entry)).take(limit).cloned().collect()
    }

    pub fn is_findable(&self, entry: &Entry) -> bool {
        entry.tool.traits().is_nested() && self.sees(entry) && entry.tool.name() != TOOL_SEARCH
    }
}

impl Found {
    /// For a script, which decides for itself what to print.
    pub fn to_value(&self) -> Value {
        let hit = |entry: &Arc<Entry>| {
            let tool = &entry.tool;
            let mut hit =
                json!({ "name": tool.name(), "description": tool.description(), "signature": entry.signature() });
            if self.misses.is_some() {
                hit["inputSchema"] = tool.input_schema().clone();
            }
            hit
        };
        let mut value = json!({ "tools": self.hits.iter().map(hit).collect::<Vec<_>>() });
        if let Some(misses) = self.misses.as_ref().filter(|misses| !misses.is_empty()) {
            value["misses"] = json!(misses);
        }
        value
    }

    /// For the model. The first hit is always whole.
    pub fn to_text(&self) -> String {
        let (mut parts, mut left_out, mut spent) = (Vec::new(), Vec::new(), 0);
        for entry in &self.hits {
            let (name, description) =
                (entry.tool.name(), clip::end(entry.tool.description().trim(), DESCRIPTION_CHARS));
            let mut part = format!("## {}\n{description}\n{}", clip::line(name, 1024), entry.signature());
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
            parts.push(format!("No room for these. Search again with select:{}", left_out.join(",")));
        }
        parts.extend(self.misses.iter().flatten().map(|miss| format!("Not found: {miss}")));
        if parts.is_empty() { "No tool matches. Try other words.".into() } else { parts.join("\n\n") }
    }
}
