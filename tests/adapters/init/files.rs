//! How files are written and restored, and what the person is shown.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use super::home::{Home, names, server, words};
use crate::checks::assert_has;
use crate::cli::output;

const CURSOR: &str = ".cursor/mcp.json";

fn with_one_server() -> Home {
    let home = Home::new();
    home.write(
        CURSOR,
        json!({ "mcpServers": { "a": server(json!({ "args": ["s3cret"] })) } }),
    );
    home
}

fn change(home: &Home, file: &str, change: impl FnOnce(&mut Value)) {
    let mut data = home.data(file);
    change(&mut data);
    home.write(file, data);
}

fn our_file(home: &Home) -> String {
    words(&home.data(CURSOR)["mcpServers"]["toolscript"])[3].into()
}

#[test]
fn with_no_terminal_it_shows_the_plan_and_changes_nothing() {
    let home = Home::new();
    home.write(
        CURSOR,
        json!({ "mcpServers": { "a\u{1b}[2J\u{202e}": server(json!({})) } }),
    );
    let before = home.snapshot();
    let (code, stdout, _) = home.try_init("cursor");
    assert_eq!(code, 1);
    assert_has(&stdout, &["Move these user servers", "again with --yes"]);
    assert!(!stdout.contains(['\u{1b}', '\u{202e}']));
    assert_eq!(home.snapshot(), before);
    assert!(!home.path.join(".config").exists());
}

#[cfg(target_os = "linux")]
#[test]
fn on_a_terminal_it_asks_and_never_overwrites_what_changed_meanwhile() {
    use std::io::{Read, Write};

    use rustix::pty::{self, OpenptFlags};

    let home = with_one_server();
    let answer = |answer: &str, meanwhile: &dyn Fn()| {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY;
        let mut keyboard = fs::File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&keyboard).unwrap();
        let terminal = pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        let mut init = (home.command(crate::TOOLSCRIPT).args(["init", "cursor"]))
            .stdin(terminal.try_clone().unwrap())
            .stdout(terminal.try_clone().unwrap())
            .stderr(terminal)
            .spawn()
            .unwrap();
        let (mut screen, mut byte) = (Vec::new(), [0]);
        while !screen.ends_with(b"[N]o: ") {
            keyboard.read_exact(&mut byte).unwrap();
            screen.extend(byte);
        }
        meanwhile();
        writeln!(keyboard, "{answer}").unwrap();
        let code = init.wait().unwrap().code().unwrap();
        (code, names(&home.data(CURSOR)["mcpServers"]).join(" "))
    };
    assert_eq!(answer("", &|| {}), (1, "a".into()));
    let add = || {
        change(&home, CURSOR, |data| {
            data["mcpServers"]["b"] = server(json!({}))
        })
    };
    assert_eq!(answer("y", &add), (2, "a b".into()));
    assert_eq!(answer("y", &|| {}), (0, "toolscript".into()));
}

#[test]
fn secrets_are_for_the_owner_and_out_of_git_and_a_linked_dotfile_stays_a_link() {
    let home = with_one_server();
    let git = |args: &str| {
        output(
            home.command("git")
                .args(args.split(' '))
                .current_dir(&home.path),
        )
    };
    let mode = |path: &std::path::Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    let (link, real) = (home.path.join(CURSOR), home.path.join("cursor.json"));
    fs::rename(&link, &real).unwrap();
    symlink("../cursor.json", &link).unwrap();
    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    git("init");
    git("add --all");

    assert_has(&home.init("cursor"), &["git tracks", "do not commit it"]);
    assert!(link.is_symlink() && !home.read("cursor.json").contains("s3cret"));
    assert_eq!(mode(&real), 0o640);
    assert_eq!(
        git("ls-files --others --exclude-standard"),
        (0, String::new(), String::new())
    );
    let ours = fs::read_dir(home.path.join(".config/toolscript/clients")).unwrap();
    let modes: Vec<u32> = ours.map(|entry| mode(&entry.unwrap().path())).collect();
    assert_eq!(modes, [0o600; 3]);

    git(&format!("add --force {}", our_file(&home)));
    change(&home, CURSOR, |data| {
        data["mcpServers"]["b"] = server(json!({}))
    });
    assert_has(
        &home.try_init("cursor --yes").2,
        &["git tracks it", "Nothing was changed"],
    );
    home.init("cursor --undo");
    assert!(link.is_symlink() && home.read("cursor.json").contains("s3cret"));
}

#[test]
fn a_second_init_adds_a_new_server_to_the_same_entry_and_undo_brings_back_both() {
    let home = with_one_server();
    home.init("cursor");
    let b = server(json!({ "args": ["${env:MY_TOKEN}"] }));
    change(&home, CURSOR, |data| {
        data["mcpServers"]["a"] = json!({ "command": "another" });
        data["mcpServers"]["b"] = b.clone();
    });
    assert_has(
        &home.init("cursor"),
        &["\"a\" stays", "has another server of that name"],
    );
    let servers = &home.data(CURSOR)["mcpServers"];
    assert_eq!(names(servers), ["toolscript", "a"]);
    assert_eq!(home.fates(&servers["toolscript"], "b"), "ask ask ask ask");

    assert_has(
        &home.init("cursor --undo"),
        &["not all can be put back", "keep it as"],
    );
    assert_eq!(
        home.data(CURSOR)["mcpServers"],
        json!({ "a": { "command": "another" }, "b": b })
    );
    assert_eq!(
        home.snapshot()
            .values()
            .filter(|text| text.contains("s3cret"))
            .count(),
        1
    );
}

