//! An OpenAI-compatible embeddings endpoint.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;
use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Notify;

use super::{cause, web};
use crate::{Embedder, ToolError, clip};

/// The `search.embeddings` section.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct EndpointConfig {
    url: String,
    model: String,
    #[serde(default)]
    headers: BTreeMap<String, String>,
}

pub(super) struct Endpoint {
    config: EndpointConfig,
    headers: HeaderMap,
    http: reqwest::Client,
    /// Why the last request failed, if it did.
    pub problem: Arc<Mutex<Option<String>>>,
    changed: Arc<Notify>,
}

#[derive(Deserialize)]
struct Answer {
    data: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    #[serde(default)]
    index: usize,
    embedding: Vec<f32>,
}

impl Endpoint {
    /// `changed` is notified when the problem changes.
    pub fn new(config: EndpointConfig, changed: Arc<Notify>) -> Result<Self, String> {
        if !reqwest::Url::parse(&config.url)
            .is_ok_and(|url| ["http", "https"].contains(&url.scheme()))
        {
            return Err("search.embeddings.url is not an http or https URL".into());
        }
        let headers =
            web::headers(&config.headers).map_err(|why| format!("search.embeddings.{why}"))?;
        Ok(Self {
            http: web::client(&config.url)?,
            config,
            headers,
            problem: Arc::default(),
            changed,
        })
    }

    /// An answer may repeat the URL or a header, with or without a scheme such as `Bearer`.
    fn redact(&self, text: String) -> String {
        let values = self.config.headers.values();
        let secrets = values.filter_map(|value| value.split_whitespace().next_back());
        let text = cause::redact(text, Some(&self.config.url));
        let longest_first = secrets.sorted_by_key(|secret| Reverse(secret.len()));
        longest_first.fold(text, |text, secret| text.replace(secret, "…"))
    }

    async fn request(&self, texts: Vec<String>) -> Result<Vec<Vec<f32>>, String> {
        let body = json!({ "model": self.config.model, "input": texts });
        let request = self
            .http
            .post(&self.config.url)
            .headers(self.headers.clone())
            .json(&body);
        let response = request
            .send()
            .await
            .map_err(|error| self.redact(cause::innermost(&error)))?;
        let status = response.status();
        if !status.is_success() {
            let page = response.text().await.unwrap_or_default();
            // Some show a part of the key that they refuse, which cannot be told from other text.
            let page = if status.as_u16() == 401 {
                String::new()
            } else {
                self.redact(page)
            };
            return Err(format!("HTTP {status} {}", clip::line(&page, 200)));
        }
        let mut answer: Answer = response
            .json()
            .await
            .map_err(|error| self.redact(cause::innermost(&error)))?;
        answer.data.sort_by_key(|item| item.index);
        Ok(answer.data.into_iter().map(|item| item.embedding).collect())
    }
}

impl Embedder for Endpoint {
    fn embed(&self, texts: Vec<String>) -> BoxFuture<'_, Result<Vec<Vec<f32>>, ToolError>> {
        let embedding = async move {
            let vectors = self.request(texts).await;
            let problem = vectors.as_ref().err().map(|why| {
                format!("search.embeddings failed, so search goes by words alone: {why}")
            });
            if std::mem::replace(&mut *self.problem.lock(), problem.clone()) != problem {
                self.changed.notify_one();
            }
            Ok(vectors?)
        };
        embedding.boxed()
    }
}
