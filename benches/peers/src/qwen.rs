//! Client for Qwen Code's QuickJS host: JSON frames, each after a big-endian `u32` length.

use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::Deserialize;
use serde_json::json;
use serde_json::value::RawValue;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdout, Command};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::tools::{Tools, catalog, quote};
use crate::{Options, Outcome};

/// Qwen's own client cuts a tool's output to this many characters.
pub const CLIP: usize = 100_000;

pub struct Qwen {
    options: Options,
    tools: Arc<Tools>,
    catalog: String,
    /// Persistent hosts not in use. A host runs one script at a time.
    idle: Mutex<Vec<Host>>,
}

struct Host {
    child: Child,
    input: UnboundedSender<String>,
    output: BufReader<ChildStdout>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Frame {
    r#type: String,
    id: String,
    name: String,
    args: Option<Box<RawValue>>,
    calls: Vec<Frame>,
    output: Option<Box<RawValue>>,
    value: Option<Box<RawValue>>,
    error: Option<Box<RawValue>>,
    reset: bool,
}

impl Qwen {
    pub fn new(options: &Options, tool_count: usize, tools: Arc<Tools>) -> Self {
        let catalog: serde_json::Value = catalog(tool_count)
            .map(|(name, about)| json!({"name": name, "jsName": name, "description": about, "deferred": false}))
            .collect();
        let (options, catalog) = (options.clone(), catalog.to_string());
        Self {
            options,
            tools,
            catalog,
            idle: Mutex::default(),
        }
    }

    /// The clock stops at the final frame; the exit of a one-shot host is not counted.
    pub async fn exec(&self, source: &str, budget: Duration) -> Result<Outcome> {
        let persistent = self.options.persistent;
        let (source, tools, ms) = (quote(source), &self.catalog, budget.as_millis());
        let request = format!(
            r#"{{"type":"execute","persistent":{persistent},"source":{source},"tools":{tools},"timeoutMs":{ms}}}"#
        );
        let start = Instant::now();
        let idle = self.idle.lock().unwrap().pop();
        let mut host = idle.map_or_else(|| self.spawn(), Ok)?;
        host.input.send(request)?;
        let last = loop {
            let frame = host.read().await?;
            match frame.r#type.as_str() {
                "tool_call" => self.answer(&host, frame),
                "tool_call_batch" => frame.calls.into_iter().for_each(|c| self.answer(&host, c)),
                "complete" | "error" => break frame,
                _ => {}
            }
        };
        let elapsed = start.elapsed();
        if persistent && !last.reset {
            self.idle.lock().unwrap().push(host);
        } else {
            host.child.kill().await?;
        }
        Ok(Outcome {
            output: last.output.as_deref().map(text).unwrap_or_default(),
            value: last.value.map(|value| value.get().into()),
            error: last.error.as_deref().map(text),
            elapsed,
            in_host: None,
        })
    }

    pub async fn stop(self) {
        for mut host in self.idle.into_inner().unwrap() {
            let _ = host.child.kill().await;
        }
    }

    fn spawn(&self) -> Result<Host> {
        let mut child = Command::new(&self.options.node)
            .arg(&self.options.host)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .context("starting the host")?;
        let mut stdin = child.stdin.take().context("no stdin")?;
        let output = BufReader::with_capacity(1 << 16, child.stdout.take().context("no stdout")?);
        let (input, mut queue) = unbounded_channel::<String>();
        tokio::spawn(async move {
            let (mut frames, mut bytes) = (Vec::new(), Vec::new());
            while queue.recv_many(&mut frames, 1024).await > 0 {
                bytes.clear();
                for frame in frames.drain(..) {
                    bytes.extend((frame.len() as u32).to_be_bytes());
                    bytes.extend(frame.as_bytes());
                }
                if stdin.write_all(&bytes).await.is_err() {
                    break;
                }
            }
        });
        Ok(Host {
            child,
            input,
            output,
        })
    }

    fn answer(&self, host: &Host, call: Frame) {
        let (tools, input) = (self.tools.clone(), host.input.clone());
        tokio::spawn(async move {
            let args = call.args.as_deref().map_or("{}", RawValue::get);
            let (result, id) = (
                tools.call(&call.id, &call.name, args).await,
                quote(&call.id),
            );
            input.send(format!(
                r#"{{"type":"tool_result","id":{id},"ok":true,"result":{result}}}"#
            ))
        });
    }
}

impl Host {
    async fn read(&mut self) -> Result<Frame> {
        let Ok(length) = self.output.read_u32().await else {
            bail!(
                "the host ended without a result ({})",
                self.child.wait().await?
            );
        };
        let mut body = vec![0; length as usize];
        self.output.read_exact(&mut body).await?;
        Ok(serde_json::from_slice(&body)?)
    }
}

/// A JSON string's text, or its JSON form if it holds a lone surrogate.
fn text(json: &RawValue) -> String {
    serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().into())
}
