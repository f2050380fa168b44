//! Drives one machine: brings it news from the worker, the tasks and the clock, and carries out
//! its actions.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant, SystemTime};

use futures::FutureExt;
use tokio::runtime::Handle;
use tokio::time::Sleep;
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tokio_util::task::task_tracker::TaskTrackerToken;

use super::callee::Callee;
use super::connection::WorkerConnection;
use super::deadlock::SpawnCandidate;
use super::hosted::HostedMachine;
use super::request::{Caller, First, Request};
use super::steps::{Step, Steps};
use super::{SessionState, handlers};
use crate::call::Origin;
use crate::event::Publisher;
use crate::protocol::{self, FromWorker, ToWorker};
use crate::record::Encoded;
use crate::report::Report;
use crate::run::{Action, ApprovalDecision, Input, Machine, RunParts, Setup};

/// How many messages or actions are handled before the run's other affairs get a turn.
const BATCH: usize = 256;
/// How long a busy run keeps its thread before other tasks get a turn.
const TIME_SLICE: Duration = Duration::from_micros(500);

pub(super) struct Driver {
    hosted: HostedMachine,
    session: Arc<SessionState>,
    worker: WorkerConnection,
    pub callee: Callee,
    /// Any of these cancels the run.
    cancellations: Vec<CancellationToken>,
    sleep: Asleep,
    spawn_candidate: Option<SpawnCandidate>,
    is_in_background: bool,
    /// `Runtime::shutdown` waits until this is dropped.
    tracked: Option<TaskTrackerToken>,
    /// Until the hooks have had the trace, if there are any.
    untraced: Option<Untraced>,
}

struct Untraced {
    started: SystemTime,
    text_bytes: usize,
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.give_trace();
    }
}

/// What a sleeping driver waits on, beside its worker and its tasks.
#[derive(Default)]
struct Asleep {
    alarm: Option<Pin<Box<Sleep>>>,
    cancellations: Vec<Pin<Box<WaitForCancellationFutureOwned>>>,
}

impl Driver {
    pub fn start(
        session: &Arc<SessionState>,
        request: Request,
        is_stepped: bool,
    ) -> (Box<Self>, Caller) {
        if request.caller.name == crate::catalog::EXEC {
            session.pool.wake_next_worker();
        }
        let setup = session.setup(is_stepped);
        let only_check = request.only_check;
        let (mut caller, plan) = request.plan(session, &setup.view);
        let mut parts = RunParts::new(plan.start, &setup);
        if only_check {
            parts.only_check();
        }
        let mut driver = Self::new(session, setup, parts, &mut caller);
        match plan.first {
            First::RunScript => {}
            First::CallTool(entry, args) => driver
                .hosted
                .step(|machine, cx| machine.call_at_top_level(cx, entry, &args)),
            First::Fail(failure) => driver.input(Input::Fail(failure)),
        }
        (driver, caller)
    }

    pub fn new(
        session: &Arc<SessionState>,
        setup: Setup,
        parts: RunParts,
        caller: &mut Caller,
    ) -> Box<Self> {
        let runtime = &session.runtime;
        let origin = Arc::new(Origin {
            publisher: Publisher {
                id: parts.start.id.clone(),
                parent_id: caller.id.clone(),
                channel: session.channel.clone(),
            },
            has_ended: Default::default(),
            session: Arc::as_ptr(session).addr(),
            #[cfg(feature = "mcp")]
            party: Arc::as_ptr(&session.pool).addr(),
            #[cfg(feature = "mcp")]
            elicitor: session.hooks.elicitor.clone(),
            outer: caller.outer.take(),
        });
        let is_stepped = setup.is_stepped;

        let hosted = HostedMachine::new(session.clone(), origin.clone(), setup, parts);
        let mut cancellations = std::mem::take(&mut caller.cancellations);
        cancellations.push(runtime.shutdown.clone());
        Box::new(Self {
            spawn_candidate: SpawnCandidate::on_this_task(hosted.began()),
            worker: WorkerConnection::new(session.pool.clone(), origin.outer.is_some(), is_stepped),
            callee: Callee::new(
                session.clone(),
                origin,
                is_stepped.then(|| Steps::new(&hosted.machine)),
            ),
            hosted,
            session: session.clone(),
            cancellations,
            sleep: Asleep::default(),
            is_in_background: false,
            tracked: Some(runtime.runs.token()),
            untraced: (!session.hooks.tracers.is_empty()).then(|| Untraced {
                started: SystemTime::now(),
                text_bytes: 0,
            }),
        })
    }

