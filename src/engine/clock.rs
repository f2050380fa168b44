//! The script's clock, whose readings are recorded so that a resumed run sees them again.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::protocol::{ClockRecord, FromWorker};

#[derive(Default)]
pub(super) struct Clock {
    record: ClockRecord,
    next_change: usize,
    readings: u64,
    ms: i64,
}

impl Clock {
    pub fn new(record: ClockRecord) -> Self {
        Self {
            record,
            ..Self::default()
        }
    }

    pub fn readings(&self) -> u64 {
        self.readings
    }

    /// The time, and what to tell the host if it is news.
    pub fn read(&mut self) -> (i64, Option<FromWorker<'static>>) {
        let reading = self.readings;
        self.readings += 1;
        if reading < self.record.readings {
            if let Some(&(_, ms)) = self
                .record
                .changes
                .get(self.next_change)
                .filter(|c| c.0 == reading)
            {
                self.next_change += 1;
                self.ms = ms;
            }
            return (self.ms, None);
        }
        let ms = SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default()
            .as_millis() as i64;
        let changed = std::mem::replace(&mut self.ms, ms) != ms;
        (ms, changed.then_some(FromWorker::Clock { reading, ms }))
    }
}
