//! A retry: brings a script up to where an earlier run left the world, and does nothing new before.
//!
//! Each call is matched with a step of the record when it is made. Answers are then given one at a
//! time, in the record's order, so that the same script takes the same course.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;

use serde_json::Value;

use super::approval;
use super::calls::{CallRow, CallTable, HistoryItem};
use super::unmatched::{CallKey, UnmatchedCalls};
use crate::catalog::{CatalogEntry, Unlisted, View};
use crate::checkpoint::format2::{self, Record, RecordStep, RecordedCall};
use crate::protocol::Chance;
use crate::record::{CallOutcome, Success};

/// The same for calls of one tool whose arguments are equal, in any order of keys.
pub(super) fn key(entry: &CatalogEntry, args: &Value) -> String {
    let mut args = args.clone();
    args.sort_all_objects();
    format!("{args}{}", entry.tool.name())
}

pub(super) fn reused(success: format2::StoredSuccess) -> Success {
    let mut success = Success::from(success);
    // The model has seen these, and only retained context is given again.
    if success.retained.is_none() {
        success.attachments.clear();
    }
    success
}

/// The record of a run that has ended, unless it surely made no write.
pub(super) fn record(run: &Arc<str>, table: &CallTable, chance: Chance) -> Option<Record> {
    let rows = table.rows();
    let writes: Vec<usize> = (0..rows.len())
        .filter(|&call| rows[call].has_written())
        .collect();
    let mut record = Record {
        run: run.clone(),
        steps: Vec::new(),
        clock_changes: Vec::new(),
        clock_readings: 0,
        seeds: chance.seeds,
        keeps_seeds: rows.iter().any(CallRow::may_have_written),
    };
    let Some(&last_write) = writes.last() else {
        return record.keeps_seeds.then_some(record);
    };
    let steps = &mut record.steps;
    // For each length of the table's history, the number of steps that came of it.
    let mut steps_after = vec![0];
    for happened in table.history() {
        steps.extend(match *happened {
            HistoryItem::TimerFired { delay_ms }
                if steps_after.len() <= rows[last_write].history_before() =>
            {
                Some(RecordStep::Timer { delay_ms })
            }
            HistoryItem::CallEnded(call) if call <= last_write => {
                let row = &rows[call];
                let result = match row.outcome() {
                    Some(CallOutcome::Done(success)) => Some(Ok(success.clone().into())),
                    Some(CallOutcome::Failed(error)) => Some(Err(error.clone())),
                    _ => None,
                };
                result.zip(row.args()).map(|(result, args)| {
                    RecordStep::Call(RecordedCall {
                        index: call,
                        tool: row.entry().tool.name().to_owned(),
                        args: args.clone(),
                        is_write: row.is_write(),
                        result,
                        writes_before: writes.partition_point(|&write| write < call),
                        steps_before: steps_after[row.history_before()],
                    })
                })
            }
            _ => None,
        });
        steps_after.push(steps.len());
    }
    record.clock_readings = rows[last_write].clock_readings();
    let changes = chance.clock.changes.into_iter();
    record.clock_changes = changes
        .filter(|(reading, _)| *reading < record.clock_readings)
        .collect();
    Some(record)
}

/// What a retry does next.
pub(super) enum RetryStep {
    Matched {
        call: usize,
        step: usize,
    },
    Answer {
        call: usize,
        outcome: CallOutcome,
    },
    /// The call goes its usual way.
    Run(usize),
    /// Every write is matched.
    CaughtUp,
    /// The script can go no further, and a write is not matched.
    Stuck,
}

/// A call that has no answer yet.
struct Held {
    /// `None` if the record has no equal call.
    key: Option<CallKey>,
    is_write: bool,
    is_barrier: bool,
    step: Option<usize>,
}

pub(super) struct Retry {
    record: Arc<Record>,
    unmatched: UnmatchedCalls,
    /// The steps that are successful writes, and are not matched.
    unmatched_writes: BTreeSet<usize>,
    matched_writes: usize,
    /// How many writes the earlier run had called, up to the latest of those that are matched.
    writes_reached: usize,
    /// The timers of the record that have not fired again, by delay.
    timers: HashMap<u32, VecDeque<usize>>,
    held: BTreeMap<usize, Held>,
    held_writes: BTreeSet<usize>,
    /// The held calls that failed in the earlier run, by their steps.
    failures: BTreeMap<usize, usize>,
    /// The other held calls, which a later match may unblock.
    blocked: BTreeSet<usize>,
    /// Those of them that are reads in the record, and are not matched, by key.
    early_reads: BTreeSet<(CallKey, usize)>,
    /// The calls that can be answered, by their steps.
    ready: BTreeMap<usize, usize>,
    /// Matches that the machine has yet to hear of.
    new_matches: VecDeque<RetryStep>,
    has_caught_up: bool,
}

