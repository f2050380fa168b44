//! Reads a journal back into the parts of a run.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use super::calls::{CallState, CallTable, Clearance, EndKind};
use super::common::Setup;
use super::conversation::{Check, WorkerConversation};
use super::delivery::Delivery;
use super::io::Input;
use super::journal::RunJournal;
use super::replay::Replay;
use super::results::Audience;
use super::reuse::Retry;
use super::script::ScriptEvent;
use super::spares::Spares;
use super::timers::ScriptTimer;
use crate::catalog::{EXEC, Unlisted};
use crate::checkpoint::JournalEntry;
use crate::checkpoint::format2::{Change, RunEnd, RunStart, StoredVerdict, VERSION};
use crate::ending::Ending;
use crate::json_size::JsonSize;
use crate::output::ToolError;
use crate::protocol::ClockRecord;
use crate::record::CallOutcome;

/// A run as its journal leaves it. A new run is one whose journal has only its start.
pub(crate) struct RunParts {
    pub start: RunStart,
    /// The time of the last entry.
    pub now: Duration,
    pub(super) entries: Vec<JournalEntry>,
    pub(super) wall: Duration,
    pub(super) table: CallTable,
    pub(super) spares: Spares,
    pub(super) delivery: Delivery,
    pub(super) replay: Replay,
    pub(super) retry: Option<Retry>,
    pub(super) script: ScriptParts,
    /// What a result has decided, where the journal stops before the ending itself.
    pub(super) due_ending: Option<Ending>,
    pub(super) end: Option<RunEnd>,
}

#[derive(Default)]
pub(super) struct ScriptParts {
    pub timers: BTreeMap<u64, ScriptTimer>,
    pub clock: ClockRecord,
    pub time_zone: Option<String>,
    pub check: Check,
}

impl RunParts {
    pub fn new(start: RunStart, setup: &Setup) -> Self {
        let (check, unlisted) = if start.is_lenient {
            (Check::Done, Unlisted::Passed)
        } else {
            (Check::Due(None), Unlisted::Refused)
        };
        Self {
            retry: start
                .retry
                .clone()
                .map(|record| Retry::new(record, &setup.view)),
            script: ScriptParts {
                timers: BTreeMap::new(),
                clock: ClockRecord::default(),
                time_zone: None,
                check,
            },
            spares: Spares::new(&start.spare),
            start,
            now: Duration::ZERO,
            entries: Vec::new(),
            wall: Duration::ZERO,
            table: CallTable::new(setup.limits.record_bytes, unlisted),
            delivery: Delivery::default(),
            replay: Replay::default(),
            due_ending: None,
            end: None,
        }
    }

    /// The script will be checked, and not run.
    pub fn only_check(&mut self) {
        self.script.check = Check::Only;
    }

    pub fn restore(entries: Vec<JournalEntry>, setup: &Setup) -> Result<Self, String> {
        if let Some((n, entry)) = entries.iter().enumerate().find(|(n, entry)| entry.n != *n) {
            return Err(format!(
                "entry {n} is missing: in its place is entry {}",
                entry.n
            ));
        }
        let Some(Change::Began(start)) = entries.first().map(|entry| &entry.change) else {
            return Err("it has no start".into());
        };
        if start.version != VERSION {
            return Err(format!(
                "its version is {}, and this release reads {VERSION}",
                start.version
            ));
        }
        let mut parts = Self::new(RunStart::clone(start), setup);
        parts.replay.engine = start.engine.clone();
        for entry in &entries[1..] {
            if let Change::Called { tool, args, at } = &entry.change {
                parts.add_call(tool, args.clone(), *at, setup)?;
            } else if parts.apply(entry.change.clone(), setup).is_none() {
                return Err(format!(
                    "entry {} does not follow from those before it",
                    entry.n
                ));
            }
        }
        if parts.audience() == Audience::Model
            && parts.table.rows().is_empty()
            && parts.end.is_none()
        {
            return Err("it stops before its call".into());
        }
        // The table has clipped the arguments that a replay would compare.
        if !parts.table.is_whole() && parts.end.is_none() {
            return Err(format!(
                "its calls are too large for this session (record_bytes is {})",
                setup.limits.record_bytes
            ));
        }
        parts.entries = entries;
        Ok(parts)
    }

    /// The journal to go on with. A new run's is given its start.
    pub(super) fn take_journal(&mut self, setup: &Setup) -> RunJournal {
        let entries = std::mem::take(&mut self.entries);
        let is_new = entries.is_empty();
        let mut journal = RunJournal::after(entries, setup.limits.record_bytes);
        if is_new {
            // Only a run that can pause or be put away needs a journal.
            if !setup.is_stepped && !setup.has_approval_hooks {
                journal.close();
            }
            journal.record(|| Change::Began(Box::new(self.start.clone())));
        }
        journal
    }

