//! A request of ours, which is withdrawn if we stop waiting for it.

use rmcp::model::{CancelledNotification, CancelledNotificationParam, RequestId};
use rmcp::service::{RequestHandle, ServiceRole};
use rmcp::{Peer, ServiceError};

/// Dropping the future tells the peer that the request is cancelled.
pub(super) async fn response<R: ServiceRole>(
    handle: RequestHandle<R>,
) -> Result<R::PeerResp, ServiceError> {
    let mut pending = Pending(Some((handle.peer.clone(), handle.id.clone())));
    let response = handle.await_response().await;
    pending.0 = None;
    response
}

struct Pending<R: ServiceRole>(Option<(Peer<R>, RequestId)>);

impl<R: ServiceRole> Drop for Pending<R> {
    fn drop(&mut self) {
        if let (Some((peer, id)), Ok(tokio)) =
            (self.0.take(), tokio::runtime::Handle::try_current())
        {
            let news = CancelledNotification::new(CancelledNotificationParam::new(Some(id), None));
            tokio.spawn(async move { peer.send_notification(news.into()).await });
        }
    }
}
