//! What a session tells a user interface while its runs go on.

use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};
use tokio::sync::broadcast;
use tokio::sync::broadcast::error::{RecvError, TryRecvError};

use crate::call::CallSummary;
use crate::clip;

const BACKLOG: usize = 4096;
const TEXT_CHARS: usize = 8192;

/// Something that happened in a run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Event {
    /// The run's id.
    pub run_id: Arc<str>,
    /// The id that the host gave the top-level call.
    pub parent_id: Option<Arc<str>>,
    /// What happened.
    pub kind: EventKind,
}

/// What an [`Event`] reports. Texts are shortened to 8,192 characters.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum EventKind {
    /// The script printed this.
    Output(String),
    /// The script passed this to `notify`.
    Notify(String),
    /// The script made a call.
    CallQueued(CallSummary),
    /// A call reached its tool.
    CallStarted(CallSummary),
    /// A tool reported progress.
    CallProgress {
        /// The call's id.
        call: String,
        /// What the tool said.
        message: String,
    },
    /// A call ended, or will never start. It comes once for each queued call. For one that
    /// waits in a paused run, it comes after the resume.
    CallEnded(CallSummary),
}

/// A session's events. A listener that falls 4,096 behind loses the oldest, and never slows a run.
#[derive(Debug)]
pub struct Events {
    receiver: broadcast::Receiver<Arc<Event>>,
    missed: u64,
}

impl Events {
    /// The next event, or `None` once the session and its runs are gone.
    pub async fn next(&mut self) -> Option<Event> {
        loop {
            match self.receiver.recv().await {
                Ok(event) => return Some(Arc::unwrap_or_clone(event)),
                Err(RecvError::Lagged(count)) => self.missed += count,
                Err(RecvError::Closed) => return None,
            }
        }
    }

    /// The next event, if one is waiting.
    pub fn try_next(&mut self) -> Option<Event> {
        loop {
            match self.receiver.try_recv() {
                Ok(event) => return Some(Arc::unwrap_or_clone(event)),
                Err(TryRecvError::Lagged(count)) => self.missed += count,
                Err(_) => return None,
            }
        }
    }

    /// How many events this listener has lost by falling behind.
    pub fn missed(&self) -> u64 {
        self.missed
    }
}

/// A session's channel, made when the first listener comes.
#[derive(Clone, Debug, Default)]
pub(crate) struct Channel(Arc<OnceLock<broadcast::Sender<Arc<Event>>>>);

impl Channel {
    pub fn subscribe(&self) -> Events {
        let sender = self.0.get_or_init(|| broadcast::Sender::new(BACKLOG));
        Events {
            receiver: sender.subscribe(),
            missed: 0,
        }
    }
}

/// One run's name on its session's channel.
#[derive(Debug)]
pub(crate) struct Publisher {
    pub id: Arc<str>,
    pub parent_id: Option<Arc<str>>,
    pub channel: Channel,
}

impl Publisher {
    pub fn is_listened(&self) -> bool {
        self.channel
            .0
            .get()
            .is_some_and(|sender| sender.receiver_count() > 0)
    }

    pub fn publish(&self, kind: impl FnOnce() -> EventKind) {
        if self.is_listened()
            && let Some(sender) = self.channel.0.get()
        {
            let event = Event {
                run_id: self.id.clone(),
                parent_id: self.parent_id.clone(),
                kind: kind(),
            };
            let _ = sender.send(Arc::new(event));
        }
    }
}

pub(crate) fn excerpt(text: &str) -> String {
    clip::middle(text, TEXT_CHARS).into_owned()
}
