//! `exec` as an MCP server.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, ListToolsResult, PaginatedRequestParams,
    ServerCapabilities, ServerConfig, SubscriptionFilter, ToolAnnotations,
};
use rmcp::service::{
    NotificationContext, RequestContext, ServerInitializeError, SubscriptionContext,
};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::http::Bearer;
use super::lines::Lines;
use super::requests::{Client, is_stateless};
use super::{Error, Gateway};
use crate::{Approval, Definition, Session, SessionBuilder};

/// The largest request, which has room for `inputs` at the default `value_bytes`.
pub(super) const REQUEST_BYTES: usize = 128 << 20;
/// How long a call goes on after the input has ended, so that requests piped in get their answers.
const AFTER_HANG_UP: std::time::Duration = std::time::Duration::from_millis(300);
/// How many stateless HTTP clients are remembered for each token.
const STATELESS_CLIENTS: usize = 256;

/// Serves `exec` to MCP clients, each in a session of its own.
#[derive(Clone)]
pub struct Server {
    setup: SessionBuilder,
    elicits: bool,
    instructions: Option<String>,
    gateway: Option<Gateway>,
    /// Is given each client's session.
    pub(crate) on_session: Arc<dyn Fn(&Session) + Send + Sync>,
    /// By token and the name that they give. The latest is last.
    stateless: Arc<Mutex<VecDeque<Known>>>,
}

type Known = ((Bearer, Option<String>), Arc<Client>);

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
            stateless: Arc::default(),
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

    /// Leaves approval to the hooks of the session, and never asks the client.
    #[must_use]
    pub fn without_elicitation(self) -> Self {
        Self {
            elicits: false,
            ..self
        }
    }

    /// Never asks the client, and allows what it would have been asked about.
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
        let (handler, mut transport) = (self.handler(), Lines::new(input, output, REQUEST_BYTES));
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

    pub(super) fn handler(&self) -> Handler {
        let gone = CancellationToken::new();
        Handler {
            server: self.clone(),
            client: Mutex::default(),
            _going: gone.clone().drop_guard(),
            gone,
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
    client: Mutex<Option<Arc<Client>>>,
    gone: CancellationToken,
    _going: DropGuard,
}

impl Handler {
    fn client(&self, context: &RequestContext<RoleServer>) -> Result<Arc<Client>, ErrorData> {
        let new = || {
            Client::new(self.server.setup.clone(), self.server.elicits)
                .inspect(|client| (self.server.on_session)(&client.session))
        };
        let bearer = context
            .extensions
            .get::<axum::http::request::Parts>()
            .and_then(|http| http.extensions.get::<Bearer>());
        let Some(&bearer) = bearer.filter(|_| is_stateless(context)) else {
            let mut own = self.client.lock();
            let client = own.take().map_or_else(new, Ok)?;
            return Ok(own.insert(client).clone());
        };
        let identity = (
            bearer,
            context
                .client_info()
                .map(|info| format!("{:?}", (info.name, info.version))),
        );
        let mut clients = self.server.stateless.lock();
        let known = clients
            .iter()
            .position(|known| known.0 == identity)
            .and_then(|n| clients.remove(n));
        let client = known.map_or_else(new, |known| Ok(known.1))?;
        let has_this_token = |((token, _), _): &Known| *token == bearer;
        if clients.iter().filter(|known| has_this_token(known)).count() >= STATELESS_CLIENTS
            && let Some(oldest) = clients.iter().position(has_this_token)
        {
            clients.remove(oldest);
        }
        clients.push_back((identity, client.clone()));
        Ok(client)
    }
}

impl ServerHandler for Handler {
    fn get_info(&self) -> ServerConfig {
        let capabilities = ServerCapabilities::builder()
            .enable_tools()
            .enable_tool_list_changed()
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
        let tool = |Definition {
                        name,
                        description,
                        input_schema,
                    }| {
            let mut schema =
                serde_json::from_value::<rmcp::model::JsonObject>(input_schema).unwrap_or_default();
            schema.entry("type").or_insert("object".into());
            let mut tool = rmcp::model::Tool::new(name, description, schema);
            tool.annotations =
                (tool.name == "tool_search").then(|| ToolAnnotations::new().read_only(true));
            // Claude Code would otherwise defer the few tools that stand for all the others.
            let always_load = [("anthropic/alwaysLoad".to_owned(), true.into())];
            tool.meta = Some(rmcp::model::MetaObject(always_load.into_iter().collect()));
            tool
        };
        Ok(ListToolsResult::with_all_items(
            self.client(&context)?
                .session
                .definitions()
                .into_iter()
                .map(tool)
                .collect(),
        ))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if let Some(gateway) = &self.server.gateway {
            let source = request
                .arguments
                .as_ref()
                .and_then(|args| args.get("source")?.as_str());
            let text = source
                .filter(|_| request.name == "exec")
                .unwrap_or(&request.name);
            let ready = context
                .ct
                .run_until_cancelled(gateway.ready_to_call(text))
                .await;
            ready
                .ok_or_else(|| ErrorData::internal_error("the request was cancelled", None))?
                .map_err(|mistake| ErrorData::internal_error(mistake.to_string(), None))?;
        }
        let client = self.client(&context)?;
        let hung_up = async {
            self.gone.cancelled().await;
            tokio::time::sleep(AFTER_HANG_UP).await;
        };
        tokio::select! {
            biased;
            response = client.call_tool(request, context) => response,
            () = hung_up => Err(ErrorData::internal_error("the client has hung up", None)),
        }
    }

    async fn on_initialized(&self, context: NotificationContext<RoleServer>) {
        let (server, gone) = (self.server.clone(), self.gone.clone());
        tokio::spawn(async move {
            gone.run_until_cancelled(server.on_changes(|| context.peer.notify_tool_list_changed()))
                .await
        });
    }

    fn accepted_subscription_filter(&self, _: &SubscriptionFilter) -> Option<SubscriptionFilter> {
        Some(SubscriptionFilter::builder().tools_list_changed().build())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        tokio::select! {
            () = context.cancelled() => Ok(()),
            () = self.server.on_changes(|| context.sink().notify_tool_list_changed()) => Ok(()),
        }
    }
}
