//! Takes each call through its states: validate, approve, dispatch, review, end.

use std::collections::VecDeque;
use std::sync::Arc;

use serde_json::Value;

use super::approval::{self, ApprovalDecision, RawArgs};
use super::calls::{CallRow, CallState, CallTable, Clearance, EndKind};
use super::common::Common;
use super::io::Action;
use super::results::{self, Audience};
use super::spares::Spares;
use crate::catalog::{CatalogEntry, TOOL_SEARCH};
use crate::checkpoint::format2::{Change, StoredVerdict};
use crate::event::EventKind;
use crate::output::{Response, ToolError, ToolErrorKind};
use crate::record::CallOutcome;

/// What the rest of the machine has to hear of.
pub(super) enum Update {
    Ended {
        call: usize,
        outcome: CallOutcome,
    },
    /// The call needs its place in the order no longer.
    Released(usize),
    /// A retained call succeeded after it was told to stop, so its context is not used.
    ContextLost(usize),
}

pub(super) struct Pipeline {
    table: CallTable,
    audience: Audience,
    host_approves_all: bool,
    spares: Spares,
    /// Calls that have their turn and a decision.
    decided: VecDeque<usize>,
    /// The calls before this one need no asking ahead.
    asked_ahead: usize,
    updates: VecDeque<Update>,
    is_draining: bool,
}

impl Pipeline {
    pub fn new(
        table: CallTable,
        audience: Audience,
        host_approves_all: bool,
        spares: Spares,
    ) -> Self {
        Self {
            table,
            audience,
            host_approves_all,
            spares,
            decided: VecDeque::new(),
            asked_ahead: 0,
            updates: VecDeque::new(),
            is_draining: false,
        }
    }

    pub fn table(&self) -> &CallTable {
        &self.table
    }

    pub fn spares(&self) -> &Spares {
        &self.spares
    }

    pub fn row(&self, call: usize) -> &CallRow {
        &self.table.rows()[call]
    }

    pub fn poll_update(&mut self) -> Option<Update> {
        self.updates.pop_front()
    }

    /// Arguments that cannot be taken are refused when the call's turn comes.
    pub fn push(
        &mut self,
        run: &mut Common,
        entry: Arc<CatalogEntry>,
        args: RawArgs<'_>,
        clock_readings: u64,
    ) -> usize {
        let (args, size, refusal) = match approval::measure(&entry, args, run.limits()) {
            Ok((args, size)) => (Some(Arc::new(args.to_owned())), size, None),
            Err(error) => (None, 0, Some(error)),
        };
        let at = run.micros();
        run.journal.record(|| Change::Called {
            tool: entry.tool.name().to_owned(),
            args: args.clone(),
            at,
        });
        let call = self.table.push(entry, args, size, run.now);
        self.table.set_clock_readings(call, clock_readings);
        run.emit(|id| EventKind::CallQueued(self.row(call).summary(id, call)));
        if let Some(error) = refusal {
            self.decide(run, call, ApprovalDecision::refused(error));
        }
        call
    }

    /// The first call that has its turn and a decision, among those that the run is `willing` to start.
    pub fn poll_decided(&mut self, willing: impl Fn(&CallRow) -> bool) -> Option<usize> {
        let position = self
            .decided
            .iter()
            .position(|&call| willing(self.row(call)))?;
        self.decided.remove(position)
    }

    /// Moves on a call whose turn has come.
    pub fn begin(&mut self, run: &mut Common, call: usize) {
        self.table.give_turn(call);
        match self.table.set_clearance(call, Clearance::Unasked) {
            Some(Clearance::Unasked) => match self.row(call).valid_args() {
                Ok(args) => self.clear(run, call, args),
                Err(error) => self.end(run, call, CallOutcome::Failed(error), EndKind::Plain),
            },
            Some(Clearance::Approved(args)) => {
                match args.map_or_else(|| self.row(call).valid_args(), Ok) {
                    Ok(args) => self.dispatch(run, call, args),
                    Err(error) => self.end(run, call, CallOutcome::Failed(error), EndKind::Plain),
                }
            }
            Some(Clearance::Refused(error)) => {
                self.end(run, call, CallOutcome::Failed(error), EndKind::Plain)
            }
            Some(undecided) => {
                self.table.set_clearance(call, undecided);
            }
            None => {}
        }
    }

