//! A tool's signature in TypeScript.

use super::names;
use super::result_type::ResultType;
use super::typescript::{Detail, OBJECT, TypeWriter, required};
use crate::tool::Tool;

const NOT_JSON: &str = "never /* output is text, not JSON */";

pub(super) struct Signature {
    /// The named types, each on a line.
    declarations: String,
    parameters: String,
    /// Of the value, or for an MCP tool of `json()`. `None` if it is not known.
    result: Option<String>,
}

impl Signature {
    pub fn new(tool: &Tool, detail: Detail) -> Self {
        let schema = tool.input_schema();
        let mut writer = TypeWriter::new(schema, detail);
        let args = match writer.root() {
            args if args == "unknown" => OBJECT.into(),
            args if args == "null" => "{}".into(),
            args => args,
        };
        let needs_args = ["$ref", "allOf", "anyOf", "oneOf"]
            .iter()
            .any(|keyword| schema.get(keyword).is_some())
            || required(schema).next().is_some()
            || schema
                .get("type")
                .is_some_and(|kind| kind != "object" && kind != "null");
        let result = tool.output_schema().map(|schema| writer.result(schema));
        Self {
            declarations: writer.declarations,
            parameters: format!("(args{}: {args})", if needs_args { "" } else { "?" }),
            result: result.filter(|result| result != "unknown" && result != OBJECT),
        }
    }

    pub fn len(&self) -> usize {
        self.declarations.len() + self.parameters.len()
    }

    /// Where the tool declares no result, takes the type of those that it has given.
    pub fn learn(&mut self, seen: impl FnOnce() -> Option<ResultType>) {
        if self.result.is_none() {
            self.result = seen().map(|seen| seen.text().unwrap_or(NOT_JSON.into()));
        }
    }

    fn promise(&self, tool: &Tool) -> String {
        let result = self.result.as_deref().unwrap_or("any");
        if tool.has_mcp_result() {
            return format!("Promise<{{ output: string; json(): {result}; content: any[] }}>");
        }
        format!("Promise<{result}>")
    }

    /// A declaration that needs no other.
    pub fn standalone(&self, tool: &Tool) -> String {
        let Self {
            declarations,
            parameters,
            ..
        } = self;
        let (name, promise) = (names::key(tool.name()), self.promise(tool));
        format!("{declarations}declare const tools: {{ {name}{parameters}: {promise} }};")
    }

    /// As a script calls it. `knows_result` says that the reader has been told what a `Result` is.
    pub fn as_call(&self, callee: &str, tool: &Tool, knows_result: bool) -> String {
        let returns = match &self.result {
            _ if !knows_result => format!(": {}", self.promise(tool)),
            Some(result) => format!(": Promise<Result<{result}>>"),
            None => String::new(),
        };
        format!("{}{callee}{}{returns}", self.declarations, self.parameters)
    }
}
