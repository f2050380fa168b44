//! What a host asks a session to run.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use super::{SessionState, handlers};
use crate::call::{Call, Origin};
use crate::catalog::{CatalogEntry, EXEC, View, WAIT, own_args, portable};
use crate::checkpoint::format2::{RunStart, ScriptSource, VERSION};
use crate::clip;
use crate::ending::Failure;
use crate::json_size::nests_deeper;
use crate::limits::{Limits, VALUE_DEPTH};
use crate::protocol;

const RUN_ID_BYTES: usize = 128;

/// A top-level call, for [`Session::run`](crate::Session::run) or
/// [`Session::start`](crate::Session::start). A mistake in it gives a failed report.
#[derive(Debug)]
#[must_use]
pub struct Request {
    pub(super) caller: Caller,
    args: Value,
    inputs: Option<Result<Value, serde_json::Error>>,
    reuse: Option<String>,
    run_id: Option<String>,
    seed: Option<u128>,
    host_timers: bool,
    host_approves_all: bool,
    pub(super) only_check: bool,
    refusal: Option<Failure>,
}

/// Who waits for a run's report.
#[derive(Debug, Default)]
pub(super) struct Caller {
    /// The top-level tool that was called.
    pub name: String,
    pub id: Option<Arc<str>>,
    pub cancellations: Vec<CancellationToken>,
    /// The run whose tool or hook this is.
    pub outer: Option<Arc<Origin>>,
    /// Cancelled when the caller can wait no longer.
    pub must_yield: Option<CancellationToken>,
}

impl Caller {
    pub async fn wants_yield(&self) {
        match &self.must_yield {
            Some(token) => token.cancelled().await,
            None => std::future::pending().await,
        }
    }
}

/// A request that has been checked.
pub(super) struct RunPlan {
    pub start: RunStart,
    pub first: First,
}

/// What a new run does first.
pub(super) enum First {
    RunScript,
    CallTool(Arc<CatalogEntry>, String),
    Fail(Failure),
}

impl Request {
    /// Runs a script.
    pub fn script(source: impl Into<String>) -> Self {
        Self::call(EXEC, Value::String(source.into()))
    }

    /// Answers a call from the model: `exec`, `tool_search`, `wait` or a direct tool.
    pub fn call(name: impl Into<String>, mut args: Value) -> Self {
        let name = name.into();
        own_args::mend(&name, &mut args);
        Self {
            caller: Caller {
                name,
                outer: handlers::outer_run(),
                ..Caller::default()
            },
            args,
            inputs: None,
            reuse: None,
            run_id: None,
            seed: None,
            host_timers: false,
            host_approves_all: false,
            only_check: false,
            refusal: None,
        }
    }

    /// As [`call`](Self::call), for arguments that are JSON text, as some providers give them.
    pub fn call_with_json(name: impl Into<String>, args: &str) -> Self {
        let args = if args.trim().is_empty() { "{}" } else { args };
        match serde_json::from_str(args) {
            Ok(args) => Self::call(name, args),
            Err(error) => {
                let mut request = Self::call(name, Value::Null);
                request.refuse(Failure::request(format!(
                    "the arguments are not JSON: {error}"
                )));
                request
            }
        }
    }

    /// Gives the script its `inputs`, which must serialize as an object.
    pub fn inputs(mut self, inputs: impl Serialize) -> Self {
        self.inputs = Some(serde_json::to_value(inputs));
        self
    }

    /// Makes the script a retry of the run with this id.
    pub fn reuse(mut self, run_id: impl Into<String>) -> Self {
        self.reuse = Some(run_id.into());
        self
    }

    /// Gives the model's id for this call, which hooks, events and the report then carry.
    pub fn id(mut self, id: impl Into<Arc<str>>) -> Self {
        self.caller.id = Some(id.into());
        self
    }

    /// Cancels the run if `token` is cancelled before the report is made.
    pub fn cancel_on(mut self, token: CancellationToken) -> Self {
        self.caller.cancellations.push(token);
        self
    }

