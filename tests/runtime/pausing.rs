//! Durable approval: pause, checkpoint, resume.

use base64::prelude::{BASE64_STANDARD, Engine};
use proptest::prelude::*;
use serde_json::{Value, json};
use sha2::Digest;
use toolscript::{
    Approval, Checkpoint, Ending, FailureKind, Isolation, Limits, Report, Session, SessionBuilder,
    Tool, ToolError,
};

use crate::rig::{Rig, assert_has, failure, samples};

const SCRIPT: &str = "
    await tools.skill({id: 'first', model: 'm', image: 3});
    store('k', 1);
    await new Promise(r => setTimeout(r, 5));
    const stamp = () => [Date.now(), +new Date(), Math.random(), crypto.randomUUID(), load('k')].join();
    const before = stamp();
    text(before);
    text(await Promise.all([tools.write({id: 'a', later: true}), tools.write({id: 'b', later: true}), tools.step({id: 'c'})]));
    text(before)";

async fn put_off(_: toolscript::Call, args: std::sync::Arc<Value>) -> Approval {
    if args["later"] == true {
        Approval::Later
    } else {
        Approval::Allow
    }
}

fn setup(rig: &Rig) -> SessionBuilder {
    rig.runtime(|_| {}).session_builder().approve(put_off)
}

async fn decide(session: &Session, json: &str, decision: Approval) -> Report {
    let checkpoint = Checkpoint::from_json(json).unwrap();
    let decisions: Vec<_> = checkpoint
        .pending()
        .into_iter()
        .map(|call| (call.id, decision.clone()))
        .collect();
    session.resume(checkpoint, decisions).await
}

#[track_caller]
fn saved(report: &Report) -> String {
    report
        .checkpoint()
        .unwrap_or_else(|| panic!("{}", report.text()))
        .to_json()
}

/// The second half of the next test, in a process of its own.
#[tokio::test]
#[ignore = "started by another test"]
async fn resume_from_a_file() {
    let (rig, path) = (
        Rig::new(Isolation::Process),
        std::env::var("CHECKPOINT").unwrap(),
    );
    let report = decide(
        &setup(&rig).build(),
        &std::fs::read_to_string(&path).unwrap(),
        Approval::Allow,
    )
    .await;
    std::fs::write(path, format!("{}\n{}", rig.log(), report.output())).unwrap();
}

#[tokio::test]
async fn a_run_paused_on_two_approvals_resumes_in_another_process() {
    let (rig, file) = (
        Rig::new(Isolation::Process),
        tempfile::NamedTempFile::new().unwrap(),
    );
    let paused = setup(&rig).build().exec(SCRIPT).await;
    let pending: Vec<_> = paused
        .checkpoint()
        .unwrap()
        .pending()
        .into_iter()
        .map(|call| call.args["id"].clone())
        .collect();
    assert_eq!(
        (pending, rig.log().as_str()),
        (vec![json!("a"), json!("b")], "+first -first")
    );
    std::fs::write(&file, saved(&paused)).unwrap();
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let child = child
        .args(["pausing::resume_from_a_file", "--exact", "--ignored"])
        .env("CHECKPOINT", file.path());
    assert!(child.output().unwrap().status.success());
    let stamp = paused.output();
    let expected = format!("+a -a +b -b +c -c\n{stamp}\n[\"a\",\"b\",\"c\"]\n{stamp}");
    assert_eq!(std::fs::read_to_string(file).unwrap(), expected);
}

