//! A server's `tool_approval`: rules for its tools, in the order in which a client had them.

use serde::Deserialize;
use wildmatch::WildMatch;

use super::{Object, Policy};

/// Unlike a `tools` entry, a rule here may match nothing, since clients' lists are often stale.
#[derive(Clone, Default, Deserialize)]
#[serde(try_from = "Object")]
pub(in crate::mcp) struct ToolApproval(Vec<(WildMatch, Policy)>);

impl TryFrom<Object> for ToolApproval {
    type Error = String;

    fn try_from(rules: Object) -> Result<Self, String> {
        let rule = |(pattern, policy): (String, _)| {
            Ok((WildMatch::new(&pattern), super::read(policy, &pattern)?))
        };
        let rules: Result<_, String> = rules.into_iter().map(rule).collect();
        rules.map(Self)
    }
}

impl ToolApproval {
    /// The last rule that matches wins.
    pub fn of(&self, tool: &str) -> Option<Policy> {
        let plain = as_clients_spell(tool);
        let mut rules = self.0.iter();
        let found = rules.rfind(|(pattern, _)| pattern.matches(tool) || pattern.matches(&plain));
        found.map(|(_, policy)| *policy)
    }

    pub fn loosest(&self) -> Option<Policy> {
        self.0.iter().map(|(_, policy)| *policy).min()
    }
}

/// Clients write `_` for a character such as `.` in a tool's name.
pub(in crate::mcp) fn as_clients_spell(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}
