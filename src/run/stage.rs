//! The stages that a run goes through.

use super::replay::Replay;
use crate::checkpoint::format2::RunEnd;
use crate::ending::Ending;
use crate::record::StoreWrites;

pub(super) enum Stage {
    /// A restored script catches up with its journal.
    Replaying(Box<Replay>),
    Live,
    /// It has its ending, and waits for the calls that were under way.
    Draining(RunEnd),
    /// Every call has its outcome.
    Over(RunEnd),
}

impl Stage {
    pub fn is_replaying(&self) -> bool {
        matches!(self, Self::Replaying(_))
    }

    pub fn is_live(&self) -> bool {
        matches!(self, Self::Live)
    }

    pub fn is_over(&self) -> bool {
        matches!(self, Self::Over(_))
    }

    pub fn ending(&self) -> Option<&Ending> {
        match self {
            Self::Draining(end) | Self::Over(end) => Some(&end.ending),
            Self::Replaying(_) | Self::Live => None,
        }
    }

    pub fn has_ending(&self) -> bool {
        self.ending().is_some()
    }

    /// Moves a run that has drained on to `Over`, and gives what it commits to the store.
    pub fn finish(&mut self) -> StoreWrites {
        let mut stored = StoreWrites::new();
        *self = match std::mem::replace(self, Self::Live) {
            Self::Draining(mut end) => {
                stored = std::mem::take(&mut end.stored);
                Self::Over(end)
            }
            other => other,
        };
        stored
    }
}
