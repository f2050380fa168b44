//! Checks a call's arguments against its tool's schema.

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, PatternOptions, ValidationError, Validator};
use serde_json::{Map, Value, json};

use super::TOOL_SEARCH;
use super::listed::{self, Listed};
use crate::clip;
use crate::limits::VALUE_DEPTH;
use crate::output::{ToolError, ToolErrorKind};
use crate::sketch::{self, Gap};
use crate::tool::Tool;

const FAULTS_SHOWN: usize = 8;
/// The most values, and the most faults that they might have, that are worth listing.
const EXPLAINED_VALUES: usize = 50_000;
const EXPLAINED_FAULTS: usize = 500_000;
const SIGNATURE_CHARS: usize = 8000;
/// How many broken keywords are taken out before the whole schema counts as broken.
const REPAIRS: usize = 256;
/// jsonschema recurses along references without a check.
const STACK_PER_REFERENCE: usize = if cfg!(debug_assertions) {
    128 << 10
} else {
    32 << 10
};

/// With one of these, what a schema demands of one part of a value can depend on another part.
const CONDITIONALS: [&str; 5] = [
    "if",
    "dependentSchemas",
    "dependencies",
    "unevaluatedProperties",
    "unevaluatedItems",
];

/// What becomes of a top-level argument that the schema does not list.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unlisted {
    Refused,
    /// As it was when checkpoints had format 1.
    Passed,
}

#[derive(Default)]
pub(super) struct Checker {
    listed: Option<Listed>,
    has_conditionals: bool,
    /// `None` accepts anything.
    validator: Option<Validator>,
    /// The property that a lone string stands for.
    sole_string: Option<String>,
    takes_only_objects: bool,
    stack_bytes: usize,
    has_references: bool,
    alternatives: usize,
}

impl Checker {
    pub fn new(tool: &Tool) -> Self {
        let original = tool.input_schema();
        let mut schema = original.clone();
        let references = mend(
            &mut schema,
            original,
            Draft::default().detect(original) == Draft::Draft4,
        );
        let stack_bytes = (references.min(30_000) + 8) * STACK_PER_REFERENCE;
        let root = dereference(original, original);
        let sole_string = match root["required"].as_array().map(Vec::as_slice) {
            Some([Value::String(name)]) => {
                has_type(dereference(&root["properties"][name], original), "string")
                    .then(|| name.clone())
            }
            _ => None,
        };
        if tool.traits().unvalidated {
            return Self {
                sole_string,
                ..Self::default()
            };
        }
        Self {
            // A search that ignores an argument does no harm, and a refusal would cost a turn.
            listed: Listed::of(original).filter(|_| tool.name() != TOOL_SEARCH),
            has_conditionals: has_keyword(original, &CONDITIONALS),
            validator: stacker::maybe_grow(stack_bytes, stack_bytes, || compile(schema)),
            sole_string,
            has_references: references > 0,
            alternatives: most_alternatives(original),
            takes_only_objects: root.get("type").is_none_or(|kind| kind == "object"),
            stack_bytes: stack_bytes + references.min(1) * VALUE_DEPTH * 2048,
        }
    }

    /// The arguments as the tool takes them, or a line for each fault.
    pub fn check(&self, args: Value, unlisted: Unlisted) -> Result<Value, Vec<String>> {
        let args = match (args, &self.sole_string) {
            (Value::Null, _) => json!({}),
            (Value::String(text), Some(name)) => {
                Value::Object(Map::from_iter([(name.clone(), text.into())]))
            }
            (args, _) => args,
        };
        if self.takes_only_objects && !args.is_object() {
            return Err(vec![format!(
                "args: expected an object, got {}",
                shown(&args)
            )]);
        }
        let mut faults = Vec::new();
        if unlisted == Unlisted::Refused {
            faults = self.unlisted(args.as_object().into_iter().flat_map(Map::keys));
        }
        self.if_invalid(&args, |validator| {
            faults.extend(self.faults(validator, &args))
        });
        if faults.is_empty() {
            Ok(args)
        } else {
            Err(without_repetition(faults))
        }
    }

