//! A runtime whose tools are those of the configured servers.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::DropGuard;

use super::config::{Policy, Rules};
use super::embeddings::Endpoint;
use super::launch::{CHAIN, GatewayContext};
use super::prompts::Prompts;
use super::roots::Roots;
use super::status::{self, ServerStatus};
use super::upstream::Upstream;
use super::{Config, Error};
use crate::catalog::{self, Notes};
use crate::pattern::matches;
use crate::{Runtime, RuntimeBuilder, SessionBuilder, Tool};

/// How long a client's list of tools waits for a server that may add to it.
const LIST_WAITS: Duration = Duration::from_secs(2);
/// How long its list of prompts waits. Claude Code starts its model without our tools if that takes 2 s.
const PROMPTS_WAIT: Duration = Duration::from_millis(500);
/// How long a client's call waits for a server that it may need.
const CALL_WAITS: Duration = Duration::from_secs(5);
/// What the servers' names may add to the `exec` description.
const NAMES_CHARS: usize = 500;
const GATEWAY_DEPTH: usize = 4;

/// A runtime with the tools of MCP servers, which it keeps running and up to date.
///
/// Dropping the last clone stops the servers. [`shutdown`](Self::shutdown) also waits for that.
#[derive(Clone)]
pub struct Gateway {
    inner: Arc<Inner>,
    _stop: Arc<DropGuard>,
}

struct Inner {
    config: Config,
    runtime: Runtime,
    upstreams: Vec<Arc<Upstream>>,
    shared: GatewayContext,
    /// The names that the servers' tools have in the runtime, each with the server's index.
    registered: Mutex<HashMap<String, usize>>,
    problems: watch::Sender<Vec<String>>,
    /// For each server, whether it was still awaited when the runtime's tools were last updated.
    awaited: watch::Sender<Vec<bool>>,
    /// A `tools` entry that matched nothing while the servers started.
    mistake: Mutex<Option<String>>,
    search_problem: Arc<Mutex<Option<String>>>,
}

impl Gateway {
    /// Starts the servers in parallel, and builds `builder` with their tools and the
    /// configuration's limits. A server that fails is among the [`problems`](Self::problems).
    pub async fn start(config: Config, builder: RuntimeBuilder) -> Result<Self, Error> {
        let gateway = Self::launch(config, builder)?;
        if let Err(mistake) = gateway.started().await {
            gateway.shutdown().await;
            return Err(mistake);
        }
        Ok(gateway)
    }

    /// As [`start`](Self::start), but returns at once, and each server's tools join when it is ready.
    /// It must be called on a tokio runtime.
    pub fn launch(config: Config, mut builder: RuntimeBuilder) -> Result<Self, Error> {
        let above = std::env::var(CHAIN).unwrap_or_default();
        if above
            .split_whitespace()
            .any(|above| above == config.fingerprint)
            || above.split_whitespace().count() >= GATEWAY_DEPTH
        {
            return Err(Error::Config(
                "this entry points back at toolscript with the same configuration".into(),
            ));
        }
        let (changed, mut search_problem) = (Arc::new(Notify::new()), Arc::default());
        if let Some(endpoint) = config.embeddings.clone() {
            let endpoint = Endpoint::new(endpoint, changed.clone()).map_err(Error::Config)?;
            search_problem = endpoint.problem.clone();
            builder = builder.embedder(endpoint);
        }
        let runtime = builder
            .limits(config.limits.clone())
            .instructions(introduction(&config))
            .build()?;
        let shared = GatewayContext {
            chain: format!("{above} {}", config.fingerprint),
            // A result may come twice, as text and as structured content, and escaped.
            message_bytes: (4 * config.limits.value_bytes).max(64 << 20),
            roots: config.shares_roots.then(Arc::default),
            relays_questions: config.relays_questions,
            prompts_changed: Default::default(),
            shutdown: Default::default(),
            tasks: Default::default(),
            tokio: tokio::runtime::Handle::current(),
        };
        let stop = shared.shutdown.clone().drop_guard();
        let upstreams: Vec<_> = config
            .servers
            .iter()
            .map(|s| {
                Upstream::new(
                    s.clone(),
                    config.path.as_deref(),
                    shared.clone(),
                    changed.clone(),
                )
            })
            .collect();
        for upstream in &upstreams {
            tokio::spawn(upstream.clone().launch());
        }
        let inner = Arc::new(Inner {
            config,
            runtime,
            awaited: watch::Sender::new(vec![true; upstreams.len()]),
            upstreams,
            shared,
            registered: Mutex::default(),
            problems: Default::default(),
            mistake: Mutex::default(),
            search_problem,
        });
        let gateway = Self {
            inner: inner.clone(),
            _stop: Arc::new(stop),
        };
        inner.register();
        tokio::spawn(async move {
            while inner
                .shared
                .shutdown
                .run_until_cancelled(changed.notified())
                .await
                .is_some()
            {
                inner.register();
            }
        });
        Ok(gateway)
    }

