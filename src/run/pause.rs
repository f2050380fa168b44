//! Decides when a run that waits for approvals pauses.

use std::time::Duration;

use super::admission::Admission;
use super::common::Common;
use super::conversation::WorkerConversation;
use super::pipeline::Pipeline;
use crate::ending::Failure;

/// A run that is stuck on approvals lets the timers fire that are due within this time.
const PAUSE_WITHIN: Duration = Duration::from_secs(1);

pub(super) enum PauseStep {
    /// Something other than a decision can still move the run.
    NotStuck,
    /// One more call was asked about, so that the host gets all the requests together.
    Asked,
    /// Nothing is left to ask about.
    Due,
}

#[derive(Default)]
pub(super) struct Pause {
    /// Set when the run is first stuck, so that an interval timer cannot put the pause off forever.
    deadline: Option<Duration>,
}

impl Pause {
    pub fn note_call_started(&mut self) {
        self.deadline = None;
    }

    /// Takes a run one step towards a pause. Fails if the check stops the script instead.
    pub fn advance(
        &mut self,
        run: &mut Common,
        admission: &Admission,
        pipeline: &mut Pipeline,
        script: Option<&mut WorkerConversation>,
    ) -> Result<PauseStep, Failure> {
        if !self.is_stuck(run.now, pipeline, script.as_deref()) {
            return Ok(PauseStep::NotStuck);
        }
        if admission.retry_behind().is_some() {
            return Ok(PauseStep::Due);
        }
        let Some((call, args)) = pipeline.next_unasked(run) else {
            return Ok(PauseStep::Due);
        };
        if pipeline.row(call).is_write()
            && let Some(mistakes) = script.and_then(WorkerConversation::take_mistakes)
        {
            return Err(mistakes);
        }
        pipeline.ask(run, call, args);
        Ok(PauseStep::Asked)
    }

    fn is_stuck(
        &mut self,
        now: Duration,
        pipeline: &Pipeline,
        script: Option<&WorkerConversation>,
    ) -> bool {
        if !pipeline.table().counts().waits_only_for_decisions() {
            return false;
        }
        let Some(script) = script else {
            return true;
        };
        if !script.events.is_idle() {
            return false;
        }
        let deadline = *self.deadline.get_or_insert(now + PAUSE_WITHIN);
        script.next_timer_time().is_none_or(|due| due > deadline)
    }
}
