//! A server's tools and results, of which we keep all that is usable.

use rmcp::model::{ListToolsRequest, RequestId, ServerResult, Tool};
use rmcp::{Peer, RoleClient, ServiceError};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::{lines, pages};
use crate::mcp_result::{McpResult, Parts};
use crate::output::{Body, Response};
use crate::{Output, ToolError};

#[derive(Default)]
pub(super) struct Listing {
    pub tools: Vec<Tool>,
    /// What is left out, and why.
    pub flaws: Vec<String>,
}

pub(super) async fn list_tools(peer: &Peer<RoleClient>) -> Result<Listing, ServiceError> {
    let pages = pages::read(peer, "tools", ListToolsRequest::with_param).await?;
    let mut listing = Listing::default();
    for mut tool in pages.items.into_iter().filter(is_for_the_model) {
        if tool.is_object() && tool["inputSchema"].is_null() {
            tool["inputSchema"] = json!({ "type": "object" });
        }
        match serde_path_to_error::deserialize::<_, Tool>(&tool) {
            Ok(tool) => listing.tools.push(tool),
            Err(error) => {
                let flaw = format!("the malformed tool {} is left out: {error}", tool["name"]);
                listing.flaws.push(flaw);
            }
        }
    }
    listing.flaws.extend(pages.flaw);
    Ok(listing)
}

/// An MCP app may keep a tool for its own view.
fn is_for_the_model(tool: &Value) -> bool {
    let visibility = tool["_meta"]["ui"]["visibility"].as_array();
    visibility.is_none_or(|callers| callers.contains(&"model".into()))
}

/// A tool's result, as far as it has to be read. Content of any kind is passed on as it is.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct CallResult<'a> {
    #[serde(borrow)]
    content: Option<Vec<&'a RawValue>>,
    structured_content: Option<&'a RawValue>,
    is_error: Option<bool>,
    result_type: Option<String>,
}

impl CallResult<'_> {
    /// `None` if it is not a tool's final result.
    fn response(self) -> Option<Response> {
        let is_final = self.result_type.is_none_or(|kind| kind == "complete");
        let has_data = self.content.is_some() || self.structured_content.is_some();
        let parts = Parts {
            content: self.content.unwrap_or_default(),
            structured: self.structured_content,
        };
        let are_blocks = parts
            .content
            .iter()
            .all(|block| block.get().starts_with('{'));
        if !is_final || !are_blocks || !(has_data || self.is_error.is_some()) {
            return None;
        }
        let output = Output::of(Body::Mcp(McpResult::of_parts(&parts)));
        if self.is_error != Some(true) {
            return Some(Ok(output));
        }
        let error = match output.whole_text() {
            reason if reason.is_empty() => ToolError::from("the tool failed, and gave no reason"),
            reason => reason.into(),
        };
        let Some(data) = parts.structured else {
            return Some(Err(error));
        };
        if lines::check_size(data.get()).is_ok()
            && let Ok(data) = serde_json::from_str::<Value>(data.get())
        {
            return Some(Err(error.with_data(data)));
        }
        Some(Err(error.without_its_data()))
    }
}

/// The reply to a call, taken apart before rmcp can parse it.
pub(super) struct CallReply {
    pub id: RequestId,
    pub response: Response,
}

impl CallReply {
    /// `None` for any other message.
    pub fn read(message: &str) -> Option<Self> {
        #[derive(Deserialize)]
        struct Reply<'a> {
            id: RequestId,
            #[serde(borrow)]
            result: CallResult<'a>,
        }
        let reply: Reply = serde_json::from_str(message).ok()?;
        Some(Self {
            id: reply.id,
            response: reply.result.response()?,
        })
    }
}

/// What rmcp gets in place of a reply whose result has gone to its call directly.
pub(super) fn stand_in(id: &RequestId) -> String {
    json!({ "jsonrpc": "2.0", "id": id, "result": {} }).to_string()
}

/// For a result that rmcp has parsed, as it does on a stream that was resumed.
pub(super) fn output(result: &ServerResult) -> Response {
    let result = serde_json::to_string(result)?;
    let response = serde_json::from_str(&result)
        .ok()
        .and_then(CallResult::response);
    response.unwrap_or_else(|| Err(malformed(&format!("{result:.200}"))))
}

pub(super) fn malformed(detail: &str) -> ToolError {
    ToolError::from(format!(
        "the tool ran, but its result is malformed: {detail}"
    ))
    .with_unknown_outcome()
}
