//! What each subcommand does.

use std::net::SocketAddr;
use std::path::Path;
use std::process::ExitCode;

use clap::CommandFactory;
use serde_json::{Value, json};
use toolscript::mcp::{self, Config, Gateway, Server};
use toolscript::qwen::{self, Qwen, Task};
use toolscript::{CancellationToken, RuntimeBuilder, Session};

use crate::{
    Cli, Command, Outcome, QwenTask, Tools, files, interruption, log, login, run, status, terminal,
    timeline,
};

pub const INTERRUPTED: u8 = 130;

pub async fn execute(command: Command, runtime: RuntimeBuilder) -> Outcome {
    match command {
        Command::Run(options) => {
            // Read before signals are caught, so that Ctrl-C still ends a wait for standard input.
            let source = run::read_script(&options)?;
            let mut config = config(&options.tools)?;
            // A person has the output as it comes.
            config.limits.yield_ms.take_if(|_| !options.json);
            let work = async |gateway: &Gateway, interrupted| {
                run::run(gateway, source, &options, interrupted).await
            };
            when_started(runtime, &options.tools, config, work).await
        }
        Command::Tools {
            tools: chosen,
            json,
        } => {
            when_started(runtime, &chosen, config(&chosen)?, async |gateway, _| {
                tools(gateway, json)
            })
            .await
        }
        Command::Search {
            query,
            limit,
            tools,
            json,
        } => {
            let work = async |gateway: &Gateway, _| {
                search(
                    gateway.session_builder().build(),
                    query.join(" "),
                    limit,
                    json,
                )
                .await
            };
            when_started(runtime, &tools, config(&tools)?, work).await
        }
        Command::Qwen(task) => {
            let work =
                async |gateway: &Gateway, interrupted| qwen(gateway, &task, interrupted).await;
            when_started(runtime, &task.tools, config(&task.tools)?, work).await
        }
        Command::Serve {
            config,
            http,
            yes,
            log,
        } => serve(runtime, &config, http, yes, &log).await,
        Command::Status { config, json } => {
            with_gateway(read(&config)?, runtime, async |gateway, interrupted| {
                let shown = interrupted
                    .run_until_cancelled(status::show(gateway, json))
                    .await;
                shown.unwrap_or(Ok(INTERRUPTED.into()))
            })
            .await
        }
        Command::Login {
            account,
            no_browser,
        } => login::login(&account, !no_browser).await,
        Command::Logout(account) => login::logout(&account).await,
        Command::Init(options) => crate::init::execute(&options),
        Command::Log { file, last } => timeline::show(&file, last),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "toolscript", &mut script);
            terminal::finish(String::from_utf8(script)?.trim_end())
        }
    }
}

fn read(path: &Path) -> Result<Config, mcp::Error> {
    Ok(Config::read(path)?.relaying_questions())
}

fn config(tools: &Tools) -> Result<Config, mcp::Error> {
    tools
        .config
        .as_deref()
        .map_or_else(|| Ok(Config::default()), read)
}

/// Gives `work` a gateway whose servers are starting, and stops them afterwards.
async fn with_gateway(
    config: Config,
    builder: RuntimeBuilder,
    work: impl AsyncFnOnce(&Gateway, CancellationToken) -> Outcome,
) -> Outcome {
    let interrupted = interruption()?;
    let gateway = Gateway::launch(config, builder)?;
    let outcome = work(&gateway, interrupted).await;
    gateway.shutdown().await;
    outcome
}

async fn when_started(
    mut builder: RuntimeBuilder,
    tools: &Tools,
    config: Config,
    work: impl AsyncFnOnce(&Gateway, CancellationToken) -> Outcome,
) -> Outcome {
    if tools.config.is_none() {
        builder = builder.tools(files::tools(&tools.root)?);
    }
    with_gateway(config, builder, async |gateway, interrupted| {
        let Some(started) = interrupted.run_until_cancelled(gateway.started()).await else {
            return Ok(INTERRUPTED.into());
        };
        started?;
        terminal::report_problems(gateway.problems());
        work(gateway, interrupted).await
    })
    .await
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
        return terminal::finish(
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
    terminal::finish(&format!(
        "{} definitions take {bytes} bytes. Listing the {} tools directly would take {direct_bytes}.",
        definitions.len(),
        all.len(),
    ))
}

async fn search(session: Session, query: String, limit: u32, as_json: bool) -> Outcome {
    let args = json!({ "query": query, "limit": limit });
    if !as_json {
        return terminal::finish(session.call("tool_search", args).await.text());
    }
    // Only a script gets the result as data, and the store has no output budget.
    let script =
        json!({ "source": "store('found', await tools.tool_search(inputs))", "inputs": args });
    let report = session.call("exec", script).await;
    terminal::finish(
        &session
            .export_store()
            .get("found")
            .ok_or(report.text())?
            .to_string(),
    )
}

/// Clients are answered while the servers start.
async fn serve(
    runtime: RuntimeBuilder,
    file: &Path,
    http: Option<SocketAddr>,
    yes: bool,
    log: &log::LogOptions,
) -> Outcome {
    let (mut config, logging) = (read(file)?.for_clients(), log.open()?);
    // Clients on HTTP share the servers, so none may choose their roots.
    if http.is_none() {
        config = config.sharing_roots();
    }
    with_gateway(config, runtime, async |gateway, interrupted| {
        let starting = async {
            gateway.started().await?;
            terminal::report_problems(gateway.problems());
            std::future::pending().await
        };
        let mut server = Server::of_gateway(gateway).with_setup(logging);
        if yes {
            server = server.approving_all();
        }
        let outcome = tokio::select! {
            () = interrupted.cancelled() => Ok(ExitCode::SUCCESS),
            outcome = starting => outcome,
            outcome = answer_clients(server, http) => outcome,
        };
        if log.is_on() {
            // A run is logged when it has ended.
            gateway.runtime().shutdown().await;
        }
        outcome
    })
    .await
}

/// What `serve --http` asks the system for.
const OPEN_FILES: u64 = 65_536;

async fn answer_clients(server: Server, http: Option<SocketAddr>) -> Outcome {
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

async fn qwen(gateway: &Gateway, asked: &QwenTask, interrupted: CancellationToken) -> Outcome {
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
        .fold(Task::new(&asked.task), |task, (key, values)| {
            task.option(key, values)
        });
    let qwen = Qwen::new()
        .yolo()
        .program(&asked.program)
        .silence_timeout(std::time::Duration::from_secs(asked.silence));
    let sessions = terminal::Screen::new().asking(gateway.session_builder(), asked.yes);
    let print = |stdout: &str| terminal::print(stdout.strip_suffix('\n').unwrap_or(stdout));
    match qwen
        .run(sessions, task.cancel_on(interrupted.clone()))
        .await
    {
        Ok(transcript) => {
            print(&transcript.stdout)?;
            Ok(ExitCode::SUCCESS)
        }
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
