//! `toolscript log`.

use std::collections::VecDeque;
use std::io::{BufRead, BufReader};
use std::path::Path;

use indicatif::DecimalBytes;
use serde_json::json;

use crate::Outcome;
use crate::log::{LoggedCall, LoggedRun, VERSION};
use crate::terminal::{self, count};

const COLUMNS: usize = 40;
const NAME_CHARS: usize = 48;
const SCRIPT_LINES: usize = 12;
const SCRIPT_LINE_CHARS: usize = 116;
/// How many lines that cannot be read are named.
const NAMED_FAULTS: usize = 5;

#[derive(Default)]
struct Totals {
    runs: usize,
    calls: usize,
    result_bytes: u64,
    text_bytes: u64,
}

pub fn show(path: &Path, last: Option<usize>) -> Outcome {
    let fault = |error: &dyn std::fmt::Display| format!("{}: {error}", path.display());
    let file = std::fs::File::open(path).map_err(|error| fault(&error))?;
    let (mut totals, mut latest, mut faults) = (Totals::default(), VecDeque::new(), 0);
    for (index, line) in BufReader::new(file).split(b'\n').enumerate() {
        let line = line.map_err(|error| fault(&error))?;
        match read(
            String::from_utf8_lossy(&line)
                .trim_start_matches('\u{feff}')
                .trim(),
        ) {
            Ok(None) => {}
            Ok(Some(run)) => {
                totals.add(&run);
                latest.push_back(run);
            }
            Err(why) => {
                faults += 1;
                if faults <= NAMED_FAULTS {
                    terminal::warn(fault(&format!("line {} is left out: {why}", index + 1)));
                }
            }
        }
        match last {
            Some(last) => drop(latest.drain(..latest.len().saturating_sub(last))),
            None => draw_all(&mut latest)?,
        }
    }
    if totals.runs == 0 && faults > 0 {
        return Err(fault(&"it is not a log that --log has written, in UTF-8").into());
    }
    draw_all(&mut latest)?;
    if faults > NAMED_FAULTS {
        terminal::warn(fault(&format!("{faults} lines in all are left out")));
    }
    terminal::finish(&totals.describe())
}

fn read(line: &str) -> Result<Option<LoggedRun>, String> {
    if line.is_empty() {
        return Ok(None);
    }
    match serde_json::from_str::<LoggedRun>(line) {
        Ok(run) if run.version == VERSION => Ok(Some(run)),
        Ok(run) => Err(format!(
            "its version is {}, and this release reads {VERSION}",
            run.version
        )),
        Err(error) if error.is_eof() => Err("it is cut short".into()),
        Err(_) => Err("it is not a run".into()),
    }
}

fn draw_all(runs: &mut VecDeque<LoggedRun>) -> std::io::Result<()> {
    runs.drain(..)
        .try_for_each(|run| terminal::print(&draw(&run)))
}

impl Totals {
    fn add(&mut self, run: &LoggedRun) {
        self.runs += 1;
        self.calls += run.calls.len();
        self.result_bytes = run.calls.iter().fold(self.result_bytes, |sum, call| {
            sum.saturating_add(call.result_bytes)
        });
        self.text_bytes = self.text_bytes.saturating_add(run.text_bytes);
    }

    fn describe(&self) -> String {
        let (given, read) = (self.result_bytes, self.text_bytes);
        let saved = match given.checked_sub(read) {
            Some(saved @ 1..) => {
                let percent = u128::from(saved) * 100 / u128::from(given);
                format!(
                    ", so it did not have to read {} ({percent}%)",
                    DecimalBytes(saved)
                )
            }
            _ => ", so nothing was saved".into(),
        };
        format!(
            "{} made {}. The tools gave {} and the model read {}{saved}.",
            count(self.runs, "run"),
            count(self.calls, "call"),
            DecimalBytes(given),
            DecimalBytes(read),
        )
    }
}

/// On one line, so that a name cannot pose as another row.
fn clipped(text: &str, chars: usize) -> String {
    let text = text.replace(['\n', '\r', '\t'], " ");
    match text.char_indices().nth(chars) {
        Some(_) => text.chars().take(chars - 1).chain(['…']).collect(),
        None => text,
    }
}

fn time(ms: f64) -> String {
    match ms {
        ..10.0 => format!("{ms:.1} ms"),
        ..10_000.0 => format!("{ms:.0} ms"),
        _ => format!("{:.0} s", ms / 1000.0),
    }
}

fn draw(run: &LoggedRun) -> String {
    let failure = run
        .failure
        .as_ref()
        .map(|kind| format!(" ({kind})"))
        .unwrap_or_default();
    let heading = format!(
        "{}  {}  {}{failure} in {}",
        run.started,
        run.run_id,
        run.ending,
        time(run.ms)
    );
    let mut lines = vec![clipped(&heading, SCRIPT_LINE_CHARS)];
    let source = run.script.iter().flat_map(|script| script.trim().lines());
    let shown = source.clone().take(SCRIPT_LINES);
    lines.extend(shown.map(|line| format!("  > {}", clipped(line, SCRIPT_LINE_CHARS))));
    if let more @ 1.. = source.count().saturating_sub(SCRIPT_LINES) {
        lines.push(format!("  > … and {}", count(more, "more line")));
    }
    let name = |call: &LoggedCall| clipped(&call.tool, NAME_CHARS);
    let width = run
        .calls
        .iter()
        .map(|call| name(call).chars().count())
        .max()
        .unwrap_or(0);
    for call in &run.calls {
        let took = call
            .started_ms
            .zip(call.ended_ms)
            .map(|(started, ended)| time(ended - started));
        lines.push(format!(
            "  {:width$} |{}| {:>7} {:>9}  {}",
            name(call),
            bar(call, run.ms),
            took.unwrap_or_default(),
            DecimalBytes(call.result_bytes).to_string(),
            json!(call.status)
                .as_str()
                .unwrap_or_default()
                .replace('_', " "),
        ));
    }
    lines.join("\n") + "\n"
}

/// Dots while the call waits for its turn or its approval, and a block while its tool has it.
fn bar(call: &LoggedCall, run_ms: f64) -> String {
    let column = |ms: f64| ((ms / run_ms * COLUMNS as f64) as usize).min(COLUMNS - 1);
    let (queued, ended) = (
        column(call.queued_ms),
        column(call.ended_ms.unwrap_or(run_ms)),
    );
    let mark = |at: usize| match call.started_ms.map(column) {
        _ if !(queued..=ended).contains(&at) => ' ',
        Some(started) if at >= started => '█',
        _ => '·',
    };
    (0..COLUMNS).map(mark).collect()
}
