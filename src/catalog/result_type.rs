//! The TypeScript type of the results that a tool has given. It has none of their values.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, LazyLock};

use itertools::Itertools;
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::names;
use crate::integer;
use crate::json_size::BULKY_BYTES;
use crate::mcp_result::Parts;
use crate::protocol::Shape;
use crate::record::Encoded;

/// How much of a value is looked at.
const ITEMS: usize = 20;
const MEMBERS: usize = 60;
const DEPTH: usize = 7;
const NODES: usize = 5000;
/// A longer type is shown less deeply.
const TYPE_CHARS: usize = 700;
/// How many of each tool's results are looked at: the latest small ones, and the first large ones.
const SAMPLES: usize = 4;
const SMALL_BYTES: usize = 8 << 10;
/// This many members that are objects of one type are a table.
const TABLE_ROWS: usize = 5;

/// Whoever asks first works it out.
type LazyType = Arc<LazyLock<ResultType, Box<dyn FnOnce() -> ResultType + Send>>>;

/// What a session has seen of each tool's results.
#[derive(Default)]
pub(crate) struct SeenResults(HashMap<String, Samples>);

/// Small results are kept as they are, so that a call pays nothing until somebody asks.
#[derive(Clone, Default)]
pub(crate) struct Samples {
    small: Vec<Encoded>,
    large: Option<LazyType>,
    large_count: usize,
}

impl SeenResults {
    pub fn note(&mut self, tool: &str, value: &Encoded) {
        let samples = match self.0.get_mut(tool) {
            Some(samples) => samples,
            None => self.0.entry(tool.to_owned()).or_default(),
        };
        if value.text.len() <= SMALL_BYTES {
            if samples.small.len() == SAMPLES {
                // The first stays, in case later ones are all empty.
                samples.small.remove(1);
            }
            samples.small.push(value.clone());
        } else if samples.large_count < SAMPLES {
            samples.large_count += 1;
            samples.add_large(value);
        }
    }

    pub fn of(&self, tool: &str) -> Option<Samples> {
        self.0.get(tool).cloned()
    }
}

impl Samples {
    pub fn result_type(self) -> ResultType {
        let mut result_type = known(self.large);
        for value in &self.small {
            result_type.add(value);
        }
        result_type
    }

    /// The type is worked out at once, so that the value need not be kept.
    fn add_large(&mut self, value: &Encoded) {
        let (earlier, sample) = (self.large.take(), value.clone());
        let later: LazyType = Arc::new(LazyLock::new(Box::new(move || {
            let mut result_type = known(earlier);
            result_type.add(&sample);
            result_type
        })));
        self.large = Some(later.clone());
        let work_out = move || {
            LazyLock::force(&later);
        };
        if value.text.len() < BULKY_BYTES {
            work_out();
        } else {
            // The session's other runs wait for this step. With no thread, the first reader does it.
            let _ = std::thread::Builder::new().spawn(work_out);
        }
    }
}

fn known(result_type: Option<LazyType>) -> ResultType {
    result_type.map_or_else(ResultType::default, |lazy| ResultType::clone(&lazy))
}

#[derive(Clone, Default)]
pub(crate) struct ResultType {
    /// The value itself, or for an MCP result what `json()` gives.
    data: Node,
    /// What the values that are strings hold as JSON.
    in_text: Node,
    pub is_mcp: bool,
}

impl ResultType {
    pub fn add(&mut self, value: &Encoded) {
        match value.shape {
            Shape::Json => self.data.add(&value.text),
            Shape::Text => {
                self.data.is_string = true;
                if value.text.trim_start().starts_with(['{', '[']) {
                    self.in_text.add(&value.text);
                }
            }
            Shape::Mcp => {
                self.is_mcp = true;
                if let Some(json) = Parts::of(&value.text).data() {
                    self.data.add(&json);
                }
            }
        }
    }

    /// `None` for MCP results that had no JSON.
    pub fn text(&self) -> Option<String> {
        let data = self.data.text()?;
        Some(match self.in_text.text() {
            Some(inner) => format!("{data} /* JSON of {} */", inner.replace("*/", "*\\/")),
            None => data,
        })
    }
}

/// All the values that have stood in one place.
#[derive(Clone, Default)]
struct Node {
    is_string: bool,
    is_number: bool,
    is_bigint: bool,
    is_boolean: bool,
    is_null: bool,
    items: Option<Box<Node>>,
    object: Option<Box<ObjectType>>,
}

