//! Client for Codex's V8 host: one process, one HTTP/2 connection and one gRPC session.

use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use bytes::Bytes;
use http::uri::PathAndQuery;
use hyper_util::rt::TokioIo;
use prost::Message;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tonic::client::Grpc;
use tonic::transport::{Channel, Endpoint};
use tonic::{Request, Streaming};
use tonic_prost::ProstCodec;

use crate::tools::{Tools, catalog};
use crate::{Options, Outcome};

macro_rules! method {
    ($name:literal) => {
        PathAndQuery::from_static(concat!("/codex.code_mode.v1.CodeModeHost/", $name))
    };
}

pub struct Codex {
    host: Child,
    rpc: Rpc,
    session: String,
    /// Encoded once, so that a large catalog costs the driver only a copy.
    catalog: Vec<Bytes>,
    next_id: AtomicU64,
}

impl Codex {
    pub async fn start(options: &Options, tool_count: usize, tools: Arc<Tools>) -> Result<Self> {
        let listen = if options.stdio {
            "grpc+stdio://"
        } else {
            "grpc://127.0.0.1:0"
        };
        let mut host = Command::new(&options.host)
            .args(["--listen", listen])
            .env_clear()
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .context("starting the host")?;
        let rpc = Rpc(connect(&mut host, options.stdio).await?);

        let limits = options.heap_mb.map(|mb| Limits {
            heap_bytes: mb << 20,
        });
        let mut events: Streaming<Event> =
            rpc.stream(method!("OpenSession"), Open { limits }).await?;
        let session = events
            .message()
            .await?
            .and_then(|e| e.opened)
            .context("no session")?
            .id;
        tokio::spawn(async move { while let Ok(Some(_)) = events.message().await {} });

        let calls = rpc
            .stream(
                method!("SubscribeToToolCalls"),
                Id {
                    id: session.clone(),
                },
            )
            .await?;
        tokio::spawn(serve_calls(rpc.clone(), calls, tools));

        let catalog = catalog(tool_count)
            .map(|(name, about)| {
                let key = Some(Id { id: name.clone() });
                Tool {
                    name,
                    key,
                    about,
                    kind: FUNCTION,
                }
                .encode_to_vec()
                .into()
            })
            .collect();
        Ok(Self {
            host,
            rpc,
            session,
            catalog,
            next_id: AtomicU64::new(0),
        })
    }

    /// The host has no deadline of its own: it yields after `budget`, and is then told to stop.
    pub async fn exec(&self, source: &str, budget: Duration) -> Result<Outcome> {
        let id = self.next_id.fetch_add(1, Relaxed).to_string();
        let request = Execute {
            session: self.session.clone(),
            id: id.clone(),
            call_id: id,
            source: source.into(),
            tools: self.catalog.clone(),
            yield_ms: budget.as_millis() as u64,
        };
        let start = Instant::now();
        let mut events: Streaming<Progress> = self.rpc.stream(method!("Execute"), request).await?;
        let mut report = loop {
            if let Some(report) = events.message().await?.context("no outcome")?.report {
                break report;
            }
        };
        let mut elapsed = start.elapsed();
        // Reading to the end closes the stream cleanly instead of resetting it.
        while events.message().await?.is_some() {}

        let error = match report.done {
            Some(done) => done.error,
            None => {
                let yielded = elapsed;
                let cell = Cell {
                    session: self.session.clone(),
                    cell: report.cell,
                };
                let stopped: Stopped = self.rpc.unary(method!("Terminate"), cell).await?;
                report
                    .items
                    .extend(stopped.report.into_iter().flat_map(|r| r.items));
                elapsed = start.elapsed();
                Some(format!(
                    "driver: still running; Terminate took {:?}",
                    elapsed - yielded
                ))
            }
        };
        let lines: Vec<_> = report
            .items
            .into_iter()
            .filter_map(|i| Some(i.text?.text))
            .collect();
        let in_host = Some(Duration::from_nanos(report.host_ns));
        Ok(Outcome {
            output: lines.join("\n"),
            value: None,
            error,
            elapsed,
            in_host,
        })
    }

    pub async fn stop(mut self) {
        let _ = self.host.kill().await;
    }
}

async fn connect(host: &mut Child, stdio: bool) -> Result<Channel> {
    let stdout = host.stdout.take().context("no stdout")?;
    if stdio {
        let mut pipes = host
            .stdin
            .take()
            .map(|stdin| tokio::io::join(stdout, stdin));
        let connector = tower::service_fn(move |_| {
            std::future::ready(
                pipes
                    .take()
                    .map(TokioIo::new)
                    .context("the host has exited"),
            )
        });
        let endpoint = Endpoint::from_static("http://localhost");
        return Ok(endpoint.connect_with_connector(connector).await?);
    }
    let url = BufReader::new(stdout)
        .lines()
        .next_line()
        .await?
        .context("no address printed")?;
    Ok(Endpoint::from_shared(url)?
        .tcp_nodelay(true)
        .connect()
        .await?)
}