    /// Says that the handler of `call` starts this run. The run then has that call's place in the
    /// order, and so does not wait for it. It is cancelled with the call.
    pub fn within(mut self, call: &Call) -> Self {
        self.caller.outer = Some(call.run.clone());
        self.cancel_on(call.cancellation().clone())
    }

    /// Chooses the run's id, which starts the id of each of its calls. It has up to 128 letters,
    /// digits, `-` and `_`, and must differ from the session's other runs.
    pub fn run_id(mut self, id: impl Into<String>) -> Self {
        self.run_id = Some(id.into());
        self
    }

    /// Chooses the seed of `Math.random` and `crypto`.
    pub fn seed(mut self, seed: u128) -> Self {
        self.seed = Some(seed);
        self
    }

    /// In a stepped run, makes each of the script's timers a [`Step::Timer`](crate::Step::Timer).
    pub fn host_timers(mut self) -> Self {
        self.host_timers = true;
        self
    }

    /// In a stepped run, gives a [`Step::Approve`](crate::Step::Approve) for every call of a
    /// host's tool, and not only for those that [need approval](crate::Traits::needs_approval).
    pub fn ask_about_every_call(mut self) -> Self {
        self.host_approves_all = true;
        self
    }

    /// The run that this waits for, if it is a valid `wait`, and whether to stop that run.
    pub(super) fn awaited_run(&self, limits: &Limits) -> Option<(String, bool)> {
        if self.caller.name != WAIT || limits.yield_ms.is_none() {
            return None;
        }
        if own_args::unlisted(&self.args, WaitArgs::KEYS).is_some() {
            return None;
        }
        let wait = WaitArgs::deserialize(&self.args).ok()?;
        Some((wait.run, wait.terminate.unwrap_or(false)))
    }

    /// Makes the run fail before it does anything.
    pub(super) fn refuse(&mut self, failure: Failure) {
        self.refusal = Some(failure);
    }

    pub(super) fn plan(mut self, session: &SessionState, view: &View) -> (Caller, RunPlan) {
        let mut random = [0; 42];
        let drawn = getrandom::fill(&mut random);
        let (seed, id) = random.split_at(32);
        let id = id
            .iter()
            .fold(0u128, |id, &byte| id << 8 | u128::from(byte));
        let mut start = RunStart {
            version: VERSION,
            engine: protocol::fingerprint().into(),
            id: format!("{id:020x}").into(),
            parent_id: self.caller.id.clone(),
            script: None,
            host_timers: self.host_timers,
            host_approves_all: self.host_approves_all,
            is_lenient: false,
            spare: BTreeMap::new(),
            retry: None,
        };
        let first = match drawn {
            Ok(()) => self.check(&mut start, seed, session, view),
            Err(error) => Err(Failure::worker(format!(
                "the system gives no random numbers: {error}"
            ))),
        };
        (
            self.caller,
            RunPlan {
                start,
                first: first.unwrap_or_else(First::Fail),
            },
        )
    }

