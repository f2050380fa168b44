//! An MCP server on HTTP that is its own authorization server. A refresh token works once.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use parking_lot::Mutex;
use reqwest::Url;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::stand_ins::plain_result;

#[derive(Default)]
pub struct Provider {
    pub origin: String,
    /// The number of the latest tokens.
    pub issued: usize,
    pub has_expired: bool,
    pub is_revoked: bool,
    pub lifetime_seconds: Option<u64>,
    pub denies_login: bool,
    /// The status and the error with which each refresh fails.
    pub refresh_failure: Option<(StatusCode, &'static str)>,
    pub refreshes: usize,
    pub calls: usize,
    pub refusals: usize,
    challenge: String,
}

pub type Shared = Arc<Mutex<Provider>>;

pub async fn start() -> Shared {
    let provider = Shared::default();
    let router = axum::Router::new()
        .fallback(answer)
        .with_state(provider.clone());
    provider.lock().origin = crate::serve_http(router).await;
    provider
}

pub fn access_token(number: usize) -> String {
    format!("secret-access-{number}")
}

async fn answer(State(provider): State<Shared>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let body = axum::body::to_bytes(body, 1 << 20).await.unwrap();
    let form = |text: &str| -> HashMap<String, String> {
        Url::parse(&format!("http://form/?{text}"))
            .unwrap()
            .query_pairs()
            .into_owned()
            .collect()
    };
    let authorization = head
        .headers
        .get("authorization")
        .map_or("", |value| value.to_str().unwrap());
    if head.uri.path() == "/token" {
        // Long enough for two gateways to want a new token at the same time.
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let mut provider = provider.lock();
    let origin = provider.origin.clone();
    match head.uri.path() {
        "/about" => {
            Json(json!({ "resource": format!("{origin}/mcp"), "authorization_servers": [origin] }))
                .into_response()
        }
        "/.well-known/oauth-authorization-server" => Json(json!({
            "issuer": origin,
            "authorization_endpoint": format!("{origin}/authorize"),
            "token_endpoint": format!("{origin}/token"),
            "registration_endpoint": format!("{origin}/register"),
            "response_types_supported": ["code"],
            "code_challenge_methods_supported": ["S256"],
        }))
        .into_response(),
        "/register" => {
            Json(json!({ "client_id": "us", "client_secret": "ours", "redirect_uris": [] }))
                .into_response()
        }
        "/authorize" => provider.authorize(&form(head.uri.query().unwrap())),
        "/token" if authorization == format!("Basic {}", BASE64_STANDARD.encode("us:ours")) => {
            provider.token(&form(std::str::from_utf8(&body).unwrap()))
        }
        "/mcp" if head.method == "POST" => {
            provider.mcp(authorization, &serde_json::from_slice(&body).unwrap())
        }
        _ => StatusCode::NOT_FOUND.into_response(),
    }
}

impl Provider {
    fn authorize(&mut self, query: &HashMap<String, String>) -> Response {
        self.challenge = query["code_challenge"].clone();
        let outcome = if self.denies_login {
            "error=access_denied"
        } else {
            "code=c"
        };
        Redirect::to(&format!(
            "{}?{outcome}&state={}",
            query["redirect_uri"], query["state"]
        ))
        .into_response()
    }

    fn token(&mut self, form: &HashMap<String, String>) -> Response {
        if form.contains_key("refresh_token") {
            self.refreshes += 1;
            if let Some((status, error)) = self.refresh_failure {
                return (status, Json(json!({ "error": error }))).into_response();
            }
        }
        let is_good = match form.get("refresh_token") {
            Some(token) => *token == format!("secret-refresh-{}", self.issued) && !self.is_revoked,
            None => {
                BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&form["code_verifier"]))
                    == self.challenge
            }
        };
        // A second use of a refresh token ends the login.
        self.is_revoked = !is_good;
        if !is_good {
            return (
                StatusCode::BAD_REQUEST,
                Json(json!({ "error": "invalid_grant" })),
            )
                .into_response();
        }
        (self.issued, self.has_expired) = (self.issued + 1, false);
        Json(json!({
            "token_type": "Bearer",
            "access_token": access_token(self.issued),
            "refresh_token": format!("secret-refresh-{}", self.issued),
            "expires_in": self.lifetime_seconds,
        }))
        .into_response()
    }

    fn mcp(&mut self, authorization: &str, request: &Value) -> Response {
        if self.has_expired
            || self.is_revoked
            || authorization != format!("Bearer {}", access_token(self.issued))
        {
            self.refusals += 1;
            let challenge = format!("Bearer resource_metadata=\"{}/about\"", self.origin);
            return (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge)]).into_response();
        }
        let args = &request["params"]["arguments"];
        self.calls += usize::from(request["method"] == "tools/call");
        self.has_expired = args["expire"] == true;
        match args["redirect"].as_str() {
            Some(url) => Redirect::temporary(url).into_response(),
            None if args["echo"] == true => {
                (StatusCode::BAD_REQUEST, format!("bad: {authorization}")).into_response()
            }
            None if args["echo"] == "far" => {
                (StatusCode::FORBIDDEN, format!("{:>1003}", authorization)).into_response()
            }
            None if args["echo"] == "rpc" => {
                let error = json!({ "code": -32600, "message": format!("rpc: {authorization}") });
                let message = json!({ "jsonrpc": "2.0", "id": request["id"], "error": error });
                (StatusCode::BAD_REQUEST, Json(message)).into_response()
            }
            None => {
                Json(json!({ "jsonrpc": "2.0", "id": request["id"], "result": result(request) }))
                    .into_response()
            }
        }
    }
}

fn result(request: &Value) -> Value {
    match request["method"].as_str() {
        Some("tools/list") => json!({ "tools": [{ "name": "say" }] }),
        _ => plain_result(request, ""),
    }
}
