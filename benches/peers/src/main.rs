//! Runs the same scripts on toolscript and other Code Mode hosts, and prints one JSON line per workload.

mod bare;
mod chart;
mod codex;
mod ours;
mod procfs;
mod qwen;
mod table;
mod tools;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use tools::Tools;

const USAGE: &str = "usage: peerbench (--peer toolscript|quickjs | --peer codex|qwen --host PATH | --table HOSTS [--chart FILE]) \
    [--only NAME] [--seconds N] [--isolation process|thread] \
    [--workloads FILE] [--stdio] [--heap-mb N] [--persistent] [--unclipped] [--node PATH]";
const WARM_UP: Duration = Duration::from_secs(1);
const MIN_SAMPLES: usize = 5;
/// After a pause, times vary much more.
const MIN_PAUSED_SAMPLES: usize = 21;
const MAX_SAMPLES: usize = 1_000_000;
/// How long a timed script may run.
const BUDGET: Duration = Duration::from_secs(120);
/// How long past its budget the driver waits for a host to stop a script.
const GRACE: Duration = Duration::from_secs(8);

#[derive(Clone, Default)]
struct Options {
    peer: String,
    host: String,
    only: Option<String>,
    seconds: f64,
    workloads: Option<String>,
    stdio: bool,
    heap_mb: Option<u64>,
    persistent: bool,
    unclipped: bool,
    node: String,
    threads: bool,
    table: Option<String>,
    chart: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Workload {
    name: String,
    tool_count: usize,
    source: String,
    /// Without it the workload is a probe: run once, and report whatever happens.
    expected: Option<String>,
    /// Concurrent callers; one by default.
    callers: Option<usize>,
    /// How long the host is left idle before each exec, as while a model thinks.
    #[serde(default)]
    pause_ms: u64,
    /// Measure memory with this many execs waiting on their first tool call.
    suspended: Option<usize>,
}

struct Outcome {
    output: String,
    value: Option<String>,
    error: Option<String>,
    elapsed: Duration,
    /// The duration that the host reports for itself, without transport.
    in_host: Option<Duration>,
}

enum Peer {
    Ours(ours::Ours),
    Bare,
    Codex(Box<codex::Codex>),
    Qwen(Box<qwen::Qwen>),
}

/// One workload on a host of its own.
struct Bench {
    peer: Peer,
    tools: Arc<Tools>,
    source: String,
    expected: String,
    pause: Duration,
}

impl Bench {
    async fn start(options: &Options, workload: &Workload) -> Result<Self> {
        let is_qwen = options.peer == "qwen";
        let tools = Arc::new(Tools::new(
            (is_qwen && !options.unclipped).then_some(qwen::CLIP),
        ));
        let count = workload.tool_count;
        let peer = match options.peer.as_str() {
            "qwen" => Peer::Qwen(qwen::Qwen::new(options, count, tools.clone()).into()),
            "codex" => Peer::Codex(
                codex::Codex::start(options, count, tools.clone())
                    .await?
                    .into(),
            ),
            "quickjs" => Peer::Bare,
            _ => {
                let budget = workload
                    .expected
                    .is_none()
                    .then(|| Duration::from_secs_f64(options.seconds));
                Peer::Ours(ours::Ours::start(options, count, tools.clone(), budget)?)
            }
        };
        // A persistent host keeps top-level bindings, so a repeated script needs its own block.
        let source = match options.persistent && workload.expected.is_some() {
            true => format!("{{{}\n}}", workload.source),
            false => workload.source.clone(),
        };
        Ok(Self {
            peer,
            tools,
            source,
            expected: workload.expected.clone().unwrap_or_default(),
            pause: Duration::from_millis(workload.pause_ms),
        })
    }

    async fn stop(self) {
        match self.peer {
            Peer::Codex(codex) => codex.stop().await,
            Peer::Qwen(qwen) => qwen.stop().await,
            Peer::Ours(_) | Peer::Bare => {}
        }
    }

    async fn exec(&self, source: &str, budget: Duration) -> Result<Outcome> {
        let limit = budget + GRACE;
        let outcome = match &self.peer {
            Peer::Ours(ours) => timeout(limit, ours.exec(source)).await,
            Peer::Bare => Ok(bare::exec(source)),
            Peer::Codex(codex) => timeout(limit, codex.exec(source, budget)).await,
            Peer::Qwen(qwen) => timeout(limit, qwen.exec(source, budget)).await,
        };
        outcome
            .ok()
            .with_context(|| format!("driver: no answer in {limit:?}"))?
    }

