//! The host's side of the conversation with a run's worker, which it does not trust.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;

use super::meter::CpuMeter;
use super::run::Run;
use crate::ending::{Ending, Failure, FailureKind};
use crate::event::{EventKind, excerpt};
use crate::output::ToolError;
use crate::protocol::{self, FromWorker, Idle, Outcome, Rejection, Start, ToWorker, Usage};
use crate::record::{Happening, OVERHEAD_BYTES, Success};
use crate::report::failure;
use crate::worker::{Lease, Need, Pool};

/// How many messages are handled before the run's other affairs get a turn.
const BATCH: usize = 256;
/// The longest that a timer can be, as on the web.
const LONGEST_TIMER: Duration = Duration::from_millis(u32::MAX as u64);

#[derive(Default)]
pub(super) struct Conversation {
    leasing: Option<BoxFuture<'static, Result<Lease, Failure>>>,
    lease: Option<Lease>,
    /// The worker may have died while it was idle, and can then be replaced unnoticed.
    replaceable: Option<Need>,
    /// A call that there is no room for yet. Nothing after it is read, which holds the script back.
    pub held_back: Option<bytes::BytesMut>,
    /// How many events the script has been sent, and has reacted to.
    sent: usize,
    seen: Option<usize>,
    /// How many it must have reacted to, to have seen the last failure.
    last_failure: usize,
    pub timer: Option<(u64, Instant)>,
    fired: Option<u64>,
    pub usage: Usage,
    pub cpu: CpuMeter,
    final_cpu: Duration,
    is_done: bool,
}

impl Conversation {
    /// Without a pool there is no script: a tool was called at top level.
    pub fn new(pool: Option<&Arc<Pool>>, nested: bool) -> Self {
        let Some(pool) = pool else {
            return Self {
                seen: Some(0),
                ..Self::default()
            };
        };
        let need = Need {
            nested,
            fresh: false,
        };
        Self {
            leasing: Some(pool.clone().lease(need).boxed()),
            replaceable: Some(need),
            ..Self::default()
        }
    }

    pub fn is_idle(&self) -> bool {
        self.seen == Some(self.sent)
    }

    pub fn has_unhandled_failure(&self) -> bool {
        self.usage.unhandled_rejection || self.seen.unwrap_or(0) < self.last_failure
    }

    /// Whether the worker is busy, and may reply sooner than a sleep would take.
    pub fn expects_news(&mut self) -> bool {
        !self.is_idle()
            && self
                .lease
                .as_mut()
                .is_some_and(|lease| lease.worker.link.is_worth_another_look())
    }

    /// Bytes that the worker has yet to take.
    pub fn backlog(&self) -> usize {
        self.lease
            .as_ref()
            .map_or(0, |lease| lease.worker.link.backlog())
    }

    pub fn send(&mut self, message: &ToWorker) {
        if let Some(lease) = &mut self.lease {
            lease.worker.link.send(message);
        }
    }

    pub fn send_result(&mut self, call: usize, tool: &str, result: &Result<Success, ToolError>) {
        let result = match result {
            Ok(success) => Ok(success.value.payload()),
            Err(error) => {
                self.last_failure = self.sent + 1;
                Err(Rejection {
                    tool,
                    kind: error.kind,
                    message: &error.message,
                })
            }
        };
        self.send_event(&ToWorker::Settle { call, result });
    }

    pub fn send_event(&mut self, event: &ToWorker) {
        self.send(event);
        self.sent += 1;
        self.cpu.wake();
    }

    pub fn cpu_time(&self) -> Duration {
        self.lease.as_ref().map_or(self.final_cpu, |lease| {
            self.cpu.used(|| lease.worker.cpu_time())
        })
    }

    /// Gives the worker back. Promises that are pending are never settled.
    pub fn dispose(&mut self) {
        self.final_cpu = self.cpu_time();
        self.leasing = None;
        match self.lease.take() {
            Some(lease) if self.is_done => lease.release(self.usage.heavy),
            Some(lease) => lease.stop(),
            None => {}
        }
    }
}

