//! Runs that the host steps, puts away and restores.

use std::time::Duration;

use futures::executor::block_on;
use serde_json::{Value, json};
use toolscript::{
    Approval, CallStatus, Ending, FailureKind, Isolation, JournalEntry, Limits, Media, Output,
    Report, Request, Run, Runtime, Session, Step, Tool, ToolError,
};

use crate::rig::{Rig, assert_has, failure};

const SCRIPT: &str = "
    const stamp = Date.now() + Math.random();
    const [a, b] = await Promise.all([tools.read({id: 'a', stamp}), tools.read({id: 'b'})]);
    text(a, b, Math.random());
    store('k', a);
    const sleep = (ms, value) => new Promise(done => setTimeout(done, ms, value));
    text(await Promise.race([tools.read({id: 'quick', stamp}), sleep(7_200_000, 'late')]));
    text(await Promise.race([tools.read({id: 'slow'}), sleep(3_600_000, 'timed out')]));
    image('data:image/png;base64,iVBORw0KGgo=');
    text(await tools.edit({id: 'bad'}).catch(error => error.message), await tools.edit({id: load('k')}));
    await tools.skill({id: 'guide'});
    tools.finish({id: 'goal'});
    await tools.read({id: 'never'})";

const TEXT: &str = r#"{"toolResults":[{"name":"skill","args":{"id":"guide"},"output":"GUIDE"}]}
A B 0.2949273257816749
QUICK
timed out
no A
Timers do not keep a script running, so 1 never fired. Await a timer that matters.
Calls: 1 failed, 7 done, 1 not started."#;

fn runtime(change: impl FnOnce(&mut Limits)) -> Runtime {
    let tool = |name| Tool::stepped(name, "", json!({ "type": "object" }));
    let edit = tool("edit")
        .exclusive()
        .in_group("files")
        .with_traits(|traits| traits.needs_approval = true);
    let mut limits = Limits::default();
    change(&mut limits);
    let tools = [tool("read"), tool("skill"), tool("finish").terminal(), edit];
    Runtime::builder()
        .limits(limits)
        .tools(tools)
        .build()
        .unwrap()
}

fn session() -> Session {
    runtime(|_| {}).session()
}

fn request() -> Request {
    Request::script(SCRIPT)
        .run_id("r")
        .seed(1)
        .host_timers()
        .id("c1")
}

/// Steps until the run is idle or done, and gives the steps before that.
fn step(run: &mut Run) -> (Vec<Step>, Option<Report>) {
    let mut steps = Vec::new();
    loop {
        match block_on(run.next()) {
            Step::Idle => return (steps, None),
            Step::Done(report) => return (steps, Some(*report)),
            step => steps.push(step),
        }
    }
}

/// Gives the run one thing that it waits for, by a fixed preference.
fn give_one(run: &mut Run) {
    let rank = |step: &Step| match step {
        Step::Call { args, .. } if args["id"] == "slow" => 3,
        Step::Call { args, .. } if args["id"] == "a" => 1,
        Step::Timer { delay, .. } if delay.as_secs() == 3600 => 2,
        Step::Timer { .. } => 4,
        _ => 0,
    };
    let given = match run.outstanding().into_iter().min_by_key(rank).unwrap() {
        Step::Call { call, args } => run.answer(&call.id(), respond(&args)),
        Step::Approve { call, .. } => run.decide(&call.id(), Approval::Allow),
        Step::Timer { id, .. } => run.fire(&id),
        other => panic!("{other:?}"),
    };
    given.unwrap();
}

fn respond(args: &Value) -> Result<Output, ToolError> {
    match args["id"].as_str().unwrap() {
        "bad" => Err("no".into()),
        "guide" => Ok(Output::new("GUIDE").attach(Media::new("image/png", [2]))),
        id => Ok(Output::new(id.to_uppercase())),
    }
}

fn names(steps: &[Step]) -> Vec<String> {
    let name = |step: &Step| match step {
        Step::Call { args, .. } => args["id"].as_str().unwrap_or("call").to_owned(),
        Step::Approve { call, .. } => format!("?{}", call.id()),
        Step::Timer { id, .. } => id.clone(),
        Step::Cancel(id) => format!("!{id}"),
        other => panic!("{other:?}"),
    };
    steps.iter().map(name).collect()
}

const STEPS: &str = "a b quick r.t1 slow r.t2 ?r.5 bad ?r.6 A guide goal !r.t1";

