//! Approvals, and servers' own questions, by elicitation. A hook files each question, and a request that is open asks it.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;
use rmcp::model::{
    ElicitRequest, ElicitRequestParams, ElicitResult, ElicitationAction, ElicitationCapability,
};
use serde_json::Value;
use tokio::sync::{Notify, oneshot};

use super::{Answer, Elicitation};
use crate::{Approval, Call};

/// The form's one field, and its choices. A lone boolean will not do: some clients show it as the
/// whole question, so that "False" would approve the call.
const FIELD: &str = "decision";
const ONCE: &str = "Allow once";
const ALWAYS: &str = "Allow this tool for the rest of this session";
const DENY: &str = "Deny";
const REMEDY: &str = "set \"approval\": \"allow\" for the tool or its server in toolscript's configuration, \
    or start `toolscript serve` with --yes";

/// One client's questions.
#[derive(Default)]
pub(super) struct QuestionQueue {
    waiting: Mutex<VecDeque<Question>>,
    /// The top-level calls that a request is open for. Each asks its own questions.
    open_calls: Mutex<HashSet<String>>,
    /// The top-level calls, and the runs, whose client has been sent away with a question. It may
    /// never come back, so they start nothing until it does.
    held: Mutex<HashSet<String>>,
    remembered: Mutex<HashSet<String>>,
    changed: Notify,
    numbers: AtomicU64,
}

pub(super) struct Question {
    pub call: Call,
    /// Tells it from the others that a stateless client is sent with it.
    pub key: String,
    topic: Topic,
}

enum Topic {
    Approval(Arc<Value>, oneshot::Sender<Approval>),
    Server(Box<Elicitation>, oneshot::Sender<Answer>),
}

/// Marks a top-level call as having an open request, while it lives.
pub(super) struct OpenCall {
    questions: Arc<QuestionQueue>,
    pub id: String,
}

/// While it lives, no further call starts.
pub(super) struct Hold {
    questions: Arc<QuestionQueue>,
    id: String,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.questions.held.lock().remove(&self.id);
        self.questions.changed.notify_waiters();
    }
}

impl QuestionQueue {
    /// The approval hook.
    pub async fn approve(self: Arc<Self>, call: Call, args: Arc<Value>) -> Approval {
        let approval = self.decide(&call, args).await;
        loop {
            let changed = self.changed.notified();
            if !self.is_held(&call) {
                return approval;
            }
            changed.await;
        }
    }

    fn is_held(&self, call: &Call) -> bool {
        let held = self.held.lock();
        held.contains(call.run_id()) || call.parent_id().is_some_and(|id| held.contains(id))
    }

    /// `id` is that of a top-level call or of a run.
    pub fn hold(self: &Arc<Self>, id: String) -> Hold {
        self.held.lock().insert(id.clone());
        Hold {
            questions: self.clone(),
            id,
        }
    }

    async fn decide(&self, call: &Call, args: Arc<Value>) -> Approval {
        while call.tool().traits().needs_approval
            && !self.remembered.lock().contains(call.tool().name())
        {
            let (reply, answer) = oneshot::channel();
            self.file(call, call.id(), Topic::Approval(args.clone(), reply));
            // A question that its request dropped is filed again.
            if let Ok(approval) = answer.await {
                return approval;
            }
        }
        Approval::Allow
    }

    /// The hook for a server's questions.
    pub async fn elicit(self: Arc<Self>, call: Call, question: Elicitation) -> Answer {
        let key = format!("{}.{}", call.id(), self.numbers.fetch_add(1, Relaxed));
        loop {
            let (reply, answer) = oneshot::channel();
            self.file(
                &call,
                key.clone(),
                Topic::Server(question.clone().into(), reply),
            );
            if let Ok(answer) = answer.await {
                return answer;
            }
        }
    }

    fn file(&self, call: &Call, key: String, topic: Topic) {
        let call = call.clone();
        self.waiting.lock().push_back(Question { call, key, topic });
        self.changed.notify_waiters();
    }

    pub fn open_call(self: &Arc<Self>, id: String) -> OpenCall {
        self.open_calls.lock().insert(id.clone());
        OpenCall {
            questions: self.clone(),
            id,
        }
    }