    pub fn id(&self) -> &Arc<str> {
        &self.callee.origin.publisher.id
    }

    pub fn machine(&self) -> &Machine {
        &self.hosted.machine
    }

    pub fn machine_mut(&mut self) -> &mut Machine {
        &mut self.hosted.machine
    }

    pub fn background(&self) -> Handle {
        self.session.runtime.background.handle()
    }

    pub fn input(&mut self, input: Input) {
        self.note_progress();
        self.hosted.step(|machine, cx| machine.handle(cx, input));
    }

    fn note_progress(&mut self) {
        if let Some(steps) = &mut self.callee.steps {
            steps.note_progress();
        }
    }

    /// For a change that was made from another task than the one that drives the run.
    pub fn wake(&self) {
        self.hosted.wake();
    }

    pub fn attend(&mut self, may_yield: bool) {
        if self.is_in_background
            && let Ok(executor) = Handle::try_current()
        {
            self.callee.tasks.use_executor(executor, false);
        }
        self.hosted
            .step(|machine, cx| machine.attend(cx, may_yield));
    }

    /// From here on the runtime's own thread drives the run. Handlers stay on the host's executor.
    pub fn move_to_background(&mut self) {
        self.is_in_background = true;
        self.callee.steps = None;
        self.cancellations = vec![self.session.runtime.shutdown.clone()];
        self.sleep = Asleep::default();
        self.spawn_candidate = None;
        self.callee.tasks.leave_executor();
        self.worker.leave_executor();
    }

    pub fn report(&mut self, caller: &Caller) -> Report {
        let mut report = self.hosted.step(Machine::report);
        report.name = caller.name.clone();
        report.parent_id = caller.id.clone();
        if let Some(checkpoint) = &mut report.checkpoint {
            checkpoint.set_parent_id(caller.id.clone());
        }
        self.perform_all();
        if let Some(untraced) = &mut self.untraced {
            untraced.text_bytes += report.text.len();
        }
        if self.machine().is_over() {
            self.give_trace();
        }
        report
    }

    fn give_trace(&mut self) {
        if let Some(Untraced {
            started,
            text_bytes,
        }) = self.untraced.take()
        {
            let trace = self.machine().trace(started, text_bytes);
            for hook in &self.session.hooks.tracers {
                handlers::heedless(|| hook(trace.clone()));
            }
        }
    }

    /// Drives the run until `is_done`. It needs no tokio runtime of the caller's.
    pub fn poll_until(
        &mut self,
        cx: &mut Context<'_>,
        is_done: impl Fn(&Self) -> bool,
    ) -> Poll<()> {
        let background;
        let _tokio = match Handle::try_current() {
            Ok(_) if self.is_in_background => None,
            Ok(executor) => {
                self.callee.tasks.use_executor(executor, true);
                None
            }
            Err(_) => {
                background = self.background();
                self.callee.tasks.use_executor(background.clone(), false);
                Some(background.enter())
            }
        };
        let _span = self.callee.span.clone().entered();
        let began = Instant::now();
        loop {
            // Output comes first, so that it survives whatever ends the run below.
            let mut moved = self.listen();
            while let Some(input) = self.callee.tasks.try_next() {
                self.input(input);
                moved = true;
            }
            let now = Instant::now();
            // While a step waits for the host, the worker's messages wait too, so its clock is stale.
            if !self.has_step() {
                self.keep_time(now);
            }
            let performed = self.perform_batch();
            moved |= performed > 0;
            moved |= self.start_script(cx);
            moved |= self.flush();
            if performed < BATCH && is_done(self) {
                if self.has_step() || self.perform_batch() == 0 {
                    return Poll::Ready(());
                }
                continue;
            }

            if moved && now - began < TIME_SLICE {
                continue;
            }
            let expects_news =
                !self.machine().is_script_idle() || self.callee.tasks.is_on_other_threads();
            let is_busy = moved || (expects_news && self.worker.is_worth_another_look());
            if (self.callee.tasks.take_has_spawned() || is_busy)
                && !self.is_in_background
                && self.callee.tasks.may_block_this_thread()
            {
                // tokio runs a new task on this thread next. Waking at once, unlike `yield_now`, lets
                // another thread take the run over.
                cx.waker().wake_by_ref();
                return Poll::Pending;
            }
            if is_busy {
                // Its first poll has this task polled again after the others have had a turn.
                let _ = pin!(tokio::task::yield_now()).poll(cx);
                return Poll::Pending;
            }
            std::task::ready!(self.poll_news(cx));
        }
    }

