//! Wakes an event loop through a socket, so that no thread of ours ever enters the host's language.

use std::io::Write;
use std::os::fd::{IntoRawFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long the event loop is held while there is progress but no result.
const TIME_SLICE: Duration = Duration::from_millis(1);

/// Where bells ring. One can serve a whole event loop.
#[derive(Clone)]
pub struct Door(Arc<Rung>);

struct Rung {
    socket: UnixStream,
    tickets: Mutex<Vec<u32>>,
}

impl Door {
    /// Also gives the socket to watch, which the caller now owns.
    pub fn open() -> std::io::Result<(Self, RawFd)> {
        let (socket, watched) = UnixStream::pair()?;
        socket.set_nonblocking(true)?;
        watched.set_nonblocking(true)?;
        let tickets = Mutex::default();
        Ok((
            Self(Arc::new(Rung { socket, tickets })),
            watched.into_raw_fd(),
        ))
    }

    /// The tickets of the bells that have rung. Read the socket first.
    pub fn take(&self) -> Vec<u32> {
        std::mem::take(&mut self.0.tickets.lock())
    }

    fn ring(&self, ticket: u32) {
        let mut tickets = self.0.tickets.lock();
        // A door that has one bell is never asked which has rung.
        if tickets.last() != Some(&ticket) {
            tickets.push(ticket);
        }
        // A full socket holds a wake-up already, and a closed one has no reader.
        let _ = (&self.0.socket).write(&[0]);
    }
}

/// Says when a run or a stream is worth polling again.
#[derive(Clone, Default)]
pub struct Bell(Arc<Shared>);

#[derive(Default)]
struct Shared {
    is_woken: AtomicBool,
    /// The last poll gave nothing, so a wake-up has to reach the event loop.
    is_awaited: AtomicBool,
    door: Mutex<Option<(Door, u32)>>,
}

impl Wake for Shared {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        self.ring_if_awaited();
    }
}

impl Shared {
    fn ring_if_awaited(&self) {
        if self.is_awaited.load(SeqCst)
            && let Some((door, ticket)) = &*self.door.lock()
            && self.is_awaited.swap(false, SeqCst)
        {
            door.ring(*ticket);
        }
    }
}

impl Bell {
    /// Most runs never need a door, so this can wait until a poll has given nothing.
    pub fn connect(&self, door: &Door, ticket: u32) {
        *self.0.door.lock() = Some((door.clone(), ticket));
        // It may have rung since that poll, under an earlier ticket.
        self.0.is_awaited.store(true, SeqCst);
        self.ring_if_woken();
    }

    pub fn disconnect(&self) {
        self.0.door.lock().take();
    }

    pub(super) fn waker(&self) -> Waker {
        self.0.clone().into()
    }

    /// For a caller that is about to poll, and so needs no wake-up.
    pub(super) fn stop_waiting(&self) {
        self.0.is_awaited.store(false, SeqCst);
    }

    /// Polls for as long as there is progress. After `None`, the door says when to poll again.
    pub(super) fn poll<T>(&self, mut poll: impl FnMut(&mut Context) -> Poll<T>) -> Option<T> {
        let (waker, began) = (self.waker(), Instant::now());
        self.stop_waiting();
        loop {
            self.0.is_woken.store(false, SeqCst);
            if let Poll::Ready(value) = poll(&mut Context::from_waker(&waker)) {
                return Some(value);
            }
            if !self.0.is_woken.load(SeqCst) || began.elapsed() > TIME_SLICE {
                break;
            }
        }
        self.0.is_awaited.store(true, SeqCst);
        self.ring_if_woken();
        None
    }

    fn ring_if_woken(&self) {
        if self.0.is_woken.load(SeqCst) {
            self.0.ring_if_awaited();
        }
    }
}
