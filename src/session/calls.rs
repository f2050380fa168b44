//! A run's calls, each on its way from queued to ended.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use futures::FutureExt;
use serde_json::Value;
use tokio::task::JoinSet;
use tracing::Instrument;

use super::archive::reuse_key;
use super::pipeline::{self, Clearance, Dispatch};
use super::run::{REACT_WITHIN, Run};
use crate::call::Call;
use crate::catalog::{Entry, TOOL_SEARCH};
use crate::ending::Failure;
use crate::event::EventKind;
use crate::limits::Limits;
use crate::output::{ToolError, ToolErrorKind};
use crate::record::{CallRecord, Success, Verdict};
use crate::scheduler::{Finish, Order};

/// A handler whose first poll takes longer than this always gets a task of its own.
const QUICK: Duration = Duration::from_micros(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Queued,
    /// Its turn has not come, but approval is being asked so that a pause can list it.
    AskingAhead,
    Approving,
    PutOff,
    Running,
    Ended,
}

/// What a call's task comes back with.
pub(super) enum Step {
    Cleared(Result<Clearance, ToolError>),
    Finished(Result<Success, ToolError>),
}

#[derive(Default)]
pub(super) struct Calls {
    /// By index, as in the run's record.
    pub states: Vec<(Arc<Entry>, Phase)>,
    tasks: JoinSet<(usize, Step)>,
    pub approving: usize,
    running: usize,
    put_off: usize,
    /// The calls before this one need no asking ahead.
    asked_ahead: usize,
    /// The parsed size of the arguments of each call that has not ended, and of them all.
    held: HashMap<usize, usize>,
    held_bytes: usize,
    /// The run ended before all its calls had.
    pub cut_short: bool,
}

impl Calls {
    pub fn under_way(&self) -> usize {
        self.approving + self.running
    }

    pub fn waits_only_for_approval(&self) -> bool {
        self.put_off > 0 && self.under_way() == 0
    }
}

/// What the record holds in place of arguments that were refused.
pub(super) const REFUSED_ARGS: &str = "…";

type Refusal<'a> = (ToolErrorKind, &'a str);

