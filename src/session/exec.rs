//! A top-level call, from the request to its report.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use serde::Deserialize;
use serde_json::Value;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

use super::pipeline::IN_TOOL;
use super::run::Run;
use super::{Session, archive, replay};
use crate::call::Approval;
use crate::catalog::{EXEC, TOOL_SEARCH, WAIT};
use crate::ending::{Ending, Failure};
use crate::limits::{Limits, VALUE_DEPTH};
use crate::output::nests_deeper;
use crate::record::RunRecord;
use crate::report::Report;
use crate::tool::Exposure;

/// A top-level call. It starts when it is first polled, on a tokio runtime with its time and I/O
/// drivers on, and always gives a [`Report`]. Dropping it cancels the run.
#[must_use = "nothing runs until this is awaited"]
pub struct Exec {
    unstarted: Option<(Session, Result<Request, Failure>, Caller)>,
    running: Option<BoxFuture<'static, Report>>,
}

pub(super) enum Request {
    Script {
        source: String,
        inputs: Option<String>,
        reuse: Option<String>,
    },
    Tool {
        args: String,
    },
    Wait {
        run: String,
        terminate: bool,
    },
    Resume {
        record: Box<RunRecord>,
        decisions: Vec<(String, Approval)>,
    },
}

/// Who waits for a run's next report.
#[derive(Default)]
pub(super) struct Caller {
    pub name: String,
    pub id: Option<Arc<str>>,
    pub cancellation: Option<CancellationToken>,
    /// If it is a tool or a hook of another run, the address of that run's session.
    pub inside: Option<usize>,
}

impl Exec {
    pub(super) fn new(session: &Session, name: String, request: Result<Request, Failure>) -> Self {
        Self {
            unstarted: Some((
                session.clone(),
                request,
                Caller {
                    name,
                    inside: IN_TOOL.try_with(|session| *session).ok(),
                    ..Caller::default()
                },
            )),
            running: None,
        }
    }

    fn with(mut self, change: impl FnOnce(&mut Caller)) -> Self {
        self.unstarted
            .as_mut()
            .map(|(_, _, caller)| caller)
            .map(change);
        self
    }

    /// Gives the model's id for this call, which hooks, events and the report then carry.
    pub fn id(self, id: impl Into<Arc<str>>) -> Self {
        self.with(|caller| caller.id = Some(id.into()))
    }

    /// Cancels the run if `token` is cancelled before the report is made.
    pub fn cancel_on(self, token: CancellationToken) -> Self {
        self.with(|caller| caller.cancellation = Some(token))
    }
}

impl Future for Exec {
    type Output = Report;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Report> {
        if let Some((session, request, caller)) = self.unstarted.take() {
            self.running = Some(answer(session, request, caller).boxed());
        }
        self.running
            .as_mut()
            .map_or(Poll::Pending, |running| running.poll_unpin(cx))
    }
}

async fn answer(session: Session, request: Result<Request, Failure>, mut caller: Caller) -> Report {
    let run = match request {
        Ok(request) => begin(&session, request, &mut caller).await,
        Err(failure) => Err(failure),
    };
    let mut run = run.unwrap_or_else(|failure| {
        let mut run = Run::new(&session.state, Box::default(), &caller);
        run.end(Ending::Failed(failure));
        run
    });
    run.caller = caller;
    let span = run.span.clone();
    session.yielded.attend(run).instrument(span).await
}

async fn begin(
    session: &Session,
    request: Request,
    caller: &mut Caller,
) -> Result<Box<Run>, Failure> {
    let (state, limits) = (&session.state, session.state.limits());
    match request {
        Request::Script {
            source,
            inputs,
            reuse,
        } => {
            if source.len() > limits.source_bytes {
                return Err(Failure::limit(
                    "source_bytes",
                    limits.source_bytes,
                    "the script is too long",
                ));
            }
            let inputs = inputs.unwrap_or_else(|| "{}".into());
            let mut record = Box::new(RunRecord {
                source: Some(source),
                inputs,
                ..RunRecord::default()
            });
            if let Some(earlier) = reuse {
                let (calls, view) = (
                    state
                        .archive
                        .lock()
                        .reusable(&earlier)
                        .map_err(Failure::request)?,
                    state.view(),
                );
                for call in calls {
                    let args = serde_json::from_str(&call.args).ok();
                    let Some(args) = args.and_then(|args| view.get(&call.tool)?.check(args).ok())
                    else {
                        continue;
                    };
                    record.bytes += 2 * call.args.len() + call.success.bytes();
                    record
                        .reusable
                        .entry(archive::reuse_key(&call.tool, &args))
                        .or_default()
                        .push_back(call);
                }
            }
            Ok(Run::new(state, record, caller))
        }
        Request::Tool { args } => {
            let mut run = Run::new(state, Box::default(), caller);
            let entry = run.view.get(&caller.name).cloned();
            let entry = entry.filter(|e| {
                e.tool.traits().exposure == Exposure::Direct || caller.name == TOOL_SEARCH
            });
            let entry =
                entry.ok_or_else(|| Failure::request(run.view.not_top_level(&caller.name)))?;
            run.queue_call(entry, Ok(&args));
            Ok(run)
        }
        Request::Wait { run, terminate } => {
            let mut run = session.yielded.take(&run).await?;
            if terminate {
                run.end(Ending::Cancelled);
            }
            Ok(run)
        }
        Request::Resume { record, decisions } => {
            caller.id = caller
                .id
                .take()
                .or_else(|| record.parent_id.as_deref().map(Arc::from));
            replay::resume(state, record, decisions, caller)
        }
    }
}

