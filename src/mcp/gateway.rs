//! A runtime whose tools are those of the configured servers.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::DropGuard;

use super::connection::{CHAIN, Surroundings};
use super::upstream::{Upstream, matches};
use super::{Config, Error};
use crate::{Runtime, RuntimeBuilder, SessionBuilder, Tool};

/// How long start-up waits for a server, unless `startup_ms` says. A slower one joins later.
const STARTUP: Duration = Duration::from_secs(15);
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
    around: Surroundings,
    /// The names that the servers' tools have in the runtime, each with the server's index.
    registered: Mutex<HashMap<String, usize>>,
    problems: watch::Sender<Vec<String>>,
}

impl Gateway {
    /// Starts the servers in parallel, and builds `builder` with their tools and the
    /// configuration's limits. A server that fails is among the [`problems`](Self::problems).
    pub async fn start(config: Config, builder: RuntimeBuilder) -> Result<Self, Error> {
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
        let runtime = builder
            .limits(config.limits.clone())
            .instructions(introduction(&config))
            .build()?;
        let around = Surroundings {
            chain: format!("{above} {}", config.fingerprint),
            // A result may come twice, as text and as structured content, and escaped.
            message_bytes: (4 * config.limits.value_bytes).max(64 << 20),
            shutdown: Default::default(),
            tasks: Default::default(),
            tokio: tokio::runtime::Handle::current(),
        };
        let (stop, changed) = (
            around.shutdown.clone().drop_guard(),
            Arc::new(Notify::new()),
        );
        let upstreams: Vec<_> = config
            .servers
            .iter()
            .map(|s| Upstream::new(s.clone(), around.clone(), changed.clone()))
            .collect();
        let starts = upstreams.iter().map(|upstream| {
            tokio::time::timeout(
                upstream
                    .config
                    .startup_ms
                    .map_or(STARTUP, Duration::from_millis),
                upstream.connect(),
            )
        });
        futures::future::join_all(starts).await;

        let problems = watch::Sender::default();
        let inner = Arc::new(Inner {
            config,
            runtime,
            upstreams,
            around,
            registered: Mutex::default(),
            problems,
        });
        let gateway = Self {
            inner: inner.clone(),
            _stop: Arc::new(stop),
        };
        inner.register();
        let mistake = inner.unmatched_rules(&inner.registered.lock()).next();
        if let Some(mistake) = mistake {
            gateway.shutdown().await;
            return Err(Error::Config(mistake));
        }
        tokio::spawn(async move {
            while inner
                .around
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
        let Surroundings {
            shutdown, tasks, ..
        } = &self.inner.around;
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
    let is_in_scope = |prefix: &str| {
        config
            .allow
            .as_ref()
            .is_none_or(|allow| allow.iter().any(|pattern| reaches(pattern, prefix)))
            && !config
                .deny
                .iter()
                .any(|pattern| pattern.ends_with('*') && matches(pattern, prefix))
    };
    let servers = config
        .servers
        .iter()
        .filter(|server| is_in_scope(&server.prefix));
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
    match config.servers.is_empty() {
        true => String::new(),
        false => format!(
            "Servers: {}{more}. Their tools resolve to `{{output, json(), content}}`: `output` is the text, `json()` the data.",
            names.join(", ")
        ),
    }
}

impl Inner {
    /// Brings the runtime's tools, and the problems, up to date with the servers.
    fn register(&self) {
        let mut problems = self.config.warnings.clone();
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
        // A name stays with the server that has it, so that no other can take over its calls.
        offered.sort_by_key(|(index, tool)| registered.get(tool.name()) != Some(index));
        let mut owners = HashMap::new();
        let updated = self.runtime.update_tools(|tools| {
            tools.retain(|tool| !registered.contains_key(tool.name()));
            let mut taken: HashSet<String> = tools.iter().map(|tool| tool.name().to_owned()).collect();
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
        });
        match updated {
            Ok(()) => *registered = owners,
            Err(error) => problems.push(error.to_string()),
        }
        problems.extend(self.unmatched_rules(&registered));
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
    }

    /// Whether `pattern` matches none of `names`, and cannot be meant for a server that is away.
    fn is_idle(&self, pattern: &str, mut names: impl Iterator<Item = impl AsRef<str>>) -> bool {
        let unlisted = self
            .upstreams
            .iter()
            .filter(|upstream| upstream.listed().is_none());
        let mut away = unlisted
            .map(|upstream| &upstream.config.prefix)
            .chain(&self.config.disabled);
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
