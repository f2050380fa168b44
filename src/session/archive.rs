//! What a session keeps of its earlier runs, for `recall` and `reuse`.

use std::collections::{BTreeMap, VecDeque};

use serde_json::Value;

use crate::clip;
use crate::protocol::Shape;
use crate::record::{Encoded, OVERHEAD_BYTES, Reusable, RunRecord, Transcript};
use crate::report::parse_output_id;

/// How many runs are kept, beside the limit on their size.
const RUNS: usize = 256;

#[derive(Default)]
pub(super) struct Archive {
    /// The oldest is first.
    runs: VecDeque<Kept>,
}

#[derive(Default)]
struct Kept {
    id: String,
    /// The successful calls by their index.
    calls: BTreeMap<usize, Reusable>,
    /// Why they are not kept, if they are not.
    incomplete: Option<&'static str>,
    /// What the run could have reused and did not reach, which a further try must not repeat either.
    inherited: Vec<Reusable>,
    call_bytes: usize,
    transcripts: VecDeque<Transcript>,
}

impl Kept {
    fn bytes(&self) -> usize {
        self.call_bytes
            + self
                .transcripts
                .iter()
                .map(|t| t.bytes() + OVERHEAD_BYTES)
                .sum::<usize>()
    }
}

/// The same for calls of one tool whose arguments are equal, in any order of keys.
pub(super) fn reuse_key(tool: &str, args: &Value) -> String {
    let mut args = args.clone();
    args.sort_all_objects();
    format!("{args}{tool}")
}

impl Archive {
    /// Keeps a run's results and `transcript`, and forgets the oldest runs to make room.
    pub fn keep(
        &mut self,
        record: &RunRecord,
        results: Result<(), &'static str>,
        transcript: Transcript,
        max_bytes: usize,
    ) {
        let earlier = self
            .runs
            .iter()
            .position(|kept| kept.id == record.id)
            .and_then(|n| self.runs.remove(n));
        let mut kept = earlier.unwrap_or_else(|| Kept {
            id: record.id.clone(),
            ..Kept::default()
        });
        let successes = record.calls.iter().enumerate().filter_map(|(index, call)| {
            let success = call.result.as_ref()?.as_ref().ok()?.clone();
            Some((
                index,
                Reusable {
                    tool: call.tool.clone(),
                    args: call.args.clone(),
                    success,
                },
            ))
        });
        let is_whole = results.is_ok();
        kept.incomplete = results.err();
        kept.calls = successes.filter(|_| is_whole).collect();
        kept.inherited = record
            .reusable
            .values()
            .flatten()
            .filter(|_| is_whole)
            .cloned()
            .collect();
        kept.call_bytes = if is_whole { record.bytes } else { 0 };
        kept.transcripts.push_back(transcript);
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
        self.runs.iter().rfind(|kept| kept.id == run)
    }

    pub fn recall(&self, id: &str) -> Result<Encoded, String> {
        let found = id.split_once('.').and_then(|(run, part)| {
            let kept = self.find(run)?;
            if let Some(items) = parse_output_id(part) {
                return Some(Encoded::new(
                    Shape::Text,
                    kept.transcripts
                        .iter()
                        .find_map(|t| t.lines(items.clone()))?,
                ));
            }
            let index = part.parse::<usize>().ok()?.checked_sub(1)?;
            Some(kept.calls.get(&index)?.success.value.clone())
        });
        found.ok_or_else(|| {
            format!(
                "recall: the id {:?} is unknown or has expired",
                clip::end(id, 100)
            )
        })
    }

    pub fn reusable(&self, run: &str) -> Result<Vec<Reusable>, String> {
        let unknown = || {
            format!(
                "the reuse id {:?} is unknown or has expired, so nothing ran",
                clip::end(run, 100)
            )
        };
        let kept = self.find(run).ok_or_else(unknown)?;
        match kept.incomplete {
            Some(why) => Err(format!("nothing ran, since {why}")),
            None => Ok(kept
                .calls
                .values()
                .chain(&kept.inherited)
                .cloned()
                .collect()),
        }
    }
}