impl Run {
    /// Ready once a worker has been found, or has something to say.
    pub fn poll_worker(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(leasing) = &mut self.script.leasing {
            let leased = ready!(leasing.poll_unpin(cx));
            self.script.leasing = None;
            match leased {
                Ok(lease) => self.start_script(lease),
                Err(failure) => self.fail(failure),
            }
            return Poll::Ready(());
        }
        let reading = self.script.held_back.is_none();
        self.script.lease.as_mut().map_or(Poll::Pending, |lease| {
            lease.worker.link.poll_ready(cx, reading)
        })
    }

    fn start_script(&mut self, mut lease: Lease) {
        let (limits, record) = (self.limits(), &self.record);
        lease.worker.link.send(&ToWorker::Start(Start {
            source: record.source.as_deref().unwrap_or_default(),
            inputs: &record.inputs,
            view: self.view.id(),
            memory_bytes: limits.memory_bytes(),
            value_bytes: limits.value_bytes,
            seed: record.journal.seed,
            clock: record.journal.clock.clone(),
        }));
        self.script.cpu = CpuMeter::start(lease.worker.cpu_time());
        self.script.lease = Some(lease);
        self.flush();
    }

    pub fn flush(&mut self) -> bool {
        if self.script.backlog() > self.limits().held_bytes() {
            self.fail(Failure::limit(
                "memory_mb",
                self.limits().memory_mb,
                "too many results wait for the script",
            ));
        }
        let flushed = self
            .script
            .lease
            .as_mut()
            .map_or(Ok(false), |lease| lease.worker.link.flush());
        flushed.unwrap_or_else(|error| self.lose_worker(&error))
    }

    /// Handles what the worker has sent. True if there was anything.
    pub fn listen(&mut self, may_yield: bool) -> bool {
        for handled in 0..BATCH {
            let yields = may_yield && self.wants_to_yield && self.calls.approving == 0;
            let Some(lease) = self.script.lease.as_mut().filter(|_| !yields) else {
                return handled > 0;
            };
            let outcome = match self
                .script
                .held_back
                .take()
                .map_or_else(|| lease.worker.link.receive(), |frame| Ok(Some(frame)))
            {
                Ok(Some(frame)) => match protocol::decode(&frame) {
                    Ok(FromWorker::Call { .. }) if self.is_backed_up() => {
                        self.script.held_back = Some(frame);
                        return handled > 0;
                    }
                    decoded => decoded.and_then(|message| self.handle(message)),
                },
                Ok(None) => return handled > 0,
                Err(error) => Err(error),
            };
            if let Err(error) = outcome {
                return self.lose_worker(&error);
            }
        }
        true
    }

    fn lose_worker(&mut self, error: &io::Error) -> bool {
        self.script.final_cpu = self.script.cpu_time();
        let Some(mut lease) = self.script.lease.take() else {
            return true;
        };
        match self
            .script
            .replaceable
            .take()
            .filter(|_| error.kind() == io::ErrorKind::UnexpectedEof)
        {
            Some(need) => {
                let lease = self.session.setup.runtime.pool.clone().lease(Need {
                    fresh: true,
                    ..need
                });
                self.script = Conversation {
                    leasing: Some(lease.boxed()),
                    ..Conversation::default()
                };
            }
            None => self.fail(Failure::worker(lease.worker.explain(error))),
        }
        true
    }

