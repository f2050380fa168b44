//! What a run's script has been sent, and how much of that it has seen.

use std::collections::VecDeque;

use crate::output::{ToolError, ToolErrorKind};
use crate::protocol::{Rejection, ToWorker};
use crate::record::{CallOutcome, Encoded, OVERHEAD_BYTES};
use crate::tool::Tool;

/// How far the host sends ahead of the script. The worker has to set aside all that comes before
/// the answer to a query, so this bounds its memory.
const WINDOW_BYTES: usize = 2 << 20;

/// Something that a script reacts to. Its course depends on the order of these.
#[derive(Clone)]
pub(crate) enum ScriptEvent {
    Resolved {
        call: usize,
        value: Encoded,
    },
    Rejected {
        call: usize,
        tool: Tool,
        error: ToolError,
    },
    Fired(u64),
    /// A retry has matched its last write.
    CaughtUp,
}

impl ScriptEvent {
    /// How the script hears of a call's outcome, if it does.
    pub(super) fn of_call(call: usize, tool: &Tool, outcome: &CallOutcome) -> Option<Self> {
        match outcome {
            CallOutcome::Done(success) if !success.terminates_turn => Some(Self::Resolved {
                call,
                value: success.value.clone(),
            }),
            CallOutcome::Failed(error) => Some(Self::Rejected {
                call,
                tool: tool.clone(),
                error: error.clone(),
            }),
            // In a live run, only a call that timed out just before a restore can come to this.
            CallOutcome::CutOff | CallOutcome::NotStarted => {
                let error = ToolError::new(
                    ToolErrorKind::Timeout,
                    format!("{} took too long", tool.name()),
                );
                Some(Self::Rejected {
                    call,
                    tool: tool.clone(),
                    error,
                })
            }
            CallOutcome::Done(_) => None,
        }
    }

    pub fn message(&self) -> ToWorker<'_> {
        match self {
            Self::Resolved { call, value } => ToWorker::Settle {
                call: *call,
                result: Ok(value.payload()),
            },
            Self::Rejected { call, tool, error } => ToWorker::Settle {
                call: *call,
                result: Err(Rejection {
                    tool: tool.name(),
                    kind: error.kind,
                    message: &error.message,
                    data: error.data().map(ToString::to_string),
                }),
            },
            Self::Fired(timer) => ToWorker::Fire { timer: *timer },
            Self::CaughtUp => ToWorker::CaughtUp,
        }
    }

    fn bytes(&self) -> usize {
        OVERHEAD_BYTES
            + match self {
                Self::Resolved { value, .. } => value.text.len(),
                Self::Rejected { error, .. } => error.bytes(),
                Self::Fired(_) | Self::CaughtUp => 0,
            }
    }
}

#[derive(Default)]
pub(super) struct EventQueue {
    /// Each with what it adds to the backlog.
    unsent: VecDeque<(ScriptEvent, usize)>,
    backlog: usize,
    /// The sizes of those that are sent, and that the script has not reacted to.
    in_flight: VecDeque<usize>,
    in_flight_bytes: usize,
    /// How many there have been.
    total: usize,
    /// How many the script has reacted to. `None` until it first waits.
    seen: Option<usize>,
    /// How many it must have reacted to, to have seen the last failure.
    last_failure: usize,
}

impl EventQueue {
    pub fn push(&mut self, event: ScriptEvent) {
        let bytes = event.bytes();
        self.push_with(event, bytes);
    }

    /// For an event from the journal, which takes no further memory while it waits.
    pub fn push_recorded(&mut self, event: ScriptEvent) {
        self.push_with(event, 0);
    }

    fn push_with(&mut self, event: ScriptEvent, backlog: usize) {
        self.total += 1;
        if matches!(event, ScriptEvent::Rejected { .. }) {
            self.last_failure = self.total;
        }
        self.backlog += backlog;
        self.unsent.push_back((event, backlog));
    }

    /// The next event to send, if the script is not too far behind.
    pub fn poll_send(&mut self) -> Option<ScriptEvent> {
        if self.in_flight_bytes >= WINDOW_BYTES {
            return None;
        }
        let (event, backlog) = self.unsent.pop_front()?;
        self.backlog -= backlog;
        self.in_flight.push_back(event.bytes());
        self.in_flight_bytes += event.bytes();
        Some(event)
    }

    /// The script has reacted to this many events. False if it cannot have.
    pub fn acknowledge(&mut self, events: usize) -> bool {
        let new = events.checked_sub(self.seen.unwrap_or(0));
        let Some(new) = new.filter(|&new| new <= self.in_flight.len()) else {
            return false;
        };
        self.in_flight_bytes -= self.in_flight.drain(..new).sum::<usize>();
        self.seen = Some(events);
        true
    }

    /// The script has ended by itself, and has said what it left unhandled.
    pub fn acknowledge_all(&mut self) {
        self.seen = Some(self.total);
    }

    /// The size of the events that wait on the host.
    pub fn backlog(&self) -> usize {
        self.backlog
    }

    /// Whether the worker has events that it has not reacted to.
    pub fn has_in_flight(&self) -> bool {
        !self.in_flight.is_empty()
    }

    /// Whether the script has reacted to everything, and waits.
    pub fn is_idle(&self) -> bool {
        self.seen == Some(self.total)
    }

    /// Whether a call has failed, and the script has not yet had its chance to end the run over it.
    pub fn has_unseen_failure(&self) -> bool {
        self.seen.unwrap_or(0) < self.last_failure
    }
}
