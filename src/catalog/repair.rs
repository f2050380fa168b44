//! Makes a validator that refuses nothing which the tool's own validator might accept.
//!
//! A part of a schema that is broken, or that we do not enforce, accepts anything. Under `oneOf`,
//! `not` or `if`, accepting more can cause a refusal, so those are loosened wherever they hold one.

use std::collections::{HashMap, HashSet};

use jsonschema::{Draft, PatternOptions, Validator};
use serde_json::{Map, Value, json};

use super::patterns::{self, PatternReading};
use super::references::{self, Address, References};

/// How many broken keywords are taken out before the whole schema counts as broken.
const REPAIRS: usize = 256;
/// Marks a schema that accepts more than it was written to.
const LOOSENED: &str = "x-toolscript-loosened";
/// A schema with one of these may accept more here than in the tool.
const UNENFORCED: [&str; 5] = [
    LOOSENED,
    "format",
    "contentEncoding",
    "contentMediaType",
    "discriminator",
];
/// With one of these, a pattern needs backtracking, and so may give up.
const BACKTRACKING: [&str; 6] = ["(?=", "(?!", "(?<=", "(?<!", r"\1", r"\k"];
/// What these hold may be moved, renamed or taken out.
const REARRANGED: [&str; 8] = [
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "patternProperties",
];
/// What these allow depends on what the rest of their schema has looked at.
const UNEVALUATED: [&str; 2] = ["unevaluatedProperties", "unevaluatedItems"];

type Members = Map<String, Value>;

pub(super) struct Compiled {
    pub validator: Validator,
    /// Each pattern that was rewritten, and how it was.
    pub patterns: Vec<(String, String)>,
    pub may_give_up: bool,
}

