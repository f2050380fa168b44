//! Checks a call's arguments against its tool's schema.

use jsonschema::ValidationError;
use jsonschema::error::ValidationErrorKind;
use serde_json::{Map, Value, json};

use super::TOOL_SEARCH;
use super::listed::{self, Listed};
use super::references::{self, References};
use super::repair::{self, Compiled};
use crate::clip;
use crate::json_size::{ValueSize, children};
use crate::limits::VALUE_DEPTH;
use crate::output::{ToolError, ToolErrorKind};
use crate::sketch::{self, Gap};
use crate::tool::Tool;

const FAULTS_SHOWN: usize = 8;
/// The most values, and the most faults that they might have, that are worth listing.
const EXPLAINED_VALUES: usize = 50_000;
const EXPLAINED_FAULTS: usize = 500_000;
const SIGNATURE_CHARS: usize = 8000;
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
    compiled: Option<Compiled>,
    /// The property that a lone string stands for.
    sole_string: Option<String>,
    takes_only_objects: bool,
    /// As a handler of `()` does.
    takes_null: bool,
    stack_bytes: usize,
    has_references: bool,
    alternatives: usize,
}

impl Checker {
    pub fn new(tool: &Tool) -> Self {
        let original = tool.input_schema();
        let targets = References::of(original);
        let references = references::schemas(original)
            .iter()
            .filter(|schema| schema["$ref"].is_string())
            .count();
        let stack_bytes = (references.min(30_000) + 8) * STACK_PER_REFERENCE;
        let root = targets.follow(original);
        let takes_null = has_type(root, "null") && !has_type(root, "object");
        let sole_string = match root["required"].as_array().map(Vec::as_slice) {
            Some([Value::String(name)]) => {
                has_type(targets.follow(&root["properties"][name]), "string").then(|| name.clone())
            }
            _ => None,
        };
        if tool.traits().unvalidated {
            return Self {
                sole_string,
                takes_null,
                ..Self::default()
            };
        }
        // A search that ignores an argument does no harm, and a refusal would cost a turn.
        let listed = if tool.name() == TOOL_SEARCH {
            None
        } else {
            Listed::of(original, &targets)
        };
        Self {
            listed,
            has_conditionals: has_keyword(original, &CONDITIONALS),
            compiled: stacker::maybe_grow(stack_bytes, stack_bytes, || {
                repair::compile(original.clone())
            }),
            takes_null,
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
            (args, _) if self.takes_null && (args.is_null() || args == json!({})) => Value::Null,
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
        self.if_invalid(&args, |compiled| {
            faults.extend(self.faults(compiled, &args))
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
        self.if_invalid(&args, |compiled| {
            if !self.has_conditionals && self.can_list_faults(&args) {
                let sure = compiled
                    .validator
                    .iter_errors(&args)
                    .filter(|fault| is_sure(fault, sketch));
                faults.extend(explain(compiled, sure));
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

    fn if_invalid(&self, args: &Value, explain: impl FnOnce(&Compiled)) {
        if let Some(compiled) = &self.compiled {
            stacker::maybe_grow(self.stack_bytes, self.stack_bytes, || {
                if !compiled.validator.is_valid(args) {
                    explain(compiled);
                }
            });
        }
    }

    /// jsonschema lists every fault under every alternative, which through references can double
    /// with each level of the value. So it is asked only for what is sure to be affordable.
    fn can_list_faults(&self, args: &Value) -> bool {
        let ValueSize { values, depth } = ValueSize::of(args);
        let levels = if self.has_references { depth } else { 1 };
        values <= EXPLAINED_VALUES
            && self
                .alternatives
                .saturating_pow(levels)
                .saturating_mul(values)
                <= EXPLAINED_FAULTS
    }

    fn faults(&self, compiled: &Compiled, args: &Value) -> Vec<String> {
        if self.can_list_faults(args) {
            explain(compiled, compiled.validator.iter_errors(args))
        } else if self.alternatives == 1 {
            explain(
                compiled,
                compiled.validator.validate(args).err().into_iter(),
            )
        } else if compiled.may_give_up {
            Vec::new()
        } else {
            vec![
                "args: they do not fit the signature, and are too large or deep to say where"
                    .into(),
            ]
        }
    }
}

/// A line for each of the first faults, with patterns as the schema has them.
fn explain<'a>(
    compiled: &Compiled,
    faults: impl Iterator<Item = ValidationError<'a>>,
) -> Vec<String> {
    let real = faults.filter(|fault| !has_given_up(fault));
    real.take(FAULTS_SHOWN)
        .map(|fault| describe(&fault, &compiled.patterns))
        .collect()
}

/// Whether the only trouble is that a pattern took too long.
fn has_given_up(fault: &ValidationError) -> bool {
    match fault.kind() {
        ValidationErrorKind::BacktrackLimitExceeded { .. } => true,
        ValidationErrorKind::AnyOf { context } => {
            context.iter().any(|faults| faults.iter().all(has_given_up))
        }
        _ => false,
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

fn shown(value: &Value) -> String {
    clip::end(&value.to_string(), 120).into_owned()
}

/// The path, what was expected and what came.
fn describe(fault: &ValidationError, patterns: &[(String, String)]) -> String {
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
            return describe(inner, patterns);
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
    let mut problem = fault.masked_with(shown(fault.instance())).to_string();
    for (rewritten, original) in patterns {
        problem = problem.replace(&format!("\"{rewritten}\""), &format!("\"{original}\""));
    }
    format!(
        "args{}: {}",
        clip::line(&path, 200),
        clip::line(&problem, 400)
    )
}
