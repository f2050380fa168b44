//! The thread that starts, retires and reaps a pool's workers. It must outlive them, since on
//! Linux a worker is killed when the thread that started it ends.

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::pool::{KEEP_HEAVY, Pool};
use super::{Worker, WorkerHandle, process, thread};
use crate::limits::Limits;

/// How often workers are looked at while they get out of their scripts.
const WATCH_EVERY: Duration = Duration::from_millis(4);

pub(super) enum KeeperJob {
    Start {
        reply: oneshot::Sender<Result<Worker, StartError>>,
        is_nested: bool,
    },
    Reap(Arc<Mutex<WorkerHandle>>),
    /// A worker has been told to stop.
    Stopping,
    Sweep,
    Close(oneshot::Sender<()>),
}

pub(super) enum StartError {
    /// Descriptors or processes are short, and other workers hold some.
    NoRoom(io::Error),
    Failed(io::Error),
}

pub(super) struct Keeper {
    pool: Weak<Pool>,
    /// `None` for threads.
    starter: Option<process::Starter>,
    limits: Limits,
    alive: Vec<Arc<Mutex<WorkerHandle>>>,
    /// When to look at the workers that are stopping.
    watch_at: Option<Instant>,
}

impl Keeper {
    pub fn new(pool: Weak<Pool>, starter: Option<process::Starter>, limits: Limits) -> Self {
        Self {
            pool,
            starter,
            limits,
            alive: Vec::new(),
            watch_at: None,
        }
    }

    pub fn run(mut self, jobs: &Receiver<KeeperJob>) {
        self.start_ahead();
        let mut next_sweep = None;
        loop {
            let job = match next_sweep {
                Some(after) => jobs.recv_timeout(after),
                None => jobs.recv().map_err(RecvTimeoutError::from),
            };
            match job {
                Ok(KeeperJob::Start { reply, is_nested }) => {
                    drop(reply.send(self.start_for_run(is_nested)))
                }
                Ok(KeeperJob::Reap(handle)) => self.reap(&handle),
                Ok(KeeperJob::Stopping) => self.watch_at = Some(Instant::now() + WATCH_EVERY),
                Ok(KeeperJob::Sweep) | Err(RecvTimeoutError::Timeout) => {}
                Ok(KeeperJob::Close(reply)) => {
                    self.close();
                    let _ = reply.send(());
                    return;
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
            next_sweep = self.sweep();
        }
    }

    fn start_for_run(&mut self, is_nested: bool) -> Result<Worker, StartError> {
        // The worker started ahead of time may have come too late for the first run.
        if let Some(unused) = self.pool.upgrade().and_then(|pool| pool.take_unused()) {
            return Ok(unused);
        }
        // A nested run's caller holds a worker, and so cannot be waited for.
        if self.starter.is_some() && !is_nested && self.alive.len() >= most_processes() {
            let why = "the workers have half of the open files that ulimit -n allows";
            return Err(StartError::NoRoom(io::Error::other(why)));
        }
        self.start().map_err(|error| {
            let code = error.raw_os_error();
            let is_shortage =
                cfg!(unix) && matches!(code, Some(libc::EMFILE | libc::ENFILE | libc::EAGAIN));
            if is_shortage && !self.alive.is_empty() {
                StartError::NoRoom(error)
            } else {
                StartError::Failed(error)
            }
        })
    }

    /// So that the next run does not wait for a worker to start.
    fn start_ahead(&mut self) {
        if let (Ok(worker), Some(pool)) = (self.start(), self.pool.upgrade()) {
            pool.add_idle(worker);
        }
    }

    fn start(&mut self) -> io::Result<Worker> {
        let keeper = self
            .pool
            .upgrade()
            .ok_or(io::ErrorKind::NotConnected)?
            .keeper
            .clone();
        let (link, handle, clock) = match &mut self.starter {
            Some(starter) => starter.start(&self.limits, self.alive.len())?,
            None => thread::start(&self.limits)?,
        };
        let handle = Arc::new(Mutex::new(handle));
        self.alive.push(handle.clone());
        Ok(Worker {
            link,
            handle,
            clock,
            keeper,
            is_measurable: clock.read().is_some(),
            has_greeted: false,
            used: false,
            heavy: false,
        })
    }

    fn reap(&mut self, handle: &Arc<Mutex<WorkerHandle>>) {
        handle.lock().reap();
        self.alive.retain(|other| !Arc::ptr_eq(other, handle));
        if let Some(starter) = &mut self.starter {
            starter.shrink(self.alive.len());
        }
        if self.alive.is_empty() {
            self.start_ahead();
        }
        if let Some(pool) = self.pool.upgrade() {
            pool.freed.notify_waiters();
        }
    }

    fn close(mut self) {
        for handle in &self.alive {
            handle.lock().kill();
        }
        for handle in self.alive.drain(..) {
            handle.lock().reap();
        }
    }

    /// Retires workers, and says how soon there may be more to retire.
    fn sweep(&mut self) -> Option<Duration> {
        let pool = self.pool.upgrade()?;
        let now = Instant::now();
        if self.watch_at.is_some_and(|time| time <= now) {
            self.watch_at = pool.watch_stopped().then_some(now + WATCH_EVERY);
        }
        let has_heavy = pool.retire_idle();
        match self.watch_at {
            Some(time) => Some(time - now),
            None => (has_heavy || self.alive.len() > 1).then_some(KEEP_HEAVY),
        }
    }
}

/// Workers leave half of the process's descriptors to the host and its tools.
#[cfg(unix)]
fn most_processes() -> usize {
    let each = if cfg!(target_os = "linux") { 1 } else { 2 };
    let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current;
    limit.map_or(usize::MAX, |limit| (limit as usize / 2 / each).max(1))
}

#[cfg(not(unix))]
fn most_processes() -> usize {
    usize::MAX
}
