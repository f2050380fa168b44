//! What a person chose for a server in VS Code's server list, tool picker and approval prompts.

use serde_json::Value;

use super::editor_state::strings;
use super::{ClientServer, Scope};
use crate::init::access::{Access, Permission, Verdict};

const ENABLED_SERVERS: &str = "mcp.enablement";
const PICKED_TOOLS: &str = "chat/selectedTools";
const ALLOWED_SERVERS: &str = "chat/servers/autoconfirm";
const ALLOWED_TOOLS: &str = "chat/autoconfirm";
const CACHE: &str = "mcpToolCache";
pub const KEYS: &[&str] = &[
    ENABLED_SERVERS,
    PICKED_TOOLS,
    ALLOWED_SERVERS,
    ALLOWED_TOOLS,
    CACHE,
];

/// A tool's id is `mcp_SERVER_TOOL`. VS Code cuts the server's part, and the whole, to these lengths.
const LONGEST_SERVER_PART: usize = 13;
const LONGEST_ID: usize = 64;

/// `databases` are those that hold, the person's first. The settings files have the last word on
/// whether a tool that is on is asked about, through `from_settings`.
pub fn verdict(
    databases: &[&Value],
    server: &ClientServer,
    default: Permission,
    from_settings: impl Fn(&mut Access),
) -> Verdict {
    let each = |key: &'static str| databases.iter().map(move |database| &database[key]);
    let mut switches = each(ENABLED_SERVERS).flat_map(pairs);
    if switches
        .rfind(|(id, _)| is_id_of(id, server))
        .is_some_and(|(_, is_on)| is_on == false)
    {
        return Verdict::turned_off();
    }

    let allowed: Vec<&str> = each(ALLOWED_TOOLS).flat_map(confirmed).collect();
    let picked: Vec<(&str, &Value)> = each(PICKED_TOOLS)
        .flat_map(|picker| pairs(&picker["toolEntries"]))
        .collect();
    let mut unpicked: Vec<&str> = each(PICKED_TOOLS)
        .flat_map(|picker| strings(&picker["disabledTools"]))
        .collect();
    unpicked.extend(
        picked
            .iter()
            .filter(|(_, is_on)| **is_on == false)
            .map(|(id, _)| id),
    );

    let cache = each(CACHE).flat_map(|cache| pairs(&cache["serverTools"]));
    let names = ToolNames::new(server, cache);
    if allowed
        .iter()
        .chain(&unpicked)
        .any(|id| names.is_ambiguous(id))
    {
        let reason = "VS Code's choices for its tools cannot be told from another server's";
        return Verdict::Guarded(reason.into());
    }

    let mut access = Access::new(default);
    if each(ALLOWED_SERVERS)
        .flat_map(confirmed)
        .any(|id| is_id_of(id, server))
    {
        access = Access::new(Permission::Allow);
    }
    for tool in allowed.iter().filter_map(|id| names.tool(id)) {
        access.add(&tool, Permission::Allow);
    }
    from_settings(&mut access);

    // Unticking one tool unticks its server too, and then only the ticked tools are on.
    if each(PICKED_TOOLS)
        .flat_map(unpicked_servers)
        .any(|id| is_id_of(id, server))
    {
        let if_on = std::mem::replace(&mut access, Access::new(Permission::Deny));
        let ticked = picked.iter().filter(|(_, is_on)| **is_on == true);
        for tool in ticked.filter_map(|(id, _)| names.tool(id)) {
            access.add(&tool, if_on.policy(&tool));
        }
    }
    for id in unpicked {
        if let Some(tool) = names.tool(id) {
            let cut_off = if id.len() == LONGEST_ID { "*" } else { "" };
            access.add(&format!("{tool}{cut_off}"), Permission::Deny);
        }
    }
    Verdict::Runs(access)
}

/// The ids are `mcp.config.usrlocal.NAME`, `mcp.config.ws0.NAME` and `workspace-dot-mcp.0.NAME`.
fn is_id_of(id: &str, server: &ClientServer) -> bool {
    let Some(file) = id
        .strip_suffix(server.name)
        .and_then(|rest| rest.strip_suffix('.'))
    else {
        return false;
    };
    let file = file.trim_end_matches(|c: char| c.is_ascii_digit());
    match server.scope {
        Scope::User => file == "mcp.config.usrlocal",
        Scope::Foreign => file == "workspace-dot-mcp.",
        Scope::Project | Scope::Local => file == "mcp.config.ws",
    }
}

/// The entries of a JavaScript `Map`.
fn pairs(list: &Value) -> impl DoubleEndedIterator<Item = (&str, &Value)> {
    let pairs = list.as_array().into_iter().flatten();
    pairs.filter_map(|pair| Some((pair[0].as_str()?, &pair[1])))
}

/// Older versions keep a list of ids, and newer ones an object.
fn confirmed(stored: &Value) -> impl Iterator<Item = &str> {
    let members = stored.as_object().into_iter().flatten();
    let members = members.filter(|(_, entry)| **entry == true || entry["confirmed"] == true);
    strings(stored).chain(members.map(|(id, _)| id.as_str()))
}

fn unpicked_servers(picker: &Value) -> impl Iterator<Item = &str> {
    let unticked = pairs(&picker["toolSetEntries"]).filter(|(_, is_on)| **is_on == false);
    strings(&picker["disabledToolSets"]).chain(unticked.map(|(id, _)| id))
}

/// Turns VS Code's tool ids back into a server's own names.
struct ToolNames<'a> {
    /// Made from the name that the server announced, or else from its name in the file.
    prefix: String,
    /// Another server has the same prefix, so VS Code numbers them in the order that they start.
    is_shared: bool,
    cached: &'a [Value],
}

impl<'a> ToolNames<'a> {
    fn new(server: &ClientServer, cache: impl Iterator<Item = (&'a str, &'a Value)>) -> Self {
        let (own, others): (Vec<_>, Vec<_>) = cache.partition(|(id, _)| is_id_of(id, server));
        let entry = own.last().map_or(&Value::Null, |(_, entry)| entry);
        let prefix_of =
            |entry: &Value, name: &str| prefix(entry["serverName"].as_str().unwrap_or(name));
        let own_prefix = prefix_of(entry, server.name);
        let name_in = |id: &'a str| id.splitn(4, '.').last().unwrap_or(id);
        Self {
            is_shared: others
                .iter()
                .any(|(id, other)| prefix_of(other, name_in(id)) == own_prefix),
            prefix: own_prefix,
            cached: entry["tools"].as_array().map_or(&[], Vec::as_slice),
        }
    }

    fn is_ambiguous(&self, id: &str) -> bool {
        // The number may take the place of the prefix's last character.
        self.is_shared && id.starts_with(&self.prefix[..self.prefix.len() - 1])
    }

    fn tool(&self, id: &str) -> Option<String> {
        let name = id.strip_prefix(&self.prefix)?.strip_prefix('_')?;
        let cached = self.cached.iter().find(|tool| tool["name"] == name);
        let own_name = cached.and_then(|tool| tool["serverToolName"].as_str());
        Some(own_name.unwrap_or(name).into())
    }
}

fn prefix(server_name: &str) -> String {
    let unsafe_runs = regex::regex!("[^a-z0-9_.-]+");
    let lower = server_name.to_lowercase();
    let mut part = unsafe_runs.replace_all(&lower, "_").replace('.', "_");
    part.truncate(LONGEST_SERVER_PART);
    format!("mcp_{part}")
}
