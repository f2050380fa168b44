//! toolscript, through its public API and with its default settings.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use toolscript::{Ending, Isolation, Limits, Output, Runtime, Session, Tool};

use crate::tools::{Tools, catalog};
use crate::{Options, Outcome};

pub struct Ours {
    session: Session,
}

impl Ours {
    /// A probe's `budget` becomes the CPU limit.
    pub fn start(
        options: &Options,
        tool_count: usize,
        tools: Arc<Tools>,
        budget: Option<Duration>,
    ) -> Result<Self> {
        let number = json!({ "type": "integer", "minimum": 0 });
        let schema = json!({ "type": "object", "properties": { "i": number, "ms": number, "bytes": number } });
        let catalog = catalog(tool_count).map(|(name, about)| {
            let tools = tools.clone();
            Tool::raw(name, about, schema.clone(), move |args, call| {
                let tools = tools.clone();
                async move {
                    let json = tools
                        .call(&call.id(), call.tool().name(), &args.to_string())
                        .await;
                    Ok(Output::json(json))
                }
            })
        });
        let mut limits = Limits::default();
        limits.cpu_ms = budget.map_or(limits.cpu_ms, |budget| budget.as_millis() as u64);
        limits.memory_mb = options.heap_mb.map_or(limits.memory_mb, |mb| mb as usize);
        let isolation = if options.threads {
            Isolation::Thread
        } else {
            Isolation::default()
        };
        Ok(Self {
            session: Runtime::builder()
                .tools(catalog)
                .limits(limits)
                .isolation(isolation)
                .build()?
                .session(),
        })
    }

    pub async fn exec(&self, source: &str) -> Result<Outcome> {
        let start = Instant::now();
        let report = self.session.exec(source).await;
        let elapsed = start.elapsed();
        let error = match report.ending() {
            Ending::Failed(failure) => Some(failure.to_string()),
            _ => None,
        };
        Ok(Outcome {
            output: report.output().into(),
            value: None,
            error,
            elapsed,
            in_host: None,
        })
    }
}
