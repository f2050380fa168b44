//! Errors that a server on stdio sends with no id of ours, and the calls that they may be for.

use std::collections::HashSet;

use rmcp::ErrorData;
use rmcp::model::{ErrorCode, RequestId};

/// Such an error is held until the other calls that it could be for have their own answers.
#[derive(Default)]
pub(super) struct Strays {
    in_flight: HashSet<RequestId>,
    /// Each error, with the calls that were in flight when it came, and still are.
    errors: Vec<(ErrorData, HashSet<RequestId>)>,
}

impl Strays {
    pub fn note_sent(&mut self, call: RequestId) {
        self.in_flight.insert(call);
    }

    pub fn note_answered(&mut self, call: &RequestId) {
        self.in_flight.remove(call);
        self.errors.retain_mut(|(_, suspects)| {
            suspects.remove(call);
            !suspects.is_empty()
        });
    }

    /// An error may have been for this call, and must not then be put down to another.
    pub fn note_cancelled(&mut self, call: &RequestId) {
        self.errors.retain(|(_, suspects)| !suspects.contains(call));
        self.note_answered(call);
    }

    pub fn add(&mut self, error: ErrorData) {
        // Some servers answer a notification that they do not know.
        if error.code != ErrorCode::METHOD_NOT_FOUND && self.errors.len() < self.in_flight.len() {
            self.errors.push((error, self.in_flight.clone()));
        }
    }

    /// A call that has an error, once the first n errors have no more than n calls to be for.
    pub fn poll(&mut self) -> Option<(RequestId, ErrorData)> {
        let mut counted = self.errors.iter().zip(1..);
        counted.find(|((_, suspects), errors)| suspects.len() <= *errors)?;
        let (error, suspects) = self.errors.remove(0);
        let call = suspects.into_iter().next()?;
        self.note_answered(&call);
        Some((call, error))
    }
}
