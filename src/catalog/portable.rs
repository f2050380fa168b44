//! A top-level tool's schema in a form that every provider takes: an object with properties, and
//! no combinator at the top. Arguments are still checked against the tool's own schema.

use serde_json::{Map, Value, json};

/// The property that holds the argument of a tool that does not take an object.
const WRAPPER: &str = "input";
const COMBINATORS: [&str; 3] = ["oneOf", "anyOf", "allOf"];
const REFUSED_AT_THE_TOP: [&str; 7] = ["oneOf", "anyOf", "allOf", "not", "enum", "const", "$ref"];

fn is_wrapped(schema: &Value) -> bool {
    schema["type"]
        .as_str()
        .is_some_and(|kind| !["object", "null"].contains(&kind))
}

pub(super) fn schema(own: &Value) -> Value {
    let mut schema = own.as_object().cloned().unwrap_or_default();
    if is_wrapped(own) {
        let definitions = ["$defs", "definitions"].map(|key| schema.shift_remove_entry(key));
        let mut wrapper =
            json!({ "type": "object", "properties": { WRAPPER: schema }, "required": [WRAPPER] });
        for (key, definitions) in definitions.into_iter().flatten() {
            wrapper[key] = definitions;
        }
        return wrapper;
    }
    let refused: Map<String, Value> = REFUSED_AT_THE_TOP
        .iter()
        .filter_map(|key| schema.shift_remove_entry(*key))
        .collect();
    schema.insert("type".into(), "object".into());
    let mut properties = own["properties"].as_object().cloned().unwrap_or_default();
    if !refused.is_empty() {
        let branches = COMBINATORS
            .iter()
            .filter_map(|key| own[key].as_array())
            .flatten();
        for branch in branches.chain([own]) {
            let target = branch["$ref"]
                .as_str()
                .and_then(|path| own.pointer(path.strip_prefix('#')?));
            for (name, property) in target.unwrap_or(branch)["properties"]
                .as_object()
                .into_iter()
                .flatten()
            {
                add_alternative(properties.entry(name).or_insert(property.clone()), property);
            }
        }
        let about = own["description"].as_str().unwrap_or_default();
        let about = format!(
            "{about} The arguments must also fit {}",
            Value::Object(refused)
        );
        schema.insert("description".into(), about.trim_start().into());
    }
    schema.insert("properties".into(), properties.into());
    schema.into()
}

fn add_alternative(known: &mut Value, other: &Value) {
    if known == other {
        return;
    }
    match known.get_mut("anyOf").and_then(Value::as_array_mut) {
        Some(alternatives) => alternatives.push(other.clone()),
        None => *known = json!({ "anyOf": [known, other] }),
    }
}

/// The arguments as the tool takes them, from those that fit [`schema`].
pub(crate) fn arguments(own: &Value, mut args: Value) -> Value {
    match args.get_mut(WRAPPER) {
        Some(wrapped) if is_wrapped(own) => wrapped.take(),
        _ => args,
    }
}