/// The arguments and their parsed size, if the limits allow them.
pub(super) fn admit<'a>(
    args: Result<&'a str, Refusal<'a>>,
    limits: &Limits,
) -> Result<(&'a str, usize), Refusal<'a>> {
    let args = args?;
    if args.len() > limits.value_bytes {
        return Err((ToolErrorKind::TooLarge, "the value is over value_bytes"));
    }
    let size = pipeline::parsed_size(args);
    if size > limits.held_bytes() {
        return Err((
            ToolErrorKind::TooLarge,
            "the value has too many members to fit memory_mb",
        ));
    }
    Ok((args, size))
}

impl Run {
    pub fn queue_call(&mut self, entry: Arc<Entry>, args: Result<&str, Refusal<'_>>) {
        let limits = self.limits();
        if self.record.source.is_some() && self.record.calls.len() >= limits.calls {
            return self.fail(Failure::limit(
                "calls",
                limits.calls,
                "the script made too many calls",
            ));
        }
        if self.calls.held_bytes > limits.held_bytes() {
            return self.fail(Failure::limit(
                "memory_mb",
                limits.memory_mb,
                "too many arguments wait for their calls",
            ));
        }
        let admitted = admit(args, limits);
        let (args, size) = admitted.unwrap_or((REFUSED_ARGS, 0));
        let refusal = admitted.err().map(|(kind, why)| {
            let why = crate::clip::middle(why, 1000);
            Verdict::Refused(ToolError::new(
                kind,
                format!("invalid arguments for {}: {why}", entry.tool.name()),
            ))
        });
        self.record.calls.push(CallRecord {
            tool: entry.tool.name().to_owned(),
            args: Arc::new(args.to_owned()),
            verdict: refusal,
            result: None,
            queued_us: self.micros(),
            started_us: None,
            ended_us: None,
        });
        self.calls.states.push((entry, Phase::Queued));
        self.submit(self.record.calls.len() - 1, size);
    }

    pub fn submit(&mut self, index: usize, parsed_size: usize) {
        self.calls.held.insert(index, parsed_size);
        self.calls.held_bytes += parsed_size;
        self.publisher
            .publish(|| EventKind::CallQueued(self.summary(index)));
        let entry = &self.calls.states[index].0;
        let order = match entry.tool.traits() {
            traits if traits.is_barrier() => Order::Barrier,
            traits if traits.exclusive => Order::Exclusive,
            // The model must be able to search and ask while a run that has yielded holds the order.
            _ if self.record.source.is_none() => Order::Apart,
            _ => Order::Concurrent,
        };
        let group = entry.group;
        self.schedule(|scheduler, run| scheduler.handle_call(run, index, group, order));
    }

    /// Whether so many arguments are held that the script has to wait before it makes more calls.
    /// After a failure it must get on, so that it can react before a queued write or proposal starts.
    pub fn is_backed_up(&self) -> bool {
        self.calls.held_bytes > self.limits().backlog_bytes()
            && self.react_by.is_none()
            && !self.calls.waits_only_for_approval()
    }

    /// Begins the calls whose turn has come. True if there were any.
    pub fn admit_calls(&mut self) -> bool {
        let began = Instant::now();
        for admitted in 0.. {
            self.heed_cancellation();
            // Results that the script is slow to take hold back further calls, unless the script
            // is itself held back.
            let held = self.script.backlog() > self.limits().backlog_bytes()
                && self.script.held_back.is_none();
            match self
                .schedule(|scheduler, run| (!held).then(|| scheduler.poll_admitted(run)).flatten())
            {
                Some(index) => self.begin(index),
                None => return admitted > 0,
            }
            if admitted % 64 == 63 && began.elapsed() > QUICK {
                break;
            }
        }
        true
    }

    fn begin(&mut self, index: usize) {
        let (entry, phase) = self.calls.states[index].clone();
        if phase == Phase::AskingAhead {
            return self.set_phase(index, Phase::Approving);
        }
        let call = &mut self.record.calls[index];
        let args = match call.verdict.take() {
            Some(Verdict::Refused(error)) => return self.finish(index, Err(error)),
            Some(Verdict::Approved(args)) => {
                return self.cleared(
                    index,
                    pipeline::validate(&entry, &args).map(Clearance::Granted),
                );
            }
            put_off @ Some(Verdict::PutOff(_)) => {
                call.verdict = put_off;
                return self.set_phase(index, Phase::PutOff);
            }
            None => pipeline::validate(&entry, &call.args),
        };
        let args = match args {
            Ok(args) => args,
            Err(error) => return self.finish(index, Err(error)),
        };
        if let Some(success) = self.reuse(&entry, &args) {
            return self.finish(index, Ok(success));
        }
        if self.asks_about(&entry) {
            self.ask(index, args, Phase::Approving);
        } else if entry.tool.traits().needs_approval {
            self.finish(
                index,
                Err(pipeline::denial(
                    entry.tool.name(),
                    "it needs approval, and the host has no way to ask",
                )),
            );
        } else {
            self.dispatch(index, args);
        }
    }

    fn reuse(&mut self, entry: &Entry, args: &Value) -> Option<Success> {
        if self.record.reusable.is_empty() || entry.tool.traits().is_barrier() {
            return None;
        }
        let mut success = self
            .record
            .reusable
            .get_mut(&reuse_key(entry.tool.name(), args))?
            .pop_front()?
            .success;
        // It is counted again as this run's own. A record that has overflowed stays so.
        if self.is_recorded() {
            self.record.bytes = self.record.bytes.saturating_sub(success.bytes());
        }
        if success.retained.is_none() {
            success.attachments.clear();
        }
        Some(success)
    }

    fn asks_about(&self, entry: &Entry) -> bool {
        !self.session.setup.hooks.approvers.is_empty() && entry.tool.name() != TOOL_SEARCH
    }

    fn call(&self, index: usize) -> Call {
        let tool = self.calls.states[index].0.tool.clone();
        let cancellation = if tool.traits().timeout.is_some() {
            self.stop.child_token()
        } else {
            self.stop.clone()
        };
        Call {
            run: self.publisher.clone(),
            index,
            tool,
            cancellation,
        }
    }

    fn ask(&mut self, index: usize, args: Value, phase: Phase) {
        self.set_phase(index, phase);
        let (session, entry, call) = (
            self.session.clone(),
            self.calls.states[index].0.clone(),
            self.call(index),
        );
        let stop = self.stop.clone();
        self.calls.tasks.spawn(async move {
            let clearance = stop
                .run_until_cancelled(pipeline::approve(&session, &entry, call, args))
                .await;
            (
                index,
                Step::Cleared(clearance.unwrap_or_else(|| Err("the run has ended".into()))),
            )
        });
    }

    /// Before a pause, asks about the next queued call, so that the host gets all the requests
    /// together. False if there is none.
    pub fn ask_ahead(&mut self) -> bool {
        while let Some((entry, phase)) = self.calls.states.get(self.calls.asked_ahead).cloned() {
            let index = self.calls.asked_ahead;
            self.calls.asked_ahead += 1;
            let call = &self.record.calls[index];
            if phase == Phase::Queued
                && call.verdict.is_none()
                && self.asks_about(&entry)
                && let Ok(args) = pipeline::validate(&entry, &call.args)
                && self
                    .record
                    .reusable
                    .get(&reuse_key(&call.tool, &args))
                    .is_none_or(|calls| calls.is_empty())
            {
                self.ask(index, args, Phase::AskingAhead);
                return true;
            }
        }
        false
    }

    fn cleared(&mut self, index: usize, clearance: Result<Clearance, ToolError>) {
        self.heed_cancellation();
        let its_turn = self.schedule(|scheduler, run| scheduler.may_start(run, index));
        let (verdict, phase) = match clearance {
            _ if self.ending.is_some() => return,
            Ok(Clearance::Granted(args)) if its_turn => return self.dispatch(index, args),
            Err(error) if its_turn => return self.finish(index, Err(error)),
            Ok(Clearance::PutOff(args)) if its_turn => {
                (Verdict::PutOff(args.to_string()), Phase::PutOff)
            }
            Ok(Clearance::PutOff(args)) => (Verdict::PutOff(args.to_string()), Phase::Queued),
            Ok(Clearance::Granted(args)) => (Verdict::Approved(args.to_string()), Phase::Queued),
            Err(error) => (Verdict::Refused(error), Phase::Queued),
        };
        self.record.calls[index].verdict = Some(verdict);
        self.set_phase(index, phase);
    }

    fn dispatch(&mut self, index: usize, args: Value) {
        self.set_phase(index, Phase::Running);
        self.pause_by = None;
        self.record.calls[index].started_us = Some(self.micros());
        self.publisher
            .publish(|| EventKind::CallStarted(self.summary(index)));
        let (entry, call) = (self.calls.states[index].0.clone(), self.call(index));
        let span = tracing::info_span!(parent: &self.span, "call", tool = entry.tool.name(), index);
        let dispatch = Dispatch {
            session: self.session.clone(),
            view: self.view.clone(),
            call,
            top_level: self.record.source.is_none(),
        };
        let mut work = dispatch.run(args).instrument(span).boxed();

        // Most handlers return or wait at once, and a task would cost more than they do. One that
        // computes or blocks must not hold up the run and its other calls.
        let inline = entry.is_quick.load(Relaxed);
        let first_poll = move |work: &mut futures::future::BoxFuture<_>| {
            let began = Instant::now();
            let result = work.now_or_never();
            entry.is_quick.store(began.elapsed() < QUICK, Relaxed);
            result
        };
        if inline && let Some(result) = first_poll(&mut work) {
            return self.finish(index, result);
        }
        self.calls.tasks.spawn(async move {
            let result = if inline { None } else { first_poll(&mut work) };
            (
                index,
                Step::Finished(match result {
                    Some(result) => result,
                    None => work.await,
                }),
            )
        });
    }

    /// Takes in what the calls' tasks have come back with. True if there was anything.
    pub fn collect_calls(&mut self) -> bool {
        std::iter::from_fn(|| {
            self.calls
                .tasks
                .try_join_next()
                .map(|joined| self.advance(joined))
        })
        .count()
            > 0
    }

    pub fn poll_calls(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let Poll::Ready(Some(joined)) = self.calls.tasks.poll_join_next(cx) else {
            return Poll::Pending;
        };
        self.advance(joined);
        Poll::Ready(())
    }

    fn advance(&mut self, joined: Result<(usize, Step), tokio::task::JoinError>) {
        match joined {
            Ok((index, _)) if self.calls.states[index].1 == Phase::Ended => {}
            Ok((index, Step::Cleared(clearance))) => self.cleared(index, clearance),
            Ok((index, Step::Finished(result))) => self.finish(index, result),
            Err(error) => self.fail(Failure::worker(format!("a call's task was lost: {error}"))),
        }
    }

    pub fn set_phase(&mut self, index: usize, phase: Phase) {
        let calls = &mut self.calls;
        if phase == Phase::Ended {
            calls.held_bytes -= calls.held.remove(&index).unwrap_or(0);
        }
        let earlier = std::mem::replace(&mut calls.states[index].1, phase);
        for (phase, change) in [(phase, 1), (earlier, -1)] {
            let count = match phase {
                Phase::AskingAhead | Phase::Approving => {
                    if change > 0 {
                        self.wall.hold()
                    } else {
                        self.wall.release()
                    }
                    &mut calls.approving
                }
                Phase::Running => &mut calls.running,
                Phase::PutOff => &mut calls.put_off,
                Phase::Queued | Phase::Ended => continue,
            };
            *count = count.wrapping_add_signed(change);
        }
    }

    pub fn note_failure(&mut self) {
        self.react_by = Some(Instant::now() + REACT_WITHIN);
    }

    /// At an ending: the calls that have not reached their tools never will.
    pub fn drop_waiting_calls(&mut self) {
        // Those of a script that was catching up were never announced.
        if self.replay.is_none() {
            self.drop_calls(|phase| phase != Phase::Running);
        }
    }

    /// After the grace period.
    pub fn drop_running_calls(&mut self) {
        self.calls.tasks = JoinSet::new();
        self.drop_calls(|phase| phase == Phase::Running);
    }

    fn drop_calls(&mut self, which: impl Fn(Phase) -> bool) {
        for index in 0..self.calls.states.len() {
            let phase = self.calls.states[index].1;
            if phase != Phase::Ended && which(phase) {
                self.close_call(index);
                self.schedule(|scheduler, run| scheduler.handle_finish(run, index, Finish::Failed));
            }
        }
    }

    pub fn micros(&self) -> u64 {
        self.started.elapsed().as_micros() as u64
    }
}
