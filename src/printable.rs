//! Text from scripts and tools, made safe to show to a person.

use serde_json::Value;

use crate::clip;

/// How much of one argument a question shows.
const VALUE_CHARS: usize = 600;
/// How many arguments it shows.
const ARGUMENTS: usize = 50;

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

/// A call's arguments on one line, for a person who is asked to approve it. The shortest come first,
/// so that a long text cannot push a path out of sight. A long one is shortened, and says its size.
///
/// ```
/// let args = serde_json::json!({ "content": "x".repeat(5000), "path": "a.txt" });
/// let shown = toolscript::printable_args(&args);
/// assert!(shown.starts_with(r#"{"path": "a.txt", "content": "xxx"#));
/// assert!(shown.ends_with(r#"xxx" (5002 characters)}"#));
/// ```
pub fn printable_args(args: &Value) -> String {
    let Value::Object(members) = args else {
        return printable(&shortened(args));
    };
    let mut shown: Vec<String> = members
        .iter()
        .map(|(key, value)| format!("{}: {}", shortened(&key.as_str().into()), shortened(value)))
        .collect();
    shown.sort_by_key(String::len);
    if shown.len() > ARGUMENTS {
        let more = shown.drain(ARGUMENTS..).count();
        shown.push(format!("and {more} more"));
    }
    printable(&format!("{{{}}}", shown.join(", ")))
}

fn shortened(value: &Value) -> String {
    let json = value.to_string();
    match clip::length(&json) {
        ..=VALUE_CHARS => json,
        length => format!("{} ({length} characters)", clip::middle(&json, VALUE_CHARS)),
    }
}