    /// `None` for a tool that was called at top level. This takes the script out of `start`, so it
    /// must come after `take_journal`.
    pub(super) fn take_conversation(&mut self, setup: &Setup) -> Option<WorkerConversation> {
        let script = self.start.script.take()?;
        let parts = std::mem::take(&mut self.script);
        let timers_on_host = self.start.host_timers && setup.is_stepped;
        Some(WorkerConversation::new(
            script,
            parts,
            self.start.retry.as_deref(),
            timers_on_host,
        ))
    }

    /// The top-level tool that the run answers.
    pub fn name(&self) -> String {
        match (self.audience(), self.table.rows().first()) {
            (Audience::Model, Some(call)) => call.entry().tool.name().to_owned(),
            _ => EXEC.to_owned(),
        }
    }

    pub(super) fn audience(&self) -> Audience {
        match self.start.script {
            Some(_) => Audience::Script,
            None => Audience::Model,
        }
    }

    fn time(&mut self, micros: u64) -> Duration {
        let time = Duration::from_micros(micros);
        self.now = self.now.max(time);
        time
    }

    fn add_call(
        &mut self,
        tool: &str,
        args: Option<Arc<String>>,
        at: u64,
        setup: &Setup,
    ) -> Result<(), String> {
        let entry = match self.audience() {
            Audience::Script => setup.view.resolve(tool).ok(),
            Audience::Model => setup.view.top_level(tool),
        };
        let Some(entry) = entry.filter(|entry| entry.tool.name() == tool) else {
            return Err(format!("this session has no tool {tool:?}"));
        };
        let size = args
            .as_ref()
            .map_or(0, |args| JsonSize::of(&**args).parsed_bytes());
        let now = self.time(at);
        let call = self.table.push(entry.clone(), args, size, now);
        self.table
            .set_clock_readings(call, self.script.clock.readings);
        self.replay.recorded.calls += 1;
        Ok(())
    }

    /// `None` if the change is not one that the run could have made.
    fn apply(&mut self, change: Change, setup: &Setup) -> Option<()> {
        match change {
            Change::Began(_) | Change::Called { .. } => return None,
            Change::Asked { call } => self.clear(call, Clearance::Asking { host: true })?,
            Change::Decided { call, verdict } => {
                let (clearance, args) = match verdict {
                    StoredVerdict::Approved(args) => (Clearance::Approved(None), args),
                    StoredVerdict::Refused(error) => (Clearance::Refused(error), None),
                    StoredVerdict::PutOff(args) => (Clearance::PutOff, Some(args)),
                };
                self.clear(call, clearance)?;
                if let Some(args) = args {
                    self.table.set_approved_args(call, args);
                }
            }
            Change::Started { call, at } => {
                self.expect_unfinished(call)?;
                let now = self.time(at);
                self.table.start(call, now);
                if self.table.rows()[call].is_write() {
                    self.script.check = Check::Done;
                }
                if let Some(retry) = &mut self.retry {
                    retry.forget(call);
                }
            }
            Change::Signalled { call } => {
                self.expect_unfinished(call)?;
                self.table.set_state(call, CallState::Signalled);
            }
            Change::Ended {
                call,
                outcome,
                lingers,
                is_reused,
                at,
            } => {
                self.expect_unfinished(call)?;
                let manner = match (lingers, is_reused) {
                    (true, _) => EndKind::Lingering,
                    (false, true) => EndKind::Reused,
                    (false, false) => EndKind::Plain,
                };
                self.end_call(call, outcome.into(), manner, at, setup);
            }
            Change::Matched { call, step } => {
                self.expect_unfinished(call)?;
                let row = &self.table.rows()[call];
                self.retry.as_mut()?.restore_match(
                    call,
                    row.entry(),
                    &row.valid_args().ok()?,
                    step,
                )?;
            }
            Change::CaughtUp => {
                self.retry.as_mut()?.restore_caught_up();
                self.add_event(ScriptEvent::CaughtUp);
            }
            Change::Stopped { call } => {
                self.table.rows().get(call)?.outcome()?;
                self.table.stop_lingering(call);
            }
            Change::TimerFired { timer: 0, .. } => return None,
            Change::TimerSet {
                timer,
                delay_ms,
                due,
            } => {
                self.replay.last_timer = self.replay.last_timer.max(timer);
                self.script.timers.insert(
                    timer,
                    ScriptTimer::restored(
                        Duration::from_millis(delay_ms.into()),
                        Duration::from_micros(due),
                    ),
                );
            }
            Change::TimerCleared { timer } => {
                self.script.timers.remove(&timer);
            }
            Change::TimerFired { timer, delay_ms } => {
                self.table.note_timer(delay_ms);
                if let Some(retry) = &mut self.retry {
                    retry.note_timer(delay_ms);
                }
                self.script.timers.remove(&timer);
                self.add_event(ScriptEvent::Fired(timer));
            }
            Change::Printed(text) => {
                self.delivery.print(text);
                self.replay.recorded.printed += 1;
            }
            Change::Shown(media) => {
                self.delivery.attach(media, &setup.limits);
                self.replay.answers.push_back(Ok(None));
                self.replay.recorded.answers += 1;
            }
            Change::Answered(answer) => {
                self.replay
                    .answers
                    .push_back(answer.map(|value| value.map(Into::into)));
                self.replay.recorded.answers += 1;
            }
            Change::ClockChanged { reading, ms } => {
                self.script.clock.changes.push((reading, ms));
                self.count_readings(reading.checked_add(1)?);
            }
            Change::ClockRead { readings } => self.count_readings(readings),
            Change::LocalTime(zone) => self.script.time_zone = Some(zone),
            Change::Idle { at, wall } => {
                self.time(at);
                self.wall = Duration::from_micros(wall);
                self.replay.idle_at = Some(self.replay.recorded);
            }
            Change::Delivered => {
                self.delivery.take();
            }
            Change::Carried(carried) => {
                for (call, _) in &carried.retained {
                    self.table.rows().get(*call)?;
                }
                self.delivery.replace_with(*carried);
                // Format 1 stored only the spares that the calls above had left.
                self.spares = Spares::new(&self.start.spare);
                self.replay.recorded.printed = self.delivery.undelivered().transcript.count();
            }
            Change::RunEnded(end) => self.end = Some(*end),
        }
        Some(())
    }

