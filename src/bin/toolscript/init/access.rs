//! What a client lets a server's tools do, in the terms of our configuration.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::Object;

/// From the loosest to the strictest.
#[derive(Clone, Copy, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Permission {
    Allow,
    Ask,
    Deny,
}

/// How a client treats a server.
#[derive(Clone, PartialEq)]
pub enum Verdict {
    Runs(Access),
    /// The client does not use it, for this reason.
    Off(String),
    /// It is under a rule that would not hold behind toolscript, for this reason.
    Guarded(String),
}

impl Verdict {
    pub fn turned_off() -> Self {
        Self::Off("it is turned off".into())
    }

    pub fn unapproved() -> Self {
        Self::Off("it is not approved yet. Approve it in the client, and run init again".into())
    }
}

#[derive(Clone, PartialEq)]
pub struct Access {
    /// For the tools that no rule matches.
    pub default: Permission,
    /// Read-only tools are not asked about.
    pub trusted: bool,
    /// Patterns of the server's own tool names. The last match wins.
    pub rules: Vec<(String, Permission)>,
}

impl Access {
    pub fn new(default: Permission) -> Self {
        Self {
            default,
            trusted: false,
            rules: Vec::new(),
        }
    }

    /// Adds a rule that beats all earlier ones.
    pub fn add(&mut self, pattern: &str, policy: Permission) {
        if pattern == "*" {
            *self = Self::new(policy);
            return;
        }
        // A rule that the new one covers can never win.
        let covering = WildMatch::new(pattern);
        let is_covered = |earlier: &str| !pattern.contains('?') && covering.matches(earlier);
        self.rules
            .retain(|(earlier, _)| earlier != pattern && !is_covered(earlier));
        if !self.rules.is_empty() || self.trusted || policy != self.default {
            self.rules.push((pattern.into(), policy));
        }
    }

    /// Adds a rule whose pattern is for whole names, in which `prefix` stands for the server.
    pub fn add_prefixed(&mut self, pattern: &str, prefix: &str, policy: Permission) {
        for rest in after_prefix(pattern, prefix) {
            self.add(rest, policy);
        }
    }

    pub fn policy(&self, tool: &str) -> Permission {
        let mut rules = self.rules.iter();
        let found = rules.rfind(|(pattern, _)| WildMatch::new(pattern).matches(tool));
        found.map_or(self.default, |(_, policy)| *policy)
    }

    pub fn has(&self, policy: Permission) -> bool {
        self.default == policy || self.rules.iter().any(|rule| rule.1 == policy)
    }

    /// The keys of a server's entry that turn `base` into this.
    pub fn keys_over(&self, base: &Self) -> Object {
        let mut keys = Object::new();
        if self.default != base.default {
            keys.insert("approval".into(), json!(self.default));
        }
        if self.trusted != base.trusted {
            keys.insert("trusted".into(), self.trusted.into());
        }
        if self.rules != base.rules {
            let rules = self.rules_after(base).into_iter();
            let rules = rules.map(|(pattern, policy)| (pattern, json!(policy)));
            keys.insert("tool_approval".into(), rules.collect());
        }
        keys
    }

    /// The rules that give ours when they follow those of `base`.
    fn rules_after(&self, base: &Self) -> Vec<(String, Permission)> {
        if let Some(more) = self.rules.strip_prefix(base.rules.as_slice()) {
            return more.to_vec();
        }
        let patterns = base.rules.iter().map(|(pattern, _)| pattern);
        let dropped = patterns.filter(|&old| self.rules.iter().all(|(new, _)| new != old));
        let undone = dropped.map(|pattern| (pattern.clone(), self.default));
        undone.chain(self.rules.clone()).collect()
    }

    /// What the gateway makes of this and the keys of a server's entry.
    pub fn changed_by(mut self, keys: &Value) -> Self {
        let policy = |value| Permission::deserialize(value).ok();
        self.default = policy(&keys["approval"]).unwrap_or(self.default);
        self.trusted = keys["trusted"].as_bool().unwrap_or(self.trusted);
        for (pattern, value) in keys["tool_approval"].as_object().into_iter().flatten() {
            if let Some(policy) = policy(value) {
                self.add(pattern, policy);
            }
        }
        self
    }

    /// For where nobody would be asked.
    pub fn denying_what_is_asked(mut self) -> Self {
        let policies = self.rules.iter_mut().map(|(_, policy)| policy);
        for policy in policies.chain([&mut self.default]) {
            if *policy == Permission::Ask {
                *policy = Permission::Deny;
            }
        }
        self
    }

    /// The patterns of our rules that `other` is less strict about, and `*` for the default.
    pub fn stricter_than<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a str> {
        let patterns = self.rules.iter().map(|(pattern, _)| pattern.as_str());
        let stricter = patterns.filter(|pattern| self.policy(pattern) > other.policy(pattern));
        stricter.chain((self.default > other.default).then_some("*"))
    }

    /// Denies again what `stored` denies and `in_client` does not, since no rule of the client's can lift that.
    pub fn keeping_denials(mut self, stored: &Self, in_client: &Self) -> Self {
        for (pattern, _) in &stored.rules {
            let is_denied_by = |access: &Self| access.policy(pattern) == Permission::Deny;
            if is_denied_by(stored) && !is_denied_by(in_client) && !is_denied_by(&self) {
                self.add(pattern, Permission::Deny);
            }
        }
        self
    }
}

/// The patterns that the rest of a name may match, for a name that starts with `prefix` to match
/// `pattern`. After `git_`, `*_push` leaves `*_push` and `push`.
pub fn after_prefix<'a>(pattern: &'a str, prefix: &str) -> Vec<&'a str> {
    let mut rests = Vec::new();
    for (at, character) in pattern.char_indices() {
        // A star may match on both sides of the cut, and so belongs to both halves.
        let end = if character == '*' { at + 1 } else { at };
        let is_after_star = pattern[..at].ends_with('*');
        if !is_after_star && WildMatch::new(&pattern[..end]).matches(prefix) {
            rests.push(&pattern[at..]);
        }
    }
    rests
}

/// A name as clients write it inside a tool's name. Wildcards are kept.
pub fn plain(name: &str) -> String {
    name.replace(
        |c: char| !c.is_ascii_alphanumeric() && !"-*?".contains(c),
        "_",
    )
}
