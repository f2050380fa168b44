//! What an endpoint was sent in confidence. Its error messages may repeat any of it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use parking_lot::Mutex;

/// A shorter text is taken for a word, unless its header's name says otherwise.
const SHORTEST_BYTES: usize = 8;
const SECRET_NAMES: [&str; 4] = ["auth", "key", "secret", "token"];

/// The longest come first, since one may hold another.
#[derive(Default)]
pub(super) struct Secrets(Mutex<Vec<String>>);

impl Secrets {
    pub fn new(url: Option<&str>, headers: &BTreeMap<String, String>) -> Self {
        let secrets = Self::default();
        let url = url.unwrap_or_default();
        // What follows the host, and a password before it.
        let after_scheme = url.split_once("//").map_or(url, |(_, rest)| rest);
        let (authority, target) = after_scheme
            .split_once(['/', '?'])
            .unwrap_or((after_scheme, ""));
        let user = authority.rsplit_once('@').map_or("", |(user, _)| user);
        let pieces = [user, target]
            .into_iter()
            .flat_map(|text| text.split(['/', '?', '&', '=', ':']));
        for part in [url, target].into_iter().chain(pieces) {
            if part.len() >= SHORTEST_BYTES {
                secrets.add(part);
            }
        }
        for (name, value) in headers {
            secrets.add_header(name, value);
        }
        secrets
    }

    /// The value may be repeated without its scheme, such as `Bearer`, and a cookie without the others.
    pub fn add_header(&self, name: &str, value: &str) {
        let Some(secret) = value.split_whitespace().next_back() else {
            return;
        };
        let name = name.to_lowercase();
        if secret.len() >= SHORTEST_BYTES || SECRET_NAMES.iter().any(|word| name.contains(word)) {
            self.add(secret);
        }
        for piece in value.split([' ', ';', ',', '=']) {
            if piece.len() >= SHORTEST_BYTES {
                self.add(piece);
            }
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
