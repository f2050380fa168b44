//! The machine of one run. It passes each input to the part that it concerns, and decides how the
//! run ends.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::{Duration, SystemTime};

use super::admission::Admission;
use super::approval::RawArgs;
use super::budget::{Pragma, WallClock};
use super::calls::CallRow;
use super::common::{Common, Setup};
use super::conversation::{ScriptRequest, WorkerConversation};
use super::delivery::Delivery;
use super::io::{Action, Context, Input};
use super::pause::{Pause, PauseStep};
use super::pipeline::{Pipeline, Update};
use super::reporter::{ReportContents, RunReporter};
use super::restore::RunParts;
use super::script::ScriptEvent;
use super::stage::Stage;
use super::trace;
use crate::catalog::{CatalogEntry, View};
use crate::checkpoint::JournalEntry;
use crate::checkpoint::format2::{Change, RunEnd};
use crate::ending::{Ending, Failure, FailureKind};
use crate::protocol::{FromWorker, ToWorker};
use crate::record::{CallOutcome, StoreWrites};
use crate::report::Report;
use crate::trace::Trace;

pub(crate) struct Machine {
    run: Common,
    admission: Admission,
    stage: Stage,
    /// A tool that was called at top level has none.
    script: Option<WorkerConversation>,
    pipeline: Pipeline,
    delivery: Delivery,
    reporter: RunReporter,
    wall: WallClock,
    /// What came in while the script was catching up.
    deferred: VecDeque<Input>,
    /// The ending that a restored result has decided.
    due_ending: Option<Ending>,
    pause: Pause,
    finished_at: Option<Duration>,
}

impl Machine {
    /// `waker` is woken when another run has changed what this one can do.
    pub fn new(cx: &mut Context, setup: Setup, mut parts: RunParts, waker: Waker) -> Self {
        let audience = parts.audience();
        let interrupted = parts.resume_calls(&setup);
        let is_restored = !parts.entries.is_empty();
        let journal = parts.take_journal(&setup);
        let script = parts.take_conversation(&setup);
        let start = parts.start;
        let pragma = match &script {
            Some(conversation) => Pragma::of(&conversation.script.source, &setup.limits),
            None => Pragma::none(&setup.limits),
        };
        let key = cx
            .scheduler
            .open(start.id.clone(), setup.limits.concurrency, waker);
        if is_restored {
            cx.scheduler.close_earlier_life(key);
        }
        let mut machine = Self {
            admission: Admission::new(cx.scheduler, key, audience, parts.retry, parts.table.rows()),
            run: Common {
                id: start.id,
                setup,
                now: cx.now,
                is_listened: cx.is_listened,
                has_left: false,
                actions: VecDeque::new(),
                journal,
            },
            stage: Stage::Live,
            script,
            pipeline: Pipeline::new(parts.table, audience, start.host_approves_all, parts.spares),
            delivery: parts.delivery,
            reporter: RunReporter::new(pragma, audience),
            wall: WallClock::new(parts.wall, cx.now),
            deferred: interrupted,
            due_ending: parts.due_ending,
            pause: Pause::default(),
            finished_at: None,
        };
        if let Some(end) = parts.end {
            machine.drain(cx, end);
        } else if machine.script.is_none() {
            machine.go_live(cx);
        } else {
            machine.run.act(Action::StartWorker);
            if is_restored {
                machine.stage = Stage::Replaying(Box::new(parts.replay));
            }
        }
        machine.follow_up(cx);
        machine
    }

    /// Makes the one call of a run that has no script.
    pub fn call_at_top_level(&mut self, cx: &mut Context, entry: Arc<CatalogEntry>, args: &str) {
        self.begin_step(cx);
        if self.stage.is_live() {
            let call = self.pipeline.push(&mut self.run, entry, Ok(args), 0);
            self.admission
                .submit(cx.scheduler, call, self.pipeline.row(call));
        }
    }

    pub fn handle_message(&mut self, cx: &mut Context, message: FromWorker) {
        self.begin_step(cx);
        match self.hear(cx, message) {
            Ok(None) => {}
            Ok(Some(ScriptRequest::Call(entry, args))) => self.queue_call(cx, entry, args),
            Ok(Some(ScriptRequest::Yield)) => self.reporter.ask_to_yield(),
            Ok(Some(ScriptRequest::End(ending))) => self.end(cx, ending),
            Err(failure) => self.fail(cx, failure),
        }
        self.follow_up(cx);
    }

