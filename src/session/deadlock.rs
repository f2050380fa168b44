//! Notices a run that a handler started on another task without [`Exec::within`].
//!
//! Such a run waits for the handler's call, which waits for the run. tokio does not say who spawned
//! a task, so this goes by the signs: the host gave the run no id, it began after a handler spawned
//! a task, and that handler's run has held it up for seconds.
//!
//! [`Exec::within`]: crate::Exec::within

use std::pin::pin;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::call::Call;
use crate::ending::{Failure, FailureKind};

/// How often a run that may be such a run is looked at.
pub(super) const CHECK_EVERY: Duration = Duration::from_secs(3);

/// A session's running calls whose handlers have spawned a task, and when they first did.
#[derive(Default)]
pub(super) struct Spawners(Mutex<Vec<(Call, Instant)>>);

struct Registration<'a> {
    spawners: &'a Spawners,
    id: String,
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.spawners
            .0
            .lock()
            .retain(|(call, _)| call.id() != self.id);
    }
}

impl Spawners {
    pub async fn watch<T>(&self, call: &Call, handler: impl Future<Output = T>) -> T {
        // An MCP server cannot reach the session.
        if call.tool.has_mcp_result() {
            return handler.await;
        }
        let metrics = Handle::current().metrics();
        let mut handler = pin!(handler);
        let mut registration = None;
        let watched = std::future::poll_fn(|cx| {
            let (tasks, began) = (metrics.num_alive_tasks(), Instant::now());
            let poll = handler.as_mut().poll(cx);
            if poll.is_pending() && registration.is_none() && metrics.num_alive_tasks() > tasks {
                self.0.lock().push((call.clone(), began));
                registration = Some(Registration {
                    spawners: self,
                    id: call.id(),
                });
            }
            poll
        });
        watched.await
    }

    /// For a run that `began` then, and waits for the run `blocker`.
    pub fn check(&self, blocker: &str, began: Instant) -> Result<(), Failure> {
        let spawners = self.0.lock();
        let suspect = spawners
            .iter()
            .find(|(call, since)| call.run_id() == blocker && *since <= began);
        let Some((call, _)) = suspect else {
            return Ok(());
        };
        let message = format!(
            "DeadlockError: this run waits for a call of {}, whose handler seems to have started it. \
            Start such a run with Exec::within. If the model made it, give it its id with Exec::id",
            call.tool.name()
        );
        Err(Failure::new(FailureKind::Deadlock, message))
    }
}