    /// Ready when anything may have happened.
    fn poll_news(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if self
            .worker
            .poll_ready(cx, !self.machine().is_yield_due())
            .is_ready()
            || self.hosted.take_wakeup(cx.waker())
        {
            return Poll::Ready(());
        }
        if let Poll::Ready(input) = self.callee.tasks.poll_next(cx) {
            self.input(input);
            return Poll::Ready(());
        }
        let waits = &mut self.sleep.cancellations;
        if waits.is_empty() {
            waits.extend(
                self.cancellations
                    .iter()
                    .map(|token| Box::pin(token.clone().cancelled_owned())),
            );
        }
        if waits.iter_mut().any(|wait| wait.poll_unpin(cx).is_ready()) {
            return Poll::Ready(());
        }
        // The timer is made anew, since the next poll may come from another tokio runtime.
        let deadline = self
            .hosted
            .deadline()
            .into_iter()
            .chain(
                self.spawn_candidate
                    .as_ref()
                    .map(|candidate| candidate.check_at),
            )
            .min();
        self.sleep.alarm =
            deadline.map(|deadline| Box::pin(tokio::time::sleep_until(deadline.into())));
        match &mut self.sleep.alarm {
            Some(alarm) => alarm.poll_unpin(cx),
            None => Poll::Pending,
        }
    }

    fn start_script(&mut self, cx: &mut Context<'_>) -> bool {
        match self.worker.poll_lease(cx) {
            Poll::Pending => return false,
            Poll::Ready(Err(failure)) => self.input(Input::Fail(failure)),
            Poll::Ready(Ok(())) => {
                if let Some(start) = self.hosted.machine.start_message() {
                    self.worker.send(&start);
                }
                self.flush();
                self.input(Input::WorkerStarted);
            }
        }
        true
    }

    /// Handles what the worker has sent. True if there was anything.
    fn listen(&mut self) -> bool {
        for handled in 0..BATCH {
            if self.has_step() || self.machine().is_yield_due() {
                return handled > 0;
            }
            match self.hear_one() {
                Ok(true) => {}
                Ok(false) => return handled > 0,
                Err(error) => return self.lose_worker(&error),
            }
        }
        true
    }

    fn hear_one(&mut self) -> io::Result<bool> {
        let Some(frame) = self.worker.receive()? else {
            return Ok(false);
        };
        let message: FromWorker = protocol::decode(&frame)?;
        if matches!(message, FromWorker::Call { .. }) && !self.machine().accepts_calls() {
            self.worker.hold_back(frame);
            return Ok(false);
        }
        let query_began = matches!(message, FromWorker::Query(_)).then(Instant::now);
        self.note_progress();
        self.hosted
            .step(|machine, cx| machine.handle_message(cx, message));
        if let Some(began) = query_began {
            self.worker.add_cpu_on_host(began.elapsed());
        }
        self.perform_batch();
        Ok(true)
    }

    fn flush(&mut self) -> bool {
        self.worker
            .flush()
            .unwrap_or_else(|error| self.lose_worker(&error))
    }

    fn lose_worker(&mut self, error: &io::Error) -> bool {
        if let Err(failure) = self.worker.recover(error) {
            self.input(Input::Fail(failure));
        }
        true
    }

    fn keep_time(&mut self, now: Instant) {
        if self
            .hosted
            .deadline()
            .is_some_and(|deadline| deadline <= now)
        {
            self.input(Input::Timeout);
        }
        if let Some(spawn_candidate) = self
            .spawn_candidate
            .as_mut()
            .filter(|candidate| candidate.check_at <= now)
        {
            let blocker = self.hosted.step(|machine, cx| machine.blocking_run(cx));
            if let Err(failure) = spawn_candidate.check(&self.session.spawns, blocker.as_deref()) {
                self.input(Input::Fail(failure));
            }
        }
    }

