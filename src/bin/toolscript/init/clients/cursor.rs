//! Cursor: servers in `mcp.json`, the editor's allowlist in `permissions.json`, and the CLI's rules.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use wildmatch::WildMatch;

use super::rules::{self, each, merged};
use super::*;
use crate::init::access::Access;

pub struct Cursor;

fn editor_files(files: &Files, project: Option<&Path>, name: &str) -> Vec<PathBuf> {
    let name = format!(".cursor/{name}");
    [vec![files.home.join(&name)], down_to(project, &[&name])].concat()
}

fn cli_files(files: &Files, project: Option<&Path>) -> Vec<PathBuf> {
    let folder = path_from("CURSOR_CONFIG_DIR").unwrap_or(files.home.join(".cursor"));
    [
        vec![folder.join("cli-config.json")],
        down_to(project, &[".cursor/cli.json"]),
    ]
    .concat()
}

/// The CLI keeps a list for each project.
fn is_disabled_somewhere(files: &Files, name: &str) -> Result<bool> {
    let projects = std::fs::read_dir(files.home.join(".cursor/projects"));
    for project in projects.into_iter().flatten().flatten() {
        let path = project.path().join("mcp-disabled.json");
        let text = files.text(&path)?.unwrap_or("[]".into());
        let names: Vec<String> =
            serde_json::from_str(&text).map_err(|error| about(&path, error))?;
        if names.iter().any(|listed| listed == name) {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The `server:tool` of a rule such as `Mcp(server:tool)`.
fn inside(rule: &str) -> Option<&str> {
    rule.strip_prefix("Mcp(")?.strip_suffix(')')
}

impl Client for Cursor {
    fn title(&self) -> &'static str {
        "Cursor"
    }

    fn caveat(&self) -> &'static str {
        "What you chose in Cursor's own settings page is not in a file that init can read. Behind toolscript, a server or tool \
         that you turned off there is on again, and toolscript asks about it, as it does about one that you allowed there. \
         To keep a server off, give it \"disabled\": true first."
    }

    fn syntax(&self) -> Syntax {
        Syntax::Editor
    }

    fn shows_questions(&self) -> bool {
        true
    }

    fn sources(&self, files: &Files, project: &Path) -> Vec<Source> {
        let mut sources = vec![Source::user(
            files.home.join(".cursor/mcp.json"),
            &["mcpServers"],
        )];
        let own = down_to(Some(project), &[".cursor/mcp.json"]).into_iter();
        sources.extend(own.map(|file| Source::project(project, file, &["mcpServers"])));
        sources
    }

    fn verdict(&self, files: &Files, server: &Server, project: Option<&Path>) -> Result<Verdict> {
        if is_disabled_somewhere(files, server.name)? {
            return Ok(Verdict::Off("it is turned off in a project".into()));
        }
        let hooks = files.read_all(&editor_files(files, project, "hooks.json"))?;
        if each(&hooks, "/hooks/beforeMCPExecution").any(|list| list.get(0).is_some()) {
            return Ok(rules::hook_verdict());
        }
        let editor = files.read_all(&editor_files(files, project, "permissions.json"))?;
        let cli = files.read_all(&cli_files(files, project))?;
        let allowing = |rules: Vec<&str>| {
            let mut access = Access::new(Policy::Ask);
            for rule in rules.into_iter().sorted() {
                add(&mut access, rule, server.name, Policy::Allow);
            }
            access
        };
        let in_editor = allowing(merged(&editor, "/mcpAllowlist").collect());
        let in_cli = allowing(
            merged(&cli, "/permissions/allow")
                .filter_map(inside)
                .collect(),
        );
        // One with no list does not allow our entry either, and so asks about each script.
        let has_list = |layers, pointer| each(layers, pointer).next().is_some();
        let mut access = match (
            has_list(&editor, "/mcpAllowlist"),
            has_list(&cli, "/permissions/allow"),
        ) {
            (true, true) if in_editor != in_cli => {
                return Ok(Verdict::Guarded("the editor and the CLI allow different tools, and would share one set of rules".into()));
            }
            (true, _) => in_editor,
            (false, _) => in_cli,
        };
        for rule in merged(&cli, "/permissions/deny").filter_map(inside) {
            add(&mut access, rule, server.name, Policy::Deny);
        }
        Ok(Verdict::Runs(access))
    }

    /// The editor and the CLI each need their own rule.
    fn admit(&self, files: &mut Files, source: &Source, name: &str) -> Result<()> {
        let project = source.project.as_deref();
        let editor = editor_files(files, project, "permissions.json");
        rules::push_where_listed(files, &editor, &["mcpAllowlist"], &format!("{name}:*"))?;
        let cli = cli_files(files, project);
        rules::push_where_listed(
            files,
            &cli,
            &["permissions", "allow"],
            &format!("Mcp({name}:*)"),
        )
    }
}

/// Cursor ignores the case of a server's name.
fn add(access: &mut Access, rule: &str, name: &str, policy: Policy) {
    let (server, tool) = rule.split_once(':').unwrap_or((rule, "*"));
    if WildMatch::new_case_insensitive(server).matches(name) {
        access.add(tool, policy);
    }
}
