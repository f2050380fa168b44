//! Servers that bend or break the protocol.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::http::StatusCode;
use axum::response::IntoResponse;
use serde_json::{Value, json};
use toolscript::CallStatus;
use toolscript::mcp::Gateway;

use crate::checks::{assert_has, eventually};
use crate::gateway::start;
use crate::stand_ins::{entry, plain_result};

async fn raw(cursor: &str) -> Gateway {
    let server = entry(
        "raw",
        json!({ "prefix": "", "approval": "allow", "args": [cursor] }),
    );
    start(json!({ "mcpServers": { "m": server } }))
        .await
        .unwrap()
}

/// Has the server answer with these members, and the id last as Node writes it.
async fn reply(gateway: &Gateway, members: &str) -> (CallStatus, String) {
    let script = format!(
        "tools.say({}).then(r => r.content, e => e.message)",
        json!({ "members": members })
    );
    let report = gateway.session_builder().build().exec(script).await;
    (report.calls()[0].status, report.text().to_owned())
}

#[tokio::test]
async fn a_reply_is_mended_or_passed_on_raw_where_it_can_be() {
    let gateway = raw("").await;
    for (members, expected) in [
        (
            r#""result":{"content":[{"type":"text","text":"\ud83d\ud83d\ude00\udc00 ÿ"}]}"#,
            "\u{fffd}😀\u{fffd} \u{fffd}",
        ),
        (
            r#""result":{"content":[{"type":"text","text":"\\ud83d ÿ"}]}"#,
            r"\\ud83d",
        ),
        (
            r#""error":null,"result":{"content":[{"type":"text","text":"fine"}]}"#,
            "fine",
        ),
        (
            r#""result":{"content":[{"type":"video","uri":"v"}]}"#,
            "video",
        ),
    ] {
        let (status, text) = reply(&gateway, members).await;
        assert!(
            status == CallStatus::Done && text.contains(expected),
            "{members}: {text}"
        );
    }
    let error = r#""error":{"code":1,"message":"no","data":{"retry":5}}"#;
    assert_has(&reply(&gateway, error).await.1, &["no", r#"{"retry":5}"#]);
}

#[tokio::test]
async fn a_reply_that_cannot_be_read_has_an_unknown_outcome() {
    let gateway = raw("").await;
    let deep = format!("{}{}", "[".repeat(200), "]".repeat(200));
    for result in [
        "NaN",
        r#"{"id":0,"a":NaN}"#,
        &deep,
        "{}",
        r#"{"content":null}"#,
    ] {
        let (status, text) = reply(&gateway, &format!("\"result\":{result}")).await;
        assert!(
            status == CallStatus::Unknown && text.contains("ran, but its result is malformed"),
            "{result}: {text}"
        );
    }
}

#[tokio::test]
async fn a_flawed_list_keeps_its_good_tools_and_is_reported() {
    for cursor in ["", "again"] {
        let gateway = raw(cursor).await;
        let problems = || gateway.problems().borrow().concat();
        assert_has(&problems(), &["\"bare\" is left out", "inputSchema"]);
        assert_eq!(problems().contains("never ends"), cursor == "again");
        reply(&gateway, r#""method":"notifications/tools/list_changed""#).await;
        eventually(|| problems().contains("its last list stands")).await;
        assert_eq!(gateway.runtime().tools().len(), 1);
    }
}

#[tokio::test]
async fn a_call_in_a_lost_session_is_sent_once_and_the_next_reconnects() {
    let error = json!({ "jsonrpc": "2.0", "id": null, "error": { "code": -32000, "message": "No valid session ID" } });
    for (status, body) in [
        (404, json!("")),
        (400, json!("unknown session")),
        (400, error),
    ] {
        let counts = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
        let seen = counts.clone();
        let answer = move |axum::Json(request): axum::Json<Value>| async move {
            seen[0].fetch_add((request["method"] == "initialize").into(), Relaxed);
            if request["method"] == "tools/call" && seen[1].fetch_add(1, Relaxed) == 0 {
                return (StatusCode::from_u16(status).unwrap(), axum::Json(body)).into_response();
            }
            let reply = json!({ "jsonrpc": "2.0", "id": request["id"], "result": plain_result(&request, "") });
            ([("mcp-session-id", "s")], axum::Json(reply)).into_response()
        };
        let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let server = json!({ "url": format!("http://{}/", socket.local_addr().unwrap()), "approval": "allow" });
        tokio::spawn(
            axum::serve(
                socket,
                axum::Router::new().route("/", axum::routing::post(answer)),
            )
            .into_future(),
        );
        let gateway = start(json!({ "mcpServers": { "m": server } }))
            .await
            .unwrap();
        let session = gateway.session_builder().build();
        assert!(session.exec("await tools.mcp__m__say()").await.is_error());
        assert!(!session.exec("await tools.mcp__m__say()").await.is_error());
        assert_eq!([counts[0].load(Relaxed), counts[1].load(Relaxed)], [2, 2]);
    }
}

#[tokio::test]
async fn an_error_gives_the_cause_and_not_the_url() {
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!(
        "http://{}/hunter2hunter2?key=hunter2",
        socket.local_addr().unwrap()
    );
    let echo =
        |uri: axum::http::Uri| async move { (StatusCode::NOT_FOUND, format!("Cannot POST {uri}")) };
    let serving =
        tokio::spawn(axum::serve(socket, axum::Router::new().fallback(echo)).into_future());
    for cause in ["Cannot POST", "refused"] {
        let gateway = start(json!({ "mcpServers": { "m": { "url": url } } }))
            .await
            .unwrap();
        let problems = gateway.problems().borrow().concat();
        assert!(
            problems.contains(cause) && !problems.contains("hunter2") && !problems.contains("rmcp"),
            "{problems}"
        );
        serving.abort();
        eventually(|| serving.is_finished()).await;
    }
}
