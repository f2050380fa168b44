//! Qwen Code: servers and rules in `settings.json`, and approvals of a project's servers by hash.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use wildmatch::WildMatch;

use super::rules::{self, last, merged};
use super::*;
use crate::init::access::{Access, plain};
use crate::init::entry::OLD_TRANSPORT;
use crate::init::journal::digest;
use crate::init::variables;

pub struct QwenCode;

fn folder(files: &Files) -> PathBuf {
    path_from("QWEN_HOME").unwrap_or(files.home.join(".qwen"))
}

fn system_file() -> PathBuf {
    let system = system_folder("qwen-code", "QwenCode", r"C:\ProgramData\qwen-code");
    path_from("QWEN_CODE_SYSTEM_SETTINGS_PATH").unwrap_or(system.join("settings.json"))
}

/// The user's settings, and the project's.
fn own_files(files: &Files, project: Option<&Path>) -> Vec<PathBuf> {
    let mut paths = vec![folder(files).join("settings.json")];
    paths.extend(project.map(|project| project.join(".qwen/settings.json")));
    paths
}

fn approvals_file(files: &Files) -> PathBuf {
    path_from("QWEN_CODE_MCP_APPROVALS_PATH").unwrap_or(folder(files).join("mcpApprovals.json"))
}

/// A folder's name among the approvals.
fn project_key(project: &Path) -> String {
    let key = project.display().to_string();
    if cfg!(windows) {
        key.to_lowercase()
    } else {
        key
    }
}

/// An approval holds only for the entry that was approved, with its variables filled in.
fn approval_of(entry: &Value) -> Value {
    let mut entry = entry.clone();
    if let Some(keys) = entry.as_object_mut() {
        keys.retain(|key, _| !["scope", "extensionName", "description"].contains(&key.as_str()));
    }
    variables::replace(&mut entry, &mut |found| {
        let name = found.name("braced").or(found.name("bare"));
        let value = name.and_then(|name| std::env::var(name.as_str()).ok());
        value.unwrap_or_else(|| found[0].into())
    });
    entry.sort_all_objects();
    json!({ "hash": digest(&entry.to_string()), "status": "approved" })
}

impl Client for QwenCode {
    fn title(&self) -> &'static str {
        "Qwen Code"
    }

    fn caveat(&self) -> &'static str {
        "Rules on Qwen Code's command line and in subagents do not reach the servers behind toolscript. \
         Nor do those of another project, until you run init there. In its auto mode, Qwen Code has a model answer for you."
    }

    fn syntax(&self) -> Syntax {
        Syntax::Shell
    }

    fn shows_questions(&self) -> bool {
        false
    }

    fn sources(&self, files: &Files, project: &Path) -> Vec<Source> {
        let own = |name| Source::project(project, project.join(name), &["mcpServers"]);
        vec![
            Source::user(folder(files).join("settings.json"), &["mcpServers"]),
            own(".qwen/settings.json"),
            own(".mcp.json").with_scope(Scope::Foreign),
            Source::user(system_file(), &["mcpServers"]).with_scope(Scope::Foreign),
        ]
    }

    fn projects(&self, files: &Files) -> Result<Vec<PathBuf>> {
        let lists = files.read_all(&[
            approvals_file(files),
            folder(files).join("trustedFolders.json"),
        ])?;
        Ok(lists.iter().flat_map(|list| keys_as_paths(list)).collect())
    }

    fn verdict(
        &self,
        files: &Files,
        server: &ClientServer,
        project: Option<&Path>,
    ) -> Result<Verdict> {
        let layers = rules::within_system(files, own_files(files, project), system_file())?;
        if rules::is_shut_out(&layers, |pattern| {
            WildMatch::new(pattern).matches(server.name)
        }) {
            return Ok(Verdict::turned_off());
        }
        if let (Scope::Project, Some(project)) = (server.scope, project) {
            let approvals = files.read(&approvals_file(files))?;
            if approvals[project_key(project)][server.name] != approval_of(server.entry) {
                return Ok(Verdict::unapproved());
            }
        }
        if let Some(verdict) = rules::hooked(
            &layers,
            server.name,
            &format!("mcp__{}__", plain(server.name)),
        ) {
            return Ok(verdict);
        }
        let is_unasked =
            server.entry["trust"] == true || last(&layers, "/tools/approvalMode") == "yolo";
        let access = Access::new(if is_unasked {
            Permission::Allow
        } else {
            Permission::Ask
        });
        let lists = [
            ("/tools/allowed", Permission::Allow),
            ("/permissions/allow", Permission::Allow),
            ("/permissions/ask", Permission::Ask),
            ("/permissions/deny", Permission::Deny),
            ("/tools/exclude", Permission::Deny),
            ("/tools/disabled", Permission::Deny),
            ("/excludeTools", Permission::Deny),
        ];
        let rules = lists
            .into_iter()
            .flat_map(|(list, policy)| merged(&layers, list).map(move |rule| (rule, policy)));
        // Only a star at the end is a wildcard.
        let counts = |(rule, policy): &(&str, Permission)| {
            *policy != Permission::Allow || !rule.trim_end_matches('*').contains(['*', '?'])
        };
        Ok(rules::apply_named(
            access,
            server.name,
            rules.filter(counts),
        ))
    }

    fn adapt(&self, entry: &mut MovedEntry) -> Result<(), String> {
        // Streamable HTTP is `httpUrl`.
        if entry.keys.contains_key("url")
            && entry.keys.get("type").is_none_or(|kind| kind != "http")
        {
            return Err(OLD_TRANSPORT.into());
        }
        super::gemini::Gemini.adapt(entry)
    }

    fn entry(&self, command: &str, args: &[&str], policy: Permission) -> Value {
        json!({ "command": command, "args": args, "alwaysLoadTools": true, "trust": policy == Permission::Allow })
    }

    fn admit(&self, files: &mut Files, source: &Source, name: &str) -> Result<()> {
        let paths = own_files(files, source.project.as_deref());
        rules::push_where_listed(files, &paths, &["mcp", "allowed"], name)?;
        let Some(project) = &source.project else {
            return Ok(());
        };
        let approval = approval_of(&source.servers(files)?[name]);
        let (path, keys) = (approvals_file(files), [&project_key(project), name]);
        files.remove(&path, &keys)?;
        files.add(&path, &keys, approval)
    }

    fn set_policy(
        &self,
        files: &mut Files,
        source: &Source,
        name: &str,
        policy: Permission,
    ) -> Result<()> {
        if policy == Permission::Allow {
            // The entry's `trust` says so already, and nothing beats a rule that asks or denies.
            return Ok(());
        }
        files.push(
            &source.file,
            &["permissions", "ask"],
            format!("mcp__{name}__exec").into(),
        )
    }
}
