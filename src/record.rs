//! What is written down about a run: for `recall` and `reuse`, and in a checkpoint.
//!
//! These types are the stored format. A change to them needs a new checkpoint version.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::media::Media;
use crate::output::{ModelOverride, ToolError};
use crate::protocol::{ClockRecord, Payload, Shape};

/// What a string costs beside its bytes, so that many small ones are bounded too.
pub(crate) const OVERHEAD_BYTES: usize = 64;

/// A value in the form that goes to a worker.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Encoded {
    pub shape: Shape,
    pub text: Arc<String>,
}

impl Encoded {
    pub fn new(shape: Shape, text: impl Into<String>) -> Self {
        Self {
            shape,
            text: Arc::new(text.into()),
        }
    }

    pub fn payload(&self) -> Payload<'_> {
        Payload {
            shape: self.shape,
            text: &self.text,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Success {
    pub value: Encoded,
    /// For a retained tool, its entry in the first line, as JSON.
    pub retained: Option<Arc<String>>,
    pub attachments: Vec<Media>,
    pub model_override: Option<ModelOverride>,
    pub terminates_turn: bool,
}

impl Success {
    pub fn bytes(&self) -> usize {
        let media: usize = self
            .attachments
            .iter()
            .map(|media| media.base64().len())
            .sum();
        self.value.text.len() + self.retained.as_ref().map_or(0, |entry| entry.len()) + media
    }
}

/// A successful call that a later run may reuse.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Reusable {
    pub tool: String,
    pub args: Arc<String>,
    pub success: Success,
}

/// What approval made of a call that has yet to start.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Verdict {
    /// With the JSON of the approved arguments.
    Approved(String),
    Refused(ToolError),
    /// With the JSON of the arguments that were shown.
    PutOff(String),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CallRecord {
    pub tool: String,
    /// As the script sent them.
    pub args: Arc<String>,
    pub verdict: Option<Verdict>,
    pub result: Option<Result<Success, ToolError>>,
    /// Microseconds from the start of the run.
    pub queued_us: u64,
    pub started_us: Option<u64>,
    pub ended_us: Option<u64>,
}

/// Something from outside that the script reacted to.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Happening {
    Settled(usize),
    Fired(u64),
}

pub(crate) type Answer = Result<Option<Encoded>, String>;

/// All that it takes to bring a script back to where it was.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Journal {
    pub seed: [u8; 32],
    pub clock: ClockRecord,
    pub happenings: Vec<Happening>,
    pub answers: Vec<Answer>,
}

/// What a run has for the model, and has not yet handed over.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Undelivered {
    pub transcript: Transcript,
    pub media: Vec<Media>,
    /// Attachments that did not fit the media limits.
    pub media_left_out: usize,
    /// By call. `None` for an entry that was too large to keep.
    pub retained: BTreeMap<usize, Option<Arc<String>>>,
    pub retained_bytes: usize,
    pub model_override: Option<ModelOverride>,
    pub terminates_turn: bool,
}

/// The part of a run that outlives a pause.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RunRecord {
    pub id: String,
    pub parent_id: Option<String>,
    /// `None` for a tool that was called at top level.
    pub source: Option<String>,
    pub inputs: String,
    pub calls: Vec<CallRecord>,
    /// Calls of an earlier run that this one may reuse, by their keys.
    pub reusable: BTreeMap<String, VecDeque<Reusable>>,
    pub journal: Journal,
    /// Writes to the store, as JSON, which count only if the run succeeds.
    pub stored: BTreeMap<String, Option<Arc<String>>>,
    /// By how many bytes those writes change the store.
    pub store_growth: isize,
    pub undelivered: Undelivered,
    /// The last call, in call order, to ask for a model.
    pub model_call: Option<usize>,
    /// The number and the size of all the media so far.
    pub media_used: (usize, usize),
    /// Time counted against `wall_ms` before the last pause.
    pub wall_us: u64,
    /// The size of what is recorded.
    pub bytes: usize,
}

/// Printed items. An endless flood keeps its start and its end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Transcript {
    /// How many items the run printed before these.
    pub before: usize,
    pub head: Vec<String>,
    pub lost: usize,
    pub tail: VecDeque<String>,
    head_bytes: usize,
    tail_bytes: usize,
}

impl Transcript {
    const HEAD_BYTES: usize = 32 << 20;
    const TAIL_BYTES: usize = 1 << 20;

    pub fn push(&mut self, item: &str) {
        if self.head_bytes < Self::HEAD_BYTES {
            self.head_bytes += item.len() + OVERHEAD_BYTES;
            return self.head.push(item.to_owned());
        }
        while self.tail_bytes > Self::TAIL_BYTES
            && let Some(oldest) = self.tail.pop_front()
        {
            self.tail_bytes = self
                .tail_bytes
                .saturating_sub(oldest.len() + OVERHEAD_BYTES);
            self.lost += 1;
        }
        self.tail_bytes += item.len() + OVERHEAD_BYTES;
        self.tail.push_back(item.to_owned());
    }

    pub fn bytes(&self) -> usize {
        self.head_bytes + self.tail_bytes
    }

    /// How many items the run has printed in all.
    pub fn count(&self) -> usize {
        self.before + self.head.len() + self.lost + self.tail.len()
    }

    /// An empty transcript that follows this one.
    pub fn sequel(&self) -> Self {
        Self {
            before: self.count(),
            ..Self::default()
        }
    }

    /// The items that are kept, each with its number in the run, from 1.
    pub fn items(&self) -> impl DoubleEndedIterator<Item = (usize, &str)> + Clone {
        let (head, tail) = (
            self.before + 1,
            self.before + self.head.len() + self.lost + 1,
        );
        let head = self
            .head
            .iter()
            .enumerate()
            .map(move |(n, item)| (head + n, item.as_str()));
        head.chain(
            self.tail
                .iter()
                .enumerate()
                .map(move |(n, item)| (tail + n, item.as_str())),
        )
    }

    /// These items as lines, if they are of this transcript.
    pub fn lines(&self, numbers: RangeInclusive<usize>) -> Option<String> {
        if *numbers.start() <= self.before || *numbers.end() > self.count() || numbers.is_empty() {
            return None;
        }
        let (mut lines, mut expected) = (Vec::new(), *numbers.start());
        let gap = format!(
            "[… {} items were printed here, too many to keep …]",
            self.lost
        );
        for (number, item) in self.items().filter(|(number, _)| numbers.contains(number)) {
            lines.extend(
                (number != expected)
                    .then_some(gap.as_str())
                    .into_iter()
                    .chain([item]),
            );
            expected = number + 1;
        }
        lines.extend((expected <= *numbers.end()).then_some(gap.as_str()));
        Some(lines.join("\n"))
    }
}
