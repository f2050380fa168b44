//! Runs an entry's `headersHelper`.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::io::AsyncReadExt;
use tokio::process::Command;

use crate::child::Child;
use crate::mcp::web::{self, Headers};

const ANSWERS_WITHIN: Duration = Duration::from_secs(10);
const OUTPUT_BYTES: u64 = 1 << 20;

/// The helper gets our environment, and Claude Code's names for the server and its URL.
pub(super) async fn headers(helper: &str, server: &str, url: &str) -> Result<Headers, String> {
    let mut command = shell(helper);
    command
        .env_remove("TOOLSCRIPT_TOKEN")
        .env("CLAUDE_CODE_MCP_SERVER_NAME", server)
        .env("CLAUDE_CODE_MCP_SERVER_URL", url);
    let printed = tokio::time::timeout(ANSWERS_WITHIN, run(&mut command)).await;
    let late = |_| Err(format!("it took over {} s", ANSWERS_WITHIN.as_secs()));
    let headers = printed.unwrap_or_else(late).and_then(|printed| {
        // The parser's own message could quote a token.
        let given: BTreeMap<String, String> =
            serde_json::from_str(printed.trim_start_matches('\u{feff}'))
                .map_err(|_| "it did not print a JSON object of strings")?;
        web::headers(&given)
    });
    headers.map_err(|why| format!("its headersHelper failed: {why}"))
}

#[cfg(unix)]
fn shell(line: &str) -> Command {
    let mut command = Command::new("sh");
    command.args(["-c", line]);
    command
}

/// `cmd` does not undo the escapes of an ordinary argument. With `/S` it only drops the outer quotes.
#[cfg(windows)]
fn shell(line: &str) -> Command {
    let mut command = Command::new("cmd");
    command.raw_arg(format!("/D /S /C \"{line}\""));
    command
}

async fn run(command: &mut Command) -> Result<String, String> {
    let (mut child, _, stdout) = Child::start(command, 0).map_err(|error| error.to_string())?;
    let (mut stdout, mut printed) = (stdout.take(OUTPUT_BYTES), String::new());
    let ended = tokio::try_join!(stdout.read_to_string(&mut printed), child.wait());
    match ended.map_err(|error| error.to_string())? {
        (_, status) if status.success() => Ok(printed),
        (_, status) => Err(child.stderr.explain(status).await),
    }
}
