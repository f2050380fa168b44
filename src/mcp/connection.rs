//! One life of one MCP server, from its start to its death.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::future::OptionFuture;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, ClientRequest, ErrorCode, GetExtensions, InputRequest,
    InputRequiredResult, InputResponses, ListToolsRequest, ProtocolVersion, ReadResourceRequest,
    ReadResourceRequestParams, ServerCapabilities, ServerNotification, ServerResult,
    SubscriptionFilter,
};
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, PeerRequestOptions};
use rmcp::{ErrorData, Peer, RoleClient, ServiceError};
use tokio_util::sync::CancellationToken;

use super::auth::Credentials;
use super::config::ServerConfig;
use super::launch::{GatewayContext, Service, connect, supervise};
use super::notices::{Notices, OtherRequest};
use super::replies::{self, Listing};
use super::resources;
use super::roots::ServerRoots;
use super::sending::Sending;
use super::slots::Slots;
use super::{cause, elicitation, lines, pending};
use crate::child::{Child, Recording};
use crate::{Call, Output, ToolError, ToolErrorKind};

/// How long a server that has closed its pipes takes to exit.
const EXITS_WITHIN: Duration = Duration::from_millis(100);
/// How often a server may ask for a call to be continued.
const ROUNDS: usize = 16;
/// The shortest and the longest pause before a subscription that has ended is opened again.
const RESUBSCRIBE_AFTER: Duration = Duration::from_millis(250);
const RESUBSCRIBE_WITHIN: Duration = Duration::from_secs(300);

/// What a script's call asks of a server.
#[derive(Clone)]
pub(super) enum Wanted {
    Tool(CallToolRequestParams),
    Resource(ReadResourceRequestParams),
}

impl Wanted {
    fn request(self, state: Option<String>, answers: Option<InputResponses>) -> ClientRequest {
        match self {
            Self::Tool(mut params) => {
                (params.request_state, params.input_responses) = (state, answers);
                CallToolRequest::new(params).into()
            }
            Self::Resource(mut params) => {
                (params.request_state, params.input_responses) = (state, answers);
                ReadResourceRequest::new(params).into()
            }
        }
    }
}

pub(super) struct Connection {
    name: String,
    is_http: bool,
    credentials: Arc<Credentials>,
    pub peer: Peer<RoleClient>,
    notices: Notices,
    http_slots: Slots,
    /// The server has forgotten our session. The calls in flight may still get their answers.
    is_expired: AtomicBool,
    stderr: Option<Recording>,
    /// Cancelled when the server has gone, and to make it go.
    pub closed: CancellationToken,
}

impl Connection {
    /// Tries the handshake first: asking an older server to `discover` can mean ten silent seconds.
    pub async fn open(
        config: &ServerConfig,
        shared: &GatewayContext,
        credentials: &Arc<Credentials>,
        give_up: impl Future<Output = String>,
    ) -> Result<Self, String> {
        let roots = match config.rules.roots {
            Some(false) => None,
            _ => shared.roots.clone(),
        };
        let notices = Notices {
            roots: roots.map(|roots| Arc::new(ServerRoots::new(roots))),
            prompts_changed: shared.prompts_changed.clone(),
            asker: (shared.relays_questions && config.rules.elicitation != Some(false))
                .then(|| config.name.clone()),
            ..Notices::default()
        };
        let mut child = None;
        let cause = |error| cause::of_start(&error, &credentials.secrets);
        let opening = async {
            match connect(
                config,
                shared,
                credentials,
                &notices,
                ClientLifecycleMode::Initialize,
                &mut child,
            )
            .await?
            {
                Err(first)
                    if config.launch.url.is_some()
                        || matches!(first, ClientInitializeError::JsonRpcError(_)) =>
                {
                    let stateless = ClientLifecycleMode::Discover {
                        preferred_versions: vec![ProtocolVersion::V_2026_07_28],
                    };
                    connect(config, shared, credentials, &notices, stateless, &mut child)
                        .await?
                        .map_err(|second| {
                            cause(if cause::wants_credentials(&second) {
                                second
                            } else {
                                first
                            })
                        })
                }
                other => other.map_err(cause),
            }
        };
        let opened = tokio::select! {
            opened = opening => opened,
            reason = give_up => Err(reason),
        };
        let stderr = child.as_ref().map(|child: &Child| child.stderr.clone());
        let is_us = |service: &Service| {
            let info = service
                .peer_info()
                .and_then(|info| info.server_info.clone());
            info.is_some_and(|info| info.version == super::implementation().version)
        };
        let service = match opened {
            Ok(service) if config.launch.url.is_some() && is_us(&service) => {
                return Err("it is this gateway itself".into());
            }
            Ok(service) => service,
            Err(problem) => {
                // How it ended says more than the broken pipe does.
                let exit = OptionFuture::from(child.as_mut().map(Child::wait));
                let problem = match tokio::time::timeout(EXITS_WITHIN, exit).await {
                    Ok(Some(Ok(status))) => format!("it exited ({status}): {problem}"),
                    _ => problem,
                };
                return Err(explain(stderr.as_ref(), problem).await);
            }
        };
        let (name, peer, closed) = (
            config.name.clone(),
            service.peer().clone(),
            shared.shutdown.child_token(),
        );
        shared
            .tasks
            .spawn(supervise(service, child, closed.clone()));
        Ok(Self {
            name,
            is_http: config.launch.url.is_some(),
            credentials: credentials.clone(),
            peer,
            notices,
            http_slots: Slots::default(),
            is_expired: AtomicBool::new(false),
            stderr,
            closed,
        })
    }

