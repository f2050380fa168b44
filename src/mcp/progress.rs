//! Passes on to a client what a script and its tools say of their progress.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use rmcp::RoleServer;
use rmcp::model::{ProgressNotificationParam, ProgressToken};
use rmcp::service::RequestContext;
use tokio::time::Instant;

use crate::{Event, EventKind, Events, Session};

/// Clients abort a call that shows no progress: Qwen Code after 300 s, and the SDKs after 60 s.
const HEARTBEAT: Duration = Duration::from_secs(20);
/// As many as a listener can fall behind.
const LAST_EVENTS: usize = 4096;

pub(super) struct Progress<'a> {
    context: &'a RequestContext<RoleServer>,
    /// Only if the client has asked for progress.
    feed: Option<(Events, ProgressToken)>,
    /// Kept here, since `follow` may be dropped in the middle of a send.
    unsent: Option<BoxFuture<'a, ()>>,
    count: f64,
    sent_at: Instant,
}

/// The top-level call whose progress is wanted.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub id: &'a str,
    /// The run that a `wait` is for.
    pub awaited: Option<&'a str>,
}

impl<'a> Progress<'a> {
    pub fn new(session: &Session, context: &'a RequestContext<RoleServer>) -> Self {
        let feed = context
            .meta
            .get_progress_token()
            .map(|token| (session.events(), token));
        Self {
            context,
            feed,
            unsent: None,
            count: 0.0,
            sent_at: Instant::now(),
        }
    }

    /// Never returns.
    pub async fn follow(&mut self, subject: Subject<'_>) {
        while let Some((events, _)) = &mut self.feed {
            match tokio::time::timeout_at(self.sent_at + HEARTBEAT, events.next()).await {
                Ok(Some(event)) => self.pass_on(event, subject).await,
                Ok(None) => break,
                Err(_) => self.send("still running".into()).await,
            }
        }
        std::future::pending().await
    }

    /// Sends what came just before the run's report.
    pub async fn finish(&mut self, subject: Subject<'_>) {
        if let Some(unsent) = self.unsent.take() {
            unsent.await;
        }
        let Some((events, _)) = &mut self.feed else {
            return;
        };
        // A run that has yielded may go on adding to these.
        let queued: Vec<Event> = std::iter::from_fn(|| events.try_next())
            .take(LAST_EVENTS)
            .collect();
        for event in queued {
            self.pass_on(event, subject).await;
        }
    }

    async fn pass_on(&mut self, event: Event, subject: Subject<'_>) {
        let is_ours = event.parent_id.as_deref() == Some(subject.id)
            || Some(&*event.run_id) == subject.awaited;
        if is_ours
            && let EventKind::Notify(message) | EventKind::CallProgress { message, .. } = event.kind
        {
            self.send(message).await;
        }
    }

    async fn send(&mut self, message: String) {
        let Some((_, token)) = &self.feed else {
            return;
        };
        self.count += 1.0;
        self.sent_at = Instant::now();
        let progress =
            ProgressNotificationParam::new(token.clone(), self.count).with_message(message);
        let sending = self
            .context
            .peer
            .notify_progress(progress)
            .map(drop)
            .boxed();
        self.unsent.insert(sending).await;
        self.unsent = None;
    }
}
