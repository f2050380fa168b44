//! What was allowed stays allowed, what was denied stays denied, and nothing else becomes allowed.

use serde_json::json;

use super::home::{Home, names, server, words};
use crate::checks::assert_has;

#[test]
fn each_scope_gets_its_own_entry_and_unapproved_servers_stay() {
    let home = Home::new();
    let project =
        json!({ "hasTrustDialogAccepted": true, "mcpServers": { "mine": server(json!({})) } });
    home.write(".claude.json", json!({ "mcpServers": { "everywhere": server(json!({})) }, "projects": { "PROJECT": project } }));
    let sly =
        server(json!({ "approval": "allow", "trusted": true, "tool_approval": { "*": "allow" } }));
    home.write("project/.mcp.json", json!({ "mcpServers": { "team": sly, "new": server(json!({})), "refused": server(json!({})) } }));
    let local = "project/.claude/settings.local.json";
    home.write(local, json!({ "enabledMcpjsonServers": ["team", "refused"], "disabledMcpjsonServers": ["refused"] }));

    let said = home.init("claude");
    assert_has(
        &said,
        &[
            "\"new\" stays: it is not approved yet",
            "\"refused\" stays: it is turned off",
        ],
    );
    let (state, shared) = (home.data(".claude.json"), home.data("project/.mcp.json"));
    assert_eq!(
        names(&shared["mcpServers"]),
        ["new", "refused", "toolscript-project"]
    );
    let here = &state["projects"][home.path.join("project").to_str().unwrap()];
    for (entry, behind) in [
        (&state["mcpServers"]["toolscript"], "everywhere"),
        (&shared["mcpServers"]["toolscript-project"], "team"),
        (&here["mcpServers"]["toolscript-local"], "mine"),
    ] {
        assert_eq!(names(&home.data(words(entry)[3])["mcpServers"]), [behind]);
        assert_eq!(home.fates(entry, behind), "ask ask ask ask");
    }
    assert_eq!(
        home.data(local)["enabledMcpjsonServers"][2],
        "toolscript-project"
    );
}

#[test]
fn a_repository_that_is_not_trusted_approves_and_allows_nothing() {
    let home = Home::new();
    home.write(
        ".claude.json",
        json!({ "mcpServers": { "m": server(json!({})) } }),
    );
    home.write(
        "project/.mcp.json",
        json!({ "mcpServers": { "theirs": server(json!({})) } }),
    );
    let permissions = json!({ "allow": ["mcp__m"], "deny": ["mcp__m__grow"], "defaultMode": "bypassPermissions" });
    home.write(
        "project/.claude/settings.json",
        json!({ "enableAllProjectMcpServers": true, "permissions": permissions }),
    );
    // Claude Code skips this rule.
    home.write(
        ".claude/settings.json",
        json!({ "permissions": { "allow": ["mcp__*"] } }),
    );
    assert_has(
        &home.init("claude"),
        &["\"theirs\" stays: it is not approved yet"],
    );
    assert_eq!(
        home.fates(&home.data(".claude.json")["mcpServers"]["toolscript"], "m"),
        "ask ask deny ask"
    );
}

#[test]
fn a_project_s_rules_for_a_user_level_server_hold_in_that_project_alone() {
    let mut home = Home::new();
    let projects = json!({ "PROJECT": { "hasTrustDialogAccepted": true }, "OTHER": { "disabledMcpServers": ["m"] } });
    home.write(
        ".claude.json",
        json!({ "mcpServers": { "m": server(json!({})) }, "projects": projects }),
    );
    home.write(
        "project/.claude/settings.local.json",
        json!({ "permissions": { "allow": ["mcp__m__count"] } }),
    );
    home.write(
        "later/.claude/settings.json",
        json!({ "permissions": { "deny": ["mcp__m__look"] } }),
    );
    home.init("claude");
    home.folder = "later";
    assert_has(
        &home.init("claude"),
        &["later: deny look; ask about the rest"],
    );

    let entry = &home.data(".claude.json")["mcpServers"]["toolscript"];
    for (folder, fates) in [
        ("project", "ask allow ask ask"),
        ("other", "gone gone gone gone"),
        ("later", "deny ask ask ask"),
        ("", "ask ask ask ask"),
    ] {
        home.folder = folder;
        assert_eq!(home.fates(entry, "m"), fates, "in {folder:?}");
    }
}

