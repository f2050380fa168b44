//! VS Code: servers in `mcp.json`, a few rules in `settings.json`, and the choices in its menus.

use std::path::{Path, PathBuf};

use super::editor_state::user_folder;
use super::rules::{each, last};
use super::*;
use crate::init::access::Access;

pub struct VsCode;

const FOLDER_NAME: &str = "Code";

impl Client for VsCode {
    fn title(&self) -> &'static str {
        "VS Code"
    }

    fn caveat(&self) -> &'static str {
        "The tool lists of VS Code's custom agents and prompt files do not reach the servers behind toolscript. \
         VS Code will ask whether to trust the new entry, and about exec."
    }

    fn syntax(&self) -> Syntax {
        Syntax::Editor
    }

    fn shows_questions(&self) -> bool {
        true
    }

    fn sources(&self, files: &Files, project: &Path) -> Vec<Source> {
        let mut sources = vec![Source::user(
            user_folder(files, FOLDER_NAME).join("mcp.json"),
            &["servers"],
        )];
        let own = down_to(Some(project), &[".vscode/mcp.json"]).into_iter();
        sources.extend(own.map(|file| Source::project(project, file, &["servers"])));
        let shared = Source::project(project, project.join(".mcp.json"), &["mcpServers"]);
        sources.push(shared.with_scope(Scope::Foreign));
        sources
    }

    fn projects(&self, files: &Files) -> Result<Vec<PathBuf>> {
        Ok(files
            .editor_state(FOLDER_NAME, vscode_menus::KEYS)?
            .projects())
    }

    fn verdict(
        &self,
        files: &Files,
        server: &ClientServer,
        project: Option<&Path>,
    ) -> Result<Verdict> {
        let user = user_folder(files, FOLDER_NAME).join("settings.json");
        let layers =
            files.read_all(&[vec![user], down_to(project, &[".vscode/settings.json"])].concat())?;
        if last(&layers, "/chat.mcp.access")
            .as_str()
            .is_some_and(|access| access != "all")
        {
            return Ok(Verdict::Guarded(
                "chat.mcp.access limits which servers may run".into(),
            ));
        }
        // A workspace cannot turn this on.
        let approves_all = layers[0]["chat.tools.global.autoApprove"] == true;
        let default = if approves_all {
            Permission::Allow
        } else {
            Permission::Ask
        };
        let ask_where_required = |access: &mut Access| {
            let rules =
                each(&layers, "/chat.tools.eligibleForAutoApproval").filter_map(Value::as_object);
            for (name, _) in rules
                .flatten()
                .filter(|(_, is_eligible)| **is_eligible == false)
            {
                match name.rsplit_once('/') {
                    Some((owner, tool)) if owner == server.name => {
                        access.add(tool, Permission::Ask)
                    }
                    Some(_) => {}
                    None => access.add(name, Permission::Ask),
                }
            }
        };
        let state = files.editor_state(FOLDER_NAME, vscode_menus::KEYS)?;
        Ok(state.verdict(project, |databases| {
            vscode_menus::verdict(databases, server, default, ask_where_required)
        }))
    }
}
