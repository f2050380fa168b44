//! The tasks on which a run's handlers and hooks run.

use std::collections::BTreeMap;
use std::task::{Context, Poll, ready};

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::{AbortHandle, JoinError, JoinSet};

use crate::output::ToolError;
use crate::run::{ApprovalDecision, Input};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum CallJob {
    Approve,
    Dispatch,
    Review,
}

/// A call's index, and what is being done for it.
type TaskKey = (usize, CallJob);

/// Where the run is driven, in relation to the executor of its tasks.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Placement {
    #[default]
    Elsewhere,
    OneOfItsThreads,
    /// A task could block the run all the same, so work is first polled in place, which costs less.
    OnlyThread,
}

#[derive(Default)]
pub(super) struct Tasks {
    set: JoinSet<(TaskKey, Input)>,
    running: BTreeMap<TaskKey, AbortHandle>,
    executor: Option<Handle>,
    placement: Placement,
    /// A task has been spawned since this was last taken.
    has_spawned: bool,
}

impl Tasks {
    /// Later tasks go to `executor`.
    pub fn use_executor(&mut self, executor: Handle, drives_the_run: bool) {
        self.placement = match executor.runtime_flavor() {
            _ if !drives_the_run => Placement::Elsewhere,
            RuntimeFlavor::CurrentThread => Placement::OnlyThread,
            _ => Placement::OneOfItsThreads,
        };
        self.executor = Some(executor);
    }

    pub fn leave_executor(&mut self) {
        self.placement = Placement::Elsewhere;
    }

    pub fn has_executor(&self) -> bool {
        self.executor.is_some()
    }

    /// Whether tasks are running that may end at once, and none of them on this thread.
    pub fn is_on_other_threads(&self) -> bool {
        self.has_unpolled() && tokio::task::try_id().is_none()
    }

    /// Whether a task could block the thread that drives the run while another thread is free.
    pub fn may_block_this_thread(&self) -> bool {
        self.has_unpolled() && tokio::task::try_id().is_some()
    }

    fn has_unpolled(&self) -> bool {
        self.placement != Placement::OnlyThread && !self.is_empty()
    }

    pub fn take_has_spawned(&mut self) -> bool {
        std::mem::take(&mut self.has_spawned)
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// Gives the result if it is there at once. It needs an executor.
    pub fn start(
        &mut self,
        call: usize,
        job: CallJob,
        never_blocks: bool,
        mut work: BoxFuture<'static, Input>,
    ) -> Option<Input> {
        let polls_in_place = match self.placement {
            Placement::Elsewhere => false,
            Placement::OneOfItsThreads => never_blocks,
            Placement::OnlyThread => true,
        };
        if polls_in_place && let Some(input) = (&mut work).now_or_never() {
            return Some(input);
        }
        let key = (call, job);
        let task = self
            .set
            .spawn_on(work.map(move |input| (key, input)), self.executor.as_ref()?);
        self.running.insert(key, task);
        self.has_spawned = true;
        None
    }

    pub fn abort(&mut self, call: usize) {
        let of_call = (call, CallJob::Approve)..=(call, CallJob::Review);
        for (_, task) in self.running.extract_if(of_call, |_, _| true) {
            task.abort();
        }
    }

    pub fn try_next(&mut self) -> Option<Input> {
        while !self.set.is_empty() {
            let joined = self.set.try_join_next()?;
            if let Some(input) = self.take_in(joined) {
                return Some(input);
            }
        }
        None
    }

    pub fn poll_next(&mut self, cx: &mut Context<'_>) -> Poll<Input> {
        while let Some(joined) = ready!(self.set.poll_join_next(cx)) {
            if let Some(input) = self.take_in(joined) {
                return Poll::Ready(input);
            }
        }
        Poll::Pending
    }

    /// `None` for a task that was aborted here.
    fn take_in(&mut self, joined: Result<(TaskKey, Input), JoinError>) -> Option<Input> {
        let error = match joined {
            Ok((key, input)) => return self.running.remove(&key).map(|_| input),
            Err(error) => error,
        };
        let (&(call, job), _) = self
            .running
            .iter()
            .find(|(_, task)| task.id() == error.id())?;
        self.running.remove(&(call, job));
        let error =
            ToolError::from("its task was dropped, since the host's tokio runtime has shut down");
        Some(match job {
            CallJob::Approve => Input::Decided {
                call,
                decision: ApprovalDecision::refused(error),
            },
            CallJob::Dispatch => Input::Returned {
                call,
                response: Err(error.with_unknown_outcome()),
            },
            CallJob::Review => Input::Reviewed {
                call,
                response: Err(error.with_unknown_outcome()),
            },
        })
    }
}
