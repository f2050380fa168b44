//! Decides which of a run's calls may move next: by the session's order, by what the script has
//! seen, and by how far a retry has got.

use super::calls::{CallRow, CallState, EndKind};
use super::common::Common;
use super::conversation::WorkerConversation;
use super::pipeline::Pipeline;
use super::results::Audience;
use super::reuse::{Retry, RetryStep};
use super::script::ScriptEvent;
use crate::catalog::TOOL_SEARCH;
use crate::checkpoint::format2::Change;
use crate::clip;
use crate::ending::{Failure, FailureKind};
use crate::scheduler::{Claim, Order, RunKey, Scheduler};

pub(super) struct Admission {
    pub key: RunKey,
    audience: Audience,
    retry: Option<Retry>,
}

impl Admission {
    /// Gives the calls of a restored run their places.
    pub fn new(
        scheduler: &mut Scheduler,
        key: RunKey,
        audience: Audience,
        retry: Option<Retry>,
        calls: &[CallRow],
    ) -> Self {
        let mut admission = Self {
            key,
            audience,
            retry,
        };
        for (call, row) in calls.iter().enumerate() {
            if !admission
                .retry
                .as_ref()
                .is_some_and(|retry| retry.is_holding(call))
            {
                admission.submit(scheduler, call, row);
            }
        }
        admission
    }

    /// The retry, if it has yet to catch up.
    pub fn retry_behind(&self) -> Option<&Retry> {
        self.retry.as_ref().filter(|retry| !retry.has_caught_up())
    }

    /// A call that can have no effect need not wait for a retry to catch up.
    pub fn submit(&mut self, scheduler: &mut Scheduler, call: usize, row: &CallRow) {
        if let Some(retry) = self.retry.as_mut().filter(|retry| !retry.has_caught_up())
            && matches!(row.state(), CallState::Waiting { .. })
            && row.entry().tool.name() != TOOL_SEARCH
            && let Ok(args) = row.valid_args()
        {
            return retry.hold(call, row.entry(), &args);
        }
        self.claim_place(scheduler, call, row);
    }

    fn claim_place(&self, scheduler: &mut Scheduler, call: usize, row: &CallRow) {
        let entry = row.entry();
        let order = match entry.tool.traits() {
            traits if traits.is_barrier() => Order::Barrier,
            traits if traits.exclusive => Order::Exclusive,
            // The model must be able to search and ask while a run that has yielded holds the order.
            _ if self.audience == Audience::Model => Order::Apart,
            _ => Order::Concurrent,
        };
        let args = row.args().cloned().unwrap_or_default();
        let claim = Claim {
            call,
            group: entry.group,
            order,
            tool: entry.tool.clone(),
            args,
        };
        match row.state() {
            CallState::Waiting { .. } => scheduler.enqueue(self.key, claim),
            CallState::Ended(_) => {}
            _ => scheduler.readmit(self.key, claim),
        }
    }

    /// Whether the script may make more calls, or has to wait while so many arguments are held.
    pub fn accepts_calls(
        &self,
        run: &Common,
        pipeline: &Pipeline,
        script: &WorkerConversation,
    ) -> bool {
        pipeline.table().held_bytes() <= run.limits().backlog_bytes()
            // In these cases no call can end until the script has gone on.
            || self.retry_behind().is_some()
            || script.events.has_unseen_failure()
            || pipeline.table().counts().waits_only_for_decisions()
    }

    /// The next call to move on, or why the run must end instead.
    pub fn next_call(
        &mut self,
        scheduler: &mut Scheduler,
        run: &Common,
        pipeline: &mut Pipeline,
        script: Option<&mut WorkerConversation>,
    ) -> Result<Option<usize>, Failure> {
        if pipeline.table().counts().unfinished() == 0 {
            return Ok(None);
        }
        let Some(script) = script else {
            return Ok(self.poll(scheduler, pipeline, |_| true));
        };
        let (backlog, limits) = (script.events.backlog(), run.limits());
        // Results that the script is slow to take hold back further calls. But if the script is
        // itself held back, waiting would never end.
        if backlog > limits.backlog_bytes() && self.accepts_calls(run, pipeline, script) {
            return Ok(None);
        }
        if backlog > limits.held_bytes() {
            return Err(Failure::limit(
                "memory_mb",
                limits.memory_mb,
                "too many results wait for the script",
            ));
        }
        // No timer ends this hold: the script may be about to end the run over the failure.
        let holds_ordered = script.events.has_unseen_failure();
        let call = self.poll(scheduler, pipeline, |row| {
            !(holds_ordered && row.entry().tool.traits().is_ordered())
        });
        if call.is_some_and(|call| pipeline.row(call).is_write())
            && let Some(mistakes) = script.take_mistakes()
        {
            return Err(mistakes);
        }
        Ok(call)
    }

    fn poll(
        &self,
        scheduler: &mut Scheduler,
        pipeline: &mut Pipeline,
        willing: impl Fn(&CallRow) -> bool,
    ) -> Option<usize> {
        let decided = pipeline.poll_decided(&willing);
        decided.or_else(|| scheduler.poll_admitted(self.key, |call| willing(pipeline.row(call))))
    }

    /// Takes a retry one step further. False if there is none to take.
    pub fn advance_retry(
        &mut self,
        scheduler: &mut Scheduler,
        run: &mut Common,
        pipeline: &mut Pipeline,
        script: &mut WorkerConversation,
    ) -> Result<bool, Failure> {
        let Some(retry) = &mut self.retry else {
            return Ok(false);
        };
        let mut next = retry.poll();
        let holds_all = retry.holds() == pipeline.table().counts().unfinished();
        if next.is_none() && !retry.has_caught_up() && holds_all && script.events.is_idle() {
            next = retry.poll_idle(script.timers.delays_ms());
        }
        match next {
            None => return Ok(false),
            Some(RetryStep::Matched { call, step }) => {
                run.journal.record(|| Change::Matched { call, step })
            }
            Some(RetryStep::Answer { call, outcome }) => {
                pipeline.end(run, call, outcome, EndKind::Reused)
            }
            Some(RetryStep::Run(call)) => self.claim_place(scheduler, call, pipeline.row(call)),
            Some(RetryStep::CaughtUp) => {
                run.journal.record(|| Change::CaughtUp);
                script.events.push(ScriptEvent::CaughtUp);
            }
            Some(RetryStep::Stuck) => {
                let message = "RetryError: the script makes a new call before a write that the earlier run made";
                return Err(Failure::new(FailureKind::Retry, message));
            }
        }
        Ok(true)
    }

    /// At an ending, the calls that the earlier run did must not be reported as not started.
    pub fn answer_matched_calls(&mut self, run: &mut Common, pipeline: &mut Pipeline) {
        while let Some(RetryStep::Answer { call, outcome }) =
            self.retry.as_mut().and_then(Retry::poll_answer)
        {
            pipeline.end(run, call, outcome, EndKind::Reused);
        }
    }

    pub fn note_timer(&mut self, delay_ms: u32) {
        if let Some(retry) = &mut self.retry {
            retry.note_timer(delay_ms);
        }
    }

    /// The call of another run that holds up this one, in words.
    pub fn blocker(&self, scheduler: &Scheduler) -> Option<String> {
        let (run, claim) = scheduler.blocker(self.key)?;
        let tool = clip::line(claim.tool.name(), 80);
        Some(format!(
            "{tool}({}) of the run {run}",
            clip::line(&claim.args, 80)
        ))
    }
}
