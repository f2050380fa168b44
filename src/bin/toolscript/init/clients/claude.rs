//! Claude Code: servers in `.claude.json` and `.mcp.json`, and rules in its settings files.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::rules::{self, each, last, merged, strings};
use super::*;
use crate::init::access::{Access, plain};

pub struct Claude;

fn folder(files: &Files) -> PathBuf {
    path_from("CLAUDE_CONFIG_DIR").unwrap_or(files.home.join(".claude"))
}

fn state_file(files: &Files) -> PathBuf {
    let folder = path_from("CLAUDE_CONFIG_DIR").unwrap_or(files.home.clone());
    folder.join(".claude.json")
}

fn managed_folder() -> PathBuf {
    system_folder("claude-code", "ClaudeCode", r"C:\Program Files\ClaudeCode")
}

/// A folder's name in `projects`.
fn project_key(folder: &Path) -> String {
    let key = folder.display().to_string();
    key.replace(std::path::MAIN_SEPARATOR, "/")
}

/// The person's own settings for the source's scope, which are not meant for git.
fn personal_settings(files: &Files, source: &Source) -> PathBuf {
    match &source.project {
        Some(project) => repository(project).join(".claude/settings.local.json"),
        None => folder(files).join("settings.json"),
    }
}

struct ClaudeSettings {
    all: Vec<Rc<Value>>,
    /// Those that may loosen anything: a project's files count only once its folder is trusted.
    trusted: Vec<Rc<Value>>,
    /// The user's and the administrator's.
    global: Vec<Rc<Value>>,
}

impl ClaudeSettings {
    fn read(files: &Files, project: Option<&Path>) -> Result<Self> {
        let user = vec![files.read(&folder(files).join("settings.json"))?];
        let mut managed = vec![managed_folder().join("managed-settings.json")];
        managed.extend(files_in(
            &managed_folder().join("managed-settings.d"),
            "json",
        ));
        let managed = files.read_all(&managed)?;
        let (mut own, mut is_trusted) = (Vec::new(), false);
        if let Some(project) = project {
            let state = files.read(&state_file(files))?;
            let state_of = |folder: &Path| &state["projects"][project_key(folder)];
            let root = repository(project);
            own = files.read_all(&[
                root.join(".claude/settings.json"),
                project.join(".claude/settings.json"),
                project.join(".claude/settings.local.json"),
                root.join(".claude/settings.local.json"),
            ])?;
            own.push(state_of(root).clone().into());
            // Trust in a folder above does not reach into a repository.
            let is_repository = root.join(".git").exists();
            let mut folders = project
                .ancestors()
                .filter(|folder| !is_repository || folder.starts_with(root));
            is_trusted = folders.any(|folder| state_of(folder)["hasTrustDialogAccepted"] == true);
        }
        let global = [&user[..], &managed].concat();
        let all = [user, own, managed].concat();
        let mut trusted = if is_trusted {
            all.clone()
        } else {
            global.clone()
        };
        if let Some(only) = global
            .iter()
            .rfind(|layer| layer["allowManagedPermissionRulesOnly"] == true)
        {
            trusted = vec![only.clone()];
        }
        Ok(Self {
            all,
            trusted,
            global,
        })
    }

    fn approves(&self, name: &str) -> bool {
        *last(&self.trusted, "/enableAllProjectMcpServers") == true
            || merged(&self.trusted, "/enabledMcpjsonServers")
                .any(|listed| plain(listed) == plain(name))
    }

    fn blocks(&self, server: &ClientServer) -> bool {
        let lists = |key| each(&self.all, key).filter_map(Value::as_array);
        let is_named = |key| lists(key).flatten().any(|rule| names(rule, server));
        let has_allowlist = lists("/allowedMcpServers").next().is_some();
        is_named("/deniedMcpServers") || (has_allowlist && !is_named("/allowedMcpServers"))
    }
}

/// Whether an item of `allowedMcpServers` or `deniedMcpServers` is for this server.
fn names(rule: &Value, server: &ClientServer) -> bool {
    let entry = server.entry;
    if let (Some(pattern), Some(url)) = (rule["serverUrl"].as_str(), entry["url"].as_str()) {
        return WildMatch::new(pattern).matches(url);
    }
    if let (Some(words), Some(command)) = (rule.get("serverCommand"), entry["command"].as_str()) {
        return strings(words).eq([command].into_iter().chain(strings(&entry["args"])));
    }
    rule["serverName"] == server.name
}

