//! The configuration file, as people and other clients save it.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use sha2::{Digest, Sha256};

use super::Error;
use super::upstream::matches;
use crate::Limits;

const FILE_BYTES: u64 = 16 << 20;
const SECTIONS: &[&str] = &["mcpServers", "servers", "tools", "allow", "deny", "limits"];
const SERVER_KEYS: &[&str] = &[
    "command",
    "args",
    "env",
    "cwd",
    "url",
    "headers",
    "disabled",
    "prefix",
    "deferred",
    "trusted",
    "approval",
    "exclusive",
    "timeout_ms",
    "startup_ms",
    "includeTools",
    "excludeTools",
    "disabledTools",
];
/// Rules that would do nothing in a server's entry.
const MISPLACED: &[&str] = &[
    "allow",
    "deny",
    "tools",
    "hidden",
    "barrier",
    "terminal",
    "direct",
    "retained",
    "read_only",
    "validate",
];

/// Which servers to start, and how to treat their tools.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Config {
    /// The `limits` section.
    pub limits: Limits,
    pub(super) servers: Vec<ServerConfig>,
    /// The prefixes of the servers that are turned off.
    pub(super) disabled: Vec<String>,
    /// By pattern, with the more exact ones later.
    pub(super) tools: Vec<(String, ToolConfig)>,
    pub(super) allow: Option<Vec<String>>,
    pub(super) deny: Vec<String>,
    /// What is odd, but no reason to refuse the file.
    pub(super) warnings: Vec<String>,
    /// Tells this configuration from others in a chain of gateways.
    pub(super) fingerprint: String,
}

/// From the least strict to the most.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Policy {
    Allow,
    #[default]
    Ask,
    Deny,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(super) struct ServerConfig {
    #[serde(skip)]
    pub name: String,
    pub command: Option<String>,
    pub args: Vec<String>,
    pub env: BTreeMap<String, Option<String>>,
    pub cwd: Option<String>,
    #[serde(alias = "httpUrl", alias = "serverUrl")]
    pub url: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub prefix: String,
    pub deferred: Option<bool>,
    pub trusted: bool,
    pub approval: Policy,
    pub exclusive: Option<bool>,
    pub timeout_ms: Option<u64>,
    pub startup_ms: Option<u64>,
    // Other clients' filters are honoured, since ignoring them would expose tools.
    #[serde(rename = "includeTools")]
    pub include: Option<Vec<String>>,
    #[serde(rename = "excludeTools")]
    pub exclude: Vec<String>,
    #[serde(rename = "disabledTools")]
    also_exclude: Vec<String>,
}

/// The `mcp` section of Gemini CLI and Qwen Code, which turns servers off by name.
#[derive(Default, Deserialize)]
struct ServerFilter {
    allowed: Option<Vec<String>>,
    excluded: Option<Vec<String>>,
}

