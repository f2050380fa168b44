//! Approval by elicitation. A hook files each question, and a request that is open asks it.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::{
    ElicitRequest, ElicitRequestParams, ElicitResult, ElicitationAction, ElicitationSchema,
};
use serde_json::Value;
use tokio::sync::{Notify, oneshot};

use crate::{Approval, Call};

/// One client's questions.
#[derive(Default)]
pub(super) struct Desk {
    waiting: Mutex<VecDeque<Question>>,
    /// The top-level calls that a request is open for. Each asks its own questions.
    attended: Mutex<HashSet<String>>,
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

impl Desk {
    /// The approval hook.
    pub async fn approve(self: Arc<Self>, call: Call, args: Arc<Value>) -> Approval {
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

    /// Lets any request ask the later questions of the call that `question` came from.
    pub fn leave_unattended(&self, question: &Question) {
        question
            .call
            .parent_id()
            .map(|id| self.attended.lock().remove(id));
    }

    /// Anything but an acceptance denies the call.
    pub fn answer(&self, question: Question, answer: Option<ElicitResult>) {
        let approval = match answer {
            Some(ElicitResult {
                action: ElicitationAction::Accept,
                content,
                ..
            }) => {
                if content.is_some_and(|content| content["remember"] == true) {
                    self.remembered
                        .lock()
                        .insert(question.call.tool().name().into());
                }
                Approval::Allow
            }
            _ => Approval::Deny("the user did not approve it".into()),
        };
        let _ = question.reply.send(approval);
    }
}

impl Attendance {
    /// The next question of this call, or of a run that has yielded.
    pub async fn next_question(&self) -> Question {
        let desk = &self.desk;
        loop {
            let changed = desk.changed.notified();
            {
                let (mut waiting, attended) = (desk.waiting.lock(), desk.attended.lock());
                waiting.retain(|q| {
                    !q.reply.is_closed() && !desk.remembered.lock().contains(q.call.tool().name())
                });
                let is_ours = |q: &Question| {
                    q.call
                        .parent_id()
                        .is_none_or(|id| id == self.id || !attended.contains(id))
                };
                if let Some(question) = waiting
                    .iter()
                    .position(is_ours)
                    .and_then(|n| waiting.remove(n))
                {
                    return question;
                }
            }
            changed.await;
        }
    }
}

impl Drop for Attendance {
    fn drop(&mut self) {
        self.desk.attended.lock().remove(&self.id);
        self.desk.changed.notify_waiters();
    }
}

impl Question {
    pub fn request(&self) -> ElicitRequest {
        let remember = serde_json::json!({
            "type": "object",
            "properties": {
                "remember": { "type": "boolean", "title": "Allow this tool for the rest of this session", "default": false },
            },
        });
        let requested_schema = serde_json::from_value(remember)
            .unwrap_or_else(|_| ElicitationSchema::new(Default::default()));
        let message = format!(
            "Allow {:?} with these arguments?\n{:#}",
            self.call.tool().name(),
            self.args
        );
        ElicitRequest::new(ElicitRequestParams::FormElicitationParams {
            meta: None,
            message: crate::printable(&message),
            requested_schema,
        })
    }

    pub fn cannot_be_asked(self) {
        let reason = "it needs approval, and this client cannot ask for that (it lacks elicitation). \
            To run it unasked, set \"approval\": \"allow\" for the tool or its server in toolscript's configuration";
        let _ = self.reply.send(Approval::Deny(reason.into()));
    }
}