/// `None` if nothing of the schema is sound.
pub(super) fn compile(mut schema: Value) -> Option<Compiled> {
    let mut draft = references::draft(&schema);
    if draft == Draft::Draft202012 {
        schema.as_object_mut()?.shift_remove("$schema");
    }
    references::escape(&mut schema);
    pin_targets(&mut schema);
    let (mut patterns, mut may_give_up) = (Vec::new(), false);
    references::change_each(&mut schema, &mut |_, members| {
        modernize(members, draft);
        may_give_up |= widen_patterns(members, &mut patterns);
    });
    for _ in 0..REPAIRS {
        while loosen(&mut schema) {}
        let limit = PatternOptions::fancy_regex().backtrack_limit(100_000);
        let options = jsonschema::options()
            .offline()
            .with_draft(draft)
            .with_pattern_options(limit);
        let path = match options.should_validate_formats(false).build(&schema) {
            Ok(validator) => {
                return Some(Compiled {
                    validator,
                    patterns,
                    may_give_up,
                });
            }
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

/// Moves the schemas that references lead to into `definitions`, if their place may change.
fn pin_targets(document: &mut Value) {
    let schemas = references::schemas(document);
    // Under another base, a pointer does not start at the top.
    let has_own_base = |schema: &&Value| {
        let id = schema["$id"].as_str().or(schema["id"].as_str());
        id.is_some_and(|id| !id.starts_with('#'))
    };
    if schemas.iter().skip(1).any(has_own_base) {
        return;
    }
    let references = References::of(document);
    // The name of each such target, and of the target of each reference to one.
    let (mut names, mut referrers) = (
        HashMap::<Address, String>::new(),
        HashMap::<Address, String>::new(),
    );
    for schema in schemas {
        let mut steps = schema["$ref"].as_str().unwrap_or_default().split('/');
        if steps.any(|step| REARRANGED.contains(&step))
            && let Some(target) = references
                .target(schema)
                .filter(|target| target.is_object())
        {
            let unused = format!("x-toolscript-{}", names.len());
            referrers.insert(schema, names.entry(target).or_insert(unused).clone());
        }
    }
    let mut pinned = Members::new();
    references::change_each(document, &mut |address, members| {
        let pointer = |name: &String| Value::from(format!("#/definitions/{name}"));
        if let Some(name) = referrers.get(&address) {
            members.insert("$ref".into(), pointer(name));
        }
        if let Some(name) = names.get(&address) {
            pinned.insert(name.clone(), std::mem::take(members).into());
            members.insert("$ref".into(), pointer(name));
        }
    });
    for (name, target) in pinned {
        if !document["definitions"].is_object() {
            document["definitions"] = json!({});
        }
        document["definitions"][name] = target;
    }
}

/// Rewrites the older forms that real schemas mix into newer drafts.
fn modernize(members: &mut Members, draft: Draft) {
    if members.get("nullable") == Some(&Value::Bool(true)) {
        let may_refuse_null = [
            "type", "enum", "const", "$ref", "allOf", "anyOf", "oneOf", "not",
        ];
        let rest: Members = may_refuse_null
            .iter()
            .filter_map(|key| members.shift_remove_entry(*key))
            .collect();
        members.insert("anyOf".into(), json!([{ "type": "null" }, rest]));
        // Most validators ignore `nullable`.
        members.insert(LOOSENED.into(), true.into());
    }
    for (flag, bound) in [
        ("exclusiveMinimum", "minimum"),
        ("exclusiveMaximum", "maximum"),
    ] {
        if draft != Draft::Draft4
            && members.get(flag) == Some(&Value::Bool(true))
            && let Some(bound) = members.shift_remove(bound)
        {
            members.insert(flag.into(), bound);
        }
    }
}

/// True if a pattern may give up.
fn widen_patterns(members: &mut Members, rewritten: &mut Vec<(String, String)>) -> bool {
    let (mut is_loosened, mut may_give_up) = (false, false);
    let mut read = |pattern: &str| {
        may_give_up |= BACKTRACKING.iter().any(|sign| pattern.contains(sign));
        let wide = patterns::rewrite(pattern, PatternReading::Wide);
        let narrow = patterns::rewrite(pattern, PatternReading::Narrow);
        is_loosened |= wide != narrow;
        if wide != pattern {
            rewritten.push((wide.clone(), pattern.to_owned()));
        }
        (wide, narrow)
    };
    if let Some(Value::String(pattern)) = members.get_mut("pattern") {
        (*pattern, _) = read(pattern);
    }
    if let Some(Value::Object(patterned)) = members.get_mut("patternProperties") {
        for (pattern, schema) in std::mem::take(patterned) {
            let (wide, narrow) = read(&pattern);
            patterned.insert(narrow, schema);
            // A key that only some validators match is neither additional nor checked.
            patterned.entry(wide).or_insert(json!({}));
        }
    }
    if is_loosened || may_give_up {
        members.insert(LOOSENED.into(), true.into());
    }
    may_give_up
}

/// Takes out dangling references, and loosens what holds an inexact part. True if anything changed.
fn loosen(document: &mut Value) -> bool {
    let references = References::of(document);
    let schemas = references::schemas(document);
    let is_dangling =
        |schema: &&&Value| schema["$ref"].is_string() && references.target(schema).is_none();
    let dangling: HashSet<Address> = schemas
        .iter()
        .filter(is_dangling)
        .map(|schema| *schema as Address)
        .collect();
    let inexact = inexact(&schemas, &references);
    let is_inexact = |schema: &Value| inexact.contains(&(schema as Address));
    let mut unsure = HashSet::new();
    for &schema in &schemas {
        for keyword in ["not", "if", "contains"]
            .into_iter()
            .filter(|keyword| is_inexact(&schema[keyword]))
        {
            unsure.insert((schema as Address, keyword));
        }
        if let Some(branches) = schema["oneOf"].as_array()
            && (branches.iter().any(is_inexact) || schema.get("discriminator").is_some())
        {
            unsure.insert((schema as Address, "oneOf"));
        }
        for keyword in UNEVALUATED {
            if schema.get(keyword).is_some() && is_loosened_in_place(schema, &references) {
                unsure.insert((schema as Address, keyword));
            }
        }
    }
    if dangling.is_empty() && unsure.is_empty() {
        return false;
    }
    let mut has_changed = false;
    references::change_each(document, &mut |address, members| {
        let mut take = |keyword: &str, if_unsure: &str| {
            let is_taken = unsure.contains(&(address, if_unsure))
                || (keyword == "$ref" && dangling.contains(&address));
            if !is_taken {
                return None;
            }
            let taken = members.shift_remove(keyword)?;
            has_changed = true;
            members.insert(LOOSENED.into(), true.into());
            Some(taken)
        };
        take("$ref", "$ref");
        take("not", "not");
        take("maxContains", "contains");
        for keyword in UNEVALUATED {
            take(keyword, keyword);
        }
        let either = take("if", "if").map(|condition| {
            let then = json!({ "allOf": [condition, take("then", "if").unwrap_or(true.into())] });
            json!([then, take("else", "if").unwrap_or(true.into())])
        });
        for alternatives in [take("oneOf", "oneOf"), either].into_iter().flatten() {
            require_any_of(members, alternatives);
        }
    });
    has_changed
}

/// Whether `schema` is loosened, or a part of it that applies to the same value is. What was taken
/// out of that part might have evaluated any property or item.
fn is_loosened_in_place<'a>(schema: &'a Value, references: &References<'a>) -> bool {
    let mut pending = vec![schema];
    let mut seen = HashSet::new();
    while let Some(part) = pending.pop() {
        if !seen.insert(part as Address) {
            continue;
        }
        if part.get(LOOSENED).is_some() {
            return true;
        }
        pending.extend(references.target(part));
        for keyword in ["if", "then", "else"] {
            pending.extend(part.get(keyword));
        }
        for keyword in ["allOf", "anyOf", "oneOf"] {
            pending.extend(part[keyword].as_array().into_iter().flatten());
        }
        if let Some(dependents) = part["dependentSchemas"].as_object() {
            pending.extend(dependents.values());
        }
    }
    false
}

fn require_any_of(members: &mut Members, alternatives: Value) {
    if !members.contains_key("anyOf") {
        members.insert("anyOf".into(), alternatives);
    } else if let Value::Array(all) = members.entry("allOf").or_insert(json!([])) {
        all.push(json!({ "anyOf": alternatives }));
    }
}

/// The schemas that have an unenforced part, or hold or refer to one that has.
fn inexact(schemas: &[&Value], references: &References) -> HashSet<Address> {
    let mut dependents = HashMap::<Address, Vec<Address>>::new();
    let mut pending = Vec::new();
    for &schema in schemas {
        for part in references::subschemas(schema)
            .into_iter()
            .chain(references.target(schema))
        {
            dependents.entry(part).or_default().push(schema);
        }
        if UNENFORCED
            .iter()
            .any(|keyword| schema.get(keyword).is_some())
        {
            pending.push(schema as Address);
        }
    }
    let mut inexact = HashSet::new();
    while let Some(schema) = pending.pop() {
        if inexact.insert(schema) {
            pending.extend(dependents.get(&schema).into_iter().flatten());
        }
    }
    inexact
}

/// Takes out the broken keyword at `path`.
fn remove(schema: &mut Value, path: &str) -> Option<()> {
    let (parent, key) = path.rsplit_once('/')?;
    let anything = json!({ LOOSENED: true });
    // A broken property stays, as one that accepts anything.
    if parent.ends_with("/properties")
        && schema
            .pointer(path)
            .is_some_and(|broken| *broken != anything)
    {
        *schema.pointer_mut(path)? = anything;
        return Some(());
    }
    let Value::Object(members) = schema.pointer_mut(parent)? else {
        return remove(schema, parent);
    };
    members.shift_remove(&key.replace("~1", "/").replace("~0", "~"))?;
    if let Some(owner) = parent.strip_suffix("/patternProperties") {
        // The keys that the pattern was for must not count as additional.
        let owner = schema.pointer_mut(owner)?.as_object_mut()?;
        owner.shift_remove("additionalProperties");
        owner.insert(LOOSENED.into(), true.into());
    } else if key != LOOSENED {
        members.insert(LOOSENED.into(), true.into());
    }
    Some(())
}
