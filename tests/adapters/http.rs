//! `exec` as an MCP server on HTTP, where no token may harm another.

use rmcp::ClientHandler;
use serde_json::{Value, json};
use toolscript::mcp::{Listener, Server};

use crate::checks::{assert_has, eventually};
use crate::client::*;
use crate::stand_ins::{entry, plain_result};

#[tokio::test]
async fn http_clients_share_no_store_and_no_ids() {
    let listener = listen(&gateway().await).await;
    for (era, other_token) in eras().into_iter().zip(["one", "two"]) {
        let (first, second) = (
            over_http(&listener, "one", era.clone()).await,
            over_http(&listener, other_token, era).await,
        );
        let id = exec(&first, "store('k', 1); await tools.look(); undefined")
            .await
            .split('"')
            .nth(1)
            .unwrap()
            .to_owned();
        let peek = format!(
            "let seen = true; try {{ recall('{id}') }} catch {{ seen = false }} [load('k'), seen]"
        );
        assert_eq!(
            (exec(&first, &peek).await, exec(&second, &peek).await),
            ("[1,true]".into(), "[null,false]".into())
        );
    }
}

#[tokio::test]
async fn http_needs_a_token_a_local_origin_and_a_loopback_address() {
    let gateway = gateway().await;
    let listener = listen(&gateway).await;
    let hello = json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": User::default().get_info() });
    for (token, origin, status) in [
        ("one", None, 200),
        ("", None, 401),
        ("onE", None, 401),
        ("one", Some("http://example.test"), 403),
    ] {
        let request = reqwest::Client::new()
            .post(listener.url())
            .json(&hello)
            .header("accept", "application/json, text/event-stream");
        let request = origin
            .into_iter()
            .fold(request.bearer_auth(token), |request, origin| {
                request.header("origin", origin)
            });
        assert_eq!(request.send().await.unwrap().status(), status);
    }
    assert!(
        Server::of_gateway(&gateway)
            .listen("0.0.0.0:0".parse().unwrap(), Vec::new())
            .await
            .is_err()
    );
    let itself = json!({ "url": listener.url(), "headers": { "Authorization": "Bearer one" } });
    let looped = crate::gateway::start(json!({ "mcpServers": { "me": itself } }))
        .await
        .unwrap();
    assert_has(
        &looped.problems().borrow().concat(),
        &["this gateway itself"],
    );
}

#[tokio::test]
async fn an_http_session_belongs_to_the_token_that_opened_it() {
    let listener = listen(&gateway().await).await;
    let hello = json!({ "jsonrpc": "2.0", "id": 1, "method": "initialize", "params": User::default().get_info() });
    let http = reqwest::Client::new();
    let opening = http
        .post(listener.url())
        .json(&hello)
        .header("accept", "application/json, text/event-stream");
    let id = opening.bearer_auth("one").send().await.unwrap().headers()["mcp-session-id"].clone();
    for (token, is_let_in) in [("two", false), ("one", true)] {
        let closing = http
            .delete(listener.url())
            .header("mcp-session-id", &id)
            .bearer_auth(token);
        assert_eq!(
            closing.send().await.unwrap().status().is_success(),
            is_let_in
        );
    }
}

#[tokio::test]
async fn one_token_s_many_clients_do_not_erase_another_s_store() {
    let listener = listen(&gateway().await).await;
    let [_, stateless] = eras();
    let client = over_http(&listener, "one", stateless).await;
    exec(&client, "store('k', 'kept')").await;
    let http = reqwest::Client::new();
    for name in 0..260 {
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientInfo": { "name": name.to_string(), "version": "1" },
            "io.modelcontextprotocol/clientCapabilities": {},
        });
        let list = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list", "params": { "_meta": meta } });
        let request = http
            .post(listener.url())
            .json(&list)
            .bearer_auth("two")
            .header("accept", "application/json, text/event-stream")
            .header("mcp-protocol-version", "2026-07-28")
            .header("mcp-method", "tools/list");
        assert_has(
            &request.send().await.unwrap().text().await.unwrap(),
            &["tool_search"],
        );
    }
    assert_eq!(exec(&client, "load('k')").await, "kept");
}

fn post(
    http: &reqwest::Client,
    listener: &Listener,
    token: &str,
    message: &Value,
) -> reqwest::RequestBuilder {
    let request = http.post(listener.url()).json(message).bearer_auth(token);
    request.header("accept", "application/json, text/event-stream")
}

async fn open_session(http: &reqwest::Client, listener: &Listener, token: &str) -> String {
    let hello = json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": User::default().get_info() });
    let response = post(http, listener, token, &hello).send().await.unwrap();
    response.headers()["mcp-session-id"]
        .to_str()
        .unwrap()
        .into()
}

