//! Qwen Code's `stream-json` output as typed events.

use serde_json::Value;

use crate::Report;

/// Something that happened in a turn.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Event {
    /// Qwen Code's id for the conversation, once it has given one.
    pub session_id: Option<String>,
    /// What happened.
    pub kind: EventKind,
}

/// What an [`Event`] reports.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum EventKind {
    /// The conversation has begun. It comes once.
    Started,
    /// The assistant said this.
    Text(String),
    /// The assistant thought this. Nothing in it is run.
    Thinking(String),
    /// The assistant has ended its reply. If that had calls, their reports follow.
    Result {
        /// The final text, or the error.
        outcome: Result<String, String>,
        /// Token counts, as Qwen Code gives them.
        usage: Value,
    },
    /// The report of a call in a fenced block.
    Report(Box<Report>),
}

/// The session id and the events in a line. Anything that is not understood gives nothing.
pub(super) fn parse(line: &[u8]) -> (Option<String>, Vec<EventKind>) {
    let mut message: Value = crate::mcp::lines::parse(line).unwrap_or_default();
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let kinds = match message["type"].as_str() {
        // A sub-agent's messages are its own.
        _ if !message["parent_tool_use_id"].is_null() => return (None, Vec::new()),
        Some("system") if message["subtype"] == "init" => vec![EventKind::Started],
        Some("assistant") => {
            let blocks = message["message"]["content"]
                .as_array()
                .into_iter()
                .flatten();
            let said = blocks.filter_map(|block| match block["type"].as_str()? {
                "text" => text(&block["text"]).map(EventKind::Text),
                "thinking" => text(&block["thinking"]).map(EventKind::Thinking),
                _ => None,
            });
            said.collect()
        }
        Some("result") => {
            let error = [
                &message["error"],
                &message["error"]["message"],
                &message["subtype"],
            ]
            .into_iter()
            .find_map(text);
            let outcome = if message["subtype"] == "success" && message["is_error"] != true {
                Ok(text(&message["result"]).unwrap_or_default())
            } else {
                Err(error.unwrap_or("an error with no message".into()))
            };
            vec![EventKind::Result {
                outcome,
                usage: message["usage"].take(),
            }]
        }
        _ => return (None, Vec::new()),
    };
    (text(&message["session_id"]), kinds)
}
