//! The public runtime and sessions, and the driver that joins a machine to workers, tools and time.
//!
//! `exec.rs` and `stepping.rs` are the two ways to a run, and both use `driver.rs`.

mod attended;
mod background;
mod builder;
mod callee;
mod connection;
mod deadlock;
mod driver;
mod exec;
mod handlers;
mod hosted;
mod own_tools;
mod request;
mod runtime;
mod search;
mod stepping;
mod steps;
mod tasks;
mod yielded;

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Map, Value};

use self::builder::Hooks;
pub use self::builder::SessionBuilder;
pub use self::exec::Exec;
use self::exec::ExecPurpose;
use self::own_tools::OwnTools;
pub use self::request::Request;
pub use self::runtime::{Ranker, Runtime, RuntimeBuilder};
pub use self::stepping::Run;
pub use self::steps::Step;
use crate::call::{Approval, Call};
use crate::catalog::{EXEC, Offer, ToolScope, View, WAIT};
use crate::checkpoint::{Checkpoint, JournalEntry};
use crate::definition::Definition;
use crate::ending::{Ending, Failure, FailureKind};
use crate::error::Error;
use crate::event::{Channel, Events};
use crate::limits::Limits;
use crate::run::{Archive, Setup, Store};
use crate::scheduler::Scheduler;
use crate::tool::Tool;
use crate::worker::Pool;

/// One conversation or sub-agent: its scope, its hooks, its store, and the order of its calls.
///
/// Clones share the session. Dropping the last one cancels the runs that have yielded.
#[derive(Clone)]
pub struct Session {
    state: Arc<SessionState>,
    /// Apart from the state, which the runs themselves keep alive.
    yielded: Arc<yielded::Yielded>,
}

struct SessionState {
    runtime: Arc<runtime::RuntimeState>,
    pool: Arc<Pool>,
    scope: ToolScope,
    hooks: Hooks,
    own_tools: Mutex<OwnTools>,
    /// Held while the host changes those, which runs need not wait for.
    updating: Mutex<()>,
    shared: Mutex<SharedByRuns>,
    channel: Channel,
    spawns: deadlock::Spawns,
}

/// Under one lock, so that each step of a run is atomic to the others.
#[derive(Default)]
struct SharedByRuns {
    scheduler: Scheduler,
    store: Store,
    archive: Archive,
}

impl SessionState {
    fn limits(&self) -> &Limits {
        &self.runtime.settings.limits
    }

    fn view(&self) -> View {
        let catalog = self.runtime.catalog.read().clone();
        let own = self.own_tools.lock().catalog(&catalog, &self.scope);
        View {
            catalog,
            scope: self.scope.clone(),
            own,
        }
    }

    fn setup(&self, is_stepped: bool) -> Setup {
        let settings = &self.runtime.settings;
        Setup {
            limits: settings.limits.clone(),
            view: self.view(),
            has_approval_hooks: !self.hooks.approvers.is_empty(),
            has_response_hooks: !self.hooks.reviewers.is_empty()
                || !self.hooks.observers.is_empty()
                || settings.dispatcher.is_some(),
            is_stepped,
            is_for_a_person: self.hooks.printer.is_some(),
        }
    }
}

impl Session {
    fn new(setup: SessionBuilder) -> Self {
        let state = SessionState {
            runtime: setup.runtime,
            pool: setup.pool,
            scope: setup.scope,
            hooks: setup.hooks,
            own_tools: Mutex::new(setup.own_tools),
            updating: Mutex::default(),
            shared: Mutex::default(),
            channel: Channel::default(),
            spawns: deadlock::Spawns::default(),
        };
        Self {
            state: Arc::new(state),
            yielded: Arc::default(),
        }
    }

    /// The tools to offer to the model. They are the same bytes until an eager or direct tool
    /// changes, so prompt caches hold.
    pub fn definitions(&self) -> Vec<Definition> {
        self.definitions_within(None)
    }

    /// For a client that cuts off a description at this many UTF-16 units.
    pub(crate) fn definitions_within(&self, description_units: Option<usize>) -> Vec<Definition> {
        let settings = &self.state.runtime.settings;
        let offer = Offer {
            yields: settings.limits.yield_ms.is_some(),
            instructions: &settings.instructions,
            description_units,
        };
        self.state.view().definitions(&offer)
    }

    /// Runs a script.
    pub fn exec(&self, source: impl Into<String>) -> Exec {
        self.run(Request::script(source))
    }

    /// Answers any top-level call from the model: `exec`, `tool_search`, `wait` or a direct tool.
    pub fn call(&self, name: &str, args: Value) -> Exec {
        self.run(Request::call(name, args))
    }

    /// Runs a request.
    pub fn run(&self, request: Request) -> Exec {
        Exec::new(self, request, ExecPurpose::Answer)
    }

