//! A top-level call whose tools the runtime runs, from the request to its report.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::attended::DriverGuard;
use super::driver::Driver;
use super::request::{self, Caller, Request};
use super::{Session, SessionState};
use crate::call::{Approval, Call, call_index};
use crate::checkpoint::Checkpoint;
use crate::ending::Failure;
use crate::report::Report;
use crate::run::{ApprovalDecision, Input, RunParts};

/// A top-level call. It starts when it is first polled, and always gives a [`Report`]. Dropping it
/// cancels the run. If it is polled on a tokio runtime, that needs its time and I/O drivers on.
#[must_use = "nothing runs until this is awaited"]
pub struct Exec {
    unstarted: Option<(Session, Request, ExecPurpose)>,
    running: Option<BoxFuture<'static, Report>>,
}

pub(super) enum ExecPurpose {
    /// Whatever the request says.
    Answer,
    Wait(String),
    Resume(Checkpoint, Vec<(String, Approval)>),
}

impl Exec {
    pub(super) fn new(session: &Session, request: Request, purpose: ExecPurpose) -> Self {
        Self {
            unstarted: Some((session.clone(), request, purpose)),
            running: None,
        }
    }

    fn with(mut self, change: impl FnOnce(Request) -> Request) -> Self {
        if let Some((session, request, purpose)) = self.unstarted.take() {
            self.unstarted = Some((session, change(request), purpose));
        }
        self
    }

    /// See [`Request::id`].
    pub fn id(self, id: impl Into<Arc<str>>) -> Self {
        self.with(|request| request.id(id))
    }

    /// See [`Request::cancel_on`].
    pub fn cancel_on(self, token: CancellationToken) -> Self {
        self.with(|request| request.cancel_on(token))
    }

    /// Makes the run yield when `token` is cancelled, even while a call waits for approval.
    #[cfg(feature = "mcp")]
    pub(crate) fn yield_on(self, token: CancellationToken) -> Self {
        self.with(|mut request| {
            request.caller.must_yield = Some(token);
            request
        })
    }

    /// See [`Request::within`].
    pub fn within(self, call: &Call) -> Self {
        self.with(|request| request.within(call))
    }

    /// See [`Request::inputs`].
    pub fn inputs(self, inputs: impl Serialize) -> Self {
        self.with(|request| request.inputs(inputs))
    }

    /// See [`Request::reuse`].
    pub fn reuse(self, run_id: impl Into<String>) -> Self {
        self.with(|request| request.reuse(run_id))
    }
}

impl Future for Exec {
    type Output = Report;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Report> {
        if let Some((session, request, purpose)) = self.unstarted.take() {
            self.running = Some(answer(session, request, purpose).boxed());
        }
        match &mut self.running {
            Some(running) => running.poll_unpin(cx),
            None => Poll::Pending,
        }
    }
}

impl std::fmt::Debug for Exec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Exec").finish_non_exhaustive()
    }
}

async fn answer(session: Session, mut request: Request, purpose: ExecPurpose) -> Report {
    let state = &session.state;
    let awaited = match &purpose {
        ExecPurpose::Answer => request.awaited_run(state.limits()),
        ExecPurpose::Wait(run) => Some((run.clone(), false)),
        ExecPurpose::Resume(..) => None,
    };
    if let Some((run, terminate)) = awaited {
        match session.yielded.wait(&run, terminate, &request.caller).await {
            Some(report) => return report,
            None => request.refuse(request::unknown_run(&run)),
        }
    }
    if let ExecPurpose::Resume(checkpoint, decisions) = purpose {
        match resume(state, checkpoint, decisions, &mut request.caller) {
            Ok(driver) => return attend(&session, driver, request.caller).await,
            Err(why) => request.refuse(Failure::request(format!(
                "the run cannot be resumed: {why}"
            ))),
        }
    }
    let (driver, caller) = Driver::start(state, request, false);
    attend(&session, driver, caller).await
}

/// Drives a run until it ends or yields.
async fn attend(session: &Session, driver: Box<Driver>, caller: Caller) -> Report {
    let mut run = DriverGuard::new(driver);
    run.attend(true);
    tokio::select! {
        biased;
        () = until_report(&mut run) => {}
        () = caller.wants_yield() => {
            run.machine_mut().insist_on_yield();
            until_report(&mut run).await;
        }
    }
    if !run.machine().is_over() && !session.yielded.make_room() {
        run.machine_mut().stop_attending();
        run.attend(false);
        std::future::poll_fn(|cx| run.poll_until(cx, |run| run.machine().is_over())).await;
    }
    let report = run.report(&caller);
    if *report.ending() == crate::Ending::Yielded {
        run.machine_mut().stop_attending();
        session.yielded.park(run.into_driver());
    } else {
        run.on_drop = None;
    }
    report
}

async fn until_report(run: &mut Driver) {
    std::future::poll_fn(|cx| run.poll_until(cx, |run| run.machine().has_report())).await;
}

fn resume(
    session: &Arc<SessionState>,
    checkpoint: Checkpoint,
    decisions: Vec<(String, Approval)>,
    caller: &mut Caller,
) -> Result<Box<Driver>, String> {
    let pending: std::collections::HashSet<String> = checkpoint
        .pending()
        .into_iter()
        .map(|call| call.id)
        .collect();
    let setup = session.setup(false);
    let parts = RunParts::restore(checkpoint.into_entries(), &setup)?;
    caller.name = parts.name();
    caller.id = caller.id.take().or_else(|| parts.start.parent_id.clone());
    if let Some((stray, _)) = decisions.iter().find(|(id, _)| !pending.contains(id)) {
        return Err(format!("no call {stray:?} waits for a decision"));
    }
    let mut driver = Driver::new(session, setup, parts, caller);
    // Of two decisions for one call, the last counts.
    for (id, approval) in std::collections::BTreeMap::from_iter(decisions) {
        if let Some(call) = call_index(driver.id(), &id) {
            let decision = ApprovalDecision::about(&driver.machine().calls()[call], approval);
            driver.input(Input::Decided { call, decision });
        }
    }
    Ok(driver)
}
