//! A server's OAuth tokens while a gateway runs.

use std::time::Duration;

use reqwest::{NoProxy, Proxy, Url};
use rmcp::transport::auth::{
    AuthError, AuthorizationManager, AuthorizationMetadata, CredentialStore,
    InMemoryCredentialStore, OAuthClientConfig,
};

use super::store::{Grant, LoginFile};
use crate::mcp::config::{OAuth, ServerConfig};
use crate::mcp::secrets::Secrets;
use crate::mcp::{cause, web};

const ANSWERS_WITHIN: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub(super) struct Account {
    pub url: String,
    pub settings: OAuth,
    pub file: LoginFile,
}

/// The authorization server of an account, as it is now.
pub(super) struct Authority {
    pub manager: AuthorizationManager,
    pub metadata: AuthorizationMetadata,
    /// Where the manager puts what it is given.
    pub received: InMemoryCredentialStore,
}

impl Account {
    pub fn of(server: &ServerConfig) -> Result<Self, String> {
        let url = server
            .launch
            .url
            .clone()
            .ok_or("it is a program, and only a server with a \"url\" has a login")?;
        let settings = server.launch.oauth.clone();
        let settings =
            settings.ok_or("its entry has an Authorization header, or \"oauth\": false")?;
        let file = LoginFile::of(&server.name, &url)?;
        Ok(Self {
            url,
            settings,
            file,
        })
    }

    pub async fn discover(&self, challenge: Option<&str>) -> Result<Authority, AuthError> {
        let mut manager = if self.settings.allow_private_addresses {
            AuthorizationManager::new_allowing_private_addresses(&self.url).await?
        } else {
            AuthorizationManager::new(&self.url).await?
        };
        if Url::parse(&self.url).is_ok_and(|url| web::is_loopback(&url)) {
            manager.with_client(self.client_for_loopback()?)?;
        }
        manager.set_allow_missing_issuer(self.settings.allow_missing_issuer);
        manager.set_allow_missing_response_issuer(self.settings.allow_missing_issuer);
        let received = InMemoryCredentialStore::default();
        manager.set_credential_store(received.clone());
        let metadata = manager
            .resolve_metadata_from_challenge(challenge)
            .await?
            .metadata;
        manager.set_metadata(metadata.clone());
        Ok(Authority {
            manager,
            metadata,
            received,
        })
    }

    /// rmcp's own client would send a request for loopback, token and all, to `HTTP_PROXY`. An
    /// authorization server elsewhere is on https, and may need a proxy.
    fn client_for_loopback(&self) -> Result<reqwest::Client, AuthError> {
        let mut client = web::client_builder(&self.url).timeout(ANSWERS_WITHIN);
        let names = ["HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"];
        let mut proxies = names
            .into_iter()
            .filter_map(|name| std::env::var(name).ok());
        if let Some(proxy) = proxies.find(|proxy| !proxy.is_empty()) {
            client = client.proxy(Proxy::https(proxy)?.no_proxy(NoProxy::from_env()));
        }
        Ok(client.build()?)
    }

    pub fn explain(&self, error: &AuthError) -> String {
        let mut text = error.to_string();
        if let Some(source) = std::error::Error::source(error) {
            text = format!("{text}: {}", cause::innermost(source));
        }
        Secrets::new(Some(&self.url), &Default::default()).redact(&text)
    }

    /// A token other than `stale`, or `None` if the user has to log in. An authorization server may
    /// take a refresh token only once, so this holds the file's lock from its use until its successor is stored.
    pub async fn renew(self, stale: String) -> Result<Option<String>, String> {
        let locked = self.file.lock().await?;
        let stored = self.file.read()?;
        let Some(grant) = stored.grant else {
            return Ok(None);
        };
        if grant.access_token().is_some_and(|token| token != stale) {
            return Ok(grant.access_token());
        }
        let Some(refresh_token) = grant.refresh_token() else {
            return Ok(None);
        };
        let renewed = match self.refresh(grant).await {
            Ok(renewed) => renewed,
            Err(AuthError::AuthorizationRequired | AuthError::TokenRefreshRejected(_)) => None,
            // A registration can lapse, and a login makes a new one.
            Err(AuthError::TokenRefreshFailed(why))
                if why.contains("invalid_client") || why.contains("unauthorized_client") =>
            {
                None
            }
            Err(error) => {
                let why = self.explain(&error).replace(&refresh_token, "…");
                return Err(format!("its login could not be renewed: {why}"));
            }
        };
        let token = renewed.as_ref().and_then(Grant::access_token);
        if renewed.is_some() {
            locked.write(renewed, stored.refusal)?;
        }
        Ok(token)
    }

    /// rmcp refuses to send the token if the server has moved to another authorization server.
    async fn refresh(&self, grant: Grant) -> Result<Option<Grant>, AuthError> {
        let Authority {
            mut manager,
            received,
            ..
        } = self.discover(grant.challenge.as_deref()).await?;
        let mut client = OAuthClientConfig::new(&grant.credentials.client_id, &self.url);
        client.client_secret = grant
            .client_secret
            .clone()
            .or(self.settings.client_secret.clone());
        manager.configure_client(client)?;
        received.save(grant.credentials.clone()).await?;
        manager.refresh_token().await?;
        Ok(received.load().await?.map(|credentials| Grant {
            credentials,
            ..grant
        }))
    }
}
