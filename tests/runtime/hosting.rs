//! What hosts do with a runtime: executors, runs inside tools, a session's own tools, shutdown.

use std::sync::{Arc, OnceLock, mpsc};
use std::time::Duration;

use futures::executor::block_on;
use parking_lot::Mutex;
use serde_json::{Value, json};
use toolscript::{Call, Ending, Exec, FailureKind, Isolation, Output, Request, Session, Tool};

use crate::rig::{Rig, assert_has, failure};

fn constant(name: &str, description: &str, value: &'static str) -> Tool {
    Tool::raw(name, description, json!({}), move |_, _| async move {
        Ok(Output::new(value))
    })
}

/// A session whose `sub` tool runs a write in that same session, from a task of its own.
fn session_with_spawning_tool(rig: &Rig, adjust: fn(Exec, &Call) -> Exec) -> Session {
    let own = Arc::new(OnceLock::<Session>::new());
    let inner = own.clone();
    let sub = Tool::new("sub", "", move |_: Value, call| {
        let inner = inner.clone();
        let task =
            tokio::spawn(
                async move { adjust(inner.get().unwrap().exec("tools.write()"), &call).await },
            );
        async { Ok(task.await?.text().to_owned()) }
    });
    own.get_or_init(|| rig.builder().tool(sub).build().unwrap().session())
        .clone()
}