async fn serve_calls(rpc: Rpc, mut calls: Streaming<Call>, tools: Arc<Tools>) {
    while let Ok(Some(call)) = calls.message().await {
        let (rpc, tools) = (rpc.clone(), tools.clone());
        tokio::spawn(async move {
            let name = call.tool.unwrap_or_default().id;
            let text = tools.call(&call.short_id, &name, &call.args).await;
            let reply = Reply {
                session: call.session,
                id: call.id,
                json: Some(Text { text }),
            };
            if let Err(error) = rpc.unary::<_, ()>(method!("CompleteToolCall"), reply).await {
                eprintln!("tool result refused: {error}");
            }
        });
    }
}

#[derive(Clone)]
struct Rpc(Channel);

impl Rpc {
    async fn ready(&self) -> Result<Grpc<Channel>> {
        let mut grpc = Grpc::new(self.0.clone()).max_decoding_message_size(usize::MAX);
        grpc.ready().await?;
        Ok(grpc)
    }

    async fn unary<Q, A>(&self, path: PathAndQuery, request: Q) -> Result<A>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let (mut grpc, codec) = (self.ready().await?, ProstCodec::default());
        Ok(grpc
            .unary(Request::new(request), path, codec)
            .await?
            .into_inner())
    }

    async fn stream<Q, A>(&self, path: PathAndQuery, request: Q) -> Result<Streaming<A>>
    where
        Q: Message + 'static,
        A: Message + Default + 'static,
    {
        let (mut grpc, codec) = (self.ready().await?, ProstCodec::default());
        Ok(grpc
            .server_streaming(Request::new(request), path, codec)
            .await?
            .into_inner())
    }
}

// Wire messages, cut down to the fields used here. Messages of the same shape share a struct.

const FUNCTION: i32 = 1;

#[derive(Message)]
struct Id {
    #[prost(string, tag = "1")]
    id: String,
}

#[derive(Message)]
struct Text {
    #[prost(string, tag = "1")]
    text: String,
}

#[derive(Message)]
struct Open {
    #[prost(message, tag = "1")]
    limits: Option<Limits>,
}

#[derive(Message)]
struct Limits {
    #[prost(uint64, tag = "2")]
    heap_bytes: u64,
}

#[derive(Message)]
struct Event {
    #[prost(message, tag = "1")]
    opened: Option<Id>,
}

#[derive(Message)]
struct Tool {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, tag = "2")]
    key: Option<Id>,
    #[prost(string, tag = "3")]
    about: String,
    #[prost(int32, tag = "4")]
    kind: i32,
}

#[derive(Message)]
struct Execute {
    #[prost(string, tag = "1")]
    session: String,
    #[prost(string, tag = "2")]
    id: String,
    #[prost(string, tag = "3")]
    call_id: String,
    #[prost(string, tag = "4")]
    source: String,
    #[prost(bytes = "bytes", repeated, tag = "5")]
    tools: Vec<Bytes>,
    #[prost(uint64, tag = "6")]
    yield_ms: u64,
}

#[derive(Message)]
struct Progress {
    #[prost(message, tag = "2")]
    report: Option<Report>,
}

#[derive(Message)]
struct Report {
    #[prost(string, tag = "1")]
    cell: String,
    #[prost(message, repeated, tag = "2")]
    items: Vec<Item>,
    #[prost(message, tag = "5")]
    done: Option<Done>,
    #[prost(uint64, tag = "6")]
    host_ns: u64,
}

#[derive(Message)]
struct Item {
    #[prost(message, tag = "1")]
    text: Option<Text>,
}

#[derive(Message)]
struct Done {
    #[prost(string, optional, tag = "1")]
    error: Option<String>,
}

#[derive(Message)]
struct Call {
    #[prost(string, tag = "1")]
    session: String,
    #[prost(string, tag = "4")]
    id: String,
    #[prost(string, tag = "5")]
    short_id: String,
    #[prost(message, tag = "6")]
    tool: Option<Id>,
    #[prost(string, tag = "8")]
    args: String,
}

#[derive(Message)]
struct Reply {
    #[prost(string, tag = "1")]
    session: String,
    #[prost(string, tag = "2")]
    id: String,
    #[prost(message, tag = "3")]
    json: Option<Text>,
}

#[derive(Message)]
struct Cell {
    #[prost(string, tag = "1")]
    session: String,
    #[prost(string, tag = "2")]
    cell: String,
}

#[derive(Message)]
struct Stopped {
    #[prost(message, tag = "1")]
    report: Option<Report>,
}
