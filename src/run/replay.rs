//! Brings a restored script back to where it was, by running it against its journal.
//!
//! A script's course depends only on its events, their order, the host's answers, the clock and
//! the random seed. Until it has caught up, nothing that it does has any effect.

use std::collections::VecDeque;

use super::approval::{self, RawArgs};
use super::calls::CallTable;
use super::common::Setup;
use super::script::{EventQueue, ScriptEvent};
use super::timers::ScriptTimers;
use crate::ending::{Failure, FailureKind};
use crate::protocol;
use crate::record::QueryAnswer;

/// How far a script has got.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct ReplayProgress {
    pub calls: usize,
    pub events: usize,
    pub answers: usize,
    pub printed: usize,
    pub clock_readings: u64,
}

/// What a journal says of its script.
#[derive(Default)]
pub(super) struct Replay {
    /// The build that began the run.
    pub engine: String,
    pub events: VecDeque<ScriptEvent>,
    pub answers: VecDeque<QueryAnswer>,
    pub recorded: ReplayProgress,
    /// The number of the last timer in the journal.
    pub last_timer: u64,
    /// The last point at which the script was known to wait, until it has got there again. After
    /// that, the journal may stop anywhere.
    pub idle_at: Option<ReplayProgress>,
    pub reached: ReplayProgress,
}

impl Replay {
    pub fn check_call(
        &mut self,
        tool: &str,
        args: RawArgs<'_>,
        table: &CallTable,
        setup: &Setup,
    ) -> Result<(), Failure> {
        let row = table.rows().get(self.reached.calls);
        self.reached.calls += 1;
        let is_the_same = row.zip(setup.view.get(tool)).is_some_and(|(row, entry)| {
            let has_args = match row.args() {
                Some(recorded) => args == Ok(recorded),
                None => approval::measure(entry, args, &setup.limits).is_err(),
            };
            has_args && entry.tool.name() == row.entry().tool.name()
        });
        if !is_the_same {
            return Err(self.divergence(&format!(
                "call {} is not the one on record",
                self.reached.calls
            )));
        }
        Ok(())
    }

    pub fn next_answer(&mut self) -> Result<QueryAnswer, Failure> {
        self.reached.answers += 1;
        let answer = self.answers.pop_front();
        answer.ok_or_else(|| self.divergence("it asks the host for more than it did"))
    }

    /// Gives the script the events that it is ready for. True once it has caught up.
    pub fn advance(
        &mut self,
        events: &mut EventQueue,
        timers: &mut ScriptTimers,
    ) -> Result<bool, Failure> {
        loop {
            while let Some(event) = self.poll_event(timers.last_set()) {
                if let ScriptEvent::Fired(timer) = event {
                    timers.forget(timer);
                }
                events.push_recorded(event);
            }
            if self.has_caught_up(timers.last_set()) {
                return Ok(true);
            }
            if !events.is_idle() {
                return Ok(false);
            }
            if self.idle_at.take() != Some(self.reached) {
                return Err(self.divergence("it stopped at another point than the one on record"));
            }
        }
    }

    /// The next recorded event, once the script has made the call or set the timer that it is for.
    fn poll_event(&mut self, last_timer_set: u64) -> Option<ScriptEvent> {
        let is_awaited = match self.events.front()? {
            ScriptEvent::Resolved { call, .. } | ScriptEvent::Rejected { call, .. } => {
                *call < self.reached.calls
            }
            ScriptEvent::Fired(timer) => *timer <= last_timer_set,
            ScriptEvent::CaughtUp => true,
        };
        if !is_awaited
            || self
                .idle_at
                .is_some_and(|idle| idle.events == self.reached.events)
        {
            return None;
        }
        self.reached.events += 1;
        self.events.pop_front()
    }

    fn has_caught_up(&self, last_timer_set: u64) -> bool {
        let readings = self.recorded.clock_readings;
        self.idle_at.is_none()
            && last_timer_set >= self.last_timer
            && ReplayProgress {
                clock_readings: readings,
                ..self.reached
            } == self.recorded
    }

    pub fn divergence(&self, how: &str) -> Failure {
        let mut failure = divergence(how);
        if self.engine != protocol::fingerprint() {
            let ours = protocol::fingerprint();
            failure.message += &format!(
                " (toolscript {} recorded it, and this is {ours})",
                self.engine
            );
        }
        failure
    }
}

pub(super) fn divergence(how: &str) -> Failure {
    let message = format!(
        "ReplayError: the script diverged from its journal, so no new call was made: {how}"
    );
    Failure::new(FailureKind::Diverged, message)
}
