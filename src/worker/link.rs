//! The host's end of its connection to a worker. Nothing here blocks.

use std::io;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::BytesMut;

use super::ring::{DATA, ROOM, Region, RingEnd, SpinWait};
use crate::protocol::{self, Frames, KEPT_BYTES, ToWorker};

/// How the host wakes a worker, and is woken by it.
pub(super) trait HostSignal: Send + Sync {
    fn wake(&self);

    /// Ready with `false` once the worker is gone.
    fn poll_woken(&mut self, cx: &mut Context<'_>) -> Poll<bool>;
}

pub(crate) struct Link {
    end: RingEnd,
    signal: Box<dyn HostSignal>,
    frames: Frames,
    outgoing: Vec<u8>,
    /// How much of `outgoing` the ring has taken.
    flushed: usize,
    closed: bool,
    spin: SpinWait,
}

impl Link {
    pub(super) fn new(
        region: Arc<Region>,
        signal: impl HostSignal + 'static,
        frame_bytes: usize,
    ) -> Self {
        Self {
            end: RingEnd::host(region),
            signal: Box::new(signal),
            frames: Frames::new(frame_bytes),
            outgoing: Vec::new(),
            flushed: 0,
            closed: false,
            spin: SpinWait::new(),
        }
    }

    /// Queues `message` for the next flush.
    pub fn send(&mut self, message: &ToWorker) {
        protocol::encode(message, &mut self.outgoing);
    }

    /// How much is queued.
    pub fn backlog(&self) -> usize {
        self.outgoing.len() - self.flushed
    }

    /// Hands over as much as the worker has room for. True if that was anything.
    pub fn flush(&mut self) -> io::Result<bool> {
        if self.backlog() == 0 {
            return Ok(false);
        }
        let written = self.end.write(&self.outgoing[self.flushed..])?;
        self.flushed += written;
        if self.flushed >= self.backlog() {
            self.outgoing.drain(..std::mem::take(&mut self.flushed));
            self.outgoing
                .shrink_to(KEPT_BYTES.max(2 * self.outgoing.len()));
        }
        Ok(self.moved(written, DATA))
    }

    /// The next whole frame. A dead worker's last messages come before the error.
    pub fn receive(&mut self) -> io::Result<Option<BytesMut>> {
        loop {
            if let Some(frame) = self.frames.next()? {
                return Ok(Some(frame));
            }
            let read = self.end.read(&mut self.frames.received)?;
            if !self.moved(read, ROOM) {
                return if self.closed {
                    Err(io::ErrorKind::UnexpectedEof.into())
                } else {
                    Ok(None)
                };
            }
        }
    }

    fn moved(&mut self, bytes: usize, given: u32) -> bool {
        if bytes > 0 {
            self.spin.note_activity();
            self.wake_for(given);
        }
        bytes > 0
    }

    /// Wakes the worker if it sleeps for want of `given`.
    pub(super) fn wake_for(&self, given: u32) {
        if self.end.must_wake(given) {
            self.signal.wake();
        }
    }

    /// Whether a reply may be so near that looking again beats sleeping.
    pub fn is_worth_another_look(&mut self) -> bool {
        self.spin.spins_again()
    }

    /// Ready when there may be something to flush or, if `reading`, to receive.
    pub fn poll_ready(&mut self, cx: &mut Context<'_>, reading: bool) -> Poll<()> {
        let wanted = if reading { DATA } else { 0 } | if self.backlog() > 0 { ROOM } else { 0 };
        if self.closed {
            return if reading {
                Poll::Ready(())
            } else {
                Poll::Pending
            };
        }
        if !self.end.may_sleep(wanted) {
            return Poll::Ready(());
        }
        self.signal.poll_woken(cx).map(|open| self.closed = !open)
    }

    /// Tells even a busy script to stop, or clears that for the next run.
    pub(super) fn set_stopped(&self, stopped: bool) {
        self.end.set_stopped(stopped);
    }
}
