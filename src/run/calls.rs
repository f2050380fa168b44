//! The call table: every call of a run, each in one state.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::approval;
use crate::call::{CallStatus, CallSummary, call_id};
use crate::catalog::{CatalogEntry, Unlisted};
use crate::clip;
use crate::ending::Failure;
use crate::limits::Limits;
use crate::output::{ToolError, ToolErrorKind};
use crate::protocol::Shape;
use crate::record::{CallOutcome, Encoded, OVERHEAD_BYTES};

/// How much of a call's arguments and error a summary shows.
const SUMMARY_CHARS: usize = 1000;

pub(super) enum CallState {
    /// It starts when it has its turn and is approved, in either order.
    Waiting {
        has_turn: bool,
        approval: Clearance,
    },
    /// Its handler has it.
    Running,
    /// Its handler has been told to stop.
    Signalled,
    /// The hooks have its response. If it `lingers`, its work may still be going on.
    Reviewing {
        lingers: bool,
    },
    /// It has ended for the script, but keeps its place, since its work may still be going on.
    Lingering(CallOutcome),
    Ended(CallOutcome),
}

pub(super) enum Clearance {
    Unasked,
    Asking {
        host: bool,
    },
    PutOff,
    /// With the valid arguments, if they are at hand.
    Approved(Option<Value>),
    Refused(ToolError),
}

/// What a call waits for from a host that steps its run.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AwaitedInput {
    Result,
    /// The host has been asked, and the session's hooks have not.
    Approval,
    /// Everyone has been asked, and someone put it off.
    LaterApproval,
}

/// One item of a run's history, which a retry follows.
pub(super) enum HistoryItem {
    CallEnded(usize),
    TimerFired { delay_ms: u32 },
}

/// How a call comes to its outcome.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum EndKind {
    Plain,
    /// Its work may still be going on.
    Lingering,
    /// From the record of an earlier run.
    Reused,
}

pub(crate) struct CallRow {
    unlisted: Unlisted,
    is_reused: bool,
    /// The length of the history when it was made.
    history_before: usize,
    /// How often the script had read the clock by then.
    clock_readings: u64,
    entry: Arc<CatalogEntry>,
    /// As the script sent them, unless they could not be taken.
    args: Option<Arc<String>>,
    /// What an approver gave or was shown in their place.
    approved_args: Option<Arc<String>>,
    state: CallState,
    /// When its timeout or its grace ends.
    alarm: Option<Duration>,
    /// The parsed size of its arguments, until it ends.
    held_bytes: usize,
    queued: Duration,
    started: Option<Duration>,
    ended: Option<Duration>,
    /// The sizes of its arguments and its outcome, if it has let go of them.
    dropped_bytes: Option<(usize, usize)>,
}

impl CallRow {
    pub fn entry(&self) -> &Arc<CatalogEntry> {
        &self.entry
    }

    pub fn args(&self) -> Option<&Arc<String>> {
        self.args.as_ref()
    }

    pub(super) fn state(&self) -> &CallState {
        &self.state
    }

    pub fn started(&self) -> Option<Duration> {
        self.started
    }

    pub fn queued(&self) -> Duration {
        self.queued
    }

    pub fn ended(&self) -> Option<Duration> {
        self.ended
    }

    pub fn dropped_bytes(&self) -> Option<(usize, usize)> {
        self.dropped_bytes
    }

    pub fn history_before(&self) -> usize {
        self.history_before
    }

    pub fn clock_readings(&self) -> u64 {
        self.clock_readings
    }

    pub fn is_write(&self) -> bool {
        !self.entry.tool.traits().read_only
    }

    pub fn has_written(&self) -> bool {
        self.is_write() && matches!(self.outcome(), Some(CallOutcome::Done(_)))
    }

    pub fn may_have_written(&self) -> bool {
        self.is_write()
            && match self.outcome() {
                Some(CallOutcome::Failed(error)) => error.outcome_unknown,
                Some(CallOutcome::CutOff) => true,
                _ => false,
            }
    }

    /// It may have written, and no limit of ours is the cause: its connection or its host was lost.
    pub fn is_interrupted_write(&self) -> bool {
        self.may_have_written()
            && matches!(self.outcome(), Some(CallOutcome::Failed(error)) if error.kind == ToolErrorKind::Failed)
    }

    pub fn awaited(&self) -> Option<AwaitedInput> {
        match self.state {
            CallState::Waiting {
                approval: Clearance::Asking { host: true },
                ..
            } => Some(AwaitedInput::Approval),
            CallState::Waiting {
                approval: Clearance::PutOff,
                ..
            } => Some(AwaitedInput::LaterApproval),
            CallState::Running if self.entry.tool.is_stepped() => Some(AwaitedInput::Result),
            _ => None,
        }
    }

    pub fn outcome(&self) -> Option<&CallOutcome> {
        match &self.state {
            CallState::Lingering(outcome) | CallState::Ended(outcome) => Some(outcome),
            _ => None,
        }
    }

    /// The arguments as the tool takes them.
    pub fn valid_args(&self) -> Result<Value, ToolError> {
        let json = self.approved_args.as_ref().or(self.args.as_ref());
        approval::validate(&self.entry, json.map_or("", |json| json), self.unlisted)
    }

