//! An MCP tool's result. It stays JSON text on the host, since parsed it can take 60 times the memory.

use std::borrow::Cow;

use itertools::Itertools;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::json_size::JsonSize;
use crate::media::Media;

/// JSON with more values than this is compared and shown as it was written.
const PARSED_VALUES: usize = 100_000;
/// Servers wrap what is not an object in an object with one of these keys.
const WRAPPERS: [&str; 2] = ["result", "content"];

/// `{content, structuredContent?}`.
#[derive(Clone, Debug)]
pub(crate) struct McpResult {
    json: String,
    /// How many levels of arrays and objects.
    pub depth: usize,
    /// Its whole text, if that has been prepared. It then has no media.
    prepared_text: Option<String>,
}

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
struct ContentBlock {
    r#type: Option<String>,
    text: Option<String>,
    uri: Option<String>,
    mime_type: Option<String>,
    #[serde(alias = "blob")]
    data: Option<String>,
    resource: Option<Box<ContentBlock>>,
}

impl ContentBlock {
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
    pub fn new(json: String) -> Self {
        Self {
            depth: JsonSize::of(&json).depth,
            json,
            prepared_text: None,
        }
    }

    pub fn of_value(result: &Value) -> Self {
        Self::new(result.to_string())
    }

    pub fn of_parts(parts: &Parts) -> Self {
        Self::new(serde_json::to_string(parts).expect("text that is JSON can be written"))
    }

    pub fn json(&self) -> &str {
        &self.json
    }

    pub fn into_json(self) -> String {
        self.json
    }

    fn parts(&self) -> Parts<'_> {
        Parts::of(&self.json)
    }

    /// Does the work of `take_media` and `whole_text` ahead of time, unless it has media.
    #[cfg(feature = "mcp")]
    pub fn prepare_text(&mut self) {
        if self.parts().blocks().all(|block| block.data.is_none()) {
            self.prepared_text = Some(self.whole_text().into_owned());
        }
    }

    /// Its text blocks, or else its structured content.
    pub fn text(&self) -> String {
        let parts = self.parts();
        let texts = parts.texts();
        match parts.structured {
            Some(structured) if texts.is_empty() => readable(structured).into(),
            _ => joined(&texts),
        }
    }

    /// For a reader who gets nothing but text: with its other blocks, and its structured content
    /// unless the text has that already.
    pub fn whole_text(&self) -> Cow<'_, str> {
        if let Some(text) = &self.prepared_text {
            return text.into();
        }
        let parts = self.parts();
        let structured = parts
            .structured
            .filter(|data| !is_said(data, &parts.texts()));
        let (mut lines, mut marks) = (Vec::new(), Vec::new());
        for raw in &parts.content {
            let block = ContentBlock::read(raw);
            match block.media() {
                None if block.text.is_some() => {
                    lines.extend(block.uri.map(|uri| format!("[{uri}]")));
                    lines.extend(block.text);
                }
                None => marks.push(readable(raw).into()),
                Some(media) => {
                    let kind = block.mime_type.or(block.r#type).unwrap_or("a block".into());
                    marks.push(format!(
                        "[{} is left out: {}]",
                        block.uri.into_iter().chain([kind]).join(", "),
                        media.err().unwrap_or("only text can be shown here")
                    ));
                }
            }
        }
        lines.extend(marks);
        lines.extend(structured.map(|data| readable(data).into()));
        lines
            .iter()
            .filter(|line| !line.is_empty())
            .join("\n")
            .into()
    }

    /// Takes out the blocks that are media. A resource leaves a link in its place.
    pub fn take_media(&mut self) -> Vec<Media> {
        if self.prepared_text.is_some() {
            return Vec::new();
        }
        let (mut parts, mut media, mut links) = (self.parts(), Vec::new(), Vec::new());
        for raw in std::mem::take(&mut parts.content) {
            let block = ContentBlock::read(raw);
            let Some(Ok(found)) = block.media() else {
                parts.content.push(raw);
                continue;
            };
            media.push(found);
            if let Some(uri) = block.uri {
                links.extend(to_raw_value(
                    &json!({ "type": "resource_link", "uri": uri }),
                ));
            }
        }
        if !media.is_empty() {
            parts.content.extend(links.iter().map(Box::as_ref));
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

    fn blocks(&self) -> impl Iterator<Item = ContentBlock> {
        self.content.iter().map(|block| ContentBlock::read(block))
    }

    fn texts(&self) -> Vec<String> {
        self.blocks().filter_map(|block| block.text).collect()
    }
}

/// Text blocks as one text, which is a result's `output` in a script.
fn joined(texts: &[String]) -> String {
    texts.join("\n")
}

fn parse_if_small(json: &str) -> Option<Value> {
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
    let members = data.as_object().filter(|members| members.len() == 1);
    let wrapped = members.and_then(|members| WRAPPERS.iter().find_map(|key| members.get(*key)));
    let says = |text: &String, value: &Value| {
        value == text || parse_if_small(text).as_ref() == Some(value)
    };
    let is_listed = |items: &Vec<Value>| {
        !texts.is_empty()
            && items.len() == texts.len()
            && texts.iter().zip(items).all(|(text, item)| says(text, item))
    };
    let joined = joined(texts);
    std::iter::once(&data).chain(wrapped).any(|form| {
        texts.iter().chain([&joined]).any(|text| says(text, form))
            || form.as_array().is_some_and(is_listed)
    })
}
