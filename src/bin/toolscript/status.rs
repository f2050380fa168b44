//! `toolscript status`.

use std::process::ExitCode;

use serde_json::json;
use toolscript::mcp::{Gateway, ServerState, ServerStatus};

use crate::{Outcome, terminal};

pub async fn show(gateway: &Gateway, as_json: bool) -> Outcome {
    // The mistake is among the problems too.
    let has_mistake = gateway.started().await.is_err();
    let servers = gateway.status();
    let mut others = gateway.problems().borrow().clone();
    others.retain(|problem| {
        !servers
            .iter()
            .any(|server| server.problems.contains(problem))
    });
    if as_json {
        terminal::print(&json!({ "servers": servers, "problems": others }).to_string())?;
    } else {
        let name = |server: &ServerStatus| server.name.escape_debug().to_string();
        let width = servers
            .iter()
            .map(|server| name(server).chars().count())
            .max()
            .unwrap_or(0);
        for server in &servers {
            terminal::print(&format!("{:width$}  {}", name(server), headline(server)))?;
            // The problem of a login has its command already.
            let remedy = match server.state {
                ServerState::NeedsLogin => None,
                _ => server.remedy.as_ref(),
            };
            for line in server
                .problems
                .iter()
                .chain(remedy)
                .flat_map(|text| text.lines())
            {
                terminal::print(&format!("    {line}"))?;
            }
        }
        others.iter().for_each(terminal::warn);
    }
    let is_well =
        |server: &ServerStatus| matches!(server.state, ServerState::Ready | ServerState::Disabled);
    Ok(if servers.iter().all(is_well) && !has_mistake {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn headline(server: &ServerStatus) -> String {
    match server.state {
        ServerState::Ready => {
            let tools = terminal::count(server.tools.len(), "tool");
            format!(
                "ready, {tools}, started in {} ms",
                server.startup_ms.unwrap_or_default()
            )
        }
        ServerState::Starting => "still starting".into(),
        ServerState::NeedsLogin => "needs a login".into(),
        ServerState::Disabled => "turned off".into(),
        _ => "down".into(),
    }
}
