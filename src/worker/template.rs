//! A process that a large pool copies its further workers from, on Linux.
//!
//! A worker that is started from the program's file has its own copy of the program's relocated
//! data, which is half of its memory. Copies of one process share that. The template never sees a
//! script, and its copies are children of the host, like any other worker.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::process::{Child, Stdio};
use std::time::Duration;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use rustix::process::Pid;

use super::link::Link;
use super::{confine, process, shared};
use crate::limits::Limits;

const CONTROL_BYTES: usize = rustix::cmsg_space!(ScmRights(2));

pub(super) struct Template {
    child: Child,
    socket: UnixStream,
}

impl Template {
    pub fn start(program: &Path, limits: &Limits) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_read_timeout(Some(Duration::from_secs(5)))?;
        let child = process::command(program, "template", limits)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .spawn()?;
        Ok(Self { child, socket })
    }

    pub fn copy(&mut self, limits: &Limits) -> io::Result<(Link, Pid)> {
        let (link, ends) = shared::connect(limits)?;
        let (ends, mut space) = (
            ends.each_ref().map(AsFd::as_fd),
            [MaybeUninit::uninit(); CONTROL_BYTES],
        );
        let mut control = SendAncillaryBuffer::new(&mut space);
        control.push(SendAncillaryMessage::ScmRights(&ends));
        rustix::net::sendmsg(
            &self.socket,
            &[IoSlice::new(&[0])],
            &mut control,
            SendFlags::NOSIGNAL,
        )?;
        let mut pid = [0; 4];
        self.socket.read_exact(&mut pid)?;
        Ok((
            link,
            Pid::from_raw(i32::from_ne_bytes(pid).max(0)).ok_or(io::ErrorKind::Other)?,
        ))
    }
}

impl Drop for Template {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

/// The template's whole life. It returns in each copy, with that worker's socket and memory.
pub(super) fn serve(host: u32) -> Option<[OwnedFd; 2]> {
    confine::detach(host, c"toolscript-fork").ok()?;
    // A copy has only the calling thread, and could inherit a lock that another holds.
    let thread_count = std::fs::read_dir("/proc/self/task").ok()?.count();
    if thread_count != 1 {
        return None;
    }
    // SAFETY: the host set this descriptor up, and nothing else in this process uses it.
    let mut socket = unsafe { UnixStream::from_raw_fd(0) };
    loop {
        let mut space = [MaybeUninit::uninit(); CONTROL_BYTES];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        rustix::net::recvmsg(
            &socket,
            &mut [IoSliceMut::new(&mut [0])],
            &mut control,
            RecvFlags::empty(),
        )
        .ok()?;
        let Some(RecvAncillaryMessage::ScmRights(mut ends)) = control.drain().next() else {
            return None;
        };
        let ends = [ends.next()?, ends.next()?];
        // SAFETY: a fork of a process with one thread, whose child goes to our parent.
        match unsafe {
            libc::syscall(
                libc::SYS_clone,
                libc::CLONE_PARENT | libc::SIGCHLD,
                0,
                0,
                0,
                0,
            )
        } {
            0 => {
                // Standard input becomes the worker's own socket, as if the host had started it.
                rustix::stdio::dup2_stdin(&ends[0]).ok()?;
                // SAFETY: as above.
                unsafe { libc::close(1) };
                let [_, memory] = ends;
                return Some([socket.into(), memory]);
            }
            pid => socket.write_all(&(pid as i32).to_ne_bytes()).ok()?,
        }
    }
}
