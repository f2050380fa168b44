//! The kinds of settings that several clients have. `layers` are their files, the weakest first.

use std::path::PathBuf;
use std::rc::Rc;

use regex::Regex;
use serde_json::Value;

use crate::init::access::{Access, Permission, Verdict, after_prefix, plain};
use crate::init::files::Files;
use crate::init::{Result, edit};

pub fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}

/// What each layer has at a JSON pointer.
pub fn each<'a>(layers: &'a [Rc<Value>], pointer: &'a str) -> impl Iterator<Item = &'a Value> {
    layers
        .iter()
        .filter_map(move |layer| layer.pointer(pointer))
}

/// The items of a list that is merged across layers.
pub fn merged<'a>(layers: &'a [Rc<Value>], pointer: &'a str) -> impl Iterator<Item = &'a str> {
    each(layers, pointer).flat_map(strings)
}

/// A setting that a stronger layer replaces.
pub fn last<'a>(layers: &'a [Rc<Value>], pointer: &'a str) -> &'a Value {
    each(layers, pointer).last().unwrap_or(&Value::Null)
}

/// Adds an item to the list in each file that has one. A new list would shut out all that is not on it.
pub fn push_where_listed(
    files: &mut Files,
    paths: &[PathBuf],
    keys: &[&str],
    item: &str,
) -> Result<()> {
    for path in paths {
        if edit::at(&*files.read(path)?, keys).is_some_and(Value::is_array) {
            files.push(path, keys, item.into())?;
        }
    }
    Ok(())
}

/// The layers of Gemini CLI and Qwen Code: the system's defaults, the person's files, the system's settings.
pub fn within_system(files: &Files, own: Vec<PathBuf>, system: PathBuf) -> Result<Vec<Rc<Value>>> {
    let defaults = system.with_file_name("system-defaults.json");
    files.read_all(&[vec![defaults], own, vec![system]].concat())
}

/// Whether `mcp.allowed` or `mcp.excluded`, or their older names, keep a server from starting.
pub fn is_shut_out(layers: &[Rc<Value>], names_it: impl Fn(&str) -> bool) -> bool {
    let mut allowed = each(layers, "/mcp/allowed").chain(each(layers, "/allowMCPServers"));
    let mut excluded = merged(layers, "/mcp/excluded").chain(merged(layers, "/excludeMCPServers"));
    allowed.any(|list| !strings(list).any(&names_it)) || excluded.any(&names_it)
}

/// Applies rules such as `mcp__server`, `mcp__server__tool` and `mcp__*`, the weakest first.
pub fn apply_named<'a>(
    mut access: Access,
    server: &str,
    rules: impl Iterator<Item = (&'a str, Permission)>,
) -> Verdict {
    let whole = format!("mcp__{}", plain(server));
    let prefix = format!("{whole}__");
    for (rule, policy) in rules {
        let (pattern, has_condition) = match rule.split_once('(') {
            Some((pattern, _)) => (plain(pattern), true),
            None => (plain(rule), false),
        };
        let pattern = if pattern == whole {
            format!("{prefix}*")
        } else {
            pattern
        };
        if !has_condition {
            access.add_prefixed(&pattern, &prefix, policy);
        } else if policy != Permission::Allow && !after_prefix(&pattern, &prefix).is_empty() {
            return conditional();
        }
    }
    Verdict::Runs(access)
}

pub fn conditional() -> Verdict {
    Verdict::Guarded("a rule for its tools has a condition, which toolscript cannot check".into())
}

/// A hook that picks a server's tools by name may refuse calls, and would not see those of a script.
/// `prefix` starts the names of those tools.
pub fn hooked(layers: &[Rc<Value>], server: &str, prefix: &str) -> Option<Verdict> {
    let events = [
        "/hooks/PreToolUse",
        "/hooks/PermissionRequest",
        "/hooks/BeforeTool",
    ];
    let hooks = events.iter().flat_map(|event| each(layers, event));
    let hooks = hooks.filter_map(Value::as_array).flatten();
    let mut matchers = hooks.filter_map(|hook| hook["matcher"].as_str());
    matchers
        .any(|matcher| may_pick(matcher, server, prefix))
        .then(hook_verdict)
}

/// A matcher is a regular expression, and the tools' names are not known, so this errs towards yes.
fn may_pick(matcher: &str, server: &str, prefix: &str) -> bool {
    let is_a_choice = matcher
        .split(['(', '|', ')', ':'])
        .any(|choice| choice == server);
    if matcher.contains(prefix) || (is_a_choice && matcher.contains("mcp")) {
        return true;
    }
    // A hook for all tools still sees `exec`.
    if [".*", ".+", "*"].contains(&matcher.trim_matches(['^', '$', '(', ')'])) {
        return false;
    }
    if matcher.contains("__") && !matcher.contains("mcp") {
        return true;
    }
    // What follows a choice's first wildcard may name any of the tools.
    let choices = matcher.split(['(', '|', ')']);
    let starts = choices.filter_map(|choice| Some(&choice[..=choice.find(['*', '+'])?]));
    starts
        .filter_map(|start| Regex::new(start).ok())
        .any(|start| start.is_match(prefix))
}

pub fn hook_verdict() -> Verdict {
    Verdict::Guarded("a hook checks its calls, and would not see those of a script".into())
}
