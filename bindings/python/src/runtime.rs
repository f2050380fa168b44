//! A runtime, with the MCP servers of a configuration file if it has one.

use std::path::PathBuf;
use std::time::Duration;

use pyo3::prelude::*;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toolscript::mcp::{Config, Gateway};
use toolscript::{Isolation, Limits, RuntimeBuilder, Tool};

use crate::embedder::{self, Texts};
use crate::hooks::Questions;
use crate::local::Local;
use crate::session::Session;
use crate::{from_json, invalid, to_json};

/// How often a wait looks for Ctrl-C.
const SIGNALS_EVERY: Duration = Duration::from_millis(50);

#[derive(Deserialize)]
struct ToolSpec {
    name: String,
    description: String,
    input_schema: Value,
    output_schema: Option<Value>,
    #[serde(default)]
    group: String,
    #[serde(default)]
    hints: String,
    #[serde(default)]
    deferred: bool,
    /// Those that differ from the defaults for its name.
    #[serde(flatten)]
    traits: Map<String, Value>,
}

/// `base` with some of its members changed.
fn changed<T: Serialize + DeserializeOwned>(
    base: &T,
    changes: Map<String, Value>,
) -> serde_json::Result<T> {
    let mut members: Map<String, Value> = serde_json::from_value(serde_json::to_value(base)?)?;
    members.extend(changes);
    serde_json::from_value(members.into())
}

fn tool(spec: &str) -> PyResult<Tool> {
    let spec: ToolSpec = from_json(spec)?;
    let mut tool = Tool::stepped(&spec.name, spec.description, spec.input_schema)
        .in_group(spec.group)
        .with_hints(spec.hints);
    let traits = changed(tool.traits(), spec.traits)
        .map_err(|error| invalid(format!("tool {:?}: {error}", spec.name)))?;
    tool = tool.with_traits(|own| *own = traits);
    if let Some(schema) = spec.output_schema {
        tool = tool.with_output_schema(schema);
    }
    Ok(if spec.deferred { tool.deferred() } else { tool })
}

pub fn tools(specs: &[String]) -> PyResult<Vec<Tool>> {
    specs.iter().map(|spec| tool(spec)).collect()
}

/// The tool's exposure, which its name can decide.
#[pyfunction]
pub fn exposure(spec: &str) -> PyResult<String> {
    to_json(&tool(spec)?.traits().exposure)
}

#[derive(Deserialize)]
struct Options {
    program: PathBuf,
    limits: Map<String, Value>,
    instructions: String,
    search: bool,
    has_embedder: bool,
    mcp: Option<PathBuf>,
}

struct Servers {
    gateway: Gateway,
    tokio: tokio::runtime::Runtime,
}

#[pyclass(frozen)]
pub struct Runtime {
    runtime: Local<toolscript::Runtime>,
    servers: Option<Local<Servers>>,
    questions: Questions,
    #[pyo3(get)]
    texts: Option<Py<Texts>>,
}

fn limits(base: &Limits, changes: Map<String, Value>) -> PyResult<Limits> {
    let mut limits = changed(base, changes).map_err(|error| invalid(format!("limits: {error}")))?;
    // A stepped run never yields, so `wait` must not be offered.
    limits.yield_ms = None;
    Ok(limits)
}

impl Servers {
    fn start(py: Python, config: Config, builder: RuntimeBuilder) -> PyResult<Self> {
        let tokio = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()?;
        let gateway = tokio
            .block_on(async { Gateway::launch(config, builder) })
            .map_err(invalid)?;
        let servers = Self { gateway, tokio };
        let started = || {
            servers.tokio.block_on(async {
                tokio::time::timeout(SIGNALS_EVERY, servers.gateway.started()).await
            })
        };
        let outcome = loop {
            match (py.detach(started), py.check_signals()) {
                (_, Err(interrupt)) => break Err(interrupt),
                (Ok(outcome), _) => break outcome.map_err(invalid),
                _ => {}
            }
        };
        if outcome.is_err() {
            py.detach(|| servers.stop());
        }
        outcome.map(|()| servers)
    }

    fn stop(&self) {
        self.tokio.block_on(self.gateway.shutdown());
    }
}

#[pymethods]
impl Runtime {
    #[new]
    fn new(py: Python, specs: Vec<String>, options: &str) -> PyResult<Self> {
        let options: Options = from_json(options)?;
        let mut builder = toolscript::Runtime::builder()
            .isolation(Isolation::Program(options.program))
            .tools(tools(&specs)?)
            .instructions(options.instructions);
        if !options.search {
            builder = builder.without_search();
        }
        let mut texts = None;
        if options.has_embedder {
            let (embedder, to_embed) = embedder::new();
            builder = builder.embedder(embedder);
            texts = Some(Py::new(py, to_embed)?);
        }
        let (runtime, servers) = match options.mcp {
            None => (
                builder
                    .limits(limits(&Limits::default(), options.limits)?)
                    .build()
                    .map_err(invalid)?,
                None,
            ),
            Some(path) => {
                let mut config = Config::read(path).map_err(invalid)?;
                config.limits = limits(&config.limits, options.limits)?;
                let servers = Servers::start(py, config, builder)?;
                (servers.gateway.runtime().clone(), Some(Local::new(servers)))
            }
        };
        Ok(Self {
            runtime: Local::new(runtime),
            servers,
            questions: Questions::default(),
            texts,
        })
    }

    fn session(&self, options: &str, specs: Vec<String>) -> PyResult<Session> {
        let builder = match &self.servers {
            Some(servers) => servers.gateway.session_builder(),
            None => self.runtime.session_builder(),
        };
        Session::build(builder, self.questions.clone(), options, &specs)
    }

    /// Takes out the tools with these names, and adds those.
    fn update_tools(
        &self,
        names: std::collections::HashSet<String>,
        specs: Vec<String>,
    ) -> PyResult<()> {
        let added = tools(&specs)?;
        let change = |tools: &mut Vec<Tool>| {
            tools.retain(|tool| !names.contains(tool.name()));
            tools.extend(added);
        };
        self.runtime.update_tools(change).map_err(invalid)
    }

    fn problems(&self) -> Vec<String> {
        let servers = self.servers.as_ref();
        servers
            .map(|servers| servers.gateway.problems().borrow().clone())
            .unwrap_or_default()
    }

    fn close(&self, py: Python) {
        py.detach(|| {
            futures::executor::block_on(self.runtime.shutdown());
            if let Some(servers) = &self.servers {
                servers.stop();
            }
        });
    }
}
