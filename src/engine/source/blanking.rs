//! Blanks what comes around a script without being part of it.

use crate::fence::Fence;

/// Overwrites with spaces, so that nothing moves.
pub(super) fn blank(text: &mut String, range: std::ops::Range<usize>) {
    let spaces: String = text[range.clone()]
        .bytes()
        .map(|b| if b == b'\n' { '\n' } else { ' ' })
        .collect();
    text.replace_range(range, &spaces);
}

/// Blanks a `#!` line, and a Markdown fence that only `//` lines come before.
pub(super) fn unwrap(source: &str) -> String {
    let mut text = source.to_owned();
    let start_of = |text: &str| text.len() - text.trim_start_matches('\u{feff}').trim_start().len();
    let line_end =
        |text: &str, from: usize| text[from..].find('\n').map_or(text.len(), |n| from + n);
    let mut start = start_of(&text);
    while text[start..].starts_with("//") {
        let end = line_end(&text, start);
        start = end + start_of(&text[end..]);
    }
    if let Some(fence) = Fence::opening(&source[start..]) {
        let code_start = start + fence.opening_bytes();
        blank(&mut text, start..code_start);
        if let Some(code) = source[code_start..].trim_end().strip_suffix(fence.marks) {
            blank(&mut text, code_start + code.len()..source.len());
        }
    }
    let start = start_of(&text);
    if text[start..].starts_with("#!") {
        let end = line_end(&text, start);
        blank(&mut text, start..end);
    }
    text
}
