//! A worker process on Linux: its standard output is the shared memory, and its standard input a
//! socket that carries only wake-ups and the news of a death.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::Child;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use memmap2::MmapRaw;
use rustix::fs::{MemfdFlags, SealFlags};
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::{Handle, Id};

use super::link::{HostSignal, Link};
use super::ring::{REGION_BYTES, Region, RingPort, WorkerSignal};
use super::{confine, process};
use crate::limits::Limits;

/// The shared memory is a file, and a process that makes one larger than `ulimit -f` is killed.
pub(super) fn is_possible() -> bool {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Fsize).current;
    limit.is_none_or(|bytes| bytes >= REGION_BYTES as u64)
}

pub(super) fn start(program: &Path, limits: &Limits) -> io::Result<(Link, Child)> {
    let (link, [socket, memory]) = connect(limits)?;
    Ok((
        link,
        process::command(program, "shared", limits)
            .stdin(socket)
            .stdout(memory)
            .spawn()?,
    ))
}

/// A link, and the socket and the memory for the worker's end of it.
pub(super) fn connect(limits: &Limits) -> io::Result<(Link, [OwnedFd; 2])> {
    let mut memory = File::from(rustix::fs::memfd_create(
        "toolscript",
        MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
    )?);
    memory.set_len(REGION_BYTES as u64)?;
    // A worker that could shrink it would crash the host.
    rustix::fs::fcntl_add_seals(
        &memory,
        SealFlags::SHRINK | SealFlags::GROW | SealFlags::SEAL,
    )?;
    // At the end, whatever another constructor of the program prints is refused.
    io::Seek::seek(&mut memory, io::SeekFrom::End(0))?;
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let signal = SocketSignal {
        socket: Arc::new(ours),
        registration: None,
    };
    let link = Link::new(
        Region::new(MmapRaw::map_raw(&memory)?)?,
        signal,
        limits.frame_bytes(),
    );
    Ok((link, [theirs.into(), memory.into()]))
}

/// The socket and the memory of a worker that the host started itself.
pub(super) fn standard_streams() -> [OwnedFd; 2] {
    // SAFETY: the host set these two descriptors up, and nothing else in this process uses them.
    [0, 1].map(|fd| unsafe { OwnedFd::from_raw_fd(fd) })
}

/// The worker's whole life.
pub(super) fn serve([socket, memory]: [OwnedFd; 2], host: u32, memory_cap: u64) {
    let Ok(region) = MmapRaw::map_raw(&File::from(memory)).and_then(Region::new) else {
        return;
    };
    let port = Box::new(RingPort::new(region, UnixStream::from(socket)));
    keep_freed_memory();
    let detached = confine::detach(host, confine::WORKER_NAME);
    process::serve_if_confined(port, detached.and_then(|()| confine::restrict(memory_cap)));
}

/// Faulting pages in again would dominate runs with large values. The pool retires a worker that
/// has grown large.
fn keep_freed_memory() {
    // SAFETY: these only tune the allocator.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 256 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
    }
}

impl WorkerSignal for UnixStream {
    fn wake(&self) {
        // A full socket holds a wake-up already, and a closed one is noticed by the reader.
        let _ = (&*self).write(&[0]);
    }

    fn wait(&self) -> io::Result<()> {
        match (&*self).read(&mut [0; 64]) {
            Ok(0) => Err(io::ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() != io::ErrorKind::Interrupted => Err(error),
            _ => Ok(()),
        }
    }
}

struct SocketSignal {
    socket: Arc<UnixStream>,
    /// A worker can outlive a tokio runtime, or serve several in turn.
    registration: Option<(Id, AsyncFd<Arc<UnixStream>>)>,
}

impl HostSignal for SocketSignal {
    fn wake(&self) {
        WorkerSignal::wake(&*self.socket);
    }

    fn poll_woken(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let runtime = Handle::current().id();
        if self
            .registration
            .as_ref()
            .is_none_or(|(registered, _)| *registered != runtime)
        {
            self.registration = None;
            // SAFETY: the registration shares ownership of the socket, which is never replaced.
            let registered =
                unsafe { AsyncFd::register_with_interest(self.socket.clone(), Interest::READABLE) };
            self.registration = registered.ok().map(|socket| (runtime, socket));
        }
        let Some((_, socket)) = &self.registration else {
            return Poll::Ready(false);
        };
        loop {
            let Ok(mut readable) = ready!(socket.poll_read_ready(cx)) else {
                return Poll::Ready(false);
            };
            if let Ok(wakeups) = readable.try_io(|socket| socket.get_ref().wait()) {
                return Poll::Ready(wakeups.is_ok());
            }
        }
    }
}
