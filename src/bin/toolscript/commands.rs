//! What each subcommand does.

use std::io::{IsTerminal, Read};
use std::net::SocketAddr;
use std::path::Path;
use std::process::ExitCode;

use serde_json::{Value, json};
use toolscript::mcp::{Config, Gateway, Server};
use toolscript::qwen::{self, Qwen, Task};
use toolscript::{CancellationToken, Ending, Limits, Runtime, Session};

use crate::{Command, Outcome, QwenTask, Run, Tools, files, interruption, terminal};

const INTERRUPTED: u8 = 130;

pub async fn execute(command: Command) -> Outcome {
    if let Command::Init(options) = &command {
        return crate::init::execute(options);
    }
    // Read before signals are caught, so that Ctrl-C still ends a wait for standard input.
    let source = if let Command::Run(run) = &command {
        read_script(run)?
    } else {
        String::new()
    };
    let interrupted = interruption()?;
    let starting = async {
        match &command {
            Command::Run(Run { tools, .. })
            | Command::Qwen(QwenTask { tools, .. })
            | Command::Tools { tools, .. }
            | Command::Search { tools, .. } => start(tools).await,
            Command::Init(_) => unreachable!("init starts no gateway"),
            Command::Serve { config, http, .. } => {
                let mut config = Config::read(config)?.for_clients();
                // Clients on HTTP share the servers, so none may choose their roots.
                if http.is_none() {
                    config = config.sharing_roots();
                }
                Ok(Gateway::launch(config, Runtime::builder())?)
            }
        }
    };
    let Some(gateway) = interrupted
        .run_until_cancelled(starting)
        .await
        .transpose()?
    else {
        // The servers that were starting have been told to stop, and need a turn to do so.
        tokio::time::sleep(std::time::Duration::from_millis(1200)).await;
        return Ok(INTERRUPTED.into());
    };
    if !matches!(command, Command::Serve { .. }) {
        terminal::report_problems(gateway.problems());
    }
    let session = || gateway.session_builder().build();
    let outcome = match command {
        Command::Run(Run {
            check: true, json, ..
        }) => check(session(), source, json).await,
        Command::Run(options) => run(&gateway, source, &options, interrupted).await,
        Command::Init(_) => unreachable!("init starts no gateway"),
        Command::Qwen(task) => qwen(&gateway, task, interrupted).await,
        Command::Tools { json, .. } => tools(&gateway, json),
        Command::Search {
            query, limit, json, ..
        } => search(session(), query.join(" "), limit, json).await,
        Command::Serve { http, yes, .. } => interrupted
            .run_until_cancelled(serve(&gateway, http, yes))
            .await
            .unwrap_or(Ok(ExitCode::SUCCESS)),
    };
    gateway.shutdown().await;
    outcome
}

async fn start(tools: &Tools) -> Result<Gateway, Box<dyn std::error::Error>> {
    let (config, builder) = match &tools.config {
        Some(path) => (Config::read(path)?, Runtime::builder()),
        None => (
            Config::default(),
            Runtime::builder().tools(files::tools(&tools.root)?),
        ),
    };
    Ok(Gateway::start(config, builder).await?)
}

fn read_script(options: &Run) -> Result<String, String> {
    // Far over any `source_bytes`, so that an endless stream is still refused.
    let read = |input: &mut dyn Read| {
        std::io::read_to_string(input.take(64 * Limits::default().source_bytes as u64))
    };
    match (&options.e, options.file.as_deref()) {
        (Some(source), _) => Ok(source.clone()),
        (None, None) if std::io::stdin().is_terminal() => {
            Err("give a script: FILE, - or -e SOURCE".into())
        }
        (None, Some(path)) if path != Path::new("-") => {
            let text = std::fs::File::open(path).and_then(|mut file| read(&mut file));
            text.map_err(|error| format!("{}: {error}", path.display()))
        }
        _ => read(&mut std::io::stdin()).map_err(|error| format!("standard input: {error}")),
    }
}

async fn run(
    gateway: &Gateway,
    source: String,
    options: &Run,
    interrupted: CancellationToken,
) -> Outcome {
    let screen = terminal::Screen::new();
    let session = screen
        .approving(gateway.session_builder(), options.yes)
        .build();
    let mut exec = session.exec(source);
    loop {
        let report = screen
            .show(&session, exec.cancel_on(interrupted.clone()))
            .await;
        if options.json {
            terminal::print(&json!(report).to_string())?;
        } else {
            terminal::print(report.text())?;
            if !report.media().is_empty() {
                terminal::warn(format!(
                    "media is not shown ({} items): --json includes it",
                    report.media().len()
                ));
            }
        }
        exec = match report.ending() {
            Ending::Yielded => session.wait(report.run_id()),
            Ending::Completed | Ending::Terminated => return Ok(ExitCode::SUCCESS),
            Ending::Cancelled => return Ok(INTERRUPTED.into()),
            _ => return Ok(ExitCode::FAILURE),
        };
    }
}

