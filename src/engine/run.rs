//! One run inside the worker: start the script, react to events, and say when it is over.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use rquickjs::promise::PromiseState;
use rquickjs::{Error, Function, Promise, Result, Value};

use super::clock::Clock;
use super::random::Random;
use super::regexp::Automata;
use super::source::{self, Script};
use super::timers::Timers;
use super::{Engine, ffi, from_js};
use crate::output::ToolErrorKind;
use crate::protocol::{
    self, FromWorker, Idle, Outcome, Outline, Payload, Rejection, Start, ToWorker, Usage,
};

#[derive(Default)]
pub(super) struct ScriptState<'js> {
    pub script: Script,
    pub inputs: String,
    pub value_bytes: usize,
    pub clock: Clock,
    pub timers: Timers<'js>,
    pub calls: BTreeMap<usize, UnsettledCall<'js>>,
    pub calls_made: usize,
    /// The unsettled calls before `calls_indexed`. Only a script with races pays for this.
    by_promise: HashMap<Value<'js>, usize>,
    calls_indexed: usize,
    pub printed: bool,
    /// The body ran on to its last expression, so its value did not come from a `return`.
    pub reached_last: bool,
    pub random: Random,
    pub automata: Automata,
    /// Rejected promises without a handler, each with its number in order and its reason.
    unhandled: HashMap<Value<'js>, (u64, Value<'js>)>,
    rejections: u64,
    events: usize,
    /// When the script last woke, and how many calls it had made by then.
    burst: Option<(Instant, usize)>,
    busy: Duration,
}

struct FinishedBody<'js> {
    /// It is printed at the end, if nothing else has been.
    last_expression: Option<Value<'js>>,
}

/// A call that has not settled.
pub(super) struct UnsettledCall<'js> {
    pub tool: String,
    pub promise: Value<'js>,
    pub resolve: Function<'js>,
    pub reject: Function<'js>,
    /// An error made where the call was, to become the rejection.
    pub site: Value<'js>,
    pub ordinary: bool,
    /// The last `Promise.race` or `any` that it was passed to.
    pub race: Option<Promise<'js>>,
}

impl UnsettledCall<'_> {
    fn holds_the_run(&self) -> bool {
        !self.ordinary
            || self
                .race
                .as_ref()
                .is_none_or(|race| race.state() == PromiseState::Pending)
    }
}

impl<'js> ScriptState<'js> {
    /// Whether a call was made since the script last waited.
    pub fn has_fresh_call(&self) -> bool {
        self.burst
            .is_some_and(|(_, calls_before)| self.calls_made > calls_before)
    }

    pub fn note_race(&mut self, race: Option<Promise<'js>>, entrants: &[Value<'js>]) {
        let new = self
            .calls
            .range(std::mem::replace(&mut self.calls_indexed, self.calls_made)..);
        self.by_promise
            .extend(new.map(|(&index, call)| (call.promise.clone(), index)));
        for index in entrants
            .iter()
            .filter_map(|entrant| self.by_promise.get(entrant))
        {
            self.calls
                .entry(*index)
                .and_modify(|call| call.race = race.clone());
        }
    }
}

impl<'js> Engine<'js> {
    pub(super) fn run(&self, start: Start) -> Outcome {
        let mut known_tools = self.known_tools.borrow_mut();
        if known_tools.0 != start.view {
            *known_tools = (start.view, HashMap::new());
        }
        drop(known_tools);
        let inherited = start.inherited.unwrap_or_default();
        self.run.replace(ScriptState {
            inputs: start.inputs.to_owned(),
            value_bytes: start.value_bytes,
            clock: Clock::new(start.clock, inherited.clock),
            random: Random::new(start.seed, inherited.seeds, inherited.keeps_seeds),
            burst: Some((Instant::now(), 0)),
            ..ScriptState::default()
        });
        let outcome = self
            .execute(start.source, start.only_check)
            .unwrap_or_else(|error| match error {
                Error::Exception => Outcome::Threw(self.describe(self.ctx.catch(), start.source)),
                other => Outcome::Broken(other.to_string()),
            });
        if self.is_over() {
            Outcome::Stopped
        } else {
            outcome
        }
    }

    fn execute(&self, source: &str, only_check: bool) -> Result<Outcome> {
        let check = |code: &str| {
            ffi::compile(&self.ctx, code, source::FILE)
                .err()
                .map(|_| self.describe(self.ctx.catch(), source))
        };
        let is_global = |name: &str| self.ctx.globals().contains_key(name).unwrap_or(true);
        let mut script = match source::prepare(source, check, is_global) {
            Ok(script) => script,
            Err(thrown) => return Ok(Outcome::Unparsed(thrown)),
        };
        // The host judges the outline while this compiles. But a check alone gives a syntax error first.
        if !only_check {
            self.send_outline(std::mem::take(&mut script.outline));
        }
        let compiled = ffi::compile(&self.ctx, script.code(), source::FILE);
        let outline = std::mem::take(&mut script.outline);
        self.run.borrow_mut().script = script;
        let Ok(compiled) = compiled else {
            let (thrown, patterns) = (
                self.describe(self.ctx.catch(), source),
                self.run.borrow().script.patterns.clone(),
            );
            return Ok(Outcome::Unparsed(
                source::bad_pattern(source, &patterns, check).unwrap_or(thrown),
            ));
        };
        if only_check {
            self.send_outline(outline);
            return Ok(Outcome::Completed);
        }
        let body: Promise = ffi::evaluate(&compiled)?.get::<Function>()?.call(())?;

        let mut finished: Option<FinishedBody> = None;
        loop {
            while ffi::run_job(&self.ctx)? {
                self.check()?;
            }
            self.check()?;
            if finished.is_none()
                && let Some(value) = body.result::<Value>().transpose()?
            {
                finished = Some(self.body_finished(value)?);
            }
            if let Some(outcome) = self.outcome(finished.as_ref(), source)? {
                return Ok(outcome);
            }
            let Ok(frame) = self.next_event() else {
                return Ok(Outcome::Stopped);
            };
            match protocol::decode(&frame) {
                Ok(ToWorker::Settle { call, result }) => self.settle(call, result)?,
                Ok(ToWorker::Fire { timer }) => self.fire(timer)?,
                Ok(ToWorker::CaughtUp) => self.end_inheritance(),
                _ => return Ok(Outcome::Stopped),
            }
        }
    }

