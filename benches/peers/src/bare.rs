//! QuickJS with nothing around it, as the floor for the workloads that only compute.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Instant;

use anyhow::Result;
use rquickjs::{Context, Function, Runtime};

use crate::Outcome;

pub fn exec(source: &str) -> Result<Outcome> {
    let (start, lines) = (Instant::now(), Rc::new(RefCell::new(Vec::new())));
    let (context, sink) = (Context::full(&Runtime::new()?)?, lines.clone());
    context.with(|ctx| {
        ctx.globals().set(
            "text",
            Function::new(ctx.clone(), move |line: String| {
                sink.borrow_mut().push(line)
            }),
        )?;
        ctx.eval::<(), _>(format!("(function () {{ {source}\n}})()"))
    })?;
    let elapsed = start.elapsed();
    Ok(Outcome {
        output: lines.take().join("\n"),
        value: None,
        error: None,
        elapsed,
        in_host: None,
    })
}
