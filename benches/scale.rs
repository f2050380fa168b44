//! Each feature at sizes ten times apart, to show that its cost is linear.

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use serde_json::{Value, json};
use toolscript::{Approval, Checkpoint, Ending, Output, Runtime, Tool};

/// A script of a given size.
type Source<'a> = &'a dyn Fn(usize) -> String;

fn tokio() -> tokio::runtime::Runtime {
    tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap()
}

fn echo(name: &str, description: &str, schema: Value) -> Tool {
    Tool::raw(name, description, schema, |args, _| async {
        Ok(Output::new(args))
    })
}

/// `count` tools: those of the JSON Lines file that `CATALOG` names, repeated under new servers,
/// or else ones made of the words of our own manual.
fn tools(count: usize) -> Vec<Tool> {
    let words: Vec<&str> = include_str!("../docs/embedding.md")
        .split(|c: char| !c.is_ascii_alphabetic())
        .filter(|w| w.len() > 2)
        .collect();
    let phrase = |seed: usize, length: usize, joint| {
        (1..=length)
            .map(|n| words[seed * n * 31 % words.len()])
            .collect::<Vec<_>>()
            .join(joint)
    };
    let made = |n| json!({ "name": phrase(n, 2, "_"), "description": phrase(n + 1, 40, " "), "inputSchema": { "properties": { phrase(n + 2, 1, ""): { "description": phrase(n + 3, 30, " ") } } } });
    let known: Vec<Value> = match std::env::var("CATALOG") {
        Ok(path) => std::fs::read_to_string(path)
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect(),
        Err(_) => (0..count).map(made).collect(),
    };
    let tool = |(n, known): (usize, &Value)| {
        let name = format!("mcp__s{}__{}{n}", n / 10, known["name"].as_str().unwrap());
        echo(
            &name,
            known["description"].as_str().unwrap(),
            known["inputSchema"].clone(),
        )
        .deferred()
    };
    known
        .iter()
        .cycle()
        .take(count - 1)
        .enumerate()
        .map(tool)
        .chain([echo("echo", "", json!({}))])
        .collect()
}

fn catalogue(criterion: &mut Criterion) {
    let (tokio, mut group) = (tokio(), criterion.benchmark_group("catalogue"));
    let query = json!({ "query": "create a new isue in a repository and list the results" });
    for count in [20, 100, 1000, 10_000] {
        let tools = tools(count);
        let build = || {
            Runtime::builder()
                .tools(tools.clone())
                .build()
                .unwrap()
                .session()
        };
        let session = build();
        group.sample_size(10).bench_function(
            BenchmarkId::new("build_and_first_search", count),
            |b| {
                b.iter_with_large_drop(|| {
                    let session = build();
                    (
                        tokio.block_on(session.call("tool_search", query.clone())),
                        session,
                    )
                });
            },
        );
        group.bench_function(BenchmarkId::new("search", count), |b| {
            b.to_async(&tokio)
                .iter(|| session.call("tool_search", query.clone()))
        });
        group.bench_function(BenchmarkId::new("exec", count), |b| {
            b.to_async(&tokio)
                .iter(|| session.exec("tools.echo({i: 1})"))
        });
    }
}

fn features(criterion: &mut Criterion) {
    let (tokio, mut group) = (tokio(), criterion.benchmark_group("features"));
    let row = |n| json!({ "id": n, "title": format!("item number {n}"), "tags": ["a", "b"], "score": 0.5, "open": true, "pad": "x".repeat(10) });
    // Made ahead, so that only the way to the script is timed.
    let results = [30_000, 300_000].map(|count| (0..count).map(row).collect::<Value>().to_string());
    let rows = Tool::raw("rows", "", json!({}), move |args, _| {
        std::future::ready(Ok(Output::json(
            results[usize::from(args["count"] == 300_000)].clone(),
        )))
    });
    let runtime = Runtime::builder()
        .tools([
            echo("echo", "", json!({})),
            echo("propose", "", json!({})).barrier(),
            rows,
        ])
        .build()
        .unwrap();
    let session = runtime.session();
    let typescript = |n| {
        (0..n)
            .map(|n| format!("{{ const row: number[] = [{n}]; text(row) }}\n"))
            .collect()
    };
    let cases: [(&str, usize, Source); 7] = [
        ("typescript_lines", 10_000, &typescript),
        ("text_calls", 100_000, &|n| {
            format!("for (let n = 0; n < {n}; n++) text('line ' + n)")
        }),
        ("calls_behind_barriers", 10_000, &|n| {
            format!("for (let n = 0; n < {n}; n++) tools[n % 10 ? 'echo' : 'propose']({{n}})")
        }),
        ("result_rows_of_100_bytes", 300_000, &|n| {
            format!("(await tools.rows({{count: {n}}})).length")
        }),
        ("argument_rows", 300_000, &|n| {
            format!(
                "(await tools.echo({{rows: Array.from({{length: {n}}}, (_, id) => ({{id, name: 'row'}}))}})).rows.length"
            )
        }),
        ("image_bytes", 10_000_000, &|n| {
            format!("image('data:image/png;base64,iVBORw0KGgoA' + 'AAAA'.repeat({n} / 3 - 3))")
        }),
        ("store_and_load_keys", 10_000, &|n| {
            format!("for (let n = 0; n < {n}; n++) store(n, (load(n) ?? 0) + 1)")
        }),
    ];
    for (name, largest, source) in cases {
        for size in [largest / 10, largest] {
            let source = source(size);
            group
                .sample_size(10)
                .bench_function(BenchmarkId::new(name, size), |b| {
                    b.to_async(&tokio).iter(async || {
                        assert_eq!(session.exec(&source).await.ending(), &Ending::Completed)
                    });
                });
        }
    }

    let put_off = |call: toolscript::Call, _| async move {
        if call.tool().name() == "propose" {
            Approval::Later
        } else {
            Approval::Allow
        }
    };
    let pausing = runtime.session_builder().approve(put_off).build();
    for size in [500, 5000] {
        let paused = tokio.block_on(pausing.exec(format!(
            "for (let n = 0; n < {size}; n++) await tools.echo({{n}}); tools.propose()"
        )));
        let json = paused.checkpoint().unwrap().to_json();
        group.bench_function(BenchmarkId::new("replayed_calls", size), |b| {
            b.to_async(&tokio).iter(async || {
                let checkpoint = Checkpoint::from_json(&json).unwrap();
                let decision = (checkpoint.pending().remove(0).id, Approval::Allow);
                assert_eq!(pausing.resume(checkpoint, [decision]).await.text(), "{}");
            });
        });
        let cut = tokio.block_on(session.exec(format!("'x'.repeat({size} * 2000)")));
        let source = format!("recall('{}.o1').length", cut.run_id());
        group.bench_function(BenchmarkId::new("recalled_bytes", size * 2000), |b| {
            b.to_async(&tokio).iter(async || {
                assert_eq!(
                    session.exec(&source).await.text(),
                    (size * 2000).to_string()
                )
            });
        });
    }
}

criterion_group!(benches, catalogue, features);
criterion_main!(benches);
