//! A configured server across its restarts, and its tools as ours.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::future::Either;
use parking_lot::Mutex;
use rmcp::model::{CallToolRequestParams, ReadResourceRequestParams};
use serde_json::Value;
use tokio::sync::Notify;

use super::auth::Credentials;
use super::bulky;
use super::config::{Policy, ServerConfig, ToolConfig, as_clients_spell};
use super::connection::{Connection, Wanted};
use super::launch::GatewayContext;
use super::replies::Listing;
use super::resources::{self, Operation};
use super::sending::Sending;
use super::status::{self, ServerState, ServerStatus};
use crate::json_size::BULKY_BYTES;
use crate::output::Body;
use crate::pattern::matches;
use crate::{Call, Exposure, Output, Tool, ToolError, ToolErrorKind};

/// How long a server is waited for, unless `startup_ms` says. A slower one joins later.
const STARTUP: Duration = Duration::from_secs(15);
/// How long a server may take to start and list its tools, unless `startup_ms` is longer.
const GIVE_UP_AFTER: Duration = Duration::from_secs(120);
/// How often a server that could not start for want of a login looks for one.
const LOOK_FOR_LOGIN_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Upstream {
    pub config: ServerConfig,
    shared: GatewayContext,
    credentials: Arc<Credentials>,
    /// Locked while the server starts, so that calls share one start.
    connection: tokio::sync::Mutex<Option<Arc<Connection>>>,
    state: Mutex<UpstreamState>,
    changed: Arc<Notify>,
}

#[derive(Default)]
struct UpstreamState {
    /// The last list, which stands while the server is down.
    listed: Option<Arc<Vec<rmcp::model::Tool>>>,
    /// What was wrong with the last list, or with getting it.
    flaws: Vec<String>,
    instructions: Option<String>,
    has_prompts: bool,
    startup: Option<Duration>,
    problem: Option<String>,
    /// Its first start has ended, or has outlasted `startup_ms`.
    is_past_startup: bool,
    failures: u32,
    failed_at: Option<Instant>,
}

impl Upstream {
    pub fn new(
        config: ServerConfig,
        file: Option<&std::path::Path>,
        shared: GatewayContext,
        changed: Arc<Notify>,
    ) -> Arc<Self> {
        Arc::new(Self {
            credentials: Arc::new(Credentials::new(&config, file, shared.tasks.clone())),
            config,
            shared,
            connection: Default::default(),
            state: Mutex::default(),
            changed,
        })
    }

    pub fn listed(&self) -> Option<Arc<Vec<rmcp::model::Tool>>> {
        self.state.lock().listed.clone()
    }

    pub fn instructions(&self) -> Option<String> {
        self.state.lock().instructions.clone()
    }

    /// Starts the server for the first time, and returns when it is no longer worth waiting for.
    pub async fn launch(self: Arc<Self>) {
        let time_limit = self
            .config
            .rules
            .startup_ms
            .map_or(STARTUP, Duration::from_millis);
        let _ = tokio::time::timeout(time_limit, self.connect()).await;
        self.state.lock().is_past_startup = true;
        self.changed.notify_one();
        self.shared
            .shutdown
            .run_until_cancelled(self.wait_for_login())
            .await;
    }

    async fn wait_for_login(self: &Arc<Self>) {
        while self.config.launch.url.is_some() && self.listed().is_none() {
            tokio::time::sleep(LOOK_FOR_LOGIN_EVERY).await;
            if self.can_start_with_new_login() {
                let _ = self.connect().await;
            }
        }
    }

    pub fn can_start_with_new_login(&self) -> bool {
        self.listed().is_none() && self.credentials.has_new_login()
    }

    pub fn has_prompts(&self) -> bool {
        self.state.lock().has_prompts
    }

    /// All but its tools, whose names the gateway decides.
    pub fn status(&self) -> ServerStatus {
        let (problems, login) = (self.problems(), self.credentials.wanted_login());
        let own = self.state.lock();
        let state = match (&own.problem, &own.listed) {
            (Some(_), _) if login.is_some() => ServerState::NeedsLogin,
            (Some(_), _) => ServerState::Down,
            (None, None) => ServerState::Starting,
            (None, Some(_)) => ServerState::Ready,
        };
        let remedy = status::remedy(
            &self.config,
            state,
            own.problem.as_deref().unwrap_or_default(),
        );
        ServerStatus {
            startup_ms: own.startup.map(|time| time.as_millis() as u64),
            problems,
            remedy: remedy
                .map(Into::into)
                .or(login.map(|command| format!("Run: {command}"))),
            ..ServerStatus::new(&self.config.name, state)
        }
    }

