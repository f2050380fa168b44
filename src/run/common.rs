//! What all the parts of a machine read, and where they put what follows.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::io::Action;
use super::journal::RunJournal;
use crate::catalog::View;
use crate::event::EventKind;
use crate::limits::Limits;

/// What a run gets from its session and its driver.
#[derive(Clone)]
pub(crate) struct Setup {
    pub limits: Arc<Limits>,
    pub view: View,
    pub has_approval_hooks: bool,
    /// Hooks review or observe responses.
    pub has_response_hooks: bool,
    pub is_stepped: bool,
    /// A hook gets the output as it comes, and no model reads the report.
    pub is_for_a_person: bool,
}

pub(super) struct Common {
    pub id: Arc<str>,
    pub setup: Setup,
    /// The time of the present step.
    pub now: Duration,
    pub is_listened: bool,
    /// The run goes on from its journal, so what is left of it here says and writes nothing.
    pub has_left: bool,
    pub actions: VecDeque<Action>,
    pub journal: RunJournal,
}

impl Common {
    pub fn limits(&self) -> &Limits {
        &self.setup.limits
    }

    /// The time as a journal has it.
    pub fn micros(&self) -> u64 {
        self.now.as_micros() as u64
    }

    pub fn act(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    pub fn emit(&mut self, event: impl FnOnce(&str) -> EventKind) {
        if self.is_listened && !self.has_left {
            self.act(Action::Emit(event(&self.id)));
        }
    }
}
