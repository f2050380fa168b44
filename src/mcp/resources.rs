//! A server's resources, as two more of its tools.

use rmcp::ServiceError;
use rmcp::model::{
    ErrorCode, ListResourceTemplatesRequest, ListResourcesRequest, MetaObject, ReadResourceResult,
    Tool, ToolAnnotations,
};
use serde_json::{Value, json};

use super::config::ServerConfig;
use super::connection::Connection;
use super::pages::{self, Pages};
use crate::{Output, ToolError};

/// In the `_meta` of those two.
const MARK: &str = "toolscript/resources";

#[derive(Clone, Copy)]
pub(super) enum Operation {
    List,
    Read,
}

impl Operation {
    pub fn of(tool: &Tool) -> Option<Self> {
        match tool.meta.as_ref()?.get(MARK)?.as_str()? {
            "list_resources" => Some(Self::List),
            _ => Some(Self::Read),
        }
    }
}

/// Adds the two, each unless the server has a tool of that name.
pub(super) fn add_tools(server: &ServerConfig, tools: &mut Vec<Tool>) {
    let name = &server.name;
    let uri =
        json!({ "type": "string", "description": "A resource's URI, or a template filled in" });
    let own = [
        (
            "list_resources",
            format!(
                "Lists the resources of {name}: `json()` is {{resources: {{uri, name, description?, mimeType?}}[], resourceTemplates: {{uriTemplate, name}}[]}}."
            ),
            json!({ "type": "object", "properties": {} }),
        ),
        (
            "read_resource",
            format!(
                "Reads a resource of {name}: `output` is its text, and `content[n].resource` is {{uri, mimeType?, text?, blob?}}."
            ),
            json!({ "type": "object", "properties": { "uri": uri }, "required": ["uri"] }),
        ),
    ];
    for (operation, description, schema) in own {
        // Several servers may have no prefix.
        let name = match &*server.rules.prefix {
            "" => format!("mcp__{name}__{operation}"),
            _ => operation.into(),
        };
        if let Value::Object(schema) = schema
            && tools.iter().all(|tool| tool.name != name)
        {
            let mut tool = Tool::new(name, description, schema)
                .annotate(ToolAnnotations::new().read_only(true));
            tool.meta = Some(MetaObject(
                [(MARK.into(), operation.into())].into_iter().collect(),
            ));
            tools.push(tool);
        }
    }
}

pub(super) async fn list(connection: &Connection) -> Result<Output, ToolError> {
    connection.update_roots().await;
    let peer = &connection.peer;
    let (resources, templates) = tokio::join!(
        pages::read(peer, "resources", ListResourcesRequest::with_param),
        pages::read(
            peer,
            "resourceTemplates",
            ListResourceTemplatesRequest::with_param
        ),
    );
    let mut lists = json!({});
    for (member, list) in [("resources", resources), ("resourceTemplates", templates)] {
        let pages = match list {
            Ok(pages) => pages,
            // Many servers have only one of the two lists.
            Err(ServiceError::McpError(error)) if error.code == ErrorCode::METHOD_NOT_FOUND => {
                Pages::default()
            }
            Err(error) => {
                let cause = connection.note_failure(&error);
                return Err(format!("the resources were not listed: {cause}").into());
            }
        };
        lists[member] = pages.items.into();
        if let Some(flaw) = pages.flaw {
            lists["warning"] = flaw.into();
        }
    }
    Ok(Output::mcp(Vec::new(), Some(lists)))
}

pub(super) fn contents(read: ReadResourceResult) -> Output {
    let blocks = read
        .contents
        .iter()
        .map(|resource| json!({ "type": "resource", "resource": resource }));
    Output::mcp(blocks.collect(), None)
}
