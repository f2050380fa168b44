//! The log of runs: its form, and how `--log` writes it.

use std::fs::{File, OpenOptions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::json;
use serde_json::value::RawValue;
use toolscript::{CallStatus, SessionBuilder, Trace, TracedCall};

use crate::terminal;

pub const VERSION: u32 = 1;

#[derive(Args)]
#[group(skip)]
pub struct LogOptions {
    /// Add a line of JSON to this file for each run: the script, and its calls' tools, times and sizes
    #[arg(long, value_name = "FILE")]
    log: Option<PathBuf>,
    /// Also log inputs, arguments, results and error messages, which may hold secrets
    #[arg(long, requires = "log")]
    log_values: bool,
}

#[derive(Serialize, Deserialize)]
pub struct LoggedRun {
    pub version: u32,
    pub run_id: String,
    /// In RFC 3339, and UTC.
    pub started: String,
    pub ms: f64,
    pub cpu_ms: f64,
    pub ending: String,
    /// The kind of error, or the name of the limit.
    pub failure: Option<String>,
    /// `None` for a tool that was called at top level.
    pub script: Option<Arc<String>>,
    pub text_bytes: u64,
    pub calls: Vec<LoggedCall>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    inputs: Option<Box<RawValue>>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct LoggedCall {
    pub tool: String,
    pub status: CallStatus,
    pub queued_ms: f64,
    pub started_ms: Option<f64>,
    pub ended_ms: Option<f64>,
    pub args_bytes: u64,
    pub result_bytes: u64,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    args: Option<Box<RawValue>>,
    #[serde(skip_deserializing, skip_serializing_if = "Option::is_none")]
    result: Option<Arc<String>>,
}

impl LogOptions {
    pub fn is_on(&self) -> bool {
        self.log.is_some()
    }

    /// Gives what makes a session log its runs.
    pub fn open(&self) -> Result<impl FnOnce(SessionBuilder) -> SessionBuilder + use<>, String> {
        let open = |path: &PathBuf| {
            open_private(path).map_err(|error| format!("--log {}: {error}", path.display()))
        };
        let (file, with_values) = (self.log.as_ref().map(open).transpose()?, self.log_values);
        Ok(move |setup: SessionBuilder| match file {
            None => setup,
            Some(file) => setup.on_trace(move |trace| {
                if let Err(error) = append(&file, &LoggedRun::new(trace, with_values)) {
                    terminal::warn(format!("a run was not logged: {error}"));
                }
            }),
        })
    }
}

fn open_private(path: &Path) -> io::Result<File> {
    let mut options = OpenOptions::new();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    let mut file = options.create(true).read(true).append(true).open(path)?;
    if !file.metadata()?.is_file() {
        return Ok(file);
    }
    #[cfg(unix)]
    file.set_permissions(std::os::unix::fs::PermissionsExt::from_mode(0o600))?;
    // A line that a crash has cut short must not take the next one with it.
    let mut last = *b"\n";
    if file.seek(SeekFrom::End(-1)).is_ok() && file.read(&mut last)? == 1 && last != *b"\n" {
        file.write_all(b"\n")?;
    }
    Ok(file)
}

/// In one write, so that several gateways can share a file.
fn append(mut file: &File, run: &LoggedRun) -> io::Result<()> {
    file.write_all((serde_json::to_string(run)? + "\n").as_bytes())
}

fn millis(time: Duration) -> f64 {
    time.as_micros() as f64 / 1000.0
}

fn raw(json: Option<Arc<String>>) -> Option<Box<RawValue>> {
    RawValue::from_string(Arc::unwrap_or_clone(json?)).ok()
}

impl LoggedRun {
    fn new(trace: Trace, with_values: bool) -> Self {
        let ending = json!(trace.ending);
        let (error, text) = (&ending["error"], |value: &serde_json::Value| {
            value.as_str().map(str::to_owned)
        });
        let started = jiff::Timestamp::try_from(trace.started).unwrap_or_default();
        let (inputs, message) = if with_values {
            (raw(trace.inputs), text(&error["message"]))
        } else {
            (None, None)
        };
        Self {
            version: VERSION,
            run_id: trace.run_id.to_string(),
            started: format!("{started:.3}"),
            ms: millis(trace.duration),
            cpu_ms: millis(trace.cpu_time),
            ending: text(&ending["ending"]).unwrap_or_default(),
            failure: text(&error["limit"]).or(text(&error["kind"])),
            script: trace.script,
            text_bytes: trace.text_bytes as u64,
            calls: trace
                .calls
                .into_iter()
                .map(|call| LoggedCall::new(call, with_values))
                .collect(),
            inputs,
            error: message,
        }
    }
}

impl LoggedCall {
    fn new(call: TracedCall, with_values: bool) -> Self {
        let (args, result) = if with_values {
            (raw(call.args), call.result)
        } else {
            (None, None)
        };
        Self {
            tool: call.summary.tool,
            status: call.summary.status,
            queued_ms: millis(call.summary.queued),
            started_ms: call.summary.started.map(millis),
            ended_ms: call.summary.ended.map(millis),
            args_bytes: call.args_bytes as u64,
            result_bytes: call.result_bytes as u64,
            args,
            result,
        }
    }
}
