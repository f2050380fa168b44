//! A run as data that any process can go on with: its journal, and a checkpoint.
//!
//! The formats are frozen, and hold no live state. `format2` is the present one, and an older one
//! is converted to it when it is read.

mod format1;
pub(crate) mod format2;
mod stored_error;

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use self::format2::{Change, StoredVerdict, VERSION};
use crate::call::call_id;
use crate::error::Error;

/// One entry of a run's journal. Store it with serde, and give all of a run's entries, in order,
/// to [`Session::restore`](crate::Session::restore).
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct JournalEntry {
    /// Counts from 0, so that a missing or repeated entry is noticed.
    pub(crate) n: usize,
    pub(crate) change: Change,
}

/// A paused run: its journal in one document. It holds the script, and the arguments and results
/// of its calls.
#[derive(Clone, Debug)]
pub struct Checkpoint(pub(crate) Vec<JournalEntry>);

/// A call whose approval was put off.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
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

fn damaged(why: impl std::fmt::Display) -> Error {
    Error::Checkpoint(format!("it is damaged: {why}"))
}

impl Checkpoint {
    /// The calls that wait for a decision.
    pub fn pending(&self) -> Vec<PendingCall> {
        let mut run = "";
        let mut tools = Vec::new();
        let mut put_off = BTreeMap::new();
        for entry in &self.0 {
            match &entry.change {
                Change::Began(start) => run = &start.id,
                Change::Called { tool, .. } => tools.push(tool),
                Change::Decided {
                    call,
                    verdict: StoredVerdict::PutOff(args),
                } => {
                    put_off.insert(*call, args);
                }
                Change::Decided { call, .. } => {
                    put_off.remove(call);
                }
                _ => {}
            }
        }
        let pending = put_off.into_iter().filter_map(|(call, args)| {
            Some(PendingCall {
                id: call_id(run, call),
                tool: tools.get(call)?.to_string(),
                args: serde_json::from_str(args).ok()?,
            })
        });
        pending.collect()
    }

    /// The journal, for a host that [steps](crate::Session::restore) the rest of the run.
    pub fn into_entries(self) -> Vec<JournalEntry> {
        self.0
    }

    /// The checkpoint as versioned JSON.
    pub fn to_json(&self) -> String {
        self.to_document().to_string()
    }

    /// Reads what [`to_json`](Self::to_json) wrote, in this release or an earlier one.
    pub fn from_json(json: &str) -> Result<Self, Error> {
        let document = serde_json::from_str(json.trim_start_matches('\u{feff}'));
        Self::from_document(document.map_err(damaged)?)
    }

    /// A resumed run answers the top-level call that got its paused report.
    pub(crate) fn set_parent_id(&mut self, id: Option<std::sync::Arc<str>>) {
        if let Some(Change::Began(start)) = self.0.first_mut().map(|entry| &mut entry.change) {
            start.parent_id = id;
        }
    }

    fn to_document(&self) -> Value {
        let mut run = json!(self.0);
        let mut document = json!({ "version": VERSION, "sha256": digest(&mut run) });
        document["run"] = run;
        document
    }

    fn from_document(mut document: Value) -> Result<Self, Error> {
        let version = match document.get("version") {
            Some(version) if *version == 1 || *version == VERSION => version.clone(),
            Some(other) => {
                return Err(Error::Checkpoint(format!(
                    "its version is {other}, and this release reads 1 and {VERSION}"
                )));
            }
            None => return Err(damaged("it has no version")),
        };
        let mut run = document["run"].take();
        if document["sha256"] != digest(&mut run) {
            return Err(damaged("its sha256 does not match its contents"));
        }
        if version == VERSION {
            return Vec::deserialize(run).map(Self).map_err(damaged);
        }
        let run = format1::RunV1::deserialize(run).map_err(damaged)?;
        let changes = run.into_changes().map_err(damaged)?;
        let entries = changes.into_iter().enumerate();
        Ok(Self(
            entries
                .map(|(n, change)| JournalEntry { n, change })
                .collect(),
        ))
    }
}

impl Serialize for Checkpoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_document().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Checkpoint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_document(Value::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
