//! The settings and options under which Qwen Code would not show its model our `exec`.

use std::path::PathBuf;

use serde_json::{Map, Value};

use super::Qwen;
use super::settings::{self, Settings};
use crate::pattern::matches;

/// Our entry in Qwen Code's `mcpServers`.
pub(super) const SERVER: &str = "toolscript";
/// What Qwen Code calls our tool, and all of our tools.
const TOOL_NAMES: [&str; 2] = ["mcp__toolscript__exec", "mcp__toolscript"];

/// A list of patterns, and where it was found.
struct Setting {
    source: String,
    patterns: Vec<String>,
}

/// Names the first that hides it. A task could not finish with it, so it must not start.
pub(super) fn find(qwen: &Qwen, flags: &[String]) -> Option<String> {
    let files = files(qwen);
    let in_files = |section: &'static str, key: &'static str| {
        files.iter().filter_map(move |(path, settings)| {
            Some(Setting {
                patterns: serde_json::from_value(settings.get(section)?.get(key)?.clone()).ok()?,
                source: format!("{section}.{key} in {}", path.display()),
            })
        })
    };
    // The option takes the place of both settings.
    let (allowed, excluded): (Vec<_>, Vec<_>) = match option(flags, "allowed-mcp-server-names") {
        Some(option) => (vec![option], Vec::new()),
        None => (
            in_files("mcp", "allowed").collect(),
            in_files("mcp", "excluded").collect(),
        ),
    };
    let names = |setting: &Setting, name: &str| {
        setting
            .patterns
            .iter()
            .any(|pattern| matches(pattern, name))
    };
    if !allowed.iter().any(|setting| names(setting, SERVER))
        && let Some(setting) = allowed.first()
    {
        return Some(format!("{} does not list {SERVER:?}", setting.source));
    }
    let denied = in_files("permissions", "deny")
        .chain(in_files("tools", "exclude"))
        .chain(in_files("tools", "disabled"))
        .chain(option(flags, "exclude-tools"))
        .filter(|setting| TOOL_NAMES.iter().any(|name| names(setting, name)));
    let mut hiding = excluded
        .into_iter()
        .filter(|setting| names(setting, SERVER))
        .chain(denied);
    hiding
        .next()
        .map(|setting| format!("{} excludes it", setting.source))
}

fn option(flags: &[String], name: &str) -> Option<Setting> {
    let values = flags
        .iter()
        .filter_map(|flag| flag.strip_prefix(&format!("--{name}=")));
    let patterns: Vec<String> = values
        .flat_map(|list| list.split(','))
        .map(|item| item.trim().into())
        .collect();
    (!patterns.is_empty()).then(|| Setting {
        source: format!("the option {name}"),
        patterns,
    })
}

/// Qwen Code reports a file that it cannot read.
fn files(qwen: &Qwen) -> Vec<(PathBuf, Map<String, Value>)> {
    let folder = |name| {
        qwen.variable(name)
            .filter(|path| !path.is_empty())
            .map(PathBuf::from)
    };
    let user = folder("QWEN_HOME")
        .or_else(|| Some(folder("HOME").or_else(std::env::home_dir)?.join(".qwen")));
    let project = qwen.folder.clone().unwrap_or_default().join(".qwen");
    let own = user
        .into_iter()
        .chain([project])
        .map(|folder| folder.join("settings.json"));
    let paths = own.chain([Settings::system_path(), Settings::defaults_path()]);
    paths
        .filter_map(|path| Some((path.clone(), settings::read(&path).ok()?)))
        .collect()
}
