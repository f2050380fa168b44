//! What each `init` changed, kept for `--undo`. It holds secrets, and so is among our own files.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::clients::{ClientName, Source};
use super::edit::Edit;
use super::files::{Files, about};
use super::{Object, Result, disk};

pub struct Journal {
    pub path: PathBuf,
    /// The oldest first.
    pub steps: Vec<JournalStep>,
}

/// What one run did to one file.
#[derive(Serialize, Deserialize)]
pub struct JournalStep {
    pub file: PathBuf,
    pub is_ours: bool,
    /// The whole text. `None` if there was no file.
    pub before: Option<String>,
    /// The digest of the text that was written.
    pub after: String,
    pub edits: Vec<Edit>,
    pub exposure: disk::Visibility,
}

/// SHA-256, in hexadecimal.
pub fn digest(text: &str) -> String {
    let bytes = Sha256::digest(text);
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

impl JournalStep {
    pub fn moved_servers(&self) -> bool {
        let mut edits = self.edits.iter();
        edits.any(|edit| matches!(edit, Edit::Remove(..)))
    }

    /// Whether it added an entry that names this file of ours.
    pub fn refers_to(&self, ours: &Path) -> bool {
        let name = ours.file_name().unwrap_or_default().to_string_lossy();
        let mut edits = self.edits.iter();
        edits.any(|edit| matches!(edit, Edit::Add(_, entry) if entry.to_string().contains(&*name)))
    }
}

impl Journal {
    pub fn read(files: &Files, client: ClientName) -> Result<Self> {
        let path = files.ours.join(format!("{client}.undo"));
        let steps = match files.text(&path)? {
            // The library's message could quote a secret.
            Some(text) => serde_json::from_str(&text).map_err(|error| {
                about(
                    &path,
                    format!(
                        "this record of init's changes is damaged on line {}",
                        error.line()
                    ),
                )
            })?,
            None => Vec::new(),
        };
        Ok(Self { path, steps })
    }

    /// Adds the changes in `files`, and then itself to them.
    pub fn record(mut self, files: &mut Files) -> Result<()> {
        for file in files.changed() {
            self.steps.push(JournalStep {
                exposure: disk::Visibility::of(&file.path),
                file: file.path,
                is_ours: file.is_ours,
                before: file.original.as_deref().map(str::to_owned),
                after: digest(file.text.as_deref().unwrap_or_default()),
                edits: file.edits,
            });
        }
        self.keep_only(files, self.steps.iter().collect())
    }

    /// Puts a journal of these steps among the changes in `files`, or with none its removal.
    pub fn keep_only(&self, files: &mut Files, steps: Vec<&JournalStep>) -> Result<()> {
        let text = serde_json::to_string_pretty(&steps)?;
        files.replace(&self.path, (!steps.is_empty()).then_some(&text))
    }

    /// The servers that have left `source`, as the client had them.
    pub fn moved_from(&self, source: &Source) -> Object {
        let mut moved = Object::new();
        for (keys, entry) in self.removals(&disk::real_path(&source.file)) {
            if let Some((name, section)) = keys.split_last()
                && section == source.section
            {
                moved.insert(name.clone(), entry.clone());
            }
        }
        moved
    }

    fn removals(&self, file: &Path) -> impl Iterator<Item = (&Vec<String>, &Value)> {
        let steps = self.steps.iter().filter(move |step| step.file == file);
        steps
            .flat_map(|step| &step.edits)
            .filter_map(|edit| match edit {
                Edit::Remove(keys, value) => Some((keys, value)),
                _ => None,
            })
    }
}
