//! Cursor: servers in `mcp.json`, the editor's allowlist and the choices in its menus, and the CLI's rules.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use itertools::Itertools;
use wildmatch::WildMatch;

use super::editor_state::strings;
use super::rules::{self, each, merged};
use super::*;
use crate::init::access::Access;
use crate::init::gateway::is_toolscript;

pub struct Cursor;

/// The keys of Cursor's databases that hold choices about servers.
const SETTINGS: &str = "src.vs.platform.reactivestorage.browser.reactiveStorageServiceImpl.persistentStorage.applicationUser";
const OFF_EVERYWHERE: &str = "cursor/disabledGlobalMcpServers";
const OFF_IN_WORKSPACE: &str = "cursor/disabledMcpServers";
const APPROVED: &str = "cursor/approvedProjectMcpServers";

fn editor_state(files: &Files) -> Result<Rc<EditorState>> {
    files.editor_state(
        "Cursor",
        &[SETTINGS, OFF_EVERYWHERE, OFF_IN_WORKSPACE, APPROVED],
    )
}

/// The ids are `user-NAME` and `project-0-FOLDER-NAME`, where the number counts a window's folders.
fn is_id_of(id: &str, server: &ClientServer, project: Option<&Path>) -> bool {
    if server.scope == Scope::User {
        return id.strip_prefix("user-") == Some(server.name);
    }
    let Some(numbered) = id.strip_prefix("project-") else {
        return false;
    };
    let rest = numbered.trim_start_matches(|c: char| c.is_ascii_digit());
    let folders = project
        .into_iter()
        .flat_map(|project| [project, repository(project)]);
    folders
        .filter_map(Path::file_name)
        .any(|folder| rest == format!("-{}-{}", folder.display(), server.name))
}

/// The tools in a list of `SERVER<separator>TOOL` that are this server's.
fn tools_in(
    list: &Value,
    separator: char,
    is_own: impl Fn(&str) -> bool,
) -> impl Iterator<Item = &str> {
    strings(list).filter_map(move |item| {
        let (id, tool) = item.split_once(separator)?;
        is_own(id).then_some(tool)
    })
}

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
        "Cursor does not document where its settings page keeps your choices, so check the rules above against that page. \
         A project's server counts as approved even if its entry has changed since. A team's rules do not reach the servers behind toolscript."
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

    fn projects(&self, files: &Files) -> Result<Vec<PathBuf>> {
        Ok(editor_state(files)?.projects())
    }

    fn verdict(
        &self,
        files: &Files,
        server: &ClientServer,
        project: Option<&Path>,
    ) -> Result<Verdict> {
        if is_disabled_somewhere(files, server.name)? {
            return Ok(Verdict::Off("it is turned off in a project".into()));
        }
        let hooks = files.read_all(&editor_files(files, project, "hooks.json"))?;
        if each(&hooks, "/hooks/beforeMCPExecution").any(|list| list.get(0).is_some()) {
            return Ok(rules::hook_verdict());
        }
        let state = editor_state(files)?;
        let settings = &state.global[SETTINGS];
        let is_own = |id: &str| is_id_of(id, server, project);
        // An approval is the id, and after a colon a hash of the entry.
        let mut approved =
            strings(&state.global[APPROVED]).filter_map(|item| item.split(':').next());
        // Cursor asks about our own entry when it first sees it.
        let needs_approval =
            server.scope == Scope::Project && state.is_installed && !is_toolscript(server.entry);
        if needs_approval && !approved.any(is_own) {
            return Ok(Verdict::unapproved());
        }

        let editor = files.read_all(&editor_files(files, project, "permissions.json"))?;
        let cli = files.read_all(&cli_files(files, project))?;
        let allowing = |rules: Vec<&str>| {
            let mut access = Access::new(Permission::Ask);
            for rule in rules.into_iter().sorted() {
                add(&mut access, rule, server.name, Permission::Allow);
            }
            access
        };
        let has_list = |layers, pointer| each(layers, pointer).next().is_some();
        let mut in_editor = allowing(merged(&editor, "/mcpAllowlist").collect());
        let mut editor_has_list = has_list(&editor, "/mcpAllowlist");
        // A list in a file takes the place of the one on the settings page.
        if !editor_has_list {
            let on_page = &settings["composerState"]["mcpAllowedTools"];
            let names_it = |id: &str| is_own(id) || WildMatch::new(id).matches(server.name);
            for tool in tools_in(on_page, ':', names_it).sorted() {
                in_editor.add(tool, Permission::Allow);
                editor_has_list = true;
            }
        }
        let in_cli = allowing(
            merged(&cli, "/permissions/allow")
                .filter_map(inside)
                .collect(),
        );
        // One with no list does not allow our entry either, and so asks about each script.
        let mut access = match (editor_has_list, has_list(&cli, "/permissions/allow")) {
            (true, true) if in_editor != in_cli => {
                return Ok(Verdict::Guarded("the editor and the CLI allow different tools, and would share one set of rules".into()));
            }
            (true, _) => in_editor,
            (false, _) => in_cli,
        };
        for rule in merged(&cli, "/permissions/deny").filter_map(inside) {
            add(&mut access, rule, server.name, Permission::Deny);
        }
        for tool in tools_in(&settings["mcpDisabledTools"], '|', is_own) {
            access.add(tool, Permission::Deny);
        }
        Ok(state.verdict(project, |databases| {
            let lists = databases
                .iter()
                .flat_map(|each| [&each[OFF_EVERYWHERE], &each[OFF_IN_WORKSPACE]]);
            if lists.flat_map(strings).any(is_own) {
                return Verdict::turned_off();
            }
            Verdict::Runs(access.clone())
        }))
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
fn add(access: &mut Access, rule: &str, name: &str, policy: Permission) {
    let (server, tool) = rule.split_once(':').unwrap_or((rule, "*"));
    if WildMatch::new_case_insensitive(server).matches(name) {
        access.add(tool, policy);
    }
}
