//! A run that its host steps.

use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::SessionState;
use super::attended::DriverGuard;
use super::driver::Driver;
use super::request::{Caller, Request};
use super::steps::{Step, Steps, timer_number};
use crate::call::{Approval, Call, call_index};
use crate::checkpoint::JournalEntry;
use crate::error::Error;
use crate::output::{Output, ToolError};
use crate::report::Report;
use crate::run::{ApprovalDecision, AwaitedInput, Input, RunParts};

/// A run whose host takes its calls and gives their results. It works on any executor.
///
/// The run keeps every rule itself, and also runs the session's hooks and the tools that have
/// handlers. Only the calls of [stepped tools](crate::Tool::stepped) come out.
///
/// Time limits are kept only while the run is stepped. Dropping a run cancels it. But once it has
/// given out or been restored from a journal, dropping it only puts it away.
///
/// ```
/// use serde_json::json;
/// use toolscript::{Output, Request, Runtime, Step, Tool};
///
/// # fn main() -> Result<(), toolscript::Error> { futures::executor::block_on(async {
/// let double = Tool::stepped("double", "Double a number", json!({ "type": "object" }));
/// let session = Runtime::builder().tool(double).build()?.session();
/// let mut run = session.start(Request::script("await tools.double({ n: 21 })"));
/// let report = loop {
///     match run.next().await {
///         Step::Call { call, args } => {
///             let result = Output::new(2 * args["n"].as_i64().unwrap_or(0));
///             run.answer(&call.id(), Ok(result))?;
///         }
///         Step::Done(report) => break report,
///         _ => {}
///     }
/// };
/// assert_eq!(report.text(), "42");
/// # Ok(()) }) }
/// ```
#[must_use = "nothing runs until this is stepped"]
pub struct Run {
    driver: DriverGuard,
    caller: Caller,
    report: Option<Box<Report>>,
}

impl Run {
    pub(super) fn start(session: &Arc<SessionState>, request: Request) -> Self {
        let (driver, caller) = Driver::start(session, request, true);
        Self::new(driver, caller)
    }

    pub(super) fn restore(
        session: &Arc<SessionState>,
        entries: Vec<JournalEntry>,
        within: Option<&Call>,
    ) -> Result<Self, Error> {
        let setup = session.setup(true);
        let parts = RunParts::restore(entries, &setup).map_err(Error::Journal)?;
        let mut caller = Caller {
            name: parts.name(),
            id: parts.start.parent_id.clone(),
            outer: within
                .map(|call| call.run.clone())
                .or_else(super::handlers::outer_run),
            cancellations: within
                .iter()
                .map(|call| call.cancellation().clone())
                .collect(),
            ..Caller::default()
        };
        let driver = Driver::new(session, setup, parts, &mut caller);
        let mut run = Self::new(driver, caller);
        run.driver.on_drop = Some(Input::PutAway);
        Ok(run)
    }

    fn new(mut driver: Box<Driver>, caller: Caller) -> Self {
        driver.attend(false);
        Self {
            driver: DriverGuard::new(driver),
            caller,
            report: None,
        }
    }

    /// The run's id.
    pub fn id(&self) -> &str {
        self.driver.id()
    }

    /// Runs on to the next step. After [`Step::Idle`], it waits until something else has happened.
    /// Dropping the future loses nothing, so it can be raced against the host's own work.
    pub async fn next(&mut self) -> Step {
        std::future::poll_fn(|cx| self.poll_next(cx)).await
    }

    /// [`next`](Self::next), for a host with an event loop of its own.
    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Step> {
        if let Some(report) = &self.report {
            return Poll::Ready(Step::Done(report.clone()));
        }
        ready!(self.driver.poll_until(cx, |driver| {
            let is_known_idle = driver
                .callee
                .steps
                .as_ref()
                .is_some_and(Steps::is_known_idle);
            let is_newly_idle = driver.is_waiting() && !is_known_idle;
            driver.has_step() || driver.machine().is_finished() || is_newly_idle
        }));
        if let Some(step) = self.driver.callee.steps.as_mut().and_then(Steps::pop) {
            return Poll::Ready(step);
        }
        if self.driver.machine().is_finished() {
            let report = Box::new(self.driver.report(&self.caller));
            self.driver.on_drop = None;
            return Poll::Ready(Step::Done(self.report.insert(report).clone()));
        }
        self.driver.machine_mut().note_idle();
        if let Some(steps) = &mut self.driver.callee.steps {
            steps.note_idle();
        }
        Poll::Ready(Step::Idle)
    }