    fn check(
        &mut self,
        start: &mut RunStart,
        random: &[u8],
        session: &SessionState,
        view: &View,
    ) -> Result<First, Failure> {
        if let Some(refusal) = self.refusal.take() {
            return Err(refusal);
        }
        if let Some(id) = self.run_id.take() {
            start.id = checked_run_id(id)?;
        }
        if session.runtime.shutdown.is_cancelled() {
            return Err(Failure::request("the runtime has been shut down"));
        }
        let limits = session.limits();
        let args = self.args.take();
        check_depth(&args)?;
        let name = self.caller.name.as_str();
        if name == WAIT && limits.yield_ms.is_some() {
            let wait: WaitArgs = read(args, WaitArgs::KEYS, WaitArgs::USAGE)?;
            return Err(unknown_run(&wait.run));
        }
        if name != EXEC {
            let entry = view
                .top_level(name)
                .ok_or_else(|| Failure::request(view.not_top_level(name)))?;
            let args = portable::arguments(name, entry.tool.input_schema(), args)
                .map_err(Failure::request)?;
            return Ok(First::CallTool(entry.clone(), encode(&args, limits)?));
        }

        let args = match args {
            Value::String(source) => ExecArgs {
                source,
                inputs: None,
                reuse: None,
            },
            args => read(args, ExecArgs::KEYS, ExecArgs::USAGE)?,
        };
        if args.source.len() > limits.source_bytes {
            return Err(Failure::limit(
                "source_bytes",
                limits.source_bytes,
                "the script is too long",
            ));
        }
        let inputs = match self.inputs.take() {
            Some(Ok(inputs @ Value::Object(_))) => inputs,
            Some(Ok(_)) => return Err(Failure::request("the inputs are not an object")),
            Some(Err(error)) => {
                return Err(Failure::request(format!(
                    "the inputs have no JSON form: {error}"
                )));
            }
            None => Value::Object(args.inputs.unwrap_or_default()),
        };
        check_depth(&inputs)?;
        let inputs = encode(&inputs, limits)?;
        if let Some(earlier) = self.reuse.take().or(args.reuse).filter(|id| !id.is_empty()) {
            session
                .shared
                .lock()
                .archive
                .prepare_retry(&earlier, start)
                .map_err(Failure::request)?;
        }
        let mut seed = [0; 32];
        match self.seed {
            Some(chosen) => seed[..16].copy_from_slice(&chosen.to_le_bytes()),
            None => seed.copy_from_slice(random),
        }
        start.script = Some(ScriptSource {
            source: args.source.into(),
            inputs: inputs.into(),
            seed,
        });
        Ok(First::RunScript)
    }
}

#[derive(Deserialize)]
struct ExecArgs {
    source: String,
    inputs: Option<Map<String, Value>>,
    reuse: Option<String>,
}

impl ExecArgs {
    const KEYS: &[&str] = &["source", "inputs", "reuse"];
    const USAGE: &str = "exec with {source: string, inputs?: object, reuse?: string}";
}

#[derive(Deserialize)]
struct WaitArgs {
    run: String,
    terminate: Option<bool>,
}

impl WaitArgs {
    const KEYS: &[&str] = &["run", "terminate"];
    const USAGE: &str = "wait with {run: string, terminate?: boolean}";
}

pub(super) fn unknown_run(id: &str) -> Failure {
    let id = clip::end(id, 100);
    Failure::request(format!(
        "no run {id:?} is waiting: it is unknown, or was collected"
    ))
}

/// The model's arguments for one of our own tools. One that is not among `keys` is refused: with a
/// misspelt `reuse`, a script would make its writes again.
fn read<T: DeserializeOwned>(args: Value, keys: &[&str], usage: &str) -> Result<T, Failure> {
    let unlisted = own_args::unlisted(&args, keys).map(own_args::no_such_argument);
    let fault = match (serde_path_to_error::deserialize(args), unlisted) {
        (Ok(args), None) => return Ok(args),
        (Ok(_), Some(refusal)) => refusal,
        (Err(error), _) => error.to_string(),
    };
    let fault = clip::line(&fault, 300);
    Err(Failure::request(format!("{fault}. Call {usage}")))
}

fn check_depth(args: &Value) -> Result<(), Failure> {
    if nests_deeper(args, VALUE_DEPTH) {
        return Err(Failure::request(format!(
            "the arguments are nested over {VALUE_DEPTH} levels deep"
        )));
    }
    Ok(())
}

fn encode(args: &Value, limits: &Limits) -> Result<String, Failure> {
    let json = args.to_string();
    if json.len() > limits.value_bytes {
        return Err(Failure::limit(
            "value_bytes",
            limits.value_bytes,
            "the arguments are too large",
        ));
    }
    Ok(json)
}

/// An id stands in quotes in what the model reads, and before a dot in the ids of calls.
fn checked_run_id(id: String) -> Result<Arc<str>, Failure> {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    if id.is_empty() || id.len() > RUN_ID_BYTES || !id.bytes().all(is_plain) {
        return Err(Failure::request(format!(
            "the run id {:?} must have from 1 to {RUN_ID_BYTES} letters, digits, - and _",
            clip::end(&id, 100)
        )));
    }
    Ok(id.into())
}
