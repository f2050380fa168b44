//! What an endpoint was sent in confidence. Its error messages may repeat any of it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use parking_lot::Mutex;
use url::{Position, Url};

use super::web::Headers;

/// A shorter text is taken for a word, unless its header's name says otherwise.
const SHORTEST_BYTES: usize = 8;
const SECRET_NAMES: [&str; 4] = ["auth", "key", "secret", "token"];

/// The longest come first, since one may hold another.
#[derive(Default)]
pub(super) struct Secrets(Mutex<Vec<String>>);

impl Secrets {
    pub fn new(url: Option<&str>, headers: &BTreeMap<String, String>) -> Self {
        let secrets = Self::default();
        if let Some(url) = url {
            secrets.add_url(url);
        }
        for (name, value) in headers {
            secrets.add_header(name, value);
        }
        secrets
    }

    pub fn add_headers(&self, headers: &Headers) {
        for (name, value) in headers {
            self.add_header(name.as_str(), value.to_str().unwrap_or_default());
        }
    }

    /// All but the host is secret: as it was written, as it is sent, and in pieces.
    fn add_url(&self, written: &str) {
        self.add_if_long(written);
        let Ok(url) = Url::parse(written) else {
            return;
        };
        let target = url[Position::BeforePath..].trim_start_matches('/');
        self.add_if_long(target);
        let login = [url.username(), url.password().unwrap_or_default()];
        for piece in target.split(['/', '?', '&', '=', ':']).chain(login) {
            self.add_if_long(piece);
        }
    }

    /// The value may be repeated without its scheme, such as `Bearer`, and a cookie without the others.
    fn add_header(&self, name: &str, value: &str) {
        let Some(secret) = value.split_whitespace().next_back() else {
            return;
        };
        let name = name.to_lowercase();
        if secret.len() >= SHORTEST_BYTES || SECRET_NAMES.iter().any(|word| name.contains(word)) {
            self.add(secret);
        }
        for piece in value.split([' ', ';', ',', '=']) {
            self.add_if_long(piece);
        }
    }

    fn add_if_long(&self, text: &str) {
        if text.len() >= SHORTEST_BYTES {
            self.add(text);
        }
    }

    fn add(&self, secret: &str) {
        let mut secrets = self.0.lock();
        if !secrets.iter().any(|known| known == secret) {
            secrets.push(secret.into());
            secrets.sort_by_key(|secret| Reverse(secret.len()));
        }
    }

    pub fn redact(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for secret in self.0.lock().iter() {
            text = text.replace(secret, "…");
        }
        text
    }
}
