//! opencode: servers and permissions in `opencode.json`. The last rule that matches wins.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::rules::each;
use super::*;
use crate::init::access::{Access, after_prefix, plain};

pub struct Opencode;

fn user_files(files: &Files) -> Vec<PathBuf> {
    let folder = path_from("XDG_CONFIG_HOME").unwrap_or(files.home.join(".config"));
    let names = ["config.json", "opencode.json", "opencode.jsonc"];
    let mut paths = names
        .map(|name| folder.join("opencode").join(name))
        .to_vec();
    paths.extend(path_from("OPENCODE_CONFIG"));
    paths
}

fn project_files(project: Option<&Path>) -> Vec<PathBuf> {
    let mut paths = down_to(project, &["opencode.json", "opencode.jsonc"]);
    paths.extend(down_to(
        project,
        &[".opencode/opencode.json", ".opencode/opencode.jsonc"],
    ));
    paths
}

/// The user's files that beat a project's.
fn overriding_files(files: &Files) -> Vec<PathBuf> {
    let folders = [files.home.join(".opencode")]
        .into_iter()
        .chain(path_from("OPENCODE_CONFIG_DIR"));
    folders
        .flat_map(|folder| ["opencode.json", "opencode.jsonc"].map(|name| folder.join(name)))
        .collect()
}

/// A section of rules, which may also be one word for all tools.
fn rules_in(section: &Value) -> Object {
    match section {
        Value::Object(rules) => rules.clone(),
        Value::String(_) => Object::from_iter([("*".into(), section.clone())]),
        _ => Object::new(),
    }
}

fn policy_of(rule: &Value) -> Option<Permission> {
    match rule {
        Value::Bool(true) => Some(Permission::Allow),
        Value::Bool(false) => Some(Permission::Deny),
        Value::String(word) if word == "allow" => Some(Permission::Allow),
        Value::String(word) if word == "ask" => Some(Permission::Ask),
        Value::String(_) => Some(Permission::Deny),
        // An MCP call has no argument for a narrower pattern to match.
        _ => policy_of(rule.get("*")?),
    }
}

impl Client for Opencode {
    fn title(&self) -> &'static str {
        "opencode"
    }

    fn caveat(&self) -> &'static str {
        "Rules in opencode's Markdown agents, plugins and environment do not reach the servers behind toolscript. \
         Nor do those of another project, until you run init there."
    }

    fn syntax(&self) -> Syntax {
        Syntax::Opencode
    }

    fn shows_questions(&self) -> bool {
        false
    }

    fn sources(&self, files: &Files, project: &Path) -> Vec<Source> {
        let of_user = [user_files(files), overriding_files(files)].concat();
        let of_user = of_user.into_iter().map(|file| Source::user(file, &["mcp"]));
        let own = project_files(Some(project)).into_iter();
        of_user
            .chain(own.map(|file| Source::project(project, file, &["mcp"])))
            .collect()
    }

    fn verdict(
        &self,
        files: &Files,
        server: &ClientServer,
        project: Option<&Path>,
    ) -> Result<Verdict> {
        let managed = system_folder("opencode", "opencode", r"C:\ProgramData\opencode");
        let managed = vec![
            managed.join("opencode.json"),
            managed.join("opencode.jsonc"),
        ];
        let paths = [
            user_files(files),
            project_files(project),
            overriding_files(files),
            managed,
        ];
        let layers = files.read_all(&paths.concat())?;
        let prefix = format!("{}_", plain(server.name));

        let agents = each(&layers, "/agent").chain(each(&layers, "/mode"));
        for (agent, settings) in agents.filter_map(Value::as_object).flatten() {
            let mut rules = rules_in(&settings["tools"])
                .into_iter()
                .chain(rules_in(&settings["permission"]));
            // A rule for all tools holds for `exec` too.
            if rules
                .any(|(pattern, _)| pattern != "*" && !after_prefix(&pattern, &prefix).is_empty())
            {
                return Ok(Verdict::Guarded(format!(
                    "the agent {agent:?} has rules of its own for it"
                )));
            }
        }
        // A stronger file changes a rule's word, but not its place in the order.
        let sections = each(&layers, "/tools").chain(each(&layers, "/permission"));
        let rules: Object = sections.flat_map(rules_in).collect();
        let mut access = Access::new(Permission::Allow);
        for (pattern, rule) in &rules {
            if let Some(policy) = policy_of(rule) {
                access.add_prefixed(pattern, &prefix, policy);
            }
        }
        Ok(Verdict::Runs(access))
    }

    fn adapt(&self, entry: &mut MovedEntry) -> Result<(), String> {
        entry.rename("timeout", "startup_ms");
        Ok(())
    }

    fn entry(&self, command: &str, args: &[&str], _: Permission) -> Value {
        json!({ "type": "local", "command": ([&[command], args].concat()), "enabled": true })
    }

    fn set_policy(
        &self,
        files: &mut Files,
        source: &Source,
        name: &str,
        policy: Permission,
    ) -> Result<()> {
        // One word for all tools leaves no room for a rule.
        if files.read(&source.file)?["permission"].is_string() {
            return Ok(());
        }
        // Searching and waiting start no call.
        files.add(
            &source.file,
            &["permission", &format!("{name}_*")],
            "allow".into(),
        )?;
        if policy == Permission::Allow {
            return Ok(());
        }
        files.add(
            &source.file,
            &["permission", &format!("{name}_exec")],
            json!(policy),
        )
    }
}
