//! A run's two clocks.

use std::time::{Duration, Instant};

/// Time that passes only while it is not held.
pub(super) struct WallClock {
    before: Duration,
    since: Instant,
    holds: usize,
}

impl WallClock {
    pub fn new(before: Duration) -> Self {
        Self {
            before,
            since: Instant::now(),
            holds: 0,
        }
    }

    pub fn elapsed(&self) -> Duration {
        if self.holds > 0 {
            self.before
        } else {
            self.before + self.since.elapsed()
        }
    }

    /// When the clock will show `time`, unless it is held.
    pub fn reaches(&self, time: Duration) -> Option<Instant> {
        (self.holds == 0).then(|| self.since + time.saturating_sub(self.before))
    }

    pub fn hold(&mut self) {
        self.before = self.elapsed();
        self.holds += 1;
    }

    pub fn release(&mut self) {
        self.holds -= 1;
        self.since = Instant::now();
    }
}

/// The time that the script runs, kept on the host since a stuck built-in reports nothing.
///
/// The time that the worker has been busy is too much on a crowded machine. The system's figure
/// is too much by the worker's looking for messages. So the lesser counts.
#[derive(Default)]
pub(super) struct CpuMeter {
    reported: Duration,
    busy_since: Option<Instant>,
    /// The system's figure for the worker when the run began.
    baseline: Option<Duration>,
    /// By how much the busy time was last found to be too much.
    allowance: Duration,
    /// What the host has spent on the script's queries, during which the worker sleeps.
    pub on_host: Duration,
}

impl CpuMeter {
    /// The system's figure lags by up to a scheduler tick, so shorter runs go by busy time alone.
    const TICK: Duration = Duration::from_millis(10);

    pub fn start(baseline: Option<Duration>) -> Self {
        Self {
            baseline,
            busy_since: Some(Instant::now()),
            ..Self::default()
        }
    }

    pub fn wake(&mut self) {
        self.busy_since.get_or_insert_with(Instant::now);
    }

    pub fn report(&mut self, busy: Duration, still_busy: bool) {
        self.reported = self
            .reported
            .max(busy.min(Duration::from_secs(u32::MAX.into())));
        self.busy_since = still_busy.then(Instant::now);
    }

    fn busy(&self) -> Duration {
        self.reported
            + self
                .busy_since
                .map_or(Duration::ZERO, |since| since.elapsed())
    }

    pub fn used(&self, system: impl FnOnce() -> Option<Duration>) -> Duration {
        let busy = self.busy();
        let system = self
            .baseline
            .filter(|_| busy > Self::TICK)
            .and_then(|baseline| system()?.checked_sub(baseline));
        system.map_or(busy, |system| (system + self.on_host).min(busy))
    }

    /// The earliest that the script can have used `limit`.
    pub fn may_reach(&self, limit: Duration) -> Option<Instant> {
        self.busy_since
            .map(|since| since + (limit + self.allowance).saturating_sub(self.reported))
    }

    pub fn has_reached(&mut self, limit: Duration, system: Option<Duration>) -> bool {
        let used = self.used(|| system);
        self.allowance = self.busy().saturating_sub(used) + Duration::from_millis(1);
        used >= limit
    }
}