    pub fn handle(&mut self, cx: &mut Context, input: Input) {
        self.begin_step(cx);
        self.apply(cx, input);
        self.follow_up(cx);
    }

    /// A call is started only when its action is taken, so none starts after an ending.
    pub fn poll_action(&mut self, cx: &mut Context) -> Option<Action> {
        self.begin_step(cx);
        loop {
            if let Some(action) = self.run.actions.pop_front() {
                return Some(action);
            }
            if !self.stage.has_ending()
                && let Some(script) = &mut self.script
                && let Some(event) = script.events.poll_send()
            {
                script.cpu.wake(cx.now);
                return Some(Action::SendEvent(event));
            }
            if !self.stage.is_live() {
                return None;
            }
            let has_moved_a_call = self.start_a_call(cx);
            if !has_moved_a_call {
                match self.advance_pause() {
                    Ok(PauseStep::NotStuck) => return None,
                    Ok(PauseStep::Asked) => {}
                    Ok(PauseStep::Due) => self.pause_here(cx),
                    Err(mistakes) => self.fail(cx, mistakes),
                }
            }
            self.follow_up(cx);
        }
    }

    /// When the machine next needs [`Input::Timeout`].
    pub fn poll_timeout(&self) -> Option<Duration> {
        let alarm = self.pipeline.table().next_alarm().map(|(time, _)| time);
        let Some(script) = &self.script else {
            return alarm;
        };
        if self.stage.has_ending() {
            return alarm;
        }
        let limits = self.run.limits();
        let cpu_check = script.cpu_check_time(limits);
        let wall_limit = self.when_wall_shows(Duration::from_millis(limits.wall_ms));
        if self.stage.is_replaying() {
            return [cpu_check, wall_limit].into_iter().flatten().min();
        }
        let yield_time = self.reporter.yield_time(self.wall.elapsed());
        let yield_due = yield_time.and_then(|time| self.when_wall_shows(time));
        let times = [
            cpu_check,
            wall_limit,
            alarm,
            script.next_timer_time(),
            yield_due,
        ];
        times.into_iter().flatten().min()
    }

    /// `None` while an approval is asked, since the wall clock then stands still.
    fn when_wall_shows(&self, time: Duration) -> Option<Duration> {
        if self.is_asking() {
            return None;
        }
        Some(self.wall.reaches(time))
    }

    fn begin_step(&mut self, cx: &mut Context) {
        self.wall.advance(cx.now, self.is_asking());
        self.run.now = cx.now;
        self.run.is_listened = cx.is_listened;
        if !self.stage.has_ending() && cx.scheduler.is_superseded(self.admission.key) {
            // The run that terminated the turn may have yielded, so whoever waits here is told.
            if self.reporter.is_attended() {
                self.delivery.terminate_turn();
            }
            self.end(cx, Ending::Cancelled);
            self.follow_up(cx);
        }
    }

