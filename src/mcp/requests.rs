//! One client's `tools/call` requests: run, report progress, ask for approval, answer.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ClientResult, ContentBlock,
    InputRequest, InputRequiredResult, MetaObject, RequestStateCodec, SealOptions,
};
use rmcp::service::{PeerRequestOptions, RequestContext};
use rmcp::{ErrorData, RoleServer};
use serde_json::Value;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::pending;
use super::progress::{Progress, Subject};
use super::questions::{Hold, OpenCall, Question, QuestionQueue};
use crate::catalog::{EXEC, WAIT};
use crate::{Ending, Media, Report, Session, SessionBuilder};

/// How long a run waits for a stateless client to come back with an answer.
const PARKED_FOR: Duration = Duration::from_secs(15 * 60);
/// How long such a run may hold up others. A client cannot say that it has given up on a question,
/// and a person may be slow to answer.
const GIVES_WAY_AFTER: Duration = Duration::from_secs(5 * 60);
/// How often it is looked at from then on.
const CHECK_EVERY: Duration = Duration::from_secs(1);
/// How often one request is sent back with questions before its run yields. Clients give up at 10.
const ROUNDS: usize = 8;
/// How long a run gets to yield then. It cannot if its session does not, or has no room.
const YIELDS_WITHIN: Duration = Duration::from_secs(1);

/// All that one client has. Nothing here is shared with another.
pub(super) struct ClientSession {
    pub session: Session,
    questions: Arc<QuestionQueue>,
    /// By ticket. Tickets count up.
    parked: Mutex<BTreeMap<u64, Parked>>,
    codec: RequestStateCodec,
    counter: AtomicU64,
}

/// A top-level call whose stateless client has been sent questions.
struct Parked {
    ongoing: Ongoing,
    questions: Vec<Question>,
    /// After `ongoing`, so that a run is cancelled before it is let go.
    hold: Option<Hold>,
}

/// A top-level call. Dropping it cancels a run that has not yielded.
struct Ongoing {
    report: BoxFuture<'static, Option<Report>>,
    open_call: OpenCall,
    /// The run that a `wait` is for.
    awaited: Option<String>,
    /// How often it has been sent back with questions.
    rounds: usize,
    must_yield: CancellationToken,
    /// Only for giving way, until this is dropped.
    cancel: CancellationToken,
    _cancel_on_drop: DropGuard,
}

impl ClientSession {
    pub fn new(mut setup: SessionBuilder, elicits: bool) -> Result<Arc<Self>, ErrorData> {
        let questions = Arc::new(QuestionQueue::default());
        if elicits {
            let questions = questions.clone();
            setup = setup.approve(move |call, args| questions.clone().approve(call, args));
        }
        let for_servers = questions.clone();
        setup = setup.elicit(move |call, question| for_servers.clone().elicit(call, question));
        let key =
            super::secret().map_err(|error| ErrorData::internal_error(error.to_string(), None))?;
        let codec = RequestStateCodec::new_unchecked(key);
        Ok(Arc::new(Self {
            session: setup.build(),
            questions,
            parked: Mutex::default(),
            codec,
            counter: AtomicU64::new(0),
        }))
    }

    pub async fn call_tool(
        self: &Arc<Self>,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let mut progress = Progress::new(&self.session, &context);
        let name = request.name.to_string();
        let mut ongoing = if request.request_state.is_none() {
            self.begin(request)
        } else {
            self.unpark(request)?
        };
        let subject = Subject {
            id: &ongoing.open_call.id,
            awaited: ongoing.awaited.as_deref(),
        };
        let question = {
            let open_form = tokio::sync::Mutex::new(());
            let mut asking = pin!(self.ask(&ongoing.open_call, &context, &open_form));
            let reporting = async {
                let report = (&mut ongoing.report).await?;
                // The end of this request would take a server's form away while the user fills it in.
                if *report.ending() == Ending::Yielded {
                    drop(open_form.lock().await);
                }
                Some(report)
            };
            tokio::select! {
                biased;
                () = context.ct.cancelled() => None,
                () = progress.follow(subject) => None,
                Some(report) = reporting => {
                    progress.finish(subject).await;
                    if ongoing.cancel.is_cancelled() && *report.ending() == Ending::Cancelled {
                        return Ok(result_of_giving_way(report).into());
                    }
                    return Ok(result(&report).into());
                }
                question = &mut asking => Some(question),
            }
        };
        let question =
            question.ok_or_else(|| ErrorData::internal_error("the request was cancelled", None))?;
        ongoing.rounds += 1;
        if ongoing.rounds == ROUNDS + 1 {
            ongoing.must_yield.cancel();
            let yielded = tokio::time::timeout(YIELDS_WITHIN, &mut ongoing.report);
            // The question is dropped, and so is filed again for the `wait`.
            if let Ok(Some(report)) = yielded.await {
                return Ok(result(&report).into());
            }
        }
        // Calls that were made together file their questions from tasks of their own.
        tokio::task::yield_now().await;
        let others = std::iter::from_fn(|| ongoing.open_call.take_question());
        let others = others.filter_map(|question| askable(question, &context));
        let questions = std::iter::once(question).chain(others).collect();
        Ok(self.park(&name, ongoing, questions).into())
    }

