//! Streamable HTTP on loopback, behind bearer tokens.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Extension, Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use subtle::ConstantTimeEq;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::server::REQUEST_BYTES;
use super::{Error, Server};

/// How long a session lasts without a request. A person may leave a conversation for hours.
const SESSION_IDLE: Duration = Duration::from_secs(24 * 60 * 60);

const SESSION_ID: &str = "mcp-session-id";

/// Which of the tokens a request came with.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Bearer(usize);

/// A server that listens on HTTP until this is dropped.
pub struct Listener {
    url: String,
    tokens: Arc<Vec<String>>,
    _stop: DropGuard,
}

impl Listener {
    /// Where clients connect.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The tokens that clients may send as `Authorization: Bearer`.
    pub fn tokens(&self) -> &[String] {
        &self.tokens
    }
}

impl std::fmt::Debug for Listener {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Listener")
            .field("url", &self.url)
            .finish_non_exhaustive()
    }
}

impl Server {
    /// Serves streamable HTTP on a loopback address. With no `tokens`, one is made up. The stateless
    /// protocol has no sessions, so there a token and the client's name say whose store is whose.
    pub async fn listen(
        self,
        address: SocketAddr,
        mut tokens: Vec<String>,
    ) -> Result<Listener, Error> {
        if !address.ip().is_loopback() {
            return Err(Error::Config(format!(
                "{address} is not a loopback address, such as 127.0.0.1:8080"
            )));
        }
        tokens.retain(|token| !token.is_empty());
        if tokens.is_empty() {
            tokens.push(super::secret()?);
        }
        let cannot_listen = |error| Error::Serve(format!("cannot listen on {address}: {error}"));
        let socket = tokio::net::TcpListener::bind(address)
            .await
            .map_err(cannot_listen)?;
        let address = socket.local_addr().map_err(cannot_listen)?;

        let (stop, tokens) = (CancellationToken::new(), Arc::new(tokens));
        let origins = ["localhost", "127.0.0.1", "[::1]"]
            .map(|host| format!("http://{host}:{}", address.port()));
        let mut config = StreamableHttpServerConfig::default()
            .with_allowed_origins(origins)
            .with_max_request_body_bytes(REQUEST_BYTES)
            .with_cancellation_token(stop.clone());
        config.allowed_hosts.push(address.to_string());
        let mut sessions = LocalSessionManager::default();
        sessions.session_config.keep_alive = Some(SESSION_IDLE);
        let owners = Arc::new(Owners {
            sessions: Arc::new(sessions),
            tokens: Mutex::default(),
        });
        let service =
            StreamableHttpService::new(move || Ok(self.handler()), owners.sessions.clone(), config);
        let guard = axum::middleware::from_fn_with_state(tokens.clone(), authenticate);
        let binding = axum::middleware::from_fn_with_state(owners, bind_session);
        let router = axum::Router::new()
            .route_service("/mcp", service)
            .layer(binding)
            .layer(guard);
        let socket = socket.tap_io(|stream| drop(stream.set_nodelay(true)));
        tokio::spawn(
            axum::serve(socket, router)
                .with_graceful_shutdown(stop.clone().cancelled_owned())
                .into_future(),
        );
        Ok(Listener {
            url: format!("http://{address}/mcp"),
            tokens,
            _stop: stop.drop_guard(),
        })
    }
}

/// Takes the credentials out of the request, so that nothing further in can pass them on.
async fn authenticate(
    State(tokens): State<Arc<Vec<String>>>,
    mut request: Request,
    next: Next,
) -> Response {
    let header = request.headers_mut().remove(AUTHORIZATION);
    let given = header
        .as_ref()
        .and_then(|header| header.to_str().ok()?.split_once(' '));
    let given = given
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map_or("", |(_, token)| token.trim());
    let Some(index) = tokens
        .iter()
        .position(|token| token.as_bytes().ct_eq(given.as_bytes()).into())
    else {
        return (
            StatusCode::UNAUTHORIZED,
            [(WWW_AUTHENTICATE, "Bearer")],
            "the bearer token is missing or wrong",
        )
            .into_response();
    };
    request.extensions_mut().insert(Bearer(index));
    next.run(request).await
}

/// The token that opened each session.
struct Owners {
    sessions: Arc<LocalSessionManager>,
    tokens: Mutex<HashMap<String, Bearer>>,
}

/// To any other token, a session does not exist.
async fn bind_session(
    State(owners): State<Arc<Owners>>,
    Extension(bearer): Extension<Bearer>,
    request: Request,
    next: Next,
) -> Response {
    let id = request
        .headers()
        .get(SESSION_ID)
        .and_then(|id| id.to_str().ok());
    if id.is_some_and(|id| {
        owners
            .tokens
            .lock()
            .get(id)
            .is_some_and(|owner| *owner != bearer)
    }) {
        return (StatusCode::NOT_FOUND, "Not Found: Session not found").into_response();
    }
    let response = next.run(request).await;
    if let Some(id) = response
        .headers()
        .get(SESSION_ID)
        .and_then(|id| id.to_str().ok())
        .map(str::to_owned)
    {
        let live = owners.sessions.sessions.read().await;
        let mut tokens = owners.tokens.lock();
        tokens.retain(|id, _| live.contains_key(id.as_str()));
        tokens.entry(id).or_insert(bearer);
    }
    response
}
