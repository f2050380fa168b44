//! Where each client's file keeps its servers, and the restrictions that stand outside their entries.

use std::path::Path;

use serde_json::Value;

use super::{Object, read};
use crate::pattern::matches;

/// The members that hold entries by name: most clients', VS Code's two, Codex's and Zed's.
pub(super) const SECTIONS: [&str; 5] = [
    "mcpServers",
    "servers",
    "mcp.servers",
    "mcp_servers",
    "context_servers",
];

pub(super) struct ListedServer {
    /// Where it is in the file.
    pub path: String,
    pub name: String,
    pub value: Value,
    /// Something outside the entry turns the server off.
    pub is_off: bool,
}

#[derive(Default)]
pub(super) struct Layout {
    pub entries: Vec<ListedServer>,
    /// Patterns of the tools that the file's own client may not call.
    pub forbidden: Vec<String>,
}

impl Layout {
    /// Leaves only our own rules in the `tools` section.
    pub fn take_from(root: &mut Object) -> Result<Self, String> {
        let mut layout = Self::default();
        for key in SECTIONS {
            layout.add(key, root.remove(key).unwrap_or_default())?;
        }
        let mut mcp = read::<Option<Object>>(root.remove("mcp").into(), "mcp")?.unwrap_or_default();
        let mut names =
            |key: &str| read::<Option<Vec<String>>>(mcp.remove(key).into(), &format!("mcp.{key}"));
        let (allowed, excluded) = (names("allowed")?, names("excluded")?);
        layout.add("mcp.servers", mcp.remove("servers").unwrap_or_default())?;
        // What is left is opencode's entries, or settings.
        mcp.retain(|_, entry| is_entry(entry));
        let is_opencode = !mcp.is_empty();
        layout.add("mcp", mcp.into())?;
        if is_opencode {
            // Its own setting, which is not a misspelling of ours.
            root.remove("server");
        }

        let project = this_project(root).unwrap_or_default();
        layout.add_project(project["mcpServers"].clone())?;
        if layout.entries.is_empty() && root.values().any(is_entry) {
            // A plugin's file has no wrapper.
            let names: Vec<String> = root
                .iter()
                .filter(|(_, value)| is_entry(value))
                .map(|(name, _)| name.clone())
                .collect();
            for name in names {
                let value = root.remove(&name).unwrap_or_default();
                layout.entries.push(ListedServer {
                    path: name.clone(),
                    name,
                    value,
                    is_off: false,
                });
            }
        }

        let older = root
            .get("allowMCPServers")
            .map(|names| strings(Some(names)).collect());
        let (allowed, mut excluded) = (allowed.or(older), excluded.unwrap_or_default());
        for key in [
            "disabledMcpServers",
            "disabledMcpjsonServers",
            "excludeMCPServers",
        ] {
            excluded.extend(strings(root.get(key)).chain(strings(project.get(key))));
        }
        for entry in &mut layout.entries {
            let is_in = |patterns: &Vec<String>| {
                patterns.iter().any(|pattern| matches(pattern, &entry.name))
            };
            entry.is_off =
                is_in(&excluded) || allowed.as_ref().is_some_and(|allowed| !is_in(allowed));
        }
        layout.take_restrictions(root, is_opencode);
        Ok(layout)
    }

    fn add(&mut self, path: &str, section: Value) -> Result<(), String> {
        let section = read::<Option<Object>>(section, path)?.unwrap_or_default();
        self.entries
            .extend(section.into_iter().map(|(name, value)| ListedServer {
                path: format!("{path}.{name}"),
                name,
                value,
                is_off: false,
            }));
        Ok(())
    }

    /// A project's entry replaces the one of its name. One with no command or URL only changes it.
    fn add_project(&mut self, section: Value) -> Result<(), String> {
        let path = "projects.….mcpServers";
        let mut whole = Object::new();
        for (name, value) in read::<Option<Object>>(section, path)?.unwrap_or_default() {
            match value.as_object() {
                Some(changes) if !is_entry(&value) => {
                    let named = self.entries.iter_mut().filter(|entry| entry.name == name);
                    for entry in named.filter_map(|entry| entry.value.as_object_mut()) {
                        change(entry, changes);
                    }
                }
                _ => {
                    self.entries.retain(|entry| entry.name != name);
                    whole.insert(name, value);
                }
            }
        }
        self.add(path, whole.into())
    }

