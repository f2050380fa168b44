//! What every call goes through: validate, approve, dispatch, observe.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use serde_json::Value;

use super::State;
use crate::call::{Approval, Call};
use crate::catalog::{Entry, Found, SearchRequest, TOOL_SEARCH, View};
use crate::clip;
use crate::limits::VALUE_DEPTH;
use crate::output::{Body, Output, ToolError, ToolErrorKind, nests_deeper};
use crate::protocol::Shape;
use crate::record::{Encoded, Success};
use crate::report::Retained;

const ERROR_CHARS: usize = 32_000;

tokio::task_local! {
    /// The address of the session whose tool or hook is running. A run that this starts must not
    /// wait for its own caller.
    pub(super) static IN_TOOL: usize;
}

pub(super) enum Clearance {
    Granted(Value),
    /// With the arguments that were shown.
    PutOff(Value),
}

pub(super) fn validate(entry: &Entry, json: &str) -> Result<Value, ToolError> {
    let args = serde_json::from_str(json);
    entry.check(
        args.map_err(|error| ToolError::new(ToolErrorKind::InvalidArguments, error.to_string()))?,
    )
}

/// Turns a panic into a failure.
async fn guarded<T>(
    session: &State,
    work: impl Future<Output = Result<T, ToolError>>,
) -> Result<T, ToolError> {
    let message = |panic: Box<dyn Any + Send>| {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        ToolError::from(format!(
            "the host's code panicked: {}",
            text.unwrap_or("no message")
        ))
    };
    IN_TOOL
        .scope(session.address(), AssertUnwindSafe(work).catch_unwind())
        .await
        .unwrap_or_else(|panic| Err(message(panic)))
}

/// Asks each hook in turn. A denial stands even after another hook has put the call off.
pub(super) async fn approve(
    session: &State,
    entry: &Entry,
    call: Call,
    args: Value,
) -> Result<Clearance, ToolError> {
    let (mut args, mut put_off) = (Arc::new(args), false);
    for hook in &session.setup.hooks.approvers {
        match guarded(session, async {
            Ok(hook(call.clone(), args.clone()).await)
        })
        .await?
        {
            Approval::Allow => {}
            Approval::Replace(other) => args = Arc::new(replacement(entry, other)?),
            Approval::Deny(reason) => return Err(denial(entry.tool.name(), &reason)),
            Approval::Later => put_off = true,
        }
    }
    let args = Arc::unwrap_or_clone(args);
    Ok(if put_off {
        Clearance::PutOff(args)
    } else {
        Clearance::Granted(args)
    })
}

pub(super) fn replacement(entry: &Entry, args: Value) -> Result<Value, ToolError> {
    if nests_deeper(&args, VALUE_DEPTH) {
        Err(too_deep())
    } else {
        entry.check(args)
    }
}

pub(super) fn denial(tool: &str, reason: &str) -> ToolError {
    ToolError::new(
        ToolErrorKind::Denied,
        format!("{tool} was denied: {}", clip::middle(reason, ERROR_CHARS)),
    )
}

fn too_deep() -> ToolError {
    ToolError::new(
        ToolErrorKind::TooLarge,
        format!("the value is nested over {VALUE_DEPTH} levels deep"),
    )
}

/// One approved call, with all that it needs to run on any task.
pub(super) struct Dispatch {
    pub session: Arc<State>,
    pub view: View,
    pub call: Call,
    /// The result goes to the model as text, not to a script.
    pub top_level: bool,
}

impl Dispatch {
    pub async fn run(self, args: Value) -> Result<Success, ToolError> {
        let retained_args = self.call.tool.traits().retained.then(|| args.clone());
        let response = match self.call.tool.name() {
            TOOL_SEARCH => guarded(&self.session, self.search(&args)).await,
            _ => guarded(&self.session, self.respond(args)).await,
        };
        response
            .and_then(|output| self.encode(output, retained_args))
            .map_err(|mut error| {
                error.message = clip::middle(&error.message, ERROR_CHARS).into_owned();
                error
            })
    }

