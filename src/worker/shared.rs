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
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::runtime::{Handle, Id};

use super::link::{HostBell, Link};
use super::ring::{Bell, REGION_BYTES, Region, RingPort};
use super::{confine, process};
use crate::engine;
use crate::limits::Limits;

pub(super) fn start(program: &Path, limits: &Limits) -> io::Result<(Link, Child)> {
    let memory = sealed_memory()?;
    let region = Region::new(MmapRaw::map_raw(&memory)?)?;
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let child = process::command(program, "shared", limits).stdin(OwnedFd::from(theirs)).stdout(memory).spawn()?;
    let bell = SocketBell { socket: Arc::new(ours), registration: None };
    Ok((Link::new(region, bell, limits.frame_bytes()), child))
}

/// Memory of a fixed size: a worker that could shrink it would crash the host.
fn sealed_memory() -> io::Result<File> {
    // SAFETY: the name is a C string.
    let fd = unsafe { libc::memfd_create(c"toolscript".as_ptr(), libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING) };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and ours.
    let mut memory = unsafe { File::from_raw_fd(fd) };
    memory.set_len(REGION_BYTES as u64)?;
    // At the end, whatever another constructor of the program prints is refused.
    io::Seek::seek(&mut memory, io::SeekFrom::End(0))?;
    // SAFETY: a plain call on our descriptor.
    match unsafe { libc::fcntl(fd, libc::F_ADD_SEALS, libc::F_SEAL_SHRINK | libc::F_SEAL_GROW | libc::F_SEAL_SEAL) } {
        0 => Ok(memory),
        _ => Err(io::Error::last_os_error()),
    }
}

/// The worker's whole life.
pub(super) fn serve(host: u32, memory_cap: u64) {
    // SAFETY: the host set these two descriptors up, and nothing else in this process uses them.
    let (socket, memory) = unsafe { (UnixStream::from_raw_fd(0), File::from_raw_fd(1)) };
    let Ok(region) = MmapRaw::map_raw(&memory).and_then(Region::new) else { return };
    drop(memory);
    let port = Box::new(RingPort::new(region, socket));
    keep_freed_memory();
    match confine::this_process(host, memory_cap) {
        Ok(()) => engine::serve(port),
        Err(error) => engine::refuse(port, &format!("it could not be confined: {error}")),
    }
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

impl Bell for UnixStream {
    fn ring(&self) {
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

struct SocketBell {
    socket: Arc<UnixStream>,
    /// A worker can outlive a tokio runtime, or serve several in turn.
    registration: Option<(Id, AsyncFd<Arc<UnixStream>>)>,
}

impl HostBell for SocketBell {
    fn ring(&self) {
        Bell::ring(&*self.socket);
    }

    fn poll_rung(&mut self, cx: &mut Context<'_>) -> Poll<bool> {
        let runtime = Handle::current().id();
        if self.registration.as_ref().is_none_or(|(registered, _)| *registered != runtime) {
            self.registration = None;
            // SAFETY: the registration shares ownership of the socket, which is never replaced.
            let registered = unsafe { AsyncFd::register_with_interest(self.socket.clone(), Interest::READABLE) };
            self.registration = registered.ok().map(|socket| (runtime, socket));
        }
        let Some((_, socket)) = &self.registration else { return Poll::Ready(false) };
        loop {
            let Ok(mut readable) = ready!(socket.poll_read_ready(cx)) else { return Poll::Ready(false) };
            if let Ok(rung) = readable.try_io(|socket| socket.get_ref().wait()) {
                return Poll::Ready(rung.is_ok());
            }
        }
    }
}