    /// Waits until each server is ready, has failed, or has outlasted its `startup_ms`. It fails if a
    /// `tools` entry of the configuration matches no tool.
    pub async fn started(&self) -> Result<(), Error> {
        self.wait_for(|_| true).await;
        self.mistake()
    }

    fn mistake(&self) -> Result<(), Error> {
        self.inner
            .mistake
            .lock()
            .clone()
            .map(Error::Config)
            .map_or(Ok(()), Err)
    }

    async fn wait_for(&self, is_wanted: impl Fn(&Rules) -> bool) {
        let mut changes = self.inner.awaited.subscribe();
        let are_there = changes.wait_for(|awaited| {
            let mut servers = self.inner.config.servers.iter().zip(awaited);
            !servers.any(|(server, &is_awaited)| is_awaited && is_wanted(&server.rules))
        });
        self.inner
            .shared
            .shutdown
            .run_until_cancelled(are_there)
            .await;
    }

    /// Waits briefly for the servers that may have direct or eager tools.
    pub(super) async fn ready_to_list(&self) {
        let rules = &self.inner.config.tools;
        let shown = rules
            .iter()
            .filter(|(_, rule)| rule.direct == Some(true) || rule.deferred == Some(false));
        let may_show = |server: &Rules| {
            // With no prefix, a tool may have a name that is direct by default.
            server.prefix.is_empty()
                || server.deferred == Some(false)
                || shown
                    .clone()
                    .any(|(pattern, _)| reaches(pattern, &server.prefix))
        };
        let _ = tokio::time::timeout(LIST_WAITS, self.wait_for(may_show)).await;
    }

    /// Waits briefly for the servers that a top-level call may need. `text` is its script, or else its name.
    pub(super) async fn ready_to_call(&self, text: &str) -> Result<(), Error> {
        self.retry_failed();
        let may_need = |server: &Rules| {
            let as_identifier = catalog::identifier(&server.prefix);
            [
                "tool_search",
                "ALL_TOOLS",
                "tools[",
                "(tools)",
                &server.prefix,
                &as_identifier,
            ]
            .iter()
            .any(|sign| text.contains(sign))
        };
        let waiting = async {
            for upstream in self
                .inner
                .upstreams
                .iter()
                .filter(|upstream| upstream.can_start_with_new_login())
            {
                let _ = upstream.connect().await;
                self.inner.register();
            }
            self.wait_for(may_need).await
        };
        let _ = tokio::time::timeout(CALL_WAITS, waiting).await;
        self.mistake()
    }

    /// Waits briefly for the servers that are starting, and gives those that have prompts for a client.
    /// The client is told of those that come later.
    pub(super) async fn prompts(&self) -> Prompts {
        let _ = tokio::time::timeout(PROMPTS_WAIT, self.wait_for(|_| true)).await;
        let is_offered = |upstream: &&Arc<Upstream>| {
            let rules = &upstream.config.rules;
            upstream.has_prompts()
                && rules.approval != Some(Policy::Deny)
                && !upstream.is_wholly_forbidden()
                && is_in_scope(&self.inner.config, &rules.prefix)
        };
        Prompts(
            self.inner
                .upstreams
                .iter()
                .filter(is_offered)
                .cloned()
                .collect(),
        )
    }

    pub(super) fn prompt_changes(&self) -> watch::Receiver<()> {
        self.inner.shared.prompts_changed.subscribe()
    }

    /// How each entry of the configuration is doing now.
    pub fn status(&self) -> Vec<ServerStatus> {
        let registered = self.inner.registered.lock().clone();
        let running = self
            .inner
            .upstreams
            .iter()
            .enumerate()
            .map(|(index, upstream)| {
                let own = registered.iter().filter(|(_, owner)| **owner == index);
                ServerStatus {
                    tools: own.map(|(name, _)| name.clone()).sorted().collect(),
                    ..upstream.status()
                }
            });
        running
            .chain(status::unstarted(&self.inner.config))
            .collect()
    }

    /// What a client that defers tools shows its model in their place.
    pub(super) fn instructions(&self) -> Option<String> {
        let names = server_names(&self.inner.config)?;
        Some(format!(
            "The tools of these MCP servers are behind this one: {names}. \
            For any task that they may serve, find their tools with tool_search, and call them from a script with exec."
        ))
    }

