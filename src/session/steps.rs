//! What a stepped run asks of its host.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use itertools::Itertools;
use serde::Serialize;
use serde_json::Value;

use crate::call::{Call, call_id};
use crate::report::Report;
use crate::run::{AwaitedInput, Machine};

/// What stands between a run's id and a timer's number in the timer's id.
const TIMER_MARK: &str = ".t";

/// What [`Run::next`](crate::Run::next) gives.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    /// Start this call, and give its result to [`Run::answer`](crate::Run::answer). It is valid,
    /// approved, and its turn has come.
    Call {
        /// The call.
        call: Call,
        /// Its arguments.
        args: Value,
    },
    /// Decide whether this call may run, and tell [`Run::decide`](crate::Run::decide).
    Approve {
        /// The call.
        call: Call,
        /// Its valid arguments.
        args: Value,
    },
    /// Start a timer, and tell [`Run::fire`](crate::Run::fire) when it is due. Only with
    /// [`Request::host_timers`](crate::Request::host_timers).
    Timer {
        /// The timer's id.
        id: String,
        /// How long it is.
        #[serde(rename = "delay_ms", with = "crate::millis")]
        delay: Duration,
    },
    /// Stop the call, question or timer with this id. Answer a call once it has stopped: until
    /// then, or for `grace_ms`, the run waits for it.
    Cancel(String),
    /// The run waits for the host, or for another run of its session. It can be put away now.
    Idle,
    /// The run is over.
    Done(Box<Report>),
}

impl Step {
    pub(super) fn timer(run: &str, timer: u64, delay: Duration) -> Self {
        Self::Timer {
            id: timer_id(run, timer),
            delay,
        }
    }

    pub(super) fn cancel_timer(run: &str, timer: u64) -> Self {
        Self::Cancel(timer_id(run, timer))
    }
}

fn timer_id(run: &str, timer: u64) -> String {
    format!("{run}{TIMER_MARK}{timer}")
}

/// The number of the timer with this id, if it is of this run.
pub(super) fn timer_number(run: &str, id: &str) -> Option<u64> {
    id.strip_prefix(run)?.strip_prefix(TIMER_MARK)?.parse().ok()
}

pub(super) struct Steps {
    next: VecDeque<Step>,
    /// The calls that the host is running, and has not been told to stop.
    running: BTreeSet<usize>,
    /// The calls that the host has been asked about, and has not decided.
    asked: BTreeSet<usize>,
    /// Nothing has happened since the last [`Step::Idle`].
    is_known_idle: bool,
}

impl Steps {
    /// A restored run has given its host some calls and questions already.
    pub fn new(machine: &Machine) -> Self {
        let awaiting = |what| {
            machine
                .calls()
                .iter()
                .positions(|call| call.awaited() == Some(what))
                .collect()
        };
        Self {
            next: VecDeque::new(),
            running: awaiting(AwaitedInput::Result),
            asked: awaiting(AwaitedInput::Approval),
            is_known_idle: false,
        }
    }

    pub fn push(&mut self, step: Step) {
        match &step {
            Step::Call { call, .. } => {
                self.running.insert(call.index);
            }
            Step::Approve { call, .. } => {
                self.asked.insert(call.index);
            }
            _ => {}
        }
        self.next.push_back(step);
    }

    pub fn pop(&mut self) -> Option<Step> {
        self.next.pop_front()
    }

    pub fn has_next(&self) -> bool {
        !self.next.is_empty()
    }

    pub fn note_result(&mut self, call: usize) {
        self.running.remove(&call);
    }

    /// False if the host was not being asked about this call.
    pub fn note_decision(&mut self, call: usize) -> bool {
        self.asked.remove(&call)
    }

    pub fn cancel_call(&mut self, run: &str, call: usize) {
        let was_running = self.running.remove(&call);
        let was_asked = self.asked.remove(&call);
        if was_running || was_asked {
            self.push(Step::Cancel(call_id(run, call)));
        }
    }

    pub fn note_progress(&mut self) {
        self.is_known_idle = false;
    }

    pub fn note_idle(&mut self) {
        self.is_known_idle = true;
    }

    pub fn is_known_idle(&self) -> bool {
        self.is_known_idle
    }
}
