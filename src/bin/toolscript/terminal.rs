//! Everything that a person sees or is asked.

use std::collections::BTreeMap;
use std::io::{self, BufRead, IsTerminal, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use tokio::sync::{Mutex, watch};
use toolscript::{Approval, EventKind, Exec, Report, Session, SessionBuilder, printable};

use crate::Outcome;

/// Prints a line as it is to a pipe or a file, and without control characters to a terminal.
pub fn print(text: &str) -> Outcome {
    let mut stdout = io::stdout().lock();
    let written = if stdout.is_terminal() {
        writeln!(stdout, "{}", printable(text))
    } else {
        writeln!(stdout, "{text}")
    };
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(ExitCode::SUCCESS),
    }
}

pub fn warn(message: impl std::fmt::Display) {
    let _ = writeln!(
        io::stderr(),
        "toolscript: {}",
        printable(&message.to_string())
    );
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
    /// Held while a question is open. It lists the tools that are always allowed.
    asking: Arc<Mutex<Vec<String>>>,
}

impl Screen {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
        let line = ProgressBar::new_spinner()
            .with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
        Self {
            line,
            asking: Arc::default(),
        }
    }

    /// Adds the hook for tools that need approval.
    pub fn approving(&self, setup: SessionBuilder, yes: bool) -> SessionBuilder {
        let screen = self.clone();
        setup.approve(move |call, args| {
            let screen = screen.clone();
            async move {
                let tool = call.tool();
                if yes || !tool.traits().needs_approval {
                    return Approval::Allow;
                }
                let mut always = screen.asking.lock().await;
                if always.iter().any(|name| name == tool.name()) {
                    return Approval::Allow;
                }
                // The name comes last too, since long arguments scroll the first one away.
                let question = printable(&format!(
                    "{0:?} {1}\nAllow {0:?}? [y]es, [a]lways, [N]o: ",
                    tool.name(),
                    toolscript::printable_args(&args)
                ));
                let answer = tokio::task::spawn_blocking(move || ask(&question)).await;
                match answer.unwrap_or_else(|error| Err(error.into())).as_deref() {
                    Ok("y" | "yes") => {}
                    Ok("a" | "always") => always.push(tool.name().into()),
                    Ok(_) => return Approval::Deny("the user did not approve it".into()),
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

    pub async fn show(&self, session: &Session, mut exec: Exec) -> Report {
        if self.line.is_hidden() {
            return exec.await;
        }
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

/// The answer in lower case. Fails without a terminal.
pub fn ask(question: &str) -> io::Result<String> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Err(io::ErrorKind::NotConnected.into());
    }
    // What was typed before the question is not an answer to it.
    #[cfg(unix)]
    rustix::termios::tcflush(io::stdin(), rustix::termios::QueueSelector::IFlush)?;
    write!(io::stderr(), "\r\x1b[2K{question}")?;
    let mut answer = String::new();
    io::stdin().lock().read_line(&mut answer)?;
    Ok(answer.trim().to_lowercase())
}
