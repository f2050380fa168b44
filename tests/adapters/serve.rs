//! `exec` as an MCP server, with rmcp's client in front.

use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::*;
use rmcp::service::{ClientLifecycleMode, NotificationContext, RequestContext, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, ClientServiceExt, ErrorData, RoleClient};
use serde_json::json;
use toolscript::Runtime;
use toolscript::mcp::{Config, Gateway, Listener, Server};

use crate::checks::{assert_has, eventually};
use crate::stand_ins::entry;

/// Declines a call whose arguments say "no". Otherwise picks the choice that they name, or the first.
#[derive(Clone, Default)]
struct User {
    heard: Arc<Mutex<Vec<String>>>,
}

impl ClientHandler for User {
    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::new(
            ClientCapabilities::builder().enable_elicitation().build(),
            Implementation::new("user", "1"),
        );
        info.protocol_version = ProtocolVersion::V_2025_11_25;
        info
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        _: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let message = json!(request)["message"].as_str().unwrap().to_owned();
        let action = if message.contains("\"no\"") {
            ElicitationAction::Decline
        } else {
            ElicitationAction::Accept
        };
        let choices = &json!(request)["requestedSchema"]["properties"]["decision"]["enum"];
        let choice = ["once", "always", "deny"]
            .iter()
            .position(|word| message.contains(word));
        let answer = ElicitResult::new(action)
            .with_content(json!({ "decision": choices[choice.unwrap_or(0)] }));
        self.heard.lock().push(message);
        Ok(answer)
    }

    async fn on_progress(
        &self,
        progress: ProgressNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        self.heard.lock().extend(progress.message);
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.heard.lock().push("list changed".into());
    }
}

type Client = RunningService<RoleClient, User>;

fn eras() -> [ClientLifecycleMode; 2] {
    [
        ClientLifecycleMode::Initialize,
        ClientLifecycleMode::Discover {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        },
    ]
}

async fn gateway() -> Gateway {
    let server = entry(
        "handshake",
        json!({ "prefix": "", "trusted": true, "deferred": false }),
    );
    crate::gateway::start(json!({ "mcpServers": { "m": server }, "limits": { "yield_ms": 60000 } }))
        .await
        .unwrap()
}

async fn over_streams(gateway: &Gateway, era: ClientLifecycleMode) -> Client {
    let (ours, theirs) = tokio::io::duplex(1 << 16);
    let (input, output) = tokio::io::split(theirs);
    tokio::spawn(Server::of_gateway(gateway).serve_streams(input, output));
    User::default()
        .serve_with_lifecycle(ours, era)
        .await
        .unwrap()
}

async fn listen(gateway: &Gateway) -> Listener {
    Server::of_gateway(gateway)
        .listen(
            "127.0.0.1:0".parse().unwrap(),
            vec!["one".into(), "two".into()],
        )
        .await
        .unwrap()
}

async fn over_http(listener: &Listener, token: &str, era: ClientLifecycleMode) -> Client {
    let config = StreamableHttpClientTransportConfig::with_uri(listener.url()).auth_header(token);
    User::default()
        .serve_with_lifecycle(StreamableHttpClientTransport::from_config(config), era)
        .await
        .unwrap()
}

fn call(name: &'static str, key: &str, value: &str) -> CallToolRequestParams {
    CallToolRequestParams::new(name)
        .with_arguments([(key.into(), value.into())].into_iter().collect())
}

async fn text(client: &Client, call: CallToolRequestParams) -> String {
    client.call_tool(call).await.unwrap().content[0]
        .as_text()
        .unwrap()
        .text
        .clone()
}

async fn exec(client: &Client, source: &str) -> String {
    text(client, call("exec", "source", source)).await
}

