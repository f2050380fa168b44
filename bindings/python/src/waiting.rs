//! How Python waits for native code.

use std::net::TcpStream;
use std::task::Poll;

use parking_lot::Mutex;
use pyo3::exceptions::PyStopAsyncIteration;
use pyo3::prelude::*;
use toolscript::binding;

use crate::local::Local;

#[pyclass(frozen)]
pub struct WakeSocket(binding::WakeSocket);

#[pymethods]
impl WakeSocket {
    /// Takes over the writing end of a socket pair, which Python has detached.
    #[new]
    fn new(descriptor: u64) -> Self {
        // SAFETY: the caller gives the socket up. Any stream socket can be written as this type.
        #[cfg(unix)]
        let socket: TcpStream = unsafe { std::os::fd::FromRawFd::from_raw_fd(descriptor as _) };
        // SAFETY: as above.
        #[cfg(windows)]
        let socket: TcpStream =
            unsafe { std::os::windows::io::FromRawSocket::from_raw_socket(descriptor) };
        Self(binding::WakeSocket::new(socket))
    }

    fn take(&self) -> Vec<u32> {
        self.0.take()
    }
}

#[pyclass(frozen)]
pub struct Notifier(pub binding::Notifier);

#[pymethods]
impl Notifier {
    fn connect(&self, socket: &WakeSocket, token: u32) {
        self.0.connect(&socket.0, token);
    }
}

#[pyclass(frozen)]
pub struct Stream(Mutex<Local<binding::Stream>>);

impl From<binding::Stream> for Stream {
    fn from(stream: binding::Stream) -> Self {
        Self(Mutex::new(Local::new(stream)))
    }
}

#[pymethods]
impl Stream {
    #[getter]
    fn notifier(&self) -> Notifier {
        Notifier(self.0.lock().notifier.clone())
    }

    /// The next value as JSON, or `None` if the notifier has to be waited for.
    fn poll(&self) -> PyResult<Option<String>> {
        match self.0.lock().poll() {
            Poll::Ready(None) => Err(PyStopAsyncIteration::new_err(())),
            Poll::Ready(value) => Ok(value),
            Poll::Pending => Ok(None),
        }
    }

    /// Blocks until the next value, or the end.
    fn wait(&self, py: Python) -> Option<String> {
        py.detach(|| self.0.lock().wait())
    }
}
