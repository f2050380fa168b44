//! JSON Schema as a compact TypeScript type.

use std::collections::{HashMap, HashSet, VecDeque};

use itertools::Itertools;
use serde_json::{Map, Value};

use super::names;
use super::references::References;
use crate::clip;

/// Past this many bytes, what is left of a schema is `unknown`.
const BUDGET: usize = 64_000;
const COMMENT_CHARS: usize = 4000;
const BRIEF_COMMENT_CHARS: usize = 50;
/// With [`Detail::Required`], the longest schema of an optional member whose type is shown.
const OPTIONAL_TYPE_CHARS: usize = 60;
/// With [`Detail::Required`], how many values of a long `enum` are shown.
const BRIEF_CHOICES: usize = 12;
const NOTED: [&str; 15] = [
    "format",
    "pattern",
    "minimum",
    "exclusiveMinimum",
    "maximum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "uniqueItems",
    "minProperties",
    "maxProperties",
    "default",
];

/// How much of a schema is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Detail {
    Whole,
    /// Of the comments, only the start of those on required members, and defaults that are numbers.
    Brief,
    /// As `Brief`, and an optional member has a type only if that is short.
    Required,
    /// No comments.
    Bare,
}

/// Whether an object may have members that are described where a signature does not show them.
fn has_unshown_members(schema: &Value) -> bool {
    let allows_others =
        |schema: &Value, keyword| schema.get(keyword).is_some_and(|others| *others != false);
    let dependents = ["dependentSchemas", "dependencies"]
        .into_iter()
        .filter_map(|keyword| schema[keyword].as_object());
    let mut conditional = dependents
        .flat_map(Map::values)
        .chain(["if", "then", "else"].map(|keyword| &schema[keyword]));
    let adds_members = |part: &Value| {
        let mut names = part["properties"]
            .as_object()
            .into_iter()
            .flat_map(Map::keys);
        names.any(|name| schema["properties"].get(name).is_none())
    };
    let mut parts = schema["allOf"].as_array().into_iter().flatten();
    allows_others(schema, "unevaluatedProperties")
        || schema.get("$dynamicRef").is_some()
        || conditional.any(adds_members)
        || parts.any(|part| {
            allows_others(part, "additionalProperties")
                || allows_others(part, "unevaluatedProperties")
        })
}

pub(super) fn required(schema: &Value) -> impl Iterator<Item = &str> {
    schema["required"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}

/// `text` as a doc comment, which nothing in it can end.
pub(super) fn comment(text: &str) -> String {
    let text = dedented(text.trim()).replace("*/", "*\\/");
    if text.is_empty() {
        text
    } else {
        format!("/** {text} */")
    }
}

/// Without the indentation that a description had in its server's source.
fn dedented(text: &str) -> String {
    let indentation = |line: &str| line.len() - line.trim_start_matches([' ', '\t']).len();
    let later_lines = text.lines().skip(1).filter(|line| !line.trim().is_empty());
    let common = later_lines.map(indentation).min().unwrap_or(0);
    text.lines()
        .map(|line| line[indentation(line).min(common)..].trim_end())
        .join("\n")
}

pub(super) const OBJECT: &str = "Record<string, unknown>";

struct Type {
    text: String,
    /// It has an operator outside any brackets.
    compound: bool,
}

impl Type {
    fn plain(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            compound: false,
        }
    }

    fn operand(self) -> String {
        if self.compound {
            format!("({})", self.text)
        } else {
            self.text
        }
    }

    fn join(mut types: Vec<Self>, operator: &str, empty: &str) -> Self {
        let mut seen = HashSet::new();
        types.retain(|t| t.text != empty && seen.insert(t.text.clone()));
        if types.len() < 2 {
            return types.pop().unwrap_or(Self::plain(empty));
        }
        let parts = types.into_iter().map(|t| {
            if operator == " & " {
                t.operand()
            } else {
                t.text
            }
        });
        Self {
            text: parts.collect::<Vec<_>>().join(operator),
            compound: true,
        }
    }

    fn union(types: Vec<Self>) -> Self {
        if types.iter().any(|t| t.text == "unknown") {
            return Self::plain("unknown");
        }
        Self::join(types, " | ", "never")
    }

    fn intersection(mut types: Vec<Self>) -> Self {
        if types
            .iter()
            .any(|t| t.text != OBJECT && t.text != "unknown")
        {
            types.retain(|t| t.text != OBJECT);
        }
        Self::join(types, " & ", "unknown")
    }
}