    fn begin(&self, request: CallToolRequestParams) -> Ongoing {
        let (id, cancel) = (
            self.counter.fetch_add(1, Relaxed).to_string(),
            CancellationToken::new(),
        );
        let args = Value::Object(request.arguments.unwrap_or_default());
        let awaited = match &*request.name {
            WAIT => args["run"].as_str().map(str::to_owned),
            _ => None,
        };
        if let Some(run) = &awaited {
            self.take_over(run);
        }
        let must_yield = CancellationToken::new();
        let exec = self
            .session
            .call(&request.name, args)
            .id(id.as_str())
            .cancel_on(cancel.clone())
            .yield_on(must_yield.clone());
        Ongoing {
            report: exec.map(Some).boxed(),
            open_call: self.questions.open_call(id),
            awaited,
            rounds: 0,
            must_yield,
            _cancel_on_drop: cancel.clone().drop_guard(),
            cancel,
        }
    }

    /// Asks questions one at a time. Returns only with one that a stateless client must be sent.
    async fn ask(
        &self,
        open_call: &OpenCall,
        context: &RequestContext<RoleServer>,
        open_form: &tokio::sync::Mutex<()>,
    ) -> Question {
        loop {
            let Some(mut question) = askable(open_call.next_question().await, context) else {
                continue;
            };
            if is_stateless(context) {
                return question;
            }
            let _open = open_form.lock().await;
            let (request, options) = (question.request().into(), PeerRequestOptions::no_options());
            let asking = async {
                pending::response(
                    context
                        .peer
                        .send_cancellable_request(request, options)
                        .await?,
                )
                .await
            };
            let answer = tokio::select! {
                response = asking => match response {
                    Ok(ClientResult::ElicitResult(answer)) => Some(answer),
                    _ => None,
                },
                () = question.withdrawn() => None,
            };
            self.questions.answer(question, answer);
        }
    }

    /// A new `wait` for a run replaces one that is parked, and asks that run's questions again.
    fn take_over(&self, run: &str) {
        let mut all_parked = self.parked.lock();
        for parked in all_parked.values_mut() {
            parked
                .questions
                .retain(|question| question.call.run_id() != run);
        }
        all_parked.retain(|_, parked| parked.ongoing.awaited.as_deref() != Some(run));
    }

    /// Has a parked call give way if it holds up another run. False if it is not parked any more.
    fn yield_to_other_runs(&self, ticket: u64) -> bool {
        let mut all_parked = self.parked.lock();
        let Some(Parked {
            ongoing,
            questions,
            hold,
        }) = all_parked.get_mut(&ticket)
        else {
            return false;
        };
        let blocks_another_run =
            |question: &mut Question| self.session.is_holding_up(question.call.run_id());
        let given_up: Vec<Question> = questions.extract_if(.., blocks_another_run).collect();
        // A run that has yielded goes on, and its questions are filed again for other requests.
        for Question { call, .. } in &given_up {
            if call.parent_id() == Some(&ongoing.open_call.id) {
                // It stays parked, so that a client which does come back gets the report.
                ongoing.cancel.cancel();
                ongoing.open_call.leave();
                *hold = None;
            } else if ongoing.awaited.as_deref() == Some(call.run_id()) {
                *hold = None;
            }
        }
        true
    }

    /// Sees to it that a parked call neither holds up others for long, nor stays for ever.
    async fn watch(client: Weak<Self>, ticket: u64) {
        let clearing = async {
            tokio::time::sleep(GIVES_WAY_AFTER).await;
            while client
                .upgrade()
                .is_some_and(|client| client.yield_to_other_runs(ticket))
            {
                tokio::time::sleep(CHECK_EVERY).await;
            }
        };
        let _ = tokio::time::timeout(PARKED_FOR, clearing).await;
        if let Some(client) = client.upgrade() {
            client.redeem(ticket);
        }
    }

