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
#[cfg(target_os = "linux")]
mod template;
mod thread;

use std::io;
use std::path::PathBuf;
use std::process::{Child, ExitStatus};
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
    /// A child of ours that was copied from a template.
    #[cfg(target_os = "linux")]
    Copy(rustix::process::Pid),
    /// A thread, which ends by itself once its link is closed, or a process that has been reaped.
    None,
}

impl Body {
    fn kill(&mut self) {
        match self {
            Self::Process(child) => drop(child.kill()),
            #[cfg(target_os = "linux")]
            Self::Copy(pid) => {
                rustix::process::kill_process(*pid, rustix::process::Signal::KILL).unwrap_or(())
            }
            Self::None => {}
        }
    }

    fn reap(&mut self) -> Option<ExitStatus> {
        match std::mem::replace(self, Self::None) {
            Self::Process(mut child) => child.wait().ok(),
            #[cfg(target_os = "linux")]
            Self::Copy(pid) => {
                let waited = rustix::io::retry_on_intr(|| {
                    rustix::process::waitpid(Some(pid), rustix::process::WaitOptions::empty())
                });
                Some(std::os::unix::process::ExitStatusExt::from_raw(
                    waited.ok()??.1.as_raw(),
                ))
            }
            Self::None => None,
        }
    }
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
        self.body.kill();
        self.body.reap().map_or("the worker died".into(), |status| {
            format!("the worker died ({status})")
        })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.link.set_stopped(true);
        self.body.kill();
        let _ = self.keeper.send(pool::Job::Reap(std::mem::replace(
            &mut self.body,
            Body::None,
        )));
    }
}
