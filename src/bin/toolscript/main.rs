//! The `toolscript` command.

mod commands;
mod files;
mod form;
mod init;
mod keyboard;
mod log;
mod login;
mod run;
mod status;
mod terminal;
mod timeline;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser, Subcommand, ValueEnum};
use toolscript::{CancellationToken, Isolation, Runtime};

/// Run JavaScript that calls tools concurrently, or offer that to a model as one `exec` tool.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:\n  toolscript init claude\n  toolscript run -e 'await tools.glob({pattern: \"*.md\"})'"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Where scripts run
    #[arg(long, global = true, value_enum, default_value_t = WorkerKind::Process, display_order = 100)]
    isolation: WorkerKind,
}

#[derive(Clone, Copy, ValueEnum)]
enum WorkerKind {
    /// In worker processes, which Linux confines
    Process,
    /// Unconfined, in this process, for a system on which workers cannot start
    Thread,
}

#[derive(Subcommand)]
enum Command {
    /// Run a script, and print its output
    #[command(
        after_help = "Example:\n  toolscript run -e 'await tools.grep({pattern: inputs.word})' --input word=TODO"
    )]
    Run(run::RunOptions),
    /// Show the definitions that a model would get, and their size
    #[command(after_help = "Example:\n  toolscript tools --config servers.json")]
    Tools {
        #[command(flatten)]
        tools: Tools,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Find tools as a model would
    #[command(after_help = "Example:\n  toolscript search create an issue --config servers.json")]
    Search {
        /// Keywords, +required words, or select:a,b
        #[arg(required = true)]
        query: Vec<String>,
        /// How many tools to show, 20 at most
        #[arg(long, default_value_t = 5)]
        limit: u32,
        #[command(flatten)]
        tools: Tools,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Serve `exec` to an MCP client, in front of the configured servers
    #[command(after_help = "Example:\n  toolscript serve --config servers.json --log runs.jsonl")]
    Serve {
        /// The MCP servers
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// Listen on this loopback address or port, not on stdio. Clients need a bearer token:
        /// one of those in TOOLSCRIPT_TOKEN, separated by commas, or else the one that is printed
        #[arg(long, value_name = "ADDR", value_parser = address)]
        http: Option<SocketAddr>,
        /// Approve every call that would be asked about
        #[arg(long)]
        yes: bool,
        #[command(flatten)]
        log: log::LogOptions,
    },
    /// Start the configured servers, and show how each is doing. Exits with 1 if any is down
    #[command(after_help = "Example:\n  toolscript status --config servers.json")]
    Status {
        /// The MCP servers
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Log in to a server with OAuth, in the browser
    #[command(after_help = "Example:\n  toolscript login linear --config servers.json")]
    Login {
        #[command(flatten)]
        account: login::ServerChoice,
        /// Only print the address to open
        #[arg(long)]
        no_browser: bool,
    },
    /// Forget the tokens for a server
    #[command(after_help = "Example:\n  toolscript logout linear --config servers.json")]
    Logout(login::ServerChoice),
    /// Draw the calls of the logged runs, and total what the model did not have to read
    #[command(after_help = "Example:\n  toolscript log runs.jsonl --last 5")]
    Log {
        /// What --log wrote
        file: PathBuf,
        /// Draw only this many runs. The totals are still of all
        #[arg(long, value_name = "N")]
        last: Option<usize>,
    },
    /// Print a shell's completions for this command
    #[command(after_help = "Example:\n  source <(toolscript completions bash)")]
    Completions { shell: clap_complete::Shell },
    /// Move a client's MCP servers behind toolscript
    Init(init::InitOptions),
    /// Give Qwen Code a task, with `exec` among its tools
    #[command(
        after_help = "Example:\n  toolscript qwen --yolo 'Label the open issues' --config servers.json"
    )]
    Qwen(QwenTask),
}

#[derive(Args)]
struct QwenTask {
    /// What to do. Put -- before one that starts with a dash
    task: String,
    /// Let Qwen Code use all of its own tools unasked, shell and edits included
    #[arg(long, required = true)]
    yolo: bool,
    /// A flag for Qwen Code, such as model=qwen3-coder-plus
    #[arg(short, long = "option", value_name = "KEY[=VALUE]")]
    options: Vec<String>,
    /// The Qwen Code program
    #[arg(long, value_name = "PATH", default_value = "qwen")]
    program: PathBuf,
    /// How long it may be silent
    #[arg(long, value_name = "SECONDS", default_value_t = 900)]
    silence: u64,
    #[command(flatten)]
    tools: Tools,
    /// Approve every call of the configured servers that would be asked about
    #[arg(long)]
    yes: bool,
}

#[derive(Args)]
#[group(skip)]
struct Tools {
    /// The folder that read_file, glob and grep are confined to
    #[arg(long, value_name = "DIR", default_value = ".")]
    root: PathBuf,
    /// MCP servers to use instead of those three tools
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

fn address(text: &str) -> Result<SocketAddr, String> {
    match text
        .trim_start_matches("localhost")
        .trim_start_matches(':')
        .parse()
    {
        Ok(port) => Ok((Ipv4Addr::LOCALHOST, port).into()),
        Err(_) => text
            .parse()
            .map_err(|_| "expected a port, or an address such as 127.0.0.1:8080".into()),
    }
}

/// A mistake in how the command was used, or in its configuration.
type Outcome = Result<ExitCode, Box<dyn std::error::Error>>;

/// Cancelled by Ctrl-C, SIGTERM, SIGQUIT or a hang-up, so that children are stopped before we exit.
fn interruption() -> std::io::Result<CancellationToken> {
    let token = CancellationToken::new();
    #[cfg(unix)]
    let signals = {
        use tokio::signal::unix::{SignalKind, signal};
        [
            signal(SignalKind::interrupt())?,
            signal(SignalKind::terminate())?,
            signal(SignalKind::hangup())?,
            signal(SignalKind::quit())?,
        ]
    };
    #[cfg(windows)]
    let signals = [tokio::signal::windows::ctrl_c()?];
    for mut signal in signals {
        let token = token.clone();
        tokio::spawn(async move { signal.recv().await.map(|()| token.cancel()) });
    }
    Ok(token)
}

fn main() -> ExitCode {
    let Cli { command, isolation } = Cli::parse();
    let runtime = Runtime::builder().isolation(match isolation {
        WorkerKind::Process => Isolation::Process,
        WorkerKind::Thread => Isolation::Thread,
    });
    // One thread is quickest for a single client, since scripts and file tools run elsewhere.
    let mut builder = match command {
        Command::Serve { http: Some(_), .. } => tokio::runtime::Builder::new_multi_thread(),
        _ => tokio::runtime::Builder::new_current_thread(),
    };
    let outcome = builder
        .enable_all()
        .build()
        .map_err(Into::into)
        .and_then(|tokio| {
            let outcome = tokio.block_on(commands::execute(command, runtime));
            // A blocking read of standard input would otherwise hold up the exit.
            tokio.shutdown_background();
            outcome
        });
    outcome.unwrap_or_else(|error| {
        terminal::warn(error);
        ExitCode::from(2)
    })
}
