//! Wakes an event loop through a socket, so that no thread of ours ever enters the host's language.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long the event loop is held while there is progress but no result.
const TIME_SLICE: Duration = Duration::from_millis(1);

/// The socket that notifiers write to. One can serve a whole event loop.
#[derive(Clone)]
pub struct WakeSocket(Arc<SocketState>);

struct SocketState {
    writer: Mutex<Box<dyn Write + Send>>,
    tokens: Mutex<Vec<u32>>,
}

impl WakeSocket {
    /// `writer` leads to a socket or a pipe that the event loop reads.
    pub fn new(writer: impl Write + Send + 'static) -> Self {
        Self(Arc::new(SocketState {
            writer: Mutex::new(Box::new(writer)),
            tokens: Mutex::default(),
        }))
    }

    /// The tokens of the notifiers that have fired. Read the socket first.
    pub fn take(&self) -> Vec<u32> {
        std::mem::take(&mut self.0.tokens.lock())
    }

    fn notify(&self, token: u32) {
        let mut tokens = self.0.tokens.lock();
        tokens.push(token);
        // One byte stands for all until they are taken, so the socket never fills. A closed one has no reader.
        if tokens.len() == 1 {
            let _ = self.0.writer.lock().write(&[0]);
        }
    }
}

/// Says when a run or a stream is worth polling again.
#[derive(Clone, Default)]
pub struct Notifier(Arc<NotifierState>);

#[derive(Default)]
struct NotifierState {
    is_woken: AtomicBool,
    /// The last poll gave nothing, so a wake-up has to reach the event loop.
    is_awaited: AtomicBool,
    socket: Mutex<Option<(WakeSocket, u32)>>,
}

impl Wake for NotifierState {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        self.is_woken.store(true, SeqCst);
        self.notify_if_awaited();
    }
}

impl NotifierState {
    fn notify_if_awaited(&self) {
        if self.is_awaited.load(SeqCst)
            && let Some((socket, token)) = &*self.socket.lock()
            && self.is_awaited.swap(false, SeqCst)
        {
            socket.notify(*token);
        }
    }
}

impl Notifier {
    /// Most runs never need a socket, so this can wait until a poll has given nothing.
    pub fn connect(&self, socket: &WakeSocket, token: u32) {
        *self.0.socket.lock() = Some((socket.clone(), token));
        // It may have fired since that poll, under an earlier token.
        self.0.is_awaited.store(true, SeqCst);
        self.notify_if_woken();
    }

    pub(super) fn waker(&self) -> Waker {
        self.0.clone().into()
    }

    /// For a caller that is about to poll, and so needs no wake-up.
    pub(super) fn stop_waiting(&self) {
        self.0.is_awaited.store(false, SeqCst);
    }

    /// Polls for as long as there is progress. After `None`, the socket says when to poll again.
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
        self.notify_if_woken();
        None
    }

    fn notify_if_woken(&self) {
        if self.0.is_woken.load(SeqCst) {
            self.0.notify_if_awaited();
        }
    }
}
