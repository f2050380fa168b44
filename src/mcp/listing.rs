//! A session's top-level tools, as an MCP client gets them.

use rmcp::model::{MetaObject, Tool, ToolAnnotations};

use crate::catalog::{EXEC, WAIT};
use crate::{Definition, Session};

/// Claude Code cuts a description at 4,096.
const DESCRIPTION_UNITS: usize = 4096;

/// `asks_about_writes` says that no write runs unless the client's user has allowed it.
pub(super) fn tools(session: &Session, client: &str, asks_about_writes: bool) -> Vec<Tool> {
    // Codex shows a description of any length, and drops those inside a large schema.
    let description_units = (!client.starts_with("codex")).then_some(DESCRIPTION_UNITS);
    let tool = |definition: Definition| {
        let schema: rmcp::model::JsonObject =
            serde_json::from_value(definition.input_schema).unwrap_or_default();
        let mut tool = Tool::new(definition.name, definition.description, schema);
        // A client asks its user about, or refuses, a tool that may do harm. That would ask twice
        // for a script whose writes we ask about, and for a wait, which starts nothing.
        let harmless = ToolAnnotations::new()
            .read_only(false)
            .destructive(false)
            .open_world(false);
        tool.annotations = Some(match &*tool.name {
            WAIT => harmless,
            EXEC if asks_about_writes => harmless,
            name if session.is_read_only(name) => ToolAnnotations::new().read_only(true),
            _ => ToolAnnotations::new().read_only(false),
        });
        // Claude Code would otherwise defer the few tools that stand for all the others.
        let always_load = [("anthropic/alwaysLoad".to_owned(), true.into())];
        tool.meta = Some(MetaObject(always_load.into_iter().collect()));
        tool
    };
    session
        .definitions_within(description_units)
        .into_iter()
        .map(tool)
        .collect()
}
