//! Errors that a server on stdio sends with no id of ours, and the calls that they may be for.

use std::collections::HashSet;

use rmcp::ErrorData;
use rmcp::model::{ErrorCode, RequestId};

/// Such an error is held until the other calls that it could be for have their own answers.
#[derive(Default)]
pub(super) struct UnaddressedErrors {
    /// Requests are numbered from 0, and this many have been sent.
    requests: i64,
    in_flight: HashSet<RequestId>,
    /// Each error, with the calls that were in flight when it came, and still are.
    errors: Vec<(ErrorData, HashSet<RequestId>)>,
}

impl UnaddressedErrors {
    pub fn note_sent(&mut self, request: &RequestId, is_call: bool) {
        if let RequestId::Number(number) = request {
            self.requests = self.requests.max(number + 1);
        }
        self.in_flight.extend(is_call.then(|| request.clone()));
    }

    /// The request of ours that `id` stands for. Some servers send its number back as text.
    pub fn ours(&self, id: Option<&RequestId>) -> Option<RequestId> {
        let number = id?.to_string().parse().ok()?;
        (0..self.requests)
            .contains(&number)
            .then_some(RequestId::Number(number))
    }

    pub fn note_answered(&mut self, call: &RequestId) {
        self.in_flight.remove(call);
        self.errors.retain_mut(|(_, candidates)| {
            candidates.remove(call);
            !candidates.is_empty()
        });
    }

    /// An error may have been for this call, and must not then be put down to another.
    pub fn note_cancelled(&mut self, call: &RequestId) {
        self.errors
            .retain(|(_, candidates)| !candidates.contains(call));
        self.note_answered(call);
    }

    pub fn add(&mut self, error: ErrorData) {
        // Some servers answer a notification that they do not know.
        if error.code != ErrorCode::METHOD_NOT_FOUND && self.errors.len() < self.in_flight.len() {
            self.errors.push((error, self.in_flight.clone()));
        }
    }

    /// A call to fail with an error. Each error is for one of its candidates, and an earlier error's
    /// are among a later one's. So if the nth error has only n candidates left, all of them have failed.
    pub fn poll(&mut self) -> Option<(RequestId, ErrorData)> {
        let mut numbered = self.errors.iter().zip(1..);
        if !numbered.any(|((_, candidates), number)| candidates.len() <= number) {
            return None;
        }
        let (error, candidates) = self.errors.remove(0);
        let call = candidates.into_iter().next()?;
        self.note_answered(&call);
        Some((call, error))
    }
}