    pub fn has_step(&self) -> bool {
        self.callee.steps.as_ref().is_some_and(Steps::has_next)
    }

    /// Whether the run can do nothing until something happens outside it. That includes a script
    /// that has to wait for its calls to end before it makes another.
    pub fn is_waiting(&self) -> bool {
        let is_held_back = self.worker.is_held_back() && !self.machine().accepts_calls();
        (self.machine().is_waiting() || is_held_back) && self.callee.tasks.is_empty()
    }

    /// For when no host steps the run any more, or it is over.
    pub fn perform_all(&mut self) {
        while self.perform_batch() == BATCH {}
    }

    /// Carries out the machine's actions, and says how many. It stops at one that is for the host.
    fn perform_batch(&mut self) -> usize {
        self.heed_cancellation();
        for performed in 0..BATCH {
            if self.has_step() {
                return performed;
            }
            let Some(action) = self.hosted.step(Machine::poll_action) else {
                if self.machine().is_finished() && self.tracked.take().is_some() {
                    self.callee.finish();
                }
                return performed;
            };
            self.perform(action);
        }
        BATCH
    }

    fn heed_cancellation(&mut self) {
        if self
            .cancellations
            .iter()
            .any(CancellationToken::is_cancelled)
        {
            self.cancellations.clear();
            self.sleep.cancellations.clear();
            self.input(Input::Cancel);
        }
    }

    fn perform(&mut self, action: Action) {
        let (machine, callee) = (&self.hosted.machine, &mut self.callee);
        let entry = |call: usize| machine.calls()[call].entry();
        let mut result = None;
        match action {
            Action::StartWorker => self.worker.request_worker(),
            Action::SendEvent(event) => self.worker.send(&event.message()),
            Action::SendAnswer(answer) => {
                let answer = answer
                    .as_ref()
                    .map(|value| value.as_ref().map(Encoded::payload));
                self.worker
                    .send(&ToWorker::Answer(answer.map_err(String::as_str)));
            }
            Action::MeasureCpu => result = Some(Input::CpuMeasured(self.worker.cpu_time())),
            Action::ReleaseWorker(how) => self.worker.release(how),
            Action::Ask {
                call,
                args,
                host: false,
            } => result = callee.approve(call, entry(call), ApprovalDecision::new(args)),
            Action::Ask {
                call,
                args,
                host: true,
            } => callee.ask_host(call, entry(call), Arc::unwrap_or_clone(args)),
            Action::Dispatch {
                call,
                args,
                audience,
                event,
            } => {
                if let Some(event) = event {
                    callee.origin.publisher.publish(|| *event);
                }
                result = callee.dispatch(call, entry(call), args, machine.view(), audience);
            }
            Action::Review { call, response } => {
                result = callee.review(call, entry(call), response)
            }
            Action::Signal(call) => callee.signal(call),
            Action::Abandon(call) => callee.abandon(call),
            Action::SetTimer { timer, delay } => {
                callee.tell_host(Step::timer(&callee.origin.publisher.id, timer, delay))
            }
            Action::ClearTimer(timer) => {
                callee.tell_host(Step::cancel_timer(&callee.origin.publisher.id, timer))
            }
            Action::Ended { goes_on_elsewhere } => callee.note_ending(goes_on_elsewhere),
            Action::Emit(event) => callee.origin.publisher.publish(|| event),
            Action::Print(text) => {
                if let Some(untraced) = &mut self.untraced {
                    untraced.text_bytes += text.len();
                }
                if let Some(print) = &self.session.hooks.printer {
                    handlers::heedless(|| print(&text));
                }
            }
            Action::Undelivered(call) => handlers::tell_undelivered(&self.session, &call),
        }
        if let Some(input) = result {
            self.input(input);
            // The host's code may just have run, and the next action may start a call.
            self.heed_cancellation();
        }
    }

    /// Lets go of a run. What it still has under way gets its grace in the background.
    pub fn dismiss(mut self: Box<Self>, last_input: Option<Input>) {
        if last_input.is_none() && self.machine().is_finished() {
            return;
        }
        self.move_to_background();
        if let Some(input) = last_input {
            self.input(input);
        }
        self.perform_all();
        if !self.machine().is_finished() {
            let background = self.background();
            background.spawn(std::future::poll_fn(move |cx| {
                self.poll_until(cx, |run| run.machine().is_finished())
            }));
        }
    }
}