    /// Prints what the body returned, or keeps the value of its last expression for the end.
    fn body_finished(&self, value: Value<'js>) -> Result<FinishedBody<'js>> {
        let mut last_expression = None;
        if !value.is_undefined() {
            if self.run.borrow().reached_last {
                last_expression = Some(value);
            } else {
                self.print(&[value])?;
            }
        }
        Ok(FinishedBody { last_expression })
    }

    /// How the run ends, if nothing is left to wait for.
    fn outcome(
        &self,
        finished: Option<&FinishedBody<'js>>,
        source: &str,
    ) -> Result<Option<Outcome>> {
        let run = self.run.borrow();
        let waits = match finished {
            Some(_) => run.calls.values().any(UnsettledCall::holds_the_run),
            None => !run.calls.is_empty() || run.timers.count() > 0,
        };
        if waits {
            return Ok(None);
        }
        let (unhandled, printed) = (
            run.unhandled.values().min_by_key(|r| r.0).cloned(),
            run.printed,
        );
        drop(run);
        if !printed && let Some(last) = finished.and_then(|body| body.last_expression.as_ref()) {
            self.print(std::slice::from_ref(last))?;
        }
        Ok(Some(match unhandled {
            Some((_, reason)) => {
                let mut thrown = self.describe(reason, source);
                thrown.message += " (nothing handled this rejection)";
                Outcome::Threw(thrown)
            }
            None if finished.is_some() => Outcome::Completed,
            None => Outcome::Stalled,
        }))
    }

    fn next_event(&self) -> std::io::Result<bytes::BytesMut> {
        let usage = self.usage();
        if !self.wire.borrow().has_more() {
            let events = self.run.borrow().events;
            self.send(&FromWorker::Idle(Idle { events, usage }));
        }
        let frame = self.wire.borrow_mut().receive();
        let mut run = self.run.borrow_mut();
        run.busy = usage.busy;
        run.burst = Some((Instant::now(), run.calls_made));
        run.events += 1;
        frame
    }

    fn settle(&self, call: usize, result: std::result::Result<Payload, Rejection>) -> Result<()> {
        let Some(call) = self.run.borrow_mut().calls.remove(&call) else {
            return Ok(());
        };
        self.run.borrow_mut().by_promise.remove(&call.promise);
        let (tool, kind, message, data) =
            match result.map(|payload| self.value_of(payload, &call.tool)) {
                Ok(Ok(value)) => return call.resolve.call((value,)),
                Ok(Err(_)) => {
                    let why = from_js::line(self, &[self.ctx.catch()])?;
                    let message = format!("the tool ran, but its result cannot be read: {why}");
                    (call.tool.as_str(), ToolErrorKind::Failed, message, None)
                }
                Err(Rejection {
                    tool,
                    kind,
                    message,
                    data,
                }) => (tool, kind, message.to_owned(), data),
            };
        let data = data.map(|json| self.parse_exactly(&json)).transpose()?;
        let error: Value =
            self.prelude()?
                .tool_error
                .call((call.site, tool, kind.as_str(), message, data))?;
        call.reject.call((error,))
    }

    fn send_outline(&self, outline: Outline) {
        if !outline.tools.is_empty() || !outline.names.is_empty() || !outline.uncalled.is_empty() {
            self.send(&FromWorker::Outline(outline));
        }
    }

    fn end_inheritance(&self) {
        self.run.borrow_mut().clock.end_inheritance();
        let draws = self.run.borrow_mut().random.end_inheritance();
        if let Some(draws) = draws {
            self.send(&FromWorker::Reseeded { draws });
        }
    }

    fn fire(&self, timer: u64) -> Result<()> {
        let Some((callback, armed)) = self.run.borrow_mut().timers.fire(timer) else {
            return Ok(());
        };
        if let Some(armed) = armed {
            self.send(&armed);
        }
        callback.call::<_, Value>(()).map(drop)
    }

    pub(super) fn print(&self, values: &[Value<'js>]) -> Result<()> {
        let line = from_js::line(self, values)?;
        self.check()?;
        self.run.borrow_mut().printed = true;
        self.send(&FromWorker::Text(&line));
        Ok(())
    }

    /// Notes that `promise` was rejected without a handler or, given no reason, that it got one.
    pub(super) fn track_rejection(&self, promise: Value<'js>, reason: Option<Value<'js>>) {
        let mut run = self.run.borrow_mut();
        run.rejections += 1;
        match reason.map(|reason| (run.rejections, reason)) {
            Some(rejection) => run.unhandled.insert(promise, rejection),
            None => run.unhandled.remove(&promise),
        };
    }

    pub(super) fn usage(&self) -> Usage {
        let run = self.run.borrow();
        Usage {
            busy: run.busy
                + run
                    .burst
                    .map_or(Duration::ZERO, |(since, _)| since.elapsed()),
            timers: run.timers.count(),
            unhandled_rejection: !run.unhandled.is_empty(),
            heavy: self.heap.is_heavy(),
        }
    }
}
