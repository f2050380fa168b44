//! Tools and limits, as a host's language describes them.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::{Result, from_json, to_json};
use crate::{Limits, Tool};

#[derive(Deserialize)]
struct ToolSpec {
    name: String,
    description: String,
    input_schema: Value,
    output_schema: Option<Value>,
    #[serde(default)]
    group: String,
    #[serde(default)]
    hints: String,
    #[serde(default)]
    deferred: bool,
    /// Those that differ from the defaults for its name.
    #[serde(flatten)]
    traits: Map<String, Value>,
}

/// `base` with some of its members changed.
fn changed<T: Serialize + DeserializeOwned>(base: &T, changes: Map<String, Value>) -> Result<T> {
    let mut members: Map<String, Value> = from_json(&to_json(base)?)?;
    members.extend(changes);
    serde_path_to_error::deserialize(Value::Object(members)).map_err(super::message)
}

fn tool(spec: &str) -> Result<Tool> {
    let spec: ToolSpec = from_json(spec)?;
    let mut tool = Tool::stepped(&spec.name, spec.description, spec.input_schema)
        .in_group(spec.group)
        .with_hints(spec.hints);
    let has_exposure = spec.traits.contains_key("exposure");
    let traits = changed(tool.traits(), spec.traits)
        .map_err(|error| format!("tool {:?}: {error}", spec.name))?;
    tool = tool.with_traits(|own| *own = traits);
    if let Some(schema) = spec.output_schema {
        tool = tool.with_output_schema(schema);
    }
    Ok(if spec.deferred && !has_exposure {
        tool.deferred()
    } else {
        tool
    })
}

pub(super) fn tools(specs: &[String]) -> Result<Vec<Tool>> {
    specs.iter().map(|spec| tool(spec)).collect()
}

/// The tool's exposure, which its name can decide.
pub fn exposure(spec: &str) -> Result<String> {
    to_json(&tool(spec)?.traits().exposure)
}

pub(super) fn limits(base: &Limits, changes: Map<String, Value>) -> Result<Limits> {
    let mut limits = changed(base, changes).map_err(|error| format!("limits: {error}"))?;
    // A stepped run never yields, so `wait` must not be offered.
    limits.yield_ms = None;
    Ok(limits)
}