pub(super) struct TypeWriter<'a> {
    document: &'a Value,
    references: References<'a>,
    detail: Detail,
    /// The names of the document's referenced schemas, by their addresses.
    names: HashMap<*const Value, String>,
    taken: HashSet<String>,
    /// Named, but not yet declared.
    waiting: VecDeque<(&'a Value, String)>,
    /// The named types, each on a line.
    pub declarations: String,
    spent: usize,
}

impl<'a> TypeWriter<'a> {
    pub(super) fn new(document: &'a Value, detail: Detail) -> Self {
        let taken = ["Record", "Promise", "Result"].map(String::from).into();
        Self {
            document,
            references: References::of(document),
            detail,
            names: HashMap::new(),
            taken,
            waiting: VecDeque::new(),
            declarations: String::new(),
            spent: 0,
        }
    }

    /// The type of a second document, with names that differ from the first one's.
    pub(super) fn result(&mut self, document: &'a Value) -> String {
        self.document = document;
        self.references = References::of(document);
        self.names.clear();
        if self.detail != Detail::Whole {
            self.detail = Detail::Bare;
        }
        self.root()
    }

    pub fn root(&mut self) -> String {
        let root = self.type_of(self.document);
        while let Some((schema, name)) = self.waiting.pop_front() {
            let is_circular = self.leads_to(schema, schema, &mut HashSet::new());
            let body = if is_circular {
                "unknown".into()
            } else {
                self.type_of(schema).text
            };
            let note = self.note(schema);
            self.declarations += &format!("{note}type {name} = {body};\n");
        }
        root.text
    }

    /// Whether `from` is `goal` again with no object or array between, which no type can say.
    fn leads_to(&self, from: &'a Value, goal: &Value, seen: &mut HashSet<*const Value>) -> bool {
        let referenced = self.references.target(from);
        let combined = ["allOf", "anyOf", "oneOf"]
            .into_iter()
            .filter_map(|key| from[key].as_array())
            .flatten();
        referenced.into_iter().chain(combined).any(|next| {
            std::ptr::eq(next, goal)
                || (seen.len() < 200 && seen.insert(next) && self.leads_to(next, goal, seen))
        })
    }

    fn reference(&mut self, from: &Value, to: &str) -> Type {
        let Some(schema) = self.references.target(from) else {
            return Type::plain("unknown");
        };
        if let Some(name) = self.names.get(&std::ptr::from_ref(schema)) {
            return Type::plain(name);
        }
        let step = to
            .rsplit(['/', '#'])
            .find(|step| !step.is_empty() && step.parse::<u32>().is_err());
        let mut stem = names::identifier(clip::head(step.unwrap_or("Root"), 60));
        // No keyword or built-in type starts with a capital.
        stem[..1].make_ascii_uppercase();
        let candidates =
            std::iter::once(stem.clone()).chain((self.taken.len()..).map(|n| format!("{stem}{n}")));
        let name = candidates
            .into_iter()
            .find(|name| !self.taken.contains(name))
            .unwrap_or(stem.clone());
        self.taken.insert(name.clone());
        self.names.insert(schema, name.clone());
        self.waiting.push_back((schema, name.clone()));
        Type::plain(name)
    }

    fn type_of(&mut self, schema: &'a Value) -> Type {
        self.spent += 8;
        if *schema == Value::Bool(false) {
            return Type::plain("never");
        }
        if self.spent > BUDGET || !schema.is_object() {
            return Type::plain("unknown");
        }
        let mut parts = vec![self.own_type(schema)];
        parts.extend(schema["$ref"].as_str().map(|to| self.reference(schema, to)));
        for part in schema["allOf"].as_array().into_iter().flatten() {
            parts.push(self.type_of(part));
        }
        for alternatives in ["anyOf", "oneOf"]
            .into_iter()
            .filter_map(|keyword| schema[keyword].as_array())
        {
            let alternatives: Vec<_> = alternatives
                .iter()
                .map(|one| self.alternative(one, schema))
                .collect();
            parts.extend((!alternatives.is_empty()).then(|| Type::union(alternatives)));
        }
        let is_object = schema["type"] == "object" || schema["properties"].is_object();
        let mut whole = Type::intersection(parts);
        if has_unshown_members(schema)
            && !whole.text.contains("[key: string]")
            && is_object
            && whole.text != OBJECT
        {
            whole = Type {
                text: format!("{} & {OBJECT}", whole.operand()),
                compound: true,
            };
        }
        if schema["nullable"] == true {
            Type::union(vec![whole, Type::plain("null")])
        } else {
            whole
        }
    }

