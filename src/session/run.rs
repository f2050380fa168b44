//! One run on the host, from its start to its end.
//!
//! `drive` is the whole way of a run. What the worker says is handled in `conversation.rs`, each
//! call goes through `calls.rs` and `pipeline.rs`, and `finish.rs` makes the report.

use std::sync::Arc;
use std::task::Poll;
use std::time::{Duration, Instant};

use futures::future::OptionFuture;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::calls::{Calls, Phase};
use super::conversation::Conversation;
use super::exec::{Caller, Pragma};
use super::meter::WallClock;
use super::replay::Replay;
use super::{SharedScheduler, State, new_scheduler};
use crate::catalog::View;
use crate::ending::{Ending, Failure};
use crate::event::Publisher;
use crate::limits::Limits;
use crate::record::RunRecord;
use crate::scheduler::{RunKey, Scheduler};

/// How long a busy script holds back a barrier or a write after a failure that it has not seen.
pub(super) const REACT_WITHIN: Duration = Duration::from_millis(500);
/// A run that is stuck on approvals lets the timers fire that are due within this time.
const PAUSE_WITHIN: Duration = Duration::from_secs(1);
/// How long a busy run keeps its thread before other tasks get a turn.
const TIME_SLICE: Duration = Duration::from_micros(500);

/// When something is due, if it is, and what to do then.
type Deadline = (Option<Instant>, fn(&mut Run));

pub(super) struct Run {
    pub session: Arc<State>,
    pub view: View,
    scheduler: SharedScheduler,
    key: RunKey,
    pub publisher: Arc<Publisher>,
    pub span: tracing::Span,
    pub caller: Caller,
    pub record: Box<RunRecord>,
    pub pragma: Pragma,
    pub calls: Calls,
    pub script: Conversation,
    /// Present while a resumed script catches up with its record.
    pub replay: Option<Replay>,
    pub wall: WallClock,
    /// The time from which the calls' timings count.
    pub started: Instant,
    /// Tells running calls that the run has ended.
    pub stop: CancellationToken,
    pub ending: Option<Ending>,
    /// The host cancelled it, so no model will read its report.
    pub abandoned: bool,
    /// It keeps a journal, since it may pause.
    pub may_pause: bool,
    /// The session has a record of it, which must be brought up to date when it ends.
    pub is_archived: bool,
    /// Room that it holds in the session's store, for writes that are not yet committed.
    pub store_reserved: usize,
    pub wants_to_yield: bool,
    pub has_yielded: bool,
    pub react_by: Option<Instant>,
    pub pause_by: Option<Instant>,
    grace_ends: Option<Instant>,
    woken: Arc<Notify>,
}

impl Run {
    pub fn new(session: &Arc<State>, mut record: Box<RunRecord>, caller: &Caller) -> Box<Self> {
        let mut random = [0; 42];
        let seeded = getrandom::fill(&mut random);
        if record.id.is_empty() {
            record.journal.seed.copy_from_slice(&random[..32]);
            record.id = format!(
                "{:020x}",
                random[32..]
                    .iter()
                    .fold(0u128, |id, &byte| id << 8 | u128::from(byte))
            );
        }
        let (limits, woken) = (session.limits(), Arc::new(Notify::new()));
        let publisher = Publisher {
            id: record.id.as_str().into(),
            parent_id: caller.id.clone(),
            channel: session.channel.clone(),
        };
        // A run inside one of this session's own calls has that call's place in the order.
        let scheduler = if caller.inside == Some(session.address()) {
            new_scheduler()
        } else {
            session.scheduler.clone()
        };
        let key = scheduler.lock().open(limits.concurrency, woken.clone());
        let wall = Duration::from_micros(record.wall_us);
        let mut run = Box::new(Self {
            session: session.clone(),
            view: session.view(),
            scheduler,
            key,
            publisher: Arc::new(publisher),
            span: tracing::info_span!("run", id = record.id),
            caller: Caller::default(),
            pragma: Pragma::of(record.source.as_deref(), limits),
            calls: Calls::default(),
            script: Conversation::new(
                record
                    .source
                    .is_some()
                    .then_some(&session.setup.runtime.pool),
                caller.inside.is_some(),
            ),
            record,
            replay: None,
            wall: WallClock::new(wall),
            started: Instant::now()
                .checked_sub(wall)
                .unwrap_or_else(Instant::now),
            stop: CancellationToken::new(),
            ending: None,
            abandoned: false,
            may_pause: !session.setup.hooks.approvers.is_empty(),
            is_archived: false,
            store_reserved: 0,
            wants_to_yield: false,
            has_yielded: false,
            react_by: None,
            pause_by: None,
            grace_ends: None,
            woken,
        });
        if let Err(error) = seeded {
            run.fail(Failure::worker(format!(
                "the system gives no random numbers: {error}"
            )));
        }
        run
    }

