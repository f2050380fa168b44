//! What `init` needs to know of a client. Each has a file here.

mod claude;
mod codex;
mod cursor;
mod editor_state;
mod gemini;
mod opencode;
mod qwen;
mod rules;
mod vscode;
mod vscode_menus;

use std::fmt;
use std::path::{Path, PathBuf};

use clap::ValueEnum;
use serde_json::{Value, json};

pub use self::editor_state::EditorState;
use super::access::{Permission, Verdict};
use super::entry::MovedEntry;
use super::files::{Files, about};
use super::variables::{OF_WORKSPACE, Syntax};
use super::{Object, Result, disk, edit};

#[derive(Clone, Copy, ValueEnum)]
pub enum ClientName {
    Claude,
    Codex,
    Cursor,
    Vscode,
    Gemini,
    Qwen,
    Opencode,
}

impl ClientName {
    pub fn client(self) -> &'static dyn Client {
        match self {
            Self::Claude => &claude::Claude,
            Self::Codex => &codex::Codex,
            Self::Cursor => &cursor::Cursor,
            Self::Vscode => &vscode::VsCode,
            Self::Gemini => &gemini::Gemini,
            Self::Qwen => &qwen::QwenCode,
            Self::Opencode => &opencode::Opencode,
        }
    }
}

impl fmt::Display for ClientName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

pub trait Client {
    fn title(&self) -> &'static str;

    /// Which of the client's rules `init` cannot see or carry over.
    fn caveat(&self) -> &'static str;

    fn syntax(&self) -> Syntax;

    /// Whether it supports elicitation.
    fn shows_questions(&self) -> bool;

    /// Whether its servers inherit its environment.
    fn passes_environment(&self) -> bool {
        true
    }

    /// Where it looks for servers when it runs in `project`, the user's files first.
    fn sources(&self, files: &Files, project: &Path) -> Vec<Source>;

    /// The folders that it is known to have run in.
    fn projects(&self, _files: &Files) -> Result<Vec<PathBuf>> {
        Ok(Vec::new())
    }

    /// How it treats a server in `project`, or else where no project has settings.
    fn verdict(
        &self,
        files: &Files,
        server: &ClientServer,
        project: Option<&Path>,
    ) -> Result<Verdict>;

    /// Translates the keys that only this client has. The error says why the server cannot move.
    fn adapt(&self, _entry: &mut MovedEntry) -> Result<(), String> {
        Ok(())
    }

    /// Our entry, for `exec` to be allowed or asked about as far as an entry can say so.
    fn entry(&self, command: &str, args: &[&str], _policy: Permission) -> Value {
        json!({ "type": "stdio", "command": command, "args": args })
    }

    /// Makes a variable reach our entry, if it would not by itself.
    fn pass_variable(
        &self,
        files: &mut Files,
        source: &Source,
        name: &str,
        variable: &str,
    ) -> Result<()> {
        let reference = match self.syntax() {
            Syntax::Editor if OF_WORKSPACE.contains(&variable) => format!("${{{variable}}}"),
            Syntax::Editor => format!("${{env:{variable}}}"),
            _ => return Ok(()),
        };
        source.pass_privately(files, name, variable, reference)
    }

    /// Puts our entry on the lists of servers that may start.
    fn admit(&self, _files: &mut Files, _source: &Source, _name: &str) -> Result<()> {
        Ok(())
    }

    /// Adds a rule that allows our entry's tools, or asks about its `exec`, where a file can hold one.
    fn set_policy(
        &self,
        _files: &mut Files,
        _source: &Source,
        _name: &str,
        _policy: Permission,
    ) -> Result<()> {
        Ok(())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    User,
    Project,
    /// Claude Code's servers for one person in one project.
    Local,
    /// An administrator's or another client's. Its servers are not moved, but its names count.
    Foreign,
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::User => "user",
            Self::Project => "project",
            Self::Local => "local",
            Self::Foreign => "foreign",
        })
    }
}

/// A place where a client keeps servers by name.
#[derive(Clone)]
pub struct Source {
    pub scope: Scope,
    /// The folder that it holds in and below. `None` if it holds everywhere.
    pub project: Option<PathBuf>,
    pub file: PathBuf,
    pub section: Vec<String>,
}

impl Source {
    fn user(file: PathBuf, section: &[&str]) -> Self {
        Self {
            scope: Scope::User,
            project: None,
            file,
            section: edit::owned(section),
        }
    }