    pub fn is_awaited(&self) -> bool {
        !self.state.lock().is_past_startup
    }

    pub fn problems(&self) -> Vec<String> {
        let state = self.state.lock();
        let starting = || {
            format!(
                "the server {:?} is still starting, so its tools are missing for now",
                self.config.name
            )
        };
        let flaws = state
            .flaws
            .iter()
            .map(|flaw| format!("the server {:?}: {flaw}", self.config.name));
        state
            .problem
            .clone()
            .or_else(|| state.listed.is_none().then(starting))
            .into_iter()
            .chain(flaws)
            .collect()
    }

    /// A server that never started has no tools whose use would start it, so it is tried again
    /// from time to time. True, once, when such a try is due.
    pub fn take_retry(&self) -> bool {
        let mut state = self.state.lock();
        let pause = Duration::from_secs(1 << state.failures.saturating_sub(1).min(8));
        state.listed.is_none() && state.failed_at.take_if(|at| at.elapsed() > pause).is_some()
    }

    /// The live connection, after starting the server if need be. The start is a task of its own,
    /// so that it survives a cancelled call.
    pub fn connect(
        self: &Arc<Self>,
    ) -> impl Future<Output = Result<Arc<Connection>, String>> + use<> {
        let live = self
            .connection
            .try_lock()
            .ok()
            .and_then(|connection| connection.clone())
            .filter(|c| c.is_open());
        let GatewayContext { tasks, tokio, .. } = &self.shared;
        match live {
            Some(live) => Either::Left(std::future::ready(Ok(live))),
            None => {
                let starting = tasks.spawn_on(self.clone().start(Instant::now()), tokio);
                Either::Right(async { starting.await.map_err(|error| error.to_string())? })
            }
        }
    }

    async fn start(self: Arc<Self>, wanted_at: Instant) -> Result<Arc<Connection>, String> {
        let mut slot = self.connection.lock().await;
        if let Some(live) = slot.clone().filter(|connection| connection.is_open()) {
            return Ok(live);
        }
        if let UpstreamState {
            problem: Some(problem),
            failed_at: Some(at),
            ..
        } = &*self.state.lock()
            && *at > wanted_at
        {
            return Err(problem.clone());
        }
        let opened = self
            .open()
            .await
            .map_err(|why| format!("the server {:?} failed to start: {why}", self.config.name));
        let mut state = self.state.lock();
        state.problem = opened.as_ref().err().cloned();
        self.credentials.note_start(state.problem.as_deref());
        if opened.is_ok() {
            state.failures = 0;
            state.failed_at = None;
        } else {
            state.failures += 1;
            state.failed_at = Some(Instant::now());
        }
        drop(state);
        self.changed.notify_one();
        let connection = slot.insert(opened?).clone();
        self.shared
            .tasks
            .spawn(self.clone().follow(connection.clone()));
        Ok(connection)
    }

    async fn open(&self) -> Result<Arc<Connection>, String> {
        let time_limit = GIVE_UP_AFTER.max(Duration::from_millis(
            self.config.rules.startup_ms.unwrap_or(0),
        ));
        let give_up = async || match self
            .shared
            .shutdown
            .run_until_cancelled(tokio::time::sleep(time_limit))
            .await
        {
            Some(()) => format!("it did not answer in {} s", time_limit.as_secs()),
            None => "the gateway has shut down".to_owned(),
        };
        let began = Instant::now();
        let connection =
            Connection::open(&self.config, &self.shared, &self.credentials, give_up()).await?;
        let listed = tokio::select! {
            listed = self.refresh(&connection) => listed,
            reason = give_up() => Err(reason),
        };
        if let Err(problem) = listed {
            connection.closed.cancel();
            return Err(connection.explain(problem).await);
        }
        let has_prompts = connection.capabilities().prompts.is_some();
        let mut state = self.state.lock();
        (state.startup, state.has_prompts) = (Some(began.elapsed()), has_prompts);
        if has_prompts {
            self.shared.prompts_changed.send_replace(());
        }
        Ok(Arc::new(connection))
    }

