//! A paused run, as data that any process can resume.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::call::call_id;
use crate::error::Error;
use crate::record::{RunRecord, Verdict};

const VERSION: u64 = 1;

/// A paused run. It holds the script, and the arguments and results of its calls.
#[derive(Clone, Debug)]
pub struct Checkpoint(pub(crate) Box<RunRecord>);

/// A call whose approval was put off.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PendingCall {
    /// The id to give with the decision, the same as [`Call::id`](crate::Call::id).
    pub id: String,
    /// The tool's exact name.
    pub tool: String,
    /// The arguments that an approval will hold for.
    pub args: Value,
}

/// The same whatever a database has done to spacing and the order of keys.
fn digest(run: &mut Value) -> String {
    run.sort_all_objects();
    BASE64_STANDARD.encode(Sha256::digest(run.to_string()))
}

impl Checkpoint {
    /// The calls that wait for a decision.
    pub fn pending(&self) -> Vec<PendingCall> {
        let pending = self.0.calls.iter().enumerate().filter_map(|(index, call)| {
            let Some(Verdict::PutOff(args)) = &call.verdict else {
                return None;
            };
            let args = serde_json::from_str(args).ok()?;
            Some(PendingCall {
                id: call_id(&self.0.id, index),
                tool: call.tool.clone(),
                args,
            })
        });
        pending.collect()
    }

    /// The checkpoint as versioned JSON.
    pub fn to_json(&self) -> String {
        let mut run = json!(self.0);
        let mut whole = json!({ "version": VERSION, "sha256": digest(&mut run) });
        whole["run"] = run;
        whole.to_string()
    }

    /// Reads what [`to_json`](Self::to_json) wrote, in this release or an earlier one.
    pub fn from_json(json: &str) -> Result<Self, Error> {
        let damaged =
            |why: &dyn std::fmt::Display| Error::Checkpoint(format!("it is damaged: {why}"));
        let mut whole: Value =
            serde_json::from_str(json.trim_start_matches('\u{feff}')).map_err(|e| damaged(&e))?;
        match whole.get("version") {
            Some(version) if *version == VERSION => {}
            Some(other) => {
                return Err(Error::Checkpoint(format!(
                    "its version is {other}, and this release reads {VERSION}"
                )));
            }
            None => return Err(damaged(&"it has no version")),
        }
        let mut run = whole["run"].take();
        if whole["sha256"] != digest(&mut run) {
            return Err(damaged(&"its sha256 does not match its contents"));
        }
        RunRecord::deserialize(run)
            .map(|run| Self(Box::new(run)))
            .map_err(|error| damaged(&error))
    }
}