    pub fn answer(&self, question: Question, answer: Option<ElicitResult>) {
        match question.topic {
            Topic::Approval(_, reply) => drop(reply.send(self.approval(&question.call, answer))),
            Topic::Server(_, reply) => drop(reply.send(answer.into())),
        }
    }

    /// Only an acceptance allows the call, with a choice that allows it or with none.
    fn approval(&self, call: &Call, answer: Option<ElicitResult>) -> Approval {
        let choice = answer
            .filter(|answer| answer.action == ElicitationAction::Accept)
            .map(|answer| answer.content.unwrap_or_default()[FIELD].clone());
        match choice {
            Some(choice) if choice.is_null() || choice == ONCE => Approval::Allow,
            Some(choice) if choice == ALWAYS => {
                let tool = call.tool().name();
                self.remembered.lock().insert(tool.into());
                Approval::Allow
            }
            Some(_) => Approval::Deny("the user did not approve it".into()),
            // A client with no user declines, and that looks the same as a user who does.
            None => Approval::Deny(format!(
                "the user did not approve it. If this client cannot ask anyone, the user can {REMEDY}"
            )),
        }
    }
}

impl OpenCall {
    /// From now on, any request may ask this call's questions.
    pub fn leave(&self) {
        self.questions.open_calls.lock().remove(&self.id);
        self.questions.changed.notify_waiters();
    }

    /// The next question of this call, or of a run that has yielded.
    pub async fn next_question(&self) -> Question {
        loop {
            let changed = self.questions.changed.notified();
            if let Some(question) = self.take_question() {
                return question;
            }
            changed.await;
        }
    }

    /// The next such question, if one is waiting.
    pub fn take_question(&self) -> Option<Question> {
        let questions = &self.questions;
        let (mut waiting, open_calls) = (questions.waiting.lock(), questions.open_calls.lock());
        waiting.retain(|question| match &question.topic {
            Topic::Approval(_, reply) => {
                !reply.is_closed()
                    && !questions
                        .remembered
                        .lock()
                        .contains(question.call.tool().name())
            }
            Topic::Server(_, reply) => !reply.is_closed(),
        });
        let is_ours = |question: &Question| {
            let parent = question.call.parent_id();
            parent.is_none_or(|id| id == self.id || !open_calls.contains(id))
        };
        let position = waiting.iter().position(is_ours)?;
        waiting.remove(position)
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.leave();
    }
}

impl Question {
    pub fn suits(&self, client: &ElicitationCapability) -> bool {
        match &self.topic {
            Topic::Server(question, _) if question.url().is_some() => client.url.is_some(),
            _ => client.form.is_some() || client.url.is_none(),
        }
    }

    /// Returns when nobody waits for the answer any more.
    pub async fn withdrawn(&mut self) {
        match &mut self.topic {
            Topic::Approval(..) => self.call.cancellation().cancelled().await,
            Topic::Server(_, reply) => reply.closed().await,
        }
    }

    pub fn request(&self) -> ElicitRequest {
        let args = match &self.topic {
            Topic::Approval(args, _) => args,
            Topic::Server(question, _) => return ElicitRequest::new(question.relayed()),
        };
        let form = serde_json::json!({
            "type": "object",
            "properties": {
                FIELD: { "type": "string", "title": "Allow this call?", "enum": [ONCE, ALWAYS, DENY], "default": ONCE },
            },
        });
        let requested_schema = serde_json::from_value(form).expect("the form is a constant");
        // Some clients show only the first three lines.
        let message = format!(
            "Allow {:?} with these arguments?\n{}",
            self.call.tool().name(),
            crate::printable_args(args)
        );
        ElicitRequest::new(ElicitRequestParams::FormElicitationParams {
            meta: None,
            message: crate::printable(&message),
            requested_schema,
        })
    }

    pub fn cannot_be_asked(self) {
        match self.topic {
            Topic::Approval(_, reply) => drop(reply.send(Approval::Deny(format!(
                "it needs approval, and this client cannot ask for that (it lacks elicitation). To run it unasked, {REMEDY}"
            )))),
            Topic::Server(_, reply) => {
                let why = "this client cannot ask its user that (it lacks this kind of elicitation)";
                drop(reply.send(Answer::Unavailable(why.into())));
            }
        }
    }
}
