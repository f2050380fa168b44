//! Turns a tool's response into a call's outcome.

use std::sync::Arc;

use serde::de::IgnoredAny;
use serde_json::Value;

use crate::clip;
use crate::json_size::nests_deeper;
use crate::limits::{Limits, VALUE_DEPTH};
use crate::output::{Body, Output, Response, ToolError, ToolErrorKind};
use crate::protocol::Shape;
use crate::record::{CallOutcome, Encoded, Success};
use crate::report::Retained;
use crate::tool::Tool;

pub(super) const ERROR_CHARS: usize = 32_000;

/// Who gets a run's results.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Audience {
    /// As values.
    Script,
    /// As text, since it called the tool at top level.
    Model,
}

pub(super) fn too_deep() -> ToolError {
    ToolError::new(
        ToolErrorKind::TooLarge,
        format!("the value is nested over {VALUE_DEPTH} levels deep"),
    )
}

/// `retained_args` are the call's arguments, if its tool is retained.
pub(super) fn outcome(
    tool: &Tool,
    response: Response,
    retained_args: Option<Value>,
    audience: Audience,
    limits: &Limits,
) -> CallOutcome {
    let encoded = response.and_then(|output| {
        // The tool has run, so the model must not take a refusal here to mean that it has not.
        encode(tool, output, retained_args, audience, limits)
            .map_err(ToolError::with_unknown_outcome)
    });
    match encoded {
        Ok(success) => CallOutcome::Done(success),
        Err(mut error) => {
            error.message = clip::middle(&error.message, ERROR_CHARS).into_owned();
            if error
                .data()
                .is_some_and(|data| nests_deeper(data, VALUE_DEPTH))
                || (error.data.is_some() && error.bytes() > limits.value_bytes)
            {
                error = error.without_its_data();
            }
            CallOutcome::Failed(error)
        }
    }
}

fn encode(
    tool: &Tool,
    mut output: Output,
    retained_args: Option<Value>,
    audience: Audience,
    limits: &Limits,
) -> Result<Success, ToolError> {
    match &output.body {
        Body::Mcp(result) => {
            if result.depth > VALUE_DEPTH {
                return Err(too_deep());
            }
        }
        Body::Value(value) => {
            if nests_deeper(value, VALUE_DEPTH) {
                return Err(too_deep());
            }
        }
        Body::Json(json) => {
            if let Err(error) = serde_json::from_str::<IgnoredAny>(json) {
                return Err(format!("the tool ran, but its result is not JSON: {error}").into());
            }
        }
    }
    if retained_args.is_some() || audience == Audience::Model {
        output.detach_media();
    }
    let terminates_turn = output.terminates_turn || tool.traits().terminal;
    let check_size = |text: &str| {
        if text.len() <= limits.value_bytes || terminates_turn {
            return Ok(());
        }
        let message = format!(
            "{} ran, but its result has {} bytes (value_bytes is {})",
            tool.name(),
            text.len(),
            limits.value_bytes
        );
        Err(ToolError::new(ToolErrorKind::TooLarge, message))
    };
    // Before any work is spent on it.
    if let (Body::Mcp(result), Audience::Script) = (&output.body, audience) {
        check_size(result.json())?;
    }
    let retained = retained_args
        .map(|args| Retained::encode(tool.name(), args, output.whole_text().into_owned()));
    let value = match audience {
        Audience::Model => Encoded::new(Shape::Text, output.whole_text()),
        Audience::Script => match output.body {
            Body::Value(Value::String(text)) => Encoded::new(Shape::Text, text),
            Body::Value(value) => Encoded::new(Shape::Json, serde_json::to_string(&value)?),
            Body::Mcp(result) => Encoded::new(Shape::Mcp, result.into_json()),
            Body::Json(json) => Encoded::new(Shape::Json, json),
        },
    };
    check_size(&value.text)?;
    Ok(Success {
        value,
        retained: retained.map(Arc::new),
        attachments: output.attachments,
        model_override: output.model_override,
        terminates_turn,
    })
}
