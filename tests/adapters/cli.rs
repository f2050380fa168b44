//! The `toolscript` command.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::checks::assert_has;
use crate::stand_ins::entry;
use crate::{TOOLSCRIPT, is_alive, signal};

/// The exit code, standard output and standard error.
pub fn output(command: &mut Command) -> (i32, String, String) {
    let output = command.output().unwrap();
    (
        output.status.code().unwrap(),
        String::from_utf8(output.stdout).unwrap(),
        String::from_utf8(output.stderr).unwrap(),
    )
}

pub fn toolscript(folder: &Path, args: &[&str]) -> (i32, String, String) {
    output(Command::new(TOOLSCRIPT).args(args).current_dir(folder))
}

pub fn folder(files: &[(&str, &str)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }
    folder
}

#[test]
fn the_readme_s_script_summarizes_this_repository() {
    let (code, stdout, _) = toolscript(Path::new("."), &["run", "examples/summary.js"]);
    assert_eq!(code, 0, "{stdout}");
    assert_has(&stdout, &["Rust files", "src/scheduler"]);
}

#[test]
fn the_exit_code_tells_success_from_failure_from_misuse() {
    let here = folder(&[("ok.js", "\u{feff}1 + 1\r\n")]);
    assert_eq!(
        toolscript(here.path(), &["run", "ok.js"]),
        (0, "2\n".into(), String::new())
    );
    let (code, stdout, _) = toolscript(here.path(), &["run", "--json", "-e", "text(1);\nnull.a"]);
    let report: Value = serde_json::from_str(&stdout).unwrap();
    assert_eq!(
        (
            code,
            &report["ending"],
            &report["output"],
            &report["error"]["line"]
        ),
        (1, &json!("failed"), &json!("1"), &json!(2))
    );
    for (args, named) in [
        (["run", "gone.js"].as_slice(), "gone.js"),
        (&["run", "-e", "1", "--root", "gone"], "--root"),
        (&["qwen", "task"], "--yolo"),
    ] {
        let (code, _, stderr) = toolscript(here.path(), args);
        assert!(code == 2 && stderr.contains(named), "{stderr}");
    }
}

#[test]
fn the_file_tools_read_files_as_they_are_saved_and_stay_inside_the_root() {
    let here = folder(&[
        ("secret", "x"),
        ("root/a.txt", "\u{feff}one\r\ntwo\r\n"),
        ("root/d/b.txt", "two"),
        ("root/.gitignore", "c.txt"),
        ("root/c.txt", "two"),
    ]);
    #[cfg(unix)]
    for (target, link) in [("../secret", "root/link.txt"), ("..", "root/up")] {
        std::os::unix::fs::symlink(target, here.path().join(link)).unwrap();
    }
    let run = |source| toolscript(here.path(), &["run", "--root", "root", "-e", source]).1;
    assert_eq!(
        run(
            "[await tools.glob('**/*.txt'), await tools.glob('up/*'), await tools.read_file('a.txt')]"
        ),
        "[[\"a.txt\",\"d/b.txt\"],[],\"one\\r\\ntwo\\r\\n\"]\n"
    );
    assert_eq!(
        run(
            "(await tools.grep({pattern: '^(two|x)$', glob: '*.txt'})).map(Object.values).join(' ')"
        ),
        "a.txt,2,two d/b.txt,1,two\n"
    );
    for escape in [
        "tools.read_file('../secret')",
        "tools.read_file('../gone')",
        "tools.read_file('link.txt')",
        "tools.read_file('up/secret')",
        "tools.glob('../*')",
    ] {
        assert_has(&run(escape), &["the root"]);
    }
}

#[test]
fn configured_servers_can_be_run_listed_and_searched() {
    let config =
        json!({ "mcpServers": { "m": entry("handshake", json!({ "args": ["${WORD}"] })) } });
    let here = folder(&[("c.json", &config.to_string())]);
    let run = |args: &[&str]| {
        output(
            Command::new(TOOLSCRIPT)
                .args(args)
                .args(["--config", "c.json"])
                .env("WORD", "a b")
                .current_dir(&here),
        )
    };
    let script = "(await tools.mcp__m__look()).json().args";
    assert_has(&run(&["run", "-e", script]).1, &["denied", "--yes"]);
    assert_eq!(run(&["run", "-e", script, "--yes"]).1, "[\"a b\"]\n");
    assert_has(&run(&["tools"]).1, &["Servers: m.", "Listing the 75 tools"]);
    assert_eq!(
        serde_json::from_str::<Value>(&run(&["search", "counting", "--json"]).1).unwrap()["tools"]
            [0]["name"],
        "mcp__m__count"
    );
}

#[test]
fn an_entry_that_points_back_at_toolscript_does_not_recurse() {
    let config = json!({ "mcpServers": { "me": { "command": TOOLSCRIPT, "args": ["serve", "--config", "c.json"] } } });
    let (code, stdout, stderr) = toolscript(
        folder(&[("c.json", &config.to_string())]).path(),
        &["run", "-e", "1", "--config", "c.json"],
    );
    assert!(
        code == 0 && stdout == "1\n" && stderr.contains("points back at toolscript"),
        "{stderr}"
    );
}

