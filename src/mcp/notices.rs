//! What a server sends unasked: changes of its list, progress, and requests for roots.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use rmcp::model::{
    ClientCapabilities, ClientConfig, ProgressNotificationParam, ProgressToken, ProtocolVersion,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{ClientHandler, ErrorData, RoleClient};
use tokio::sync::Notify;

use super::roots::{RootList, ServerRoots};
use crate::Call;

#[derive(Clone, Default)]
pub(super) struct Notices {
    pub list_changed: Arc<Notify>,
    pub calls: Arc<Mutex<HashMap<ProgressToken, Call>>>,
    pub roots: Option<Arc<ServerRoots>>,
}

impl ClientHandler for Notices {
    fn get_info(&self) -> ClientConfig {
        let capabilities = match self.roots {
            Some(_) => ServerRoots::capabilities(),
            None => ClientCapabilities::default(),
        };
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

    async fn on_tool_list_changed(&self, _: NotificationContext<RoleClient>) {
        self.list_changed.notify_one();
    }

    async fn on_progress(
        &self,
        news: ProgressNotificationParam,
        _: NotificationContext<RoleClient>,
    ) {
        if let Some(call) = self.calls.lock().get(&news.progress_token) {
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
