//! What a server sends unasked: changes of its lists, progress, and requests for roots or for the user.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::Mutex;
use rmcp::model::{
    ClientCapabilities, ClientConfig, ElicitRequestParams, ElicitResult, ElicitationAction,
    ProgressNotificationParam, ProgressToken, ProtocolVersion, RequestId,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{ClientHandler, ErrorData, RoleClient};
use tokio::sync::{Notify, watch};

use super::elicitation;
use super::roots::{RootList, ServerRoots};
use super::sending::Sending;
use crate::Call;

/// How long a server is taken to be still working on a call that was cancelled.
const ABANDONED_CALL_LASTS: Duration = Duration::from_secs(300);

#[derive(Clone, Default)]
pub(super) struct Notices {
    pub list_changed: Arc<Notify>,
    pub prompts_changed: watch::Sender<()>,
    pub requests: Arc<Mutex<OpenRequests>>,
    pub roots: Option<Arc<ServerRoots>>,
    /// The server's name, if it may ask the user.
    pub asker: Option<String>,
}

/// What a server may be working on, and so may ask a question about.
#[derive(Default)]
pub(super) struct OpenRequests {
    calls: HashMap<ProgressToken, Sending>,
    /// When each session last gave up on a call, which the server need not have heeded.
    abandoned: HashMap<usize, Instant>,
    /// Each holder of a clone has a request under way that is no call, such as for a prompt.
    others: Arc<()>,
}

impl OpenRequests {
    /// Any call will do, as long as all that the server may be working on has the same user.
    fn call_to_ask_through(&self) -> Result<Option<Call>, &'static str> {
        let calls = self.calls.values().map(|sending| &sending.call);
        let abandoned = self.abandoned.iter();
        let recent = abandoned.filter(|(_, at)| at.elapsed() < ABANDONED_CALL_LASTS);
        let sessions = calls.clone().map(|call| call.run.session);
        if !sessions
            .chain(recent.map(|(session, _)| *session))
            .all_equal()
        {
            return Err("it may be about another client's call, so it is unknown whom to ask");
        }
        if Arc::strong_count(&self.others) > 1 {
            return Err("the user cannot be asked while a prompt is being fetched");
        }
        let live = calls.filter(|call| !call.cancellation().is_cancelled());
        Ok(live.max_by_key(|call| call.index).cloned())
    }

    /// Only HTTP says which call a server's request is about.
    fn call_that_brought(&self, request: &RequestId) -> Option<Call> {
        let found = self
            .calls
            .values()
            .find(|sending| sending.has_brought(request));
        found.map(|sending| sending.call.clone())
    }
}

impl Notices {
    pub fn call_sent(&self, token: ProgressToken, sending: &Sending) -> InFlight<'_> {
        self.requests
            .lock()
            .calls
            .insert(token.clone(), sending.clone());
        InFlight {
            requests: &self.requests,
            token,
        }
    }

    pub fn other_request(&self) -> OtherRequest {
        OtherRequest {
            _share: self.requests.lock().others.clone(),
        }
    }

    async fn ask(
        &self,
        id: &RequestId,
        question: ElicitRequestParams,
    ) -> Result<ElicitResult, String> {
        let server = self.asker.as_ref().ok_or("elicitation was not offered")?;
        let own_call = self.requests.lock().call_that_brought(id);
        if let Some(call) = own_call {
            return elicitation::ask(server, &call, question).await;
        }
        let first = self.requests.lock().call_to_ask_through()?;
        let mut call = first.ok_or("the user can be asked only during a call")?;
        loop {
            let answer = elicitation::ask(server, &call, question.clone()).await?;
            if answer.action != ElicitationAction::Cancel || !call.cancellation().is_cancelled() {
                return Ok(answer);
            }
            // That call has ended, but the question may be about another.
            let next = self.requests.lock().call_to_ask_through()?;
            match next {
                Some(next) if next.run.session == call.run.session => call = next,
                _ => return Ok(answer),
            }
        }
    }
}

impl ClientHandler for Notices {
    fn get_info(&self) -> ClientConfig {
        let mut capabilities = match self.roots {
            Some(_) => ServerRoots::capabilities(),
            None => ClientCapabilities::default(),
        };
        let modes = self
            .asker
            .as_ref()
            .map(|_| serde_json::json!({ "form": {}, "url": {} }));
        capabilities.elicitation = modes.and_then(|modes| serde_json::from_value(modes).ok());
        let mut info = ClientConfig::new(capabilities, super::implementation());
        info.protocol_version = ProtocolVersion::V_2025_11_25;
        info
    }

    async fn list_roots(&self, _: RequestContext<RoleClient>) -> Result<RootList, ErrorData> {
        Ok(match &self.roots {
            Some(roots) => roots.answer().await,
            None => RootList::default(),
        })
    }

    async fn create_elicitation(
        &self,
        request: ElicitRequestParams,
        context: RequestContext<RoleClient>,
    ) -> Result<ElicitResult, ErrorData> {
        let asking = self.ask(&context.id, request);
        let answer = context.ct.run_until_cancelled(asking).await;
        let answer = answer.unwrap_or_else(|| Err("the question was withdrawn".into()));
        answer.map_err(|why| ErrorData::invalid_request(why, None))
    }

    async fn on_prompt_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.prompts_changed.send_replace(());
    }

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.list_changed.notify_one();
    }

    async fn on_progress(
        &self,
        news: ProgressNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        if let Some(Sending { call, .. }) = self.requests.lock().calls.get(&news.progress_token) {
            let count = || {
                news.total.map_or(news.progress.to_string(), |total| {
                    format!("{} of {total}", news.progress)
                })
            };
            call.progress(&news.message.clone().unwrap_or_else(count));
        }
    }
}

pub(super) struct OtherRequest {
    _share: Arc<()>,
}

/// While it lives, a call gets its progress. Dropping it without an answer abandons the call.
pub(super) struct InFlight<'a> {
    requests: &'a Mutex<OpenRequests>,
    token: ProgressToken,
}

impl InFlight<'_> {
    pub fn answered(self) {
        self.requests.lock().calls.remove(&self.token);
    }
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        let mut requests = self.requests.lock();
        if let Some(sending) = requests.calls.remove(&self.token) {
            requests
                .abandoned
                .retain(|_, at| at.elapsed() < ABANDONED_CALL_LASTS);
            requests
                .abandoned
                .insert(sending.call.run.session, Instant::now());
        }
    }
}
