//! Gemini CLI: servers in `settings.json`, and rules there and in policy files, ranked by priority.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::{Value, json};

use super::rules::{self, last, merged, strings};
use super::*;
use crate::init::access::Access;

pub struct Gemini;

/// A rule's priority is its tier's, plus up to 999 of its own.
const USER_TIER: u64 = 4000;
const ADMIN_TIER: u64 = 5000;
/// Where the settings rank within the user's tier.
const ALLOWED_SERVER: u64 = USER_TIER + 100;
const TRUSTED_SERVER: u64 = USER_TIER + 200;
const NOT_CORE_TOOL: u64 = USER_TIER + 240;
const CORE_TOOL: u64 = USER_TIER + 250;
const ALLOWED_TOOL: u64 = USER_TIER + 300;
const CONFIRMED_TOOL: u64 = USER_TIER + 350;
/// An excluded tool is not even registered, so no policy brings it back.
const EXCLUDED_TOOL: u64 = u64::MAX;

struct Rule {
    priority: u64,
    /// One of the server's tools, or `*`.
    tool: String,
    policy: Permission,
}

fn folder(files: &Files) -> PathBuf {
    path_from("GEMINI_CLI_HOME")
        .unwrap_or(files.home.clone())
        .join(".gemini")
}

fn system() -> PathBuf {
    system_folder("gemini-cli", "GeminiCli", r"C:\ProgramData\gemini-cli")
}

fn system_file() -> PathBuf {
    path_from("GEMINI_CLI_SYSTEM_SETTINGS_PATH").unwrap_or(system().join("settings.json"))
}

/// The user's settings, and the project's.
fn own_files(files: &Files, project: Option<&Path>) -> Vec<PathBuf> {
    let mut paths = vec![folder(files).join("settings.json")];
    paths.extend(project.map(|project| project.join(".gemini/settings.json")));
    paths
}

/// Which of the server's tools a name such as `mcp_server_tool` stands for.
fn tool_of<'a>(name: &'a str, server: &str) -> Option<&'a str> {
    if ["*", "mcp_*"].contains(&name) {
        return Some("*");
    }
    let prefixes = [
        format!("mcp_{server}_"),
        format!("{server}__"),
        "mcp_*_".into(),
    ];
    let tool = prefixes
        .iter()
        .find_map(|prefix| name.strip_prefix(prefix.as_str()))?;
    (tool == "*" || !tool.contains('*')).then_some(tool)
}

fn rules_of_settings(layers: &[Rc<Value>], server: &ClientServer) -> Vec<Rule> {
    let mut rules = Vec::new();
    let mut add = |priority, name: &str, policy| {
        let name = name.split('(').next().unwrap_or(name);
        // An exclusion also takes a tool's own name.
        let bare =
            Some(name).filter(|name| policy == Permission::Deny && !name.starts_with("mcp_"));
        if let Some(tool) = tool_of(name, server.name).or(bare) {
            rules.push(Rule {
                priority,
                tool: tool.into(),
                policy,
            });
        }
    };
    if merged(layers, "/mcp/allowed").any(|name| name == server.name) {
        add(ALLOWED_SERVER, "*", Permission::Allow);
    }
    if server.entry["trust"] == true {
        add(TRUSTED_SERVER, "*", Permission::Allow);
    }
    if let core @ Value::Array(_) = last(layers, "/tools/core") {
        add(NOT_CORE_TOOL, "*", Permission::Deny);
        strings(core).for_each(|name| add(CORE_TOOL, name, Permission::Allow));
    }
    for name in strings(last(layers, "/tools/allowed")) {
        add(ALLOWED_TOOL, name, Permission::Allow);
    }
    for name in merged(layers, "/tools/confirmationRequired") {
        add(CONFIRMED_TOOL, name, Permission::Ask);
    }
    for name in merged(layers, "/tools/exclude").chain(merged(layers, "/excludeTools")) {
        if !name.contains('(') {
            add(EXCLUDED_TOOL, name, Permission::Deny);
        }
    }
    rules
}

/// Each policy file, with its tier.
fn policy_files(files: &Files, layers: &[Rc<Value>]) -> Vec<(u64, PathBuf)> {
    let expand = |path: &str| {
        path.strip_prefix("~/")
            .map_or(path.into(), |rest| files.home.join(rest))
    };
    let mut places = vec![
        (USER_TIER, folder(files).join("policies")),
        (ADMIN_TIER, system().join("policies")),
    ];
    places.extend(merged(layers, "/policyPaths").map(|path| (USER_TIER, expand(path))));
    places.extend(merged(layers, "/adminPolicyPaths").map(|path| (ADMIN_TIER, expand(path))));
    let mut found = Vec::new();
    for (tier, place) in places {
        let paths = if place.is_file() {
            vec![place]
        } else {
            files_in(&place, "toml")
        };
        found.extend(paths.into_iter().map(|path| (tier, path)));
    }
    found
}

