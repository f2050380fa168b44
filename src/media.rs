//! Images and audio for the model.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// An image or an audio clip.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Media {
    mime_type: String,
    data: Arc<str>,
}

impl Media {
    /// Media of a type such as `image/png`, from its bytes.
    pub fn new(mime_type: impl Into<String>, bytes: impl AsRef<[u8]>) -> Self {
        Self {
            mime_type: mime_type.into(),
            data: BASE64_STANDARD.encode(bytes).into(),
        }
    }

    /// Checks media that came from outside, since a provider refuses a request over one bad image.
    pub(crate) fn checked(mime_type: &str, base64: &str) -> Result<Self, &'static str> {
        let mime_type = mime_type
            .split(';')
            .next()
            .unwrap_or_default()
            .trim()
            .to_lowercase();
        let subtype = mime_type
            .strip_prefix("image/")
            .or(mime_type.strip_prefix("audio/"));
        let is_token = |byte: u8| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte);
        if !subtype.is_some_and(|s| (1..64).contains(&s.len()) && s.bytes().all(is_token)) {
            return Err("its type is not an image or audio MIME type");
        }
        let mut data: String = base64.split_ascii_whitespace().collect();
        data.extend(std::iter::repeat_n(
            '=',
            data.len().next_multiple_of(4) - data.len(),
        ));
        if data.is_empty() || BASE64_STANDARD.decode(&data).is_err() {
            return Err("its data is not base64");
        }
        Ok(Self {
            mime_type,
            data: data.into(),
        })
    }

    /// The media in an MCP content block, if it has any.
    pub(crate) fn from_block(block: &Value) -> Option<Self> {
        let (holder, data) = match block["type"].as_str()? {
            "image" | "audio" => (block, "data"),
            "resource" => (&block["resource"], "blob"),
            _ => return None,
        };
        Self::checked(holder["mimeType"].as_str()?, holder[data].as_str()?).ok()
    }

    /// The MIME type.
    pub fn mime_type(&self) -> &str {
        &self.mime_type
    }

    /// The bytes, in base64.
    pub fn base64(&self) -> &str {
        &self.data
    }

    /// Whether this is an image rather than audio.
    pub fn is_image(&self) -> bool {
        self.mime_type.starts_with("image/")
    }

    /// The decoded size.
    pub(crate) fn bytes(&self) -> usize {
        self.data.trim_end_matches('=').len() * 3 / 4
    }
}

impl std::fmt::Debug for Media {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Media({}, {} bytes)", self.mime_type, self.bytes())
    }
}