    /// The mistakes that would stop a script before its first write, or its syntax error. Nothing
    /// of the script runs, and it need not have a write.
    pub async fn check(&self, source: impl Into<String>) -> Vec<Failure> {
        let mut request = Request::script(source);
        request.only_check = true;
        let mut run = self.start(request);
        loop {
            if let Step::Done(report) = run.next().await {
                return match report.ending {
                    Ending::Completed => Vec::new(),
                    Ending::Failed(failure) if failure.kind == FailureKind::Check => {
                        failure.mistakes.into()
                    }
                    Ending::Failed(failure) => vec![failure],
                    _ => vec![Failure::request("the check was cancelled")],
                };
            }
        }
    }

    /// Waits for a run that has yielded, and reports what is new. Dropping the wait leaves the run going.
    pub fn wait(&self, run_id: &str) -> Exec {
        Exec::new(
            self,
            Request::call(WAIT, Value::Null),
            ExecPurpose::Wait(run_id.into()),
        )
    }

    /// Continues a paused run, from any session or process with the same tools. `decisions` go by
    /// the ids of [`Checkpoint::pending`]. A call that gets none stays put off.
    pub fn resume(
        &self,
        checkpoint: Checkpoint,
        decisions: impl IntoIterator<Item = (String, Approval)>,
    ) -> Exec {
        let purpose = ExecPurpose::Resume(checkpoint, decisions.into_iter().collect());
        Exec::new(self, Request::call(EXEC, Value::Null), purpose)
    }

    /// Starts a run that the host steps. Such a run never yields.
    pub fn start(&self, request: Request) -> Run {
        Run::start(&self.state, request)
    }

    /// Goes on stepping a run from its journal, in any session or process with the same tools.
    pub fn restore(&self, entries: impl IntoIterator<Item = JournalEntry>) -> Result<Run, Error> {
        Run::restore(&self.state, entries.into_iter().collect(), None)
    }

    /// As [`restore`](Self::restore), for a run that the tool of `call` goes on with. See
    /// [`Request::within`].
    pub fn restore_within(
        &self,
        entries: impl IntoIterator<Item = JournalEntry>,
        call: &Call,
    ) -> Result<Run, Error> {
        Run::restore(&self.state, entries.into_iter().collect(), Some(call))
    }

    /// Sets up a sub-agent's session. It starts with this one's scope and hooks, so it can only be
    /// narrower, and has its own store and order.
    pub fn child(&self) -> SessionBuilder {
        SessionBuilder {
            runtime: self.state.runtime.clone(),
            pool: self.state.pool.clone(),
            scope: self.state.scope.clone(),
            hooks: Hooks {
                undelivered: None,
                printer: None,
                ..self.state.hooks.clone()
            },
            own_tools: self.state.own_tools.lock().for_child(),
        }
    }

    /// Changes the tools that [only this session has](SessionBuilder::tool). It costs the same
    /// however many tools the runtime has. A run keeps the tools that it started with. After an
    /// error, nothing has changed.
    pub fn update_tools(&self, change: impl FnOnce(&mut Vec<Tool>)) -> Result<(), Error> {
        let _updating = self.state.updating.lock();
        let mut own_tools = self.state.own_tools.lock().clone();
        own_tools.update(&self.state.runtime.settings, change)?;
        *self.state.own_tools.lock() = own_tools;
        Ok(())
    }

    /// For a plain function that needs tokio where the host has none.
    #[cfg(feature = "qwen")]
    pub(crate) fn tokio(&self) -> tokio::runtime::Handle {
        tokio::runtime::Handle::try_current()
            .unwrap_or_else(|_| self.state.runtime.background.handle())
    }

    /// Whether there is a top-level tool of this name that only reads.
    #[cfg(feature = "mcp")]
    pub(crate) fn is_read_only(&self, name: &str) -> bool {
        let view = self.state.view();
        view.top_level(name)
            .is_some_and(|entry| entry.tool.traits().read_only)
    }

    /// Whether a run waits for a call of the one with this id.
    #[cfg(feature = "mcp")]
    pub(crate) fn is_holding_up(&self, run: &str) -> bool {
        self.state.shared.lock().scheduler.is_holding_up(run)
    }

    /// Listens to this session's runs from now on.
    pub fn events(&self) -> Events {
        self.state.channel.subscribe()
    }

    /// What scripts have put in the store.
    pub fn export_store(&self) -> Map<String, Value> {
        self.state.shared.lock().store.export()
    }

    /// Replaces the store. After an error, nothing has changed.
    pub fn import_store(&self, values: &Map<String, Value>) -> Result<(), Error> {
        self.state
            .shared
            .lock()
            .store
            .import(values, self.state.limits())
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}
