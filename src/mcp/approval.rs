//! Approval by elicitation. A hook files each question, and a request that is open asks it.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::{ElicitRequest, ElicitRequestParams, ElicitResult, ElicitationAction};
use serde_json::Value;
use tokio::sync::{Notify, oneshot};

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
pub(super) struct Desk {
    waiting: Mutex<VecDeque<Question>>,
    /// The top-level calls that a request is open for. Each asks its own questions.
    attended: Mutex<HashSet<String>>,
    /// The top-level calls, and the runs, whose client has been sent away with a question. It may
    /// never come back, so they start nothing until it does.
    held: Mutex<HashSet<String>>,
    remembered: Mutex<HashSet<String>>,
    changed: Notify,
}

pub(super) struct Question {
    pub call: Call,
    args: Arc<Value>,
    reply: oneshot::Sender<Approval>,
}

/// Marks a top-level call as attended while it lives.
pub(super) struct Attendance {
    desk: Arc<Desk>,
    pub id: String,
}

/// While it lives, no further call starts.
pub(super) struct Hold {
    desk: Arc<Desk>,
    id: String,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.desk.held.lock().remove(&self.id);
        self.desk.changed.notify_waiters();
    }
}

impl Desk {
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
            desk: self.clone(),
            id,
        }
    }

    async fn decide(&self, call: &Call, args: Arc<Value>) -> Approval {
        while call.tool().traits().needs_approval
            && !self.remembered.lock().contains(call.tool().name())
        {
            let (reply, answer) = oneshot::channel();
            self.waiting.lock().push_back(Question {
                call: call.clone(),
                args: args.clone(),
                reply,
            });
            self.changed.notify_waiters();
            // A question that its request dropped is filed again.
            if let Ok(approval) = answer.await {
                return approval;
            }
        }
        Approval::Allow
    }

    pub fn attend(self: &Arc<Self>, id: String) -> Attendance {
        self.attended.lock().insert(id.clone());
        Attendance {
            desk: self.clone(),
            id,
        }
    }

    /// Only an acceptance allows the call, with a choice that allows it or with none.
    pub fn answer(&self, question: Question, answer: Option<ElicitResult>) {
        let choice = answer
            .filter(|answer| answer.action == ElicitationAction::Accept)
            .map(|answer| answer.content.unwrap_or_default()[FIELD].clone());
        let approval = match choice {
            Some(choice) if choice.is_null() || choice == ONCE => Approval::Allow,
            Some(choice) if choice == ALWAYS => {
                let tool = question.call.tool().name();
                self.remembered.lock().insert(tool.into());
                Approval::Allow
            }
            Some(_) => Approval::Deny("the user did not approve it".into()),
            // A client with no user declines, and that looks the same as a user who does.
            None => Approval::Deny(format!(
                "the user did not approve it. If this client cannot ask anyone, the user can {REMEDY}"
            )),
        };
        let _ = question.reply.send(approval);
    }
}

impl Attendance {
    /// From now on, any request may ask this call's questions.
    pub fn leave(&self) {
        self.desk.attended.lock().remove(&self.id);
        self.desk.changed.notify_waiters();
    }

    /// The next question of this call, or of a run that has yielded.
    pub async fn next_question(&self) -> Question {
        loop {
            let changed = self.desk.changed.notified();
            if let Some(question) = self.take_question() {
                return question;
            }
            changed.await;
        }
    }

    /// The next such question, if one is waiting.
    pub fn take_question(&self) -> Option<Question> {
        let desk = &self.desk;
        let (mut waiting, attended) = (desk.waiting.lock(), desk.attended.lock());
        waiting.retain(|question| {
            !question.reply.is_closed()
                && !desk.remembered.lock().contains(question.call.tool().name())
        });
        let is_ours = |question: &Question| {
            let parent = question.call.parent_id();
            parent.is_none_or(|id| id == self.id || !attended.contains(id))
        };
        let position = waiting.iter().position(is_ours)?;
        waiting.remove(position)
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        self.leave();
    }
}

impl Question {
    pub fn request(&self) -> ElicitRequest {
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
            crate::printable_args(&self.args)
        );
        ElicitRequest::new(ElicitRequestParams::FormElicitationParams {
            meta: None,
            message: crate::printable(&message),
            requested_schema,
        })
    }

    pub fn cannot_be_asked(self) {
        let reason = format!(
            "it needs approval, and this client cannot ask for that (it lacks elicitation). To run it unasked, {REMEDY}"
        );
        let _ = self.reply.send(Approval::Deny(reason));
    }
}