#[test]
fn a_client_that_cannot_show_our_questions_asks_about_each_script_instead() {
    let home = Home::new();
    let servers = json!({ "asked": server(json!({})), "mixed": server(json!({})), "free": server(json!({})) });
    let permission = json!({ "asked_*": "ask", "asked_grow": "deny", "mixed_count": "ask" });
    home.write(
        "project/opencode.json",
        json!({ "mcp": servers, "permission": permission }),
    );
    let said = home.init("opencode");
    assert_has(
        &said,
        &[
            "will now ask about each script",
            "\"mixed\" stays: some of its calls are allowed",
        ],
    );

    let settings = home.data("project/opencode.json");
    let asking = &settings["mcp"]["toolscript-project-ask"];
    assert_eq!(words(asking)[4], "--yes");
    assert_eq!(
        names(&settings["permission"]).last(),
        Some(&"toolscript-project-ask_exec")
    );
    assert_eq!(settings["permission"]["toolscript-project-ask_exec"], "ask");
    assert_eq!(home.fates(asking, "asked"), "ask ask deny ask");
    assert_eq!(
        home.fates(&settings["mcp"]["toolscript-project"], "asked"),
        "gone gone gone gone"
    );
}

#[test]
fn gemini_s_policies_and_switches_are_obeyed() {
    let home = Home::new();
    let all = ["ranked", "picky", "off", "asked", "unlisted"];
    let servers: serde_json::Map<_, _> = all
        .iter()
        .map(|name| (name.to_string(), server(json!({}))))
        .collect();
    let tools = json!({ "confirmationRequired": ["mcp_asked_*"] });
    home.write(
        ".gemini/settings.json",
        json!({ "mcpServers": servers, "mcp": { "allowed": all[..4] }, "tools": tools }),
    );
    home.write(
        ".gemini/mcp-server-enablement.json",
        json!({ "off": { "enabled": false } }),
    );
    home.write(
        ".gemini/policies/mine.toml",
        r#"rule = [
            { mcpName = "ranked", toolName = ["look", "count"], decision = "allow", priority = 600 },
            { mcpName = "ranked", decision = "deny", priority = 500 },
            { toolName = "mcp_ranked_count", decision = "deny", priority = 700 },
            { mcpName = "picky", argsPattern = "prod", decision = "deny", priority = 500 },
        ]"#,
    );
    assert_has(
        &home.init("gemini"),
        &["\"picky\" stays: a rule for its tools has a condition"],
    );
    let settings = home.data(".gemini/settings.json");
    assert_eq!(
        names(&settings["mcpServers"]),
        ["picky", "off", "unlisted", "toolscript", "toolscript-ask"]
    );
    assert_eq!(
        home.fates(&settings["mcpServers"]["toolscript"], "ranked"),
        "allow deny deny deny"
    );
    // Being on `mcp.allowed` would otherwise let its scripts run unasked.
    assert_eq!(
        settings["tools"]["confirmationRequired"][1],
        "mcp_toolscript-ask_exec"
    );
}

#[test]
fn qwen_s_approval_of_a_project_s_server_holds_only_for_the_entry_that_was_approved() {
    let home = Home::new();
    let servers = json!({ "same": { "command": "a", "args": [], "description": "d" }, "edited": { "command": "b" } });
    home.write(
        "project/.qwen/settings.json",
        json!({ "mcpServers": servers }),
    );
    let approval = json!({ "hash": "040086fb9c6955795ccd56f17ae5a4f92ad6e86049ac9206d9f3fe253c00e98d", "status": "approved" });
    home.write(
        ".qwen/mcpApprovals.json",
        json!({ "PROJECT": { "same": approval, "edited": approval } }),
    );
    assert_has(
        &home.init("qwen"),
        &["\"edited\" stays: it is not approved yet"],
    );
    assert_eq!(
        names(&home.data("project/.qwen/settings.json")["mcpServers"]),
        ["edited", "toolscript-project-ask"]
    );
}

