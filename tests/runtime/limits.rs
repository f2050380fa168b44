//! Each limit: a script works, a script fails with that limit's error, and the first works again.

use serde_json::json;
use toolscript::{Ending, Error, FailureKind, Isolation, Limits, Output, Runtime, Tool};

use crate::rig::{PIXEL, Rig, assert_has, failure};

type Setting = fn(&mut Limits);

async fn three_steps(
    rig: &Rig,
    name: &'static str,
    set: Setting,
    within: &str,
    beyond: &str,
) -> FailureKind {
    let session = rig.limited(set);
    assert_eq!(
        session.exec(within).await.ending(),
        &Ending::Completed,
        "{within}"
    );
    let report = session.exec(beyond).await;
    assert_has(report.text(), &[name]);
    assert_eq!(
        session.exec(within).await.ending(),
        &Ending::Completed,
        "{within}"
    );
    failure(&report)
}

both! {
    async fn cpu_time_is_limited_adds_up_and_does_not_count_waiting(rig) {
        let waits = "await tools.step({ms: 150}); await new Promise(r => setTimeout(r, 150))";
        for beyond in [
            "for (;;) try { for (;;) {} } catch {}",
            "for (;;) await 0",
            "while (true) new Promise(() => { while (true) {} })",
            "/(a+)+$/.test('a'.repeat(60) + 'b')",
            "for (;;) { for (let n = 0; n < 2e5; n++); await tools.step({ms: 1}) }",
        ] {
            assert_eq!(three_steps(&rig, "cpu_ms", |l| l.cpu_ms = 100, waits, beyond).await, FailureKind::Limit("cpu_ms"));
        }
    }

    async fn wall_time_is_limited(rig) {
        let kind = three_steps(&rig, "wall_ms", |l| l.wall_ms = 2000, "1", "await tools.step({held: true})").await;
        assert_eq!(kind, FailureKind::Limit("wall_ms"));
    }

    async fn memory_is_limited_and_garbage_does_not_count(rig) {
        let garbage = "const keep = new Uint8Array(9e6); for (let n = 0; n < 3e5; n++) { const a = {}; a.a = a }";
        for beyond in ["try { new ArrayBuffer(2 ** 30) } catch {}", "const a = []; for (;;) try { a.push({}) } catch {}"] {
            let kind = three_steps(&rig, "memory_mb", |l| l.memory_mb = 16, garbage, beyond).await;
            assert_eq!(kind, FailureKind::Limit("memory_mb"));
        }
    }

    async fn cycles_of_garbage_do_not_fill_a_heap_that_is_a_third_empty(rig) {
        let session = rig.limited(|l| l.memory_mb = 48);
        for keep in ["new Uint8Array(32 << 20)", "Array.from({length: 2e5}, (_, n) => ({n}))"] {
            for (rounds, member) in [(300, "new Uint8Array(1 << 20)"), (3000, "'x'.repeat(1e5)"), (1_000_000, "[n]")] {
                let source = format!("const keep = {keep}; for (let n = 0; n < {rounds}; n++) {{ const a = {{b: {member}}}; a.a = a }} 'ok'");
                assert_eq!(session.exec(&source).await.text(), "ok", "{source}");
            }
        }
    }

    async fn every_memory_limit_from_1_to_64_ends_the_run_cleanly(rig) {
        let hogs = [
            "const a = []; for (;;) a.push('x'.repeat(999) + a.length)",
            "const a = []; for (;;) a.push(JSON.parse('[{\"a\":1}]'), new Array(500).fill(0))",
            "const m = new Map(); for (;;) m.set(m.size, new Uint8Array(2000))",
            "const a = []; for (;;) a.push(await tools.step({pad: 2e5}))",
        ];
        for mb in 1..=64 {
            let session = rig.limited(|limits| limits.memory_mb = mb);
            let report = session.exec(format!("text('kept'); {}", hogs[mb % hogs.len()])).await;
            assert_eq!((failure(&report), report.output()), (FailureKind::Limit("memory_mb"), "kept"), "{mb}");
            assert_eq!(session.exec("6 * 7").await.text(), "42");
        }
    }

    async fn source_and_calls_are_limited(rig) {
        let kind = three_steps(&rig, "source_bytes", |l| l.source_bytes = 5, "1 + 1", "1 + 11").await;
        assert_eq!(kind, FailureKind::Limit("source_bytes"));
        let endless = "for (;;) try { tools.echo().catch(() => {}) } catch {}";
        let kind = three_steps(&rig, "calls", |l| l.calls = 2, "tools.echo(); tools.echo()", endless).await;
        assert_eq!(kind, FailureKind::Limit("calls"));
    }

    async fn values_media_timers_and_the_store_throw_at_their_limits(rig) {
        let (one, two) = (format!("image('{PIXEL}')"), format!("image('{PIXEL}'); image('{PIXEL}')"));
        let cases: [(_, Setting, &str, &str); 6] = [
            ("value_bytes", |l| l.value_bytes = 100, "tools.step({pad: 90})", "tools.step({pad: 100})"),
            ("value_bytes", |l| l.value_bytes = 100, "tools.step({a: 'x'.repeat(92)})", "tools.step({a: 'x'.repeat(93)})"),
            ("media_items", |l| l.media_items = 1, &one, &two),
            ("media_bytes", |l| l.media_bytes = 10, &one, &two),
            ("store_bytes", |l| l.store_bytes = 200, "store('a', 'x'.repeat(100))", "store('b', 'x'.repeat(100))"),
            ("timers", |_| {}, "for (let n = 0; n < 1e4; n++) setTimeout(text, 1e6)", "for (;;) setTimeout(text, 1e6)"),
        ];
        for (name, set, within, beyond) in cases {
            assert_eq!(three_steps(&rig, name, set, within, beyond).await, FailureKind::Uncaught);
        }
    }

    async fn deep_source_and_values_are_refused(rig) {
        let deep = Tool::raw("deep", "", json!({}), |_, _| async { Ok(Output::new((0..200).fold(json!(1), |v, _| json!([v])))) });
        let session = rig.builder().tool(deep).build().unwrap().session();
        let nested = |open: &str, close: &str, times| format!("{}1{}", open.repeat(times), close.repeat(times));
        for source in [
            nested("(", ")", 400_000),
            nested("[", "]", 100_000),
            nested("!", "", 900_000),
            format!("let a: number = {}", nested("[", "]", 30_000)),
            format!("let a: number; {}", nested("{", "}", 30_000)),
            "function f() { f() } f()".into(),
        ] {
            assert_has(session.exec(source).await.text(), &["stack"]);
        }
        assert_eq!(session.exec(format!("let a: number = {}; a", nested("1+", "", 50_000))).await.text(), "50001");
        for call in ["tools.deep()", "tools.echo({a})"] {
            let script = format!("let a = []; for (let n = 0; n < 1e5; n++) a = [a]; {call}.catch(e => e.kind + e.message)");
            assert_has(session.exec(script).await.text(), &["too_large", "100 levels"]);
        }
    }

    async fn large_traffic_both_ways_at_once_does_not_deadlock(rig) {
        let session = rig.limited(|limits| (limits.value_bytes, limits.record_bytes) = (1 << 20, 1 << 20));
        let script = "const s = 'x'.repeat(2e5);
            (await Promise.all(Array.from({length: 100}, () => tools.echo({s}).then(r => r.s.length)))).reduce((a, b) => a + b)";
        assert_eq!(session.exec(script).await.text(), "20000000");
    }

    async fn runs_wait_for_a_worker_and_a_tool_that_calls_exec_cannot_deadlock(rig) {
        let runtime = rig.runtime(|limits| limits.workers = 1);
        let inner = runtime.session();
        let nested = Tool::raw("nested", "", json!({}), move |_, _| {
            let run = tokio::spawn(inner.exec("6 * 7"));
            async { Ok(Output::new(run.await?.text())) }
        });
        let session = runtime.session_builder().tool(nested).unwrap().build();
        let reports = futures::future::join_all((0..4).map(|_| session.exec("tools.nested()"))).await;
        assert!(reports.iter().all(|report| report.text() == "42"), "{reports:?}");
    }

    async fn a_busy_script_does_not_hold_up_another(rig) {
        let runtime = rig.runtime(|_| {});
        tokio::select! {
            _ = runtime.session().exec("tools.step(); for (;;) text('flood')") => panic!("it ended"),
            report = async { rig.logged("-step").await; runtime.session().exec("1").await } => assert_eq!(report.text(), "1"),
        }
    }

    async fn memory_outside_the_heap_is_limited_too(rig) {
        let wide = "tools.echo({a: Array(1000).fill(Array(1000).fill(0))})";
        let unread = "const big = 'x'.repeat(5e5); for (;;) tools.step({big, pad: 1e6})";
        for beyond in [wide, unread] {
            let set: Setting = |l| (l.memory_mb, l.value_bytes, l.concurrency) = (16, 4 << 20, 1);
            three_steps(&rig, "memory_mb", set, "tools.echo({a: Array(1000).fill(0)})", beyond).await;
        }
    }

    async fn results_that_wait_for_a_script_that_uses_the_store_are_not_its_memory(rig) {
        let session = rig.limited(|limits| (limits.memory_mb, limits.value_bytes) = (4, 1 << 20));
        let script = "await Promise.all(Array.from({length: 80}, async (_, n) => {
                const {length} = await tools.step({pad: 3e5});
                for (let spin = 0; spin < 1e4; spin++);
                store(n, length);
            }));
            load(79)";
        assert_eq!(session.exec(script).await.text(), "300004");
    }

    async fn a_run_never_inherits_the_results_that_the_last_one_left_unread(rig) {
        let session = rig.limited(|limits| (limits.memory_mb, limits.value_bytes, limits.workers) = (4, 1 << 20, 1));
        let leaver = "for (let n = 0; n < 30; n++) tools.step({pad: 9e5}); for (const from = Date.now(); Date.now() - from < 50;); exit()";
        for _ in 0..5 {
            assert_eq!(session.exec(leaver).await.ending(), &Ending::Completed);
            assert_eq!(session.exec("tools.echo({a: 1})").await.text(), r#"{"a":1}"#);
        }
    }

    async fn the_smallest_output_budget_still_names_what_was_cut(rig) {
        let report = rig.session().exec("// @exec: {\"max_output_tokens\": 0}\n'x'.repeat(999)").await;
        assert_has(report.text(), &[&format!("recall(\"{}.o1\")", report.run_id())]);
    }
}