    fn hear<'a>(
        &mut self,
        cx: &mut Context,
        message: FromWorker<'a>,
    ) -> Result<Option<ScriptRequest<'a>>, Failure> {
        let Some(script) = &mut self.script else {
            return Ok(None);
        };
        let message = match &mut self.stage {
            Stage::Replaying(replay) => {
                script.replay(cx, &mut self.run, replay, self.pipeline.table(), message)?
            }
            Stage::Live => Some(message),
            Stage::Draining(_) | Stage::Over(_) => None,
        };
        match message {
            Some(message) => script.handle(cx, &mut self.run, &mut self.delivery, message),
            None => Ok(None),
        }
    }

    fn apply(&mut self, cx: &mut Context, input: Input) {
        match input {
            Input::Returned { .. } | Input::TimerFired(_) if self.stage.is_replaying() => {
                self.deferred.push_back(input)
            }
            Input::WorkerStarted => {
                if let Some(script) = &mut self.script {
                    script.cpu.report(Duration::ZERO, true, cx.now);
                }
            }
            Input::CpuMeasured(system) => {
                if let Some(script) = &mut self.script
                    && let Err(failure) = script.check_cpu(&self.run, system)
                {
                    self.fail(cx, failure);
                }
            }
            Input::Decided { call, decision } => {
                self.pipeline.decide(&mut self.run, call, decision)
            }
            Input::Returned { call, response } => {
                self.pipeline.returned(&mut self.run, call, response)
            }
            Input::Reviewed { call, response } => {
                self.pipeline.reviewed(&mut self.run, call, response)
            }
            Input::TimerFired(timer) => {
                let due = self
                    .script
                    .as_ref()
                    .map(|script| script.timers.due_with(timer));
                for timer in due.unwrap_or_default() {
                    self.fire(timer);
                }
            }
            Input::Timeout => self.keep_time(cx),
            Input::Stop => self.cancel(cx),
            Input::Cancel => {
                self.reporter.abandon();
                self.cancel(cx);
            }
            Input::PutAway => self.put_away(cx),
            Input::Fail(failure) => self.fail(cx, failure),
        }
    }

    /// Carries out what follows from an input, until nothing more does.
    fn follow_up(&mut self, cx: &mut Context) {
        loop {
            if let Some(update) = self.pipeline.poll_update() {
                self.take_in(cx, update);
            } else if self.stage.is_replaying() {
                if !self.catch_up(cx) {
                    return;
                }
            } else if let Some(input) = self.deferred.pop_front() {
                self.apply(cx, input);
            } else if !self.advance_retry(cx) {
                break;
            }
        }
        match (&self.stage, &mut self.script) {
            (Stage::Live, Some(script)) if script.events.is_idle() => {
                script.timers.announce(&mut self.run)
            }
            (Stage::Draining(_), _) if self.pipeline.table().counts().unfinished() == 0 => {
                self.finish(cx)
            }
            _ => {}
        }
        if self.reporter.is_abandoned() {
            self.reporter.give_up_context(
                &mut self.run,
                &self.pipeline,
                self.delivery.give_up_context(),
            );
        }
    }

    /// Gives a replaying script its next events. True once the replay has ended.
    fn catch_up(&mut self, cx: &mut Context) -> bool {
        let (Stage::Replaying(replay), Some(script)) = (&mut self.stage, &mut self.script) else {
            return true;
        };
        match replay.advance(&mut script.events, &mut script.timers) {
            Ok(false) => return false,
            Ok(true) => self.go_live(cx),
            Err(failure) => self.fail(cx, failure),
        }
        true
    }

    fn go_live(&mut self, cx: &mut Context) {
        self.stage = Stage::Live;
        if let Some(ending) = self.due_ending.take() {
            self.end(cx, ending);
        }
    }

    fn take_in(&mut self, cx: &mut Context, update: Update) {
        let (call, outcome) = match update {
            Update::Ended { call, outcome } => (call, outcome),
            Update::Released(call) => return cx.scheduler.release(self.admission.key, call),
            Update::ContextLost(call) => {
                return self
                    .reporter
                    .give_up_context(&mut self.run, &self.pipeline, [call]);
            }
        };
        if let CallOutcome::Done(success) = &outcome
            && self.script.is_some()
        {
            cx.archive
                .seen
                .note(self.pipeline.row(call).entry().tool.name(), &success.value);
        }
        let ending =
            self.delivery
                .take_in(call, &outcome, self.reporter.audience(), self.run.limits());
        // A cancelled run's turn is over already, and the live runs may belong to the next.
        if ending == Some(Ending::Terminated) && self.stage.ending() != Some(&Ending::Cancelled) {
            cx.scheduler.supersede_others(self.admission.key);
        }
        match ending {
            Some(ending) => self.end(cx, ending),
            None => self.settle(call, &outcome),
        }
    }

    fn settle(&mut self, call: usize, outcome: &CallOutcome) {
        if let (Stage::Live, Some(script)) = (&self.stage, &mut self.script)
            && let Some(event) =
                ScriptEvent::of_call(call, &self.pipeline.row(call).entry().tool, outcome)
        {
            script.events.push(event);
        }
    }

    fn queue_call(&mut self, cx: &mut Context, entry: Arc<CatalogEntry>, args: RawArgs<'_>) {
        if let Err(failure) = self.pipeline.table().check_room(self.run.limits()) {
            return self.fail(cx, failure);
        }
        let clock_readings = self
            .script
            .as_ref()
            .map_or(0, WorkerConversation::clock_readings);
        let call = self
            .pipeline
            .push(&mut self.run, entry, args, clock_readings);
        self.admission
            .submit(cx.scheduler, call, self.pipeline.row(call));
    }

    /// Takes a retry one step further. False if there is none to take.
    fn advance_retry(&mut self, cx: &mut Context) -> bool {
        let (Stage::Live, Some(script)) = (&self.stage, &mut self.script) else {
            return false;
        };
        let advanced =
            self.admission
                .advance_retry(cx.scheduler, &mut self.run, &mut self.pipeline, script);
        match advanced {
            Ok(has_advanced) => has_advanced,
            Err(failure) => {
                self.fail(cx, failure);
                true
            }
        }
    }

    /// Moves on one call whose turn has come. False if there is none.
    fn start_a_call(&mut self, cx: &mut Context) -> bool {
        match self.admission.next_call(
            cx.scheduler,
            &self.run,
            &mut self.pipeline,
            self.script.as_mut(),
        ) {
            Ok(None) => return false,
            Ok(Some(call)) => {
                self.pipeline.begin(&mut self.run, call);
                if self.pipeline.row(call).started().is_some() {
                    self.pause.note_call_started();
                }
            }
            Err(failure) => self.fail(cx, failure),
        }
        true
    }

    fn keep_time(&mut self, cx: &mut Context) {
        if !self.stage.is_replaying() {
            self.pipeline.handle_alarms(&mut self.run);
        }
        if self.stage.has_ending() || self.script.is_none() {
            return;
        }
        let wall_ms = self.run.limits().wall_ms;
        if self.wall.elapsed() >= Duration::from_millis(wall_ms) {
            return self.fail(
                cx,
                Failure::limit("wall_ms", wall_ms, "the run took too long"),
            );
        }
        while let (Stage::Live, Some(script)) = (&self.stage, &self.script)
            && let Some(timer) = script.due_timer(cx.now)
        {
            self.fire(timer);
        }
        if let Some(script) = &self.script {
            script.measure_cpu_if_due(&mut self.run);
        }
    }

    fn fire(&mut self, timer: u64) {
        if let Some(script) = &mut self.script {
            let delay_ms = script.fire(&mut self.run, timer);
            self.pipeline.note_timer(delay_ms);
            self.admission.note_timer(delay_ms);
        }
    }

    fn advance_pause(&mut self) -> Result<PauseStep, Failure> {
        self.pause.advance(
            &mut self.run,
            &self.admission,
            &mut self.pipeline,
            self.script.as_mut(),
        )
    }

    fn pause_here(&mut self, cx: &mut Context) {
        self.note_idle();
        if self.run.journal.entries().is_some() {
            return self.leave(cx, Ending::Paused);
        }
        let record_bytes = self.run.limits().record_bytes;
        let failure = Failure::limit(
            "record_bytes",
            record_bytes,
            "the run is too large to pause",
        );
        self.fail(cx, failure);
    }

    /// The first ending stands. From here on, nothing that the script does has any effect.
    fn end(&mut self, cx: &mut Context, ending: Ending) {
        match (&self.stage, &ending) {
            (Stage::Draining(_) | Stage::Over(_), _) => {}
            // The journal is left as it is, for a process in which the replay works.
            (Stage::Replaying(_), Ending::Failed(_)) => self.leave(cx, ending),
            _ => self.end_here(cx, ending, false),
        }
    }

    fn fail(&mut self, cx: &mut Context, failure: Failure) {
        self.end(cx, Ending::Failed(failure));
    }

    fn cancel(&mut self, cx: &mut Context) {
        if self.stage.has_ending() {
            self.pipeline.drain(&mut self.run, true);
        } else {
            self.end_here(cx, Ending::Cancelled, true);
        }
    }

    fn end_here(&mut self, cx: &mut Context, mut ending: Ending, by_host: bool) {
        if ending == Ending::Completed && self.admission.retry_behind().is_some() {
            let message = "RetryError: the script ended without a write that the earlier run made";
            ending = Ending::Failed(Failure::new(FailureKind::Retry, message));
        }
        if self.stage.is_live() {
            self.admission
                .answer_matched_calls(&mut self.run, &mut self.pipeline);
        }
        if !ending.is_success() {
            self.reporter
                .note_blocker(self.admission.blocker(cx.scheduler));
        }
        let mut end = self.describe(ending);
        end.by_host = by_host;
        if let Some(script) = &mut self.script {
            let writes = script.transaction.writes();
            if end.ending.is_success() {
                end.stored = writes.clone();
            } else {
                end.store_writes_dropped = !writes.is_empty();
                script.transaction.close(cx.store);
            }
            script.timers.withdraw(&mut self.run);
        }
        self.run
            .journal
            .record(|| Change::RunEnded(Box::new(end.clone())));
        self.drain(cx, end);
    }

    /// Ends the run in this process only. Its journal stays open to be restored.
    fn leave(&mut self, cx: &mut Context, ending: Ending) {
        self.run.journal.close();
        self.run.has_left = true;
        self.deferred.clear();
        if let Some(script) = &mut self.script {
            script.transaction.close(cx.store);
        }
        let end = self.describe(ending);
        self.pipeline.hand_over(&mut self.run);
        // A handler's call cannot be handed over, so its place outlasts a restore.
        if self.pipeline.table().counts().under_way == 0 {
            cx.scheduler.note_left(self.admission.key);
        }
        self.drain(cx, end);
    }

    fn put_away(&mut self, cx: &mut Context) {
        if !self.stage.is_over() {
            self.leave(cx, Ending::Paused);
            self.pipeline.drain(&mut self.run, true);
        }
    }

    fn describe(&self, ending: Ending) -> RunEnd {
        let script = self.script.as_ref();
        RunEnd {
            ending,
            by_host: false,
            stored: StoreWrites::new(),
            cut_short: self.pipeline.table().counts().unfinished() > 0,
            unhandled_failure: script.is_some_and(WorkerConversation::has_unhandled_failure),
            timers_dropped: script.map_or(0, WorkerConversation::timer_count),
            store_writes_dropped: false,
        }
    }

    fn drain(&mut self, cx: &mut Context, end: RunEnd) {
        self.run.act(Action::Ended {
            goes_on_elsewhere: self.run.has_left,
        });
        if let Some(script) = &mut self.script {
            script.dispose(&mut self.run);
        }
        cx.scheduler.drop_waiting(self.admission.key);
        self.pipeline.drain(&mut self.run, end.by_host);
        self.stage = Stage::Draining(end);
    }

    fn finish(&mut self, cx: &mut Context) {
        if let Some(script) = &mut self.script {
            script.transaction.close(cx.store);
        }
        let stored = self.stage.finish();
        cx.store.commit(stored);
        self.finished_at = Some(cx.now);
    }

    /// Gives up all that the run holds in its session.
    pub fn close(&mut self, cx: &mut Context) {
        if let Some(script) = &mut self.script {
            script.transaction.close(cx.store);
        }
        cx.scheduler.close(self.admission.key);
    }

    /// A caller now waits for a report. If it `may_yield`, it gets one when the time is up.
    pub fn attend(&mut self, cx: &mut Context, may_yield: bool) {
        self.begin_step(cx);
        self.reporter.attend(self.wall.elapsed(), may_yield);
    }

    pub fn stop_attending(&mut self) {
        self.reporter.stop_attending();
    }

    pub fn insist_on_yield(&mut self) {
        self.reporter.insist_on_yield();
    }

    pub fn is_yield_due(&self) -> bool {
        self.stage.is_live()
            && self
                .reporter
                .is_yield_due(self.wall.elapsed(), self.is_asking())
    }

    pub fn has_report(&self) -> bool {
        self.is_over() || self.is_yield_due()
    }

    /// Hands over all that is new since the last report.
    pub fn report(&mut self, cx: &mut Context) -> Report {
        self.begin_step(cx);
        let end = match &self.stage {
            Stage::Over(end) => end.clone(),
            _ => {
                self.reporter
                    .note_blocker(self.admission.blocker(cx.scheduler));
                self.reporter
                    .note_yield(self.wall.elapsed(), self.run.limits());
                self.run.journal.record(|| Change::Delivered);
                self.describe(Ending::Yielded)
            }
        };
        let contents = ReportContents {
            end,
            pipeline: &self.pipeline,
            undelivered: self.delivery.take(),
            behind: self.admission.retry_behind(),
            script: self.script.as_ref(),
        };
        self.reporter.report(&mut self.run, cx.archive, contents)
    }

    pub fn trace(&self, started: SystemTime, text_bytes: usize) -> Trace {
        let script = self.script.as_ref();
        let calls = self.calls().iter().enumerate();
        Trace {
            run_id: self.run.id.clone(),
            started,
            duration: self.finished_at.unwrap_or(self.run.now),
            cpu_time: script.map_or_else(Default::default, |script| script.cpu.used(self.run.now)),
            script: script.map(|script| script.script.source.clone()),
            inputs: script.map(|script| script.script.inputs.clone()),
            ending: self.stage.ending().cloned().unwrap_or(Ending::Cancelled),
            text_bytes,
            calls: calls
                .map(|(index, row)| trace::traced_call(&self.run.id, index, row))
                .collect(),
        }
    }

    /// The id of another run that holds up this one.
    pub fn blocking_run(&self, cx: &Context) -> Option<Arc<str>> {
        cx.scheduler
            .blocker(self.admission.key)
            .map(|(run, _)| run.clone())
    }

    pub fn start_message(&self) -> Option<ToWorker<'_>> {
        self.script
            .as_ref()
            .map(|script| script.start_message(&self.run))
    }

    /// False while so many arguments are held that the script has to wait before it makes more calls.
    pub fn accepts_calls(&self) -> bool {
        match (&self.stage, &self.script) {
            (Stage::Live, Some(script)) => {
                self.admission
                    .accepts_calls(&self.run, &self.pipeline, script)
            }
            _ => true,
        }
    }

    fn is_asking(&self) -> bool {
        self.pipeline.table().counts().asking > 0
    }

    pub fn is_script_idle(&self) -> bool {
        self.stage.has_ending()
            || self
                .script
                .as_ref()
                .is_none_or(|script| script.events.is_idle())
    }

    /// Whether the run waits for something outside itself, and can do nothing meanwhile.
    pub fn is_waiting(&self) -> bool {
        let held = match self.admission.retry_behind() {
            Some(retry) if !self.stage.has_ending() => retry.holds(),
            _ => 0,
        };
        let counts = self.pipeline.table().counts();
        let waits = counts.unfinished() > held
            || (self.is_over() && counts.lingering > 0)
            || self.host_timers().next().is_some();
        waits && self.is_script_idle() && !self.stage.is_replaying()
    }

    /// Writes down that the script waits here, which a replay then checks.
    pub fn note_idle(&mut self) {
        if self.is_script_idle() && !self.stage.has_ending() && !self.run.journal.ends_idle() {
            let (at, wall) = (self.run.micros(), self.wall.elapsed().as_micros() as u64);
            self.run.journal.record(|| Change::Idle { at, wall });
        }
    }

    #[cfg(test)]
    pub(super) fn ending(&self) -> Option<&Ending> {
        self.stage.ending()
    }

    pub fn is_over(&self) -> bool {
        self.stage.is_over()
    }

    /// Whether it is over, and no call keeps its place any more.
    pub fn is_finished(&self) -> bool {
        self.is_over() && self.pipeline.table().counts().lingering == 0
    }

    /// The journal's new entries, unless it has outgrown `record_bytes`.
    pub fn take_entries(&mut self) -> Option<Vec<JournalEntry>> {
        self.run.journal.take_new()
    }

    /// Whether it has been given something that its journal does not have yet.
    pub fn has_deferred_input(&self) -> bool {
        !self.deferred.is_empty()
    }

    pub fn view(&self) -> &View {
        &self.run.setup.view
    }

    pub fn calls(&self) -> &[CallRow] {
        self.pipeline.table().rows()
    }

    /// The timers that the host keeps, with their delays.
    pub fn host_timers(&self) -> impl Iterator<Item = (u64, Duration)> {
        self.script
            .iter()
            .flat_map(|script| script.timers.kept_by_host())
    }
}
