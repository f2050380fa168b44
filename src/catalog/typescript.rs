//! JSON Schema as a compact TypeScript declaration.

use std::collections::{HashMap, HashSet, VecDeque};

use serde_json::{Map, Value};

use super::{names, validate};
use crate::clip;
use crate::tool::Tool;

/// Past this many bytes, what is left of a schema is `unknown`.
const BUDGET: usize = 64_000;
const COMMENT_CHARS: usize = 4000;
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

pub(super) fn signature(tool: &Tool) -> String {
    let mut writer = Writer::new(tool.input_schema());
    let args = match writer.root() {
        args if args.text == "unknown" => OBJECT.into(),
        args => args.text,
    };
    let schema = tool.input_schema();
    let needs_args = ["$ref", "allOf", "anyOf", "oneOf"]
        .iter()
        .any(|keyword| schema.get(keyword).is_some())
        || schema["required"]
            .as_array()
            .is_some_and(|required| !required.is_empty())
        || schema.get("type").is_some_and(|kind| kind != "object");
    let result = tool.output_schema().map(|schema| {
        (writer.document, writer.names) = (schema, HashMap::new());
        writer.root().text
    });
    let mut result = result
        .filter(|result| result != "unknown")
        .unwrap_or("any".into());
    if tool.has_mcp_result() {
        result = format!("{{ output: string; json(): {result}; content: any[] }}");
    }
    let (name, optional) = (names::key(tool.name()), if needs_args { "" } else { "?" });
    format!(
        "{}declare const tools: {{ {name}(args{optional}: {args}): Promise<{result}> }};",
        writer.declarations
    )
}

/// `text` as a doc comment, which nothing in it can end.
pub(super) fn comment(text: &str) -> String {
    let text = text.trim().replace("*/", "*\\/");
    if text.is_empty() {
        text
    } else {
        format!("/** {text} */")
    }
}

const OBJECT: &str = "Record<string, unknown>";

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
        match types.iter().any(|t| t.text == "unknown") {
            true => Self::plain("unknown"),
            false => Self::join(types, " | ", "never"),
        }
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

struct Writer<'a> {
    document: &'a Value,
    /// The names of the document's referenced schemas, by their addresses.
    names: HashMap<*const Value, String>,
    taken: HashSet<String>,
    /// Named, but not yet declared.
    waiting: VecDeque<(&'a Value, String)>,
    declarations: String,
    spent: usize,
}

impl<'a> Writer<'a> {
    fn new(document: &'a Value) -> Self {
        let taken = ["Record", "Promise"].map(String::from).into();
        Self {
            document,
            names: HashMap::new(),
            taken,
            waiting: VecDeque::new(),
            declarations: String::new(),
            spent: 0,
        }
    }

    fn root(&mut self) -> Type {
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
        root
    }

    /// Whether `from` is `goal` again with no object or array between, which no type can say.
    fn leads_to(&self, from: &'a Value, goal: &Value, seen: &mut HashSet<*const Value>) -> bool {
        let referenced = from["$ref"]
            .as_str()
            .and_then(|to| validate::target(to, self.document));
        let combined = ["allOf", "anyOf", "oneOf"]
            .into_iter()
            .filter_map(|key| from[key].as_array())
            .flatten();
        referenced.into_iter().chain(combined).any(|next| {
            std::ptr::eq(next, goal)
                || (seen.len() < 200 && seen.insert(next) && self.leads_to(next, goal, seen))
        })
    }

    fn reference(&mut self, to: &str) -> Type {
        let Some(schema) = validate::target(to, self.document) else {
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
        parts.extend(schema["$ref"].as_str().map(|to| self.reference(to)));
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
        let whole = Type::intersection(parts);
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
            let required = schema["required"]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str);
            let members: Vec<_> = required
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
            let literals: Vec<_> = values
                .iter()
                .map(|value| Type::plain(names::literal(value)))
                .collect();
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
            _ if has(&["properties", "additionalProperties", "patternProperties"]) => {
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
        let required = schema["required"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(Value::as_str);
        let required: HashSet<&str> = required.collect();
        let mut members = Vec::new();
        for (name, property) in schema["properties"].as_object().into_iter().flatten() {
            if self.spent > BUDGET {
                members.push("[more: string]: unknown".into());
                break;
            }
            self.spent += name.len();
            let (note, optional) = (
                self.note(property),
                if required.contains(name.as_str()) {
                    ""
                } else {
                    "?"
                },
            );
            members.push(format!(
                "{note}{}{optional}: {}",
                names::key(name),
                self.type_of(property).text
            ));
        }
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
        let closed = schema["additionalProperties"] == false || schema["properties"].is_object();
        // Unlike `Record`, an index signature may be recursive.
        let others = (!others.is_empty()).then(|| match Type::union(others).text {
            other if other == "unknown" => OBJECT.to_owned(),
            other => format!("{{ [key: string]: {other} }}"),
        });
        match (members.is_empty(), others) {
            (true, None) => Type::plain(if closed { "{}" } else { OBJECT }),
            (true, Some(others)) => Type::plain(others),
            (false, None) => Type::plain(format!("{{ {} }}", members.join("; "))),
            (false, Some(others)) => Type {
                text: format!("{{ {} }} & {others}", members.join("; ")),
                compound: true,
            },
        }
    }

    /// The description and constraints as a comment, with a space after it.
    fn note(&mut self, schema: &Value) -> String {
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
            COMMENT_CHARS,
        );
        let mut words: Vec<&str> = description.split_whitespace().collect();
        let facts = format!("({})", facts.join(", "));
        words.extend((facts != "()").then_some(facts.as_str()));
        let note = comment(&words.join(" "));
        self.spent += note.len();
        if note.is_empty() { note } else { note + " " }
    }
}
