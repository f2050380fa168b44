//! A runtime, with the MCP servers of a configuration file if it has one.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use super::embedder::{self, VectorSender};
use super::hooks::Questions;
use super::spec::{limits, tools};
use super::{JsonSession, Result, Stream, from_json, message};
use crate::mcp::{Config, Gateway};
use crate::{Isolation, Limits, RuntimeBuilder, Tool};

#[derive(Deserialize)]
struct RuntimeOptions {
    program: PathBuf,
    isolation: String,
    limits: Map<String, Value>,
    instructions: String,
    search: bool,
    has_embedder: bool,
    mcp: Option<PathBuf>,
}

struct Servers {
    gateway: Arc<Gateway>,
    tokio: tokio::runtime::Handle,
    dropped: CancellationToken,
}

impl Drop for Servers {
    fn drop(&mut self) {
        self.dropped.cancel();
    }
}

impl Servers {
    /// They are served on the thread that runs their tools' handlers, so a call need not cross to another.
    fn launch(config: Config, mut builder: RuntimeBuilder) -> Result<Self> {
        let tokio = builder.background().map_err(message)?;
        let _entered = tokio.enter();
        Ok(Self {
            gateway: Arc::new(Gateway::launch(config, builder).map_err(message)?),
            tokio: tokio.clone(),
            dropped: CancellationToken::new(),
        })
    }
}

pub struct JsonRuntime {
    runtime: crate::Runtime,
    servers: Option<Servers>,
    questions: Questions,
    texts: Mutex<Option<Stream>>,
    vectors: VectorSender,
}

impl JsonRuntime {
    pub fn new(specs: &[String], options: &str) -> Result<Self> {
        let options: RuntimeOptions = from_json(options)?;
        let isolation = match &*options.isolation {
            "process" => Isolation::Program(options.program),
            "thread" => Isolation::Thread,
            other => {
                return Err(format!(
                    "isolation: {other:?} is neither \"process\" nor \"thread\""
                ));
            }
        };
        let mut builder = crate::Runtime::builder()
            .isolation(isolation)
            .tools(tools(specs)?)
            .instructions(options.instructions);
        if !options.search {
            builder = builder.without_search();
        }
        let (mut texts, vectors) = (None, VectorSender::default());
        if options.has_embedder {
            let (embedder, to_embed) = embedder::new(vectors.clone());
            builder = builder.embedder(embedder);
            texts = Some(to_embed);
        }
        let (runtime, servers) = match options.mcp {
            None => {
                let builder = builder.limits(limits(&Limits::default(), options.limits)?);
                (builder.build().map_err(message)?, None)
            }
            Some(path) => {
                let mut config = Config::read(path).map_err(message)?;
                config.limits = limits(&config.limits, options.limits)?;
                let servers = Servers::launch(config, builder)?;
                (servers.gateway.runtime().clone(), Some(servers))
            }
        };
        Ok(Self {
            runtime,
            servers,
            questions: Questions::default(),
            texts: Mutex::new(texts),
            vectors,
        })
    }

    /// Gives one value when each server has started or failed: null, or what is wrong with the
    /// configuration.
    pub fn started(&self) -> Stream {
        let started = self.servers.as_ref().map(|servers| {
            let gateway = servers.gateway.clone();
            let started = async move { gateway.started().await.err().map(message) };
            // It must not keep the servers of a runtime that has been dropped.
            let started = servers.dropped.clone().run_until_cancelled_owned(started);
            servers.tokio.spawn(started)
        });
        Stream::once(async {
            match started {
                Some(task) => task.await.ok().flatten().flatten().into(),
                None => Value::Null,
            }
        })
    }

    /// The batches for the host's embedder. There is one such stream.
    pub fn texts(&self) -> Result<Stream> {
        let texts = self.texts.lock().take();
        texts.ok_or_else(|| "the runtime has no embedder".into())
    }

    /// Answers the latest batch with `{"Ok": vectors}` or `{"Err": message}`.
    pub fn embedded(&self, result: &str) {
        self.vectors.send(from_json(result).flatten());
    }

    pub fn session(&self, options: &str, specs: &[String]) -> Result<JsonSession> {
        let builder = match &self.servers {
            Some(servers) => servers.gateway.session_builder(),
            None => self.runtime.session_builder(),
        };
        JsonSession::build(builder, self.questions.clone(), options, specs)
    }

    /// Takes out the tools with these names, and adds those.
    pub fn update_tools(&self, names: Vec<String>, specs: &[String]) -> Result<()> {
        let (names, added) = (HashSet::<String>::from_iter(names), tools(specs)?);
        let change = |tools: &mut Vec<Tool>| {
            tools.retain(|tool| !names.contains(tool.name()));
            tools.extend(added);
        };
        self.runtime.update_tools(change).map_err(message)
    }

    pub fn problems(&self) -> Vec<String> {
        let servers = self.servers.as_ref();
        let problems = servers.map(|servers| servers.gateway.problems().borrow().clone());
        problems.unwrap_or_default()
    }

    /// Gives one value when the workers and the servers are gone.
    pub fn close(&self) -> Stream {
        let runtime = self.runtime.clone();
        let servers = self.servers.as_ref();
        let servers = servers.map(|servers| (servers.gateway.clone(), servers.tokio.clone()));
        Stream::once(async move {
            runtime.shutdown().await;
            if let Some((gateway, tokio)) = servers {
                let _ = tokio.spawn(async move { gateway.shutdown().await }).await;
            }
            Value::Null
        })
    }
}