    /// A stateless client answers by sending the call again. The script must not run again, so it
    /// waits behind a sealed state that works once.
    fn park(
        self: &Arc<Self>,
        name: &str,
        mut ongoing: Ongoing,
        questions: Vec<Question>,
    ) -> InputRequiredResult {
        let ticket = self.counter.fetch_add(1, Relaxed);
        let sealing = SealOptions::new()
            .associated_data(name.as_bytes())
            .ttl(PARKED_FOR);
        let state = self.codec.seal_with(&ticket.to_le_bytes(), &sealing);
        let requests = questions
            .iter()
            .map(|question| {
                (
                    question.key.clone(),
                    InputRequest::Elicitation(question.request()),
                )
            })
            .collect();
        let held = ongoing.awaited.as_ref().unwrap_or(&ongoing.open_call.id);
        let hold = Some(self.questions.hold(held.clone()));
        // Its calls in flight and its limits need a driver, which a yielded run has already.
        if ongoing.awaited.is_none() {
            ongoing.report = tokio::spawn(ongoing.report)
                .map(|joined| joined.ok().flatten())
                .boxed();
        }
        self.parked.lock().insert(
            ticket,
            Parked {
                ongoing,
                questions,
                hold,
            },
        );
        tokio::spawn(Self::watch(Arc::downgrade(self), ticket));
        InputRequiredResult::new(Some(requests), Some(state))
    }

    fn redeem(&self, ticket: u64) -> Option<Parked> {
        self.parked.lock().remove(&ticket)
    }

    fn unpark(&self, request: CallToolRequestParams) -> Result<Ongoing, ErrorData> {
        let opened = request
            .request_state
            .and_then(|state| self.codec.open_with(&state, request.name.as_bytes()).ok());
        let parked =
            opened.and_then(|ticket| self.redeem(u64::from_le_bytes(ticket.try_into().ok()?)));
        let refusal = || {
            ErrorData::invalid_params("the requestState is unknown, expired or already used", None)
        };
        let Parked {
            ongoing, questions, ..
        } = parked.ok_or_else(refusal)?;
        let mut answers = request.input_responses.unwrap_or_default();
        for question in questions {
            // With no answer, the question is dropped here and so is asked again.
            if let Some(answer) = answers.remove(&question.key) {
                self.questions
                    .answer(question, serde_json::from_value(answer).ok());
            }
        }
        Ok(ongoing)
    }
}

/// A question that this client cannot show gets its answer here.
fn askable(question: Question, context: &RequestContext<RoleServer>) -> Option<Question> {
    let modes = context
        .client_capabilities()
        .and_then(|client| client.elicitation);
    if modes.is_some_and(|modes| question.suits(&modes)) {
        return Some(question);
    }
    question.cannot_be_asked();
    None
}

pub(super) fn is_stateless(context: &RequestContext<RoleServer>) -> bool {
    context
        .protocol_version()
        .is_some_and(|version| super::is_stateless_version(&version))
}

/// We do not know the client's provider, so an image has to suit them all.
fn media_block(media: &Media) -> ContentBlock {
    if !media.is_image() {
        return ContentBlock::audio(media.base64(), media.mime_type());
    }
    match media.portable_picture() {
        Ok(mime_type) => ContentBlock::image(media.base64(), mime_type),
        Err(why) => ContentBlock::text(media.left_out(why)),
    }
}

fn result_of_giving_way(mut report: Report) -> CallToolResult {
    report.text += &format!(
        "\nIts request for approval had no answer for {} minutes, and another run was waiting for it.",
        GIVES_WAY_AFTER.as_secs() / 60
    );
    if report.name == EXEC {
        report.text += &format!(
            " To go on, send it again with reuse: \"{}\".",
            report.run_id
        );
    }
    let mut result = result(&report);
    result.is_error = Some(!report.has_retained && report.media.is_empty());
    result
}

fn result(report: &Report) -> CallToolResult {
    let media = report.media().iter().map(media_block);
    let content = std::iter::once(ContentBlock::text(report.text()))
        .chain(media)
        .collect();
    let terminates = || {
        MetaObject(
            [("toolscript/terminateTurn".to_owned(), true.into())]
                .into_iter()
                .collect(),
        )
    };
    let result = if report.is_error() {
        CallToolResult::error(content)
    } else {
        CallToolResult::success(content)
    };
    result.with_meta(report.terminates_turn().then(terminates))
}
