//! A worker in a process of its own: the host's program again, entered before `main`.

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::link::Link;
use super::{WorkerHandle, cpu};
use crate::engine;
use crate::error::Error;
use crate::limits::Limits;
use crate::protocol;

/// Makes a process a worker. Its value is the fingerprint, the transport, the host's pid and a cap
/// on memory.
const MARKER: &str = "TOOLSCRIPT_WORKER";
/// All that a worker inherits: what its program needs to load, and the time zone.
const INHERITED: [&str; 6] = [
    "TZ",
    "TZDIR",
    "LD_LIBRARY_PATH",
    "DYLD_LIBRARY_PATH",
    "DYLD_FALLBACK_LIBRARY_PATH",
    "SYSTEMROOT",
];

static CONSTRUCTOR_RAN: AtomicBool = AtomicBool::new(false);

ctor::declarative::ctor! {
    #[ctor(unsafe)]
    fn enter_if_worker() {
        CONSTRUCTOR_RAN.store(true, Relaxed);
        if let Ok(marker) = std::env::var(MARKER) {
            become_worker(&marker);
        }
    }
}

/// Returns only if the marker is another version's, whose constructor may yet run.
fn become_worker(marker: &str) {
    let fields: Vec<&str> = marker.split(' ').collect();
    let [fingerprint, transport, host, memory_cap] = fields[..] else {
        return;
    };
    if fingerprint != protocol::fingerprint() {
        return;
    }
    let (host, memory_cap) = (host.parse().unwrap_or(0), memory_cap.parse().unwrap_or(0));
    stacker::grow(engine::STACK_BYTES, || match transport {
        #[cfg(target_os = "linux")]
        "shared" => super::shared::serve(super::shared::standard_streams(), host, memory_cap),
        #[cfg(target_os = "linux")]
        "template" => {
            if let Some(ends) = super::template::serve(host) {
                super::shared::serve(ends, host, memory_cap);
            }
        }
        "pipes" => super::pipes::serve(host, memory_cap),
        _ => {}
    });
    // The host's exit handlers are not ours to run.
    // SAFETY: `_exit` only ends the process.
    unsafe { libc::_exit(0) }
}

pub(super) fn serve_if_confined(port: Box<dyn protocol::Port>, confined: io::Result<()>) {
    match confined {
        Ok(()) => engine::serve(port),
        Err(error) => engine::refuse(port, &format!("it could not be confined: {error}")),
    }
}

/// Refuses if this process was started as a worker, so that workers never multiply.
pub(super) fn check_not_a_worker() -> Result<(), Error> {
    match std::env::var_os(MARKER) {
        Some(_) => Err(Error::Isolation("it was itself started as a worker")),
        None => Ok(()),
    }
}

/// The running program, once it is sure that starting it again enters the worker loop.
pub(super) fn own_program() -> Result<PathBuf, Error> {
    if !CONSTRUCTOR_RAN.load(Relaxed) {
        return Err(Error::Isolation("toolscript's constructor did not run"));
    }
    if !super::image::is_main_program(become_worker as *const ()) {
        return Err(Error::Isolation(
            "toolscript is in a shared library, not in the program itself",
        ));
    }
    // This link stays true when the file is replaced or deleted.
    let link = Path::new("/proc/self/exe");
    if cfg!(target_os = "linux") && link.exists() {
        return Ok(link.into());
    }
    std::env::current_exe().map_err(|_| {
        Error::Isolation("its own path is unknown, as it is where /proc is not mounted")
    })
}

pub(super) fn command(program: &Path, transport: &str, limits: &Limits) -> Command {
    // Beside the heap: the allocator's waste, messages in flight, the stacks, and the program.
    let stacks = engine::STACK_BYTES + engine::PARSER_STACK_BYTES;
    let cap = 2 * limits.memory_bytes() as u64
        + 4 * limits.frame_bytes() as u64
        + stacks as u64
        + (64 << 20);
    let marker = format!(
        "{} {transport} {} {cap}",
        protocol::fingerprint(),
        std::process::id()
    );
    let inherited = INHERITED
        .iter()
        .filter_map(|name| Some((name, std::env::var_os(name)?)));
    let mut command = Command::new(program);
    command
        .env_clear()
        .envs(inherited)
        .env(MARKER, marker)
        .stderr(Stdio::null());
    // In a group of its own, a worker does not get the terminal's Ctrl-C.
    #[cfg(unix)]
    std::os::unix::process::CommandExt::process_group(&mut command, 0);
    #[cfg(windows)]
    {
        const CREATE_NEW_PROCESS_GROUP: u32 = 0x200;
        const CREATE_NO_WINDOW: u32 = 0x0800_0000;
        let flags = CREATE_NEW_PROCESS_GROUP | CREATE_NO_WINDOW;
        std::os::windows::process::CommandExt::creation_flags(&mut command, flags);
    }
    command
}

/// Starts the workers of one pool from a program.
pub(super) struct Starter {
    program: PathBuf,
    #[cfg(target_os = "linux")]
    template: Option<super::template::Template>,
}

impl Starter {
    /// A pool with this many workers gets further ones from a template.
    #[cfg(target_os = "linux")]
    const LARGE_POOL: usize = 8;

    pub fn new(program: PathBuf) -> Self {
        Self {
            program,
            #[cfg(target_os = "linux")]
            template: None,
        }
    }

    pub fn start(
        &mut self,
        limits: &Limits,
        _alive: usize,
    ) -> io::Result<(Link, WorkerHandle, cpu::CpuClock)> {
        #[cfg(target_os = "linux")]
        if super::shared::is_possible() {
            if _alive >= Self::LARGE_POOL
                && let Ok((link, pid)) = self.copy_template(limits)
            {
                let clock = cpu::CpuClock::of_process(pid.as_raw_pid() as u32);
                return Ok((link, WorkerHandle::Copy(pid), clock));
            }
            return super::shared::start(&self.program, limits).map(with_clock);
        }
        super::pipes::start(&self.program, limits).map(with_clock)
    }

    /// A template that fails is dropped, and the next start makes another.
    #[cfg(target_os = "linux")]
    fn copy_template(&mut self, limits: &Limits) -> io::Result<(Link, rustix::process::Pid)> {
        let mut template = match self.template.take() {
            Some(template) => template,
            None => super::template::Template::start(&self.program, limits)?,
        };
        let copy = template.copy(limits)?;
        self.template = Some(template);
        Ok(copy)
    }

    /// Lets go of what a pool of this size does not need.
    pub fn shrink(&mut self, _alive: usize) {
        #[cfg(target_os = "linux")]
        self.template.take_if(|_| _alive < Self::LARGE_POOL / 2);
    }
}

fn with_clock((link, child): (Link, std::process::Child)) -> (Link, WorkerHandle, cpu::CpuClock) {
    let clock = cpu::CpuClock::of_process(child.id());
    (link, WorkerHandle::Process(child), clock)
}
