//! The credentials for an HTTP server that can change while we run: OAuth tokens, and the
//! headers of a helper.

mod account;
mod helper;
mod login;
mod store;

use std::path::Path;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use tokio_util::task::TaskTracker;

use self::account::Account;
pub use self::login::{Login, logout};
use super::config::ServerConfig;
use super::secrets::Secrets;
use super::web::{Headers, WebError};
use crate::clip;

/// How much of an error page is shown.
const PAGE_CHARS: usize = 1000;
/// How long a request waits for the renewal of a token that may still work.
const EARLY_RENEWAL_WAIT: Duration = Duration::from_secs(2);
/// How long after that attempt there is no other, unless the token is refused.
const EARLY_RENEWAL_PAUSE: Duration = Duration::from_secs(30);

/// Why a request was not sent, or was turned away. The tool has not run.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct Unauthorized(String);

impl From<Unauthorized> for WebError {
    fn from(error: Unauthorized) -> Self {
        Self::Io(std::io::Error::other(error))
    }
}

pub(super) struct Credentials {
    server: ServerConfig,
    account: Option<Account>,
    login_command: String,
    /// Locked while the helper runs, so that requests share one run.
    from_helper: tokio::sync::Mutex<Option<Headers>>,
    /// Locked while a token is renewed, so that one thread at most waits for the file's lock.
    renewal: tokio::sync::Mutex<Option<EarlyRenewal>>,
    /// Set while the server wants a login.
    refused: Mutex<Option<RefusedLogin>>,
    pub secrets: Secrets,
    tasks: TaskTracker,
}

/// The last attempt to renew a token that had not been refused yet.
struct EarlyRenewal {
    token: String,
    at: Instant,
}

#[derive(Clone)]
struct RefusedLogin {
    /// What the refused request had, if anything.
    token: Option<String>,
}

/// What one request was sent with.
#[derive(Clone, Default, PartialEq)]
struct SentCredentials {
    headers: Headers,
    token: Option<String>,
}

impl Credentials {
    pub fn new(server: &ServerConfig, file: Option<&Path>, tasks: TaskTracker) -> Self {
        let file = file.map_or("FILE".into(), Path::to_string_lossy);
        let words = ["toolscript", "login", &server.name, "--config", &file];
        Self {
            account: Account::of(server).ok(),
            login_command: shlex::try_join(words).unwrap_or_else(|_| "toolscript login".into()),
            server: server.clone(),
            secrets: Secrets::new(server.launch.url.as_deref(), &server.launch.headers),
            from_helper: Default::default(),
            renewal: Default::default(),
            refused: Mutex::default(),
            tasks,
        }
    }

    /// The command that the user has to run, if the server wants a login.
    pub fn wanted_login(&self) -> Option<&str> {
        self.refused.lock().as_ref().map(|_| &*self.login_command)
    }

    /// Forgets a refusal, unless it is why the server has failed to start.
    pub fn note_start(&self, problem: Option<&str>) {
        if !problem.is_some_and(|problem| problem.contains(&self.login_command)) {
            self.refused.lock().take();
        }
    }

    /// Whether the user has logged in since the server wanted that.
    pub fn has_new_login(&self) -> bool {
        let Some(refused) = self.refused.lock().clone() else {
            return false;
        };
        let grant = self
            .account
            .as_ref()
            .and_then(|account| account.file.read().ok()?.grant);
        grant.is_some_and(|grant| grant.access_token() != refused.token)
    }

    /// Sends a request. If it is turned away, and there are newer credentials, it is sent once more.
    pub async fn send<T, F>(&self, request: impl Fn(Headers) -> F) -> Result<T, WebError>
    where
        F: Future<Output = Result<T, WebError>>,
    {
        let mut sent = self.current(None).await?;
        let mut response = request(sent.headers.clone()).await;
        if let Err(WebError::AuthRequired(_)) = response {
            let newer = self.current(Some(&sent)).await?;
            if newer != sent {
                response = request(newer.headers.clone()).await;
                sent = newer;
            }
        }
        match response {
            Err(WebError::AuthRequired(refusal)) => Err(self
                .note_refusal(sent, refusal.www_authenticate_header, "a login (HTTP 401)")
                .await),
            Err(WebError::InsufficientScope(refusal))
                if self.account.is_some() && refusal.can_upgrade() =>
            {
                let wanted = "a login with more permissions (HTTP 403)";
                Err(self
                    .note_refusal(sent, refusal.www_authenticate_header, wanted)
                    .await)
            }
            Err(WebError::UnexpectedServerResponse(page)) => {
                // In this order, since a cut could leave half a secret.
                let page = self.secrets.redact(&page);
                let page = clip::end(&page, PAGE_CHARS).to_string();
                Err(WebError::UnexpectedServerResponse(page.into()))
            }
            response => {
                self.refused
                    .lock()
                    .take_if(|refused| response.is_ok() && refused.token != sent.token);
                response
            }
        }
    }

