//! What comes around a script without being part of it.

/// Overwrites with spaces, so that nothing moves.
pub(super) fn blank(text: &mut String, range: std::ops::Range<usize>) {
    let spaces: String = text[range.clone()]
        .bytes()
        .map(|b| if b == b'\n' { '\n' } else { ' ' })
        .collect();
    text.replace_range(range, &spaces);
}

/// Blanks a Markdown fence and a `#!` line. Code that starts with a fence, after any `//` lines,
/// is never meant as JavaScript: it would call an empty string.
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
    if let Some(mark) = ['`', '~']
        .into_iter()
        .find(|&m| text[start..].chars().take(3).eq([m; 3]))
    {
        let (fence, end) = (
            text.len() - text[start..].trim_start_matches(mark).len(),
            line_end(&text, start),
        );
        let info = &text[fence..end];
        let is_info = info
            .chars()
            .all(|c| c.is_alphanumeric() || c.is_whitespace() || "-+_".contains(c));
        if is_info && end < text.len() || mark == '`' {
            let closing = text
                .trim_end()
                .strip_suffix(&text[start..fence])
                .map(str::len);
            if let Some(closing) = closing.filter(|&closing| closing >= fence) {
                blank(&mut text, closing..source.len());
            }
            blank(&mut text, start..if is_info { end } else { fence });
        }
    }
    let start = start_of(&text);
    if text[start..].starts_with("#!") {
        let end = line_end(&text, start);
        blank(&mut text, start..end);
    }
    text
}