    fn clear(&mut self, run: &mut Common, call: usize, args: Value) {
        let entry = self.row(call).entry().clone();
        if let Some(success) = self.spares.take(&entry, &args) {
            self.end(run, call, CallOutcome::Done(success), EndKind::Plain);
        } else if self.has_approver(run, &entry) {
            self.ask(run, call, args);
        } else if self.needs_approval(&entry) {
            let denial =
                approval::denial(&entry, "it needs approval, and the host has no way to ask");
            self.end(run, call, CallOutcome::Failed(denial), EndKind::Plain);
        } else {
            self.dispatch(run, call, args);
        }
    }

    fn needs_approval(&self, entry: &CatalogEntry) -> bool {
        entry.tool.traits().needs_approval
            || (self.host_approves_all && entry.tool.name() != TOOL_SEARCH)
    }

    fn asks_host(&self, run: &Common, entry: &CatalogEntry) -> bool {
        run.setup.is_stepped
            && self.needs_approval(entry)
            && (self.host_approves_all || !run.setup.has_approval_hooks)
    }

    fn has_approver(&self, run: &Common, entry: &CatalogEntry) -> bool {
        (run.setup.has_approval_hooks && entry.tool.name() != TOOL_SEARCH)
            || self.asks_host(run, entry)
    }

    pub fn ask(&mut self, run: &mut Common, call: usize, args: Value) {
        let host = self.asks_host(run, self.row(call).entry());
        self.table.set_clearance(call, Clearance::Asking { host });
        if host {
            run.journal.record(|| Change::Asked { call });
        }
        run.act(Action::Ask {
            call,
            args: Arc::new(args),
            host,
        });
    }

    /// The next call to ask about before a pause, with its arguments, so that the host gets all the
    /// requests together.
    pub fn next_unasked(&mut self, run: &Common) -> Option<(usize, Value)> {
        while let Some(row) = self.table.rows().get(self.asked_ahead) {
            let call = self.asked_ahead;
            self.asked_ahead += 1;
            if matches!(
                row.state(),
                CallState::Waiting {
                    approval: Clearance::Unasked,
                    ..
                }
            ) && self.has_approver(run, row.entry())
                && let Ok(args) = row.valid_args()
                && !self.spares.has(row.entry(), &args)
            {
                return Some((call, args));
            }
        }
        None
    }

    pub fn decide(&mut self, run: &mut Common, call: usize, decision: ApprovalDecision) {
        let CallState::Waiting {
            has_turn,
            approval: Clearance::Unasked | Clearance::Asking { .. } | Clearance::PutOff,
        } = *self.row(call).state()
        else {
            return;
        };
        let (clearance, verdict) = match decision.args {
            Err(error) => (
                Clearance::Refused(error.clone()),
                StoredVerdict::Refused(error),
            ),
            Ok(args) if decision.is_put_off => (
                Clearance::PutOff,
                StoredVerdict::PutOff(args.to_string().into()),
            ),
            Ok(args) => {
                let replacement = decision.is_replaced.then(|| args.to_string().into());
                (
                    Clearance::Approved(Some(Arc::unwrap_or_clone(args))),
                    StoredVerdict::Approved(replacement),
                )
            }
        };
        if let StoredVerdict::PutOff(args) | StoredVerdict::Approved(Some(args)) = &verdict {
            self.table.set_approved_args(call, args.clone());
        }
        if has_turn && !matches!(clearance, Clearance::PutOff) {
            self.decided.push_back(call);
        }
        self.table.set_clearance(call, clearance);
        run.journal.record(|| Change::Decided { call, verdict });
    }