#[derive(Clone, Default)]
struct ObjectType {
    count: usize,
    members: Vec<Member>,
    /// The members whose keys are data.
    others: Node,
    others_count: usize,
    has_more: bool,
}

#[derive(Clone)]
struct Member {
    key: String,
    count: usize,
    node: Node,
}

/// Whether a key is an id, a token, an address, a path, a date or a phrase, and so not part of a type.
/// In a row of an array, a phrase is a column's heading.
fn is_data(key: &str, is_in_row: bool) -> bool {
    let digits = key.bytes().filter(u8::is_ascii_digit).count();
    key.len() > 40
        || digits > 3
        || key.starts_with(|c: char| c.is_ascii_digit())
        || key.trim_start_matches('@').contains(['@', '/', '\\', '.'])
        || (!is_in_row && key.contains(char::is_whitespace))
        || is_token(key)
}

/// Whether a key ends in a long word whose letters and digits are mixed as no name's are.
fn is_token(key: &str) -> bool {
    let word = key.rsplit(|c: char| !c.is_ascii_alphanumeric()).next();
    let word = word.unwrap_or_default().as_bytes();
    if word.len() < 9 {
        return false;
    }
    let count_pairs = |is_counted: fn(&u8, &u8) -> bool| {
        word.iter()
            .tuple_windows()
            .filter(|(a, b)| is_counted(a, b))
            .count()
    };
    // As camelCase is split.
    let pieces = 1 + count_pairs(|a, b| {
        a.is_ascii_digit() != b.is_ascii_digit()
            || (a.is_ascii_lowercase() && b.is_ascii_uppercase())
    });
    if pieces >= 5 && word.len() < 3 * pieces {
        return true;
    }
    let has_inner_digit = count_pairs(|a, b| a.is_ascii_digit() && b.is_ascii_uppercase()) > 0;
    if !word.iter().any(u8::is_ascii_lowercase) {
        return has_inner_digit;
    }
    let has_prefix = word.len() < key.trim_start_matches(['_', '$', '@']).len();
    has_prefix
        && (has_inner_digit
            || count_pairs(|a, b| a.is_ascii_uppercase() && b.is_ascii_uppercase()) > 0)
}

impl Node {
    fn add(&mut self, json: &str) {
        let mut merged = self.clone();
        let reading = TypeVisitor {
            node: &mut merged,
            depth: DEPTH,
            is_item: false,
            budget: &mut { NODES },
        };
        let mut reader = serde_json::Deserializer::from_str(json);
        if reading
            .deserialize(&mut reader)
            .and_then(|()| reader.end())
            .is_ok()
        {
            *self = merged;
        }
    }

    fn text(&self) -> Option<String> {
        let mut texts = (1..=DEPTH)
            .rev()
            .map(|depth| self.alternatives(depth).join(" | "));
        let text = texts
            .find(|text| text.len() <= TYPE_CHARS)
            .unwrap_or_else(|| self.written(1));
        Some(text).filter(|text| !text.is_empty())
    }

    fn alternatives(&self, depth: usize) -> Vec<String> {
        let object = self.object.as_ref().map(|object| object.written(depth));
        let array = self
            .items
            .as_ref()
            .map(|items| match &items.alternatives(depth)[..] {
                [] => "any[]".to_owned(),
                [only] => format!("{only}[]"),
                several => format!("({})[]", several.join(" | ")),
            });
        let scalars = [
            (self.is_string, "string"),
            (self.is_number, "number"),
            (self.is_bigint, "bigint"),
            (self.is_boolean, "boolean"),
            (self.is_null, "null"),
        ];
        let scalars = scalars
            .into_iter()
            .filter(|(is_seen, _)| *is_seen)
            .map(|(_, name)| name.to_owned());
        object.into_iter().chain(array).chain(scalars).collect()
    }

    fn written(&self, depth: usize) -> String {
        match self.alternatives(depth).join(" | ") {
            nothing if nothing.is_empty() => "any".into(),
            text => text,
        }
    }
}

