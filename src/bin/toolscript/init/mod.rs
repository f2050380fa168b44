//! `toolscript init`: moves a client's servers behind the gateway, and back.
//!
//! `plan` and `undo` work on [`Files`], which holds every change in memory. Nothing is written
//! until the person has seen the changes and agreed.

mod access;
mod clients;
mod disk;
mod edit;
mod entry;
mod files;
mod gateway;
mod journal;
mod plan;
mod preview;
mod undo;
mod variables;

use std::process::ExitCode;

use clap::Args;
use toolscript::printable;

use self::clients::ClientName;
use self::files::Files;
use self::journal::Journal;
use self::plan::Plan;
use crate::{Outcome, terminal};

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;
type Object = serde_json::Map<String, serde_json::Value>;

#[derive(Args)]
#[command(after_help = "Examples:
  toolscript init claude           Show what would change, and ask
  toolscript init claude --undo    Put the servers back")]
pub struct InitOptions {
    /// The client. Its user-level servers move, and those of the project in this folder
    client: ClientName,
    /// Make the changes without asking
    #[arg(long)]
    yes: bool,
    /// Put back all that init has changed for this client
    #[arg(long)]
    undo: bool,
}

pub fn execute(options: &InitOptions) -> Outcome {
    let mut files = Files::new()?;
    let journal = Journal::read(&files, options.client)?;
    if options.undo {
        move_out(options, &mut files, &journal)
    } else {
        move_in(options, &mut files, journal)
    }
}

fn move_in(options: &InitOptions, files: &mut Files, journal: Journal) -> Outcome {
    let plan = Plan::make(options.client, files, &journal)?;
    show(&preview::plan(&plan, files))?;
    if files.changed().is_empty() {
        return finish("Nothing to change.");
    }
    if !is_agreed(options)? {
        return Ok(ExitCode::FAILURE);
    }
    let journal_path = disk::real_path(&journal.path);
    journal.record(files)?;
    // The journal and our copies are safe on disk before a server leaves the client's file.
    files.save(|file| (file.path != journal_path, !file.is_ours))?;
    finish(&preview::next_steps(&plan))
}

fn move_out(options: &InitOptions, files: &mut Files, journal: &Journal) -> Outcome {
    let title = options.client.client().title();
    let undoing = undo::plan(files, journal)?;
    let has_changes = !files.changed().is_empty();
    if !has_changes && !undoing.is_partial {
        return finish(&format!("Nothing to undo for {title}."));
    }
    show(&undoing.lines.join("\n"))?;
    if !has_changes || !is_agreed(options)? {
        return Ok(ExitCode::FAILURE);
    }
    // Our copies go last, once the client's files hold the servers again.
    files.save(|file| (file.is_ours, file.text.is_none()))?;
    if undoing.is_partial {
        show(&format!("The rest is done. Restart {title}."))?;
        return Ok(ExitCode::FAILURE);
    }
    finish(&format!("Done. Restart {title}."))
}

fn is_agreed(options: &InitOptions) -> Result<bool> {
    if options.yes {
        return Ok(true);
    }
    match crate::keyboard::ask_blocking("Make these changes? [y]es, [N]o: ") {
        Ok(answer) if ["y", "yes"].contains(&&*answer.to_lowercase()) => return Ok(true),
        Err(error) if error.kind() == std::io::ErrorKind::NotConnected => show(
            "Nothing was changed, since there is no terminal to ask on. To go on, run the command again with --yes.",
        )?,
        _ => show("Nothing was changed.")?,
    };
    Ok(false)
}

/// Names come from files that anyone may have written, so a pipe gets no control characters either.
fn show(text: &str) -> std::io::Result<()> {
    terminal::print(&printable(text))
}

fn finish(text: &str) -> Outcome {
    terminal::finish(&printable(text))
}
