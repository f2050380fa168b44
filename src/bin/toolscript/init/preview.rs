//! What the person reads. It has names, rules and our own additions, and nothing else from an entry.

use itertools::Itertools;
use serde_json::Value;

use super::access::{Access, Permission};
use super::edit::Edit;
use super::files::Files;
use super::gateway::Asker;
use super::plan::Plan;

pub fn plan(plan: &Plan, files: &Files) -> String {
    let mut paragraphs = Vec::new();
    for moved in &plan.moves {
        let gateway = &moved.gateway;
        let heading = format!(
            "Move these {} servers from {} to {}:",
            gateway.source.scope,
            gateway.source.file.display(),
            gateway.config.display()
        );
        let servers = moved.servers.iter();
        let lines = servers.map(|server| format!("{:?}: {}", server.name, rules(&server.access)));
        paragraphs.push(list(&heading, lines));
    }
    if !plan.exceptions.is_empty() {
        let lines = plan.exceptions.iter().map(|there| {
            let rules = there.access.as_ref().map_or("off".into(), rules);
            format!("{:?} in {}: {rules}", there.server, there.project.display())
        });
        paragraphs.push(list("Keep these projects' own rules:", lines));
    }
    for (source, stays) in &plan.stays.iter().chunk_by(|stay| stay.source.to_string()) {
        let lines = stays.map(|stay| format!("{:?} stays: {}", stay.name, stay.reason));
        paragraphs.push(list(&format!("Leave these in {source}:"), lines));
    }
    for file in files.changed().iter().filter(|file| !file.is_ours) {
        let verb = if file.original.is_some() {
            "Change"
        } else {
            "Create"
        };
        let heading = format!("{verb} {}:", file.path.display());
        paragraphs.push(list(&heading, file.edits.iter().filter_map(change)));
    }
    if paragraphs.is_empty() {
        let heading = format!(
            "{} has no servers to move. These files were looked at:",
            plan.client.title()
        );
        let files = plan
            .sources
            .iter()
            .map(|source| source.file.display().to_string());
        paragraphs.push(list(&heading, files.unique()));
    }
    paragraphs.extend(questions(plan));
    paragraphs.extend(plan.notes.iter().cloned());
    if !plan.moves.is_empty() {
        paragraphs.push(plan.client.caveat().into());
        paragraphs.push("From now on, these servers' rules are those in toolscript's file. The client, and its hooks, see only the scripts.".into());
    }
    paragraphs.join("\n\n") + "\n"
}

pub fn next_steps(plan: &Plan) -> String {
    let mut text = format!(
        "Done. Restart {}. To go back, run: toolscript init {} --undo",
        plan.client.title(),
        plan.name
    );
    if !plan.moves.is_empty() {
        let commands = plan.moves.iter().map(|moved| {
            let config = moved.gateway.config.display().to_string();
            let quote = if config.contains(' ') { "\"" } else { "" };
            format!("toolscript status --config {quote}{config}{quote}")
        });
        text += &list(
            "\nLogins do not move. To check the servers, and see which need a login, run:",
            commands,
        );
    }
    text
}

fn list(heading: &str, mut lines: impl Iterator<Item = String>) -> String {
    format!("{heading}\n  {}", lines.join("\n  "))
}

fn rules(access: &Access) -> String {
    let word = |policy| match policy {
        Permission::Allow => "allow",
        Permission::Ask => "ask about",
        Permission::Deny => "deny",
    };
    let mut parts = Vec::new();
    // The rules that win come first.
    for (policy, rules) in &access.rules.iter().rev().chunk_by(|rule| rule.1) {
        let patterns = rules.map(|rule| rule.0.escape_debug()).join(", ");
        parts.push(format!("{} {patterns}", word(policy)));
    }
    if access.trusted {
        parts.push("allow read-only tools".into());
    }
    let rest = if parts.is_empty() {
        "its tools"
    } else {
        "the rest"
    };
    parts.push(format!("{} {rest}", word(access.default)));
    parts.join("; ")
}

fn change(edit: &Edit) -> Option<String> {
    let name = edit.keys().iter().map(|key| key.escape_debug()).join(".");
    match edit {
        Edit::Add(_, value) if is_empty_list(value) => None,
        Edit::Add(_, value) => Some(format!("set {name} to {value}")),
        Edit::Push(_, item) => Some(format!("add {item} to {name}")),
        Edit::Remove(..) | Edit::Pull(..) => Some(format!("remove {name}")),
    }
}

/// Such a list is only made to be added to, which is the next edit.
fn is_empty_list(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.values().all(is_empty_list),
        _ => false,
    }
}

/// What becomes of the tools that the client asked about.
fn questions(plan: &Plan) -> Vec<String> {
    let title = plan.client.title();
    let mut paragraphs = Vec::new();
    for moved in &plan.moves {
        if moved.gateway.asker == Asker::Client {
            paragraphs.push(format!(
                "{title} cannot show toolscript's questions. It used to ask about each call of the servers behind {:?}, \
                 and will now ask about each script instead. Approving a script approves all its calls, except the denied ones, \
                 so do not answer \"always\".",
                moved.entry_name
            ));
        } else if moved
            .servers
            .iter()
            .any(|server| server.access.has(Permission::Ask))
        {
            paragraphs.push(format!(
                "toolscript will ask, in {title}, before each call that needs approval. Where nobody can answer, it denies the call."
            ));
        }
    }
    paragraphs.into_iter().unique().collect()
}