impl Request {
    /// The model's arguments for a top-level tool.
    pub fn parse(name: &str, args: Value, limits: &Limits) -> Result<Self, Failure> {
        #[derive(Deserialize)]
        struct Script {
            source: String,
            inputs: Option<serde_json::Map<String, Value>>,
            reuse: Option<String>,
        }
        #[derive(Deserialize)]
        struct Wait {
            run: String,
            terminate: Option<bool>,
        }
        fn read<T: for<'de> Deserialize<'de>>(args: Value, usage: &str) -> Result<T, Failure> {
            let refuse = |error: String| {
                Failure::request(format!("{}. Call {usage}", crate::clip::line(&error, 300)))
            };
            serde_path_to_error::deserialize(args).map_err(|error| refuse(error.to_string()))
        }
        let encode = |value: Value| {
            let json = Some(value.to_string()).filter(|json| json.len() <= limits.value_bytes);
            json.ok_or_else(|| {
                Failure::limit(
                    "value_bytes",
                    limits.value_bytes,
                    "the arguments are too large",
                )
            })
        };

        if nests_deeper(&args, VALUE_DEPTH) {
            return Err(Failure::request(format!(
                "the arguments are nested over {VALUE_DEPTH} levels deep"
            )));
        }
        match (name, args) {
            (EXEC, Value::String(source)) => Ok(Self::Script {
                source,
                inputs: None,
                reuse: None,
            }),
            (EXEC, args) => {
                let Script {
                    source,
                    inputs,
                    reuse,
                } = read(
                    args,
                    "exec with {source: string, inputs?: object, reuse?: string}",
                )?;
                let inputs = inputs.map(|inputs| encode(inputs.into())).transpose()?;
                // Models fill optional fields with empty strings.
                Ok(Self::Script {
                    source,
                    inputs,
                    reuse: reuse.filter(|id| !id.is_empty()),
                })
            }
            (WAIT, args) if limits.yield_ms.is_some() => {
                let Wait { run, terminate } =
                    read(args, "wait with {run: string, terminate?: boolean}")?;
                Ok(Self::Wait {
                    run,
                    terminate: terminate.unwrap_or(false),
                })
            }
            (_, args) => Ok(Self::Tool {
                args: encode(args)?,
            }),
        }
    }
}

/// The limits that a script's first line can lower.
#[derive(Clone, Copy)]
pub(super) struct Pragma {
    pub yield_after: Option<Duration>,
    pub output_chars: usize,
}

impl Pragma {
    const CHARS_PER_TOKEN: usize = 4;
    /// Room for the mark of a cut, with its id.
    const LEAST_CHARS: usize = 80;

    /// A line that does not read as a pragma is a comment like any other.
    pub fn of(source: Option<&str>, limits: &Limits) -> Self {
        let Some(source) = source else {
            return Self {
                yield_after: None,
                output_chars: limits.response_chars,
            };
        };
        let mut lines = source.trim_start_matches('\u{feff}').trim_start().lines();
        let first = lines
            .next()
            .filter(|line| !line.starts_with("```"))
            .or_else(|| lines.next());
        let json = first.and_then(|line| {
            line.trim_start()
                .strip_prefix("//")?
                .trim_start()
                .strip_prefix("@exec:")
        });
        let asked: Value = json
            .and_then(|json| serde_json::from_str(json).ok())
            .unwrap_or_default();
        let number = |name| {
            asked[name]
                .as_f64()
                .filter(|&number| number >= 0.0)
                .map_or(u64::MAX, |n| n as u64)
        };
        let chars = usize::try_from(number("max_output_tokens"))
            .unwrap_or(usize::MAX)
            .saturating_mul(Self::CHARS_PER_TOKEN);
        Self {
            yield_after: limits
                .yield_ms
                .map(|ms| Duration::from_millis(ms.min(number("yield_time_ms")))),
            output_chars: limits.output_chars.min(chars.max(Self::LEAST_CHARS)),
        }
    }
}
