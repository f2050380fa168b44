//! What a session keeps of its earlier runs, for `recall` and `reuse`.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::pipeline::Pipeline;
use super::{approval, reuse};
use crate::catalog::View;
use crate::checkpoint::format2::Reusable;
use crate::clip;
use crate::protocol::Shape;
use crate::record::{Encoded, OVERHEAD_BYTES, Outcome, Transcript};
use crate::report::parse_output_id;

/// How many runs are kept, beside the limit on their size.
const RUNS: usize = 256;

#[derive(Default)]
pub(crate) struct Archive {
    /// The oldest is first.
    runs: VecDeque<Kept>,
}

struct Kept {
    id: Arc<str>,
    /// Or why they are not kept.
    results: Result<Results, &'static str>,
    transcripts: VecDeque<Transcript>,
}

pub(super) struct Results {
    /// The successful calls by their index.
    calls: BTreeMap<usize, Reusable>,
    /// What the run could have reused and did not reach, which a further try must not repeat either.
    inherited: Vec<Reusable>,
    bytes: usize,
}

impl Results {
    pub fn of(pipeline: &Pipeline) -> Self {
        let mut calls = BTreeMap::new();
        for (call, row) in pipeline.table().rows().iter().enumerate() {
            if let (Some(Outcome::Done(success)), Some(args)) = (row.outcome(), row.args()) {
                let tool = row.entry().tool.name().to_owned();
                calls.insert(
                    call,
                    Reusable {
                        tool,
                        args: args.clone(),
                        success: success.clone().into(),
                    },
                );
            }
        }
        let inherited: Vec<Reusable> = pipeline.spares().iter().cloned().collect();
        let inherited_bytes: usize = inherited
            .iter()
            .map(|call| call.success.value.text.len())
            .sum();
        Self {
            calls,
            inherited,
            bytes: pipeline.table().record_bytes() + inherited_bytes,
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
        transcript: Transcript,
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
            let call = kept.results.as_ref().ok()?.calls.get(&index)?;
            Some(call.success.value.clone().into())
        });
        found.ok_or_else(|| {
            format!(
                "recall: the id {:?} is unknown or has expired",
                clip::end(id, 100)
            )
        })
    }

    pub fn reusable(
        &self,
        run: &str,
        view: &View,
    ) -> Result<BTreeMap<String, Vec<Reusable>>, String> {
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
        let mut by_key = BTreeMap::<_, Vec<_>>::new();
        for call in results.calls.values().chain(&results.inherited) {
            if let Some(entry) = view.get(&call.tool)
                && let Ok(args) = approval::validate(entry, &call.args)
            {
                by_key
                    .entry(reuse::key(entry, &args))
                    .or_default()
                    .push(call.clone());
            }
        }
        Ok(by_key)
    }
}
