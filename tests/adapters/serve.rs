//! `exec` as an MCP server: approval, progress and the start.

use rmcp::ClientHandler;
use rmcp::ClientServiceExt;
use rmcp::model::*;
use rmcp::service::ClientLifecycleMode;
use serde_json::json;
use toolscript::Runtime;
use toolscript::mcp::{Config, Gateway, Server};

use crate::checks::{assert_has, eventually};
use crate::client::*;
use crate::stand_ins::entry;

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
        let report = rest_of(&client, exec(&client, script).await).await;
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
                "tools.mcp__slow__say(",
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

async fn skip_seconds(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(std::time::Duration::from_secs(seconds)).await;
    tokio::time::resume();
    tokio::time::sleep(std::time::Duration::from_millis(50)).await;
}

/// A stateless client of two servers, whose tools start with `a_` and `b_`.
async fn client_of_two() -> Client {
    let [_, stateless] = eras();
    let server = |prefix| entry("handshake", json!({ "prefix": prefix }));
    let config = json!({ "mcpServers": { "a": server("a_"), "b": server("b_") }, "limits": { "yield_ms": 500 } });
    over_streams(&crate::gateway::start(config).await.unwrap(), stateless).await
}

/// Waits for a run that has yielded until it ends.
async fn rest_of(client: &Client, mut report: String) -> String {
    for _ in 0..20 {
        if !report.starts_with("Still running") {
            break;
        }
        report = text(
            client,
            call("wait", "run", report.split('"').nth(1).unwrap()),
        )
        .await;
    }
    report
}

#[tokio::test]
async fn a_person_who_takes_a_while_to_answer_keeps_the_run() {
    let client = client_of_two().await;
    let first = call("exec", "source", "(await tools.a_count()).output");
    let state = ask_once(&client, &first).await;
    let later = exec(&client, "(await tools.a_count()).output").await;
    assert_has(&later, &["waits for a_count"]);
    let wait = call("wait", "run", later.split('"').nth(1).unwrap());
    let a_while = async {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        skip_seconds(120).await;
    };
    let (later, ()) = tokio::join!(text(&client, wait), a_while);
    let first = text(&client, first.with_request_state(state)).await;
    assert_eq!(rest_of(&client, first).await, "1");
    assert_eq!(rest_of(&client, later).await, "2");
}

#[tokio::test]
async fn only_an_unanswered_run_that_holds_up_another_gives_way_and_it_says_why() {
    let client = client_of_two().await;
    let [blocker, bystander] = ["a", "b"].map(|server| {
        call(
            "exec",
            "source",
            &format!("(await tools.{server}_count()).output"),
        )
    });
    let states = [
        ask_once(&client, &blocker).await,
        ask_once(&client, &bystander).await,
    ];
    let later = exec(&client, "(await tools.a_count()).output").await;
    skip_seconds(301).await;
    assert_eq!(rest_of(&client, later).await, "1");

    let answer = text(&client, bystander.with_request_state(&states[1])).await;
    assert_eq!(rest_of(&client, answer).await, "1");
    let mut retry = blocker.clone();
    let late = json!(
        client
            .call_tool(blocker.with_request_state(&states[0]))
            .await
            .unwrap()
    );
    let why = late["content"][0]["text"].as_str().unwrap();
    assert_has(
        why,
        &["1 not started", "no answer for 5 minutes", "reuse: \""],
    );
    assert_eq!(late["isError"], true);
    let id = why.rsplit('"').nth(1).unwrap();
    retry
        .arguments
        .as_mut()
        .unwrap()
        .insert("reuse".into(), id.into());
    assert_eq!(rest_of(&client, text(&client, retry).await).await, "2");
}

#[tokio::test]
async fn a_parked_run_starts_no_call_until_its_client_is_back() {
    let [_, stateless] = eras();
    let server = entry("handshake", json!({ "prefix": "", "exclusive": false }));
    let config =
        json!({ "mcpServers": { "m": server }, "tools": { "count": { "approval": "allow" } } });
    let client = over_streams(&crate::gateway::start(config).await.unwrap(), stateless).await;
    let script = "const later = new Promise(go => setTimeout(go, 700)).then(() => tools.count());
        await tools.filler1(); (await later).output";
    let parked = call("exec", "source", script);
    let state = ask_once(&client, &parked).await;
    let other = "await new Promise(go => setTimeout(go, 1200)); (await tools.count()).output";
    assert_eq!(exec(&client, other).await, "1");
    assert_eq!(text(&client, parked.with_request_state(state)).await, "2");
}

#[tokio::test]
async fn a_new_wait_takes_the_place_of_an_abandoned_one() {
    let [_, stateless] = eras();
    let client = over_streams(&gateway().await, stateless).await;
    let yielded = exec(&client, "yield_control(); (await tools.count()).output").await;
    let wait = call("wait", "run", yielded.split('"').nth(1).unwrap());
    ask_once(&client, &wait).await;
    assert_eq!(text(&client, wait).await, "1");
}

#[tokio::test]
async fn a_silent_call_sends_progress_so_that_no_client_aborts_it() {
    let [handshake, _] = eras();
    let client = over_streams(&gateway().await, handshake).await;
    let heard = client.service().heard.clone();
    let silent = exec(
        &client,
        "notify('began'); await new Promise(go => setTimeout(go, 1e6))",
    );
    let beats = async {
        eventually(|| heard.lock().len() == 1).await;
        tokio::time::pause();
        tokio::time::advance(std::time::Duration::from_secs(25)).await;
        tokio::time::resume();
        eventually(|| heard.lock().len() == 2).await;
    };
    tokio::select! {
        report = silent => panic!("{report}"),
        () = beats => assert_eq!(*heard.lock(), ["began", "still running"]),
    }
}