#[tokio::test]
async fn a_token_s_abandoned_questions_take_no_worker_from_another() {
    let server = entry("handshake", json!({ "prefix": "", "exclusive": false }));
    let config = json!({ "mcpServers": { "m": server }, "limits": { "workers": 2 } });
    let listener = listen(&crate::gateway::start(config).await.unwrap()).await;
    let [_, stateless] = eras();
    let careless = over_http(&listener, "one", stateless.clone()).await;
    for _ in 0..2 {
        ask_once(&careless, &call("exec", "source", "await tools.count()")).await;
    }
    assert_eq!(
        exec(&over_http(&listener, "two", stateless).await, "6 * 7").await,
        "42"
    );
}

#[tokio::test]
async fn a_token_s_longest_unused_session_makes_room_for_its_next() {
    let (listener, http) = (listen(&gateway().await).await, reqwest::Client::new());
    let status = async |token, session: &str| {
        let ping = json!({ "jsonrpc": "2.0", "id": 1, "method": "ping" });
        let response = post(&http, &listener, token, &ping)
            .header("mcp-session-id", session)
            .send()
            .await;
        response.unwrap().status().as_u16()
    };
    let other = open_session(&http, &listener, "two").await;
    let used = open_session(&http, &listener, "one").await;
    let unused = open_session(&http, &listener, "one").await;
    assert_eq!(status("one", &used).await, 200);
    for _ in 0..255 {
        open_session(&http, &listener, "one").await;
    }
    let statuses = [
        status("one", &unused).await,
        status("one", &used).await,
        status("two", &other).await,
    ];
    assert_eq!(statuses, [404, 200, 200]);
}

#[tokio::test]
async fn closing_a_session_ends_its_runs() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    for start in ["", "yield_control();"] {
        let counts = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
        let seen = counts.clone();
        let write = toolscript::Tool::new("write", "", move |_: Value, call| {
            let seen = seen.clone();
            async move {
                seen[0].fetch_add(1, SeqCst);
                call.cancellation().cancelled().await;
                Ok(seen[1].fetch_add(1, SeqCst))
            }
        });
        let mut limits = toolscript::Limits::default();
        limits.yield_ms = Some(600_000);
        let runtime = toolscript::Runtime::builder()
            .tool(write)
            .limits(limits)
            .build()
            .unwrap();
        let server = Server::new(runtime.session_builder());
        let listener = server
            .listen("127.0.0.1:0".parse().unwrap(), vec!["one".into()])
            .await
            .unwrap();
        let http = reqwest::Client::new();
        let session = open_session(&http, &listener, "one").await;
        let params = call(
            "exec",
            "source",
            &format!("{start} await tools.write(); await tools.write()"),
        );
        let request =
            json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
        let _open = post(&http, &listener, "one", &request)
            .header("mcp-session-id", &session)
            .send()
            .await
            .unwrap();
        eventually(|| counts[0].load(SeqCst) == 1).await;
        http.delete(listener.url())
            .header("mcp-session-id", &session)
            .bearer_auth("one")
            .send()
            .await
            .unwrap();
        eventually(|| counts[1].load(SeqCst) == 1).await;
        assert_eq!(counts[0].load(SeqCst), 1);
    }
}

#[tokio::test]
async fn a_request_with_too_many_values_is_refused_unparsed() {
    let listener = listen(&gateway().await).await;
    let request = post(&reqwest::Client::new(), &listener, "one", &Value::Null);
    let response = request
        .body(format!("[{}1]", "1,".repeat(2_000_000)))
        .send()
        .await
        .unwrap();
    assert_eq!(response.status(), 413);
    assert_has(&response.text().await.unwrap(), &["2000000 values"]);
}

#[tokio::test]
async fn a_token_s_hanging_calls_keep_no_other_from_an_http_server() {
    use std::sync::Arc;
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    let hanging = Arc::new(AtomicUsize::new(0));
    let seen = hanging.clone();
    let answer = move |axum::Json(request): axum::Json<Value>| async move {
        if request["params"]["arguments"]["hang"] == true {
            seen.fetch_add(1, SeqCst);
            std::future::pending::<()>().await;
        }
        axum::Json(
            json!({ "jsonrpc": "2.0", "id": request["id"], "result": plain_result(&request, "") }),
        )
    };
    let url = crate::serve_http(axum::Router::new().route("/", axum::routing::post(answer))).await;

    let server = json!({ "url": url, "prefix": "", "approval": "allow", "exclusive": false });
    let config = json!({ "mcpServers": { "m": server }, "limits": { "concurrency": 300 } });
    let listener = listen(&crate::gateway::start(config).await.unwrap()).await;
    let [era, _] = eras();
    let careless = over_http(&listener, "one", era.clone()).await;
    let flood = "await Promise.all(Array.from({length: 300}, () => tools.say({hang: true})))";
    let other_s_call = async {
        eventually(|| hanging.load(SeqCst) == 256).await;
        let other = over_http(&listener, "two", era).await;
        exec(&other, "await tools.say({}); 'answered'").await
    };
    tokio::select! {
        text = exec(&careless, flood) => panic!("{text}"),
        text = other_s_call => assert_eq!(text, "answered"),
    }
    assert_eq!(hanging.load(SeqCst), 256);
}
