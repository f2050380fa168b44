//! The public runtime and sessions, and the tokio driver that joins all the other parts.
//!
//! `exec.rs` turns a request into a `Run`, and `run.rs` drives it from start to end.

mod archive;
mod builder;
mod calls;
mod conversation;
mod exec;
mod finish;
mod meter;
mod pipeline;
mod queries;
mod replay;
mod run;
mod runtime;
mod store;
mod yielded;

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Map, Value};
use tokio::sync::Notify;

pub use self::builder::SessionBuilder;
pub use self::exec::Exec;
use self::exec::Request;
pub use self::runtime::{Ranker, Runtime, RuntimeBuilder};
use crate::call::Approval;
use crate::catalog::{EXEC, Offer, View, WAIT};
use crate::checkpoint::Checkpoint;
use crate::definition::Definition;
use crate::error::Error;
use crate::event::{Channel, Events};
use crate::limits::Limits;
use crate::scheduler::Scheduler;

/// One conversation or sub-agent: its scope, its hooks, its store, and the order of its calls.
///
/// Clones share the session. Dropping the last one cancels the runs that have yielded.
#[derive(Clone)]
pub struct Session {
    state: Arc<State>,
    /// Apart from the state, which the runs themselves keep alive.
    yielded: Arc<yielded::Yielded>,
}

struct State {
    setup: SessionBuilder,
    scheduler: SharedScheduler,
    store: Mutex<store::Store>,
    archive: Mutex<archive::Archive>,
    channel: Channel,
    /// With the session's own tools, and the id of the view that it was made from.
    own_view: Mutex<Option<((u64, u64), View)>>,
}

type SharedScheduler = Arc<Mutex<Scheduler<Arc<Notify>>>>;

fn new_scheduler() -> SharedScheduler {
    Arc::new(Mutex::new(Scheduler::new()))
}

impl State {
    /// Tells this session from the others that are alive.
    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    fn limits(&self) -> &Limits {
        &self.setup.runtime.settings.limits
    }

    fn view(&self) -> View {
        let shared = View {
            catalog: self.setup.runtime.catalog.read().clone(),
            scope: self.setup.scope.clone(),
        };
        if self.setup.own_tools.is_empty() {
            return shared;
        }
        let mut own_view = self.own_view.lock();
        own_view.take_if(|(made_from, _)| *made_from != shared.id());
        own_view
            .get_or_insert_with(|| (shared.id(), shared.with(&self.setup.own_tools)))
            .1
            .clone()
    }
}

impl Session {
    fn new(setup: SessionBuilder) -> Self {
        let (store, archive, channel, own_view) = Default::default();
        let state = State {
            setup,
            scheduler: new_scheduler(),
            store,
            archive,
            channel,
            own_view,
        };
        Self {
            state: Arc::new(state),
            yielded: Arc::default(),
        }
    }

    /// The tools to offer to the model. They are the same bytes until an eager or direct tool
    /// changes, so prompt caches hold.
    pub fn definitions(&self) -> Vec<Definition> {
        let settings = &self.state.setup.runtime.settings;
        let offer = Offer {
            yields: settings.limits.yield_ms.is_some(),
            instructions: &settings.instructions,
        };
        self.state.view().definitions(&offer)
    }

    /// Runs a script. For `inputs` or `reuse`, use [`call`](Self::call).
    pub fn exec(&self, source: impl Into<String>) -> Exec {
        let request = Request::Script {
            source: source.into(),
            inputs: None,
            reuse: None,
        };
        Exec::new(self, EXEC.into(), Ok(request))
    }

    /// Answers any top-level call from the model: `exec`, `tool_search`, `wait` or a direct tool.
    pub fn call(&self, name: &str, args: Value) -> Exec {
        Exec::new(
            self,
            name.into(),
            Request::parse(name, args, self.state.limits()),
        )
    }

    /// Waits for a run that has yielded, and reports what is new. Dropping the wait leaves the run going.
    pub fn wait(&self, run_id: &str) -> Exec {
        Exec::new(
            self,
            WAIT.into(),
            Ok(Request::Wait {
                run: run_id.into(),
                terminate: false,
            }),
        )
    }

    /// Continues a paused run, from any session or process with the same tools. `decisions` go by
    /// the ids of [`Checkpoint::pending`]. A call that gets none stays put off.
    pub fn resume(
        &self,
        checkpoint: Checkpoint,
        decisions: impl IntoIterator<Item = (String, Approval)>,
    ) -> Exec {
        let record = checkpoint.0;
        let name = record
            .calls
            .first()
            .filter(|_| record.source.is_none())
            .map_or(EXEC, |call| &call.tool);
        Exec::new(
            self,
            name.into(),
            Ok(Request::Resume {
                record,
                decisions: decisions.into_iter().collect(),
            }),
        )
    }

    /// Sets up a sub-agent's session. It starts with this one's scope and hooks, so it can only be
    /// narrower, and has its own store and order.
    pub fn child(&self) -> SessionBuilder {
        let mut setup = self.state.setup.clone();
        setup.hooks.undelivered = None;
        setup.own_tools.clear();
        setup
    }

    /// Listens to this session's runs from now on.
    pub fn events(&self) -> Events {
        self.state.channel.subscribe()
    }

    /// What scripts have put in the store.
    pub fn export_store(&self) -> Map<String, Value> {
        self.state.store.lock().export()
    }

    /// Replaces the store. After an error, nothing has changed.
    pub fn import_store(&self, values: &Map<String, Value>) -> Result<(), Error> {
        self.state.store.lock().import(values, self.state.limits())
    }
}

impl std::fmt::Debug for Session {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Session").finish_non_exhaustive()
    }
}
