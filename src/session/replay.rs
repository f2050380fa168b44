//! Brings a paused script back to where it was, by running it against its record.
//!
//! A script's course depends only on its events, their order, the host's answers, the clock and
//! the random seed. Until it has caught up, nothing that it does has any effect.

use std::collections::HashMap;
use std::sync::Arc;

use super::calls::{Phase, REFUSED_ARGS, admit};
use super::exec::Caller;
use super::run::Run;
use super::{State, pipeline};
use crate::call::{Approval, call_id};
use crate::ending::{Failure, FailureKind};
use crate::protocol::{FromWorker, Idle, KEPT_BYTES, Outcome, Query, ToWorker};
use crate::record::{Happening, RunRecord, Verdict};

/// How far the script has got through each part of the record.
#[derive(Default)]
pub(super) struct Replay {
    calls: usize,
    happenings: usize,
    answers: usize,
    printed: usize,
}

pub(super) fn resume(
    session: &Arc<State>,
    mut record: Box<RunRecord>,
    decisions: Vec<(String, Approval)>,
    caller: &Caller,
) -> Result<Box<Run>, Failure> {
    let refuse = |why: String| Failure::request(format!("the run cannot be resumed: {why}"));
    let (view, mut decisions) = (
        session.view(),
        decisions.into_iter().collect::<HashMap<_, _>>(),
    );
    if record
        .undelivered
        .retained
        .keys()
        .any(|&index| index >= record.calls.len())
        || record.calls.iter().all(|call| call.result.is_some())
    {
        return Err(refuse("its checkpoint is inconsistent".into()));
    }
    let mut states = Vec::new();
    for (index, call) in record.calls.iter_mut().enumerate() {
        let entry = view.get(&call.tool).filter(|entry| {
            entry.tool.name() == call.tool
                && entry.tool.traits().is_nested() == record.source.is_some()
        });
        let entry =
            entry.ok_or_else(|| refuse(format!("this session has no tool {:?}", call.tool)))?;
        states.push((
            entry.clone(),
            if call.result.is_some() {
                Phase::Ended
            } else {
                Phase::Queued
            },
        ));
        if call.result.is_none() {
            call.ended_us = None;
        }
        let Some(Verdict::PutOff(shown)) = &call.verdict else {
            continue;
        };
        call.verdict = Some(match decisions.remove(&call_id(&record.id, index)) {
            Some(Approval::Allow) => Verdict::Approved(shown.clone()),
            Some(Approval::Replace(args)) => pipeline::replacement(entry, args)
                .map_or_else(Verdict::Refused, |args| Verdict::Approved(args.to_string())),
            Some(Approval::Deny(reason)) => Verdict::Refused(pipeline::denial(&call.tool, &reason)),
            Some(Approval::Later) | None => continue,
        });
    }
    if let Some(stray) = decisions.keys().next() {
        return Err(refuse(format!("no call {stray:?} waits for a decision")));
    }
    let mut run = Run::new(session, record, caller);
    (run.calls.states, run.may_pause) = (states, true);
    match run.record.source {
        Some(_) => run.replay = Some(Replay::default()),
        None => run.go_live(),
    }
    Ok(run)
}

impl Run {
    /// Checks a message against the record. False if it needs its usual handling.
    pub fn replay_message(&mut self, message: &FromWorker) -> bool {
        let Some(replay) = &mut self.replay else {
            return false;
        };
        match message {
            FromWorker::Query(Query::Tool(_)) | FromWorker::Idle(_) => {
                self.feed();
                return false;
            }
            FromWorker::Call { tool, args } => {
                let (recorded, tool) = (
                    self.record.calls.get(replay.calls),
                    self.view.get(tool).map(|e| e.tool.name()),
                );
                replay.calls += 1;
                let has_args = |recorded: &str| match recorded {
                    REFUSED_ARGS => admit(*args, self.session.limits()).is_err(),
                    _ => *args == Ok(recorded),
                };
                if !recorded.is_some_and(|call| Some(&*call.tool) == tool && has_args(&call.args)) {
                    let number = replay.calls;
                    self.diverge(&format!("call {number} is not the one on record"));
                }
            }
            FromWorker::Query(_) => {
                replay.answers += 1;
                match self.record.journal.answers.get(replay.answers - 1).cloned() {
                    Some(answer) => self.send_answer(&answer),
                    None => self.diverge("it asks the host for more than it did"),
                }
            }
            FromWorker::Text(_) => replay.printed += 1,
            FromWorker::Notify(_) | FromWorker::Yield => {}
            FromWorker::Clock { .. } => self.diverge("it reads the clock more often than it did"),
            FromWorker::Halt(Outcome::OutOfMemory | Outcome::Broken(_), _) => return false,
            FromWorker::Halt(..) | FromWorker::Done(..) => {
                self.diverge("it ended before the point at which it paused")
            }
        }
        self.feed();
        true
    }

    /// Sends the recorded events, as far as the script has made the calls that they settle.
    fn feed(&mut self) {
        let Some(replay) = self.replay.as_mut().filter(|_| self.ending.is_none()) else {
            return;
        };
        while self.script.backlog() < KEPT_BYTES
            && let Some(&happening) = self.record.journal.happenings.get(replay.happenings)
        {
            match happening {
                Happening::Fired(ticket) => self.script.send_event(&ToWorker::Fire { ticket }),
                Happening::Settled(index) => {
                    let call = self
                        .record
                        .calls
                        .get(index)
                        .filter(|_| index < replay.calls);
                    let Some((call, Some(result))) = call.map(|call| (call, &call.result)) else {
                        return;
                    };
                    self.script.send_result(index, &call.tool, result);
                }
            }
            replay.happenings += 1;
        }
    }

    pub fn replay_idle(&mut self, idle: Idle) {
        let Some(replay) = self.replay.as_ref().filter(|_| self.script.is_idle()) else {
            return;
        };
        let (record, journal) = (&self.record, &self.record.journal);
        let reached = (
            replay.calls,
            replay.happenings,
            replay.answers,
            replay.printed,
            idle.clock_readings,
        );
        let printed = record.undelivered.transcript.count();
        if reached
            != (
                record.calls.len(),
                journal.happenings.len(),
                journal.answers.len(),
                printed,
                journal.clock.readings,
            )
        {
            return self.diverge("it stopped at another point than the one at which it paused");
        }
        self.replay = None;
        self.go_live();
        self.note_idle(idle);
    }

    fn go_live(&mut self) {
        for index in 0..self.calls.states.len() {
            if self.calls.states[index].1 == Phase::Queued {
                self.submit(index, pipeline::parsed_size(&self.record.calls[index].args));
            }
        }
    }

    fn diverge(&mut self, how: &str) {
        let message = format!(
            "ReplayError: the script diverged from its checkpoint, so no new call was made: {how}"
        );
        self.fail(Failure::new(FailureKind::Diverged, message));
    }
}