#[test]
fn no_server_outlives_a_signal() {
    let config =
        json!({ "mcpServers": { "m": entry("stubborn", json!({ "approval": "allow" })) } });
    let here = folder(&[("c.json", &config.to_string())]);
    for name in ["INT", "TERM", "QUIT"] {
        let mut serve = Command::new(TOOLSCRIPT);
        let mut serve = serve
            .args(["serve", "--config", "c.json"])
            .current_dir(&here)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let hello = json!({ "protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": { "name": "t", "version": "1" } });
        let exec = json!({ "name": "exec", "arguments": { "source": "(await tools.mcp__m__look()).json().pid" } });
        for (id, method, params) in [(1, "initialize", hello), (2, "tools/call", exec)] {
            writeln!(
                serve.stdin.as_ref().unwrap(),
                "{}",
                json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
            )
            .unwrap();
        }
        let answer: Value = serde_json::from_str(
            &BufReader::new(serve.stdout.as_mut().unwrap())
                .lines()
                .nth(1)
                .unwrap()
                .unwrap(),
        )
        .unwrap();
        let (pid, _open) = (
            answer["result"]["content"][0]["text"].as_str().unwrap(),
            serve.stdin.take(),
        );
        assert!(is_alive(pid));
        signal(name, &serve.id().to_string());
        assert!(serve.wait().unwrap().success() && !is_alive(pid));
    }
}

#[cfg(target_os = "linux")]
#[test]
fn grep_reads_what_it_can_and_heeds_no_gitignore_above_the_repository() {
    use std::os::unix::{ffi::OsStrExt, fs::PermissionsExt};

    let here = folder(&[
        (".gitignore", "*"),
        ("repo/.git/HEAD", ""),
        ("repo/a", "x"),
        ("repo/locked", "y"),
    ]);
    let repo = here.path().join("repo");
    std::fs::write(repo.join(std::ffi::OsStr::from_bytes(b"b\xff")), "x").unwrap();
    std::fs::set_permissions(repo.join("locked"), PermissionsExt::from_mode(0o0)).unwrap();
    let script = "(await tools.grep({pattern: 'x'})).map(found => found.path).join()";
    assert_eq!(toolscript(&repo, &["run", "-e", script]).1, "a,b\u{fffd}\n");
}

/// The command on a terminal of its own.
#[cfg(target_os = "linux")]
pub struct Terminal {
    keyboard: std::fs::File,
    command: std::process::Child,
}

#[cfg(target_os = "linux")]
impl Terminal {
    /// A "y" has been typed ahead.
    pub fn run(folder: &Path, args: &[&str]) -> Self {
        use rustix::pty;

        let flags = pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC;
        let mut keyboard = std::fs::File::from(pty::openpt(flags).unwrap());
        pty::unlockpt(&keyboard).unwrap();
        let terminal = || pty::ioctl_tiocgptpeer(&keyboard, flags).unwrap();
        let (input, output, errors) = (terminal(), terminal(), terminal());
        keyboard.write_all(b"y\n").unwrap();
        let mut command = Command::new(TOOLSCRIPT);
        command.args(args).current_dir(folder).env("TERM", "xterm");
        let command = command
            .stdin(input)
            .stdout(output)
            .stderr(errors)
            .spawn()
            .unwrap();
        Self { keyboard, command }
    }

    pub fn read_until(&mut self, end: &str) -> String {
        let (mut screen, mut byte) = (Vec::new(), [0]);
        while !screen.ends_with(end.as_bytes()) {
            let read = std::io::Read::read_exact(&mut self.keyboard, &mut byte);
            read.unwrap_or_else(|_| panic!("no {end:?} in {}", String::from_utf8_lossy(&screen)));
            screen.extend(byte);
        }
        String::from_utf8(screen).unwrap()
    }

    /// Gives what was shown up to the prompt.
    pub fn answer(&mut self, prompt: &str, line: &str) -> String {
        let screen = self.read_until(prompt);
        writeln!(self.keyboard, "{line}").unwrap();
        screen
    }
}

#[cfg(target_os = "linux")]
impl Drop for Terminal {
    fn drop(&mut self) {
        signal("TERM", &self.command.id().to_string());
        self.command.wait().unwrap();
    }
}

#[cfg(target_os = "linux")]
#[test]
fn what_is_typed_before_a_question_does_not_answer_it() {
    let config = json!({ "mcpServers": { "m": entry("handshake", json!({})) } });
    let here = folder(&[("c.json", &config.to_string())]);
    let script = "tools.mcp__m__count({a: [1]})";
    let mut terminal = Terminal::run(here.path(), &["run", "--config", "c.json", "-e", script]);
    assert_has(
        &terminal.answer("[N]o:", "n"),
        &["{\"a\": [1]}\r\nAllow \"mcp__m__count\"?"],
    );
    terminal.read_until("did not approve");
}

#[test]
fn check_lists_the_mistakes_and_runs_nothing() {
    let check = |args: &[&str]| toolscript(Path::new("."), &[&["run", "--check"], args].concat());
    assert_eq!(
        check(&["-e", "text(1); for (;;) {}"]),
        (0, "No mistake was found.\n".into(), String::new())
    );
    let wrong = "await tools.glob({patern: '*'});\ntext(pahts)";
    let (code, stdout, _) = check(&["-e", wrong]);
    assert_has(
        &stdout,
        &["Did you mean pattern?", "line 2", "pahts is not defined"],
    );
    assert!(code == 1 && !stdout.contains("Additional"), "{stdout}");
    let found: Value = serde_json::from_str(&check(&["--json", "-e", wrong]).1).unwrap();
    assert_eq!(found["mistakes"][1]["line"], 2);
}
