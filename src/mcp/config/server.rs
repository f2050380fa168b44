//! One server's entry, in our spelling or in another client's.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::variables::{expand, variable};
use super::{OAuth, Object, Policy, TOOL_KEYS, check_spelling, read, read_text};

/// The keys whose misspelling is an error. Any other is some client's own.
const KEYS: &[&str] = &[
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
    "tool_approval",
    "inherit_env",
    "exclusive",
    "timeout",
    "timeout_ms",
    "startup_ms",
    "roots",
    "elicitation",
];
/// The lists that a tool must be in. Ignoring another client's would expose tools.
const INCLUDES: &[&str] = &[
    "includeTools",
    "enabled_tools",
    "enabledTools",
    "allowedTools",
];
const EXCLUDES: &[&str] = &["excludeTools", "disabled_tools", "disabledTools"];
/// The members in which variables are filled in.
pub(super) const EXPANDED: &[&str] = &[
    "command",
    "args",
    "env",
    "environment",
    "envFile",
    "cwd",
    "url",
    "httpUrl",
    "serverUrl",
    "headers",
    "http_headers",
    "oauth",
    "auth",
];
/// A `timeout` up to this is in seconds, as Cline has it, and a larger one in milliseconds.
const LONGEST_TIMEOUT_SECONDS: f64 = 3600.0;

#[derive(Clone)]
pub(in crate::mcp) struct ServerConfig {
    pub name: String,
    pub rules: Rules,
    pub launch: Launch,
}

/// How a server's tools are treated. A mistake here is an error.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(in crate::mcp) struct Rules {
    pub prefix: String,
    pub deferred: Option<bool>,
    pub trusted: bool,
    pub approval: Option<Policy>,
    pub tool_approval: super::tool_approval::ToolApproval,
    pub exclusive: Option<bool>,
    pub timeout_ms: Option<u64>,
    pub startup_ms: Option<u64>,
    pub roots: Option<bool>,
    pub elicitation: Option<bool>,
    /// A tool must match a pattern in each of these lists.
    #[serde(skip)]
    pub includes: Vec<Vec<String>>,
    #[serde(skip)]
    pub exclude: Vec<String>,
    /// What the file forbids for all servers.
    #[serde(skip)]
    pub forbidden: Vec<String>,
}

/// How a server is started or reached. A problem here costs only that server.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(in crate::mcp) struct Launch {
    pub command: Option<String>,
    pub args: Vec<String>,
    #[serde(alias = "environment")]
    pub env: BTreeMap<String, Option<String>>,
    pub cwd: Option<String>,
    #[serde(alias = "httpUrl", alias = "serverUrl")]
    pub url: Option<String>,
    #[serde(alias = "http_headers")]
    pub headers: BTreeMap<String, String>,
    /// A shell command that prints more headers.
    #[serde(rename = "headersHelper")]
    pub headers_helper: Option<String>,
    #[serde(skip)]
    pub oauth: Option<OAuth>,
}

/// What other clients' entries add to [`Rules`].
#[derive(Deserialize)]
struct Timeouts {
    timeout: Option<f64>,
    tool_timeout_sec: Option<f64>,
    startup_timeout_sec: Option<f64>,
    startup_timeout_ms: Option<u64>,
}

/// What other clients' entries add to [`Launch`].
#[derive(Default, Deserialize)]
#[serde(default)]
struct FromEnvironment {
    #[serde(rename = "envFile")]
    env_file: Option<String>,
    inherit_env: bool,
    /// Each is a name, or an object with one.
    env_vars: Vec<Value>,
    env_http_headers: BTreeMap<String, String>,
    bearer_token_env_var: Option<String>,
}

impl Rules {
    pub(super) fn read(entry: &Object, path: &str) -> Result<Self, String> {
        check_spelling(
            entry,
            &[KEYS, INCLUDES, EXCLUDES].concat(),
            &format!("{path}."),
        )?;
        let mut lists = INCLUDES.to_vec();
        let mut misplaced = [TOOL_KEYS, &["allow", "deny"]].concat();
        match entry.get("tools") {
            // Copilot lists the tools here, and Codex keeps settings that only loosen approval.
            Some(Value::Array(_)) => lists.push("tools"),
            Some(_) if path.starts_with("mcp_servers.") => {}
            _ => misplaced.push("tools"),
        }
        if let Some(key) = misplaced
            .iter()
            .find(|key| !KEYS.contains(key) && entry.contains_key(**key))
        {
            return Err(format!(
                "{path}.{key} does nothing in a server's entry. Use \"includeTools\" or \"excludeTools\" there, \
                 or \"tools\", \"allow\" or \"deny\" at the top level"
            ));
        }
        let patterns = |keys: &[&str]| -> Result<Vec<Vec<String>>, String> {
            let given = keys
                .iter()
                .filter_map(|key| Some((key, entry.get(*key)?.clone())));
            given
                .map(|(key, list)| read_patterns(list, &format!("{path}.{key}")))
                .collect()
        };
        let ours: Self = read(entry.clone().into(), path)?;
        let other: Timeouts = read(entry.clone().into(), path)?;
        let seconds_to_ms = |seconds: f64| (seconds * 1000.0) as u64;
        let timeout = other.timeout.map(|timeout| match timeout {
            ..=LONGEST_TIMEOUT_SECONDS => seconds_to_ms(timeout),
            _ => timeout as u64,
        });
        let timeout = other
            .tool_timeout_sec
            .map(seconds_to_ms)
            .or(timeout)
            .filter(|ms| *ms > 0);
        let startup = other
            .startup_timeout_sec
            .map(seconds_to_ms)
            .or(other.startup_timeout_ms);
        Ok(Self {
            timeout_ms: ours.timeout_ms.or(timeout),
            startup_ms: ours.startup_ms.or(startup),
            includes: patterns(&lists)?,
            exclude: patterns(EXCLUDES)?.concat(),
            ..ours
        })
    }
}

