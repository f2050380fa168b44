//! The HTTP client for servers. It sees to it that the answer to a request ends that request.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Response, StatusCode, Url, redirect};
use rmcp::ErrorData;
use rmcp::model::{
    ClientJsonRpcMessage, GetExtensions, JsonRpcMessage, RequestId, ServerJsonRpcMessage,
};
use rmcp::transport::streamable_http_client::{
    SseError, StreamableHttpClient, StreamableHttpError, StreamableHttpPostResponse,
    StreamableHttpResponseLimits,
};
use sse_stream::Sse;

use super::auth::Credentials;
use super::lines;
use super::sending::Sending;
use super::web_call::WebCall;

const REDIRECTS: usize = 10;
/// A longer event is not looked at, since it is no error of a transport.
const ERROR_BYTES: usize = 64 << 10;

pub(super) type WebError = StreamableHttpError<reqwest::Error>;
pub(super) type Headers = HashMap<HeaderName, HeaderValue>;
type Events = BoxStream<'static, Result<Sse, SseError>>;

#[derive(Clone)]
pub(super) struct WebClient {
    http: reqwest::Client,
    credentials: Arc<Credentials>,
}

impl WebClient {
    pub fn new(url: &str, credentials: Arc<Credentials>) -> Result<Self, String> {
        Ok(Self {
            http: client(url)?,
            credentials,
        })
    }

    /// Gives `request` its headers with the credentials among them.
    async fn authorized<T, F>(
        &self,
        headers: Headers,
        request: impl Fn(Headers) -> F,
    ) -> Result<T, WebError>
    where
        F: Future<Output = Result<T, WebError>>,
    {
        self.credentials
            .send(|more| request(headers.clone().into_iter().chain(more).collect()))
            .await
    }
}

pub(super) fn is_loopback(url: &Url) -> bool {
    url.host_str() == Some("localhost") || ip_address(url).is_some_and(|ip| ip.is_loopback())
}

pub(super) fn ip_address(url: &Url) -> Option<std::net::IpAddr> {
    url.host_str()?.trim_matches(['[', ']']).parse().ok()
}

pub(super) fn header(response: &Response, name: HeaderName) -> Option<&str> {
    response.headers().get(name)?.to_str().ok()
}

/// A client sets its own `Accept`.
pub(super) fn headers<T: FromIterator<(HeaderName, HeaderValue)>>(
    given: &BTreeMap<String, String>,
) -> Result<T, String> {
    let parse = |(name, value): (&String, &String)| {
        name.parse()
            .ok()
            .zip(value.parse().ok())
            .ok_or_else(|| format!("headers.{name} is not a valid header"))
    };
    given
        .iter()
        .filter(|(name, _)| !name.eq_ignore_ascii_case("accept"))
        .map(parse)
        .collect()
}

pub(super) fn client(url: &str) -> Result<reqwest::Client, String> {
    let client = client_builder(url).build();
    client.map_err(|error| super::cause::innermost(&error))
}

pub(super) fn client_builder(url: &str) -> reqwest::ClientBuilder {
    // Any other redirect would lose the message, or take the headers' secrets to another host.
    let redirects = redirect::Policy::custom(|attempt| {
        let keeps_body = [
            StatusCode::TEMPORARY_REDIRECT,
            StatusCode::PERMANENT_REDIRECT,
        ]
        .contains(&attempt.status());
        let stays = attempt
            .previous()
            .iter()
            .all(|url| url.origin() == attempt.url().origin());
        if keeps_body && stays && attempt.previous().len() <= REDIRECTS {
            attempt.follow()
        } else {
            attempt.stop()
        }
    });
    let mut client = reqwest::Client::builder();
    // A proxy would see the headers, and would have another machine's loopback.
    if Url::parse(url).is_ok_and(|url| is_loopback(&url)) {
        client = client.no_proxy();
    }
    client
        .user_agent(concat!("toolscript/", env!("CARGO_PKG_VERSION")))
        // Node and uvicorn close an idle connection after 5 s, and a call must not race with that.
        .pool_idle_timeout(std::time::Duration::from_secs(4))
        .redirect(redirects)
}

/// Gives an error the id of the request that it came in answer to.
pub(super) fn address(
    mut message: ServerJsonRpcMessage,
    request: &RequestId,
) -> Result<ServerJsonRpcMessage, WebError> {
    match &mut message {
        JsonRpcMessage::Error(error) => {
            // An error under the request's own id may be the tool's, about some other session.
            let is_from_transport = error.id.as_ref() != Some(request)
                || error.error.message.starts_with("Bad Request");
            if is_from_transport && super::cause::speaks_of_session(&error.error.message) {
                return Err(WebError::SessionExpired);
            }
            error.id = Some(request.clone());
        }
        JsonRpcMessage::Response(response) => response.id = request.clone(),
        _ => return Err(no_answer()),
    }
    Ok(message)
}

