//! What becomes of the calls that are under way when their run ends, or their time is up.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use toolscript::{CallStatus, CancellationToken, Ending, Output, Tool, ToolError};

use crate::rig::{assert_has, id_after};

both! {
    async fn a_write_that_is_under_way_finishes_when_its_run_fails(rig) {
        let session = rig.limited(|limits| limits.grace_ms = 60_000);
        let report = session.exec("tools.write({ms: 50}); await 0; throw 1").await;
        assert_eq!((report.calls()[0].status, rig.log().as_str()), (CallStatus::Done, "+write -write"));
    }

    async fn a_write_that_outlasts_its_grace_is_signalled(rig) {
        let session = rig.limited(|limits| limits.grace_ms = 300);
        let report = session.exec("tools.write({held: true}); await 0; throw 1").await;
        assert_eq!(report.calls()[0].status, CallStatus::Unknown);
        rig.logged("!write").await;
    }

    async fn a_write_that_timed_out_keeps_its_place_until_it_has_stopped(rig) {
        let slow = rig.tool("slow").exclusive().with_traits(|traits| traits.timeout = Some(Duration::from_millis(10)));
        let runtime = rig.runtime(|limits| limits.grace_ms = 60_000);
        let session = runtime.session_builder().tool(slow).unwrap().build();
        assert_eq!(session.exec("tools.slow({held: true, stubborn: true}).catch(e => e.kind)").await.text(), "timeout");
        let mut next = tokio::spawn(session.exec("tools.write()"));
        assert!(tokio::time::timeout(Duration::from_millis(100), &mut next).await.is_err());
        rig.release();
        assert_eq!((next.await.unwrap().text(), rig.log().as_str()), ("write", "+slow -slow +write -write"));
    }

    async fn a_cancelled_write_whose_outcome_is_unknown_keeps_its_place_for_the_grace(rig) {
        let log = Arc::new(Mutex::new(Vec::new()));
        let (sink, started) = (log.clone(), Arc::new(tokio::sync::Notify::new()));
        let tell = started.clone();
        let remote = Tool::raw("remote", "", json!({}), move |_, call| {
            let (sink, tell) = (sink.clone(), tell.clone());
            async move {
                tell.notify_one();
                call.cancellation().cancelled().await;
                sink.lock().push(std::time::Instant::now());
                Err(ToolError::from("the cancellation was sent").with_unknown_outcome())
            }
        });
        let runtime = rig.runtime(|limits| limits.grace_ms = 300);
        let session = runtime.session_builder().tool(remote.exclusive()).unwrap().build();
        let token = CancellationToken::new();
        let run = tokio::spawn(session.exec("tools.remote()").cancel_on(token.clone()));
        started.notified().await;
        let cancelled_at = std::time::Instant::now();
        token.cancel();
        assert_eq!(run.await.unwrap().calls()[0].status, CallStatus::Unknown);
        assert_eq!(session.exec("tools.write()").await.text(), "write");
        assert!(cancelled_at.elapsed() >= Duration::from_millis(300) && log.lock().len() == 1);
    }

    async fn what_a_signalled_call_returns_is_never_a_whole_result(rig) {
        let runs = Arc::new(Mutex::new(0));
        let search = Tool::raw("search", "", json!({}), move |_, call| {
            let is_first = std::mem::replace(&mut *runs.lock(), 1) == 0;
            async move {
                if is_first {
                    call.cancellation().cancelled().await;
                    return Ok(Output::new(0));
                }
                Ok(Output::new(100))
            }
        });
        let session = rig.builder().tool(search).build().unwrap().session();
        let first = session.exec("tools.search(); await tools.step(); throw 1").await;
        assert_eq!(first.calls()[0].status, CallStatus::Unknown);
        let source = "const hits = tools.search(); await tools.step(); text(await hits)";
        let retry = session.call("exec", json!({ "source": source, "reuse": id_after(&first, "reuse:") })).await;
        assert_eq!(retry.output(), "100");
    }

    async fn the_host_hears_of_a_skill_that_loaded_after_its_signal(rig) {
        let late = Tool::raw("late", "", json!({}), |_, call| async move {
            call.cancellation().cancelled().await;
            Ok(Output::new("loaded"))
        });
        let late = late.with_traits(|traits| traits.retained = true);
        let report = rig.builder().tool(late).build().unwrap().session().exec("tools.late(); await 0; throw 1").await;
        assert_eq!((report.retained().len(), report.undelivered().len()), (0, 1));
    }

    async fn text_that_is_not_json_is_no_success(rig) {
        let propose = Tool::raw("propose", "", json!({}), |_, _| async { Ok(Output::json("[1,")) }).terminal();
        let report = rig.builder().tool(propose).build().unwrap().session().exec("tools.propose().catch(e => e.message)").await;
        assert_eq!((report.ending(), report.calls()[0].status), (&Ending::Completed, CallStatus::Unknown));
        assert_has(report.text(), &["not JSON"]);
    }

    async fn a_hook_s_panic_after_the_tool_ran_leaves_an_unknown_outcome(rig) {
        let runtime = rig.runtime(|_| {});
        let reviewing = runtime.session_builder().review(|_, _| async { panic!("review") }).build();
        let observing = runtime.session_builder().observe(|_, _| panic!("observe")).build();
        for session in [reviewing, observing] {
            assert_eq!(session.exec("tools.write()").await.calls()[0].status, CallStatus::Unknown);
        }
    }

    async fn a_hook_can_replace_a_timeout(rig) {
        let slow = rig.tool("slow").with_traits(|traits| traits.timeout = Some(Duration::from_millis(10)));
        let runtime = rig.builder().tool(slow).build().unwrap();
        let session = runtime.session_builder().review(|_, response| async move {
            response.or_else(|error| Ok(Output::new(error.kind().as_str())))
        }).build();
        assert_eq!(session.exec("tools.slow({held: true})").await.text(), "timeout");
    }
}
