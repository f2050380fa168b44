//! Takes back what `init` did, the latest change first.

use std::path::Path;

use itertools::Itertools;
use serde_json::Value;

use super::Result;
use super::disk::Visibility;
use super::edit::{Edit, at};
use super::files::{Files, about};
use super::journal::{Journal, JournalStep, digest};

/// How a file comes back, from the best way to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Restored {
    Exactly,
    /// It has changed since, so each edit is reversed.
    ByEdits,
    /// A server could not be put back, since the file is gone or has another of that name.
    InPart,
}

pub struct Undoing {
    /// One for each file.
    pub lines: Vec<String>,
    /// A client's file is missing, so its servers stay behind toolscript.
    pub is_partial: bool,
}

/// Makes the changes in `files`.
pub fn plan(files: &mut Files, journal: &Journal) -> Result<Undoing> {
    let steps_of = |path| {
        journal
            .steps
            .iter()
            .rev()
            .filter(move |step| step.file == path)
    };
    let touched = journal.steps.iter().unique_by(|step| &step.file);
    let (ours, theirs): (Vec<&JournalStep>, Vec<&JournalStep>) =
        touched.partition(|step| step.is_ours);
    let mut lines = Vec::new();
    let mut worst = Restored::Exactly;
    // A project that was renamed still runs our entry, and needs the file that it names.
    let mut left: Vec<&Path> = Vec::new();
    for first in theirs {
        let path = first.file.as_path();
        if files.text(path)?.is_none() && steps_of(path).any(JournalStep::moved_servers) {
            lines.push(format!(
                "{}: it is missing, so its servers stay behind toolscript. If it was moved, move it back and undo again",
                path.display()
            ));
            let named = ours.iter().map(|step| step.file.as_path());
            left.extend(named.filter(|ours| steps_of(path).any(|step| step.refers_to(ours))));
            left.push(path);
            continue;
        }
        for step in steps_of(path).filter(|step| step.moved_servers()) {
            if let Some((change, remedy)) = Visibility::of(path).widening(&step.exposure) {
                let problem = format!(
                    "{change}, and the servers that would return to it may hold secrets. Nothing was changed. Run `{remedy}` on it, and undo again"
                );
                return Err(about(path, problem).into());
            }
        }
        let mut restored = Restored::Exactly;
        for step in steps_of(path) {
            restored = restored.max(restore(files, step)?);
        }
        let what = match restored {
            Restored::Exactly if first.before.is_none() => "remove it, since init made it",
            Restored::Exactly => "restore it byte for byte",
            Restored::ByEdits => {
                "it has changed since, so take back init's changes and keep the rest"
            }
            Restored::InPart => {
                "not all can be put back, since it is gone or has a new server of the same name"
            }
        };
        lines.push(format!("{}: {what}", path.display()));
        worst = worst.max(restored);
    }
    for first in ours.iter().filter(|step| !left.contains(&&*step.file)) {
        // Under the name that marks it as ours, even if its folder is a link.
        let path = files.ours.join(first.file.file_name().unwrap_or_default());
        let Some(text) = files.text(&path)? else {
            continue;
        };
        let mut is_as_written = true;
        let mut earlier = Some(&*text);
        for step in steps_of(first.file.as_path()) {
            is_as_written &= earlier.map(digest).as_ref() == Some(&step.after);
            earlier = step.before.as_deref();
        }
        files.replace(&path, None)?;
        if is_as_written && earlier.is_none() && worst != Restored::InPart {
            lines.push(format!("{}: remove it", path.display()));
            continue;
        }
        let kept = path.with_extension(format!("{}.kept.json", &digest(&text)[..8]));
        files.replace(&kept, Some(&text))?;
        lines.push(format!(
            "{}: it holds something that does not go back to the client, so keep it as {}",
            path.display(),
            kept.display()
        ));
    }
    let steps = journal.steps.iter();
    let kept = steps.filter(|step| left.contains(&&*step.file)).collect();
    journal.keep_only(files, kept)?;
    Ok(Undoing {
        lines,
        is_partial: !left.is_empty(),
    })
}

fn restore(files: &mut Files, step: &JournalStep) -> Result<Restored> {
    let Some(text) = files.text(&step.file)? else {
        return Ok(match step.before {
            Some(_) => Restored::InPart,
            None => Restored::Exactly,
        });
    };
    if digest(&text) == step.after || step.before.as_deref() == Some(&text) {
        files.replace(&step.file, step.before.as_deref())?;
        return Ok(Restored::Exactly);
    }
    let mut restored = Restored::ByEdits;
    for edit in step.edits.iter().rev() {
        restored = restored.max(reverse(files, &step.file, edit)?);
    }
    Ok(restored)
}

fn reverse(files: &mut Files, path: &Path, edit: &Edit) -> Result<Restored> {
    let root = files.read(path)?;
    match (edit, at(&root, edit.keys())) {
        (Edit::Remove(keys, value), None) => files.add(path, keys, value.clone())?,
        (Edit::Remove(_, value), Some(now)) if now != value => return Ok(Restored::InPart),
        (Edit::Add(keys, value), Some(_)) => take_out(files, path, keys, value)?,
        (Edit::Push(keys, item), Some(Value::Array(list))) if list.contains(item) => {
            files.apply(path, Edit::Pull(keys.clone(), item.clone()))?;
        }
        _ => {}
    }
    Ok(Restored::ByEdits)
}

/// Removes what was added. A list or a section that the person has added to since keeps their part.
fn take_out(files: &mut Files, path: &Path, keys: &[String], added: &Value) -> Result<()> {
    let root = files.read(path)?;
    let Some(now) = at(&root, keys) else {
        return Ok(());
    };
    // Our entry goes even if it was edited, since the file that it names goes too.
    let is_entry = added.get("command").is_some();
    if now == added || is_entry {
        return files.remove(path, keys);
    }
    for (key, member) in added.as_object().into_iter().flatten() {
        take_out(
            files,
            path,
            &[keys, std::slice::from_ref(key)].concat(),
            member,
        )?;
    }
    Ok(())
}
