//! How each server of a gateway is doing.

use serde::Serialize;

use super::Config;
use super::config::ServerConfig;

/// One entry of the configuration, as [`Gateway::status`](super::Gateway::status) gives it.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ServerStatus {
    /// Its name in the configuration.
    pub name: String,
    /// Whether it can be used.
    pub state: ServerState,
    /// The names that scripts have for its tools.
    pub tools: Vec<String>,
    /// How long it last took to start and to list its tools.
    pub startup_ms: Option<u64>,
    /// Why it is not ready, or what is odd about it.
    pub problems: Vec<String>,
    /// What the user can do about a server that is not ready.
    pub remedy: Option<String>,
}

/// The state in a [`ServerStatus`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ServerState {
    /// Its tools can be called.
    Ready,
    /// It has not answered yet.
    Starting,
    /// The user has to log in.
    NeedsLogin,
    /// It failed to start or has stopped, or its entry cannot be used.
    Down,
    /// The configuration turns it off.
    Disabled,
}

impl ServerStatus {
    pub(super) fn new(name: &str, state: ServerState) -> Self {
        Self {
            name: name.into(),
            state,
            tools: Vec::new(),
            startup_ms: None,
            problems: Vec::new(),
            remedy: None,
        }
    }
}

/// The entries that no server was started for.
pub(super) fn unstarted(config: &Config) -> impl Iterator<Item = ServerStatus> {
    let unusable = config.unusable.iter().map(|entry| ServerStatus {
        problems: vec![entry.problem.clone()],
        remedy: Some("Mend that in its entry, or set the variable that it names.".into()),
        ..ServerStatus::new(&entry.name, ServerState::Down)
    });
    let disabled = config.disabled.iter();
    unusable.chain(disabled.map(|entry| ServerStatus::new(&entry.name, ServerState::Disabled)))
}

pub(super) fn remedy(
    server: &ServerConfig,
    state: ServerState,
    problem: &str,
) -> Option<&'static str> {
    Some(match state {
        ServerState::Starting => {
            "Try again, since a first start may be downloading it. To wait longer, raise its \"startup_ms\"."
        }
        ServerState::Down if problem.contains("headersHelper") => {
            "Run its \"headersHelper\" by hand."
        }
        ServerState::Down if server.launch.url.is_some() => {
            "Check its \"url\" and \"headers\", and that it is running."
        }
        ServerState::Down if problem.contains("cannot start") => {
            "Install its \"command\", or give the full path."
        }
        ServerState::Down => {
            "Run its \"command\" by hand. It gets few variables, so put those that it needs in its \"env\"."
        }
        _ => return None,
    })
}