fn run_to_the_end(mut run: Run) -> (Vec<String>, Report, Vec<JournalEntry>) {
    let mut all = Vec::new();
    loop {
        let (steps, report) = step(&mut run);
        all.extend(names(&steps));
        match report {
            Some(report) => return (all, report, run.take_entries().unwrap()),
            None => give_one(&mut run),
        }
    }
}

#[track_caller]
fn assert_is_the_whole_report(report: &Report, session: &Session) {
    assert!(report.text().starts_with(TEXT), "{}", report.text());
    let media: Vec<_> = report.media().iter().map(Media::base64).collect();
    assert_eq!(
        (report.ending(), report.parent_id(), media),
        (
            &Ending::Terminated,
            Some("c1"),
            vec!["iVBORw0KGgo=", "Ag=="]
        )
    );
    assert_eq!(session.export_store()["k"], "A");
}

fn read_journal(text: &str) -> Vec<JournalEntry> {
    text.lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn lines(entries: &[JournalEntry]) -> String {
    entries
        .iter()
        .map(|entry| format!("{}\n", json!(entry)))
        .collect()
}

fn append(path: &std::path::Path, text: &str) {
    let mut file = std::fs::File::options()
        .create(true)
        .append(true)
        .open(path)
        .unwrap();
    std::io::Write::write_all(&mut file, text.as_bytes()).unwrap();
}

fn in_new_process(test: &str, folder: &std::path::Path, zone: &str) {
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let child = child
        .args([test, "--exact", "--ignored"])
        .env("FOLDER", folder)
        .env("TZ", zone);
    let output = child.output().unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stdout)
    );
}

/// One process's share of a run: restore it, give it one result, and put it away.
#[test]
#[ignore = "started by other tests"]
fn go_on_from_a_file() {
    let folder = std::path::PathBuf::from(std::env::var("FOLDER").unwrap());
    let session = session();
    let mut run = match std::fs::read_to_string(folder.join("journal")) {
        Ok(journal) => {
            let mut run = session.restore(read_journal(&journal)).unwrap();
            assert_eq!(
                names(&step(&mut run).0),
                [""; 0],
                "a restored run repeats no step"
            );
            if !run.outstanding().is_empty() {
                give_one(&mut run);
            }
            run
        }
        Err(_) => match std::fs::read_to_string(folder.join("script")) {
            Ok(script) => session.start(Request::script(script)),
            Err(_) => session.start(request()),
        },
    };
    let (steps, report) = step(&mut run);
    append(
        &folder.join("journal"),
        &lines(&run.take_entries().unwrap()),
    );
    append(
        &folder.join("steps"),
        &names(&steps)
            .iter()
            .map(|name| format!("{name} "))
            .collect::<String>(),
    );
    if let Some(report) = report {
        std::fs::write(
            folder.join("report"),
            json!([report, session.export_store()]).to_string(),
        )
        .unwrap();
    }
}

fn stored_report(folder: &std::path::Path) -> Option<(Report, serde_json::Map<String, Value>)> {
    serde_json::from_str(&std::fs::read_to_string(folder.join("report")).ok()?).unwrap()
}

#[test]
fn a_run_that_is_restored_in_a_new_process_after_every_result_gives_the_uninterrupted_report() {
    let session = session();
    let (steps, uninterrupted, _) = run_to_the_end(session.start(request()));
    assert_eq!(steps.join(" "), STEPS);
    assert_is_the_whole_report(&uninterrupted, &session);

    let folder = tempfile::tempdir().unwrap();
    let mut processes = 0;
    let (report, store) = loop {
        in_new_process("stepping::go_on_from_a_file", folder.path(), "UTC");
        processes += 1;
        if let Some(stored) = stored_report(folder.path()) {
            break stored;
        }
    };
    let elsewhere = self::session();
    elsewhere.import_store(&store).unwrap();
    assert_is_the_whole_report(&report, &elsewhere);
    assert_eq!(
        std::fs::read_to_string(folder.path().join("steps"))
            .unwrap()
            .trim(),
        STEPS
    );
    assert_eq!(processes, 12);
}

#[test]
fn a_journal_that_stops_at_any_entry_goes_on_to_the_same_report() {
    let runtime = runtime(|_| {});
    let (_, _, entries) = run_to_the_end(runtime.session().start(request()));
    assert!(entries.len() > 50);
    for length in 1..=entries.len() {
        let session = runtime.session();
        let (_, report, _) = run_to_the_end(session.restore(entries[..length].to_vec()).unwrap());
        assert_is_the_whole_report(&report, &session);
    }
}