async fn check(session: Session, source: String, as_json: bool) -> Outcome {
    let mistakes = session.check(source).await;
    if as_json {
        terminal::print(&json!({ "mistakes": mistakes }).to_string())?;
    } else if mistakes.is_empty() {
        terminal::print("No mistake was found.")?;
    } else {
        for mistake in &mistakes {
            terminal::print(&mistake.to_string())?;
        }
    }
    Ok(if mistakes.is_empty() {
        ExitCode::SUCCESS
    } else {
        ExitCode::FAILURE
    })
}

fn tools(gateway: &Gateway, as_json: bool) -> Outcome {
    let definitions = gateway.session_builder().build().definitions();
    let bytes = json!(definitions).to_string().len();
    let all = gateway.runtime().tools();
    let listed = all
        .iter()
        .map(|t| json!({ "name": t.name(), "description": t.description(), "inputSchema": t.input_schema() }));
    let direct_bytes = listed.collect::<Value>().to_string().len();
    if as_json {
        return terminal::print(
            &json!({ "tools": definitions, "bytes": bytes, "direct_bytes": direct_bytes })
                .to_string(),
        );
    }
    for definition in &definitions {
        terminal::print(&format!(
            "# {}\n{}\n{}\n",
            definition.name, definition.description, definition.input_schema
        ))?;
    }
    terminal::print(&format!(
        "{} definitions take {bytes} bytes. Listing the {} tools directly would take {direct_bytes}.",
        definitions.len(),
        all.len(),
    ))
}

async fn search(session: Session, query: String, limit: u32, as_json: bool) -> Outcome {
    let args = json!({ "query": query, "limit": limit });
    if !as_json {
        return terminal::print(session.call("tool_search", args).await.text());
    }
    // Only a script gets the result as data, and the store has no output budget.
    let script =
        json!({ "source": "store('found', await tools.tool_search(inputs))", "inputs": args });
    let report = session.call("exec", script).await;
    terminal::print(
        &session
            .export_store()
            .get("found")
            .ok_or(report.text())?
            .to_string(),
    )
}

/// Clients are answered while the servers start.
async fn serve(gateway: &Gateway, http: Option<SocketAddr>, yes: bool) -> Outcome {
    let starting = async {
        gateway.started().await?;
        terminal::report_problems(gateway.problems());
        std::future::pending().await
    };
    tokio::select! {
        outcome = starting => outcome,
        outcome = answer_clients(gateway, http, yes) => outcome,
    }
}

/// What `serve --http` asks the system for.
const OPEN_FILES: u64 = 65_536;

async fn answer_clients(gateway: &Gateway, http: Option<SocketAddr>, yes: bool) -> Outcome {
    let mut server = Server::of_gateway(gateway);
    if yes {
        server = server.approving_all();
    }
    let Some(address) = http else {
        return Ok(server.serve_stdio().await.map(|()| ExitCode::SUCCESS)?);
    };
    // Under the usual limit of 1,024 open files, one token's workers and calls could leave none for another.
    rlimit::increase_nofile_limit(OPEN_FILES)?;
    let given = std::env::var("TOOLSCRIPT_TOKEN").unwrap_or_default();
    let listener = server
        .listen(
            address,
            given
                .split(',')
                .map(|token| token.trim().to_owned())
                .collect(),
        )
        .await?;
    terminal::warn(format!("listening on {}", listener.url()));
    for token in listener
        .tokens()
        .iter()
        .filter(|token| !given.contains(*token))
    {
        terminal::warn(format!(
            "TOOLSCRIPT_TOKEN is not set, so clients must send: Authorization: Bearer {token}"
        ));
    }
    std::future::pending().await
}

async fn qwen(gateway: &Gateway, asked: QwenTask, interrupted: CancellationToken) -> Outcome {
    let mut options = std::collections::BTreeMap::<&str, Vec<Value>>::new();
    for option in &asked.options {
        let (key, value) = option
            .split_once('=')
            .map_or((option.as_str(), true.into()), |(key, value)| {
                (key, value.into())
            });
        options.entry(key).or_default().push(value);
    }
    let task = options
        .into_iter()
        .fold(Task::new(asked.task), |task, (key, values)| {
            task.option(key, values)
        });
    let qwen = Qwen::new()
        .yolo()
        .program(asked.program)
        .silence_timeout(std::time::Duration::from_secs(asked.silence));
    let sessions = terminal::Screen::new().approving(gateway.session_builder(), asked.yes);
    let print = |stdout: &str| terminal::print(stdout.strip_suffix('\n').unwrap_or(stdout));
    match qwen
        .run(sessions, task.cancel_on(interrupted.clone()))
        .await
    {
        Ok(transcript) => print(&transcript.stdout),
        Err(qwen::Error::Unfinished {
            message,
            transcript,
        }) => {
            print(&transcript.stdout)?;
            terminal::warn(message);
            Ok(if interrupted.is_cancelled() {
                INTERRUPTED.into()
            } else {
                ExitCode::FAILURE
            })
        }
        Err(error) => Err(error.into()),
    }
}