impl Client for Claude {
    fn title(&self) -> &'static str {
        "Claude Code"
    }

    fn caveat(&self) -> &'static str {
        "Rules on Claude Code's command line, in subagents and in skills do not reach the servers behind toolscript. \
         Nor do those of a project that it has not opened yet, until you run init there."
    }

    fn syntax(&self) -> Syntax {
        Syntax::Braces
    }

    fn shows_questions(&self) -> bool {
        true
    }

    fn sources(&self, files: &Files, project: &Path) -> Vec<Source> {
        let root = repository(project);
        let mut sources = vec![Source::user(state_file(files), &["mcpServers"])];
        for folder in project.ancestors() {
            let source = Source::project(project, folder.join(".mcp.json"), &["mcpServers"]);
            // A file above the project also serves others, where its servers may not be approved.
            let is_inside = folder.starts_with(root);
            sources.push(if is_inside {
                source
            } else {
                source.with_scope(Scope::Foreign)
            });
        }
        let section = ["projects", &project_key(root), "mcpServers"];
        sources.push(Source {
            scope: Scope::Local,
            project: Some(root.into()),
            ..Source::user(state_file(files), &section)
        });
        sources
    }

    fn projects(&self, files: &Files) -> Result<Vec<PathBuf>> {
        Ok(keys_as_paths(&files.read(&state_file(files))?["projects"]))
    }

    fn verdict(
        &self,
        files: &Files,
        server: &ClientServer,
        project: Option<&Path>,
    ) -> Result<Verdict> {
        let settings = ClaudeSettings::read(files, project)?;
        let is_in =
            |list| merged(&settings.all, list).any(|name| plain(name) == plain(server.name));
        let is_shared = server.scope == Scope::Project;
        if is_in("/disabledMcpServers") || (is_shared && is_in("/disabledMcpjsonServers")) {
            return Ok(Verdict::turned_off());
        }
        if settings.blocks(server) || managed_folder().join("managed-mcp.json").exists() {
            return Ok(Verdict::Off(
                "a list of allowed or denied servers blocks it".into(),
            ));
        }
        if is_shared && !settings.approves(server.name) {
            return Ok(Verdict::unapproved());
        }
        let prefix = format!("mcp__{}__", plain(server.name));
        if let Some(verdict) = rules::hooked(&settings.all, server.name, &prefix) {
            return Ok(verdict);
        }

        let mode = last(&settings.all, "/permissions/defaultMode");
        let may_bypass = last(&settings.global, "/permissions/defaultMode") == mode
            && last(&settings.all, "/permissions/disableBypassPermissionsMode") != "disable";
        let (default, asked) = match mode.as_str() {
            Some("bypassPermissions") if may_bypass => (Permission::Allow, Permission::Ask),
            Some("dontAsk") => (Permission::Deny, Permission::Deny),
            _ => (Permission::Ask, Permission::Ask),
        };
        // Claude Code skips an allow rule with a wildcard in the server's name.
        let counts = |rule: &&str| !rule.contains('*') || rule.starts_with(&prefix);
        let allowed = merged(&settings.trusted, "/permissions/allow")
            .chain(merged(&settings.trusted, "/allowedTools"));
        let rules = (allowed.filter(counts).map(|rule| (rule, Permission::Allow)))
            .chain(merged(&settings.all, "/permissions/ask").map(|rule| (rule, asked)))
            .chain(merged(&settings.all, "/permissions/deny").map(|rule| (rule, Permission::Deny)));
        // Claude Code reaches all servers' resources through two tools of its own.
        let (list, read) = (
            prefix.clone() + "list_resources",
            prefix.clone() + "read_resource",
        );
        let rules = rules.map(|(rule, policy)| match rule {
            "ListMcpResourcesTool" => (list.as_str(), policy),
            "ReadMcpResourceTool" => (read.as_str(), policy),
            _ => (rule, policy),
        });
        Ok(rules::apply_named(Access::new(default), server.name, rules))
    }

    /// Without `alwaysLoad`, the first request to the model may go out before we are connected.
    fn entry(&self, command: &str, args: &[&str], _: Permission) -> Value {
        json!({ "type": "stdio", "command": command, "args": args, "alwaysLoad": true })
    }

    fn admit(&self, files: &mut Files, source: &Source, name: &str) -> Result<()> {
        if source.scope != Scope::Project
            || ClaudeSettings::read(files, source.project.as_deref())?.approves(name)
        {
            return Ok(());
        }
        files.push(
            &personal_settings(files, source),
            &["enabledMcpjsonServers"],
            name.into(),
        )
    }

    fn set_policy(
        &self,
        files: &mut Files,
        source: &Source,
        name: &str,
        _: Permission,
    ) -> Result<()> {
        let rule = format!("mcp__{name}").into();
        files.push(
            &personal_settings(files, source),
            &["permissions", "allow"],
            rule,
        )
    }
}