    fn handle(&mut self, message: FromWorker) -> io::Result<()> {
        self.script.replaceable = None;
        if self.replay.is_some() && self.replay_message(&message) {
            return Ok(());
        }
        match message {
            FromWorker::Call { tool, args } => {
                let entry = self
                    .view
                    .resolve(tool)
                    .map_err(|_| io::Error::other("it called a tool out of scope"))?;
                self.queue_call(entry.clone(), args);
                self.admit_calls();
            }
            FromWorker::Text(text) => {
                self.record.undelivered.transcript.push(text);
                self.publisher.publish(|| EventKind::Output(excerpt(text)));
            }
            FromWorker::Notify(text) => self.publisher.publish(|| EventKind::Notify(excerpt(text))),
            FromWorker::Yield => self.wants_to_yield = true,
            FromWorker::Query(query) => self.answer(query),
            FromWorker::Clock { reading, ms } => {
                if self.journals(OVERHEAD_BYTES) {
                    self.record.journal.clock.changes.push((reading, ms));
                }
            }
            FromWorker::Idle(idle) => self.note_idle(idle),
            FromWorker::Halt(outcome, usage) => self.conclude(outcome, usage),
            FromWorker::Done(outcome, usage) => {
                self.script.is_done = true;
                self.conclude(outcome, usage);
            }
        }
        Ok(())
    }

    pub fn note_idle(&mut self, idle: Idle) {
        let script = &mut self.script;
        (script.seen, script.usage) = (Some(idle.events), idle.usage);
        script
            .cpu
            .report(idle.usage.busy, idle.events != script.sent);
        let timer = idle
            .timer
            .filter(|(ticket, _)| script.fired != Some(*ticket) && self.replay.is_none());
        script.timer =
            timer.map(|(ticket, wait)| (ticket, Instant::now() + wait.min(LONGEST_TIMER)));
        if self.replay.is_some() {
            return self.replay_idle(idle);
        }
        self.record.journal.clock.readings = idle.clock_readings;
        if self.react_by.is_some() && idle.events >= self.script.last_failure {
            self.note_reaction();
        }
    }

    fn conclude(&mut self, outcome: Outcome, usage: Usage) {
        (self.script.seen, self.script.usage) = (Some(self.script.sent), usage);
        self.script.cpu.report(usage.busy, false);
        let source = self.record.source.as_deref().unwrap_or_default();
        let of_script = |kind, thrown| {
            failure::of_script(kind, thrown, source, |name| self.view.resolve(name).is_ok())
        };
        let failure = match &outcome {
            Outcome::Completed => return self.end(Ending::Completed),
            Outcome::Unparsed(thrown) => of_script(FailureKind::Syntax, thrown),
            Outcome::Threw(thrown) => of_script(FailureKind::Uncaught, thrown),
            Outcome::Stalled => Failure::new(
                FailureKind::Stalled,
                "StalledError: the script waits for a promise that nothing can settle",
            ),
            Outcome::OutOfMemory => Failure::limit(
                "memory_mb",
                self.limits().memory_mb,
                "the script ran out of memory",
            ),
            Outcome::Stopped => Failure::worker("the worker stopped unasked"),
            Outcome::Broken(reason) => Failure::worker(format!(
                "the worker failed: {}",
                crate::clip::line(reason, 500)
            )),
        };
        if matches!(outcome, Outcome::OutOfMemory | Outcome::Broken(_)) {
            // Such a worker is not trusted with another run.
            self.script.final_cpu = self.script.cpu_time();
            self.script.lease = None;
        }
        self.fail(failure);
    }

    pub fn fire_timer(&mut self) {
        let Some((ticket, _)) = self.script.timer.take() else {
            return;
        };
        self.script.fired = Some(ticket);
        self.script.send_event(&ToWorker::Fire { ticket });
        if self.journals(OVERHEAD_BYTES) {
            self.record
                .journal
                .happenings
                .push(Happening::Fired(ticket));
        }
    }

    pub fn check_cpu(&mut self) {
        let (ms, system) = (
            self.limits().cpu_ms,
            self.script
                .lease
                .as_ref()
                .and_then(|lease| lease.worker.cpu_time()),
        );
        if self
            .script
            .cpu
            .has_reached(Duration::from_millis(ms), system)
        {
            self.fail(Failure::limit("cpu_ms", ms, "the script ran for too long"));
        }
    }
}
