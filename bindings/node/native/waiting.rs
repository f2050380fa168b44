//! How JavaScript waits for native code.

use std::task::Poll;

use napi::Result;
use napi_derive::napi;
use toolscript::binding;

#[napi]
pub struct WakeSocket {
    pub(crate) socket: binding::WakeSocket,
    /// The end for JavaScript to read, if it was made here.
    #[napi(readonly)]
    pub descriptor: Option<i32>,
}

#[cfg(unix)]
#[napi]
impl WakeSocket {
    #[napi(constructor)]
    pub fn open() -> Result<Self> {
        use std::os::fd::IntoRawFd;

        let (writer, reader) = std::os::unix::net::UnixStream::pair()?;
        reader.set_nonblocking(true)?;
        Ok(Self {
            socket: binding::WakeSocket::new(writer),
            descriptor: Some(reader.into_raw_fd()),
        })
    }
}

#[cfg(windows)]
#[napi]
impl WakeSocket {
    /// Node cannot adopt a socket on Windows, so it listens on a named pipe.
    #[napi(constructor)]
    pub fn open(pipe: String) -> Result<Self> {
        let writer = std::fs::File::options().read(true).write(true).open(pipe)?;
        Ok(Self {
            socket: binding::WakeSocket::new(writer),
            descriptor: None,
        })
    }
}

#[napi]
impl WakeSocket {
    #[napi]
    pub fn take(&self) -> Vec<u32> {
        self.socket.take()
    }
}

#[napi]
pub struct Stream(pub(crate) binding::Stream);

#[napi]
impl Stream {
    #[napi]
    pub fn connect(&self, socket: &WakeSocket, token: u32) {
        self.0.notifier.connect(&socket.socket, token);
    }

    /// The next value as JSON, the empty string at the end, or null if it has to be waited for.
    #[napi]
    pub fn poll(&mut self) -> Option<String> {
        match self.0.poll() {
            Poll::Ready(value) => Some(value.unwrap_or_default()),
            Poll::Pending => None,
        }
    }

    #[napi]
    pub fn close(&mut self) {
        self.0.close();
    }
}
