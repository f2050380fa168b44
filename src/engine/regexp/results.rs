//! What `match`, `split` and `replace` give, for an automaton with no empty match.

use regex_automata::meta::Regex;
use regex_automata::util::captures::Captures;
use rquickjs::{Array, Ctx, IntoJs, Result, Value};

use crate::engine::properties::define_element;

fn array_of<'js, T: IntoJs<'js>>(
    ctx: &Ctx<'js>,
    items: impl Iterator<Item = T>,
) -> Result<Value<'js>> {
    let array = Array::new(ctx.clone())?.into_object();
    for (index, item) in (0..).zip(items) {
        define_element(&array, index, &item.into_js(ctx)?)?;
    }
    Ok(array.into_value())
}

/// `match` with the `g` flag.
pub(super) fn all_matches<'js>(ctx: &Ctx<'js>, regex: &Regex, text: &str) -> Result<Value<'js>> {
    let mut matches = regex
        .find_iter(text)
        .map(|found| &text[found.range()])
        .peekable();
    if matches.peek().is_none() {
        return Ok(Value::new_null(ctx.clone()));
    }
    array_of(ctx, matches)
}

/// `split`, for a pattern with no groups.
pub(super) fn split<'js>(ctx: &Ctx<'js>, regex: &Regex, text: &str) -> Result<Value<'js>> {
    array_of(ctx, regex.split(text).map(|part| &text[part]))
}

/// A piece of a replacement.
enum Piece<'a> {
    Text(&'a str),
    Group(usize),
}

/// `None` if `template` has any `$` but those of `$$`, `$&` and a group from `$1` to `$9`.
fn pieces_of(template: &str, groups: usize) -> Option<Vec<Piece<'_>>> {
    let (mut pieces, mut rest) = (Vec::new(), template);
    while let Some((before, after)) = rest.split_once('$') {
        let piece = match after.as_bytes() {
            [b'$', ..] => Piece::Text("$"),
            [b'&', ..] => Piece::Group(0),
            [b'1'..=b'9', b'0'..=b'9', ..] => return None,
            [digit @ b'1'..=b'9', ..] if usize::from(digit - b'0') <= groups => {
                Piece::Group(usize::from(digit - b'0'))
            }
            _ => return None,
        };
        pieces.extend([Piece::Text(before), piece]);
        rest = &after[1..];
    }
    pieces.push(Piece::Text(rest));
    Some(pieces)
}

/// `text` with its first `count` matches replaced. `None` if the template is unusual, or the result
/// would be over `max_bytes`.
pub(super) fn replace(
    regex: &Regex,
    text: &str,
    template: &str,
    count: usize,
    max_bytes: usize,
) -> Option<String> {
    let pieces = pieces_of(template, regex.captures_len() - 1)?;
    // Finding the groups takes a second search.
    let mut found = if pieces
        .iter()
        .any(|piece| matches!(piece, Piece::Group(1..)))
    {
        regex.create_captures()
    } else {
        Captures::matches(regex.group_info().clone())
    };
    let (mut replaced, mut copied) = (String::with_capacity(text.len()), 0);
    for _ in 0..count {
        regex.captures(regex_automata::Input::new(text).range(copied..), &mut found);
        let Some(whole) = found.get_match() else {
            break;
        };
        replaced += &text[copied..whole.start()];
        copied = whole.end();
        for piece in &pieces {
            replaced += match *piece {
                Piece::Text(part) => part,
                Piece::Group(group) => found.get_group(group).map_or("", |span| &text[span]),
            };
            if replaced.len() > max_bytes {
                return None;
            }
        }
    }
    Some(replaced + &text[copied..])
}
