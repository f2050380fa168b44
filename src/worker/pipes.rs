//! A worker process on any system: messages go over its standard input and output.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};

use bytes::BytesMut;

use super::link::Link;
use super::{process, thread};
use crate::limits::Limits;
use crate::protocol::Port;

const CHUNK_BYTES: usize = 64 << 10;

pub(super) fn start(program: &Path, limits: &Limits) -> io::Result<(Link, Child)> {
    let (link, [mut inward, mut outward]) = thread::connect(limits)?;
    let mut child = process::command(program, "pipes", limits)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()?;
    let (Some(mut stdin), Some(stdout)) = (child.stdin.take(), child.stdout.take()) else {
        return Err(io::ErrorKind::BrokenPipe.into());
    };
    std::thread::Builder::new().spawn(move || {
        let mut bytes = BytesMut::new();
        while outward.read(&mut bytes).is_ok() && stdin.write_all(&bytes).is_ok() {
            bytes.clear();
        }
    })?;
    std::thread::Builder::new()
        .spawn(move || for_each_chunk(stdout, |chunk| inward.write(chunk).is_ok()))?;
    Ok((link, child))
}

/// Until the stream ends or `take` refuses.
fn for_each_chunk(mut stream: impl Read, mut take: impl FnMut(&[u8]) -> bool) {
    let mut chunk = vec![0; CHUNK_BYTES];
    loop {
        match stream.read(&mut chunk) {
            Ok(count) if count > 0 && take(&chunk[..count]) => {}
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            _ => return,
        }
    }
}

/// The worker's whole life.
pub(super) fn serve(_host: u32, _memory_cap: u64) {
    #[cfg(target_os = "linux")]
    let detached = super::confine::detach(_host, super::confine::WORKER_NAME);
    // A thread of its own reads, so that even a busy worker ends when its host is gone. It must never
    // wait for the script, and the host sends only so much ahead.
    let (sender, chunks) = channel();
    std::thread::spawn(move || {
        let _ = sender.send(Vec::new());
        for_each_chunk(io::stdin(), |chunk| sender.send(chunk.to_vec()).is_ok());
        // SAFETY: `_exit` only ends the process.
        unsafe { libc::_exit(0) }
    });
    // That first, empty chunk says that the thread has started, which it could not do once confined.
    let _ = chunks.recv();
    #[cfg(target_os = "linux")]
    let confined = detached.and_then(|()| super::confine::restrict(_memory_cap));
    #[cfg(not(target_os = "linux"))]
    let confined = Ok(());
    process::serve_if_confined(Box::new(Pipes { chunks }), confined);
}

struct Pipes {
    chunks: Receiver<Vec<u8>>,
}

impl Port for Pipes {
    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut stdout = io::stdout().lock();
        stdout.write_all(bytes).and_then(|()| stdout.flush())
    }

    fn read(&mut self, into: &mut BytesMut) -> io::Result<()> {
        self.chunks
            .recv()
            .map(|chunk| into.extend_from_slice(&chunk))
            .map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, Instant};

    use super::*;
    use crate::protocol::{self, FromWorker, Start, ToWorker};

    fn start_busy_script() -> (Link, Child) {
        let (mut link, child) =
            start(&process::own_program().unwrap(), &Limits::default()).unwrap();
        let inputs = format!("{{\"long\":\"{}\"}}", "x".repeat(1_000_000));
        link.send(&ToWorker::Start(Start {
            source: "text(inputs.long + '!'); for (;;) {}",
            inputs: &inputs,
            view: (0, 0),
            memory_bytes: 1 << 26,
            value_bytes: 1 << 20,
            seed: [0; 32],
            clock: Default::default(),
            inherited: None,
            only_check: false,
        }));
        (link, child)
    }

    #[test]
    fn a_busy_worker_ends_with_its_host_whatever_it_has_left_unread() {
        let (mut link, mut child) = start_busy_script();
        link.send(&ToWorker::Answer(Err(&"x".repeat(1_000_000))));
        let began = Instant::now();
        let is_in_time = || began.elapsed() < Duration::from_secs(20);
        while link.backlog() > 0 && is_in_time() {
            link.flush().and_then(|_| link.receive()).unwrap();
        }
        drop(link);
        while child.try_wait().unwrap().is_none() && is_in_time() {
            std::thread::sleep(Duration::from_millis(10));
        }
        child.kill().unwrap();
        assert_eq!(child.wait().unwrap().code(), Some(0));
    }

    #[tokio::test]
    async fn a_script_runs_over_pipes_and_a_death_is_noticed() {
        let (mut link, mut child) = start_busy_script();
        let mut printed = 0;
        while let Ok(frame) = link.flush().and_then(|_| link.receive()) {
            let Some(frame) = frame else {
                std::future::poll_fn(|cx| link.poll_ready(cx, true)).await;
                continue;
            };
            if protocol::decode(&frame)
                .is_ok_and(|greeting: &str| greeting == protocol::fingerprint())
            {
                continue;
            }
            let FromWorker::Text(text) = protocol::decode(&frame).unwrap() else {
                panic!("not text")
            };
            printed = text.len();
            child.kill().unwrap();
        }
        assert_eq!(printed, 1_000_001);
        child.wait().unwrap();
    }
}