    fn expect_unfinished(&self, call: usize) -> Option<()> {
        let row = self.table.rows().get(call)?;
        if row.outcome().is_some() {
            return None;
        }
        Some(())
    }

    fn clear(&mut self, call: usize, clearance: Clearance) -> Option<()> {
        self.expect_unfinished(call)?;
        self.table.set_clearance(call, clearance).map(drop)
    }

    fn end_call(
        &mut self,
        call: usize,
        outcome: CallOutcome,
        manner: EndKind,
        at: u64,
        setup: &Setup,
    ) {
        let row = &self.table.rows()[call];
        let entry = row.entry().clone();
        if let Some(retry) = &mut self.retry {
            retry.forget(call);
        }
        let was_spare = row.started().is_none() && matches!(outcome, CallOutcome::Done(_));
        if was_spare
            && manner == EndKind::Plain
            && let Ok(args) = row.valid_args()
        {
            self.spares.take(&entry, &args);
        }
        if let Some(event) = ScriptEvent::of_call(call, &entry.tool, &outcome) {
            self.add_event(event);
        }
        let ending = self
            .delivery
            .take_in(call, &outcome, self.audience(), &setup.limits);
        self.due_ending = self.due_ending.take().or(ending);
        let now = self.time(at);
        self.table.end(call, outcome, manner, now);
    }

    fn add_event(&mut self, event: ScriptEvent) {
        self.replay.events.push_back(event);
        self.replay.recorded.events += 1;
    }

    fn count_readings(&mut self, readings: u64) {
        self.script.clock.readings = readings;
        self.replay.recorded.clock_readings = readings;
    }

    /// Starts the clocks of the calls that were under way, and fails those whose handlers were
    /// lost with their process. The host still has its own.
    pub(super) fn resume_calls(&mut self, setup: &Setup) -> VecDeque<Input> {
        let mut lost = VecDeque::new();
        for call in 0..self.table.rows().len() {
            let row = &self.table.rows()[call];
            let alarm = match row.state() {
                CallState::Running => {
                    let timeout = row.entry().tool.traits().timeout;
                    timeout.and_then(|timeout| row.started()?.checked_add(timeout))
                }
                CallState::Signalled | CallState::Lingering(_) => {
                    Some(self.now + setup.limits.grace())
                }
                _ => continue,
            };
            if !row.entry().tool.is_stepped() {
                let error =
                    ToolError::from("it was interrupted when its run moved to another process");
                lost.push_back(Input::Returned {
                    call,
                    response: Err(error.with_unknown_outcome()),
                });
            }
            self.table.set_alarm(call, alarm);
        }
        lost
    }
}