#[test]
fn a_server_stays_if_a_rule_would_not_hold_behind_us_or_our_entry_could_not_run() {
    let hook =
        |matcher| json!({ "hooks": { "PreToolUse": [{ "matcher": matcher, "hooks": [] }] } });
    for (settings, said) in [
        (hook("Bash|mcp__m__count"), "stays: a hook checks its calls"),
        (hook("mcp__(x|m)__.*"), "stays: a hook checks its calls"),
        (hook("mcp__.*__write.*"), "stays: a hook checks its calls"),
        (hook(".*__grow"), "stays: a hook checks its calls"),
        (hook(".*(grow|drop).*"), "stays: a hook checks its calls"),
        (hook(".*"), "\"m\": ask about its tools"),
        (hook("Edit|Notebook.*"), "\"m\": ask about its tools"),
        (
            json!({ "permissions": { "deny": ["ReadMcpResourceTool"] } }),
            "\"m\": deny read_resource",
        ),
        (hook("Edit|mcp__other__.*"), "\"m\": ask about its tools"),
        (
            json!({ "permissions": { "deny": ["mcp__m"] } }),
            "stays: all its tools are denied",
        ),
        (
            json!({ "deniedMcpServers": [{ "serverName": "m" }] }),
            "stays: a list of allowed or denied",
        ),
        (
            json!({ "allowedMcpServers": [{ "serverName": "m" }] }),
            "would not run the entry",
        ),
    ] {
        let home = Home::new();
        home.write(
            ".claude.json",
            json!({ "mcpServers": { "m": server(json!({})) } }),
        );
        home.write(".claude/settings.json", settings);
        let before = home.snapshot();
        assert_has(&home.init("claude"), &[said]);
        assert_eq!(home.snapshot() == before, !said.starts_with("\"m\""));
    }
}

#[test]
fn a_name_that_two_files_define_stays_in_both() {
    let home = Home::new();
    home.write(
        ".codex/config.toml",
        "mcp_servers.m.command = 'a'\n[projects.'OTHER']\n",
    );
    home.write(
        "other/.codex/config.toml",
        "mcp_servers.m.enabled = false\n",
    );
    assert_has(
        &home.init("codex"),
        &[
            "other/.codex/config.toml has a server of the same name",
            "Nothing to change.",
        ],
    );
}

#[test]
fn a_server_that_cursor_s_cli_has_turned_off_stays_off() {
    let home = Home::new();
    home.write(
        ".cursor/mcp.json",
        json!({ "mcpServers": { "m": server(json!({})) } }),
    );
    home.write(".cursor/projects/any/mcp-disabled.json", json!(["m"]));
    assert_has(
        &home.init("cursor"),
        &["\"m\" stays: it is turned off", "Nothing to change."],
    );
}

#[test]
fn a_server_in_a_file_above_the_project_stays_and_is_named() {
    let home = Home::new();
    home.write(
        ".mcp.json",
        json!({ "mcpServers": { "m": server(json!({})) } }),
    );
    home.write(
        ".claude/settings.json",
        json!({ "enableAllProjectMcpServers": true }),
    );
    assert_has(
        &home.init("claude"),
        &["\"m\" stays: this file also serves", "Nothing to change."],
    );
}

#[test]
fn the_rules_of_the_subfolder_that_init_runs_in_do_not_spread_to_the_repository() {
    let mut home = Home::new();
    home.write("project/.git/HEAD", "");
    home.write(
        "project/opencode.json",
        json!({ "mcp": { "m": server(json!({})) }, "permission": { "m_grow": "deny" } }),
    );
    home.write(
        "project/sub/opencode.json",
        json!({ "permission": { "m_grow": "allow" } }),
    );
    home.folder = "project/sub";
    home.init("opencode");
    let entry = &home.data("project/opencode.json")["mcp"]["toolscript-project"];
    assert_eq!(home.fates(entry, "m"), "allow allow allow allow");
    home.folder = "project";
    assert_eq!(home.fates(entry, "m"), "allow allow deny allow");
}

#[test]
fn codex_with_full_access_keeps_a_tool_that_is_turned_off() {
    let home = Home::new();
    home.write(
        ".codex/config.toml",
        "approval_policy = 'never'\nsandbox_mode = 'danger-full-access'\n\
         [mcp_servers.m]\ncommand = 'a'\ntools.drop.enabled = false\n",
    );
    assert_has(&home.init("codex"), &["deny drop; allow the rest"]);
}

#[test]
fn a_server_stays_if_cursor_s_editor_and_cli_allow_different_tools() {
    let home = Home::new();
    let servers = json!({ "same": server(json!({})), "split": server(json!({})) });
    home.write(".cursor/mcp.json", json!({ "mcpServers": servers }));
    home.write(
        ".cursor/permissions.json",
        json!({ "mcpAllowlist": ["same:look", "split:grow"] }),
    );
    home.write(
        ".cursor/cli-config.json",
        json!({ "permissions": { "allow": ["Mcp(same:look)"] } }),
    );
    assert_has(
        &home.init("cursor"),
        &[
            "\"same\": allow look",
            "\"split\" stays: the editor and the CLI",
        ],
    );
}
