//! BM25 with weighted fields.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::{CatalogEntry, terms};

/// BM25's saturation of repeated terms.
const K1: f32 = 2.0;
/// For the name, the group, the description, the parameters, the hints and the rest of a long
/// description: the weight, and how much length counts.
const FIELDS: [(f32, f32); 6] = [
    (2.0, 0.75),
    (1.0, 0.5),
    (1.0, 0.6),
    (0.15, 0.75),
    (2.0, 0.5),
    (0.5, 0.75),
];
/// A description says what a tool does in its first words, and then how to use it.
const LEAD_WORDS: usize = 20;
/// What a term counts for that is only near the one asked for: a synonym, a relative or a slip.
const NEAR_WEIGHT: f32 = 0.6;
/// Stems that start with this many of the same letters are relatives, as "analyz" and "analysi" are.
const FAMILY_LETTERS: usize = 5;

pub(super) struct Index {
    /// Sorted, each with the tools that have it and their saturated frequencies of it.
    terms: Vec<(String, Vec<(u32, f32)>)>,
    tools: usize,
}

pub(super) struct Hit {
    /// Which of the indexes that were searched has the tool, and where.
    pub index: usize,
    pub position: usize,
    pub score: f32,
}

/// A term of a query.
struct QueryTerm {
    stem: String,
    weight: f32,
    is_required: bool,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    score: f32,
    required_terms: usize,
    /// The tool's best match of the term that is being added.
    best: f32,
}

