//! What a run keeps of its calls and its output.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::media::Media;
use crate::output::{ModelOverride, ToolError};
use crate::protocol::{Payload, Shape};

/// What a string costs beside its bytes, so that many small ones are bounded too.
pub(crate) const OVERHEAD_BYTES: usize = 64;

/// A value in the form that goes to a worker.
#[derive(Clone, Debug)]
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

#[derive(Clone, Debug)]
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

/// What became of a call.
#[derive(Clone, Debug)]
pub(crate) enum CallOutcome {
    Done(Success),
    Failed(ToolError),
    /// Its tool was never reached.
    NotStarted,
    /// It was dropped while it ran.
    CutOff,
}

impl CallOutcome {
    pub fn bytes(&self) -> usize {
        match self {
            Self::Done(success) => success.bytes(),
            Self::Failed(error) => error.bytes(),
            Self::NotStarted | Self::CutOff => 0,
        }
    }
}

/// The reply to a script's query: a value, `undefined`, or a message to throw.
pub(crate) type QueryAnswer = Result<Option<Encoded>, String>;

/// Writes to the store, as JSON. `None` removes the key.
pub(crate) type StoreWrites = BTreeMap<String, Option<Arc<String>>>;

/// What a run has for the model, and has not yet handed over.
#[derive(Clone, Debug, Default)]
pub(crate) struct Undelivered {
    pub transcript: PrintedItems,
    pub media: Vec<Media>,
    /// Attachments that did not fit the media limits.
    pub media_left_out: usize,
    /// By call. `None` for an entry that was too large to keep.
    pub retained: BTreeMap<usize, Option<Arc<String>>>,
    pub retained_bytes: usize,
    pub model_override: Option<ModelOverride>,
    pub terminates_turn: bool,
}

/// Printed items. An endless flood keeps its start and its end.
#[derive(Clone, Debug, Default)]
pub(crate) struct PrintedItems {
    /// How many items the run printed before these.
    pub before: usize,
    head: Vec<Arc<str>>,
    pub lost: usize,
    tail: VecDeque<Arc<str>>,
    head_bytes: usize,
    tail_bytes: usize,
}

impl PrintedItems {
    const HEAD_BYTES: usize = 32 << 20;
    const TAIL_BYTES: usize = 1 << 20;

    pub fn push(&mut self, item: Arc<str>) {
        if self.head_bytes < Self::HEAD_BYTES {
            self.head_bytes += item.len() + OVERHEAD_BYTES;
            return self.head.push(item);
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
        self.tail.push_back(item);
    }

    /// Counts items that were printed here and not kept.
    pub fn skip(&mut self, items: usize) {
        self.lost += items;
    }

    pub fn bytes(&self) -> usize {
        self.head_bytes + self.tail_bytes
    }

    /// How many items the run has printed in all.
    pub fn count(&self) -> usize {
        self.before + self.head.len() + self.lost + self.tail.len()
    }

    /// An empty transcript that follows this many items.
    pub fn after(before: usize) -> Self {
        Self {
            before,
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
            .map(move |(n, item)| (head + n, &**item));
        head.chain(
            self.tail
                .iter()
                .enumerate()
                .map(move |(n, item)| (tail + n, &**item)),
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
            if number != expected {
                lines.push(gap.as_str());
            }
            lines.push(item);
            expected = number + 1;
        }
        if expected <= *numbers.end() {
            lines.push(gap.as_str());
        }
        Some(lines.join("\n"))
    }
}
