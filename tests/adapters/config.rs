//! The configuration file.

use toolscript::mcp::Config;

use crate::checks::assert_has;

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
        (r#"{"github": {"command": "x"}}"#, "no \"mcpServers\""),
        ("{\n\"mcpServers\": }", "line 2"),
        (&"[".repeat(100_000), "depth"),
    ] {
        assert_has(&Config::parse(text).unwrap_err().to_string(), &[expected]);
    }
}
