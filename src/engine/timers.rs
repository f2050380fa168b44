//! The callbacks of a run's timers. The host keeps the time, and says when one fires.

use std::collections::HashMap;

use rquickjs::Function;

use crate::protocol::FromWorker;

struct Timer<'js> {
    /// What the script knows it by: the number under which it was first armed.
    id: u64,
    callback: Function<'js>,
    interval_ms: Option<u32>,
}

#[derive(Default)]
pub(super) struct Timers<'js> {
    by_number: HashMap<u64, Timer<'js>>,
    /// Each timer's present number, by its id.
    numbers: HashMap<u64, u64>,
    last_number: u64,
}

/// What the host has to be told.
type Message = FromWorker<'static>;

impl<'js> Timers<'js> {
    pub fn count(&self) -> usize {
        self.by_number.len()
    }

    /// Gives the new timer's id.
    pub fn set(&mut self, callback: Function<'js>, delay_ms: u32, repeats: bool) -> (u64, Message) {
        let id = self.last_number + 1;
        let interval_ms = repeats.then_some(delay_ms.max(1));
        let timer = Timer {
            id,
            callback,
            interval_ms,
        };
        (id, self.arm(timer, delay_ms))
    }

    pub fn clear(&mut self, id: u64) -> Option<Message> {
        let timer = self.numbers.remove(&id)?;
        self.by_number.remove(&timer);
        Some(FromWorker::ClearTimer { timer })
    }

    /// The callback to run, unless the timer was cleared. An interval is armed again.
    pub fn fire(&mut self, number: u64) -> Option<(Function<'js>, Option<Message>)> {
        let timer = self.by_number.remove(&number)?;
        self.numbers.remove(&timer.id);
        let callback = timer.callback.clone();
        let armed = timer.interval_ms.map(|delay_ms| self.arm(timer, delay_ms));
        Some((callback, armed))
    }

    fn arm(&mut self, timer: Timer<'js>, delay_ms: u32) -> Message {
        self.last_number += 1;
        self.numbers.insert(timer.id, self.last_number);
        self.by_number.insert(self.last_number, timer);
        FromWorker::SetTimer {
            timer: self.last_number,
            delay_ms,
        }
    }
}