/// The server's tools that a policy file's rule is for.
fn tools_of<'a>(rule: &'a Value, server: &str) -> Vec<&'a str> {
    let mut names: Vec<&str> = strings(&rule["toolName"])
        .chain(rule["toolName"].as_str())
        .collect();
    if names.is_empty() {
        names.push("*");
    }
    match rule["mcpName"].as_str() {
        Some(owner) if owner == server || owner == "*" => names
            .into_iter()
            .map(|name| tool_of(name, server).unwrap_or(name))
            .collect(),
        Some(_) => Vec::new(),
        None => names
            .into_iter()
            .filter_map(|name| tool_of(name, server))
            .collect(),
    }
}

impl Client for Gemini {
    fn title(&self) -> &'static str {
        "Gemini CLI"
    }

    fn caveat(&self) -> &'static str {
        "Rules on Gemini CLI's command line, in subagents and in extensions do not reach the servers behind toolscript. \
         Nor do those of a project that is not on its list of trusted folders, until you run init there."
    }

    fn syntax(&self) -> Syntax {
        Syntax::Shell
    }

    fn shows_questions(&self) -> bool {
        false
    }

    fn sources(&self, files: &Files, project: &Path) -> Vec<Source> {
        vec![
            Source::user(folder(files).join("settings.json"), &["mcpServers"]),
            Source::project(
                project,
                project.join(".gemini/settings.json"),
                &["mcpServers"],
            ),
            Source::user(system_file(), &["mcpServers"]).with_scope(Scope::Foreign),
        ]
    }

    fn projects(&self, files: &Files) -> Result<Vec<PathBuf>> {
        Ok(keys_as_paths(
            &*files.read(&folder(files).join("trustedFolders.json"))?,
        ))
    }

    fn verdict(
        &self,
        files: &Files,
        server: &ClientServer,
        project: Option<&Path>,
    ) -> Result<Verdict> {
        let layers = rules::within_system(files, own_files(files, project), system_file())?;
        let switches = files.read(&folder(files).join("mcp-server-enablement.json"))?;
        if switches[server.name.to_lowercase()]["enabled"] == false
            || rules::is_shut_out(&layers, |name| name.eq_ignore_ascii_case(server.name))
        {
            return Ok(Verdict::turned_off());
        }
        if let Some(verdict) = rules::hooked(&layers, server.name, &format!("mcp_{}_", server.name))
        {
            return Ok(verdict);
        }
        let mut found = rules_of_settings(&layers, server);
        for (tier, path) in policy_files(files, &layers) {
            for rule in files.read(&path)?["rule"].as_array().into_iter().flatten() {
                let policy = match rule["decision"].as_str() {
                    Some("allow") => Permission::Allow,
                    Some("deny") => Permission::Deny,
                    _ => Permission::Ask,
                };
                let modes = &rule["modes"];
                let is_for_other_modes =
                    modes.get(0).is_some() && !strings(modes).any(|mode| mode == "default");
                let tools = tools_of(rule, server.name);
                if tools.is_empty() || (is_for_other_modes && policy == Permission::Allow) {
                    continue;
                }
                let conditions = ["argsPattern", "toolAnnotations", "subagent", "interactive"];
                if is_for_other_modes || conditions.iter().any(|key| rule.get(key).is_some()) {
                    return Ok(rules::conditional());
                }
                let priority = tier + rule["priority"].as_u64().unwrap_or(0);
                found.extend(tools.into_iter().map(|tool| Rule {
                    priority,
                    tool: tool.into(),
                    policy,
                }));
            }
        }
        // Among equals, the strictest wins.
        found.sort_by_key(|rule| (rule.priority, rule.policy as u8));
        let mut access = Access::new(Permission::Ask);
        for rule in found {
            access.add(&rule.tool, rule.policy);
        }
        Ok(Verdict::Runs(access))
    }

    fn adapt(&self, entry: &mut MovedEntry) -> Result<(), String> {
        match entry.keys.get("authProviderType") {
            Some(kind) if kind != "dynamic_discovery" => {
                Err("it signs in with the client's Google credentials".into())
            }
            _ => Ok(()),
        }
    }

    fn entry(&self, command: &str, args: &[&str], policy: Permission) -> Value {
        json!({ "command": command, "args": args, "trust": policy == Permission::Allow })
    }

    /// Gemini CLI removes the variables that look secret, unless an entry names them.
    fn pass_variable(
        &self,
        files: &mut Files,
        source: &Source,
        name: &str,
        variable: &str,
    ) -> Result<()> {
        source.pass_privately(files, name, variable, format!("${{{variable}}}"))
    }

    fn admit(&self, files: &mut Files, source: &Source, name: &str) -> Result<()> {
        let paths = own_files(files, source.project.as_deref());
        rules::push_where_listed(files, &paths, &["mcp", "allowed"], name)
    }

    fn set_policy(
        &self,
        files: &mut Files,
        source: &Source,
        name: &str,
        policy: Permission,
    ) -> Result<()> {
        let (key, tools) = match policy {
            Permission::Allow => ("allowed", "*"),
            _ => ("confirmationRequired", "exec"),
        };
        // A new list in the project's file would replace the user's.
        let has_list = files.read(&source.file)?["tools"].get(key).is_some();
        let path = if has_list {
            source.file.clone()
        } else {
            folder(files).join("settings.json")
        };
        files.push(&path, &["tools", key], format!("mcp_{name}_{tools}").into())
    }
}
