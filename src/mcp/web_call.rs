//! A tool call on HTTP. rmcp's own client would parse the result before we could measure it.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures::{StreamExt, TryStreamExt, future, stream};
use reqwest::header::{ACCEPT, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use reqwest::{RequestBuilder, Response, StatusCode};
use rmcp::model::{JsonRpcMessage, RequestId, ServerJsonRpcMessage};
use rmcp::transport::auth::WWWAuthenticateParams;
use rmcp::transport::common::http_header::{
    EVENT_STREAM_MIME_TYPE, HEADER_SESSION_ID, JSON_MIME_TYPE,
};
use rmcp::transport::streamable_http_client::{
    AuthRequiredError, HttpStatusError, InsufficientScopeError, StreamableHttpPostResponse,
};
use sse_stream::{Sse, SseStream};

use super::replies::{self, CallReply};
use super::sending::Sending;
use super::web::{self, WebError};
use super::{bulky, lines};

#[derive(Clone)]
pub(super) struct WebCall {
    pub id: RequestId,
    pub sending: Sending,
    /// For one message.
    pub max_bytes: usize,
}

impl WebCall {
    pub async fn post(
        self,
        mut request: RequestBuilder,
        session: Option<Arc<str>>,
    ) -> Result<StreamableHttpPostResponse, WebError> {
        request = request.header(
            ACCEPT,
            format!("{EVENT_STREAM_MIME_TYPE}, {JSON_MIME_TYPE}"),
        );
        if let Some(session) = &session {
            request = request.header(HEADER_SESSION_ID, &**session);
        }
        // It may have waited for a token, or have been turned away with an old one.
        if !self.sending.begin() {
            return Err(WebError::TransportChannelClosed);
        }
        let response = request.send().await?;
        let status = response.status();
        let header = |name| web::header(&response, name).map(str::to_lowercase);
        let challenge = web::header(&response, WWW_AUTHENTICATE).unwrap_or_default();
        let status_error = HttpStatusError::new(status.as_u16(), header(RETRY_AFTER));
        match status {
            StatusCode::UNAUTHORIZED => {
                self.sending.take_back();
                return Err(WebError::AuthRequired(AuthRequiredError::new(
                    challenge.into(),
                )));
            }
            StatusCode::FORBIDDEN
                if let wanted = WWWAuthenticateParams::parse(challenge, response.url())
                    && wanted.is_insufficient_scope() =>
            {
                let refusal = InsufficientScopeError::new(challenge.into(), wanted.scope);
                return Err(WebError::InsufficientScope(refusal));
            }
            StatusCode::NOT_FOUND if session.is_some() => return Err(WebError::SessionExpired),
            StatusCode::ACCEPTED | StatusCode::NO_CONTENT => return Err(web::no_answer()),
            StatusCode::TOO_MANY_REQUESTS => return Err(status_error.into()),
            _ => {}
        }
        if status.is_success()
            && header(CONTENT_TYPE).is_some_and(|kind| kind.starts_with(EVENT_STREAM_MIME_TYPE))
        {
            return Ok(self.events(response));
        }
        let body = self.body(response).await?;
        match lines::parse_mended::<ServerJsonRpcMessage>(&body) {
            Ok(message)
                if status.is_success()
                    || (status != StatusCode::FORBIDDEN
                        && matches!(message, JsonRpcMessage::Error(_))) =>
            {
                Ok(StreamableHttpPostResponse::Json(
                    web::address(message, &self.id)?,
                    None,
                ))
            }
            _ if status.is_server_error() => Err(status_error.into()),
            _ => Err(WebError::UnexpectedServerResponse(
                format!("HTTP {status}: {body}").into(),
            )),
        }
    }

    async fn body(&self, mut response: Response) -> Result<String, WebError> {
        let mut body = Vec::new();
        while let Some(chunk) = response.chunk().await? {
            if body.len() + chunk.len() > self.max_bytes {
                return Ok(self.too_long());
            }
            body.extend(chunk);
        }
        Ok(self.clone().intercept(body).await)
    }

    fn events(self, response: Response) -> StreamableHttpPostResponse {
        let event_bytes = Arc::new(AtomicUsize::new(0));
        let (read, reset, call) = (event_bytes.clone(), event_bytes.clone(), self.clone());
        let chunks = response.bytes_stream().try_take_while(move |chunk| {
            future::ok(read.fetch_add(chunk.len(), Relaxed) + chunk.len() <= self.max_bytes)
        });
        let events = SseStream::from_bytes_stream(chunks).and_then(move |mut event| {
            reset.store(0, Relaxed);
            let call = call.clone();
            async move {
                if let Some(data) = event.data.take() {
                    event.data = Some(call.clone().intercept(data.into_bytes()).await);
                }
                Ok(web::address_event(event, &call.id))
            }
        });
        let overflow = stream::once(async move {
            let has_overflowed = event_bytes.load(Relaxed) > self.max_bytes;
            has_overflowed.then(|| Ok(Sse::default().data(self.too_long())))
        });
        StreamableHttpPostResponse::Sse(
            events.chain(overflow.filter_map(future::ready)).boxed(),
            None,
        )
    }

    /// Gives a result to the call, and returns what rmcp should see of the message.
    async fn intercept(self, message: Vec<u8>) -> String {
        bulky::run(message.len(), move || self.take_result(&message)).await
    }

    fn take_result(&self, message: &[u8]) -> String {
        let message = lines::mend(message);
        if let Some(reply) = CallReply::read(&message) {
            self.sending.deliver(reply.response);
            return replies::stand_in(&self.id);
        }
        if message.contains("elicitation") {
            self.sending.note_request(lines::id_of(&message));
        }
        match lines::check_size(&*message) {
            Ok(()) => message.into_owned(),
            Err(problem) => web::too_long(Some(&self.id), &problem),
        }
    }

    fn too_long(&self) -> String {
        web::too_long(
            Some(&self.id),
            &format!("the message is over {} bytes", self.max_bytes),
        )
    }
}
