//! Drives [Qwen Code](https://www.npmjs.com/package/@qwen-code/qwen-code) with Code Mode: as a
//! one-shot task that reaches `exec` over MCP, or as a conversation in one process.
//!
//! Qwen Code uses its own login. No credentials are set here.
//!
//! ```no_run
//! use toolscript::Runtime;
//! use toolscript::qwen::{Qwen, Task};
//!
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! let sessions = Runtime::builder().build()?.session_builder();
//! let done = Qwen::new().yolo().option("model", "qwen3-coder-plus").run(sessions, Task::new("Fix the build")).await?;
//! println!("{}", done.stdout);
//! # Ok(()) }
//! ```

mod conversation;
mod events;
mod fences;
mod flags;
mod hiding;
mod settings;
mod task;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Map, Value, json};

pub use self::conversation::Conversation;
pub use self::events::{Event, EventKind};
pub use self::task::{Task, Transcript};

/// How to start Qwen Code.
#[derive(Clone)]
#[must_use]
pub struct Qwen {
    program: PathBuf,
    options: Map<String, Value>,
    env: BTreeMap<String, String>,
    folder: Option<PathBuf>,
    servers: Map<String, Value>,
    silence: Duration,
    max_rounds: usize,
    yolo: bool,
}

/// Why a task or a turn failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The request is not allowed, so nothing was started.
    #[error("{0}")]
    Refused(String),
    /// Qwen Code could not be started, exited early or fell silent. The message has the tail of its
    /// standard error.
    #[error("{0}")]
    Process(String),
    /// Qwen Code ran, but did not finish the task.
    #[error("{message}")]
    Unfinished {
        /// Why, with the tail of standard error.
        message: String,
        /// All that it wrote.
        transcript: Transcript,
    },
    /// The model asked for tools in more rounds of one turn than this.
    #[error("the turn was stopped after {0} rounds of tool calls")]
    Rounds(usize),
}

impl Default for Qwen {
    fn default() -> Self {
        Self::new()
    }
}

impl Qwen {
    /// Runs `qwen` from the path, in the present folder and environment.
    pub fn new() -> Self {
        let (options, env, servers) = Default::default();
        let silence = Duration::from_secs(15 * 60);
        Self {
            program: "qwen".into(),
            options,
            env,
            folder: None,
            servers,
            silence,
            max_rounds: 32,
            yolo: false,
        }
    }

    /// Lets Qwen Code use all of its own tools unasked, shell and edits included. A task needs this.
    pub fn yolo(self) -> Self {
        Self { yolo: true, ..self }
    }

    /// Sets the program to run.
    pub fn program(self, program: impl Into<PathBuf>) -> Self {
        Self {
            program: program.into(),
            ..self
        }
    }

    /// Sets the folder to run in.
    pub fn folder(self, folder: impl Into<PathBuf>) -> Self {
        Self {
            folder: Some(folder.into()),
            ..self
        }
    }

    /// Adds a flag: with a value, bare for `true`, negated for `false`, and repeated for a list.
    pub fn option(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.options.insert(key.into(), value.into());
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Passes on a stdio MCP server, which Qwen Code then starts and calls itself.
    pub fn server(
        mut self,
        name: impl Into<String>,
        command: &str,
        args: &[&str],
        env: &[(&str, &str)],
    ) -> Self {
        let env: Value = env.iter().copied().collect();
        self.servers.insert(
            name.into(),
            json!({ "command": command, "args": args, "env": env }),
        );
        self
    }

    /// Sets how long Qwen Code may neither write nor wait for a tool of ours. The default is 15 minutes.
    pub fn silence_timeout(self, silence: Duration) -> Self {
        Self { silence, ..self }
    }

    /// Sets how many rounds of tool calls one turn of a conversation may have. The default is 32.
    pub fn max_rounds(self, max_rounds: usize) -> Self {
        Self { max_rounds, ..self }
    }

    fn command(&self, flags: &[String], settings: &settings::Settings) -> tokio::process::Command {
        let mut command = crate::child::command(self.program.as_ref(), None, None);
        command
            .args(self.yolo.then_some("--yolo"))
            .args(flags)
            .envs(&self.env)
            .envs(settings.env());
        // Qwen Code would otherwise send requests to loopback, with our token, through a proxy.
        let names = ["no_proxy", "NO_PROXY"];
        let mut direct = names
            .into_iter()
            .filter_map(|name| self.variable(name))
            .find(|hosts| !hosts.is_empty())
            .unwrap_or_default();
        if direct != "*" {
            direct.push_str(if direct.is_empty() {
                "127.0.0.1"
            } else {
                ",127.0.0.1"
            });
        }
        command.envs(names.map(|name| (name, &direct)));
        if let Some(folder) = &self.folder {
            command.current_dir(folder);
        }
        command
    }

    /// As Qwen Code will see it.
    fn variable(&self, name: &str) -> Option<String> {
        self.env
            .get(name)
            .cloned()
            .or_else(|| std::env::var(name).ok())
    }

    fn silent(&self) -> String {
        format!(
            "Qwen Code was silent for {:?}, and was stopped",
            self.silence
        )
    }
}

// Not derived, since options and variables may hold secrets.
impl std::fmt::Debug for Qwen {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Qwen")
            .field("program", &self.program)
            .field("yolo", &self.yolo)
            .finish_non_exhaustive()
    }
}
