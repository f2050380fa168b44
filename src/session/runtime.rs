//! What all sessions share: the tools, the limits and the workers.

use std::sync::{Arc, Weak};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::background::Background;
use super::{Session, SessionBuilder};
use crate::call::Dispatcher;
use crate::catalog::{self, Catalog, Embedder, Embeddings, Notes, TOOL_SEARCH, ToolScope, View};
use crate::error::Error;
use crate::limits::Limits;
use crate::output::ToolError;
use crate::tool::{Runner, Tool};
use crate::worker::{Isolation, Pool};

/// Orders search results in place of the built-in ranking.
///
/// An async closure from a query and candidates to names is a `Ranker`.
pub trait Ranker: Send + Sync + 'static {
    /// The names of the tools to show, best first. `candidates` are all the tools in the session's
    /// scope, starting with the built-in ranking's matches in its order. That order also stands
    /// if this fails.
    fn rank(
        &self,
        query: String,
        candidates: Vec<Tool>,
    ) -> BoxFuture<'_, Result<Vec<String>, ToolError>>;
}

impl<T, F> Ranker for T
where
    T: Fn(String, Vec<Tool>) -> F + Send + Sync + 'static,
    F: Future<Output = Result<Vec<String>, ToolError>> + Send + 'static,
{
    fn rank(
        &self,
        query: String,
        candidates: Vec<Tool>,
    ) -> BoxFuture<'_, Result<Vec<String>, ToolError>> {
        self(query, candidates).boxed()
    }
}

/// The tools, the limits and the workers. Make one for a process. Clones share it.
#[derive(Clone)]
pub struct Runtime(pub(super) Arc<RuntimeState>);

pub(super) struct RuntimeState {
    pub catalog: RwLock<Arc<Catalog>>,
    /// Held while a new catalogue is built, which runs need not wait for.
    updating: Mutex<()>,
    pub pool: Arc<Pool>,
    /// Those of the sessions that have workers of their own.
    other_pools: Mutex<Vec<Weak<Pool>>>,
    isolation: Isolation,
    pub settings: RuntimeSettings,
    pub background: Background,
    pub shutdown: CancellationToken,
    /// The runs that are not finished.
    pub runs: TaskTracker,
}

impl RuntimeState {
    fn start_embedding(&self) {
        if let Some(embeddings) = &self.settings.embeddings
            && !self.settings.without_search
        {
            let view = View {
                catalog: self.catalog.read().clone(),
                scope: ToolScope::default(),
                own: None,
            };
            drop(embeddings.prepare(view, &self.background.handle()));
        }
    }

    pub fn add_pool(&self) -> Result<Arc<Pool>, Error> {
        let pool = Pool::new(self.isolation.clone(), &self.settings.limits)?;
        let mut pools = self.other_pools.lock();
        pools.retain(|pool| pool.strong_count() > 0);
        pools.push(Arc::downgrade(&pool));
        Ok(pool)
    }
}

#[derive(Default)]
pub(super) struct RuntimeSettings {
    pub limits: Arc<Limits>,
    pub dispatcher: Option<Box<dyn Dispatcher>>,
    pub ranker: Option<Box<dyn Ranker>>,
    pub embeddings: Option<Arc<Embeddings>>,
    pub instructions: String,
    without_search: bool,
}

impl RuntimeSettings {
    pub fn check(&self, tool: &Tool) -> Result<(), Error> {
        let unserved = matches!(tool.runner(), Runner::Dispatcher) && self.dispatcher.is_none();
        let fault = catalog::fault(tool)
            .or(unserved.then_some("it has no handler, and there is no dispatcher"));
        fault.map_or(Ok(()), |reason| {
            Err(Error::Tool {
                name: tool.name().into(),
                reason,
            })
        })
    }

    pub fn catalog(
        &self,
        mut tools: Vec<Tool>,
        previous: Option<&Catalog>,
    ) -> Result<Arc<Catalog>, Error> {
        tools.iter().try_for_each(|tool| self.check(tool))?;
        tools.extend((!self.without_search).then(catalog::search_tool));
        Catalog::new(tools, previous).map(Arc::new)
    }
}

/// Sets up a [`Runtime`].
#[derive(Default)]
#[must_use]
pub struct RuntimeBuilder {
    tools: Vec<Tool>,
    isolation: Isolation,
    settings: RuntimeSettings,
    background: Option<Background>,
}

impl RuntimeBuilder {
    /// The executor of the thread that the runtime will have.
    #[cfg(feature = "binding")]
    pub(crate) fn background(&mut self) -> Result<tokio::runtime::Handle, Error> {
        let background = Background::new().map_err(Error::Pool)?;
        Ok(self.background.insert(background).handle())
    }

    /// Adds a tool.
    pub fn tool(self, tool: Tool) -> Self {
        self.tools([tool])
    }

    /// Adds tools.
    pub fn tools(mut self, tools: impl IntoIterator<Item = Tool>) -> Self {
        self.tools.extend(tools);
        self
    }

    /// Sets the limits.
    pub fn limits(mut self, limits: Limits) -> Self {
        self.settings.limits = Arc::new(limits);
        self
    }

