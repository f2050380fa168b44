//! The result of a search. The best hit is shown whole, and the others only as far as a call needs.

use std::sync::Arc;

use itertools::Itertools;
use serde_json::{Value, json};

use super::result_type::ResultType;
use super::signature::Signature;
use super::typescript::{self, Detail};
use super::{CatalogEntry, View, names, references};
use crate::clip;

/// After this much of a result, further hits are only named.
const RESULT_CHARS: usize = 24_000;
const DESCRIPTION_CHARS: usize = 4000;
const SUMMARY_CHARS: usize = 130;
/// A brief signature that is longer than this leaves out the types of optional structures.
const BRIEF_CHARS: usize = 400;
pub(super) const INSTRUCTIONS_CHARS: usize = 2000;
const BRIEF_INSTRUCTIONS_CHARS: usize = 160;
/// The text says this once, for all its hits.
const MCP_RESULT: &str = "Each call gives a Promise<Result>, where Result<T = any> = { output: string; json(): T; content: any[] }.";

#[derive(Default)]
pub(crate) struct Found {
    pub hits: Vec<Arc<CatalogEntry>>,
    /// For `select:`, why each of the other names gave nothing.
    pub misses: Option<Vec<String>>,
}

/// Gives what the session has seen of a tool's results.
pub(crate) type ResultLookup<'a> = &'a dyn Fn(&str) -> Option<ResultType>;

/// A hit, as far as it is shown.
struct Shown<'a> {
    entry: &'a CatalogEntry,
    description: String,
    signature: Signature,
}

impl View {
    /// What the server of this group of tools says about using them.
    pub(super) fn instructions(&self, group: &str, chars: usize) -> Option<String> {
        let text = self.catalog.notes.instructions.get(group)?;
        Some(format!(
            "The server {group:?} says: {}",
            clip::end(text.trim(), chars)
        ))
    }
}

impl Found {
    fn is_whole(&self, position: usize) -> bool {
        position == 0 || self.misses.is_some()
    }

    fn shown<'a>(&'a self, seen: ResultLookup<'a>) -> impl Iterator<Item = Shown<'a>> {
        self.hits.iter().enumerate().map(move |(position, entry)| {
            let tool = &entry.tool;
            let (description, mut signature) = if self.is_whole(position) {
                (
                    tool.description().to_owned(),
                    Signature::new(tool, Detail::Whole),
                )
            } else {
                let brief = Signature::new(tool, Detail::Brief);
                let signature = if brief.len() > BRIEF_CHARS {
                    Signature::new(tool, Detail::Required)
                } else {
                    brief
                };
                (summary(tool.description()), signature)
            };
            signature.learn(|| seen(tool.name()));
            Shown {
                entry,
                description,
                signature,
            }
        })
    }

    /// For a script, which decides for itself what to print.
    pub fn to_value(&self, view: &View, seen: ResultLookup) -> Value {
        let hit = |shown: Shown| {
            let tool = &shown.entry.tool;
            let signature = shown.signature.standalone(tool);
            let mut hit = json!({ "name": tool.name(), "description": shown.description, "signature": signature });
            if self.misses.is_some() {
                hit["inputSchema"] = tool.input_schema().clone();
            }
            hit
        };
        let mut value = json!({ "tools": self.shown(seen).map(hit).collect::<Vec<_>>() });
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
        let instructions = groups.enumerate().filter_map(|(position, group)| {
            let chars = if self.is_whole(position) {
                INSTRUCTIONS_CHARS
            } else {
                BRIEF_INSTRUCTIONS_CHARS
            };
            view.instructions(group, chars)
        });
        // A miss gives its own reason.
        let absences = view.absences(|_| self.misses.is_none());
        instructions.take(5).chain(absences).collect()
    }

    /// For the model. The first hit is never left out.
    pub fn to_text(&self, view: &View, seen: ResultLookup) -> String {
        let are_all_mcp = self.hits.iter().all(|hit| hit.tool.has_mcp_result());
        let (mut parts, mut left_out, mut spent) = (Vec::new(), Vec::new(), 0);
        for shown in self.shown(seen) {
            let tool = &shown.entry.tool;
            let mut lines = vec![
                typescript::comment(&clip::end(shown.description.trim(), DESCRIPTION_CHARS)),
                shown
                    .signature
                    .as_call(&names::access(tool.name()), tool, are_all_mcp),
            ];
            if self.misses.is_some() {
                lines.push(format!(
                    "JSON Schema: {}",
                    clip::end(&without_prose(tool.input_schema()), 3 * RESULT_CHARS)
                ));
            }
            let part = lines.iter().filter(|line| !line.is_empty()).join("\n");
            if parts.is_empty() || spent + clip::length(&part) <= RESULT_CHARS {
                spent += clip::length(&part);
                parts.push(part);
            } else {
                left_out.push(tool.name());
            }
        }
        if are_all_mcp && !parts.is_empty() {
            parts.push(MCP_RESULT.into());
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

/// The start of a description on one line: whole sentences, if the first fits.
fn summary(description: &str) -> String {
    let paragraph = description.trim().split("\n\n").next().unwrap_or_default();
    let line = clip::head(paragraph, 10 * SUMMARY_CHARS)
        .split_whitespace()
        .join(" ");
    let head = clip::head(&line, SUMMARY_CHARS);
    let sentence_end = head
        .rfind(". ")
        .map(|at| at + 1)
        .or(head.rfind('。').map(|at| at + '。'.len_utf8()));
    match sentence_end {
        Some(end) if head.len() < line.len() && end >= 20 => line[..end].to_owned(),
        _ => clip::end(&line, SUMMARY_CHARS).into_owned(),
    }
}

/// A schema without its descriptions, which the signature has given.
fn without_prose(schema: &Value) -> String {
    let mut schema = schema.clone();
    references::change_each(&mut schema, &mut |_, members| {
        members.retain(|keyword, value| {
            !(value.is_string() && ["description", "title", "$schema"].contains(&keyword.as_str()))
        });
    });
    schema.to_string()
}
