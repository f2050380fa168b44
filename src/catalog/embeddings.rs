//! Search by meaning: the host's embeddings, fused with the built-in ranking.

use std::collections::{HashMap, HashSet};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use itertools::Itertools;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::task::{AbortHandle, JoinHandle};

use super::{CatalogEntry, View};
use crate::clip;
use crate::output::ToolError;
use crate::tool::Tool;

const BATCH: usize = 32;
/// Models read no more than a few hundred tokens, and some endpoints refuse more.
const DESCRIPTION_CHARS: usize = 600;
const PARAMETERS_CHARS: usize = 300;
/// How long a search waits for the embedder, and how long one batch may take.
const SEARCH_WAITS: Duration = Duration::from_secs(3);
const BATCH_WITHIN: Duration = Duration::from_secs(120);
/// How long searches do without an embedder that has failed.
const REST: Duration = Duration::from_secs(15);
/// How many of the built-in ranking's best get a bonus, and the bonus of the very best.
const KEYWORD_HITS: usize = 20;
const KEYWORD_BONUS: f32 = 0.1;
/// How many vectors are kept beside those of the tools that were last searched.
const SPARE_VECTORS: usize = 10_000;

/// Turns texts into vectors, so that `tool_search` also finds tools by meaning.
///
/// An async closure from texts to vectors is an `Embedder`.
pub trait Embedder: Send + Sync + 'static {
    /// One vector for each text, in order. It is called with up to 32 texts at a time, on a thread of
    /// the runtime's own, and must not block that. If it fails or is slow, the built-in order stands.
    fn embed(&self, texts: Vec<String>) -> BoxFuture<'_, Result<Vec<Vec<f32>>, ToolError>>;
}

impl<T, F> Embedder for T
where
    T: Fn(Vec<String>) -> F + Send + Sync + 'static,
    F: Future<Output = Result<Vec<Vec<f32>>, ToolError>> + Send + 'static,
{
    fn embed(&self, texts: Vec<String>) -> BoxFuture<'_, Result<Vec<Vec<f32>>, ToolError>> {
        self(texts).boxed()
    }
}

/// Of length 1.
type Vector = Arc<[f32]>;

pub(crate) struct Embeddings {
    embedder: Box<dyn Embedder>,
    /// By text, so that a tool which is registered again is not embedded again.
    vectors: Mutex<HashMap<Arc<str>, Vector>>,
    /// Held while tools are embedded.
    filling: tokio::sync::Mutex<()>,
    /// The latest embedding of tools that a search gave up waiting for.
    overdue: Mutex<Option<AbortHandle>>,
    failed_at: Mutex<Option<Instant>>,
}

/// What is embedded for a tool: "server name: description (parameters)".
pub(super) fn text(tool: &Tool) -> Arc<str> {
    let about = tool
        .description()
        .split_whitespace()
        .chain(tool.hints().split_whitespace())
        .join(" ");
    let mut text = format!(
        "{}: {}",
        spaced(tool.name().trim_start_matches("mcp__")),
        clip::head(&about, DESCRIPTION_CHARS)
    );
    if let Some(properties) = tool.input_schema()["properties"]
        .as_object()
        .filter(|all| !all.is_empty())
    {
        let names = properties.keys().map(|name| spaced(name)).join(", ");
        text += &format!(" ({})", clip::head(&names, PARAMETERS_CHARS));
    }
    text.trim_end().into()
}

/// An identifier as words.
fn spaced(name: &str) -> String {
    let mut words = String::new();
    for character in name.chars() {
        if character.is_uppercase() && words.ends_with(char::is_lowercase) {
            words.push(' ');
        }
        words.push(character);
    }
    words
        .split(['_', '-'])
        .filter(|word| !word.is_empty())
        .join(" ")
}

impl Embeddings {
    pub fn new(embedder: impl Embedder) -> Arc<Self> {
        Arc::new(Self {
            embedder: Box::new(embedder),
            vectors: Mutex::default(),
            filling: Default::default(),
            overdue: Mutex::default(),
            failed_at: Mutex::default(),
        })
    }

    /// Starts to embed those of the view's tools that have no vector yet.
    pub fn prepare(
        self: &Arc<Self>,
        view: View,
        background: &Handle,
    ) -> JoinHandle<Result<(), ToolError>> {
        let embeddings = self.clone();
        background.spawn(async move { embeddings.fill(&view).await })
    }

    async fn fill(&self, view: &View) -> Result<(), ToolError> {
        let _filling = self.filling.lock().await;
        let wanted: HashSet<&Arc<str>> = view.findable().map(|entry| entry.meaning()).collect();
        let missing: Vec<&Arc<str>> = {
            let mut vectors = self.vectors.lock();
            if vectors.len() > wanted.len() + SPARE_VECTORS {
                vectors.retain(|text, _| wanted.contains(text));
            }
            wanted
                .into_iter()
                .filter(|text| !vectors.contains_key(*text))
                .sorted_by_key(|text| text.len())
                .collect()
        };
        // Texts of a like length need little padding.
        for batch in missing.chunks(BATCH) {
            let vectors = self
                .embed(
                    batch.iter().map(|text| text.to_string()).collect(),
                    BATCH_WITHIN,
                )
                .await?;
            self.vectors
                .lock()
                .extend(batch.iter().map(|text| Arc::clone(text)).zip(vectors));
        }
        Ok(())
    }

