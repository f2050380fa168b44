//! What a tool gives back.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::json_size::nests_deeper;
use crate::limits::VALUE_DEPTH;
use crate::mcp_result::McpResult;
use crate::media::Media;

/// What a handler or a hook gives for a call.
pub(crate) type Response = Result<Output, ToolError>;

/// A tool's successful result: the value for the script, and what it asks of the host.
#[derive(Clone, Debug)]
pub struct Output {
    pub(crate) body: Body,
    pub(crate) attachments: Vec<Media>,
    pub(crate) terminates_turn: bool,
    pub(crate) model_override: Option<ModelOverride>,
}

#[derive(Clone, Debug)]
pub(crate) enum Body {
    Value(Value),
    Json(String),
    /// `{content, structuredContent?}`, which gets `output` and `json()` in the script.
    Mcp(McpResult),
}

impl Body {
    /// A value that is too deep to write stays a value, and fails its call.
    pub fn mcp(result: Value) -> Self {
        if nests_deeper(&result, VALUE_DEPTH) {
            return Self::Value(result);
        }
        Self::Mcp(McpResult::of_value(&result))
    }
}

/// A tool's wish about the model for the next turn. No wish at all is `None`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ModelOverride {
    /// Go back to the default model.
    Cleared,
    /// Use this model.
    Set(String),
}

impl Output {
    /// A result that resolves to `value` in the script.
    pub fn new(value: impl Into<Value>) -> Self {
        Self::of(Body::Value(value.into()))
    }

    /// A result that is JSON text already, and so needs no value on the host. If it is not JSON,
    /// the call fails with an unknown outcome.
    pub fn json(text: impl Into<String>) -> Self {
        Self::of(Body::Json(text.into()))
    }

    /// An MCP result, from its content blocks and structured content.
    pub fn mcp(content: Vec<Value>, structured: Option<Value>) -> Self {
        let structured = structured.map(|value| ("structuredContent", value));
        let members = [("content", content.into())].into_iter().chain(structured);
        Self::of(Body::mcp(members.collect()))
    }

    pub(crate) fn of(body: Body) -> Self {
        Self {
            body,
            attachments: Vec::new(),
            terminates_turn: false,
            model_override: None,
        }
    }

    /// Sends `media` to the model. It never enters the script.
    #[must_use]
    pub fn attach(mut self, media: Media) -> Self {
        self.attachments.push(media);
        self
    }

    /// Ends the run and the model's turn. The script never sees this result.
    #[must_use]
    pub fn terminate_turn(mut self) -> Self {
        self.terminates_turn = true;
        self
    }

    /// Asks for a change of model, which [`Report`](crate::Report) passes on.
    #[must_use]
    pub fn override_model(mut self, model: ModelOverride) -> Self {
        self.model_override = Some(model);
        self
    }

    /// Replaces the value, and keeps the attachments and what the result asks of the host.
    #[must_use]
    pub fn with_value(self, value: impl Into<Value>) -> Self {
        Self {
            body: Body::Value(value.into()),
            ..self
        }
    }

    /// The result as text: a string itself, an MCP result's text blocks, or else JSON.
    pub fn text(&self) -> Cow<'_, str> {
        match &self.body {
            Body::Value(Value::String(text)) => text.into(),
            Body::Value(value) => value.to_string().into(),
            Body::Json(json) => {
                serde_json::from_str::<String>(json).map_or(json.into(), Cow::Owned)
            }
            Body::Mcp(result) => result.text().into(),
        }
    }

    /// For a reader who gets nothing but text.
    pub(crate) fn whole_text(&self) -> Cow<'_, str> {
        match &self.body {
            Body::Mcp(result) => result.whole_text(),
            _ => self.text(),
        }
    }

    /// The value as the script gets it. For an MCP result, that is `{content, structuredContent?}`.
    /// It fails only for text that was given to [`json`](Self::json) and is not JSON.
    pub fn value(&self) -> Result<Cow<'_, Value>, serde_json::Error> {
        match &self.body {
            Body::Value(value) => Ok(Cow::Borrowed(value)),
            Body::Mcp(result) => serde_json::from_str(result.json()).map(Cow::Owned),
            Body::Json(json) => serde_json::from_str(json).map(Cow::Owned),
        }
    }

    /// Whether the result asks to terminate the turn.
    pub fn terminates_turn(&self) -> bool {
        self.terminates_turn
    }

    /// The change of model that the result asks for.
    pub fn model_override(&self) -> Option<&ModelOverride> {
        self.model_override.as_ref()
    }

    /// The media that goes to the model with this result.
    pub fn attachments(&self) -> &[Media] {
        &self.attachments
    }

    /// Turns an MCP result's media blocks into attachments.
    pub(crate) fn detach_media(&mut self) {
        if let Body::Mcp(result) = &mut self.body {
            self.attachments.extend(result.take_media());
        }
    }
}