    /// Gives the result of a [`Step::Call`]. A second answer, or one that comes too late, is ignored.
    pub fn answer(&mut self, id: &str, response: Result<Output, ToolError>) -> Result<(), Error> {
        let calls = self.driver.machine().calls();
        let is_the_host_s = |&call: &usize| {
            calls[call].entry().tool.is_stepped() && calls[call].started().is_some()
        };
        let call = self
            .call_index(id)
            .filter(is_the_host_s)
            .ok_or_else(|| unknown("started call", id))?;
        if let Some(steps) = &mut self.driver.callee.steps {
            steps.note_result(call);
        }
        self.give(Input::Returned { call, response });
        Ok(())
    }

    /// Gives the decision for a [`Step::Approve`], or for a call whose approval was put off. One
    /// for a call that needs none any more is ignored.
    pub fn decide(&mut self, id: &str, approval: Approval) -> Result<(), Error> {
        let call = self.call_index(id).ok_or_else(|| unknown("call", id))?;
        let was_asked = self
            .driver
            .callee
            .steps
            .as_mut()
            .is_some_and(|steps| steps.note_decision(call));
        let row = &self.driver.machine().calls()[call];
        let decision = ApprovalDecision::about(row, approval);
        let (entry, awaited) = (row.entry().clone(), row.awaited());
        let decided = if was_asked {
            // This is no poll, so a hook has no executor here.
            self.driver.callee.tasks.leave_executor();
            self.driver.callee.approve(call, &entry, decision)
        } else {
            (awaited == Some(AwaitedInput::LaterApproval))
                .then_some(Input::Decided { call, decision })
        };
        if let Some(input) = decided {
            self.driver.input(input);
        }
        self.driver.wake();
        Ok(())
    }

    /// Says that a [`Step::Timer`] is due. One that has been cleared is ignored.
    pub fn fire(&mut self, id: &str) -> Result<(), Error> {
        let timer = timer_number(self.id(), id).ok_or_else(|| unknown("timer", id))?;
        self.give(Input::TimerFired(timer));
        Ok(())
    }

    /// Cancels the run. Go on stepping it, to stop its calls and get its report.
    pub fn cancel(&mut self) {
        self.give(Input::Cancel);
    }

    #[cfg(feature = "binding")]
    pub(crate) fn fail(&mut self, failure: crate::Failure) {
        self.give(Input::Fail(failure));
    }

    /// The journal's entries since the last time. Store them after those.
    ///
    /// It fails once the journal has outgrown `record_bytes`. The run goes on, but can no longer be
    /// put away. It also fails for a restored run that has been answered and not stepped since.
    pub fn take_entries(&mut self) -> Result<Vec<JournalEntry>, Error> {
        if self.driver.machine().has_deferred_input() {
            return Err(Error::Journal(
                "the restored run must be stepped before it has taken its answers in".into(),
            ));
        }
        let entries = self.driver.machine_mut().take_entries();
        if self.report.is_none() {
            self.driver.on_drop = Some(if entries.is_some() {
                Input::PutAway
            } else {
                Input::Cancel
            });
        }
        entries.ok_or_else(|| Error::Journal("it has outgrown record_bytes".into()))
    }

    /// The calls, questions and timers that the run waits for, as steps. A restored run does not
    /// give these again, since the host may have started them.
    pub fn outstanding(&mut self) -> Vec<Step> {
        let mut steps = Vec::new();
        for index in 0..self.driver.machine().calls().len() {
            let row = &self.driver.machine().calls()[index];
            if let Some(awaited) = row.awaited()
                && let Ok(args) = row.valid_args()
            {
                let entry = row.entry().clone();
                let call = self.driver.callee.call(index, &entry);
                steps.push(match awaited {
                    AwaitedInput::Result => Step::Call { call, args },
                    AwaitedInput::Approval | AwaitedInput::LaterApproval => {
                        Step::Approve { call, args }
                    }
                });
            }
        }
        let timers = self.driver.machine().host_timers();
        steps.extend(timers.map(|(timer, delay)| Step::timer(self.id(), timer, delay)));
        steps
    }

    fn give(&mut self, input: Input) {
        self.driver.input(input);
        self.driver.wake();
    }

    fn call_index(&self, id: &str) -> Option<usize> {
        call_index(self.id(), id).filter(|&call| call < self.driver.machine().calls().len())
    }
}

fn unknown(what: &'static str, id: &str) -> Error {
    Error::UnknownId {
        what,
        id: id.to_owned(),
    }
}

impl std::fmt::Debug for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Run")
            .field("id", &self.id())
            .finish_non_exhaustive()
    }
}
