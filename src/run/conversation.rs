//! The host's side of the conversation with a run's worker, which it does not trust.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};

use super::approval::RawArgs;
use super::budget::CpuMeter;
use super::calls::CallTable;
use super::check;
use super::common::Common;
use super::delivery::Delivery;
use super::io::{Action, Context, Release};
use super::replay::{self, Replay};
use super::restore::ScriptParts;
use super::script::{EventQueue, ScriptEvent};
use super::store::Transaction;
use super::timers::ScriptTimers;
use crate::catalog::CatalogEntry;
use crate::checkpoint::format2::{Change, Record, ScriptSource};
use crate::clip;
use crate::ending::{Ending, Failure, FailureKind};
use crate::event::{EventKind, excerpt};
use crate::limits::Limits;
use crate::media::Media;
use crate::protocol::{
    Chance, ClockRecord, FromWorker, Idle, Outcome, Query, Shape, Start, ToWorker,
    UncalledFunction, Usage,
};
use crate::record::{Encoded, QueryAnswer};
use crate::report::failure;

/// How many changes of the clock are kept for a retry: one for each millisecond of half an hour.
const CLOCK_CHANGES: usize = 1_800_000;

/// What a message asks of the rest of the machine.
pub(super) enum ScriptRequest<'a> {
    Call(Arc<CatalogEntry>, RawArgs<'a>),
    Yield,
    End(Ending),
}

/// Where a script stands with the check.
#[derive(Default)]
pub(super) enum Check {
    /// Before the first write, with the mistakes that will stop it. They are looked for as soon as
    /// the outline comes, while the worker compiles the script.
    Due(Option<Failure>),
    /// The script is checked at once, and does not run.
    Only,
    #[default]
    Done,
}

pub(super) struct WorkerConversation {
    pub script: ScriptSource,
    /// For a retry.
    inherited: Option<Chance>,
    /// After how many random numbers a retry went over to its own seed.
    reseeded_at: Option<u64>,
    check: Check,
    uncalled: Vec<UncalledFunction>,
    pub events: EventQueue,
    pub timers: ScriptTimers,
    pub cpu: CpuMeter,
    pub transaction: Transaction,
    clock: ClockRecord,
    time_zone: Option<String>,
    usage: Usage,
    release: Release,
}

impl WorkerConversation {
    pub fn new(
        script: ScriptSource,
        parts: ScriptParts,
        retried: Option<&Record>,
        timers_on_host: bool,
    ) -> Self {
        let inherited = retried.map(|record| Chance {
            clock: ClockRecord {
                changes: record.clock_changes.clone(),
                readings: record.clock_readings,
            },
            seeds: record.seeds.clone(),
            keeps_seeds: record.keeps_seeds,
        });
        let ScriptParts {
            timers,
            clock,
            time_zone,
            check,
        } = parts;
        let timers = ScriptTimers::new(timers_on_host, timers);
        Self {
            script,
            inherited,
            reseeded_at: None,
            check,
            uncalled: Vec::new(),
            events: EventQueue::default(),
            timers,
            cpu: CpuMeter::default(),
            transaction: Transaction::default(),
            clock,
            time_zone,
            usage: Usage::default(),
            release: Release::Stop,
        }
    }

