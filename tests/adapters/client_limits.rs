//! What `serve` does so that real clients and their providers take all that it sends.

use serde_json::{Value, json};
use toolscript::mcp::{Config, Gateway};
use toolscript::{Runtime, Tool};

use crate::checks::assert_has;
use crate::client::*;
use crate::stand_ins::entry;

async fn serve(config: Value, tools: Vec<Tool>, era: usize) -> Client {
    let config = Config::parse(&config.to_string())
        .unwrap()
        .for_clients()
        .sharing_roots();
    let gateway = Gateway::launch(config, Runtime::builder().tools(tools)).unwrap();
    over_streams(&gateway, eras()[era].clone()).await
}

fn allowed(role: &str) -> Value {
    json!({ "mcpServers": { "m": entry(role, json!({ "prefix": "", "approval": "allow" })) } })
}

#[tokio::test]
async fn a_report_fits_every_client_with_its_error_and_its_ids() {
    let mut config = allowed("handshake");
    let client = serve(config.clone(), Vec::new(), 0).await;
    let script = "text('x'.repeat(1e5));
        for (let n = 0; n < 30; n++) await tools.count({pad: 'p'.repeat(500)});
        throw new Error('first' + 'e'.repeat(3e4))";
    let report = exec(&client, script).await;
    assert!(report.chars().count() <= 9_500, "{}", report.len());
    assert_has(
        &report,
        &[
            "cut: recall(",
            "Error: first",
            "line 3",
            "30 done",
            "pass reuse: \"",
        ],
    );

    config["limits"] = json!({ "output_chars": 32_000 });
    assert_eq!(
        exec(&serve(config, Vec::new(), 0).await, "'x'.repeat(3e4)")
            .await
            .len(),
        30_000
    );
}

#[tokio::test]
async fn declarations_that_a_client_would_cut_off_go_into_the_schema() {
    let server = entry("handshake", json!({ "deferred": false }));
    let client = serve(json!({ "mcpServers": { "m": server } }), Vec::new(), 0).await;
    let exec = json!(client.list_all_tools().await.unwrap()[0]);
    let description = exec["description"].as_str().unwrap();
    let overflow = exec["inputSchema"]["properties"]["source"]["description"]
        .as_str()
        .unwrap();
    assert!(description.encode_utf16().count() <= 4096);
    assert_has(description, &["mcp__m__count(", "description of `source`"]);
    assert_has(overflow, &["mcp__m__look("]);
    assert_eq!(
        format!("{description}{overflow}").matches("(args?").count(),
        75
    );
}

#[tokio::test]
async fn a_server_s_instructions_come_with_its_eager_and_its_direct_tools() {
    for rule in [json!({ "deferred": false }), json!({ "direct": true })] {
        let server = entry("raw", json!({ "prefix": "", "args": [""] }));
        let client = serve(
            json!({ "mcpServers": { "m": server }, "tools": { "say": rule } }),
            Vec::new(),
            0,
        )
        .await;
        assert_has(
            &json!(client.list_all_tools().await.unwrap()).to_string(),
            &["Dates are day first."],
        );
    }
}

#[tokio::test]
async fn exec_is_called_harmless_only_while_every_write_is_asked_about() {
    let asking = json!({ "mcpServers": { "m": entry("handshake", json!({})) } });
    let write = Tool::new("write", "", |_: Value, _| async { Ok(true) });
    for (config, tools, is_destructive) in [
        (asking.clone(), vec![], json!(false)),
        (asking, vec![write], Value::Null),
        (allowed("handshake"), vec![], Value::Null),
    ] {
        let listed = json!(
            serve(config, tools, 0)
                .await
                .list_all_tools()
                .await
                .unwrap()
        );
        assert_eq!(listed[0]["annotations"]["destructiveHint"], is_destructive);
        assert_eq!(listed[1]["annotations"]["readOnlyHint"], true);
        assert_eq!(listed[2]["annotations"]["destructiveHint"], false);
    }
}

#[tokio::test]
async fn the_client_s_roots_reach_the_servers_that_may_have_them() {
    let roots = "(await tools.look({roots: true})).output";
    for era in 0..2 {
        for role in ["handshake", "stateless"] {
            let client = serve(allowed(role), Vec::new(), era).await;
            assert_has(&exec(&client, roots).await, &["file:///project"]);
        }
    }
    let mut config = allowed("handshake");
    config["mcpServers"]["m"]["roots"] = false.into();
    assert_eq!(
        exec(&serve(config, Vec::new(), 0).await, roots).await,
        "none"
    );
}

#[tokio::test]
async fn an_image_that_a_provider_would_refuse_does_not_reach_the_client() {
    let client = serve(allowed("handshake"), Vec::new(), 0).await;
    let script = "image('data:image/jpeg;base64,iVBORw0KGgo=');
        image('data:image/png;base64,iVBORw0KGgoA' + 'AAAA'.repeat(1400000));
        image('data:image/svg+xml;base64,' + btoa('<svg/>')); text(' ')";
    let content = json!(
        client
            .call_tool(call("exec", "source", script))
            .await
            .unwrap()
            .content
    );
    assert_eq!(content[0]["text"], "See the attached media.");
    assert_eq!(content[1]["mimeType"], "image/png");
    assert_has(content[2]["text"].as_str().unwrap(), &["over 5 MB"]);
    assert_has(
        content[3]["text"].as_str().unwrap(),
        &["image/svg+xml is left out"],
    );
    assert_has(
        &exec(
            &client,
            "image('data:image/png;base64,' + btoa('404 not found'))",
        )
        .await,
        &["not an image"],
    );
}

#[tokio::test]
async fn a_direct_tool_is_offered_with_an_object_schema_and_checked_with_its_own() {
    let direct = |name: &str, schema| {
        Tool::raw(name, "", schema, |args, _| async {
            Ok(toolscript::Output::new(args))
        })
        .with_traits(|traits| traits.exposure = toolscript::Exposure::Direct)
    };
    let by = |key: &str| json!({ "properties": { key: { "type": "string" } }, "required": [key] });
    let tools = vec![
        direct("find", json!({ "oneOf": [by("id"), by("name")] })),
        direct("say", json!({ "type": "string" })),
    ];
    let client = serve(json!({}), tools, 0).await;
    let listed = json!(client.list_all_tools().await.unwrap());
    let find = &listed[3]["inputSchema"];
    assert_eq!(
        (&find["type"], &find["oneOf"]),
        (&json!("object"), &Value::Null)
    );
    assert_eq!(
        find["properties"],
        json!({ "id": { "type": "string" }, "name": { "type": "string" } })
    );
    assert_eq!(
        text(&client, call("find", "id", "7")).await,
        r#"{"id":"7"}"#
    );
    assert_has(
        &text(&client, call("find", "other", "7")).await,
        &["invalid arguments"],
    );
    assert_eq!(listed[4]["inputSchema"]["required"], json!(["input"]));
    assert_eq!(text(&client, call("say", "input", "hello")).await, "hello");
}
