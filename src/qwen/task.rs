//! A one-shot task, which succeeds only if the agent calls `finish`.

use std::collections::HashSet;
use std::net::Ipv4Addr;
use std::sync::Arc;

use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::sync::Notify;

use super::settings::Settings;
use super::{Error, Qwen, flags, hiding};
use crate::child::{Child, Recording};
use crate::{CancellationToken, EventKind, Events, Exposure, Output, SessionBuilder, Tool, mcp};

/// How much of the end of each stream is kept.
const RECORDED_BYTES: usize = 64 << 20;
const BACKENDS: [&str; 2] = ["qwen-code", "qwen"];

/// One prompt for a new Qwen Code process. It can be sent no further message.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(description = "")]
#[must_use]
pub struct Task {
    /// What to do
    prompt: String,
    /// Flags for Qwen Code, such as {"model": "qwen3-coder-plus"}
    #[serde(default)]
    options: Map<String, Value>,
    #[serde(skip)]
    cancellation: CancellationToken,
}

impl Task {
    /// A task with no options of its own.
    pub fn new(prompt: impl Into<String>) -> Self {
        Self {
            prompt: prompt.into(),
            options: Map::new(),
            cancellation: CancellationToken::new(),
        }
    }

    /// Adds a flag for this task, as [`Qwen::option`] does for all.
    pub fn option(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.options.insert(key.into(), value.into());
        self
    }

    /// Stops the task with an error when `token` is cancelled. Dropping its future also stops it.
    pub fn cancel_on(self, token: CancellationToken) -> Self {
        Self {
            cancellation: token,
            ..self
        }
    }
}

/// What Qwen Code wrote during a task.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Transcript {
    /// Standard output, which is the task's result.
    pub stdout: String,
    /// Standard error.
    pub stderr: String,
}

#[derive(Deserialize, JsonSchema)]
struct Finish {
    status: Status,
    summary: Option<String>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
enum Status {
    Done,
    Blocked,
}

/// What the agent has done through our gateway.
#[derive(Default)]
struct TaskProgress {
    proposal: Mutex<Option<Finish>>,
    /// The nested calls that run, or wait for their turn or for approval.
    open_calls: Mutex<HashSet<String>>,
    active: Notify,
}

impl TaskProgress {
    fn is_done(&self) -> bool {
        self.proposal
            .lock()
            .as_ref()
            .is_some_and(|proposal| proposal.status == Status::Done)
    }

    /// Adds `finish`. A task that is done stays done.
    fn watch(self: &Arc<Self>, sessions: SessionBuilder) -> Result<SessionBuilder, crate::Error> {
        let for_finish = self.clone();
        let finish = Tool::new(
            "finish",
            "Say that the task is done, or that you are blocked.",
            move |proposal: Finish, _| {
                if !for_finish.is_done() {
                    *for_finish.proposal.lock() = Some(proposal);
                }
                std::future::ready(Ok(if for_finish.is_done() {
                    Output::new("The task is done. Call no more tools, and give your final answer.")
                        .terminate_turn()
                } else {
                    Output::new("Noted. The task is not done.")
                }))
            },
        );
        sessions.tool(
            finish
                .barrier()
                .with_traits(|traits| traits.retained = true),
        )
    }

    async fn follow(self: Arc<Self>, mut events: Events) {
        let mut missed = 0;
        while let Some(event) = events.next().await {
            let mut open_calls = self.open_calls.lock();
            // A call whose end was missed must not count for ever.
            if std::mem::replace(&mut missed, events.missed()) != missed {
                open_calls.clear();
            }
            match event.kind {
                EventKind::CallQueued(call) | EventKind::CallStarted(call) => {
                    open_calls.insert(call.id)
                }
                EventKind::CallEnded(call) => open_calls.remove(&call.id),
                _ => continue,
            };
            self.active.notify_one();
        }
    }
}

impl Qwen {
    /// Runs one task. The agent gets `exec` in a session built from `sessions`, with `finish` added.
    pub async fn run(&self, sessions: SessionBuilder, task: Task) -> Result<Transcript, Error> {
        self.run_with(sessions, self.flags_for(&task)?, task.cancellation)
            .await
    }

    /// Runs tasks side by side. If any has an unsafe or reserved option, none starts.
    pub async fn run_all(
        &self,
        sessions: SessionBuilder,
        tasks: Vec<Task>,
    ) -> Result<Vec<Result<Transcript, Error>>, Error> {
        use futures::StreamExt;

        let checked: Result<Vec<_>, Error> = tasks
            .into_iter()
            .map(|task| Ok((self.flags_for(&task)?, task.cancellation)))
            .collect();
        let runs = checked?
            .into_iter()
            .map(|(flags, token)| self.run_with(sessions.clone(), flags, token));
        Ok(futures::stream::iter(runs.collect::<Vec<_>>())
            .buffered(Self::TASKS_AT_ONCE)
            .collect()
            .await)
    }

    const TASKS_AT_ONCE: usize = 8;

