//! The whole comparison: every peer in each of its modes, pinned to one core and not.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::{Options, Workload, chart};

const COLUMNS: [&str; 6] = [
    "toolscript",
    "threads",
    "Codex",
    "Qwen Code",
    "Qwen beta",
    "bare QuickJS",
];

/// A workload's figure, in the unit that `show` prints, and the p99 if it is a latency.
fn measure(
    options: &Options,
    workload: &Workload,
    flags: &[&str],
    pinned: bool,
) -> Result<Option<(f64, f64)>> {
    let mut command = Command::new(if pinned { "taskset" } else { "env" });
    command
        .args(pinned.then_some(["-c", "0"]).iter().flatten())
        .arg(std::env::current_exe()?)
        .args(flags);
    command.args([
        "--only",
        &workload.name,
        "--seconds",
        &options.seconds.to_string(),
        "--node",
        &options.node,
    ]);
    let output = command
        .args(
            options
                .workloads
                .iter()
                .flat_map(|file| ["--workloads", file]),
        )
        .output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let line: Value = serde_json::from_slice(&output.stdout)?;
    eprintln!("{}{line}", if pinned { "pinned " } else { "" });
    let figure = ["pss_kb_each", "execs_per_s", "p50_us"]
        .iter()
        .find_map(|key| line[key].as_f64());
    Ok(figure.map(|figure| (figure, line["p99_us"].as_f64().unwrap_or(f64::NAN))))
}

fn show(workload: &Workload, figure: f64) -> String {
    match (workload.suspended, workload.callers) {
        (Some(_), _) => format!("{:.2} MiB", figure / 1024.0),
        (_, Some(_)) => format!("{figure}/s"),
        _ if figure < 1000.0 => format!("{figure} µs"),
        _ => format!("{:.1} ms", figure / 1000.0),
    }
}

/// `hosts` is what `install.sh` printed: a name and a path on each line.
pub fn print(options: &Options, workloads: &[Workload], hosts: &str) -> Result<()> {
    let host = |name: &str| {
        let path = hosts
            .lines()
            .find_map(|line| line.strip_prefix(name)?.strip_prefix(' '));
        path.with_context(|| format!("no host named {name}"))
    };
    let (codex, qwen, beta) = (host("codex")?, host("qwen")?, host("qwen-beta")?);
    let modes: [(usize, &[&str]); 7] = [
        (0, &["--peer", "toolscript"]),
        (1, &["--peer", "toolscript", "--isolation", "thread"]),
        (2, &["--peer", "codex", "--host", codex]),
        (2, &["--peer", "codex", "--host", codex, "--stdio"]),
        (3, &["--peer", "qwen", "--host", qwen]),
        (4, &["--peer", "qwen", "--host", beta, "--persistent"]),
        (5, &["--peer", "quickjs"]),
    ];
    println!(
        "| Workload | {} | Times Codex | Times the beta | p99 / p50 |",
        COLUMNS.join(" | ")
    );
    println!("|{}", " --- |".repeat(COLUMNS.len() + 4));
    let mut leads = Vec::new();
    for workload in workloads {
        // How many times better `ours` is than `theirs`.
        let lead = |ours: f64, theirs: f64| {
            if workload.callers.is_some() {
                ours / theirs
            } else {
                theirs / ours
            }
        };
        let mut best = [None::<(f64, f64)>; COLUMNS.len()];
        for (column, flags) in modes {
            // Memory is read from child processes, and bare QuickJS has no tools.
            if (column == 1 && workload.suspended.is_some())
                || (column == 5 && !workload.name.starts_with("cpu_"))
            {
                continue;
            }
            // Only the peers get the better of pinned and unpinned. Ours is as a user would run it.
            for pinned in
                [false, true]
                    .into_iter()
                    .take(if column < 2 || workload.suspended.is_some() {
                        1
                    } else {
                        2
                    })
            {
                let measured = measure(options, workload, flags, pinned)?;
                if measured
                    .is_some_and(|new| best[column].is_none_or(|old| lead(new.0, old.0) > 1.0))
                {
                    best[column] = measured;
                }
            }
        }
        let cells = best.map(|figure| figure.map_or("".into(), |figure| show(workload, figure.0)));
        let times = |column: usize| {
            best[0]
                .zip(best[column])
                .map_or("".into(), |(a, b)| format!("{:.2}", lead(a.0, b.0)))
        };
        if let (Some(ours), Some(codex)) = (best[0], best[2]) {
            leads.push((workload.name.as_str(), lead(ours.0, codex.0)));
        }
        let is_latency = workload.callers.is_none() && workload.suspended.is_none();
        let tail = best[0]
            .filter(|_| is_latency)
            .map_or("".into(), |(p50, p99)| format!("{:.1}", p99 / p50));
        println!(
            "| `{}` | {} | {} | {} | {tail} |",
            workload.name,
            cells.join(" | "),
            times(2),
            times(4)
        );
    }
    if let Some(file) = &options.chart {
        std::fs::write(file, chart::svg(&leads)?).with_context(|| format!("writing {file}"))?;
    }
    Ok(())
}
