//! Each client's realistic file, through `init`, a run and `--undo`.

use serde_json::{Value, json};

use super::home::{Home, names, words};
use crate::TOOLSCRIPT;
use crate::checks::assert_has;

/// The fixture has `github`, which moves, and `legacy`, which cannot.
struct Case {
    client: &'static str,
    file: &'static str,
    fixture: &'static str,
    /// Another file, with rules.
    rules: Option<(&'static str, Value)>,
    /// The section, and our entry's name.
    entry: [&'static str; 2],
    why_legacy_stays: &'static str,
    fates: &'static str,
    /// What the server is started with.
    args: Value,
    inherits: bool,
}

fn comments(text: &str) -> Vec<String> {
    let pattern = regex::Regex::new(r"(// |# )[^\r\n]*|/\* .*? \*/").unwrap();
    pattern
        .find_iter(text)
        .map(|found| found.as_str().into())
        .collect()
}

impl Case {
    /// Gives the home as `init` left it.
    fn check(&self) -> Home {
        let windows = format!("\u{feff}{}", self.fixture.replace('\n', "\r\n"));
        let home = self.move_in(&windows);
        let text = home.read(self.file);
        assert!(text.starts_with('\u{feff}'));
        assert_eq!(
            text.matches('\n').count(),
            text.matches("\r\n").count(),
            "{text:?}"
        );
        self.undo_after_a_change(&home, &windows);

        let home = self.move_in(self.fixture);
        assert!(!home.read(self.file).contains('\r'));
        let [section, name] = self.entry;
        let entry = &home.data(self.file)[section][name];
        assert_eq!(words(entry)[..3], [TOOLSCRIPT, "serve", "--config"]);
        assert_eq!(words(entry).len(), 4);
        assert_eq!(home.fates(entry, "github"), self.fates);
        self.check_launch(&home);
        home
    }

    /// Moves in, out and in again.
    fn move_in(&self, text: &str) -> Home {
        let home = Home::new();
        home.write(self.file, text);
        if let Some((file, rules)) = &self.rules {
            home.write(file, rules);
        }
        let (before, data) = (home.snapshot(), home.data(self.file));
        let said = home.init(self.client);
        let stays = format!("\"legacy\" stays: {}", self.why_legacy_stays);
        assert_has(
            &said,
            &["\"github\": ", &stays, "toolscript status --config "],
        );

        let [section, name] = self.entry;
        let now = home.data(self.file);
        let mut servers = names(&now[section]);
        servers.sort();
        assert_eq!(servers, ["legacy", name]);
        assert_eq!(now[section]["legacy"], data[section]["legacy"]);
        assert_eq!(comments(&home.read(self.file)), comments(text));
        assert!(!home.read(self.file).contains("API_KEY"));

        let after = home.snapshot();
        assert_has(&home.init(self.client), &["Nothing to change."]);
        assert_eq!(home.snapshot(), after);
        home.init(&format!("{} --undo", self.client));
        assert_eq!(home.snapshot(), before);
        assert_has(
            &home.init(&format!("{} --undo", self.client)),
            &["Nothing to undo"],
        );
        home.init(self.client);
        home
    }

    fn undo_after_a_change(&self, home: &Home, original: &str) {
        let comment = if self.file.ends_with(".toml") {
            "# mine\r\n"
        } else {
            "// mine\r\n"
        };
        home.write(self.file, home.read(self.file) + comment);
        home.init(&format!("{} --undo", self.client));
        let (text, data) = (home.read(self.file), home.data(self.file));
        assert_eq!(
            comments(&text),
            comments(&format!("{original}{comment}")),
            "{text}"
        );
        home.write(self.file, original);
        assert_eq!(data, home.data(self.file));
    }

    fn check_launch(&self, home: &Home) {
        let [section, name] = self.entry;
        let entry = &home.data(self.file)[section][name];
        // The test is of how the server starts, whatever the client's rules.
        let config = words(entry)[3];
        let mut ours = home.data(config);
        ours["approval"] = "allow".into();
        home.write(config, ours);
        let state = home.run(entry, "(await tools.mcp__github__look({})).json()");
        assert_eq!(state["args"], self.args);
        let has = |name: &str| state["env"].as_array().unwrap().contains(&name.into());
        assert!(has("API_KEY") && !has("TOOLSCRIPT_VAR_MY_TOKEN"));
        assert_eq!(has("AMBIENT"), self.inherits);
    }
}

#[test]
fn claude_code_moves_in_runs_and_moves_out() {
    let permissions = json!({
        "allow": ["Bash(ls)", "mcp__github", "mcp__github__renamed_long_ago"],
        "ask": ["mcp__github__fill*"],
        "deny": ["mcp__*__grow"],
    });
    let home = Case {
        client: "claude",
        file: ".claude.json",
        fixture: include_str!("../../fixtures/init/claude.json"),
        rules: Some((
            ".claude/settings.json",
            json!({ "permissions": permissions }),
        )),
        entry: ["mcpServers", "toolscript"],
        why_legacy_stays: "it uses the old SSE transport",
        fates: "allow allow deny ask",
        args: json!(["t0ken", "$HOME", "eu"]),
        inherits: true,
    }
    .check();
    assert_eq!(
        home.data(".claude/settings.json")["permissions"]["allow"][3],
        "mcp__toolscript"
    );
}

#[test]
fn codex_moves_in_runs_and_moves_out() {
    let home = Case {
        client: "codex",
        file: ".codex/config.toml",
        fixture: include_str!("../../fixtures/init/codex.toml"),
        rules: None,
        entry: ["mcp_servers", "toolscript"],
        why_legacy_stays: "it is turned off",
        fates: "allow allow gone ask",
        args: json!(["${MY_TOKEN}", "a#b"]),
        inherits: false,
    }
    .check();
    let entry = &home.data(".codex/config.toml")["mcp_servers"]["toolscript"];
    assert_eq!(entry["env_vars"], json!(["MY_TOKEN"]));
    assert_eq!(entry["default_tools_approval_mode"], "approve");
}

#[test]
fn cursor_moves_in_runs_and_moves_out() {
    let permissions =
        json!({ "allow": ["Mcp(GitHub:look)", "Mcp(*:grow)"], "deny": ["Mcp(github:gr*)"] });
    let home = Case {
        client: "cursor",
        file: ".cursor/mcp.json",
        fixture: include_str!("../../fixtures/init/cursor.json"),
        rules: Some((
            ".cursor/cli-config.json",
            json!({ "permissions": permissions }),
        )),
        entry: ["mcpServers", "toolscript"],
        why_legacy_stays: "it uses the old SSE transport",
        fates: "allow ask deny ask",
        args: json!(["t0ken", ""]),
        inherits: true,
    }
    .check();
    assert_eq!(
        home.data(".cursor/cli-config.json")["permissions"]["allow"][2],
        "Mcp(toolscript:*)"
    );
    // A list in this file would replace the one in Cursor's settings page.
    assert!(!home.path.join(".cursor/permissions.json").exists());
}

#[test]
fn vs_code_moves_in_runs_and_moves_out() {
    Case {
        client: "vscode",
        file: "project/.vscode/mcp.json",
        fixture: include_str!("../../fixtures/init/vscode.json"),
        rules: None,
        entry: ["servers", "toolscript-project"],
        why_legacy_stays: "it uses ${input:…}",
        fates: "ask ask ask ask",
        args: json!(["t0ken", "the open folder"]),
        inherits: true,
    }
    .check();
}

#[test]
fn gemini_cli_moves_in_runs_and_moves_out() {
    let home = Case {
        client: "gemini",
        file: ".gemini/settings.json",
        fixture: include_str!("../../fixtures/init/gemini.json"),
        rules: None,
        entry: ["mcpServers", "toolscript"],
        why_legacy_stays: "it uses the old SSE transport",
        fates: "allow allow deny allow",
        args: json!(["t0ken"]),
        inherits: true,
    }
    .check();
    let entry = &home.data(".gemini/settings.json")["mcpServers"]["toolscript"];
    assert_eq!(entry["trust"], true);
    assert_eq!(
        entry["env"],
        json!({ "TOOLSCRIPT_VAR_MY_TOKEN": "${MY_TOKEN}" })
    );
}

#[test]
fn qwen_code_moves_in_runs_and_moves_out() {
    let home = Case {
        client: "qwen",
        file: ".qwen/settings.json",
        fixture: include_str!("../../fixtures/init/qwen.json"),
        rules: None,
        entry: ["mcpServers", "toolscript"],
        why_legacy_stays: "it uses the old SSE transport",
        fates: "allow allow deny allow",
        args: json!(["t0ken"]),
        inherits: true,
    }
    .check();
    let settings = home.data(".qwen/settings.json");
    assert_eq!(
        settings["mcpServers"]["toolscript"]["alwaysLoadTools"],
        true
    );
    assert_eq!(
        settings["mcp"]["allowed"],
        json!(["git*", "legacy", "toolscript"])
    );
}

#[test]
fn opencode_moves_in_runs_and_moves_out() {
    Case {
        client: "opencode",
        file: "project/opencode.jsonc",
        fixture: include_str!("../../fixtures/init/opencode.jsonc"),
        rules: None,
        entry: ["mcp", "toolscript-project"],
        why_legacy_stays: "it uses {file:…}",
        fates: "allow allow deny deny",
        args: json!(["t0ken", "${HOME}"]),
        inherits: true,
    }
    .check();
}