    fn dispatch(&mut self, run: &mut Common, call: usize, args: Value) {
        self.table.start(call, run.now);
        let timeout = self.row(call).entry().tool.traits().timeout;
        self.table.set_alarm(
            call,
            timeout.and_then(|timeout| run.now.checked_add(timeout)),
        );
        let at = run.micros();
        run.journal.record(|| Change::Started { call, at });
        let started = || {
            Box::new(EventKind::CallStarted(
                self.row(call).summary(&run.id, call),
            ))
        };
        let event = run.is_listened.then(started);
        run.act(Action::Dispatch {
            call,
            args,
            audience: self.audience,
            event,
        });
    }

    pub fn returned(&mut self, run: &mut Common, call: usize, response: Response) {
        let traits = self.row(call).entry().tool.traits();
        let error = response.as_ref().err();
        let never_started = error.is_some_and(|error| error.not_started);
        // After a signal, an unknown outcome means that the handler passed the cancellation on, as
        // to an MCP server, and the work may not have stopped. Before a signal this is not used.
        let may_go_on = traits.is_ordered() && error.is_some_and(|error| error.outcome_unknown);
        let is_retained = traits.retained;
        match self.row(call).state() {
            CallState::Running | CallState::Signalled if never_started && self.is_draining => {
                self.end(run, call, CallOutcome::NotStarted, EndKind::Plain);
            }
            CallState::Running => {
                if !self.is_draining {
                    self.table.set_alarm(call, None);
                }
                self.review(run, call, response, false);
            }
            CallState::Signalled => {
                if is_retained && response.is_ok() {
                    self.updates.push_back(Update::ContextLost(call));
                }
                let error = response.err();
                let error = error.unwrap_or_else(|| {
                    "it was told to stop, so its result may not be whole".into()
                });
                self.review(run, call, Err(error.with_unknown_outcome()), may_go_on);
            }
            CallState::Reviewing { lingers: true } => {
                self.table
                    .set_state(call, CallState::Reviewing { lingers: may_go_on });
            }
            CallState::Lingering(_) if !may_go_on => self.stop_lingering(run, call),
            _ => {}
        }
    }

    fn review(&mut self, run: &mut Common, call: usize, response: Response, lingers: bool) {
        self.table.set_state(call, CallState::Reviewing { lingers });
        if run.setup.has_response_hooks && self.row(call).entry().tool.name() != TOOL_SEARCH {
            run.act(Action::Review { call, response });
        } else {
            self.reviewed(run, call, response);
        }
    }

    pub fn reviewed(&mut self, run: &mut Common, call: usize, response: Response) {
        let row = self.row(call);
        let CallState::Reviewing { lingers } = *row.state() else {
            return;
        };
        let tool = &row.entry().tool;
        let retained_args = tool
            .traits()
            .retained
            .then(|| row.valid_args().unwrap_or_default());
        let outcome = results::outcome(tool, response, retained_args, self.audience, run.limits());
        let manner = if lingers {
            EndKind::Lingering
        } else {
            EndKind::Plain
        };
        self.end(run, call, outcome, manner);
    }

    /// Acts on the alarms that are due.
    pub fn handle_alarms(&mut self, run: &mut Common) {
        while let Some((time, call)) = self.table.next_alarm()
            && time <= run.now
        {
            self.handle_alarm(run, call);
        }
    }

    fn handle_alarm(&mut self, run: &mut Common, call: usize) {
        self.table.set_alarm(call, None);
        match self.row(call).state() {
            CallState::Running => self.time_out(run, call),
            CallState::Reviewing { .. } if !self.is_draining => {
                self.table
                    .set_state(call, CallState::Reviewing { lingers: false });
            }
            CallState::Signalled | CallState::Reviewing { .. } => {
                self.end(run, call, CallOutcome::CutOff, EndKind::Plain);
            }
            CallState::Lingering(_) => self.stop_lingering(run, call),
            CallState::Waiting { .. } | CallState::Ended(_) => {}
        }
    }

