//! What a person chose in the menus and prompts of VS Code, or of an editor made from it. The
//! editor keeps that in SQLite: one database for the person, and one for each workspace.

use std::path::{Path, PathBuf};

use etcetera::BaseStrategy;
use rusqlite::{Connection, OpenFlags, OptionalExtension};
use serde_json::Value;

use crate::init::access::Verdict;
use crate::init::files::{Files, about};
use crate::init::{Object, Result};

/// The folder of the editor's default profile.
pub fn user_folder(files: &Files, editor: &str) -> PathBuf {
    let settings = match etcetera::choose_base_strategy() {
        Ok(folders) if !cfg!(target_os = "macos") => folders.config_dir(),
        _ => files.home.join("Library/Application Support"),
    };
    settings.join(editor).join("User")
}

/// Each database is held as one object, with the keys that were asked for.
pub struct EditorState {
    /// Whether the person's database exists.
    pub is_installed: bool,
    pub global: Value,
    workspaces: Vec<Workspace>,
}

struct Workspace {
    /// `None` for a window with several folders, a remote one, or none.
    folder: Option<PathBuf>,
    values: Value,
}

impl EditorState {
    pub fn read(files: &Files, editor: &str, keys: &[&str]) -> Result<Self> {
        let user = user_folder(files, editor);
        let read = |folder: &Path| {
            let path = folder.join("state.vscdb");
            read_database(&path, keys).map_err(|error| about(&path, error))
        };
        let mut workspaces = Vec::new();
        let entries = std::fs::read_dir(user.join("workspaceStorage"));
        for entry in entries.into_iter().flatten() {
            let storage = entry?.path();
            let values = read(&storage)?;
            if values.is_empty() {
                continue;
            }
            let description = files.read(&storage.join("workspace.json"))?;
            workspaces.push(Workspace {
                folder: description["folder"].as_str().and_then(local_folder),
                values: values.into(),
            });
        }
        Ok(Self {
            is_installed: user.join("globalStorage/state.vscdb").exists(),
            global: read(&user.join("globalStorage"))?.into(),
            workspaces,
        })
    }

    /// The folders in which something was chosen.
    pub fn projects(&self) -> Vec<PathBuf> {
        let workspaces = self.workspaces.iter();
        workspaces.filter_map(|each| each.folder.clone()).collect()
    }

    /// What `judge` makes of the databases that hold in `project`, the person's first.
    pub fn verdict(&self, project: Option<&Path>, judge: impl Fn(&[&Value]) -> Verdict) -> Verdict {
        let everywhere = judge(&[&self.global]);
        let mut layers = vec![&self.global];
        for Workspace { folder, values } in &self.workspaces {
            let Some(folder) = folder else {
                if judge(&[&self.global, values]) != everywhere {
                    let reason =
                        "it has settings of its own in a window that is not one local folder";
                    return Verdict::Guarded(reason.into());
                }
                continue;
            };
            if project == Some(folder) {
                layers.push(values);
            }
        }
        judge(&layers)
    }
}

fn local_folder(address: &str) -> Option<PathBuf> {
    let url = url::Url::parse(address).ok()?;
    if url.scheme() != "file" {
        return None;
    }
    Some(crate::init::disk::real_path(&url.to_file_path().ok()?))
}

/// The database also holds the editor's logins, so only `keys` are read.
fn read_database(path: &Path, keys: &[&str]) -> Result<Object> {
    let mut values = Object::new();
    if !path.metadata().is_ok_and(|file| file.len() > 0) {
        return Ok(values);
    }
    let database = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let mut query = database.prepare("SELECT CAST(value AS TEXT) FROM ItemTable WHERE key = ?")?;
    for &key in keys {
        let text: Option<String> = query.query_row([key], |row| row.get(0)).optional()?;
        if let Some(text) = text {
            let value = serde_json::from_str(&text).map_err(|error| format!("{key}: {error}"))?;
            values.insert(key.into(), value);
        }
    }
    Ok(values)
}

/// The strings in a list.
pub fn strings(list: &Value) -> impl Iterator<Item = &str> {
    list.as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
}
