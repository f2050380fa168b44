//! The warm workers, and each run's lease of one.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Sender, channel};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore, oneshot};

use super::keeper::{Keeper, KeeperJob, StartError};
use super::{BadGreeting, Isolation, WAY_OUT, Worker, process};
use crate::ending::Failure;
use crate::error::Error;
use crate::limits::Limits;
use crate::protocol::{self, ToWorker};

/// How long a stopped script has to get out before its worker is killed.
const STOP_WITHIN: Duration = Duration::from_millis(20);
/// How long an idle worker is kept, unless it is the last.
const KEEP_IDLE: Duration = Duration::from_secs(5);
/// How long an idle worker is kept after a heavy run.
pub(super) const KEEP_HEAVY: Duration = Duration::from_millis(500);
/// How long a run waits for a full pool in which no run ends.
const STALLED_AFTER: Duration = Duration::from_secs(30);
/// Extra workers for runs that a tool starts, which could otherwise wait for their own caller.
const RESERVE: usize = 32;
/// The longest that a run waits for its turn at the processors.
const TURN_WAIT: Duration = Duration::from_millis(1);

pub(crate) struct Pool {
    /// The most recently used is last.
    idle: Mutex<Vec<(Worker, Instant)>>,
    /// Notified when a worker becomes idle or is gone.
    pub(super) freed: Notify,
    stopping: Mutex<Stopping>,
    slots: Arc<Semaphore>,
    reserve: Arc<Semaphore>,
    /// One permit for each pair of cores. More short runs than that at once would only switch between
    /// cold workers, so they start in turn.
    processors: Arc<Semaphore>,
    size: usize,
    /// How many slots have been taken, which shows waiting runs that the queue moves.
    turns: AtomicU64,
    isolation: Isolation,
    pub(super) keeper: Sender<KeeperJob>,
}

/// Workers that have been told to get out of their scripts.
#[derive(Default)]
struct Stopping {
    workers: Vec<(Worker, Instant, OwnedSemaphorePermit)>,
    /// The keeper will look at them soon, and so need not be woken.
    is_watched: bool,
}

/// What a run asks of the pool.
#[derive(Clone, Copy)]
pub(crate) struct Need {
    /// A tool started the run.
    pub nested: bool,
    /// The last worker that it got was dead.
    pub fresh: bool,
    /// The host steps the run, and so may leave it alone at any point.
    pub stepped: bool,
}

/// A worker that one run has to itself. Dropping the lease ends the worker.
pub(crate) struct Lease {
    pub worker: Worker,
    pool: Arc<Pool>,
    slot: OwnedSemaphorePermit,
    turn: Option<OwnedSemaphorePermit>,
}

impl Pool {
    pub fn new(isolation: Isolation, limits: &Limits) -> Result<Arc<Self>, Error> {
        if isolation != Isolation::Thread {
            process::check_not_a_worker()?;
        }
        let starter = match &isolation {
            Isolation::Process => Some(process::Starter::new(process::own_program()?)),
            Isolation::Program(path) => Some(process::Starter::new(path.clone())),
            Isolation::Thread => None,
        };
        let (keeper, jobs) = channel();
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let pool = Arc::new(Self {
            idle: Mutex::default(),
            freed: Notify::new(),
            stopping: Mutex::default(),
            slots: Arc::new(Semaphore::new(limits.workers)),
            reserve: Arc::new(Semaphore::new(RESERVE)),
            processors: Arc::new(Semaphore::new(cores.div_ceil(2))),
            size: limits.workers,
            turns: AtomicU64::new(0),
            isolation,
            keeper,
        });
        let keeper = Keeper::new(Arc::downgrade(&pool), starter, limits.clone());
        let thread = std::thread::Builder::new().name("toolscript-pool".into());
        thread
            .spawn(move || keeper.run(&jobs))
            .map_err(Error::Pool)?;
        Ok(pool)
    }

    /// For when a script is on its way. Waking a core takes as long as setting up the run, so the
    /// two are done at once.
    pub fn wake_next_worker(&self) {
        if let Some((worker, _)) = self.idle.lock().last() {
            worker.link.wake_for(super::ring::DATA);
        }
    }

