//! Answers `tool_search`, with the host's embedder and ranker if it has them.

use std::sync::Arc;

use itertools::Itertools;
use serde_json::Value;

use super::{Ranker, SessionState, handlers};
use crate::call::Call;
use crate::catalog::{CatalogEntry, Found, SearchRequest, View};
use crate::output::{Output, Response};
use crate::run::Audience;

pub(super) async fn answer(
    session: &SessionState,
    view: &View,
    call: &Call,
    args: Value,
    audience: Audience,
) -> Response {
    let found = handlers::guarded(call, find(session, view, SearchRequest::new(&args))).await?;
    let seen = |tool: &str| {
        let samples = session.shared.lock().archive.seen.of(tool)?;
        Some(samples.result_type())
    };
    Ok(match audience {
        Audience::Model => Output::new(found.to_text(view, &seen)),
        Audience::Script => Output::new(found.to_value(view, &seen)),
    })
}

async fn find(session: &SessionState, view: &View, request: SearchRequest<'_>) -> Found {
    if let Some(names) = request.selection() {
        return view.select(names);
    }
    let (runtime, query) = (&session.runtime, request.query);
    let (embeddings, ranker) = (&runtime.settings.embeddings, &runtime.settings.ranker);
    let is_reordered = embeddings.is_some() || ranker.is_some();
    let mut hits = view.rank(
        query,
        if is_reordered {
            usize::MAX
        } else {
            request.limit
        },
    );
    if let Some(embeddings) = embeddings
        && let Some(fused) = embeddings
            .rank(view, query, &hits, &runtime.background.handle())
            .await
    {
        hits = fused;
    }
    if let Some(ranker) = ranker {
        hits = reorder(&**ranker, view, query, hits).await;
    }
    hits.truncate(request.limit);
    Found { hits, misses: None }
}

async fn reorder(
    ranker: &dyn Ranker,
    view: &View,
    query: &str,
    hits: Vec<Arc<CatalogEntry>>,
) -> Vec<Arc<CatalogEntry>> {
    let candidates = hits
        .iter()
        .chain(view.findable())
        .unique_by(|entry| Arc::as_ptr(entry).addr());
    let candidates = candidates.map(|entry| entry.tool.clone()).collect();
    match ranker.rank(query.into(), candidates).await {
        Ok(names) => {
            let known = names
                .iter()
                .filter_map(|name| view.get(name))
                .filter(|entry| view.is_findable(entry));
            known
                .unique_by(|entry| Arc::as_ptr(entry))
                .cloned()
                .collect()
        }
        Err(error) => {
            tracing::warn!(%error, "the ranker failed");
            hits
        }
    }
}
