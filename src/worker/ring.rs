//! Two byte queues in memory that host and worker share.
//!
//! Waking a sleeping core costs several times what a whole call does, so each side first looks for
//! a moment, and is woken only if it has said that it sleeps. What a worker has written also
//! outlives it, with no flush.
//!
//! The host trusts nothing here: it keeps its own positions, checks the worker's, and copies bytes
//! out before it reads them.

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use bytes::BytesMut;

use crate::protocol::Port;

const CAPACITY: usize = 128 << 10;
/// How long after its last message a side spins, waiting for the next, before it sleeps.
const SPIN_FOR: Duration = Duration::from_micros(100);
/// After this long without a message, the caches are cold and every reply takes several times as long.
const COLD_AFTER: Duration = Duration::from_millis(50);
/// How long both sides then keep spinning, so that neither has to be woken twice in one short run.
const SPIN_WHEN_COLD_FOR: Duration = Duration::from_millis(1);

/// What a sleeping side waits for.
pub(super) const DATA: u32 = 1;
pub(super) const ROOM: u32 = 2;

/// A word on a cache line of its own.
#[repr(C, align(64))]
struct Word(AtomicU32);

/// What one side publishes. Positions count bytes, and wrap.
#[repr(C)]
struct Side {
    written: Word,
    read: Word,
    sleeps_for: Word,
}

#[repr(C)]
struct RingHeader {
    sides: [Side; 2],
    stopped: Word,
}

pub(super) const REGION_BYTES: usize = size_of::<RingHeader>() + 2 * CAPACITY;

/// A header and two buffers, zeroed at first.
pub(super) struct Region {
    start: NonNull<u8>,
    _mapping: memmap2::MmapRaw,
}

// SAFETY: the memory is reached only through atomics, and by copies that they order.
unsafe impl Send for Region {}
// SAFETY: as above.
unsafe impl Sync for Region {}

impl Region {
    pub fn private() -> io::Result<Arc<Self>> {
        Self::new(memmap2::MmapMut::map_anon(REGION_BYTES)?.into())
    }

    pub fn new(mapping: memmap2::MmapRaw) -> io::Result<Arc<Self>> {
        if mapping.len() < REGION_BYTES {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let start = NonNull::new(mapping.as_mut_ptr());
        Ok(Arc::new(Self {
            start: start.ok_or(io::ErrorKind::InvalidInput)?,
            _mapping: mapping,
        }))
    }

    fn header(&self) -> &RingHeader {
        // SAFETY: a mapping is page-aligned, this one is large enough, and any bits are valid.
        unsafe { self.start.cast().as_ref() }
    }
}

/// One side's view of a region.
pub(super) struct RingEnd {
    region: Arc<Region>,
    side: usize,
    written: u32,
    read: u32,
}

impl RingEnd {
    pub fn host(region: Arc<Region>) -> Self {
        Self {
            region,
            side: 0,
            written: 0,
            read: 0,
        }
    }

    pub fn worker(region: Arc<Region>) -> Self {
        Self {
            region,
            side: 1,
            written: 0,
            read: 0,
        }
    }

    fn ours(&self) -> &Side {
        &self.region.header().sides[self.side]
    }

    fn theirs(&self) -> &Side {
        &self.region.header().sides[1 - self.side]
    }

    /// The address in `side`'s buffer for `position`, and how many bytes follow it there.
    fn place(&self, side: usize, position: u32) -> (*mut u8, usize) {
        let offset = position as usize % CAPACITY;
        let from_start = size_of::<RingHeader>() + side * CAPACITY + offset;
        (
            self.region.start.as_ptr().wrapping_add(from_start),
            CAPACITY - offset,
        )
    }

    fn queued(written: u32, read: u32) -> io::Result<usize> {
        let queued = written.wrapping_sub(read) as usize;
        if queued > CAPACITY {
            return Err(io::Error::other("it garbled the message queue"));
        }
        Ok(queued)
    }

    /// Writes as much as there is room for, and says how much that was.
    pub fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let room = CAPACITY - Self::queued(self.written, self.theirs().read.0.load(SeqCst))?;
        let count = bytes.len().min(room);
        let mut rest = &bytes[..count];
        while !rest.is_empty() {
            let (target, contiguous) = self.place(self.side, self.written);
            let (part, later) = rest.split_at(rest.len().min(contiguous));
            // SAFETY: `place` keeps the target inside our buffer.
            unsafe { target.copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            self.written = self.written.wrapping_add(part.len() as u32);
            rest = later;
        }
        self.ours().written.0.store(self.written, SeqCst);
        Ok(count)
    }

