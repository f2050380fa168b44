//! A request of ours, which is withdrawn if we stop waiting for it.

use rmcp::model::{CancelledNotification, CancelledNotificationParam, RequestId};
use rmcp::service::{RequestHandle, ServiceRole};
use rmcp::{Peer, ServiceError};

/// Dropping the future tells the peer that the request is cancelled.
pub(super) async fn response<R: ServiceRole>(
    handle: RequestHandle<R>,
) -> Result<R::PeerResp, ServiceError> {
    let mut pending = PendingRequest {
        peer: handle.peer.clone(),
        id: Some(handle.id.clone()),
        tokio: tokio::runtime::Handle::current(),
    };
    let response = handle.await_response().await;
    pending.id = None;
    response
}

struct PendingRequest<R: ServiceRole> {
    peer: Peer<R>,
    /// Until the response has come.
    id: Option<RequestId>,
    tokio: tokio::runtime::Handle,
}

impl<R: ServiceRole> Drop for PendingRequest<R> {
    fn drop(&mut self) {
        if self.id.is_some() {
            let peer = self.peer.clone();
            let news =
                CancelledNotification::new(CancelledNotificationParam::new(self.id.take(), None));
            self.tokio
                .spawn(async move { peer.send_notification(news.into()).await });
        }
    }
}
