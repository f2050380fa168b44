//! A call's arguments as far as the source shows them: JSON, with marks for what is computed.

use serde_json::{Map, Value};

/// A value that the source does not show.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Gap {
    Value,
    /// It may be `undefined`, and so be left out.
    MaybeAbsent,
}

impl Gap {
    /// An object with this key is a mark, or has more members than are shown.
    pub const KEY: &str = "\0";

    pub fn mark(self) -> Value {
        Map::from_iter([(Self::KEY.to_owned(), Value::Bool(self == Self::Value))]).into()
    }

    /// The start of an object that has more members than are shown.
    pub fn more_members() -> Map<String, Value> {
        Map::from_iter([(Self::KEY.to_owned(), Value::Null)])
    }

    pub fn of(sketch: &Value) -> Option<Self> {
        let is_value = sketch.get(Self::KEY)?.as_bool()?;
        Some(if is_value {
            Self::Value
        } else {
            Self::MaybeAbsent
        })
    }
}

pub(crate) fn has_more_members(sketch: &Value) -> bool {
    sketch.get(Gap::KEY).is_some()
}

/// Whether all of it is shown.
pub(crate) fn is_whole(sketch: &Value) -> bool {
    match sketch {
        Value::Array(items) => items.iter().all(is_whole),
        Value::Object(members) => !has_more_members(sketch) && members.values().all(is_whole),
        _ => true,
    }
}

/// The sketch as plain JSON, with `null` in each gap.
pub(crate) fn fill(sketch: &Value) -> Value {
    match sketch {
        Value::Array(items) => items.iter().map(fill).collect(),
        Value::Object(_) if Gap::of(sketch).is_some() => Value::Null,
        Value::Object(members) => {
            let shown = members.iter().filter(|(key, _)| *key != Gap::KEY);
            shown
                .map(|(key, member)| (key.clone(), fill(member)))
                .collect()
        }
        other => other.clone(),
    }
}
