//! Exposure, scopes, approval, dispatchers and events.

use std::sync::Arc;

use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::{Value, json};
use toolscript::{
    Approval, Call, CallStatus, Dispatcher, EventKind, Exposure, Output, Tool, ToolError,
};

use crate::rig::assert_has;

struct Registry(Arc<Mutex<Vec<String>>>);

impl Dispatcher for Registry {
    fn dispatch(&self, args: Value, call: Call) -> BoxFuture<'_, Result<Output, ToolError>> {
        Box::pin(async move { Ok(Output::new(format!("{} {}", call.tool().name(), args["n"]))) })
    }

    fn completed(&self, _: &Call, response: &Result<Output, ToolError>) {
        self.0.lock().push(
            response
                .as_ref()
                .map_or_else(ToolError::to_string, |output| output.text().into()),
        );
    }
}

both! {
    async fn exposure_follows_the_table_unless_overridden(rig) {
        let agent = rig.tool("agent").with_traits(|traits| traits.exposure = Exposure::Eager);
        let session = rig.builder().tool(agent).tool(rig.tool("send_message").deferred()).build().unwrap().session();
        let names: Vec<_> = session.definitions().into_iter().map(|definition| definition.name).collect();
        assert_eq!(names, ["exec", "tool_search", "ask_user_question", "send_message"]);
        assert_eq!(session.exec("['agent', 'send_message', 'tool_call'].map(n => n in tools)").await.text(), "[true,false,false]");
        assert_eq!(session.call("send_message", json!({})).await.text(), "send_message");
        assert_has(session.call("agent", json!({})).await.text(), &["tools.agent("]);
        assert_has(session.call("tool_call", json!({})).await.text(), &["no tool named"]);
        assert_has(session.call("exec", json!({ "program": "1" })).await.text(), &["missing field `source`"]);
    }

    async fn approval_sees_real_names_and_can_deny_or_replace(rig) {
        let seen = Arc::new(Mutex::new(Vec::new()));
        let (runtime, sink) = (rig.builder().tool(rig.tool("a-b")).build().unwrap(), seen.clone());
        let session = runtime.session_builder().approve(move |call, args| {
            sink.lock().push(format!("{} {}", call.tool().name(), call.parent_id().unwrap()));
            std::future::ready(match args["id"].as_str() {
                Some("swap") => Approval::Replace(json!({ "id": "swapped" })),
                Some("spoil") => Approval::Replace(json!(5)),
                _ => Approval::Deny("not today".into()),
            })
        }).build();
        let script = "for (const id of ['swap', 'spoil', 'no']) text(await tools.a_b({id}).catch(e => e.kind))";
        assert_eq!(session.exec(script).id("c1").await.text(), "swapped\ninvalid_arguments\ndenied");
        assert_has(session.call("ask_user_question", json!({})).id("c2").await.text(), &["not today"]);
        assert_eq!(*seen.lock(), ["a-b c1", "a-b c1", "a-b c1", "ask_user_question c2"]);
        assert_eq!(rig.log(), "+swapped -swapped");
    }

    async fn a_tool_that_needs_approval_is_denied_where_nobody_can_be_asked(rig) {
        let risky = rig.tool("risky").with_traits(|traits| traits.needs_approval = true);
        let report = rig.builder().tool(risky).build().unwrap().session().exec("tools.risky()").await;
        assert_eq!((report.calls()[0].status, rig.log().as_str()), (CallStatus::Denied, ""));
    }

    async fn a_sub_agent_can_only_narrow_its_parent(rig) {
        let parent = rig.runtime(|_| {}).session_builder().allow(["s*", "write"]).deny(["skill"]);
        let parent = parent.approve(|call, _| async move {
            if call.tool().name() == "write" { Approval::Deny("parent".into()) } else { Approval::Allow }
        }).build();
        let child = parent.child().allow(["*"]).deny(["step"]).approve(|_, _| async { Approval::Later }).build();
        // The parent's run leaves the worker knowing `step`.
        assert_eq!(parent.exec("await tools.step(); Object.keys(tools)").await.text(), r#"["step","tool_search","write"]"#);
        assert_eq!(child.exec("['step', 'echo', 'write'].map(n => n in tools)").await.text(), "[false,false,true]");
        assert_has(child.exec("tools.write()").await.text(), &["denied: parent"]);
        assert!(!child.exec("tools.stpe()").await.text().contains("tools.step"));
        assert!(!json!(child.definitions()).to_string().contains("step("));
    }

    async fn a_hook_replaces_a_result_before_the_script_or_the_model_sees_it(rig) {
        let session = rig.runtime(|_| {}).session_builder().review(|_, response| async {
            Ok(response.unwrap_or(Output::new(0)).with_value("redacted"))
        }).build();
        let report = session.exec("[await tools.skill({id: 'secret'}), await tools.step({fail: true})]").await;
        assert_eq!((report.output(), report.retained()[0].output.as_str()), (r#"["redacted","redacted"]"#, "redacted"));
    }

    async fn a_dispatcher_runs_declared_tools_and_sees_every_response(rig) {
        let (seen, declared) = (Arc::new(Mutex::new(Vec::new())), Tool::declared("theirs", "", json!({})));
        assert!(rig.builder().tool(declared.clone()).build().is_err());
        let session = rig.builder().tool(declared).dispatcher(Registry(seen.clone())).build().unwrap().session();
        let report = session.exec("text(await tools.theirs({n: 1})); await tools.step({fail: true})").await;
        assert_eq!(report.output(), "theirs 1");
        assert_eq!(*seen.lock(), ["theirs 1", "step went wrong"]);
    }

    async fn events_tell_the_story_of_a_run(rig) {
        let session = rig.session();
        let mut events = session.events();
        let report = session.exec("text('a'); notify({b: 1}); tools.write({held: true}); tools.step(); await 0; exit()").id("c1").await;
        let story: Vec<String> = std::iter::from_fn(|| events.try_next()).map(|event| {
            assert_eq!((&*event.run_id, event.parent_id.as_deref()), (report.run_id(), Some("c1")));
            match event.kind {
                EventKind::Output(text) | EventKind::Notify(text) => text,
                EventKind::CallQueued(call) => format!("?{}", call.tool),
                EventKind::CallStarted(call) => format!("+{}", call.tool),
                EventKind::CallEnded(call) => format!("-{} {:?} {}", call.tool, call.status, call.ended >= Some(call.queued)),
                other => panic!("{other:?}"),
            }
        }).collect();
        assert_eq!(story, ["a", "{\"b\":1}", "?write", "+write", "?step", "-step NotStarted true", "-write Unknown true"]);
    }

    async fn a_listener_that_never_reads_loses_old_events_and_stalls_nothing(rig) {
        let session = rig.session();
        let mut events = session.events();
        assert_eq!(session.exec("for (let n = 0; n < 1e4; n++) notify(n); 'done'").await.text(), "done");
        assert_eq!((std::iter::from_fn(|| events.try_next()).count(), events.missed()), (4096, 10_001 - 4096));
    }
}
