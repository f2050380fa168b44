//! Streamable HTTP on loopback, behind bearer tokens.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use parking_lot::Mutex;
use rmcp::transport::common::http_header::HEADER_SESSION_ID;
use rmcp::transport::streamable_http_server::session::SessionManager;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use subtle::ConstantTimeEq;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::server::{CLIENTS_PER_TOKEN, Handler, REQUEST_BYTES};
use super::{Error, Server, lines};

/// How long a session lasts without a request. A person may leave a conversation for hours.
const SESSION_IDLE: Duration = Duration::from_secs(24 * 60 * 60);

/// In a request's extensions. It is cancelled when the request's session is closed.
#[derive(Clone, Default)]
pub(super) struct SessionEnd(pub CancellationToken);

/// A server that listens on HTTP until this is dropped.
pub struct Listener {
    url: String,
    tokens: Vec<String>,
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

        let stop = CancellationToken::new();
        let origins = ["localhost", "127.0.0.1", "[::1]"]
            .map(|host| format!("http://{host}:{}", address.port()));
        let mut config = StreamableHttpServerConfig::default()
            .with_allowed_origins(origins)
            .with_max_request_body_bytes(REQUEST_BYTES)
            .with_cancellation_token(stop.clone());
        config.allowed_hosts.push(address.to_string());
        let tenants = tokens.iter().map(|token| {
            let server = self.for_token(tokens.len() == 1)?;
            Ok(Tenant::new(token.clone(), server, config.clone()))
        });
        let tenants: Arc<[Tenant]> = tenants.collect::<Result<_, Error>>()?;
        let router = axum::Router::new()
            .route("/mcp", axum::routing::any(answer))
            .with_state(tenants);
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
async fn answer(State(tenants): State<Arc<[Tenant]>>, mut request: Request) -> Response {
    let header = request.headers_mut().remove(AUTHORIZATION);
    let given = header
        .as_ref()
        .and_then(|header| header.to_str().ok()?.split_once(' '))
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map_or("", |(_, token)| token.trim());
    let has_that_token = |tenant: &&Tenant| tenant.token.as_bytes().ct_eq(given.as_bytes()).into();
    match tenants.iter().find(has_that_token) {
        Some(tenant) => tenant.answer(request).await,
        None => {
            let challenge = [(WWW_AUTHENTICATE, "Bearer")];
            (
                StatusCode::UNAUTHORIZED,
                challenge,
                "the bearer token is missing or wrong",
            )
                .into_response()
        }
    }
}

/// All that one token has. To any other, its sessions do not exist.
struct Tenant {
    token: String,
    service: StreamableHttpService<Handler, LocalSessionManager>,
    manager: Arc<LocalSessionManager>,
    /// The one that was used last is last.
    sessions: Mutex<VecDeque<OpenSession>>,
}

struct OpenSession {
    id: Arc<str>,
    end: SessionEnd,
}

impl Tenant {
    fn new(token: String, server: Server, config: StreamableHttpServerConfig) -> Self {
        let mut manager = LocalSessionManager::default();
        manager.session_config.keep_alive = Some(SESSION_IDLE);
        let manager = Arc::new(manager);
        let service =
            StreamableHttpService::new(move || Ok(server.handler()), manager.clone(), config);
        Self {
            token,
            service,
            manager,
            sessions: Mutex::default(),
        }
    }

    async fn answer(&self, request: Request) -> Response {
        let (mut head, body) = request.into_parts();
        let body = axum::body::to_bytes(body, REQUEST_BYTES)
            .await
            .map_err(|error| error.to_string());
        let body = match body.and_then(|body| lines::check_size(&body).map(|()| body)) {
            Ok(body) => body,
            Err(problem) => return (StatusCode::PAYLOAD_TOO_LARGE, problem).into_response(),
        };
        let (id, is_closing) = (session_id(&head.headers), head.method == Method::DELETE);
        let end = id.as_ref().and_then(|id| self.note_use(id));
        head.extensions.insert(end.clone().unwrap_or_default());
        let response = self
            .service
            .handle(Request::from_parts(head, Body::from(body)))
            .await;
        if is_closing
            && response.status().is_success()
            && let Some(SessionEnd(closed)) = end
        {
            closed.cancel();
            self.sessions
                .lock()
                .retain(|session| !session.end.0.is_cancelled());
        }
        if id.is_none()
            && let Some(opened) = session_id(response.headers())
        {
            self.add(opened).await;
        }
        response.map(Body::new)
    }

    fn note_use(&self, id: &Arc<str>) -> Option<SessionEnd> {
        let mut sessions = self.sessions.lock();
        let position = sessions.iter().rposition(|session| session.id == *id)?;
        let session = sessions.remove(position)?;
        let end = session.end.clone();
        sessions.push_back(session);
        Some(end)
    }

    /// Many clients never close a session, so the one that has been unused for longest makes room.
    async fn add(&self, id: Arc<str>) {
        let oldest = {
            let mut sessions = self.sessions.lock();
            sessions.push_back(OpenSession {
                id,
                end: SessionEnd::default(),
            });
            let is_over = sessions.len() > CLIENTS_PER_TOKEN;
            sessions.pop_front_if(|_| is_over)
        };
        if let Some(OpenSession { id, end }) = oldest {
            end.0.cancel();
            let _ = self.manager.close_session(&id).await;
        }
    }
}

fn session_id(headers: &HeaderMap) -> Option<Arc<str>> {
    Some(headers.get(HEADER_SESSION_ID)?.to_str().ok()?.into())
}