#[test]
fn undo_keeps_what_the_person_has_added_to_any_file() {
    let home = Home::new();
    home.write(
        ".claude.json",
        json!({ "mcpServers": { "a": server(json!({})) } }),
    );
    home.init("claude");
    let ours = words(&home.data(".claude.json")["mcpServers"]["toolscript"])[3].to_owned();
    change(&home, &ours, |data| {
        data["mcpServers"]["by hand"] = server(json!({}))
    });
    change(&home, ".claude.json", |data| data["numStartups"] = 2.into());
    home.write(
        ".claude/settings.json",
        json!({ "permissions": { "allow": ["mcp__toolscript", "Read"] } }),
    );

    home.init("claude --undo");
    assert_eq!(
        home.data(".claude.json"),
        json!({ "mcpServers": { "a": server(json!({})) }, "numStartups": 2 })
    );
    assert_eq!(
        home.data(".claude/settings.json"),
        json!({ "permissions": { "allow": ["Read"] } })
    );
    assert!(
        home.snapshot()
            .values()
            .any(|text| text.contains("by hand"))
    );
}

#[test]
fn toml_with_inline_tables_or_dotted_keys_moves_too() {
    for text in [
        "mcp_servers = { a = { command = 'x' } } # mine\nmodel = 'm'\n",
        "mcp_servers.a.command = 'x' # mine\nmodel = 'm'",
        "model = 'm'\n[mcp_servers]\na = { command = 'x' } # mine\n",
    ] {
        let (home, file) = (Home::new(), ".codex/config.toml");
        home.write(file, text);
        let before = home.data(file);
        home.init("codex");
        assert_eq!(names(&home.data(file)["mcp_servers"]), ["toolscript"]);
        assert_eq!(home.read(file).matches("# mine").count(), 1);
        home.write(file, home.read(file) + "# since\n");
        home.init("codex --undo");
        assert_eq!(home.data(file), before);
    }
}

#[test]
fn sign_in_settings_move_as_they_are_and_an_entry_made_by_hand_is_left_alone() {
    let home = Home::new();
    let hosted = json!({ "url": "http://127.0.0.1:1/mcp", "auth": { "CLIENT_ID": "id", "CLIENT_SECRET": "${env:KEY}" } });
    let by_hand = json!({ "command": "toolscript", "args": ["serve", "--config", "mine.json"] });
    let broken = json!({ "command": "x", "env": "s3cret" });
    let in_folder = json!({ "command": "x", "args": ["${workspaceFolder}"] });
    let servers =
        json!({ "toolscript": by_hand, "hosted": hosted, "broken": broken, "folder": in_folder });
    home.write(CURSOR, json!({ "mcpServers": servers }));
    assert_has(
        &home.init("cursor"),
        &[
            "its entry.env has the wrong type",
            "it depends on the open folder",
        ],
    );
    let servers = &home.data(CURSOR)["mcpServers"];
    assert_eq!(servers["toolscript"], by_hand);
    assert_eq!(
        servers["toolscript-2"]["env"],
        json!({ "TOOLSCRIPT_VAR_KEY": "${env:KEY}" })
    );
    // An editor fills in an unset variable with nothing.
    let moved = hosted.to_string().replace("${env:KEY}", "${KEY:-}");
    assert_eq!(
        home.data(words(&servers["toolscript-2"])[3]),
        json!({ "mcpServers": { "hosted": moved.parse::<serde_json::Value>().unwrap() } })
    );
}

#[test]
fn a_file_that_cannot_be_read_or_changed_is_named_and_nothing_is_lost() {
    let twice = r#"{"mcpServers": {"a": {"command": "x"}, "a": {"command": "s3cret"}}}"#;
    for (client, file, text, cause) in [
        ("cursor", CURSOR, "{\n\"mcpServers\": {\"s3cret\"", "line 2"),
        ("cursor", CURSOR, "[]", "expected an object"),
        (
            "cursor",
            CURSOR,
            r#"{"mcpServers": ["s3cret"]}"#,
            "mcpServers is not an object",
        ),
        ("cursor", CURSOR, twice, "given twice"),
        (
            "cursor",
            CURSOR,
            r#"{"mcpServers": {"a": {"command": "x"}}}"#,
            "read-only",
        ),
        ("codex", ".codex/config.toml", "\nkey = s3cret", "line 2"),
        (
            "claude",
            ".claude/settings.json",
            "{\"permissions\": ",
            "line 1",
        ),
    ] {
        let home = Home::new();
        home.write(file, text);
        fs::set_permissions(home.path.join(file), Permissions::from_mode(0o444)).unwrap();
        let before = home.snapshot();
        let (code, _, stderr) = home.try_init(&format!("{client} --yes"));
        assert_has(&stderr, &[file, cause]);
        assert!(code == 2 && !stderr.contains("s3cret"), "{stderr}");
        assert_eq!(home.snapshot(), before);
    }
}

#[test]
fn with_no_servers_it_says_where_it_looked() {
    let home = Home::new();
    home.write("project/.vscode/mcp.json", "");
    assert_has(
        &home.init("vscode"),
        &[
            "no servers to move",
            "Code/User/mcp.json",
            ".vscode/mcp.json",
        ],
    );
}

#[test]
fn a_write_that_fails_takes_back_those_before_it() {
    let home = Home::new();
    home.write(
        ".claude.json",
        json!({ "mcpServers": { "a": server(json!({})) } }),
    );
    home.write(".claude", "a file where the folder of settings should be");
    let before = home.snapshot();
    let (code, _, stderr) = home.try_init("claude --yes");
    assert_has(&stderr, &[".claude/settings.json", "Nothing was changed"]);
    assert_eq!((code, home.snapshot()), (2, before));
}
