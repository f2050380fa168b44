//! Nested calls for an editor, over the Agent Client Protocol.
//!
//! An agent makes one [`Editor`] for each ACP session. Each nested call then appears as its own
//! `tool_call`, approval is `session/request_permission`, and `session/cancel` cancels the run.
//! The calls go through the usual pipeline, so retained context, media and termination are as in
//! any other session.

use std::collections::HashMap;
use std::sync::Arc;

use agent_client_protocol::Client;
use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::{
    ContentBlock, ImageContent, PermissionOption, PermissionOptionKind as Choice,
    RequestPermissionOutcome, RequestPermissionRequest, SessionId, SessionNotification,
    SessionUpdate, ToolCall, ToolCallStatus, ToolCallUpdate, ToolCallUpdateFields,
};
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    Approval, Call, CallStatus, CallSummary, CancellationToken, Ending, EventKind, Events, Exec,
    Report, Session, SessionBuilder,
};

/// How much of a result an editor is shown.
const SHOWN_BYTES: usize = 16 << 10;
const CHOICES: [(&str, &str, Choice); 4] = [
    ("allow", "Allow", Choice::AllowOnce),
    (
        "allow_always",
        "Always allow this tool",
        Choice::AllowAlways,
    ),
    ("reject", "Reject", Choice::RejectOnce),
    (
        "reject_always",
        "Always reject this tool",
        Choice::RejectAlways,
    ),
];

/// A toolscript session whose calls are shown in one ACP session. Clones share it.
#[derive(Clone)]
pub struct Editor {
    session: Session,
    reporter: Arc<Reporter>,
    cancellation: Arc<Mutex<CancellationToken>>,
}

struct Reporter {
    connection: ConnectionTo<Client>,
    session_id: SessionId,
    /// The calls that the editor knows of, and whether it has been told of their end.
    shown: Mutex<HashMap<String, bool>>,
    /// The calls of runs that are over, to be forgotten when no listener has their events still to show.
    over: Mutex<Vec<String>>,
    listening: tokio::sync::RwLock<()>,
    /// By tool, the answers that hold for the whole session. Locked while a question is open.
    standing: Mutex<HashMap<String, bool>>,
    /// Held while a question is open, since its answer may settle the next.
    asking: tokio::sync::Mutex<()>,
}

impl Editor {
    /// Builds a session from `setup`. The editor is asked about the tools that
    /// [need approval](crate::Traits::needs_approval).
    pub fn new(
        connection: ConnectionTo<Client>,
        session_id: SessionId,
        setup: SessionBuilder,
    ) -> Self {
        let reporter = Arc::new(Reporter {
            connection,
            session_id,
            shown: Mutex::default(),
            over: Mutex::default(),
            listening: Default::default(),
            standing: Default::default(),
            asking: Default::default(),
        });
        let (asking, showing) = (reporter.clone(), reporter.clone());
        let setup = setup
            .approve(move |call, args| asking.clone().approve(call, args))
            .observe(move |call, response| {
                if let Ok(output) = response {
                    let text = output.text();
                    let media = output
                        .attachments()
                        .iter()
                        .filter(|media| media.is_image())
                        .map(|image| {
                            ContentBlock::Image(ImageContent::new(
                                image.base64(),
                                image.mime_type(),
                            ))
                        });
                    let content =
                        std::iter::once(text[..text.floor_char_boundary(SHOWN_BYTES)].into())
                            .chain(media.map(Into::into));
                    showing.update(
                        call.id(),
                        ToolCallUpdateFields::new().content(content.collect::<Vec<_>>()),
                    );
                }
            });
        Self {
            session: setup.build(),
            reporter,
            cancellation: Arc::default(),
        }
    }

    /// The session, for its definitions and to make the calls that [`run`](Self::run) takes.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Runs a top-level call. All of its updates are sent before this returns. Call it from a task
    /// of its own, such as [`ConnectionTo::spawn`], so that the connection can take in answers.
    pub async fn run(&self, exec: Exec) -> Report {
        let listening = self.reporter.listening.read().await;
        let mut events = self.session.events();
        let mut exec = exec.cancel_on(self.cancellation.lock().clone());
        let report = loop {
            tokio::select! {
                biased;
                Some(event) = events.next() => self.reporter.show(&event.kind),
                report = &mut exec => break report,
            }
        };
        self.reporter.catch_up(&mut events, &report);
        drop(listening);
        self.reporter.forget(&report);
        report
    }

    /// Cancels the calls that are running. Call it on `session/cancel`.
    pub fn cancel(&self) {
        std::mem::take(&mut *self.cancellation.lock()).cancel();
    }
}

impl std::fmt::Debug for Editor {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Editor")
            .field("session_id", &self.reporter.session_id)
            .finish_non_exhaustive()
    }
}