impl Retry {
    pub fn new(record: Arc<Record>, view: &View) -> Self {
        let mut retry = Self {
            record: record.clone(),
            unmatched: UnmatchedCalls::default(),
            unmatched_writes: BTreeSet::new(),
            matched_writes: 0,
            writes_reached: 0,
            timers: HashMap::new(),
            held: BTreeMap::new(),
            held_writes: BTreeSet::new(),
            failures: BTreeMap::new(),
            blocked: BTreeSet::new(),
            early_reads: BTreeSet::new(),
            ready: BTreeMap::new(),
            new_matches: VecDeque::new(),
            has_caught_up: false,
        };
        let mut calls = Vec::new();
        for (step, recorded) in record.steps.iter().enumerate() {
            match recorded {
                RecordStep::Timer { delay_ms } => {
                    retry.timers.entry(*delay_ms).or_default().push_back(step)
                }
                RecordStep::Call(call) => calls.push((step, call)),
            }
        }
        // The record has calls in the order they ended, but equal calls match in the order they were
        // made. Where a journal has no indexes, `steps_before` is the best guide to that order.
        calls.sort_by_key(|(_, call)| (call.index, call.steps_before));
        for (step, call) in calls {
            if call.has_written() {
                retry.unmatched_writes.insert(step);
            }
            if let Some(entry) = view.get(&call.tool)
                && let Ok(args) = approval::validate(entry, &call.args, Unlisted::Passed)
            {
                retry.unmatched.add(key(entry, &args), step, call);
            }
        }
        retry
    }

    pub fn record(&self) -> &Arc<Record> {
        &self.record
    }

    pub fn has_caught_up(&self) -> bool {
        self.has_caught_up
    }

    pub fn unmatched_writes(&self) -> impl Iterator<Item = &RecordedCall> {
        self.unmatched_writes
            .iter()
            .filter_map(|&step| self.record.call(step))
    }

    /// How many calls wait here.
    pub fn holds(&self) -> usize {
        self.held.len() + self.ready.len()
    }

    pub fn is_holding(&self, call: usize) -> bool {
        self.held.contains_key(&call) || self.ready.values().any(|&ready| ready == call)
    }

    /// Takes a call that the script has made.
    pub fn hold(&mut self, call: usize, entry: &CatalogEntry, args: &Value) {
        self.add(call, entry, args);
        self.try_to_match(call);
    }

    /// Takes a call that the journal has matched already. `None` if it cannot have.
    pub fn restore_match(
        &mut self,
        call: usize,
        entry: &CatalogEntry,
        args: &Value,
        step: usize,
    ) -> Option<()> {
        self.add(call, entry, args);
        self.take_step(call, step)
    }

    /// For a call that the journal has ended or started.
    pub fn forget(&mut self, call: usize) {
        if self.release(call).is_none() {
            self.ready.retain(|_, ready| *ready != call);
        }
    }

    pub fn restore_caught_up(&mut self) {
        self.has_caught_up = true;
    }

    fn add(&mut self, call: usize, entry: &CatalogEntry, args: &Value) {
        let traits = entry.tool.traits();
        let held = Held {
            key: self.unmatched.key(&key(entry, args)),
            is_write: !traits.read_only,
            is_barrier: traits.is_barrier(),
            step: None,
        };
        if held.is_write {
            self.held_writes.insert(call);
        } else if let Some(key) = held.key {
            self.early_reads.insert((key, call));
        }
        self.blocked.insert(call);
        self.held.insert(call, held);
    }

    fn release(&mut self, call: usize) -> Option<Held> {
        self.held_writes.remove(&call);
        self.blocked.remove(&call);
        let held = self.held.remove(&call)?;
        if let Some(key) = held.key {
            self.early_reads.remove(&(key, call));
        }
        if let Some(step) = held.step {
            self.failures.remove(&step);
        }
        Some(held)
    }

    /// The earliest unmatched call with this key that the script has now got to.
    fn step_in_place(&self, key: CallKey) -> Option<usize> {
        let steps = [self.write_in_place(key), self.other_in_place(key)];
        let steps = steps.into_iter().flatten();
        steps.min_by_key(|&step| (self.record.call(step).map(|call| call.index), step))
    }

    /// The writes that had ended when it was made must come first again, or the world would differ.
    fn write_in_place(&self, key: CallKey) -> Option<usize> {
        let step = self.unmatched.first_write(key)?;
        let steps_before = self.record.call(step)?.steps_before;
        if *self.unmatched_writes.first()? < steps_before {
            return None;
        }
        Some(step)
    }

    /// A read or a failed write must come after exactly the writes that it came after before.
    fn other_in_place(&self, key: CallKey) -> Option<usize> {
        if self.matched_writes != self.writes_reached {
            return None;
        }
        self.unmatched.first_other(key, self.matched_writes)
    }

    fn try_to_match(&mut self, call: usize) -> bool {
        let key = self.held.get(&call).and_then(|held| held.key);
        let Some(step) = key.and_then(|key| self.step_in_place(key)) else {
            return false;
        };
        self.new_matches
            .push_back(RetryStep::Matched { call, step });
        let matched_before = self.matched_writes;
        let is_taken = self.take_step(call, step).is_some();
        if self.matched_writes > matched_before {
            self.match_early_reads();
        }
        is_taken
    }