    pub fn summary(&self, run: &str, index: usize) -> CallSummary {
        let (status, error) = match self.outcome() {
            Some(CallOutcome::Done(_)) => (CallStatus::Done, None),
            Some(CallOutcome::Failed(error)) if error.outcome_unknown => {
                (CallStatus::Unknown, Some(error))
            }
            Some(CallOutcome::Failed(error)) if error.kind == ToolErrorKind::Denied => {
                (CallStatus::Denied, Some(error))
            }
            Some(CallOutcome::Failed(error)) => (CallStatus::Failed, Some(error)),
            Some(CallOutcome::CutOff) => (CallStatus::Unknown, None),
            None if self.started.is_some() => (CallStatus::Running, None),
            Some(CallOutcome::NotStarted) | None => (CallStatus::NotStarted, None),
        };
        let args = self.args.as_ref().map_or("…", |args| args);
        CallSummary {
            id: call_id(run, index),
            tool: self.entry.tool.name().to_owned(),
            args: clip::end(args, SUMMARY_CHARS).into_owned(),
            status,
            error: error.map(|error| clip::end(&error.message, SUMMARY_CHARS).into_owned()),
            reused: self.is_reused,
            queued: self.queued,
            started: self.started,
            ended: self.ended,
        }
    }
}

/// How many calls are in each kind of state.
#[derive(Clone, Copy, Default)]
pub(super) struct Counts {
    /// Waiting, other than those below.
    pub queued: usize,
    pub asking: usize,
    /// Those whose turn has come, and which only a decision can move.
    pub put_off: usize,
    /// Running, signalled or in review.
    pub under_way: usize,
    pub lingering: usize,
    pub ended: usize,
}

impl Counts {
    fn of(&mut self, state: &CallState) -> &mut usize {
        match state {
            CallState::Waiting {
                approval: Clearance::Asking { .. },
                ..
            } => &mut self.asking,
            CallState::Waiting {
                approval: Clearance::PutOff,
                has_turn: true,
            } => &mut self.put_off,
            CallState::Waiting { .. } => &mut self.queued,
            CallState::Running | CallState::Signalled | CallState::Reviewing { .. } => {
                &mut self.under_way
            }
            CallState::Lingering(_) => &mut self.lingering,
            CallState::Ended(_) => &mut self.ended,
        }
    }

    pub fn waits_only_for_decisions(&self) -> bool {
        self.put_off > 0 && self.asking + self.under_way + self.lingering == 0
    }

    /// The calls that have no outcome yet.
    pub fn unfinished(&self) -> usize {
        self.queued + self.asking + self.put_off + self.under_way
    }
}

pub(super) struct CallTable {
    rows: Vec<CallRow>,
    unlisted: Unlisted,
    history: Vec<HistoryItem>,
    counts: Counts,
    alarms: BTreeSet<(Duration, usize)>,
    held_bytes: usize,
    /// The size of the arguments and results of the calls that have ended.
    record_bytes: usize,
    max_record_bytes: usize,
}

impl CallTable {
    pub fn new(max_record_bytes: usize, unlisted: Unlisted) -> Self {
        Self {
            unlisted,
            history: Vec::new(),
            rows: Vec::new(),
            counts: Counts::default(),
            alarms: BTreeSet::new(),
            held_bytes: 0,
            record_bytes: 0,
            max_record_bytes,
        }
    }

    pub fn rows(&self) -> &[CallRow] {
        &self.rows
    }

    pub fn history(&self) -> &[HistoryItem] {
        &self.history
    }

    pub fn note_timer(&mut self, delay_ms: u32) {
        self.history.push(HistoryItem::TimerFired { delay_ms });
    }

    pub fn counts(&self) -> Counts {
        self.counts
    }

    /// The parsed size of the arguments of the calls that have not ended.
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn record_bytes(&self) -> usize {
        self.record_bytes
    }

    /// Whether a call had failed when the last successful write was made. A retry gets to that
    /// write only by failing there again.
    pub fn has_written_after_a_failure(&self) -> bool {
        let last_write = self.rows().iter().rfind(|row| row.has_written());
        let before = &self.history()[..last_write.map_or(0, CallRow::history_before)];
        before.iter().any(|happened| {
            matches!(*happened, HistoryItem::CallEnded(call)
                if matches!(self.rows()[call].outcome(), Some(CallOutcome::Failed(_))))
        })
    }

    /// Whether every argument and result is still here, for `recall` and `reuse`.
    pub fn is_whole(&self) -> bool {
        self.record_bytes <= self.max_record_bytes
    }

    /// Fails if the limits allow no further call.
    pub fn check_room(&self, limits: &Limits) -> Result<(), Failure> {
        if self.rows.len() >= limits.calls {
            return Err(Failure::limit(
                "calls",
                limits.calls,
                "the script made too many calls",
            ));
        }
        if self.held_bytes > limits.held_bytes() {
            let why = "too many arguments wait for their calls";
            return Err(Failure::limit("memory_mb", limits.memory_mb, why));
        }
        Ok(())
    }