impl ServerFilter {
    fn admits(&self, name: &str) -> bool {
        let is_in = |patterns: &Vec<String>| patterns.iter().any(|pattern| matches(pattern, name));
        self.allowed.as_ref().is_none_or(is_in) && !self.excluded.as_ref().is_some_and(is_in)
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct ToolConfig {
    pub direct: Option<bool>,
    pub hidden: Option<bool>,
    pub deferred: Option<bool>,
    pub barrier: Option<bool>,
    pub terminal: Option<bool>,
    pub exclusive: Option<bool>,
    pub read_only: Option<bool>,
    pub retained: Option<bool>,
    pub validate: Option<bool>,
    pub approval: Option<Policy>,
    pub timeout_ms: Option<u64>,
    pub hints: Option<String>,
}

impl Config {
    /// Reads a file. See [`parse`](Self::parse).
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let in_file = |error: &dyn std::fmt::Display| {
            Error::Config(format!("{}: {error}", path.as_ref().display()))
        };
        let file = std::fs::File::open(&path).map_err(|error| in_file(&error))?;
        let text = std::io::read_to_string(std::io::Read::take(file, FILE_BYTES))
            .map_err(|error| in_file(&error))?;
        if text.len() as u64 == FILE_BYTES {
            return Err(in_file(&"the file is over 16 MiB"));
        }
        Self::parse(&text).map_err(|error| in_file(&error))
    }

    /// Reads JSON with comments, and fills in `${VAR}` from the environment.
    pub fn parse(text: &str) -> Result<Self, Error> {
        Self::from_text(text.trim_start_matches('\u{feff}')).map_err(Error::Config)
    }

    fn from_text(text: &str) -> Result<Self, String> {
        let root = jsonc_parser::parse_to_serde_value(text, &Default::default())
            .map_err(|error| error.to_string())?;
        let Value::Object(mut root) = root else {
            return Err("expected an object with \"mcpServers\"".into());
        };
        check_spelling(&root, SECTIONS, "")?;
        if !root.is_empty() && !SECTIONS.iter().any(|key| root.contains_key(*key)) {
            return Err("there is no \"mcpServers\" or \"servers\" section".into());
        }
        let mut section = |key| root.remove(key).unwrap_or_default();
        let tools: Option<BTreeMap<String, ToolConfig>> = read(section("tools"), "tools")?;
        let mut config = Self {
            limits: read::<Option<_>>(section("limits"), "limits")?.unwrap_or_default(),
            tools: tools.into_iter().flatten().collect(),
            allow: read(section("allow"), "allow")?,
            deny: read::<Option<_>>(section("deny"), "deny")?.unwrap_or_default(),
            fingerprint: Sha256::digest(text)[..8]
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect(),
            ..Self::default()
        };
        config
            .tools
            .sort_by_key(|(pattern, _)| (!pattern.contains('*'), pattern.len()));
        let filter: ServerFilter = read::<Option<_>>(section("mcp"), "mcp")?.unwrap_or_default();
        for key in ["mcpServers", "servers"] {
            for (name, entry) in read::<Option<Map<_, _>>>(section(key), key)?.unwrap_or_default() {
                config.add_server(format!("{key}.{name}"), name, entry, &filter)?;
            }
        }
        if config.servers.is_empty() {
            config
                .warnings
                .push("the configuration has no servers, or all are turned off".into());
        }
        Ok(config)
    }

    fn add_server(
        &mut self,
        path: String,
        name: String,
        entry: Value,
        filter: &ServerFilter,
    ) -> Result<(), String> {
        let mut entry: Map<String, Value> = read(entry, &path)?;
        entry.retain(|_, value| !value.is_null());
        let prefix = entry
            .entry("prefix")
            .or_insert_with(|| format!("mcp__{name}__").into())
            .clone();
        let flag = |key: &str| {
            read::<Option<bool>>(entry.get(key).cloned().into(), &format!("{path}.{key}"))
        };
        if flag("disabled")? == Some(true)
            || flag("enabled")? == Some(false)
            || !filter.admits(&name)
        {
            self.disabled.extend(prefix.as_str().map(str::to_owned));
            return Ok(());
        }
        check_spelling(&entry, SERVER_KEYS, &format!("{path}."))?;
        // Copilot writes `"tools": ["*"]`, which restricts nothing.
        entry.retain(|key, value| key != "tools" || *value != serde_json::json!(["*"]));
        if let Some(key) = MISPLACED.iter().find(|key| entry.contains_key(**key)) {
            return Err(format!(
                "{path}.{key} does nothing in a server's entry. Use \"includeTools\" or \"excludeTools\" there, \
                 or \"tools\", \"allow\" or \"deny\" at the top level"
            ));
        }
        if entry.contains_key("envFile") {
            self.warnings.push(format!(
                "{path}.envFile is not read. Put the variables in \"env\""
            ));
        }
        if let Some(key) = ["type", "transport", "transportType"]
            .into_iter()
            .find(|key| entry.get(*key).is_some_and(|kind| kind == "sse"))
        {
            return Err(format!(
                "{path}.{key}: the old \"sse\" transport is not supported. Use the server's streamable HTTP url"
            ));
        }
        for key in [
            "command",
            "args",
            "env",
            "cwd",
            "url",
            "httpUrl",
            "serverUrl",
            "headers",
        ] {
            entry
                .get_mut(key)
                .map_or(Ok(()), |value| expand(value, &format!("{path}.{key}")))?;
        }
        let mut server = ServerConfig {
            name,
            ..read(entry.into(), &path)?
        };
        server.exclude.append(&mut server.also_exclude);
        if server.command.is_some() == server.url.is_some() {
            return Err(format!("{path} needs either \"command\" or \"url\""));
        }
        if self.servers.iter().any(|known| known.name == server.name) {
            return Err(format!("{path} is also in mcpServers"));
        }
        self.servers.push(server);
        Ok(())
    }
}

// Not derived, since the entries hold secrets.
impl std::fmt::Debug for Config {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let servers: Vec<_> = self.servers.iter().map(|server| &server.name).collect();
        f.debug_struct("Config")
            .field("servers", &servers)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}

fn read<T: DeserializeOwned>(value: Value, path: &str) -> Result<T, String> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        match error.path().to_string().as_str() {
            "." => format!("{path}: {}", error.inner()),
            inner if inner.starts_with('[') => format!("{path}{error}"),
            _ => format!("{path}.{error}"),
        }
    })
}

