//! Why a request to a server failed, without the secrets that it may repeat.

use std::error::Error;

use rmcp::ServiceError;
use rmcp::service::ClientInitializeError;
use rmcp::transport::DynamicTransportError;

use super::auth::Unauthorized;
use super::secrets::Secrets;
use super::web::WebError;

pub(super) fn of_start(error: &ClientInitializeError, secrets: &Secrets) -> String {
    match error {
        ClientInitializeError::TransportError { error, .. } => of_transport(error, secrets),
        other => secrets.redact(&other.to_string()),
    }
}

pub(super) fn of_request(error: &ServiceError, secrets: &Secrets) -> String {
    let text = match error {
        ServiceError::TransportSend(error) => return of_transport(error, secrets),
        ServiceError::McpError(error) => match error.data.as_ref().filter(|data| !data.is_null()) {
            Some(data) => format!("{} (data: {data})", error.message),
            None => error.message.to_string(),
        },
        other => other.to_string(),
    };
    secrets.redact(&text)
}

pub(super) fn wants_credentials(error: &ClientInitializeError) -> bool {
    matches!(error, ClientInitializeError::TransportError { error, .. }
        if error.error.downcast_ref().and_then(unauthorized).is_some())
}

fn of_transport(error: &DynamicTransportError, secrets: &Secrets) -> String {
    match error.error.downcast_ref().and_then(unauthorized) {
        // It names the server and the file, whose words may be in the URL too.
        Some(ours) => ours.to_string(),
        None => secrets.redact(&root(error)),
    }
}

fn unauthorized(error: &WebError) -> Option<&Unauthorized> {
    match error {
        WebError::Io(error) => error.get_ref()?.downcast_ref(),
        _ => None,
    }
}

fn of_http(error: &ServiceError) -> Option<&WebError> {
    match error {
        ServiceError::TransportSend(error) => error.error.downcast_ref(),
        _ => None,
    }
}

pub(super) fn speaks_of_session(text: &str) -> bool {
    let text = text.to_lowercase();
    text.contains("session") || text.contains("not initialized")
}

/// Whether an HTTP server no longer knows our session. Many say so with 400, not 404.
pub(super) fn is_lost_session(error: &ServiceError) -> bool {
    match of_http(error) {
        Some(WebError::SessionExpired) => true,
        Some(WebError::UnexpectedServerResponse(text)) => {
            text.starts_with("HTTP 400") && speaks_of_session(text)
        }
        _ => false,
    }
}

/// Whether a request was turned away, or never arrived, so that its tool did not run.
pub(super) fn is_refusal(error: &ServiceError) -> bool {
    match of_http(error) {
        Some(WebError::SessionExpired | WebError::InsufficientScope(_)) => true,
        Some(WebError::HttpStatus(failure)) => failure.status == 429,
        Some(error @ WebError::Io(_)) => unauthorized(error).is_some(),
        Some(WebError::Client(error)) => error.is_connect(),
        Some(WebError::UnexpectedServerResponse(text)) => {
            ["400", "401", "403", "404", "405", "413"]
                .iter()
                .any(|status| text.starts_with(&format!("HTTP {status}")))
        }
        _ => false,
    }
}

fn root(error: &DynamicTransportError) -> String {
    match error.error.downcast_ref() {
        // rmcp does not give its HTTP client's error as a source.
        Some(WebError::Client(error)) => innermost(error),
        Some(WebError::HttpStatus(failure)) => match &failure.retry_after {
            Some(delay) => format!("{failure} (Retry-After: {delay})"),
            None => failure.to_string(),
        },
        _ => innermost(&*error.error),
    }
}

pub(super) fn innermost(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    let text = causes.last().unwrap_or(error).to_string();
    text.split(" for url (").next().unwrap_or_default().into()
}