    pub fn is_open(&self) -> bool {
        !self.closed.is_cancelled()
            && !self.is_expired.load(Relaxed)
            && !self.peer.is_transport_closed()
    }

    pub fn is_expired(&self) -> bool {
        self.is_expired.load(Relaxed)
    }

    pub fn instructions(&self) -> Option<String> {
        self.peer.peer_info()?.instructions.clone()
    }

    pub fn capabilities(&self) -> ServerCapabilities {
        self.peer
            .peer_info()
            .map(|info| info.capabilities.clone())
            .unwrap_or_default()
    }

    pub async fn explain(&self, problem: impl std::fmt::Display) -> String {
        explain(self.stderr.as_ref(), problem.to_string()).await
    }

    pub async fn list_tools(&self) -> Result<Listing, String> {
        if self
            .peer
            .peer_info()
            .is_some_and(|info| info.capabilities.tools.is_none())
        {
            return Ok(Listing::default());
        }
        let listed = replies::list_tools(&self.peer).await;
        listed.map_err(|error| format!("it did not list its tools: {}", self.note_failure(&error)))
    }

    /// The cause. After a lost session the next use opens another connection, and this one closes
    /// when its calls have ended.
    pub fn note_failure(&self, error: &ServiceError) -> String {
        if cause::is_lost_session(error) && !self.is_expired.swap(true, Relaxed) {
            let (drained, closed) = (self.http_slots.drained(), self.closed.clone());
            tokio::spawn(async move {
                closed.run_until_cancelled(drained).await;
                closed.cancel();
            });
        }
        cause::of_request(error, &self.credentials.secrets)
    }

    pub fn redact(&self, text: &str) -> String {
        self.credentials.secrets.redact(text)
    }

    /// While the guard lives, a question from the server may be about a request that is no call.
    pub fn note_other_request(&self) -> OtherRequest {
        self.notices.other_request()
    }

    /// Sees to it that a server which uses roots has the present ones.
    pub async fn update_roots(&self) {
        if let Some(roots) = &self.notices.roots
            && !self.is_stateless()
        {
            roots.update(&self.peer).await;
        }
    }

    /// Asks with a request that does no harm. A tool that has run can be answered with 404 too.
    async fn has_lost_session(&self) -> bool {
        if self.is_expired.load(Relaxed) {
            return true;
        }
        let listed = self
            .peer
            .send_request(ListToolsRequest::default().into())
            .await;
        self.is_expired.load(Relaxed) || listed.is_err_and(|error| cause::is_lost_session(&error))
    }

    /// Runs `changed` after each change of the list, for as long as the server lives.
    pub async fn on_list_changes<F: Future>(&self, changed: impl Fn() -> F) {
        let subscribe = async {
            if self.is_stateless() {
                self.stay_subscribed().await;
            }
        };
        let follow = async {
            loop {
                self.notices.list_changed.notified().await;
                changed().await;
            }
        };
        self.closed
            .run_until_cancelled(futures::future::join(subscribe, follow))
            .await;
    }