    /// Returns when the run is over or, if it `may_yield`, when it is time to. It can be dropped
    /// and called again, by any task.
    pub async fn drive(&mut self, may_yield: bool) {
        let yield_at = self
            .pragma
            .yield_after
            .filter(|_| may_yield)
            .map(|after| self.wall.elapsed() + after);
        let mut slice_start = Instant::now();
        loop {
            // Output comes first, so that it survives whatever ends the run below.
            let mut moved = self.listen(yield_at.is_some());
            moved |= self.collect_calls();
            moved |= self.admit_calls();
            let now = Instant::now();
            moved |= self.keep_time(now);
            moved |= self.flush();
            if self.is_over() {
                return;
            }
            let yield_time = yield_at
                .filter(|_| self.ending.is_none())
                .and_then(|at| self.wall.reaches(at));
            if yield_time.is_some_and(|time| self.wants_to_yield || time <= now) {
                // The pragma is for the first report. Applied to each `wait`, it would mean polling.
                self.pragma.yield_after = self.limits().yield_ms.map(Duration::from_millis);
                self.wants_to_yield = false;
                return;
            }

            if moved && now - slice_start < TIME_SLICE {
                continue;
            }
            if moved || self.script.expects_news() {
                tokio::task::yield_now().await;
            } else {
                self.sleep(yield_time).await;
            }
            slice_start = Instant::now();
        }
    }

    pub fn limits(&self) -> &Limits {
        self.session.limits()
    }

    pub fn is_over(&self) -> bool {
        self.ending.is_some() && self.calls.under_way() == 0
    }

    /// Gives the scheduler news, and carries out what follows for this run and the others.
    pub fn schedule<T>(&mut self, act: impl FnOnce(&mut Scheduler<Arc<Notify>>, RunKey) -> T) -> T {
        let mut scheduler = self.scheduler.lock();
        let result = act(&mut scheduler, self.key);
        while let Some(other) = scheduler.poll_woken(self.key) {
            other.notify_one();
        }
        let ending = scheduler
            .ending(self.key)
            .filter(|_| self.ending.is_none())
            .cloned();
        // The run that terminated the turn may have yielded, so whoever waits for this one is told.
        if ending.is_some() && !self.caller.name.is_empty() && scheduler.is_superseded(self.key) {
            self.record.undelivered.terminates_turn = true;
        }
        drop(scheduler);
        if let Some(ending) = ending {
            self.wind_down(ending);
        }
        result
    }

    pub fn end(&mut self, ending: Ending) {
        self.schedule(|scheduler, run| scheduler.handle_end(run, ending));
    }

    pub fn fail(&mut self, failure: Failure) {
        self.end(Ending::Failed(failure));
    }

    /// From here on nothing that the script does has any effect.
    fn wind_down(&mut self, ending: Ending) {
        self.script.dispose();
        self.stop.cancel();
        self.grace_ends = Some(Instant::now() + Duration::from_millis(self.limits().grace_ms));
        if matches!(ending, Ending::Completed | Ending::Terminated) {
            self.commit_store();
        }
        self.session.store.lock().reserved -= std::mem::take(&mut self.store_reserved);
        self.ending = Some(ending);
        self.calls.cut_short = self
            .calls
            .states
            .iter()
            .any(|(_, phase)| *phase != Phase::Ended);
        self.drop_waiting_calls();
    }

