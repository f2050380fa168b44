//! The thread that starts, retires and reaps a pool's workers. It must outlive them, since on
//! Linux a worker is killed when the thread that started it ends.

use std::io;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::pool::{KEEP_HEAVY, Pool};
use super::{Body, Worker, process, thread};
use crate::limits::Limits;

/// How often workers are looked at while they get out of their scripts.
const WATCH_EVERY: Duration = Duration::from_millis(4);

pub(super) enum Job {
    Start(oneshot::Sender<io::Result<Worker>>),
    Reap(Arc<Mutex<Body>>),
    /// A worker has been told to stop.
    Stopping,
    Sweep,
    Close(oneshot::Sender<()>),
}

pub(super) struct Keeper {
    pool: Weak<Pool>,
    /// `None` for threads.
    starter: Option<process::Starter>,
    limits: Limits,
    alive: Vec<Arc<Mutex<Body>>>,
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

    pub fn run(mut self, jobs: &Receiver<Job>) {
        self.start_ahead();
        let mut next_sweep = None;
        loop {
            let job = match next_sweep {
                Some(after) => jobs.recv_timeout(after),
                None => jobs.recv().map_err(RecvTimeoutError::from),
            };
            match job {
                Ok(Job::Start(reply)) => {
                    // The worker started ahead of time may have come too late for the first run.
                    let unused = self.pool.upgrade().and_then(|pool| pool.take_unused());
                    let _ = reply.send(unused.map_or_else(|| self.start(), Ok));
                }
                Ok(Job::Reap(body)) => self.reap(&body),
                Ok(Job::Stopping) => self.watch_at = Some(Instant::now() + WATCH_EVERY),
                Ok(Job::Sweep) | Err(RecvTimeoutError::Timeout) => {}
                Ok(Job::Close(reply)) => {
                    self.close();
                    let _ = reply.send(());
                    return;
                }
                Err(RecvTimeoutError::Disconnected) => return,
            }
            next_sweep = self.sweep();
        }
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
        let (link, body, clock) = match &mut self.starter {
            Some(starter) => starter.start(&self.limits, self.alive.len())?,
            None => thread::start(&self.limits)?,
        };
        let body = Arc::new(Mutex::new(body));
        self.alive.push(body.clone());
        Ok(Worker {
            link,
            body,
            clock,
            keeper,
            is_measurable: clock.read().is_some(),
            has_greeted: false,
            used: false,
            heavy: false,
        })
    }

    fn reap(&mut self, body: &Arc<Mutex<Body>>) {
        body.lock().reap();
        self.alive.retain(|other| !Arc::ptr_eq(other, body));
        if let Some(starter) = &mut self.starter {
            starter.shrink(self.alive.len());
        }
        if self.alive.is_empty() {
            self.start_ahead();
        }
    }

    fn close(mut self) {
        for body in &self.alive {
            body.lock().kill();
        }
        for body in self.alive.drain(..) {
            body.lock().reap();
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
