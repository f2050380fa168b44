//! A program that an adapter runs, which must leave nothing behind.

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::{ExitStatus, Stdio};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::{ChildStdin, ChildStdout, Command};
use tokio_util::sync::CancellationToken;

/// How long a program gets after its input closes, and again after SIGTERM.
const EXIT_WITHIN: Duration = Duration::from_millis(500);
const TAIL_BYTES: usize = 2000;

/// A command for `program`. `path` and `folder` are the `PATH` and the working directory that it
/// will get, if those are not ours.
#[cfg_attr(not(windows), expect(unused_variables))]
pub(crate) fn command(program: &OsStr, path: Option<&OsStr>, folder: Option<&Path>) -> Command {
    // Windows itself adds only `.exe` to a name, but `npx` and `qwen` are `.cmd` files.
    #[cfg(windows)]
    {
        let path = path
            .map(OsStr::to_owned)
            .or_else(|| std::env::var_os("PATH"));
        if let Ok(folder) = std::path::absolute(folder.unwrap_or(Path::new(".")))
            && let Ok(found) = which::which_in(program, path, folder)
        {
            return Command::new(found);
        }
    }
    Command::new(program)
}

/// Dropping it kills the program and all that it has started.
pub(crate) struct Child {
    process: tokio::process::Child,
    #[cfg(unix)]
    group: Option<rustix::process::Pid>,
    #[cfg(windows)]
    job: Option<win32job::Job>,
    pub stderr: Recording,
}

impl Child {
    /// Keeps the last `stderr_bytes` of standard error.
    pub fn start(
        command: &mut Command,
        stderr_bytes: usize,
    ) -> io::Result<(Self, ChildStdin, ChildStdout)> {
        #[cfg(unix)]
        command.process_group(0);
        let spawned = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn();
        let program = command.as_std().get_program().display();
        let mut process = spawned.map_err(|error| {
            io::Error::new(error.kind(), format!("cannot start {program}: {error}"))
        })?;
        let pipes = process
            .stdin
            .take()
            .zip(process.stdout.take())
            .zip(process.stderr.take());
        let ((stdin, stdout), stderr) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
        let child = Self {
            #[cfg(unix)]
            group: process
                .id()
                .and_then(|id| rustix::process::Pid::from_raw(id as i32)),
            #[cfg(windows)]
            job: Some(job_of(&process)?),
            process,
            stderr: Recording::start(stderr, stderr_bytes),
        };
        Ok((child, stdin, stdout))
    }

    /// Waits for the program, and then kills whatever it has left running.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let status = self.process.wait().await;
        self.kill();
        status
    }

    /// Asks the program to end, and then makes it. Its input should be closed first.
    pub async fn stop(&mut self) {
        if tokio::time::timeout(EXIT_WITHIN, self.wait()).await.is_ok() {
            return;
        }
        #[cfg(unix)]
        if let Some(group) = self.group {
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::TERM);
            let _ = tokio::time::timeout(EXIT_WITHIN, self.wait()).await;
        }
        self.kill();
        let _ = self.process.wait().await;
    }

    fn kill(&mut self) {
        #[cfg(unix)]
        if let Some(group) = self.group.take() {
            let _ = rustix::process::kill_process_group(group, rustix::process::Signal::KILL);
        }
        #[cfg(windows)]
        self.job.take();
        let _ = self.process.start_kill();
    }
}

/// Closing the job kills the process and its descendants, also when the host is killed.
#[cfg(windows)]
fn job_of(process: &tokio::process::Child) -> io::Result<win32job::Job> {
    let mut limits = win32job::ExtendedLimitInfo::new();
    let job = win32job::Job::create_with_limit_info(limits.limit_kill_on_job_close())?;
    if let Some(handle) = process.raw_handle() {
        job.assign_process(handle as isize)?;
    }
    Ok(job)
}

impl Drop for Child {
    fn drop(&mut self) {
        self.kill();
    }
}

/// The end of what a stream has carried.
#[derive(Clone, Default)]
pub(crate) struct Recording {
    bytes: Arc<Mutex<VecDeque<u8>>>,
    pub(crate) grew: Arc<tokio::sync::Notify>,
    ended: CancellationToken,
}

impl Recording {
    pub fn start(mut stream: impl AsyncRead + Send + Unpin + 'static, max_bytes: usize) -> Self {
        let recording = Self::default();
        let Self { bytes, grew, ended } = recording.clone();
        tokio::spawn(async move {
            let (_ended, mut chunk) = (ended.drop_guard(), vec![0; 8192]);
            while let Ok(count @ 1..) = stream.read(&mut chunk).await {
                let mut bytes = bytes.lock();
                bytes.extend(&chunk[..count]);
                let excess = bytes.len().saturating_sub(max_bytes.max(TAIL_BYTES));
                bytes.drain(..excess);
                grew.notify_one();
            }
        });
        recording
    }

    /// What was recorded, once a stream that is closing has had a moment to.
    pub async fn text(&self) -> String {
        let _ = tokio::time::timeout(Duration::from_millis(200), self.ended.cancelled()).await;
        String::from_utf8_lossy(self.bytes.lock().make_contiguous()).into_owned()
    }

    /// `problem`, followed by the last of standard error.
    pub async fn explain(&self, problem: impl std::fmt::Display) -> String {
        let text = self.text().await;
        match text[text.ceil_char_boundary(text.len().saturating_sub(TAIL_BYTES))..].trim() {
            "" => problem.to_string(),
            tail => format!("{problem}. Its stderr ends:\n{}", crate::printable(tail)),
        }
    }
}