    async fn checked(&self) -> Result<Outcome> {
        let outcome = self.exec(&self.source, BUDGET).await?;
        if let Some(error) = &outcome.error {
            bail!("{error}");
        }
        let (got, expected) = (&outcome.output, &self.expected);
        ensure!(got == expected, "expected {expected:?}, got {got:?}");
        Ok(outcome)
    }

    async fn responds(&self) -> bool {
        self.exec("text('ok')", WARM_UP)
            .await
            .is_ok_and(|outcome| outcome.output == "ok")
    }

    /// Runs `callers` loops for `span`, and for at least `min` execs in all.
    async fn sample(
        self: &Arc<Self>,
        callers: usize,
        span: Duration,
        min: usize,
    ) -> Result<Vec<Outcome>> {
        let (end, mut loops) = (Instant::now() + span, JoinSet::new());
        for _ in 0..callers {
            let bench = self.clone();
            loops.spawn(async move {
                let mut runs = Vec::new();
                while runs.len() * callers
                    < if Instant::now() < end {
                        MAX_SAMPLES
                    } else {
                        min
                    }
                {
                    if !bench.pause.is_zero() {
                        sleep(bench.pause).await;
                    }
                    runs.push(bench.checked().await?);
                }
                Ok(runs)
            });
        }
        let runs = loops
            .join_all()
            .await
            .into_iter()
            .collect::<Result<Vec<_>>>()?;
        Ok(runs.into_iter().flatten().collect())
    }

    async fn latency(self: &Arc<Self>, callers: usize, span: Duration) -> Result<Value> {
        self.sample(callers, Duration::ZERO, callers).await?;
        self.sample(callers, WARM_UP, callers).await?;
        let (start, cpu) = (Instant::now(), procfs::cpu_us(std::process::id()));
        let min = if self.pause.is_zero() {
            MIN_SAMPLES
        } else {
            MIN_PAUSED_SAMPLES
        };
        let runs = self.sample(callers, span, min).await?;
        let (wall, cpu) = (start.elapsed(), procfs::cpu_us(std::process::id()) - cpu);
        let mut line = json!({
            "p50_us": percentile(runs.iter().map(|run| run.elapsed), 50),
            "p99_us": percentile(runs.iter().map(|run| run.elapsed), 99),
            "n": runs.len(),
            "driver_cpu_us": cpu / runs.len() as u64,
        });
        if let Some(us) = percentile(runs.iter().filter_map(|run| run.in_host), 50) {
            line["host_p50_us"] = us.into();
        }
        if callers > 1 {
            line["execs_per_s"] = (runs.len() as f64 / wall.as_secs_f64()).round().into();
        }
        Ok(line)
    }

    /// Growth from one suspended exec to `count`, so that fixed costs are left out.
    async fn memory(self: &Arc<Self>, count: usize) -> Result<Value> {
        ensure!(count > 1, "`suspended` must be at least 2");
        let (mut execs, mut first) = (JoinSet::new(), (0, 0));
        for started in 1..=count {
            let bench = self.clone();
            execs.spawn(async move { bench.checked().await });
            while self.tools.calls.load(Relaxed) < started {
                if let Some(ended) = execs.try_join_next() {
                    execs.shutdown().await;
                    bail!(
                        "an exec ended early with {started} started: {:?}",
                        ended?.err()
                    );
                }
                sleep(Duration::from_millis(1)).await;
            }
            if started == 1 {
                sleep(WARM_UP).await;
                first = procfs::memory_kb();
            }
        }
        sleep(WARM_UP).await;
        let all = procfs::memory_kb();
        self.tools.wake.notify_waiters();
        execs
            .join_all()
            .await
            .into_iter()
            .collect::<Result<Vec<_>>>()?;
        let each = |all: u64, first| all.saturating_sub(first) / (count as u64 - 1);
        Ok(json!({
            "n": count,
            "rss_kb_first": first.0,
            "rss_kb_each": each(all.0, first.0),
            "pss_kb_each": each(all.1, first.1),
        }))
    }

