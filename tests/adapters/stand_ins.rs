//! This test program doubles as an MCP server and as Qwen Code, when `STAND_IN` says so.

use std::io::{BufRead, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use rmcp::model::*;
use rmcp::service::{RequestContext, SubscriptionContext};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde_json::{Value, json};

ctor::declarative::ctor! {
    #[ctor(unsafe)]
    fn stand_in() {
        let Ok(role) = std::env::var("STAND_IN") else { return };
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        match role.as_str() {
            "task" => tokio.block_on(task()),
            "raw" => raw(),
            "conversation" => conversation(),
            "library" => tokio.block_on(async {
                let server = crate::relaying::Library { stateless: false };
                let _ = server.serve(rmcp::transport::stdio()).await.unwrap().waiting().await;
            }),
            _ => tokio.block_on(async {
                let server = Mock { stateless: role == "stateless", ..Mock::default() };
                let _ = server.serve(rmcp::transport::stdio()).await.unwrap().waiting().await;
                if role == "stubborn" {
                    std::future::pending::<()>().await;
                }
            }),
        }
        std::process::exit(0);
    }
}

/// A configuration entry that starts the mock server.
pub fn entry(role: &str, more: Value) -> Value {
    let mut entry =
        json!({ "command": std::env::current_exe().unwrap(), "env": { "STAND_IN": role } });
    entry
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    entry
}

#[derive(Clone, Default)]
pub struct Mock {
    stateless: bool,
    grown: Arc<AtomicBool>,
    grew: Arc<tokio::sync::Notify>,
    cancelled: Arc<AtomicBool>,
    has_listened: Arc<AtomicBool>,
    counter: Arc<std::sync::atomic::AtomicUsize>,
}

#[expect(deprecated, reason = "servers still ask for roots")]
impl Mock {
    async fn roots(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> CallToolResponse {
        let roots = match call.input_responses {
            _ if context.client_capabilities().unwrap().roots.is_none() => "none".into(),
            Some(answers) => json!(answers).to_string(),
            None if self.stateless => {
                let question = ("where".into(), InputRequest::ListRoots(Default::default()));
                return InputRequiredResult::new(Some([question].into()), None).into();
            }
            None => json!(context.peer.list_roots().await.unwrap()).to_string(),
        };
        CallToolResult::success(vec![ContentBlock::text(roots)]).into()
    }
}

impl ServerHandler for Mock {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(
            ServerCapabilities::builder()
                .enable_tools()
                .enable_tool_list_changed()
                .build(),
        )
    }

    fn supported_protocol_versions(&self) -> std::borrow::Cow<'static, [ProtocolVersion]> {
        if self.stateless {
            vec![ProtocolVersion::V_2026_07_28].into()
        } else {
            ProtocolVersion::KNOWN_VERSIONS.into()
        }
    }

    /// One tool a page, and more pages than rmcp reads by default.
    async fn list_tools(
        &self,
        page: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let named = ["look", "count", "die", "grow", "hang"]
            .into_iter()
            .chain(self.grown.load(Relaxed).then_some("added"));
        let names: Vec<String> = (0..70)
            .map(|n| format!("filler{n}"))
            .chain(named.map(String::from))
            .collect();
        let at = page
            .and_then(|page| page.cursor)
            .map_or(0, |cursor| cursor.parse().unwrap());
        let mut tool = Tool::new(names[at].clone(), "", JsonObject::new());
        if !names[at].starts_with("filler") {
            tool = tool.annotate(ToolAnnotations::new().read_only(names[at] == "look"));
        }
        let mut list = ListToolsResult::with_all_items(vec![tool]);
        list.next_cursor = (at + 1 < names.len()).then(|| (at + 1).to_string());
        Ok(list)
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        if call
            .arguments
            .as_ref()
            .is_some_and(|args| args.contains_key("roots"))
        {
            return Ok(self.roots(call, context).await);
        }
        if let Some(ms) = call
            .arguments
            .as_ref()
            .and_then(|args| args.get("ms")?.as_u64())
        {
            tokio::time::sleep(std::time::Duration::from_millis(ms)).await;
        }
        match &*call.name {
            "count" => {
                return Ok(CallToolResult::success(vec![ContentBlock::text(
                    (self.counter.fetch_add(1, Relaxed) + 1).to_string(),
                )])
                .into());
            }
            "die" => {
                eprintln!("last words");
                std::process::exit(1);
            }
            "grow" => {
                self.grown.store(true, Relaxed);
                self.grew.notify_one();
                if !self.stateless {
                    context.peer.notify_tool_list_changed().await.unwrap();
                }
            }
            "hang" => {
                let progress =
                    ProgressNotificationParam::new(context.meta.get_progress_token().unwrap(), 1.0);
                // This fails if the cancellation overtakes it.
                let _ = context
                    .peer
                    .notify_progress(progress.with_message("hanging"))
                    .await;
                context.ct.cancelled().await;
                self.cancelled.store(true, Relaxed);
            }
            _ => {}
        }
        let env: Vec<String> = std::env::vars().map(|(name, _)| name).collect();
        let state = json!({ "pid": std::process::id(), "env": env, "cancelled": self.cancelled.load(Relaxed), "args": std::env::args().skip(1).collect::<Vec<_>>() });
        Ok(CallToolResult::structured(state).into())
    }

    fn accepted_subscription_filter(
        &self,
        asked: &SubscriptionFilter,
    ) -> Option<SubscriptionFilter> {
        Some(asked.clone())
    }

    async fn listen(&self, context: SubscriptionContext) -> Result<(), ErrorData> {
        // The first subscription is dropped, as a proxy would.
        if !self.has_listened.swap(true, Relaxed) {
            return Ok(());
        }
        self.grew.notified().await;
        context.sink().notify_tool_list_changed().await.unwrap();
        context.cancelled().await;
        Ok(())
    }
}

