//! What a run's trace says of each call.

use std::sync::Arc;

use super::calls::CallRow;
use crate::mcp_result::McpResult;
use crate::protocol::Shape;
use crate::record::CallOutcome;
use crate::trace::TracedCall;

pub(super) fn traced_call(run: &str, index: usize, row: &CallRow) -> TracedCall {
    let (args, result) = match row.dropped_bytes() {
        None => (row.args().cloned(), row.outcome().and_then(text)),
        Some(_) => (None, None),
    };
    let size = |text: &Option<Arc<String>>| text.as_ref().map_or(0, |text| text.len());
    let (args_bytes, result_bytes) = row.dropped_bytes().unwrap_or((size(&args), size(&result)));
    TracedCall {
        summary: row.summary(run, index),
        args_bytes,
        result_bytes,
        args,
        result,
    }
}

fn text(outcome: &CallOutcome) -> Option<Arc<String>> {
    match outcome {
        // Such a result often has its data twice, and a model would get it once.
        CallOutcome::Done(success) if matches!(success.value.shape, Shape::Mcp) => {
            let result = McpResult::new(String::clone(&success.value.text));
            Some(Arc::new(result.whole_text().into_owned()))
        }
        CallOutcome::Done(success) => Some(success.value.text.clone()),
        CallOutcome::Failed(error) => Some(Arc::new(error.message.clone())),
        CallOutcome::NotStarted | CallOutcome::CutOff => None,
    }
}