    /// A file in `project`, or in a folder above it.
    fn project(project: &Path, file: PathBuf, section: &[&str]) -> Self {
        let owner = project.ancestors().find(|folder| file.starts_with(folder));
        Self {
            scope: Scope::Project,
            project: Some(owner.unwrap_or(project).into()),
            ..Self::user(file, section)
        }
    }

    pub fn holds_in(&self, folder: &Path) -> bool {
        self.project
            .as_ref()
            .is_none_or(|project| folder.starts_with(project))
    }

    /// Whether there is a folder in which both hold.
    pub fn overlaps(&self, other: &Self) -> bool {
        match (&self.project, &other.project) {
            (Some(ours), Some(theirs)) => self.holds_in(theirs) || other.holds_in(ours),
            _ => true,
        }
    }

    fn with_scope(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    /// Equal for two names of one place.
    pub fn place(&self) -> (PathBuf, Vec<String>) {
        (disk::real_path(&self.file), self.section.clone())
    }

    /// The keys that lead to something inside the section.
    pub fn keys(&self, inside: &[&str]) -> Vec<String> {
        [self.section.clone(), edit::owned(inside)].concat()
    }

    pub fn servers(&self, files: &Files) -> Result<Object> {
        match edit::at(&*files.read(&self.file)?, &self.section) {
            None | Some(Value::Null) => Ok(Object::new()),
            Some(Value::Object(servers)) => Ok(servers.clone()),
            Some(_) => Err(about(
                &self.file,
                format!("{} is not an object", self.section.join(".")),
            )
            .into()),
        }
    }

    /// Under this name the gateway fills the variable in, but its servers do not inherit it.
    fn pass_privately(
        &self,
        files: &mut Files,
        name: &str,
        variable: &str,
        reference: String,
    ) -> Result<()> {
        let keys = self.keys(&[name, "env", &format!("TOOLSCRIPT_VAR_{variable}")]);
        files.add(&self.file, &keys, reference.into())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.file.display())?;
        match &self.project {
            Some(project) if self.scope == Scope::Local => {
                write!(f, " (for {})", project.display())
            }
            _ => Ok(()),
        }
    }
}

pub struct ClientServer<'a> {
    pub name: &'a str,
    pub entry: &'a Value,
    pub scope: Scope,
}

impl ClientServer<'_> {
    /// The client's verdict, with what holds in all clients.
    pub fn verdict(
        &self,
        client: &dyn Client,
        files: &Files,
        project: Option<&Path>,
    ) -> Result<Verdict> {
        if self.entry["disabled"] == true || self.entry["enabled"] == false {
            return Ok(Verdict::turned_off());
        }
        Ok(match client.verdict(files, self, project)? {
            Verdict::Runs(access)
                if !access.has(Permission::Allow) && !access.has(Permission::Ask) =>
            {
                Verdict::Off("all its tools are denied".into())
            }
            verdict => verdict,
        })
    }
}

/// A path that the client takes from an environment variable.
fn path_from(variable: &str) -> Option<PathBuf> {
    std::path::absolute(std::env::var_os(variable)?).ok()
}

/// An administrator's folder, which has one name under `/etc` and another on macOS.
fn system_folder(unix: &str, mac: &str, windows: &str) -> PathBuf {
    match std::env::consts::OS {
        "macos" => Path::new("/Library/Application Support").join(mac),
        "windows" => windows.into(),
        _ => Path::new("/etc").join(unix),
    }
}

/// The root of the repository that holds `project`, or else `project`.
fn repository(project: &Path) -> &Path {
    let mut folders = project.ancestors();
    folders
        .find(|folder| folder.join(".git").exists())
        .unwrap_or(project)
}

/// Each of `names` in each folder from the repository's root down to `project`.
fn down_to(project: Option<&Path>, names: &[&str]) -> Vec<PathBuf> {
    let Some(project) = project else {
        return Vec::new();
    };
    let root = repository(project);
    let folders: Vec<&Path> = project
        .ancestors()
        .filter(|folder| folder.starts_with(root))
        .collect();
    let folders = folders.into_iter().rev();
    folders
        .flat_map(|folder| names.iter().map(|name| folder.join(name)))
        .collect()
}

/// The files in `folder` with this ending, by name.
fn files_in(folder: &Path, ending: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|found| found == ending));
    paths.sort();
    paths
}

fn keys_as_paths(section: &Value) -> Vec<PathBuf> {
    let members = section.as_object().into_iter().flatten();
    members.map(|(key, _)| key.into()).collect()
}
