//! A run that a host's language steps.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures::channel::oneshot;
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::Value;

use super::hooks::{Inbox, Questions};
use super::notifier::Notifier;
use super::{Result, from_json, message, to_json};
use crate::{Approval, Media, ModelOverride, Output, Report, Step};

/// A call to make, or one that an approval hook is asked about.
pub struct JsonCall {
    pub call: crate::Call,
    pub args: Arc<Value>,
    /// For a question, which of the session's hooks is asked.
    pub hook: usize,
    pub(super) reply: Mutex<Option<oneshot::Sender<Approval>>>,
}

impl JsonCall {
    fn new(call: crate::Call, args: Value) -> Self {
        Self {
            call,
            args: Arc::new(args),
            hook: 0,
            reply: Mutex::default(),
        }
    }

    /// Answers the question that this is.
    pub fn reply(&self, approval: &str) -> Result<()> {
        let approval = from_json(approval)?;
        self.reply.lock().take().map(|reply| reply.send(approval));
        Ok(())
    }
}

pub enum Next {
    Call(JsonCall),
    Question(JsonCall),
    /// The id of a call that needs approval, in a session with no hook.
    Unasked(String),
    Cancel(String),
    /// The script has set a timer that the host keeps. [`JsonRun::awaited`] lists it.
    Timer,
    Idle,
    Done(Box<Report>),
}

/// What a run waits for from its host.
#[derive(Default)]
pub struct Awaited {
    pub calls: Vec<JsonCall>,
    pub questions: Vec<JsonCall>,
    /// Each id, with the delay in milliseconds.
    pub timers: Vec<(String, u128)>,
}

/// What a result asks of the host.
#[derive(Deserialize)]
struct ResultOptions {
    media: Vec<Media>,
    terminate_turn: bool,
    /// The empty string asks for the default model.
    model_override: Option<String>,
}

pub fn with_options(output: Output, json: &str) -> Result<Output> {
    let options: ResultOptions = from_json(json)?;
    let mut output = options.media.into_iter().fold(output, Output::attach);
    if options.terminate_turn {
        output = output.terminate_turn();
    }
    Ok(match options.model_override {
        None => output,
        Some(model) if model.is_empty() => output.override_model(ModelOverride::Cleared),
        Some(model) => output.override_model(ModelOverride::Set(model)),
    })
}

pub struct JsonRun {
    run: crate::Run,
    inbox: Inbox,
    /// A step that came before it was asked for.
    early: Option<Step>,
    pub notifier: Notifier,
}

impl JsonRun {
    pub(super) fn new(run: crate::Run, questions: &Questions) -> Result<Self> {
        let notifier = Notifier::default();
        let inbox = questions.open(run.id(), notifier.waker());
        let inbox =
            inbox.ok_or_else(|| format!("the run {} is being resumed already", run.id()))?;
        Ok(Self {
            run,
            inbox,
            early: None,
            notifier,
        })
    }

    /// Hands the script to its worker, which then works while the host gets ready to poll.
    pub(super) fn begin(mut self) -> Self {
        let waker = self.notifier.waker();
        if let Poll::Ready(step) = self.run.poll_next(&mut Context::from_waker(&waker)) {
            self.early = Some(step);
        }
        self
    }

    /// The next step, or `None` if the notifier has to be waited for.
    pub fn poll(&mut self) -> Option<Next> {
        self.early.take().map(next).or_else(|| {
            self.notifier.poll(|cx| match self.inbox.take() {
                Some(question) => Poll::Ready(Next::Question(question)),
                None => self.run.poll_next(cx).map(next),
            })
        })
    }

    /// The caller polls next.
    pub fn answer(&mut self, id: &str, output: Output) -> Result<()> {
        self.notifier.stop_waiting();
        self.run.answer(id, Ok(output)).map_err(message)
    }

    /// The caller polls next.
    pub fn fail(&mut self, id: &str, error: &str) -> Result<()> {
        self.notifier.stop_waiting();
        self.run.answer(id, Err(from_json(error)?)).map_err(message)
    }

    pub fn decide(&mut self, id: &str, approval: &str) -> Result<()> {
        self.run.decide(id, from_json(approval)?).map_err(message)
    }

    pub fn cancel(&mut self) {
        self.run.cancel();
    }

    pub fn fire(&mut self, id: &str) -> Result<()> {
        self.run.fire(id).map_err(message)
    }

    /// Ends the run with a failure of the host's.
    pub fn abort(&mut self, failure: &str) -> Result<()> {
        self.run.fail(from_json(failure)?);
        Ok(())
    }

    /// A restored run gives no steps for these.
    pub fn awaited(&mut self) -> Awaited {
        let mut awaited = Awaited::default();
        for step in self.run.outstanding() {
            match step {
                Step::Call { call, args } => awaited.calls.push(JsonCall::new(call, args)),
                Step::Approve { call, args } => awaited.questions.push(JsonCall::new(call, args)),
                Step::Timer { id, delay } => awaited.timers.push((id, delay.as_millis())),
                Step::Cancel(_) | Step::Idle | Step::Done(_) => {}
            }
        }
        awaited
    }

    pub fn take_entries(&mut self) -> Result<String> {
        to_json(&self.run.take_entries().map_err(message)?)
    }
}

fn next(step: Step) -> Next {
    match step {
        Step::Call { call, args } => Next::Call(JsonCall::new(call, args)),
        Step::Approve { call, .. } => Next::Unasked(call.id()),
        Step::Cancel(id) => Next::Cancel(id),
        Step::Done(report) => Next::Done(report),
        Step::Timer { .. } => Next::Timer,
        Step::Idle => Next::Idle,
    }
}
