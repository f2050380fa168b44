//! The configuration file, as people and other clients save it.

mod layout;
mod oauth;
mod server;
mod tool_approval;
mod variables;

pub(super) use self::tool_approval::as_clients_spell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use self::layout::{Layout, ListedServer};
pub(super) use self::oauth::OAuth;
pub(super) use self::server::{Launch, Rules, ServerConfig};
use super::Error;
use super::embeddings::EndpointConfig;
use crate::Limits;

const FILE_BYTES: u64 = 16 << 20;
/// Many clients give up on a call after a minute.
const CLIENT_YIELD_MS: u64 = 50_000;
/// Claude Code cuts an error at about 10,000 characters, and Codex may cut any result at 12,000.
const CLIENT_REPORT_CHARS: usize = 9_500;
/// Our own top-level keys, beside those that hold servers.
const SECTIONS: &[&str] = &["tools", "allow", "deny", "limits", "approval", "search"];
/// The keys of a [`ToolConfig`].
const TOOL_KEYS: &[&str] = &[
    "direct",
    "hidden",
    "deferred",
    "barrier",
    "terminal",
    "exclusive",
    "read_only",
    "retained",
    "validate",
    "approval",
    "timeout_ms",
    "hints",
];

type Object = Map<String, Value>;

/// Which servers to start, and how to treat their tools.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Config {
    /// The `limits` section.
    pub limits: Limits,
    pub(super) servers: Vec<ServerConfig>,
    pub(super) disabled: Vec<Disabled>,
    /// The entries that cannot be used.
    pub(super) unusable: Vec<Unusable>,
    /// By pattern, with the more exact ones later.
    pub(super) tools: Vec<(String, ToolConfig)>,
    pub(super) allow: Option<Vec<String>>,
    pub(super) deny: Vec<String>,
    /// What is odd, but no reason to refuse the file.
    pub(super) warnings: Vec<String>,
    /// Tells this configuration from others in a chain of gateways.
    pub(super) fingerprint: String,
    /// The file that it was read from.
    pub(super) path: Option<PathBuf>,
    /// The file says how much output the model should read.
    sets_output_chars: bool,
    pub(super) shares_roots: bool,
    pub(super) relays_questions: bool,
    pub(super) embeddings: Option<EndpointConfig>,
}

/// A server that is turned off.
#[derive(Clone)]
pub(super) struct Disabled {
    pub name: String,
    pub prefix: String,
}

#[derive(Clone)]
pub(super) struct Unusable {
    pub name: String,
    pub prefix: String,
    pub problem: String,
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
    /// Whether `${NAME}` is filled in within this member of a server's entry.
    pub fn fills_in_variables(member: &str) -> bool {
        server::EXPANDED.contains(&member)
    }

