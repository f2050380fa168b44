//! `toolscript run`.

use std::io::{IsTerminal, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::Args;
use serde_json::{Map, Value, json};
use toolscript::mcp::Gateway;
use toolscript::{CancellationToken, Ending, Limits, Session};

use crate::commands::INTERRUPTED;
use crate::{Outcome, Tools, log, terminal};

#[derive(Args)]
#[group(skip)]
pub struct RunOptions {
    /// The script, or - for standard input
    file: Option<PathBuf>,
    /// The script itself
    #[arg(
        short,
        value_name = "SOURCE",
        conflicts_with = "file",
        allow_hyphen_values = true
    )]
    e: Option<String>,
    #[command(flatten)]
    pub tools: Tools,
    /// A member of the script's `inputs`: text, or with KEY:=JSON any value
    #[arg(long = "input", value_name = "KEY=VALUE", value_parser = input)]
    inputs: Vec<(String, Value)>,
    /// Only look for mistakes, and run nothing
    #[arg(long)]
    check: bool,
    /// Print the whole report, with what a model would read, or the mistakes, as JSON
    #[arg(long)]
    pub json: bool,
    /// Approve every call that would be asked about
    #[arg(long)]
    yes: bool,
    #[command(flatten)]
    log: log::LogOptions,
}

fn input(text: &str) -> Result<(String, Value), String> {
    let (key, value) = text.split_once('=').ok_or("expected KEY=VALUE")?;
    let Some(key) = key.strip_suffix(':') else {
        return Ok((key.into(), value.into()));
    };
    let value =
        serde_json::from_str(value).map_err(|error| format!("after := comes JSON: {error}"))?;
    Ok((key.into(), value))
}

pub fn read_script(options: &RunOptions) -> Result<String, String> {
    // Far over any `source_bytes`, so that an endless stream is still refused.
    let read = |input: &mut dyn Read| {
        std::io::read_to_string(input.take(64 * Limits::default().source_bytes as u64))
    };
    match (&options.e, options.file.as_deref()) {
        (Some(source), _) => Ok(source.clone()),
        (None, None) if std::io::stdin().is_terminal() => {
            Err("give a script: FILE, - or -e SOURCE".into())
        }
        (None, Some(path)) if path != Path::new("-") => {
            let text = std::fs::File::open(path).and_then(|mut file| read(&mut file));
            text.map_err(|error| format!("{}: {error}", path.display()))
        }
        _ => read(&mut std::io::stdin()).map_err(|error| format!("standard input: {error}")),
    }
}

pub async fn run(
    gateway: &Gateway,
    source: String,
    options: &RunOptions,
    interrupted: CancellationToken,
) -> Outcome {
    if options.check {
        return check(gateway.session_builder().build(), source, options.json).await;
    }
    let screen = terminal::Screen::new();
    let mut setup = options.log.open()?(screen.asking(gateway.session_builder(), options.yes));
    if !options.json {
        let screen = screen.clone();
        setup = setup.for_a_person(move |text| screen.print(text));
    }
    let session = setup.build();
    let mut exec = session
        .exec(source)
        .inputs(Map::from_iter(options.inputs.clone()));
    loop {
        let report = screen
            .show(&session, exec.cancel_on(interrupted.clone()))
            .await?;
        if options.json {
            terminal::print(&json!(report).to_string())?;
        } else if !report.text().is_empty() {
            terminal::print(report.text())?;
        }
        if !options.json && !report.media().is_empty() {
            let count = report.media().len();
            terminal::warn(format!(
                "media is not shown ({count} items): --json includes it"
            ));
        }
        exec = match report.ending() {
            Ending::Yielded => session.wait(report.run_id()),
            Ending::Completed | Ending::Terminated => return Ok(ExitCode::SUCCESS),
            Ending::Cancelled => return Ok(INTERRUPTED.into()),
            _ => return Ok(ExitCode::FAILURE),
        };
    }
}

async fn check(session: Session, source: String, as_json: bool) -> Outcome {
    let mistakes = session.check(source).await;
    if as_json {
        terminal::print(&json!({ "mistakes": mistakes }).to_string())?;
    } else if mistakes.is_empty() {
        terminal::print("No mistake was found.")?;
    } else {
        for mistake in &mistakes {
            terminal::print(&mistake.to_string())?;
        }
    }
    Ok(if mistakes.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}
