//! The first line of a result, which belongs to the host.

use std::collections::HashMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const KEY: &str = "toolResults";
/// Where there is such a member, it comes first.
const ENDING_KEY: &str = "ending";

/// The output of a retained tool, as it reached the model.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Retained {
    /// The tool's exact name.
    pub name: String,
    /// The arguments that it ran with.
    pub args: Value,
    /// Its text.
    pub output: String,
}

impl Retained {
    /// The entries in the text of a stored result, so that a resumed conversation can tell which
    /// skills are loaded. A script cannot make this return anything.
    pub fn read(result: &str) -> Vec<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Line {
            tool_results: Vec<Retained>,
        }
        let line = result
            .trim_start_matches('\u{feff}')
            .trim_start()
            .lines()
            .next()
            .unwrap_or_default();
        let is_ours = [KEY, ENDING_KEY]
            .iter()
            .any(|key| line.starts_with(&format!("{{\"{key}\":")));
        let line = is_ours
            .then(|| serde_json::from_str::<Line>(line).ok())
            .flatten();
        line.map_or(Vec::new(), |line| line.tool_results)
    }

    /// The entry as JSON that no reader takes for more than one line.
    pub(crate) fn encode(name: &str, args: Value, output: String) -> String {
        one_line(&Self {
            name: name.into(),
            args,
            output,
        })
    }
}

fn one_line(value: &impl Serialize) -> String {
    let json = serde_json::to_string(value).unwrap_or_default();
    json.replace('\u{85}', "\\u0085")
        .replace('\u{2028}', "\\u2028")
        .replace('\u{2029}', "\\u2029")
}

/// The member that says how the run ended, with its comma.
pub(super) fn ending_member(ending: &str) -> String {
    format!("\"{ENDING_KEY}\":{},", one_line(&ending))
}

/// `ending` is empty, or from [`ending_member`].
pub(super) fn line(ending: &str, entries: &[&str]) -> String {
    format!("{{{ending}\"{KEY}\":[{}]}}", entries.join(","))
}

/// Whether a reader, however lenient, could take the start of `text` for the host's line.
pub(super) fn resembles_line(text: &str) -> bool {
    let start = text.trim_start_matches(|c: char| !c.is_ascii_graphic() && !c.is_alphanumeric());
    let Some(inside) = start.strip_prefix('{') else {
        return false;
    };
    let line = start.split('\n').next().unwrap_or_default();
    let has_key_in_escapes = || {
        serde_json::from_str::<HashMap<String, IgnoredAny>>(line)
            .map_or(true, |members| members.contains_key(KEY))
    };
    line.contains(KEY)
        || inside.trim_start().trim_start_matches('"').starts_with(KEY)
        || (line.contains("\\u00") && has_key_in_escapes())
}
