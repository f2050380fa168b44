//! An embedder whose work is done in the host's language, which comes here for it.

use std::sync::Arc;

use futures::StreamExt;
use futures::channel::{mpsc, oneshot};
use parking_lot::Mutex;

use super::{Result, Stream};
use crate::{Embedder, ToolError};

pub(super) type Vectors = Result<Vec<Vec<f32>>>;

/// Takes the vectors for the batch that was last given out.
#[derive(Clone, Default)]
pub(super) struct VectorSender(Arc<Mutex<Option<oneshot::Sender<Vectors>>>>);

impl VectorSender {
    pub fn send(&self, vectors: Vectors) {
        self.0.lock().take().map(|reply| reply.send(vectors));
    }
}

/// The stream has each batch of texts that is still wanted.
pub(super) fn new(reply: VectorSender) -> (impl Embedder, Stream) {
    let (sender, batches) = mpsc::unbounded();
    let embedder = move |texts: Vec<String>| {
        let (reply, vectors) = oneshot::channel::<Vectors>();
        let _ = sender.unbounded_send((texts, reply));
        async { vectors.await?.map_err(ToolError::from) }
    };
    let wanted = batches.filter(|(_, sender)| std::future::ready(!sender.is_canceled()));
    let texts = wanted.map(move |(texts, sender)| {
        *reply.0.lock() = Some(sender);
        texts.into()
    });
    (embedder, Stream::new(texts))
}
