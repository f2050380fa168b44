//! When QuickJS searches for cycles of garbage. Reference counts free all other garbage at once.

use std::cell::Cell;
use std::ptr::NonNull;

use rquickjs::qjs;

/// A search visits every object, so none is made in a heap smaller than this.
const FIRST_SEARCH_BYTES: usize = 128 << 20;

#[derive(Default)]
pub(super) struct Collector {
    /// Set only while a script runs.
    runtime: Cell<Option<NonNull<qjs::JSRuntime>>>,
    limit: Cell<usize>,
    /// The size at which the next search is due.
    threshold: Cell<usize>,
}

impl Collector {
    /// # Safety
    /// `runtime` must be alive until [`Self::stop`].
    pub unsafe fn start(&self, runtime: *mut qjs::JSRuntime, limit: usize) {
        self.runtime.set(NonNull::new(runtime));
        self.limit.set(limit);
        self.schedule(0);
    }

    pub fn stop(&self) {
        self.runtime.set(None);
    }

    /// For whenever the heap grows. After a search QuickJS puts the next at one and a half times what
    /// is live, which may be past the limit.
    pub fn review(&self) {
        let Some(runtime) = self.runtime.get() else {
            return;
        };
        // SAFETY: the runtime is alive, and this only reads a field.
        let threshold = unsafe { qjs::JS_GetGCThreshold(runtime.as_ptr()) } as usize;
        if threshold != self.threshold.get() {
            self.schedule(threshold / 3 * 2);
        }
    }

    fn schedule(&self, live: usize) {
        let limit = self.limit.get();
        // Half of the room, but never so little that a nearly full heap is searched all the time.
        let allowance = (limit.saturating_sub(live) / 2).max(limit / 64);
        let threshold = live + allowance.min(live.max(FIRST_SEARCH_BYTES));
        self.threshold.set(threshold);
        if let Some(runtime) = self.runtime.get() {
            // SAFETY: the runtime is alive, and this only writes a field.
            unsafe { qjs::JS_SetGCThreshold(runtime.as_ptr(), threshold as _) }
        }
    }
}
