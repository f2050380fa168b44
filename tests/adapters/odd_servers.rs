//! Servers that bend or break the protocol.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use toolscript::mcp::Gateway;
use toolscript::{CallStatus, Session};

use crate::checks::{assert_has, eventually};
use crate::gateway::start;
use crate::stand_ins::{entry, numbers, plain_result};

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

/// A server on HTTP whose first call is answered by `first`, and which counts its sessions and its calls.
/// If it `forgets` its first session then, it answers a list in that session the same way.
async fn on_http(
    forgets: bool,
    first: impl Fn(&Value) -> Response + Clone + Send + Sync + 'static,
) -> (Session, Gateway, Arc<[AtomicUsize; 2]>) {
    let counts = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
    let seen = counts.clone();
    let answer = move |headers: HeaderMap, axum::Json(request): axum::Json<Value>| async move {
        assert!(headers["user-agent"].as_bytes().starts_with(b"toolscript/"));
        seen[0].fetch_add((request["method"] == "initialize").into(), Relaxed);
        let is_forgotten = forgets && seen[0].load(Relaxed) == 1 && seen[1].load(Relaxed) > 0;
        if is_forgotten && request["method"] == "tools/list" {
            return first(&request["id"]);
        } else if request["params"]["arguments"]["slow"] == true {
            tokio::time::sleep(std::time::Duration::from_millis(300)).await;
        } else if request["method"] == "tools/call" && seen[1].fetch_add(1, Relaxed) == 0 {
            return first(&request["id"]);
        }
        let reply =
            json!({ "jsonrpc": "2.0", "id": request["id"], "result": plain_result(&request, "") });
        ([("mcp-session-id", "s")], axum::Json(reply)).into_response()
    };
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", socket.local_addr().unwrap());
    let server = json!({ "url": url, "approval": "allow", "exclusive": false, "prefix": "", "headers": { "Accept": "*/*" } });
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
    (gateway.session_builder().build(), gateway, counts)
}

fn error(id: &Value, message: &str) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "error": { "code": -32000, "message": message } })
}

#[tokio::test]
async fn a_call_that_meets_a_lost_session_is_sent_on_a_new_one_and_harms_no_other() {
    for (status, body) in [
        (StatusCode::NOT_FOUND, json!("")),
        (StatusCode::BAD_REQUEST, json!("unknown session")),
        (
            StatusCode::BAD_REQUEST,
            error(&Value::Null, "No valid session ID"),
        ),
    ] {
        let (session, _gateway, counts) = on_http(true, move |_| {
            (status, axum::Json(body.clone())).into_response()
        })
        .await;
        let report = session
            .exec("(await Promise.all([tools.say({slow: true}), tools.say()])).length")
            .await;
        assert_eq!(
            (
                report.text(),
                counts[0].load(Relaxed),
                counts[1].load(Relaxed)
            ),
            ("2", 2, 2)
        );
    }
}

#[tokio::test]
async fn any_http_answer_ends_its_call_which_is_not_sent_again() {
    fn events(data: &Value) -> Response {
        (
            [("content-type", "text/event-stream")],
            format!("data: {data}\n\n"),
        )
            .into_response()
    }
    type Answer = fn(&Value) -> Response;
    let answers: [(Answer, CallStatus, &str); 9] = [
        (
            |_| StatusCode::NOT_FOUND.into_response(),
            CallStatus::Unknown,
            "it has not",
        ),
        (
            |_| axum::Json(error(&json!("trace"), "fell over")).into_response(),
            CallStatus::Failed,
            "fell over",
        ),
        (
            |id| axum::Json(error(id, "browser session expired")).into_response(),
            CallStatus::Failed,
            "browser",
        ),
        (
            |_| events(&error(&Value::Null, "fell over")),
            CallStatus::Failed,
            "fell over",
        ),
        (
            |_| events(&json!({ "jsonrpc": "2.0", "method": "notifications/odd" })),
            CallStatus::Unknown,
            "unknown",
        ),
        (
            |_| StatusCode::ACCEPTED.into_response(),
            CallStatus::Unknown,
            "no answer",
        ),
        (
            |_| StatusCode::BAD_GATEWAY.into_response(),
            CallStatus::Unknown,
            "502",
        ),
        (
            |_| (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "47")]).into_response(),
            CallStatus::Failed,
            "Retry-After: 47",
        ),
        (
            |_| (StatusCode::UNAUTHORIZED, [("www-authenticate", "Bearer")]).into_response(),
            CallStatus::Failed,
            "login",
        ),
    ];
    for (answer, status, why) in answers {
        let (session, _gateway, counts) = on_http(false, answer).await;
        let report = session.exec("await tools.say()").await;
        assert_has(report.text(), &[why]);
        assert!(!session.exec("await tools.say()").await.is_error(), "{why}");
        assert_eq!(
            (
                report.calls()[0].status,
                counts[0].load(Relaxed),
                counts[1].load(Relaxed)
            ),
            (status, 1, 2),
            "{why}"
        );
    }
}

