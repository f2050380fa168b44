//! The runtime's own tokio thread, for what must go on whatever the host's executor is doing.

use std::io;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

/// It drives the runs that nobody waits for, and gives timers and I/O to a host that has no tokio.
/// The thread ends when this is dropped.
pub(super) struct Background {
    pub handle: Handle,
    _alive: oneshot::Sender<()>,
}

impl Background {
    pub fn start() -> io::Result<Self> {
        let tokio = Builder::new_current_thread().enable_all().build()?;
        let handle = tokio.handle().clone();
        let (alive, dropped) = oneshot::channel();
        // A tokio runtime may not be dropped inside another, so it goes by way of a channel.
        let (give, take) = std::sync::mpsc::channel::<tokio::runtime::Runtime>();
        let thread = std::thread::Builder::new().name("toolscript-runs".into());
        let spawned = thread.spawn(move || {
            if let Ok(tokio) = take.recv() {
                let _ = tokio.block_on(dropped);
            }
        });
        if let Err(unsent) = give.send(tokio) {
            unsent.0.shutdown_background();
        }
        spawned.map(|_| Self {
            handle,
            _alive: alive,
        })
    }
}