/// Gemini CLI writes `name(argument)` for the tool `name`.
fn read_patterns(list: Value, path: &str) -> Result<Vec<String>, String> {
    let mut patterns: Vec<String> = read(list, path)?;
    for pattern in &mut patterns {
        pattern.truncate(pattern.find('(').unwrap_or(pattern.len()));
    }
    Ok(patterns)
}

impl Launch {
    pub(super) fn read(
        mut entry: Object,
        path: &str,
        warnings: &mut Vec<String>,
    ) -> Result<Self, String> {
        let is_sse = |key: &&str| entry.get(*key).is_some_and(|kind| kind == "sse");
        if let Some(key) = ["type", "transport", "transportType"]
            .into_iter()
            .find(is_sse)
        {
            return Err(format!(
                "{path}.{key}: the old \"sse\" transport is not supported. Use the server's streamable HTTP url"
            ));
        }
        flatten_command(&mut entry);
        for (key, value) in &mut entry {
            if EXPANDED.contains(&key.as_str()) {
                expand(value, &format!("{path}.{key}"))?;
            }
        }
        let mut launch: Self = read(entry.clone().into(), path)?;
        if launch.command.is_some() == launch.url.is_some() {
            return Err(format!("{path} needs either \"command\" or \"url\""));
        }
        launch.add(read(entry.clone().into(), path)?, path, warnings)?;
        let has_own_token = launch
            .headers
            .keys()
            .any(|name| name.eq_ignore_ascii_case("authorization"));
        let oauth = OAuth::read(&entry, path)?;
        launch.oauth = if has_own_token { None } else { oauth };
        Ok(launch)
    }

    /// What the entry gives itself wins.
    fn add(
        &mut self,
        more: FromEnvironment,
        path: &str,
        warnings: &mut Vec<String>,
    ) -> Result<(), String> {
        let mut env = BTreeMap::new();
        if let Some(file) = more.env_file {
            match read_env_file(&file) {
                Ok(filed) => env = filed,
                Err(why) => warnings.push(format!("{path}.envFile: {file} is not used: {why}")),
            }
        }
        let if_set = |key: String, name: &str| Some((key, std::env::var(name).ok()?));
        let names = more
            .env_vars
            .iter()
            .filter_map(|item| item.as_str().or(item["name"].as_str()));
        env.extend(names.filter_map(|name| if_set(name.into(), name)));
        if more.inherit_env {
            env.extend(super::variables::inheritable());
        }
        for (name, value) in env {
            self.env.entry(name).or_insert(Some(value));
        }
        let headers = more.env_http_headers.into_iter();
        let mut headers: Vec<_> = headers
            .filter_map(|(header, name)| if_set(header, &name))
            .collect();
        if let Some(name) = more.bearer_token_env_var {
            let token =
                variable(&name).map_err(|why| format!("{path}.bearer_token_env_var: {why}"))?;
            headers.push(("Authorization".into(), format!("Bearer {token}")));
        }
        for (header, value) in headers {
            self.headers.entry(header).or_insert(value);
        }
        Ok(())
    }
}

/// opencode has the command and its arguments in one list, and Zed in an object.
fn flatten_command(entry: &mut Object) {
    match entry.get("command").cloned() {
        Some(Value::Array(mut words)) if !words.is_empty() && !entry.contains_key("args") => {
            entry.insert("command".into(), words.remove(0));
            entry.insert("args".into(), words.into());
        }
        Some(Value::Object(mut command)) => {
            entry.insert("command".into(), command.remove("path").unwrap_or_default());
            entry.extend(command.into_iter().filter(|(_, value)| !value.is_null()));
        }
        _ => {}
    }
}

fn read_env_file(file: &str) -> Result<BTreeMap<String, String>, String> {
    let text = read_text(file.as_ref())?;
    let variables: Result<_, _> = dotenvy::from_read_iter(text.as_bytes()).collect();
    // The library's message would quote the line, and so its secret.
    variables.map_err(|_| "a line is not NAME=value. Put quotes around a value with spaces".into())
}
