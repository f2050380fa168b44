//! Where an engine runs: a process or a thread, kept warm in a pool.

#[cfg(target_os = "linux")]
mod confine;
mod cpu;
mod image;
mod link;
#[cfg(any(test, not(target_os = "linux")))]
mod pipes;
mod pool;
mod process;
mod ring;
#[cfg(target_os = "linux")]
mod shared;
mod thread;

use std::io;
use std::path::PathBuf;
use std::process::Child;
use std::sync::mpsc::Sender;
use std::time::Duration;

use self::link::Link;
pub(crate) use self::pool::{Lease, Need, Pool};

/// Where scripts run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// In worker processes, which are the host's own program started again. They enter the worker
    /// loop before `main`, so the host needs no set-up.
    #[default]
    Process,
    /// In worker processes started from this program, for a host that is a shared library. Any
    /// program that links the same version of toolscript will do, such as the command line.
    Program(PathBuf),
    /// On threads of the host, where it cannot start processes. `exec` still returns on time, but
    /// a script stuck in a built-in keeps its thread busy, and a fault in QuickJS is the host's.
    Thread,
}

enum Body {
    Process(Child),
    Thread,
}

/// An engine that runs one script at a time. Dropping it ends it.
pub(crate) struct Worker {
    pub link: Link,
    body: Body,
    clock: cpu::Clock,
    keeper: Sender<pool::Job>,
    used: bool,
    /// It holds the memory of a heavy run.
    heavy: bool,
}

impl Worker {
    /// The processor time used since it started, where the system tells it.
    pub fn cpu_time(&self) -> Option<Duration> {
        self.clock.read()
    }

    /// What to tell the model about an error on the link.
    pub fn explain(&mut self, error: &io::Error) -> String {
        if error.kind() != io::ErrorKind::UnexpectedEof {
            return format!("the worker was stopped because {error}");
        }
        // It has closed its socket, so it is on its way out and the wait is short.
        let status = match &mut self.body {
            Body::Process(child) => child.kill().and_then(|()| child.wait()).ok(),
            Body::Thread => None,
        };
        status.map_or("the worker died".into(), |status| format!("the worker died ({status})"))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.link.set_stopped(true);
        let mut body = std::mem::replace(&mut self.body, Body::Thread);
        if let Body::Process(child) = &mut body {
            let _ = child.kill();
        }
        let _ = self.keeper.send(pool::Job::Reap(body));
    }
}