#[tokio::test]
async fn built_ins_that_never_poll_are_killed_and_their_output_survives() {
    let session = Rig::new(Isolation::Process).limited(|limits| limits.cpu_ms = 100);
    for stuck in [
        "new Array(2 ** 32 - 1).join('')",
        "new Array(2 ** 31).sort()",
        "for (const s = 'x'.repeat(2e7);;) s.toUpperCase()",
    ] {
        let report = session.exec(format!("text('kept'); {stuck}")).await;
        assert_eq!(
            (failure(&report), report.output()),
            (FailureKind::Limit("cpu_ms"), "kept")
        );
    }
}

#[test]
fn a_limit_out_of_range_is_named() {
    let mut limits = Limits::default();
    limits.concurrency = 0;
    assert!(matches!(
        Runtime::builder().limits(limits).build(),
        Err(Error::Limit {
            name: "concurrency",
            ..
        })
    ));
}

#[test]
fn a_runtime_serves_one_tokio_runtime_after_another() {
    let session = Rig::new(Isolation::Process).session();
    for _ in 0..3 {
        let tokio = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()
            .unwrap();
        assert_eq!(
            tokio
                .block_on(session.exec("for (let n = 0; n < 1e6; n++); tools.step({ms: 5})"))
                .text(),
            "step"
        );
    }
}