    pub(super) fn roots(&self) -> Option<Arc<Roots>> {
        self.inner.shared.roots.clone()
    }

    /// Whether a script can make a write with nobody asked.
    pub(super) fn allows_unasked_writes(&self) -> bool {
        let of_servers = self.inner.registered.lock();
        let is_unasked_host_write = |tool: &Tool| {
            !of_servers.contains_key(tool.name())
                && !tool.traits().read_only
                && !tool.traits().needs_approval
        };
        self.inner.config.allows_unasked_writes()
            || self.inner.runtime.tools().iter().any(is_unasked_host_write)
    }

    /// The runtime.
    pub fn runtime(&self) -> &Runtime {
        &self.inner.runtime
    }

    /// Sets up a session within the configuration's `allow` and `deny`. Tools whose `approval` is
    /// `"ask"` are denied unless it gets an approval hook.
    pub fn session_builder(&self) -> SessionBuilder {
        self.retry_failed();
        let (config, builder) = (&self.inner.config, self.inner.runtime.session_builder());
        config
            .allow
            .iter()
            .fold(builder.deny(&config.deny), SessionBuilder::allow)
    }

    /// What is wrong with the servers now. The receiver is also notified when their tools change.
    pub fn problems(&self) -> watch::Receiver<Vec<String>> {
        self.inner.problems.subscribe()
    }

    /// Tries again, in the background, the servers that have never started. Repeated tries back off.
    pub fn retry_failed(&self) {
        for upstream in self
            .inner
            .upstreams
            .iter()
            .filter(|upstream| upstream.take_retry())
        {
            drop(upstream.connect());
        }
    }

    /// Stops the servers, and returns when their processes are gone.
    pub async fn shutdown(&self) {
        let GatewayContext {
            shutdown, tasks, ..
        } = &self.inner.shared;
        shutdown.cancel();
        tasks.close();
        tasks.wait().await;
    }
}

impl std::fmt::Debug for Gateway {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Gateway").field(&self.inner.config).finish()
    }
}

/// Whether `pattern` could match a name that starts with `prefix`.
fn reaches(pattern: &str, prefix: &str) -> bool {
    let literal = pattern.split('*').next().unwrap_or_default();
    literal.starts_with(prefix) || (pattern.contains('*') && prefix.starts_with(literal))
}

/// Tells the model what there is to search for. It comes from the configuration alone, so it does
/// not change when a server does.
fn introduction(config: &Config) -> String {
    let introduce = |names| {
        format!(
            "Servers: {names}. Their tools resolve to `{{output, json(), content}}`: `output` is the text. `json()` is the data, and throws if the tool gives only text that is not JSON."
        )
    };
    server_names(config).map(introduce).unwrap_or_default()
}

/// Whether `allow` and `deny` may leave a server with this prefix any tools.
fn is_in_scope(config: &Config, prefix: &str) -> bool {
    let is_allowed = |allow: &Vec<String>| allow.iter().any(|pattern| reaches(pattern, prefix));
    let denies_all = |pattern: &String| pattern.ends_with('*') && matches(pattern, prefix);
    config.allow.as_ref().is_none_or(is_allowed) && !config.deny.iter().any(denies_all)
}

/// The servers in scope, as far as they fit.
fn server_names(config: &Config) -> Option<String> {
    let servers = config
        .servers
        .iter()
        .filter(|server| is_in_scope(config, &server.rules.prefix));
    let mut names: Vec<String> = servers
        .map(|server| server.name.escape_debug().collect())
        .collect();
    names.sort();
    let mut length = 0;
    let fitting = names.iter().take_while(|name| {
        length += name.chars().count() + 2;
        length <= NAMES_CHARS
    });
    let more = match fitting.count() {
        count if count == names.len() => String::new(),
        count => format!(" and {} more", names.drain(count..).count()),
    };
    (!config.servers.is_empty()).then(|| names.join(", ") + &more)
}

