//! Text from scripts and tools, made safe to show to a person.

/// `text` with an escape such as `\u001b` for each character that could drive a terminal or
/// reorder what a person reads. Line feeds, the returns before them, and tabs stay.
///
/// ```
/// assert_eq!(toolscript::printable("ok\u{1b}[2J\n"), "ok\\u001b[2J\n");
/// ```
pub fn printable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for (at, c) in text.char_indices() {
        let is_spacing = matches!(c, '\n' | '\t') || text[at..].starts_with("\r\n");
        if (c.is_control() && !is_spacing)
            || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        {
            shown += &format!("\\u{:04x}", u32::from(c));
        } else {
            shown.push(c);
        }
    }
    shown
}
