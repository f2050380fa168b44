//! Who waits for a run's reports, when one is due, and what goes into it.

use std::sync::Arc;
use std::time::Duration;

use super::advice;
use super::archive::{Archive, Results};
use super::budget::Pragma;
use super::calls::{CallRow, CallTable};
use super::common::Common;
use super::conversation::WorkerConversation;
use super::io::Action;
use super::pipeline::Pipeline;
use super::results::Audience;
use super::reuse::{self, Retry};
use crate::call::CallSummary;
use crate::checkpoint::Checkpoint;
use crate::checkpoint::format2::{Record, RunEnd};
use crate::ending::{Ending, FailureKind};
use crate::limits::Limits;
use crate::record::Undelivered;
use crate::report::{Draft, Remarks, Report, Unmatched, Writes};

/// What a report is made of.
pub(super) struct ReportContents<'a> {
    pub end: RunEnd,
    pub pipeline: &'a Pipeline,
    pub undelivered: Undelivered,
    /// A retry that has not caught up.
    pub behind: Option<&'a Retry>,
    pub script: Option<&'a WorkerConversation>,
}

pub(super) struct RunReporter {
    pragma: Pragma,
    audience: Audience,
    callers: usize,
    /// On the wall clock. It is set while a caller waits who may be given a yield.
    yield_at: Option<Duration>,
    /// The script called `yield_control`.
    wants_to_yield: bool,
    /// The caller can wait no longer, even for an approval.
    must_yield: bool,
    /// The host cancelled the run, so no model will read its report.
    is_abandoned: bool,
    /// The session has a record of the run, which later reports must bring up to date.
    is_archived: bool,
    /// Retained calls whose context was given up since the last report.
    lost_context: Vec<usize>,
    blocker: Option<String>,
}

impl RunReporter {
    pub fn new(pragma: Pragma, audience: Audience) -> Self {
        Self {
            pragma,
            audience,
            callers: 0,
            yield_at: None,
            wants_to_yield: false,
            must_yield: false,
            is_abandoned: false,
            is_archived: false,
            lost_context: Vec::new(),
            blocker: None,
        }
    }

    pub fn audience(&self) -> Audience {
        self.audience
    }

    pub fn attend(&mut self, wall: Duration, may_yield: bool) {
        self.callers += 1;
        if may_yield && self.yield_at.is_none() {
            self.yield_at = self.pragma.yield_after.map(|after| wall + after);
        }
    }

    pub fn stop_attending(&mut self) {
        self.callers -= 1;
        if self.callers == 0 {
            self.yield_at = None;
        }
    }

    pub fn is_attended(&self) -> bool {
        self.callers > 0
    }

    pub fn ask_to_yield(&mut self) {
        self.wants_to_yield = true;
    }

    /// When a yield will be due, unless it is already.
    pub fn yield_time(&self, wall: Duration) -> Option<Duration> {
        self.yield_at.filter(|time| *time > wall)
    }

    pub fn insist_on_yield(&mut self) {
        self.must_yield = true;
    }

    pub fn is_yield_due(&self, wall: Duration, is_asking: bool) -> bool {
        self.yield_at.is_some_and(|time| {
            self.must_yield || (!is_asking && (self.wants_to_yield || time <= wall))
        })
    }

    pub fn note_yield(&mut self, wall: Duration, limits: &Limits) {
        // The pragma is for the first report. Applied to each `wait`, it would mean polling.
        self.pragma.yield_after = limits.yield_ms.map(Duration::from_millis);
        self.yield_at = self.pragma.yield_after.map(|after| wall + after);
        self.wants_to_yield = false;
        self.must_yield = false;
    }

    /// The next report says that the run waits for this call of another.
    pub fn note_blocker(&mut self, blocker: Option<String>) {
        self.blocker = blocker;
    }