    async fn refresh(&self, connection: &Connection) -> Result<(), String> {
        let Listing {
            mut tools,
            mut flaws,
        } = connection.list_tools().await?;
        if connection.capabilities().resources.is_some() {
            resources::add_tools(&self.config, &mut tools);
        }
        let is_idle = |pattern: &&String| !tools.iter().any(|tool| self.names(pattern, &tool.name));
        let idle = self.config.rules.exclude.iter().filter(is_idle);
        flaws.extend(idle.map(|pattern| format!("excludeTools: {pattern:?} matches no tool")));
        let mut state = self.state.lock();
        (state.listed, state.flaws) = (Some(Arc::new(tools)), flaws);
        state.instructions = connection
            .instructions()
            .filter(|text| !text.trim().is_empty());
        self.changed.notify_one();
        Ok(())
    }

    async fn follow(self: Arc<Self>, connection: Arc<Connection>) {
        let refresh = || async {
            if let Err(problem) = self.refresh(&connection).await {
                self.state.lock().flaws = vec![format!("its last list stands, since {problem}")];
                self.changed.notify_one();
            }
        };
        connection.on_list_changes(refresh).await;
        let problem = format!(
            "the server {:?} has stopped, and will start again on its next use",
            self.config.name
        );
        if self.shared.shutdown.is_cancelled() || connection.is_expired() {
            return;
        }
        let problem = connection.explain(problem).await;
        if self
            .connection
            .lock()
            .await
            .as_ref()
            .is_none_or(|next| !next.is_open())
        {
            self.state.lock().problem.get_or_insert(problem);
            self.changed.notify_one();
        }
    }

    /// Whether a pattern in the server's entry names a tool, with or without the prefix.
    fn names(&self, pattern: &str, own_name: &str) -> bool {
        matches(pattern, own_name)
            || matches(pattern, &format!("{}{own_name}", self.config.rules.prefix))
    }

    /// Whether the file's filters let a tool through.
    fn admits(&self, own_name: &str) -> bool {
        let rules = &self.config.rules;
        let is_in =
            |patterns: &Vec<String>| patterns.iter().any(|pattern| self.names(pattern, own_name));
        rules.includes.iter().all(is_in) && !is_in(&rules.exclude) && !self.is_forbidden(own_name)
    }

    /// Whether a client's rule in the file denies all of this server.
    pub fn is_wholly_forbidden(&self) -> bool {
        self.is_forbidden("")
    }

    fn is_forbidden(&self, own_name: &str) -> bool {
        let server = &self.config.name;
        // What each client calls the tool, and what Claude Code calls all of the server's.
        let names = [
            own_name.to_owned(),
            format!("{server}_{own_name}"),
            format!("{server}__{own_name}"),
            format!("mcp_{server}_{own_name}"),
            format!("mcp__{server}__{own_name}"),
            format!("mcp:{server}:{own_name}"),
            format!("mcp__{server}"),
        ];
        let forbids = |pattern: &String| {
            names
                .iter()
                .any(|name| matches(pattern, name) || matches(pattern, &as_clients_spell(name)))
        };
        self.config.rules.forbidden.iter().any(forbids)
    }

