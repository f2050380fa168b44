//! What a worker process gives up on Linux before it sees any script.

use std::collections::BTreeMap;
use std::io;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// Memory, time, the wake-up socket, and leaving.
const ALLOWED: &[libc::c_long] = &[
    libc::SYS_brk,
    libc::SYS_munmap,
    libc::SYS_mremap,
    libc::SYS_madvise,
    libc::SYS_futex,
    libc::SYS_sched_yield,
    libc::SYS_clock_gettime,
    libc::SYS_gettimeofday,
    libc::SYS_getrandom,
    libc::SYS_read,
    libc::SYS_write,
    libc::SYS_recvfrom,
    libc::SYS_sendto,
    libc::SYS_close,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_restart_syscall,
    libc::SYS_exit,
    libc::SYS_exit_group,
];

pub(super) const WORKER_NAME: &std::ffi::CStr = c"toolscript-js";

unsafe extern "C" {
    fn tzset();
}

/// Ties this process to its host, and drops what it has inherited.
pub(super) fn detach(host: u32, name: &std::ffi::CStr) -> io::Result<()> {
    // SAFETY: plain calls, made while this process has one thread.
    unsafe {
        // The signal follows the thread that started us, which the pool keeps for that reason.
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
        libc::prctl(libc::PR_SET_NAME, name.as_ptr());
        libc::setpgid(0, 0);
        // The zone's rules are read now, while files can be opened.
        tzset();
        let zone = std::env::var_os("TZ");
        libc::clearenv();
        // musl would take its absence for a change of zone.
        if let Some(zone) = zone {
            std::env::set_var("TZ", zone);
        }
    }
    if std::os::unix::process::parent_id() != host {
        return Err(io::Error::other("its parent is not the host"));
    }
    close_inherited()?;
    std::env::set_current_dir("/")?;
    lower(Resource::Core, 0)
}

/// Lets this process map `memory_cap` more than it has, and little else. It must be detached first.
pub(super) fn restrict(memory_cap: u64) -> io::Result<()> {
    lower(Resource::Data, mapped_data().unwrap_or(0) + memory_cap)?;
    seccompiler::apply_filter_all_threads(&filter().map_err(io::Error::other)?)
        .map_err(io::Error::other)?;
    if !is_confined() {
        return Err(io::Error::other(
            "under seccomp it can still open a file or a socket",
        ));
    }
    Ok(())
}

/// What already counts against the limit on data. The host's allocator may have reserved a lot.
fn mapped_data() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = status
        .lines()
        .find_map(|line| line.strip_prefix("VmData:"))?;
    let kilobytes: u64 = line.trim_end_matches("kB").trim().parse().ok()?;
    Some(kilobytes << 10)
}

fn lower(resource: Resource, to: u64) -> io::Result<()> {
    let limit = Some(to.min(getrlimit(resource).maximum.unwrap_or(u64::MAX)));
    Ok(setrlimit(
        resource,
        Rlimit {
            current: limit,
            maximum: limit,
        },
    )?)
}

fn close_inherited() -> io::Result<()> {
    // SAFETY: nothing in this process has opened anything above the standard three.
    if unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) } != 0 {
        // Kernels before 5.9 lack the call.
        let names = std::fs::read_dir("/proc/self/fd")?
            .flatten()
            .map(|entry| entry.file_name());
        let open: Vec<i32> = names
            .filter_map(|name| name.to_str()?.parse().ok())
            .collect();
        for fd in open.into_iter().filter(|&fd| fd > 2) {
            // SAFETY: as above.
            unsafe { libc::close(fd) };
        }
    }
    Ok(())
}

fn filter() -> Result<BpfProgram, seccompiler::BackendError> {
    let mut rules: BTreeMap<i64, Vec<SeccompRule>> = ALLOWED
        .iter()
        .map(|&call| (call as _, Vec::new()))
        .collect();
    let executable = SeccompCmpOp::MaskedEq(libc::PROT_EXEC as u64);
    let never_executable = SeccompRule::new(vec![SeccompCondition::new(
        2,
        SeccompCmpArgLen::Dword,
        executable,
        0,
    )?])?;
    for call in [libc::SYS_mmap, libc::SYS_mprotect] {
        rules.insert(call as _, vec![never_executable.clone()]);
    }
    // An error rather than a kill, since the host's allocator may try calls that it can do without.
    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    SeccompFilter::new(
        rules,
        refuse,
        SeccompAction::Allow,
        std::env::consts::ARCH.try_into()?,
    )?
    .try_into()
}

/// Every worker tries for itself.
fn is_confined() -> bool {
    let refused =
        |error: Option<io::Error>| error.and_then(|e| e.raw_os_error()) == Some(libc::EPERM);
    refused(std::fs::File::open("/").err())
        && refused(std::os::unix::net::UnixDatagram::unbound().err())
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    const CHILD: &str = "TOOLSCRIPT_TEST_CONFINED";

    #[test]
    fn a_confined_process_can_open_no_file_or_socket_and_start_no_program() {
        if std::env::var_os(CHILD).is_none() {
            let name = std::thread::current().name().unwrap().to_owned();
            let child = Command::new(std::env::current_exe().unwrap())
                .args([&name, "--exact"])
                .env(CHILD, "1")
                .env("TZ", "Asia/Tokyo")
                .output();
            assert_eq!(child.unwrap().status.code(), Some(42));
            return;
        }
        assert!(!super::is_confined());
        // An allocator such as mimalloc maps this much at once, which must not count against the cap.
        let _reserved = memmap2::MmapMut::map_anon(1 << 30).unwrap();
        super::detach(std::os::unix::process::parent_id(), super::WORKER_NAME).unwrap();
        super::restrict(64 << 20).unwrap();
        assert!(memmap2::MmapMut::map_anon(32 << 20).is_ok());
        assert!(memmap2::MmapMut::map_anon(128 << 20).is_err());
        let errors = [
            std::fs::read("/proc/self/status").err(),
            std::net::TcpListener::bind("127.0.0.1:0").err(),
            Command::new("/bin/true").status().err(),
        ];
        assert!(
            errors
                .iter()
                .all(|error| error.as_ref().unwrap().raw_os_error() == Some(libc::EPERM))
        );
        assert_eq!(
            Vec::from_iter(std::env::vars()),
            [("TZ".into(), "Asia/Tokyo".into())]
        );
        std::process::exit(42);
    }
}