impl Reporter {
    fn send(&self, update: SessionUpdate) {
        // A closed connection is for the agent's own loop to notice.
        let _ = self
            .connection
            .send_notification(SessionNotification::new(self.session_id.clone(), update));
    }

    fn update(&self, id: String, fields: ToolCallUpdateFields) {
        self.send(SessionUpdate::ToolCallUpdate(ToolCallUpdate::new(
            id, fields,
        )));
    }

    /// A hook and the events may each be the first to hear of a call.
    fn announce(&self, id: &str, tool: &str, args: Option<Value>) {
        let mut shown = self.shown.lock();
        if !shown.contains_key(id) {
            shown.insert(id.into(), false);
            self.send(SessionUpdate::ToolCall(
                ToolCall::new(id.to_owned(), crate::printable(tool))
                    .name(tool.to_owned())
                    .raw_input(args),
            ));
        } else if args.is_some() && !shown[id] {
            self.update(id.into(), ToolCallUpdateFields::new().raw_input(args));
        }
    }

    fn show(&self, event: &EventKind) {
        match event {
            EventKind::CallQueued(call) => self.announce(&call.id, &call.tool, None),
            EventKind::CallStarted(call) => self.show_status(call),
            EventKind::CallEnded(call) => self.show_status(call),
            _ => {}
        }
    }

    fn show_status(&self, call: &CallSummary) {
        self.announce(&call.id, &call.tool, None);
        let (status, problem) = match call.status {
            CallStatus::NotStarted if call.ended.is_none() => return,
            CallStatus::Running => (ToolCallStatus::InProgress, None),
            CallStatus::Done => (ToolCallStatus::Completed, None),
            CallStatus::NotStarted => (ToolCallStatus::Failed, Some("It was not started.")),
            _ => (
                ToolCallStatus::Failed,
                Some(
                    call.error
                        .as_deref()
                        .unwrap_or("It was cut off, so its outcome is unknown."),
                ),
            ),
        };
        let mut shown = self.shown.lock();
        if let Some(has_ended @ false) = shown.get_mut(&call.id) {
            *has_ended = call.ended.is_some();
            let fields = ToolCallUpdateFields::new()
                .status(status)
                .content(problem.map(|problem| vec![problem.into()]));
            self.update(call.id.clone(), fields);
        }
    }

    /// Events can be missed, in a flood or while a run has yielded, so the report has the last word.
    fn catch_up(&self, events: &mut Events, report: &Report) {
        std::iter::from_fn(|| events.try_next()).for_each(|event| self.show(&event.kind));
        report
            .calls()
            .iter()
            .filter(|call| call.ended.is_some())
            .for_each(|call| self.show_status(call));
    }

    fn forget(&self, report: &Report) {
        let mut over = self.over.lock();
        if !matches!(report.ending(), Ending::Yielded | Ending::Paused) {
            over.extend(report.calls().iter().map(|call| call.id.clone()));
        }
        if let Ok(_alone) = self.listening.try_write() {
            let mut shown = self.shown.lock();
            for id in over.drain(..) {
                shown.remove(&id);
            }
        }
    }

    async fn approve(self: Arc<Self>, call: Call, args: Arc<Value>) -> Approval {
        let (id, tool) = (call.id(), call.tool().name());
        self.announce(&id, tool, Some((*args).clone()));
        if !call.tool().traits().needs_approval {
            return Approval::Allow;
        }
        let remembered = || self.standing.lock().get(tool).copied();
        let mut _open = None;
        if remembered().is_none() {
            _open = Some(self.asking.lock().await);
        }
        let mut allowed = remembered();
        if allowed.is_none() {
            let about = ToolCallUpdateFields::new()
                .title(crate::printable(tool))
                .name(tool.to_owned())
                .raw_input((*args).clone());
            let options = CHOICES
                .map(|(id, name, kind)| PermissionOption::new(id, name, kind))
                .into();
            let request = RequestPermissionRequest::new(
                self.session_id.clone(),
                ToolCallUpdate::new(id, about),
                options,
            );
            if let Ok(response) = self.connection.send_request(request).block_task().await
                && let RequestPermissionOutcome::Selected(selected) = response.outcome
                && let Some((_, _, choice)) = CHOICES
                    .iter()
                    .find(|known| known.0 == &*selected.option_id.0)
            {
                allowed = Some(matches!(choice, Choice::AllowOnce | Choice::AllowAlways));
                if matches!(choice, Choice::AllowAlways | Choice::RejectAlways) {
                    self.standing
                        .lock()
                        .insert(tool.into(), *choice == Choice::AllowAlways);
                }
            }
        }
        if allowed == Some(true) {
            Approval::Allow
        } else {
            Approval::Deny("the user did not approve it".into())
        }
    }
}
