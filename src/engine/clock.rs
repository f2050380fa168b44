//! The script's clock, whose readings are recorded so that a resumed run sees them again.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::protocol::{ClockRecord, FromWorker};

/// How often a retry may read the clock beyond the earlier run's readings, and still get the last
/// of those. An added reading should not spoil a match, but a wait for the clock must end.
const EXTRA_READINGS: u64 = 1000;

#[derive(Default)]
pub(super) struct Clock {
    /// What this run has read before it was restored.
    record: ClockRecord,
    /// What the run that this one retries has read.
    inherited: ClockRecord,
    readings: u64,
    /// How many readings the host has been told of.
    reported: u64,
    ms: i64,
}

fn time_at(record: &ClockRecord, reading: u64) -> Option<i64> {
    let changes = record
        .changes
        .partition_point(|&(changed_at, _)| changed_at <= reading);
    Some(record.changes.get(changes.checked_sub(1)?)?.1)
}

impl Clock {
    pub fn new(record: ClockRecord, inherited: ClockRecord) -> Self {
        Self {
            record,
            inherited,
            ..Self::default()
        }
    }

    pub fn end_inheritance(&mut self) {
        self.inherited = ClockRecord::default();
    }

    /// The time, and what to tell the host if it has changed.
    pub fn read(&mut self) -> (i64, Option<FromWorker<'static>>) {
        let reading = self.readings;
        self.readings += 1;
        if reading < self.record.readings {
            self.ms = time_at(&self.record, reading).unwrap_or(self.ms);
            return (self.ms, None);
        }
        let is_inherited = reading < self.inherited.readings.saturating_add(EXTRA_READINGS);
        let ms = match time_at(&self.inherited, reading) {
            Some(ms) if is_inherited => ms,
            _ => {
                let now = SystemTime::now().duration_since(UNIX_EPOCH);
                now.unwrap_or_default().as_millis() as i64
            }
        };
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
