//! A machine in its session: with a clock, and with the state that the session's runs share.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Wake, Waker};
use std::time::{Duration, Instant};

use futures::task::AtomicWaker;

use super::SessionState;
use crate::call::Origin;
use crate::run::{Context, Machine, RunParts, Setup};
use crate::scheduler::Scheduler;

pub(super) struct HostedMachine {
    pub machine: Machine,
    host: Host,
    wakeup: Arc<Wakeup>,
}

/// What a [`Context`] is made from.
struct Host {
    session: Arc<SessionState>,
    origin: Arc<Origin>,
    /// A run inside one of its session's own calls has that call's place, and an order of its own.
    own_order: Option<Scheduler>,
    began: Instant,
    /// The run's time when it was restored.
    time_before: Duration,
}

/// Wakes whichever task drives the run.
#[derive(Default)]
struct Wakeup {
    is_set: AtomicBool,
    task: AtomicWaker,
}

impl Wake for Wakeup {
    fn wake(self: Arc<Self>) {
        self.is_set.store(true, SeqCst);
        self.task.wake();
    }
}

impl Host {
    fn now(&self) -> Duration {
        // Journals and JSON have microseconds.
        self.time_before + Duration::from_micros(self.began.elapsed().as_micros() as u64)
    }

    fn lend<T>(&mut self, step: impl FnOnce(&mut Context) -> T) -> T {
        let now = self.now();
        let shared = &mut *self.session.shared.lock();
        step(&mut Context {
            now,
            scheduler: self.own_order.as_mut().unwrap_or(&mut shared.scheduler),
            store: &mut shared.store,
            archive: &mut shared.archive,
            is_listened: self.origin.publisher.is_listened(),
        })
    }
}

impl HostedMachine {
    pub fn new(
        session: Arc<SessionState>,
        origin: Arc<Origin>,
        setup: Setup,
        parts: RunParts,
    ) -> Self {
        let is_inside = origin
            .outer
            .as_ref()
            .is_some_and(|outer| outer.is_inside(origin.session));
        let mut host = Host {
            session,
            origin,
            own_order: is_inside.then(Scheduler::default),
            began: Instant::now(),
            time_before: parts.now,
        };
        let wakeup = Arc::new(Wakeup::default());
        let machine = host.lend(|cx| Machine::new(cx, setup, parts, wakeup.clone().into()));
        Self {
            machine,
            host,
            wakeup,
        }
    }

    pub fn step<T>(&mut self, step: impl FnOnce(&mut Machine, &mut Context) -> T) -> T {
        self.host.lend(|cx| step(&mut self.machine, cx))
    }

    pub fn began(&self) -> Instant {
        self.host.began
    }

    /// When the machine next needs to be told the time.
    pub fn deadline(&self) -> Option<Instant> {
        let time = self
            .machine
            .poll_timeout()?
            .saturating_sub(self.host.time_before);
        self.host.began.checked_add(time + Duration::from_micros(1))
    }

    pub fn wake(&self) {
        self.wakeup.wake_by_ref();
    }

    /// Whether it has been woken since the last time. If not, `task` will be.
    pub fn take_wakeup(&self, task: &Waker) -> bool {
        self.wakeup.task.register(task);
        self.wakeup.is_set.swap(false, SeqCst)
    }
}

impl Drop for HostedMachine {
    fn drop(&mut self) {
        self.step(Machine::close);
    }
}
