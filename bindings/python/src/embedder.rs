//! An embedder whose work is done by a Python thread, which comes here for it.

use std::sync::mpsc::{Receiver, channel};

use futures::channel::oneshot;
use parking_lot::Mutex;
use pyo3::prelude::*;
use toolscript::{Embedder, ToolError};

type Reply = oneshot::Sender<Result<Vec<Vec<f32>>, String>>;

#[pyclass(frozen)]
pub struct Texts {
    batches: Mutex<Receiver<(Vec<String>, Reply)>>,
    /// For the batch that was last taken.
    reply: Mutex<Option<Reply>>,
}

pub fn new() -> (impl Embedder, Texts) {
    let (sender, batches) = channel();
    let embedder = move |texts| {
        let (reply, vectors) = oneshot::channel::<Result<Vec<Vec<f32>>, String>>();
        let _ = sender.send((texts, reply));
        async { vectors.await?.map_err(ToolError::from) }
    };
    (
        embedder,
        Texts {
            batches: Mutex::new(batches),
            reply: Mutex::default(),
        },
    )
}

#[pymethods]
impl Texts {
    /// Waits for the next batch that is still wanted. `None` once the runtime is gone.
    fn take(&self, py: Python) -> Option<Vec<String>> {
        let (texts, reply) = py.detach(|| {
            self.batches
                .lock()
                .iter()
                .find(|(_, reply)| !reply.is_canceled())
        })?;
        *self.reply.lock() = Some(reply);
        Some(texts)
    }

    fn answer(&self, vectors: Vec<Vec<f32>>) {
        self.reply
            .lock()
            .take()
            .map(|reply| reply.send(Ok(vectors)));
    }

    fn fail(&self, message: String) {
        self.reply
            .lock()
            .take()
            .map(|reply| reply.send(Err(message)));
    }
}
