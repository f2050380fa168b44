//! A temporary home with a project in it, and what a client would do with an entry there.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::{Value, json};

use crate::TOOLSCRIPT;
use crate::cli::output;

pub struct Home {
    pub path: PathBuf,
    /// The working directory, inside the home.
    pub folder: &'static str,
    _scratch: tempfile::TempDir,
}

/// A server's entry in the usual spelling.
pub fn server(more: Value) -> Value {
    crate::stand_ins::entry("handshake", more)
}

impl Home {
    pub fn new() -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let path = scratch.path().canonicalize().unwrap();
        for project in ["project", "other"] {
            std::fs::create_dir(path.join(project)).unwrap();
        }
        Self {
            path,
            folder: "project",
            _scratch: scratch,
        }
    }

    /// Fills in `PROGRAM`, the mock server, and the folders `PROJECT` and `OTHER`.
    pub fn write(&self, name: &str, content: impl ToString) {
        let text = (content.to_string())
            .replace(
                "PROGRAM",
                std::env::current_exe().unwrap().to_str().unwrap(),
            )
            .replace("PROJECT", self.path.join("project").to_str().unwrap())
            .replace("OTHER", self.path.join("other").to_str().unwrap());
        let path = self.path.join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, text).unwrap();
    }

    pub fn read(&self, name: impl AsRef<Path>) -> String {
        std::fs::read_to_string(self.path.join(name)).unwrap()
    }

    pub fn data(&self, name: &str) -> Value {
        let text = self.read(name);
        let text = text.trim_start_matches('\u{feff}');
        if name.ends_with(".toml") {
            return toml_edit::de::from_str(text).unwrap();
        }
        jsonc_parser::parse_to_serde_value(text, &Default::default()).unwrap()
    }

    /// The text of every file, but for our `.gitignore`.
    pub fn snapshot(&self) -> BTreeMap<PathBuf, String> {
        let walk = ignore::WalkBuilder::new(&self.path)
            .standard_filters(false)
            .build();
        let paths = walk.map(|entry| entry.unwrap().into_path());
        let files = paths.filter(|path| path.is_file() && !path.ends_with("clients/.gitignore"));
        files.map(|path| (path.clone(), self.read(path))).collect()
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .env("HOME", &self.path)
            .env("PATH", std::env::var_os("PATH").unwrap())
            .current_dir(self.path.join(self.folder));
        command
    }

    pub fn try_init(&self, args: &str) -> (i32, String, String) {
        output(self.command(TOOLSCRIPT).arg("init").args(args.split(' ')))
    }

    /// Runs `init --yes`, which must succeed and print no secret.
    pub fn init(&self, args: &str) -> String {
        let (code, stdout, stderr) = self.try_init(&format!("{args} --yes"));
        assert_eq!((code, &*stderr), (0, ""), "{stdout}");
        assert!(!stdout.contains("s3cret"), "{stdout}");
        stdout
    }

    /// Runs a script with an entry's program, configuration and variables. `MY_TOKEN` is `t0ken`.
    pub fn run(&self, entry: &Value, script: &str) -> Value {
        let words = words(entry);
        let mut command = self.command(words[0]);
        command
            .args(["run", "--config", words[3], "-e", script])
            .env("AMBIENT", "1");
        match entry["env"].as_object() {
            None => drop(command.env("MY_TOKEN", "t0ken")),
            Some(env) => {
                for (name, reference) in env {
                    let value = match reference.as_str().unwrap() {
                        "${MY_TOKEN}" | "${env:MY_TOKEN}" => "t0ken",
                        "${workspaceFolderBasename}" => "the open folder",
                        _ => "",
                    };
                    command.env(name, value);
                }
            }
        }
        let (code, stdout, stderr) = output(&mut command);
        assert_eq!(code, 0, "{stdout}{stderr}");
        serde_json::from_str(stdout.lines().next().unwrap()).unwrap()
    }

    /// What becomes of calls to a server's `look` (read-only), `count`, `grow` and `filler0`.
    pub fn fates(&self, entry: &Value, server: &str) -> String {
        let script = format!(
            "const fates = [];
            for (const tool of ['look', 'count', 'grow', 'filler0']) {{
                const name = {} + tool;
                if (!ALL_TOOLS.some(known => known.name === name)) {{ fates.push('gone'); continue; }}
                const refusal = error => /needs approval/.test(error) ? 'ask' : /\"deny\"/.test(error) ? 'deny' : error;
                fates.push(await tools[name]({{}}).then(() => 'allow', refusal));
            }}
            text(JSON.stringify(fates.join(' ')))",
            json!(format!("mcp__{server}__"))
        );
        self.run(entry, &script).as_str().unwrap().into()
    }
}

/// An entry's command line.
pub fn words(entry: &Value) -> Vec<&str> {
    let listed = entry["args"].as_array().or(entry["command"].as_array());
    let listed = listed.unwrap_or_else(|| panic!("no entry: {entry}"));
    let words = [&entry["command"]].into_iter().chain(listed);
    words.filter_map(Value::as_str).collect()
}

pub fn names(section: &Value) -> Vec<&str> {
    section
        .as_object()
        .unwrap()
        .keys()
        .map(String::as_str)
        .collect()
}
