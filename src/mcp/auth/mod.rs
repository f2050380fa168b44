//! What proves to an HTTP server who we are, and can change while we run: OAuth tokens, and the
//! headers of a helper.

mod account;
mod helper;
mod login;
mod store;

use std::path::Path;

use parking_lot::Mutex;
use reqwest::header::{AUTHORIZATION, HeaderValue};
use tokio_util::task::TaskTracker;

use self::account::Account;
pub use self::login::{Login, logout};
use super::config::ServerConfig;
use super::web::{Headers, WebError};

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
    renewal: tokio::sync::Mutex<()>,
    /// The token, or none, with which the last request was refused for want of a login.
    refused: Mutex<Option<Option<String>>>,
    tasks: TaskTracker,
}

/// What one request was sent with.
#[derive(Clone, Default, PartialEq)]
struct Proof {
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
        grant.is_some_and(|grant| grant.access_token() != refused)
    }

    /// Sends a request. If it is turned away, and there are newer credentials, it is sent once more.
    pub async fn send<T, F>(&self, request: impl Fn(Headers) -> F) -> Result<T, WebError>
    where
        F: Future<Output = Result<T, WebError>>,
    {
        let mut proof = self.proof(None).await?;
        let mut response = request(proof.headers.clone()).await;
        if let Err(WebError::AuthRequired(_)) = response {
            let newer = self.proof(Some(&proof)).await?;
            if newer != proof {
                response = request(newer.headers.clone()).await;
                proof = newer;
            }
        }
        match response {
            Err(WebError::AuthRequired(refusal)) => Err(self
                .note_refusal(proof, refusal.www_authenticate_header, "a login (HTTP 401)")
                .await),
            Err(WebError::InsufficientScope(refusal))
                if self.account.is_some() && refusal.can_upgrade() =>
            {
                let wanted = "a login with more permissions (HTTP 403)";
                Err(self
                    .note_refusal(proof, refusal.www_authenticate_header, wanted)
                    .await)
            }
            Err(WebError::UnexpectedServerResponse(page)) => Err(
                WebError::UnexpectedServerResponse(proof.redact(&page).into()),
            ),
            response => {
                self.refused
                    .lock()
                    .take_if(|refused| response.is_ok() && *refused != proof.token);
                response
            }
        }
    }

    /// The present credentials, or newer ones than those that were `refused`.
    async fn proof(&self, refused: Option<&Proof>) -> Result<Proof, Unauthorized> {
        let headers = self.helper_s_headers(refused).await.map_err(Unauthorized)?;
        let mut proof = Proof {
            headers,
            token: None,
        };
        if let Some(account) = self
            .account
            .as_ref()
            .filter(|_| !proof.headers.contains_key(&AUTHORIZATION))
        {
            proof.token = self.token(account, refused).await.map_err(Unauthorized)?;
        }
        if let Some(token) = &proof.token {
            let mut value = HeaderValue::try_from(format!("Bearer {token}"))
                .map_err(|_| Unauthorized("its token cannot be a header".into()))?;
            value.set_sensitive(true);
            proof.headers.insert(AUTHORIZATION, value);
        }
        Ok(proof)
    }

    async fn helper_s_headers(&self, refused: Option<&Proof>) -> Result<Headers, String> {
        let (Some(helper), Some(url)) =
            (&self.server.launch.headers_helper, &self.server.launch.url)
        else {
            return Ok(Headers::new());
        };
        let mut kept = self.from_helper.lock().await;
        let were_refused = |headers: &mut Headers| {
            refused.is_some_and(|proof| {
                headers
                    .iter()
                    .all(|(name, value)| proof.headers.get(name) == Some(value))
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
        refused: Option<&Proof>,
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
        let was_refused = refused.is_some_and(|proof| proof.token.as_ref() == Some(&token));
        if !was_refused && !grant.expires_soon() {
            return Ok(Some(token));
        }
        let _turn = self.renewal.lock().await;
        // On a task of its own, since a renewal that is dropped halfway loses the login.
        let renewal = self.tasks.spawn(account.clone().renew(token.clone()));
        match renewal.await.map_err(|error| error.to_string())? {
            Err(why) if was_refused => Err(why),
            renewed => Ok(renewed.ok().flatten().or(Some(token))),
        }
    }

    /// Keeps what the server asked for, so that the next login asks for that.
    async fn note_refusal(&self, proof: Proof, challenge: String, wanted: &str) -> WebError {
        let is_the_helper_s = proof.token.is_none() && proof.headers.contains_key(&AUTHORIZATION);
        let Some(account) = self.account.as_ref().filter(|_| !is_the_helper_s) else {
            return Unauthorized("it needs a valid token in its headers (HTTP 401)".into()).into();
        };
        let challenge = Some(proof.redact(&challenge)).filter(|challenge| !challenge.is_empty());
        *self.refused.lock() = Some(proof.token);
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

impl Proof {
    /// A server may repeat a token in its error.
    fn redact(&self, text: &str) -> String {
        let values = self
            .headers
            .values()
            .filter_map(|value| value.to_str().ok());
        let secrets = values.filter_map(|value| value.split_whitespace().last());
        super::cause::without(text.into(), secrets)
    }
}
