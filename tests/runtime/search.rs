//! What a search shows, and search by meaning.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use toolscript::{Output, Runtime, Session, Tool, ToolError};

use crate::checks::{assert_has, eventually};

fn tool(name: &str, description: &str, schema: Value) -> Tool {
    Tool::raw(name, description, schema, |_, _| async {
        Ok(Output::new(true))
    })
    .deferred()
}

async fn search(session: &Session, query: &str) -> String {
    session
        .call("tool_search", json!({ "query": query }))
        .await
        .text()
        .into()
}

async fn names(session: &Session, query: &str) -> String {
    let script = "(await tools.tool_search(inputs)).tools.map(tool => tool.name).join() || 'none'";
    session
        .exec(script)
        .inputs(json!({ "query": query, "limit": 2 }))
        .await
        .text()
        .into()
}

#[tokio::test]
async fn only_the_best_hit_is_whole_and_the_others_can_still_be_called() {
    let wide: Value = (0..40)
        .map(|n| (format!("option{n}"), json!({ "type": "string" })))
        .collect();
    let schema = json!({
        "properties": {
            "day": { "type": "string", "description": "As YYYY-MM-DD" },
            "room": { "enum": (0..30).map(|n| format!("r{n}")).collect::<Vec<_>>() },
            "seats": { "type": "integer", "description": "How many come", "default": 2 },
            "style": { "properties": wide },
        },
        "required": ["day", "room"],
    });
    let description = "Book a room for a day.\n\n        Cancel a day ahead.\n          Or pay.";
    let tools = ["a", "b"].map(|name| tool(name, description, schema.clone()).with_mcp_result());
    let found = search(
        &Runtime::builder().tools(tools).build().unwrap().session(),
        "book",
    )
    .await;
    let (best, other) = found.split_once("/** Book a room for a day. */\n").unwrap();
    assert_has(
        best,
        &[
            "day.\n\nCancel a day ahead.\n  Or pay. */\ntools.a(",
            "How many come",
            "option39",
            "r29",
        ],
    );
    let brief = "\"r11\" | /* one of 18 more */ string; /** default 2 */ seats?: number; style?: unknown })";
    assert_has(
        other,
        &[
            "tools.b(args: { /** As YYYY-MM-DD */ day: string; room: \"r0\"",
            brief,
        ],
    );
    assert_eq!(found.matches("json()").count(), 1);
}

#[tokio::test]
async fn select_adds_the_schema_without_saying_its_descriptions_again() {
    let schema =
        json!({ "properties": { "title": { "type": "string", "description": "One line" } } });
    let session = Runtime::builder()
        .tool(tool("a", "", schema))
        .build()
        .unwrap()
        .session();
    let found = search(&session, "select:a").await;
    assert_has(
        &found,
        &[
            "/** One line */",
            r#"JSON Schema: {"properties":{"title":{"type":"string"}}}"#,
        ],
    );
}

#[tokio::test]
async fn select_takes_a_short_name_that_only_one_tool_has() {
    let all = [
        "mcp__git-hub__get_issue",
        "mcp__jira__get_issue",
        "mcp__jira__add-label",
        "mcp__hidden__add_label",
    ];
    let runtime = Runtime::builder()
        .tools(all.map(|name| tool(name, "", json!({}))))
        .build()
        .unwrap();
    let session = runtime.session_builder().deny(["*hidden*"]).build();
    assert_eq!(
        names(&session, "select:add_label,git-hub.get_issue,label").await,
        format!("{},{}", all[2], all[0])
    );
    assert_has(
        &search(&session, "select:get_issue").await,
        &[&format!("any of {}, {}", all[0], all[1])],
    );
}

/// Knows two meanings, and keeps the batches that it was given.
fn with_meanings(tools: Vec<Tool>) -> (Runtime, Arc<Mutex<Vec<Vec<String>>>>) {
    let batches = Arc::<Mutex<Vec<Vec<String>>>>::default();
    let log = batches.clone();
    let embedder = move |texts: Vec<String>| {
        log.lock().push(texts.clone());
        let has =
            |text: &str, words: [&str; 2]| f32::from(words.iter().any(|word| text.contains(word)));
        let vector = |text: &String| {
            vec![
                has(text, ["rain", "umbrella"]),
                has(text, ["money", "invoice"]),
                0.1,
            ]
        };
        std::future::ready(Ok(texts.iter().map(vector).collect()))
    };
    (
        Runtime::builder()
            .tools(tools)
            .embedder(embedder)
            .build()
            .unwrap(),
        batches,
    )
}

