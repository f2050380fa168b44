//! The choices that editors keep in a database, and the clients that share `.mcp.json`.

use serde_json::{Value, json};

use super::home::{Home, server};
use crate::checks::assert_has;

const CURSOR_SETTINGS: &str = "src.vs.platform.reactivestorage.browser.reactiveStorageServiceImpl.persistentStorage.applicationUser";

fn user_folder(editor: &str) -> String {
    if cfg!(target_os = "macos") {
        format!("Library/Application Support/{editor}/User")
    } else {
        format!(".config/{editor}/User")
    }
}

fn choose(home: &Home, editor: &str, storage: &str, values: Value) {
    let folder = home.path.join(user_folder(editor)).join(storage);
    std::fs::create_dir_all(&folder).unwrap();
    let database = rusqlite::Connection::open(folder.join("state.vscdb")).unwrap();
    let table = "CREATE TABLE ItemTable (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB)";
    database.execute(table, []).unwrap();
    for (key, value) in values.as_object().unwrap() {
        let row = (key, value.to_string());
        database
            .execute("INSERT INTO ItemTable VALUES (?, ?)", row)
            .unwrap();
    }
}

fn choose_in(home: &Home, editor: &str, workspace: Value, values: Value) {
    let storage = "workspaceStorage/0a1b";
    home.write(
        &format!("{}/{storage}/workspace.json", user_folder(editor)),
        workspace,
    );
    choose(home, editor, storage, values);
}

fn servers(names: &[&str]) -> Value {
    names
        .iter()
        .map(|&name| (name, server(json!({}))))
        .collect()
}

#[test]
fn what_was_chosen_in_vs_code_s_menus_holds() {
    let home = Home::new();
    let file = format!("{}/mcp.json", user_folder("Code"));
    home.write(
        &file,
        json!({ "servers": servers(&["some", "all", "picked", "off", "hidden"]) }),
    );
    let id = |name| format!("mcp.config.usrlocal.{name}");
    let announced = json!({ "serverName": "The Mock Server v2", "tools": [{ "name": "count", "serverToolName": "count" }] });
    let choices = json!({
        "mcp.enablement": [[id("off"), false], [id("all"), true]],
        "mcpToolCache": { "serverTools": [[id("some"), announced]] },
        "chat/autoconfirm": { "mcp_the_mock_serv_count": true, "mcp_picked_look": true, "mcp_picked_grow": true },
        "chat/servers/autoconfirm": [id("all")],
        "chat/selectedTools": {
            "version": 2,
            "toolSetEntries": [[id("picked"), false], [id("hidden"), false]],
            "toolEntries": [["mcp_the_mock_serv_grow", false], ["mcp_picked_look", true], ["mcp_picked_count", true]],
        },
    });
    choose(&home, "Code", "globalStorage", choices);

    let stays = [
        "\"off\" stays: it is turned off",
        "\"hidden\" stays: all its tools are denied",
    ];
    assert_has(&home.init("vscode"), &stays);
    let entry = &home.data(&file)["servers"]["toolscript"];
    assert_eq!(home.fates(entry, "some"), "ask allow deny ask");
    assert_eq!(home.fates(entry, "all"), "allow allow allow allow");
    assert_eq!(home.fates(entry, "picked"), "allow ask deny deny");
}

#[test]
fn a_choice_for_one_workspace_holds_for_its_own_server_and_keeps_a_user_s_server_in_place() {
    let home = Home::new();
    home.write(
        &format!("{}/mcp.json", user_folder("Code")),
        json!({ "servers": servers(&["shared"]) }),
    );
    home.write(
        "project/.vscode/mcp.json",
        json!({ "servers": servers(&["own"]) }),
    );
    let choices = json!({
        "mcp.enablement": [["mcp.config.usrlocal.shared", false]],
        "chat/autoconfirm": ["mcp_own_count"],
    });
    choose_in(
        &home,
        "Code",
        json!({ "folder": "file://PROJECT" }),
        choices,
    );

    assert_has(
        &home.init("vscode"),
        &["\"shared\" stays: it depends on the open folder"],
    );
    let entry = &home.data("project/.vscode/mcp.json")["servers"]["toolscript-project"];
    assert_eq!(home.fates(entry, "own"), "ask allow ask ask");
}

#[test]
fn a_server_stays_if_vs_code_s_choices_for_it_cannot_be_placed() {
    let home = Home::new();
    let names = ["one", "two", "remote"];
    home.write(
        &format!("{}/mcp.json", user_folder("Code")),
        json!({ "servers": servers(&names) }),
    );
    let cached =
        |name| json!([format!("mcp.config.usrlocal.{name}"), { "serverName": "postgres" }]);
    let choices = json!({
        "mcpToolCache": { "serverTools": [cached("one"), cached("two")] },
        "chat/autoconfirm": ["mcp_postgres_grow"],
    });
    choose(&home, "Code", "globalStorage", choices);
    let remote = json!({ "folder": "vscode-remote://ssh-remote%2Bbox/app" });
    choose_in(
        &home,
        "Code",
        remote,
        json!({ "mcp.enablement": [["mcp.config.usrlocal.remote", false]] }),
    );
    assert_has(
        &home.init("vscode"),
        &[
            "\"one\" stays: VS Code's choices for its tools cannot be told from",
            "\"remote\" stays: it has settings of its own in a window",
            "Nothing to change.",
        ],
    );
}