#[test]
fn a_stored_journal_of_format_2_goes_on_from_any_entry() {
    let entries = read_journal(include_str!("../fixtures/journal-2.jsonl"));
    let runtime = runtime(|_| {});
    for length in (1..entries.len()).step_by(5).chain([entries.len()]) {
        let session = runtime.session();
        let (_, report, _) = run_to_the_end(session.restore(entries[..length].to_vec()).unwrap());
        assert_is_the_whole_report(&report, &session);
    }
}

#[test]
fn a_run_that_uses_local_time_is_restored_only_in_its_time_zone() {
    for (script, second_zone, expected) in [
        (
            "const hour = new Date(0).getHours(); await tools.read({id: 'b'}); hour",
            "JST-9",
            "9",
        ),
        (
            "const hour = new Date(0).getHours(); await tools.read({id: 'b'}); hour",
            "UTC0",
            "ahead of UTC by 540 minutes",
        ),
        (
            "const day = new Date(2020, 0).toJSON(); await tools.read({id: 'b'}); day",
            "UTC0",
            "ahead of UTC",
        ),
        (
            "const day = new Date('2020-01-01').toJSON(); await tools.read({id: 'b'}); day",
            "UTC0",
            "2020-01-01T00",
        ),
    ] {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("script"), script).unwrap();
        in_new_process("stepping::go_on_from_a_file", folder.path(), "JST-9");
        in_new_process("stepping::go_on_from_a_file", folder.path(), second_zone);
        assert_has(stored_report(folder.path()).unwrap().0.text(), &[expected]);
    }
}

#[test]
fn storing_the_journal_after_each_of_5000_calls_takes_the_same_room_each_time() {
    let mut run = session().start(Request::script(
        "let sum = 0; for (let n = 0; n < 5000; n++) sum += await tools.read({n}); sum",
    ));
    let (mut journal, mut largest) = (String::new(), 0);
    let report = loop {
        match block_on(run.next()) {
            Step::Call { call, args } => {
                let new = lines(&run.take_entries().unwrap());
                largest = largest.max(new.len());
                journal += &new;
                run.answer(&call.id(), Ok(Output::new(args["n"].clone())))
                    .unwrap();
            }
            Step::Done(report) => break report,
            _ => {}
        }
    };
    assert_eq!(report.text(), "12497500");
    assert!(largest < 1000, "{largest}");
    let mut restored = session().restore(read_journal(&journal)).unwrap();
    let [Step::Call { call, .. }] = &restored.outstanding()[..] else {
        panic!()
    };
    restored.answer(&call.id(), Ok(Output::new(0))).unwrap();
    assert_eq!(step(&mut restored).1.unwrap().text(), "12492501");
}

#[test]
fn a_journal_that_is_damaged_or_does_not_fit_is_refused_before_any_call() {
    let session = session();
    let mut run = session.start(request());
    step(&mut run);
    let text = lines(&run.take_entries().unwrap());
    let without_one: String = text
        .split_inclusive('\n')
        .enumerate()
        .filter(|(n, _)| *n != 2)
        .map(|(_, line)| line)
        .collect();
    for (journal, why) in [
        (String::new(), "no start"),
        (without_one, "entry 2 is missing"),
        (
            text.replace("\"version\":2", "\"version\":3"),
            "version is 3",
        ),
        (text.replace("\"call\":1", "\"call\":9"), "does not follow"),
        (
            text.replace("\"tool\":\"read\"", "\"tool\":\"gone\""),
            "no tool \"gone\"",
        ),
    ] {
        assert_has(
            &session
                .restore(read_journal(&journal))
                .unwrap_err()
                .to_string(),
            &[why],
        );
    }
    let other_engine = text
        .replace("id: 'b'", "id: 'z'")
        .replace("\"engine\":\"", "\"engine\":\"older-");
    let mut diverged = session.restore(read_journal(&other_engine)).unwrap();
    let (steps, report) = step(&mut diverged);
    assert_eq!(
        (steps.len(), failure(report.as_ref().unwrap())),
        (0, FailureKind::Diverged)
    );
    assert_has(report.unwrap().text(), &["call 2", "toolscript older-"]);
    assert!(diverged.take_entries().unwrap().is_empty());
}

