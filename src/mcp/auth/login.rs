//! Logging in to a server: the authorization code flow with PKCE, and a redirect to loopback.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use axum::http::{StatusCode, Uri};
use itertools::Itertools;
use reqwest::Url;
use reqwest::header::{ACCEPT, WWW_AUTHENTICATE};
use rmcp::ClientHandler;
use rmcp::transport::auth::{
    AuthError, AuthorizationRequest, AuthorizationSession, CredentialStore,
    InMemoryCredentialStore, WWWAuthenticateParams,
};
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};

use super::account::{Account, Authority};
use super::store::{Grant, Stored};
use crate::mcp::config::ServerConfig;
use crate::mcp::notices::Notices;
use crate::mcp::{Config, Error, web};

const USER_RETURNS_WITHIN: Duration = Duration::from_secs(10 * 60);
const PROBE_WITHIN: Duration = Duration::from_secs(15);

/// A login that waits for the user to visit its [`url`](Self::url).
pub struct Login {
    server: String,
    account: Account,
    session: AuthorizationSession,
    received: InMemoryCredentialStore,
    listener: TcpListener,
    client_secret: Option<String>,
    challenge: Option<String>,
}

fn failed(server: &str, why: impl std::fmt::Display) -> Error {
    Error::Login(format!("the login to {server:?} failed: {why}"))
}

fn account<'a>(config: &'a Config, name: &str) -> Result<(&'a ServerConfig, Account), Error> {
    if let Some(entry) = config.unusable.iter().find(|entry| entry.name == name) {
        return Err(Error::Config(entry.problem.clone()));
    }
    let Some(server) = config.servers.iter().find(|server| server.name == name) else {
        let known = config
            .servers
            .iter()
            .map(|server| format!("{:?}", server.name))
            .join(", ");
        return Err(Error::Config(format!(
            "no server {name:?} is turned on. There are: {known}"
        )));
    };
    let account = Account::of(server)
        .map_err(|why| Error::Config(format!("the server {name:?} has no login: {why}")))?;
    Ok((server, account))
}

/// Forgets the tokens for a server, and says whether there were any. They are not revoked.
pub async fn logout(config: &Config, server: &str) -> Result<bool, Error> {
    let (_, Account { file, .. }) = account(config, server)?;
    let locked = file.lock().await.map_err(Error::Login)?;
    let had_none = file.read().is_ok_and(|stored| stored.grant.is_none());
    locked.remove().map_err(Error::Login)?;
    Ok(!had_none)
}

impl Login {
    /// Finds the authorization server of one of the configuration's servers, and registers with it
    /// unless the entry names a client.
    pub async fn start(config: &Config, server: &str) -> Result<Self, Error> {
        let (entry, account) = account(config, server)?;
        Self::prepare(entry, account)
            .await
            .map_err(|why| failed(server, why))
    }

    async fn prepare(entry: &ServerConfig, account: Account) -> Result<Self, String> {
        let url = Url::parse(&account.url).map_err(|error| format!("its \"url\": {error}"))?;
        require_secure(&url, "its \"url\"")?;
        let (listener, redirect_uri) = listen(account.settings.redirect_uri()).await?;
        let stored = account.file.read().unwrap_or_default();
        let challenge = probe(entry, &account.url).await?.or(stored.refusal.clone());
        let explain = |error: AuthError| account.explain(&error);
        let mut authority = account
            .discover(challenge.as_deref())
            .await
            .map_err(explain)?;
        let mut scopes = account.settings.scopes();
        if scopes.is_empty() {
            scopes = authority.manager.select_initial_scopes(&[]).await;
        }
        scopes.extend(further_scopes(&stored, &url));
        let request =
            AuthorizationRequest::new(redirect_uri).with_scopes(scopes.into_iter().unique());
        let request = identify(
            &account,
            &mut authority,
            request.with_initial_scope_selection(),
        )
        .await?;
        let client_secret = match account.settings.client_id {
            // A configured client's secret stays in the configuration.
            Some(_) => None,
            None => request.client_secret.clone(),
        };
        let session = AuthorizationSession::new(authority.manager, request).await;
        let session = session.map_err(|(_, error)| explain(error))?;
        let page = Url::parse(&session.auth_url).map_err(|error| error.to_string())?;
        require_secure(&page, "its login page")?;
        Ok(Self {
            server: entry.name.clone(),
            account,
            session,
            received: authority.received,
            listener,
            client_secret,
            challenge,
        })
    }

    /// The page for the user's browser.
    pub fn url(&self) -> &str {
        &self.session.auth_url
    }

    /// Waits up to 10 minutes for the browser to come back, and stores the tokens.
    pub async fn finish(self) -> Result<(), Error> {
        let server = self.server.clone();
        let finished = tokio::time::timeout(USER_RETURNS_WITHIN, self.answer_browser()).await;
        let late = |_| Err("the browser did not come back in 10 minutes".into());
        finished
            .unwrap_or_else(late)
            .map_err(|why| failed(&server, why))
    }

