//! Resources, prompts and a server's own questions, behind the gateway.

use std::time::Duration;

use rmcp::model::*;
use rmcp::service::{PeerRequestOptions, RequestContext};
use rmcp::transport::streamable_http_server::{
    StreamableHttpService, session::local::LocalSessionManager,
};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use toolscript::Runtime;
use toolscript::mcp::{Answer, Config, Gateway};

use crate::checks::assert_has;
use crate::client::{eras, exec, listen, over_http, over_streams};

pub struct Library {
    pub stateless: bool,
}

fn from<T: serde::de::DeserializeOwned>(json: Value) -> Result<T, ErrorData> {
    Ok(serde_json::from_value(json).unwrap())
}

impl ServerHandler for Library {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(
            ServerCapabilities::builder()
                .enable_tools()
                .enable_resources()
                .enable_prompts()
                .build(),
        )
    }

    fn supported_protocol_versions(&self) -> std::borrow::Cow<'static, [ProtocolVersion]> {
        match self.stateless {
            true => vec![ProtocolVersion::V_2026_07_28].into(),
            false => ProtocolVersion::KNOWN_VERSIONS.into(),
        }
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tool = |name| json!({ "name": name, "inputSchema": { "type": "object" } });
        from(json!({ "tools": [tool("ask"), tool("other")] }))
    }

    /// Asks its argument `message`, and gives the answer.
    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let field = json!({ "type": "string", "title": "Pick\u{1b}[2J", "enum": ["red", "green"] });
        let form = json!({ "type": "object", "properties": { "decision": field }, "required": ["decision"] });
        let args = Value::from(call.arguments.unwrap());
        let delay = args["delay_ms"].as_u64().unwrap_or(100);
        if args["message"].is_null() {
            tokio::time::sleep(Duration::from_millis(delay)).await;
            return Ok(CallToolResult::success(Vec::new()).into());
        }
        let question = ElicitRequest::new(from(
            json!({ "message": args["message"], "requestedSchema": form }),
        )?);
        let answer = match call.input_responses {
            Some(answers) => answers["colour"].clone(),
            None if self.stateless => {
                let question = ("colour".into(), InputRequest::Elicitation(question));
                return Ok(InputRequiredResult::new(Some([question].into()), None).into());
            }
            None => {
                // So that other clients' calls are under way too.
                tokio::time::sleep(Duration::from_millis(delay)).await;
                let mut options = PeerRequestOptions::no_options();
                options.timeout = args["withdraw_ms"].as_u64().map(Duration::from_millis);
                let sent = context
                    .peer
                    .send_cancellable_request(question.into(), options);
                let answer = sent.await.unwrap().await_response().await;
                json!(answer.map_err(|error| ErrorData::internal_error(error.to_string(), None))?)
            }
        };
        Ok(CallToolResult::structured(answer).into())
    }

    async fn list_resources(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListResourcesResult, ErrorData> {
        match page.and_then(|page| page.cursor) {
            None => from(
                json!({ "resources": [{ "uri": "book://1", "name": "one" }], "nextCursor": "more" }),
            ),
            // Some servers end a list with an empty cursor.
            Some(_) => from(
                json!({ "resources": [{ "uri": "book://2", "name": "two" }], "nextCursor": "" }),
            ),
        }
    }

    async fn read_resource(
        &self,
        read: ReadResourceRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<ReadResourceResponse, ErrorData> {
        let page = read
            .uri
            .strip_prefix("book://")
            .ok_or(ErrorData::resource_not_found("no such book", None))?;
        from(json!({ "contents": [{ "uri": read.uri, "text": format!("{{\"page\": {page}}}") }] }))
            .map(ReadResourceResponse::Complete)
    }

    async fn list_prompts(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListPromptsResult, ErrorData> {
        from(json!({ "prompts": [{ "name": "review" }] }))
    }

    async fn get_prompt(
        &self,
        get: GetPromptRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<GetPromptResponse, ErrorData> {
        let mut text = format!("{} {}", get.name, json!(get.arguments));
        if get.name == "asking" {
            let form = json!({ "type": "object", "properties": {} });
            let question =
                ElicitRequest::new(from(json!({ "message": "Who?", "requestedSchema": form }))?);
            text = format!("{:?}", context.peer.send_request(question.into()).await);
        }
        from(json!({ "messages": [{ "role": "user", "content": { "type": "text", "text": text } }] })).map(GetPromptResponse::Complete)
    }
}

pub async fn library(stateless: bool) -> String {
    let service = StreamableHttpService::new(
        move || Ok(Library { stateless }),
        LocalSessionManager::default().into(),
        Default::default(),
    );
    crate::serve_http(axum::Router::new().fallback_service(service)).await
}

async fn gateway(stateless: bool, limits: Value) -> Gateway {
    let url = library(stateless).await;
    let servers = json!({
        "books": { "url": url, "prefix": "", "approval": "allow" },
        "shut": { "url": url, "approval": "deny" },
        "denied": { "url": url },
        "guarded": { "url": url },
        "barred": { "url": url },
    });
    let config = json!({ "mcpServers": servers, "deny": ["mcp__denied__*"], "permissions": { "deny": ["mcp__barred"] }, "limits": limits });
    let config = Config::parse(&config.to_string())
        .unwrap()
        .relaying_questions();
    Gateway::start(config, Runtime::builder()).await.unwrap()
}

#[tokio::test]
async fn scripts_list_and_read_resources_under_the_server_s_approval() {
    for stateless in [false, true] {
        let gateway = gateway(stateless, json!({})).await;
        let script = "const {resources, resourceTemplates} = (await tools.mcp__books__list_resources()).json();
            const read = await Promise.all(resources.map(({uri}) => tools.mcp__books__read_resource({uri})));
            text(read.map(result => result.json().page), resourceTemplates);
            await tools.mcp__books__read_resource({uri: 'x'}).catch(error => text(error.message));
            await tools.mcp__guarded__read_resource({uri: 'book://1'}).catch(error => text(error.kind))";
        let report = gateway.session_builder().build().exec(script).await;
        assert_eq!(report.text(), "[1,2] []\nno such book\ndenied");
    }
}

#[tokio::test]
async fn prompts_are_passed_on_unless_their_server_is_denied() {
    for (stateless, era) in [false, true]
        .into_iter()
        .flat_map(|stateless| eras().map(|era| (stateless, era)))
    {
        let gateway = gateway(stateless, json!({})).await;
        let client = over_streams(&gateway, era).await;
        let prompts = client.list_all_prompts().await.unwrap();
        assert_eq!(
            json!(prompts),
            json!([{ "name": "books__review" }, { "name": "guarded__review" }])
        );
        let get = |name| {
            client.get_prompt(from(json!({ "name": name, "arguments": { "of": "x" } })).unwrap())
        };
        assert_eq!(
            json!(get("books__review").await.unwrap().messages)[0]["content"]["text"],
            r#"review {"of":"x"}"#
        );
        assert!(get("shut__review").await.is_err());
    }
}

#[tokio::test]
async fn a_server_s_question_reaches_the_right_user_under_its_name() {
    for (stateless, era) in [false, true]
        .into_iter()
        .flat_map(|stateless| eras().map(|era| (stateless, era)))
    {
        let gateway = gateway(stateless, json!({})).await;
        let listener = listen(&gateway).await;
        let ask = async |token, message: &str| {
            let client = over_http(&listener, token, era.clone()).await;
            let answer = exec(
                &client,
                &format!("await tools.ask({})", json!({ "message": message })),
            )
            .await;
            (answer, client.service().heard.lock().join("|"))
        };
        let (one, two) = tokio::join!(ask("one", "always\u{1b}"), ask("two", "\"no\""));
        assert_eq!(
            one.0,
            r#"{"action":"accept","content":{"decision":"green"}}"#
        );
        assert_has(&two.0, &[r#""action":"decline""#]);
        assert_eq!(
            (&*one.1, &*two.1),
            (
                "The server \"books\" asks:\nalways\\u001b",
                "The server \"books\" asks:\n\"no\""
            )
        );
    }
}

#[tokio::test]
async fn a_form_stays_open_when_its_run_yields() {
    let gateway = gateway(false, json!({ "yield_ms": 500 })).await;
    let client = over_streams(&gateway, eras()[0].clone()).await;
    let mut text = exec(&client, "await tools.ask({message: 'slowly'})").await;
    while text.starts_with("Still running") {
        text = crate::client::text(
            &client,
            crate::client::call("wait", "run", text.split('"').nth(1).unwrap()),
        )
        .await;
    }
    assert_has(&text, &["red"]);
    assert_eq!(client.service().heard.lock().len(), 1);
}

#[tokio::test]
async fn a_host_answers_with_a_hook_and_without_one_the_server_is_told() {
    for stateless in [false, true] {
        let gateway = gateway(stateless, json!({})).await;
        let script = "await tools.ask({message: 'Colour?'})";
        let hooked = gateway.session_builder().elicit(async |_, question| {
            Answer::Accept(
                json!({ "decision": question.form().unwrap()["properties"]["decision"]["title"] }),
            )
        });
        assert_has(hooked.build().exec(script).await.text(), &[r"Pick\\u001b"]);
        assert_has(
            gateway.session_builder().build().exec(script).await.text(),
            &["cannot ask its user"],
        );
    }
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn on_a_terminal_a_form_is_asked_until_it_is_filled_in_and_output_waits() {
    let config =
        json!({ "mcpServers": { "books": { "url": library(false).await, "prefix": "" } } });
    let here = crate::cli::folder(&[("c.json", &config.to_string())]);
    let script =
        "setTimeout(() => text('meanwhile'), 400); text(await tools.ask({message: 'Colour?'}))";
    let mut terminal = crate::cli::Terminal::run(
        here.path(),
        &["run", "--config", "c.json", "--yes", "-e", script],
    );
    assert_has(
        &terminal.answer("[N]o:", "y"),
        &["The server \"books\" asks:\r\nColour?"],
    );
    std::thread::sleep(Duration::from_millis(600));
    let asked =
        terminal.answer("(red, green):", "blue") + &terminal.answer("(red, green):", "green");
    assert!(
        asked.contains("\"blue\" is not one of") && !asked.contains("meanwhile"),
        "{asked}"
    );
    assert_has(&terminal.read_until("\"green\"}}"), &["meanwhile"]);
}

/// On stdio, a question does not say which request it belongs to.
fn on_stdio(tools: Value) -> String {
    let server = crate::stand_ins::entry(
        "library",
        json!({ "prefix": "", "approval": "allow", "exclusive": false }),
    );
    json!({ "mcpServers": { "books": server }, "tools": tools }).to_string()
}

async fn stdio_gateway(tools: Value) -> Gateway {
    let config = Config::parse(&on_stdio(tools))
        .unwrap()
        .relaying_questions();
    Gateway::start(config, Runtime::builder()).await.unwrap()
}

#[tokio::test]
async fn a_question_for_one_user_s_prompt_or_abandoned_call_reaches_no_other_user() {
    for is_prompt in [true, false] {
        let gateway = stdio_gateway(json!({ "other": { "timeout_ms": 100 } })).await;
        let listener = listen(&gateway).await;
        let one = over_http(&listener, "one", eras()[0].clone()).await;
        let two = over_http(&listener, "two", eras()[0].clone()).await;
        let asking = async {
            tokio::time::sleep(Duration::from_millis(300)).await;
            if is_prompt {
                one.get_prompt(from(json!({ "name": "books__asking" })).unwrap())
                    .await
                    .unwrap();
            } else {
                exec(&one, "await tools.other({message: 'Who?', delay_ms: 300})").await;
            }
        };
        tokio::join!(asking, exec(&two, "await tools.ask({delay_ms: 1200})"));
        assert_eq!(two.service().heard.lock().join("|"), "");
    }
}

#[tokio::test]
async fn a_question_outlives_another_call_that_times_out() {
    let gateway = stdio_gateway(json!({ "other": { "timeout_ms": 500 } })).await;
    let client = over_streams(&gateway, eras()[0].clone()).await;
    let script = "(await Promise.allSettled([tools.ask({message: 'slowly'}), tools.other({delay_ms: 5000})]))[0].value";
    assert_has(&exec(&client, script).await, &["red"]);
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn on_a_terminal_a_withdrawn_question_does_not_take_the_next_answer() {
    let here = crate::cli::folder(&[(
        "c.json",
        &on_stdio(json!({ "other": { "approval": "ask" } })),
    )]);
    let script = "await tools.ask({message: 'Colour?', withdraw_ms: 300}).catch(() => {});
        await tools.other({}).catch(error => text(error.kind)); text('over')";
    let mut terminal =
        crate::cli::Terminal::run(here.path(), &["run", "--config", "c.json", "-e", script]);
    terminal.answer("[a]lways, [N]o:", "n");
    // A reader that was left behind would have taken that line, and the approval this one.
    terminal.answer("", "y");
    assert_has(&terminal.read_until("over"), &["denied"]);
}
