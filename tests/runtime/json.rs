//! The JSON form of what a host reads and gives.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use toolscript::{Approval, Ending, Event, Isolation, Output, Report, ToolError, Traits};

use crate::rig::Rig;

/// Reads `value` back from its JSON, and checks that this gives the same JSON.
fn read_back<T: Serialize + DeserializeOwned>(value: &T) -> T {
    let read: T = serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap();
    assert_eq!(json!(read), json!(value));
    read
}

#[tokio::test]
async fn a_report_and_its_ending_have_the_same_members() {
    let session = Rig::new(Isolation::Process).limited(|limits| limits.calls = 1);
    let report = session
        .exec("await tools.skill({model: 'm', image: 1});\nnull.x")
        .id("c1")
        .await;
    let whole = json!(report);
    assert_eq!(
        json!(report.ending()),
        json!({ "ending": "failed", "error": whole["error"] })
    );
    for (pointer, expected) in [
        ("/error/kind", json!("uncaught")),
        ("/error/line", json!(2)),
        ("/calls/0/status", json!("done")),
        (
            "/media/0",
            json!({ "mime_type": "image/png", "data": "Bw==" }),
        ),
        ("/model_override", json!({ "set": "m" })),
        ("/parent_id", json!("c1")),
        ("/is_error", json!(false)),
    ] {
        assert_eq!(whole.pointer(pointer), Some(&expected), "{pointer}");
    }
    let read: Report = read_back(&report);
    assert_eq!(
        (read.ending(), read.calls()),
        (report.ending(), report.calls())
    );

    let over = session.exec("tools.step(); tools.step()").await;
    assert_eq!(json!(over)["error"]["limit"], "calls");
    assert_eq!(&read_back::<Ending>(over.ending()), over.ending());
}

#[tokio::test]
async fn a_paused_report_carries_its_checkpoint() {
    let runtime = Rig::new(Isolation::Process).runtime(|_| {});
    let session = runtime
        .session_builder()
        .approve(|_, _| async { Approval::Later })
        .build();
    let checkpoint = read_back(&session.exec("tools.write()").await)
        .checkpoint()
        .unwrap()
        .clone();
    let decision = (checkpoint.pending().remove(0).id, Approval::Allow);
    assert_eq!(session.resume(checkpoint, [decision]).await.text(), "write");
}

#[tokio::test]
async fn events_are_named_by_their_kind() {
    let session = Rig::new(Isolation::Process).session();
    let mut events = session.events();
    let _ = session.exec("text('a'); await tools.step()").await;
    let events: Vec<Event> = std::iter::from_fn(|| events.try_next()).collect();
    assert_eq!(read_back(&events), events);
    let all = json!(events);
    assert_eq!(
        (&all[0]["kind"], &all[3]["kind"]["call_ended"]["status"]),
        (&json!({ "output": "a" }), &json!("done"))
    );
}

#[test]
fn traits_outputs_and_errors_are_read_with_defaults() {
    let traits: Traits =
        serde_json::from_value(json!({ "exposure": "deferred", "timeout_ms": 1500 })).unwrap();
    assert_eq!(
        (traits.timeout.unwrap().as_millis(), traits.barrier),
        (1500, false)
    );
    assert_eq!(read_back(&traits), traits);
    assert!(serde_json::from_value::<Traits>(json!({ "barier": true })).is_err());

    let output: Output =
        serde_json::from_value(json!({ "value": [1], "terminate_turn": true })).unwrap();
    assert_eq!(
        (
            output.value().unwrap().into_owned(),
            output.terminates_turn()
        ),
        (json!([1]), true)
    );
    assert_eq!(
        read_back(&Output::mcp(
            vec![json!({ "type": "text", "text": "a" })],
            None
        ))
        .text(),
        "a"
    );
    assert_eq!(
        Output::json("{\"a\": 1}").value().unwrap()["a"],
        Value::from(1)
    );

    let error: ToolError =
        serde_json::from_value(json!({ "kind": "failed", "message": "no" })).unwrap();
    assert_eq!(error, ToolError::from("no"));
}
