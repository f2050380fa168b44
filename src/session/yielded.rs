//! Who drives a run: its caller, or a task of its own while nobody waits.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use super::run::Run;
use crate::clip;
use crate::ending::{Ending, Failure};
use crate::report::Report;

/// How many yielded runs a session keeps. Past that, a run waits instead of yielding, unless an
/// ended one that nobody collected can make room.
const KEPT: usize = 64;

#[derive(Default)]
pub(super) struct Yielded(Mutex<VecDeque<Parked>>);

struct Parked {
    id: Arc<str>,
    /// Asks for the run back. Dropping it cancels the run.
    recall: oneshot::Sender<()>,
    task: JoinHandle<Owned>,
}

/// A run that is cancelled if it is dropped, and whose calls then still get their grace.
struct Owned(Option<Box<Run>>);

impl Drop for Owned {
    fn drop(&mut self) {
        let Some(mut run) = self.0.take() else { return };
        run.end(Ending::Cancelled);
        run.give_up_context();
        if !run.is_over()
            && let Ok(tokio) = tokio::runtime::Handle::try_current()
        {
            tokio.spawn(async move { run.drive(false).await });
        }
    }
}

/// A run that its caller drives. One that has yielded goes on whether or not anyone waits, so it
/// is parked when the caller goes, even if that is by dropping a `wait`.
struct Attended<'a> {
    owned: Owned,
    outlives_caller: bool,
    home: &'a Yielded,
}

impl Drop for Attended<'_> {
    fn drop(&mut self) {
        if self.outlives_caller
            && tokio::runtime::Handle::try_current().is_ok()
            && let Some(mut run) = self.owned.0.take()
        {
            run.caller = Default::default();
            self.home.park(run.publisher.id.clone(), Owned(Some(run)));
        }
    }
}

impl Yielded {
    /// Drives `run` until it ends or yields.
    pub async fn attend(&self, run: Box<Run>) -> Report {
        let mut attended = Attended {
            owned: Owned(None),
            outlives_caller: run.has_yielded,
            home: self,
        };
        let run = attended.owned.0.insert(run);
        run.drive(true).await;
        if !run.is_over() && !self.make_room() {
            run.drive(false).await;
        }
        attended.outlives_caller = !run.is_over();
        run.has_yielded = true;
        run.report()
    }

    fn make_room(&self) -> bool {
        let mut parked = self.0.lock();
        if parked.len() < KEPT {
            return true;
        }
        let expired = parked
            .iter()
            .position(|run| run.task.is_finished())
            .and_then(|n| parked.remove(n));
        drop(parked);
        expired.is_some()
    }

    fn park(&self, id: Arc<str>, mut owned: Owned) {
        let (recall, recalled) = oneshot::channel();
        let task = tokio::spawn(async move {
            if let Some(run) = &mut owned.0 {
                tokio::select! {
                    () = run.drive(false) => {}
                    _ = recalled => {}
                }
            }
            owned
        });
        self.0.lock().push_back(Parked { id, recall, task });
    }

    pub async fn take(&self, id: &str) -> Result<Box<Run>, Failure> {
        let unknown = || {
            Failure::request(format!(
                "no run {:?} is waiting: it is unknown, or was collected",
                clip::end(id, 100)
            ))
        };
        let parked = {
            let mut parked = self.0.lock();
            parked
                .iter()
                .position(|run| *run.id == *id)
                .and_then(|n| parked.remove(n))
        };
        let Parked { recall, task, .. } = parked.ok_or_else(unknown)?;
        let _ = recall.send(());
        task.await
            .ok()
            .and_then(|mut owned| owned.0.take())
            .ok_or_else(unknown)
    }
}