    /// Adds a call that waits, and gives its index.
    pub fn push(
        &mut self,
        entry: Arc<CatalogEntry>,
        args: Option<Arc<String>>,
        held_bytes: usize,
        now: Duration,
    ) -> usize {
        let state = CallState::Waiting {
            has_turn: false,
            approval: Clearance::Unasked,
        };
        *self.counts.of(&state) += 1;
        self.held_bytes += held_bytes;
        self.rows.push(CallRow {
            unlisted: self.unlisted,
            is_reused: false,
            history_before: self.history.len(),
            clock_readings: 0,
            entry,
            args,
            approved_args: None,
            state,
            alarm: None,
            held_bytes,
            queued: now,
            started: None,
            ended: None,
            dropped_bytes: None,
        });
        self.rows.len() - 1
    }

    /// Gives the state that the call leaves.
    pub fn set_state(&mut self, call: usize, state: CallState) -> CallState {
        *self.counts.of(&state) += 1;
        let earlier = std::mem::replace(&mut self.rows[call].state, state);
        *self.counts.of(&earlier) -= 1;
        earlier
    }

    pub fn give_turn(&mut self, call: usize) {
        let waiting = CallState::Waiting {
            has_turn: true,
            approval: Clearance::Unasked,
        };
        if let CallState::Waiting { approval, .. } = self.set_state(call, waiting) {
            self.set_clearance(call, approval);
        }
    }

    /// For a call that waits, gives the clearance that it had.
    pub fn set_clearance(&mut self, call: usize, approval: Clearance) -> Option<Clearance> {
        let CallState::Waiting { has_turn, .. } = self.rows[call].state else {
            return None;
        };
        match self.set_state(call, CallState::Waiting { has_turn, approval }) {
            CallState::Waiting { approval, .. } => Some(approval),
            _ => None,
        }
    }

    pub fn set_clock_readings(&mut self, call: usize, readings: u64) {
        self.rows[call].clock_readings = readings;
    }

    pub fn set_approved_args(&mut self, call: usize, args: Arc<String>) {
        self.rows[call].approved_args = Some(args);
    }

    pub fn start(&mut self, call: usize, now: Duration) {
        self.set_state(call, CallState::Running);
        self.rows[call].started = Some(now);
    }

    pub fn end(&mut self, call: usize, mut outcome: CallOutcome, manner: EndKind, now: Duration) {
        self.history.push(HistoryItem::CallEnded(call));
        let row = &mut self.rows[call];
        row.is_reused = manner == EndKind::Reused;
        row.ended = Some(now);
        row.approved_args = None;
        if matches!(outcome, CallOutcome::NotStarted) {
            row.started = None;
        }
        self.held_bytes -= std::mem::take(&mut row.held_bytes);
        let args_bytes = row.args.as_ref().map_or(0, |args| args.len());
        self.record_bytes += args_bytes + outcome.bytes() + OVERHEAD_BYTES;
        if self.record_bytes > self.max_record_bytes {
            row.dropped_bytes = Some((args_bytes, outcome.bytes()));
            keep_only_a_summary(&mut row.args, &mut outcome);
        }
        if manner == EndKind::Lingering {
            self.set_state(call, CallState::Lingering(outcome));
        } else {
            self.set_state(call, CallState::Ended(outcome));
            self.set_alarm(call, None);
        }
    }

    /// A call that lingered is known to have stopped, or has had its grace.
    pub fn stop_lingering(&mut self, call: usize) {
        let outcome = self.rows[call].outcome().cloned();
        self.set_state(
            call,
            CallState::Ended(outcome.unwrap_or(CallOutcome::CutOff)),
        );
        self.set_alarm(call, None);
    }

    pub fn set_alarm(&mut self, call: usize, alarm: Option<Duration>) {
        if let Some(earlier) = std::mem::replace(&mut self.rows[call].alarm, alarm) {
            self.alarms.remove(&(earlier, call));
        }
        if let Some(alarm) = alarm {
            self.alarms.insert((alarm, call));
        }
    }

    /// Sets the alarm, unless the call has an earlier one.
    pub fn advance_alarm(&mut self, call: usize, alarm: Duration) {
        let earliest = self.rows[call].alarm.map_or(alarm, |set| set.min(alarm));
        self.set_alarm(call, Some(earliest));
    }

    /// The earliest alarm, and its call.
    pub fn next_alarm(&self) -> Option<(Duration, usize)> {
        self.alarms.first().copied()
    }
}

fn keep_only_a_summary(args: &mut Option<Arc<String>>, outcome: &mut CallOutcome) {
    if let Some(args) = args {
        *args = Arc::new(clip::end(args, SUMMARY_CHARS).into_owned());
    }
    match outcome {
        CallOutcome::Done(success) => {
            success.value = Encoded::new(Shape::Text, "");
            success.retained = None;
            success.attachments = Vec::new();
        }
        CallOutcome::Failed(error) => {
            error.message = clip::end(&error.message, SUMMARY_CHARS).into_owned();
            error.data = None;
        }
        CallOutcome::NotStarted | CallOutcome::CutOff => {}
    }
}
