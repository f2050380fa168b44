//! Many turns in one Qwen Code process.

use std::collections::VecDeque;
use std::time::Duration;

use futures::Stream;
use serde_json::{Map, Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{ChildStdin, ChildStdout};

use super::settings::Settings;
use super::{Error, Event, EventKind, Qwen, events, fences, flags};
use crate::child::Child;
use crate::{Ending, Session};

/// A longer line is read in pieces, none of which is an event.
const LINE_BYTES: u64 = 64 << 20;
const LAST_LINES_WITHIN: Duration = Duration::from_millis(200);
const SYSTEM_PROMPT: &str = "append-system-prompt";

/// A Qwen Code process that keeps its context from turn to turn. Dropping it ends the process.
pub struct Conversation {
    qwen: Qwen,
    session: Session,
    session_id: Option<String>,
    started: bool,
    /// A turn takes the process, and gives it back only if it ends in good order.
    process: Option<Process>,
    /// Results that ended an exchange, which the model gets with the next turn.
    unsent: String,
}

struct Process {
    child: Child,
    stdin: ChildStdin,
    stdout: BufReader<ChildStdout>,
    _settings: Settings,
}

impl Qwen {
    /// Starts a conversation in which the model can call `session`'s top-level tools. Without
    /// [`yolo`](Self::yolo), Qwen Code keeps to its own approval settings for its own tools.
    pub fn converse(&self, session: Session) -> Result<Conversation, Error> {
        let mut options = self.options.clone();
        let theirs = options
            .shift_remove(SYSTEM_PROMPT)
            .and_then(|text| Some(format!("{}\n\n", text.as_str()?)));
        let mut flags = flags::of(
            &options,
            &["inputformat", "outputformat", "o", "appendsystemprompt"],
        )?;
        flags.extend(
            [
                "--input-format",
                "stream-json",
                "--output-format",
                "stream-json",
            ]
            .map(String::from),
        );
        flags.push(format!(
            "--{SYSTEM_PROMPT}={}{}",
            theirs.unwrap_or_default(),
            fences::instructions(&session.definitions())
        ));
        let settings = Settings::write(self, Map::new())?;
        let tokio = session.tokio();
        let _entered = tokio.enter();
        let started = Child::start(&mut self.command(&flags, &settings), 0);
        let (child, stdin, stdout) = started.map_err(|error| Error::Process(error.to_string()))?;
        let process = Some(Process {
            child,
            stdin,
            stdout: BufReader::new(stdout),
            _settings: settings,
        });
        Ok(Conversation {
            qwen: self.clone(),
            session,
            session_id: None,
            started: false,
            process,
            unsent: String::new(),
        })
    }
}

impl Conversation {
    /// Qwen Code's id for the conversation, once it has given one.
    pub fn session_id(&self) -> Option<&str> {
        self.session_id.as_deref()
    }

    /// Sends `message`, and runs the model's calls until it replies without any or a result
    /// terminates the turn. Dropping the stream before its end cancels the turn and ends the process.
    pub fn turn(
        &mut self,
        message: &str,
    ) -> impl Stream<Item = Result<Event, Error>> + Send + Unpin + use<'_> {
        let outbox = std::mem::take(&mut self.unsent) + message;
        let (events, reply, calls) = Default::default();
        let turn = Turn {
            process: self.process.take(),
            owner: self,
            outbox,
            events,
            reply,
            calls,
            rounds: 0,
            is_over: false,
        };
        Box::pin(futures::stream::try_unfold(turn, |mut turn| async move {
            let kind = turn.next().await?;
            Ok(kind.map(|kind| {
                (
                    Event {
                        session_id: turn.owner.session_id.clone(),
                        kind,
                    },
                    turn,
                )
            }))
        }))
    }

    /// Ends the process, and returns when it is gone.
    pub async fn close(self) {
        if let Some(Process {
            mut child, stdin, ..
        }) = self.process
        {
            drop(stdin);
            child.stop().await;
        }
    }
}

impl std::fmt::Debug for Conversation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Conversation")
            .field("session_id", &self.session_id)
            .finish_non_exhaustive()
    }
}