    /// Appends all that has arrived, and says how much that was.
    pub fn read(&mut self, into: &mut BytesMut) -> io::Result<usize> {
        let count = Self::queued(self.theirs().written.0.load(SeqCst), self.read)?;
        if count == 0 {
            return Ok(0);
        }
        into.reserve(count);
        let end = into.len() + count;
        while into.len() < end {
            let (source, contiguous) = self.place(1 - self.side, self.read);
            let part = contiguous.min(end - into.len());
            // SAFETY: `place` keeps the source inside their buffer, and the room was reserved.
            unsafe {
                source.copy_to_nonoverlapping(into.spare_capacity_mut().as_mut_ptr().cast(), part);
                into.set_len(into.len() + part);
            }
            self.read = self.read.wrapping_add(part as u32);
        }
        self.ours().read.0.store(self.read, SeqCst);
        Ok(count)
    }

    /// Whether any of `wanted` is there.
    pub fn has(&self, wanted: u32) -> bool {
        let theirs = self.theirs();
        (wanted & DATA != 0 && theirs.written.0.load(SeqCst) != self.read)
            || (wanted & ROOM != 0
                && self.written.wrapping_sub(theirs.read.0.load(SeqCst)) != CAPACITY as u32)
    }

    /// Asks to be woken for `wanted`. False if it has come meanwhile.
    pub fn may_sleep(&self, wanted: u32) -> bool {
        self.ours().sleeps_for.0.fetch_or(wanted, SeqCst);
        !self.has(wanted)
    }

    /// Whether the other side has to be woken, now that we have provided `given`.
    pub fn must_wake(&self, given: u32) -> bool {
        let sleeps_for = &self.theirs().sleeps_for.0;
        sleeps_for.load(SeqCst) & given != 0 && sleeps_for.fetch_and(!given, SeqCst) & given != 0
    }

    pub fn set_stopped(&self, stopped: bool) {
        self.region.header().stopped.0.store(stopped.into(), SeqCst);
    }
}

/// Decides whether to spin or to sleep.
pub(super) struct SpinWait {
    last_activity: Instant,
    spins_until: Instant,
    paused_until: Option<Instant>,
}

impl SpinWait {
    pub fn new() -> Self {
        let now = Instant::now();
        Self {
            last_activity: now,
            spins_until: now,
            paused_until: None,
        }
    }

    /// Something has happened that a message may soon follow.
    pub fn note_activity(&mut self) {
        let now = Instant::now();
        let is_cold = now - self.last_activity > COLD_AFTER;
        let span = if is_cold {
            SPIN_WHEN_COLD_FOR
        } else {
            SPIN_FOR
        };
        self.spins_until = self.spins_until.max(now + span);
        self.last_activity = now;
    }

    /// Lets other threads run, and says whether to check for a message again.
    pub fn spins_again(&mut self) -> bool {
        let now = Instant::now();
        if now > self.spins_until || self.paused_until.is_some_and(|end| now < end) {
            return false;
        }
        std::thread::yield_now();
        // On a crowded core a yield loses a whole time slice, whereas a sleeper is woken promptly.
        let away = now.elapsed();
        if away > 10 * SPIN_FOR {
            self.paused_until = Some(now + away + (10 * away).min(Duration::from_millis(50)));
        }
        true
    }
}

/// How a worker wakes its host, and sleeps until woken.
pub(super) trait WorkerSignal {
    fn wake(&self);

    /// Fails once the host is gone.
    fn wait(&self) -> io::Result<()>;
}

/// A worker's blocking use of its end.
pub(super) struct RingPort<B> {
    end: RingEnd,
    signal: B,
    spin: SpinWait,
}

impl<B: WorkerSignal> RingPort<B> {
    pub fn new(region: Arc<Region>, signal: B) -> Self {
        Self {
            end: RingEnd::worker(region),
            signal,
            spin: SpinWait::new(),
        }
    }

    fn wait_for(&mut self, wanted: u32) -> io::Result<()> {
        self.spin.note_activity();
        while !self.end.has(wanted) {
            if !self.spin.spins_again() && self.end.may_sleep(wanted) {
                self.signal.wait()?;
                self.spin.note_activity();
            }
        }
        Ok(())
    }

    fn provided(&self, given: u32) {
        if self.end.must_wake(given) {
            self.signal.wake();
        }
    }
}

impl<B: WorkerSignal> Port for RingPort<B> {
    fn write(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        loop {
            bytes = &bytes[self.end.write(bytes)?..];
            self.provided(DATA);
            if bytes.is_empty() {
                return Ok(());
            }
            self.wait_for(ROOM)?;
        }
    }

    fn read(&mut self, into: &mut BytesMut) -> io::Result<()> {
        self.wait_for(DATA)?;
        self.end.read(into)?;
        self.provided(ROOM);
        Ok(())
    }

    fn is_stopped(&self) -> bool {
        self.end.region.header().stopped.0.load(SeqCst) != 0
    }
}
