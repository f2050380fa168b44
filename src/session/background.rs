//! The runtime's own tokio thread, for what must go on whatever the host's executor is doing.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::sync::CancellationToken;

/// It drives the runs that nobody waits for, and gives timers and I/O to a host that has no tokio.
/// The thread starts when it is first needed, and ends when this is dropped.
pub(super) struct Background {
    handle: Handle,
    /// Until the thread takes it.
    tokio: Arc<Mutex<Option<Runtime>>>,
    has_thread: Mutex<bool>,
    dropped: CancellationToken,
}

impl Background {
    pub fn new() -> io::Result<Self> {
        let tokio = Builder::new_current_thread().enable_all().build()?;
        Ok(Self {
            handle: tokio.handle().clone(),
            tokio: Arc::new(Mutex::new(Some(tokio))),
            has_thread: Mutex::new(false),
            dropped: CancellationToken::new(),
        })
    }

    /// If the system has no thread to give, the next call tries again.
    pub fn handle(&self) -> Handle {
        let mut has_thread = self.has_thread.lock();
        if !*has_thread {
            let (tokio, dropped) = (self.tokio.clone(), self.dropped.clone());
            let thread = std::thread::Builder::new().name("toolscript-runs".into());
            let spawned = thread.spawn(move || {
                let tokio = tokio.lock().take();
                if let Some(tokio) = tokio {
                    tokio.block_on(dropped.cancelled());
                }
            });
            match spawned {
                Ok(_) => *has_thread = true,
                Err(error) => tracing::error!(%error, "cannot start the background thread"),
            }
        }
        self.handle.clone()
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.dropped.cancel();
        if let Some(unused) = self.tokio.lock().take() {
            unused.shutdown_background();
        }
    }
}