#[test]
fn a_call_that_the_host_has_not_taken_never_starts_after_an_ending() {
    let script = "await Promise.all([tools.skill({id: 'first'}), tools.edit(), tools.read({id: 'a'}), tools.read({id: 'b'})])";
    let runtime = runtime(|_| {});
    let barrier = Tool::stepped("skill", "", json!({})).barrier();
    let mut run = runtime
        .session_builder()
        .tool(barrier)
        .unwrap()
        .build()
        .start(Request::script(script).run_id("r"));
    assert_eq!(names(&step(&mut run).0), ["first"]);
    run.answer("r.1", Ok(Output::new(1))).unwrap();
    assert_eq!(
        names(&[block_on(run.next()), block_on(run.next())]),
        ["?r.2", "a"]
    );
    run.answer("r.3", Ok(Output::new(1).terminate_turn()))
        .unwrap();
    let (steps, report) = step(&mut run);
    assert_eq!(
        (names(&steps), report.unwrap().calls()[3].status),
        (vec!["!r.2".to_owned()], CallStatus::NotStarted)
    );
}

#[test]
fn putting_a_run_away_leaves_its_calls_going_and_its_write_in_place() {
    let write = Tool::stepped("write", "", json!({})).exclusive();
    let session = runtime(|limits| limits.grace_ms = 60_000)
        .session_builder()
        .tool(write)
        .unwrap()
        .build();
    let mut run = session.start(
        Request::script(
            "setTimeout(text, 1e6); await tools.write(); await tools.write({id: 'second'})",
        )
        .run_id("r")
        .host_timers(),
    );
    let steps = step(&mut run).0;
    let Step::Call { call, .. } = &steps[0] else {
        panic!()
    };
    let entries = run.take_entries().unwrap();
    drop(run);
    assert!(call.may_start() && !call.cancellation().is_cancelled());
    let mut other = session.start(Request::script("await tools.write()"));
    assert!(step(&mut other).0.is_empty());
    drop(other);

    let mut run = session.restore(entries).unwrap();
    assert_eq!(names(&run.outstanding()), ["call", "r.t1"]);
    run.answer("r.1", Ok(Output::new(1))).unwrap();
    assert_has(
        &run.take_entries().unwrap_err().to_string(),
        &["must be stepped"],
    );
    assert_eq!(names(&step(&mut run).0), ["second"]);
}

#[test]
fn a_call_that_timed_out_and_is_never_answered_holds_nothing_up_for_long() {
    let slow = Tool::stepped("slow", "", json!({})).exclusive();
    let slow = slow.with_traits(|traits| traits.timeout = Some(Duration::from_millis(10)));
    let session = runtime(|limits| limits.grace_ms = 50)
        .session_builder()
        .tool(slow)
        .unwrap()
        .build();
    let finish = |run: &mut Run| {
        std::iter::repeat_with(|| step(run).1)
            .flatten()
            .next()
            .unwrap()
    };
    let mut run = session.start(Request::script("tools.slow().catch(e => e.kind)"));
    assert_eq!(finish(&mut run).text(), "timeout");
    let mut next = session.start(Request::script("tools.read({id: 'next'})"));
    assert_eq!(names(&step(&mut next).0), ["next"]);
    drop(next);

    let mut entries = run.take_entries().unwrap();
    entries.truncate(
        1 + entries
            .iter()
            .position(|entry| lines(std::slice::from_ref(entry)).contains("signalled"))
            .unwrap(),
    );
    assert_eq!(
        finish(&mut session.restore(entries).unwrap()).text(),
        "timeout"
    );
}

#[test]
fn a_cancelled_run_tells_the_host_what_to_stop() {
    let script = "setTimeout(text, 1e6); tools.read({id: 'a'}); await tools.edit({id: 'b'})";
    let mut run = session().start(Request::script(script).run_id("r").host_timers());
    assert_eq!(names(&step(&mut run).0), ["a", "?r.2", "r.t1"]);
    run.cancel();
    assert_eq!(names(&step(&mut run).0), ["!r.t1", "!r.1", "!r.2"]);
    run.answer("r.1", Ok(Output::new("partial"))).unwrap();
    let report = step(&mut run).1.unwrap();
    let statuses: Vec<_> = report.calls().iter().map(|call| call.status).collect();
    assert_eq!(
        (report.ending(), statuses),
        (
            &Ending::Cancelled,
            vec![CallStatus::Unknown, CallStatus::NotStarted]
        )
    );
}