    async fn answer_browser(self) -> Result<(), String> {
        let state = parameter(self.url(), "state");
        let (visits, mut visited) = mpsc::channel(1);
        let page = move |uri: Uri| async move {
            let (url, (reply, text)) = (format!("http://localhost{uri}"), oneshot::channel());
            // Any page that the user has open can send the browser here.
            if parameter(&url, "state") == state && visits.send((url, reply)).await.is_ok() {
                return text.await.map_err(|_| StatusCode::GONE);
            }
            Err(StatusCode::NOT_FOUND)
        };
        let (stop, stopped) = oneshot::channel::<()>();
        let serving = axum::serve(self.listener, axum::Router::new().fallback(page))
            .with_graceful_shutdown(async { drop(stopped.await) });
        let serving = tokio::spawn(serving.into_future());

        let (url, reply) = visited
            .recv()
            .await
            .ok_or("the redirect's listener has stopped")?;
        let exchange = async {
            if let Some(error) = parameter(&url, "error") {
                let words = [Some(error), parameter(&url, "error_description")];
                return Err(format!(
                    "the authorization server says: {}",
                    words.iter().flatten().join(": ")
                ));
            }
            let explain = |error: AuthError| self.account.explain(&error);
            self.session
                .handle_callback_url(&url)
                .await
                .map_err(explain)?;
            let credentials = self
                .received
                .load()
                .await
                .map_err(explain)?
                .ok_or("it gave no token")?;
            let grant = Grant {
                credentials,
                client_secret: self.client_secret,
                challenge: self.challenge,
            };
            self.account.file.lock().await?.write(Some(grant), None)
        };
        let outcome = exchange.await;
        let _ = reply.send(match outcome {
            Ok(()) => "toolscript is logged in. You can close this page.",
            Err(_) => "The login failed. The terminal says why.",
        });
        drop((stop, visited));
        // A browser may keep a spare connection open.
        let _ = tokio::time::timeout(Duration::from_secs(1), serving).await;
        outcome
    }
}

impl std::fmt::Debug for Login {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Login")
            .field("server", &self.server)
            .finish_non_exhaustive()
    }
}

fn parameter(url: &str, name: &str) -> Option<String> {
    let url = Url::parse(url).ok()?;
    let value = url.query_pairs().find(|(key, _)| key == name)?.1;
    Some(value.into_owned())
}

fn require_secure(url: &Url, what: &str) -> Result<(), String> {
    match url.scheme() {
        "https" => Ok(()),
        "http" if web::is_loopback(url) => Ok(()),
        _ => Err(format!(
            "{what} is neither https nor on loopback, so others could read the tokens"
        )),
    }
}

/// The listener for the redirect, and its address.
async fn listen(configured: Option<String>) -> Result<(TcpListener, String), String> {
    let is_ours = |url: &Url| url.scheme() == "http" && web::is_loopback(url);
    let mut wanted = SocketAddr::from((Ipv4Addr::LOCALHOST, 0));
    if let Some(uri) = &configured {
        let url = Url::parse(uri).ok().filter(is_ours);
        let Some(port) = url.as_ref().and_then(Url::port) else {
            return Err(format!(
                "the redirect {uri} is not an address such as http://localhost:8080/callback"
            ));
        };
        wanted.set_port(port);
        if let Some(address) = url.as_ref().and_then(web::ip_address) {
            wanted.set_ip(address);
        }
    }
    let cannot = |error| format!("cannot listen for the redirect on {wanted}: {error}");
    let listener = TcpListener::bind(wanted).await.map_err(cannot)?;
    let address = listener.local_addr().map_err(cannot)?;
    Ok((
        listener,
        configured.unwrap_or(format!("http://{address}/callback")),
    ))
}

/// What the server says to a handshake with no token. Some ask for one only when a tool is called.
async fn probe(entry: &ServerConfig, url: &str) -> Result<Option<String>, String> {
    let params = Notices::default().get_info();
    let hello =
        serde_json::json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params });
    let request = web::client(url)?
        .post(url)
        .headers(web::headers(&entry.launch.headers)?)
        .header(ACCEPT, "application/json, text/event-stream")
        .timeout(PROBE_WITHIN)
        .json(&hello);
    let response = request.send().await;
    let response = response.map_err(|error| {
        format!(
            "it cannot be reached: {}",
            crate::mcp::cause::innermost(&error)
        )
    })?;
    Ok(web::header(&response, WWW_AUTHENTICATE).map(Into::into))
}

/// What a call was refused for, and what was granted before, which a new login must not lose.
fn further_scopes(stored: &Stored, url: &Url) -> Vec<String> {
    let refusal = stored
        .refusal
        .as_ref()
        .map(|header| WWWAuthenticateParams::parse(header, url));
    let Some(wanted) = refusal
        .filter(WWWAuthenticateParams::is_insufficient_scope)
        .and_then(|refusal| refusal.scope)
    else {
        return Vec::new();
    };
    let granted = stored
        .grant
        .iter()
        .flat_map(|grant| grant.credentials.granted_scopes.clone());
    granted
        .chain(wanted.split_whitespace().map(Into::into))
        .collect()
}

/// Says which client we are. rmcp would register one itself, but would not tell us its secret.
async fn identify(
    account: &Account,
    authority: &mut Authority,
    mut request: AuthorizationRequest,
) -> Result<AuthorizationRequest, String> {
    let (settings, offered) = (&account.settings, &authority.metadata.additional_fields);
    let takes_documents = offered
        .get("client_id_metadata_document_supported")
        .is_some_and(|does| *does == true);
    request.client_id = settings.client_id.clone();
    request.client_secret = settings.client_secret.clone();
    if takes_documents {
        request.client_metadata_url = settings.client_metadata_url.clone();
    }
    if request.client_id.is_some() || request.client_metadata_url.is_some() {
        return Ok(request);
    }
    let scopes: Vec<&str> = request.scopes.iter().map(String::as_str).collect();
    let client = authority
        .manager
        .register_client("toolscript", &request.redirect_uri, &scopes)
        .await;
    let client = client.map_err(|error| {
        let why = account.explain(&error);
        format!("{why}. Register a client with its provider, and give the entry \"oauth\": {{\"clientId\": …, \"callbackPort\": …}}")
    })?;
    (request.client_id, request.client_secret) = (Some(client.client_id), client.client_secret);
    Ok(request)
}
