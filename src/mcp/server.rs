//! `exec` as an MCP server.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CompleteRequestParams, CompleteResult,
    GetPromptRequestParams, GetPromptResponse, ListPromptsResult, ListToolsResult,
    PaginatedRequestParams, ServerCapabilities, ServerConfig, SubscriptionFilter,
};
use rmcp::service::{
    NotificationContext, RequestContext, ServerInitializeError, SubscriptionContext,
};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::http::SessionEnd;
use super::lines::Lines;
use super::prompts::Prompts;
use super::requests::{ClientSession, is_stateless};
use super::roots::Roots;
use super::{Error, Gateway, listing};
use crate::catalog::EXEC;
use crate::{Approval, Session, SessionBuilder};

/// The largest request, which has room for `inputs` at the default `value_bytes`.
pub(super) const REQUEST_BYTES: usize = 128 << 20;
/// How long a call goes on after the input has ended, so that requests piped in get their answers.
const AFTER_HANG_UP: std::time::Duration = std::time::Duration::from_millis(300);
/// How many sessions, and how many stateless clients, each token has at most.
pub(super) const CLIENTS_PER_TOKEN: usize = 256;

/// Serves `exec` to MCP clients, each in a session of its own.
#[derive(Clone)]
pub struct Server {
    setup: SessionBuilder,
    elicits: bool,
    instructions: Option<String>,
    gateway: Option<Gateway>,
    /// Is given each client's session.
    pub(crate) on_session: Arc<dyn Fn(&Session) + Send + Sync>,
    /// One token's stateless clients on HTTP. The latest is last.
    stateless: Option<Arc<Mutex<VecDeque<Stateless>>>>,
}

struct Stateless {
    /// The name and version that it gives.
    identity: Option<(String, String)>,
    client: Arc<ClientSession>,
}

impl Server {
    /// Each client gets a session built from `setup`, and is asked by elicitation about the tools
    /// that [need approval](crate::Traits::needs_approval).
    pub fn new(setup: SessionBuilder) -> Self {
        Self {
            setup,
            elicits: true,
            instructions: None,
            gateway: None,
            on_session: Arc::new(|_| ()),
            stateless: None,
        }
    }

    /// Serves a gateway's tools, and tells clients when the top-level ones change.
    pub fn of_gateway(gateway: &Gateway) -> Self {
        Self {
            gateway: Some(gateway.clone()),
            instructions: gateway.instructions(),
            ..Self::new(gateway.session_builder())
        }
    }

    /// Changes how its sessions are set up, as to add a hook.
    #[must_use]
    pub fn with_setup(self, change: impl FnOnce(SessionBuilder) -> SessionBuilder) -> Self {
        Self {
            setup: change(self.setup),
            ..self
        }
    }

    /// Leaves approval to the hooks of the session, and never asks the client for it.
    #[must_use]
    pub fn without_elicitation(self) -> Self {
        Self {
            elicits: false,
            ..self
        }
    }

    /// Never asks the client for approval, and allows what it would have been asked about.
    #[must_use]
    pub fn approving_all(self) -> Self {
        Self {
            setup: self.setup.approve(|_, _| async { Approval::Allow }),
            elicits: false,
            ..self
        }
    }

    /// Gives clients text for their model's system prompt.
    #[must_use]
    pub fn with_instructions(self, text: impl Into<String>) -> Self {
        Self {
            instructions: Some(text.into()),
            ..self
        }
    }

    /// Serves one client on standard input and output, until it hangs up.
    pub async fn serve_stdio(self) -> Result<(), Error> {
        let (input, output) = rmcp::transport::io::stdio_pipes();
        self.serve_streams(input, output).await
    }

    /// Serves one client on a pair of streams, until it hangs up.
    pub async fn serve_streams(
        self,
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<(), Error> {
        let (mut handler, mut transport) =
            (self.handler(), Lines::new(input, output, REQUEST_BYTES));
        handler.roots = self.gateway.as_ref().and_then(Gateway::roots);
        transport.ended = handler.gone.clone();
        match handler.serve(transport).await {
            Ok(service) => service
                .waiting()
                .await
                .map(drop)
                .map_err(|error| Error::Serve(error.to_string())),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(Error::Serve(error.to_string())),
        }
    }

    /// A server for one token, which shares no client and no worker with another.
    pub(super) fn for_token(&self, is_the_only_one: bool) -> Result<Self, Error> {
        let mut server = Self {
            stateless: Some(Arc::default()),
            ..self.clone()
        };
        if !is_the_only_one {
            server.setup = server.setup.with_own_workers()?;
        }
        Ok(server)
    }

    pub(super) fn handler(&self) -> Handler {
        let gone = CancellationToken::new();
        Handler {
            server: self.clone(),
            client: Mutex::default(),
            roots: None,
            _going: gone.clone().drop_guard(),
            gone,
        }
    }

    async fn prompts(&self) -> Prompts {
        match &self.gateway {
            Some(gateway) => gateway.prompts().await,
            None => Prompts(Vec::new()),
        }
    }

    async fn on_prompt_changes<F: Future>(&self, tell: impl Fn() -> F) {
        let Some(mut changes) = self.gateway.as_ref().map(Gateway::prompt_changes) else {
            return std::future::pending().await;
        };
        while changes.changed().await.is_ok() {
            tell().await;
        }
    }

    /// Runs `tell` whenever the definitions change.
    async fn on_changes<F: Future>(&self, tell: impl Fn() -> F) {
        let Some(gateway) = &self.gateway else {
            return std::future::pending().await;
        };
        let (mut changes, session) = (gateway.problems(), self.setup.clone().build());
        let mut known = session.definitions();
        while changes.changed().await.is_ok() {
            if std::mem::replace(&mut known, session.definitions()) != known {
                tell().await;
            }
        }
    }
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Server").finish_non_exhaustive()
    }
}

