//! What goes into the machine, and what comes out.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::approval::ApprovalDecision;
use super::archive::Archive;
use super::results::Audience;
use super::script::ScriptEvent;
use super::store::Store;
use crate::call::CallSummary;
use crate::ending::Failure;
use crate::event::EventKind;
use crate::output::Response;
use crate::record::QueryAnswer;
use crate::scheduler::Scheduler;

/// The time, and what the runs of a session share. The driver lends these for one step.
pub(crate) struct Context<'a> {
    /// From the start of the run.
    pub now: Duration,
    pub scheduler: &'a mut Scheduler,
    pub store: &'a mut Store,
    pub archive: &'a mut Archive,
    /// Whether anyone wants [`Action::Emit`].
    pub is_listened: bool,
}

/// Something that has happened. An input that comes too late, or twice, is ignored.
pub(crate) enum Input {
    /// The worker has been sent [`Machine::start_message`](super::Machine::start_message).
    WorkerStarted,
    /// The script's CPU time, where the operating system gives it.
    CpuMeasured(Option<Duration>),
    Decided {
        call: usize,
        decision: ApprovalDecision,
    },
    /// A call's handler has returned.
    Returned {
        call: usize,
        response: Response,
    },
    Reviewed {
        call: usize,
        response: Response,
    },
    /// A timer that the host keeps is due.
    TimerFired(u64),
    /// The time that [`Machine::poll_timeout`](super::Machine::poll_timeout) gave has come.
    Timeout,
    /// The model stops the run, and reads its report.
    Stop,
    /// The host cancels the run, so no model reads its report.
    Cancel,
    /// The run goes on elsewhere, from its journal.
    PutAway,
    Fail(Failure),
}

/// Something for the driver to do.
pub(crate) enum Action {
    StartWorker,
    SendEvent(ScriptEvent),
    SendAnswer(QueryAnswer),
    /// Answered with [`Input::CpuMeasured`].
    MeasureCpu,
    ReleaseWorker(Release),
    /// Answered with [`Input::Decided`]. If the `host` is asked, the session's hooks come after it.
    Ask {
        call: usize,
        args: Arc<Value>,
        host: bool,
    },
    /// Answered with [`Input::Returned`]. It brings its own event, so that no ending can come
    /// between the two.
    Dispatch {
        call: usize,
        args: Value,
        audience: Audience,
        event: Option<Box<EventKind>>,
    },
    /// Answered with [`Input::Reviewed`].
    Review {
        call: usize,
        response: Response,
    },
    /// Tells a call's handler, or whoever was asked about it, to stop.
    Signal(usize),
    /// Drops whatever is still being done for a call.
    Abandon(usize),
    /// Answered with [`Input::TimerFired`].
    SetTimer {
        timer: u64,
        delay: Duration,
    },
    ClearTimer(u64),
    /// The run has an ending, so nothing that is queued anywhere may start. But if it
    /// `goes_on_elsewhere`, so do the calls that the host has.
    Ended {
        goes_on_elsewhere: bool,
    },
    Emit(EventKind),
    Print(Arc<str>),
    /// This call's retained context will reach no model.
    Undelivered(CallSummary),
}

/// What becomes of a worker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Release {
    /// It is out of the script. A `heavy` one holds much memory.
    Done { heavy: bool },
    /// It has yet to get out of the script.
    Stop,
    /// It is not trusted with another run.
    Kill,
}
