//! VS Code: servers in `mcp.json`, and a few rules in `settings.json`.

use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;

use super::rules::{each, last};
use super::*;
use crate::init::access::Access;

pub struct VsCode;

/// The default profile.
fn user_folder(files: &Files) -> PathBuf {
    let settings = match etcetera::choose_base_strategy() {
        Ok(folders) if !cfg!(target_os = "macos") => folders.config_dir(),
        _ => files.home.join("Library/Application Support"),
    };
    settings.join("Code").join("User")
}

impl Client for VsCode {
    fn title(&self) -> &'static str {
        "VS Code"
    }

    fn caveat(&self) -> &'static str {
        "What you chose in VS Code's menus and prompts is not in a file that init can read. Behind toolscript, a server or tool \
         that you turned off there is on again, and toolscript asks about it, as it does about one that you allowed there. \
         To keep a server off, give it \"disabled\": true first. VS Code will ask whether to trust the new entry, and about exec."
    }

    fn syntax(&self) -> Syntax {
        Syntax::Editor
    }

    fn shows_questions(&self) -> bool {
        true
    }

    fn sources(&self, files: &Files, project: &Path) -> Vec<Source> {
        let mut sources = vec![Source::user(
            user_folder(files).join("mcp.json"),
            &["servers"],
        )];
        let own = down_to(Some(project), &[".vscode/mcp.json"]).into_iter();
        sources.extend(own.map(|file| Source::project(project, file, &["servers"])));
        let shared = Source::project(project, project.join(".mcp.json"), &["mcpServers"]);
        sources.push(shared.with_scope(Scope::Foreign));
        sources
    }

    fn verdict(&self, files: &Files, server: &Server, project: Option<&Path>) -> Result<Verdict> {
        let user = user_folder(files).join("settings.json");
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
        let mut access = Access::new(if approves_all {
            Policy::Allow
        } else {
            Policy::Ask
        });
        let rules =
            each(&layers, "/chat.tools.eligibleForAutoApproval").filter_map(Value::as_object);
        for (name, _) in rules
            .flatten()
            .filter(|(_, is_eligible)| **is_eligible == false)
        {
            match name.rsplit_once('/') {
                Some((owner, tool)) if owner == server.name => access.add(tool, Policy::Ask),
                Some(_) => {}
                None => access.add(name, Policy::Ask),
            }
        }
        Ok(Verdict::Runs(access))
    }
}
