//! The top-level arguments that a schema lists. A tool would silently ignore any other.

use std::collections::BTreeSet;

use serde_json::Value;

use super::names;
use super::references::References;
use crate::clip;

/// With one of these, a schema has said what becomes of other arguments.
const ABOUT_OTHERS: [&str; 7] = [
    "additionalProperties",
    "patternProperties",
    "unevaluatedProperties",
    "propertyNames",
    "minProperties",
    "$dynamicRef",
    "$recursiveRef",
];
/// How many parts of a schema are looked at before it counts as open.
const PARTS: usize = 1000;

pub(super) const NO_SUCH_ARGUMENT: &str = "the tool has no such argument";

pub(super) struct Listed(BTreeSet<String>);

impl Listed {
    /// `None` unless the schema lists `properties` and says nothing of others.
    pub fn of<'a>(root: &'a Value, references: &References<'a>) -> Option<Self> {
        let mut names = BTreeSet::new();
        let mut has_properties = false;
        let mut parts = vec![root];
        for _ in 0..PARTS {
            let Some(part) = parts.pop() else {
                return has_properties.then_some(Self(names));
            };
            // A schema that forbids others refuses them by itself, but names none that is near.
            if ABOUT_OTHERS
                .iter()
                .any(|keyword| part.get(keyword).is_some_and(|others| *others != false))
            {
                return None;
            }
            if let Some(properties) = part["properties"].as_object() {
                has_properties = true;
                names.extend(properties.keys().cloned());
            }
            names.extend(strings(&part["required"]));
            if part["$ref"].is_string() {
                parts.push(references.target(part)?);
            }
            for keyword in ["allOf", "anyOf", "oneOf"] {
                let branches = part[keyword].as_array().into_iter().flatten();
                // An alternative that lists nothing may be the one that takes anything.
                if keyword != "allOf" && branches.clone().any(takes_any_object) {
                    return None;
                }
                parts.extend(branches);
            }
            parts.extend(
                ["if", "then", "else"]
                    .iter()
                    .filter_map(|keyword| part.get(keyword)),
            );
            for keyword in ["dependentSchemas", "dependentRequired", "dependencies"] {
                for (name, dependent) in part[keyword].as_object().into_iter().flatten() {
                    names.insert(name.clone());
                    names.extend(strings(dependent));
                    parts.push(dependent);
                }
            }
        }
        None
    }

    /// A line for each of `given` that is not listed.
    pub fn faults<'a>(
        &self,
        given: impl Iterator<Item = &'a String>,
    ) -> impl Iterator<Item = String> {
        given.filter(|name| !self.0.contains(*name)).map(|name| {
            let advice = match names::nearest(name, self.0.iter().map(String::as_str)).first() {
                Some(nearest) => format!(" Did you mean {}?", names::key(nearest)),
                None => String::new(),
            };
            format!(
                "args.{}: {NO_SUCH_ARGUMENT}.{advice}",
                clip::line(name, 200)
            )
        })
    }
}

fn takes_any_object(alternative: &Value) -> bool {
    let may_be_object = alternative
        .get("type")
        .is_none_or(|kind| kind == "object" || kind.is_array());
    let constraints = ["properties", "required", "$ref", "allOf", "anyOf", "oneOf"];
    may_be_object
        && constraints
            .iter()
            .all(|keyword| alternative.get(keyword).is_none())
}

fn strings(list: &Value) -> impl Iterator<Item = String> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .map(str::to_owned)
}
