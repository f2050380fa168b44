//! `reuse`: a retry goes on from where a run left the world, or does nothing new.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::executor::block_on;
use parking_lot::Mutex;
use proptest::prelude::*;
use serde_json::{Value, json};
use toolscript::{
    CallStatus, Ending, FailureKind, Isolation, Output, Report, Request, Runtime, Session, Step,
    Tool,
};

use crate::rig::{Rig, assert_has, failure, id_after, samples};

/// Runs `first`, which must fail, and then `second` as its retry. The log has only the retry.
async fn retry(rig: &Rig, session: &Session, first: &str, second: &str) -> Report {
    let failed = session.exec(first).await;
    assert!(
        matches!(failed.ending(), Ending::Failed(_)),
        "{}",
        failed.text()
    );
    rig.take_log();
    session
        .exec(second)
        .reuse(id_after(&failed, "reuse:"))
        .await
}

both! {
    async fn calls_up_to_the_last_write_are_reused_and_later_reads_run_again(rig) {
        let body = "text(await tools.read({id: 'a'}), await tools.write({id: 'w', n: 1}), await tools.read({id: 'b'}))";
        let reordered = body.replace("id: 'w', n: 1", "n: 1, id: 'w'");
        let report = retry(&rig, &rig.session(), &format!("{body}; throw 1"), &reordered).await;
        assert_eq!((report.text(), rig.log().as_str()), ("a w b\n2 calls were reused, and did not run again.", "+b -b"));
        assert_eq!(report.calls().iter().map(|call| call.reused).collect::<Vec<_>>(), [true, true, false]);
    }

    async fn a_run_that_wrote_nothing_has_nothing_to_reuse(rig) {
        let report = retry(&rig, &rig.session(), "await tools.read(); throw 1", "await tools.write(); await tools.read()").await;
        assert_eq!((report.text(), rig.log().as_str()), ("read", "+write -write +read -read"));
    }

    async fn a_retry_that_leaves_out_reorders_or_precedes_a_write_does_nothing_new(rig) {
        let (a, b) = ("await tools.write({id: 'a'});", "await tools.write({id: 'b'});");
        for second in [
            format!("await tools.write({{id: 'new'}}); {a} {b}"),
            format!("{a} await tools.read(); {b}"),
            format!("{b} {a}"),
            a.to_owned(),
            format!("{a} exit(); {b}"),
            format!("setInterval(() => 0, 1); {a} await Promise.race([tools.step(), new Promise(r => setTimeout(r, 1e6))])"),
        ] {
            let report = retry(&rig, &rig.session(), &format!("{a} {b} throw 1"), &second).await;
            assert_eq!((failure(&report), rig.log().as_str()), (FailureKind::Retry, ""), "{second}");
            assert_has(report.text(), &[r#"- write({"id":"b"})"#, "what remains"]);
        }
    }

    async fn a_read_that_now_follows_another_write_is_not_answered_from_the_record(rig) {
        let first = "await Promise.allSettled([tools.write({id: 'bad', fail: true}), tools.read(), tools.write({id: 'last'})]); throw 1";
        let second = "await Promise.all([tools.write({id: 'mended'}), tools.read(), tools.write({id: 'last'})])";
        let report = retry(&rig, &rig.session(), first, second).await;
        assert_eq!((report.output(), rig.log().as_str()), (r#"["mended","read","last"]"#, "+mended -mended +read -read"));
    }

    async fn a_failure_that_led_to_a_write_is_given_again_and_marked(rig) {
        let body = "await tools.read({id: 'exists', fail: true}).catch(() => tools.write({id: 'create'}))";
        let report = retry(&rig, &rig.session(), &format!("{body}; throw 1"), &format!("{body}; await tools.write({{id: 'rest'}})")).await;
        assert_eq!((report.ending(), rig.log().as_str()), (&Ending::Completed, "+rest -rest"));
        assert_has(report.text(), &["failed before, and not tried again", "done before, reused"]);
    }

    async fn chains_that_ran_together_each_get_as_far_as_they_did(rig) {
        let body = "await Promise.all([30, 1, 12].map(async (ms, n) => {
            for (const round of 'xy') {
                await new Promise(done => setTimeout(done, ms));
                await tools.step({id: await tools.read({id: n + round, ms})});
            }
        }))";
        let report = retry(&rig, &rig.session(), &format!("{body}; throw 1"), &format!("{body}; 'done'")).await;
        assert_eq!((report.output(), rig.log().as_str()), ("done", ""), "{}", report.text());
    }

    async fn a_read_that_comes_early_is_matched_when_its_place_is_reached(rig) {
        let (a, read) = ("await tools.step({id: 'a'});", "const read = tools.read();");
        let rest = "await tools.step({id: 'b'}); await tools.step({id: await read});";
        let report = retry(&rig, &rig.session(), &format!("{a} {read} {rest} throw 1"), &format!("{read} {a} {rest} 'done'")).await;
        assert_eq!((report.output(), rig.log().as_str()), ("done", ""), "{}", report.text());
    }

    async fn the_clock_and_chance_are_inherited_until_the_last_write_over_several_tries(rig) {
        let session = rig.session();
        let post = |id| format!("await tools.write({{id: '{id}', at: Date.now(), key: crypto.randomUUID()}});");
        let stamp = "text(Date.now()); text(Math.random()); await new Promise(done => setTimeout(done, 5));";
        let first = session.exec(format!("{} {stamp} throw 1", post("a"))).await;
        tokio::time::sleep(std::time::Duration::from_millis(5)).await;
        let second = session.exec(format!("Date.now(); {} {stamp} {} throw 2", post("a"), post("b"))).reuse(first.run_id()).await;
        for (old, new) in first.output().lines().zip(second.output().lines()) {
            assert_ne!(old.parse::<f64>().unwrap(), new.parse::<f64>().unwrap());
        }
        let third = session.exec(format!("Date.now(); {} {stamp} {}", post("a"), post("b"))).reuse(second.run_id()).await;
        assert_eq!((third.ending(), rig.log().as_str()), (&Ending::Completed, "+a -a +b -b"));
    }

    async fn a_retry_that_fails_early_stands_for_the_run_that_it_retried(rig) {
        let session = rig.session();
        let second = retry(&rig, &session, "await tools.skill(); await tools.write(); throw 1", "await tools.skill(); throw 2").await;
        assert_has(second.text(), &["Uncaught 2", "- write({})"]);
        let third = session.exec("await tools.skill(); await tools.write(); await tools.write()").reuse(second.run_id()).await;
        assert_eq!((rig.log().as_str(), third.retained().len()), ("+write -write", 1));
    }

    async fn a_barrier_always_runs_and_never_passes_a_call_that_waits(rig) {
        let body = "await tools.update_goal(); await tools.write(); await tools.update_goal({id: 'last'})";
        let report = retry(&rig, &rig.session(), &format!("{body}; throw 1"), body).await;
        assert_eq!((report.output(), rig.log().as_str()), ("last", "+update_goal -update_goal +last -last"));
        let report = retry(&rig, &rig.session(), &format!("{body}; throw 1"), &format!("tools.step(); {body}")).await;
        assert_eq!((failure(&report), rig.log().as_str()), (FailureKind::Retry, ""));
    }

    async fn a_write_whose_outcome_is_unknown_keeps_its_idempotency_key(rig) {
        for before in ["", "await tools.write();"] {
            let charge = format!("{before} const key = crypto.randomUUID(); text(key);");
            let session = rig.session();
            let first = session.exec(format!("{charge} tools.step({{id: key, ms: 1e6}}); await tools.read({{ms: 5, fail: true}})")).await;
            assert_has(first.text(), &["outcome unknown", "idempotency key"]);
            let second = session.exec(format!("{charge} await tools.step({{id: key}}); undefined")).reuse(id_after(&first, "reuse:")).await;
            assert_eq!((second.ending(), second.output()), (&Ending::Completed, first.output()));
        }
    }

    async fn the_model_is_told_when_the_clock_has_jumped_under_a_deadline(rig) {
        let session = rig.session();
        let body = "const start = Date.now(); await tools.write();";
        let first = session.exec(format!("{body} throw 1")).await;
        tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        for (rest, is_told) in [("Date.now() - start", true), ("start", false)] {
            let second = session.exec(format!("{body} {rest}")).reuse(first.run_id()).await;
            assert_eq!(second.text().contains("the clock jumped"), is_told, "{}", second.text());
        }
    }

    async fn the_advice_is_one_that_can_work(rig) {
        let session = rig.session();
        let never_again = "only fails again";
        let cleaned_up = session.exec("try { await tools.write({fail: true}) } finally { await tools.write() }").await;
        assert_has(cleaned_up.text(), &[never_again]);
        let many = "for (let n = 1; n <= 30; n++) await tools.write({n});";
        let first = session.exec(format!("{many} await tools.write({{fail: true}})")).await;
        assert!(!first.text().contains(never_again), "{}", first.text());
        let mistyped = session.exec(format!("{many} (")).reuse(first.run_id()).await;
        assert_has(mistyped.text(), &[r#"{"n":10}"#, "(10 more", r#"{"n":21}"#, r#"{"n":30}"#, "Mend the script"]);
        let mended = session.exec(many).reuse(id_after(&mistyped, "reuse:")).await;
        assert_has(mended.text(), &["30 calls were reused"]);
    }

    async fn a_retry_can_search_before_it_has_caught_up(rig) {
        let report = retry(&rig, &rig.session(), "await tools.write(); throw 1", "await tools.tool_search('echo'); await tools.write()").await;
        assert_eq!((report.output(), rig.log().as_str()), ("write", ""));
    }
}

#[test]
fn a_stepped_retry_can_be_restored_at_any_entry() {
    let tool = |name| Tool::stepped(name, "", json!({}));
    let runtime = Runtime::builder()
        .tools([tool("get").read_only(), tool("set").exclusive()])
        .build()
        .unwrap();
    let finish = |mut run: toolscript::Run| {
        let mut called = String::new();
        let report = loop {
            let step = run.outstanding().pop().unwrap_or_else(|| Step::Idle);
            if let Step::Call { call, args } = step {
                called += args["id"].as_str().unwrap();
                let response = if args["id"] == "x" {
                    Err("no".into())
                } else {
                    Ok(Output::new(args["id"].clone()))
                };
                run.answer(&call.id(), response).unwrap();
            }
            if let Step::Done(report) = block_on(run.next()) {
                break report;
            }
        };
        (called, report, run.take_entries().unwrap())
    };
    let body = "text(await tools.get({id: 'a'})); await tools.get({id: 'x'}).catch(() => 0);
        await new Promise(done => setTimeout(done, 1)); text(await tools.set({id: 'b', at: Date.now() + Math.random()}));";
    let session = runtime.session();
    let (called, failed, _) = finish(session.start(Request::script(format!("{body} throw 1"))));
    let second = Request::script(format!("{body} text(await tools.set({{id: 'c'}}))"))
        .reuse(failed.run_id());
    let (called_again, _, entries) = finish(session.start(second));
    assert_eq!((called.as_str(), called_again.as_str()), ("axb", "c"));
    for length in 1..=entries.len() {
        let stored = serde_json::to_string(&entries[..length]).unwrap();
        let (called, report, _) = finish(
            runtime
                .session()
                .restore(serde_json::from_str::<Vec<_>>(&stored).unwrap())
                .unwrap(),
        );
        assert_eq!(
            (report.output(), called.trim_matches('c')),
            ("a\nb\nc", ""),
            "{length}: {}",
            report.text()
        );
    }
}

/// One line of a sequential script. A key names one of a few numbers in the world.
#[derive(Clone, Debug, PartialEq)]
enum Line {
    Print(u8),
    Add(u8, i64),
    Set(u8, i64),
    /// A read whose value goes into a write.
    Copy {
        from: u8,
        to: u8,
    },
    /// A write that fails for a number that is odd, and a write that follows from that failure.
    TryHalve(u8),
    Throw,
}

type World = BTreeMap<u8, i64>;

impl Line {
    fn source(&self) -> String {
        match self {
            Self::Print(key) => format!("text(await tools.get({{key: {key}}}))"),
            Self::Add(key, n) => format!("text(await tools.add({{key: {key}, n: {n}}}))"),
            Self::Set(key, n) => format!("await tools.set({{key: {key}, n: {n}}})"),
            Self::Copy { from, to } => {
                format!("await tools.set({{key: {to}, n: await tools.get({{key: {from}}})}})")
            }
            Self::TryHalve(key) => {
                format!(
                    "try {{ await tools.halve({{key: {key}}}) }} catch {{ text('odd'); await tools.add({{key: {key}, n: 1}}) }}"
                )
            }
            Self::Throw => "throw 1".into(),
        }
    }
}

/// What one run of a script does: the world after it, and its output.
fn interpret(lines: &[Line]) -> (World, String) {
    let mut world: World = (0..3).map(|key| (key, key.into())).collect();
    let mut output = Vec::new();
    for line in lines {
        match *line {
            Line::Print(key) => output.push(world[&key].to_string()),
            Line::Add(key, n) => {
                world.insert(key, world[&key] + n);
                output.push(world[&key].to_string());
            }
            Line::Set(key, n) => drop(world.insert(key, n)),
            Line::Copy { from, to } => drop(world.insert(to, world[&from])),
            Line::TryHalve(key) if world[&key] % 2 == 0 => drop(world.insert(key, world[&key] / 2)),
            Line::TryHalve(key) => {
                output.push("odd".into());
                world.insert(key, world[&key] + 1);
            }
            Line::Throw => break,
        }
    }
    (world, output.join("\n"))
}

#[derive(Default)]
struct Server {
    world: World,
    calls: usize,
}

fn key_value_runtime(server: &Arc<Mutex<Server>>) -> Runtime {
    let tool = |name: &str, act: fn(&mut i64, i64) -> bool| {
        let server = server.clone();
        Tool::new(name, "", move |args: Value, _| {
            let mut server = server.lock();
            server.calls += 1;
            let number = server
                .world
                .get_mut(&(args["key"].as_u64().unwrap() as u8))
                .unwrap();
            let has_worked = act(number, args["n"].as_i64().unwrap_or(0));
            std::future::ready(if has_worked {
                Ok(*number)
            } else {
                Err("odd".into())
            })
        })
    };
    let halve = tool("halve", |number, _| {
        let is_even = *number % 2 == 0;
        if is_even {
            *number /= 2;
        }
        is_even
    });
    let add = tool("add", |number, n| {
        *number += n;
        true
    });
    let set = tool("set", |number, n| {
        *number = n;
        true
    });
    let writes = [halve, add, set].map(Tool::exclusive);
    Runtime::builder()
        .tool(tool("get", |_, _| true).read_only())
        .tools(writes)
        .build()
        .unwrap()
}

#[derive(Clone, Debug)]
enum Edit {
    Insert(Line),
    Replace(Line),
    Remove,
    SwapWithNext,
}

#[tokio::test]
async fn a_retry_does_what_one_run_of_the_edited_script_would_or_nothing() {
    let line = || {
        prop_oneof![
            (0..3u8).prop_map(Line::Print),
            (0..3u8, 1..3i64).prop_map(|(key, n)| Line::Add(key, n)),
            (0..3u8, 0..3i64).prop_map(|(key, n)| Line::Set(key, n)),
            (0..3u8, 0..3u8).prop_map(|(from, to)| Line::Copy { from, to }),
            (0..3u8).prop_map(Line::TryHalve),
        ]
    };
    let edit = prop_oneof![
        line().prop_map(Edit::Insert),
        line().prop_map(Edit::Replace),
        Just(Edit::Remove),
        Just(Edit::SwapWithNext)
    ];
    // Each try has some edits, and a place at which it throws.
    let attempt = (prop::collection::vec((0..20usize, edit), 0..3), 0..20usize);
    let cases = (
        prop::collection::vec(line(), 1..9),
        prop::collection::vec(attempt, 2..4),
    );

    let server = Arc::new(Mutex::new(Server::default()));
    let session = key_value_runtime(&server).session();
    let mut outcomes = BTreeSet::new();
    for (mut lines, attempts) in samples(cases, 400) {
        server.lock().world = interpret(&[]).0;
        let (mut earlier, mut thrown_at, mut history) = (String::new(), 0, String::new());
        for (number, (edits, throws_at)) in attempts.iter().enumerate() {
            let before_edits = lines.clone();
            for (at, edit) in edits {
                let at = at % lines.len();
                match edit.clone() {
                    Edit::Insert(line) => lines.insert(at, line),
                    Edit::Replace(line) => lines[at] = line,
                    Edit::Remove if lines.len() > 1 => drop(lines.remove(at)),
                    Edit::SwapWithNext if at + 1 < lines.len() => lines.swap(at, at + 1),
                    _ => {}
                }
            }
            let only_mends = lines.starts_with(&before_edits[..thrown_at]);
            let mut script = lines.clone();
            if number + 1 < attempts.len() {
                let from = thrown_at.min(lines.len());
                thrown_at = from + throws_at % (lines.len() - from + 1);
                script.insert(thrown_at, Line::Throw);
            }
            let source = script
                .iter()
                .map(Line::source)
                .collect::<Vec<_>>()
                .join(";\n")
                + ";\nundefined";
            history += &format!("{source}\n---\n");
            let (world_before, calls_before) = {
                let server = server.lock();
                (server.world.clone(), server.calls)
            };
            let report = session.exec(source).reuse(earlier).await;
            let server = server.lock();
            if report.text().contains("Nothing new was done") {
                assert!(!only_mends, "{history}{}", report.text());
                assert!(
                    report.is_error()
                        && report
                            .calls()
                            .iter()
                            .all(|call| call.reused || call.status == CallStatus::NotStarted)
                );
                assert_eq!(
                    (&server.world, server.calls),
                    (&world_before, calls_before),
                    "{history}"
                );
                outcomes.insert("refused");
                break;
            }
            assert_eq!(
                (server.world.clone(), report.output().to_owned()),
                interpret(&script),
                "{history}"
            );
            assert_eq!(
                report.is_error(),
                script.contains(&Line::Throw),
                "{history}{}",
                report.text()
            );
            if report.calls().iter().any(|call| call.reused) {
                outcomes.insert(if only_mends { "mended" } else { "edited" });
            }
            // A run that made no call gives no id.
            earlier = if report.calls().is_empty() {
                String::new()
            } else {
                report.run_id().to_owned()
            };
        }
    }
    assert_eq!(Vec::from_iter(outcomes), ["edited", "mended", "refused"]);
}

/// A tool that gives 100, 101 and so on. Its first call ends after its second.
fn counter(name: &str) -> Tool {
    let count = Arc::new(Mutex::new(99));
    Tool::raw(name, "", json!({}), move |_, _| {
        let mut count = count.lock();
        *count += 1;
        let number = *count;
        async move {
            if number == 100 {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            Ok(Output::new(number))
        }
    })
}

#[tokio::test]
async fn equal_concurrent_calls_each_get_their_own_result_again() {
    let rig = Rig::new(Isolation::Process);
    let tools = [counter("create"), counter("next").read_only()];
    let session = rig.builder().tools(tools).build().unwrap().session();
    for body in [
        "text(await Promise.all([tools.create(), tools.create()]))",
        "text(await Promise.all(['a', 'b'].map(async id => {
            const n = await tools.next();
            await tools.write({id, n});
            return n;
        })))",
    ] {
        let report = retry(&rig, &session, &format!("{body}; throw 1"), body).await;
        assert_eq!(report.ending(), &Ending::Completed, "{}", report.text());
        assert_eq!((report.output(), rig.log().as_str()), ("[100,101]", ""));
    }
}

