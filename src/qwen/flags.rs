//! Options as command-line flags.

use serde_json::{Map, Value};

use super::Error;

/// These decide the prompt and what is approved. Written without dashes, in lower case.
const RESERVED: &[&str] = &[
    "p",
    "prompt",
    "i",
    "promptinteractive",
    "query",
    "y",
    "yolo",
    "approvalmode",
    "acp",
];

/// `also_reserved` is written as [`RESERVED`] is.
pub(super) fn of(
    options: &Map<String, Value>,
    also_reserved: &[&str],
) -> Result<Vec<String>, Error> {
    let mut flags = Vec::new();
    for (key, value) in options {
        let refuse = |why: &str| Err(Error::Refused(format!("the option {key:?} {why}")));
        let name = key
            .strip_prefix("--")
            .or(key.strip_prefix('-').filter(|name| name.len() == 1))
            .unwrap_or(key);
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        if !name.starts_with(|c: char| c.is_ascii_alphabetic()) || !name.chars().all(is_plain) {
            return refuse("is not a safe name for a flag");
        }
        if RESERVED
            .iter()
            .chain(also_reserved)
            .any(|reserved| is_same(name, reserved))
        {
            return refuse("is reserved");
        }
        for value in value
            .as_array()
            .map_or(std::slice::from_ref(value), Vec::as_slice)
        {
            // With `=`, a value can be taken neither for a flag nor for a subcommand.
            flags.push(match value {
                Value::Null => continue,
                Value::Bool(true) => format!("--{name}"),
                Value::Bool(false) => format!("--no-{name}"),
                Value::Number(number) => format!("--{name}={number}"),
                Value::String(text) if !text.contains('\0') => format!("--{name}={text}"),
                _ => return refuse("must be text, a number, a boolean or a list of those"),
            });
        }
    }
    Ok(flags)
}

/// A model's options must leave the host's alone. A flag of one letter could stand for any of them.
pub(super) fn check_none_overridden(
    by_host: &Map<String, Value>,
    by_model: &Map<String, Value>,
) -> Result<(), Error> {
    let overrides = |key: &&String| {
        by_host
            .keys()
            .any(|set| is_same(key, set) || letters(key).len() == 1 || letters(set).len() == 1)
    };
    match by_model.keys().find(overrides) {
        Some(key) => Err(Error::Refused(format!(
            "the option {key:?} could replace one that the host has set"
        ))),
        None => Ok(()),
    }
}

fn letters(name: &str) -> String {
    name.to_lowercase().replace(['-', '_'], "")
}

/// Whether two names are one flag: `add-dir`, `addDir` and `no-add-dir` are.
fn is_same(one: &str, other: &str) -> bool {
    let (one, other) = (letters(one), letters(other));
    one == other || one.strip_prefix("no") == Some(&other) || other.strip_prefix("no") == Some(&one)
}

pub(super) fn prompt(prompt: &str) -> Result<Vec<String>, Error> {
    match prompt {
        _ if prompt.trim().is_empty() || prompt.contains('\0') => {
            Err(Error::Refused("the prompt is empty or has a NUL".into()))
        }
        _ if prompt.starts_with('-') => Ok(vec![format!("--prompt={prompt}")]),
        _ => Ok(vec!["-p".into(), prompt.into()]),
    }
}
