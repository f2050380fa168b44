//! One life of one MCP server, from its start to its death.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequest, CallToolRequestParams, CallToolResult, CancelledNotificationParam, ClientCapabilities,
    ClientConfig, ProgressNotificationParam, ProgressToken, ProtocolVersion, RequestId, ServerResult,
    SubscriptionFilter,
};
use rmcp::service::{
    ClientInitializeError, ClientLifecycleMode, NotificationContext, PeerRequestOptions, RunningService,
};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, ClientServiceExt, Peer, RoleClient, ServiceError};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::config::ServerConfig;
use crate::child::{Child, Recording};
use crate::{Call, ToolError, ToolErrorKind};

/// Lists the configurations of the gateways above a server, so that none starts itself again.
pub(super) const CHAIN: &str = "TOOLSCRIPT_GATEWAYS";
/// All that a server inherits.
const INHERITED: &[&str] = &[
    "HOME",
    "LANG",
    "LC_ALL",
    "LOGNAME",
    "PATH",
    "SHELL",
    "TERM",
    "TMPDIR",
    "TZ",
    "USER",
    "APPDATA",
    "COMSPEC",
    "HOMEDRIVE",
    "HOMEPATH",
    "LOCALAPPDATA",
    "PATHEXT",
    "PROGRAMFILES",
    "SYSTEMDRIVE",
    "SYSTEMROOT",
    "TEMP",
    "USERNAME",
    "USERPROFILE",
];
const LIST_PAGES: usize = 10_000;
/// How often a server may ask for a call to be continued.
const ROUNDS: usize = 16;

/// What all the connections of a gateway share.
#[derive(Clone)]
pub(super) struct Surroundings {
    pub chain: String,
    pub message_bytes: usize,
    pub shutdown: CancellationToken,
    pub tasks: TaskTracker,
}

#[derive(Clone, Default)]
struct Listener {
    list_changed: Arc<Notify>,
    calls: Arc<Mutex<HashMap<ProgressToken, Call>>>,
}

impl ClientHandler for Listener {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::new(ClientCapabilities::default(), super::implementation());
        info.protocol_version = ProtocolVersion::V_2025_11_25;
        info
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.list_changed.notify_one();
    }

    async fn on_progress(&self, news: ProgressNotificationParam, _: NotificationContext<RoleClient>) {
        if let Some(call) = self.calls.lock().get(&news.progress_token) {
            let count =
                || news.total.map_or(news.progress.to_string(), |total| format!("{} of {total}", news.progress));
            call.progress(&news.message.clone().unwrap_or_else(count));
        }
    }
}

pub(super) struct Connection {
    name: String,
    peer: Peer<RoleClient>,
    listener: Listener,
    stderr: Option<Recording>,
    /// Cancelled when the server has gone, and to make it go.
    pub closed: CancellationToken,
}

type Service = RunningService<RoleClient, Listener>;

impl Connection {
    /// Tries the handshake first: asking an older server to `discover` can mean ten silent seconds.
    pub async fn open(
        config: &ServerConfig,
        around: &Surroundings,
        give_up: impl Future<Output = String>,
    ) -> Result<Self, String> {
        let (listener, mut child) = (Listener::default(), None);
        let opening = async {
            match connect(config, around, &listener, ClientLifecycleMode::Initialize, &mut child).await? {
                Err(first) if config.url.is_some() || matches!(first, ClientInitializeError::JsonRpcError(_)) => {
                    let stateless =
                        ClientLifecycleMode::Discover { preferred_versions: vec![ProtocolVersion::V_2026_07_28] };
                    connect(config, around, &listener, stateless, &mut child).await?.map_err(|_| first.to_string())
                }
                other => other.map_err(|error| error.to_string()),
            }
        };
        let opened = tokio::select! {
            opened = opening => opened,
            reason = give_up => Err(reason),
        };
        let stderr = child.as_ref().map(|child: &Child| child.stderr.clone());
        let is_us = |service: &Service| {
            let info = service.peer_info().and_then(|info| info.server_info.clone());
            info.is_some_and(|info| info.version == super::implementation().version)
        };
        let service = match opened {
            Ok(service) if config.url.is_some() && is_us(&service) => return Err("it is this gateway itself".into()),
            Ok(service) => service,
            Err(problem) => return Err(explain(stderr.as_ref(), problem).await),
        };
        let (name, peer, closed) = (config.name.clone(), service.peer().clone(), around.shutdown.child_token());
        around.tasks.spawn(supervise(service, child, closed.clone()));
        Ok(Self { name, peer, listener, stderr, closed })
    }

    pub fn is_open(&self) -> bool {
        !self.closed.is_cancelled() && !self.peer.is_transport_closed()
    }

    pub async fn explain(&self, problem: impl std::fmt::Display) -> String {
        explain(self.stderr.as_ref(), problem.to_string()).await
    }

    pub async fn list_tools(&self) -> Result<Vec<rmcp::model::Tool>, String> {
        if self.peer.peer_info().is_some_and(|info| info.capabilities.tools.is_none()) {
            return Ok(Vec::new());
        }
        let listed = self.peer.list_all_tools_with_max_pages(LIST_PAGES).await;
        listed.map(|list| list.items).map_err(|error| format!("it did not list its tools: {error}"))
    }

