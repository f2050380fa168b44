//! Values that come in their own time: a session's events, or the result of a check.

use futures::StreamExt;
use futures::stream::BoxStream;
use parking_lot::Mutex;
use pyo3::exceptions::PyStopAsyncIteration;
use pyo3::prelude::*;
use serde_json::Value;

use crate::bell::Bell;
use crate::local::Local;

#[pyclass(frozen)]
pub struct Stream {
    values: Mutex<Local<BoxStream<'static, Value>>>,
    #[pyo3(get)]
    bell: Bell,
}

impl Stream {
    pub fn new(values: impl futures::Stream<Item = Value> + Send + 'static) -> Self {
        Self {
            values: Mutex::new(Local::new(values.fuse().boxed())),
            bell: Bell::default(),
        }
    }
}

#[pymethods]
impl Stream {
    /// The next value as JSON, or `None` if the bell has to be waited for.
    fn poll(&self) -> PyResult<Option<String>> {
        let mut values = self.values.lock();
        match self.bell.poll(|cx| values.poll_next_unpin(cx)) {
            Some(None) => Err(PyStopAsyncIteration::new_err(())),
            next => Ok(next.flatten().map(|value| value.to_string())),
        }
    }
}