struct Turn<'a> {
    owner: &'a mut Conversation,
    process: Option<Process>,
    /// The next message for the model.
    outbox: String,
    events: VecDeque<EventKind>,
    /// The calls in the reply so far. They run only if the reply ends in success.
    reply: Vec<(String, Value)>,
    calls: VecDeque<(String, Value)>,
    rounds: usize,
    is_over: bool,
}

impl Turn<'_> {
    async fn next(&mut self) -> Result<Option<EventKind>, Error> {
        loop {
            if let Some(event) = self.events.pop_front() {
                return Ok(Some(event));
            }
            if self.is_over && self.calls.is_empty() {
                return Ok(None);
            }
            match self.calls.pop_front() {
                Some(_) if self.is_over => return Err(Error::Rounds(self.owner.qwen.max_rounds)),
                Some((name, args)) => self.call(&name, args).await,
                None => {
                    let line = self.exchange().await?;
                    self.take_in(&line);
                }
            }
        }
    }

    /// Sends what there is to send, and reads a line.
    async fn exchange(&mut self) -> Result<Vec<u8>, Error> {
        let Some(Process {
            child,
            stdin,
            stdout,
            ..
        }) = &mut self.process
        else {
            return Err(Error::Process(
                "the conversation has ended: an earlier turn failed or was cancelled".into(),
            ));
        };
        let (message, mut line) = (std::mem::take(&mut self.outbox), Vec::new());
        let talking = async {
            if !message.is_empty() {
                let message =
                    json!({ "type": "user", "message": { "role": "user", "content": message } });
                stdin.write_all(format!("{message}\n").as_bytes()).await?;
            }
            stdout.take(LINE_BYTES).read_until(b'\n', &mut line).await
        };
        // A process that it has left behind may hold the pipe open.
        let talking = async {
            let exited = async {
                let _ = child.wait().await;
                tokio::time::sleep(LAST_LINES_WITHIN).await;
            };
            tokio::select! {
                biased;
                read = talking => read,
                () = exited => Ok(0),
            }
        };
        let was_silent = match tokio::time::timeout(self.owner.qwen.silence, talking).await {
            Ok(Ok(1..)) => return Ok(line),
            other => other.is_err(),
        };
        child.stop().await;
        let problem = match child.wait().await {
            Ok(status) if !was_silent => {
                format!("Qwen Code ended ({status}) in the middle of a turn")
            }
            _ => self.owner.qwen.silent(),
        };
        Err(Error::Process(child.stderr.explain(problem).await))
    }

    fn take_in(&mut self, line: &[u8]) {
        let (session_id, kinds) = events::parse(line);
        self.owner.session_id = self.owner.session_id.take().or(session_id);
        for kind in kinds {
            match &kind {
                // It is repeated on later turns, and is not a new session.
                EventKind::Started if std::mem::replace(&mut self.owner.started, true) => continue,
                EventKind::Text(text) => self
                    .reply
                    .extend(fences::calls(text, &self.owner.session.definitions())),
                EventKind::Result { outcome, .. } => {
                    if outcome.is_err() {
                        self.reply.clear();
                    }
                    self.calls = self.reply.drain(..).collect();
                    self.rounds += 1;
                    if self.calls.is_empty() || self.rounds > self.owner.qwen.max_rounds {
                        self.finish();
                    }
                }
                _ => {}
            }
            self.events.push_back(kind);
        }
    }

    async fn call(&mut self, name: &str, args: Value) {
        let mut report = self.owner.session.call(name, args).await;
        loop {
            let (ending, run) = (report.ending().clone(), report.run_id().to_owned());
            let media = if report.media().is_empty() {
                ""
            } else {
                "\n(Its media cannot be shown in this conversation.)"
            };
            // Qwen Code would read in the file that a bare `@path` names.
            self.outbox += &format!(
                "Result of {name}:\n{}{media}\n\n",
                report.text().replace('@', "\\@")
            );
            if report.terminates_turn() || ending == Ending::Paused {
                self.calls.clear();
                self.finish();
            }
            self.events.push_back(EventKind::Report(report.into()));
            if ending != Ending::Yielded {
                return;
            }
            report = self.owner.session.wait(&run).await;
        }
    }

    fn finish(&mut self) {
        self.is_over = true;
        self.owner.process = self.process.take().or(self.owner.process.take());
        self.owner.unsent += &std::mem::take(&mut self.outbox);
    }
}
