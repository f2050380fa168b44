//! Notices a run that a handler started on another task without [`Exec::within`].
//!
//! Such a run waits for the handler's call, which waits for the run. tokio does not say who spawned
//! a task, but it numbers tasks in order. So a run is taken for such a run if its task is among
//! those that a handler's poll added, and that handler's run has held it up for seconds.
//!
//! [`Exec::within`]: crate::Exec::within

use std::ops::Range;
use std::pin::pin;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::Id;

use crate::call::Call;
use crate::ending::{Failure, FailureKind};

const CHECK_EVERY: Duration = Duration::from_secs(2);
/// How many tasks other threads may have spawned or ended during a handler's poll.
const OTHER_TASKS: u64 = 4;

/// What the handlers of a session's running calls have spawned.
#[derive(Default)]
pub(super) struct Spawns(Mutex<Vec<Spawn>>);

struct Spawn {
    call: Call,
    poll_began: Instant,
    tasks: Range<u64>,
}

/// Forgets a call's spawns when its handler is done.
struct Registration<'a> {
    spawns: &'a Spawns,
    id: String,
}

/// A run that could be one that a handler spawned.
pub(super) struct SpawnCandidate {
    task: Id,
    began: Instant,
    pub check_at: Instant,
}

fn number(task: Id) -> Option<u64> {
    task.to_string().parse().ok()
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.spawns
            .0
            .lock()
            .retain(|spawn| spawn.call.id() != self.id);
    }
}

impl Spawns {
    pub async fn watch<T>(&self, call: &Call, handler: impl Future<Output = T>) -> T {
        // An MCP server cannot reach the session.
        if call.tool.has_mcp_result() {
            return handler.await;
        }
        let metrics = Handle::current().metrics();
        let mut handler = pin!(handler);
        let mut registration = None;
        let watched = std::future::poll_fn(|cx| {
            let (tasks_before, poll_began) = (metrics.num_alive_tasks(), Instant::now());
            let poll = handler.as_mut().poll(cx);
            if poll.is_pending()
                && let added @ 1.. = metrics.num_alive_tasks().saturating_sub(tasks_before)
                && let Some(next) = number(tokio::spawn(async {}).id())
            {
                let tasks = next.saturating_sub(added as u64 + OTHER_TASKS)..next;
                self.0.lock().push(Spawn {
                    call: call.clone(),
                    poll_began,
                    tasks,
                });
                registration.get_or_insert_with(|| Registration {
                    spawns: self,
                    id: call.id(),
                });
            }
            poll
        });
        watched.await
    }
}

impl SpawnCandidate {
    /// For a run that begins now, if it is on a task.
    pub fn on_this_task(began: Instant) -> Option<Self> {
        Some(Self {
            task: tokio::task::try_id()?,
            began,
            check_at: began + CHECK_EVERY,
        })
    }

    /// `blocker` is the id of the run that holds this one up, if one does.
    pub fn check(&mut self, spawns: &Spawns, blocker: Option<&str>) -> Result<(), Failure> {
        self.check_at = Instant::now() + CHECK_EVERY;
        let (Some(blocker), Some(task)) = (blocker, number(self.task)) else {
            return Ok(());
        };
        let spawns = spawns.0.lock();
        let is_ours = |spawn: &&Spawn| {
            spawn.call.run_id() == blocker
                && spawn.poll_began <= self.began
                && spawn.tasks.contains(&task)
        };
        let Some(spawn) = spawns.iter().find(is_ours) else {
            return Ok(());
        };
        let message = format!(
            "DeadlockError: this run waits for a call of {}, whose handler started it on another task. \
            Start such a run with Exec::within",
            spawn.call.tool.name()
        );
        Err(Failure::new(FailureKind::Deadlock, message))
    }
}