#[test]
fn what_was_chosen_on_cursor_s_settings_page_holds() {
    let home = Home::new();
    home.write(
        ".cursor/mcp.json",
        json!({ "mcpServers": servers(&["m", "off", "elsewhere"]) }),
    );
    home.write(
        "project/.cursor/mcp.json",
        json!({ "mcpServers": servers(&["own", "new"]) }),
    );
    let choices = json!({
        "cursor/disabledGlobalMcpServers": ["user-off"],
        "cursor/approvedProjectMcpServers": ["project-0-project-own:0123456789abcdef", "project-0-other-new"],
        CURSOR_SETTINGS: {
            "mcpDisabledTools": ["user-m|grow", "project-0-project-own|look", "user-own|count"],
            "composerState": { "mcpAllowedTools": ["user-m:count", "user-m:grow"] },
        },
    });
    choose(&home, "Cursor", "globalStorage", choices);
    let off = json!({ "cursor/disabledMcpServers": ["user-elsewhere"] });
    choose_in(&home, "Cursor", json!({ "folder": "file://OTHER" }), off);

    assert_has(
        &home.init("cursor"),
        &[
            "\"off\" stays: it is turned off",
            "\"elsewhere\" stays: it depends on the open folder",
            "\"new\" stays: it is not approved",
        ],
    );
    let entry = &home.data(".cursor/mcp.json")["mcpServers"]["toolscript"];
    assert_eq!(home.fates(entry, "m"), "ask allow deny ask");
    let entry = &home.data("project/.cursor/mcp.json")["mcpServers"]["toolscript-project"];
    assert_eq!(home.fates(entry, "own"), "deny ask ask ask");
}

#[test]
fn a_database_that_cannot_be_read_is_named_and_nothing_moves() {
    let home = Home::new();
    home.write(".cursor/mcp.json", json!({ "mcpServers": servers(&["m"]) }));
    let database = format!("{}/globalStorage/state.vscdb", user_folder("Cursor"));
    home.write(&database, "not a database");
    let before = home.snapshot();
    let (code, _, stderr) = home.try_init("cursor --yes");
    assert_eq!(code, 2);
    assert_has(&stderr, &["state.vscdb: file is not a database"]);
    assert_eq!(home.snapshot(), before);
}

#[test]
fn a_server_stays_in_a_shared_file_if_another_client_denies_it_something() {
    let home = Home::new();
    home.write(
        "project/.mcp.json",
        json!({ "mcpServers": servers(&["qwen", "code", "free"]) }),
    );
    home.write(
        ".claude/settings.json",
        json!({ "enableAllProjectMcpServers": true }),
    );
    home.write(
        ".qwen/settings.json",
        json!({ "permissions": { "deny": ["mcp__qwen__grow"] } }),
    );
    let off = json!({ "mcp.enablement": [["workspace-dot-mcp.0.code", false]] });
    choose_in(&home, "Code", json!({ "folder": "file://PROJECT" }), off);
    assert_has(
        &home.init("claude"),
        &[
            "\"qwen\" stays: Qwen Code also reads this file, and treats it differently",
            "\"code\" stays: VS Code also reads this file",
            "\"free\": ask",
        ],
    );
}

#[test]
fn a_project_s_server_stays_if_cursor_has_approved_none() {
    let home = Home::new();
    home.write(
        "project/.cursor/mcp.json",
        json!({ "mcpServers": servers(&["cloned"]) }),
    );
    choose(&home, "Cursor", "globalStorage", json!({}));
    assert_has(
        &home.init("cursor"),
        &["\"cloned\" stays: it is not approved"],
    );
}

#[test]
fn an_approval_goes_neither_to_a_server_with_a_like_name_nor_to_another_window() {
    let mut home = Home::new();
    let names = ["company-database-dev", "company-database-prod"];
    home.write(
        &format!("{}/mcp.json", user_folder("Code")),
        json!({ "servers": servers(&names) }),
    );
    let cache = names.map(|name| json!([format!("mcp.config.usrlocal.{name}"), {}]));
    let choices = json!({ "mcpToolCache": { "serverTools": cache }, "chat/autoconfirm": ["mcp_company-datab_grow"] });
    choose(&home, "Code", "globalStorage", choices);
    home.write("project/.git/HEAD", "");
    home.write(
        "project/sub/.vscode/mcp.json",
        json!({ "servers": servers(&["db"]) }),
    );
    let at_the_root = json!({ "chat/autoconfirm": ["mcp_db_grow"] });
    choose_in(
        &home,
        "Code",
        json!({ "folder": "file://PROJECT" }),
        at_the_root,
    );

    home.folder = "project/sub";
    assert_has(&home.init("vscode"), &["\"company-database-prod\" stays"]);
    let entry = &home.data("project/sub/.vscode/mcp.json")["servers"]["toolscript-project"];
    assert_eq!(home.fates(entry, "db"), "ask ask ask ask");
}
