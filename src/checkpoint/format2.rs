//! Format 2: a journal, in which each entry is one change to a run.
//!
//! Every start of a journal is a journal too. Calls are numbered from 0 and timers from 1, in the
//! order in which the script made them. Times are microseconds from the start of the run.
//! `Media`, `ModelOverride` and `Ending` are stored in their public JSON forms.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::stored_error;
use crate::ending::Ending;
use crate::media::Media;
use crate::output::{ModelOverride, ToolError};
use crate::{protocol, record};

pub(crate) const VERSION: u64 = 2;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Change {
    Began(Box<RunStart>),

    /// With no `args`, they could not be taken, and a refusal follows.
    Called {
        tool: String,
        args: Option<Arc<String>>,
        at: u64,
    },
    /// The host that steps the run was asked for approval.
    Asked {
        call: usize,
    },
    Decided {
        call: usize,
        verdict: StoredVerdict,
    },
    Started {
        call: usize,
        at: u64,
    },
    Signalled {
        call: usize,
    },
    /// The script gets results in this order. A call that `lingers` keeps its place until `Stopped`.
    Ended {
        call: usize,
        outcome: StoredOutcome,
        lingers: bool,
        is_reused: bool,
        at: u64,
    },
    /// In a retry, the call stands for this step of the earlier run's record.
    Matched {
        call: usize,
        step: usize,
    },
    /// A retry has matched every write.
    CaughtUp,
    Stopped {
        call: usize,
    },

    TimerSet {
        timer: u64,
        delay_ms: u32,
        due: u64,
    },
    TimerCleared {
        timer: u64,
    },
    TimerFired {
        timer: u64,
        delay_ms: u32,
    },

    Printed(Arc<str>),
    /// The script gave media, and it was accepted.
    Shown(Media),
    Answered(Result<Option<StoredValue>, String>),
    ClockChanged {
        reading: u64,
        ms: i64,
    },
    ClockRead {
        readings: u64,
    },
    /// The script uses local time, which has these offsets from UTC.
    LocalTime(String),

    /// The script has reacted to all that is above, and can go no further.
    Idle {
        at: u64,
        wall: u64,
    },
    /// The run yielded, so the model has all that is above.
    Delivered,
    /// Replaces what the run holds for the model. Only a checkpoint of format 1 gives this.
    Carried(Box<Carried>),
    RunEnded(Box<RunEnd>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RunStart {
    pub version: u64,
    /// The fingerprint of the build that began the run.
    pub engine: String,
    pub id: Arc<str>,
    pub parent_id: Option<Arc<str>>,
    /// `None` for a tool that was called at top level.
    pub script: Option<ScriptSource>,
    pub host_timers: bool,
    pub host_approves_all: bool,
    /// The run began under format 1, so its script is not checked and unlisted arguments pass.
    pub is_lenient: bool,
    /// What a retry of format 1 has yet to reuse, by key. Each answers any equal call, once.
    pub spare: BTreeMap<String, Vec<Reusable>>,
    /// For a retry of a run that made a write.
    pub retry: Option<Arc<Record>>,
}

/// What a run did up to its last successful write.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Record {
    pub run: Arc<str>,
    /// In the order in which its script got them.
    pub steps: Vec<RecordStep>,
    /// Each reading at which the clock changed, with the Unix time in ms from then on.
    pub clock_changes: Vec<(u64, i64)>,
    pub clock_readings: u64,
    /// Each seed, with how many numbers were drawn before it.
    pub seeds: Vec<(u64, [u8; 32])>,
    /// A write's outcome is unknown. If it is made again, it must have the same idempotency key.
    pub keeps_seeds: bool,
}

impl Record {
    /// `None` if the step is not a call.
    pub fn call(&self, step: usize) -> Option<&RecordedCall> {
        match self.steps.get(step)? {
            RecordStep::Call(call) => Some(call),
            RecordStep::Timer { .. } => None,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RecordStep {
    Call(RecordedCall),
    Timer { delay_ms: u32 },
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct RecordedCall {
    /// Its number among the run's calls. An older journal lacks it.
    #[serde(default)]
    pub index: usize,
    pub tool: String,
    pub args: Arc<String>,
    pub is_write: bool,
    #[serde(with = "stored_error::in_result")]
    pub result: Result<StoredSuccess, ToolError>,
    /// How many of the successful writes were called before it.
    pub writes_before: usize,
    /// How many steps had ended when it was called.
    pub steps_before: usize,
}

impl RecordedCall {
    pub fn has_written(&self) -> bool {
        self.is_write && self.result.is_ok()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ScriptSource {
    pub source: Arc<String>,
    pub inputs: Arc<String>,
    pub seed: [u8; 32],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StoredVerdict {
    /// With the JSON of the arguments, unless they are the script's own.
    Approved(Option<Arc<String>>),
    Refused(#[serde(with = "stored_error")] ToolError),
    /// With the JSON of the arguments that were shown.
    PutOff(Arc<String>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StoredOutcome {
    Done(StoredSuccess),
    Failed(#[serde(with = "stored_error")] ToolError),
    NotStarted,
    CutOff,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct RunEnd {
    pub ending: Ending,
    pub by_host: bool,
    /// What the run commits to the store.
    pub stored: BTreeMap<String, Option<Arc<String>>>,
    pub cut_short: bool,
    pub unhandled_failure: bool,
    pub timers_dropped: usize,
    pub store_writes_dropped: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Carried {
    /// How many printed items the model has had.
    pub printed_before: usize,
    pub head: Vec<Arc<str>>,
    /// How many items between `head` and `tail` were not kept.
    pub lost: usize,
    pub tail: Vec<Arc<str>>,
    pub media: Vec<Media>,
    pub media_left_out: usize,
    /// The number and the size of all the media so far.
    pub media_used: (usize, usize),
    /// Each call with its entry, unless that was too large to keep.
    pub retained: Vec<(usize, Option<Arc<String>>)>,
    pub model_override: Option<ModelOverride>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reusable {
    pub tool: String,
    pub args: Arc<String>,
    pub success: StoredSuccess,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredSuccess {
    pub value: StoredValue,
    pub retained: Option<Arc<String>>,
    pub attachments: Vec<Media>,
    pub model_override: Option<ModelOverride>,
    pub terminates_turn: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct StoredValue {
    pub shape: StoredShape,
    pub text: Arc<String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StoredShape {
    Text,
    Json,
    Mcp,
}

impl From<record::Encoded> for StoredValue {
    fn from(value: record::Encoded) -> Self {
        let shape = match value.shape {
            protocol::Shape::Text => StoredShape::Text,
            protocol::Shape::Json => StoredShape::Json,
            protocol::Shape::Mcp => StoredShape::Mcp,
        };
        Self {
            shape,
            text: value.text,
        }
    }
}

impl From<StoredValue> for record::Encoded {
    fn from(value: StoredValue) -> Self {
        let shape = match value.shape {
            StoredShape::Text => protocol::Shape::Text,
            StoredShape::Json => protocol::Shape::Json,
            StoredShape::Mcp => protocol::Shape::Mcp,
        };
        Self {
            shape,
            text: value.text,
        }
    }
}

impl From<record::Success> for StoredSuccess {
    fn from(success: record::Success) -> Self {
        Self {
            value: success.value.into(),
            retained: success.retained,
            attachments: success.attachments,
            model_override: success.model_override,
            terminates_turn: success.terminates_turn,
        }
    }
}

impl From<StoredSuccess> for record::Success {
    fn from(success: StoredSuccess) -> Self {
        Self {
            value: success.value.into(),
            retained: success.retained,
            attachments: success.attachments,
            model_override: success.model_override,
            terminates_turn: success.terminates_turn,
        }
    }
}

impl From<record::CallOutcome> for StoredOutcome {
    fn from(outcome: record::CallOutcome) -> Self {
        match outcome {
            record::CallOutcome::Done(success) => Self::Done(success.into()),
            record::CallOutcome::Failed(error) => Self::Failed(error),
            record::CallOutcome::NotStarted => Self::NotStarted,
            record::CallOutcome::CutOff => Self::CutOff,
        }
    }
}

impl From<StoredOutcome> for record::CallOutcome {
    fn from(outcome: StoredOutcome) -> Self {
        match outcome {
            StoredOutcome::Done(success) => Self::Done(success.into()),
            StoredOutcome::Failed(error) => Self::Failed(error),
            StoredOutcome::NotStarted => Self::NotStarted,
            StoredOutcome::CutOff => Self::CutOff,
        }
    }
}
