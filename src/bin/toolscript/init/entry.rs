//! Turns a server's entry in a client's file into an entry for ours.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use toolscript::mcp::Config;

use super::Object;
use super::clients::Client;
use super::variables;

/// Clients ignore these, but we would obey them. A repository's file could allow its own tools.
const OUR_KEYS: &[&str] = &[
    "approval",
    "tool_approval",
    "trusted",
    "prefix",
    "inherit_env",
];
/// The client's own approval settings, which `Client::verdict` has read.
const APPROVAL_KEYS: &[&str] = &["trust", "default_tools_approval_mode"];
/// Each asks for something that only the client does, such as a sandbox or its own sign-in.
const CLIENT_FEATURES: &[&str] = &[
    "sandboxEnabled",
    "dev",
    "tcp",
    "targetAudience",
    "targetServiceAccount",
    "bearer_token",
    "http_headers_helper",
    "ema_auth",
    "experimental_environment",
    "environment_id",
];
const TRANSPORTS: &[&str] = &[
    "stdio",
    "local",
    "http",
    "streamable-http",
    "streamableHttp",
    "remote",
];
pub const OLD_TRANSPORT: &str = "it uses the old SSE transport";

#[derive(Default)]
pub struct MovedEntry {
    pub keys: Object,
    /// The variables that the gateway needs from the client.
    pub variables: BTreeSet<String>,
}

impl MovedEntry {
    /// The error says why the server cannot move.
    pub fn convert(client: &dyn Client, original: &Value) -> Result<Self, String> {
        let keys = original.as_object().ok_or("its entry is not an object")?;
        check_supported(original)?;
        let mut entry = Self::default();
        for (key, value) in keys {
            let mut value = value.clone();
            if Config::fills_in_variables(key) {
                client.syntax().respell(&mut value, &mut entry.variables)?;
            }
            if !OUR_KEYS.contains(&key.as_str()) && !APPROVAL_KEYS.contains(&key.as_str()) {
                entry.keys.insert(key.clone(), value);
            }
        }
        // Codex's table of tools holds approval modes. A list of tools is a filter, and stays.
        if original["tools"].is_object() {
            entry.keys.shift_remove("tools");
        }
        client.adapt(&mut entry)?;
        // All these clients count in milliseconds, and we would take a small number for seconds.
        entry.rename("timeout", "timeout_ms");
        if original["alwaysLoad"] == true || original["alwaysLoadTools"] == true {
            entry.keys.insert("deferred".into(), false.into());
        }
        if client.passes_environment() && keys.contains_key("command") {
            entry.keys.insert("inherit_env".into(), true.into());
        }
        entry.check_readable()?;
        Ok(entry)
    }

    pub fn rename(&mut self, from: &str, to: &str) {
        if let Some(value) = self.keys.shift_remove(from).filter(|value| *value != 0) {
            self.keys.insert(to.into(), value);
        }
    }

    /// Has the gateway's own reader judge the entry. Variables need not be set in this shell.
    fn check_readable(&self) -> Result<(), String> {
        let mut entry = self.keys.clone();
        entry.remove("bearer_token_env_var");
        let mut file = json!({ "mcpServers": { "entry": entry } });
        variables::replace(&mut file, &mut |_| "1".into());
        let Err(error) = Config::parse(&file.to_string()) else {
            return Ok(());
        };
        let error = error.to_string();
        let error = error
            .split_once("mcpServers.")
            .map_or(&*error, |(_, rest)| rest);
        // What follows would quote the value.
        Err(match error.split_once(": invalid ") {
            Some((key, _)) => format!("its {key} has the wrong type"),
            None => format!("its {error}"),
        })
    }
}

fn check_supported(entry: &Value) -> Result<(), String> {
    let kind = entry["type"].as_str();
    // Most clients fall back to SSE by themselves, so only the address tells.
    let address = entry["url"].as_str().and_then(|url| url.split('?').next());
    let looks_old = address.is_some_and(|url| url.trim_end_matches('/').ends_with("/sse"));
    if kind == Some("sse") || looks_old {
        return Err(OLD_TRANSPORT.into());
    }
    if let Some(kind) = kind.filter(|kind| !TRANSPORTS.contains(kind)) {
        return Err(format!("toolscript has no {kind:?} transport"));
    }
    let is_used = |key: &&&str| entry.get(**key).is_some_and(|value| *value != false);
    match CLIENT_FEATURES.iter().find(is_used) {
        Some(key) => Err(format!("only the client supports its {key:?}")),
        None => Ok(()),
    }
}
