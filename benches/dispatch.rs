//! The cost of a run and of a call, under both isolations.

use criterion::{Criterion, criterion_group, criterion_main};
use serde_json::json;
use toolscript::{Approval, Isolation, Output, Runtime, Session, Tool};

const ONE_CALL: &str = "text((await tools.echo({i: 1})).i)";
const SEQUENTIAL: &str =
    "let sum = 0; for (let i = 0; i < 1000; i++) sum += (await tools.echo({i})).i; text(sum)";

fn runtime(isolation: &Isolation) -> Runtime {
    let schema = json!({ "type": "object", "properties": { "i": { "type": "integer" } } });
    let tool = |name| {
        Tool::raw(name, "", schema.clone(), |args, _| async {
            Ok(Output::new(args))
        })
    };
    let tools = [
        tool("echo"),
        tool("propose").barrier(),
        tool("finish").terminal(),
        tool("quick").with_traits(|traits| traits.never_blocks = true),
    ];
    Runtime::builder()
        .isolation(isolation.clone())
        .tools(tools)
        .build()
        .unwrap()
}

async fn check(session: &Session, source: &str, expected: &str) {
    assert_eq!(session.exec(source).await.output(), expected);
}

/// Here a handler gets a task of its own, unless it never blocks.
fn multi_thread(criterion: &mut Criterion) {
    let tokio = tokio::runtime::Runtime::new().unwrap();
    let mut group = criterion.benchmark_group("multi_thread");
    let session = runtime(&Isolation::Process).session();
    for (name, source, expected) in [
        ("one_call", ONE_CALL, "1"),
        ("sequential_1000", SEQUENTIAL, "499500"),
        (
            "one_call_never_blocks",
            "text((await tools.quick({i: 1})).i)",
            "1",
        ),
    ] {
        group.bench_function(name, |b| {
            b.to_async(&tokio)
                .iter(|| check(&session, source, expected))
        });
        group.bench_function(format!("{name}_spawned"), |b| {
            let spawned = || {
                let session = session.clone();
                tokio.spawn(async move { check(&session, source, expected).await })
            };
            b.to_async(&tokio).iter(async || spawned().await.unwrap())
        });
    }
}

/// Results that are JSON text already.
fn json_results(criterion: &mut Criterion) {
    let tokio = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    for rows in [1_000, 100_000] {
        let row = |n: usize| json!({ "id": n, "name": format!("row {n}"), "tags": ["a", "b"], "score": n as f64 / 7.0 });
        let json = (0..rows)
            .map(row)
            .collect::<serde_json::Value>()
            .to_string();
        let tool = Tool::raw("rows", "", json!({}), move |_, _| {
            std::future::ready(Ok(Output::json(json.clone())))
        });
        let session = Runtime::builder().tool(tool).build().unwrap().session();
        let expected = rows.to_string();
        criterion.bench_function(&format!("json_result/{rows}_rows"), |b| {
            b.to_async(&tokio)
                .iter(|| check(&session, "(await tools.rows()).length", &expected))
        });
    }
}

fn dispatch(criterion: &mut Criterion) {
    let tokio = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    for (name, isolation) in [
        ("process", Isolation::Process),
        ("thread", Isolation::Thread),
    ] {
        let (mut group, session) = (
            criterion.benchmark_group(name),
            runtime(&isolation).session(),
        );
        group.bench_function("cold_start", |b| {
            b.to_async(&tokio)
                .iter(async || check(&runtime(&isolation).session(), ONE_CALL, "1").await)
        });
        for (name, source, expected) in [
            ("empty", "text('ok')", "ok"),
            ("one_call", ONE_CALL, "1"),
            (
                "typescript",
                "const r: {i: number} = await tools.echo({i: 1}); text(r.i)",
                "1",
            ),
            ("web_global", "text(new URL('a:b').href)", "a:b"),
            ("sequential_1000", SEQUENTIAL, "499500"),
            (
                "fan_out_100",
                "(await Promise.all(Array.from({length: 100}, (_, i) => tools.echo({i})))).length",
                "100",
            ),
            (
                "barrier",
                "(await Promise.all([tools.echo(), tools.propose(), tools.echo()])).length",
                "3",
            ),
            ("termination", "text('kept'); await tools.finish()", "kept"),
        ] {
            group.bench_function(name, |b| {
                b.to_async(&tokio)
                    .iter(|| check(&session, source, expected))
            });
        }
        let approving = session
            .child()
            .approve(|_, _| async { Approval::Allow })
            .build();
        group.bench_function("one_call_approved", |b| {
            b.to_async(&tokio).iter(|| check(&approving, ONE_CALL, "1"))
        });
        tokio.block_on(check(
            &session,
            "for (let n = 0; n < 60; n++) store(n, 'x'.repeat(1e6)); 1",
            "1",
        ));
        group.bench_function("one_call_full_store", |b| {
            b.to_async(&tokio).iter(|| check(&session, ONE_CALL, "1"))
        });
    }
}

criterion_group!(benches, dispatch, multi_thread, json_results);
criterion_main!(benches);