    /// A running call has reached its tool's timeout, or has had its grace to finish.
    fn time_out(&mut self, run: &mut Common, call: usize) {
        self.signal(run, call);
        let row = self.row(call);
        let tool = &row.entry().tool;
        let has_run_for = run.now.saturating_sub(row.started().unwrap_or_default());
        let Some(timeout) = tool
            .traits()
            .timeout
            .filter(|timeout| *timeout <= has_run_for)
        else {
            return;
        };
        let message = format!(
            "{} took too long (timeout_ms is {})",
            tool.name(),
            timeout.as_millis()
        );
        let lingers = tool.traits().is_ordered();
        self.review(
            run,
            call,
            Err(ToolError::new(ToolErrorKind::Timeout, message)),
            lingers,
        );
    }

    fn signal(&mut self, run: &mut Common, call: usize) {
        self.table.set_state(call, CallState::Signalled);
        self.table
            .set_alarm(call, Some(run.now + run.limits().grace()));
        run.journal.record(|| Change::Signalled { call });
        run.act(Action::Signal(call));
    }

    /// At an ending, no waiting call starts and the running ones are told to stop. Unless the host
    /// cancelled, a barrier or exclusive call first gets time to finish, so that its outcome is known.
    pub fn drain(&mut self, run: &mut Common, host_cancelled: bool) {
        self.is_draining = true;
        self.decided.clear();
        let grace_ends = run.now + run.limits().grace();
        for call in 0..self.table.rows().len() {
            let row = self.row(call);
            match row.state() {
                CallState::Waiting { approval, .. } => {
                    if matches!(approval, Clearance::Asking { .. }) {
                        run.act(Action::Signal(call));
                    }
                    self.end(run, call, CallOutcome::NotStarted, EndKind::Plain);
                }
                CallState::Running if host_cancelled || !row.entry().tool.traits().is_ordered() => {
                    self.signal(run, call)
                }
                CallState::Running | CallState::Reviewing { .. } => {
                    self.table.advance_alarm(call, grace_ends)
                }
                CallState::Signalled | CallState::Lingering(_) | CallState::Ended(_) => {}
            }
        }
    }

    /// Lets go of the calls that go on wherever the run is restored: those that wait, and those
    /// that the host has. Of the latter, one that excludes others keeps its place for the grace.
    pub fn hand_over(&mut self, run: &mut Common) {
        for call in 0..self.table.rows().len() {
            let row = self.row(call);
            let tool = &row.entry().tool;
            let (outcome, lingers) = match row.state() {
                CallState::Waiting { .. } => (CallOutcome::NotStarted, false),
                CallState::Ended(_) | CallState::Lingering(_) => continue,
                _ if tool.is_stepped() => (CallOutcome::CutOff, tool.traits().is_ordered()),
                _ => continue,
            };
            if lingers {
                self.table.set_state(call, CallState::Lingering(outcome));
                self.table
                    .set_alarm(call, Some(run.now + run.limits().grace()));
            } else {
                self.table.set_state(call, CallState::Ended(outcome));
                self.table.set_alarm(call, None);
                self.release(run, call);
            }
        }
    }

    pub fn note_timer(&mut self, delay_ms: u32) {
        self.table.note_timer(delay_ms);
    }

    pub fn end(&mut self, run: &mut Common, call: usize, outcome: CallOutcome, manner: EndKind) {
        let (lingers, is_reused) = (manner == EndKind::Lingering, manner == EndKind::Reused);
        let at = run.micros();
        run.journal.record(|| Change::Ended {
            call,
            outcome: outcome.clone().into(),
            lingers,
            is_reused,
            at,
        });
        self.table.end(call, outcome.clone(), manner, run.now);
        run.emit(|id| EventKind::CallEnded(self.row(call).summary(id, call)));
        self.updates.push_back(Update::Ended { call, outcome });
        if !lingers {
            self.release(run, call);
        }
    }

    fn stop_lingering(&mut self, run: &mut Common, call: usize) {
        self.table.stop_lingering(call);
        run.journal.record(|| Change::Stopped { call });
        self.release(run, call);
    }

    fn release(&mut self, run: &mut Common, call: usize) {
        run.act(Action::Abandon(call));
        self.updates.push_back(Update::Released(call));
    }
}
