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
        let letters = name.to_lowercase().replace(['-', '_'], "");
        let spellings = [
            letters.as_str(),
            letters.strip_prefix("no").unwrap_or_default(),
        ];
        if RESERVED
            .iter()
            .chain(also_reserved)
            .any(|reserved| spellings.contains(reserved))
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

pub(super) fn prompt(prompt: &str) -> Result<Vec<String>, Error> {
    match prompt {
        _ if prompt.trim().is_empty() || prompt.contains('\0') => {
            Err(Error::Refused("the prompt is empty or has a NUL".into()))
        }
        _ if prompt.starts_with('-') => Ok(vec![format!("--prompt={prompt}")]),
        _ => Ok(vec!["-p".into(), prompt.into()]),
    }
}
