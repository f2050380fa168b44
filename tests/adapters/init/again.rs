//! A later `init` or `--undo`, after the rules, the files or the folders have changed.

use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use super::home::{Home, server};
use crate::checks::assert_has;

fn denying(tool: &str) -> serde_json::Value {
    json!({ "permissions": { "deny": [format!("mcp__m__{tool}")] } })
}

fn with_server(file: &str) -> Home {
    let home = Home::new();
    home.write(file, json!({ "mcpServers": { "m": server(json!({})) } }));
    home
}

#[test]
fn a_project_s_rules_add_to_those_in_our_file() {
    let mut home = with_server(".claude.json");
    let permissions = json!({ "allow": ["mcp__m"], "deny": ["mcp__m__grow"] });
    home.write(
        ".claude/settings.json",
        json!({ "permissions": permissions }),
    );
    home.init("claude");
    home.write(".claude/settings.json", "{}");
    home.write("other/.claude/settings.json", denying("look"));
    home.folder = "other";
    assert_has(&home.init("claude"), &["deny look, grow; allow the rest"]);
    let entry = &home.data(".claude.json")["mcpServers"]["toolscript"];
    assert_eq!(home.fates(entry, "m"), "deny allow deny allow");
}

#[test]
fn a_denial_that_the_client_has_gained_is_pointed_out() {
    let home = with_server(".claude.json");
    home.init("claude");
    home.write(".claude/settings.json", denying("grow"));
    assert_has(&home.init("claude"), &["rules about grow do not hold"]);
}

#[test]
fn a_subfolder_s_denial_holds_for_a_project_s_server() {
    let mut home = with_server("project/.mcp.json");
    home.write("project/.git/HEAD", "");
    home.write(
        ".claude/settings.json",
        json!({ "enableAllProjectMcpServers": true }),
    );
    home.write("project/sub/.claude/settings.json", denying("grow"));
    home.init("claude");
    home.folder = "project/sub";
    home.init("claude");
    let entry = &home.data("project/.mcp.json")["mcpServers"]["toolscript-project"];
    assert_eq!(home.fates(entry, "m"), "ask ask deny ask");
}

#[test]
fn where_the_client_would_not_ask_about_scripts_the_calls_to_ask_about_are_denied() {
    let home = with_server(".qwen/settings.json");
    home.init("qwen");
    home.write(
        "project/.qwen/settings.json",
        json!({ "tools": { "approvalMode": "yolo" }, "permissions": { "ask": ["mcp__m__grow"] } }),
    );
    assert_has(&home.init("qwen"), &["runs scripts unasked"]);
    let entry = &home.data(".qwen/settings.json")["mcpServers"]["toolscript-ask"];
    assert_eq!(home.fates(entry, "m"), "allow allow deny allow");
}

#[test]
fn undo_returns_no_server_to_a_file_that_more_people_can_read() {
    let file = "project/.cursor/mcp.json";
    let home = with_server(file);
    let before = home.read(file);
    let set_mode = |mode| {
        std::fs::set_permissions(home.path.join(file), PermissionsExt::from_mode(mode)).unwrap()
    };
    let git = |args: &str| {
        let mut git = home.command("git");
        assert!(git.args(args.split(' ')).status().unwrap().success());
    };
    let assert_refused = |remedy| {
        let (code, _, stderr) = home.try_init("cursor --undo --yes");
        assert_eq!(code, 2);
        assert_has(&stderr, &[remedy]);
        assert_ne!(home.read(file), before);
    };
    set_mode(0o600);
    home.init("cursor");
    set_mode(0o644);
    assert_refused("chmod go-r");
    set_mode(0o600);
    git("init -q");
    git("add .cursor/mcp.json");
    assert_refused("git rm --cached");
    git("rm -q --cached .cursor/mcp.json");
    home.init("cursor --undo");
    assert_eq!(home.read(file), before);
}

