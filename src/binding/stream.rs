//! Values that come in their own time, such as a session's events or the result of a check.

use std::task::Poll;

use futures::StreamExt;
use futures::stream::BoxStream;
use serde_json::Value;

use super::notifier::Notifier;

pub struct Stream {
    values: BoxStream<'static, Value>,
    pub notifier: Notifier,
}

impl Stream {
    pub(super) fn new(values: impl futures::Stream<Item = Value> + Send + 'static) -> Self {
        Self {
            values: values.fuse().boxed(),
            notifier: Notifier::default(),
        }
    }

    pub(super) fn once(value: impl Future<Output = Value> + Send + 'static) -> Self {
        Self::new(futures::stream::once(value))
    }

    /// The next value as JSON. After `Pending`, wait for the notifier.
    pub fn poll(&mut self) -> Poll<Option<String>> {
        match self.notifier.poll(|cx| self.values.poll_next_unpin(cx)) {
            Some(next) => Poll::Ready(next.map(|value| value.to_string())),
            None => Poll::Pending,
        }
    }

    /// Blocks the thread until the next value.
    pub fn wait(&mut self) -> Option<String> {
        futures::executor::block_on(self.values.next()).map(|value| value.to_string())
    }

    /// Ends it, also for one who waits.
    pub fn close(&mut self) {
        self.values = futures::stream::empty().boxed();
        self.notifier.waker().wake();
    }
}
