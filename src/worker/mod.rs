//! Where an engine runs: a process or a thread, kept warm in a pool.

#[cfg(target_os = "linux")]
mod confine;
mod cpu;
mod image;
mod keeper;
mod link;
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
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use parking_lot::Mutex;

use self::link::Link;
pub(crate) use self::pool::{Lease, Need, Pool};
use crate::protocol::{self, FromWorker};

/// How long a new worker has to say that it is one.
const GREET_WITHIN: Duration = Duration::from_secs(10);

/// What to do where no worker process can be had, in the words of each interface.
pub(crate) const WAY_OUT: &str = "To run scripts unconfined on threads instead, pass --isolation thread to the command, \
    give a package's Runtime the isolation \"thread\", or use Isolation::Thread in Rust";

/// Where scripts run.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Isolation {
    /// In worker processes, which are the host's own program started again. They enter the worker
    /// loop before `main`, so the host needs no set-up.
    #[default]
    Process,
    /// In worker processes started from this program, for a host that is a shared library. Any
    /// program that links the same version of toolscript will do, such as the command line. A run
    /// on any other fails, and says so.
    Program(PathBuf),
    /// On threads of the host, where it cannot start processes. `exec` still returns on time, but
    /// a script stuck in a built-in keeps its thread busy, and a fault in QuickJS is the host's.
    Thread,
}

/// Why a new worker cannot be used.
enum BadGreeting {
    NotAWorker(String),
    /// It is a worker, but will run nothing.
    Refusal(String),
}

enum WorkerHandle {
    Process(Child),
    /// A child of ours that was copied from a template.
    #[cfg(target_os = "linux")]
    Copy(rustix::process::Pid),
    /// A thread, which ends by itself once its link is closed, or a process that has been reaped.
    None,
}

impl WorkerHandle {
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
    /// Shared with the keeper, which ends every worker at a shutdown.
    handle: Arc<Mutex<WorkerHandle>>,
    clock: cpu::CpuClock,
    keeper: Sender<keeper::KeeperJob>,
    /// Its clock could be read when it started.
    is_measurable: bool,
    has_greeted: bool,
    used: bool,
    /// It holds the memory of a heavy run.
    heavy: bool,
}

impl Worker {
    /// The processor time used since it started, where the system tells it.
    /// A worker that has died counts as having used none, so that it is not taken for a busy one.
    pub fn cpu_time(&self) -> Option<Duration> {
        self.clock
            .read()
            .or(self.is_measurable.then_some(Duration::ZERO))
    }

    /// What to tell the model about an error on the link.
    pub fn explain(&mut self, error: &io::Error) -> String {
        if error.kind() != io::ErrorKind::UnexpectedEof {
            return format!("the worker was stopped because {error}");
        }
        // It has closed its socket, so it is on its way out and the wait is short.
        let mut handle = self.handle.lock();
        handle.kill();
        match handle.reap() {
            Some(status) => format!("the worker died ({status})"),
            None => "the worker died".into(),
        }
    }

    /// Waits for the first frame, in which a worker says which build it is. A program of another
    /// version does not become a worker at all, and so exits or stays silent.
    async fn greet(&mut self) -> Result<(), BadGreeting> {
        let link = &mut self.link;
        let first_frame = async {
            loop {
                match link.receive() {
                    Ok(None) => std::future::poll_fn(|cx| link.poll_ready(cx, true)).await,
                    Ok(Some(frame)) => return Ok(frame),
                    Err(error) => return Err(error),
                }
            }
        };
        let frame = match tokio::time::timeout(GREET_WITHIN, first_frame).await {
            Ok(Ok(frame)) => frame,
            Ok(Err(error)) => return Err(BadGreeting::NotAWorker(self.explain(&error))),
            Err(_) => {
                let why = format!("it said nothing for {} s", GREET_WITHIN.as_secs());
                return Err(BadGreeting::NotAWorker(why));
            }
        };
        let greeting: &str = protocol::decode(&frame).unwrap_or_default();
        let (fingerprint, refusal) = greeting.split_once(' ').unwrap_or((greeting, ""));
        if fingerprint != protocol::fingerprint() {
            return Err(BadGreeting::NotAWorker(
                "its greeting is of another version".into(),
            ));
        }
        if !refusal.is_empty() {
            return Err(BadGreeting::Refusal(
                crate::clip::line(refusal, 500).to_string(),
            ));
        }
        self.has_greeted = true;
        Ok(())
    }

    /// Reads on through a stopped run's last messages. Gives whether it was heavy, once it is done.
    fn skip_to_done(&mut self) -> io::Result<Option<bool>> {
        self.link.flush()?;
        // More than the ring holds would mean that the script is still writing.
        for _ in 0..ring::REGION_BYTES {
            let Some(frame) = self.link.receive()? else {
                break;
            };
            if let FromWorker::Done(_, usage) = protocol::decode(&frame)? {
                return Ok(Some(usage.heavy));
            }
        }
        Ok(None)
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.link.set_stopped(true);
        self.handle.lock().kill();
        let _ = self
            .keeper
            .send(keeper::KeeperJob::Reap(self.handle.clone()));
    }
}