/// The names, descriptions and listed values in a schema.
fn parameter_texts<'a>(schema: &'a Value, texts: &mut Vec<&'a str>) {
    match schema {
        Value::Object(members) => {
            texts.extend(schema["description"].as_str());
            texts.extend(
                schema["enum"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(Value::as_str),
            );
            texts.extend(
                schema["properties"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .map(|(name, _)| name.as_str()),
            );
            members
                .values()
                .for_each(|member| parameter_texts(member, texts));
        }
        Value::Array(items) => items.iter().for_each(|item| parameter_texts(item, texts)),
        _ => {}
    }
}

impl Index {
    pub fn new(entries: &[Arc<CatalogEntry>]) -> Self {
        let (mut by_word, mut by_stem) =
            (HashMap::<&str, u32>::new(), HashMap::<String, u32>::new());
        let mut tools: Vec<[Vec<u32>; 6]> = Vec::new();
        for tool in entries.iter().map(|entry| &entry.tool) {
            // The prefix that MCP clients add says nothing, and the group covers the server.
            let (server, name) = match tool.name().strip_prefix("mcp__") {
                Some(rest) => rest.split_once("__").unwrap_or(("", rest)),
                None => ("", tool.name()),
            };
            let group = if server == tool.group() {
                vec![server]
            } else {
                vec![server, tool.group()]
            };
            let mut fields = [
                vec![name],
                group,
                vec![tool.description()],
                Vec::new(),
                vec![tool.hints()],
                Vec::new(),
            ];
            parameter_texts(tool.input_schema(), &mut fields[3]);
            let mut fields =
                fields.map(|texts| {
                    let mut ids = Vec::new();
                    for text in texts {
                        terms::words(text, |word| {
                            let next = by_stem.len() as u32;
                            ids.push(*by_word.entry(word).or_insert_with(|| {
                                *by_stem.entry(terms::stem(word)).or_insert(next)
                            }));
                        });
                    }
                    ids
                });
            let lead = fields[2].len().min(LEAD_WORDS);
            fields[5] = fields[2].split_off(lead);
            tools.push(fields);
        }

        let usual_lengths: [f32; 6] = std::array::from_fn(|field| {
            let lengths = tools
                .iter()
                .map(|tool| tool[field].len())
                .filter(|&length| length > 0);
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
            for (_, frequency) in &mut posting {
                *frequency /= *frequency + K1;
            }
            (term, posting)
        };
        let mut terms: Vec<_> = by_stem.into_iter().map(score).collect();
        terms.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Self {
            terms,
            tools: tools.len(),
        }
    }

    fn position(&self, term: &str) -> Result<usize, usize> {
        self.terms
            .binary_search_by(|known| known.0.as_str().cmp(term))
    }

    /// How many tools have `term`.
    fn frequency(&self, term: &str) -> usize {
        self.position(term)
            .map_or(0, |position| self.terms[position].1.len())
    }

    /// The indexed terms that `term` stands for, with their weights. One that `is_known` is no slip.
    fn matches(&self, term: &str, required: bool, is_known: bool) -> Vec<(usize, f32)> {
        let (exact, mut near) = match self.position(term) {
            Ok(exact) => (Some((exact, 1.0)), Vec::new()),
            Err(_) if is_known => (None, Vec::new()),
            Err(at) => (None, self.slips(term, at)),
        };
        if !required {
            near.extend(
                terms::synonyms(term)
                    .iter()
                    .filter_map(|synonym| self.position(synonym).ok()),
            );
            if let Some(family) = term
                .get(..FAMILY_LETTERS)
                .filter(|start| start.bytes().all(|b| b.is_ascii_alphabetic()))
            {
                let (Ok(first) | Err(first)) = self.position(family);
                near.extend(
                    (first..self.terms.len())
                        .take_while(|&position| self.terms[position].0.starts_with(family)),
                );
            }
        }
        exact
            .into_iter()
            .chain(near.into_iter().map(|position| (position, NEAR_WEIGHT)))
            .collect()
    }

    /// The terms a slip away from one that no tool has, and that would stand `at` this position.
    fn slips(&self, term: &str, at: usize) -> Vec<usize> {
        if term.len() < 4 || !term.bytes().all(|byte| byte.is_ascii_alphabetic()) {
            return Vec::new();
        }
        let slips = if term.len() < 8 { 1 } else { 2 };
        let letters = |word: &str| word.bytes().fold(0u32, |set, byte| set | 1 << (byte % 32));
        let own = letters(term);
        let is_near = |known: &str| {
            // A slip can defeat the stemmer, and leave an ending on the word.
            let start = &term[..term.len().min(known.len())];
            let close = |to: &str| {
                known.len().abs_diff(to.len()) <= slips && strsim::osa_distance(known, to) <= slips
            };
            known.len() >= 4
                && (letters(known) & !own).count_ones() as usize <= slips
                && (close(term) || (known.len() >= 6 && strsim::osa_distance(known, start) <= 1))
        };
        let same_initial = |&position: &usize| {
            self.terms[position].0.as_bytes().first() == term.as_bytes().first()
        };
        let around = (0..at)
            .rev()
            .take_while(same_initial)
            .chain((at..self.terms.len()).take_while(same_initial));
        around
            .filter(|&position| is_near(&self.terms[position].0))
            .collect()
    }
}

fn wanted_terms(query: &str) -> Vec<QueryTerm> {
    let mut wanted: Vec<QueryTerm> = Vec::new();
    for part in query.split_whitespace() {
        let mut words = Vec::new();
        terms::words(part, |word| words.push(word));
        // Of "+GitHub", the whole is required and not its pieces.
        let whole = part.trim_matches(|c: char| !c.is_alphanumeric());
        for word in &words {
            let is_required = part.starts_with('+') && (*word == whole || !words.contains(&whole));
            let (stem, weight) = (terms::stem(word), terms::weight(word));
            match wanted.iter_mut().find(|known| known.stem == stem) {
                Some(known) => {
                    // A repeated word counts for more, but not for twice as much.
                    known.weight += 0.7 * weight;
                    known.is_required |= is_required;
                }
                None => wanted.push(QueryTerm {
                    stem,
                    weight,
                    is_required,
                }),
            }
        }
    }
    wanted
}

/// The matching tools of several indexes, scored as if they were in one.
pub(super) fn search(indexes: &[&Index], query: &str) -> Vec<Hit> {
    let tools = indexes.iter().map(|index| index.tools).sum::<usize>() as f32;
    let frequency = |term: &str| {
        indexes
            .iter()
            .map(|index| index.frequency(term))
            .sum::<usize>() as f32
    };
    let rarity =
        |term: &str| (1.0 + (tools - frequency(term) + 0.5) / (frequency(term) + 0.5)).ln();
    let wanted = wanted_terms(query);
    let required_terms = wanted.iter().filter(|term| term.is_required).count();
    let mut hits = Vec::new();
    for (number, index) in indexes.iter().enumerate() {
        let mut tallies = vec![Tally::default(); index.tools];
        for term in &wanted {
            let matches = index.matches(&term.stem, term.is_required, frequency(&term.stem) > 0.0);
            for &(position, nearness) in &matches {
                let (matched, postings) = &index.terms[position];
                let weight = nearness * rarity(matched);
                for &(tool, frequency) in postings {
                    let tally = &mut tallies[tool as usize];
                    tally.best = tally.best.max(weight * frequency);
                }
            }
            for &(tool, _) in matches
                .iter()
                .flat_map(|&(position, _)| &index.terms[position].1)
            {
                let tally = &mut tallies[tool as usize];
                tally.required_terms += usize::from(term.is_required && tally.best > 0.0);
                tally.score += term.weight * std::mem::take(&mut tally.best);
            }
        }
        for (position, tally) in tallies.into_iter().enumerate() {
            if tally.score > 0.0 && tally.required_terms == required_terms {
                hits.push(Hit {
                    index: number,
                    position,
                    score: tally.score,
                });
            }
        }
    }
    hits
}
