//! MCP servers behind `exec`.

use serde_json::{Value, json};
use toolscript::mcp::{Config, Error, Gateway};
use toolscript::{CallStatus, CancellationToken, EventKind, Runtime};

use crate::checks::{assert_has, eventually};
use crate::is_alive;
use crate::stand_ins::{Mock, entry};

pub async fn start(config: Value) -> Result<Gateway, Error> {
    Gateway::start(Config::parse(&config.to_string())?, Runtime::builder()).await
}

async fn one(role: &str) -> Gateway {
    start(
        json!({ "mcpServers": { "m": entry(role, json!({ "prefix": "", "approval": "allow" })) } }),
    )
    .await
    .unwrap()
}

#[tokio::test]
async fn paged_lists_and_their_changes_arrive_in_both_eras() {
    for role in ["handshake", "stateless"] {
        let gateway = one(role).await;
        let session = gateway.session_builder().build();
        assert_eq!(
            session
                .exec("await tools.grow(); [ALL_TOOLS.length, 'added' in tools]")
                .await
                .text(),
            "[76,false]"
        );
        eventually(|| gateway.runtime().tools().len() == 76).await;
        assert_eq!(session.exec("'added' in tools").await.text(), "true");
    }
}

#[tokio::test]
async fn an_http_server_gets_its_headers() {
    use rmcp::transport::streamable_http_server::{
        StreamableHttpService, session::local::LocalSessionManager,
    };

    let service = StreamableHttpService::new(
        || Ok(Mock::default()),
        LocalSessionManager::default().into(),
        Default::default(),
    );
    let guard = axum::middleware::from_fn(
        |request: axum::extract::Request, next: axum::middleware::Next| async move {
            if request.headers().contains_key("x-key") {
                Ok(next.run(request).await)
            } else {
                Err(axum::http::StatusCode::FORBIDDEN)
            }
        },
    );
    let url = crate::serve_http(axum::Router::new().fallback_service(service).layer(guard)).await;
    let servers = json!({ "in": { "url": url, "headers": { "X-Key": "k" }, "approval": "allow" }, "out": { "url": url } });
    let gateway = start(json!({ "mcpServers": servers })).await.unwrap();
    assert_eq!(
        gateway
            .session_builder()
            .build()
            .exec("(await tools.mcp__in__count()).output")
            .await
            .text(),
        "1"
    );
    assert_has(
        &gateway.problems().borrow().concat(),
        &["\"out\" failed to start", "403"],
    );
}

#[tokio::test]
async fn a_server_that_fails_or_hangs_costs_only_its_own_tools() {
    let servers = json!({
        "good": entry("handshake", json!({ "trusted": true })),
        "missing": { "command": "no-such-program" },
        "broken": { "command": "sh", "args": ["-c", "echo no token >&2"] },
        "mute": { "command": "sleep", "args": ["600"], "startup_ms": 50 },
    });
    let gateway =
        start(json!({ "mcpServers": servers, "tools": { "mcp__broken__x": { "barrier": true } } }))
            .await
            .unwrap();
    assert_has(
        &gateway.problems().borrow().concat(),
        &[
            "cannot start no-such-program",
            "no token",
            "\"mute\" is still starting",
        ],
    );
    let session = gateway.session_builder().build();
    assert_has(
        &session.definitions()[0].description,
        &["Servers: broken, good, missing, mute."],
    );
    // Only the read-only tool of a trusted server needs no approval.
    let report = session.exec("const {env} = (await tools.mcp__good__look()).json(); text(env.includes('PATH'), env.includes('CARGO')); tools.mcp__good__count()").await;
    assert_eq!(
        (report.output(), report.calls()[1].status),
        ("true false", CallStatus::Denied)
    );
    gateway.shutdown().await;
}

#[tokio::test]
async fn a_server_that_dies_leaves_an_unknown_outcome_and_restarts_on_its_next_use() {
    let gateway = one("handshake").await;
    let session = gateway.session_builder().build();
    let report = session.exec("await tools.count(); await tools.die()").await;
    assert_has(report.text(), &["last words", "outcome unknown"]);
    assert_eq!(
        session.exec("(await tools.count()).output").await.text(),
        "1"
    );
}

#[tokio::test]
async fn progress_comes_back_and_cancellation_is_passed_on() {
    let gateway = one("handshake").await;
    let (session, token) = (gateway.session_builder().build(), CancellationToken::new());
    let mut events = session.events();
    let run = tokio::spawn(session.exec("tools.hang()").cancel_on(token.clone()));
    while !matches!(events.next().await.unwrap().kind, EventKind::CallProgress { message, .. } if message == "hanging")
    {
    }
    token.cancel();
    assert_eq!(run.await.unwrap().calls()[0].status, CallStatus::Unknown);
    assert_eq!(
        session
            .exec("while (!(await tools.look()).json().cancelled); 'seen'")
            .await
            .text(),
        "seen"
    );
}