impl ObjectType {
    fn written(&self, depth: usize) -> String {
        let Some(depth) = depth.checked_sub(1) else {
            return "object".into();
        };
        let types: Vec<String> = self
            .members
            .iter()
            .map(|member| member.node.written(depth))
            .collect();
        let others = self.others.alternatives(depth).join(" | ");
        let named_count: usize = self.members.iter().map(|member| member.count).sum();
        // Many members of one type are a table, whose keys are data too. So are a few among more
        // whose keys are data.
        let is_table = types.iter().all_equal()
            && (self.has_more
                || (types.len() >= TABLE_ROWS && types[0].starts_with("{ "))
                || (self.others_count > named_count && types.first() == Some(&others)));
        if is_table && let Some(row) = types.first() {
            return format!("{{ [key: string]: {row} }}");
        }
        let mut members = Vec::new();
        for (member, text) in self.members.iter().zip(&types) {
            let optional = if member.count < self.count { "?" } else { "" };
            members.push(format!("{}{optional}: {text}", names::key(&member.key)));
        }
        if members.is_empty() && !others.is_empty() {
            members.push(format!("[key: string]: {others}"));
        } else if self.has_more || !others.is_empty() {
            members.push("[key: string]: any".into());
        }
        if members.is_empty() {
            return "object".into();
        }
        format!("{{ {} }}", members.join("; "))
    }

    /// Where the value of this key belongs, unless there are too many.
    fn node_for(&mut self, key: String, is_row: bool) -> Option<&mut Node> {
        if is_data(&key, is_row) {
            self.others_count += 1;
            return Some(&mut self.others);
        }
        let position = self.members.iter().position(|member| member.key == key);
        if position.is_none() && self.members.len() == MEMBERS {
            self.has_more = true;
            return None;
        }
        let position = position.unwrap_or_else(|| {
            self.members.push(Member {
                key,
                count: 0,
                node: Node::default(),
            });
            self.members.len() - 1
        });
        self.members[position].count += 1;
        Some(&mut self.members[position].node)
    }
}

/// Merges one value into a node, without building it.
struct TypeVisitor<'a> {
    node: &'a mut Node,
    depth: usize,
    /// The value is in an array.
    is_item: bool,
    /// How many more values are looked at.
    budget: &'a mut usize,
}

impl<'de> DeserializeSeed<'de> for TypeVisitor<'_> {
    type Value = ();

    fn deserialize<D: serde::Deserializer<'de>>(self, json: D) -> Result<(), D::Error> {
        if *self.budget == 0 || self.depth == 0 {
            return json.deserialize_ignored_any(IgnoredAny).map(drop);
        }
        *self.budget -= 1;
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for TypeVisitor<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.node.is_null = true;
        Ok(())
    }

    fn visit_bool<E>(self, _: bool) -> Result<(), E> {
        self.node.is_boolean = true;
        Ok(())
    }

    fn visit_str<E>(self, _: &str) -> Result<(), E> {
        self.node.is_string = true;
        Ok(())
    }

    fn visit_f64<E>(self, _: f64) -> Result<(), E> {
        self.node.is_number = true;
        Ok(())
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        // Whether a larger one is a BigInt depends on its digits.
        self.node.is_bigint |= !integer::is_in_exact_range(number.into());
        self.node.is_number = true;
        Ok(())
    }

    fn visit_i64<E: serde::de::Error>(self, number: i64) -> Result<(), E> {
        self.visit_u64(number.unsigned_abs())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let node = self.node.items.get_or_insert_default();
        for _ in 0..ITEMS {
            let item = TypeVisitor {
                node,
                depth: self.depth - 1,
                is_item: true,
                budget: self.budget,
            };
            if items.next_element_seed(item)?.is_none() {
                return Ok(());
            }
        }
        IgnoredAny.visit_seq(items).map(drop)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<(), A::Error> {
        let mut next = members.next_key::<String>()?;
        // This is how a number comes if another crate turns on serde_json's `arbitrary_precision`.
        if next.as_deref() == Some("$serde_json::private::Number") {
            self.node.is_number = true;
            return members.next_value::<IgnoredAny>().map(drop);
        }
        let object = self.node.object.get_or_insert_default();
        object.count += 1;
        while let Some(key) = next {
            match object.node_for(key, self.is_item) {
                Some(node) => members.next_value_seed(TypeVisitor {
                    node,
                    is_item: false,
                    depth: self.depth - 1,
                    budget: self.budget,
                })?,
                None => drop(members.next_value::<IgnoredAny>()?),
            }
            next = members.next_key()?;
        }
        Ok(())
    }
}