#[tokio::test]
async fn many_equal_reads_between_writes_are_matched_quickly() {
    let rig = Rig::new(Isolation::Process);
    let session = rig.session();
    let first = "for (let i = 0; i < 1500; i++) { await tools.read(); await tools.write({i}) }";
    let failed = session.exec(format!("{first}; throw 1")).await;
    let second = "const reads = Array.from({length: 1500}, () => tools.read());
        for (let i = 0; i < 1500; i++) await tools.write({i});
        (await Promise.all(reads)).length";
    rig.take_log();
    let began = Instant::now();
    let report = session.exec(second).reuse(failed.run_id()).await;
    let took = began.elapsed();
    assert_eq!((report.output(), rig.log().as_str()), ("1500", ""));
    assert!(took < Duration::from_secs(5), "{took:?}");
}

#[tokio::test]
async fn an_unlisted_argument_of_exec_or_wait_is_refused() {
    let rig = Rig::new(Isolation::Process);
    let session = rig.limited(|limits| limits.yield_ms = Some(60_000));
    let args = json!({ "source": "tools.write()", "reuse_id": "abc" });
    let report = session.call("exec", args).await;
    assert_eq!(rig.log(), "");
    assert_has(report.text(), &["\"reuse_id\"", "Call exec with {source"]);

    let source = "yield_control(); await tools.step({held: true})";
    let args = json!({ "source": source, "timeout": null, "_meta": {} });
    let yielded = session.call("exec", args).await;
    assert_eq!(yielded.ending(), &Ending::Yielded);
    rig.release();
    let args = json!({ "run": yielded.run_id(), "stop": true });
    let report = session.call("wait", args).await;
    assert_has(report.text(), &["\"stop\"", "Call wait with {run"]);
    let args = json!({ "run": yielded.run_id(), "stop": null });
    assert_eq!(session.call("wait", args).await.output(), "step");
}