/// What a typed handler may return: any serializable type with a schema, or an [`Output`].
pub trait IntoOutput {
    /// The JSON Schema of the value, where the type tells it.
    fn schema() -> Option<Value>;

    /// Converts the value.
    fn into_output(self) -> Result<Output, ToolError>;
}

impl IntoOutput for Output {
    fn schema() -> Option<Value> {
        None
    }

    fn into_output(self) -> Result<Output, ToolError> {
        Ok(self)
    }
}

impl<T: Serialize + JsonSchema> IntoOutput for T {
    fn schema() -> Option<Value> {
        let settings = schemars::generate::SchemaSettings::default().for_serialize();
        Some(
            settings
                .into_generator()
                .into_root_schema_for::<T>()
                .to_value(),
        )
    }

    fn into_output(self) -> Result<Output, ToolError> {
        Ok(Output::new(serde_json::to_value(self)?))
    }
}

/// A failed call. Any error or string converts into one, so `?` works in a handler.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ToolError {
    pub(crate) kind: ToolErrorKind,
    pub(crate) message: String,
    #[serde(default)]
    pub(crate) outcome_unknown: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) not_started: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) data: Option<Arc<Value>>,
}

/// The `kind` of a `ToolError` in the script.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ToolErrorKind {
    /// The tool reported an error, or panicked.
    Failed,
    /// The arguments do not fit the schema.
    InvalidArguments,
    /// Approval was refused.
    Denied,
    /// The tool's own timeout passed.
    Timeout,
    /// The arguments or the result are too large or too deep.
    TooLarge,
}

impl ToolErrorKind {
    /// The name that scripts see.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::InvalidArguments => "invalid_arguments",
            Self::Denied => "denied",
            Self::Timeout => "timeout",
            Self::TooLarge => "too_large",
        }
    }
}

impl ToolError {
    /// An error of the given kind.
    pub fn new(kind: ToolErrorKind, message: impl Into<String>) -> Self {
        Self {
            kind,
            message: message.into(),
            outcome_unknown: kind == ToolErrorKind::Timeout,
            not_started: false,
            data: None,
        }
    }

    /// For a handler that finds [`Call::may_start`](crate::Call::may_start) false before it has
    /// done anything. The call is reported as not started.
    pub fn not_started() -> Self {
        Self {
            not_started: true,
            ..Self::from("it was withdrawn before it started")
        }
    }

    /// Says that the call may have taken effect all the same, as after a lost connection. From a
    /// call that was cancelled, it also says that the work may still be going on.
    #[must_use]
    pub fn with_unknown_outcome(self) -> Self {
        Self {
            outcome_unknown: true,
            ..self
        }
    }

    /// Gives the script more about the failure, as the error's `data`. It is left out if it is over
    /// the limits for a result.
    #[must_use]
    pub fn with_data(self, data: impl Into<Value>) -> Self {
        Self {
            data: Some(Arc::new(data.into())),
            ..self
        }
    }

    /// For an error whose data is over a limit.
    pub(crate) fn without_its_data(self) -> Self {
        Self {
            message: self.message + "\nThe error's data is too large, and is left out.",
            data: None,
            ..self
        }
    }

    /// What was given to [`with_data`](Self::with_data), or a failed MCP call's structured content.
    pub fn data(&self) -> Option<&Value> {
        self.data.as_deref()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.message.len() + self.data().map_or(0, |data| data.to_string().len())
    }

    /// The class of the error.
    pub fn kind(&self) -> ToolErrorKind {
        self.kind
    }

    /// What went wrong.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl fmt::Display for ToolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

// As with `anyhow::Error`, this conversion is why `ToolError` cannot itself implement `Error`.
impl<E: Into<Box<dyn std::error::Error + Send + Sync>>> From<E> for ToolError {
    fn from(error: E) -> Self {
        let error = error.into();
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            let cause = cause.to_string();
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        Self::new(ToolErrorKind::Failed, message)
    }
}
