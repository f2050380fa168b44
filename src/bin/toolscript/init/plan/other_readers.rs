//! Qwen Code and VS Code also read Claude Code's `.mcp.json`. When a server moves out of that
//! file, Claude Code's rules take the place of theirs.

use crate::init::Result;
use crate::init::access::{Access, Permission, Verdict};
use crate::init::clients::{Client, ClientName, ClientServer, Scope, Source};
use crate::init::files::Files;

/// Why the server must stay for another client's sake. `access` is what it would get behind toolscript.
pub fn objection(
    files: &Files,
    source: &Source,
    server: &ClientServer,
    access: &Access,
) -> Option<String> {
    if !source.file.ends_with(".mcp.json") {
        return None;
    }
    for reader in [ClientName::Qwen.client(), ClientName::Vscode.client()] {
        let problem = match is_unharmed(reader, files, source, server, access) {
            Ok(true) => continue,
            Ok(false) => "treats it differently".into(),
            Err(error) => format!("its settings cannot be read: {error}"),
        };
        return Some(format!(
            "{} also reads this file, and {problem}",
            reader.title()
        ));
    }
    None
}

fn is_unharmed(
    reader: &dyn Client,
    files: &Files,
    source: &Source,
    server: &ClientServer,
    access: &Access,
) -> Result<bool> {
    let verdict =
        |scope| ClientServer { scope, ..*server }.verdict(reader, files, source.project.as_deref());
    let Verdict::Runs(theirs) = verdict(Scope::Foreign)? else {
        return Ok(false);
    };
    // It does not run there yet. Only a denial could be lost, once our entry is approved.
    if verdict(Scope::Project)? == Verdict::unapproved() {
        return Ok(!theirs.has(Permission::Deny) || theirs == *access);
    }
    if access.has(Permission::Ask) && !reader.shows_questions() {
        return Ok(false);
    }
    // A client with no rules asks about each script.
    Ok(theirs == *access || theirs == Access::new(Permission::Ask))
}