    pub fn abandon(&mut self) {
        self.is_abandoned = true;
    }

    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned
    }

    /// Tells the host that these calls' retained context will reach no model.
    pub fn give_up_context(
        &mut self,
        run: &mut Common,
        pipeline: &Pipeline,
        calls: impl IntoIterator<Item = usize>,
    ) {
        for call in calls {
            self.lost_context.push(call);
            run.act(Action::Undelivered(
                pipeline.row(call).summary(&run.id, call),
            ));
        }
    }

    /// The caller's name and id are left for others to fill in.
    pub fn report(
        &mut self,
        run: &mut Common,
        archive: &mut Archive,
        contents: ReportContents,
    ) -> Report {
        let ReportContents {
            end,
            pipeline,
            mut undelivered,
            behind,
            script,
        } = contents;
        let unmatched = behind.map(|retry| Unmatched {
            run: &retry.record().run,
            writes: retry
                .unmatched_writes()
                .map(|call| (call.tool.as_str(), call.args.as_str()))
                .collect(),
        });
        let table = pipeline.table();
        let rows = table.rows().iter().enumerate();
        let calls: Vec<CallSummary> = rows.map(|(call, row)| row.summary(&run.id, call)).collect();
        // A tool's own failure says nothing of the other results.
        let may_have_misread = matches!(&end.ending, Ending::Failed(failure)
            if failure.kind == FailureKind::Uncaught && !failure.message.starts_with("ToolError"));
        let mut advice = Vec::new();
        if may_have_misread && table.is_whole() {
            advice.extend(advice::result_types(table.rows()));
        }
        if end.ending != Ending::Yielded {
            advice.extend(advice::needless_waits(table.rows()));
        }
        let draft = Draft {
            advice,
            uncalled: script.map(WorkerConversation::uncalled).unwrap_or_default(),
            run: &run.id,
            ending: &end.ending,
            undelivered: &undelivered,
            calls: &calls,
            is_for_a_person: run.setup.is_for_a_person,
            is_script: self.audience == Audience::Script,
            recorded: table.is_whole(),
            writes: Writes {
                any_done: table.rows().iter().any(CallRow::has_written),
                any_unknown: table.rows().iter().any(CallRow::may_have_written),
                any_interrupted: table.rows().iter().any(CallRow::is_interrupted_write),
                follow_a_failure: table.has_written_after_a_failure(),
            },
            unmatched: unmatched.filter(|unmatched| !unmatched.writes.is_empty()),
            clock_jump: script.and_then(WorkerConversation::clock_jump),
            remarks: Remarks {
                cut_short: end.cut_short,
                unhandled_failure: end.unhandled_failure,
                timers_dropped: end.timers_dropped,
                store_writes_dropped: end.store_writes_dropped,
            },
            waits_for: self.blocker.as_deref(),
            output_chars: self.pragma.output_chars,
            response_chars: run.limits().response_chars,
            report_chars: run.limits().report_chars,
        };
        let rendered = draft.render();
        self.blocker = None;
        let mut checkpoint = None;
        if end.ending == Ending::Paused {
            // The checkpoint has all of this, and the resumed run delivers it.
            undelivered = Undelivered::default();
            checkpoint = run
                .journal
                .entries()
                .map(|entries| Checkpoint(entries.to_vec()));
        } else if rendered.names_ids || self.is_archived || behind.is_some() {
            self.is_archived = true;
            let results = match end.ending {
                Ending::Yielded => Err("that run has not ended: wait for it"),
                _ if table.is_whole() => {
                    let record = retry_record(&run.id, table, behind, script);
                    Ok(Results::new(pipeline, record))
                }
                _ => Err("that run's results were over record_bytes"),
            };
            archive.keep(
                &run.id,
                results,
                undelivered.transcript,
                run.limits().record_bytes,
            );
        }
        self.give_up_context(run, pipeline, rendered.left_out);
        Report {
            run_id: run.id.clone(),
            parent_id: None,
            name: String::new(),
            ending: end.ending,
            text: rendered.text,
            output: rendered.output,
            media: undelivered.media,
            has_retained: rendered.has_retained,
            undelivered: self
                .lost_context
                .drain(..)
                .map(|call| calls[call].clone())
                .collect(),
            terminates_turn: undelivered.terminates_turn,
            model_override: undelivered.model_override,
            calls,
            cpu_time: script.map_or(Duration::ZERO, |script| script.cpu_time(run.now)),
            checkpoint,
        }
    }
}

/// What a retry of this run would start from.
fn retry_record(
    run: &Arc<str>,
    table: &CallTable,
    behind: Option<&Retry>,
    script: Option<&WorkerConversation>,
) -> Option<Arc<Record>> {
    // A retry that never caught up leaves the world as the earlier run did.
    if let Some(retry) = behind {
        return Some(retry.record().clone());
    }
    reuse::record(run, table, script?.chance()).map(Arc::new)
}
