//! Everything that a person sees or is asked.

use std::collections::{BTreeMap, HashSet, VecDeque};
use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::{Mutex, watch};
use toolscript::mcp::Answer;
use toolscript::{Approval, EventKind, Exec, Report, Session, SessionBuilder, printable};

use crate::{Outcome, form, keyboard};

/// How much output is kept while a question is open.
const HELD_BYTES: usize = 64 << 20;

/// Prints a line as it is to a pipe or a file, and without control characters to a terminal.
pub fn print(text: &str) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    let written = if stdout.is_terminal() {
        writeln!(stdout, "{}", printable(text))
    } else {
        writeln!(stdout, "{text}")
    };
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error),
        _ => Ok(()),
    }
}

/// Prints the last line of a command that has succeeded.
pub fn finish(text: &str) -> Outcome {
    print(text)?;
    Ok(ExitCode::SUCCESS)
}

pub fn warn(message: impl std::fmt::Display) {
    let _ = writeln!(
        io::stderr(),
        "toolscript: {}",
        printable(&message.to_string())
    );
}

/// Such as "1 call" or "2 calls".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// Warns of each problem, now and as they arise.
pub fn report_problems(mut problems: watch::Receiver<Vec<String>>) {
    let mut known = problems.borrow_and_update().clone();
    known.iter().for_each(warn);
    tokio::spawn(async move {
        while problems.changed().await.is_ok() {
            let now = problems.borrow_and_update().clone();
            now.iter()
                .filter(|problem| !known.contains(problem))
                .for_each(warn);
            known = now;
        }
    });
}

/// A live line of the running calls, which gives way to questions. Hidden unless on a terminal.
#[derive(Clone)]
pub struct Screen {
    line: ProgressBar,
    /// Held while a question is open.
    asking: Arc<Mutex<()>>,
    always_allowed: Arc<parking_lot::Mutex<HashSet<String>>>,
    output: Arc<parking_lot::Mutex<HeldOutput>>,
}

/// The script's output on its way.
#[derive(Default)]
struct HeldOutput {
    /// What came while a question was open, which it could have pushed away or posed as.
    held: VecDeque<String>,
    held_bytes: usize,
    left_out: usize,
    error: Option<String>,
}

impl Screen {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
        let line = ProgressBar::new_spinner()
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        Self {
            line,
            asking: Arc::default(),
            always_allowed: Arc::default(),
            output: Arc::default(),
        }
    }

    /// Prints an item of the script's output, at once unless a question is open.
    pub fn print(&self, text: &str) {
        let mut output = self.output.lock();
        if output.held_bytes > HELD_BYTES {
            output.left_out += 1;
        } else {
            output.held_bytes += text.len() + size_of::<String>();
            output.held.push_back(text.into());
        }
        drop(output);
        if self.line.is_hidden() || self.asking.try_lock().is_ok() {
            self.flush();
        }
    }

    fn flush(&self) {
        let mut output = self.output.lock();
        while let Some(text) = output.held.pop_front() {
            if let Err(error) = self.line.suspend(|| print(&text)) {
                output.error = Some(format!("standard output: {error}"));
            }
        }
        output.held_bytes = 0;
        if let left_out @ 1.. = std::mem::take(&mut output.left_out) {
            warn(format!(
                "{} of output came while the question was open, and had no room",
                count(left_out, "item")
            ));
        }
    }

    /// Adds the hooks for tools that need approval, and for servers' own questions.
    pub fn asking(&self, setup: SessionBuilder, yes: bool) -> SessionBuilder {
        let screen = self.clone();
        self.approving(setup, yes).elicit(move |_, question| {
            let screen = screen.clone();
            async move {
                let _open = screen.asking.lock().await;
                match form::fill_in(&question).await {
                    Ok(answer) => answer,
                    Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Answer::Cancel,
                    _ => Answer::Unavailable("there is no terminal to ask the user on".into()),
                }
            }
        })
    }

    fn approving(&self, setup: SessionBuilder, yes: bool) -> SessionBuilder {
        let screen = self.clone();
        setup.approve(move |call, args| {
            let screen = screen.clone();
            async move {
                let tool = call.tool();
                let is_allowed = || screen.always_allowed.lock().contains(tool.name());
                if yes || !tool.traits().needs_approval || is_allowed() {
                    return Approval::Allow;
                }
                let _open = screen.asking.lock().await;
                // The question before this one may have been about the same tool.
                if is_allowed() {
                    return Approval::Allow;
                }
                // The name comes last too, since long arguments scroll the first one away.
                let question = format!(
                    "{0:?} {1}\nAllow {0:?}? [y]es, [a]lways, [N]o: ",
                    tool.name(),
                    toolscript::printable_args(&args)
                );
                let answer = keyboard::ask(&question).await;
                match answer
                    .map(|answer| answer.to_lowercase())
                    .as_deref()
                    .map_err(io::Error::kind)
                {
                    Ok("y" | "yes") => {}
                    Ok("a" | "always") => {
                        screen.always_allowed.lock().insert(tool.name().into());
                    }
                    Ok(_) | Err(io::ErrorKind::UnexpectedEof) => {
                        return Approval::Deny("the user did not approve it".into());
                    }
                    Err(_) => {
                        let how = "Pass --yes, or set \"approval\": \"allow\" in the configuration";
                        return Approval::Deny(format!(
                            "it needs approval, and there is no terminal to ask on. {how}"
                        ));
                    }
                }
                Approval::Allow
            }
        })
    }

    pub async fn show(&self, session: &Session, exec: Exec) -> Result<Report, String> {
        let report = if self.line.is_hidden() {
            exec.await
        } else {
            self.animate(session, exec).await
        };
        self.flush();
        self.output.lock().error.take().map_or(Ok(report), Err)
    }

    async fn animate(&self, session: &Session, mut exec: Exec) -> Report {
        let (mut events, mut running, mut ended) = (session.events(), BTreeMap::new(), 0);
        let mut ticks = tokio::time::interval(Duration::from_millis(100));
        // Printed between questions only, since printing redraws the live line.
        let mut notes = Vec::new();
        let report = loop {
            tokio::select! {
                report = &mut exec => break report,
                Some(event) = events.next() => match event.kind {
                    EventKind::CallStarted(call) => drop(running.insert(call.id, call.tool)),
                    EventKind::CallEnded(call) => ended += running.remove(&call.id).map_or(0, |_| 1),
                    EventKind::Notify(text) => notes.push(text),
                    _ => {}
                },
                _ = ticks.tick() => if self.asking.try_lock().is_ok() {
                    self.flush();
                    self.print_notes(&mut notes);
                    let names: Vec<String> = running.values().map(|name| name.escape_debug().collect()).collect();
                    self.line.set_message(format!("{ended} calls ended, {} running: {}", names.len(), names.join(", ")));
                    self.line.tick();
                },
            }
        };
        while let Some(event) = events.try_next() {
            if let EventKind::Notify(text) = event.kind {
                notes.push(text);
            }
        }
        self.print_notes(&mut notes);
        self.line.finish_and_clear();
        report
    }

    fn print_notes(&self, notes: &mut Vec<String>) {
        notes
            .drain(..)
            .for_each(|note| self.line.println(printable(&note)));
    }
}