/// Runs its prompt as a script through the gateway in its settings, and prints what it was given.
async fn task() {
    let (args, path): (Vec<String>, _) = (
        std::env::args().skip(1).collect(),
        std::env::var("QWEN_CODE_SYSTEM_SETTINGS_PATH").unwrap(),
    );
    let settings: Value = serde_json::from_slice(&std::fs::read(&path).unwrap()).unwrap();
    let gateway = &settings["mcpServers"]["toolscript"];
    let token = gateway["headers"]["Authorization"]
        .as_str()
        .unwrap()
        .trim_start_matches("Bearer ");
    let http = StreamableHttpClientTransportConfig::with_uri(gateway["httpUrl"].as_str().unwrap())
        .auth_header(token);
    let client = ().serve(StreamableHttpClientTransport::from_config(http)).await.unwrap();
    let source = args.last().unwrap().trim_start_matches("--prompt=");
    let defaults = std::env::var("QWEN_CODE_SYSTEM_DEFAULTS_PATH").unwrap();
    println!(
        "{}",
        json!({ "args": args, "path": path, "defaults": defaults, "settings": settings, "direct": std::env::var("NO_PROXY").ok(), "pid": std::process::id() })
    );
    eprintln!("grumble");
    let call = CallToolRequestParams::new("exec")
        .with_arguments([("source".into(), source.into())].into_iter().collect());
    client.call_tool(call).await.unwrap();
}