    /// The faults that a sketch has whatever fills its gaps.
    pub fn sure_faults(&self, sketch: &Value) -> Vec<String> {
        if Gap::of(sketch).is_some() {
            return Vec::new();
        }
        let args = sketch::fill(sketch);
        if sketch::is_whole(sketch) {
            return self
                .check(args, Unlisted::Refused)
                .err()
                .unwrap_or_default();
        }
        let members = sketch.as_object().into_iter().flatten();
        let present = members.filter(|(key, member)| *key != Gap::KEY && is_present(member));
        let mut faults = self.unlisted(present.map(|(key, _)| key));
        self.if_invalid(&args, |validator| {
            if !self.has_conditionals && self.can_list_faults(&args) {
                let sure = validator
                    .iter_errors(&args)
                    .filter(|fault| is_sure(fault, sketch));
                faults.extend(sure.take(FAULTS_SHOWN).map(|fault| describe(&fault)));
            }
        });
        without_repetition(faults)
    }

    fn unlisted<'a>(&self, given: impl Iterator<Item = &'a String>) -> Vec<String> {
        match &self.listed {
            Some(listed) => listed.faults(given).take(FAULTS_SHOWN).collect(),
            None => Vec::new(),
        }
    }

    fn if_invalid(&self, args: &Value, explain: impl FnOnce(&Validator)) {
        if let Some(validator) = &self.validator {
            stacker::maybe_grow(self.stack_bytes, self.stack_bytes, || {
                if !validator.is_valid(args) {
                    explain(validator);
                }
            });
        }
    }

    /// jsonschema lists every fault under every alternative, which through references can double
    /// with each level of the value. So it is asked only for what is sure to be affordable.
    fn can_list_faults(&self, args: &Value) -> bool {
        let (values, depth) = measure(args);
        let levels = if self.has_references { depth } else { 1 };
        values <= EXPLAINED_VALUES
            && self
                .alternatives
                .saturating_pow(levels)
                .saturating_mul(values)
                <= EXPLAINED_FAULTS
    }

    fn faults(&self, validator: &Validator, args: &Value) -> Vec<String> {
        if self.can_list_faults(args) {
            validator
                .iter_errors(args)
                .take(FAULTS_SHOWN)
                .map(|fault| describe(&fault))
                .collect()
        } else if self.alternatives == 1 {
            validator
                .validate(args)
                .err()
                .iter()
                .map(describe)
                .collect()
        } else {
            vec![
                "args: they do not fit the signature, and are too large or deep to say where"
                    .into(),
            ]
        }
    }
}

/// The validator's line about other arguments says less than ours, which come before it.
fn without_repetition(mut faults: Vec<String>) -> Vec<String> {
    if faults
        .first()
        .is_some_and(|fault| fault.contains(listed::NO_SUCH_ARGUMENT))
    {
        faults.retain(|fault| !fault.starts_with("args: Additional properties"));
    }
    faults
}

fn is_present(sketch: &Value) -> bool {
    Gap::of(sketch) != Some(Gap::MaybeAbsent)
}

/// Whether a fault of the filled sketch would be there however it was filled.
fn is_sure(fault: &ValidationError, sketch: &Value) -> bool {
    let Some(part) = sketch.pointer(fault.instance_path().as_str()) else {
        return false;
    };
    match fault.kind() {
        _ if Gap::of(part).is_some() => false,
        ValidationErrorKind::Type { .. } => true,
        ValidationErrorKind::Required { .. } => !sketch::has_more_members(part),
        ValidationErrorKind::AdditionalProperties { unexpected } => {
            unexpected.iter().any(|key| is_present(&part[key]))
        }
        _ => sketch::is_whole(part),
    }
}

fn has_keyword(schema: &Value, keywords: &[&str]) -> bool {
    keywords.iter().any(|keyword| schema.get(keyword).is_some())
        || children(schema).any(|child| has_keyword(child, keywords))
}

