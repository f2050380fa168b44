//! The top-level tools, as the model is told of them.

use std::collections::HashSet;

use itertools::Itertools;
use serde_json::{Value, json};

use super::found::INSTRUCTIONS_CHARS;
use super::{CatalogEntry, View, names, portable, typescript};
use crate::definition::Definition;
use crate::tool::{Exposure, Tool};
use crate::{clip, digest};

pub(crate) const EXEC: &str = "exec";
pub(crate) const TOOL_SEARCH: &str = "tool_search";
pub(crate) const WAIT: &str = "wait";

/// The longest name of a tool that every provider takes.
const NAME_CHARS: usize = 64;

/// The room for the names of the tools whose declarations do not fit the `exec` description.
const OVERFLOW_NAMES_CHARS: usize = 400;

/// What a runtime offers beside its tools.
pub(crate) struct Offer<'a> {
    pub yields: bool,
    pub instructions: &'a str,
    /// Where the client cuts a description off, in UTF-16 units.
    pub description_units: Option<usize>,
}

/// `tool_search` as scripts and the model call it. The session answers it.
pub(crate) fn search_tool() -> Tool {
    let schema = json!({
        "type": "object",
        "properties": {
            "query": { "type": "string" },
            "limit": { "type": "integer", "description": "5 by default, 20 at most" },
        },
        "required": ["query"],
    });
    let text = json!({ "type": "string" });
    let hit = json!({
        "properties": { "name": text, "description": text, "signature": text },
        "required": ["name", "description", "signature"],
    });
    let result = json!({ "properties": { "tools": { "items": hit } }, "required": ["tools"] });
    // A group of its own, so that a search never waits for a write.
    let tool = Tool::declared(
        TOOL_SEARCH,
        include_str!("tool-search.md").trim_end(),
        schema,
    );
    tool.with_output_schema(result)
        .in_group(TOOL_SEARCH)
        .read_only()
        .deferred()
}

impl Definition {
    fn of(tool: &Tool) -> Self {
        Self::new(
            tool.name(),
            tool.description(),
            portable::schema(tool.input_schema()),
        )
    }

    fn new(name: &str, description: &str, input_schema: Value) -> Self {
        Self {
            name: name.into(),
            description: description.trim_end().into(),
            input_schema,
        }
    }
}

impl View {
    pub fn definitions(&self, offer: &Offer) -> Vec<Definition> {
        let (description, overflow) = self.exec_description(offer);
        let about_source = std::iter::once("The JavaScript to run".into())
            .chain(overflow)
            .join("\n\n");
        let exec = json!({
            "type": "object",
            "properties": {
                "source": { "type": "string", "description": about_source },
                "inputs": { "type": "object", "description": "Values for the script's `inputs`" },
                "reuse": { "type": "string", "description": "An id from an earlier result" },
            },
            "required": ["source"],
        });
        let wait = json!({
            "type": "object",
            "properties": { "run": { "type": "string" }, "terminate": { "type": "boolean" } },
            "required": ["run"],
        });
        let mut definitions = vec![Definition::new(EXEC, &description, exec)];
        definitions.extend(
            self.get(TOOL_SEARCH)
                .map(|search| Definition::of(&search.tool)),
        );
        definitions.extend(
            offer
                .yields
                .then(|| Definition::new(WAIT, include_str!("wait.md"), wait)),
        );
        let direct = self
            .entries()
            .filter(|entry| entry.tool.traits().exposure == Exposure::Direct);
        let mut introduced = HashSet::new();
        for entry in direct {
            let mut definition = Definition::of(&entry.tool);
            definition.name = self.top_level_name(&entry.tool);
            if let Some(instructions) = self.introduce_group(&entry.tool, &mut introduced) {
                definition.description += &format!("\n\n{instructions}");
            }
            definitions.push(definition);
        }
        definitions
    }

    /// The tool's name, or one that stands for it and that every provider takes.
    pub(super) fn top_level_name(&self, tool: &Tool) -> String {
        let is_taken = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
        let stands_for_it = |name: &String| {
            name.len() <= NAME_CHARS
                && name.chars().all(is_taken)
                && self.get(name).is_some_and(|entry| entry.tool.is(tool))
        };
        let plain = [tool.name().to_owned(), names::identifier(tool.name())];
        plain.into_iter().find(stands_for_it).unwrap_or_else(|| {
            let hash = digest::short(tool.name(), 8);
            let name = tool.name().replace(|c| !is_taken(c), "_");
            format!("{}_{hash}", clip::head(&name, NAME_CHARS - hash.len() - 1))
        })
    }

    /// The description, and the declarations that it has no room for.
    fn exec_description(&self, offer: &Offer) -> (String, Vec<String>) {
        let searches = self.get(TOOL_SEARCH).is_some();
        let paragraphs = [
            Some(include_str!("exec.md")),
            offer.yields.then_some(include_str!("exec-yield.md")),
            searches.then_some(include_str!("exec-search.md")),
            Some(offer.instructions),
        ];
        let paragraphs = paragraphs.into_iter().flatten().map(str::trim);
        let mut description = paragraphs.filter(|text| !text.is_empty()).join("\n\n");

        let listed: Vec<&CatalogEntry> = self
            .nested()
            .filter(|entry| !searches || entry.tool.traits().exposure == Exposure::Eager)
            .map(|entry| &**entry)
            .collect();
        let mut introduced = HashSet::new();
        let mut declarations = Vec::new();
        for entry in &listed {
            let parts = [
                self.introduce_group(&entry.tool, &mut introduced)
                    .map(|text| typescript::comment(&text)),
                Some(typescript::comment(entry.tool.description())),
                Some(entry.signature().to_owned()),
            ];
            declarations.push(parts.into_iter().flatten().join("\n").trim().to_owned());
        }

        let units = |text: &String| text.encode_utf16().count() + 2;
        let mut overflow = Vec::new();
        if let Some(limit) = offer.description_units
            && declarations
                .iter()
                .chain([&description])
                .map(units)
                .sum::<usize>()
                > limit
        {
            let mut used = units(&description) + OVERFLOW_NAMES_CHARS + 100;
            let fitting = declarations.iter().take_while(|declaration| {
                used += units(declaration);
                used <= limit
            });
            overflow = declarations.split_off(fitting.count());
            let names = listed[declarations.len()..]
                .iter()
                .map(|entry| names::identifier(entry.tool.name()))
                .join(", ");
            declarations.push(format!(
                "More tools are declared in the description of `source`: {}",
                clip::end(&names, OVERFLOW_NAMES_CHARS)
            ));
        }
        for declaration in declarations {
            description = description + "\n\n" + &declaration;
        }
        (description, overflow)
    }

    /// The instructions of the tool's server, unless its group is among those already `introduced`.
    fn introduce_group<'a>(
        &self,
        tool: &'a Tool,
        introduced: &mut HashSet<&'a str>,
    ) -> Option<String> {
        if !introduced.insert(tool.group()) {
            return None;
        }
        self.instructions(tool.group(), INSTRUCTIONS_CHARS)
    }
}
