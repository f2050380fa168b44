//! Respells a client's variables as ours, so that each string comes out as it did in the client.

use std::collections::BTreeSet;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;

/// How a client writes a variable.
#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    /// It has none.
    Literal,
    /// `${NAME}` and `${NAME:-default}`.
    Braces,
    /// Those, and `$NAME`.
    Shell,
    /// `${env:NAME}`, and the editor's own, such as `${workspaceFolder}`.
    Editor,
    /// `{env:NAME}` and `{file:PATH}`.
    Opencode,
}

/// A variable in any client's syntax, or a dollar that is none.
pub static REFERENCE: LazyLock<Regex> = LazyLock::new(|| {
    let pattern =
        r"\$\{(?<braced>[^}]*)\}|\$(?<bare>[A-Za-z_]\w*)|\{(?<kind>env|file):(?<source>[^}]*)\}|\$";
    Regex::new(pattern).expect("the pattern is a constant")
});

/// The editors' variables that depend on the open folder, and the others that we can fill in.
pub const OF_WORKSPACE: [&str; 2] = ["workspaceFolder", "workspaceFolderBasename"];
const OF_MACHINE: [&str; 3] = ["userHome", "pathSeparator", "/"];

/// Replaces each reference in each string of `value`.
pub fn replace(value: &mut Value, by: &mut impl FnMut(&Captures) -> String) {
    match value {
        Value::String(text) => {
            *text = REFERENCE
                .replace_all(text, |found: &Captures| by(found))
                .into_owned();
        }
        Value::Array(items) => items.iter_mut().for_each(|item| replace(item, by)),
        Value::Object(members) => members.values_mut().for_each(|member| replace(member, by)),
        _ => {}
    }
}

impl Syntax {
    /// Adds the variables that `value` needs to `names`. Fails on one that only the client can fill in.
    pub fn respell(self, value: &mut Value, names: &mut BTreeSet<String>) -> Result<(), String> {
        let mut problem = None;
        replace(value, &mut |found| {
            self.spell(found, names).unwrap_or_else(|kind| {
                problem.get_or_insert(format!("it uses {kind}, which only the client can fill in"));
                String::new()
            })
        });
        problem.map_or(Ok(()), Err)
    }

    fn spell(self, found: &Captures, names: &mut BTreeSet<String>) -> Result<String, String> {
        let part = |name| found.name(name).map(|part| part.as_str());
        let mut needs = |name: &str| names.insert(name.to_owned());
        match (self, part("braced"), part("bare"), part("kind")) {
            (Self::Braces | Self::Shell, Some(inside), ..) => {
                needs(inside.split_once(":-").map_or(inside, |(name, _)| name));
            }
            (Self::Shell, _, Some(name), _) => drop(needs(name)),
            (Self::Editor, Some(name), ..) if OF_MACHINE.contains(&name) => {}
            (Self::Editor, Some(name), ..) if OF_WORKSPACE.contains(&name) => drop(needs(name)),
            (Self::Editor, Some(inside), ..) => match inside.split_once(':') {
                Some(("env", name)) => {
                    needs(name);
                    return Ok(empty_if_unset(name));
                }
                Some((kind, _)) => return Err(format!("${{{kind}:…}}")),
                None => return Err("a ${…} with no env:".into()),
            },
            (Self::Opencode, .., Some("env")) => return Ok(empty_if_unset(&found["source"])),
            (Self::Opencode, .., Some(_)) => return Err("{file:…}".into()),
            // To opencode, this is a dollar and then a variable.
            (Self::Opencode, Some(inside), ..) if inside.starts_with("env:") => {
                return Ok(literal("$") + &empty_if_unset(&inside["env:".len()..]));
            }
            _ => return Ok(literal(&found[0])),
        }
        Ok(found[0].into())
    }
}

fn empty_if_unset(name: &str) -> String {
    format!("${{{name}:-}}")
}

fn literal(text: &str) -> String {
    text.replace('$', "${$}").replace("{env:", "${{}env:")
}
