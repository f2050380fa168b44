//! A small agent for any OpenAI-compatible endpoint, with Code Mode.
//!
//! ```sh
//! OPENAI_BASE_URL=http://localhost:11434/v1 MODEL=qwen3 cargo run --example agent -- "Review src/clip.rs"
//! ```

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use toolscript::{Output, Provider, Runtime, Session, Tool, ToolError};

type Failure = Box<dyn std::error::Error>;

const MAX_TURNS: usize = 30;

#[derive(Deserialize, JsonSchema)]
struct At {
    path: PathBuf,
}

#[derive(Deserialize, JsonSchema)]
struct Skill {
    name: String,
}

#[derive(Deserialize, JsonSchema)]
struct Goal {
    status: Status,
    summary: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Status {
    Complete,
    Blocked,
}

fn inside(root: &Path, path: &Path) -> Result<PathBuf, ToolError> {
    let real = root.join(path).canonicalize()?;
    if real.starts_with(root.canonicalize()?) {
        Ok(real)
    } else {
        Err("the path is outside the project".into())
    }
}

fn names(folder: &Path) -> std::io::Result<Vec<String>> {
    let mut names = std::fs::read_dir(folder)?
        .map(|entry| Ok(entry?.file_name().display().to_string()))
        .collect::<std::io::Result<Vec<_>>>()?;
    names.sort();
    Ok(names)
}

/// A session with file tools for `project`, the skills in `skills`, and `update_goal`.
pub fn session(project: &Path, skills: &Path) -> Result<Session, Failure> {
    let [reading, listing, sizing, skills] =
        [project, project, project, skills].map(Path::to_owned);
    let read_file = Tool::new("read_file", "Read a text file.", move |At { path }, _| {
        let path = inside(&reading, &path);
        async { Ok(tokio::fs::read_to_string(path?).await?) }
    });
    let list_folder = Tool::new("list_folder", "List a folder.", move |At { path }, _| {
        std::future::ready(inside(&listing, &path).and_then(|path| Ok(names(&path)?)))
    });
    let file_size = Tool::new(
        "file_size",
        "Give the size of a file in bytes.",
        move |At { path }, _| {
            let path = inside(&sizing, &path);
            async { Ok(tokio::fs::metadata(path?).await?.len()) }
        },
    );
    // By their names, `skill` is retained, and `update_goal` is a retained barrier.
    let about = format!(
        "Load instructions. The skills are: {}.",
        names(&skills)?.join(", ").replace(".md", "")
    );
    let skill = Tool::new("skill", about, move |Skill { name }, _| {
        let path = inside(&skills, Path::new(&format!("{name}.md")));
        async { Ok(tokio::fs::read_to_string(path?).await?) }
    });
    let was_blocked = Arc::new(AtomicBool::new(false));
    let update_goal = Tool::new(
        "update_goal",
        "Say that the goal is met, or that you are blocked.",
        move |goal: Goal, _| {
            std::future::ready(Ok(match goal.status {
                Status::Blocked if !was_blocked.swap(true, Ordering::Relaxed) => {
                    Output::new("Try another way first.")
                }
                _ => Output::new(goal.summary).terminate_turn(),
            }))
        },
    );
    Ok(Runtime::builder()
        .tools([
            read_file,
            list_folder,
            file_size.deferred(),
            skill,
            update_goal,
        ])
        .build()?
        .session())
}

/// Talks to the model until it answers without a call, or a proposal terminates the turn.
pub async fn run(
    session: &Session,
    base_url: &str,
    model: &str,
    goal: &str,
) -> Result<String, Failure> {
    let (http, key) = (
        reqwest::Client::new(),
        std::env::var("OPENAI_API_KEY").unwrap_or_default(),
    );
    let tools = Provider::OpenAiChat.tools(&session.definitions());
    let mut messages = vec![json!({ "role": "user", "content": goal })];
    for _ in 0..MAX_TURNS {
        let request = http
            .post(format!("{base_url}/chat/completions"))
            .bearer_auth(&key);
        let request =
            request.json(&json!({ "model": model, "messages": messages, "tools": tools }));
        let reply = request
            .send()
            .await?
            .error_for_status()?
            .json::<Value>()
            .await?["choices"][0]["message"]
            .clone();
        let mut reports = Vec::new();
        for call in reply["tool_calls"].as_array().into_iter().flatten() {
            let [id, name, args] = [
                &call["id"],
                &call["function"]["name"],
                &call["function"]["arguments"],
            ]
            .map(|text| text.as_str().unwrap_or_default());
            let report = session
                .call(name, serde_json::from_str(args).unwrap_or(args.into()))
                .id(id)
                .await;
            if report.terminates_turn() {
                return Ok(report
                    .retained()
                    .pop()
                    .map(|proposal| proposal.output)
                    .unwrap_or_default());
            }
            reports.push(report);
        }
        if reports.is_empty() {
            return Ok(reply["content"].as_str().unwrap_or_default().into());
        }
        messages.push(reply);
        messages.extend(Provider::OpenAiChat.results(&reports));
    }
    Err(format!("no answer in {MAX_TURNS} turns").into())
}

#[cfg(not(test))]
#[tokio::main]
async fn main() -> Result<(), Failure> {
    let setting = |name| std::env::var(name).map_err(|_| format!("set {name}"));
    let goal = std::env::args()
        .nth(1)
        .ok_or("give the goal as an argument")?;
    let session = session(
        Path::new("."),
        &Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/skills"),
    )?;
    let answer = run(
        &session,
        setting("OPENAI_BASE_URL")?.trim_end_matches('/'),
        &setting("MODEL")?,
        &goal,
    )
    .await?;
    println!("{}", toolscript::printable(&answer));
    Ok(())
}
