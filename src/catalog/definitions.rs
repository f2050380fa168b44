//! The top-level tools, as the model is told of them.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::{View, names, typescript};
use crate::clip;
use crate::definition::Definition;
use crate::tool::{Exposure, Tool};

pub(crate) const EXEC: &str = "exec";
pub(crate) const TOOL_SEARCH: &str = "tool_search";
pub(crate) const WAIT: &str = "wait";

/// The longest name of a tool that every provider takes.
const NAME_CHARS: usize = 64;

/// What a runtime offers beside its tools.
pub(crate) struct Offer<'a> {
    pub yields: bool,
    pub instructions: &'a str,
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
        Self::new(tool.name(), tool.description(), tool.input_schema().clone())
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
        let exec = json!({
            "type": "object",
            "properties": {
                "source": { "type": "string", "description": "The JavaScript to run" },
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
        let mut definitions = vec![Definition::new(EXEC, &self.exec_description(offer), exec)];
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
        definitions.extend(direct.map(|entry| Definition {
            name: self.top_level_name(&entry.tool),
            ..Definition::of(&entry.tool)
        }));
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
            let hash: String = Sha256::digest(tool.name())[..4]
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect();
            let name = tool.name().replace(|c| !is_taken(c), "_");
            format!("{}_{hash}", clip::head(&name, NAME_CHARS - hash.len() - 1))
        })
    }

    fn exec_description(&self, offer: &Offer) -> String {
        let searches = self.get(TOOL_SEARCH).is_some();
        let paragraphs = [
            include_str!("exec.md"),
            if offer.yields {
                include_str!("exec-yield.md")
            } else {
                ""
            },
            if searches {
                include_str!("exec-search.md")
            } else {
                ""
            },
            offer.instructions,
        ];
        let listed = self
            .nested()
            .filter(|entry| !searches || entry.tool.traits().exposure == Exposure::Eager);
        let listed = listed
            .map(|entry| typescript::comment(entry.tool.description()) + "\n" + entry.signature());
        let parts = paragraphs.into_iter().map(str::to_owned).chain(listed);
        let parts: Vec<String> = parts
            .map(|part| part.trim().to_owned())
            .filter(|part| !part.is_empty())
            .collect();
        parts.join("\n\n")
    }
}
