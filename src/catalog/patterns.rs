//! A schema's patterns, where validators read them differently.
//!
//! `\w` and `\d` are ASCII in JavaScript, and any letter or digit in Python and Rust. In Python, `$`
//! also matches before a last line break.

/// Stands for the letters and digits of all scripts. Unicode's own classes are too large to repeat
/// hundreds of times, as `\w{1,255}` does.
const NOT_ASCII: &str = "\\x80-\u{10FFFF}";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum PatternReading {
    /// Matches all that any validator matches.
    Wide,
    /// Matches only what every validator matches.
    Narrow,
}

impl PatternReading {
    fn opposite_if(self, is_negated: bool) -> Self {
        match (self, is_negated) {
            (_, false) => self,
            (Self::Wide, true) => Self::Narrow,
            (Self::Narrow, true) => Self::Wide,
        }
    }
}

/// The ASCII characters of a class such as `\w`.
fn ascii_part(escape: &str) -> Option<&'static str> {
    match escape {
        r"\w" => Some("0-9A-Z_a-z"),
        r"\W" => Some(r"\x00-\x2F\x3A-\x40\x5B-\x5E\x60\x7B-\x7F"),
        r"\d" => Some("0-9"),
        r"\D" => Some(r"\x00-\x2F\x3A-\x7F"),
        _ => None,
    }
}

fn is_class(escape: &str) -> bool {
    ascii_part(escape).is_some() || [r"\s", r"\S"].contains(&escape)
}

/// The first character or escape.
fn first_token(pattern: &str) -> &str {
    let length = if pattern.starts_with('\\') { 2 } else { 1 };
    &pattern[..pattern.ceil_char_boundary(length)]
}

pub(super) fn rewrite(pattern: &str, mut reading: PatternReading) -> String {
    let (mut rewritten, mut previous, mut rest) = (String::new(), "", pattern);
    // How the pattern is read outside each open group, and outside the open class.
    let (mut outside_groups, mut outside_class) = (Vec::new(), None);
    let mut is_class_empty = false;
    while !rest.is_empty() {
        let token = first_token(rest);
        let after = &rest[token.len()..];
        let mut text = token.to_owned();
        let opens_class = token == "[" && outside_class.is_none();
        match (token, outside_class) {
            _ if let Some(ascii) = ascii_part(token) => {
                text = ascii.to_owned();
                if reading == PatternReading::Wide {
                    text += NOT_ASCII;
                }
                if outside_class.is_none() {
                    text = format!("[{text}]");
                }
            }
            ("-", Some(_)) if is_class(previous) || is_class(first_token(after)) => {
                text = r"\-".into();
            }
            // They are word boundaries only in Rust.
            (r"\<" | r"\>", _) => text = token[1..].into(),
            // In Python it is the class's first character. In JavaScript the class matches nothing.
            ("]", Some(_)) if is_class_empty => text = r"\]".into(),
            ("]", Some(outside)) => {
                reading = outside;
                outside_class = None;
            }
            ("[", None) => {
                outside_class = Some(reading);
                reading = reading.opposite_if(after.starts_with('^'));
            }
            ("(", None) => {
                outside_groups.push(reading);
                reading = reading.opposite_if(after.starts_with("?!") || after.starts_with("?<!"));
            }
            (")", None) => reading = outside_groups.pop().unwrap_or(reading),
            ("$", None) if reading == PatternReading::Wide => text = r"\n?$".into(),
            _ => {}
        }
        rewritten += &text;
        previous = token;
        rest = after;
        is_class_empty = opens_class;
    }
    rewritten
}