#[tokio::test]
async fn each_call_is_approved_by_elicitation_and_the_script_runs_once() {
    for (era, http) in eras()
        .into_iter()
        .flat_map(|era| [(era.clone(), false), (era, true)])
    {
        let gateway = gateway().await;
        let listener = listen(&gateway).await;
        let client = if http {
            over_http(&listener, "one", era).await
        } else {
            over_streams(&gateway, era).await
        };
        let script = "await tools.look();
            Promise.all(['yes', 'no', 'always', 'no'].map(say => tools.count({say}).then(r => r.output, e => e.kind)))";
        assert_eq!(exec(&client, script).await, r#"["1","denied","2","3"]"#);
        let heard = client.service().heard.lock().clone();
        assert_eq!(heard.len(), 3);
        assert_has(&heard[0], &["\"count\"", "\"say\": \"yes\""]);
    }
}

#[tokio::test]
async fn a_question_shows_what_matters_in_two_lines_and_no_choice_of_no_allows_the_call() {
    for era in eras() {
        let client = over_streams(&gateway().await, era).await;
        let refuse =
            |say| format!("await tools.count({{text: 'line\\n'.repeat(9000), say: '{say}'}})");
        assert_has(&exec(&client, &refuse("deny")).await, &["did not approve"]);
        assert_has(
            &exec(&client, &refuse("no")).await,
            &["did not approve", "\"approval\"", "--yes"],
        );
        assert_eq!(exec(&client, "(await tools.count()).output").await, "1");
        let question = client.service().heard.lock()[0].clone();
        assert_has(
            &question,
            &["\"count\"", "\n{\"say\": \"deny\", ", "(54002 characters)"],
        );
        assert!(
            question.lines().count() == 2 && question.len() < 1000,
            "{question}"
        );
    }
}

#[tokio::test]
async fn a_script_gets_through_more_approvals_than_a_client_has_rounds() {
    for era in eras() {
        let client = over_streams(&gateway().await, era).await;
        let script =
            "let last; for (let n = 0; n < 25; n++) last = await tools.count(); last.output";
        let mut report = exec(&client, script).await;
        while report.starts_with("Still running") {
            report = text(
                &client,
                call("wait", "run", report.split('"').nth(1).unwrap()),
            )
            .await;
        }
        assert_eq!(
            (report.as_str(), client.service().heard.lock().len()),
            ("25", 25)
        );
    }
}

#[tokio::test]
async fn calls_that_wait_together_are_asked_about_together() {
    let server = entry("handshake", json!({ "prefix": "", "exclusive": false }));
    let gateway = crate::gateway::start(json!({ "mcpServers": { "m": server } }))
        .await
        .unwrap();
    let [_, stateless] = eras();
    let client = over_streams(&gateway, stateless).await;
    // More calls than a client has rounds, in a session that cannot yield.
    let script = "const all = await Promise.allSettled(Array.from({length: 24}, (_, n) => tools.count({say: n % 3 ? 'yes' : 'no'})));
        all.map(call => call.status[0]).join('')";
    assert_eq!(exec(&client, script).await, "rff".repeat(8));
}

#[tokio::test]
async fn a_yielded_run_asks_through_wait() {
    for era in eras() {
        let client = over_streams(&gateway().await, era).await;
        let yielded = exec(&client, "yield_control(); (await tools.count()).output").await;
        assert_eq!(
            text(
                &client,
                call("wait", "run", yielded.split('"').nth(1).unwrap())
            )
            .await,
            "1"
        );
    }
}

#[tokio::test]
async fn a_request_state_works_once_and_only_unchanged() {
    let [_, stateless] = eras();
    let client = over_streams(&gateway().await, stateless).await;
    let request = call("exec", "source", "(await tools.count()).output");
    let CallToolResponse::InputRequired(asked) =
        client.call_tool_once(request.clone()).await.unwrap()
    else {
        panic!()
    };
    let answers: InputResponses = asked
        .input_requests
        .unwrap()
        .into_keys()
        .map(|key| (key, json!({ "action": "accept" })))
        .collect();
    let retry = |state: String| {
        client.call_tool_once(
            request
                .clone()
                .with_request_state(state)
                .with_input_responses(answers.clone()),
        )
    };
    let state = asked.request_state.unwrap();
    assert!(retry(format!("{state}A")).await.is_err());
    assert!(matches!(
        retry(state.clone()).await,
        Ok(CallToolResponse::Complete(_))
    ));
    assert_has(
        &retry(state).await.unwrap_err().to_string(),
        &["already used"],
    );
}

#[tokio::test]
async fn progress_and_list_changes_reach_the_client() {
    let [handshake, _] = eras();
    let client = over_streams(&gateway().await, handshake).await;
    exec(&client, "notify('half way'); await tools.grow()").await;
    eventually(|| {
        ["half way", "list changed"].iter().all(|news| {
            client
                .service()
                .heard
                .lock()
                .iter()
                .any(|heard| heard == news)
        })
    })
    .await;
}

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
async fn a_call_held_up_by_an_abandoned_question_asks_it_again() {
    let [_, stateless] = eras();
    let client = over_streams(&gateway().await, stateless).await;
    let first = call(
        "exec",
        "source",
        "(await tools.count({say: 'first'})).output",
    );
    let CallToolResponse::InputRequired(asked) =
        client.call_tool_once(first.clone()).await.unwrap()
    else {
        panic!()
    };
    assert_eq!(exec(&client, "(await tools.count()).output").await, "2");
    assert_has(&client.service().heard.lock().concat(), &["first"]);
    assert_eq!(
        text(
            &client,
            first.with_request_state(asked.request_state.unwrap())
        )
        .await,
        "1"
    );
}

#[tokio::test]
async fn a_request_is_mended_a_question_is_withdrawn_and_a_hang_up_ends_the_runs() {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

    let ((mut requests, input), (output, replies)) =
        (tokio::io::duplex(1 << 16), tokio::io::duplex(1 << 16));
    let serving = tokio::spawn(Server::of_gateway(&gateway().await).serve_streams(input, output));
    let hello = json!({ "jsonrpc": "2.0", "id": 0, "method": "initialize", "params": User::default().get_info() });
    let exec = |id: u8, source: &str| {
        format!(
            r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"exec","arguments":{{"source":"{source}"}}}}}}"#
        )
    };
    let mut replies = BufReader::new(replies).lines();
    for (request, expected) in [
        (hello.to_string(), "serverInfo"),
        (exec(1, r"'a\ud83d'"), "a\u{fffd}"),
        (exec(2, r"\x"), "-32600"),
        (exec(3, "await tools.count()"), "elicitation/create"),
        (
            r#"{"jsonrpc":"2.0","method":"notifications/cancelled","params":{"requestId":3}}"#
                .into(),
            "notifications/cancelled",
        ),
        (
            exec(4, "for (;;) { await tools.look(); notify('running') }")
                .replace(r#""name""#, r#""_meta":{"progressToken":1},"name""#),
            "running",
        ),
    ] {
        requests
            .write_all(format!("{request}\n").as_bytes())
            .await
            .unwrap();
        while !replies
            .next_line()
            .await
            .unwrap()
            .unwrap()
            .contains(expected)
        {}
    }
    drop(requests);
    while !replies
        .next_line()
        .await
        .unwrap()
        .unwrap()
        .contains("hung up")
    {}
    tokio::time::timeout(std::time::Duration::from_secs(30), serving)
        .await
        .unwrap()
        .unwrap()
        .unwrap();
}

