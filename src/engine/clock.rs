//! The script's clock, whose readings are recorded so that a resumed run sees them again.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::protocol::{ClockRecord, FromWorker};

#[derive(Default)]
pub(super) struct Clock {
    record: ClockRecord,
    next_change: usize,
    readings: u64,
    /// How many readings the host has been told of.
    reported: u64,
    ms: i64,
}

impl Clock {
    pub fn new(record: ClockRecord) -> Self {
        Self {
            record,
            ..Self::default()
        }
    }

    /// The time, and what to tell the host if it has changed.
    pub fn read(&mut self) -> (i64, Option<FromWorker<'static>>) {
        let reading = self.readings;
        self.readings += 1;
        if reading < self.record.readings {
            if let Some(&(changed_at, ms)) = self.record.changes.get(self.next_change)
                && changed_at == reading
            {
                self.next_change += 1;
                self.ms = ms;
            }
            return (self.ms, None);
        }
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        let ms = now.unwrap_or_default().as_millis() as i64;
        if ms == self.ms {
            return (ms, None);
        }
        self.ms = ms;
        self.reported = self.readings;
        (ms, Some(FromWorker::ClockChanged { reading, ms }))
    }

    /// Tells the host of the readings that it does not know of yet.
    pub fn take_report(&mut self) -> Option<FromWorker<'static>> {
        if self.reported == self.readings {
            return None;
        }
        self.reported = self.readings;
        Some(FromWorker::ClockRead {
            readings: self.readings,
        })
    }
}
