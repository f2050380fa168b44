//! A run's trace.

use std::sync::Arc;
use std::time::SystemTime;

use super::{CallRow, Machine};
use crate::ending::Ending;
use crate::mcp_result::McpResult;
use crate::protocol::Shape;
use crate::record::Outcome;
use crate::trace::{Trace, TracedCall};

impl Machine {
    pub fn trace(&self, started: SystemTime, text_bytes: usize) -> Trace {
        let script = self.script.as_ref();
        let calls = self.calls().iter().enumerate();
        Trace {
            run_id: self.run.id.clone(),
            started,
            duration: self.finished_at.unwrap_or(self.run.now),
            cpu_time: script.map_or_else(Default::default, |script| script.cpu.used(self.run.now)),
            script: script.map(|script| script.script.source.clone()),
            inputs: script.map(|script| script.script.inputs.clone()),
            ending: self.ending().cloned().unwrap_or(Ending::Cancelled),
            text_bytes,
            calls: calls
                .map(|(index, row)| traced(&self.run.id, index, row))
                .collect(),
        }
    }
}

fn traced(run: &str, index: usize, row: &CallRow) -> TracedCall {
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

fn text(outcome: &Outcome) -> Option<Arc<String>> {
    match outcome {
        // Such a result often has its data twice, and a model would get it once.
        Outcome::Done(success) if matches!(success.value.shape, Shape::Mcp) => {
            let result = McpResult::new(String::clone(&success.value.text));
            Some(Arc::new(result.whole_text().into_owned()))
        }
        Outcome::Done(success) => Some(success.value.text.clone()),
        Outcome::Failed(error) => Some(Arc::new(error.message.clone())),
        Outcome::NotStarted | Outcome::CutOff => None,
    }
}