    /// Sets where scripts run.
    pub fn isolation(mut self, isolation: Isolation) -> Self {
        self.isolation = isolation;
        self
    }

    /// Sets what runs the tools made with [`Tool::declared`].
    pub fn dispatcher(mut self, dispatcher: impl Dispatcher) -> Self {
        self.settings.dispatcher = Some(Box::new(dispatcher));
        self
    }

    /// Sets what orders search results.
    pub fn ranker(mut self, ranker: impl Ranker) -> Self {
        self.settings.ranker = Some(Box::new(ranker));
        self
    }

    /// Sets what lets `tool_search` find tools by meaning as well as by their words.
    pub fn embedder(mut self, embedder: impl Embedder) -> Self {
        self.settings.embeddings = Some(Embeddings::new(embedder));
        self
    }

    /// Adds a paragraph to the `exec` description, such as which kinds of tools there are to find.
    pub fn instructions(mut self, text: impl AsRef<str>) -> Self {
        self.settings.instructions = format!("{}\n\n{}", self.settings.instructions, text.as_ref());
        self
    }

    /// Turns `tool_search` off. The `exec` description then lists every signature.
    pub fn without_search(mut self) -> Self {
        self.settings.without_search = true;
        self
    }

    /// Checks the tools and the limits, and starts a worker in the background.
    pub fn build(self) -> Result<Runtime, Error> {
        let Self {
            tools,
            isolation,
            settings,
            background,
        } = self;
        settings.limits.check()?;
        let pool = Pool::new(isolation.clone(), &settings.limits)?;
        let catalog = RwLock::new(settings.catalog(tools, None)?);
        let shared = RuntimeState {
            catalog,
            updating: Mutex::default(),
            pool,
            other_pools: Mutex::default(),
            isolation,
            settings,
            background: background
                .map_or_else(Background::new, Ok)
                .map_err(Error::Pool)?,
            shutdown: CancellationToken::new(),
            runs: TaskTracker::new(),
        };
        shared.start_embedding();
        Ok(Runtime(Arc::new(shared)))
    }
}

impl Runtime {
    /// Starts with no tools, the default limits and process isolation.
    pub fn builder() -> RuntimeBuilder {
        RuntimeBuilder::default()
    }

    /// A session with every tool and no hooks. Make one for each conversation.
    pub fn session(&self) -> Session {
        self.session_builder().build()
    }

    /// Sets up a session with a scope or hooks.
    pub fn session_builder(&self) -> SessionBuilder {
        SessionBuilder::new(self.0.clone())
    }

    /// Changes the tools of all sessions. A run keeps the tools that it started with. After an
    /// error, nothing has changed.
    pub fn update_tools(&self, change: impl FnOnce(&mut Vec<Tool>)) -> Result<(), Error> {
        self.update_catalog(change, None)
    }

    /// With no `notes`, the earlier ones stand.
    pub(crate) fn update_catalog(
        &self,
        change: impl FnOnce(&mut Vec<Tool>),
        notes: Option<Notes>,
    ) -> Result<(), Error> {
        let _updating = self.0.updating.lock();
        let (previous, mut tools) = (self.0.catalog.read().clone(), self.tools());
        change(&mut tools);
        let mut catalog = self.0.settings.catalog(tools, Some(&previous))?;
        if let Some((catalog, notes)) = Arc::get_mut(&mut catalog).zip(notes) {
            catalog.notes = Arc::new(notes);
        }
        *self.0.catalog.write() = catalog;
        self.0.start_embedding();
        Ok(())
    }

    /// Whether `tool` could be registered, other than for its name being taken. One bad tool
    /// fails a whole update, so a host checks those that come from outside.
    pub fn check_tool(&self, tool: &Tool) -> Result<(), Error> {
        self.0.settings.check(tool)
    }

    /// The host's tools, by name.
    pub fn tools(&self) -> Vec<Tool> {
        self.0
            .catalog
            .read()
            .tools()
            .filter(|tool| tool.name() != TOOL_SEARCH)
            .cloned()
            .collect()
    }

    /// Cancels every run, gives their calls `grace_ms` to stop, and returns when the worker
    /// processes are gone. Later runs fail. It works on any executor.
    pub async fn shutdown(&self) {
        let runs = self.0.runs.clone();
        runs.close();
        self.0.shutdown.cancel();
        // A run ends only when it is polled, and its host may never do that again.
        let patience = self.limits().grace() + std::time::Duration::from_millis(100);
        let ended = async move { tokio::time::timeout(patience, runs.wait()).await };
        let _ = self.0.background.handle().spawn(ended).await;
        self.0.pool.close().await;
        let other_pools = std::mem::take(&mut *self.0.other_pools.lock());
        for pool in other_pools.iter().filter_map(Weak::upgrade) {
            pool.close().await;
        }
    }

    /// The limits.
    pub fn limits(&self) -> &Limits {
        &self.0.settings.limits
    }
}

impl std::fmt::Debug for Runtime {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Runtime")
            .field("limits", self.limits())
            .finish_non_exhaustive()
    }
}
