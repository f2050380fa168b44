//! Wakes an event loop through a socket, so that no thread of ours ever takes the GIL.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pyo3::prelude::*;

#[cfg(unix)]
type Socket = std::os::unix::net::UnixStream;
#[cfg(windows)]
type Socket = std::net::TcpStream;

/// How long the event loop is held while there is progress but no result.
const TIME_SLICE: Duration = Duration::from_millis(1);

#[pyclass(frozen)]
#[derive(Clone, Default)]
pub struct Bell(Arc<Shared>);

#[derive(Default)]
struct Shared {
    is_woken: AtomicBool,
    /// The last poll gave nothing, so a wake-up has to reach the event loop.
    is_awaited: AtomicBool,
    socket: Mutex<Option<Socket>>,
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
            && let Some(socket) = &mut *self.socket.lock()
            && self.is_awaited.swap(false, SeqCst)
        {
            // A full socket holds a wake-up already, and a closed one has no reader.
            let _ = socket.write(&[0]);
        }
    }
}

impl Bell {
    pub fn waker(&self) -> Waker {
        self.0.clone().into()
    }

    /// For a caller that is about to poll, and so needs no wake-up.
    pub fn stop_waiting(&self) {
        self.0.is_awaited.store(false, SeqCst);
    }

    /// Polls for as long as there is progress. After `None`, the socket says when to poll again.
    pub fn poll<T>(&self, mut poll: impl FnMut(&mut Context) -> Poll<T>) -> Option<T> {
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

#[pymethods]
impl Bell {
    /// Takes over a non-blocking socket that Python has detached. Most runs never need one.
    fn connect(&self, descriptor: u64) {
        // SAFETY: the caller has given up the descriptor.
        let socket: Socket = unsafe {
            #[cfg(unix)]
            let socket = std::os::fd::FromRawFd::from_raw_fd(descriptor as i32);
            #[cfg(windows)]
            let socket = std::os::windows::io::FromRawSocket::from_raw_socket(descriptor);
            socket
        };
        *self.0.socket.lock() = Some(socket);
        self.ring_if_woken();
    }

    fn disconnect(&self) {
        self.0.socket.lock().take();
    }
}
