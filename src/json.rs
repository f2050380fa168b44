//! The JSON form of the public types whose Rust form does not derive it.
//!
//! Journals store endings in this form, so a change here must still read the old one. Nothing is
//! flattened or untagged, since serde_json's `arbitrary_precision` breaks numbers in those.

use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;

use crate::call::{Call, CallSummary};
use crate::checkpoint::Checkpoint;
use crate::ending::{Ending, Failure, FailureKind, Position};
use crate::limits;
use crate::media::Media;
use crate::output::{Body, ModelOverride, Output};
use crate::report::{Report, Retained, failure};

const KINDS: [(&str, FailureKind); 10] = [
    ("check", FailureKind::Check),
    ("retry", FailureKind::Retry),
    ("request", FailureKind::Request),
    ("syntax", FailureKind::Syntax),
    ("uncaught", FailureKind::Uncaught),
    ("tool", FailureKind::Tool),
    ("stalled", FailureKind::Stalled),
    ("deadlock", FailureKind::Deadlock),
    ("worker", FailureKind::Worker),
    ("diverged", FailureKind::Diverged),
];

#[derive(Serialize, Deserialize)]
struct FailureJson<'a> {
    kind: Cow<'a, str>,
    limit: Option<Cow<'a, str>>,
    message: Cow<'a, str>,
    line: Option<usize>,
    column: Option<usize>,
    excerpt: Option<Cow<'a, str>>,
    hint: Option<Cow<'a, str>>,
    #[serde(default)]
    mistakes: Cow<'a, [Failure]>,
}