    /// Ends the run if the caller has asked for that.
    pub fn heed_cancellation(&mut self) {
        if !self.abandoned
            && self
                .caller
                .cancellation
                .as_ref()
                .is_some_and(CancellationToken::is_cancelled)
        {
            self.abandoned = true;
            self.end(Ending::Cancelled);
        }
    }

    /// The times at which something is due, whatever else happens.
    fn deadlines(&self) -> [Deadline; 5] {
        let (limits, is_live) = (
            self.limits(),
            self.ending.is_none() && self.record.source.is_some(),
        );
        let live = |time: Option<Instant>| time.filter(|_| is_live);
        [
            (
                self.grace_ends.filter(|_| !self.is_over()),
                Self::drop_running_calls,
            ),
            (
                live(
                    self.script
                        .cpu
                        .may_reach(Duration::from_millis(limits.cpu_ms)),
                ),
                Self::check_cpu,
            ),
            (
                live(self.wall.reaches(Duration::from_millis(limits.wall_ms))),
                |run| {
                    run.fail(Failure::limit(
                        "wall_ms",
                        run.limits().wall_ms,
                        "the run took too long",
                    ));
                },
            ),
            (
                live(self.script.timer.map(|(_, due)| due)),
                Self::fire_timer,
            ),
            (live(self.react_by), Self::note_reaction),
        ]
    }

    fn keep_time(&mut self, now: Instant) -> bool {
        let due = self
            .deadlines()
            .into_iter()
            .find(|(time, _)| time.is_some_and(|time| time <= now));
        let Some((_, act)) = due else {
            return self.pause_if_stuck(now);
        };
        act(self);
        true
    }

    pub fn note_reaction(&mut self) {
        self.react_by = None;
        self.schedule(|scheduler, run| scheduler.handle_reaction(run));
    }

    fn pause_if_stuck(&mut self, now: Instant) -> bool {
        if self.ending.is_some() || !self.calls.waits_only_for_approval() || !self.script.is_idle()
        {
            return false;
        }
        let pause_by = *self.pause_by.get_or_insert(now + PAUSE_WITHIN);
        if self.script.timer.is_some_and(|(_, due)| due <= pause_by) {
            return false;
        }
        if !self.ask_ahead() {
            match self.is_recorded() {
                true => self.end(Ending::Paused),
                false => self.fail(Failure::limit(
                    "record_bytes",
                    self.limits().record_bytes,
                    "the run is too large to pause",
                )),
            }
        }
        true
    }

    /// Waits until anything happens.
    async fn sleep(&mut self, yield_time: Option<Instant>) {
        let alarm = self
            .deadlines()
            .into_iter()
            .filter_map(|(time, _)| time)
            .chain(yield_time)
            .min();
        let (woken, cancellation) = (
            self.woken.clone(),
            self.caller.cancellation.clone().filter(|_| !self.abandoned),
        );
        let news = std::future::poll_fn(|cx| {
            match self.poll_worker(cx).is_ready() || self.poll_calls(cx).is_ready() {
                true => Poll::Ready(()),
                false => Poll::Pending,
            }
        });
        tokio::select! {
            biased;
            () = news => {}
            () = woken.notified() => {}
            Some(()) = OptionFuture::from(cancellation.map(CancellationToken::cancelled_owned)) => {}
            Some(()) = OptionFuture::from(alarm.map(|alarm| tokio::time::sleep_until(alarm.into()))) => {}
        }
    }
}

impl Drop for Run {
    fn drop(&mut self) {
        self.end(Ending::Cancelled);
        self.drop_running_calls();
        self.schedule(|scheduler, run| scheduler.close(run));
        self.give_up_context();
    }
}
