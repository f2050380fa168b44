//! A server's lists and results, of which we keep all that is usable.

use std::collections::HashSet;

use rmcp::model::{ListToolsRequest, PaginatedRequestParams, ServerResult, Tool};
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Value, json};

use crate::{Output, ToolError};

const LIST_PAGES: usize = 10_000;

#[derive(Default)]
pub(super) struct Listing {
    pub tools: Vec<Tool>,
    /// What is left out, and why.
    pub flaws: Vec<String>,
}

pub(super) async fn list_tools(peer: &Peer<RoleClient>) -> Result<Listing, ServiceError> {
    let (mut listing, mut cursor, mut seen) = (Listing::default(), None, HashSet::new());
    loop {
        // An empty cursor is a cursor, but some servers mean the end by it.
        let may_be_past_the_end = cursor.as_deref() == Some("");
        let request =
            ListToolsRequest::with_param(PaginatedRequestParams::default().with_cursor(cursor));
        let mut page = match peer.send_request(request.into()).await {
            Err(ServiceError::McpError(_)) if may_be_past_the_end => return Ok(listing),
            page => json!(page?),
        };
        let Some(Value::Array(tools)) = page.get_mut("tools").map(Value::take) else {
            return Err(ServiceError::UnexpectedResponse);
        };
        let next = page["nextCursor"].as_str();
        let repeats = next.is_some_and(|next| !seen.insert(next.to_owned()));
        let is_known = |flaw: &String, listing: &Listing| repeats && listing.flaws.contains(flaw);
        for mut tool in tools.into_iter().filter(is_for_the_model) {
            if tool.is_object() && tool["inputSchema"].is_null() {
                tool["inputSchema"] = json!({ "type": "object" });
            }
            match serde_path_to_error::deserialize::<_, Tool>(&tool) {
                Ok(tool) if repeats && listing.tools.contains(&tool) => {}
                Ok(tool) => listing.tools.push(tool),
                Err(error) => {
                    let flaw = format!("the malformed tool {} is left out: {error}", tool["name"]);
                    if !is_known(&flaw, &listing) {
                        listing.flaws.push(flaw);
                    }
                }
            }
        }
        if repeats && next == Some("") {
            return Ok(listing);
        }
        if repeats || seen.len() >= LIST_PAGES {
            listing
                .flaws
                .push("its list of tools never ends, so some may be missing".into());
            return Ok(listing);
        }
        let Some(next) = next else {
            if !matches!(page["nextCursor"], Value::Null | Value::String(_)) {
                listing
                    .flaws
                    .push("its nextCursor is not a string, so some tools may be missing".into());
            }
            return Ok(listing);
        };
        cursor = Some(next.to_owned());
    }
}

/// An MCP app may keep a tool for its own view.
fn is_for_the_model(tool: &Value) -> bool {
    let visibility = tool["_meta"]["ui"]["visibility"].as_array();
    visibility.is_none_or(|callers| callers.contains(&"model".into()))
}

/// Content of a kind that rmcp does not know is passed on as it is.
pub(super) fn output(result: ServerResult) -> Result<Output, ToolError> {
    let (content, structured, is_error) = match result {
        ServerResult::CallToolResult(result) => {
            let content = result
                .content
                .into_iter()
                .map(serde_json::to_value)
                .collect::<Result<_, _>>()?;
            (content, result.structured_content, result.is_error)
        }
        other => {
            let raw = json!(other);
            match (&raw["content"], &raw["isError"]) {
                (Value::Array(content), flag @ (Value::Null | Value::Bool(_)))
                    if content.iter().all(Value::is_object) =>
                {
                    (
                        content.clone(),
                        raw.get("structuredContent").cloned(),
                        flag.as_bool(),
                    )
                }
                _ => return Err(malformed(&format!("{:.200}", raw.to_string()))),
            }
        }
    };
    let output = Output::mcp(content, structured);
    match is_error {
        Some(true) if output.whole_text().is_empty() => {
            Err("the tool failed, and gave no reason".into())
        }
        Some(true) => Err(output.whole_text().into()),
        _ => Ok(output),
    }
}

pub(super) fn malformed(detail: &str) -> ToolError {
    ToolError::from(format!(
        "the tool ran, but its result is malformed: {detail}"
    ))
    .with_unknown_outcome()
}