    fn alternative(&mut self, schema: &'a Value, parent: &'a Value) -> Type {
        // An alternative that only requires some of its parent's properties.
        if schema.get("properties").is_none()
            && schema["required"].is_array()
            && parent["properties"].is_object()
        {
            let members: Vec<_> = required(schema)
                .map(|name| format!("{}: {{}} | null", names::key(name)))
                .collect();
            return Type::plain(format!("{{ {} }}", members.join("; ")));
        }
        self.annotated(schema)
    }

    /// The type with its comment before it, where no member carries that.
    fn annotated(&mut self, schema: &'a Value) -> Type {
        let mut annotated = self.type_of(schema);
        if annotated.text != "unknown" {
            annotated.text.insert_str(0, &self.note(schema));
        }
        annotated
    }

    /// What `const`, `enum` or `type` say, or else what the other keywords imply.
    fn own_type(&mut self, schema: &'a Value) -> Type {
        let listed = schema["enum"]
            .as_array()
            .map(Vec::as_slice)
            .filter(|values| !values.is_empty());
        if let Some(values) = schema.get("const").map(std::slice::from_ref).or(listed) {
            let mut literals: Vec<_> = values
                .iter()
                .map(|value| Type::plain(names::literal(value)))
                .collect();
            if self.detail == Detail::Required
                && values.len() > 2 * BRIEF_CHOICES
                && values.iter().all(Value::is_string)
            {
                literals.truncate(BRIEF_CHOICES);
                literals.push(Type::plain(format!(
                    "/* one of {} more */ string",
                    values.len() - BRIEF_CHOICES
                )));
            }
            let bytes: usize = literals.iter().map(|literal| literal.text.len() + 3).sum();
            if self.spent + bytes <= BUDGET {
                self.spent += bytes;
                return Type::union(literals);
            }
        }
        let has = |keywords: &[&str]| keywords.iter().any(|keyword| schema.get(keyword).is_some());
        let kinds: Vec<&str> = match &schema["type"] {
            Value::String(kind) => vec![kind],
            Value::Array(kinds) if !kinds.is_empty() => {
                kinds.iter().filter_map(Value::as_str).collect()
            }
            _ if has(&[
                "properties",
                "additionalProperties",
                "patternProperties",
                "required",
            ]) =>
            {
                vec!["object"]
            }
            _ if has(&["items", "prefixItems"]) => vec!["array"],
            _ => vec!["unknown"],
        };
        let mut seen = HashSet::new();
        let types = kinds
            .into_iter()
            .filter(|kind| seen.insert(*kind))
            .map(|kind| match kind {
                "string" | "number" | "boolean" | "null" => Type::plain(kind),
                "integer" => Type::plain("number"),
                "array" => self.array(schema),
                "object" => self.object(schema),
                _ => Type::plain("unknown"),
            });
        Type::union(types.collect())
    }

    fn array(&mut self, schema: &'a Value) -> Type {
        let (leading, rest) = match (&schema["prefixItems"], &schema["items"]) {
            (Value::Array(leading), rest) => (leading, rest),
            (_, Value::Array(leading)) => (leading, &schema["additionalItems"]),
            (_, items) => return Type::plain(self.annotated(items).operand() + "[]"),
        };
        let required = schema["minItems"].as_u64().unwrap_or(0) as usize;
        let mut elements: Vec<String> = Vec::new();
        for (index, element) in leading.iter().enumerate() {
            let element = self.annotated(element);
            elements.push(if index < required {
                element.text
            } else {
                element.operand() + "?"
            });
        }
        if *rest != Value::Bool(false)
            && schema["maxItems"]
                .as_u64()
                .is_none_or(|most| most as usize > leading.len())
        {
            elements.push(format!("...{}[]", self.type_of(rest).operand()));
        }
        Type::plain(format!("[{}]", elements.join(", ")))
    }

