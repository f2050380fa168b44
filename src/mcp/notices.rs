//! What a server sends unasked: changes of its lists, progress, and requests for roots or for the user.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;
use parking_lot::Mutex;
use rmcp::model::{
    ClientCapabilities, ClientConfig, ElicitRequestParams, ElicitResult, ProgressNotificationParam,
    ProgressToken, ProtocolVersion, RequestId,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{ClientHandler, ErrorData, RoleClient};
use tokio::sync::{Notify, watch};

use super::elicitation;
use super::roots::{RootList, ServerRoots};
use super::sending::Sending;
use crate::Call;

#[derive(Clone, Default)]
pub(super) struct Notices {
    pub list_changed: Arc<Notify>,
    pub prompts_changed: watch::Sender<()>,
    pub calls: Arc<Mutex<HashMap<ProgressToken, Sending>>>,
    pub roots: Option<Arc<ServerRoots>>,
    /// The server's name, if it may ask the user.
    pub asker: Option<String>,
}

impl Notices {
    /// The call that a server's request is about. Only HTTP says. Otherwise any call will do, if
    /// all that are under way have the same user.
    fn caller(&self, request: &RequestId) -> Result<Call, &'static str> {
        let calls = self.calls.lock();
        if let Some(sending) = calls.values().find(|sending| sending.has_brought(request)) {
            return Ok(sending.call.clone());
        }
        let calls = calls.values().map(|sending| &sending.call);
        if !calls.clone().map(|call| call.run.session).all_equal() {
            return Err("calls of several clients are under way, so it is unknown whom to ask");
        }
        let latest = calls.max_by_key(|call| call.index);
        latest
            .cloned()
            .ok_or("the user can be asked only during a call")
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
        let asking = async {
            let server = self.asker.as_ref().ok_or("elicitation was not offered")?;
            elicitation::ask(server, &self.caller(&context.id)?, request).await
        };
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
        if let Some(Sending { call, .. }) = self.calls.lock().get(&news.progress_token) {
            let count = || {
                news.total.map_or(news.progress.to_string(), |total| {
                    format!("{} of {total}", news.progress)
                })
            };
            call.progress(&news.message.clone().unwrap_or_else(count));
        }
    }
}

/// While it lives, a call gets its progress.
pub(super) struct InFlight<'a> {
    pub notices: &'a Notices,
    pub token: ProgressToken,
}

impl Drop for InFlight<'_> {
    fn drop(&mut self) {
        self.notices.calls.lock().remove(&self.token);
    }
}
