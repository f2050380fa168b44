//! How to log in to a server, in our spelling or in another client's.

use serde::Deserialize;
use serde_json::Value;

use super::{Object, read};

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(in crate::mcp) struct OAuth {
    #[serde(alias = "client_id", alias = "CLIENT_ID")]
    pub client_id: Option<String>,
    #[serde(alias = "client_secret", alias = "CLIENT_SECRET")]
    pub client_secret: Option<String>,
    pub client_metadata_url: Option<String>,
    #[serde(alias = "scope")]
    scopes: Option<Scopes>,
    #[serde(alias = "callback_port")]
    callback_port: Option<String>,
    #[serde(alias = "callback_url")]
    redirect_uri: Option<String>,
    #[serde(deserialize_with = "flag")]
    pub allow_private_addresses: bool,
    #[serde(deserialize_with = "flag")]
    pub allow_missing_issuer: bool,
}

#[derive(Clone, Deserialize)]
#[serde(untagged, expecting = "expected a list of scopes, or a string of them")]
enum Scopes {
    Listed(Vec<String>),
    Spaced(String),
}

/// Filling in variables has made text of it.
fn flag<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    String::deserialize(deserializer)?
        .parse()
        .map_err(serde::de::Error::custom)
}

impl OAuth {
    /// `None` if the entry turns it off. Cursor has it under `auth`, and Codex has `scopes` apart.
    pub(super) fn read(entry: &Object, path: &str) -> Result<Option<Self>, String> {
        let as_in_cursor = entry.get("auth").filter(|settings| settings.is_object());
        let mut settings = match entry.get("oauth").or(as_in_cursor) {
            Some(off) if *off == "false" => return Ok(None),
            Some(on) if *on != "true" => read(on.clone(), &format!("{path}.oauth"))?,
            _ => Self::default(),
        };
        if settings.scopes.is_none() {
            settings.scopes = read(
                Value::from(entry.get("scopes").cloned()),
                &format!("{path}.scopes"),
            )?;
        }
        Ok(Some(settings))
    }

    pub fn scopes(&self) -> Vec<String> {
        match &self.scopes {
            Some(Scopes::Listed(scopes)) => scopes.clone(),
            Some(Scopes::Spaced(scopes)) => scopes.split_whitespace().map(Into::into).collect(),
            None => Vec::new(),
        }
    }

    /// The address that a configured client was registered with, if the entry says.
    pub fn redirect_uri(&self) -> Option<String> {
        let of_port = |port| format!("http://localhost:{port}/callback");
        self.redirect_uri
            .clone()
            .or(self.callback_port.as_ref().map(of_port))
    }
}
