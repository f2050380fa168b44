//! A run's timers. The host says when one fires.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use rquickjs::Function;

/// When a timer is due, and its ticket: a number that is new each time a timer is armed.
type Due = (Instant, u64);

struct Timer<'js> {
    id: u64,
    callback: Function<'js>,
    interval: Option<Duration>,
}

#[derive(Default)]
pub(super) struct Timers<'js> {
    queue: BTreeMap<Due, Timer<'js>>,
    /// By a timer's id, which is its first ticket, and by its present ticket.
    due: HashMap<u64, Due>,
    tickets: u64,
}

impl<'js> Timers<'js> {
    pub fn count(&self) -> usize {
        self.queue.len()
    }

    pub fn set(&mut self, callback: Function<'js>, delay: Duration, repeats: bool) -> u64 {
        let id = self.tickets + 1;
        let interval = repeats.then(|| delay.max(Duration::from_millis(1)));
        self.arm(
            Timer {
                id,
                callback,
                interval,
            },
            delay,
        );
        id
    }

    pub fn clear(&mut self, id: u64) {
        if self
            .due
            .get(&id)
            .is_some_and(|due| self.queue.get(due).is_some_and(|t| t.id == id))
        {
            self.remove(id);
        }
    }

    /// The earliest timer's ticket, and how long until it is due.
    pub fn next(&self) -> Option<(u64, Duration)> {
        let (&(at, ticket), _) = self.queue.first_key_value()?;
        Some((ticket, at.saturating_duration_since(Instant::now())))
    }

    /// The callback for this ticket, unless it was cleared or has fired.
    pub fn take(&mut self, ticket: u64) -> Option<Function<'js>> {
        self.due.get(&ticket).filter(|due| due.1 == ticket)?;
        let timer = self.remove(ticket)?;
        let callback = timer.callback.clone();
        if let Some(interval) = timer.interval {
            self.arm(timer, interval);
        }
        Some(callback)
    }

    fn arm(&mut self, timer: Timer<'js>, delay: Duration) {
        self.tickets += 1;
        let due = (Instant::now() + delay, self.tickets);
        self.due.extend([(timer.id, due), (due.1, due)]);
        self.queue.insert(due, timer);
    }

    fn remove(&mut self, key: u64) -> Option<Timer<'js>> {
        let due = *self.due.get(&key)?;
        let timer = self.queue.remove(&due)?;
        self.due.remove(&due.1);
        self.due.remove(&timer.id);
        Some(timer)
    }
}
