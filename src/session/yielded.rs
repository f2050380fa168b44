//! The runs that have yielded. They go on in the background, and a `wait` only takes their reports.

use std::collections::VecDeque;
use std::sync::Arc;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::driver::Driver;
use super::request::Caller;
use crate::ending::Ending;
use crate::report::Report;
use crate::run::Input;

/// How many yielded runs a session keeps. Past that, a run waits instead of yielding, unless an
/// ended one that nobody collected can make room.
const KEPT: usize = 64;

/// Dropping it cancels the runs.
#[derive(Default)]
pub(super) struct Yielded(Mutex<VecDeque<Arc<YieldedRun>>>);

struct YieldedRun {
    id: Arc<str>,
    driver: Mutex<Box<Driver>>,
    has_report: Notify,
}

/// A `wait` that is open.
struct OpenWait<'a>(&'a YieldedRun);

impl YieldedRun {
    /// Changes the run from outside the task that drives it.
    fn change<T>(&self, change: impl FnOnce(&mut Driver) -> T) -> T {
        let mut driver = self.driver.lock();
        let result = change(&mut driver);
        driver.wake();
        result
    }

    fn cancel(&self, input: Input) {
        self.change(|driver| {
            driver.input(input);
            driver.perform_all();
        });
    }
}

impl Drop for OpenWait<'_> {
    fn drop(&mut self) {
        self.0
            .change(|driver| driver.machine_mut().stop_attending());
    }
}

impl Yielded {
    pub fn make_room(&self) -> bool {
        let runs = self.0.lock().clone();
        if runs.len() < KEPT {
            return true;
        }
        let Some(expired) = runs
            .iter()
            .find(|run| run.driver.lock().machine().is_over())
        else {
            return false;
        };
        self.forget(expired);
        expired.cancel(Input::Cancel);
        true
    }

    fn forget(&self, yielded: &Arc<YieldedRun>) {
        self.0.lock().retain(|run| !Arc::ptr_eq(run, yielded));
    }

    pub fn park(&self, mut driver: Box<Driver>) {
        driver.move_to_background();
        let background = driver.background();
        let yielded = Arc::new(YieldedRun {
            id: driver.id().clone(),
            driver: Mutex::new(driver),
            has_report: Notify::new(),
        });
        self.0.lock().push_back(yielded.clone());
        background.spawn(std::future::poll_fn(move |cx| {
            let mut driver = yielded.driver.lock();
            let poll = driver.poll_until(cx, |run| run.machine().is_finished());
            if driver.machine().has_report() {
                yielded.has_report.notify_waiters();
            }
            poll
        }));
    }

    /// The run's next report, unless there is no such run. The report is taken in the same poll
    /// that returns it, so dropping this future loses nothing.
    pub async fn wait(&self, id: &str, terminate: bool, caller: &Caller) -> Option<Report> {
        let yielded = self.0.lock().iter().rfind(|run| *run.id == *id)?.clone();
        yielded.change(|driver| driver.attend(true));
        let _open_wait = OpenWait(&yielded);
        if terminate {
            yielded.cancel(Input::Stop);
        }
        let mut cancellations: FuturesUnordered<_> = caller
            .cancellations
            .iter()
            .map(|token| token.cancelled())
            .collect();
        let mut wants_yield = std::pin::pin!(caller.wants_yield().fuse());
        loop {
            let has_report = yielded.has_report.notified();
            let report = yielded.change(|driver| {
                driver.perform_all();
                driver.machine().has_report().then(|| driver.report(caller))
            });
            if let Some(report) = report {
                if *report.ending() != Ending::Yielded {
                    self.forget(&yielded);
                }
                return Some(report);
            }
            tokio::select! {
                () = has_report => {}
                () = &mut wants_yield => yielded.change(|driver| driver.machine_mut().insist_on_yield()),
                Some(()) = cancellations.next() => yielded.cancel(Input::Cancel),
            }
        }
    }
}

impl Drop for Yielded {
    fn drop(&mut self) {
        for run in self.0.get_mut() {
            run.cancel(Input::Cancel);
        }
    }
}