    /// A direct tool that runs a batch of tasks and needs approval. `backend` is its name:
    /// `"qwen-code"`, or the alias `"qwen"`.
    pub fn tool(&self, backend: &str, sessions: SessionBuilder) -> Result<Tool, Error> {
        #[derive(Deserialize, JsonSchema)]
        struct Batch {
            tasks: Vec<Task>,
        }
        if !BACKENDS.contains(&backend) {
            return Err(Error::Refused(format!(
                "the backend {backend:?} is not one of {BACKENDS:?}"
            )));
        }
        self.flags_for(&Task::new(backend))?;
        // The agent must not start further agents.
        let (qwen, sessions) = (self.clone(), sessions.deny(BACKENDS));
        let about = "Hand tasks to Qwen Code, a coding agent that edits files and runs commands unasked. Gives each one's final output.";
        let tool = Tool::new(backend, about, move |Batch { tasks }, call| {
            let (qwen, sessions) = (qwen.clone(), sessions.clone());
            let tasks: Vec<Task> = tasks
                .into_iter()
                .map(|task| task.cancel_on(call.cancellation().clone()))
                .collect();
            async move {
                for task in &tasks {
                    flags::check_none_overridden(&qwen.options, &task.options)?;
                }
                let results = qwen.run_all(sessions, tasks).await?;
                let all_failed = results.iter().all(Result::is_err);
                let results = results.into_iter().map(|result| match result {
                    Ok(transcript) => json!({ "status": "done", "output": transcript.stdout }),
                    Err(error) => json!({ "status": "failed", "error": error.to_string() }),
                });
                let results: Value = results.collect();
                if all_failed {
                    Err(results.to_string().into())
                } else {
                    Ok(Output::new(results))
                }
            }
        });
        Ok(tool.with_traits(|traits| {
            (traits.exposure, traits.needs_approval) = (Exposure::Direct, true)
        }))
    }

    fn flags_for(&self, task: &Task) -> Result<Vec<String>, Error> {
        if !self.yolo {
            return Err(Error::Refused(
                "a task approves all of Qwen Code's own tools, so it needs yolo".into(),
            ));
        }
        let options = self
            .options
            .clone()
            .into_iter()
            .chain(task.options.clone())
            .collect();
        let flags = flags::of(&options, &["inputformat"])?;
        if let Some(cause) = hiding::find(self, &flags) {
            return Err(Error::Refused(format!(
                "Qwen Code would hide toolscript's exec from its model: {cause}"
            )));
        }
        Ok([flags, flags::prompt(&task.prompt)?].concat())
    }

    async fn run_with(
        &self,
        sessions: SessionBuilder,
        flags: Vec<String>,
        cancelled: CancellationToken,
    ) -> Result<Transcript, Error> {
        let failed = |error: &dyn std::fmt::Display| Error::Process(error.to_string());
        if cancelled.is_cancelled() {
            return Err(failed(&"the task was cancelled"));
        }
        let progress = Arc::new(TaskProgress::default());
        let server = mcp::Server::new(progress.watch(sessions).map_err(|error| failed(&error))?);
        let mut server = server
            .without_elicitation()
            .with_instructions(include_str!("task.md"));
        let following = progress.clone();
        server.on_session =
            Arc::new(move |session| drop(tokio::spawn(following.clone().follow(session.events()))));
        let gateway = server
            .listen((Ipv4Addr::LOCALHOST, 0).into(), Vec::new())
            .await
            .map_err(|error| failed(&error))?;
        let entry = json!({
            "httpUrl": gateway.url(),
            "headers": { "Authorization": format!("Bearer {}", gateway.tokens().concat()) },
            "timeout": i32::MAX,
            "trust": true,
            "alwaysLoadTools": true,
        });
        let settings = Settings::write(self, Map::from_iter([(hiding::SERVER.into(), entry)]))?;
        let (mut child, _, stdout) =
            Child::start(&mut self.command(&flags, &settings), RECORDED_BYTES)
                .map_err(|error| failed(&error))?;
        let (stdout, stderr) = (
            Recording::start(stdout, RECORDED_BYTES),
            child.stderr.clone(),
        );

        let ended = loop {
            tokio::select! {
                status = child.wait() => break status.map_err(|error| error.to_string()),
                () = cancelled.cancelled() => break Err("the task was cancelled".into()),
                () = tokio::time::sleep(self.silence) => if progress.open_calls.lock().is_empty() {
                    break Err(self.silent());
                },
                () = stdout.grew.notified() => {}
                () = stderr.grew.notified() => {}
                () = progress.active.notified() => {}
            }
        };
        child.stop().await;
        let transcript = Transcript {
            stdout: stdout.text().await,
            stderr: stderr.text().await,
        };
        let proposal = progress.proposal.lock().take();
        let problem = match (ended, proposal) {
            (Err(problem), _) => problem,
            (
                Ok(status),
                Some(Finish {
                    status: Status::Done,
                    ..
                }),
            ) if status.success() => return Ok(transcript),
            (
                Ok(status),
                Some(Finish {
                    status: Status::Done,
                    ..
                }),
            ) => {
                format!("Qwen Code failed after calling finish ({status})")
            }
            (Ok(_), Some(Finish { summary, .. })) => {
                format!(
                    "Qwen Code is blocked: {}",
                    summary.unwrap_or("it gave no reason".into())
                )
            }
            (Ok(status), None) => format!("Qwen Code ended ({status}) without calling finish"),
        };
        Err(Error::Unfinished {
            message: stderr.explain(problem).await,
            transcript,
        })
    }
}