impl Inner {
    /// Brings the runtime's tools, and the problems, up to date with the servers.
    fn register(&self) {
        // Read first, so that whoever waits for a server finds its tools.
        let awaited: Vec<bool> = self
            .upstreams
            .iter()
            .map(|upstream| upstream.is_awaited())
            .collect();
        let is_starting = self.awaited.borrow().contains(&true) || self.upstreams.is_empty();
        let mut problems = self.config.warnings.clone();
        problems.extend(self.search_problem.lock().clone());
        problems.extend(
            self.config
                .unusable
                .iter()
                .map(|entry| entry.problem.clone()),
        );
        problems.extend(
            self.upstreams
                .iter()
                .flat_map(|upstream| upstream.problems()),
        );
        let mut registered = self.registered.lock();
        let mut offered: Vec<(usize, Tool)> = Vec::new();
        for (index, upstream) in self.upstreams.iter().enumerate() {
            let listed = upstream.listed().unwrap_or_default();
            offered.extend(
                listed
                    .iter()
                    .filter_map(|remote| Some((index, upstream.tool(remote, &self.config.tools)?))),
            );
        }
        // After the start a name stays with the server that has it, so that no other can take over its calls.
        if !is_starting {
            offered.sort_by_key(|(index, tool)| registered.get(tool.name()) != Some(index));
        }
        let mut owners = HashMap::new();
        let change = |tools: &mut Vec<Tool>| {
            tools.retain(|tool| !registered.contains_key(tool.name()));
            let mut taken: HashSet<String> =
                tools.iter().map(|tool| tool.name().to_owned()).collect();
            for (index, tool) in offered {
                match self.runtime.check_tool(&tool) {
                    Ok(()) if taken.insert(tool.name().into()) => {
                        owners.insert(tool.name().to_owned(), index);
                        tools.push(tool);
                    }
                    Ok(()) => problems.push(format!(
                        "the tool {:?} of {:?} is left out, since that name is taken. Give the server a \"prefix\"",
                        tool.name(),
                        tool.group(),
                    )),
                    Err(error) => problems.push(format!("the server {:?}: {error}", tool.group())),
                }
            }
        };
        match self.runtime.update_catalog(change, Some(self.notes())) {
            Ok(()) => *registered = owners,
            Err(error) => problems.push(error.to_string()),
        }
        let unmatched: Vec<String> = self.unmatched_rules(&registered).collect();
        if is_starting {
            *self.mistake.lock() = unmatched.first().cloned();
        }
        problems.extend(unmatched);
        let tools = std::cell::LazyCell::new(|| self.runtime.tools());
        let names = || tools.iter().map(|tool| tool.name());
        for (key, patterns) in [
            ("allow", self.config.allow.as_deref().unwrap_or_default()),
            ("deny", &self.config.deny),
        ] {
            let idle = patterns
                .iter()
                .filter(|pattern| *pattern != "tool_search" && self.is_idle(pattern, names()));
            problems.extend(idle.map(|pattern| format!("{key}: {pattern:?} matches no tool")));
        }
        self.problems.send_replace(problems);
        self.awaited.send_replace(awaited);
    }

    fn notes(&self) -> Notes {
        let unusable = self.config.unusable.iter();
        let mut notes = Notes {
            absences: unusable
                .map(|entry| (entry.prefix.clone(), entry.problem.clone()))
                .collect(),
            ..Notes::default()
        };
        for upstream in &self.upstreams {
            let server = &upstream.config;
            if upstream.listed().is_none() {
                notes
                    .absences
                    .push((server.rules.prefix.clone(), upstream.problems().join("; ")));
            }
            notes.instructions.extend(
                upstream
                    .instructions()
                    .map(|text| (server.name.clone(), text)),
            );
        }
        notes
    }

    /// Whether `pattern` matches none of `names`, and cannot be meant for a server that is away.
    fn is_idle(&self, pattern: &str, mut names: impl Iterator<Item = impl AsRef<str>>) -> bool {
        let unlisted = self
            .upstreams
            .iter()
            .filter(|upstream| upstream.listed().is_none());
        let mut away = unlisted
            .map(|upstream| &upstream.config.rules.prefix)
            .chain(self.config.disabled.iter().map(|entry| &entry.prefix))
            .chain(self.config.unusable.iter().map(|entry| &entry.prefix));
        !names.any(|name| matches(pattern, name.as_ref()))
            && !away.any(|prefix| reaches(pattern, prefix))
    }

    /// A misspelt entry would silently leave a tool without its rules.
    fn unmatched_rules(&self, registered: &HashMap<String, usize>) -> impl Iterator<Item = String> {
        self.config
            .tools
            .iter()
            .filter(|(pattern, _)| self.is_idle(pattern, registered.keys()))
            .map(|(pattern, _)| {
                let distance = |name: &&String| {
                    (
                        !name.ends_with(pattern),
                        strsim::osa_distance(name, pattern),
                        (*name).clone(),
                    )
                };
                let nearest = registered
                    .keys()
                    .min_by_key(distance)
                    .map(|name| format!(" The nearest is {name:?}."));
                format!(
                    "tools.{pattern} matches no tool.{}",
                    nearest.unwrap_or_default()
                )
            })
    }
}
