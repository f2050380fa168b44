//! The client's roots, on their way to the servers that ask for them.
#![expect(
    deprecated,
    reason = "the protocol deprecates roots, but clients and servers use them"
)]

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rmcp::model::{
    CallToolRequestParams, ClientCapabilities, InputRequest, InputRequiredResult, ListRootsRequest,
    ListRootsResult,
};
use rmcp::service::RequestContext;
use rmcp::{Peer, RoleClient, RoleServer};
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

/// How long anyone waits for the client's first answer.
const CLIENT_ANSWERS_WITHIN: Duration = Duration::from_secs(2);
/// How long a call waits for its server to fetch roots that have changed.
const SERVER_ASKS_WITHIN: Duration = Duration::from_secs(1);
/// How long a server gets to take in new roots. The protocol has no sign that it has.
const SERVER_SETTLES_WITHIN: Duration = Duration::from_millis(200);
/// A stateless client cannot tell of a change, so it is asked again after this.
const ASK_AGAIN_AFTER: Duration = Duration::from_secs(60);
/// The key of our request to a stateless client.
const KEY: &str = "roots";

pub(super) type RootList = ListRootsResult;

/// What a gateway knows of its one client's roots.
#[derive(Default)]
pub(super) struct Roots {
    /// `None` until the client has answered, or has turned out to have none.
    list: watch::Sender<Option<RootList>>,
    asking: Mutex<Asking>,
}

#[derive(Default)]
struct Asking {
    /// When a stateless client was last asked.
    last: Option<Instant>,
    has_a_server_asked: bool,
}

impl Roots {
    fn set(&self, list: Option<RootList>) {
        self.list.send_replace(Some(list.unwrap_or_default()));
    }

    /// Empty if the client does not answer in time.
    async fn current(&self) -> RootList {
        let _ = timeout(
            CLIENT_ANSWERS_WITHIN,
            self.list.subscribe().wait_for(Option::is_some),
        )
        .await;
        self.list.borrow().clone().unwrap_or_default()
    }

    /// Asks a client that has made a handshake.
    pub async fn fetch(&self, client: &Peer<RoleServer>) {
        if client
            .peer_info()
            .is_some_and(|info| info.capabilities.roots.is_some())
        {
            // Calls wait for the new list, and do not run on the old one.
            self.list.send_replace(None);
            self.set(client.list_roots().await.ok());
        } else {
            self.set(None);
        }
    }

    /// For each call of a stateless client. Takes its answer, or gives the question to send back.
    pub fn exchange(
        &self,
        request: &mut CallToolRequestParams,
        context: &RequestContext<RoleServer>,
    ) -> Option<InputRequiredResult> {
        if let Some(answer) = request
            .input_responses
            .as_mut()
            .and_then(|answers| answers.remove(KEY))
        {
            self.set(serde_json::from_value(answer).ok());
            return None;
        }
        let has_roots = context
            .client_capabilities()
            .is_some_and(|client| client.roots.is_some());
        let mut asking = self.asking.lock();
        let is_due = asking
            .last
            .is_none_or(|at| asking.has_a_server_asked && at.elapsed() > ASK_AGAIN_AFTER);
        if !has_roots {
            self.set(None);
        }
        if !has_roots || !is_due || request.request_state.is_some() {
            return None;
        }
        asking.last = Some(Instant::now());
        let question = (
            KEY.to_owned(),
            InputRequest::ListRoots(ListRootsRequest::default()),
        );
        Some(InputRequiredResult::new(
            Some([question].into_iter().collect()),
            None,
        ))
    }
}

/// What one server has been told of the roots.
pub(super) struct ServerRoots {
    roots: Arc<Roots>,
    /// `None` until it asks.
    told: watch::Sender<Option<Told>>,
    updating: tokio::sync::Mutex<()>,
}

#[derive(Clone)]
struct Told {
    list: RootList,
    at: Instant,
}

impl ServerRoots {
    pub fn new(roots: Arc<Roots>) -> Self {
        Self {
            roots,
            told: Default::default(),
            updating: Default::default(),
        }
    }

    pub fn capabilities() -> ClientCapabilities {
        ClientCapabilities::builder()
            .enable_roots()
            .enable_roots_list_changed()
            .build()
    }

    pub fn is_request(request: &InputRequest) -> bool {
        matches!(request, InputRequest::ListRoots(_))
    }

    pub async fn answer(&self) -> RootList {
        self.roots.asking.lock().has_a_server_asked = true;
        self.told.send_modify(|told| {
            told.get_or_insert_with(|| Told {
                list: RootList::default(),
                at: Instant::now(),
            });
        });
        let list = self.roots.current().await;
        self.note_told(&list);
        list
    }

    fn note_told(&self, list: &RootList) {
        if self
            .told
            .borrow()
            .as_ref()
            .is_some_and(|told| told.list != *list)
        {
            self.told.send_replace(Some(Told {
                list: list.clone(),
                at: Instant::now(),
            }));
        }
    }

    /// Before a call, sees to it that a server which uses roots has the present ones.
    pub async fn update(&self, server: &Peer<RoleClient>) {
        if self.told.borrow().is_none() {
            return;
        }
        let _updating = self.updating.lock().await;
        let list = self.roots.current().await;
        // A client that has not answered is not waited for again.
        self.roots.list.send_modify(|known| {
            known.get_or_insert_with(|| list.clone());
        });
        let is_current = |told: &Option<Told>| told.as_ref().is_some_and(|told| told.list == list);
        if !is_current(&self.told.borrow()) {
            let _ = server.notify_roots_list_changed().await;
            let _ = timeout(
                SERVER_ASKS_WITHIN,
                self.told.subscribe().wait_for(is_current),
            )
            .await;
            self.note_told(&list);
        }
        let settled = self
            .told
            .borrow()
            .as_ref()
            .map(|told| told.at + SERVER_SETTLES_WITHIN);
        if let Some(settled) = settled.filter(|time| *time > Instant::now()) {
            tokio::time::sleep_until(settled).await;
        }
    }
}