#[tokio::test]
async fn an_error_with_no_id_goes_to_the_call_that_gets_no_other_answer() {
    let server = entry(
        "raw",
        json!({ "prefix": "", "approval": "allow", "args": [""], "exclusive": false }),
    );
    let gateway = start(json!({ "mcpServers": { "m": server } }))
        .await
        .unwrap();
    for id in ["null", "'server-error'", "999"] {
        let script = format!("const line = {{jsonrpc: '2.0', id: {id}, error: {{code: 1, message: 'locked'}}}};
            const calls = [tools.say({{line}}), tools.say({{members: '\"result\":{{\"content\":[]}}'}})];
            Promise.all(calls.map(call => call.then(() => 'fine', error => error.message)))");
        assert_has(
            gateway.session_builder().build().exec(script).await.text(),
            &["locked\",\"fine\"]"],
        );
    }
}

#[tokio::test]
async fn a_reader_of_text_gets_structured_content_and_links_once() {
    let server = entry(
        "raw",
        json!({ "prefix": "", "approval": "allow", "args": [""] }),
    );
    let config = json!({ "mcpServers": { "m": server }, "tools": { "say": { "direct": true } } });
    let gateway = start(config).await.unwrap();
    let text = |text: &str| json!({ "type": "text", "text": text });
    let link = json!({ "type": "resource_link", "uri": "file:///a", "name": "a" });
    for (content, structured, expected) in [
        (
            json!([text("Found 1")]),
            json!({ "ids": [7] }),
            "Found 1\n{\"ids\":[7]}".to_owned(),
        ),
        (
            json!([text("{ \"ids\": [7] }")]),
            json!({ "ids": [7] }),
            "{ \"ids\": [7] }".into(),
        ),
        (
            json!([text("Done"), link]),
            json!({ "result": "Done" }),
            format!("Done\n{link}"),
        ),
    ] {
        for is_error in [false, true] {
            let result =
                json!({ "content": content, "structuredContent": structured, "isError": is_error });
            let args = json!({ "members": format!("\"result\":{result}") });
            let report = gateway.session_builder().build().call("say", args).await;
            assert!(report.text().ends_with(&expected), "{}", report.text());
        }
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

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn a_large_result_takes_a_few_times_its_size_and_is_not_parsed_by_the_host() {
    use rmcp::ServiceExt;

    use crate::client::{User, exec};

    const COUNT: usize = 4_000_000;
    let mut servers = vec![entry("raw", json!({ "args": [""] }))];
    for (kind, before) in [("application/json", ""), ("text/event-stream", "data: ")] {
        let answer = move |axum::Json(request): axum::Json<Value>| async move {
            let reply = match request["method"].as_str() {
                Some("tools/call") => numbers(&request["id"], COUNT),
                _ => json!({ "jsonrpc": "2.0", "id": request["id"], "result": plain_result(&request, "") }).to_string(),
            };
            ([("content-type", kind)], format!("{before}{reply}\n\n"))
        };
        let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        servers.push(json!({ "url": format!("http://{}/", socket.local_addr().unwrap()) }));
        tokio::spawn(
            axum::serve(
                socket,
                axum::Router::new().route("/", axum::routing::post(answer)),
            )
            .into_future(),
        );
    }
    for server in servers {
        let config = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(
            &config,
            json!({ "mcpServers": { "m": server } }).to_string(),
        )
        .unwrap();
        let mut command = tokio::process::Command::new(crate::TOOLSCRIPT);
        command
            .args(["serve", "--yes", "--config"])
            .arg(config.path())
            .kill_on_drop(true);
        let piped = std::process::Stdio::piped;
        let mut serve = command.stdin(piped()).stdout(piped()).spawn().unwrap();
        let pipes = (serve.stdout.take().unwrap(), serve.stdin.take().unwrap());
        let client = User::default().serve(pipes).await.unwrap();
        let peak = || {
            let status =
                std::fs::read_to_string(format!("/proc/{}/status", serve.id().unwrap())).unwrap();
            let kilobytes = status
                .split("VmHWM:")
                .nth(1)
                .unwrap()
                .split_whitespace()
                .next();
            kilobytes.unwrap().parse::<usize>().unwrap() << 10
        };
        exec(&client, "ALL_TOOLS.length").await;
        let before = peak();
        let script = format!("(await tools.mcp__m__say({{numbers: {COUNT}}})).json().n.length");
        assert_eq!(exec(&client, &script).await, COUNT.to_string());
        assert!(
            peak() - before < 6 * 2 * COUNT,
            "{server}: {} bytes",
            peak() - before
        );
    }
}

#[tokio::test]
async fn a_server_that_exits_at_once_is_reported_with_its_status() {
    let config = json!({ "mcpServers": { "m": { "command": "sh", "args": ["-c", "exit 3"] } } });
    assert_has(
        &start(config).await.unwrap().problems().borrow().concat(),
        &["exit status: 3"],
    );
}

#[tokio::test]
async fn a_failure_s_structured_content_is_its_error_s_data() {
    let members = r#""result":{"content":[],"structuredContent":{"retry":5},"isError":true}"#;
    let script = format!(
        "tools.say({}).catch(error => error.data.retry)",
        json!({ "members": members })
    );
    assert_eq!(
        raw("")
            .await
            .session_builder()
            .build()
            .exec(script)
            .await
            .text(),
        "5"
    );
}

#[tokio::test]
async fn a_failure_s_large_data_arrives_or_is_said_to_be_left_out() {
    let gateway = raw("").await;
    let session = gateway.session_builder().build();
    for (count, expected) in [(120_000, "120000"), (2_100_000, "true")] {
        let script = format!(
            r#"const members = `"result":{{"isError":true,"structuredContent":{{"n":[${{"1,".repeat({count} - 1)}}1]}}}}`;
            tools.say({{members}}).catch(error => error.data?.n.length ?? error.message.endsWith("data is too large, and is left out."))"#
        );
        assert_eq!(session.exec(script).await.text(), expected);
    }
}

#[test]
fn only_a_large_result_is_read_on_another_thread_than_the_runtime_s() {
    for kind in ["stdio", "application/json", "text/event-stream"] {
        let threads = Arc::new(AtomicUsize::new(0));
        let started = threads.clone();
        let mut tokio = tokio::runtime::Builder::new_current_thread();
        tokio.enable_all().on_thread_start(move || {
            started.fetch_add(1, Relaxed);
        });
        tokio.build().unwrap().block_on(async {
            let before = if kind == "text/event-stream" {
                "data: "
            } else {
                ""
            };
            let large = move |id: &Value| {
                (
                    [("content-type", kind)],
                    format!("{before}{}\n\n", numbers(id, 300_000)),
                )
                    .into_response()
            };
            let gateway = if kind == "stdio" {
                raw("").await
            } else {
                on_http(false, large).await.1
            };
            let session = gateway.session_builder().build();
            assert!(
                !session
                    .exec("await tools.say({slow: true})")
                    .await
                    .is_error()
            );
            assert_eq!(threads.load(Relaxed), 0, "{kind}");
            let script = "(await tools.say({numbers: 300000})).json().n.length";
            assert_eq!(session.exec(script).await.text(), "300000");
            assert_ne!(threads.load(Relaxed), 0, "{kind}");
        });
    }
}

#[tokio::test]
async fn a_tool_whose_schema_is_null_can_be_called() {
    let server = entry(
        "raw",
        json!({ "prefix": "", "approval": "allow", "args": ["null"] }),
    );
    let config = json!({ "mcpServers": { "m": server }, "tools": { "say": { "direct": true } } });
    let gateway = start(config).await.unwrap();
    let report = gateway
        .session_builder()
        .build()
        .call("say", json!({}))
        .await;
    assert_eq!(report.text(), "The tool gave no output.");
}
