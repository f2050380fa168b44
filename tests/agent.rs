//! The example agent, against a scripted model on loopback.

#[path = "../examples/agent.rs"]
mod agent;

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};

#[tokio::test]
async fn the_agent_searches_loads_a_skill_reads_concurrently_and_ends_on_a_proposal() {
    let exec = |source: &str| ("exec", json!({ "source": source }));
    let script = [
        ("tool_search", json!({ "query": "how many bytes" })),
        exec(
            "await tools.skill('review'); text(await Promise.all([tools.read_file('a'), tools.read_file('b'), tools.file_size('b')]))",
        ),
        exec("await tools.update_goal({status: 'blocked', summary: 'stuck'}); text('went on')"),
        exec(
            "try { await tools.update_goal({status: 'complete', summary: 'all good'}) } finally { text('leak') }",
        ),
    ];
    let requests = Arc::new(Mutex::new(Vec::<Value>::new()));
    let seen = requests.clone();
    let model = axum::routing::post(move |axum::Json(request): axum::Json<Value>| {
        seen.lock().push(request);
        let turn = seen.lock().len();
        let (name, args) = &script[turn - 1];
        let call = json!({ "id": format!("c{turn}"), "type": "function", "function": { "name": name, "arguments": args.to_string() } });
        std::future::ready(axum::Json(
            json!({ "choices": [{ "message": { "role": "assistant", "tool_calls": [call] } }] }),
        ))
    });
    let socket = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", socket.local_addr().unwrap());
    tokio::spawn(
        axum::serve(
            socket,
            axum::Router::new().route("/chat/completions", model),
        )
        .into_future(),
    );

    let project = tempfile::tempdir().unwrap();
    std::fs::write(project.path().join("a"), "one").unwrap();
    std::fs::write(project.path().join("b"), "three").unwrap();
    let session = agent::session(project.path(), "examples/skills".as_ref()).unwrap();
    assert_eq!(
        agent::run(&session, &url, "scripted", "Review")
            .await
            .unwrap(),
        "all good"
    );

    let requests = requests.lock();
    assert!(
        requests.len() == 4
            && requests
                .iter()
                .all(|request| request["tools"] == requests[0]["tools"])
    );
    let offered = requests[0]["tools"].to_string();
    assert!(
        offered.contains("read_file(")
            && offered.contains("The skills are: review.")
            && !offered.contains("file_size")
    );
    let result = |turn: usize| {
        let message = requests[turn]["messages"]
            .as_array()
            .unwrap()
            .last()
            .unwrap();
        assert_eq!(message["tool_call_id"], format!("c{turn}"));
        message["content"].as_str().unwrap()
    };
    assert!(result(1).contains("file_size(args: { path: string })"));
    assert!(
        toolscript::Retained::read(result(2))[0]
            .output
            .starts_with("Read every file")
    );
    assert!(result(2).ends_with("\n[\"one\",\"three\",5]"));
    assert!(result(3).contains("Try another way first.") && result(3).ends_with("\nwent on"));
}
