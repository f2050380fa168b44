//! An OpenAI-compatible embeddings endpoint.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde_json::json;
use tokio::sync::Notify;

use super::secrets::Secrets;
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
    secrets: Secrets,
    /// Why the last request failed, if it did.
    pub problem: Arc<Mutex<Option<String>>>,
    changed: Arc<Notify>,
}

#[derive(Deserialize)]
struct EmbeddingList {
    data: Vec<Embedding>,
}

#[derive(Deserialize)]
struct Embedding {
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
            secrets: Secrets::new(Some(&config.url), &config.headers),
            config,
            headers,
            problem: Arc::default(),
            changed,
        })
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
            .map_err(|error| self.secrets.redact(&cause::innermost(&error)))?;
        let status = response.status();
        if !status.is_success() {
            let page = response.text().await.unwrap_or_default();
            // Some show a part of the key that they refuse, which cannot be told from other text.
            let page = if status.as_u16() == 401 {
                String::new()
            } else {
                self.secrets.redact(&page)
            };
            return Err(format!("HTTP {status} {}", clip::line(&page, 200)));
        }
        let mut embeddings: EmbeddingList = response
            .json()
            .await
            .map_err(|error| self.secrets.redact(&cause::innermost(&error)))?;
        embeddings.data.sort_by_key(|item| item.index);
        Ok(embeddings
            .data
            .into_iter()
            .map(|item| item.embedding)
            .collect())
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