#[test]
fn an_answer_to_nothing_is_an_error_and_a_second_one_is_ignored() {
    let mut run = session()
        .start(Request::script("text(await tools.read()); await tools.edit()").run_id("r"));
    step(&mut run);
    for id in ["r.2", "r.0", "other.1", ""] {
        assert_has(
            &run.answer(id, Ok(Output::new(0))).unwrap_err().to_string(),
            &[&format!("{id:?}")],
        );
    }
    run.answer("r.1", Ok(Output::new("first"))).unwrap();
    run.answer("r.1", Ok(Output::new("second"))).unwrap();
    step(&mut run);
    assert!(run.answer("r.2", Ok(Output::new("unapproved"))).is_err());
    run.decide("r.2", Approval::Deny("not today".into()))
        .unwrap();
    run.decide("r.2", Approval::Allow).unwrap();
    assert_has(
        step(&mut run).1.unwrap().text(),
        &["first\nToolError: edit was denied: not today"],
    );
}

#[test]
fn the_session_s_hooks_and_handlers_work_in_a_stepped_run_and_have_the_last_word() {
    let rig = Rig::new(Isolation::Process);
    let setup = runtime(|_| {})
        .session_builder()
        .tool(rig.tool("own"))
        .unwrap();
    let setup = setup.approve(|_, args| async move {
        if args["id"] == "forbidden" {
            Approval::Deny("hook".into())
        } else {
            Approval::Allow
        }
    });
    let session = setup
        .review(|_, response| async move { Ok(Output::new(format!("<{}>", response?.text()))) })
        .build();
    let script = "text(await tools.own({ms: 5}), await tools.read(), await tools.read().catch(e => e.message))";
    let mut run = session.start(Request::script(script).run_id("r").ask_about_every_call());
    let report = loop {
        match block_on(run.next()) {
            Step::Approve { call, .. } if call.id() == "r.3" => {
                run.decide("r.3", Approval::Replace(json!({ "id": "forbidden" })))
                    .unwrap();
            }
            Step::Approve { call, .. } => run.decide(&call.id(), Approval::Allow).unwrap(),
            Step::Call { call, .. } => run.answer(&call.id(), Ok(Output::new("host"))).unwrap(),
            Step::Done(report) => break report,
            _ => {}
        }
    };
    assert_eq!(report.text(), "<own> <host> read was denied: hook");
    assert_has(
        block_on(session.exec("tools.read()")).text(),
        &["Session::start"],
    );
}

#[test]
fn a_run_that_the_host_put_off_goes_on_from_its_checkpoint() {
    let session = session();
    let mut run = session.start(Request::script("await tools.edit({id: 'a'})").run_id("r"));
    step(&mut run);
    run.decide("r.1", Approval::Later).unwrap();
    let checkpoint = step(&mut run).1.unwrap().checkpoint().unwrap().clone();
    let mut run = session.restore(checkpoint.into_entries()).unwrap();
    run.decide("r.1", Approval::Allow).unwrap();
    let (steps, report, _) = run_to_the_end(run);
    assert_eq!((steps.join(" ").as_str(), report.text()), ("a", "A"));
}

#[test]
fn the_host_s_timers_fire_in_the_order_that_a_script_expects() {
    let script = "await new Promise(done => { for (const ms of [20, 10, 10, 30]) setTimeout(text, ms, ms); setTimeout(done, 20) })";
    let mut run = session().start(Request::script(script).run_id("r").host_timers());
    assert_eq!(step(&mut run).0.len(), 5);
    run.fire("r.t5").unwrap();
    assert_eq!(step(&mut run).1.unwrap().output(), "10\n10\n20");
}

#[test]
fn a_stepped_call_times_out_and_its_place_outlasts_a_restore() {
    let slow = Tool::stepped("slow", "", json!({})).exclusive();
    let slow = slow.with_traits(|traits| traits.timeout = Some(Duration::from_millis(10)));
    let runtime = runtime(|limits| limits.grace_ms = 60_000);
    let session = || {
        runtime
            .session_builder()
            .tool(slow.clone())
            .unwrap()
            .build()
    };
    let script = "await tools.slow().catch(e => text(e.kind)); await tools.read({id: 'next'})";
    let mut run = session().start(Request::script(script).run_id("r"));
    let mut steps = Vec::new();
    while steps.len() < 2 {
        steps.extend(names(&step(&mut run).0));
    }
    assert_eq!(steps, ["call", "!r.1"]);
    let mut run = session().restore(run.take_entries().unwrap()).unwrap();
    assert!(step(&mut run).0.is_empty());
    run.answer("r.1", Err("stopped".into())).unwrap();
    assert_eq!(names(&step(&mut run).0), ["next"]);
}

