//! The configuration file.

use std::process::Command;

use serde_json::{Value, json};
use toolscript::mcp::Config;

use crate::TOOLSCRIPT;
use crate::checks::assert_has;
use crate::cli::{folder, output};
use crate::stand_ins::entry;

/// Runs a script with the first of `files` as the configuration. `<CWD>` there is their folder.
fn run(files: &[(&str, &str)], script: &str) -> (i32, String, String) {
    let (folder, (name, text)) = (folder(files), files[0]);
    let cwd = folder.path().canonicalize().unwrap();
    std::fs::write(cwd.join(name), text.replace("<CWD>", cwd.to_str().unwrap())).unwrap();
    let mut command = Command::new(TOOLSCRIPT);
    command.args(["run", "--config", name, "-e", script]);
    output(command.current_dir(cwd).env("OUTER", "set"))
}

fn mock(more: Value) -> Value {
    entry("handshake", more)
}

const NAMES: &str =
    "ALL_TOOLS.map(tool => tool.name).filter(name => /count|look|die/.test(name)).sort().join(' ')";

#[test]
fn each_client_s_servers_are_found_and_its_restrictions_hold() {
    let (plain, program) = (mock(json!({})), &mock(json!({}))["command"]);
    let env = &plain["env"];
    let codex = format!(
        "\u{feff}model = 'm'\r\n[tools]\r\nweb_search = true\r\n[mcp_servers.a] # mine\r\ncommand = {program}\r\n\
        env.STAND_IN = 'handshake'\r\nenabled_tools = ['look', 'count', 'die']\r\ndisabled_tools = ['die']\r\n"
    );
    let opencode =
        json!({ "type": "local", "command": [program, "an argument"], "environment": env });
    let project = json!({ "mcpServers": { "a": plain }, "disabledMcpServers": ["b"] });
    let files = [
        json!({ "a": mock(json!({ "allowedTools": ["look", "count", "die"], "enabledTools": ["look", "count"] })) }),
        json!({ "mcpServers": { "a": mock(json!({ "includeTools": ["look", "count(n)"], "trust": true })) } }),
        json!({ "mcpServers": { "a": mock(json!({ "tools": ["look", "count"] })) } }),
        json!({ "mcpServers": { "a": plain }, "tools": { "allowed": ["glob"], "shell": { "pager": "cat" }, "exclude": ["a__die"] } }),
        json!({ "mcpServers": { "a": plain, "b": plain }, "permissions": { "deny": ["mcp__a__die", "mcp__b", "Bash(rm:*)"] } }),
        json!({
            "mcpServers": { "a": { "command": "shadowed" }, "b": plain }, "excludeTools": ["die"],
            "projects": { "<CWD>": project, "/elsewhere": { "mcpServers": { "c": plain } } },
        }),
        json!({ "mcp": { "a": opencode, "b": { "command": ["off"], "enabled": false } }, "server": {}, "tools": { "a_d*": false } }),
        json!({ "mcp": { "a": opencode }, "permission": { "a_die": { "*": "deny" } } }),
        json!({ "mcpServers": { "a": plain, "b.c": plain, "d": plain }, "allowMCPServers": ["a", "b.c"], "permissions": { "deny": ["mcp__b_c", "die"] } }),
        json!({ "mcp.servers": { "a": plain }, "agent": { "tool_permissions": { "tools": { "mcp:a:die": { "default": "deny" } } } } }),
        json!({ "context_servers": { "a": plain }, "agent": { "profiles": { "write": { "context_servers": { "a": { "tools": { "die": false, "look": true } } } } } } }),
        json!({ "mcp": { "servers": { "a": mock(json!({ "disabledTools": ["die"] })) } } }),
        json!({ "context_servers": { "a": { "command": { "path": program, "args": [], "env": env }, "excludeTools": ["die"] } } }),
    ];
    let files = files.map(|file| ("servers.json", file.to_string()));
    for (name, text) in files.into_iter().chain([("config.toml", codex)]) {
        let found = run(&[(name, &text)], NAMES);
        assert_eq!(
            found,
            (0, "mcp__a__count mcp__a__look\n".into(), String::new()),
            "{text}"
        );
    }
}

#[test]
fn an_entry_that_cannot_be_used_costs_only_itself() {
    let file = json!({
        "mcpServers": {
            "unset": { "command": "x", "env": { "K": "${UNSET_HERE}" } },
            "old": { "type": "sse", "url": "http://localhost" },
            "a": mock(json!({ "includeTools": ["look"] })),
            "odd": { "command": "x", "args": "one" },
            "file": mock(json!({ "envFile": ".env", "includeTools": [] })),
        },
        "tools": { "mcp__old__merge": { "barrier": true } },
    });
    let (code, stdout, stderr) = run(
        &[
            ("servers.json", &file.to_string()),
            (".env", "K=top secret"),
        ],
        NAMES,
    );
    assert_eq!((code, stdout.as_str()), (0, "mcp__a__look\n"));
    assert_has(
        &stderr,
        &["UNSET_HERE", "old.type", "odd.args", "file.envFile"],
    );
    assert!(!stderr.contains("secret"), "{stderr}");
}