    pub async fn lease(self: Arc<Self>, need: Need) -> Result<Lease, Failure> {
        self.collect_stopped();
        let Some(slot) = self.slot(need).await else {
            return Err(Failure::limit("workers", self.size, "no worker is free"));
        };
        self.turns.fetch_add(1, Relaxed);
        let mut turn = self.turn(need).await;
        let mut idle = self.take_idle();
        if need.fresh {
            // It may have died with the last one.
            idle = None;
        }
        let worker = match idle {
            Some(worker) if worker.has_greeted => worker,
            idle => {
                turn = None;
                // Boxed, so that the usual lease is a small future.
                Box::pin(self.new_worker(idle, need)).await?
            }
        };
        Ok(Lease {
            worker,
            pool: self,
            slot,
            turn,
        })
    }

    async fn turn(&self, need: Need) -> Option<OwnedSemaphorePermit> {
        if need.nested || need.stepped {
            return None;
        }
        if let Ok(turn) = self.processors.clone().try_acquire_owned() {
            return Some(turn);
        }
        let waiting = self.processors.clone().acquire_owned();
        tokio::time::timeout(TURN_WAIT, waiting).await.ok()?.ok()
    }

    fn take_idle(&self) -> Option<Worker> {
        self.idle.lock().pop().map(|(worker, _)| worker)
    }

    /// `started` is a worker that was started ahead of time.
    async fn new_worker(&self, started: Option<Worker>, need: Need) -> Result<Worker, Failure> {
        let mut worker = match started {
            Some(worker) => worker,
            None => self.start_or_wait(need).await?,
        };
        if !worker.has_greeted {
            worker.greet().await.map_err(|why| self.cannot_use(why))?;
        }
        Ok(worker)
    }

    /// Where the system has no room for another worker, waits for one of those that there are.
    async fn start_or_wait(&self, need: Need) -> Result<Worker, Failure> {
        let cannot =
            |why: &dyn std::fmt::Display| Failure::worker(format!("cannot start a worker: {why}"));
        loop {
            let freed = self.freed.notified();
            let (reply, started) = oneshot::channel();
            let is_nested = need.nested;
            let _ = self.keeper.send(KeeperJob::Start { reply, is_nested });
            let shortage = match started.await {
                Ok(Ok(worker)) => return Ok(worker),
                Ok(Err(StartError::NoRoom(error))) => error,
                Ok(Err(StartError::Failed(error))) => {
                    return Err(cannot(&format!("{error}. {WAY_OUT}")));
                }
                Err(_) => return Err(cannot(&"the runtime has been shut down")),
            };
            if self.idle.lock().is_empty()
                && tokio::time::timeout(STALLED_AFTER, freed).await.is_err()
            {
                return Err(cannot(&format!("{shortage}, and no other run has ended")));
            }
            if let Some(worker) = self.take_idle() {
                return Ok(worker);
            }
        }
    }

    fn cannot_use(&self, greeting: BadGreeting) -> Failure {
        Failure::worker(match (greeting, &self.isolation) {
            (BadGreeting::Refusal(why) | BadGreeting::NotAWorker(why), Isolation::Thread) => {
                format!("cannot start a worker: {why}")
            }
            (BadGreeting::Refusal(why), _) => format!("cannot start a worker: {why}. {WAY_OUT}"),
            (BadGreeting::NotAWorker(why), Isolation::Program(program)) => format!(
                "{} did not start as a worker: {why}. It must link the same version of toolscript as the host, {}. {WAY_OUT}",
                program.display(),
                protocol::fingerprint()
            ),
            (BadGreeting::NotAWorker(why), Isolation::Process) => format!(
                "cannot start a worker: {why}. A worker is this program started again, which fails under valgrind and some emulators. {WAY_OUT}"
            ),
        })
    }

