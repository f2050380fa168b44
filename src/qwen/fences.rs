//! The host's tools in a conversation, where calls travel as fenced blocks.

use pulldown_cmark::{CodeBlockKind, Event, Parser, Tag, TagEnd};
use serde_json::{Value, json};

use crate::Definition;

/// What the model is told, after Qwen Code's own system prompt.
pub(super) fn instructions(definitions: &[Definition]) -> String {
    let described = definitions
        .iter()
        .filter(|tool| tool.name != "wait")
        .map(|tool| match tool.name.as_str() {
            "exec" | "tool_search" => format!("\n## {}\n{}\n", tool.name, tool.description),
            _ => format!(
                "\n## {}\n{}\nArguments: {}\n",
                tool.name, tool.description, tool.input_schema
            ),
        });
    std::iter::once(include_str!("conversation.md").to_owned())
        .chain(described)
        .collect()
}

/// A fenced block that is marked with a tool's name.
struct CallBlock {
    name: String,
    body: String,
    body_end: usize,
}

/// The calls in a reply: each closed block that is marked with a tool's name, and not quoted.
pub(super) fn calls(reply: &str, definitions: &[Definition]) -> Vec<(String, Value)> {
    let (mut calls, mut quotes, mut open) = (Vec::new(), 0, None::<CallBlock>);
    for (event, range) in Parser::new(reply).into_offset_iter() {
        match event {
            Event::Start(Tag::BlockQuote(_)) => quotes += 1,
            Event::End(TagEnd::BlockQuote(_)) => quotes -= 1,
            Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(info))) if quotes == 0 => {
                let name = info
                    .split_whitespace()
                    .next()
                    .filter(|name| definitions.iter().any(|tool| tool.name == *name));
                open = name.map(|name| CallBlock {
                    name: name.to_owned(),
                    body: String::new(),
                    body_end: range.end,
                });
            }
            Event::Text(text) => {
                if let Some(block) = &mut open {
                    block.body.push_str(&text);
                    block.body_end = range.end;
                }
            }
            // A reply that was cut off has no closing fence, and half a script must not run.
            Event::End(TagEnd::CodeBlock) => {
                if let Some(CallBlock {
                    name,
                    body,
                    body_end,
                }) = open.take()
                    && !reply[body_end..range.end].trim().is_empty()
                {
                    let args = arguments(&name, body);
                    calls.push((name, args));
                }
            }
            _ => {}
        }
    }
    calls
}

/// Any block may hold its arguments as JSON, which is how `exec` gets `inputs` and `reuse`.
fn arguments(name: &str, body: String) -> Value {
    match (name, serde_json::from_str::<Value>(&body)) {
        ("exec", Ok(args)) if args["source"].is_string() => args,
        ("exec", _) => json!({ "source": body }),
        (_, Ok(args)) if args.is_object() => args,
        _ => body.trim().into(),
    }
}
