//! An agent that reports over ACP, with that crate's own client in front.

use std::sync::{Arc, OnceLock};

use agent_client_protocol::v1::ConnectionTo;
use agent_client_protocol::v1::schema::*;
use agent_client_protocol::{Agent, Client, on_receive_notification, on_receive_request};
use parking_lot::Mutex;
use serde_json::{Value, json};
use toolscript::acp::Editor;
use toolscript::{Approval, Ending, Media, Output, Report, Runtime, Tool};

async fn put_off(_: toolscript::Call, args: Arc<Value>) -> Approval {
    if args["later"] == true {
        Approval::Later
    } else {
        Approval::Allow
    }
}

/// Sends `source` as a prompt, and gives the report and what the editor saw of each call.
/// The editor answers as a call's `answer` argument says, or cancels when `hang` starts.
async fn prompt(source: &str) -> (Report, Vec<String>) {
    let tool = |name: &str| {
        Tool::raw(name, "", json!({}), |_, call| async move {
            if call.tool().name() == "hang" {
                call.cancellation().cancelled().await;
                return Err("cancelled".into());
            }
            Ok(Output::new("result").attach(Media::new("image/png", [1])))
        })
    };
    let risky = tool("risky-edit")
        .exclusive()
        .with_traits(|traits| traits.needs_approval = true);
    let runtime = Runtime::builder()
        .tools([
            tool("skill"),
            tool("hang"),
            tool("finish").terminal(),
            risky,
        ])
        .build()
        .unwrap();
    let (editor, report) = (
        Arc::new(OnceLock::<Editor>::new()),
        Arc::new(OnceLock::new()),
    );
    let (for_cancel, for_report) = (editor.clone(), report.clone());
    let agent = Agent
        .v1()
        .on_receive_request(
            async move |request: InitializeRequest, responder, _| {
                responder.respond(InitializeResponse::new(request.protocol_version))
            },
            on_receive_request!(),
        )
        .on_receive_request(
            async move |request: PromptRequest, responder, connection: ConnectionTo<Client>| {
                let editor = editor
                    .get_or_init(|| {
                        Editor::new(
                            connection.clone(),
                            request.session_id,
                            runtime.session_builder().approve(put_off),
                        )
                    })
                    .clone();
                let (source, report) = (
                    json!(request.prompt)[0]["text"]
                        .as_str()
                        .unwrap()
                        .to_owned(),
                    for_report.clone(),
                );
                connection.spawn(async move {
                    report
                        .set(editor.run(editor.session().exec(source)).await)
                        .unwrap();
                    responder.respond(PromptResponse::new(StopReason::EndTurn))
                })
            },
            on_receive_request!(),
        )
        .on_receive_notification(
            async move |_: CancelNotification, _| {
                for_cancel.get().unwrap().cancel();
                Ok(())
            },
            on_receive_notification!(),
        );

    let seen = Arc::new(Mutex::new(Vec::<(Value, String)>::new()));
    let (updates, questions) = (seen.clone(), seen.clone());
    Client
        .v1()
        .on_receive_notification(
            async move |notification: SessionNotification, connection: ConnectionTo<Agent>| {
                let (update, mut seen) = (json!(notification.update), updates.lock());
                if update["sessionUpdate"] == "tool_call" {
                    seen.push((
                        update["toolCallId"].clone(),
                        update["title"].as_str().unwrap().into(),
                    ));
                }
                let (_, story) = seen
                    .iter_mut()
                    .find(|call| call.0 == update["toolCallId"])
                    .unwrap();
                story.extend(update["status"].as_str().map(|status| format!(" {status}")));
                if story == "hang in_progress" && update["status"].is_string() {
                    connection
                        .send_notification(CancelNotification::new(notification.session_id))?;
                }
                Ok(())
            },
            on_receive_notification!(),
        )
        .on_receive_request(
            async move |request: RequestPermissionRequest, responder, _| {
                let call = json!(request.tool_call);
                questions
                    .lock()
                    .iter_mut()
                    .find(|known| known.0 == call["toolCallId"])
                    .unwrap()
                    .1 += " asked";
                let choice = request
                    .options
                    .iter()
                    .find(|option| json!(option.kind) == call["rawInput"]["answer"])
                    .unwrap();
                responder.respond(RequestPermissionResponse::new(
                    RequestPermissionOutcome::Selected(SelectedPermissionOutcome::new(
                        choice.option_id.clone(),
                    )),
                ))
            },
            on_receive_request!(),
        )
        .connect_with(agent, async |connection: ConnectionTo<Agent>| {
            connection
                .send_request(InitializeRequest::new(
                    agent_client_protocol::schema::ProtocolVersion::V1,
                ))
                .block_task()
                .await?;
            connection
                .send_request(PromptRequest::new("s1", vec![source.into()]))
                .block_task()
                .await
        })
        .await
        .unwrap();
    (
        report.get().unwrap().clone(),
        seen.lock().drain(..).map(|(_, story)| story).collect(),
    )
}

#[tokio::test]
async fn each_nested_call_is_a_tool_call_under_its_real_name_and_asks_permission() {
    let script = "for (const answer of ['reject_once', 'allow_always', 'reject_once']) await tools.risky_edit({answer}).catch(e => text(e.kind))";
    let (report, seen) = prompt(script).await;
    assert_eq!(report.output(), "denied");
    assert_eq!(
        seen,
        [
            "risky-edit asked failed",
            "risky-edit asked in_progress completed",
            "risky-edit in_progress completed"
        ]
    );
}

#[tokio::test]
async fn retained_context_media_and_termination_are_as_anywhere() {
    let (report, seen) = prompt("await tools.skill(); tools.finish(); for (;;) {}").await;
    assert_eq!(
        (
            report.ending(),
            report.retained().len(),
            report.media().len()
        ),
        (&Ending::Terminated, 1, 2)
    );
    assert_eq!(
        seen,
        [
            "skill in_progress completed",
            "finish in_progress completed"
        ]
    );
}

#[tokio::test]
async fn session_cancel_cancels_the_run() {
    let (report, seen) = prompt("await tools.hang()").await;
    assert_eq!(
        (report.ending(), seen),
        (&Ending::Cancelled, vec!["hang in_progress failed".into()])
    );
}

#[tokio::test]
async fn a_call_that_waits_in_a_paused_run_stays_pending() {
    let (report, seen) = prompt("await tools.skill({later: true})").await;
    assert_eq!(
        (report.ending(), seen),
        (&Ending::Paused, vec!["skill".into()])
    );
}
