//! How Python waits for native code.

use std::task::Poll;

use parking_lot::Mutex;
use pyo3::exceptions::PyStopAsyncIteration;
use pyo3::prelude::*;
use toolscript::binding::{self, Door};

use crate::local::Local;

#[pyclass(frozen)]
pub struct Bell(pub binding::Bell);

#[pymethods]
impl Bell {
    /// Gives a descriptor, for the caller to close, that is readable after each ring. Each bell has
    /// a door of its own, since a run may be on any event loop.
    fn connect(&self) -> PyResult<i32> {
        let (door, descriptor) = Door::open()?;
        self.0.connect(&door, 0);
        Ok(descriptor)
    }

    fn disconnect(&self) {
        self.0.disconnect();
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
    fn bell(&self) -> Bell {
        Bell(self.0.lock().bell.clone())
    }

    /// The next value as JSON, or `None` if the bell has to be waited for.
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