#[tokio::test]
async fn a_tool_s_entry_beats_its_server_s_and_must_match_a_tool() {
    let servers = json!({ "m": entry("handshake", json!({ "approval": "deny", "trusted": true, "excludeTools": ["die"] })) });
    let tools = json!({ "mcp__m__count": { "approval": "allow", "deferred": false }, "*filler*": { "hidden": true } });
    let gateway = start(json!({ "mcpServers": servers, "tools": tools, "deny": ["*hang"] }))
        .await
        .unwrap();
    let session = gateway.session_builder().build();
    let script = "[(await tools.mcp__m__count()).output, await tools.mcp__m__look().catch(e => e.kind), ALL_TOOLS.length]";
    assert_eq!(session.exec(script).await.text(), r#"["1","denied",4]"#);
    assert_has(&session.definitions()[0].description, &["mcp__m__count("]);
    let error = start(json!({ "mcpServers": servers, "tools": { "count": {} } }))
        .await
        .unwrap_err();
    assert_has(
        &error.to_string(),
        &["tools.count matches no tool", "mcp__m__count"],
    );
}

#[tokio::test]
async fn shutting_down_or_dropping_leaves_no_server_behind() {
    for shuts_down in [true, false] {
        let gateway = one("stubborn").await;
        let pid = gateway
            .session_builder()
            .build()
            .exec("(await tools.look()).json().pid")
            .await
            .text()
            .to_owned();
        assert!(is_alive(&pid));
        if shuts_down {
            gateway.shutdown().await;
            assert!(!is_alive(&pid));
        }
        drop(gateway);
        eventually(|| !is_alive(&pid)).await;
    }
}

#[tokio::test]
async fn the_strictest_pattern_decides_approval_unless_the_tool_is_named() {
    let tools = json!({ "mcp__m__*": { "approval": "allow" }, "*o*": { "approval": "deny" }, "mcp__m__look": { "approval": "allow" } });
    let gateway =
        start(json!({ "mcpServers": { "m": entry("handshake", json!({})) }, "tools": tools }))
            .await
            .unwrap();
    let script = "Promise.all(['count', 'look', 'filler0'].map(n => tools['mcp__m__' + n]().then(() => 'ran', e => e.kind)))";
    assert_eq!(
        gateway.session_builder().build().exec(script).await.text(),
        r#"["denied","ran","ran"]"#
    );
}

#[tokio::test]
async fn a_rule_that_restricts_is_honoured_or_reported() {
    let folder = tempfile::tempdir().unwrap();
    let go = folder.path().join("go");
    // The server starts only after the gateway has, so its tools are all found later.
    let late = r#"while [ ! -e "$1" ]; do sleep 0.01; done; exec "$0""#;
    let filters = json!({
        "command": "sh", "args": ["-c", late, std::env::current_exe().unwrap(), go], "startup_ms": 0,
        "excludeTools": ["filler*", "mcp__m__die", "typo"], "disabledTools": ["hang"], "envFile": ".env",
    });
    let servers = json!({ "m": entry("handshake", filters), "off": entry("handshake", json!({})), "lost": { "command": "sh", "cwd": "gone", "prefix": "x" } });
    let config = json!({ "mcpServers": servers, "mcp": { "excluded": ["off"] }, "tools": { "mcp__m__cuont": {} } });
    let gateway = start(config).await.unwrap();
    std::fs::write(go, "").unwrap();
    let expected = [
        "cuont matches no tool",
        "\"typo\" matches no tool",
        "envFile",
        "\"cwd\", gone",
    ];
    eventually(|| {
        expected
            .iter()
            .all(|part| gateway.problems().borrow().concat().contains(part))
    })
    .await;
    assert_eq!(gateway.runtime().tools().len(), 3);
    assert_has(
        &start(json!({})).await.unwrap().problems().borrow().concat(),
        &["no servers"],
    );
}

#[tokio::test]
async fn variables_can_be_folders_escaped_or_unset() {
    let more = json!({ "approval": "allow", "args": ["$${A}", "${workspaceFolder}"], "env": { "STAND_IN": "handshake", "PATH": null } });
    let gateway = start(json!({ "mcpServers": { "m": entry("", more) } }))
        .await
        .unwrap();
    let script =
        "const {args, env} = (await tools.mcp__m__look()).json(); [...args, env.includes('PATH')]";
    let expected = json!(["${A}", std::env::current_dir().unwrap(), false]);
    assert_eq!(
        gateway.session_builder().build().exec(script).await.text(),
        expected.to_string()
    );
}

#[tokio::test]
async fn calls_that_are_queued_for_a_server_are_never_sent_after_their_run_has_ended() {
    let server = entry(
        "handshake",
        json!({ "prefix": "", "approval": "allow", "exclusive": false }),
    );
    let gateway = start(json!({ "mcpServers": { "m": server } }))
        .await
        .unwrap();
    let session = gateway.session_builder().build();
    let pid = session
        .exec("(await tools.look()).json().pid")
        .await
        .text()
        .to_owned();
    crate::signal("STOP", &pid);
    // The first call fills the pipe.
    let script = "tools.look({pad: 'x'.repeat(1e6)});
        const pause = () => new Promise(done => setTimeout(done, 400));
        await pause(); tools.count(); tools.count(); await pause(); throw 1";
    let report = session.exec(script).await;
    crate::signal("CONT", &pid);
    assert_eq!(
        session.exec("(await tools.count()).output").await.text(),
        "1"
    );
    let statuses: Vec<_> = report.calls().iter().map(|call| call.status).collect();
    assert_eq!(
        statuses,
        [
            CallStatus::Unknown,
            CallStatus::NotStarted,
            CallStatus::NotStarted
        ]
    );
}

#[test]
fn a_gateway_s_plain_functions_need_no_ambient_tokio() {
    let tokio = tokio::runtime::Runtime::new().unwrap();
    let folder = tempfile::tempdir().unwrap();
    let tries = folder.path().join("tries");
    let broken = json!({ "command": "sh", "args": ["-c", "printf x >> \"$0\"", tries] });
    let gateway = tokio
        .block_on(start(json!({ "mcpServers": { "m": broken } })))
        .unwrap();
    while std::fs::read(&tries).unwrap().len() < 2 {
        let _session = gateway.session_builder().build();
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
}

#[tokio::test]
async fn a_tool_is_read_only_by_its_hint_or_its_entry() {
    let servers = json!({ "m": entry("handshake", json!({ "prefix": "" })) });
    let tools = json!({ "count": { "read_only": true, "validate": false } });
    let gateway = start(json!({ "mcpServers": servers, "tools": tools }))
        .await
        .unwrap();
    let tools = gateway.runtime().tools();
    let traits = ["look", "count", "grow"].map(|name| {
        let traits = tools
            .iter()
            .find(|tool| tool.name() == name)
            .unwrap()
            .traits();
        (traits.read_only, traits.exclusive, traits.unvalidated)
    });
    assert_eq!(
        traits,
        [
            (true, false, false),
            (true, false, true),
            (false, true, false)
        ]
    );
}

#[tokio::test]
async fn the_report_says_when_calls_waited_for_want_of_a_hint() {
    let server = entry("handshake", json!({ "prefix": "", "approval": "allow" }));
    let gateway = start(json!({ "mcpServers": { "m": server } }))
        .await
        .unwrap();
    let run = async |tool: &str| {
        let script =
            format!("await Promise.all([0, 1600].map(ms => tools.{tool}({{ms}}))); 'done'");
        gateway
            .session_builder()
            .build()
            .exec(script)
            .await
            .text()
            .to_owned()
    };
    let (unmarked, write) = tokio::join!(run("filler1"), run("count"));
    assert_has(
        &unmarked,
        &["filler1 ran one at a time", "readOnlyHint", "\"read_only\""],
    );
    assert_eq!(write, "done");
}

#[tokio::test]
async fn search_uses_an_embeddings_endpoint_and_reports_one_that_fails() {
    let embed = async |headers: axum::http::HeaderMap, axum::Json(request): axum::Json<Value>| {
        if headers["authorization"] == "Bearer wrong-scope" {
            return Err((
                axum::http::StatusCode::FORBIDDEN,
                "wrong-scope may not embed",
            ));
        }
        if headers["authorization"] != "Bearer right" || request["model"] != "tiny" {
            return Err((axum::http::StatusCode::UNAUTHORIZED, "bad key: wrong"));
        }
        let texts = request["input"]
            .as_array()
            .unwrap()
            .iter()
            .enumerate()
            .rev();
        let is_near = |text: &Value| u8::from(text == "enlarge" || text == "grow:");
        let data =
            texts.map(|(index, text)| json!({ "index": index, "embedding": [is_near(text), 1] }));
        Ok(axum::Json(json!({ "data": data.collect::<Value>() })))
    };
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", socket.local_addr().unwrap());
    tokio::spawn(
        axum::serve(
            socket,
            axum::Router::new().route("/", axum::routing::post(embed)),
        )
        .into_future(),
    );
    for (key, found, problem) in [
        ("right", "tools.grow(", ""),
        ("wrong", "No tool matches", "HTTP 401"),
        ("wrong-scope", "No tool matches", "may not embed"),
    ] {
        let embeddings = json!({ "url": url, "model": "tiny", "headers": { "Authorization": format!("Bearer {key}") } });
        let server = entry("handshake", json!({ "prefix": "" }));
        let gateway =
            start(json!({ "mcpServers": { "m": server }, "search": { "embeddings": embeddings } }))
                .await
                .unwrap();
        let report = gateway
            .session_builder()
            .build()
            .call("tool_search", json!({ "query": "enlarge" }))
            .await;
        assert!(report.text().starts_with(found), "{}", report.text());
        let problems = || gateway.problems().borrow().concat();
        eventually(|| problems().contains(problem)).await;
        assert_eq!(problems().contains("HTTP"), key != "right");
        assert!(!problems().contains("wrong"));
    }
}
