//! Definitions and reports as the JSON that model APIs take.

use serde_json::{Value, json};

use super::Report;
use crate::definition::Definition;
use crate::media::Media;

/// A model API.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Provider {
    /// OpenAI's Chat Completions, and the many servers that imitate it.
    OpenAiChat,
    /// OpenAI's Responses.
    OpenAiResponses,
    /// Anthropic's Messages.
    Anthropic,
    /// Gemini's `generateContent`.
    Gemini,
}

impl Provider {
    /// The request's `tools`.
    pub fn tools(self, definitions: &[Definition]) -> Value {
        let tools = definitions.iter().map(|Definition { name, description, input_schema: schema }| match self {
            Self::OpenAiChat => {
                json!({ "type": "function", "function": { "name": name, "description": description, "parameters": schema } })
            }
            Self::OpenAiResponses => {
                json!({ "type": "function", "name": name, "description": description, "parameters": schema, "strict": false })
            }
            Self::Anthropic => json!({ "name": name, "description": description, "input_schema": schema }),
            Self::Gemini => json!({ "name": name, "description": description, "parametersJsonSchema": schema }),
        });
        match self {
            Self::Gemini => json!([{ "functionDeclarations": tools.collect::<Value>() }]),
            _ => tools.collect(),
        }
    }

    /// What to append to the conversation for the reports of one model turn. Each call needs the
    /// model's id for it, given with [`Exec::id`](crate::Exec::id).
    pub fn results<'a>(self, reports: impl IntoIterator<Item = &'a Report>) -> Vec<Value> {
        // Some APIs take media only outside a tool's result, and after the last of them.
        let (mut results, mut beside) = (Vec::new(), Vec::new());
        for report in reports {
            let (id, text) = (report.parent_id(), report.text());
            let media = report.media().iter().map(|media| self.media(media));
            let parts = || {
                std::iter::once(self.text(text))
                    .chain(media.clone())
                    .collect::<Value>()
            };
            results.push(match self {
                Self::OpenAiChat => json!({ "role": "tool", "tool_call_id": id, "content": text }),
                Self::OpenAiResponses => {
                    let output = if report.media().is_empty() { text.into() } else { parts() };
                    json!({ "type": "function_call_output", "call_id": id, "output": output })
                }
                Self::Anthropic => {
                    json!({ "type": "tool_result", "tool_use_id": id, "content": parts(), "is_error": report.is_error() })
                }
                Self::Gemini => {
                    let key = if report.is_error() { "error" } else { "output" };
                    let mut response = json!({ "name": report.name, "response": { key: text } });
                    if let Some(id) = id { response["id"] = json!(id); }
                    json!({ "functionResponse": response })
                }
            });
            if matches!(self, Self::OpenAiChat | Self::Gemini) && !report.media().is_empty() {
                beside.push(self.text(&format!(
                    "Media from the tool call {}:",
                    id.unwrap_or(&report.name)
                )));
                beside.extend(media);
            }
        }
        match self {
            _ if results.is_empty() => results,
            Self::Anthropic => vec![json!({ "role": "user", "content": results })],
            Self::Gemini => vec![json!({ "role": "user", "parts": ([results, beside].concat()) })],
            _ if beside.is_empty() => results,
            _ => [results, vec![json!({ "role": "user", "content": beside })]].concat(),
        }
    }

    fn text(self, text: &str) -> Value {
        match self {
            Self::OpenAiChat | Self::Anthropic => json!({ "type": "text", "text": text }),
            Self::OpenAiResponses => json!({ "type": "input_text", "text": text }),
            Self::Gemini => json!({ "text": text }),
        }
    }

    fn media(self, media: &Media) -> Value {
        if self == Self::Anthropic
            && media.is_image()
            && let Err(why) = media.portable_picture()
        {
            return self.text(&media.left_out(why));
        }
        let picture_type = if media.is_image() {
            media.picture_type()
        } else {
            None
        };
        let is_picture = picture_type.is_some();
        let (mime_type, data) = (picture_type.unwrap_or(media.mime_type()), media.base64());
        let url = || format!("data:{mime_type};base64,{data}");
        let audio = |format| json!({ "type": "input_audio", "input_audio": { "data": data, "format": format } });
        match (self, mime_type) {
            (Self::OpenAiChat, _) if is_picture => {
                json!({ "type": "image_url", "image_url": { "url": url() } })
            }
            (Self::OpenAiChat, "audio/wav" | "audio/x-wav") => audio("wav"),
            (Self::OpenAiChat, "audio/mpeg" | "audio/mp3") => audio("mp3"),
            (Self::OpenAiResponses, _) if is_picture => {
                json!({ "type": "input_image", "image_url": url() })
            }
            (Self::Anthropic, _) if is_picture => {
                json!({ "type": "image", "source": { "type": "base64", "media_type": mime_type, "data": data } })
            }
            (Self::Gemini, _) if (is_picture && mime_type != "image/gif") || !media.is_image() => {
                json!({ "inlineData": { "mimeType": mime_type, "data": data } })
            }
            // The API would refuse the whole request.
            _ => self.text(&media.left_out("this API does not take it")),
        }
    }
}