    async fn probe(&self, budget: Duration) -> Result<Value> {
        ensure!(
            self.responds().await,
            "the host does not run a trivial script"
        );
        let (before, start) = (procfs::hosts(), Instant::now());
        let (mut peak, mut spent) = (0, 0);
        let result = {
            let mut exec = std::pin::pin!(self.exec(&self.source, budget));
            loop {
                match timeout(Duration::from_millis(20), &mut exec).await {
                    Ok(result) => break result,
                    Err(_) => {
                        let hosts = procfs::hosts();
                        peak = peak.max(procfs::peak_kb(&hosts));
                        spent = spent.max(hosts.into_iter().map(procfs::cpu_us).sum());
                    }
                }
            }
        };
        let mut line = match result {
            Ok(run) => json!({"output": run.output, "value": run.value, "error": run.error}),
            Err(error) => json!({"error": format!("{error:#}")}),
        };
        line["ms"] = json!(start.elapsed().as_millis());
        line["host_cpu_ms"] = json!(spent / 1000);

        let cpu = || before.iter().map(|&pid| procfs::cpu_us(pid)).sum::<u64>();
        let idle_from = cpu();
        sleep(Duration::from_millis(250)).await;
        line["busy_after"] = json!(cpu().saturating_sub(idle_from) > 125_000);
        line["peak_rss_kb"] = json!(peak.max(procfs::peak_kb(&before)));
        line["tool_calls"] = json!(self.tools.calls.load(Relaxed));
        line["host_survived"] = json!((!before.is_empty()).then(|| procfs::hosts() == before));
        line["next_exec_ok"] = json!(self.responds().await);
        Ok(line)
    }
}

/// Nearest-rank percentile, in microseconds.
fn percentile(samples: impl Iterator<Item = Duration>, percent: usize) -> Option<u64> {
    let mut sorted: Vec<_> = samples.collect();
    sorted.sort();
    let rank = (sorted.len() * percent).div_ceil(100).checked_sub(1)?;
    Some(sorted[rank].as_micros() as u64)
}

async fn run(options: &Options, workload: &Workload) -> Result<Value> {
    let bench = Arc::new(Bench::start(options, workload).await?);
    let span = Duration::try_from_secs_f64(options.seconds)?;
    let line = match (&workload.expected, workload.suspended) {
        (None, _) => bench.probe(span).await,
        (_, Some(count)) => bench.memory(count).await,
        _ => {
            bench
                .latency(workload.callers.unwrap_or(1).max(1), span)
                .await
        }
    };
    if let Some(bench) = Arc::into_inner(bench) {
        bench.stop().await;
    }
    line
}

fn options() -> Result<Options> {
    let mut options = Options {
        seconds: 3.0,
        node: "node".into(),
        ..Options::default()
    };
    let mut args = std::env::args().skip(1);
    while let Some(flag) = args.next() {
        let mut value = || args.next().with_context(|| format!("{flag} needs a value"));
        match flag.as_str() {
            "--peer" => options.peer = value()?,
            "--host" => options.host = value()?,
            "--only" => options.only = Some(value()?),
            "--seconds" => options.seconds = value()?.parse()?,
            "--workloads" => options.workloads = Some(value()?),
            "--stdio" => options.stdio = true,
            "--heap-mb" => options.heap_mb = Some(value()?.parse()?),
            "--persistent" => options.persistent = true,
            "--unclipped" => options.unclipped = true,
            "--node" => options.node = value()?,
            "--isolation" => match value()?.as_str() {
                "process" => options.threads = false,
                "thread" => options.threads = true,
                _ => bail!(USAGE),
            },
            "--chart" => options.chart = Some(value()?),
            "--table" => options.table = Some(value()?),
            _ => bail!(USAGE),
        }
    }
    let has_host = matches!(&*options.peer, "codex" | "qwen") && !options.host.is_empty();
    ensure!(
        has_host || matches!(&*options.peer, "toolscript" | "quickjs") || options.table.is_some(),
        USAGE
    );
    Ok(options)
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let options = options()?;
    let mut workloads: Vec<Workload> = serde_json::from_str(&match &options.workloads {
        Some(path) => std::fs::read_to_string(path).with_context(|| format!("reading {path}"))?,
        None => include_str!("../workloads.json").into(),
    })?;
    workloads.retain(|workload| {
        options
            .only
            .as_ref()
            .is_none_or(|only| *only == workload.name)
    });
    ensure!(!workloads.is_empty(), "no such workload");
    if let Some(hosts) = &options.table {
        return table::print(&options, &workloads, hosts);
    }
    let variant = match (options.stdio, options.persistent, options.threads) {
        (true, _, _) => "-stdio",
        (_, true, _) => "-persistent",
        (_, _, true) => "-thread",
        _ => "",
    };
    for workload in &workloads {
        let result = run(&options, workload).await;
        let mut line = result.unwrap_or_else(|error| json!({"error": format!("{error:#}")}));
        line["peer"] = json!(format!("{}{variant}", options.peer));
        line["workload"] = json!(workload.name);
        println!("{line}");
    }
    Ok(())
}
