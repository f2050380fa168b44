//! The warm workers, and the thread that starts and reaps them.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};

use super::{Body, Isolation, Worker, process, thread};
use crate::ending::Failure;
use crate::error::Error;
use crate::limits::Limits;
use crate::protocol::{self, FromWorker, ToWorker};

/// How long a stopped script has to get out before its worker is killed.
const STOP_WITHIN: Duration = Duration::from_millis(20);
/// How long an idle worker is kept, unless it is the last.
const KEEP_IDLE: Duration = Duration::from_secs(5);
/// How long an idle worker is kept after a heavy run, and how often the pool is swept.
const KEEP_HEAVY: Duration = Duration::from_millis(500);
/// How long a run waits for a full pool in which no run ends.
const STALLED_AFTER: Duration = Duration::from_secs(30);
/// Extra workers for runs that a tool starts, which could otherwise wait for their own caller.
const RESERVE: usize = 32;

pub(super) enum Job {
    Start(oneshot::Sender<io::Result<Worker>>),
    Reap(Body),
    Sweep,
}

pub(crate) struct Pool {
    /// The most recently used is last.
    idle: Mutex<Vec<(Worker, Instant)>>,
    seats: Arc<Semaphore>,
    reserve: Arc<Semaphore>,
    size: usize,
    /// How many seats have been taken, which shows waiting runs that the queue moves.
    turns: AtomicU64,
    keeper: Sender<Job>,
}

/// What a run asks of the pool.
#[derive(Clone, Copy)]
pub(crate) struct Need {
    /// A tool started the run.
    pub nested: bool,
    /// The last worker that it got was dead.
    pub fresh: bool,
}

/// A worker that one run has to itself. Dropping the lease ends the worker.
pub(crate) struct Lease {
    pub worker: Worker,
    pool: Arc<Pool>,
    _seat: OwnedSemaphorePermit,
}

impl Pool {
    pub fn new(isolation: Isolation, limits: &Limits) -> Result<Arc<Self>, Error> {
        if isolation != Isolation::Thread {
            process::check_not_a_worker()?;
        }
        let program = match isolation {
            Isolation::Process => Some(process::own_program()?),
            Isolation::Program(path) => Some(path),
            Isolation::Thread => None,
        };
        let (sender, jobs) = channel();
        let pool = Arc::new(Self {
            idle: Mutex::default(),
            seats: Arc::new(Semaphore::new(limits.workers)),
            reserve: Arc::new(Semaphore::new(RESERVE)),
            size: limits.workers,
            turns: AtomicU64::new(0),
            keeper: sender,
        });
        let keeper = Keeper {
            pool: Arc::downgrade(&pool),
            starter: program.map(process::Starter::new),
            limits: limits.clone(),
            alive: 0,
        };
        let thread = std::thread::Builder::new().name("toolscript-pool".into());
        thread
            .spawn(move || keeper.run(&jobs))
            .map_err(Error::Pool)?;
        Ok(pool)
    }

    pub async fn lease(self: Arc<Self>, need: Need) -> Result<Lease, Failure> {
        let seat = self
            .seat(need)
            .await
            .ok_or_else(|| Failure::limit("workers", self.size, "no worker is free"))?;
        self.turns.fetch_add(1, Relaxed);
        let idle = self.idle.lock().pop().filter(|_| !need.fresh);
        let worker = match idle {
            Some((worker, _)) => worker,
            None => {
                let (reply, started) = oneshot::channel();
                let _ = self.keeper.send(Job::Start(reply));
                let started = started
                    .await
                    .unwrap_or_else(|closed| Err(io::Error::other(closed)));
                started
                    .map_err(|error| Failure::worker(format!("cannot start a worker: {error}")))?
            }
        };
        Ok(Lease {
            worker,
            pool: self,
            _seat: seat,
        })
    }

    async fn seat(&self, need: Need) -> Option<OwnedSemaphorePermit> {
        if let Ok(seat) = self.seats.clone().try_acquire_owned() {
            return Some(seat);
        }
        if need.nested
            && let Ok(seat) = self.reserve.clone().try_acquire_owned()
        {
            return Some(seat);
        }
        let seats = if need.nested {
            &self.reserve
        } else {
            &self.seats
        };
        let mut seat = std::pin::pin!(seats.clone().acquire_owned());
        loop {
            let turns = self.turns.load(Relaxed);
            match tokio::time::timeout(STALLED_AFTER, &mut seat).await {
                Ok(seat) => return seat.ok(),
                Err(_) if self.turns.load(Relaxed) == turns => return None,
                Err(_) => {}
            }
        }
    }
}