fn library() -> Vec<Tool> {
    let tools = [
        ("mcp__sky__forecast", "Says if it will rain."),
        ("bill", "Send an invoice."),
        ("refund", "Undo an invoice."),
    ];
    tools
        .map(|(name, description)| tool(name, description, json!({})))
        .into()
}

#[tokio::test]
async fn an_embedder_finds_by_meaning_within_the_scope_and_words_still_count() {
    let (runtime, _) = with_meanings(library());
    let session = runtime.session();
    assert!(
        names(&session, "umbrella")
            .await
            .starts_with("mcp__sky__forecast,")
    );
    assert_eq!(names(&session, "undo money").await, "refund,bill");
    assert_eq!(names(&session, "+send umbrella").await, "bill");
    let own = runtime
        .session_builder()
        .deny(["mcp__*"])
        .tool(tool("coat", "For rain.", json!({})));
    assert_eq!(names(&own.unwrap().build(), "umbrella").await, "coat,bill");
}

#[tokio::test]
async fn each_tool_is_embedded_once_in_batches_before_any_search() {
    let fillers = || {
        (0..67)
            .map(|n| tool(&format!("t{n}"), "", json!({})))
            .chain(library())
            .collect::<Vec<_>>()
    };
    let (runtime, batches) = with_meanings(fillers());
    let sizes = || batches.lock().iter().map(Vec::len).collect::<Vec<_>>();
    eventually(|| sizes() == [32, 32, 6]).await;
    assert!(
        batches
            .lock()
            .concat()
            .contains(&"sky forecast: Says if it will rain.".into())
    );
    runtime.update_tools(|tools| *tools = fillers()).unwrap();
    names(&runtime.session(), "rain").await;
    assert_eq!(sizes(), [32, 32, 6, 1]);
}

#[tokio::test]
async fn the_built_in_order_stands_if_the_embedder_fails_or_is_slow() {
    for fault in ["error", "count", "zero", "panic", "silence"] {
        let embedder = move |texts: Vec<String>| async move {
            match fault {
                "error" => Err(ToolError::from("offline")),
                "count" => Ok(Vec::new()),
                "zero" => Ok(vec![vec![0.0]; texts.len()]),
                "panic" => panic!("broken"),
                _ => std::future::pending().await,
            }
        };
        let session = Runtime::builder()
            .tools(library())
            .embedder(embedder)
            .build()
            .unwrap()
            .session();
        assert_eq!(
            (
                names(&session, "undo").await,
                names(&session, "umbrella").await
            ),
            ("refund".into(), "none".into())
        );
    }
}

#[tokio::test]
async fn search_by_meaning_outlasts_a_blank_query_a_long_one_and_a_change_of_model() {
    let length = Arc::new(Mutex::new(2));
    let current = length.clone();
    let embedder = move |texts: Vec<String>| {
        let vector = |text: &String| {
            if text.trim().is_empty() || text.len() > 3000 {
                return Err(ToolError::from("bad input"));
            }
            let mut vector = vec![0.1; *current.lock()];
            vector[0] = f32::from(text.contains("rain") || text.contains("umbrella"));
            Ok(vector)
        };
        std::future::ready(texts.iter().map(vector).collect::<Result<Vec<_>, _>>())
    };
    let session = Runtime::builder()
        .tools(library())
        .embedder(embedder)
        .build()
        .unwrap()
        .session();
    for query in ["+", "+ +", &"word ".repeat(900)] {
        names(&session, query).await;
        assert_has(&names(&session, "umbrella").await, &["forecast,"]);
    }
    *length.lock() = 3;
    assert_has(&names(&session, "umbrella").await, &["forecast,"]);
}

#[tokio::test]
async fn only_one_search_waits_for_a_batch_that_hangs() {
    let queries = Arc::<Mutex<Vec<String>>>::default();
    let log = queries.clone();
    let embedder = move |texts: Vec<String>| {
        let log = log.clone();
        async move {
            if texts.len() > 1 {
                std::future::pending::<()>().await;
            }
            log.lock().extend(texts);
            Ok(vec![vec![1.0]])
        }
    };
    let session = Runtime::builder()
        .tools(library())
        .embedder(embedder)
        .build()
        .unwrap()
        .session();
    assert_eq!(names(&session, "undo").await, "refund");
    assert_eq!(names(&session, "send").await, "bill");
    assert_eq!(*queries.lock(), ["undo"]);
}