pub(super) fn address_event(mut event: Sse, request: &RequestId) -> Sse {
    if let Some(data) = event
        .data
        .as_mut()
        .filter(|data| data.len() < ERROR_BYTES && data.contains("\"error\""))
        && let Ok(mut message) = serde_json::from_str::<serde_json::Value>(data)
        && message.get("error").is_some()
    {
        message["id"] = serde_json::json!(request);
        *data = message.to_string();
    }
    event
}

/// Puts an error in place of a message that would take too much memory once it is parsed.
fn measured(mut event: Sse) -> Sse {
    if let Some(data) = &mut event.data
        && let Err(problem) = lines::check_size(&data)
    {
        *data = too_long(lines::id_of(data).as_ref(), &problem);
    }
    event
}

pub(super) fn too_long(request: Option<&RequestId>, problem: &str) -> String {
    let error = ErrorData::new(lines::TOO_LONG, problem.to_owned(), None);
    serde_json::json!({ "jsonrpc": "2.0", "id": request, "error": error }).to_string()
}

pub(super) fn no_answer() -> WebError {
    WebError::UnexpectedServerResponse("it took the request, and gave no answer".into())
}

impl StreamableHttpClient for WebClient {
    type Error = reqwest::Error;

    async fn post_message(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<StreamableHttpPostResponse, WebError> {
        self.post_message_with_response_limits(
            uri,
            message,
            session,
            token,
            headers,
            Default::default(),
        )
        .await
    }

    async fn post_message_with_response_limits(
        &self,
        uri: Arc<str>,
        message: ClientJsonRpcMessage,
        session: Option<Arc<str>>,
        token: Option<String>,
        headers: Headers,
        limits: StreamableHttpResponseLimits,
    ) -> Result<StreamableHttpPostResponse, WebError> {
        use StreamableHttpPostResponse::{Json, Sse};

        if let JsonRpcMessage::Request(request) = &message
            && let Some(sending) = request.request.extensions().get::<Sending>()
        {
            let call = WebCall {
                id: request.id.clone(),
                sending: sending.clone(),
                max_bytes: limits.max_json_response_size,
            };
            let post = |headers: Headers| {
                let post = self.http.post(&*uri).headers(headers.into_iter().collect());
                call.clone().post(post.json(&message), session.clone())
            };
            return self.authorized(headers, post).await;
        }
        let request = match &message {
            JsonRpcMessage::Request(request) => Some(request.id.clone()),
            _ => None,
        };
        let posted = self.authorized(headers, |headers| {
            let (uri, message, session) = (uri.clone(), message.clone(), session.clone());
            self.http.post_message_with_response_limits(
                uri,
                message,
                session,
                token.clone(),
                headers,
                limits,
            )
        });
        match (posted.await?, request) {
            // Some servers open a stream even for a notification.
            (Sse(..), None) => Ok(StreamableHttpPostResponse::Accepted),
            (response, None) => Ok(response),
            (Json(message, session), Some(request)) => {
                Ok(Json(address(message, &request)?, session))
            }
            (Sse(events, session), Some(request)) => {
                let events = events.map_ok(move |event| address_event(measured(event), &request));
                Ok(Sse(events.boxed(), session))
            }
            _ => Err(no_answer()),
        }
    }

    async fn delete_session(
        &self,
        uri: Arc<str>,
        session: Arc<str>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<(), WebError> {
        let delete = |headers| {
            self.http
                .delete_session(uri.clone(), session.clone(), token.clone(), headers)
        };
        self.authorized(headers, delete).await
    }

    async fn get_stream(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
    ) -> Result<Events, WebError> {
        let max_bytes = StreamableHttpResponseLimits::default().max_sse_event_size;
        self.get_stream_with_max_sse_event_size(uri, session, last_event, token, headers, max_bytes)
            .await
    }

    async fn get_stream_with_max_sse_event_size(
        &self,
        uri: Arc<str>,
        session: Option<Arc<str>>,
        last_event: Option<String>,
        token: Option<String>,
        headers: Headers,
        max_bytes: usize,
    ) -> Result<Events, WebError> {
        let get = |headers| {
            let (uri, session, last_event) = (uri.clone(), session.clone(), last_event.clone());
            self.http.get_stream_with_max_sse_event_size(
                uri,
                session,
                last_event,
                token.clone(),
                headers,
                max_bytes,
            )
        };
        self.authorized(headers, get)
            .await
            .map(|events| events.map_ok(measured).boxed())
    }
}