impl Lease {
    /// Gives back a worker that has said `Done`.
    pub fn release(mut self, heavy: bool) {
        // A heavy worker serves a series of heavy runs, and goes at the first light one.
        if self.worker.heavy && !heavy {
            return;
        }
        (self.worker.heavy, self.worker.used) = (heavy, true);
        self.worker.link.set_stopped(false);
        self.pool.idle.lock().push((self.worker, Instant::now()));
        if heavy {
            let _ = self.pool.keeper.send(Job::Sweep);
        }
    }

    /// Stops the script. The worker returns to the pool if it gets out at once, or else is killed.
    pub fn stop(mut self) {
        self.worker.link.set_stopped(true);
        self.worker.link.send(&ToWorker::Stop);
        let (Ok(_), Ok(tokio)) = (
            self.worker.link.flush(),
            tokio::runtime::Handle::try_current(),
        ) else {
            return;
        };
        tokio.spawn(async move {
            if let Ok(Ok(heavy)) = tokio::time::timeout(STOP_WITHIN, self.skip_to_done()).await {
                self.release(heavy);
            }
        });
    }

    async fn skip_to_done(&mut self) -> io::Result<bool> {
        let link = &mut self.worker.link;
        loop {
            link.flush()?;
            match link.receive()? {
                Some(frame) => match protocol::decode(&frame)? {
                    FromWorker::Done(_, usage) => return Ok(usage.heavy),
                    _ => tokio::task::coop::consume_budget().await,
                },
                None => std::future::poll_fn(|cx| link.poll_ready(cx, true)).await,
            }
        }
    }
}

/// Starts workers off tokio's threads. It must outlive them, since on Linux a worker is killed
/// when the thread that started it ends.
struct Keeper {
    pool: Weak<Pool>,
    /// `None` for threads.
    starter: Option<process::Starter>,
    limits: Limits,
    alive: usize,
}

impl Keeper {
    fn run(mut self, jobs: &Receiver<Job>) {
        self.warm_up();
        let mut must_sweep = false;
        loop {
            let job = match must_sweep {
                true => jobs.recv_timeout(KEEP_HEAVY),
                false => jobs.recv().map_err(|_| RecvTimeoutError::Disconnected),
            };
            match job {
                Ok(Job::Start(reply)) => {
                    // The worker started ahead of time may have come too late for the first run.
                    let unused = |pool: Arc<Pool>| pool.idle.lock().pop_if(|idle| !idle.0.used);
                    let worker = self.pool.upgrade().and_then(unused).map(|idle| idle.0);
                    let _ = reply.send(worker.map_or_else(|| self.start(), Ok));
                }
                Ok(Job::Reap(mut body)) => {
                    body.reap();
                    self.alive -= 1;
                    self.starter
                        .iter_mut()
                        .for_each(|starter| starter.shrink(self.alive));
                }
                Ok(Job::Sweep) | Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
            must_sweep = self.sweep();
        }
    }

    fn warm_up(&mut self) {
        if let (Ok(worker), Some(pool)) = (self.start(), self.pool.upgrade()) {
            pool.idle.lock().push((worker, Instant::now()));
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
            Some(starter) => starter.start(&self.limits, self.alive)?,
            None => thread::start(&self.limits)?,
        };
        self.alive += 1;
        Ok(Worker {
            link,
            body,
            clock,
            keeper,
            used: false,
            heavy: false,
        })
    }

    /// Retires idle workers, and says whether there may be more to retire later.
    fn sweep(&self) -> bool {
        let Some(pool) = self.pool.upgrade() else {
            return false;
        };
        let mut idle = pool.idle.lock();
        let mut later = idle.len();
        let is_expired = |(worker, since): &mut (Worker, Instant)| {
            later -= 1;
            if worker.heavy {
                since.elapsed() > KEEP_HEAVY
            } else {
                later > 0 && since.elapsed() > KEEP_IDLE
            }
        };
        let retired: Vec<_> = idle.extract_if(.., is_expired).collect();
        let must_sweep = self.alive > 1 || idle.iter().any(|idle| idle.0.heavy);
        drop((idle, retired));
        must_sweep
    }
}
