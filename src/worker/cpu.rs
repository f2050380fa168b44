//! The processor time that a worker has used, where the system tells it.

use std::thread::JoinHandle;
use std::time::Duration;

#[derive(Clone, Copy, Default)]
pub(super) struct CpuClock {
    #[cfg(target_os = "linux")]
    id: Option<libc::clockid_t>,
}

#[cfg(target_os = "linux")]
impl CpuClock {
    pub fn of_process(pid: u32) -> Self {
        let mut id = 0;
        // SAFETY: `id` is a valid place for the result.
        let found = unsafe { libc::clock_getcpuclockid(pid as libc::pid_t, &mut id) } == 0;
        Self {
            id: found.then_some(id),
        }
    }

    pub fn of_thread(thread: &JoinHandle<()>) -> Self {
        use std::os::unix::thread::JoinHandleExt;

        let mut id = 0;
        // SAFETY: the handle keeps the thread's id valid, and `id` is a valid place for the result.
        let found =
            unsafe { libc::pthread_getcpuclockid(thread.as_pthread_t() as _, &mut id) } == 0;
        Self {
            id: found.then_some(id),
        }
    }

    pub fn read(self) -> Option<Duration> {
        let mut time = libc::timespec {
            tv_sec: 0,
            tv_nsec: 0,
        };
        // SAFETY: `time` is a valid place for the result.
        let read = unsafe { libc::clock_gettime(self.id?, &mut time) } == 0;
        read.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
    }
}

#[cfg(not(target_os = "linux"))]
impl CpuClock {
    pub fn of_process(_pid: u32) -> Self {
        Self::default()
    }

    pub fn of_thread(_thread: &JoinHandle<()>) -> Self {
        Self::default()
    }

    pub fn read(self) -> Option<Duration> {
        None
    }
}
