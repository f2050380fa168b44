//! Why a request to a server failed, without its URL, which may hold a secret.

use std::error::Error;

use rmcp::ServiceError;
use rmcp::service::ClientInitializeError;
use rmcp::transport::streamable_http_client::{
    StreamableHttpClient, StreamableHttpClientTransportConfig, StreamableHttpError,
};
use rmcp::transport::{DynamicTransportError, StreamableHttpClientTransport};

/// A shorter part of a URL is taken for a word.
const SECRET_BYTES: usize = 8;

pub(super) fn of_start(error: &ClientInitializeError, url: Option<&str>) -> String {
    match error {
        ClientInitializeError::TransportError { error, .. } => redact(root(error), url),
        other => redact(other.to_string(), url),
    }
}

pub(super) fn of_request(error: &ServiceError, url: Option<&str>) -> String {
    let text = match error {
        ServiceError::TransportSend(error) => root(error),
        ServiceError::McpError(error) => match error.data.as_ref().filter(|data| !data.is_null()) {
            Some(data) => format!("{} (data: {data})", error.message),
            None => error.message.to_string(),
        },
        other => other.to_string(),
    };
    redact(text, url)
}

/// Whether an HTTP server no longer knows our session. Many say so with 400, not 404.
pub(super) fn is_lost_session(error: &ServiceError) -> bool {
    let text = match error {
        ServiceError::TransportSend(error) => root(error),
        // rmcp hides the status of a JSON-RPC error. These are the codes of the SDKs' transports.
        ServiceError::McpError(error) if [-32000, -32001, -32600].contains(&error.code.0) => {
            error.message.to_string()
        }
        _ => return false,
    };
    ["session", "not initialized"]
        .iter()
        .any(|sign| text.to_lowercase().contains(sign))
}

fn root(error: &DynamicTransportError) -> String {
    // rmcp does not give its HTTP client's error as a source. The constructor names that client.
    fn of_client<C: StreamableHttpClient>(
        _: fn(StreamableHttpClientTransportConfig) -> StreamableHttpClientTransport<C>,
        error: &DynamicTransportError,
    ) -> Option<&(dyn Error + 'static)> {
        match error
            .error
            .downcast_ref::<StreamableHttpError<C::Error>>()?
        {
            StreamableHttpError::Client(error) => Some(error),
            _ => None,
        }
    }
    let first =
        of_client(StreamableHttpClientTransport::from_config, error).unwrap_or(&*error.error);
    let text = std::iter::successors(Some(first), |&error| error.source())
        .last()
        .unwrap_or(first)
        .to_string();
    text.split(" for url (").next().unwrap_or_default().into()
}

/// A server's error page may repeat the path or the query.
fn redact(text: String, url: Option<&str>) -> String {
    let Some(url) = url else { return text };
    let target = url.splitn(4, '/').nth(3).unwrap_or_default();
    let parts = [url, target]
        .into_iter()
        .chain(target.split(['/', '?', '&', '=']));
    parts
        .filter(|part| part.len() >= SECRET_BYTES)
        .fold(text, |text, part| text.replace(part, "…"))
}
