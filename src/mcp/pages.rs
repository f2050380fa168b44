//! A server's lists, of which we keep all that is usable.

use std::collections::HashSet;

use rmcp::model::{ClientRequest, PaginatedRequestParams};
use rmcp::{Peer, RoleClient, ServiceError};
use serde_json::{Value, json};

const MAX_PAGES: usize = 10_000;

#[derive(Default)]
pub(super) struct Pages {
    pub items: Vec<Value>,
    /// Why some items may be missing.
    pub flaw: Option<String>,
}

/// Reads every page. `member` is where a page has its items, such as `tools`.
pub(super) async fn read<R: Into<ClientRequest>>(
    peer: &Peer<RoleClient>,
    member: &str,
    request: impl Fn(PaginatedRequestParams) -> R,
) -> Result<Pages, ServiceError> {
    let (mut pages, mut cursor, mut seen) = (Pages::default(), None, HashSet::new());
    loop {
        // An empty cursor is a cursor, but some servers mean the end by it.
        let may_be_past_the_end = cursor.as_deref() == Some("");
        let request = request(PaginatedRequestParams::default().with_cursor(cursor)).into();
        let mut page = match peer.send_request(request).await {
            Err(ServiceError::McpError(_)) if may_be_past_the_end => return Ok(pages),
            page => json!(page?),
        };
        let Some(Value::Array(mut items)) = page.get_mut(member).map(Value::take) else {
            return Err(ServiceError::UnexpectedResponse);
        };
        let next = page["nextCursor"].as_str();
        let repeats = next.is_some_and(|next| !seen.insert(next.to_owned()));
        if repeats {
            items.retain(|item| !pages.items.contains(item));
        }
        pages.items.extend(items);
        if repeats && next == Some("") {
            return Ok(pages);
        }
        if repeats || seen.len() >= MAX_PAGES {
            pages.flaw = Some(format!(
                "its list of {member} never ends, so some may be missing"
            ));
            return Ok(pages);
        }
        let Some(next) = next else {
            if !page["nextCursor"].is_null() {
                pages.flaw = Some(format!(
                    "its nextCursor is not a string, so some {member} may be missing"
                ));
            }
            return Ok(pages);
        };
        cursor = Some(next.to_owned());
    }
}