    /// A read that came early is in place only until the next write is matched.
    fn match_early_reads(&mut self) {
        for key in self.unmatched.keys_after(self.matched_writes) {
            while let Some(&(_, read)) = self.early_reads.range((key, 0)..(key + 1, 0)).next() {
                if !self.try_to_match(read) {
                    break;
                }
            }
        }
    }

    fn take_step(&mut self, call: usize, step: usize) -> Option<()> {
        let recorded = self.record.call(step)?;
        let writes_before = recorded.writes_before;
        let held = self.held.get_mut(&call)?;
        let key = held.key?;
        self.unmatched.remove(key, step, recorded)?;
        held.step = Some(step);
        self.early_reads.remove(&(key, call));
        if self.unmatched_writes.remove(&step) {
            self.matched_writes += 1;
            self.writes_reached = self.writes_reached.max(writes_before.saturating_add(1));
        }
        if self.has_succeeded(step) {
            self.try_to_make_ready(call);
        } else {
            self.blocked.remove(&call);
            self.failures.insert(step, call);
        }
        Some(())
    }

    /// For a call that succeeded before. A barrier always runs, and a read that follows a write
    /// that waits would show the world without that write.
    fn try_to_make_ready(&mut self, call: usize) -> bool {
        let Some(
            held @ Held {
                step: Some(step), ..
            },
        ) = self.held.get(&call)
        else {
            return false;
        };
        let follows_a_write = self.held_writes.first().is_some_and(|&write| write < call);
        if held.is_barrier || (!held.is_write && follows_a_write) {
            return false;
        }
        self.ready.insert(*step, call);
        self.release(call);
        true
    }

    pub fn note_timer(&mut self, delay_ms: u32) {
        if let Some(steps) = self.timers.get_mut(&delay_ms) {
            steps.pop_front();
        }
    }

    fn answer(&self, call: usize, step: usize) -> Option<RetryStep> {
        let outcome = match self.record.call(step)?.result.clone() {
            Ok(success) => CallOutcome::Done(reused(success)),
            Err(error) => CallOutcome::Failed(error),
        };
        Some(RetryStep::Answer { call, outcome })
    }

    /// The next answer that is ready, in the record's order.
    pub fn poll_answer(&mut self) -> Option<RetryStep> {
        let (step, call) = self.ready.pop_first()?;
        self.answer(call, step)
    }

    /// What follows at once from the calls so far.
    pub fn poll(&mut self) -> Option<RetryStep> {
        if let Some(matched) = self.new_matches.pop_front() {
            return Some(matched);
        }
        if !self.unmatched_writes.is_empty() {
            return None;
        }
        if !self.has_caught_up {
            self.has_caught_up = true;
            return Some(RetryStep::CaughtUp);
        }
        self.poll_answer().or_else(|| {
            let call = *self.held.keys().next()?;
            self.release(call);
            Some(RetryStep::Run(call))
        })
    }

    /// What to do for a script that waits for nothing but the calls here, and timers of these delays.
    pub fn poll_idle(&mut self, delays_ms: impl Iterator<Item = u32>) -> Option<RetryStep> {
        let next_timer = delays_ms
            .filter_map(|delay| self.timers.get(&delay)?.front().copied())
            .min();
        if let Some(&step) = self.ready.keys().next() {
            return if next_timer.is_some_and(|timer| timer < step) {
                None
            } else {
                self.poll_answer()
            };
        }
        let calls: Vec<usize> = self.blocked.iter().copied().collect();
        for call in calls {
            let has_moved = match self.held[&call].step {
                None => self.try_to_match(call),
                Some(_) => self.try_to_make_ready(call),
            };
            if has_moved {
                return self.new_matches.pop_front().or_else(|| self.poll_answer());
            }
        }
        let (&first, held) = self.held.first_key_value()?;
        if held.is_barrier && held.step.is_some_and(|step| self.has_succeeded(step)) {
            self.release(first);
            return Some(RetryStep::Run(first));
        }
        if next_timer.is_some() {
            return None;
        }
        let Some((step, call)) = self.failure_to_repeat() else {
            return Some(RetryStep::Stuck);
        };
        self.release(call);
        self.answer(call, step)
    }

    fn has_succeeded(&self, step: usize) -> bool {
        self.record
            .call(step)
            .is_some_and(|call| call.result.is_ok())
    }

    /// The failure that the next write most likely followed from: the last one before it. Any
    /// other may still be tried again.
    fn failure_to_repeat(&self) -> Option<(usize, usize)> {
        let next_write = self.unmatched_writes().next()?;
        let last_before = self.failures.range(..next_write.steps_before).next_back();
        let (&step, &call) = last_before.or_else(|| self.failures.first_key_value())?;
        Some((step, call))
    }
}