    /// A stateless server tells of changes only while it is asked to, and a proxy may end that.
    async fn stay_subscribed(&self) {
        let (mut pause, mut is_first) = (RESUBSCRIBE_AFTER, true);
        loop {
            let began = Instant::now();
            let mut wanted = SubscriptionFilter::builder().tools_list_changed().build();
            wanted.prompts_list_changed = self.capabilities().prompts.map(|_| true);
            match self.peer.listen(wanted).await {
                Ok(mut news) => {
                    // The list may have changed while nobody listened.
                    if !is_first {
                        self.notices.list_changed.notify_one();
                    }
                    while let Ok(Some(change)) = news.next().await {
                        match change {
                            ServerNotification::PromptListChangedNotification(_) => {
                                self.notices.prompts_changed.send_replace(())
                            }
                            _ => self.notices.list_changed.notify_one(),
                        }
                    }
                }
                Err(ServiceError::McpError(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => {
                    return;
                }
                Err(_) => {}
            }
            if began.elapsed() > pause {
                pause = RESUBSCRIBE_AFTER;
            }
            tokio::time::sleep(pause).await;
            pause = (pause * 2).min(RESUBSCRIBE_WITHIN);
            is_first = false;
        }
    }

    /// Sends the call once. Dropping the future cancels it at the server.
    pub async fn call(&self, wanted: &Wanted, sending: &Sending) -> Result<Output, ToolError> {
        self.update_roots().await;
        let mut continuation = None;
        for _ in 0..ROUNDS {
            let (state, answers) = continuation.take().unwrap_or_default();
            let error = match self
                .request(wanted.clone().request(state, answers), sending)
                .await
            {
                Ok(ServerResult::InputRequiredResult(more)) => match self
                    .answers(&more, &sending.call)
                    .await
                {
                    Ok(answers) => {
                        continuation = Some((
                            more.request_state,
                            Some(answers).filter(|answers| !answers.is_empty()),
                        ));
                        continue;
                    }
                    Err(why) => format!("the server {:?} wants input, but {why}", self.name).into(),
                },
                Ok(ServerResult::CreateTaskResult(_)) => format!(
                    "the server {:?} wants a task, which toolscript does not give",
                    self.name
                )
                .into(),
                Ok(ServerResult::ReadResourceResult(read))
                    if matches!(wanted, Wanted::Resource(_)) =>
                {
                    return Ok(resources::contents(read));
                }
                Ok(result) => {
                    return sending
                        .take_response()
                        .unwrap_or_else(|| replies::output(&result));
                }
                Err(ServiceError::McpError(error)) if error.code == lines::UNREADABLE => {
                    replies::malformed(&error.message)
                }
                Err(
                    ServiceError::McpError(ErrorData {
                        code: lines::TOO_LONG,
                        ..
                    })
                    | ServiceError::ResponseTooLarge { .. },
                ) => ToolError::new(
                    ToolErrorKind::TooLarge,
                    "the tool ran, but its result is over value_bytes",
                )
                .with_unknown_outcome(),
                Err(_) if sending.is_withdrawn() => ToolError::not_started(),
                Err(error) if cause::is_lost_session(&error) && !self.has_lost_session().await => {
                    let problem = format!(
                        "the server {:?} answered as if the session had expired, but it has not, so the outcome is unknown",
                        self.name
                    );
                    ToolError::from(problem).with_unknown_outcome()
                }
                Err(error) if cause::is_refusal(&error) => {
                    if cause::is_lost_session(&error) {
                        sending.take_back();
                    }
                    let cause = self.note_failure(&error);
                    format!("the server {:?} did not take the call: {cause}", self.name).into()
                }
                Err(ServiceError::McpError(error)) if error.code == lines::UNADDRESSED => {
                    let problem = format!(
                        "the server sent an error with no id, which seems to be for this call: {}",
                        self.redact(&error.message)
                    );
                    ToolError::from(problem).with_unknown_outcome()
                }
                Err(error @ ServiceError::McpError(_)) => self.note_failure(&error).into(),
                Err(error) => {
                    let cause = self.note_failure(&error);
                    let problem = format!(
                        "the server {:?} did not answer, so the outcome is unknown: {cause}",
                        self.name
                    );
                    ToolError::from(self.explain(problem).await).with_unknown_outcome()
                }
            };
            return Err(error);
        }
        Err(ToolError::from(format!(
            "the server {:?} kept asking to continue",
            self.name
        ))
        .with_unknown_outcome())
    }

    /// What a stateless server asks for in the middle of a call, or why it cannot have that.
    async fn answers(
        &self,
        asked: &InputRequiredResult,
        call: &Call,
    ) -> Result<InputResponses, String> {
        let mut answers = InputResponses::new();
        for (key, request) in asked.input_requests.iter().flatten() {
            let answer = match (request, &self.notices.roots, &self.notices.asker) {
                (InputRequest::Elicitation(question), _, Some(server)) => {
                    serde_json::json!(
                        elicitation::ask(server, call, question.params.clone()).await?
                    )
                }
                (_, Some(roots), _) if ServerRoots::is_request(request) => {
                    serde_json::json!(roots.answer().await)
                }
                _ => return Err("it is of a kind that was not offered, such as sampling".into()),
            };
            answers.insert(key.clone(), answer);
        }
        Ok(answers)
    }

    fn is_stateless(&self) -> bool {
        let info = self.peer.peer_info();
        info.is_some_and(|info| super::is_stateless_version(&info.protocol_version))
    }

    async fn request(
        &self,
        mut request: ClientRequest,
        sending: &Sending,
    ) -> Result<ServerResult, ServiceError> {
        request.extensions_mut().insert(sending.clone());
        let mut _slot = None;
        if self.is_http {
            _slot = Some(self.http_slots.take(&sending.call).await);
        }
        let handle = self
            .peer
            .send_cancellable_request(request, PeerRequestOptions::no_options())
            .await?;
        let in_flight = self
            .notices
            .call_sent(handle.progress_token.clone(), sending);
        let response = pending::response(handle).await;
        in_flight.answered();
        response
    }
}

async fn explain(stderr: Option<&Recording>, problem: String) -> String {
    match stderr {
        Some(stderr) => stderr.explain(problem).await,
        None => problem,
    }
}