    /// Reads a file: TOML if its name ends in `.toml`, and otherwise as [`parse`](Self::parse) does.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let is_toml = path.extension().is_some_and(|ending| ending == "toml");
        let config = read_text(path).and_then(|text| {
            let root = if is_toml {
                parse_toml(&text)
            } else {
                parse_json(&text)
            };
            Self::from_root(root?, &text)
        });
        let config =
            config.map_err(|error| Error::Config(format!("{}: {error}", path.display())))?;
        Ok(Self {
            path: std::path::absolute(path).ok(),
            ..config
        })
    }

    /// Reads JSON with comments, and fills in `${VAR}` from the environment. An entry that cannot
    /// be used is left out and reported, unless no other can be used.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let config = parse_json(without_bom(text)).and_then(|root| Self::from_root(root, text));
        config.map_err(Error::Config)
    }

    /// Fits the limits that the file leaves open to what MCP clients allow: it sets `yield_ms`, and
    /// `report_chars` unless the file has `output_chars`.
    #[must_use]
    pub fn for_clients(mut self) -> Self {
        self.limits.yield_ms.get_or_insert(CLIENT_YIELD_MS);
        if !self.sets_output_chars {
            self.limits.report_chars.get_or_insert(CLIENT_REPORT_CHARS);
        }
        self
    }

    /// Lets the servers ask for the client's roots. It is for a gateway that has one client, on
    /// [standard input](super::Server::serve_stdio) or a pair of streams.
    #[must_use]
    pub fn sharing_roots(self) -> Self {
        Self {
            shares_roots: true,
            ..self
        }
    }

    /// Tells the servers that they may ask the user during a call. A [`Server`](super::Server) passes
    /// such a question on to its client. Any other session needs [`elicit`](crate::SessionBuilder::elicit).
    #[must_use]
    pub fn relaying_questions(self) -> Self {
        Self {
            relays_questions: true,
            ..self
        }
    }

    /// Whether any tool that is not read-only may run unasked.
    pub(super) fn allows_unasked_writes(&self) -> bool {
        let of_servers = self.servers.iter().map(|server| server.rules.approval);
        let of_tools = self.tools.iter().map(|(_, rule)| rule.approval);
        of_servers
            .chain(of_tools)
            .chain(self.servers.iter().map(|s| s.rules.tool_approval.loosest()))
            .any(|policy| policy == Some(Policy::Allow))
    }

    fn from_root(root: Value, text: &str) -> Result<Self, String> {
        let Value::Object(mut root) = root else {
            return Err("expected an object with \"mcpServers\"".into());
        };
        let known = [SECTIONS, &layout::SECTIONS].concat();
        let is_ours = root.is_empty() || known.iter().any(|key| root.contains_key(*key));
        let Layout { entries, forbidden } = Layout::take_from(&mut root)?;
        check_spelling(&root, &known, "")?;
        if !is_ours && entries.is_empty() {
            return Err("there is no \"mcpServers\" or \"servers\" section".into());
        }
        let mut section = |key| root.remove(key).unwrap_or_default();
        let tools: Option<BTreeMap<String, ToolConfig>> = read(section("tools"), "tools")?;
        let approval: Option<Policy> = read(section("approval"), "approval")?;
        let limits = section("limits");
        let mut config = Self {
            sets_output_chars: limits.get("output_chars").is_some(),
            limits: read::<Option<_>>(limits, "limits")?.unwrap_or_default(),
            tools: tools.into_iter().flatten().collect(),
            allow: read(section("allow"), "allow")?,
            deny: read::<Option<_>>(section("deny"), "deny")?.unwrap_or_default(),
            fingerprint: crate::digest::short(text, 16),
            ..Self::default()
        };
        config.read_search(section("search"))?;
        config
            .tools
            .sort_by_key(|(pattern, _)| (!pattern.contains('*'), pattern.len()));
        for entry in entries {
            config.add_server(entry)?;
        }
        for ServerConfig { rules, .. } in &mut config.servers {
            rules.approval = rules.approval.or(approval);
            rules.forbidden.clone_from(&forbidden);
        }
        if config.servers.is_empty() {
            let problems: Vec<&str> = config
                .unusable
                .iter()
                .map(|entry| &*entry.problem)
                .collect();
            if !problems.is_empty() {
                return Err(problems.join("\n"));
            }
            config
                .warnings
                .push("the configuration has no servers, or all are turned off".into());
        }
        Ok(config)
    }

    /// A variable that is not set costs only the search by meaning, since clients pass on few.
    fn read_search(&mut self, mut section: Value) -> Result<(), String> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Search {
            embeddings: Option<EndpointConfig>,
        }
        let expanded = variables::expand(&mut section, "search");
        let search: Option<Search> = read(section, "search")?;
        match expanded {
            Ok(()) => self.embeddings = search.and_then(|search| search.embeddings),
            Err(why) => self
                .warnings
                .push(format!("{why}, so search goes by words alone")),
        }
        Ok(())
    }

    fn add_server(&mut self, entry: ListedServer) -> Result<(), String> {
        let ListedServer {
            path,
            name,
            value,
            is_off,
        } = entry;
        let default_prefix = format!("mcp__{name}__");
        let mut entry: Object = match read(value, &path) {
            Ok(entry) => entry,
            Err(why) => {
                self.leave_out(&name, default_prefix, &why);
                return Ok(());
            }
        };
        entry.retain(|_, value| !value.is_null());
        let prefix = entry
            .entry("prefix")
            .or_insert(default_prefix.into())
            .clone();
        let flag = |key: &str| {
            read::<Option<bool>>(entry.get(key).cloned().into(), &format!("{path}.{key}"))
        };
        if flag("disabled")? == Some(true) || flag("enabled")? == Some(false) || is_off {
            let prefix = read(prefix, &format!("{path}.prefix"))?;
            self.disabled.push(Disabled { name, prefix });
            return Ok(());
        }
        let rules = Rules::read(&entry, &path)?;
        match Launch::read(entry, &path, &mut self.warnings) {
            Ok(_) if self.servers.iter().any(|known| known.name == name) => {
                self.warnings.push(format!(
                    "{path} is left out, since an earlier entry has that name"
                ));
            }
            Ok(launch) => self.servers.push(ServerConfig {
                name,
                rules,
                launch,
            }),
            Err(why) => self.leave_out(&name, rules.prefix, &why),
        }
        Ok(())
    }

    fn leave_out(&mut self, name: &str, prefix: String, why: &str) {
        let problem = format!("the server {name:?} cannot be used: {why}");
        self.unusable.push(Unusable {
            name: name.into(),
            prefix,
            problem,
        });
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

fn without_bom(text: &str) -> &str {
    text.trim_start_matches('\u{feff}')
}

fn read_text(path: &Path) -> Result<String, String> {
    let file = std::fs::File::open(path).map(|file| std::io::Read::take(file, FILE_BYTES));
    let text = file
        .and_then(std::io::read_to_string)
        .map_err(|error| error.to_string())?;
    if text.len() as u64 == FILE_BYTES {
        return Err("the file is over 16 MiB".into());
    }
    Ok(without_bom(&text).into())
}

fn parse_json(text: &str) -> Result<Value, String> {
    jsonc_parser::parse_to_serde_value(text, &Default::default()).map_err(|error| error.to_string())
}

/// The library's own message would quote the line, which may hold a secret.
fn parse_toml(text: &str) -> Result<Value, String> {
    toml_edit::de::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start));
        let line = before.unwrap_or_default().matches('\n').count() + 1;
        format!("{} on line {line}", error.message())
    })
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
fn check_spelling(object: &Object, ours: &[&str], path: &str) -> Result<(), String> {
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
        if let Some(meant) = ours.iter().filter(is_near).min_by_key(distance) {
            return Err(format!(
                "{path}{key} is not a known key. Did you mean {meant:?}?"
            ));
        }
    }
    Ok(())
}
