//! Bounds the calls that an HTTP server gets at once. Each party has a bound of its own, so that
//! its hanging calls hold up nobody else's.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use crate::Call;

const CALLS_PER_PARTY: usize = 256;

#[derive(Default)]
pub(super) struct Slots {
    by_party: Mutex<HashMap<usize, Weak<Semaphore>>>,
    calls: TaskTracker,
}

impl Slots {
    /// Waits for the call's turn. It has its slot until the result is dropped.
    pub async fn take(&self, call: &Call) -> impl Sized + use<> {
        let tracked = self.calls.token();
        (self.of_party(call.run.party).acquire_owned().await, tracked)
    }

    fn of_party(&self, party: usize) -> Arc<Semaphore> {
        let mut by_party = self.by_party.lock();
        if let Some(slots) = by_party.get(&party).and_then(Weak::upgrade) {
            return slots;
        }
        by_party.retain(|_, slots| slots.strong_count() > 0);
        let slots = Arc::new(Semaphore::new(CALLS_PER_PARTY));
        by_party.insert(party, Arc::downgrade(&slots));
        slots
    }

    /// Returns when no call has a slot or waits for one.
    pub fn drained(&self) -> impl Future<Output = ()> + use<> {
        let calls = self.calls.clone();
        calls.close();
        async move { calls.wait().await }
    }
}
