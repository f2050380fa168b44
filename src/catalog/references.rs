//! Where each `$ref` of a schema leads, as the validator's own resolver has it.

use std::collections::{HashMap, HashSet};
use std::error::Error;

use itertools::Itertools;
use jsonschema::{Draft, Registry, Retrieve, Uri};
use referencing::Resolver;
use serde_json::{Map, Value};

/// The base that the validator gives a schema with no `$id`.
const BASE: &str = "json-schema:///";
/// What a URI may hold as it is, beside letters, digits and escapes.
const URI_SIGNS: &[u8] = b"-._~!$&'()*+,;=:@/?";
/// A reference that leads nowhere.
const DANGLING: &str = "#/x-toolscript-nowhere";
/// Their values are data.
const NOT_SCHEMAS: [&str; 4] = ["const", "enum", "default", "examples"];
/// Their values are schemas by name.
const NAMED_SCHEMAS: [&str; 6] = [
    "properties",
    "patternProperties",
    "$defs",
    "definitions",
    "dependentSchemas",
    "dependencies",
];

/// A schema, by its address in its document.
pub(super) type Address = *const Value;

/// By the schema that has the `$ref`.
#[derive(Default)]
pub(super) struct References<'a>(HashMap<Address, &'a Value>);

/// Nothing is ever fetched. Another document counts as empty, and a reference to it as dangling.
struct NoDocuments;

impl Retrieve for NoDocuments {
    fn retrieve(&self, _: &Uri<String>) -> Result<Value, Box<dyn Error + Send + Sync>> {
        Ok(Value::Bool(true))
    }
}

pub(super) fn draft(document: &Value) -> Draft {
    match Draft::default().detect(document) {
        known @ (Draft::Draft4 | Draft::Draft6 | Draft::Draft7 | Draft::Draft201909) => known,
        _ => Draft::Draft202012,
    }
}

impl<'a> References<'a> {
    pub fn of(document: &'a Value) -> Self {
        let schemas = schemas(document);
        if !schemas.iter().any(|schema| schema["$ref"].is_string()) {
            return Self::default();
        }
        // The copy has the same schemas in the same order.
        let mut copy = document.clone();
        escape(&mut copy);
        let mut targets = Vec::new();
        let draft = draft(&copy);
        let builder = Registry::new().retriever(NoDocuments).draft(draft);
        let registry = builder
            .add(BASE, draft.create_resource_ref(&copy))
            .and_then(|builder| builder.prepare());
        if let (Ok(registry), Ok(base)) = (&registry, jsonschema::uri::from_str(BASE)) {
            resolve(&copy, &registry.resolver(base), draft, &mut targets);
        }
        let copies = self::schemas(&copy)
            .into_iter()
            .map(|schema| schema as Address);
        let own: HashMap<Address, &Value> = copies.zip(schemas).collect();
        Self(
            targets
                .into_iter()
                .filter_map(|(from, to)| Some((*own.get(&from)? as Address, *own.get(&to)?)))
                .collect(),
        )
    }

    pub fn target(&self, from: &Value) -> Option<&'a Value> {
        self.0.get(&(from as Address)).copied()
    }

    /// The schema at the end of a chain of references.
    pub fn follow(&self, schema: &'a Value) -> &'a Value {
        let chain = std::iter::successors(Some(schema), |schema| self.target(schema));
        chain.take(16).last().unwrap_or(schema)
    }
}

/// Makes a URI of each `$ref` and `$id`, since one such as `#/$defs/Page[User]` would have the
/// resolver refuse the whole document.
pub(super) fn escape(document: &mut Value) {
    let is_uri = |text: &str| jsonschema::uri::from_str(text).is_ok();
    change_each(document, &mut |_, members| {
        for keyword in ["$ref", "$dynamicRef", "$id"] {
            let Some(Value::String(text)) = members.get_mut(keyword) else {
                continue;
            };
            if is_uri(text) {
                continue;
            }
            *text = text.splitn(2, '#').map(percent_encoded).join("#");
            if is_uri(text) {
                continue;
            }
            if keyword == "$ref" {
                *text = DANGLING.into();
            } else {
                members.shift_remove(keyword);
            }
        }
    });
}

fn percent_encoded(text: &str) -> String {
    let (bytes, mut encoded) = (text.as_bytes(), String::new());
    for (at, &byte) in bytes.iter().enumerate() {
        let is_escape = matches!(bytes[at..], [b'%', a, b, ..] if a.is_ascii_hexdigit() && b.is_ascii_hexdigit());
        if is_escape || byte.is_ascii_alphanumeric() || URI_SIGNS.contains(&byte) {
            encoded.push(byte.into());
        } else {
            encoded += &format!("%{byte:02X}");
        }
    }
    encoded
}

fn resolve(schema: &Value, outer: &Resolver, draft: Draft, targets: &mut Vec<(Address, Address)>) {
    let inner = outer.in_subresource(draft.create_resource_ref(schema));
    let resolver = inner.as_ref().unwrap_or(outer);
    if let Some(Ok(target)) = schema["$ref"]
        .as_str()
        .map(|reference| resolver.lookup(reference))
    {
        targets.push((schema, target.contents()));
    }
    for subschema in subschemas(schema) {
        resolve(subschema, resolver, draft, targets);
    }
}

/// `schema` and all the schemas in it, each before those in it.
pub(super) fn schemas(schema: &Value) -> Vec<&Value> {
    let (mut all, mut next) = (vec![schema], 0);
    while let Some(&schema) = all.get(next) {
        all.extend(subschemas(schema));
        next += 1;
    }
    all
}

/// What an unknown keyword holds counts too, since a reference may lead there.
pub(super) fn subschemas(schema: &Value) -> Vec<&Value> {
    let mut found = Vec::new();
    for (keyword, value) in schema.as_object().into_iter().flatten() {
        match value {
            _ if NOT_SCHEMAS.contains(&keyword.as_str()) => {}
            Value::Object(named) if NAMED_SCHEMAS.contains(&keyword.as_str()) => {
                found.extend(named.values())
            }
            Value::Array(items) => found.extend(items),
            other => found.push(other),
        }
    }
    found.retain(|value| value.is_object() || value.is_boolean());
    found
}

/// Gives `change` each schema, with the address that it had, after those that are in it.
pub(super) fn change_each(
    schema: &mut Value,
    change: &mut impl FnMut(Address, &mut Map<String, Value>),
) {
    let (address, inner): (Address, HashSet<Address>) = (
        schema,
        subschemas(schema)
            .into_iter()
            .map(|inner| inner as Address)
            .collect(),
    );
    let Some(members) = schema.as_object_mut() else {
        return;
    };
    for value in members.values_mut() {
        let held: Vec<&mut Value> = match value {
            _ if inner.contains(&(value as Address)) => vec![value],
            Value::Array(items) => items.iter_mut().collect(),
            Value::Object(named) => named.values_mut().collect(),
            _ => Vec::new(),
        };
        for subschema in held
            .into_iter()
            .filter(|value| inner.contains(&(&**value as Address)))
        {
            change_each(subschema, change);
        }
    }
    change(address, members);
}
