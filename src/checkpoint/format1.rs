//! Format 1: the state of a paused run. It is only read, and only the parts that a journal needs.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;

use super::format2::{self, Carried, Change, Reusable, StoredOutcome, StoredSuccess, StoredValue};
use crate::media::Media;
use crate::output::{ModelOverride, ToolError};

/// What stands in place of arguments that could not be taken.
const REFUSED_ARGS: &str = "…";

#[derive(Deserialize)]
pub(super) struct RunV1 {
    id: Arc<str>,
    parent_id: Option<Arc<str>>,
    source: Option<Arc<String>>,
    inputs: Arc<String>,
    calls: Vec<CallV1>,
    reusable: BTreeMap<String, Vec<Reusable>>,
    journal: JournalV1,
    undelivered: UndeliveredV1,
    media_used: (usize, usize),
    wall_us: u64,
}

#[derive(Deserialize)]
struct CallV1 {
    tool: String,
    args: Arc<String>,
    verdict: Option<VerdictV1>,
    result: Option<Result<StoredSuccess, ToolError>>,
    queued_us: u64,
    started_us: Option<u64>,
    ended_us: Option<u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum VerdictV1 {
    Approved(Arc<String>),
    Refused(ToolError),
    PutOff(Arc<String>),
}

#[derive(Deserialize)]
struct JournalV1 {
    seed: [u8; 32],
    clock: ClockV1,
    happenings: Vec<EventV1>,
    answers: Vec<Result<Option<StoredValue>, String>>,
}

#[derive(Deserialize)]
struct ClockV1 {
    changes: Vec<(u64, i64)>,
    readings: u64,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum EventV1 {
    Settled(usize),
    Fired(u64),
}

#[derive(Deserialize)]
struct UndeliveredV1 {
    transcript: TranscriptV1,
    media: Vec<Media>,
    media_left_out: usize,
    retained: BTreeMap<usize, Option<Arc<String>>>,
    model_override: Option<ModelOverride>,
}

#[derive(Deserialize)]
struct TranscriptV1 {
    before: usize,
    head: Vec<Arc<str>>,
    lost: usize,
    tail: Vec<Arc<str>>,
}

impl RunV1 {
    /// Writes to the store are left out, since a replay makes them again.
    pub fn into_changes(mut self) -> Result<Vec<Change>, &'static str> {
        let script = self.source.map(|source| format2::ScriptSource {
            source,
            inputs: self.inputs,
            seed: self.journal.seed,
        });
        let mut changes = vec![Change::Began(Box::new(format2::RunStart {
            version: format2::VERSION,
            engine: "0.1.0".into(),
            id: self.id,
            parent_id: self.parent_id,
            script,
            host_timers: false,
            host_approves_all: false,
            is_lenient: true,
            spare: self.reusable,
            retry: None,
        }))];
        for (index, call) in self.calls.iter_mut().enumerate() {
            call.begin(index, &mut changes);
        }
        for happening in self.journal.happenings {
            changes.push(match happening {
                EventV1::Fired(timer) => Change::TimerFired { timer, delay_ms: 0 },
                EventV1::Settled(index) => {
                    let call = self.calls.get_mut(index);
                    call.and_then(|call| call.end(index))
                        .ok_or("a call that it settles has no result")?
                }
            });
        }
        if self.calls.iter().any(|call| call.result.is_some()) {
            return Err("a result never reached its script");
        }

        let ClockV1 {
            changes: times,
            readings,
        } = self.journal.clock;
        changes.extend(
            times
                .into_iter()
                .map(|(reading, ms)| Change::ClockChanged { reading, ms }),
        );
        changes.push(Change::ClockRead { readings });
        changes.extend(self.journal.answers.into_iter().map(Change::Answered));
        let undelivered = self.undelivered;
        changes.push(Change::Carried(Box::new(Carried {
            printed_before: undelivered.transcript.before,
            head: undelivered.transcript.head,
            lost: undelivered.transcript.lost,
            tail: undelivered.transcript.tail,
            media: undelivered.media,
            media_left_out: undelivered.media_left_out,
            media_used: self.media_used,
            retained: undelivered.retained.into_iter().collect(),
            model_override: undelivered.model_override,
        })));
        changes.push(Change::Idle {
            at: self.wall_us,
            wall: self.wall_us,
        });
        Ok(changes)
    }
}

impl CallV1 {
    fn begin(&mut self, call: usize, changes: &mut Vec<Change>) {
        changes.push(Change::Called {
            tool: self.tool.clone(),
            args: (*self.args != REFUSED_ARGS).then(|| self.args.clone()),
            at: self.queued_us,
        });
        if let Some(verdict) = self.verdict.take() {
            let verdict = match verdict {
                VerdictV1::Approved(args) => format2::StoredVerdict::Approved(Some(args)),
                VerdictV1::Refused(error) => format2::StoredVerdict::Refused(error),
                VerdictV1::PutOff(args) => format2::StoredVerdict::PutOff(args),
            };
            changes.push(Change::Decided { call, verdict });
        }
        if let Some(at) = self.started_us {
            changes.push(Change::Started { call, at });
        }
    }

    fn end(&mut self, call: usize) -> Option<Change> {
        let outcome = match self.result.take()? {
            Ok(success) => StoredOutcome::Done(success),
            Err(error) => StoredOutcome::Failed(error),
        };
        Some(Change::Ended {
            call,
            outcome,
            lingers: false,
            is_reused: false,
            at: self.ended_us?,
        })
    }
}
