//! Images and audio for the model.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};

/// The types of image that providers take.
const PICTURES: [&str; 4] = ["image/png", "image/jpeg", "image/gif", "image/webp"];
/// Anthropic's limit for one image, in base64.
const PICTURE_BASE64_BYTES: usize = 5 << 20;
/// Enough base64 for the bytes that tell an image's type.
const SIGNATURE_CHARS: usize = 64;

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
        let mut media = Self {
            mime_type,
            data: data.into(),
        };
        match media.picture_type() {
            Some(actual) if media.is_image() => media.mime_type = actual.into(),
            None if PICTURES.contains(&media.mime_type()) => {
                return Err("its bytes are not an image");
            }
            _ => {}
        }
        Ok(media)
    }

    /// The type that the bytes have, whatever is stated, if it is one that providers take.
    pub(crate) fn picture_type(&self) -> Option<&'static str> {
        let start = BASE64_STANDARD
            .decode(crate::clip::head(&self.data, SIGNATURE_CHARS))
            .ok()?;
        Some(infer::get(&start)?.mime_type()).filter(|actual| PICTURES.contains(actual))
    }

    /// The true type of an image that every provider takes, or why one would refuse it, and then
    /// every later turn.
    pub(crate) fn portable_picture(&self) -> Result<&'static str, &'static str> {
        if self.data.len() > PICTURE_BASE64_BYTES {
            return Err("it is over 5 MB in base64");
        }
        self.picture_type()
            .ok_or("it is not a PNG, JPEG, GIF or WebP image")
    }

    /// What the model reads in its place.
    pub(crate) fn left_out(&self, why: &str) -> String {
        format!("[{} is left out: {why}]", self.mime_type)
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
