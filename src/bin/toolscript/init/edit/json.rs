//! Edits JSON with comments.

use jsonc_parser::common::Ranged;
use jsonc_parser::cst::{CstInputValue, CstRootNode};
use jsonc_parser::tokens::Token;
use jsonc_parser::{CollectOptions, CommentCollectionStrategy};
use serde_json::{Value, json};

use super::{Edit, Result, newline};

pub fn parse(text: &str) -> Result<Value> {
    match jsonc_parser::parse_to_serde_value(text, &Default::default())? {
        None => Ok(json!({})),
        Some(root @ Value::Object(_)) => Ok(root),
        Some(_) => Err("expected an object".into()),
    }
}

pub fn apply(text: &str, edit: &Edit) -> Option<String> {
    let (last, parents) = edit.keys().split_last()?;
    let root = CstRootNode::parse(text, &Default::default()).ok()?;
    let mut parent = root.object_value_or_set();
    for key in parents {
        parent = parent.object_value(key)?;
    }
    match edit {
        Edit::Add(_, value) => drop(parent.append(last, input(value))),
        Edit::Push(_, item) => drop(parent.array_value(last)?.append(input(item))),
        Edit::Remove(..) | Edit::Pull(..) => return cut(text, edit),
    }
    Some(root.to_string())
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(members) => {
            let members = members
                .iter()
                .map(|(key, value)| (key.clone(), input(value)));
            CstInputValue::Object(members.collect())
        }
    }
}

/// Cuts out a member or an item, and leaves its comments. The library's removal would drop them.
fn cut(text: &str, edit: &Edit) -> Option<String> {
    let options = CollectOptions {
        comments: CommentCollectionStrategy::AsTokens,
        tokens: true,
    };
    let parsed = jsonc_parser::parse_to_ast(text, &options, &Default::default()).ok()?;
    let (last, parents) = edit.keys().split_last()?;
    let mut parent = parsed.value.as_ref()?.as_object()?;
    for key in parents {
        parent = parent.get_object(key)?;
    }
    let range = match edit {
        Edit::Pull(_, item) => {
            let mut items = parent.get_array(last)?.elements.iter();
            items
                .find(|listed| Value::from((*listed).clone()) == *item)?
                .range()
        }
        _ => parent.get(last)?.range(),
    };
    let (comments, code): (Vec<_>, Vec<_>) = parsed
        .tokens?
        .into_iter()
        .partition(|found| matches!(found.token, Token::CommentLine(_) | Token::CommentBlock(_)));

    // The comma after it goes too, or else the one before it.
    let next = code.iter().find(|found| found.start() >= range.end)?;
    let previous = code.iter().rfind(|found| found.end() <= range.start)?;
    let mut before = text[..range.start].to_owned();
    let mut after = text[range.end..].to_owned();
    if next.token == Token::Comma {
        after.remove(next.start() - range.end);
    } else if previous.token == Token::Comma {
        before.remove(previous.start());
    }

    let line = &before[before.rfind('\n').map_or(0, |at| at + 1)..];
    let indent = line[..line.len() - line.trim_start().len()].to_owned();
    for comment in &comments {
        if (range.start..range.end).contains(&comment.start()) {
            before += &format!("{}{}{indent}", comment.text(text), newline(text));
        }
    }
    let (head, tail) = (
        before.trim_end_matches([' ', '\t']),
        after.trim_start_matches([' ', '\t']),
    );
    let next_line = tail.strip_prefix("\r\n").or(tail.strip_prefix('\n'));
    match next_line {
        // Its line is now empty.
        Some(rest) if head.ends_with('\n') => Some(format!("{head}{rest}")),
        _ => Some(format!("{before}{tail}")),
    }
}
