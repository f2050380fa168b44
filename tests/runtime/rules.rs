//! Concurrency, barriers, terminal proposals and endings.

use toolscript::{CallStatus, CancellationToken, Ending, FailureKind};

use crate::rig::{assert_has, failure};

both! {
    async fn awaited_calls_run_one_after_another(rig) {
        let report = rig.session().exec("for (const id of 'ab') text(await tools.step({id, ms: 5}))").await;
        assert_eq!((report.text(), rig.log().as_str()), ("a\nb", "+a -a +b -b"));
    }

    async fn calls_overlap_up_to_the_cap(rig) {
        let session = rig.limited(|limits| limits.concurrency = 2);
        let run = tokio::spawn(session.exec("await Promise.all([...'abc'].map(id => tools.step({id, held: true})))"));
        rig.logged("+a").await;
        rig.logged("+b").await;
        tokio::time::sleep(std::time::Duration::from_millis(30)).await;
        assert!(!rig.log().contains("+c"));
        (0..3).for_each(|_| rig.release());
        assert_eq!(run.await.unwrap().text(), r#"["a","b","c"]"#);
    }

    async fn a_non_terminal_proposal_is_a_barrier_even_for_unawaited_calls(rig) {
        let script = "tools.step({id: 'a', ms: 30}); tools.update_goal({id: 'goal', ms: 10}); await tools.step({id: 'b'})";
        let report = rig.session().exec(script).await;
        assert_eq!(rig.log(), "+a -a +goal -goal +b -b");
        assert_eq!((report.ending(), report.terminates_turn()), (&Ending::Completed, false));
    }

    async fn exclusive_calls_exclude_only_their_group(rig) {
        let session = rig.builder().tool(rig.tool("other").in_group("elsewhere")).build().unwrap().session();
        let run = tokio::spawn(session.exec("tools.write({id: 'w', held: true}); tools.step({id: 's'}); tools.other({id: 'o'})"));
        rig.logged("-o").await;
        rig.release();
        assert_eq!(run.await.unwrap().ending(), &Ending::Completed);
        assert!(rig.log().ends_with("-w +s -s"), "{}", rig.log());
    }

    async fn the_result_decides_whether_a_proposal_is_terminal(rig) {
        let script = "
            await tools.update_goal({id: 'no'});
            await tools.finish({id: 'bad', fail: true}).catch(error => text(error.kind));
            try { await Promise.allSettled([tools.update_goal({id: 'yes', terminal: true}), tools.step({id: 'queued'})]) }
            finally { text('leak'); tools.step({id: 'finally'}) }";
        let report = rig.session().exec(script).await;
        assert_eq!((report.ending(), report.terminates_turn(), report.output()), (&Ending::Terminated, true, "failed"));
        assert_eq!(rig.log(), "+no -no +bad -bad +yes -yes");
    }

    async fn termination_stops_a_busy_script_and_cancels_other_runs(rig) {
        let session = rig.builder().tool(rig.tool("last")).build().unwrap().session();
        let other = tokio::spawn(session.exec("await tools.step({id: 'slow', held: true})"));
        rig.logged("+slow").await;
        let report = session.exec("text('kept'); tools.last({terminal: true, ms: 20}); for (;;) new Promise(() => { for (;;) {} })").await;
        assert_eq!((report.ending(), report.output()), (&Ending::Terminated, "kept"));
        assert_eq!(other.await.unwrap().ending(), &Ending::Cancelled);
        assert_eq!(session.exec("1 + 1").await.text(), "2");
    }

    async fn no_way_of_swallowing_an_exception_survives_an_ending(rig) {
        let session = rig.session();
        for swallow in [
            "new Promise(() => exit())",
            "Promise.try(exit)",
            "Promise.resolve({ get then() { exit() } })",
            "(async function* () { exit() })().next()",
            "Array.from({ [Symbol.iterator]: () => ({ next: () => ({}), return() { leak(); return {} } }) }, exit)",
            "for (;;) new Promise(() => { exit(); for (;;) {} })",
            "using guard = { [Symbol.dispose]: leak }; exit()",
        ] {
            let script = format!(
                "const leak = () => {{ text('leak'); store('leak', 1); tools.step({{}}) }};
                text('kept'); setTimeout(leak); try {{ {swallow} }} catch {{ leak() }} finally {{ leak() }}"
            );
            let report = session.exec(script).await;
            assert_eq!((report.ending(), report.output()), (&Ending::Completed, "kept"), "{swallow}");
        }
        assert_eq!((rig.log().as_str(), session.export_store().len()), ("", 0));
    }

    async fn a_failure_that_ends_the_run_stops_the_proposal_every_time(rig) {
        let session = rig.session();
        for first in ["tools.write({fail: true})", "tools.step({n: NaN})", "tools.step(2 + 3)"] {
            for _ in 0..100 {
                let report = session.exec(format!("await Promise.all([{first}, tools.finish()])")).await;
                assert_eq!(report.calls()[1].status, CallStatus::NotStarted);
            }
        }
    }

    async fn a_proposal_never_passes_a_failure_however_long_the_script_is_busy(rig) {
        let script = "const all = Promise.all([tools.write({fail: true}), tools.finish()]);
            for (const from = Date.now(); Date.now() - from < 700;);
            await all";
        let report = rig.session().exec(script).await;
        assert_eq!((failure(&report), rig.log().as_str()), (FailureKind::Uncaught, "+write -write"));
    }

    async fn a_token_cancels_the_run_and_its_calls(rig) {
        let token = CancellationToken::new();
        let script = "text('kept'); try { await tools.step({held: true}) } finally { tools.write() }";
        let run = tokio::spawn(rig.session().exec(script).cancel_on(token.clone()));
        rig.logged("+step").await;
        token.cancel();
        let report = run.await.unwrap();
        assert_eq!((report.ending(), report.output()), (&Ending::Cancelled, "kept"));
        assert_eq!((rig.log().as_str(), report.calls()[0].status), ("+step !step", CallStatus::Unknown));
    }

    async fn dropping_the_future_cancels_the_run_and_frees_the_order(rig) {
        let session = rig.session();
        tokio::select! {
            _ = session.exec("tools.write({held: true}); tools.step(); for (;;) {}") => panic!("it ended"),
            () = rig.logged("+write") => {}
        }
        assert_eq!(session.exec("await tools.update_goal()").await.output(), "update_goal");
        assert_eq!(rig.log(), "+write !write +update_goal -update_goal");
    }

    async fn a_call_that_ignores_cancellation_is_dropped_after_the_grace(rig) {
        let session = rig.limited(|limits| limits.grace_ms = 20);
        let report = session.exec("tools.step({held: true, stubborn: true}); await tools.echo(); throw 1").await;
        assert_has(report.text(), &["1 outcome unknown, 1 done"]);
    }

    async fn some_calls_can_fail_or_panic_while_others_succeed(rig) {
        let script = "(await Promise.allSettled([{id: 'a'}, {id: 'b', fail: true}, {id: 'c', panic: true}].map(tools.step)))
            .map(r => r.value ?? [r.reason instanceof ToolError, r.reason.tool, r.reason.kind, r.reason.message].join())";
        let report = rig.session().exec(script).await;
        assert_has(report.text(), &["\"a\"", "true,step,failed,b went wrong", "true,step,failed,the host's code panicked: c blew up"]);
    }

    async fn a_tool_can_time_out(rig) {
        let slow = rig.tool("slow").with_traits(|traits| traits.timeout = Some(std::time::Duration::from_millis(10)));
        let session = rig.builder().tool(slow).build().unwrap().session();
        assert_eq!(session.exec("tools.slow({held: true}).catch(error => error.kind)").await.text(), "timeout");
    }

    async fn only_an_ordinary_call_that_lost_a_race_is_left_behind(rig) {
        let session = rig.session();
        let report = session.exec("await Promise.any([tools.step({held: true}), tools.echo()])").await;
        assert_eq!((report.ending(), rig.take_log().as_str()), (&Ending::Completed, "+step !step"));
        let report = session.exec("await Promise.race([tools.write({ms: 20}), 'won'])").await;
        assert_eq!((report.text(), rig.log().as_str()), ("won", "+write -write"));
    }

    async fn every_failure_keeps_the_output_and_the_next_run_works(rig) {
        let session = rig.session();
        for (script, kind) in [
            ("throw new Error('no')", FailureKind::Uncaught),
            ("Promise.reject(1); await tools.echo()", FailureKind::Uncaught),
            ("await new Promise(() => setTimeout(() => { throw 1 }))", FailureKind::Uncaught),
            ("await new Promise(() => {})", FailureKind::Stalled),
        ] {
            let report = session.exec(format!("text('kept'); {script}")).await;
            assert_eq!((failure(&report), report.output(), report.is_error()), (kind, "kept", true));
        }
    }

    async fn nothing_is_carried_from_one_run_to_the_next(rig) {
        // With one seat, each run has the worker that the last one left.
        let session = rig.limited(|limits| limits.workers = 1);
        let look = "[typeof left, [1].map(n => n), typeof text.mark, typeof tools.echo, Object.isFrozen(Math),
            'name7' in globalThis, typeof new URL('a:b').mark].join()";
        let vandal = "left = text.mark = URL.prototype.mark = tools.echo = 1; Object.freeze(Math);
            for (const name of Object.getOwnPropertyNames(Array.prototype)) delete Array.prototype[name];
            for (let n = 0; n < 1e4; n++) globalThis['name' + n] = {n}; queueMicrotask(() => text('late'))";
        for ending in ["", "exit()"].repeat(10) {
            assert_eq!(session.exec(format!("{vandal}; {ending}")).await.ending(), &Ending::Completed);
            assert_eq!(session.exec(look).await.text(), "undefined,1,undefined,function,false,false,undefined");
        }
        let draw = async || session.exec("Math.random()").await.text().parse::<f64>().unwrap();
        assert_ne!(draw().await, draw().await);
    }

    async fn timers_fire_while_results_keep_coming(rig) {
        let script = "let ticks = 0; const t = setInterval(() => ticks++, 1); clearTimeout(setTimeout(() => text('no')));
            while (ticks < 3) await tools.echo(); clearInterval(t); 'done'";
        assert_eq!(rig.session().exec(script).await.text(), "done");
    }

    async fn back_pressure_lets_no_write_past_a_failure(rig) {
        let session = rig.limited(|limits| limits.value_bytes = 1 << 20);
        let script = "const b = 'x'.repeat(6e5);
            await Promise.all([tools.write({ms: 50, fail: true}), tools.write({b}), tools.write({b}), tools.finish({b})])";
        assert_eq!((failure(&session.exec(script).await), rig.log().as_str()), (FailureKind::Uncaught, "+write -write"));
    }

    async fn a_proposal_of_a_dropped_run_does_not_end_the_next(rig) {
        let session = rig.limited(|limits| limits.grace_ms = 60_000);
        tokio::select! {
            _ = session.exec("tools.finish({held: true, stubborn: true})") => panic!("it ended"),
            () = rig.logged("+finish") => {}
        }
        let (next, ()) = tokio::join!(session.exec("tools.step()"), async { rig.release() });
        assert_eq!(next.text(), "step");
    }

    async fn a_tool_can_run_a_script_in_its_own_session(rig) {
        let own = std::sync::Arc::new(std::sync::OnceLock::<toolscript::Session>::new());
        let inner = own.clone();
        let sub = toolscript::Tool::new("sub", "", move |_: serde_json::Value, _| {
            let run = inner.get().unwrap().exec("tools.write()");
            async { Ok(run.await.text().to_owned()) }
        });
        let session = own.get_or_init(|| rig.builder().tool(sub).build().unwrap().session());
        assert_eq!(session.exec("tools.sub()").await.text(), "write");
    }
}
