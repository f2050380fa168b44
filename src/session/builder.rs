//! A session's scope and hooks.

use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde_json::Value;

use super::Session;
use super::own_tools::OwnTools;
use super::runtime::RuntimeState;
use crate::call::{Approval, Call, CallSummary};
use crate::catalog::ToolScope;
use crate::error::Error;
use crate::output::{Output, Response, ToolError};
use crate::tool::Tool;
use crate::trace::Trace;
use crate::worker::Pool;

type Approver = dyn Fn(Call, Arc<Value>) -> BoxFuture<'static, Approval> + Send + Sync;
type Reviewer = dyn Fn(Call, Response) -> BoxFuture<'static, Response> + Send + Sync;
type Observer = dyn Fn(&Call, &Response) + Send + Sync;
type UndeliveredHook = dyn Fn(&CallSummary) + Send + Sync;
type TraceHook = dyn Fn(Trace) + Send + Sync;
type Printer = dyn Fn(&str) + Send + Sync;

/// The latest hook is first, so that a parent's has the last word.
#[derive(Clone, Default)]
pub(super) struct Hooks {
    pub approvers: Vec<Arc<Approver>>,
    pub reviewers: Vec<Arc<Reviewer>>,
    pub observers: Vec<Arc<Observer>>,
    pub undelivered: Option<Arc<UndeliveredHook>>,
    pub tracers: Vec<Arc<TraceHook>>,
    pub printer: Option<Arc<Printer>>,
    #[cfg(feature = "mcp")]
    pub elicitor: Option<crate::mcp::Elicitor>,
}

/// Sets up a [`Session`]. Every restriction and hook adds to those before it.
#[derive(Clone)]
#[must_use]
pub struct SessionBuilder {
    pub(super) runtime: Arc<RuntimeState>,
    pub(super) pool: Arc<Pool>,
    pub(super) scope: ToolScope,
    pub(super) hooks: Hooks,
    pub(super) own_tools: OwnTools,
}

impl SessionBuilder {
    pub(super) fn new(runtime: Arc<RuntimeState>) -> Self {
        Self {
            pool: runtime.pool.clone(),
            runtime,
            scope: ToolScope::default(),
            hooks: Hooks::default(),
            own_tools: OwnTools::default(),
        }
    }

    /// Keeps only the tools whose exact names match one of these patterns, in which `*` is any text.
    pub fn allow(self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self {
            scope: self.scope.narrowed(patterns, true),
            ..self
        }
    }

    /// Takes away the tools whose exact names match one of these patterns, whatever is allowed.
    pub fn deny(self, patterns: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self {
            scope: self.scope.narrowed(patterns, false),
            ..self
        }
    }

    /// Adds a tool that only this session has, whatever its scope, in place of any of that name.
    /// A sub-agent's session inherits it only in place of the runtime's tool of that name.
    pub fn tool(mut self, tool: Tool) -> Result<Self, Error> {
        self.own_tools.add(&self.runtime.settings, tool)?;
        Ok(self)
    }

    /// Asks `hook` about every call of a host's tool, nested or direct, with its valid arguments.
    /// Of several hooks, all must agree.
    pub fn approve<F>(
        mut self,
        hook: impl Fn(Call, Arc<Value>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Approval> + Send + 'static,
    {
        self.hooks
            .approvers
            .insert(0, Arc::new(move |call, args| hook(call, args).boxed()));
        self
    }

    /// Gives `hook` the response of every call that reached a host's tool. What it returns is what
    /// the script and the model get.
    pub fn review<F>(mut self, hook: impl Fn(Call, Response) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Output, ToolError>> + Send + 'static,
    {
        self.hooks.reviewers.insert(
            0,
            Arc::new(move |call, response| hook(call, response).boxed()),
        );
        self
    }

    /// Shows `hook` each response after review, before it becomes a JavaScript value, as
    /// [`Dispatcher::completed`](crate::Dispatcher::completed) does for a whole runtime.
    pub fn observe(mut self, hook: impl Fn(&Call, &Response) + Send + Sync + 'static) -> Self {
        self.hooks.observers.insert(0, Arc::new(hook));
        self
    }

    /// Tells `hook` of each retained call that succeeded but whose context will not reach the
    /// model: over the budget, cancelled, or with its future dropped. A sub-agent's session does
    /// not inherit this hook, since its context is its own.
    pub fn on_undelivered(mut self, hook: impl Fn(&CallSummary) + Send + Sync + 'static) -> Self {
        let earlier = self.hooks.undelivered.take();
        self.hooks.undelivered = Some(Arc::new(move |call| {
            hook(call);
            if let Some(earlier) = &earlier {
                earlier(call);
            }
        }));
        self
    }

    /// Gives `hook` one trace for each run, however it ends: with its last report, or else when the
    /// run is dropped.
    pub fn on_trace(mut self, hook: impl Fn(Trace) + Send + Sync + 'static) -> Self {
        self.hooks.tracers.push(Arc::new(hook));
        self
    }

    /// Sets the session up for a person in place of a model. `print` gets each item of output as it
    /// comes, and uncut. A report's text then has only the rest, with no advice about `recall` or
    /// `reuse`, and may be empty. A sub-agent's session does not inherit this.
    pub fn for_a_person(mut self, print: impl Fn(&str) + Send + Sync + 'static) -> Self {
        self.hooks.printer = Some(Arc::new(print));
        self
    }

    /// Has `hook` answer what an MCP server asks the user during a call, in place of any earlier
    /// such hook. Servers ask only a gateway that is [`relaying_questions`](crate::mcp::Config::relaying_questions).
    #[cfg(feature = "mcp")]
    pub fn elicit<F>(
        mut self,
        hook: impl Fn(Call, crate::mcp::Elicitation) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = crate::mcp::Answer> + Send + 'static,
    {
        let hook = move |call, question| hook(call, question).boxed();
        self.hooks.elicitor = Some(crate::mcp::Elicitor(Arc::new(hook)));
        self
    }

    /// Gives the sessions that are built from this, and their children, workers of their own, with a
    /// `workers` limit of their own. Use it for each party that must not affect another.
    pub fn with_own_workers(mut self) -> Result<Self, Error> {
        self.pool = self.runtime.add_pool()?;
        Ok(self)
    }

    /// Makes the session.
    pub fn build(self) -> Session {
        Session::new(self)
    }
}