    fn object(&mut self, schema: &'a Value) -> Type {
        let is_required: HashSet<&str> = required(schema).collect();
        let mut members = Vec::new();
        let mut is_cut = false;
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            let is_required = is_required.contains(name.as_str());
            if self.spent > BUDGET && !is_required {
                is_cut = true;
                continue;
            }
            members.push(self.member(name, property, is_required));
        }
        let unlisted = required(schema).filter(|name| schema["properties"].get(name).is_none());
        members.extend(
            unlisted
                .unique()
                .map(|name| format!("{}: unknown", names::key(name))),
        );

        let patterned = schema["patternProperties"]
            .as_object()
            .into_iter()
            .flat_map(Map::values);
        let additional = schema
            .get("additionalProperties")
            .filter(|more| **more != Value::Bool(false));
        let others: Vec<Type> = patterned
            .chain(additional)
            .map(|other| self.annotated(other))
            .collect();
        let others = (!others.is_empty()).then(|| Type::union(others).text);
        // Keys that match no pattern may have any value.
        let types_every_key = schema.get("additionalProperties").is_some();
        match others {
            _ if is_cut => members.push("[more: string]: unknown".into()),
            None if members.is_empty() => {
                let is_closed =
                    schema["additionalProperties"] == false || schema["properties"].is_object();
                return Type::plain(if is_closed { "{}" } else { OBJECT });
            }
            None => {}
            Some(other) if other == "unknown" && members.is_empty() => return Type::plain(OBJECT),
            // Unlike `Record`, an index signature may be recursive.
            Some(other) if other == "unknown" || (members.is_empty() && types_every_key) => {
                members.push(format!("[key: string]: {other}"))
            }
            // An index signature would bind the listed members too.
            Some(other) => members.push(format!(
                "{} [key: string]: unknown",
                comment(&format!("other keys: {other}"))
            )),
        }
        Type::plain(format!("{{ {} }}", members.join("; ")))
    }

    fn member(&mut self, name: &str, schema: &'a Value, is_required: bool) -> String {
        self.spent += name.len();
        let note = match self.detail {
            Detail::Brief | Detail::Required if is_required => {
                self.note_within(schema, BRIEF_COMMENT_CHARS)
            }
            // A default count or limit that nobody mentions cuts a result short unnoticed.
            Detail::Brief | Detail::Required if schema["default"].is_number() => {
                format!("/** default {} */ ", schema["default"])
            }
            _ => self.note(schema),
        };
        let waiting = self.waiting.len();
        let mut text = self.type_of(schema).text;
        if self.detail == Detail::Required
            && !is_required
            && (text.len() > OPTIONAL_TYPE_CHARS || self.waiting.len() > waiting)
        {
            for (unneeded, _) in self.waiting.drain(waiting..) {
                self.names.remove(&std::ptr::from_ref(unneeded));
            }
            text = "unknown".into();
        }
        format!(
            "{note}{}{}: {text}",
            names::key(name),
            if is_required { "" } else { "?" }
        )
    }

    fn note(&mut self, schema: &Value) -> String {
        if self.detail != Detail::Whole {
            return String::new();
        }
        self.note_within(schema, COMMENT_CHARS)
    }

    /// The description and constraints as a comment, with a space after it.
    fn note_within(&mut self, schema: &Value, description_chars: usize) -> String {
        if self.spent > BUDGET {
            return String::new();
        }
        let is_integer = schema["type"] == "integer"
            || schema["type"]
                .as_array()
                .is_some_and(|t| t.contains(&"integer".into()));
        let flags = [
            (is_integer, "integer"),
            (schema["deprecated"] == true, "deprecated"),
        ];
        let mut facts: Vec<String> = flags
            .iter()
            .filter(|flag| flag.0)
            .map(|flag| flag.1.into())
            .collect();
        for keyword in NOTED {
            let value = schema.get(keyword).filter(|value| !value.is_null());
            facts.extend(
                value.map(|value| format!("{keyword} {}", clip::end(&names::literal(value), 200))),
            );
        }
        let description = clip::end(
            schema["description"].as_str().unwrap_or_default(),
            description_chars,
        );
        let mut words: Vec<&str> = description.split_whitespace().collect();
        let facts = format!("({})", facts.join(", "));
        words.extend((facts != "()").then_some(facts.as_str()));
        let note = comment(&words.join(" "));
        self.spent += note.len();
        if note.is_empty() { note } else { note + " " }
    }
}