impl Serialize for Failure {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let named = KINDS.iter().find(|(_, kind)| *kind == self.kind);
        let position = self.position.as_ref();
        FailureJson {
            kind: named.map_or("limit", |(name, _)| name).into(),
            limit: match self.kind {
                FailureKind::Limit(name) => Some(name.into()),
                _ => None,
            },
            message: self.message.as_str().into(),
            line: position.map(|at| at.line),
            column: position.map(|at| at.column),
            excerpt: position.map(|at| at.excerpt.as_str().into()),
            hint: self.hint.map(Cow::from),
            mistakes: Cow::Borrowed(&self.mistakes),
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Failure {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = FailureJson::deserialize(deserializer)?;
        let known = |texts: &[&'static str], text: Option<Cow<str>>| {
            texts
                .iter()
                .copied()
                .find(|known| Some(*known) == text.as_deref())
        };
        let named = KINDS.iter().find(|(name, _)| *name == json.kind);
        let limit = known(&limits::FATAL, json.limit).map(FailureKind::Limit);
        let Some(kind) = named.map(|(_, kind)| *kind).or(limit) else {
            return Err(D::Error::custom(format!(
                "unknown kind of failure {:?}",
                json.kind
            )));
        };
        let position = json.line.zip(json.column).map(|(line, column)| Position {
            line,
            column,
            excerpt: json.excerpt.unwrap_or_default().into_owned(),
        });
        Ok(Self {
            kind,
            message: json.message.into_owned(),
            position,
            hint: known(&failure::HINTS, json.hint),
            mistakes: json.mistakes.into(),
        })
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum EndingName {
    Completed,
    Terminated,
    Failed,
    Cancelled,
    Paused,
    Yielded,
}

/// The same two members as in a report.
#[derive(Serialize, Deserialize)]
struct EndingJson {
    ending: EndingName,
    error: Option<Failure>,
}

impl EndingJson {
    fn of(ending: &Ending) -> Self {
        let (ending, error) = match ending {
            Ending::Completed => (EndingName::Completed, None),
            Ending::Terminated => (EndingName::Terminated, None),
            Ending::Failed(failure) => (EndingName::Failed, Some(failure.clone())),
            Ending::Cancelled => (EndingName::Cancelled, None),
            Ending::Paused => (EndingName::Paused, None),
            Ending::Yielded => (EndingName::Yielded, None),
        };
        Self { ending, error }
    }

    fn read<E: Error>(self) -> Result<Ending, E> {
        Ok(match self.ending {
            EndingName::Completed => Ending::Completed,
            EndingName::Terminated => Ending::Terminated,
            EndingName::Failed => {
                Ending::Failed(self.error.ok_or_else(|| E::missing_field("error"))?)
            }
            EndingName::Cancelled => Ending::Cancelled,
            EndingName::Paused => Ending::Paused,
            EndingName::Yielded => Ending::Yielded,
        })
    }
}

impl Serialize for Ending {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        EndingJson::of(self).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Ending {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        EndingJson::deserialize(deserializer)?.read()
    }
}

#[derive(Serialize, Deserialize)]
struct ReportJson<'a> {
    ending: EndingName,
    text: Cow<'a, str>,
    output: Cow<'a, str>,
    error: Option<Failure>,
    is_error: bool,
    terminate_turn: bool,
    media: Cow<'a, [Media]>,
    calls: Cow<'a, [CallSummary]>,
    #[serde(rename = "cpu_ms", with = "crate::millis")]
    cpu_time: Duration,
    run_id: Arc<str>,
    parent_id: Option<Arc<str>>,
    name: Cow<'a, str>,
    model_override: Option<ModelOverride>,
    undelivered: Cow<'a, [CallSummary]>,
    checkpoint: Option<Cow<'a, Checkpoint>>,
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let EndingJson { ending, error } = EndingJson::of(&self.ending);
        ReportJson {
            ending,
            text: self.text().into(),
            output: self.output().into(),
            error,
            is_error: self.is_error(),
            terminate_turn: self.terminates_turn,
            media: self.media().into(),
            calls: self.calls().into(),
            cpu_time: self.cpu_time,
            run_id: self.run_id.clone(),
            parent_id: self.parent_id.clone(),
            name: self.name.as_str().into(),
            model_override: self.model_override.clone(),
            undelivered: self.undelivered().into(),
            checkpoint: self.checkpoint().map(Cow::Borrowed),
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Report {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = ReportJson::deserialize(deserializer)?;
        let ending = EndingJson {
            ending: json.ending,
            error: json.error,
        };
        Ok(Self {
            run_id: json.run_id,
            parent_id: json.parent_id,
            name: json.name.into_owned(),
            ending: ending.read()?,
            has_retained: !Retained::read(&json.text).is_empty(),
            text: json.text.into_owned(),
            output: json.output.into_owned(),
            media: json.media.into_owned(),
            undelivered: json.undelivered.into_owned(),
            terminates_turn: json.terminate_turn,
            model_override: json.model_override,
            calls: json.calls.into_owned(),
            cpu_time: json.cpu_time,
            checkpoint: json.checkpoint.map(Cow::into_owned),
        })
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct OutputJson<'a> {
    value: Cow<'a, Value>,
    /// The value is an MCP result.
    mcp: bool,
    attachments: Cow<'a, [Media]>,
    terminate_turn: bool,
    model_override: Option<ModelOverride>,
}

impl Serialize for Output {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        OutputJson {
            value: self.value().map_err(serde::ser::Error::custom)?,
            mcp: matches!(self.body, Body::Mcp(_)),
            attachments: self.attachments().into(),
            terminate_turn: self.terminates_turn,
            model_override: self.model_override.clone(),
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Output {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = OutputJson::deserialize(deserializer)?;
        let value = json.value.into_owned();
        if json.mcp && !value["content"].is_array() {
            return Err(D::Error::custom(
                "an MCP result needs a list as its content",
            ));
        }
        Ok(Self {
            body: if json.mcp {
                Body::mcp(value)
            } else {
                Body::Value(value)
            },
            attachments: json.attachments.into_owned(),
            terminates_turn: json.terminate_turn,
            model_override: json.model_override,
        })
    }
}

#[derive(Serialize)]
struct CallJson<'a> {
    id: String,
    tool: &'a str,
    run_id: &'a str,
    parent_id: Option<&'a str>,
}

impl Serialize for Call {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        CallJson {
            id: self.id(),
            tool: self.tool().name(),
            run_id: self.run_id(),
            parent_id: self.parent_id(),
        }
        .serialize(serializer)
    }
}