    async fn slot(&self, need: Need) -> Option<OwnedSemaphorePermit> {
        if let Ok(slot) = self.slots.clone().try_acquire_owned() {
            return Some(slot);
        }
        if need.nested
            && let Ok(slot) = self.reserve.clone().try_acquire_owned()
        {
            return Some(slot);
        }
        let slots = if need.nested {
            &self.reserve
        } else {
            &self.slots
        };
        let mut slot = std::pin::pin!(slots.clone().acquire_owned());
        loop {
            let turns = self.turns.load(Relaxed);
            match tokio::time::timeout(STALLED_AFTER, &mut slot).await {
                Ok(slot) => return slot.ok(),
                Err(_) if self.turns.load(Relaxed) == turns => return None,
                Err(_) => {}
            }
        }
    }

    /// Ends every worker, and returns when their processes are gone.
    pub async fn close(&self) {
        let (reply, closed) = oneshot::channel();
        let _ = self.keeper.send(KeeperJob::Close(reply));
        let _ = closed.await;
        self.stopping.lock().workers.clear();
        self.idle.lock().clear();
    }

    /// Takes back a worker that has said `Done`.
    fn take_back(&self, mut worker: Worker, heavy: bool) {
        // A heavy worker serves a series of heavy runs, and goes at the first light one. And no run
        // may start behind what the last one's script never read.
        if (worker.heavy && !heavy) || worker.link.backlog() > 0 {
            return;
        }
        worker.heavy = heavy;
        worker.used = true;
        worker.link.set_stopped(false);
        self.add_idle(worker);
        if heavy {
            let _ = self.keeper.send(KeeperJob::Sweep);
        }
    }

    pub(super) fn add_idle(&self, worker: Worker) {
        self.idle.lock().push((worker, Instant::now()));
        self.freed.notify_waiters();
    }

    /// The worker that was started ahead of time, if no run has had it.
    pub(super) fn take_unused(&self) -> Option<Worker> {
        let unused = self.idle.lock().pop_if(|(worker, _)| !worker.used);
        unused.map(|(worker, _)| worker)
    }

    /// Takes back the stopped workers that are out of their scripts, and ends those that are late.
    fn collect_stopped(&self) {
        let mut stopping = self.stopping.lock();
        for (mut worker, since, slot) in std::mem::take(&mut stopping.workers) {
            match worker.skip_to_done() {
                Ok(Some(heavy)) => self.take_back(worker, heavy),
                Ok(None) if since.elapsed() < STOP_WITHIN => {
                    stopping.workers.push((worker, since, slot))
                }
                Ok(None) | Err(_) => {}
            }
        }
    }

    /// For the keeper. True if it has to look again soon.
    pub(super) fn watch_stopped(&self) -> bool {
        self.collect_stopped();
        let mut stopping = self.stopping.lock();
        stopping.is_watched = !stopping.workers.is_empty();
        stopping.is_watched
    }

    /// Ends the workers that have been idle for long enough. True if a heavy one remains.
    pub(super) fn retire_idle(&self) -> bool {
        let mut idle = self.idle.lock();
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
        let has_heavy = idle.iter().any(|(worker, _)| worker.heavy);
        drop(idle);
        drop(retired);
        has_heavy
    }
}

impl Lease {
    /// Lets another run start, once this one has turned out not to be short.
    pub fn end_turn(&mut self) {
        self.turn = None;
    }

    /// Gives back a worker that has said `Done`.
    pub fn release(self, heavy: bool) {
        self.pool.take_back(self.worker, heavy);
    }

    /// Stops the script. The worker returns to the pool if it gets out at once, or else is killed.
    /// The keeper sees to that, so it happens even if the host's executor is idle.
    pub fn stop(mut self) {
        self.worker.link.set_stopped(true);
        self.worker.link.send(&ToWorker::Stop);
        if self.worker.link.flush().is_err() {
            return;
        }
        let mut stopping = self.pool.stopping.lock();
        stopping
            .workers
            .push((self.worker, Instant::now(), self.slot));
        if !stopping.is_watched {
            stopping.is_watched = true;
            let _ = self.pool.keeper.send(KeeperJob::Stopping);
        }
    }
}
