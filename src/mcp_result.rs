//! An MCP tool's result. It stays JSON text on the host, since parsed it can take 60 times the memory.

use std::borrow::Cow;

use itertools::Itertools;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;

use crate::json_size::JsonSize;
use crate::media::Media;

/// JSON with more values than this is compared and shown as it was written.
const PARSED_VALUES: usize = 100_000;

/// `{content, structuredContent?}`.
#[derive(Clone, Debug)]
pub(crate) struct McpResult(String);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Parts<'a> {
    #[serde(borrow)]
    pub content: Vec<&'a RawValue>,
    #[serde(rename = "structuredContent", skip_serializing_if = "Option::is_none")]
    pub structured: Option<&'a RawValue>,
}

/// A content block, or the resource in one.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Block {
    r#type: Option<String>,
    text: Option<String>,
    mime_type: Option<String>,
    #[serde(alias = "blob")]
    data: Option<String>,
    resource: Option<Box<Block>>,
}

impl Block {
    /// What a block holds: itself, or its resource.
    fn read(block: &RawValue) -> Self {
        let block: Self = serde_json::from_str(block.get()).unwrap_or_default();
        match block.resource {
            Some(resource) => *resource,
            None => block,
        }
    }

    /// `None` for a block that has no bytes.
    fn media(&self) -> Option<Result<Media, &'static str>> {
        Some(Media::checked(
            self.mime_type.as_deref().unwrap_or_default(),
            self.data.as_ref()?,
        ))
    }
}

impl McpResult {
    pub fn of_value(result: &Value) -> Self {
        Self(result.to_string())
    }

    pub fn of_parts(parts: &Parts) -> Self {
        Self(serde_json::to_string(parts).expect("text that is JSON can be written"))
    }

    pub fn json(&self) -> &str {
        &self.0
    }

    pub fn into_json(self) -> String {
        self.0
    }

    fn parts(&self) -> Parts<'_> {
        Parts::of(&self.0)
    }

    /// Its text blocks, or else its structured content.
    pub fn text(&self) -> String {
        let parts = self.parts();
        match (parts.texts(), parts.structured) {
            (texts, Some(structured)) if texts.is_empty() => readable(structured).into(),
            (texts, _) => texts.join("\n"),
        }
    }

    /// For a reader who gets nothing but text: with its other blocks, and its structured content
    /// unless the text has that already.
    pub fn whole_text(&self) -> String {
        let parts = self.parts();
        let mut lines = parts.texts();
        let structured = parts.structured.filter(|data| !is_said(data, &lines));
        for raw in &parts.content {
            let block = Block::read(raw);
            match block.media() {
                None if block.text.is_some() => {}
                None => lines.push(readable(raw).into()),
                Some(media) => lines.push(format!(
                    "[{} is left out: {}]",
                    block.mime_type.or(block.r#type).unwrap_or("a block".into()),
                    media.err().unwrap_or("only text can be shown here")
                )),
            }
        }
        lines.extend(structured.map(|data| readable(data).into()));
        lines.iter().filter(|line| !line.is_empty()).join("\n")
    }

    /// Takes out the blocks that are media.
    pub fn take_media(&mut self) -> Vec<Media> {
        let (mut parts, mut media) = (self.parts(), Vec::new());
        for block in std::mem::take(&mut parts.content) {
            match Block::read(block).media() {
                Some(Ok(found)) => media.push(found),
                _ => parts.content.push(block),
            }
        }
        if !media.is_empty() {
            *self = Self::of_parts(&parts);
        }
        media
    }
}

impl<'a> Parts<'a> {
    pub fn of(result: &'a str) -> Self {
        serde_json::from_str(result).unwrap_or_default()
    }

    /// The JSON of what `json()` gives in a script.
    pub fn data(&self) -> Option<Cow<'a, str>> {
        if let Some(structured) = self.structured {
            return Some(structured.get().into());
        }
        let is_json = |text: &String| serde_json::from_str::<IgnoredAny>(text).is_ok();
        let (mut json, prose): (Vec<_>, Vec<_>) = self.texts().into_iter().partition(is_json);
        if !prose.is_empty() {
            json.retain(|text| text.trim_start().starts_with(['{', '[']));
        }
        if json.len() > 1 {
            return Some(format!("[{}]", json.join(",")).into());
        }
        json.pop().map(Cow::Owned)
    }

    fn texts(&self) -> Vec<String> {
        self.content
            .iter()
            .filter_map(|block| Block::read(block).text)
            .collect()
    }
}

pub(crate) fn parse_if_small(json: &str) -> Option<Value> {
    if JsonSize::of(json).values > PARSED_VALUES {
        return None;
    }
    serde_json::from_str(json).ok()
}

/// Compact, and with no needless escapes.
fn readable(json: &RawValue) -> Cow<'_, str> {
    parse_if_small(json.get()).map_or(json.get().into(), |value| value.to_string().into())
}

/// Whether one of the texts, or all of them together, say what `structured` does.
fn is_said(structured: &RawValue, texts: &[String]) -> bool {
    let Some(data) = parse_if_small(structured.get()) else {
        return texts.iter().any(|text| text == structured.get());
    };
    // Some servers wrap what they say in an object of one member.
    let members = data.as_object().filter(|members| members.len() == 1);
    let lone_member = members.and_then(|members| members.values().next());
    let joined = texts.join("\n");
    texts.iter().chain([&joined]).any(|text| {
        let said = parse_if_small(text);
        let mut forms = std::iter::once(&data).chain(lone_member);
        forms.any(|form| form == text || Some(form) == said.as_ref())
    })
}
