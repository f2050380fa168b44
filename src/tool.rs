//! A tool: its definition, its traits and its handler.

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::call::Call;
use crate::output::{IntoOutput, Output, ToolError, ToolErrorKind};

pub(crate) type ToolHandler =
    Arc<dyn Fn(Value, Call) -> BoxFuture<'static, Result<Output, ToolError>> + Send + Sync>;

/// Something that scripts, or the model directly, can call. Clones are cheap.
#[derive(Clone)]
pub struct Tool(Arc<ToolParts>);

#[derive(Clone)]
struct ToolParts {
    name: String,
    description: String,
    input_schema: Arc<Value>,
    output_schema: Option<Arc<Value>>,
    mcp_result: bool,
    /// It is exclusive only because its server does not say whether it writes.
    exclusive_by_default: bool,
    group: String,
    hints: String,
    traits: Traits,
    runner: Runner,
}

/// What runs a tool's calls.
#[derive(Clone)]
pub(crate) enum Runner {
    Handler(ToolHandler),
    Dispatcher,
    /// The host that steps the run.
    Stepped,
}

/// Where the model meets a tool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Exposure {
    /// Callable from scripts, with its signature in the `exec` description.
    #[default]
    Eager,
    /// Callable from scripts, and found with `tool_search`.
    Deferred,
    /// Offered at top level, and never callable from a script.
    Direct,
    /// Neither offered, found nor callable.
    Hidden,
}

/// How a tool is offered, ordered and reported.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Traits {
    /// Where the model meets the tool.
    pub exposure: Exposure,
    /// Starts when all earlier calls have ended, and later calls wait for it.
    pub barrier: bool,
    /// A barrier whose every success terminates the turn.
    pub terminal: bool,
    /// Ordered like a barrier, but only among the calls of its group.
    pub exclusive: bool,
    /// Running it again harms nothing. Every other call is a *write*: a script is checked before
    /// its first write, and a retry repeats no write that succeeded.
    pub read_only: bool,
    /// Its output reaches the model even if the script prints nothing.
    pub retained: bool,
    /// Denied in a session that has no approval hook.
    pub needs_approval: bool,
    /// Its arguments are not checked against its schema.
    pub unvalidated: bool,
    /// Its handler neither blocks nor computes for long, so it can start on the run's own task.
    /// On a multi-thread tokio runtime, that saves a switch of threads.
    pub never_blocks: bool,
    /// How long one call may take.
    #[serde(rename = "timeout_ms", with = "crate::millis::optional")]
    pub timeout: Option<Duration>,
}

impl Traits {
    /// The traits that a tool of this name starts with.
    pub fn for_name(name: &str) -> Self {
        let plain = Self::default();
        match name {
            "ask_user_question" | "agent" | "enter_plan_mode" | "exit_plan_mode"
            | "structured_output" | "create_sub_session" | "enter_worktree" | "exit_worktree"
            | "send_message" | "speak_to_user" | "wait_threads" => Self {
                exposure: Exposure::Direct,
                ..plain
            },
            "tool_call" => Self {
                exposure: Exposure::Hidden,
                ..plain
            },
            "update_goal" => Self {
                barrier: true,
                retained: true,
                ..plain
            },
            "skill" | "capture_screen_context" => Self {
                retained: true,
                ..plain
            },
            _ => plain,
        }
    }

    pub(crate) fn is_barrier(&self) -> bool {
        self.barrier || self.terminal
    }

    /// Whether a call excludes others, and so keeps its place until it is known to have stopped.
    pub(crate) fn is_ordered(&self) -> bool {
        self.is_barrier() || self.exclusive
    }

    pub(crate) fn is_nested(&self) -> bool {
        matches!(self.exposure, Exposure::Eager | Exposure::Deferred)
    }
}

impl Tool {
    /// A tool whose schemas come from the handler's types.
    pub fn new<A, R, F>(
        name: impl Into<String>,
        description: impl Into<String>,
        handler: impl Fn(A, Call) -> F + Send + Sync + 'static,
    ) -> Self
    where
        A: DeserializeOwned + JsonSchema,
        R: IntoOutput,
        F: Future<Output = Result<R, ToolError>> + Send + 'static,
    {
        let schema = schemars::schema_for!(A).to_value();
        Self::raw(name, description, schema, move |args, call| {
            let running = serde_json::from_value(args).map(|args| handler(args, call));
            let running = running.map_err(|error| {
                ToolError::new(ToolErrorKind::InvalidArguments, error.to_string())
            });
            async move { running?.await?.into_output() }
        })
        .change(|parts| parts.output_schema = R::schema().map(Arc::new))
    }