    /// Runs `changed` after each change of the list, for as long as the server lives.
    pub async fn on_list_changes<F: Future>(&self, changed: impl Fn() -> F) {
        // A stateless server tells of changes only when it is asked to.
        let subscribe = async {
            if self
                .peer
                .peer_info()
                .is_some_and(|info| info.protocol_version.as_str() >= ProtocolVersion::V_2026_07_28.as_str())
                && let Ok(mut news) = self.peer.listen(SubscriptionFilter::builder().tools_list_changed().build()).await
            {
                while let Ok(Some(_)) = news.next().await {
                    self.listener.list_changed.notify_one();
                }
            }
        };
        let follow = async {
            loop {
                self.listener.list_changed.notified().await;
                changed().await;
            }
        };
        self.closed.run_until_cancelled(futures::future::join(subscribe, follow)).await;
    }

    /// Sends the call once. Dropping the future cancels it at the server.
    pub async fn call(&self, mut params: CallToolRequestParams, call: &Call) -> Result<CallToolResult, ToolError> {
        for _ in 0..ROUNDS {
            let error = match self.request(params.clone(), call).await {
                Ok(ServerResult::CallToolResult(result)) => return Ok(result),
                Ok(ServerResult::InputRequiredResult(more))
                    if more.input_requests.as_ref().is_none_or(|r| r.is_empty()) =>
                {
                    params.request_state = more.request_state;
                    continue;
                }
                Ok(_) => {
                    format!("the server {:?} wants input or a task, which toolscript does not give", self.name).into()
                }
                Err(ServiceError::McpError(error)) => error.message.into(),
                Err(ServiceError::ResponseTooLarge { .. }) => {
                    ToolError::new(ToolErrorKind::TooLarge, "the tool ran, but its result is over value_bytes")
                        .with_unknown_outcome()
                }
                Err(error) => {
                    let problem =
                        format!("the server {:?} did not answer, so the outcome is unknown: {error}", self.name);
                    ToolError::from(self.explain(problem).await).with_unknown_outcome()
                }
            };
            return Err(error);
        }
        Err(ToolError::from(format!("the server {:?} kept asking to continue", self.name)).with_unknown_outcome())
    }

    async fn request(&self, params: CallToolRequestParams, call: &Call) -> Result<ServerResult, ServiceError> {
        let request = CallToolRequest::new(params).into();
        let handle = self.peer.send_cancellable_request(request, PeerRequestOptions::no_options()).await?;
        self.listener.calls.lock().insert(handle.progress_token.clone(), call.clone());
        let mut in_flight =
            InFlight { connection: self, id: Some(handle.id.clone()), token: handle.progress_token.clone() };
        let response = handle.await_response().await;
        in_flight.id = None;
        response
    }
}

struct InFlight<'a> {
    connection: &'a Connection,
    /// Until the request is answered.
    id: Option<RequestId>,
    token: ProgressToken,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.connection.listener.calls.lock().remove(&self.token);
        if let (Some(id), Ok(tokio)) = (self.id.take(), tokio::runtime::Handle::try_current()) {
            let peer = self.connection.peer.clone();
            tokio.spawn(async move { peer.notify_cancelled(CancelledNotificationParam::new(Some(id), None)).await });
        }
    }
}

async fn explain(stderr: Option<&Recording>, problem: String) -> String {
    match stderr {
        Some(stderr) => stderr.explain(problem).await,
        None => problem,
    }
}

/// The outer error is one that another protocol version would not mend.
async fn connect(
    config: &ServerConfig,
    around: &Surroundings,
    listener: &Listener,
    mode: ClientLifecycleMode,
    child: &mut Option<Child>,
) -> Result<Result<Service, ClientInitializeError>, String> {
    if let Some(url) = &config.url {
        let mut http = StreamableHttpClientTransportConfig::with_uri(url.as_str()).max_concurrent_requests(256);
        (http.max_sse_event_size, http.max_json_response_size) = (around.message_bytes, around.message_bytes);
        for (name, value) in &config.headers {
            let header = name.parse().ok().zip(value.parse().ok());
            http.custom_headers.extend([header.ok_or_else(|| format!("headers.{name} is not a valid header"))?]);
        }
        return Ok(listener.clone().serve_with_lifecycle(StreamableHttpClientTransport::from_config(http), mode).await);
    }
    let mut command = tokio::process::Command::new(config.command.as_deref().unwrap_or_default());
    let inherited = INHERITED.iter().filter_map(|name| Some((name, std::env::var_os(name)?)));
    command.args(&config.args).env_clear().envs(inherited).envs(&config.env).env(CHAIN, &around.chain);
    if let Some(folder) = &config.cwd {
        command.current_dir(folder);
    }
    let (started, stdin, stdout) = Child::start(&mut command, 0).map_err(|error| error.to_string())?;
    *child = Some(started);
    let transport = AsyncRwTransport::new_client(stdout, stdin).with_max_line_length(around.message_bytes);
    Ok(listener.clone().serve_with_lifecycle(transport, mode).await)
}

/// Whichever goes first, the connection or the process, takes the other with it.
async fn supervise(service: Service, mut child: Option<Child>, closed: CancellationToken) {
    let hang_up = service.cancellation_token();
    let mut ended = std::pin::pin!(service.waiting());
    let exited = futures::future::OptionFuture::from(child.as_mut().map(Child::wait));
    let has_ended = tokio::select! {
        _ = &mut ended => true,
        // Its last answers may still be in the pipe.
        Some(_) = exited => tokio::time::timeout(std::time::Duration::from_millis(200), &mut ended).await.is_ok(),
        () = closed.cancelled() => false,
    };
    closed.cancel();
    hang_up.cancel();
    let hung_up = futures::future::OptionFuture::from((!has_ended).then_some(ended));
    let stopped = futures::future::OptionFuture::from(child.as_mut().map(Child::stop));
    let _ = tokio::join!(tokio::time::timeout(std::time::Duration::from_secs(1), hung_up), stopped);
}