    pub fn start_message(&self, run: &Common) -> ToWorker<'_> {
        ToWorker::Start(Start {
            source: &self.script.source,
            inputs: &self.script.inputs,
            view: run.setup.view.id(),
            memory_bytes: run.limits().memory_bytes(),
            value_bytes: run.limits().value_bytes,
            seed: self.script.seed,
            clock: self.clock.clone(),
            inherited: self.inherited.clone(),
            only_check: matches!(self.check, Check::Only),
        })
    }

    pub fn clock_readings(&self) -> u64 {
        self.clock.readings
    }

    /// What the script has had of the clock and of random numbers, for a retry.
    pub fn chance(&self) -> Chance {
        let mut seeds = self
            .inherited
            .as_ref()
            .map(|chance| chance.seeds.clone())
            .unwrap_or_default();
        if self.inherited.is_none() || self.reseeded_at.is_some() {
            let draws = self.reseeded_at.unwrap_or(0);
            seeds.retain(|(from, _)| *from < draws);
            seeds.push((draws, self.script.seed));
        }
        Chance {
            clock: self.clock.clone(),
            seeds,
            keeps_seeds: false,
        }
    }

    /// How far the clock went ahead when a retry caught up, if the script read it on both sides.
    pub fn clock_jump(&self) -> Option<Duration> {
        let (_, last_inherited) = *self.inherited.as_ref()?.clock.changes.last()?;
        let changes = &self.clock.changes;
        let first_own = changes.iter().position(|&(_, ms)| ms > last_inherited)?;
        let (_, before_ms) = changes[first_own.checked_sub(1)?];
        let (_, after_ms) = changes[first_own];
        let jump = after_ms - before_ms;
        Some(Duration::from_millis(jump.unsigned_abs()))
    }

    /// Called before each write. Only the first time can there be any.
    pub fn take_mistakes(&mut self) -> Option<Failure> {
        match std::mem::replace(&mut self.check, Check::Done) {
            Check::Due(mistakes) => mistakes,
            Check::Only | Check::Done => None,
        }
    }

    pub fn uncalled(&self) -> &[UncalledFunction] {
        &self.uncalled
    }

    pub fn has_unhandled_failure(&self) -> bool {
        self.usage.unhandled_rejection || self.events.has_unseen_failure()
    }

    /// How many timers the script had when it last said.
    pub fn timer_count(&self) -> usize {
        self.usage.timers
    }

    /// When the earliest timer on the run's own clock is due.
    pub fn next_timer_time(&self) -> Option<Duration> {
        self.timers.next_due().map(|(time, _)| time)
    }

    /// The earliest timer on the run's own clock, if it is due.
    pub fn due_timer(&self, now: Duration) -> Option<u64> {
        let (time, timer) = self.timers.next_due()?;
        (time <= now).then_some(timer)
    }

    /// When the script may have passed `cpu_ms`, if it is running.
    pub fn cpu_check_time(&self, limits: &Limits) -> Option<Duration> {
        self.cpu.may_pass(Duration::from_millis(limits.cpu_ms))
    }

    pub fn measure_cpu_if_due(&self, run: &mut Common) {
        if self
            .cpu_check_time(run.limits())
            .is_some_and(|time| time <= run.now)
        {
            run.act(Action::MeasureCpu);
        }
    }

    /// Takes the operating system's figure for the script's CPU time, and enforces `cpu_ms`.
    pub fn check_cpu(&mut self, run: &Common, system: Option<Duration>) -> Result<(), Failure> {
        self.cpu.correct(system, run.now);
        let cpu_ms = run.limits().cpu_ms;
        if self.cpu.used(run.now) >= Duration::from_millis(cpu_ms) {
            return Err(Failure::limit(
                "cpu_ms",
                cpu_ms,
                "the script ran for too long",
            ));
        }
        Ok(())
    }

    /// The CPU time for a report, in whole microseconds.
    pub fn cpu_time(&self, now: Duration) -> Duration {
        Duration::from_micros(self.cpu.used(now).as_micros() as u64)
    }

    /// Gives the timer's delay.
    pub fn fire(&mut self, run: &mut Common, timer: u64) -> u32 {
        let delay_ms = self.timers.forget(timer);
        self.events.push(ScriptEvent::Fired(timer));
        run.journal
            .record(|| Change::TimerFired { timer, delay_ms });
        delay_ms
    }

    /// Gives the worker back. Promises that are pending are never settled.
    pub fn dispose(&mut self, run: &mut Common) {
        self.cpu.stop(run.now);
        if self.cpu.is_worth_measuring(run.now) {
            run.act(Action::MeasureCpu);
        }
        run.act(Action::ReleaseWorker(self.release));
    }

    pub fn handle<'a>(
        &mut self,
        cx: &mut Context,
        run: &mut Common,
        delivery: &mut Delivery,
        message: FromWorker<'a>,
    ) -> Result<Option<ScriptRequest<'a>>, Failure> {
        match message {
            FromWorker::Call { tool, args } => {
                let Ok(entry) = run.setup.view.resolve(tool) else {
                    return Err(self.distrust("it called a tool out of scope"));
                };
                return Ok(Some(ScriptRequest::Call(entry.clone(), args)));
            }
            FromWorker::Text(text) => {
                let text = Arc::<str>::from(text);
                run.journal.record(|| Change::Printed(text.clone()));
                run.emit(|_| EventKind::Output(excerpt(&text)));
                if run.setup.is_for_a_person {
                    run.act(Action::Print(text.clone()));
                }
                delivery.print(text);
            }
            FromWorker::Notify(text) => run.emit(|_| EventKind::Notify(excerpt(text))),
            FromWorker::Yield => return Ok(Some(ScriptRequest::Yield)),
            FromWorker::Query(query) => {
                let answer = self.answer(cx, run, delivery, &query);
                run.act(Action::SendAnswer(answer));
            }
            FromWorker::ClockChanged { reading, ms } => {
                self.clock.readings = reading.saturating_add(1);
                if self.clock.changes.len() < CLOCK_CHANGES {
                    self.clock.changes.push((reading, ms));
                }
                run.journal.record(|| Change::ClockChanged { reading, ms });
            }
            FromWorker::ClockRead { readings } => {
                if readings > self.clock.readings {
                    self.clock.readings = readings;
                    run.journal.record(|| Change::ClockRead { readings });
                }
            }
            FromWorker::SetTimer { timer, delay_ms } => {
                if !self
                    .timers
                    .set(timer, Duration::from_millis(delay_ms.into()), run.now)
                {
                    return Err(self.distrust("it garbled its timers"));
                }
            }
            FromWorker::Outline(outline) => {
                let check = || check::check(&outline, &self.script.source, &run.setup.view);
                match &mut self.check {
                    Check::Due(due) => *due = check().err(),
                    Check::Only => check()?,
                    Check::Done => {}
                }
                self.uncalled = outline.uncalled;
            }
            FromWorker::Reseeded { draws } => self.reseeded_at = Some(draws),
            FromWorker::ClearTimer { timer } => self.timers.clear(run, timer),
            FromWorker::LocalTime(zone) => self.note_time_zone(run, clip::head(zone, 100))?,
            FromWorker::Idle(Idle { events, usage }) => {
                if !self.events.acknowledge(events) {
                    return Err(self.distrust("it miscounted its events"));
                }
                self.usage = usage;
                self.cpu
                    .report(usage.busy, self.events.has_in_flight(), run.now);
            }
            FromWorker::Halt(outcome, usage) => {
                return Ok(Some(ScriptRequest::End(self.conclude(run, outcome, usage))));
            }
            FromWorker::Done(outcome, usage) => {
                self.release = Release::Done { heavy: usage.heavy };
                return Ok(Some(ScriptRequest::End(self.conclude(run, outcome, usage))));
            }
        }
        Ok(None)
    }

    /// Checks a message against the journal. Gives it back if it needs its usual handling.
    pub fn replay<'a>(
        &mut self,
        cx: &mut Context,
        run: &mut Common,
        replay: &mut Replay,
        table: &CallTable,
        message: FromWorker<'a>,
    ) -> Result<Option<FromWorker<'a>>, Failure> {
        match message {
            FromWorker::Query(Query::Tool { .. })
            | FromWorker::SetTimer { .. }
            | FromWorker::ClearTimer { .. }
            | FromWorker::LocalTime(_)
            | FromWorker::Outline(_)
            | FromWorker::Reseeded { .. }
            | FromWorker::Idle(_)
            | FromWorker::Halt(Outcome::OutOfMemory | Outcome::Broken(_), _) => {
                return Ok(Some(message));
            }
            FromWorker::Call { tool, args } => replay.check_call(tool, args, table, &run.setup)?,
            FromWorker::Query(query) => {
                let answer = replay.next_answer()?;
                // The journal has only that the write was accepted, so it is made again.
                if let (Query::Store { key, json }, Ok(_)) = (query, &answer) {
                    let json = json.map(|json| Arc::new(json.to_owned()));
                    let stored = self.transaction.store(cx.store, key, json, usize::MAX);
                    stored.map_err(|why| replay.divergence(&why))?;
                }
                run.act(Action::SendAnswer(answer));
            }
            FromWorker::Text(_) => replay.reached.printed += 1,
            FromWorker::Notify(_) | FromWorker::Yield => {}
            FromWorker::ClockRead { readings } => replay.reached.clock_readings = readings,
            FromWorker::ClockChanged { .. } => {
                return Err(replay.divergence("it reads the clock more often than it did"));
            }
            FromWorker::Halt(..) | FromWorker::Done(..) => {
                return Err(replay.divergence("it ended before the last point on record"));
            }
        }
        Ok(None)
    }

    fn distrust(&mut self, what: &str) -> Failure {
        self.release = Release::Kill;
        Failure::worker(format!("the worker was stopped because {what}"))
    }

    fn note_time_zone(&mut self, run: &mut Common, zone: &str) -> Result<(), Failure> {
        match &self.time_zone {
            None => {
                self.time_zone = Some(zone.to_owned());
                run.journal.record(|| Change::LocalTime(zone.to_owned()));
                Ok(())
            }
            Some(recorded) if recorded == zone => Ok(()),
            Some(recorded) => Err(replay::divergence(&format!(
                "it uses local time, and needs the time zone that it had, which is ahead of UTC by {recorded}"
            ))),
        }
    }

    fn conclude(&mut self, run: &Common, outcome: Outcome, usage: Usage) -> Ending {
        self.events.acknowledge_all();
        self.usage = usage;
        self.cpu.report(usage.busy, false, run.now);
        if matches!(outcome, Outcome::OutOfMemory | Outcome::Broken(_)) {
            self.release = Release::Kill;
        }
        let is_tool = |name: &str| run.setup.view.resolve(name).is_ok();
        let source = &self.script.source;
        Ending::Failed(match &outcome {
            Outcome::Completed => return Ending::Completed,
            Outcome::Unparsed(thrown) => {
                failure::of_script(FailureKind::Syntax, thrown, source, is_tool)
            }
            Outcome::Threw(thrown) => {
                failure::of_script(FailureKind::Uncaught, thrown, source, is_tool)
            }
            Outcome::Stalled => Failure::new(
                FailureKind::Stalled,
                "StalledError: the script waits for a promise that nothing can settle",
            ),
            Outcome::OutOfMemory => Failure::limit(
                "memory_mb",
                run.limits().memory_mb,
                "the script ran out of memory",
            ),
            Outcome::Stopped => Failure::worker("the worker stopped unasked"),
            Outcome::Broken(reason) => {
                Failure::worker(format!("the worker failed: {}", clip::line(reason, 500)))
            }
        })
    }

    /// Answers what a script asks of the host without a call.
    fn answer(
        &mut self,
        cx: &mut Context,
        run: &mut Common,
        delivery: &mut Delivery,
        query: &Query,
    ) -> QueryAnswer {
        let json = |value: Value| Some(Encoded::new(Shape::Json, value.to_string()));
        let answer = match *query {
            // Workers remember tools from run to run, so a replay may not ask about the same ones.
            // This answer is therefore not recorded.
            Query::Tool { name, is_probe } => {
                let (view, name) = (&run.setup.view, clip::head(name, 1024));
                if is_probe && view.get(name).is_none() {
                    return Ok(None);
                }
                let entry = view.resolve(name)?;
                return Ok(json(Value::Bool(!entry.tool.traits().is_ordered())));
            }
            Query::AllTools => {
                let listed = |entry: &Arc<CatalogEntry>| json!({ "name": entry.tool.name(), "description": entry.tool.description() });
                Ok(json(run.setup.view.nested().map(listed).collect()))
            }
            Query::Load(key) => {
                let text = self.transaction.load(cx.store, key);
                Ok(text.map(|text| Encoded {
                    shape: Shape::Json,
                    text,
                }))
            }
            Query::Store { key, json } => {
                let json = json.map(|json| Arc::new(json.to_owned()));
                let stored = self
                    .transaction
                    .store(cx.store, key, json, run.limits().store_bytes);
                stored.map(|()| None)
            }
            Query::Recall(id) => cx.archive.recall(id).map(Some),
            Query::Media { mime_type, base64 } => match show(run, delivery, mime_type, base64) {
                Ok(()) => return Ok(None),
                Err(refusal) => Err(refusal),
            },
            #[cfg(feature = "locale")]
            Query::TimeZone => Ok(jiff::tz::TimeZone::system()
                .iana_name()
                .and_then(|name| json(name.into()))),
            #[cfg(not(feature = "locale"))]
            Query::TimeZone => Ok(None),
        };
        run.journal
            .record(|| Change::Answered(answer.clone().map(|value| value.map(Into::into))));
        answer
    }
}

fn show(
    run: &mut Common,
    delivery: &mut Delivery,
    mime_type: &str,
    base64: &str,
) -> Result<(), String> {
    let media =
        Media::checked(mime_type, base64).map_err(|why| format!("the media is refused: {why}"))?;
    delivery.add_media(media.clone(), run.limits())?;
    run.journal.record(|| Change::Shown(media));
    Ok(())
}