    /// One of the server's tools under the configuration's rules, unless its entry filters it out.
    pub fn tool(
        self: &Arc<Self>,
        remote: &rmcp::model::Tool,
        rules: &[(String, ToolConfig)],
    ) -> Option<Tool> {
        let (server, own_name) = (&self.config, remote.name.to_string());
        if !self.admits(&own_name) {
            return None;
        }
        let name = format!("{}{own_name}", server.rules.prefix);
        let rules = rules.iter().filter(|rule| matches(&rule.0, &name));
        // An exact name beats all patterns, and among those the strictest wins.
        let approval = rules
            .clone()
            .filter_map(|(pattern, rule)| Some((!pattern.contains('*'), rule.approval?)))
            .max();
        let rules: Vec<&ToolConfig> = rules.map(|rule| &rule.1).collect();
        fn last<T>(rules: &[&ToolConfig], field: impl Fn(&ToolConfig) -> Option<T>) -> Option<T> {
            rules.iter().rev().find_map(|rule| field(rule))
        }
        let hint = remote
            .annotations
            .as_ref()
            .and_then(|hints| hints.read_only_hint);
        let stated_read_only = last(&rules, |rule| rule.read_only).or(hint);
        let read_only = stated_read_only == Some(true);
        let exclusive = last(&rules, |rule| rule.exclusive).or(server.rules.exclusive);
        let in_entry = server.rules.tool_approval.of(&own_name);
        let policy = approval.map(|(_, policy)| policy).or(in_entry).unwrap_or(
            match server.rules.approval.unwrap_or_default() {
                Policy::Ask if server.rules.trusted && read_only => Policy::Allow,
                policy => policy,
            },
        );

        let (upstream, operation) = (self.clone(), Operation::of(remote));
        let description = remote.description.as_deref().unwrap_or_default();
        let mut tool = Tool::raw(
            name,
            description,
            remote.schema_as_json_value(),
            move |args, call| {
                upstream
                    .clone()
                    .call(own_name.clone(), operation, policy, args, call)
            },
        );
        if let Some(schema) = &remote.output_schema {
            tool = tool.with_output_schema(Value::Object((**schema).clone()));
        }
        let title = remote
            .title
            .clone()
            .or_else(|| remote.annotations.as_ref()?.title.clone());
        let hints = last(&rules, |rule| rule.hints.clone())
            .or(title)
            .unwrap_or_default();
        Some(
            tool.with_mcp_result()
                .in_group(&server.name)
                .with_hints(hints)
                .exclusive_by_default(stated_read_only.or(exclusive).is_none())
                .with_traits(|traits| {
                    let direct = last(&rules, |rule| rule.direct);
                    let hidden = last(&rules, |rule| rule.hidden)
                        .unwrap_or(traits.exposure == Exposure::Hidden && direct != Some(true));
                    traits.exposure =
                        match last(&rules, |rule| rule.deferred).or(server.rules.deferred) {
                            _ if hidden => Exposure::Hidden,
                            _ if direct.unwrap_or(traits.exposure == Exposure::Direct) => {
                                Exposure::Direct
                            }
                            Some(false) => Exposure::Eager,
                            _ => Exposure::Deferred,
                        };
                    traits.barrier = last(&rules, |rule| rule.barrier).unwrap_or(traits.barrier);
                    traits.terminal = last(&rules, |rule| rule.terminal).unwrap_or(traits.terminal);
                    traits.retained = last(&rules, |rule| rule.retained).unwrap_or(traits.retained);
                    traits.exclusive = exclusive.unwrap_or(!read_only);
                    traits.timeout = last(&rules, |rule| rule.timeout_ms)
                        .or(server.rules.timeout_ms)
                        .map(Duration::from_millis);
                    traits.read_only = read_only;
                    traits.never_blocks = true;
                    traits.unvalidated = last(&rules, |rule| rule.validate) == Some(false);
                    traits.needs_approval = policy == Policy::Ask;
                }),
        )
    }

    async fn call(
        self: Arc<Self>,
        name: String,
        operation: Option<Operation>,
        policy: Policy,
        args: Value,
        call: Call,
    ) -> Result<Output, ToolError> {
        if policy == Policy::Deny {
            let message = format!(
                "{} was denied: its \"approval\" setting is \"deny\"",
                call.tool().name()
            );
            return Err(ToolError::new(ToolErrorKind::Denied, message));
        }
        let args = match args {
            Value::Object(args) => args,
            // Its schema says that it takes nothing.
            Value::Null => Default::default(),
            _ => {
                let message = "an MCP tool takes an object";
                return Err(ToolError::new(ToolErrorKind::InvalidArguments, message));
            }
        };
        let sending = Sending::new(call);
        let calling = async {
            let uri = || args.get("uri").and_then(Value::as_str).unwrap_or_default();
            let wanted = match operation {
                None => Some(Wanted::Tool(
                    CallToolRequestParams::new(name).with_arguments(args),
                )),
                Some(Operation::Read) => {
                    Some(Wanted::Resource(ReadResourceRequestParams::new(uri())))
                }
                Some(Operation::List) => None,
            };
            let send = async |connection: Arc<Connection>| match &wanted {
                Some(wanted) => connection.call(wanted, &sending).await,
                None => resources::list(&connection).await,
            };
            let connection = self.connect().await?;
            let response = send(connection.clone()).await;
            if sending.is_sent() || connection.is_open() || !sending.call.may_start() {
                return response;
            }
            // The call met an expired session, or a server that had just stopped.
            send(self.connect().await?).await
        };
        match sending
            .call
            .cancellation()
            .run_until_cancelled(calling)
            .await
        {
            Some(response) => Ok(prepared(response?, sending.call.tool()).await),
            None => Err(sending.cancelled()),
        }
    }
}

/// Writes the text of a large result that the model will read, which the run would do on its thread.
async fn prepared(mut output: Output, tool: &Tool) -> Output {
    let is_read_as_text = tool.traits().retained || tool.traits().exposure == Exposure::Direct;
    match output.body {
        Body::Mcp(mut result) if is_read_as_text && result.json().len() >= BULKY_BYTES => {
            let preparing = bulky::run(result.json().len(), move || {
                result.prepare_text();
                result
            });
            output.body = Body::Mcp(preparing.await);
            output
        }
        _ => output,
    }
}
