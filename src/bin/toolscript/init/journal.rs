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
    pub steps: Vec<Step>,
}

/// What one run did to one file.
#[derive(Serialize, Deserialize)]
pub struct Step {
    pub file: PathBuf,
    pub is_ours: bool,
    /// The whole text. `None` if there was no file.
    pub before: Option<String>,
    /// The digest of the text that was written.
    pub after: String,
    pub edits: Vec<Edit>,
}

/// SHA-256, in hexadecimal.
pub fn digest(text: &str) -> String {
    let bytes = Sha256::digest(text);
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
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
            self.steps.push(Step {
                file: file.path,
                is_ours: file.is_ours,
                before: file.original.as_deref().map(str::to_owned),
                after: digest(file.text.as_deref().unwrap_or_default()),
                edits: file.edits,
            });
        }
        files.replace(
            &self.path,
            Some(&serde_json::to_string_pretty(&self.steps)?),
        )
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