    fn take_restrictions(&mut self, root: &mut Object, is_opencode: bool) {
        let inside = |outer: &str, key: &str| root.get(outer).and_then(|section| section.get(key));
        self.forbidden
            .extend(strings(inside("permissions", "deny")));
        self.forbidden.extend(strings(inside("tools", "exclude")));
        self.forbidden.extend(strings(root.get("excludeTools")));
        if is_opencode {
            self.forbidden
                .extend(refused(root.get("tools")).chain(refused(root.get("permission"))));
        }
        if let Some(agent) = root.get("agent") {
            // Zed has rules for names such as `mcp:server:tool`, and profiles that list tools.
            self.forbidden
                .extend(refused(agent.pointer("/tool_permissions/tools")));
            let profile = &agent["profiles"][agent["default_profile"].as_str().unwrap_or("write")];
            for (server, entry) in profile["context_servers"].as_object().into_iter().flatten() {
                self.forbidden
                    .extend(refused(entry.get("tools")).map(|tool| format!("mcp:{server}:{tool}")));
            }
        }
        if let Some(Value::Object(tools)) = root.get_mut("tools") {
            tools.retain(|key, value| !is_other_clients_setting(key, value, is_opencode));
        }
    }
}

/// Gemini CLI, Qwen Code, Codex and opencode have a `tools` section of their own.
fn is_other_clients_setting(key: &str, value: &Value, is_opencode: bool) -> bool {
    match value {
        Value::Object(settings) => {
            ["shell", "web_search", "sandbox"].contains(&key)
                && !settings
                    .keys()
                    .any(|setting| super::TOOL_KEYS.contains(&setting.as_str()))
        }
        _ => is_opencode || !(key.contains("__") || key.contains('*')),
    }
}

/// The patterns whose rules say no. `rules` may also be one rule for every tool.
fn refused(rules: Option<&Value>) -> impl Iterator<Item = String> {
    let says_no = |rule: &Value| {
        *rule == false
            || [rule, &rule["*"], &rule["default"]]
                .into_iter()
                .any(|word| word == "deny")
    };
    let named = rules.and_then(Value::as_object).into_iter().flatten();
    let patterns = named
        .filter(move |(_, rule)| says_no(rule))
        .map(|(pattern, _)| pattern.clone());
    patterns.chain(
        rules
            .filter(|rules| *rules == "deny")
            .map(|_| "*".to_owned()),
    )
}

fn is_entry(value: &Value) -> bool {
    ["command", "url", "httpUrl", "serverUrl"]
        .iter()
        .any(|key| value.get(key).is_some())
}

fn strings(list: Option<&Value>) -> impl Iterator<Item = String> {
    let items = list.and_then(Value::as_array).into_iter().flatten();
    items.filter_map(|item| Some(item.as_str()?.to_owned()))
}

/// Claude Code's settings for the working directory, or else for its repository.
fn this_project(root: &Object) -> Option<Value> {
    let (projects, folder) = (root.get("projects")?, std::env::current_dir().ok()?);
    let settings = |folder: &Path| projects.get(folder.to_str()?).cloned();
    settings(&folder).or_else(|| {
        settings(
            folder
                .ancestors()
                .find(|above| above.join(".git").exists())?,
        )
    })
}

/// Replaces an entry's keys, except that `tool_approval` rules follow those that it has.
fn change(entry: &mut Object, changes: &Object) {
    for (key, value) in changes {
        match (entry.get_mut(key), value) {
            (Some(Value::Object(rules)), Value::Object(later)) if key == "tool_approval" => {
                rules.retain(|pattern, _| !later.contains_key(pattern));
                rules.extend(later.clone());
            }
            _ => drop(entry.insert(key.clone(), value.clone())),
        }
    }
}
