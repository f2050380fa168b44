//! A top-level tool, as the model is told of it.

use serde::Serialize;
use serde_json::Value;

/// A tool to offer to the model. It serializes as an MCP tool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Definition {
    /// The name that the model calls.
    pub name: String,
    /// What the model is told.
    pub description: String,
    /// The JSON Schema of the arguments.
    pub input_schema: Value,
}
