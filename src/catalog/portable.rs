//! A top-level tool's schema in a form that every provider takes: an object with properties, and
//! no combinator at the top. Arguments are still checked against the tool's own schema.

use std::collections::HashSet;

use itertools::Itertools;
use serde_json::{Map, Value, json};

use super::own_args;
use super::references::{self, Address, References};

/// The property that holds the argument of a tool that does not take an object.
const WRAPPER: &str = "input";
/// The definition that holds the tool's own schema, for the references into it.
const WHOLE: &str = "wholeArguments";
/// These stay at the top, whatever becomes of the rest.
const OF_THE_DOCUMENT: [&str; 4] = ["$schema", "$id", "$defs", "definitions"];
const COMBINATORS: [&str; 3] = ["oneOf", "anyOf", "allOf"];
const REFUSED_AT_THE_TOP: [&str; 7] = ["oneOf", "anyOf", "allOf", "not", "enum", "const", "$ref"];

fn is_wrapped(schema: &Value) -> bool {
    match &schema["type"] {
        Value::String(kind) => kind != "object" && kind != "null",
        Value::Array(kinds) => {
            kinds.iter().all(|kind| kind != "object") && kinds.iter().any(|kind| kind != "null")
        }
        _ => false,
    }
}

pub(super) fn schema(own: &Value) -> Value {
    let mut schema = own.as_object().cloned().unwrap_or_default();
    if is_wrapped(own) {
        let shared = take(&mut schema, &OF_THE_DOCUMENT);
        let mut wrapper =
            json!({ "type": "object", "properties": { WRAPPER: schema }, "required": [WRAPPER] });
        for (key, value) in shared {
            wrapper[key] = value;
        }
        redirect(&mut wrapper, &format!("/properties/{WRAPPER}"));
        return wrapper;
    }
    let refused = take(&mut schema, &REFUSED_AT_THE_TOP);
    let mut schema = Value::Object(schema);
    schema["type"] = "object".into();
    if refused.is_empty() {
        schema["properties"] = own["properties"]
            .as_object()
            .cloned()
            .unwrap_or_default()
            .into();
        return schema;
    }
    let references = References::of(own);
    let mut properties = Map::new();
    for part in parts(own, &COMBINATORS, &references) {
        for (name, property) in part["properties"].as_object().into_iter().flatten() {
            add_alternative(properties.entry(name).or_insert(property.clone()), property);
        }
    }
    let demands = parts(own, &["allOf"], &references).into_iter();
    let required: Vec<&str> = demands
        .filter_map(|part| part["required"].as_array())
        .flatten()
        .filter_map(Value::as_str)
        .unique()
        .sorted_by_key(|name| *name)
        .collect();
    let about = own["description"].as_str().unwrap_or_default();
    let about = format!(
        "{about} The arguments must also fit {}",
        Value::Object(refused)
    );
    schema["description"] = about.trim_start().into();
    schema["properties"] = properties.into();
    if !required.is_empty() {
        schema["required"] = required.into();
    }
    keep_references(&mut schema, own);
    schema
}

fn take(schema: &mut Map<String, Value>, keywords: &[&str]) -> Map<String, Value> {
    keywords
        .iter()
        .filter_map(|key| schema.shift_remove_entry(*key))
        .collect()
}

/// `root`, and the schemas that it leads to by references and by these combinators.
fn parts<'a>(root: &'a Value, combinators: &[&str], references: &References<'a>) -> Vec<&'a Value> {
    let (mut found, mut next) = (vec![root], 0);
    let mut seen = HashSet::from([root as Address]);
    while let Some(&part) = found.get(next) {
        let branches = combinators
            .iter()
            .filter_map(|key| part[key].as_array())
            .flatten();
        let inner = branches.chain(references.target(part));
        found.extend(inner.filter(|inner| seen.insert(*inner)));
        next += 1;
    }
    found
}

/// Defines `own` in `schema`, if a reference leads into it.
fn keep_references(schema: &mut Value, own: &Value) {
    let place = format!("/$defs/{WHOLE}");
    if !redirect(schema, &place) {
        return;
    }
    let mut whole = own.as_object().cloned().unwrap_or_default();
    take(&mut whole, &OF_THE_DOCUMENT);
    let mut whole = Value::Object(whole);
    redirect(&mut whole, &place);
    if !schema["$defs"].is_object() {
        schema["$defs"] = json!({});
    }
    schema["$defs"][WHOLE] = whole;
}

/// Points the references into the tool's own schema at its new `place`. True if there are any.
fn redirect(schema: &mut Value, place: &str) -> bool {
    let mut has_any = false;
    references::change_each(schema, &mut |_, members| {
        let Some(Value::String(reference)) = members.get_mut("$ref") else {
            return;
        };
        let mut steps = reference.split('/');
        if steps.next() == Some("#")
            && steps
                .next()
                .is_none_or(|key| !OF_THE_DOCUMENT.contains(&key))
        {
            reference.insert_str(1, place);
            has_any = true;
        }
    });
    has_any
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
pub(crate) fn arguments(name: &str, own: &Value, mut args: Value) -> Result<Value, String> {
    if !is_wrapped(own) || args.get(WRAPPER).is_none() {
        return Ok(args);
    }
    if let Some(key) = own_args::unlisted(&args, &[WRAPPER]) {
        let refusal = own_args::no_such_argument(key);
        return Err(format!("{refusal}. Call {name} with {{{WRAPPER}}}"));
    }
    Ok(args[WRAPPER].take())
}