/// How many values `value` consists of, and how deeply they nest.
fn measure(value: &Value) -> (usize, u32) {
    children(value)
        .map(measure)
        .fold((1, 0), |(values, depth), inner| {
            (values + inner.0, depth.max(inner.1 + 1))
        })
}

fn children(value: &Value) -> impl Iterator<Item = &Value> {
    value
        .as_array()
        .into_iter()
        .flatten()
        .chain(value.as_object().into_iter().flat_map(Map::values))
}

/// The length of the longest `anyOf` or `oneOf`, or 1.
fn most_alternatives(schema: &Value) -> usize {
    let own = ["anyOf", "oneOf"]
        .into_iter()
        .filter_map(|keyword| Some(schema[keyword].as_array()?.len().max(2)));
    own.chain(children(schema).map(most_alternatives))
        .fold(1, usize::max)
}

pub(super) fn error(tool: &str, faults: &[String], signature: Option<&str>) -> ToolError {
    let mut message = format!("invalid arguments for {tool}:\n- {}", faults.join("\n- "));
    if let Some(signature) = signature {
        message.push('\n');
        message += &clip::end(signature, SIGNATURE_CHARS);
    }
    ToolError::new(ToolErrorKind::InvalidArguments, message)
}

fn has_type(schema: &Value, kind: &str) -> bool {
    schema["type"] == kind
        || schema["type"]
            .as_array()
            .is_some_and(|kinds| kinds.iter().any(|k| k == kind))
}

/// What a `$ref` points to in its own document.
pub(super) fn target<'a>(reference: &str, root: &'a Value) -> Option<&'a Value> {
    fn find<'a>(node: &'a Value, is_it: &impl Fn(&Value) -> bool) -> Option<&'a Value> {
        if is_it(node) {
            Some(node)
        } else {
            children(node).find_map(|child| find(child, is_it))
        }
    }
    let (document, fragment) = reference.split_once('#').unwrap_or((reference, ""));
    let document = if document.is_empty() {
        root
    } else {
        find(root, &|node| node["$id"] == document)?
    };
    let found = match fragment.is_empty() || fragment.starts_with('/') {
        true => document.pointer(
            &percent_encoding::percent_decode_str(fragment)
                .decode_utf8()
                .ok()?,
        ),
        false => find(document, &|node| {
            node["$anchor"] == fragment || node["$id"] == reference
        }),
    };
    found.filter(|schema| schema.is_object() || schema.is_boolean())
}

fn dereference<'a>(schema: &'a Value, root: &'a Value) -> &'a Value {
    let chain = std::iter::successors(Some(schema), |schema| {
        target(schema["$ref"].as_str()?, root)
    });
    chain.take(16).last().unwrap_or(schema)
}

/// Takes out dangling references, and rewrites the older forms that real schemas mix into newer
/// drafts. Gives the number of references left.
fn mend(schema: &mut Value, root: &Value, is_draft_4: bool) -> usize {
    let members = match schema {
        Value::Object(members) => members,
        Value::Array(items) => {
            return items
                .iter_mut()
                .map(|item| mend(item, root, is_draft_4))
                .sum();
        }
        _ => return 0,
    };
    let resolves = members
        .get("$ref")
        .and_then(Value::as_str)
        .map(|to| target(to, root).is_some());
    if resolves == Some(false) {
        members.shift_remove("$ref");
    }
    if members.get("nullable") == Some(&Value::Bool(true)) {
        if let Some(kind @ Value::String(_)) = members.get_mut("type") {
            *kind = json!([kind, "null"]);
        }
        if let Some(Value::Array(values)) = members.get_mut("enum") {
            values.extend((!values.contains(&Value::Null)).then_some(Value::Null));
        }
    }
    for (flag, bound) in [
        ("exclusiveMinimum", "minimum"),
        ("exclusiveMaximum", "maximum"),
    ] {
        if !is_draft_4 && members.get(flag) == Some(&Value::Bool(true)) {
            members
                .shift_remove(bound)
                .map(|bound| members.insert(flag.into(), bound));
        }
    }
    let below = members
        .iter_mut()
        .map(|(keyword, below)| match (keyword.as_str(), below) {
            ("const" | "enum" | "default" | "examples", _) => 0,
            (
                "properties" | "patternProperties" | "$defs" | "definitions",
                Value::Object(named),
            ) => named
                .values_mut()
                .map(|schema| mend(schema, root, is_draft_4))
                .sum(),
            (_, below) => mend(below, root, is_draft_4),
        });
    usize::from(resolves == Some(true)) + below.sum::<usize>()
}

