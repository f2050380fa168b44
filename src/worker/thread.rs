//! A worker on a thread of the host.

use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::task::{Context, Poll};

use tokio::sync::mpsc;

use super::link::{HostSignal, Link};
use super::ring::{Region, RingPort, WorkerSignal};
use super::{WorkerHandle, cpu};
use crate::engine;
use crate::limits::Limits;

pub(super) fn start(limits: &Limits) -> io::Result<(Link, WorkerHandle, cpu::CpuClock)> {
    let (link, [port]) = connect(limits)?;
    let thread = std::thread::Builder::new()
        .name("toolscript-worker".into())
        .stack_size(engine::STACK_BYTES);
    let thread = thread.spawn(move || engine::serve(Box::new(port)))?;
    Ok((link, WorkerHandle::None, cpu::CpuClock::of_thread(&thread)))
}

/// A link, and a port for each of the threads that share the worker's end.
pub(super) fn connect<const N: usize>(
    limits: &Limits,
) -> io::Result<(Link, [RingPort<ThreadSignal>; N])> {
    let region = Region::private()?;
    let (to_host, wakeups) = mpsc::unbounded_channel();
    let mut threads = Vec::new();
    let ports = std::array::from_fn(|_| {
        let (to_thread, wakeups) = sync_channel(1);
        threads.push(to_thread);
        RingPort::new(
            region.clone(),
            ThreadSignal {
                to_host: to_host.clone(),
                wakeups,
            },
        )
    });
    Ok((
        Link::new(
            region,
            ChannelSignal { threads, wakeups },
            limits.frame_bytes(),
        ),
        ports,
    ))
}

pub(super) struct ThreadSignal {
    /// `true` wakes the host, and `false` tells it that this thread is gone.
    to_host: mpsc::UnboundedSender<bool>,
    wakeups: Receiver<()>,
}

impl Drop for ThreadSignal {
    fn drop(&mut self) {
        let _ = self.to_host.send(false);
    }
}

impl WorkerSignal for ThreadSignal {
    fn wake(&self) {
        let _ = self.to_host.send(true);
    }

    fn wait(&self) -> io::Result<()> {
        self.wakeups.recv().map_err(io::Error::other)
    }
}

struct ChannelSignal {
    threads: Vec<SyncSender<()>>,
    wakeups: mpsc::UnboundedReceiver<bool>,
}

impl HostSignal for ChannelSignal {
    fn wake(&self) {
        for thread in &self.threads {
            let _ = thread.try_send(());
        }
    }

    fn poll_woken(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        self.wakeups
            .poll_recv(cx)
            .map(|wakeups| wakeups == Some(true))
    }
}
