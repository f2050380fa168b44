//! Starts a server's program or reaches its URL, and ends the two together.

use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use rmcp::service::{ClientInitializeError, ClientLifecycleMode, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientServiceExt, RoleClient};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::auth::Credentials;
use super::config::ServerConfig;
use super::lines::Lines;
use super::notices::Notices;
use super::roots::Roots;
use super::web::{self, WebClient};
use crate::child::Child;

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
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_DIR",
    "SSL_CERT_FILE",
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

pub(super) type Service = RunningService<RoleClient, Notices>;

/// What all the connections of a gateway share.
#[derive(Clone)]
pub(super) struct GatewayContext {
    pub chain: String,
    pub message_bytes: usize,
    /// Only for a gateway that shares its client's.
    pub roots: Option<Arc<Roots>>,
    pub relays_questions: bool,
    /// Notified when any server's prompts may have changed.
    pub prompts_changed: tokio::sync::watch::Sender<()>,
    pub shutdown: CancellationToken,
    pub tasks: TaskTracker,
    /// Where the gateway was started, for the plain functions that start a server.
    pub tokio: tokio::runtime::Handle,
}

/// The outer error is one that another protocol version would not mend.
pub(super) async fn connect(
    config: &ServerConfig,
    shared: &GatewayContext,
    credentials: &Arc<Credentials>,
    notices: &Notices,
    mode: ClientLifecycleMode,
    child: &mut Option<Child>,
) -> Result<Result<Service, ClientInitializeError>, String> {
    if let Some(url) = &config.launch.url {
        // The connection bounds its calls itself.
        let mut http = StreamableHttpClientTransportConfig::with_uri(url.as_str())
            .max_concurrent_requests(usize::MAX);
        (http.max_sse_event_size, http.max_json_response_size) =
            (shared.message_bytes, shared.message_bytes);
        // rmcp would send the call again in the new session, whatever had become of its run.
        http.reinit_on_expired_session = false;
        http.custom_headers = web::headers(&config.launch.headers)?;
        return Ok(notices
            .clone()
            .serve_with_lifecycle(
                StreamableHttpClientTransport::with_client(
                    WebClient::new(url, credentials.clone())?,
                    http,
                ),
                mode,
            )
            .await);
    }
    let program = config.launch.command.as_deref().unwrap_or_default();
    let path = config
        .launch
        .env
        .iter()
        .find(|(name, _)| name.eq_ignore_ascii_case("PATH"));
    let mut command = crate::child::command(
        program.as_ref(),
        path.and_then(|(_, path)| path.as_ref()).map(AsRef::as_ref),
        config.launch.cwd.as_ref().map(AsRef::as_ref),
    );
    let inherited = INHERITED
        .iter()
        .filter_map(|name| Some((name, std::env::var_os(name)?)));
    command
        .args(&config.launch.args)
        .env_clear()
        .envs(inherited);
    for (name, value) in &config.launch.env {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command.env(CHAIN, &shared.chain);
    if let Some(folder) = &config.launch.cwd {
        if !std::path::Path::new(folder).is_dir() {
            return Err(format!("its \"cwd\", {folder}, is not a folder"));
        }
        command.current_dir(folder);
    }
    let (started, stdin, stdout) =
        Child::start(&mut command, 0).map_err(|error| error.to_string())?;
    *child = Some(started);
    Ok(notices
        .clone()
        .serve_with_lifecycle(Lines::new(stdout, stdin, shared.message_bytes), mode)
        .await)
}

/// Whichever goes first, the connection or the process, takes the other with it.
pub(super) async fn supervise(
    service: Service,
    mut child: Option<Child>,
    closed: CancellationToken,
) {
    let hang_up = service.cancellation_token();
    let mut ended = std::pin::pin!(service.waiting());
    let exited = OptionFuture::from(child.as_mut().map(Child::wait));
    let has_ended = tokio::select! {
        _ = &mut ended => true,
        // Its last answers may still be in the pipe.
        Some(_) = exited => tokio::time::timeout(Duration::from_millis(200), &mut ended).await.is_ok(),
        () = closed.cancelled() => false,
    };
    closed.cancel();
    hang_up.cancel();
    let hung_up = OptionFuture::from((!has_ended).then_some(ended));
    let stopped = OptionFuture::from(child.as_mut().map(Child::stop));
    let _ = tokio::join!(
        tokio::time::timeout(Duration::from_secs(1), hung_up),
        stopped
    );
}
