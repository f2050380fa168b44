//! Edits TOML.

use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;
use serde_json::Value;
use similar::{Algorithm, DiffTag};
use toml_edit::ser::ValueSerializer;
use toml_edit::{DocumentMut, Item};

use super::{Edit, Result, newline};

/// A line's comment, which starts at the first `#` outside a string.
static COMMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"^(?:[^"'#]|"(?:\\.|[^"\\])*"|'[^']*')*(#.*)"#).expect("the pattern is a constant")
});

/// The library's own message would quote the line, which may hold a secret.
pub fn parse(text: &str) -> Result<Value> {
    toml_edit::de::from_str(text).map_err(|error| {
        let before = error.span().and_then(|span| text.get(..span.start));
        let line = before.unwrap_or_default().split('\n').count();
        format!("{} on line {line}", error.message()).into()
    })
}

pub fn apply(text: &str, edit: &Edit) -> Option<String> {
    let (last, parents) = edit.keys().split_last()?;
    let mut document: DocumentMut = text.parse().ok()?;
    let mut parent = document.as_item_mut();
    for key in parents {
        parent = parent.get_mut(key)?;
    }
    match edit {
        Edit::Add(_, value) => {
            let item = Item::Value(input(value)?);
            let item = match item.into_table() {
                Ok(table) if parent.is_table() => Item::Table(table),
                Ok(table) => toml_edit::value(table.into_inline_table()),
                Err(other) => other,
            };
            parent.as_table_like_mut()?.insert(last, item);
        }
        Edit::Remove(..) => {
            let table = parent.as_table_like_mut()?;
            table.remove(last);
            if table.is_empty()
                && let Some(table) = parent.as_table_mut()
            {
                // It had no header of its own, and would vanish.
                table.set_implicit(false);
                table.set_dotted(false);
            }
        }
        Edit::Push(_, item) => parent.get_mut(last)?.as_array_mut()?.push(input(item)?),
        Edit::Pull(_, item) => {
            let list = parent.get_mut(last)?.as_array_mut()?;
            let at = list
                .iter()
                .position(|listed| listed.as_str() == item.as_str())?;
            list.remove(at);
        }
    }
    Some(with_old_lines(text, &document.to_string()))
}

fn input(value: &Value) -> Option<toml_edit::Value> {
    value.serialize(ValueSerializer::new()).ok()
}

/// The library writes LF, and drops the comments in and above what it removes. This brings back both.
fn with_old_lines(old: &str, new: &str) -> String {
    let ending = newline(old);
    let with_endings: Vec<&str> = old.split_inclusive('\n').collect();
    let (old, new): (Vec<&str>, Vec<&str>) = (old.lines().collect(), new.lines().collect());
    let mut text = String::new();
    let mut write = |line: &str| {
        text += line;
        if !line.ends_with('\n') {
            text += ending;
        }
    };
    for change in similar::capture_diff_slices(Algorithm::Myers, &old, &new) {
        if change.tag() == DiffTag::Equal {
            with_endings[change.old_range()]
                .iter()
                .for_each(|line| write(line));
            continue;
        }
        let added = &new[change.new_range()];
        for found in old[change.old_range()]
            .iter()
            .filter_map(|line| COMMENT.captures(line))
        {
            if !added.iter().any(|line| line.ends_with(&found[1])) {
                write(&found[1]);
            }
        }
        added.iter().for_each(|line| write(line));
    }
    text
}