/// Other clients' keys are let be, but not one that is nearly ours.
fn check_spelling(object: &Map<String, Value>, ours: &[&str], path: &str) -> Result<(), String> {
    for key in object
        .keys()
        .filter(|key| !ours.contains(&key.as_str()) && !key.starts_with(['_', '$', '/']))
    {
        let given = key.to_lowercase();
        let stem = given.trim_end_matches("list").trim_end_matches(['_', '-']);
        let distance = |known: &&&str| strsim::osa_distance(stem, &known.to_lowercase());
        let is_near = |known: &&&str| {
            distance(known) <= if known.len() < 8 { 1 } else { 2 }
                || [("allowed", "allow"), ("denied", "deny")].contains(&(stem, **known))
        };
        if let Some(meant) = ours
            .iter()
            .filter(is_near)
            .min_by_key(distance)
            .filter(|_| key != "timeout")
        {
            return Err(format!(
                "{path}{key} is not a known key. Did you mean {meant:?}?"
            ));
        }
    }
    Ok(())
}

/// Fills in each `${…}` that is not escaped as `$${…}`, and makes numbers and booleans text.
fn expand(value: &mut Value, path: &str) -> Result<(), String> {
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
            let (mut expanded, mut rest) = (String::new(), text.as_str());
            while let Some((before, (inside, after))) = rest
                .split_once("${")
                .and_then(|(a, b)| Some((a, b.split_once('}')?)))
            {
                match before.strip_suffix('$') {
                    Some(before) => expanded.extend([before, "${", inside, "}"]),
                    None => expanded.extend([
                        before,
                        &variable(inside).map_err(|why| format!("{path}: {why}"))?,
                    ]),
                }
                rest = after;
            }
            *text = expanded + rest;
        }
        Value::Null => {}
    }
    Ok(())
}

/// The value of `VAR`, `env:VAR`, `VAR:-default`, or one of the editors' folders.
fn variable(inside: &str) -> Result<String, String> {
    if inside.starts_with("input:") {
        return Err(format!(
            "toolscript cannot prompt for ${{{inside}}}. Use an environment variable, as ${{NAME}}"
        ));
    }
    let inside = inside.strip_prefix("env:").unwrap_or(inside);
    let (name, default) = inside
        .split_once(":-")
        .map_or((inside, None), |(name, default)| (name, Some(default)));
    let folder = match name {
        "workspaceFolder" => std::env::current_dir().ok(),
        "userHome" => std::env::home_dir(),
        _ => None,
    };
    let set = std::env::var(name)
        .ok()
        .filter(|value| default.is_none() || !value.is_empty());
    let found = set
        .or(folder.map(|folder| folder.display().to_string()))
        .or(default.map(str::to_owned));
    found.ok_or_else(|| format!("the variable {name} is not set"))
}
