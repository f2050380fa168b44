//! A run's hold on a worker, from asking the pool for one to giving it back.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use futures::FutureExt;
use futures::future::BoxFuture;

use crate::ending::Failure;
use crate::protocol::ToWorker;
use crate::run::Release;
use crate::worker::{Lease, Need, Pool};

/// A run that has sent this many messages is not a short one.
const SHORT_RUN_FRAMES: usize = 16;

pub(super) struct WorkerConnection {
    pool: Arc<Pool>,
    need: Need,
    leasing: Option<BoxFuture<'static, Result<Lease, Failure>>>,
    lease: Option<Lease>,
    /// A worker that died while it was idle has said nothing, and can be replaced unnoticed.
    is_replaceable: bool,
    frames_received: usize,
    /// A call that there is no room for yet. Nothing after it is read, which holds the script back.
    held_back: Option<BytesMut>,
    /// The system's figure for the worker when the run began.
    cpu_baseline: Option<Duration>,
    /// What the host has spent on the script's queries, during which the worker sleeps.
    cpu_on_host: Duration,
}

impl WorkerConnection {
    /// `nested` says that a tool started the run.
    pub fn new(pool: Arc<Pool>, nested: bool, stepped: bool) -> Self {
        Self {
            pool,
            need: Need {
                nested,
                fresh: false,
                stepped,
            },
            leasing: None,
            lease: None,
            is_replaceable: true,
            frames_received: 0,
            held_back: None,
            cpu_baseline: None,
            cpu_on_host: Duration::ZERO,
        }
    }

    pub fn request_worker(&mut self) {
        self.leasing = Some(self.pool.clone().lease(self.need).boxed());
    }

    /// A wait for a worker has timers of the tokio runtime that it began on, so it starts over.
    pub fn leave_executor(&mut self) {
        if self.leasing.is_some() {
            self.request_worker();
        }
    }

    /// Ready once, when the worker that was asked for is there.
    pub fn poll_lease(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        let Some(leasing) = &mut self.leasing else {
            return Poll::Pending;
        };
        let leased = ready!(leasing.poll_unpin(cx));
        self.leasing = None;
        let lease = leased?;
        self.cpu_baseline = lease.worker.cpu_time();
        self.lease = Some(lease);
        Poll::Ready(Ok(()))
    }

    pub fn send(&mut self, message: &ToWorker) {
        if let Some(lease) = &mut self.lease {
            lease.worker.link.send(message);
        }
    }

    /// True if anything was handed over.
    pub fn flush(&mut self) -> io::Result<bool> {
        match &mut self.lease {
            Some(lease) => lease.worker.link.flush(),
            None => Ok(false),
        }
    }

    pub fn receive(&mut self) -> io::Result<Option<BytesMut>> {
        let Some(lease) = &mut self.lease else {
            return Ok(None);
        };
        if let Some(frame) = self.held_back.take() {
            return Ok(Some(frame));
        }
        let frame = lease.worker.link.receive()?;
        if frame.is_some() {
            self.is_replaceable = false;
            self.frames_received += 1;
        }
        if self.frames_received == SHORT_RUN_FRAMES {
            lease.end_turn();
        }
        Ok(frame)
    }

    pub fn hold_back(&mut self, frame: BytesMut) {
        self.held_back = Some(frame);
    }

    pub fn is_held_back(&self) -> bool {
        self.held_back.is_some()
    }

    /// Ready when there may be something to flush or, if `reading`, to receive.
    pub fn poll_ready(&mut self, cx: &mut Context<'_>, reading: bool) -> Poll<()> {
        let reading = reading && self.held_back.is_none();
        match &mut self.lease {
            Some(lease) => {
                lease.end_turn();
                lease.worker.link.poll_ready(cx, reading)
            }
            None => Poll::Pending,
        }
    }

    /// Whether a reply may come sooner than a sleep would take.
    pub fn is_worth_another_look(&mut self) -> bool {
        let lease = self.lease.as_mut();
        lease.is_some_and(|lease| lease.worker.link.is_worth_another_look())
    }

    /// Drops a worker whose link has failed, and replaces it if that is still possible.
    pub fn recover(&mut self, error: &io::Error) -> Result<(), Failure> {
        let Some(mut lease) = self.lease.take() else {
            return Ok(());
        };
        if !self.is_replaceable || error.kind() != io::ErrorKind::UnexpectedEof {
            return Err(Failure::worker(lease.worker.explain(error)));
        }
        self.is_replaceable = false;
        self.need.fresh = true;
        self.request_worker();
        Ok(())
    }

    pub fn add_cpu_on_host(&mut self, time: Duration) {
        self.cpu_on_host += time;
    }

    /// The system's figure for the script, where there is one.
    pub fn cpu_time(&self) -> Option<Duration> {
        if self.leasing.is_some() {
            // The wait for a dead worker's replacement is not the script's time.
            return Some(Duration::ZERO);
        }
        let total = self.lease.as_ref()?.worker.cpu_time()?;
        Some(total.saturating_sub(self.cpu_baseline?) + self.cpu_on_host)
    }

    pub fn release(&mut self, how: Release) {
        self.leasing = None;
        self.held_back = None;
        match (self.lease.take(), how) {
            (Some(lease), Release::Done { heavy }) => lease.release(heavy),
            (Some(lease), Release::Stop) => lease.stop(),
            (_, Release::Kill) | (None, _) => {}
        }
    }
}