#[test]
fn variables_and_timeouts_mean_what_they_do_in_their_own_clients() {
    let more = json!({
        "prefix": "", "args": ["$OUTER/x", "$UNSET5", "pa$$OUTER", "{env:OUTER}", "$${OUTER}"],
        "envFile": "${workspaceFolder}/.env", "env_vars": [{ "name": "OUTER" }, "UNSET_HERE"], "timeout": 1,
    });
    let file = json!({ "approval": "allow", "mcpServers": { "a": mock(more) } });
    let script = "const {args, env} = (await tools.look()).json();
        text(args.join(' ')); text(env.filter(name => /OUTER|UNSET|FILED/.test(name)).sort());
        await tools.hang().catch(error => text(error.kind))";
    let files = [
        ("servers.json", &*file.to_string()),
        (".env", "\u{feff}FILED='a b'\r\n# keys\r\n"),
    ];
    assert_has(
        &run(&files, script).1,
        &[
            "set/x $UNSET5 pa$$OUTER set ${OUTER}\n[\"FILED\",\"OUTER\"]\n",
            "\ntimeout",
        ],
    );
}

#[test]
fn a_mistake_in_toml_names_its_line_and_does_not_quote_it() {
    let (code, _, stderr) = run(
        &[("config.toml", "[mcp_servers.a]\ntoken = hush hush")],
        "1",
    );
    assert_eq!(
        (code, stderr.contains("line 2"), stderr.contains("hush")),
        (2, true, false),
        "{stderr}"
    );
}

#[test]
fn a_file_is_read_as_people_and_other_clients_save_it() {
    let text = "\u{feff}{ // mine\r\n \"inputs\": [], /* VS Code */ \"servers\": {\r\n
        \"é\": {\"type\": \"stdio\", \"command\": \"${env:PATH}\", \"args\": [8080, \"${UNSET_HERE:-x}\"], \"autoApprove\": [], \"timeout\": 5,},
        \"off\": {\"disabled\": true, \"command\": \"${UNSET_HERE}\"},
    }, \"limits\": {\"cpu_ms\": 5},}";
    let config = Config::parse(text).unwrap();
    assert_eq!(config.limits.cpu_ms, 5);
    assert_has(&format!("{config:?}"), &["servers: [\"é\"]"]);
}

#[test]
fn a_mistake_names_its_key() {
    for (text, expected) in [
        (r#"{"limit": {}}"#, "limit is not a known key"),
        (
            r#"{"mcpServers": {}, "denyList": []}"#,
            "Did you mean \"deny\"",
        ),
        (r#"{"limits": {"cpu": 1}}"#, "limits.cpu"),
        (r#"{"tools": {"a": {"barier": true}}}"#, "tools.a.barier"),
        (r#"{"allow": "a"}"#, "allow: invalid type"),
        (
            r#"{"mcpServers": {"a": {"command": "x", "aproval": "deny"}}}"#,
            "mcpServers.a.aproval",
        ),
        (
            r#"{"mcpServers": {"a": {"command": "x", "approval": "never"}}}"#,
            "mcpServers.a.approval",
        ),
        (
            r#"{"mcpServers": {"a": {"command": "x", "env": {"K": "${UNSET_HERE}"}}}}"#,
            "mcpServers.a.env.K: the variable UNSET_HERE",
        ),
        (
            r#"{"mcpServers": {"a": {"type": "sse", "url": "http://localhost"}}}"#,
            "mcpServers.a.type",
        ),
        (r#"{"mcpServers": {"a": {}}}"#, "\"command\" or \"url\""),
        (
            r#"{"mcpServers": {"a": {"command": "x", "excludeTool": []}}}"#,
            "Did you mean \"excludeTools\"",
        ),
        (
            r#"{"mcpServers": {"a": {"command": "x", "deny": ["b"]}}}"#,
            "mcpServers.a.deny does nothing",
        ),
        (
            r#"{"mcpServers": {"a": {"command": "${input:key}"}}}"#,
            "cannot prompt for ${input:key}",
        ),
        (
            r#"{"mcpServers": {"a": {"transportType": "sse", "url": "x"}}}"#,
            "mcpServers.a.transportType",
        ),
        (r#"{"github": {"name": "x"}}"#, "no \"mcpServers\""),
        (r#"{"approval": "yes"}"#, "approval: unknown variant"),
        (r#"{"tools": {"mcp__a__b": false}}"#, "tools.mcp__a__b"),
        (
            r#"{"mcpServers": {"a": {"command": "x", "enabled_tool": []}}}"#,
            "Did you mean \"enabled_tools\"",
        ),
        ("{\n\"mcpServers\": }", "line 2"),
        (&"[".repeat(100_000), "depth"),
    ] {
        assert_has(&Config::parse(text).unwrap_err().to_string(), &[expected]);
    }
}
