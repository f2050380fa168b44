//! Calls the host's code: approval hooks, handlers, and the hooks that see responses.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use serde_json::Value;

use super::SessionState;
use crate::call::{Call, CallSummary, Origin};
use crate::catalog::CatalogEntry;
use crate::output::{Response, ToolError};
use crate::run::ApprovalDecision;
use crate::tool::Runner;

tokio::task_local! {
    /// The run whose tool or hook is running. A run that this starts must not wait for it.
    static OUTER_RUN: Arc<Origin>;
}

pub(super) fn outer_run() -> Option<Arc<Origin>> {
    OUTER_RUN.try_with(Arc::clone).ok()
}

/// Turns a panic into an error.
pub(super) async fn guarded<T>(call: &Call, work: impl Future<Output = T>) -> Result<T, ToolError> {
    let finished = OUTER_RUN
        .scope(call.run.clone(), AssertUnwindSafe(work).catch_unwind())
        .await;
    finished.map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        ToolError::from(format!(
            "the host's code panicked: {}",
            text.unwrap_or("no message")
        ))
    })
}

/// Asks each hook in turn, until one refuses.
pub(super) async fn approve(
    session: &SessionState,
    entry: &CatalogEntry,
    call: &Call,
    mut decision: ApprovalDecision,
) -> ApprovalDecision {
    for hook in &session.hooks.approvers {
        let Some(args) = decision.args().cloned() else {
            break;
        };
        match guarded(call, async { hook(call.clone(), args).await }).await {
            Ok(approval) => decision.apply(entry, approval),
            Err(panic) => return ApprovalDecision::refused(panic),
        }
    }
    decision
}

pub(super) async fn dispatch(session: &SessionState, call: &Call, args: Value) -> Response {
    let handled = guarded(call, async {
        match (call.tool.runner(), &session.runtime.settings.dispatcher) {
            (Runner::Handler(handler), _) => handler(args, call.clone()).await,
            (Runner::Dispatcher, Some(dispatcher)) => dispatcher.dispatch(args, call.clone()).await,
            _ => {
                Err("the host runs this tool itself, so it needs a run from Session::start".into())
            }
        }
    });
    session.spawns.watch(call, handled).await?
}

pub(super) async fn review(
    session: &SessionState,
    call: &Call,
    mut response: Response,
) -> Response {
    let reviewed = guarded(call, async {
        for hook in &session.hooks.reviewers {
            response = hook(call.clone(), response).await;
        }
        for hook in &session.hooks.observers {
            hook(call, &response);
        }
        if let Some(dispatcher) = &session.runtime.settings.dispatcher {
            dispatcher.completed(call, &response);
        }
        response
    });
    // The tool has run, whatever the hook did after that.
    reviewed.await.map_err(ToolError::with_unknown_outcome)?
}

pub(super) fn tell_undelivered(session: &SessionState, call: &CallSummary) {
    if let Some(hook) = &session.hooks.undelivered {
        heedless(|| hook(call));
    }
}

/// For a hook that only listens. The run has to go on in good order if it panics, and the panic has been printed.
pub(super) fn heedless(hook: impl FnOnce()) {
    let _ = std::panic::catch_unwind(AssertUnwindSafe(hook));
}
