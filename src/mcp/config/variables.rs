//! Fills in variables, in the spellings of all the clients.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

/// `$${literal}`, `${inside}`, opencode's `{env:NAME}`, a run of dollars, or `$NAME`.
static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"\$(?<escaped>\$\{[^}]*\})|\$\{(?<inside>[^}]*)\}|\{(?<env>env:[^}]*)\}|\$\$|\$(?<bare>[A-Za-z_][A-Za-z0-9_]*)";
    Regex::new(pattern).expect("the pattern is a constant")
});

/// A client can pass `NAME` with this in front, so that servers with `inherit_env` do not get it.
const PASSED: &str = "TOOLSCRIPT_VAR_";

fn environment(name: &str) -> Option<String> {
    let passed = |_| std::env::var(format!("{PASSED}{name}"));
    std::env::var(name).or_else(passed).ok()
}

/// Our environment, without the variables that are meant for toolscript itself.
pub(super) fn inheritable() -> impl Iterator<Item = (String, String)> {
    std::env::vars_os()
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .filter(|(name, _)| !name.starts_with("TOOLSCRIPT_"))
}

/// Fills in every string in `value`, and makes numbers and booleans text.
pub(super) fn expand(value: &mut Value, path: &str) -> Result<(), String> {
    match value {
        Value::Array(items) => items
            .iter_mut()
            .enumerate()
            .try_for_each(|(n, item)| expand(item, &format!("{path}[{n}]")))?,
        Value::Object(members) => members
            .iter_mut()
            .try_for_each(|(key, item)| expand(item, &format!("{path}.{key}")))?,
        Value::Number(_) | Value::Bool(_) => *value = value.to_string().into(),
        Value::String(text) => {
            let mut problem = None;
            let expanded = REFERENCE.replace_all(text, |reference: &Captures| {
                replacement(reference).unwrap_or_else(|why| {
                    problem.get_or_insert(why);
                    String::new()
                })
            });
            if let Some(why) = problem {
                return Err(format!("{path}: {why}"));
            }
            *text = expanded.into_owned();
        }
        Value::Null => {}
    }
    Ok(())
}

fn replacement(reference: &Captures) -> Result<String, String> {
    if let Some(escaped) = reference.name("escaped") {
        return Ok(escaped.as_str().into());
    }
    if let Some(inside) = reference.name("inside").or(reference.name("env")) {
        return variable(inside.as_str());
    }
    // A bare name that is not set may be a price, or meant for a shell.
    let bare = reference.name("bare");
    let value = bare.and_then(|name| environment(name.as_str()));
    Ok(value.unwrap_or_else(|| reference[0].into()))
}

/// The value of `VAR`, `env:VAR`, `VAR:-default`, or one of the editors' own variables.
pub(super) fn variable(inside: &str) -> Result<String, String> {
    // `${$}` and `${{}` spell the characters that would otherwise start a variable.
    if ["$", "{"].contains(&inside) {
        return Ok(inside.into());
    }
    if inside.starts_with("input:") {
        return Err(format!(
            "toolscript cannot prompt for ${{{inside}}}. Use an environment variable, as ${{NAME}}"
        ));
    }
    let inside = inside.strip_prefix("env:").unwrap_or(inside);
    let (name, default) = inside
        .split_once(":-")
        .map_or((inside, None), |(name, default)| (name, Some(default)));
    let path = match name {
        "workspaceFolder" => std::env::current_dir().ok(),
        "workspaceFolderBasename" => std::env::current_dir()
            .ok()
            .and_then(|folder| Some(folder.file_name()?.into())),
        "userHome" => std::env::home_dir(),
        "pathSeparator" | "/" => Some(std::path::MAIN_SEPARATOR_STR.into()),
        _ => None,
    };
    let set = environment(name).filter(|value| default.is_none() || !value.is_empty());
    let found = set
        .or(path.map(|path| path.display().to_string()))
        .or(default.map(str::to_owned));
    found.ok_or_else(|| format!("the variable {name} is not set"))
}
