//! The host's side of a run's calls: its handlers and hooks on their tasks, or its steps.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use futures::FutureExt;
use serde_json::Value;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::steps::{Step, Steps};
use super::tasks::{CallJob, Tasks};
use super::{SessionState, handlers, search};
use crate::call::{Call, Origin};
use crate::catalog::{CatalogEntry, TOOL_SEARCH, View};
use crate::output::Response;
use crate::run::{ApprovalDecision, Audience, Input};

/// Each method that starts work gives its result, if that is there at once.
pub(super) struct Callee {
    session: Arc<SessionState>,
    pub origin: Arc<Origin>,
    pub span: tracing::Span,
    pub tasks: Tasks,
    /// For the host that steps the run, if one does.
    pub steps: Option<Steps>,
    /// The token of most calls, cancelled at the run's ending.
    stop: CancellationToken,
    /// The tokens of the others.
    signals: BTreeMap<usize, CancellationToken>,
    /// The parent of those that belong to handlers.
    finished: CancellationToken,
}

impl Callee {
    pub fn new(session: Arc<SessionState>, origin: Arc<Origin>, steps: Option<Steps>) -> Self {
        Self {
            session,
            span: tracing::info_span!("run", id = &*origin.publisher.id),
            origin,
            tasks: Tasks::default(),
            steps,
            stop: CancellationToken::new(),
            signals: BTreeMap::new(),
            finished: CancellationToken::new(),
        }
    }

    /// A call as the host's code sees it.
    pub fn call(&mut self, index: usize, entry: &CatalogEntry) -> Call {
        let tool = entry.tool.clone();
        let cancellation = if tool.is_stepped() {
            // The host's work goes on while the run is put away.
            self.signals.entry(index).or_default().clone()
        } else if tool.traits().is_ordered() || tool.traits().timeout.is_some() {
            self.signals
                .entry(index)
                .or_insert_with(|| self.finished.child_token())
                .clone()
        } else {
            self.stop.clone()
        };
        Call {
            run: self.origin.clone(),
            index,
            tool,
            cancellation,
        }
    }

    pub fn tell_host(&mut self, step: Step) {
        if let Some(steps) = &mut self.steps {
            steps.push(step);
        }
    }

    pub fn ask_host(&mut self, index: usize, entry: &CatalogEntry, args: Value) {
        let call = self.call(index, entry);
        self.tell_host(Step::Approve { call, args });
    }

    /// Takes `decision` through the session's hooks.
    pub fn approve(
        &mut self,
        index: usize,
        entry: &Arc<CatalogEntry>,
        decision: ApprovalDecision,
    ) -> Option<Input> {
        if self.session.hooks.approvers.is_empty() {
            return Some(Input::Decided {
                call: index,
                decision,
            });
        }
        let (session, call, entry) = (self.session.clone(), self.call(index, entry), entry.clone());
        self.start(index, CallJob::Approve, false, async move {
            let decision = handlers::approve(&session, &entry, &call, decision).await;
            Input::Decided {
                call: index,
                decision,
            }
        })
    }

    pub fn dispatch(
        &mut self,
        index: usize,
        entry: &CatalogEntry,
        args: Value,
        view: &View,
        audience: Audience,
    ) -> Option<Input> {
        let call = self.call(index, entry);
        if self.steps.is_some() && entry.tool.is_stepped() {
            self.tell_host(Step::Call { call, args });
            return None;
        }
        let session = self.session.clone();
        let span = tracing::info_span!(parent: &self.span, "call", tool = entry.tool.name(), index);
        let searched = (entry.tool.name() == TOOL_SEARCH).then(|| view.clone());
        let work = async move {
            let response = match searched {
                Some(view) => search::answer(&session, &view, &call, args, audience).await,
                None => handlers::dispatch(&session, &call, args).await,
            };
            Input::Returned {
                call: index,
                response,
            }
        };
        self.start(
            index,
            CallJob::Dispatch,
            entry.tool.traits().never_blocks,
            work.instrument(span),
        )
    }

    pub fn review(
        &mut self,
        index: usize,
        entry: &CatalogEntry,
        response: Response,
    ) -> Option<Input> {
        let (session, call) = (self.session.clone(), self.call(index, entry));
        self.start(index, CallJob::Review, false, async move {
            let response = handlers::review(&session, &call, response).await;
            Input::Reviewed {
                call: index,
                response,
            }
        })
    }

    fn start(
        &mut self,
        call: usize,
        job: CallJob,
        never_blocks: bool,
        work: impl Future<Output = Input> + Send + 'static,
    ) -> Option<Input> {
        if !self.tasks.has_executor() {
            let executor =
                Handle::try_current().unwrap_or_else(|_| self.session.runtime.background.handle());
            self.tasks.use_executor(executor, false);
        }
        self.tasks.start(call, job, never_blocks, work.boxed())
    }

    pub fn signal(&mut self, call: usize) {
        if let Some(token) = self.signals.get(&call) {
            token.cancel();
        }
        if let Some(steps) = &mut self.steps {
            steps.cancel_call(&self.origin.publisher.id, call);
        }
    }

    pub fn abandon(&mut self, call: usize) {
        self.tasks.abort(call);
        self.signals.remove(&call);
    }

    pub fn note_ending(&self, goes_on_elsewhere: bool) {
        self.origin.has_ended.store(!goes_on_elsewhere, SeqCst);
        self.stop.cancel();
    }

    /// Work that a handler has left running on its call's token now stops too.
    pub fn finish(&self) {
        self.finished.cancel();
    }
}
