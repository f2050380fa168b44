//! The arguments of `exec`, `wait` and `tool_search`, as models and clients really send them.

use serde_json::Value;

use super::{EXEC, TOOL_SEARCH, WAIT};
use crate::clip;

/// Other Code Modes' names for `source`.
const SOURCE_ALIASES: [&str; 2] = ["code", "script"];

pub(crate) fn mend(tool: &str, args: &mut Value) {
    let Some(args) = args.as_object_mut() else {
        return;
    };
    let optional: &[&str] = match tool {
        EXEC => &["inputs", "reuse"],
        WAIT => &["terminate"],
        TOOL_SEARCH => &["limit"],
        _ => return,
    };
    for &key in optional {
        // A client that knows only strings sends other values as JSON text.
        if let Some(Value::String(text)) = args.get(key)
            && (key != "reuse" || text == "null")
            && let Ok(value) = serde_json::from_str(text)
        {
            args[key] = value;
        }
        if args
            .get(key)
            .is_some_and(|value| value.is_null() || value == "")
        {
            args.shift_remove(key);
        }
    }
    if tool == EXEC
        && args.get("source").is_none_or(Value::is_null)
        && let Some(source) = SOURCE_ALIASES
            .iter()
            .find_map(|alias| args.shift_remove(*alias))
    {
        args.insert("source".into(), source);
    }
}

/// The first of a top-level call's arguments that is not `listed`. A null asks for nothing, and a
/// key such as `_meta` is the client's own, so neither counts.
pub(crate) fn unlisted<'a>(args: &'a Value, listed: &[&str]) -> Option<&'a str> {
    for (key, value) in args.as_object()? {
        if !listed.contains(&key.as_str()) && !value.is_null() && !key.starts_with('_') {
            return Some(key);
        }
    }
    None
}

/// Why a call with an [`unlisted`] argument is refused.
pub(crate) fn no_such_argument(key: &str) -> String {
    format!("there is no argument {:?}", clip::end(key, 100))
}
