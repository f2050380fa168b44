//! BM25 with weighted fields.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::{Entry, terms};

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
    /// Sorted, each with the tools that have it and their scores for it.
    terms: Vec<(String, Vec<(u32, f32)>)>,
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
    pub fn new(entries: &[Arc<Entry>]) -> Self {
        let (mut by_word, mut by_stem) =
            (HashMap::<&str, u32>::new(), HashMap::<String, u32>::new());
        let mut tools: Vec<[Vec<u32>; 6]> = Vec::new();
        for tool in entries.iter().map(|entry| &entry.tool) {
            // The prefix that MCP clients add says nothing, and the group covers the server.
            let name = tool.name().strip_prefix("mcp__").unwrap_or(tool.name());
            let prefixed = name
                .split_once("__")
                .filter(|_| name.len() < tool.name().len());
            let (server, name) = prefixed.unwrap_or(("", name));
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
            let rarity = (1.0
                + (tools.len() as f32 - posting.len() as f32 + 0.5) / (posting.len() as f32 + 0.5))
                .ln();
            posting
                .iter_mut()
                .for_each(|(_, value)| *value = rarity * *value / (*value + K1));
            (term, posting)
        };
        let mut terms: Vec<_> = by_stem.into_iter().map(score).collect();
        terms.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        Self { terms }
    }

    fn position(&self, term: &str) -> Result<usize, usize> {
        self.terms
            .binary_search_by(|known| known.0.as_str().cmp(term))
    }

    /// The indexed terms that `term` stands for, with their weights.
    fn matches(&self, term: &str, required: bool) -> Vec<(usize, f32)> {
        let (exact, mut near) = match self.position(term) {
            Ok(exact) => (Some((exact, 1.0)), Vec::new()),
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

    /// The positions of the matching tools, with their scores.
    pub fn search(&self, query: &str, tools: usize) -> Vec<(usize, f32)> {
        let mut wanted: Vec<(String, f32, bool)> = Vec::new();
        for part in query.split_whitespace() {
            let mut words = Vec::new();
            terms::words(part, |word| words.push(word));
            // Of "+GitHub", the whole is required and not its pieces.
            let whole = part.trim_matches(|c: char| !c.is_alphanumeric());
            for word in &words {
                let required = part.starts_with('+') && (*word == whole || !words.contains(&whole));
                let (stem, weight) = (terms::stem(word), terms::weight(word));
                match wanted.iter_mut().find(|known| known.0 == stem) {
                    // A repeated word counts for more, but not for twice as much.
                    Some(known) => {
                        (known.1, known.2) = (known.1 + 0.7 * weight, known.2 | required)
                    }
                    None => wanted.push((stem, weight, required)),
                }
            }
        }
        // For each tool: its score, how many of the required terms it has, and its best match of the present term.
        let mut scores = vec![(0.0, 0, 0.0f32); tools];
        for (term, weight, required) in &wanted {
            let matches = self.matches(term, *required);
            let postings = || {
                matches.iter().flat_map(|&(position, nearness)| {
                    self.terms[position]
                        .1
                        .iter()
                        .zip(std::iter::repeat(nearness))
                })
            };
            for (&(tool, score), nearness) in postings() {
                let best = &mut scores[tool as usize].2;
                *best = best.max(nearness * score);
            }
            for (&(tool, _), _) in postings() {
                let (total, has, best) = &mut scores[tool as usize];
                *has += usize::from(*required && *best > 0.0);
                *total += weight * std::mem::take(best);
            }
        }
        let required = wanted.iter().filter(|wanted| wanted.2).count();
        let matching = scores
            .into_iter()
            .enumerate()
            .filter(|(_, (score, has, _))| *score > 0.0 && *has == required);
        matching
            .map(|(position, (score, ..))| (position, score))
            .collect()
    }
}
