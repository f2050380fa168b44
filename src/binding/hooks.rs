//! Approval hooks. The core asks them in its own order, and each question is left for the
//! loop that steps the run.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::task::Waker;

use futures::channel::oneshot;
use parking_lot::Mutex;

use super::JsonCall;
use crate::{Approval, SessionBuilder};

/// The questions of a runtime's live runs, by run id.
#[derive(Clone, Default)]
pub(super) struct Questions(Arc<Mutex<HashMap<String, Waiting>>>);

struct Waiting {
    questions: VecDeque<JsonCall>,
    waker: Waker,
}

/// One run's questions come here while it lives.
pub(super) struct Inbox {
    all: Questions,
    run: String,
}

impl Questions {
    pub fn add_hook(&self, session: SessionBuilder, hook: usize) -> SessionBuilder {
        let all = self.clone();
        session.approve(move |call, args| {
            let (reply, answer) = oneshot::channel();
            if let Some(waiting) = all.0.lock().get_mut(call.run_id()) {
                waiting.questions.push_back(JsonCall {
                    hook,
                    call,
                    args,
                    reply: Mutex::new(Some(reply)),
                });
                waiting.waker.wake_by_ref();
            }
            async {
                answer
                    .await
                    .unwrap_or_else(|_| Approval::Deny("the approval hook gave no answer".into()))
            }
        })
    }

    /// `None` if a run with this id is live already.
    pub fn open(&self, run: &str, waker: Waker) -> Option<Inbox> {
        let mut all = self.0.lock();
        if all.contains_key(run) {
            return None;
        }
        all.insert(
            run.into(),
            Waiting {
                questions: VecDeque::new(),
                waker,
            },
        );
        Some(Inbox {
            all: self.clone(),
            run: run.into(),
        })
    }
}

impl Inbox {
    /// The next question that is still wanted.
    pub fn take(&self) -> Option<JsonCall> {
        let mut all = self.all.0.lock();
        let questions = &mut all.get_mut(&self.run)?.questions;
        let is_wanted = |question: &JsonCall| {
            question
                .reply
                .lock()
                .as_ref()
                .is_some_and(|reply| !reply.is_canceled())
        };
        std::iter::from_fn(|| questions.pop_front()).find(is_wanted)
    }
}

impl Drop for Inbox {
    fn drop(&mut self) {
        self.all.0.lock().remove(&self.run);
    }
}