#[test]
fn a_handler_s_call_that_a_restore_interrupts_has_an_unknown_outcome() {
    let rig = Rig::new(Isolation::Process);
    let session = || {
        runtime(|_| {})
            .session_builder()
            .tool(rig.tool("own"))
            .unwrap()
            .build()
    };
    let mut run = session().start(Request::script(
        "const own = tools.own({held: true}).catch(e => e.message); tools.read({id: 'b'}); own",
    ));
    assert_eq!(names(&[block_on(run.next())]), ["b"]);
    let (_, report, _) = run_to_the_end(session().restore(run.take_entries().unwrap()).unwrap());
    assert_eq!(report.calls()[0].status, CallStatus::Unknown);
    assert_has(report.text(), &["interrupted"]);
}

#[test]
fn a_journal_past_record_bytes_is_refused_and_the_run_goes_on() {
    let mut run = runtime(|limits| limits.record_bytes = 2000)
        .session()
        .start(Request::script("(await tools.read()).length").run_id("r"));
    step(&mut run);
    assert!(run.take_entries().is_ok());
    run.answer("r.1", Ok(Output::new("x".repeat(3000))))
        .unwrap();
    assert_has(
        &run.take_entries().unwrap_err().to_string(),
        &["record_bytes"],
    );
    assert_eq!(step(&mut run).1.unwrap().text(), "3000");
}

#[tokio::test]
async fn next_can_be_raced_against_the_host_s_own_work() {
    let script = "await new Promise(r => setTimeout(r, 30)); (await Promise.all([1, 2, 3].map(n => tools.read({n})))).join()";
    let mut run = session().start(Request::script(script));
    let mut calls = tokio::task::JoinSet::new();
    let report = loop {
        tokio::select! {
            step = run.next() => match step {
                Step::Call { call, args } => drop(calls.spawn(async move { (call.id(), args["n"].clone()) })),
                Step::Done(report) => break report,
                _ => {}
            },
            Some(Ok((id, value))) = calls.join_next() => run.answer(&id, Ok(Output::new(value))).unwrap(),
            () = tokio::time::sleep(Duration::from_millis(1)) => {}
        }
    };
    assert_eq!(report.text(), "1,2,3");
}

#[test]
fn arguments_may_be_json_text() {
    let session = session();
    let answer = |args| {
        step(&mut session.start(Request::call_with_json("exec", args)))
            .1
            .unwrap()
    };
    assert_eq!(answer(r#"{"source": "6 * 7"}"#).text(), "42");
    assert!(
        answer(r#"{"source": "#)
            .text()
            .contains("the arguments are not JSON")
    );
}

#[tokio::test]
async fn a_script_that_is_held_back_by_its_own_arguments_is_idle_and_can_be_put_away() {
    let runtime = runtime(|limits| limits.value_bytes = 1_000_000);
    let script = "const text = 'x'.repeat(9e5);
        (await Promise.all([1, 2, 3, 4, 5].map(n => tools.read({n, text})))).join()";
    let mut run = runtime.session().start(Request::script(script));
    let mut journal = Vec::new();
    let report = loop {
        let step = tokio::time::timeout(Duration::from_secs(20), run.next()).await;
        match step.expect("the run waits for its host, and has not said so") {
            Step::Idle => {
                journal.extend(run.take_entries().unwrap());
                run = runtime.session().restore(journal.clone()).unwrap();
                if let Some(Step::Call { call, args }) = run.outstanding().first() {
                    run.answer(&call.id(), Ok(Output::new(args["n"].clone())))
                        .unwrap();
                }
            }
            Step::Done(report) => break report,
            _ => {}
        }
    };
    assert_eq!(report.text(), "1,2,3,4,5");
}

#[test]
fn the_model_hears_of_an_interrupted_write_even_if_the_script_has_caught_it() {
    let text = |error: ToolError| {
        let mut run = session().start(Request::script("await tools.read().catch(() => 'fine')"));
        loop {
            match block_on(run.next()) {
                Step::Call { call, .. } => run.answer(&call.id(), Err(error.clone())).unwrap(),
                Step::Done(report) => break report.text().to_owned(),
                _ => {}
            }
        }
    };
    assert_eq!(text("refused".into()), "fine");
    let lost = text(ToolError::from("lost").with_unknown_outcome());
    assert_has(&lost, &["fine", "1 outcome unknown"]);
}
