//! A call on its way to a server. It can be withdrawn until its first byte is written.

use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::RequestId;

use crate::output::Response;
use crate::{Call, ToolError};

/// It travels in the extensions of the call's request, where the transport finds it.
#[derive(Clone)]
pub(super) struct Sending {
    pub call: Call,
    is_sent: Arc<Mutex<bool>>,
    response: Arc<Mutex<Option<Response>>>,
    /// The server's requests that came on this call's own stream.
    requests: Arc<Mutex<Vec<RequestId>>>,
}

impl Sending {
    pub fn new(call: Call) -> Self {
        Self {
            call,
            is_sent: Arc::default(),
            response: Arc::default(),
            requests: Arc::default(),
        }
    }

    /// Called when nothing is queued before the request any more. False if it must not be sent.
    pub fn begin(&self) -> bool {
        let mut is_sent = self.is_sent.lock();
        *is_sent = *is_sent || self.call.may_start();
        *is_sent
    }

    /// The server has turned the request away unread, so it may be sent again.
    pub fn take_back(&self) {
        *self.is_sent.lock() = false;
    }

    /// The transport leaves the tool's result here, so that rmcp does not parse it.
    pub fn deliver(&self, response: Response) {
        *self.response.lock() = Some(response);
    }

    pub fn take_response(&self) -> Option<Response> {
        self.response.lock().take()
    }

    pub fn note_request(&self, id: Option<RequestId>) {
        self.requests.lock().extend(id);
    }

    pub fn has_brought(&self, request: &RequestId) -> bool {
        self.requests.lock().contains(request)
    }

    pub fn is_sent(&self) -> bool {
        *self.is_sent.lock()
    }

    /// Whether the request was never sent, and now never will be.
    pub fn is_withdrawn(&self) -> bool {
        let is_sent = self.is_sent.lock();
        !*is_sent && !self.call.may_start()
    }

    /// What a cancelled call gives. A server need not heed a cancellation, and never confirms one.
    pub fn cancelled(&self) -> ToolError {
        if self.is_withdrawn() {
            return ToolError::not_started();
        }
        ToolError::from("it was cancelled").with_unknown_outcome()
    }
}
