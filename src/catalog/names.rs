//! Tool names as scripts spell them.

fn is_identifier_char(c: char) -> bool {
    c.is_ascii_alphanumeric() || c == '_' || c == '$'
}

pub(super) fn is_identifier(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(is_identifier_char)
}

/// `name` with `_` for every character that an identifier cannot have, and before a first digit.
pub(crate) fn identifier(name: &str) -> String {
    let prefix = if name.starts_with(|c: char| c.is_ascii_digit()) {
        "_"
    } else {
        ""
    };
    prefix.to_owned() + &name.replace(|c| !is_identifier_char(c), "_")
}

/// `name` as an identifier, with `__` between its parts however they were separated.
pub(super) fn parts(name: &str) -> String {
    name.replace(['.', '/', ':'], "__")
        .replace(|c| !is_identifier_char(c), "_")
}

/// A JSON value as a TypeScript literal on one line.
pub(super) fn literal(value: &serde_json::Value) -> String {
    value
        .to_string()
        .replace('\u{2028}', "\\u2028")
        .replace('\u{2029}', "\\u2029")
}

/// `name` as the key of a member.
pub(super) fn key(name: &str) -> String {
    // A bare `new` would declare a constructor.
    if is_identifier(name) && name != "new" {
        name.into()
    } else {
        literal(&name.into())
    }
}

/// The expression for the tool with exactly this name.
pub(super) fn access(name: &str) -> String {
    if is_identifier(name) {
        format!("tools.{name}")
    } else {
        format!("tools[{}]", key(name))
    }
}

/// Up to three of `names` that `wanted` may be a slip for, best first.
pub(super) fn nearest<'a>(wanted: &str, names: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let letters = |name: &str| -> String {
        name.chars()
            .filter(|c| c.is_alphanumeric())
            .flat_map(char::to_lowercase)
            .take(100)
            .collect()
    };
    let wanted = letters(wanted);
    let likeness = |name: &str| {
        let name = letters(name);
        let (short, long) = if name.len() < wanted.len() {
            (&name, &wanted)
        } else {
            (&wanted, &name)
        };
        // A server's prefix is often left out, or made up.
        let overlap = short.len() as f64 / long.len().max(1) as f64;
        match short.len() >= 4 {
            true if long.ends_with(short.as_str()) => 0.9 + overlap / 10.0,
            true if long.contains(short.as_str()) => 0.7 + overlap / 5.0,
            _ if overlap < 0.6 => 0.0,
            _ => 1.0 - strsim::osa_distance(short, long) as f64 / long.chars().count() as f64,
        }
    };
    let mut scored: Vec<_> = names
        .map(|name| (likeness(name), name))
        .filter(|scored| scored.0 >= 0.6)
        .collect();
    scored.sort_by(|a, b| b.0.total_cmp(&a.0));
    scored.into_iter().take(3).map(|(_, name)| name).collect()
}
