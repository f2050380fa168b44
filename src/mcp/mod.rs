//! MCP both ways: any MCP servers behind `exec`, and `exec` for any MCP client.
//!
//! ```no_run
//! use toolscript::{Runtime, mcp};
//!
//! # async fn example() -> Result<(), mcp::Error> {
//! let gateway = mcp::Gateway::start(mcp::Config::read("mcp.json")?, Runtime::builder()).await?;
//! let report = gateway.session_builder().build().exec("ALL_TOOLS.length").await;
//! mcp::Server::new(gateway.session_builder()).serve_stdio().await?;
//! # Ok(()) }
//! ```

mod auth;
mod bulky;
mod cause;
mod config;
mod connection;
mod elicitation;
mod embeddings;
mod gateway;
mod http;
mod launch;
pub(crate) mod lines;
mod listing;
mod notices;
mod pages;
mod pending;
mod progress;
mod prompts;
mod questions;
mod replies;
mod requests;
mod resources;
mod roots;
mod secrets;
mod sending;
mod server;
mod slots;
mod status;
mod unaddressed;
mod upstream;
mod web;
mod web_call;

use std::sync::LazyLock;

use rmcp::model::ProtocolVersion;

pub use self::auth::{Login, logout};
pub use self::config::Config;
pub(crate) use self::elicitation::Elicitor;
pub use self::elicitation::{Answer, Elicitation};
pub use self::gateway::Gateway;
pub use self::http::Listener;
#[cfg(fuzzing)]
#[doc(hidden)]
pub use self::lines::fuzz_message;
pub use self::server::Server;
pub use self::status::{ServerState, ServerStatus};

/// Why a gateway or a server could not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The configuration is wrong. The message names the key.
    #[error("{0}")]
    Config(String),
    /// The runtime could not be built.
    #[error(transparent)]
    Runtime(#[from] crate::Error),
    /// A login or a logout failed.
    #[error("{0}")]
    Login(String),
    /// Serving failed.
    #[error("{0}")]
    Serve(String),
}

/// 128 random bits, in hexadecimal.
pub(crate) fn secret() -> Result<String, Error> {
    let mut bytes = [0; 16];
    getrandom::fill(&mut bytes)
        .map_err(|error| Error::Serve(format!("the system gives no random numbers: {error}")))?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

/// Whether this version of the protocol does without a handshake and a session.
fn is_stateless_version(version: &ProtocolVersion) -> bool {
    version.as_str() >= ProtocolVersion::V_2026_07_28.as_str()
}

/// Our name in a handshake. The version's suffix lets a gateway see that a URL leads back to it.
fn implementation() -> rmcp::model::Implementation {
    static VERSION: LazyLock<String> = LazyLock::new(|| {
        format!(
            "{}+{:08x}",
            env!("CARGO_PKG_VERSION"),
            getrandom::u32().unwrap_or_default()
        )
    });
    rmcp::model::Implementation::new("toolscript", VERSION.as_str())
}
