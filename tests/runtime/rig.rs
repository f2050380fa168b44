//! A runtime with tools that log when they start and end.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use proptest::strategy::{Strategy, ValueTree};
use serde_json::{Value, json};
use tokio::sync::Semaphore;
use toolscript::{
    Call, Ending, FailureKind, Isolation, Limits, Media, ModelOverride, Output, Report, Runtime,
    RuntimeBuilder, Session, Tool, ToolError,
};

pub use crate::checks::assert_has;
use crate::checks::eventually;

pub const PIXEL: &str = "data:image/png;base64,iVBORw0KGgo=";

#[derive(Clone)]
pub struct Rig {
    pub isolation: Isolation,
    /// `+id` when a call starts, `-id` when it ends, `!id` when it is cancelled.
    log: Arc<Mutex<Vec<String>>>,
    gate: Arc<Semaphore>,
}

impl Rig {
    pub fn new(isolation: Isolation) -> Self {
        Self {
            isolation,
            log: Arc::default(),
            gate: Arc::new(Semaphore::new(0)),
        }
    }

    /// A tool that does what its arguments say.
    pub fn tool(&self, name: &str) -> Tool {
        let rig = self.clone();
        Tool::raw(
            name,
            "Do a step.",
            json!({ "type": "object" }),
            move |args, call| rig.clone().step(args, call),
        )
    }

    async fn step(self, args: Value, call: Call) -> Result<Output, ToolError> {
        let id = args["id"].as_str().unwrap_or(call.tool().name());
        self.log.lock().push(format!("+{id}"));
        let waiting = async {
            if let Some(ms) = args["ms"].as_u64() {
                tokio::time::sleep(Duration::from_millis(ms)).await;
            }
            if args["held"] == true {
                self.gate.acquire().await.unwrap().forget();
            }
        };
        if args["stubborn"] == true {
            waiting.await;
        } else if call
            .cancellation()
            .run_until_cancelled(waiting)
            .await
            .is_none()
        {
            self.log.lock().push(format!("!{id}"));
            return Err("cancelled".into());
        }
        self.log.lock().push(format!("-{id}"));
        assert!(args["panic"] != true, "{id} blew up");
        if args["fail"] == true {
            return Err(format!("{id} went wrong").into());
        }
        let mut output =
            Output::new(id.to_owned() + &"x".repeat(args["pad"].as_u64().unwrap_or(0) as usize));
        if let Some(bytes) = args["image"].as_u64() {
            output = output.attach(Media::new("image/png", vec![7; bytes as usize]));
        }
        output = match args.get("model") {
            Some(Value::String(model)) => output.override_model(ModelOverride::Set(model.clone())),
            Some(_) => output.override_model(ModelOverride::Cleared),
            None => output,
        };
        Ok(if args["terminal"] == true {
            output.terminate_turn()
        } else {
            output
        })
    }

    pub fn builder(&self) -> RuntimeBuilder {
        let echo = Tool::raw(
            "echo",
            "Return the arguments.",
            json!({}),
            |args, _| async { Ok(Output::new(args)) },
        );
        let named = [
            "step",
            "update_goal",
            "skill",
            "ask_user_question",
            "tool_call",
        ]
        .map(|name| self.tool(name));
        let special = [
            self.tool("write").exclusive(),
            self.tool("finish").terminal(),
            self.tool("read").read_only(),
            echo,
        ];
        Runtime::builder()
            .isolation(self.isolation.clone())
            .tools(named)
            .tools(special)
    }

    pub fn runtime(&self, change: impl FnOnce(&mut Limits)) -> Runtime {
        let mut limits = Limits::default();
        change(&mut limits);
        self.builder().limits(limits).build().unwrap()
    }

    pub fn limited(&self, change: impl FnOnce(&mut Limits)) -> Session {
        self.runtime(change).session()
    }

    pub fn session(&self) -> Session {
        self.limited(|_| {})
    }

    /// Lets one held call go on.
    pub fn release(&self) {
        self.gate.add_permits(1);
    }

    pub fn log(&self) -> String {
        self.log.lock().join(" ")
    }

    pub fn take_log(&self) -> String {
        std::mem::take(&mut *self.log.lock()).join(" ")
    }

    pub async fn logged(&self, entry: &str) {
        eventually(|| self.log.lock().iter().any(|logged| logged == entry)).await;
    }
}

#[track_caller]
pub fn failure(report: &Report) -> FailureKind {
    match report.ending() {
        Ending::Failed(failure) => failure.kind,
        other => panic!("{other:?}: {}", report.text()),
    }
}

/// The quoted id after `label`.
#[track_caller]
pub fn id_after(report: &Report, label: &str) -> String {
    assert_has(report.text(), &[label]);
    report
        .text()
        .split_once(label)
        .unwrap()
        .1
        .split('"')
        .nth(1)
        .unwrap()
        .to_owned()
}

/// The same values on every run.
pub fn samples<S: Strategy>(strategy: S, count: usize) -> Vec<S::Value> {
    let mut runner = proptest::test_runner::TestRunner::deterministic();
    (0..count)
        .map(|_| strategy.new_tree(&mut runner).unwrap().current())
        .collect()
}
