//! A script's timers, on the run's clock or the host's.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::common::Common;
use super::io::Action;
use crate::checkpoint::format2::Change;
use crate::limits::LIVE_TIMERS;

pub(super) struct ScriptTimer {
    delay: Duration,
    due: Duration,
    /// It is in the journal, and a host that keeps the timers knows of it.
    is_announced: bool,
}

impl ScriptTimer {
    pub fn restored(delay: Duration, due: Duration) -> Self {
        Self {
            delay,
            due,
            is_announced: true,
        }
    }
}

#[derive(Default)]
pub(super) struct ScriptTimers {
    pending: BTreeMap<u64, ScriptTimer>,
    by_due: BTreeSet<(Duration, u64)>,
    last_set: u64,
    last_announced: u64,
    /// The timers that a restored script has yet to set again.
    restored: BTreeMap<u64, ScriptTimer>,
    on_host: bool,
}

impl ScriptTimers {
    pub fn new(on_host: bool, restored: BTreeMap<u64, ScriptTimer>) -> Self {
        Self {
            on_host,
            restored,
            ..Self::default()
        }
    }

    /// The number of the last timer that the script set.
    pub fn last_set(&self) -> u64 {
        self.last_set
    }

    /// False if no honest worker would ask for this.
    pub fn set(&mut self, timer: u64, delay: Duration, now: Duration) -> bool {
        if timer != self.last_set + 1 || self.pending.len() >= LIVE_TIMERS {
            return false;
        }
        self.last_set = timer;
        let new = ScriptTimer {
            delay,
            due: now + delay,
            is_announced: false,
        };
        let pending = self.restored.remove(&timer).unwrap_or(new);
        self.by_due.insert((pending.due, timer));
        self.pending.insert(timer, pending);
        true
    }

    /// Done once the script is idle, so that a timer that is cleared at once costs nothing.
    pub fn announce(&mut self, run: &mut Common) {
        for (&timer, pending) in self.pending.range_mut(self.last_announced + 1..) {
            if pending.is_announced {
                continue;
            }
            pending.is_announced = true;
            let due = pending.due.as_micros() as u64;
            let delay_ms = pending.delay.as_millis() as u32;
            run.journal.record(|| Change::TimerSet {
                timer,
                delay_ms,
                due,
            });
            if self.on_host {
                run.act(Action::SetTimer {
                    timer,
                    delay: pending.delay,
                });
            }
        }
        self.last_announced = self.last_set;
    }

    pub fn clear(&mut self, run: &mut Common, timer: u64) {
        if self
            .remove(timer)
            .is_some_and(|removed| removed.is_announced)
        {
            run.journal.record(|| Change::TimerCleared { timer });
            if self.on_host {
                run.act(Action::ClearTimer(timer));
            }
        }
    }

    /// Tells the host that none of its timers matters any more.
    pub fn withdraw(&mut self, run: &mut Common) {
        for (timer, _) in self.kept_by_host() {
            run.act(Action::ClearTimer(timer));
        }
        *self = Self::default();
    }

    /// Forgets a timer that has fired, and gives its delay.
    pub fn forget(&mut self, timer: u64) -> u32 {
        self.remove(timer)
            .map_or(0, |removed| removed.delay.as_millis() as u32)
    }

    pub fn delays_ms(&self) -> impl Iterator<Item = u32> {
        self.pending
            .values()
            .map(|pending| pending.delay.as_millis() as u32)
    }

    fn remove(&mut self, timer: u64) -> Option<ScriptTimer> {
        let removed = self.pending.remove(&timer)?;
        self.by_due.remove(&(removed.due, timer));
        Some(removed)
    }

    /// The earliest timer on the run's own clock, and when it is due.
    pub fn next_due(&self) -> Option<(Duration, u64)> {
        if self.on_host {
            None
        } else {
            self.by_due.first().copied()
        }
    }

    /// The timers that the host has, with their delays.
    pub fn kept_by_host(&self) -> impl Iterator<Item = (u64, Duration)> {
        let announced = self
            .pending
            .iter()
            .chain(&self.restored)
            .filter(|(_, pending)| self.on_host && pending.is_announced);
        announced.map(|(&timer, pending)| (timer, pending.delay))
    }

    /// The timers to fire, in order, when the host says that `timer` is due. An earlier timer
    /// with the same or a shorter delay must be due too, and comes first, as on the web.
    pub fn due_with(&self, timer: u64) -> Vec<u64> {
        if !self.on_host {
            return Vec::new();
        }
        let Some(fired) = self.pending.get(&timer) else {
            return Vec::new();
        };
        let earlier = self
            .pending
            .range(..=timer)
            .filter(|(_, pending)| pending.delay <= fired.delay);
        let mut due: Vec<_> = earlier
            .map(|(&timer, pending)| (pending.delay, timer))
            .collect();
        due.sort_unstable();
        due.into_iter().map(|(_, timer)| timer).collect()
    }
}