    /// The present credentials, or newer ones than those that were `refused`.
    async fn current(
        &self,
        refused: Option<&SentCredentials>,
    ) -> Result<SentCredentials, Unauthorized> {
        let headers = self.helper_headers(refused).await.map_err(Unauthorized)?;
        let mut sent = SentCredentials {
            headers,
            token: None,
        };
        if let Some(account) = &self.account
            && !sent.headers.contains_key(&AUTHORIZATION)
        {
            sent.token = self.token(account, refused).await.map_err(Unauthorized)?;
        }
        if let Some(token) = &sent.token {
            let mut value = HeaderValue::try_from(format!("Bearer {token}"))
                .map_err(|_| Unauthorized("its token cannot be a header".into()))?;
            value.set_sensitive(true);
            sent.headers.insert(AUTHORIZATION, value);
        }
        self.secrets.add_headers(&sent.headers);
        Ok(sent)
    }

    async fn helper_headers(&self, refused: Option<&SentCredentials>) -> Result<Headers, String> {
        let (Some(helper), Some(url)) =
            (&self.server.launch.headers_helper, &self.server.launch.url)
        else {
            return Ok(Headers::new());
        };
        let mut kept = self.from_helper.lock().await;
        let were_refused = |headers: &mut Headers| {
            refused.is_some_and(|sent| {
                headers
                    .iter()
                    .all(|(name, value)| sent.headers.get(name) == Some(value))
            })
        };
        kept.take_if(were_refused);
        if kept.is_none() {
            *kept = Some(helper::headers(helper, &self.server.name, url).await?);
        }
        Ok(kept.clone().unwrap_or_default())
    }

    /// The file is read each time, so that a login, a logout and another gateway's renewal hold at once.
    async fn token(
        &self,
        account: &Account,
        refused: Option<&SentCredentials>,
    ) -> Result<Option<String>, String> {
        let stored = account.file.read();
        let stored =
            stored.map_err(|why| format!("{why}. To replace it, run: {}", self.login_command))?;
        let Some((token, grant)) = stored
            .grant
            .and_then(|grant| Some((grant.access_token()?, grant)))
        else {
            return Ok(None);
        };
        let was_refused = refused.is_some_and(|sent| sent.token.as_ref() == Some(&token));
        if !was_refused && !grant.expires_soon() {
            return Ok(Some(token));
        }
        let mut last_early = self.renewal.lock().await;
        // On a task of its own, since a renewal that is dropped halfway loses the login.
        let renew = || self.tasks.spawn(account.clone().renew(token.clone()));
        if was_refused {
            let renewed = renew().await.map_err(|error| error.to_string())??;
            return Ok(renewed.or(Some(token)));
        }
        let was_tried = last_early
            .as_ref()
            .is_some_and(|last| last.token == token && last.at.elapsed() < EARLY_RENEWAL_PAUSE);
        if !was_tried {
            *last_early = Some(EarlyRenewal {
                token: token.clone(),
                at: Instant::now(),
            });
            let _ = tokio::time::timeout(EARLY_RENEWAL_WAIT, renew()).await;
        }
        Ok(account
            .file
            .read()?
            .grant
            .and_then(|grant| grant.access_token()))
    }

    /// Keeps what the server asked for, so that the next login asks for that.
    async fn note_refusal(
        &self,
        sent: SentCredentials,
        challenge: String,
        wanted: &str,
    ) -> WebError {
        let is_from_helper = sent.token.is_none() && sent.headers.contains_key(&AUTHORIZATION);
        let (Some(account), false) = (&self.account, is_from_helper) else {
            return Unauthorized("it needs a valid token in its headers (HTTP 401)".into()).into();
        };
        // The address in it is needed as it is, so only what the request carried is taken out.
        let carried = Secrets::default();
        carried.add_headers(&sent.headers);
        let challenge = carried.redact(&challenge);
        let challenge = Some(challenge).filter(|challenge| !challenge.is_empty());
        *self.refused.lock() = Some(RefusedLogin { token: sent.token });
        let _turn = self.renewal.lock().await;
        // Without it, a login still finds most servers' metadata, and asks for their usual scopes.
        if challenge.is_some()
            && let Ok(locked) = account.file.lock().await
            && let Ok(stored) = account.file.read()
            && stored.refusal != challenge
        {
            let _ = locked.write(stored.grant, challenge);
        }
        let command = &self.login_command;
        Unauthorized(format!("it needs {wanted}. The user has to run: {command}")).into()
    }
}
