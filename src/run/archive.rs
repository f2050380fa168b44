//! What a session keeps of its earlier runs, for `recall`, `reuse` and the types in signatures.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::pipeline::Pipeline;
use crate::catalog::SeenResults;
use crate::checkpoint::format2::{Record, Reusable, RunStart};
use crate::clip;
use crate::protocol::Shape;
use crate::record::{CallOutcome, Encoded, OVERHEAD_BYTES, PrintedItems};
use crate::report::parse_output_id;

/// How many runs are kept, beside the limit on their size.
const RUNS: usize = 256;

#[derive(Default)]
pub(crate) struct Archive {
    /// The oldest is first.
    runs: VecDeque<Kept>,
    pub seen: SeenResults,
}

struct Kept {
    id: Arc<str>,
    /// Or why they are not kept.
    results: Result<Results, &'static str>,
    transcripts: VecDeque<PrintedItems>,
}

pub(super) struct Results {
    /// The values of the successful calls, by their index.
    values: BTreeMap<usize, Encoded>,
    record: Option<Arc<Record>>,
    spare: BTreeMap<String, Vec<Reusable>>,
    bytes: usize,
}

impl Results {
    pub fn new(pipeline: &Pipeline, record: Option<Arc<Record>>) -> Self {
        let mut values = BTreeMap::new();
        for (call, row) in pipeline.table().rows().iter().enumerate() {
            if let Some(CallOutcome::Done(success)) = row.outcome() {
                values.insert(call, success.value.clone());
            }
        }
        // The record shares its values with this run or the one that it retried.
        let record_bytes = record.as_ref().map_or(0, |record| {
            16 * (record.clock_changes.len() + record.steps.len())
        });
        let bytes = pipeline.table().record_bytes() + record_bytes;
        Self {
            values,
            record,
            spare: pipeline.spares().remaining(),
            bytes,
        }
    }
}

impl Kept {
    fn bytes(&self) -> usize {
        let transcripts = self
            .transcripts
            .iter()
            .map(|transcript| transcript.bytes() + OVERHEAD_BYTES);
        self.results.as_ref().map_or(0, |results| results.bytes) + transcripts.sum::<usize>()
    }
}

impl Archive {
    /// Keeps a run's results and `transcript`, and forgets the oldest runs to make room.
    pub(super) fn keep(
        &mut self,
        id: &Arc<str>,
        results: Result<Results, &'static str>,
        transcript: PrintedItems,
        max_bytes: usize,
    ) {
        let position = self.runs.iter().position(|kept| kept.id == *id);
        let earlier = position.and_then(|position| self.runs.remove(position));
        let mut transcripts = earlier.map(|kept| kept.transcripts).unwrap_or_default();
        // A host may give a new run the id of an old one.
        transcripts.retain(|earlier| earlier.count() <= transcript.before);
        transcripts.push_back(transcript);
        let mut kept = Kept {
            id: id.clone(),
            results,
            transcripts,
        };
        while kept.transcripts.len() > 1 && kept.bytes() > max_bytes {
            kept.transcripts.pop_front();
        }
        let mut bytes = kept.bytes() + self.runs.iter().map(Kept::bytes).sum::<usize>();
        while (bytes > max_bytes || self.runs.len() >= RUNS)
            && let Some(oldest) = self.runs.pop_front()
        {
            bytes -= oldest.bytes();
        }
        self.runs.push_back(kept);
    }

    fn find(&self, run: &str) -> Option<&Kept> {
        self.runs.iter().rfind(|kept| *kept.id == *run)
    }

    pub(super) fn recall(&self, id: &str) -> Result<Encoded, String> {
        let found = id.split_once('.').and_then(|(run, part)| {
            let kept = self.find(run)?;
            if let Some(items) = parse_output_id(part) {
                let mut transcripts = kept.transcripts.iter();
                let lines = transcripts.find_map(|transcript| transcript.lines(items.clone()))?;
                return Some(Encoded::new(Shape::Text, lines));
            }
            let index = part.parse::<usize>().ok()?.checked_sub(1)?;
            kept.results.as_ref().ok()?.values.get(&index).cloned()
        });
        found.ok_or_else(|| {
            format!(
                "recall: the id {:?} is unknown or has expired",
                clip::end(id, 100)
            )
        })
    }

    /// Makes a new run a retry of `run`.
    pub fn prepare_retry(&self, run: &str, start: &mut RunStart) -> Result<(), String> {
        let Some(kept) = self.find(run) else {
            return Err(format!(
                "the reuse id {:?} is unknown or has expired, so nothing ran",
                clip::end(run, 100)
            ));
        };
        let results = kept
            .results
            .as_ref()
            .map_err(|why| format!("nothing ran, since {why}"))?;
        start.retry = results.record.clone();
        start.spare = results.spare.clone();
        Ok(())
    }
}