    async fn respond(&self, args: Value) -> Result<Output, ToolError> {
        let (call, dispatcher) = (&self.call, &self.session.setup.runtime.settings.dispatcher);
        let handled = guarded(&self.session, async {
            match (call.tool.handler(), dispatcher) {
                (Some(handler), _) => handler(args, call.clone()).await,
                (None, Some(dispatcher)) => dispatcher.dispatch(args, call.clone()).await,
                (None, None) => Err("the tool has no handler".into()),
            }
        });
        let mut response = match call.tool.traits().timeout {
            None => handled.await,
            Some(timeout) => tokio::time::timeout(timeout, handled)
                .await
                .unwrap_or_else(|_| {
                    call.cancellation.cancel();
                    let message = format!(
                        "{} took too long (timeout_ms is {})",
                        call.tool.name(),
                        timeout.as_millis()
                    );
                    Err(ToolError::new(ToolErrorKind::Timeout, message))
                }),
        };
        for hook in &self.session.setup.hooks.reviewers {
            response = hook(call.clone(), response).await;
        }
        self.session
            .setup
            .hooks
            .observers
            .iter()
            .for_each(|hook| hook(call, &response));
        dispatcher
            .as_ref()
            .inspect(|dispatcher| dispatcher.completed(call, &response));
        response
    }

    async fn search(&self, args: &Value) -> Result<Output, ToolError> {
        let (request, view) = (SearchRequest::new(args), &self.view);
        let found = match (
            request.selection(),
            &self.session.setup.runtime.settings.ranker,
        ) {
            (Some(names), _) => view.select(names),
            (None, None) => Found {
                hits: view.rank(request.query, request.limit),
                misses: None,
            },
            (None, Some(ranker)) => {
                let matches = view.rank(request.query, usize::MAX);
                let mut seen = std::collections::HashSet::new();
                let all = matches
                    .iter()
                    .chain(view.nested().filter(|entry| view.is_findable(entry)));
                let candidates = all
                    .filter(|entry| seen.insert(entry.tool.name()))
                    .map(|entry| entry.tool.clone());
                let mut hits = match ranker
                    .rank(request.query.into(), candidates.collect())
                    .await
                {
                    Ok(names) => {
                        let known = names.iter().filter_map(|name| view.get(name));
                        known
                            .filter(|entry| seen.remove(entry.tool.name()))
                            .cloned()
                            .collect()
                    }
                    Err(error) => {
                        tracing::warn!(%error, "the ranker failed");
                        matches.clone()
                    }
                };
                hits.truncate(request.limit);
                Found { hits, misses: None }
            }
        };
        Ok(if self.top_level {
            Output::new(found.to_text())
        } else {
            Output::new(found.to_value())
        })
    }

    fn encode(
        &self,
        mut output: Output,
        retained_args: Option<Value>,
    ) -> Result<Success, ToolError> {
        let (tool, max_bytes) = (&self.call.tool, self.session.limits().value_bytes);
        // The tool has run, so the model must not take these refusals to mean that it has not.
        let landed = ToolError::with_unknown_outcome;
        if matches!(&output.body, Body::Value(value) | Body::Mcp(value) if nests_deeper(value, VALUE_DEPTH))
        {
            return Err(landed(too_deep()));
        }
        if retained_args.is_some() || self.top_level {
            output.detach_media();
        }
        let retained = retained_args.map(|args| {
            Arc::new(Retained::encode(
                tool.name(),
                args,
                output.text().into_owned(),
            ))
        });
        let text = self.top_level.then(|| output.text().into_owned());
        let value = match (text, output.body) {
            (Some(text), _) | (None, Body::Value(Value::String(text))) => {
                Encoded::new(Shape::Text, text)
            }
            (None, Body::Value(value)) => Encoded::new(Shape::Json, serde_json::to_string(&value)?),
            (None, Body::Mcp(result)) => Encoded::new(Shape::Mcp, serde_json::to_string(&result)?),
            (None, Body::Json(json)) => Encoded::new(Shape::Json, json),
        };
        let terminates_turn = output.terminates_turn || tool.traits().terminal;
        if value.text.len() > max_bytes && !terminates_turn {
            let message = format!(
                "{} ran, but its result has {} bytes (value_bytes is {max_bytes})",
                tool.name(),
                value.text.len()
            );
            return Err(landed(ToolError::new(ToolErrorKind::TooLarge, message)));
        }
        Ok(Success {
            value,
            retained,
            attachments: output.attachments,
            model_override: output.model_override,
            terminates_turn,
        })
    }
}

/// About how much memory `json` takes once it is parsed, which for small values is far more than
/// its length.
pub(super) fn parsed_size(json: &str) -> usize {
    let (mut values, mut in_string, mut escaped) = (0, false, false);
    for byte in json.bytes() {
        match byte {
            _ if escaped => escaped = false,
            b'\\' => escaped = true,
            b'"' => in_string = !in_string,
            b',' | b':' | b'[' | b'{' if !in_string => values += 1,
            _ => {}
        }
    }
    json.len() + values * size_of::<Value>()
}