/// One connection, one HTTP session, or one stateless HTTP request.
pub(super) struct Handler {
    server: Server,
    client: Mutex<Option<Arc<ClientSession>>>,
    /// Where to put the client's roots, if the servers get them.
    roots: Option<Arc<Roots>>,
    gone: CancellationToken,
    _going: DropGuard,
}

impl Handler {
    fn client(
        &self,
        context: &RequestContext<RoleServer>,
    ) -> Result<Arc<ClientSession>, ErrorData> {
        let new = || {
            let client = ClientSession::new(self.server.setup.clone(), self.server.elicits)?;
            (self.server.on_session)(&client.session);
            Ok(client)
        };
        let (Some(clients), true) = (&self.server.stateless, is_stateless(context)) else {
            let mut own = self.client.lock();
            let client = own.take().map_or_else(new, Ok)?;
            return Ok(own.insert(client).clone());
        };
        let identity = context.client_info().map(|info| (info.name, info.version));
        let mut clients = clients.lock();
        let position = clients.iter().position(|known| known.identity == identity);
        let client = match position.and_then(|position| clients.remove(position)) {
            Some(known) => known.client,
            None => new()?,
        };
        if clients.len() >= CLIENTS_PER_TOKEN {
            clients.pop_front();
        }
        clients.push_back(Stateless {
            identity,
            client: client.clone(),
        });
        Ok(client)
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder()
            .enable_tools()
            .enable_tool_list_changed()
            .enable_prompts()
            .enable_prompts_list_changed()
            .enable_completions()
            .build();
        let mut info = ServerConfig::new(capabilities).with_server_info(super::implementation());
        info.instructions = self.server.instructions.clone();
        info
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        context: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        if let Some(gateway) = &self.server.gateway {
            gateway.ready_to_list().await;
        }
        let asks_about_writes = self.server.elicits
            && self
                .server
                .gateway
                .as_ref()
                .is_some_and(|gateway| !gateway.allows_unasked_writes());
        let name = context
            .client_info()
            .map(|info| info.name)
            .unwrap_or_default();
        let tools = listing::tools(&self.client(&context)?.session, &name, asks_about_writes);
        Ok(ListToolsResult::with_all_items(tools))
    }

    async fn call_tool(
        &self,
        mut request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if let Some(roots) = &self.roots
            && is_stateless(&context)
            && let Some(question) = roots.exchange(&mut request, &context)
        {
            return Ok(question.into());
        }
        if let Some(gateway) = &self.server.gateway {
            // A script may stand under any name that `exec` takes for it.
            let mut text = request.name.to_string();
            if request.name == EXEC {
                let args = request.arguments.iter().flatten();
                text.extend(args.filter_map(|(_, value)| value.as_str()));
            }
            let ready = context
                .ct
                .run_until_cancelled(gateway.ready_to_call(&text))
                .await;
            ready
                .ok_or_else(|| ErrorData::internal_error("the request was cancelled", None))?
                .map_err(|mistake| ErrorData::internal_error(mistake.to_string(), None))?;
        }
        let client = self.client(&context)?;
        let http = context.extensions.get::<axum::http::request::Parts>();
        let SessionEnd(closed) = http
            .and_then(|http| http.extensions.get())
            .cloned()
            .unwrap_or_default();
        let hung_up = async {
            self.gone.cancelled().await;
            tokio::time::sleep(AFTER_HANG_UP).await;
        };
        tokio::select! {
            biased;
            () = closed.cancelled() => Err(ErrorData::internal_error("the session was closed", None)),
            response = client.call_tool(request, context) => response,
            () = hung_up => Err(ErrorData::internal_error("the client has hung up", None)),
        }
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListPromptsResult, ErrorData> {
        Ok(ListPromptsResult::with_all_items(
            self.server.prompts().await.list().await,
        ))
    }

    async fn get_prompt(
        &self,
        request: GetPromptRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<GetPromptResponse, ErrorData> {
        self.server.prompts().await.get(request).await
    }

    async fn complete(
        &self,
        request: CompleteRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CompleteResult, ErrorData> {
        self.server.prompts().await.complete(request).await
    }

    async fn on_roots_list_changed(&self, context: NotificationContext<RoleServer>) {
        if let Some(roots) = &self.roots {
            self.gone
                .run_until_cancelled(roots.fetch(&context.peer))
                .await;
        }
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let (server, gone, client) = (self.server.clone(), self.gone.clone(), context.peer.clone());
        tokio::spawn(async move {
            let tools = server.on_changes(|| client.notify_tool_list_changed());
            let prompts = server.on_prompt_changes(|| client.notify_prompt_list_changed());
            gone.run_until_cancelled(futures::future::join(tools, prompts))
                .await
        });
        self.on_roots_list_changed(context).await;
    }

    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(
            SubscriptionFilter::builder()
                .tools_list_changed()
                .prompts_list_changed()
                .build(),
        )
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        tokio::select! {
            () = context.cancelled() => Ok(()),
            () = self.server.on_changes(|| context.sink().notify_tool_list_changed()) => Ok(()),
            () = self.server.on_prompt_changes(|| context.sink().notify_prompt_list_changed()) => Ok(()),
        }
    }
}