/// Compiles all of `schema` that is sound: a keyword that is refused is taken out.
fn compile(mut schema: Value) -> Option<Validator> {
    let mut draft = match Draft::default().detect(&schema) {
        known @ (Draft::Draft4 | Draft::Draft6 | Draft::Draft7 | Draft::Draft201909) => known,
        _ => Draft::Draft202012,
    };
    if let Some(members) = schema.as_object_mut() {
        members.shift_remove("$schema");
    }
    for _ in 0..REPAIRS {
        let patterns = PatternOptions::fancy_regex().backtrack_limit(100_000);
        let options = jsonschema::options()
            .offline()
            .with_draft(draft)
            .with_pattern_options(patterns);
        let path = match options.should_validate_formats(false).build(&schema) {
            Ok(validator) => return Some(validator),
            Err(error) => error.instance_path().as_str().to_owned(),
        };
        // A list of `items` is how drafts before 2020-12 write a tuple.
        if draft == Draft::Draft202012
            && path.ends_with("/items")
            && schema.pointer(&path)?.is_array()
        {
            draft = Draft::Draft201909;
            continue;
        }
        remove(&mut schema, &path)?;
    }
    None
}

fn remove(schema: &mut Value, path: &str) -> Option<()> {
    let (parent, key) = path.rsplit_once('/')?;
    // A broken property stays, as one that accepts anything.
    if parent.ends_with("/properties")
        && schema
            .pointer(path)
            .is_some_and(|broken| *broken != json!({}))
    {
        *schema.pointer_mut(path)? = json!({});
        return Some(());
    }
    match schema.pointer_mut(parent)? {
        Value::Object(members) => members
            .shift_remove(&key.replace("~1", "/").replace("~0", "~"))
            .map(drop),
        _ => remove(schema, parent),
    }
}

fn shown(value: &Value) -> String {
    clip::end(&value.to_string(), 120).into_owned()
}

/// The path, what was expected and what came.
fn describe(fault: &ValidationError) -> String {
    // Of several alternatives, the one that was followed furthest is most likely the one meant.
    if let ValidationErrorKind::AnyOf { context } | ValidationErrorKind::OneOfNotValid { context } =
        fault.kind()
    {
        let wrong_kind = |f: &ValidationError| {
            matches!(f.kind(), ValidationErrorKind::Constant { .. })
                || matches!(f.kind(), ValidationErrorKind::Type { .. })
                    && f.instance_path() == fault.instance_path()
        };
        let mut likely = context
            .iter()
            .filter(|faults| !faults.iter().any(wrong_kind));
        if let (Some([inner, ..]), None) = (likely.next().map(Vec::as_slice), likely.next()) {
            return describe(inner);
        }
    }
    let steps = fault
        .instance_path()
        .as_str()
        .split('/')
        .skip(1)
        .map(|step| match step.parse::<usize>() {
            Ok(index) => format!("[{index}]"),
            Err(_) => format!(".{}", step.replace("~1", "/").replace("~0", "~")),
        });
    let path = steps.collect::<String>();
    let problem = fault.masked_with(shown(fault.instance())).to_string();
    format!(
        "args{}: {}",
        clip::line(&path, 200),
        clip::line(&problem, 400)
    )
}
