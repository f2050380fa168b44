//! A worker on a thread of the host.

use std::io;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::task::{Context, Poll};

use tokio::sync::mpsc;

use super::link::{HostBell, Link};
use super::ring::{Bell, Region, RingPort};
use super::{Body, cpu};
use crate::engine;
use crate::limits::Limits;

pub(super) fn start(limits: &Limits) -> io::Result<(Link, Body, cpu::Clock)> {
    let (link, [port]) = connect(limits)?;
    let thread = std::thread::Builder::new()
        .name("toolscript-worker".into())
        .stack_size(engine::STACK_BYTES);
    let thread = thread.spawn(move || engine::serve(Box::new(port)))?;
    Ok((link, Body::None, cpu::Clock::of_thread(&thread)))
}

/// A link, and a port for each of the threads that share the worker's end.
pub(super) fn connect<const N: usize>(
    limits: &Limits,
) -> io::Result<(Link, [RingPort<ThreadBell>; N])> {
    let region = Region::private()?;
    let (to_host, rung) = mpsc::unbounded_channel();
    let mut threads = Vec::new();
    let ports = std::array::from_fn(|_| {
        let (to_thread, rung) = sync_channel(1);
        threads.push(to_thread);
        RingPort::new(
            region.clone(),
            ThreadBell {
                to_host: to_host.clone(),
                rung,
            },
        )
    });
    Ok((
        Link::new(region, ChannelBell { threads, rung }, limits.frame_bytes()),
        ports,
    ))
}

pub(super) struct ThreadBell {
    /// `true` wakes the host, and `false` tells it that this thread is gone.
    to_host: mpsc::UnboundedSender<bool>,
    rung: Receiver<()>,
}

impl Drop for ThreadBell {
    fn drop(&mut self) {
        let _ = self.to_host.send(false);
    }
}

impl Bell for ThreadBell {
    fn ring(&self) {
        let _ = self.to_host.send(true);
    }

    fn wait(&self) -> io::Result<()> {
        self.rung.recv().map_err(io::Error::other)
    }
}

struct ChannelBell {
    threads: Vec<SyncSender<()>>,
    rung: mpsc::UnboundedReceiver<bool>,
}

impl HostBell for ChannelBell {
    fn ring(&self) {
        for thread in &self.threads {
            let _ = thread.try_send(());
        }
    }

    fn poll_rung(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        self.rung.poll_recv(cx).map(|rung| rung == Some(true))
    }
}
