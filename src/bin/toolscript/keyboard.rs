//! Questions on the terminal, and the lines that answer them.

use std::io::{self, BufRead, IsTerminal, Write};

use tokio::sync::Mutex;
use tokio::sync::oneshot::{self, Receiver, error::TryRecvError};
use toolscript::printable;

/// A read cannot be called off. One that outlives its question serves the next, so that there are
/// never two readers to take each other's answers.
static READ: Mutex<Option<Receiver<io::Result<String>>>> = Mutex::const_new(None);

/// Fails without a terminal, and at the end of its input. Dropping the future withdraws the question.
pub async fn ask(question: &str) -> io::Result<String> {
    let mut read = READ.lock().await;
    // A line that came after its question was withdrawn answers nothing.
    read.take_if(|line| !matches!(line.try_recv(), Err(TryRecvError::Empty)));
    show(question)?;
    let line = read.get_or_insert_with(|| {
        let (sender, line) = oneshot::channel();
        std::thread::spawn(move || sender.send(read_line()));
        line
    });
    let line = line.await;
    *read = None;
    line.map_err(io::Error::other)?
}

/// For a command that asks nothing else meanwhile.
pub fn ask_blocking(question: &str) -> io::Result<String> {
    show(question)?;
    read_line()
}

fn show(question: &str) -> io::Result<()> {
    if !io::stdin().is_terminal() || !io::stderr().is_terminal() {
        return Err(io::ErrorKind::NotConnected.into());
    }
    // What was typed before the question is not an answer to it.
    discard_input()?;
    write!(io::stderr(), "\r\x1b[2K{}", printable(question))
}

fn read_line() -> io::Result<String> {
    let mut line = String::new();
    match io::stdin().lock().read_line(&mut line)? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(line.trim().into()),
    }
}

#[cfg(unix)]
fn discard_input() -> io::Result<()> {
    use rustix::termios::{QueueSelector, tcflush};

    Ok(tcflush(rustix::stdio::stdin(), QueueSelector::IFlush)?)
}

#[cfg(windows)]
fn discard_input() -> io::Result<()> {
    use std::os::windows::io::{AsRawHandle, RawHandle};

    unsafe extern "system" {
        fn FlushConsoleInputBuffer(console: RawHandle) -> i32;
    }
    // SAFETY: the handle stays open, and one that is no console only makes the call fail.
    if unsafe { FlushConsoleInputBuffer(io::stdin().as_raw_handle()) } == 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}
