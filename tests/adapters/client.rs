//! rmcp's client in front of `exec` as an MCP server.

use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::*;
use rmcp::service::{ClientLifecycleMode, NotificationContext, RequestContext, RunningService};
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{ClientHandler, ClientServiceExt, ErrorData, RoleClient};
use serde_json::json;
use toolscript::mcp::{Gateway, Listener, Server};

use crate::stand_ins::entry;

/// Declines a call whose arguments say "no". Otherwise picks the choice that they name, or the first.
#[derive(Clone, Default)]
pub struct User {
    pub heard: Arc<Mutex<Vec<String>>>,
}

#[expect(deprecated, reason = "clients still offer roots")]
impl ClientHandler for User {
    async fn list_roots(
        &self,
        _: RequestContext<RoleClient>,
    ) -> Result<ListRootsResult, ErrorData> {
        Ok(ListRootsResult::new(vec![Root::new("file:///project")]))
    }

    fn get_info(&self) -> ClientConfig {
        let mut info = ClientConfig::new(
            ClientCapabilities::builder()
                .enable_elicitation()
                .enable_roots()
                .build(),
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
        if message.contains("slowly") {
            self.heard.lock().push(message);
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            return Ok(ElicitResult::new(ElicitationAction::Accept)
                .with_content(json!({ "decision": "red" })));
        }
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

pub type Client = RunningService<RoleClient, User>;

pub fn eras() -> [ClientLifecycleMode; 2] {
    [
        ClientLifecycleMode::Initialize,
        ClientLifecycleMode::Discover {
            preferred_versions: vec![ProtocolVersion::V_2026_07_28],
        },
    ]
}

pub async fn gateway() -> Gateway {
    let server = entry(
        "handshake",
        json!({ "prefix": "", "trusted": true, "deferred": false }),
    );
    crate::gateway::start(json!({ "mcpServers": { "m": server }, "limits": { "yield_ms": 60000 } }))
        .await
        .unwrap()
}

pub async fn over_streams(gateway: &Gateway, era: ClientLifecycleMode) -> Client {
    let (ours, theirs) = tokio::io::duplex(1 << 16);
    let (input, output) = tokio::io::split(theirs);
    tokio::spawn(Server::of_gateway(gateway).serve_streams(input, output));
    User::default()
        .serve_with_lifecycle(ours, era)
        .await
        .unwrap()
}

pub async fn listen(gateway: &Gateway) -> Listener {
    Server::of_gateway(gateway)
        .listen(
            "127.0.0.1:0".parse().unwrap(),
            vec!["one".into(), "two".into()],
        )
        .await
        .unwrap()
}

pub async fn over_http(listener: &Listener, token: &str, era: ClientLifecycleMode) -> Client {
    let config = StreamableHttpClientTransportConfig::with_uri(listener.url()).auth_header(token);
    User::default()
        .serve_with_lifecycle(StreamableHttpClientTransport::from_config(config), era)
        .await
        .unwrap()
}

pub fn call(name: &'static str, key: &str, value: &str) -> CallToolRequestParams {
    CallToolRequestParams::new(name)
        .with_arguments([(key.into(), value.into())].into_iter().collect())
}

pub async fn text(client: &Client, call: CallToolRequestParams) -> String {
    client.call_tool(call).await.unwrap().content[0]
        .as_text()
        .unwrap()
        .text
        .clone()
}

pub async fn exec(client: &Client, source: &str) -> String {
    text(client, call("exec", "source", source)).await
}

/// Sends a call of a stateless client, and gives the state that comes back with its questions.
pub async fn ask_once(client: &Client, call: &CallToolRequestParams) -> String {
    match client.call_tool_once(call.clone()).await.unwrap() {
        CallToolResponse::InputRequired(asked) => asked.request_state.unwrap(),
        other => panic!("{other:?}"),
    }
}
