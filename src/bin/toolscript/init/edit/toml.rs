//! Edits TOML.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::Serialize;
use serde_json::Value;
use similar::{Algorithm, DiffTag};
use toml_edit::ser::ValueSerializer;
use toml_edit::visit_mut::VisitMut;
use toml_edit::{DocumentMut, Formatted, Item};

use super::{Edit, Result, newline};

/// A string of any of the four kinds, or else a comment, which is captured.
static STRING_OR_COMMENT: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)"""(?:\\.|[^\\])*?"{3,5}|'''.*?'{3,5}|"(?:\\.|[^"\\])*"|'[^']*'|(#[^\r\n]*)"#)
        .expect("the pattern is a constant")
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
    let mut value = value.serialize(ValueSerializer::new()).ok()?;
    OneLine.visit_value_mut(&mut value);
    Some(value)
}

/// Escapes the newlines in strings, where a file's line endings would otherwise change them.
struct OneLine;

impl VisitMut for OneLine {
    fn visit_string_mut(&mut self, string: &mut Formatted<String>) {
        if string.value().contains('\n')
            && let Ok(toml_edit::Value::String(escaped)) =
                Value::from(string.value().as_str()).to_string().parse()
        {
            *string = escaped;
        }
    }
}

/// The comments, by the index of their line.
fn comments(text: &str) -> BTreeMap<usize, &str> {
    let line_ends: Vec<usize> = text.match_indices('\n').map(|(at, _)| at).collect();
    let found = STRING_OR_COMMENT.captures_iter(text);
    found
        .filter_map(|found| found.get(1))
        .map(|comment| {
            let line = line_ends.partition_point(|&end| end < comment.start());
            (line, comment.as_str())
        })
        .collect()
}

/// The library writes LF, and drops the comments in and above what it removes. This brings back both.
fn with_old_lines(old: &str, new: &str) -> String {
    let (ending, comments) = (newline(old), comments(old));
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
        for (_, comment) in comments.range(change.old_range()) {
            if !added.iter().any(|line| line.ends_with(comment)) {
                write(comment);
            }
        }
        added.iter().for_each(|line| write(line));
    }
    text
}
