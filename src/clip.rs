//! Shortening text between characters. Lengths are in code points.

use std::borrow::Cow;

pub(crate) fn length(text: &str) -> usize {
    text.chars().count()
}

/// The first `chars` characters.
pub(crate) fn head(text: &str, chars: usize) -> &str {
    text.char_indices()
        .nth(chars)
        .map_or(text, |(end, _)| &text[..end])
}

/// The last `chars` characters.
pub(crate) fn tail(text: &str, chars: usize) -> &str {
    let start = text.char_indices().rev().take(chars).last();
    start.map_or("", |(start, _)| &text[start..])
}

/// At most `chars` characters, the last an ellipsis if any were lost.
pub(crate) fn end(text: &str, chars: usize) -> Cow<'_, str> {
    if head(text, chars).len() == text.len() {
        return text.into();
    }
    match chars.checked_sub(1) {
        Some(kept) => format!("{}…", head(text, kept)).into(),
        None => "".into(),
    }
}

/// At most `chars` characters, with an ellipsis in place of the middle.
pub(crate) fn middle(text: &str, chars: usize) -> Cow<'_, str> {
    if chars < 3 || head(text, chars).len() == text.len() {
        return end(text, chars);
    }
    let after = chars / 3;
    format!("{}…{}", head(text, chars - after - 1), tail(text, after)).into()
}

/// The start of `text` on one line.
pub(crate) fn line(text: &str, chars: usize) -> String {
    end(text, chars).replace(
        |c: char| c.is_control() || matches!(c, '\u{2028}' | '\u{2029}'),
        " ",
    )
}