    /// A tool whose arguments are described by a JSON Schema.
    pub fn raw<F>(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Value,
        handler: impl Fn(Value, Call) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Output, ToolError>> + Send + 'static,
    {
        let handler: ToolHandler = Arc::new(move |args, call| handler(args, call).boxed());
        Self::declared(name, description, input_schema)
            .change(|parts| parts.runner = Runner::Handler(handler))
    }

    /// A tool that the runtime's [`Dispatcher`](crate::Dispatcher) runs.
    pub fn declared(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Value,
    ) -> Self {
        let name = name.into();
        Self(Arc::new(ToolParts {
            traits: Traits::for_name(&name),
            name,
            description: description.into(),
            input_schema: Arc::new(input_schema),
            output_schema: None,
            mcp_result: false,
            exclusive_by_default: false,
            group: String::new(),
            hints: String::new(),
            runner: Runner::Dispatcher,
        }))
    }

    /// A tool that the host runs itself: its calls come out of [`Run::next`](crate::Run::next).
    pub fn stepped(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: Value,
    ) -> Self {
        Self::declared(name, description, input_schema)
            .change(|parts| parts.runner = Runner::Stepped)
    }

    fn change(mut self, change: impl FnOnce(&mut ToolParts)) -> Self {
        change(Arc::make_mut(&mut self.0));
        self
    }

    /// Changes any of the traits, including those that the name brings.
    #[must_use]
    pub fn with_traits(self, change: impl FnOnce(&mut Traits)) -> Self {
        self.change(|parts| change(&mut parts.traits))
    }

    /// Leaves the tool out of the `exec` description. A direct or hidden tool stays as it is.
    #[must_use]
    pub fn deferred(self) -> Self {
        self.with_traits(|traits| {
            if traits.is_nested() {
                traits.exposure = Exposure::Deferred;
            }
        })
    }

    /// Sets [`Traits::barrier`].
    #[must_use]
    pub fn barrier(self) -> Self {
        self.with_traits(|traits| traits.barrier = true)
    }

    /// Sets [`Traits::terminal`].
    #[must_use]
    pub fn terminal(self) -> Self {
        self.with_traits(|traits| traits.terminal = true)
    }

    /// Sets [`Traits::exclusive`], for edits and other writes.
    #[must_use]
    pub fn exclusive(self) -> Self {
        self.with_traits(|traits| traits.exclusive = true)
    }

    /// Sets [`Traits::read_only`].
    #[must_use]
    pub fn read_only(self) -> Self {
        self.with_traits(|traits| traits.read_only = true)
    }

    /// Puts the tool in a group, such as its server. Tools without one share a group.
    #[must_use]
    pub fn in_group(self, group: impl Into<String>) -> Self {
        self.change(|parts| parts.group = group.into())
    }

    /// Adds words that `tool_search` should find the tool by.
    #[must_use]
    pub fn with_hints(self, hints: impl Into<String>) -> Self {
        self.change(|parts| parts.hints = hints.into())
    }

    /// Describes the result in the signature. Results are not validated.
    #[must_use]
    pub fn with_output_schema(self, schema: Value) -> Self {
        self.change(|parts| parts.output_schema = Some(Arc::new(schema)))
    }

    /// Says in the signature that results come from [`Output::mcp`]. The output schema then
    /// describes their structured content.
    #[must_use]
    pub fn with_mcp_result(self) -> Self {
        self.change(|parts| parts.mcp_result = true)
    }

    /// The exact name.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// What the tool does.
    pub fn description(&self) -> &str {
        &self.0.description
    }

    /// The JSON Schema of the arguments.
    pub fn input_schema(&self) -> &Value {
        &self.0.input_schema
    }

    /// The group, or `""`.
    pub fn group(&self) -> &str {
        &self.0.group
    }

    /// The traits.
    pub fn traits(&self) -> &Traits {
        &self.0.traits
    }

    pub(crate) fn output_schema(&self) -> Option<&Value> {
        self.0.output_schema.as_deref()
    }

    pub(crate) fn has_mcp_result(&self) -> bool {
        self.0.mcp_result
    }

    #[cfg(feature = "mcp")]
    pub(crate) fn exclusive_by_default(self, is_so: bool) -> Self {
        self.change(|parts| parts.exclusive_by_default = is_so)
    }

    pub(crate) fn is_exclusive_by_default(&self) -> bool {
        self.0.exclusive_by_default && !self.0.traits.is_barrier()
    }

    pub(crate) fn hints(&self) -> &str {
        &self.0.hints
    }

    pub(crate) fn runner(&self) -> &Runner {
        &self.0.runner
    }

    pub(crate) fn is_stepped(&self) -> bool {
        matches!(self.0.runner, Runner::Stepped)
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl std::fmt::Debug for Tool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = f.debug_struct("Tool");
        fields
            .field("name", &self.0.name)
            .field("traits", &self.0.traits)
            .finish_non_exhaustive()
    }
}