#[tokio::test]
async fn a_notification_just_before_the_end_reaches_the_client() {
    let [handshake, _] = eras();
    let client = over_streams(&gateway().await, handshake).await;
    for n in 0..20 {
        assert_eq!(exec(&client, &format!("notify({n}); 'done'")).await, "done");
    }
    eventually(|| client.service().heard.lock().len() == 20).await;
}

#[tokio::test]
async fn clients_are_served_while_servers_start_and_the_model_hears_which_are_missing() {
    let program = std::env::current_exe().unwrap();
    let config = json!({ "approval": "allow", "mcpServers": {
        "hung": { "command": "sleep", "args": ["600"], "startup_ms": 600_000 },
        "broken": { "command": "sh", "args": ["-c", "echo KEY is not set >&2"] },
        "unusable": { "command": "${UNSET_HERE}" },
        "slow": entry("raw", json!({ "command": "sh", "args": ["-c", "sleep 0.3; exec \"$0\" ''", program] })),
    } });
    for era in eras() {
        let config = Config::parse(&config.to_string()).unwrap();
        let gateway = Gateway::launch(config, Runtime::builder()).unwrap();
        let client = over_streams(&gateway, era.clone()).await;
        assert_has(
            &json!(client.peer_info().unwrap().instructions).to_string(),
            &["hung, slow", "tool_search"],
        );
        assert_has(
            &json!(client.list_all_tools().await.unwrap()[0]).to_string(),
            &["anthropic/alwaysLoad"],
        );
        assert_eq!(
            exec(&client, "await tools.mcp__slow__say(); 'called'").await,
            "called"
        );
        assert_has(
            &exec(&client, "await tools.mcp__broken__list()").await,
            &["failed to start", "KEY is not set"],
        );
        let found = gateway
            .session_builder()
            .deny(["mcp__broken__*"])
            .build()
            .call("tool_search", json!({ "query": "say" }))
            .await;
        assert_has(
            found.text(),
            &[
                "## mcp__slow__say",
                "day first",
                "\"hung\" is still starting",
                "UNSET_HERE",
            ],
        );
        assert!(!found.text().contains("broken"), "{}", found.text());
        gateway.shutdown().await;
    }
}

#[tokio::test]
async fn a_server_that_approves_all_asks_nobody_and_keeps_denials() {
    let server = entry("handshake", json!({ "prefix": "" }));
    let config =
        json!({ "mcpServers": { "m": server }, "tools": { "look": { "approval": "deny" } } });
    let gateway = crate::gateway::start(config).await.unwrap();
    let (ours, theirs) = tokio::io::duplex(1 << 16);
    let (input, output) = tokio::io::split(theirs);
    tokio::spawn(
        Server::of_gateway(&gateway)
            .approving_all()
            .serve_streams(input, output),
    );
    let client = User::default()
        .serve_with_lifecycle(ours, ClientLifecycleMode::Initialize)
        .await
        .unwrap();
    let script =
        "[(await tools.count({say: 'no'})).output, await tools.look().catch(error => error.kind)]";
    assert_eq!(exec(&client, script).await, r#"["1","denied"]"#);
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
