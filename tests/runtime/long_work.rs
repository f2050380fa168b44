//! The store, `recall`, `reuse` and yielding.

use serde_json::json;
use toolscript::{Ending, FailureKind};

use crate::rig::{assert_has, failure, id_after};

both! {
    async fn the_store_commits_on_success_and_can_move_to_another_session(rig) {
        let runtime = rig.runtime(|_| {});
        let (first, second) = (runtime.session(), runtime.session());
        assert_eq!(first.exec("store('a', {id: 2n ** 63n + 1n}); store('b', 1); store('b', undefined); load('a').id").await.text(), "9223372036854775809");
        assert!(first.exec("store('a', 0); throw 1").await.is_error());
        assert_eq!(second.exec("typeof load('a')").await.text(), "undefined");
        second.import_store(&first.export_store()).unwrap();
        assert_eq!(second.exec("[load('a'), load('b')]").await.text(), r#"[{"id":9223372036854775809},null]"#);
    }

    async fn whatever_was_cut_can_be_recalled_in_its_own_session(rig) {
        let runtime = rig.runtime(|limits| limits.output_chars = 1000);
        let session = runtime.session();
        let item = id_after(&session.exec("text('head'); text('x'.repeat(5000))").await, "recall(");
        assert_eq!(session.exec(format!("recall('{item}').length")).await.text(), "5000");
        let many = session.exec("for (let n = 0; n < 999; n++) text(n)").await;
        let (before, rest) = many.text().split_once("\n[…").unwrap();
        let middle = id_after(&many, "recall(");
        let script = format!("const lines = recall('{middle}').split('\\n'); [lines[0] - 1, +lines.at(-1) + 1].join()");
        assert_eq!(session.exec(script).await.text(), format!("{},{}", before.lines().last().unwrap(), rest.lines().nth(1).unwrap()));
        assert_has(runtime.session().exec(format!("recall('{item}')")).await.text(), &["unknown"]);
    }

    async fn the_record_is_bounded_and_an_incomplete_one_is_never_reused(rig) {
        let session = rig.limited(|limits| limits.record_bytes = 10_000);
        let old = session.exec("await tools.step({pad: 6000}); throw 1").await;
        let _newer = session.exec("await tools.step({pad: 6000}); throw 1").await;
        let huge = session.exec("await tools.step({pad: 20000}); throw 1").await;
        for (earlier, why) in [(old, "expired"), (huge, "record_bytes")] {
            let report = session.call("exec", json!({ "source": "tools.write()", "reuse": earlier.run_id() })).await;
            assert_eq!(failure(&report), FailureKind::Request);
            assert_has(report.text(), &[why]);
        }
    }

    async fn without_yield_ms_a_run_never_yields(rig) {
        let report = rig.session().exec("// @exec: {\"yield_time_ms\": 1}\nyield_control(); tools.step({ms: 20})").await;
        assert_eq!(report.text(), "step");
    }

    async fn a_yielded_run_goes_on_and_wait_gives_only_what_is_new(rig) {
        let session = rig.limited(|limits| limits.yield_ms = Some(60_000));
        let script = "await tools.skill({id: 'one'}); text('early'); yield_control(); await tools.skill({id: 'two'}); text('late'); tools.finish()";
        let first = session.exec(script).await;
        assert_eq!((first.ending(), first.output(), first.retained().len()), (&Ending::Yielded, "early", 1));
        rig.logged("-finish").await;
        let rest = session.call("wait", json!({ "run": id_after(&first, "run:") })).await;
        assert_eq!((rest.ending(), rest.output(), rest.retained()[0].output.as_str()), (&Ending::Terminated, "late", "two"));
        assert_eq!(failure(&session.wait(first.run_id()).await), FailureKind::Request);
    }

    async fn a_yielded_run_is_stopped_by_wait_or_with_its_session(rig) {
        let session = rig.limited(|limits| limits.yield_ms = Some(60_000));
        let start = |id: &str| session.exec(format!("// @exec: {{\"yield_time_ms\": 5}}\ntools.step({{id: '{id}', held: true}})"));
        let (first, _second) = (start("a").await, start("b").await);
        rig.logged("+a").await;
        rig.logged("+b").await;
        let stopped = session.call("wait", json!({ "run": first.run_id(), "terminate": true })).await;
        assert_eq!((stopped.ending(), rig.log().ends_with("!a")), (&Ending::Cancelled, true));
        drop(session);
        rig.logged("!b").await;
    }

    async fn a_dropped_wait_leaves_the_run_going(rig) {
        let session = rig.limited(|limits| limits.yield_ms = Some(60_000));
        let first = session.exec("yield_control(); tools.step({held: true})").await;
        assert!(tokio::time::timeout(std::time::Duration::from_millis(200), session.wait(first.run_id())).await.is_err());
        rig.release();
        assert_eq!(session.wait(first.run_id()).await.text(), "step");
    }

    async fn a_yielded_run_that_has_ended_holds_nothing_up(rig) {
        let session = rig.limited(|limits| (limits.yield_ms, limits.grace_ms) = (Some(60_000), 10));
        let _ended = session.exec("tools.write({held: true, stubborn: true}); yield_control(); throw 1").await;
        assert_eq!(session.exec("tools.step()").await.text(), "step");
    }

    async fn the_model_can_search_and_ask_while_a_yielded_run_holds_the_order(rig) {
        let session = rig.limited(|limits| limits.yield_ms = Some(60_000));
        let _held = session.exec("tools.update_goal({held: true}); yield_control()").await;
        assert_has(session.call("tool_search", json!({ "query": "echo" })).await.text(), &["tools.echo("]);
        assert_eq!(session.call("ask_user_question", json!({})).await.text(), "ask_user_question");
    }

    async fn a_yielded_run_is_reused_only_once_it_has_ended_and_then_whole(rig) {
        let session = rig.limited(|limits| limits.yield_ms = Some(60_000));
        let first = session.exec("text('x'.repeat(4e4)); yield_control(); tools.write()").await;
        let again = || session.call("exec", json!({ "source": "tools.write()", "reuse": first.run_id() }));
        assert_has(again().await.text(), &["has not ended"]);
        assert_eq!(session.wait(first.run_id()).await.ending(), &Ending::Completed);
        assert_eq!((again().await.output(), rig.log().as_str()), ("write", "+write -write"));
    }

    async fn a_wait_that_is_polled_once_and_dropped_loses_nothing(rig) {
        let session = rig.limited(|limits| limits.yield_ms = Some(60_000));
        let first = session.exec("yield_control(); text(await tools.step({held: true}))").await;
        for _ in 0..5 {
            assert!(futures::poll!(session.wait(first.run_id())).is_pending());
        }
        rig.release();
        assert_eq!(session.wait(first.run_id()).await.text(), "step");
    }

    async fn a_run_can_be_stopped_while_another_wait_is_open(rig) {
        let session = rig.limited(|limits| limits.yield_ms = Some(60_000));
        let first = session.exec("yield_control(); tools.step({held: true})").await;
        let mut open = session.wait(first.run_id());
        assert!(futures::poll!(&mut open).is_pending());
        rig.logged("+step").await;
        let stopped = session.call("wait", json!({ "run": first.run_id(), "terminate": true })).await;
        assert_eq!((stopped.ending(), open.await.ending()), (&Ending::Cancelled, &Ending::Cancelled));
    }

    async fn a_run_that_waits_for_another_says_so(rig) {
        let session = rig.limited(|limits| limits.yield_ms = Some(60_000));
        let first = session.exec("tools.write({id: 'stuck', held: true}); yield_control()").await;
        let behind = session.exec("tools.step(); yield_control()").await;
        assert_has(behind.text(), &[r#"waits for write({"id":"stuck""#, first.run_id()]);
    }

    async fn a_run_sees_all_of_another_s_commit_or_none(rig) {
        let session = rig.session();
        assert_eq!(session.exec("store('a', 1); store('b', 1)").await.ending(), &Ending::Completed);
        let reader = tokio::spawn(session.exec("const a = load('a'); await tools.step({held: true}); [a, load('b')]"));
        rig.logged("+step").await;
        assert_eq!(session.exec("store('a', 2); store('b', 2)").await.ending(), &Ending::Completed);
        rig.release();
        assert_eq!(reader.await.unwrap().text(), "[1,1]");
        assert_eq!(session.exec("[load('a'), load('b')]").await.text(), "[2,2]");
    }

    async fn a_failed_run_says_that_its_writes_to_the_store_were_dropped(rig) {
        let session = rig.session();
        assert_has(session.exec("store('a', 1);\nthrow 1").await.text(), &["writes to the store were dropped"]);
        assert_eq!(session.exec("load('a');\nthrow 1").await.text(), "Uncaught 1");
    }

    async fn the_pragma_yields_once_and_call_order_holds_across_the_yield(rig) {
        let session = rig.limited(|limits| limits.yield_ms = Some(60_000));
        let script = "// @exec: {\"yield_time_ms\": 5}\ntools.step({held: true, ms: 100, model: 'a'}); tools.step({model: 'b'})";
        let first = session.exec(script).await;
        rig.logged("-step").await;
        rig.release();
        let rest = session.wait(first.run_id()).await;
        assert_eq!(rest.ending(), &Ending::Completed);
        assert_eq!(rest.model_override().or(first.model_override()), Some(&toolscript::ModelOverride::Set("b".into())));
    }

    async fn a_termination_in_a_yielded_run_reaches_the_call_that_it_cancels(rig) {
        let session = rig.limited(|limits| limits.yield_ms = Some(60_000));
        let _yielded = session.exec("tools.step({held: true, terminal: true}); yield_control()").await;
        let next = tokio::spawn(session.exec("tools.step({id: 'next', ms: 60000})"));
        rig.logged("+next").await;
        rig.release();
        let next = next.await.unwrap();
        assert_eq!((next.ending(), next.terminates_turn()), (&Ending::Cancelled, true));
    }

    async fn live_runs_share_the_store_s_limit(rig) {
        let session = rig.limited(|limits| limits.store_bytes = 1000);
        let first = tokio::spawn(session.exec("store('a', 'x'.repeat(800)); tools.step({held: true})"));
        rig.logged("+step").await;
        assert_has(session.exec("store('b', 'x'.repeat(800))").await.text(), &["store_bytes"]);
        first.abort();
        rig.logged("!step").await;
        assert_eq!(session.exec("store('b', 'x'.repeat(800)); 1").await.text(), "1");
    }
}