    async fn embed(&self, texts: Vec<String>, within: Duration) -> Result<Vec<Vector>, ToolError> {
        if self.failed_at.lock().is_some_and(|at| at.elapsed() < REST) {
            return Err("it has just failed".into());
        }
        let count = texts.len();
        let embedding = AssertUnwindSafe(async { self.embedder.embed(texts).await }).catch_unwind();
        let error = match tokio::time::timeout(within, embedding).await {
            Ok(Ok(Ok(vectors))) if vectors.len() == count => {
                match vectors.iter().map(|vector| normalized(vector)).collect() {
                    Some(vectors) => return Ok(vectors),
                    None => "it gave a vector that is empty, zero or not finite".into(),
                }
            }
            Ok(Ok(Ok(vectors))) => {
                format!("it gave {} vectors for {count} texts", vectors.len()).into()
            }
            Ok(Ok(Err(error))) => error,
            Ok(Err(_)) => "it panicked".into(),
            Err(_) => format!("it did not answer in {} s", within.as_secs()).into(),
        };
        tracing::warn!(%error, "the embedder failed");
        *self.failed_at.lock() = Some(Instant::now());
        Err(error)
    }

    /// The query's vector, once each of the `candidates` has one too.
    async fn meaning(
        self: &Arc<Self>,
        view: &View,
        query: &str,
        candidates: &[&Arc<CatalogEntry>],
        background: &Handle,
    ) -> Option<Vector> {
        let are_embedded = || {
            let vectors = self.vectors.lock();
            candidates
                .iter()
                .all(|entry| vectors.contains_key(entry.meaning()))
        };
        let text = clip::head(query, DESCRIPTION_CHARS).replace('+', "");
        let is_overdue = self
            .overdue
            .lock()
            .as_ref()
            .is_some_and(|filling| !filling.is_finished());
        if text.trim().is_empty() || (is_overdue && !are_embedded()) {
            return None;
        }
        let (embeddings, deadline) = (self.clone(), tokio::time::Instant::now() + SEARCH_WAITS);
        let asking =
            background.spawn(async move { embeddings.embed(vec![text], SEARCH_WAITS).await });
        let Ok(Ok(Ok(mut vectors))) = tokio::time::timeout_at(deadline, asking).await else {
            // It was too slow, its task was dropped, or the embedder failed.
            return None;
        };
        let meaning = vectors.pop()?;
        // Vectors of another length are another model's.
        self.vectors
            .lock()
            .retain(|_, vector| vector.len() == meaning.len());
        if !are_embedded() {
            let mut filling = self.prepare(view.clone(), background);
            let Ok(filled) = tokio::time::timeout_at(deadline, &mut filling).await else {
                *self.overdue.lock() = Some(filling.abort_handle());
                return None;
            };
            if !matches!(filled, Ok(Ok(_))) {
                return None;
            }
        }
        Some(meaning)
    }

    /// The view's tools, best first. `matches` are the built-in ranking's. `None` if the embedder
    /// fails or is slow.
    pub async fn rank(
        self: &Arc<Self>,
        view: &View,
        query: &str,
        matches: &[Arc<CatalogEntry>],
        background: &Handle,
    ) -> Option<Vec<Arc<CatalogEntry>>> {
        // With a required word, only the matches have it.
        let has_required_word = query.split_whitespace().any(|word| word.starts_with('+'));
        let candidates: Vec<&Arc<CatalogEntry>> = if has_required_word {
            matches.iter().collect()
        } else {
            view.findable().collect()
        };
        let meaning = self.meaning(view, query, &candidates, background).await?;

        let best_matches = &matches[..matches.len().min(KEYWORD_HITS)];
        let vectors = self.vectors.lock();
        let mut scored = Vec::new();
        for entry in candidates {
            let vector = vectors
                .get(entry.meaning())
                .filter(|vector| vector.len() == meaning.len())?;
            let mut score: f32 = vector.iter().zip(&*meaning).map(|(a, b)| a * b).sum();
            if let Some(rank) = best_matches.iter().position(|hit| Arc::ptr_eq(hit, entry)) {
                score += KEYWORD_BONUS * 3.0 / (3.0 + rank as f32);
            }
            if entry.tool.name() == query {
                score = f32::INFINITY;
            }
            scored.push((score, entry.clone()));
        }
        scored.sort_by(|a, b| b.0.total_cmp(&a.0));
        Some(scored.into_iter().map(|(_, entry)| entry).collect())
    }
}

fn normalized(vector: &[f32]) -> Option<Vector> {
    let length = vector.iter().map(|part| part * part).sum::<f32>().sqrt();
    length
        .is_normal()
        .then(|| vector.iter().map(|part| part / length).collect())
}