both! {
    async fn a_run_that_a_tool_spawns_works_within_its_call(rig) {
        let session = session_with_spawning_tool(&rig, Exec::within);
        assert_eq!(session.exec("tools.sub()").await.text(), "write");
    }

    async fn a_run_that_a_tool_spawns_without_within_fails_and_says_so(rig) {
        let session = session_with_spawning_tool(&rig, |exec, _| exec);
        let report = tokio::time::timeout(Duration::from_secs(20), session.exec("tools.sub()")).await;
        assert_has(report.unwrap().text(), &["DeadlockError", "Exec::within"]);
    }

    async fn a_sub_agent_gets_its_parent_s_replacement_and_no_other_own_tool(rig) {
        let runtime = rig.builder().tool(constant("shell", "", "unrestricted")).build().unwrap();
        let parent = runtime.session_builder().tool(constant("shell", "", "restricted")).unwrap();
        let parent = parent.tool(constant("later", "", "restricted")).unwrap().build();
        let grandchild = parent.child().build().child().build();
        assert_eq!(grandchild.exec("[await tools.shell(), 'later' in tools]").await.text(), r#"["restricted",false]"#);
        runtime.update_tools(|tools| tools.push(constant("later", "", "unrestricted"))).unwrap();
        assert_eq!(grandchild.exec("tools.later()").await.text(), "restricted");
        assert_eq!(parent.child().deny(["shell"]).build().exec("'shell' in tools").await.text(), "false");
    }

    async fn a_session_s_own_tools_can_change(rig) {
        let runtime = rig.runtime(|_| {});
        let (session, other) = (runtime.session(), runtime.session());
        assert_eq!(session.exec("'brew' in tools").await.text(), "false");
        session.update_tools(|tools| tools.extend([constant("brew", "Make coffee.", "hot"), constant("echo", "", "own")])).unwrap();
        assert_eq!(session.exec("[await tools.brew(), await tools.echo()]").await.text(), r#"["hot","own"]"#);
        let names = r#"["brew","echo","finish","read","skill","step","tool_search","update_goal","write"]"#;
        assert_eq!(session.exec("Object.keys(tools)").await.text(), names);
        assert!(session.call("tool_search", json!({ "query": "coffee step" })).await.text().split("tools.").nth(1).unwrap().starts_with("brew("));
        assert_eq!(other.exec("'brew' in tools").await.text(), "false");
        assert_has(&session.update_tools(|tools| tools.push(tools[0].clone())).unwrap_err().to_string(), &["another tool"]);
        session.update_tools(Vec::clear).unwrap();
        assert_eq!(session.exec("['brew' in tools, await tools.echo()]").await.text(), "[false,{}]");
    }

    async fn a_request_takes_inputs_an_id_and_a_seed(rig) {
        let session = rig.session();
        assert_eq!(session.exec("inputs.a + 1").inputs(json!({ "a": 41 })).await.text(), "42");
        assert_has(session.exec("1").inputs([1]).await.text(), &["not an object"]);
        let draw = |seed| session.run(Request::script("tools.step(); Math.random()").run_id("order-7").seed(seed));
        let report = draw(7).await;
        assert_eq!((report.text(), report.calls()[0].id.as_str()), ("0.764109042047738", "order-7.1"));
        assert_ne!(draw(8).await.text().parse::<f64>().unwrap(), 0.764109042047738);
        assert_has(session.run(Request::script("1").run_id("a.b")).await.text(), &["run id \"a.b\""]);
    }

    async fn a_shutdown_cancels_runs_and_refuses_new_ones(rig) {
        let runtime = rig.runtime(|limits| limits.yield_ms = Some(60_000));
        let session = runtime.session();
        let _yielded = session.exec("tools.step({id: 'a', held: true}); yield_control()").await;
        let live = tokio::spawn(session.exec("tools.step({id: 'b', held: true}); for (;;) {}"));
        rig.logged("+a").await;
        rig.logged("+b").await;
        runtime.shutdown().await;
        assert_has(&rig.log(), &["!a", "!b"]);
        assert_eq!(live.await.unwrap().ending(), &Ending::Cancelled);
        assert_has(session.exec("1").await.text(), &["shut down"]);
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_run_that_waits_long_for_a_handler_that_spawned_other_work_is_left_to_wait() {
    let rig = Rig::new(Isolation::Process);
    let spawned = Arc::new(tokio::sync::Notify::new());
    let tell = spawned.clone();
    let build = Tool::new("build", "", move |_: Value, _| {
        let tell = tell.clone();
        let work = tokio::spawn(async move {
            tokio::time::sleep(Duration::from_millis(100)).await;
            tell.notify_one();
            tokio::time::sleep(Duration::from_millis(2500)).await;
        });
        async { Ok(work.await?) }
    });
    let session = rig.builder().tool(build).build().unwrap().session();
    let long = tokio::spawn(session.exec("await tools.build(); 'built'"));
    spawned.notified().await;
    assert_eq!(
        tokio::spawn(session.exec("tools.write()"))
            .await
            .unwrap()
            .text(),
        "write"
    );
    assert_eq!(long.await.unwrap().text(), "built");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_handler_that_was_quick_and_then_blocks_does_not_stall_its_run() {
    let (unblock, unblocked) = mpsc::channel::<()>();
    let unblocked = Mutex::new(unblocked);
    let blocking = Tool::new("blocking", "", move |args: Value, _| {
        let was_unblocked = args["blocks"] != true
            || unblocked
                .lock()
                .recv_timeout(Duration::from_secs(10))
                .is_ok();
        async move { Ok(was_unblocked) }
    });
    let other = Tool::new("other", "", move |_: Value, _| {
        std::future::ready(Ok(unblock.send(()).is_ok()))
    });
    let session = Rig::new(Isolation::Process)
        .builder()
        .tools([blocking, other])
        .build()
        .unwrap()
        .session();
    let script = "for (let n = 0; n < 20; n++) await tools.blocking();
        const blocked = tools.blocking({blocks: true});
        await new Promise(done => setTimeout(done, 5));
        await tools.other();
        blocked";
    assert_eq!(session.exec(script).await.text(), "true");
    for _ in 0..20 {
        assert_eq!(
            tokio::spawn(session.exec(script)).await.unwrap().text(),
            "true"
        );
    }
}

#[test]
fn exec_needs_no_tokio_of_the_host_s() {
    let session = Rig::new(Isolation::Process).limited(|limits| limits.cpu_ms = 100);
    let script = "await new Promise(r => setTimeout(r, 5)); tools.step({ms: 5})";
    assert_eq!(block_on(session.exec(script)).text(), "step");
    assert_eq!(
        failure(&block_on(session.exec("for (;;) {}"))),
        FailureKind::Limit("cpu_ms")
    );
}

#[test]
fn a_run_that_is_dropped_outside_tokio_keeps_its_write_s_place() {
    let rig = Rig::new(Isolation::Process);
    let session = rig.limited(|limits| limits.grace_ms = 60_000);
    let tokio = tokio::runtime::Runtime::new().unwrap();
    let mut run = session.exec("tools.write({id: 'old', held: true, stubborn: true})");
    tokio.block_on(async {
        tokio::select! {
            _ = &mut run => panic!("it ended"),
            () = rig.logged("+old") => {}
        }
    });
    drop(run);
    let next = tokio.spawn(session.exec("tools.write({id: 'new'})"));
    std::thread::sleep(Duration::from_millis(100));
    rig.release();
    assert_eq!(tokio.block_on(next).unwrap().text(), "new");
    assert_eq!(rig.log(), "+old -old +new -new");
}

#[test]
fn a_wait_that_is_dropped_outside_tokio_leaves_the_run_going() {
    let rig = Rig::new(Isolation::Process);
    let session = rig.limited(|limits| limits.yield_ms = Some(60_000));
    let tokio = tokio::runtime::Runtime::new().unwrap();
    let first = tokio.block_on(session.exec("yield_control(); tools.step({held: true})"));
    let mut wait = session.wait(first.run_id());
    assert!(
        tokio
            .block_on(async { tokio::time::timeout(Duration::from_millis(50), &mut wait).await })
            .is_err()
    );
    drop(wait);
    rig.release();
    assert_eq!(tokio.block_on(session.wait(first.run_id())).text(), "step");
}