#[test]
fn undo_leaves_a_renamed_project_working_and_can_be_run_again() {
    let mut home = with_server("project/.cursor/mcp.json");
    let before = home.snapshot();
    home.init("cursor");
    let (old, new) = (home.path.join("project"), home.path.join("renamed"));
    std::fs::rename(&old, &new).unwrap();
    home.folder = "renamed";
    let (code, stdout, _) = home.try_init("cursor --undo --yes");
    assert_eq!(code, 1);
    assert_has(&stdout, &["it is missing"]);
    let entry = &home.data("renamed/.cursor/mcp.json")["mcpServers"]["toolscript-project"];
    assert_eq!(home.fates(entry, "m"), "ask ask ask ask");

    std::fs::rename(&new, &old).unwrap();
    home.folder = "project";
    home.init("cursor --undo");
    assert_eq!(home.snapshot(), before);
}

#[test]
fn a_toml_string_of_several_lines_leaves_whole_and_comes_back() {
    let (home, file) = (Home::new(), ".codex/config.toml");
    home.write(
        file,
        "[mcp_servers.m]\r\ncommand = 'x' # kept\r\nargs = [\"a\\nb\", '''c\nd#s3cret\ne''']\r\n",
    );
    let before = home.data(file);
    home.init("codex");
    let text = home.read(file);
    assert!(
        text.contains("# kept") && !text.contains("s3cret"),
        "{text}"
    );
    home.write(file, text + "# later\r\n");
    home.init("codex --undo");
    assert_eq!(home.data(file), before);
}

/// Claude Code heeds only a trusted project's allowances.
fn with_trusted_project() -> Home {
    let home = Home::new();
    let projects = json!({ "PROJECT": { "hasTrustDialogAccepted": true } });
    home.write(
        ".claude.json",
        json!({ "mcpServers": { "m": server(json!({})) }, "projects": projects }),
    );
    home
}

fn allowing(rule: &str) -> serde_json::Value {
    json!({ "permissions": { "allow": [rule] } })
}

#[test]
fn a_project_s_allowance_does_not_undo_a_denial_that_only_our_file_has() {
    let home = with_trusted_project();
    home.write(".claude/settings.json", denying("grow"));
    home.init("claude");
    home.write(".claude/settings.json", allowing("mcp__toolscript"));
    home.write(
        "project/.claude/settings.local.json",
        allowing("mcp__m__*o*"),
    );
    home.init("claude");
    let entry = &home.data(".claude.json")["mcpServers"]["toolscript"];
    assert_eq!(home.fates(entry, "m"), "allow allow deny ask");
}

#[test]
fn a_project_s_file_that_was_restored_is_moved_again() {
    let home = with_server("project/.mcp.json");
    home.write(
        ".claude/settings.json",
        json!({ "enableAllProjectMcpServers": true }),
    );
    let original = home.read("project/.mcp.json");
    home.init("claude");
    home.write("project/.mcp.json", original);
    home.init("claude");
    let entry = &home.data("project/.mcp.json")["mcpServers"]["toolscript-project"];
    assert_eq!(home.fates(entry, "m"), "ask ask ask ask");
}

#[test]
fn a_denial_that_a_project_with_rules_has_gained_is_pointed_out() {
    let home = with_trusted_project();
    home.write("project/.claude/settings.local.json", allowing("mcp__m"));
    home.init("claude");
    assert!(!home.init("claude").contains("do not hold"));
    home.write("project/.claude/settings.json", denying("grow"));
    assert_has(
        &home.init("claude"),
        &["rules about grow in", "do not hold"],
    );
}

#[test]
fn a_whole_server_that_the_client_now_asks_about_is_pointed_out() {
    let home = with_server(".claude.json");
    home.write(".claude/settings.json", allowing("mcp__m"));
    home.init("claude");
    assert!(!home.init("claude").contains("do not hold"));
    home.write(
        ".claude/settings.json",
        json!({ "permissions": { "ask": ["mcp__m"] } }),
    );
    assert_has(&home.init("claude"), &["rules about * do not hold"]);
}