both! {
    async fn a_stored_checkpoint_of_format_1_resumes_whole(rig) {
        let session = setup(&rig).build();
        let report = decide(&session, include_str!("../fixtures/checkpoint-1.json"), Approval::Allow).await;
        let lines: Vec<_> = report.output().lines().collect();
        let stamp = "1798878982874,1798878982874,0.2819091802508471,8c1d6547-64ff-45a2-9785-1f9b09bb442a,1";
        assert_eq!((lines, rig.log().as_str()), (vec![stamp, r#"["a","b","c"]"#, stamp], "+a -a +b -b +c -c"));
        assert_eq!((report.retained().len(), report.media().len(), report.model_override().is_some()), (1, 1, true));
        assert_eq!(session.export_store()["k"], 1);
    }

    async fn checkpoints_of_format_1_resume_from_a_direct_tool_a_retry_a_yield_and_timers(rig) {
        let stored: Value = serde_json::from_str(include_str!("../fixtures/checkpoints-1.json")).unwrap();
        let skill = r#"{"toolResults":[{"name":"skill","args":{"id":"new"},"output":"new"}]}"#;
        for (name, text, log) in [
            ("direct", "ask_user_question", "+ask_user_question -ask_user_question"),
            ("retry", "a\nb\nc", "+b -b"),
            ("yielded", &format!("{skill}\nunread\nwrite"), "+write -write"),
            ("timers", "[\"w\",\"denied\"] 3 went wrong invalid_arguments given true\nTimers do not", "+w -w"),
        ] {
            // Written again, it is of the present format.
            let converted = Checkpoint::from_json(&stored[name].to_string()).unwrap().to_json();
            for json in [stored[name].to_string(), converted] {
                let report = decide(&setup(&rig).build(), &json, Approval::Allow).await;
                assert!(report.text().starts_with(text), "{name}: {}", report.text());
                assert_eq!((report.ending(), rig.take_log().as_str()), (&Ending::Completed, log));
                assert_eq!((report.media().len(), report.parent_id().is_some()), (usize::from(name == "yielded"), name == "direct"));
            }
        }
    }

    async fn a_call_that_waits_through_a_pause_is_queued_once_and_ends_once(rig) {
        let session = setup(&rig).build();
        let mut events = session.events();
        let paused = session.exec("tools.write({later: true})").await;
        assert_eq!(paused.calls()[0].ended, None);
        assert_eq!(decide(&session, &saved(&paused), Approval::Allow).await.text(), "write");
        let kinds = std::iter::from_fn(|| events.try_next()).map(|event| json!(event.kind).as_object().unwrap().keys().next().unwrap().clone());
        assert_eq!(kinds.collect::<Vec<_>>(), ["call_queued", "call_started", "call_ended", "output"]);
    }

    async fn a_run_resumes_after_arguments_that_were_refused_for_their_size(rig) {
        let runtime = rig.runtime(|limits| (limits.memory_mb, limits.value_bytes) = (16, 4 << 20));
        let session = runtime.session_builder().approve(put_off).build();
        let script = "
            text(await tools.step({id: 'wide', rows: Array(1000).fill(Array(1000).fill(0))}).catch(e => e.message));
            text(await tools.write({id: 'a', later: true}))";
        let paused = session.exec(script).await;
        assert_has(paused.output(), &["too many members"]);
        let report = decide(&session, &saved(&paused), Approval::Allow).await;
        assert_eq!(rig.log(), "+a -a", "{}", report.text());
    }

    async fn decisions_can_come_one_at_a_time_and_ids_stay_the_same(rig) {
        let session = setup(&rig).build();
        let script = "Promise.all(['a', 'b', 'c'].map(id => tools.step({id, later: true}).catch(e => e.kind)))";
        let first = session.exec(script).id("c1").await.checkpoint().unwrap().clone();
        let [a, b, c] = first.pending().try_into().unwrap();
        let second = session.resume(first.clone(), [(a.id.clone(), Approval::Replace(json!({ "id": "other" })))]).await;
        assert_eq!(second.checkpoint().unwrap().pending(), [b, c]);
        let last = decide(&session, &saved(&second), Approval::Deny("no".into())).await;
        assert_eq!((last.text(), last.parent_id(), &last.calls()[0].id), (r#"["other","denied","denied"]"#, Some("c1"), &a.id));
        assert_has(session.resume(first, [("stray".into(), Approval::Allow)]).await.text(), &["stray"]);
        assert_eq!(rig.log(), "+other -other");
    }

    async fn a_direct_tool_and_a_script_with_a_distant_timer_pause_too(rig) {
        let session = setup(&rig).build();
        let direct = session.call("ask_user_question", json!({ "later": true })).await;
        assert_eq!(decide(&session, &saved(&direct), Approval::Allow).await.text(), "ask_user_question");
        let raced = session.exec("Promise.race([tools.write({later: true}), new Promise(r => setTimeout(r, 6e4))])").await;
        assert_eq!(decide(&session, &saved(&raced), Approval::Allow).await.output(), "write");
    }

    async fn damage_divergence_and_a_narrower_scope_are_errors_before_any_call(rig) {
        let json = saved(&setup(&rig).build().exec(SCRIPT).await);
        rig.take_log();
        for (changed, why) in [
            (json.replace("\"version\":2", "\"version\":3"), "version is 3"),
            (json.replace("later", "laser"), "sha256"),
            (json[..json.len() / 2].to_owned(), "damaged"),
        ] {
            assert_has(&Checkpoint::from_json(&changed).unwrap_err().to_string(), &[why]);
        }
        assert_has(decide(&setup(&rig).deny(["write"]).build(), &json, Approval::Allow).await.text(), &["no tool \"write\""]);
        for (from, to) in [("id: 'b'", "id: 'z'"), ("text(before);", "exit();"), ("text(before);", ""), ("store('k', 1);", "Date.now();")] {
            let mut whole: Value = serde_json::from_str(&json).unwrap();
            whole["run"][0]["change"]["began"]["script"]["source"] = json!(SCRIPT.replace(from, to));
            let digest = sha2::Sha256::digest(whole["run"].to_string());
            whole["sha256"] = json!(BASE64_STANDARD.encode(digest));
            let report = decide(&setup(&rig).build(), &format!("{whole:#}"), Approval::Allow).await;
            assert_eq!(failure(&report), FailureKind::Diverged, "{to}");
        }
        assert_eq!(rig.log(), "");
    }

    async fn a_script_paused_at_random_points_gives_the_uninterrupted_result(rig) {
        let tool = prop::sample::select(vec!["step", "write", "skill", "update_goal"]);
        let call = (tool, 0..3u8, any::<bool>(), prop::bool::weighted(0.15));
        let steps = prop::collection::vec((0..5u8, prop::collection::vec(call, 1..4)), 1..6);
        let (plain, pausing, mut pauses) = (rig.session(), setup(&rig).build(), 0);
        for steps in samples(steps, 60) {
            let mut id = 0;
            let script: String = steps.into_iter().map(|(form, calls)| {
                let calls = calls.into_iter().map(|(tool, ms, later, fail)| {
                    id += 1;
                    format!("tools.{tool}({{id: 'c{id}', ms: {ms}, later: {later}, fail: {fail}}}).catch(e => e.message)")
                });
                let all = format!("Promise.all([{}])", calls.collect::<Vec<_>>().join(","));
                match form {
                    0 => format!("text(await {all});"),
                    1 => format!("store('k', await {all}); text(load('k'));"),
                    2 => format!("await new Promise(r => setTimeout(r, 1)); text(await {all});"),
                    3 => format!("{{ const n = Date.now() + Math.random(); await tools.echo({{n}}); text(await {all}) }}"),
                    _ => format!("text((await Promise.all([{all}, new Promise(r => setTimeout(r, 2))]))[0]);"),
                }
            }).collect();
            let sorted_log = || rig.take_log().split(' ').map(str::to_owned).collect::<std::collections::BinaryHeap<_>>().into_sorted_vec();
            let (expected, expected_log) = (plain.exec(&script).await, sorted_log());
            let mut report = pausing.exec(&script).await;
            while *report.ending() == Ending::Paused {
                pauses += 1;
                report = decide(&pausing, &saved(&report), Approval::Allow).await;
            }
            assert_eq!(report.ending(), &Ending::Completed, "{script}");
            assert_eq!((report.text(), sorted_log()), (expected.text(), expected_log), "{script}");
        }
        assert!(pauses > 60);
    }

    async fn a_record_larger_than_the_heap_is_replayed_a_little_at_a_time(rig) {
        let runtime = rig.runtime(|limits| (limits.memory_mb, limits.value_bytes, limits.concurrency) = (8, 1 << 20, 2));
        let later = |call: toolscript::Call, _| async move { if call.tool().name() == "write" { Approval::Later } else { Approval::Allow } };
        let session = runtime.session_builder().approve(later).build();
        let paused = session.exec("await Promise.all(Array.from({length: 40}, () => tools.step({pad: 3e5}).then(x => x.length))); tools.write()").await;
        let checkpoint = paused.checkpoint().unwrap().clone();
        let decision = (checkpoint.pending().remove(0).id, Approval::Allow);
        assert_eq!(session.resume(checkpoint, [decision]).await.text(), "write");
    }
}

/// A session with a tool `boom`, which fails with `data`.
fn failing_with(rig: &Rig, data: Value, record_bytes: usize) -> Session {
    let boom = Tool::raw("boom", "", json!({}), move |_, _| {
        std::future::ready(Err(ToolError::from("no").with_data(data.clone())))
    });
    let mut limits = Limits::default();
    limits.record_bytes = record_bytes;
    let runtime = rig.builder().tool(boom).limits(limits).build().unwrap();
    runtime.session_builder().approve(put_off).build()
}

const READS_ERROR_DATA: &str = "const data = await tools.boom().catch(error => error.data);
    await tools.write({later: true});
    JSON.stringify(data)";

#[tokio::test]
async fn a_checkpoint_keeps_the_order_of_keys_in_an_error_s_data() {
    let rig = Rig::new(Isolation::Process);
    let session = failing_with(&rig, json!({ "z": 1, "a": { "y": 0.1, "b": 3 } }), 100_000);
    let paused = session.exec(READS_ERROR_DATA).await;
    let report = decide(&session, &saved(&paused), Approval::Allow).await;
    assert_eq!(report.output(), r#"{"z":1,"a":{"y":0.1,"b":3}}"#);
}

#[tokio::test]
async fn error_data_that_was_stored_as_a_value_is_still_read() {
    let rig = Rig::new(Isolation::Process);
    let session = failing_with(&rig, json!({ "a": 1 }), 100_000);
    let stored = saved(&session.exec(READS_ERROR_DATA).await);
    let older = stored.replace(r#""data_json":"{\"a\":1}""#, r#""data":{"a":2}"#);
    let mut document: Value = serde_json::from_str(&older).unwrap();
    let digest = sha2::Sha256::digest(document["run"].to_string());
    document["sha256"] = BASE64_STANDARD.encode(digest).into();
    let report = decide(&session, &document.to_string(), Approval::Allow).await;
    assert_eq!(report.output(), r#"{"a":2}"#);
}

const FAILS_OFTEN: &str = "for (let i = 0; i < 20; i++) await tools.boom().catch(() => 0);
    await tools.read({query: 'a'.repeat(2000)});
    await tools.write({later: true})";

#[tokio::test]
async fn error_data_counts_against_record_bytes() {
    let rig = Rig::new(Isolation::Process);
    let session = failing_with(&rig, "y".repeat(60_000).into(), 100_000);
    let report = session.exec(FAILS_OFTEN).await;
    assert_has(report.text(), &["too large to pause", "record_bytes"]);
}

#[tokio::test]
async fn a_checkpoint_over_record_bytes_is_refused_by_that_name() {
    let rig = Rig::new(Isolation::Process);
    let session = |record_bytes| failing_with(&rig, "y".repeat(60_000).into(), record_bytes);
    let stored = saved(&session(2_000_000).exec(FAILS_OFTEN).await);
    let refused = decide(&session(100_000), &stored, Approval::Allow).await;
    assert_has(refused.text(), &["record_bytes is 100000"]);
    let resumed = decide(&session(2_000_000), &stored, Approval::Allow).await;
    assert_eq!(resumed.output(), "write");
}

#[tokio::test]
async fn a_script_with_a_mistake_does_not_pause_to_ask_about_a_write() {
    let rig = Rig::new(Isolation::Process);
    let source = "await Promise.all([tools.read({later: true}), tools.write({later: true})]); nope";
    let report = setup(&rig).build().exec(source).await;
    assert_eq!(failure(&report), FailureKind::Check);
    assert_has(report.text(), &["nope is not defined"]);
}