/// Says back each message, a byte at a time and amid noise.
fn conversation() {
    for line in std::io::stdin().lock().lines() {
        let message: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let said = message["message"]["content"].as_str().unwrap();
        eprintln!("heard {said}");
        let blocks = json!([{ "type": "thinking", "thinking": "```exec\ntools.step()\n```" }, { "type": "text", "text": said }]);
        let result = match said {
            "exit" => std::process::exit(3),
            "orphan" => {
                let mut orphan = std::process::Command::new("sleep");
                #[cfg(unix)]
                std::os::unix::process::CommandExt::process_group(&mut orphan, 0);
                std::process::exit(orphan.arg("5").spawn().map_or(1, |_| 4))
            }
            "surrogate" => {
                println!(r#"{{"type":"result","session_id":"s","error":"a\ud83d"}}"#);
                continue;
            }
            "silence" => continue,
            "object" => {
                json!({ "type": "result", "subtype": "error_during_execution", "error": { "message": "bad" } })
            }
            "string" => {
                json!({ "type": "result", "subtype": "error_during_execution", "error": "worse" })
            }
            _ => {
                json!({ "type": "result", "subtype": "success", "result": said, "usage": { "input_tokens": 7 } })
            }
        };
        let init = json!({ "type": "system", "subtype": "init", "session_id": std::process::id().to_string() });
        let assistant = json!({ "type": "assistant", "message": { "content": blocks } });
        for byte in
            format!("{init}\r\nnot JSON\n{{\"type\":\"novel\"}}\n[]\n{assistant}\n{result}\n")
                .bytes()
        {
            std::io::stdout()
                .write_all(&[byte])
                .and_then(|()| std::io::stdout().flush())
                .unwrap();
        }
    }
}

/// What a server with one good tool and one malformed answers.
pub fn plain_result(request: &Value, cursor: &str) -> Value {
    match request["method"].as_str() {
        Some("initialize") => json!({
            "protocolVersion": "2025-06-18", "capabilities": { "tools": {} }, "serverInfo": { "name": "m", "version": "1" },
            "instructions": "Dates are day first.",
        }),
        Some("tools/list") if cursor == "null" => {
            json!({ "tools": [{ "name": "say", "inputSchema": { "type": "null" } }] })
        }
        Some("tools/list") => {
            json!({ "tools": [{ "name": "bare", "inputSchema": 5 }, { "name": "say" }, { "name": "view", "_meta": { "ui": { "visibility": ["app"] } } }], "nextCursor": cursor })
        }
        _ => json!({ "content": [] }),
    }
}

/// Answers a call with its `members` in Latin-1, after some junk. Once called, it lists no more.
fn raw() {
    let (cursor, mut was_called) = (std::env::args().nth(1).unwrap(), false);
    for line in std::io::stdin().lock().lines() {
        let request: Value = serde_json::from_str(&line.unwrap()).unwrap();
        let Some(id) = request.get("id") else {
            continue;
        };
        if let Some(line) = request["params"]["arguments"].get("line") {
            println!("{line}");
            continue;
        }
        if let Some(count) = request["params"]["arguments"]["numbers"].as_u64() {
            println!("{}", numbers(id, count as usize));
            continue;
        }
        let given = request["params"]["arguments"]["members"].as_str();
        was_called |= given.is_some();
        let members = match given {
            Some(news) if news.starts_with("\"method\"") => {
                println!(r#"{{"jsonrpc":"2.0",{news}}}"#);
                r#""result":{}"#.into()
            }
            Some(members) => members.into(),
            None if was_called => r#""result":{}"#.into(),
            None => format!("\"result\":{}", plain_result(&request, &cursor)),
        };
        let lines = format!(
            "ready ÿ\n\n{{\"id\":{id},\"level\":1}}\n{{{members},\"jsonrpc\":\"2.0\",\"id\":{id}}}\n"
        );
        std::io::stdout()
            .write_all(&lines.chars().map(|c| c as u8).collect::<Vec<_>>())
            .unwrap();
    }
}

/// A reply whose structured content has this many numbers.
pub fn numbers(id: &Value, count: usize) -> String {
    let numbers = "1,".repeat(count - 1);
    format!(
        r#"{{"jsonrpc":"2.0","id":{id},"result":{{"content":[],"structuredContent":{{"n":[{numbers}1]}}}}}}"#
    )
}
